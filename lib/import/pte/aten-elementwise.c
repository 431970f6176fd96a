/* aten-elementwise.c: operators on single elements. */
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

/* Arithmetic on truth values is done on integers, and cast back. */
static enum xnnd_dtype arithmetic_type(const struct xnnd_aten *c)
{
	return c->results->dtype == XNND_BOOL ? XNND_I32 : xnnd_aten_work_type(c);
}

static uint32_t operand(const struct xnnd_aten *c, uint32_t index)
{
	return xnnd_aten_operand(c, index, arithmetic_type(c));
}

static uint32_t unary(const struct xnnd_aten *c)
{
	return xnnd_build_unary(c->b, c->variant, operand(c, 0));
}

static uint32_t classify(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);

	if (!xnnd_dtype_is_float(xnnd_build_dtype(c->b, x)))
		return xnnd_build_full(c->b, XNND_BOOL, xnnd_build_shape(c->b, x), 0);
	return xnnd_build_unary(c->b, c->variant, x);
}

static uint32_t invert(const struct xnnd_aten *c)
{
	return xnnd_build_unary(c->b, XNND_NOT, xnnd_aten_operand(c, 0, c->results->dtype));
}

static uint32_t convert(const struct xnnd_aten *c)
{
	return xnnd_aten_operand(c, 0, c->results->dtype);
}

static uint32_t relu(const struct xnnd_aten *c)
{
	return xnnd_build_clamp(c->b, operand(c, 0), 0, INFINITY);
}

static bool is_literal(const struct xnnd_aten *c, uint32_t index)
{
	return !xnnd_aten_tensor(c, index);
}

static uint32_t clamp(const struct xnnd_aten *c)
{
	uint32_t x = operand(c, 0);

	if (arithmetic_type(c) == XNND_F32 && is_literal(c, 1) && is_literal(c, 2))
		return xnnd_build_clamp(c->b, x, (float)xnnd_aten_double(c, 1, -INFINITY),
					(float)xnnd_aten_double(c, 2, INFINITY));
	if (xnnd_aten_has(c, 1))
		x = xnnd_build_binary(c->b, XNND_MAXIMUM, x, operand(c, 1));
	return xnnd_aten_has(c, 2) ? xnnd_build_binary(c->b, XNND_MINIMUM, x, operand(c, 2)) : x;
}

static uint32_t leaky_relu(const struct xnnd_aten *c)
{
	return xnnd_build_unary_with(c->b, XNND_LEAKY_RELU, operand(c, 0), (float)xnnd_aten_double(c, 1, 0.01), 0);
}

/* scale * (x > 0 ? x : alpha * (exp(input_scale * x) - 1)) */
static uint32_t elu(const struct xnnd_aten *c)
{
	double alpha = xnnd_aten_double(c, 1, 1), scale = xnnd_aten_double(c, 2, 1), inner = xnnd_aten_double(c, 3, 1);

	if (!xnnd_aten_need(c, inner > 0, "a positive input scale"))
		return XNND_NO_VALUE;

	uint32_t y = xnnd_build_unary_with(c->b, XNND_ELU, xnnd_build_times(c->b, operand(c, 0), inner),
					   (float)(alpha * inner), 0);

	return xnnd_build_times(c->b, y, scale / inner);
}

static uint32_t gelu(const struct xnnd_aten *c)
{
	bool approximate = xnnd_aten_is_text(c, 1, "tanh");

	xnnd_aten_need(c, approximate || xnnd_aten_is_text(c, 1, "none"), "the approximation none or tanh");
	return xnnd_build_unary(c->b, approximate ? XNND_GELU_TANH : XNND_GELU, operand(c, 0));
}

static uint32_t glu(const struct xnnd_aten *c)
{
	uint32_t x = operand(c, 0);
	int axis = xnnd_aten_axis(c, 1, x);
	int64_t half = xnnd_build_shape(c->b, x)->dims[axis] / 2;
	uint32_t gate = xnnd_build_unary(c->b, XNND_SIGMOID, xnnd_build_narrow(c->b, x, axis, half, half));

	return xnnd_build_binary(c->b, XNND_MUL, xnnd_build_narrow(c->b, x, axis, 0, half), gate);
}

