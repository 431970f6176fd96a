/* elementwise.c: operators on single elements, and conversions. */
#include "lib/ops/elementwise.h"

#include <math.h>

#include "lib/import/tflite/operator.h"
#include "lib/ops/movement.h"

static void expand_unary(const struct tfl_call *c)
{
	enum xnnd_unary_fn fn = c->node->op->variant;

	c->out[0] = xnnd_build_unary_with(c->b, fn, c->in[0], fn == XNND_ELU ? 1 : c->options->alpha, 0);
}

static void expand_gelu(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_unary(c->b, c->options->mode ? XNND_GELU_TANH : XNND_GELU, c->in[0]);
}

static void expand_activation(const struct tfl_call *c)
{
	c->out[0] = xnnd_tfl_activate(c->b, c->node->op->variant, c->in[0]);
}

static void expand_unit_clamp(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_unary_with(c->b, XNND_CLAMP, c->in[0], 0, 1);
}

static void expand_binary(const struct tfl_call *c)
{
	c->out[0] = c->in[0];
	for (uint32_t i = 1; i < c->node->n_inputs; i++)
		c->out[0] = xnnd_build_binary(c->b, c->node->op->variant, c->out[0], c->in[i]);
}

/* The distance is clamped to the bits that there are. */
static void expand_right_shift(const struct tfl_call *c)
{
	size_t n_bits = 8 * xnnd_dtype_size(xnnd_build_dtype(c->b, c->in[0]));
	uint32_t distance = xnnd_build_clamp(c->b, c->in[1], 0, (float)n_bits - 1);

	c->out[0] = xnnd_build_binary(c->b, XNND_SHIFT_RIGHT, c->in[0], distance);
}

static void expand_multiply(const struct tfl_call *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t products[2][2];

	if (c->node->inputs[0]->is_complex != c->node->outputs[0]->is_complex ||
	    c->node->inputs[1]->is_complex != c->node->outputs[0]->is_complex)
		xnnd_build_fail(b, -EINVAL, "complex and real tensors do not mix");
	if (!c->node->outputs[0]->is_complex) {
		expand_binary(c);
		return;
	}
	for (int i = 0; i < 2; i++)
		for (int j = 0; j < 2; j++)
			products[i][j] = xnnd_build_binary(b, XNND_MUL, xnnd_build_complex_part(b, c->in[0], i),
							   xnnd_build_complex_part(b, c->in[1], j));

	uint32_t real = xnnd_build_binary(b, XNND_SUB, products[0][0], products[1][1]);

	c->out[0] = xnnd_build_complex(b, real, xnnd_build_binary(b, XNND_ADD, products[0][1], products[1][0]));
}

/* In the first version, a vector of conditions chooses whole rows. */
static void expand_select(const struct tfl_call *c)
{
	uint32_t condition = c->in[0];

	if (c->node->op->variant == 1 && xnnd_build_rank(c->b, condition) == 1)
		for (int axis = 1; axis < xnnd_build_rank(c->b, c->in[1]); axis++)
			condition = xnnd_build_unsqueeze(c->b, condition, axis);
	c->out[0] = xnnd_build_select(c->b, condition, c->in[1], c->in[2]);
}

static void expand_cast(const struct tfl_call *c)
{
	const struct tfl_tensor *from = c->node->inputs[0], *to = c->node->outputs[0];
	uint32_t x = from->is_complex && !to->is_complex ? xnnd_build_complex_part(c->b, c->in[0], 0) : c->in[0];

	x = xnnd_build_cast(c->b, x, to->dtype);
	if (to->is_complex && !from->is_complex)
		x = xnnd_build_complex(c->b, x, xnnd_build_full(c->b, to->dtype, xnnd_build_shape(c->b, x), 0));
	c->out[0] = x;
}

static void expand_requantize(const struct tfl_call *c)
{
	const struct tfl_tensor *from = c->node->inputs[0], *to = c->node->outputs[0];

	if (!(from->quantization.scales || xnnd_dtype_is_float(from->dtype)) ||
	    !(to->quantization.scales || xnnd_dtype_is_float(to->dtype)))
		xnnd_build_fail(c->b, -EINVAL, "an integer tensor has no scale");
	c->out[0] = xnnd_tfl_quantize(c->b, to, xnnd_tfl_dequantize(c->b, from, c->in[0]));
	c->out[0] = xnnd_build_cast(c->b, c->out[0], to->dtype);
}

