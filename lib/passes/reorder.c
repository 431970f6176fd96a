/*
 * reorder.c: works on a picture where it has the fewest pixels. A pointwise convolution mixes only channels, and
 * enlarging or averaging only pixels, so either may come first.
 */
#include "lib/ops/conv.h"
#include "lib/ops/index.h"
#include "lib/ops/pooling.h"
#include "lib/ops/resize.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"

/* The products saved for an output pay for one more pass over it from about this many input channels on. */
#define MIN_CHANNELS 32
#define MAX_ENLARGEMENTS 2 /* a node for each axis */

enum {
	X,
	WEIGHTS,
	BIAS
};

enum {
	CHANNELS = 3
};

static size_t count_of(const struct xnnd_graph *graph, uint32_t value)
{
	return xnnd_shape_count(&graph->values[value]->shape);
}

static uint32_t mapped(const struct xnnd_rewrite *rewrite, uint32_t value)
{
	return xnnd_build_mapped(rewrite->b, rewrite->old, rewrite->map, value);
}

static bool is_pointwise(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	if (!node || node->op != &xnnd_op_conv)
		return false;

	const struct xnnd_conv_params *p = node->params;
	const struct xnnd_value *weights = graph->values[node->inputs[WEIGHTS]];

	for (int axis = 0; axis < 2; axis++)
		if (weights->shape.dims[1 + axis] != 1 || p->window.stride[axis] != 1 || p->window.before[axis] ||
		    p->window.after[axis])
			return false;
	return p->groups == 1 && !p->dynamic && !p->exact && weights->is_constant && weights->dtype == XNND_F32;
}

/* The one axis that @node resizes, or -1. */
static int resized_axis(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_index_params *gather = node->op == &xnnd_op_gather ? node->params : NULL;

	if (node->op == &xnnd_op_resample)
		return ((const struct xnnd_resample_params *)node->params)->axis;
	return gather && !gather->batch_dims && graph->values[node->inputs[1]]->shape.rank == 1 ? gather->axis : -1;
}

/* The node that makes @value, if that gives a picture more pixels and treats all channels alike. */
static const struct xnnd_node *find_enlargement(const struct xnnd_graph *graph, uint32_t value)
{
	const struct xnnd_value *large = graph->values[value];
	const struct xnnd_node *node = large->producer;

	if (!node || large->is_constant || (node->op != &xnnd_op_broadcast && resized_axis(graph, node) < 0))
		return NULL;

	const struct xnnd_shape *small = &graph->values[node->inputs[X]]->shape;

	if (small->rank != 4 || small->dims[CHANNELS] != large->shape.dims[CHANNELS])
		return NULL;
	return xnnd_shape_count(small) < xnnd_shape_count(&large->shape) ? node : NULL;
}

struct enlarged {
	uint32_t source;
	int n_nodes;
	const struct xnnd_node *nodes[MAX_ENLARGEMENTS]; /* last first */
};

/* True if a convolution of @value is better done on what it is an enlargement of. */
static bool match_enlarged(const struct xnnd_graph *graph, uint32_t value, struct enlarged *e)
{
	*e = (struct enlarged){ .source = value };
	while (e->n_nodes < MAX_ENLARGEMENTS) {
		const struct xnnd_node *node = find_enlargement(graph, e->source);

		if (!node)
			break;
		e->nodes[e->n_nodes++] = node;
		e->source = node->inputs[X];
	}
	return e->n_nodes && 2 * count_of(graph, e->source) <= count_of(graph, value) &&
	       graph->values[value]->shape.dims[CHANNELS] >= MIN_CHANNELS;
}

/* Enlarges @x in the same way. */
static uint32_t enlarge(const struct xnnd_rewrite *rewrite, const struct enlarged *e, uint32_t x)
{
	for (int k = e->n_nodes - 1; k >= 0; k--) {
		const struct xnnd_node *node = e->nodes[k];
		struct xnnd_shape shape = rewrite->old->values[node->outputs[0]]->shape;
		uint32_t in[3] = { x };

		shape.dims[CHANNELS] = xnnd_build_shape(rewrite->b, x)->dims[CHANNELS];
		for (uint32_t i = 1; i < node->n_inputs; i++)
			in[i] = mapped(rewrite, node->inputs[i]);
		x = node->op == &xnnd_op_broadcast
			    ? xnnd_build_broadcast(rewrite->b, x, &shape)
			    : xnnd_build_op(rewrite->b, node->op, node->params, in, node->n_inputs);
	}
	return x;
}

/* The tensors whose channels make up the input of @conv: those of a concatenation, or just one. */
static uint32_t find_parts(const struct xnnd_graph *graph, const struct xnnd_node *conv, const uint32_t **parts)
{
	const struct xnnd_node *node = graph->values[conv->inputs[X]]->producer;
	bool joins_channels = node && node->op == &xnnd_op_concat && !graph->values[conv->inputs[X]]->is_constant &&
			      ((const struct xnnd_concat_params *)node->params)->axis == CHANNELS;

	*parts = joins_channels ? node->inputs : conv->inputs;
	return joins_channels ? node->n_inputs : 1;
}

static bool convolves_enlarged(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const uint32_t *parts;
	struct enlarged enlarged;
	uint32_t n_parts = is_pointwise(graph, node) ? find_parts(graph, node, &parts) : 0;

	for (uint32_t i = 0; i < n_parts; i++)
		if (match_enlarged(graph, parts[i], &enlarged))
			return true;
	return false;
}

static uint32_t add_to(struct xnnd_builder *b, uint32_t sum, uint32_t term)
{
	return sum && term ? xnnd_build_binary(b, XNND_ADD, sum, term) : sum | term;
}