static uint32_t logit(const struct xnnd_aten *c)
{
	double epsilon = xnnd_aten_double(c, 1, -1);
	uint32_t x = epsilon < 0 ? operand(c, 0)
				 : xnnd_build_clamp(c->b, operand(c, 0), (float)epsilon, (float)(1 - epsilon));
	uint32_t rest = xnnd_build_binary(c->b, XNND_SUB, xnnd_build_scalar(c->b, arithmetic_type(c), 1), x);

	return xnnd_build_unary(c->b, XNND_LOG, xnnd_build_binary(c->b, XNND_DIV, x, rest));
}

static uint32_t binary(const struct xnnd_aten *c)
{
	uint32_t x = operand(c, 0), y = xnnd_build_times(c->b, operand(c, 1), xnnd_aten_double(c, 2, 1));

	return xnnd_build_binary(c->b, c->variant, x, y);
}

static uint32_t subtract_from(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_build_times(c->b, operand(c, 0), xnnd_aten_double(c, 2, 1));

	return xnnd_build_binary(c->b, XNND_SUB, operand(c, 1), x);
}

/* As in Python, it agrees with the remainder, and not with the rounded quotient: 1 // 0.1 is 9. */
static uint32_t floor_divide(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t x = operand(c, 0), y = operand(c, 1), plain = xnnd_build_binary(b, XNND_FLOOR_DIV, x, y);

	if (!xnnd_dtype_is_float(arithmetic_type(c)))
		return plain;

	uint32_t rest = xnnd_build_binary(b, XNND_FMOD, x, y), multiple = xnnd_build_binary(b, XNND_SUB, x, rest);
	uint32_t whole = xnnd_build_unary(b, XNND_ROUND, xnnd_build_binary(b, XNND_DIV, multiple, y));

	whole = xnnd_build_plus(b, whole, xnnd_build_binary(b, XNND_FLOOR_DIV, rest, y));
	return xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_EQUAL, y, 0), plain, whole);
}

static uint32_t divide(const struct xnnd_aten *c)
{
	if (xnnd_aten_is_text(c, 2, "floor"))
		return floor_divide(c);

	bool towards_zero = xnnd_aten_is_text(c, 2, "trunc");
	uint32_t x = operand(c, 0), y = xnnd_build_binary(c->b, XNND_DIV, x, operand(c, 1));

	xnnd_aten_need(c, towards_zero || !xnnd_aten_has(c, 2), "the rounding mode floor or trunc");
	return towards_zero ? xnnd_build_unary(c->b, XNND_TRUNC, y) : y;
}

static uint32_t bitwise(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_operand(c, 0, c->results->dtype);

	return xnnd_build_binary(c->b, c->variant, x, xnnd_aten_operand(c, 1, c->results->dtype));
}

/* PyTorch's promotion: a float beats an integer, and then a tensor with axes beats a scalar, which beats a number. */
static int precedence(const struct xnnd_aten *c, uint32_t index, enum xnnd_dtype *dtype)
{
	enum xnnd_aten_kind kind = xnnd_aten_arg(c, index)->kind;
	uint32_t x = xnnd_aten_tensor(c, index);

	*dtype = x ? xnnd_build_dtype(c->b, x) : kind == ATEN_DOUBLE ? XNND_F64 : XNND_I64;
	return 4 * xnnd_dtype_is_float(*dtype) + (kind == ATEN_TENSOR) + (xnnd_build_rank(c->b, x) > 0);
}

static enum xnnd_dtype comparison_type(const struct xnnd_aten *c)
{
	enum xnnd_dtype left, right;
	int lead = precedence(c, 0, &left) - precedence(c, 1, &right);

	if (left == right && left != XNND_BOOL)
		return left;
	if (!xnnd_dtype_is_float(left) && !xnnd_dtype_is_float(right))
		return XNND_I64;
	if (lead)
		return lead > 0 ? left : right;
	return left == XNND_F64 || right == XNND_F64 ? XNND_F64 : XNND_F32;
}

static uint32_t compare(const struct xnnd_aten *c)
{
	enum xnnd_dtype dtype = comparison_type(c);
	uint32_t x = xnnd_aten_operand(c, 0, dtype);

	return xnnd_build_binary(c->b, c->variant, x, xnnd_aten_operand(c, 1, dtype));
}

static uint32_t where(const struct xnnd_aten *c)
{
	uint32_t condition = xnnd_aten_operand(c, 0, XNND_BOOL), x = xnnd_aten_operand(c, 1, c->results->dtype);

	return xnnd_build_select(c->b, condition, x, xnnd_aten_operand(c, 2, c->results->dtype));
}