/* The range is first moved so that zero is one of its steps. */
static void expand_fake_quant(const struct tfl_call *c)
{
	const struct tfl_options *o = c->options;

	if (o->count < 2 || o->count > 16 || !(o->min < o->max)) {
		xnnd_build_fail(c->b, -EINVAL, "%d bits cannot cover %g to %g", o->count, o->min, o->max);
		return;
	}

	float steps = (float)((1 << o->count) - 1), scale = (o->max - o->min) / steps;
	float zero = fminf(fmaxf(roundf(-o->min / scale), 0), steps), low = -zero * scale;
	uint32_t x = xnnd_build_unary_with(c->b, XNND_CLAMP, c->in[0], low, (steps - zero) * scale);

	x = xnnd_build_binary_scalar(c->b, XNND_MUL, xnnd_build_binary_scalar(c->b, XNND_SUB, x, low), 1 / scale);
	x = xnnd_build_unary(c->b, XNND_FLOOR, xnnd_build_binary_scalar(c->b, XNND_ADD, x, 0.5));
	c->out[0] = xnnd_build_binary_scalar(c->b, XNND_ADD, xnnd_build_binary_scalar(c->b, XNND_MUL, x, scale), low);
}

static void expand_bucketize(const struct tfl_call *c)
{
	uint32_t bounds = xnnd_build_constant(c->b, XNND_F32, &XNND_SHAPE(c->options->list.n), c->options->list.data);

	c->out[0] = xnnd_build_bucketize(c->b, c->in[0], bounds, true);
}

#define UNARY(name, fn) TFL_OPERATOR(name, expand_unary, 1, 1), .variant = (fn)
#define BINARY(name, fn) TFL_OPERATOR(name, expand_binary, 2, 2), .variant = (fn)

