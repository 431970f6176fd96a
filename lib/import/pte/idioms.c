#include "lib/import/pte/idioms.h"

#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"

/* These give the operands of the node that makes @value. If it is another node, none of them is a value. */
static const uint32_t no_operands[2];

static const uint32_t *operands_of(struct xnnd_builder *b, uint32_t value, const struct xnnd_op *op)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, op);

	return node ? node->inputs : no_operands;
}

static const uint32_t *binary_operands(struct xnnd_builder *b, uint32_t value, enum xnnd_binary_fn fn)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, &xnnd_op_binary);

	return node && ((const struct xnnd_binary_params *)node->params)->fn == fn ? node->inputs : no_operands;
}

static uint32_t negated(struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, &xnnd_op_unary);

	return node && ((const struct xnnd_unary_params *)node->params)->fn == XNND_NOT ? node->inputs[0]
											: XNND_NO_VALUE;
}

static bool is_all(struct xnnd_builder *b, uint32_t value, double wanted)
{
	uint32_t source = operands_of(b, value, &xnnd_op_broadcast)[0];
	double found;

	return value && xnnd_build_match_scalar(b, source ? source : value, &found) && found == wanted;
}

/* The left side of @condition, if that compares it with @right. */
static uint32_t compared(struct xnnd_builder *b, uint32_t condition, enum xnnd_binary_fn fn, double right)
{
	const uint32_t *sides = binary_operands(b, condition, fn);

	return is_all(b, sides[1], right) ? sides[0] : XNND_NO_VALUE;
}

static bool is_product(struct xnnd_builder *b, uint32_t value)
{
	uint32_t source = operands_of(b, value, &xnnd_op_reshape)[0];

	return xnnd_build_producer(b, source ? source : value, &xnnd_op_matmul);
}

/*
 * Attention's softmax, which gives zeros for a row that is masked throughout:
 *   not any(not (scores == -inf)) ? 0 : softmax(scores)
 * That is five passes over the scores. The product of finite queries and keys is finite, so the mask alone decides,
 * and it is smaller and shared by the layers.
 */
static uint32_t match_safe_softmax(struct xnnd_builder *b, uint32_t condition, uint32_t x, uint32_t y)
{
	const struct xnnd_node *any = xnnd_build_producer(b, negated(b, condition), &xnnd_op_reduce);
	const struct xnnd_node *softmax = xnnd_build_producer(b, y, &xnnd_op_softmax);

	if (!any || !softmax || !is_all(b, x, 0))
		return XNND_NO_VALUE;

	const struct xnnd_reduce_params *reduction = any->params;
	const struct xnnd_softmax_params *params = softmax->params;
	uint32_t scores = softmax->inputs[0];
	const uint32_t *terms = binary_operands(b, scores, XNND_ADD);

	if (compared(b, negated(b, any->inputs[0]), XNND_EQUAL, -INFINITY) != scores || params->log ||
	    reduction->fn != XNND_REDUCE_MAX || params->axis != xnnd_build_rank(b, y) - 1 ||
	    reduction->axes != 1u << params->axis || !xnnd_shape_equal(xnnd_build_shape(b, x), xnnd_build_shape(b, y)))
		return XNND_NO_VALUE;
	if (is_product(b, scores))
		return y;
	if (!is_product(b, terms[0]) || !xnnd_build_rank(b, terms[1]))
		return XNND_NO_VALUE;

	uint32_t mask = terms[1], last = 1u << (xnnd_build_rank(b, mask) - 1);
	uint32_t highest = xnnd_build_reduce(b, XNND_REDUCE_MAX, mask, last, true);
	uint32_t attends = xnnd_build_binary_scalar(b, XNND_NOT_EQUAL, highest, -INFINITY);
	uint32_t zero = xnnd_build_scalar(b, XNND_F32, 0), safe_mask = xnnd_build_select(b, attends, mask, zero);

	if (safe_mask == mask)
		return y;
	y = xnnd_build_softmax(b, xnnd_build_binary(b, XNND_ADD, terms[0], safe_mask), params->axis, false);
	return xnnd_build_binary(b, XNND_MUL, y, xnnd_build_cast(b, attends, XNND_F32));
}

uint32_t xnnd_pte_build_where(struct xnnd_builder *b, uint32_t condition, uint32_t x, uint32_t y)
{
	uint32_t found = xnnd_build_dtype(b, x) == XNND_F32 ? match_safe_softmax(b, condition, x, y) : XNND_NO_VALUE;

	return found ? found : xnnd_build_select(b, condition, x, y);
}
