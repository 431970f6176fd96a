/* elementwise.c: arithmetic, comparisons, activations and casts. */
#include "lib/ops/elementwise.h"

#include <math.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/bitcast.h"
#include "lib/ops/movement.h"

static uint32_t unary(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_unary(b, c->code, c->in[0]);
}

static uint32_t binary(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t y = c->in[0];

	for (uint32_t i = 1; i < c->node->n_operands; i++)
		y = xnnd_build_binary(b, c->code, y, c->in[i]);
	return y;
}

static uint32_t mean(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_binary_scalar(b, XNND_DIV, binary(b, c), c->node->n_operands);
}

static uint32_t power(struct xnnd_builder *b, const struct onnx_call *c)
{
	enum xnnd_dtype base = xnnd_build_dtype(b, c->in[0]), exponent = xnnd_build_dtype(b, c->in[1]);
	enum xnnd_dtype common = !xnnd_dtype_is_float(base) && xnnd_dtype_is_float(exponent) ? XNND_F64 : base;
	uint32_t x = xnnd_build_cast(b, c->in[0], common), y = xnnd_build_cast(b, c->in[1], common);

	return xnnd_build_cast(b, xnnd_build_binary(b, XNND_POW, x, y), base);
}

static uint32_t modulo(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_binary(b, onnx_int(c, "fmod", 0) ? XNND_FMOD : XNND_MOD, c->in[0], c->in[1]);
}

static uint32_t shift(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_binary(b, onnx_int(c, "direction", 0) ? XNND_SHIFT_RIGHT : XNND_SHIFT_LEFT, c->in[0],
				 c->in[1]);
}

static uint32_t where(struct xnnd_builder *b, const struct onnx_call *c)
{
	return onnx_match_atan2(b, xnnd_build_select(b, c->in[0], c->in[1], c->in[2]));
}

static uint32_t relu(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_clamp(b, c->in[0], 0, INFINITY);
}

static bool is_fixed_bound(struct xnnd_builder *b, uint32_t bound)
{
	return !bound || (xnnd_build_is_constant(b, bound) && xnnd_build_dtype(b, bound) != XNND_F64 &&
			  xnnd_dtype_is_float(xnnd_build_dtype(b, bound)));
}

static uint32_t clip(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = c->in[0], low = c->in[1], high = c->in[2];

	if (!ONNX_REQUIRE(b, !c->node->n_attributes || (!low && !high), "its bounds are both attributes and inputs"))
		return XNND_NO_VALUE;
	if (xnnd_dtype_is_float(xnnd_build_dtype(b, x)) && is_fixed_bound(b, low) && is_fixed_bound(b, high))
		return xnnd_build_unary_with(
			b, XNND_CLAMP, x, low ? (float)xnnd_build_read_double(b, low) : onnx_float(c, "min", -INFINITY),
			high ? (float)xnnd_build_read_double(b, high) : onnx_float(c, "max", INFINITY));
	if (!ONNX_REQUIRE(b, !c->node->n_attributes, "integers take their bounds as inputs"))
		return XNND_NO_VALUE;
	if (low)
		x = xnnd_build_binary(b, XNND_MAXIMUM, x, xnnd_build_reshape(b, low, &(struct xnnd_shape){ 0 }));
	if (high)
		x = xnnd_build_binary(b, XNND_MINIMUM, x, xnnd_build_reshape(b, high, &(struct xnnd_shape){ 0 }));
	return x;
}

static uint32_t leaky_relu(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_unary_with(b, XNND_LEAKY_RELU, c->in[0], onnx_float(c, "alpha", 0.01f), 0);
}

static uint32_t elu(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_unary_with(b, XNND_ELU, c->in[0], onnx_float(c, "alpha", 1), 0);
}

static uint32_t selu(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t y = xnnd_build_unary_with(b, XNND_ELU, c->in[0], onnx_float(c, "alpha", 1.67326319f), 0);

	return xnnd_build_times(b, y, onnx_float(c, "gamma", 1.05070102f));
}

static uint32_t celu(struct xnnd_builder *b, const struct onnx_call *c)
{
	float alpha = onnx_float(c, "alpha", 1);
	uint32_t bent = xnnd_build_unary(b, XNND_EXPM1, xnnd_build_binary_scalar(b, XNND_DIV, c->in[0], alpha));

	return xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, c->in[0], 0),
				 xnnd_build_times(b, bent, alpha), c->in[0]);
}