const struct tfl_operator xnnd_tfl_elementwise[] = {
	{ BINARY("ADD", XNND_ADD), .layout = TFL_LAYOUT(11, TFL_ACTIVATION, TFL_IMPLIED) },
	{ BINARY("SUB", XNND_SUB), .layout = TFL_LAYOUT(28, TFL_ACTIVATION, TFL_IMPLIED) },
	{ BINARY("DIV", XNND_DIV), .layout = TFL_LAYOUT(29, TFL_ACTIVATION) },
	{ TFL_OPERATOR("MUL", expand_multiply, 2, 2), .variant = XNND_MUL, .takes_complex = true,
	  .layout = TFL_LAYOUT(21, TFL_ACTIVATION) },
	{ TFL_OPERATOR("ADD_N", expand_binary, 1, TFL_ANY), .variant = XNND_ADD },
	{ BINARY("ATAN2", XNND_ATAN2) },
	{ BINARY("BITWISE_XOR", XNND_XOR), .treatment = TFL_STORED },
	{ BINARY("EQUAL", XNND_EQUAL) },
	{ BINARY("FLOOR_DIV", XNND_FLOOR_DIV) },
	{ BINARY("FLOOR_MOD", XNND_MOD) },
	{ BINARY("GREATER", XNND_GREATER) },
	{ BINARY("GREATER_EQUAL", XNND_GREATER_EQUAL) },
	{ BINARY("LESS", XNND_LESS) },
	{ BINARY("LESS_EQUAL", XNND_LESS_EQUAL) },
	{ BINARY("LOGICAL_AND", XNND_AND) },
	{ BINARY("LOGICAL_OR", XNND_OR) },
	{ BINARY("MAXIMUM", XNND_MAXIMUM), .treatment = TFL_ORDERED, .ignores_scales = TFL_ALL_TYPES },
	{ BINARY("MINIMUM", XNND_MINIMUM), .treatment = TFL_ORDERED, .ignores_scales = TFL_ALL_TYPES },
	{ BINARY("NOT_EQUAL", XNND_NOT_EQUAL) },
	{ BINARY("POW", XNND_POW) },
	{ BINARY("PRELU", XNND_PRELU) },
	{ TFL_OPERATOR("RIGHT_SHIFT", expand_right_shift, 2, 2), .treatment = TFL_STORED },
	{ BINARY("SQUARED_DIFFERENCE", XNND_SQUARED_DIFFERENCE) },
	{ BINARY("STABLEHLO_ADD", XNND_ADD) },
	{ BINARY("STABLEHLO_MAXIMUM", XNND_MAXIMUM) },
	{ BINARY("STABLEHLO_MINIMUM", XNND_MINIMUM) },
	{ BINARY("STABLEHLO_MULTIPLY", XNND_MUL) },
	{ UNARY("ABS", XNND_ABS) },
	{ UNARY("CEIL", XNND_CEIL) },
	{ UNARY("COS", XNND_COS) },
	{ UNARY("ELU", XNND_ELU) },
	{ UNARY("EXP", XNND_EXP) },
	{ UNARY("FLOOR", XNND_FLOOR) },
	{ UNARY("HARD_SWISH", XNND_HARD_SWISH) },
	{ UNARY("LEAKY_RELU", XNND_LEAKY_RELU), .layout = TFL_LAYOUT(75, TFL_FLOAT(alpha)) },
	{ UNARY("LOG", XNND_LOG) },
	{ UNARY("LOGICAL_NOT", XNND_NOT) },
	{ UNARY("LOGISTIC", XNND_SIGMOID) },
	{ UNARY("NEG", XNND_NEG) },
	{ UNARY("ROUND", XNND_ROUND) },
	{ UNARY("RSQRT", XNND_RSQRT) },
	{ UNARY("SIGN", XNND_SIGN) },
	{ UNARY("SIN", XNND_SIN) },
	{ UNARY("SQRT", XNND_SQRT) },
	{ UNARY("SQUARE", XNND_SQUARE) },
	{ UNARY("TANH", XNND_TANH) },
	{ TFL_OPERATOR("GELU", expand_gelu, 1, 1), .layout = TFL_LAYOUT(116, TFL_BOOL(mode)) },
	{ TFL_OPERATOR("RELU", expand_activation, 1, 1), .variant = TFL_RELU },
	{ TFL_OPERATOR("RELU6", expand_activation, 1, 1), .variant = TFL_RELU6 },
	{ TFL_OPERATOR("RELU_N1_TO_1", expand_activation, 1, 1), .variant = TFL_RELU_N1_TO_1 },
	{ TFL_OPERATOR("RELU_0_TO_1", expand_unit_clamp, 1, 1) },
	{ TFL_OPERATOR("SELECT", expand_select, 3, 3), .treatment = TFL_ORDERED, .ignores_scales = TFL_ALL_TYPES,
	  .variant = 1 },
	{ TFL_OPERATOR("SELECT_V2", expand_select, 3, 3), .treatment = TFL_ORDERED, .ignores_scales = TFL_ALL_TYPES,
	  .variant = 2 },
	{ TFL_OPERATOR("CAST", expand_cast, 1, 1), .treatment = TFL_STORED, .takes_complex = true,
	  .layout = TFL_LAYOUT(37, TFL_IMPLIED, TFL_IMPLIED) },
	{ TFL_OPERATOR("DENSIFY", expand_cast, 1, 1), .treatment = TFL_STORED },
	{ TFL_OPERATOR("DEQUANTIZE", expand_requantize, 1, 1), .treatment = TFL_STORED },
	{ TFL_OPERATOR("QUANTIZE", expand_requantize, 1, 1), .treatment = TFL_STORED },
	{ TFL_OPERATOR("FAKE_QUANT", expand_fake_quant, 1, 1),
	  .layout = TFL_LAYOUT(58, TFL_FLOAT(min), TFL_FLOAT(max), TFL_INT(count), TFL_ONLY_ZERO("narrow_range")) },
	{ TFL_OPERATOR("BUCKETIZE", expand_bucketize, 1, 1), .layout = TFL_LAYOUT(115, TFL_LIST) },
	{ 0 },
};