/* The sum of a convolution for each enlarged part, and one for all the others, which takes the sum in. */
static uint32_t convolve_first(const struct xnnd_rewrite *rewrite, const struct xnnd_node *conv, const uint32_t *in)
{
	struct xnnd_builder *b = rewrite->b;
	const struct xnnd_conv_params *whole = conv->params;
	struct xnnd_conv_params plain = { .window = whole->window, .groups = 1, .min = -INFINITY, .max = INFINITY };
	const uint32_t *parts;
	uint32_t n_parts = find_parts(rewrite->old, conv, &parts);
	uint32_t *others = xnnd_build_alloc(b, n_parts, sizeof(*others));
	uint32_t *other_weights = xnnd_build_alloc(b, n_parts, sizeof(*other_weights));
	uint32_t n_others = 0;
	uint32_t sum = XNND_NO_VALUE;
	int64_t first = 0;

	for (uint32_t i = 0; xnnd_build_ok(b) && i < n_parts; i++) {
		int64_t n_channels = rewrite->old->values[parts[i]]->shape.dims[CHANNELS];
		uint32_t weights = xnnd_build_narrow(b, in[WEIGHTS], CHANNELS, first, n_channels);
		struct enlarged enlarged;

		first += n_channels;
		if (match_enlarged(rewrite->old, parts[i], &enlarged)) {
			uint32_t small =
				XNND_BUILD(b, &xnnd_op_conv, &plain, mapped(rewrite, enlarged.source), weights);

			sum = add_to(b, sum, enlarge(rewrite, &enlarged, small));
		} else if (n_channels) {
			others[n_others] = mapped(rewrite, parts[i]);
			other_weights[n_others++] = weights;
		}
	}

	uint32_t rest = in[BIAS];

	if (n_others)
		rest = XNND_BUILD(b, &xnnd_op_conv, &plain, xnnd_build_concat(b, others, n_others, CHANNELS),
				  xnnd_build_concat(b, other_weights, n_others, CHANNELS), in[BIAS]);
	sum = add_to(b, sum, rest);
	if (whole->min == -INFINITY && whole->max == INFINITY)
		return sum;
	return xnnd_build_unary_with(b, XNND_CLAMP, sum, whole->min, whole->max);
}

/* True if @node is a smaller average of a pointwise convolution, in which no zero of the padding dilutes the bias. */
static bool averages_convolved(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_node *conv = node->op == &xnnd_op_pool ? graph->values[node->inputs[X]]->producer : NULL;

	if (!is_pointwise(graph, conv))
		return false;

	const struct xnnd_pool_params *pool = node->params;
	const struct xnnd_conv_params *p = conv->params;

	for (int axis = 0; axis < 2; axis++)
		if (pool->window.before[axis] || pool->window.after[axis])
			return false;
	return pool->fn != XNND_POOL_MAX && p->min == -INFINITY && p->max == INFINITY &&
	       2 * count_of(graph, node->outputs[0]) <= count_of(graph, node->inputs[X]) &&
	       graph->values[node->outputs[0]]->shape.dims[CHANNELS] >= MIN_CHANNELS;
}

static uint32_t average_first(const struct xnnd_rewrite *rewrite, const struct xnnd_node *pool)
{
	const struct xnnd_node *conv = rewrite->old->values[pool->inputs[X]]->producer;
	uint32_t small = XNND_BUILD(rewrite->b, &xnnd_op_pool, pool->params, mapped(rewrite, conv->inputs[X]));

	return XNND_BUILD(rewrite->b, &xnnd_op_conv, conv->params, small, mapped(rewrite, conv->inputs[WEIGHTS]),
			  mapped(rewrite, conv->inputs[BIAS]));
}

/* If @node transposes an interpolated picture, as a segmentation does last: where the enlarged axis goes. Else -1. */
static int transposed_enlargement(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_node *resample =
		node->op == &xnnd_op_transpose ? find_enlargement(graph, *node->inputs) : NULL;

	/* Along the last axis, resampling is slower than the transpose. */
	for (int axis = 0; resample && resample->op == &xnnd_op_resample && axis < 3; axis++)
		if (((const struct xnnd_transpose_params *)node->params)->perm[axis] == resized_axis(graph, resample))
			return axis;
	return -1;
}

static uint32_t transpose_first(const struct xnnd_rewrite *rewrite, const struct xnnd_node *transpose)
{
	const uint32_t *in = rewrite->old->values[transpose->inputs[X]]->producer->inputs;
	struct xnnd_resample_params params = { transposed_enlargement(rewrite->old, transpose) };
	uint32_t small = XNND_BUILD(rewrite->b, &xnnd_op_transpose, transpose->params, mapped(rewrite, in[X]));

	return XNND_BUILD(rewrite->b, &xnnd_op_resample, &params, small, mapped(rewrite, in[1]),
			  mapped(rewrite, in[2]));
}

static bool reorder(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	if (!node->n_inputs || rewrite->reads[node->inputs[X]] != 1 ||
	    rewrite->old->values[node->outputs[0]]->is_constant)
		return false;
	if (convolves_enlarged(rewrite->old, node))
		*out = convolve_first(rewrite, node, in);
	else if (averages_convolved(rewrite->old, node))
		*out = average_first(rewrite, node);
	else if (transposed_enlargement(rewrite->old, node) >= 0)
		*out = transpose_first(rewrite, node);
	return *out;
}

bool xnnd_reorder_may_match(const struct xnnd_graph *graph)
{
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (convolves_enlarged(graph, graph->nodes[n]) || averages_convolved(graph, graph->nodes[n]) ||
		    transposed_enlargement(graph, graph->nodes[n]) >= 0)
			return true;
	return false;
}

void xnnd_pass_reorder(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, reorder, NULL);
}