static uint32_t hard_sigmoid(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_unary_with(b, XNND_HARD_SIGMOID, c->in[0], onnx_float(c, "alpha", 0.2f),
				     onnx_float(c, "beta", 0.5f));
}

static uint32_t thresholded_relu(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t above = xnnd_build_binary_scalar(b, XNND_GREATER, c->in[0], onnx_float(c, "alpha", 1));

	return xnnd_build_select(b, above, c->in[0], xnnd_build_scalar(b, xnnd_build_dtype(b, c->in[0]), 0));
}

static uint32_t shrink(struct xnnd_builder *b, const struct onnx_call *c)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, c->in[0]), real = xnnd_dtype_is_float(dtype) ? dtype : XNND_F64;
	float bias = onnx_float(c, "bias", 0), limit = onnx_float(c, "lambd", 0.5f);
	uint32_t x = xnnd_build_cast(b, c->in[0], real);
	uint32_t y = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_GREATER, x, limit),
				       xnnd_build_binary_scalar(b, XNND_SUB, x, bias), xnnd_build_scalar(b, real, 0));

	y = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, x, -limit),
			      xnnd_build_binary_scalar(b, XNND_ADD, x, bias), y);
	return xnnd_build_cast(b, y, dtype);
}

static uint32_t softsign(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t divisor = xnnd_build_binary_scalar(b, XNND_ADD, xnnd_build_unary(b, XNND_ABS, c->in[0]), 1);

	return xnnd_build_binary(b, XNND_DIV, c->in[0], divisor);
}

static uint32_t mish(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t gate = xnnd_build_unary(b, XNND_TANH, xnnd_build_unary(b, XNND_SOFTPLUS, c->in[0]));

	return xnnd_build_binary(b, XNND_MUL, c->in[0], gate);
}

/* The code is set for QuickGelu, which differs only in its default. */
static uint32_t swish(struct xnnd_builder *b, const struct onnx_call *c)
{
	float alpha = onnx_float(c, "alpha", c->code ? 1.702f : 1);

	if (alpha == 1)
		return xnnd_build_unary(b, XNND_SILU, c->in[0]);
	return xnnd_build_binary(b, XNND_MUL, c->in[0],
				 xnnd_build_unary(b, XNND_SIGMOID, xnnd_build_times(b, c->in[0], alpha)));
}

static uint32_t gelu(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_unary(b, onnx_int(c, "approximate", c->code) ? XNND_GELU_TANH : XNND_GELU,
				xnnd_build_plus(b, c->in[0], c->in[1]));
}

static uint32_t is_inf(struct xnnd_builder *b, const struct onnx_call *c)
{
	bool negative = onnx_int(c, "detect_negative", 1), positive = onnx_int(c, "detect_positive", 1);

	if (negative && positive)
		return xnnd_build_unary(b, XNND_IS_INF, c->in[0]);
	if (!negative && !positive)
		return xnnd_build_full(b, XNND_BOOL, xnnd_build_shape(b, c->in[0]), 0);
	return xnnd_build_binary_scalar(b, XNND_EQUAL, c->in[0], positive ? INFINITY : -INFINITY);
}

static uint32_t cast(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_cast(b, c->in[0], onnx_dtype(c, "to", xnnd_build_dtype(b, c->in[1])));
}

static uint32_t bitcast(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_bitcast_params params =
		xnnd_bitcast_to(onnx_dtype(c, "to", XNND_DTYPE_NONE), xnnd_build_shape(b, c->in[0]));

	return XNND_BUILD(b, &xnnd_op_bitcast, &params, c->in[0]);
}

#define UNARY(name, fn) { ONNX_ROW(name, "d", unary, ""), .code = (fn) }
#define BINARY(name, fn) { ONNX_ROW(name, "dd", binary, ""), .code = (fn) }
#define VARIADIC(name, fn) { ONNX_ROW(name, "d*", binary, ""), .code = (fn) }
/* These two concern only the 8-bit floats, which are refused. */
#define FLOAT8_ATTRIBUTES "saturate:i round_mode:s"

