/*
 * aten-symbols.c: arithmetic on symbolic numbers, which are scalars by now. The file declares each as an integer,
 * so their types follow Python's rules instead.
 */
#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"

static enum xnnd_dtype python_type(const struct xnnd_aten *c, uint32_t index)
{
	enum xnnd_aten_kind kind = xnnd_aten_arg(c, index)->kind;
	enum xnnd_dtype dtype = xnnd_build_dtype(c->b, xnnd_aten_tensor(c, index));

	if (kind == ATEN_DOUBLE || xnnd_dtype_is_float(dtype))
		return XNND_F64;
	return kind == ATEN_BOOL || dtype == XNND_BOOL ? XNND_BOOL : XNND_I64;
}

static uint32_t number(const struct xnnd_aten *c, uint32_t index)
{
	return xnnd_aten_operand(c, index, python_type(c, index));
}

static uint32_t item(const struct xnnd_aten *c)
{
	return number(c, 0);
}

static uint32_t size(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	const struct xnnd_shape *shape = xnnd_build_shape(c->b, x);
	int64_t n = xnnd_aten_has(c, 1) ? shape->dims[xnnd_aten_axis(c, 1, x)] : (int64_t)xnnd_shape_count(shape);

	return xnnd_build_scalar(c->b, XNND_I64, (double)n);
}

static uint32_t convert(const struct xnnd_aten *c)
{
	return xnnd_build_cast(c->b, number(c, 0), c->variant);
}

static uint32_t to_integer(const struct xnnd_aten *c)
{
	return xnnd_build_cast(c->b, xnnd_build_unary(c->b, c->variant, number(c, 0)), XNND_I64);
}

static uint32_t negate(const struct xnnd_aten *c)
{
	return xnnd_build_unary(c->b, XNND_NEG, number(c, 0));
}

static uint32_t deny(const struct xnnd_aten *c)
{
	return xnnd_build_unary(c->b, XNND_NOT, xnnd_aten_operand(c, 0, XNND_BOOL));
}

static uint32_t binary(const struct xnnd_aten *c)
{
	bool is_real = c->variant == XNND_DIV || python_type(c, 0) == XNND_F64 || python_type(c, 1) == XNND_F64;
	enum xnnd_dtype dtype = is_real ? XNND_F64 : XNND_I64;

	return xnnd_build_binary(c->b, c->variant, xnnd_aten_operand(c, 0, dtype), xnnd_aten_operand(c, 1, dtype));
}

static uint32_t choose(const struct xnnd_aten *c)
{
	return number(c, xnnd_aten_int(c, 0, 0) ? 1 : 2);
}

const struct xnnd_aten_op xnnd_aten_symbols[] = {
	{ "aten::_local_scalar_dense", "T", item, 0 },
	{ "aten::sym_numel", "S", size, 0 },
	{ "aten::sym_size.int", "Sn", size, 0 },
	{ "executorch_prim::add.Scalar", "xx", binary, XNND_ADD },
	{ "executorch_prim::ceil.Scalar", "x", to_integer, XNND_CEIL },
	{ "executorch_prim::eq.Scalar", "xx", binary, XNND_EQUAL },
	{ "executorch_prim::floordiv.Scalar", "xx", binary, XNND_FLOOR_DIV },
	{ "executorch_prim::floordiv.int", "xx", binary, XNND_FLOOR_DIV },
	{ "executorch_prim::ge.Scalar", "xx", binary, XNND_GREATER_EQUAL },
	{ "executorch_prim::gt.Scalar", "xx", binary, XNND_GREATER },
	{ "executorch_prim::le.Scalar", "xx", binary, XNND_LESS_EQUAL },
	{ "executorch_prim::lt.Scalar", "xx", binary, XNND_LESS },
	{ "executorch_prim::mod.Scalar", "xx", binary, XNND_MOD },
	{ "executorch_prim::mod.int", "xx", binary, XNND_MOD },
	{ "executorch_prim::mul.Scalar", "xx", binary, XNND_MUL },
	{ "executorch_prim::neg.Scalar", "x", negate, 0 },
	{ "executorch_prim::round.Scalar", "x", to_integer, XNND_ROUND },
	{ "executorch_prim::sub.Scalar", "xx", binary, XNND_SUB },
	{ "executorch_prim::sym_float.Scalar", "x", convert, XNND_F64 },
	{ "executorch_prim::sym_int.Scalar", "x", convert, XNND_I64 },
	{ "executorch_prim::sym_ite.Scalar", "nxx", choose, 0 },
	{ "executorch_prim::sym_max.Scalar", "xx", binary, XNND_MAXIMUM },
	{ "executorch_prim::sym_min.Scalar", "xx", binary, XNND_MINIMUM },
	{ "executorch_prim::sym_not.Scalar", "x", deny, 0 },
	{ "executorch_prim::truediv.Scalar", "xx", binary, XNND_DIV },
	{ "executorch_prim::trunc.Scalar", "x", to_integer, XNND_TRUNC },
	{ 0 },
};
