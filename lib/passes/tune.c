/* tune.c: each operator may trade its node for faster ones, now that nothing else needs to recognise it. */
#include "lib/tuned/tune.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/passes/guards.h"
#include "lib/passes/passes.h"
#include "lib/tuned/planes.h"

struct facts {
	bool *is_followed;	     /* by value: a reader is one that a kernel might take in */
	const bool *keeps_denormals; /* by node */
};

/* The convolution whose result only @transpose reads, to put its channels first; or NULL. */
static const struct xnnd_node *find_turned_conv(const struct xnnd_rewrite *rewrite, const struct xnnd_node *transpose)
{
	const int *perm = ((const struct xnnd_transpose_params *)transpose->params)->perm;
	const struct xnnd_shape *shape = &rewrite->old->values[transpose->inputs[0]]->shape;
	const struct xnnd_node *node = transpose;
	int last = shape->rank - 1, place = 0;

	do {
		uint32_t value = node->inputs[0];

		node = rewrite->reads[value] == 1 ? rewrite->old->values[value]->producer : NULL;
	} while (node && node->op == &xnnd_op_reshape);
	if (!node || node->op != &xnnd_op_conv || last < 1)
		return NULL;
	while (place < last && perm[place] == place)
		place++;
	for (int axis = place; axis <= last; axis++)
		if (perm[axis] != (axis == place ? last : axis - 1))
			return NULL;

	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];

	if (!xnnd_shape_count(shape) || shape->dims[last] != result->shape.dims[3])
		return NULL;
	return (int64_t)xnnd_shape_span(shape, 0, place) == result->shape.dims[0] ? node : NULL;
}

/* For a @node that gives a convolution's result with the channels first, as one with a single channel does itself. */
static bool keep_planes(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, uint32_t *out)
{
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];
	const struct xnnd_node *conv = NULL;
	uint32_t in[3] = { 0 };

	if (node->op == &xnnd_op_transpose)
		conv = find_turned_conv(rewrite, node);
	else if (node->op == &xnnd_op_conv && result->shape.dims[3] == 1)
		conv = node;
	if (!conv || result->is_constant)
		return false;
	for (uint32_t i = 0; i < conv->n_inputs; i++)
		in[i] = xnnd_build_mapped(rewrite->b, rewrite->old, rewrite->map, conv->inputs[i]);

	uint32_t planes = xnnd_build_planes_conv(rewrite->b, conv->params, in);

	if (planes)
		*out = xnnd_build_reshape(rewrite->b, planes, &result->shape);
	return planes;
}

static bool tune_node(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct xnnd_builder *b = rewrite->b;
	const struct facts *facts = rewrite->context;
	xnnd_tune_fn *tune = xnnd_tuner_of(node->op);
	struct xnnd_region region = { 0 };
	struct xnnd_call call;
	bool tuned = false;

	if (node->op == &xnnd_op_implicit_cast) { /* nothing is left to cancel it, and the plain cast is faster */
		*out = xnnd_build_cast(b, *in, rewrite->old->values[node->outputs[0]]->dtype);
		return true;
	}
	if (node->n_outputs == 1 && keep_planes(rewrite, node, out))
		return true;
	if (!tune || rewrite->old->values[node->outputs[0]]->is_constant)
		return false;
	if (xnnd_node_describe(rewrite->old, node, b->options.n_threads, &region, &call)) {
		call.has_follower = rewrite->reads[node->outputs[0]] == 1 && facts->is_followed[node->outputs[0]];
		call.keeps_denormals = facts->keeps_denormals[node->index];
		tuned = tune(b, &call, in, out);
	} else {
		xnnd_build_no_memory(b);
	}
	xnnd_region_fini(&region);
	return tuned;
}

void xnnd_pass_tune(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	struct facts facts = { .is_followed = xnnd_build_alloc(b, old->n_values, sizeof(bool)),
			       .keeps_denormals = xnnd_find_denormal_nodes(b, old) };

	if (!xnnd_build_ok(b))
		return;
	for (uint32_t n = 0; n < old->n_nodes; n++)
		for (uint32_t i = 0; i < old->nodes[n]->n_inputs; i++)
			facts.is_followed[old->nodes[n]->inputs[i]] |= xnnd_finish_could_take(old, old->nodes[n]);
	xnnd_rewrite_graph(b, old, tune_node, &facts);
}