const struct onnx_operator onnx_elementwise_operators[] = {
	UNARY("Abs", XNND_ABS),
	UNARY("Acos", XNND_ACOS),
	UNARY("Acosh", XNND_ACOSH),
	UNARY("Asin", XNND_ASIN),
	UNARY("Asinh", XNND_ASINH),
	UNARY("Atan", XNND_ATAN),
	UNARY("Atanh", XNND_ATANH),
	UNARY("BitwiseNot", XNND_NOT),
	UNARY("Ceil", XNND_CEIL),
	UNARY("Cos", XNND_COS),
	UNARY("Cosh", XNND_COSH),
	UNARY("Erf", XNND_ERF),
	UNARY("Exp", XNND_EXP),
	UNARY("Floor", XNND_FLOOR),
	UNARY("HardSwish", XNND_HARD_SWISH),
	UNARY("IsNaN", XNND_IS_NAN),
	UNARY("Log", XNND_LOG),
	UNARY("Neg", XNND_NEG),
	UNARY("Not", XNND_NOT),
	UNARY("Reciprocal", XNND_RECIPROCAL),
	UNARY("Round", XNND_ROUND),
	UNARY("Sigmoid", XNND_SIGMOID),
	UNARY("Sign", XNND_SIGN),
	UNARY("Sin", XNND_SIN),
	UNARY("Sinh", XNND_SINH),
	UNARY("Softplus", XNND_SOFTPLUS),
	UNARY("Sqrt", XNND_SQRT),
	UNARY("Tan", XNND_TAN),
	UNARY("Tanh", XNND_TANH),
	BINARY("Add", XNND_ADD),
	BINARY("And", XNND_AND),
	BINARY("BitwiseAnd", XNND_AND),
	BINARY("BitwiseOr", XNND_OR),
	BINARY("BitwiseXor", XNND_XOR),
	BINARY("Div", XNND_DIV),
	BINARY("Equal", XNND_EQUAL),
	BINARY("Greater", XNND_GREATER),
	BINARY("GreaterOrEqual", XNND_GREATER_EQUAL),
	BINARY("Less", XNND_LESS),
	BINARY("LessOrEqual", XNND_LESS_EQUAL),
	BINARY("Mul", XNND_MUL),
	BINARY("Or", XNND_OR),
	BINARY("Sub", XNND_SUB),
	BINARY("Xor", XNND_XOR),
	VARIADIC("Max", XNND_MAXIMUM),
	VARIADIC("Min", XNND_MINIMUM),
	VARIADIC("Sum", XNND_ADD),
	{ ONNX_ROW("BitCast", "d", bitcast, "to:T!") },
	{ ONNX_ROW("BitShift", "dd", shift, "direction:s!=LEFT|RIGHT") },
	{ ONNX_ROW("Cast", "n", cast, "to:T! " FLOAT8_ATTRIBUTES) },
	{ ONNX_ROW("CastLike", "nh", cast, FLOAT8_ATTRIBUTES) },
	{ ONNX_ROW("Celu", "d", celu, "alpha:f") },
	{ ONNX_ROW("Clip", "d|dd", clip, "min:f max:f") },
	{ ONNX_ROW("Elu", "d", elu, "alpha:f") },
	{ ONNX_ROW("Gelu", "d", gelu, "approximate:s=none|tanh") },
	{ ONNX_ROW("HardSigmoid", "d", hard_sigmoid, "alpha:f beta:f") },
	{ ONNX_ROW("IsInf", "d", is_inf, "detect_negative:i detect_positive:i") },
	{ ONNX_ROW("LeakyRelu", "d", leaky_relu, "alpha:f") },
	{ ONNX_ROW("Mean", "d*", mean, ""), .code = XNND_ADD },
	{ ONNX_ROW("Mish", "d", mish, "") },
	{ ONNX_ROW("Mod", "dd", modulo, "fmod:i") },
	{ ONNX_ROW("PRelu", "dd", binary, ""), .code = XNND_PRELU, .since = 7 },
	{ ONNX_ROW("Pow", "dd", power, "") },
	{ ONNX_ROW("Relu", "d", relu, "") },
	{ ONNX_ROW("Selu", "d", selu, "alpha:f gamma:f"), .since = 6 },
	{ ONNX_ROW("Shrink", "d", shrink, "bias:f lambd:f") },
	{ ONNX_ROW("Softsign", "d", softsign, "") },
	{ ONNX_ROW("Swish", "d", swish, "alpha:f") },
	{ ONNX_ROW("ThresholdedRelu", "d", thresholded_relu, "alpha:f") },
	{ ONNX_ROW("Where", "ddd", where, "") },
	{ ONNX_CONTRIB("BiasGelu", "dd", gelu, "") },
	{ ONNX_CONTRIB("FastGelu", "d|d", gelu, ""), .code = true },
	{ ONNX_CONTRIB("Gelu", "d", gelu, "") },
	{ ONNX_CONTRIB("QuickGelu", "d", swish, "alpha:f"), .code = true },
	{ 0 },
};
