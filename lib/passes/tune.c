/* tune.c: each operator may trade its node for faster ones, now that nothing else needs to recognise it. */
#include "lib/tuned/tune.h"
#include "lib/ops/elementwise.h"
#include "lib/passes/guards.h"
#include "lib/passes/passes.h"

struct facts {
	bool *is_followed;	     /* by value: a reader is one that a kernel might take in */
	const bool *keeps_denormals; /* by node */
};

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
