/* signal.c: the Fourier transform, and the parts of its result. */
#include "lib/ops/signal.h"

#include "lib/import/tflite/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

static void expand_rfft2d(const struct tfl_call *c)
{
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, 2, XNND_MAX_RANK - 1);
	int64_t lengths[2];

	if (!shape || !xnnd_tfl_read_exactly(c, 1, lengths, 2))
		return;
	if (c->node->inputs[0]->is_complex || !c->node->outputs[0]->is_complex)
		xnnd_build_fail(c->b, -EINVAL, "its input must be real, and its output complex");

	int rows = shape->rank - 2;
	uint32_t x = xnnd_build_dft(c->b, xnnd_build_unsqueeze(c->b, c->in[0], shape->rank), rows + 1, lengths[1],
				    false, true);

	c->out[0] =
		lengths[0] == 1 && shape->dims[rows] == 1 ? x : xnnd_build_dft(c->b, x, rows, lengths[0], false, false);
}

static uint32_t part_of(const struct tfl_call *c, uint32_t x, int part)
{
	if (!c->node->inputs[0]->is_complex || c->node->outputs[0]->is_complex)
		return xnnd_build_fail(c->b, -EINVAL, "its input must be complex, and its output real");
	return xnnd_tfl_complex_part(c->b, x, part);
}

static void expand_part(const struct tfl_call *c)
{
	c->out[0] = part_of(c, c->in[0], c->node->op->variant);
}

static void expand_magnitude(const struct tfl_call *c)
{
	uint32_t squares = xnnd_build_unary(c->b, XNND_SQUARE, c->in[0]), real = part_of(c, squares, 0);

	c->out[0] = xnnd_build_unary(c->b, XNND_SQRT, xnnd_build_binary(c->b, XNND_ADD, real, part_of(c, squares, 1)));
}

const struct tfl_operator xnnd_tfl_signal[] = {
	{ TFL_OPERATOR("RFFT2D", expand_rfft2d, 2, 2), .takes_complex = true, .steers = TFL_BIT(1) },
	{ TFL_OPERATOR("REAL", expand_part, 1, 1), .takes_complex = true, .variant = 0 },
	{ TFL_OPERATOR("IMAG", expand_part, 1, 1), .takes_complex = true, .variant = 1 },
	{ TFL_OPERATOR("COMPLEX_ABS", expand_magnitude, 1, 1), .takes_complex = true },
	{ 0 },
};
