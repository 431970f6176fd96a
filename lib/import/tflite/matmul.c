/* matmul.c: matrix products. */
#include "lib/ops/matmul.h"

#include "lib/import/tflite/operator.h"
#include "lib/ops/movement.h"

static void expand_fully_connected(const struct tfl_call *c)
{
	const struct xnnd_shape *w = xnnd_tfl_input_shape(c, 1, 2, 2);
	uint32_t x = c->in[0];

	if (!w)
		return;
	if (!c->options->keep_dims)
		x = xnnd_build_reshape(c->b, x, &XNND_SHAPE(XNND_DIM_OPEN, w->dims[1]));
	x = xnnd_tfl_dequantize(c->b, c->node->inputs[0], x);

	uint32_t weights = xnnd_tfl_weights(c, 0, 1, NULL);

	c->out[0] = xnnd_build_linear(c->b, x, weights, xnnd_tfl_bias(c, 0, 1, 2), xnnd_tfl_is_hybrid(c, 0, 1));
}

/* Operand @i as real values, with or without its last two axes swapped. */
static uint32_t operand(const struct tfl_call *c, uint32_t i, bool swapped)
{
	int rank = xnnd_build_rank(c->b, c->in[i]), perm[XNND_MAX_RANK];

	for (int axis = 0; axis < rank; axis++)
		perm[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
	return xnnd_tfl_weights(c, 0, i, swapped ? perm : NULL);
}

static void expand_batch_matmul(const struct tfl_call *c)
{
	if (!xnnd_tfl_input_shape(c, 0, 2, XNND_MAX_RANK) || !xnnd_tfl_input_shape(c, 1, 2, XNND_MAX_RANK))
		return;

	uint32_t x = operand(c, 0, c->options->transposed[0]);

	if (xnnd_build_rank(c->b, c->in[1]) == 2 && xnnd_build_is_constant(c->b, c->in[1]) &&
	    xnnd_build_dtype(c->b, x) == XNND_F32)
		c->out[0] = xnnd_build_linear(c->b, x, operand(c, 1, !c->options->transposed[1]), XNND_NO_VALUE,
					      xnnd_tfl_is_hybrid(c, 0, 1));
	else
		c->out[0] = xnnd_build_matmul(c->b, x, operand(c, 1, c->options->transposed[1]));
}

const struct tfl_operator xnnd_tfl_matmul[] = {
	{ TFL_OPERATOR("FULLY_CONNECTED", expand_fully_connected, 2, 3), .treatment = TFL_WEIGHTED,
	  .layout = TFL_LAYOUT(8, TFL_ACTIVATION, TFL_ONLY_ZERO("weights_format"), TFL_BOOL(keep_dims), TFL_IMPLIED,
			       TFL_IMPLIED) },
	{ TFL_OPERATOR("BATCH_MATMUL", expand_batch_matmul, 2, 2), .treatment = TFL_WEIGHTED,
	  .layout = TFL_LAYOUT(101, TFL_BOOL(transposed[0]), TFL_BOOL(transposed[1]), TFL_IMPLIED) },
	{ 0 },
};
