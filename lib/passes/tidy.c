/* tidy.c: gets reshapes and broadcasts out from between computing nodes, so that later passes see those as neighbours.
 */
#include "lib/ops/copy.h"
#include "lib/ops/elementwise.h"
#include "lib/passes/passes.h"

#define MAX_OPERANDS 3

/* The shape in which an operand that broadcasts to @old does the same to @new, which has as many elements. */
static bool reshape_operand(struct xnnd_shape *operand, const struct xnnd_shape *old, const struct xnnd_shape *new)
{
	struct xnnd_view view = xnnd_view_dense(operand, old->rank);

	if (!xnnd_view_reshape(&view, old, new))
		return false;
	*operand = *new;
	for (int i = 0; i < new->rank; i++)
		if (!view.strides[i])
			operand->dims[i] = 1;
	return true;
}

/* Computes in the shape that @reshape came from. */
static bool sink_reshape(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in,
			 const struct xnnd_node *reshape, const struct xnnd_shape *result, uint32_t *out)
{
	uint32_t moved[MAX_OPERANDS];

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		struct xnnd_shape shape = *xnnd_build_shape(b, in[i]);

		if (!reshape_operand(&shape, result, xnnd_build_shape(b, reshape->inputs[0])))
			return false;
		moved[i] = xnnd_build_reshape(b, in[i], &shape);
	}
	*out = xnnd_build_reshape(b, xnnd_build_op(b, node->op, node->params, moved, node->n_inputs), result);
	return true;
}

static bool tidy_elementwise(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in,
			     const struct xnnd_shape *result, uint32_t *out)
{
	const struct xnnd_node *latest = NULL;
	uint32_t narrow[MAX_OPERANDS];
	bool has_broadcast = false;

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_node *broadcast = xnnd_build_producer(b, in[i], &xnnd_op_broadcast);
		const struct xnnd_node *reshape = xnnd_build_producer(b, in[i], &xnnd_op_reshape);

		narrow[i] = broadcast ? broadcast->inputs[0] : in[i];
		has_broadcast |= broadcast != NULL;
		if (reshape && !xnnd_build_is_constant(b, in[i]) &&
		    xnnd_build_count(b, in[i]) == xnnd_shape_count(result) &&
		    (!latest || reshape->inputs[0] > latest->inputs[0]))
			latest = reshape;
	}
	if (!has_broadcast)
		return latest && sink_reshape(b, node, in, latest, result, out);
	*out = xnnd_build_broadcast(b, xnnd_build_op(b, node->op, node->params, narrow, node->n_inputs), result);
	return true;
}

static bool tidy(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];
	struct xnnd_builder *b = rewrite->b;

	if (node->op == &xnnd_op_transpose && !xnnd_transpose_moves(node->params, xnnd_build_shape(b, in[0]))) {
		*out = xnnd_build_reshape(b, in[0], &result->shape);
		return true;
	}
	return xnnd_op_is_elementwise(node->op) && tidy_elementwise(b, node, in, &result->shape, out);
}

void xnnd_pass_tidy(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, tidy, NULL);
}