static uint32_t masked_fill(const struct xnnd_aten *c)
{
	uint32_t mask = xnnd_aten_operand(c, 1, XNND_BOOL);

	return xnnd_build_select(c->b, mask, xnnd_aten_operand(c, 2, c->results->dtype), xnnd_aten_tensor(c, 0));
}

const struct xnnd_aten_op xnnd_aten_elementwise[] = {
	{ "aten::__lshift__.Scalar_out", "Tx", bitwise, XNND_SHIFT_LEFT },
	{ "aten::__lshift__.Tensor_out", "TT", bitwise, XNND_SHIFT_LEFT },
	{ "aten::__rshift__.Scalar_out", "Tx", bitwise, XNND_SHIFT_RIGHT },
	{ "aten::__rshift__.Tensor_out", "TT", bitwise, XNND_SHIFT_RIGHT },
	{ "aten::abs.out", "T", unary, XNND_ABS },
	{ "aten::acos.out", "T", unary, XNND_ACOS },
	{ "aten::acosh.out", "T", unary, XNND_ACOSH },
	{ "aten::add.Scalar_out", "Txn", binary, XNND_ADD },
	{ "aten::add.out", "Txn", binary, XNND_ADD },
	{ "aten::asin.out", "T", unary, XNND_ASIN },
	{ "aten::asinh.out", "T", unary, XNND_ASINH },
	{ "aten::atan.out", "T", unary, XNND_ATAN },
	{ "aten::atan2.out", "TT", binary, XNND_ATAN2 },
	{ "aten::atanh.out", "T", unary, XNND_ATANH },
	{ "aten::bitwise_and.Scalar_out", "Tx", bitwise, XNND_AND },
	{ "aten::bitwise_and.Tensor_out", "TT", bitwise, XNND_AND },
	{ "aten::bitwise_left_shift.Tensor_Scalar_out", "Tx", bitwise, XNND_SHIFT_LEFT },
	{ "aten::bitwise_left_shift.Tensor_out", "TT", bitwise, XNND_SHIFT_LEFT },
	{ "aten::bitwise_not.out", "T", invert, 0 },
	{ "aten::bitwise_or.Scalar_out", "Tx", bitwise, XNND_OR },
	{ "aten::bitwise_or.Tensor_out", "TT", bitwise, XNND_OR },
	{ "aten::bitwise_right_shift.Tensor_Scalar_out", "Tx", bitwise, XNND_SHIFT_RIGHT },
	{ "aten::bitwise_right_shift.Tensor_out", "TT", bitwise, XNND_SHIFT_RIGHT },
	{ "aten::bitwise_xor.Scalar_out", "Tx", bitwise, XNND_XOR },
	{ "aten::bitwise_xor.Tensor_out", "TT", bitwise, XNND_XOR },
	{ "aten::ceil.out", "T", unary, XNND_CEIL },
	{ "aten::clamp.Tensor_out", "Ttt", clamp, 0 },
	{ "aten::clamp.out", "Txx", clamp, 0 },
	{ "aten::cos.out", "T", unary, XNND_COS },
	{ "aten::cosh.out", "T", unary, XNND_COSH },
	{ "aten::div.Scalar_mode_out", "Txs", divide, 0 },
	{ "aten::div.Scalar_out", "Tx", divide, 0 },
	{ "aten::div.out", "Tx", divide, 0 },
	{ "aten::div.out_mode", "Txs", divide, 0 },
	{ "aten::elu.out", "Tnnn", elu, 0 },
	{ "aten::eq.Scalar_out", "Tx", compare, XNND_EQUAL },
	{ "aten::eq.Tensor_out", "TT", compare, XNND_EQUAL },
	{ "aten::erf.out", "T", unary, XNND_ERF },
	{ "aten::exp.out", "T", unary, XNND_EXP },
	{ "aten::expm1.out", "T", unary, XNND_EXPM1 },
	{ "aten::floor.out", "T", unary, XNND_FLOOR },
	{ "aten::floor_divide.out", "Tx", floor_divide, 0 },
	{ "aten::fmod.Scalar_out", "Tx", binary, XNND_FMOD },
	{ "aten::fmod.Tensor_out", "TT", binary, XNND_FMOD },
	{ "aten::ge.Scalar_out", "Tx", compare, XNND_GREATER_EQUAL },
	{ "aten::ge.Tensor_out", "TT", compare, XNND_GREATER_EQUAL },
	{ "aten::gelu.out", "Ts", gelu, 0 },
	{ "aten::glu.out", "Tn", glu, 0 },
	{ "aten::gt.Scalar_out", "Tx", compare, XNND_GREATER },
	{ "aten::gt.Tensor_out", "TT", compare, XNND_GREATER },
	{ "aten::hardswish.out", "T", unary, XNND_HARD_SWISH },
	{ "aten::hardtanh.out", "Txx", clamp, 0 },
	{ "aten::isinf.out", "T", classify, XNND_IS_INF },
	{ "aten::isnan.out", "T", classify, XNND_IS_NAN },
	{ "aten::le.Scalar_out", "Tx", compare, XNND_LESS_EQUAL },
	{ "aten::le.Tensor_out", "TT", compare, XNND_LESS_EQUAL },
	{ "aten::leaky_relu.out", "Tn", leaky_relu, 0 },
	{ "aten::log.out", "T", unary, XNND_LOG },
	{ "aten::log10.out", "T", unary, XNND_LOG10 },
	{ "aten::log1p.out", "T", unary, XNND_LOG1P },
	{ "aten::log2.out", "T", unary, XNND_LOG2 },
	{ "aten::logical_and.out", "TT", bitwise, XNND_AND },
	{ "aten::logical_not.out", "T", invert, 0 },
	{ "aten::logical_or.out", "TT", bitwise, XNND_OR },
	{ "aten::logical_xor.out", "TT", bitwise, XNND_XOR },
	{ "aten::logit.out", "Tn", logit, 0 },
	{ "aten::lt.Scalar_out", "Tx", compare, XNND_LESS },
	{ "aten::lt.Tensor_out", "TT", compare, XNND_LESS },
	{ "aten::masked_fill.Scalar_out", "TTx", masked_fill, 0 },
	{ "aten::maximum.out", "TT", binary, XNND_MAXIMUM },
	{ "aten::minimum.out", "TT", binary, XNND_MINIMUM },
	{ "aten::mul.Scalar_out", "Tx", binary, XNND_MUL },
	{ "aten::mul.out", "Tx", binary, XNND_MUL },
	{ "aten::ne.Scalar_out", "Tx", compare, XNND_NOT_EQUAL },
	{ "aten::ne.Tensor_out", "TT", compare, XNND_NOT_EQUAL },
	{ "aten::neg.out", "T", unary, XNND_NEG },
	{ "aten::pow.Scalar_out", "xT", binary, XNND_POW },
	{ "aten::pow.Tensor_Scalar_out", "Tx", binary, XNND_POW },
	{ "aten::pow.Tensor_Tensor_out", "TT", binary, XNND_POW },
	{ "aten::reciprocal.out", "T", unary, XNND_RECIPROCAL },
	{ "aten::relu.out", "T", relu, 0 },
	{ "aten::remainder.Scalar_out", "Tx", binary, XNND_MOD },
	{ "aten::remainder.Tensor_out", "TT", binary, XNND_MOD },
	{ "aten::round.out", "T", unary, XNND_ROUND },
	{ "aten::rsqrt.out", "T", unary, XNND_RSQRT },
	{ "aten::rsub.Scalar_out", "Txn", subtract_from, 0 },
	{ "aten::scalar_tensor.out", "x", convert, 0 },
	{ "aten::sigmoid.out", "T", unary, XNND_SIGMOID },
	{ "aten::sign.out", "T", unary, XNND_SIGN },
	{ "aten::silu.out", "T", unary, XNND_SILU },
	{ "aten::sin.out", "T", unary, XNND_SIN },
	{ "aten::sinh.out", "T", unary, XNND_SINH },
	{ "aten::sqrt.out", "T", unary, XNND_SQRT },
	{ "aten::sub.Scalar_out", "Txn", binary, XNND_SUB },
	{ "aten::sub.out", "Txn", binary, XNND_SUB },
	{ "aten::tan.out", "T", unary, XNND_TAN },
	{ "aten::tanh.out", "T", unary, XNND_TANH },
	{ "aten::trunc.out", "T", unary, XNND_TRUNC },
	{ "aten::where.self_out", "TTT", where, 0 },
	{ 0 },
};
