/* heads.c: lets attention read and write its heads where they lie, in place of the copies that split and join them. */
#include <string.h>

#include "lib/ops/attention.h"
#include "lib/ops/copy.h"
#include "lib/passes/passes.h"

/*
 * Keys far apart fall into few of the cache's sets. Past this many, those of one head no longer stay in the second
 * cache from one tile of queries to the next, and a copy pays.
 */
#define MAX_SCATTERED_KEYS 256
#define FEW_QUERIES 16 /* one tile, which reads each key once */

static uint32_t view_operands(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in)
{
	struct xnnd_attention_view_params params = {
		.attention = *(const struct xnnd_attention_params *)node->params,
		.order = { 0, 1, 2 },
	};
	uint32_t sources[] = { in[0], in[1], in[2], in[XNND_ATTENTION_BIAS] };
	bool gathers_keys = xnnd_build_shape(b, in[XNND_ATTENTION_KEY])->dims[2] > MAX_SCATTERED_KEYS &&
			    xnnd_build_shape(b, in[XNND_ATTENTION_QUERY])->dims[2] > FEW_QUERIES;

	for (int i = XNND_ATTENTION_QUERY; i < XNND_ATTENTION_BIAS; i++) {
		const struct xnnd_shape *shape = xnnd_build_shape(b, in[i]);
		struct xnnd_view view;
		uint32_t source = xnnd_trace_view(b->graph, in[i], 0, &view);
		bool has_rows = (view.strides[3] == 1 || shape->dims[3] == 1) && view.strides[2] >= 0;

		memcpy(params.dims[i], shape->dims, sizeof(params.dims[i]));
		params.views[i] = xnnd_view_dense(shape, 4);
		if (has_rows && (i == XNND_ATTENTION_QUERY || !gathers_keys)) {
			sources[i] = source;
			params.views[i] = view;
		}
	}
	return xnnd_build_op(b, &xnnd_op_attention_view, &params, sources, XNND_COUNT(sources));
}

static uint32_t take_transpose(struct xnnd_builder *b, const struct xnnd_node *attention, const int *perm)
{
	const struct xnnd_attention_view_params *old = attention->params;
	struct xnnd_attention_view_params params = *old;

	if (perm[3] != 3)
		return XNND_NO_VALUE;
	for (int axis = 0; axis < 3; axis++)
		params.order[axis] = old->order[perm[axis]];
	return xnnd_build_op(b, attention->op, &params, attention->inputs, attention->n_inputs);
}

static bool view_heads(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct xnnd_builder *b = rewrite->b;

	if (rewrite->old->values[node->outputs[0]]->is_constant)
		return false;
	if (node->op == &xnnd_op_attention) {
		*out = view_operands(b, node, in);
	} else if (node->op == &xnnd_op_transpose && rewrite->reads[node->inputs[0]] == 1) {
		const struct xnnd_node *attention = xnnd_build_producer(b, in[0], &xnnd_op_attention_view);

		if (attention)
			*out = take_transpose(b, attention, ((const struct xnnd_transpose_params *)node->params)->perm);
	}
	return *out;
}

void xnnd_pass_heads(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, view_heads, NULL);
}
