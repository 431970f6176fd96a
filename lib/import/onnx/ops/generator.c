/* generator.c: operators whose result is a constant of the plan. */
#include "lib/import/onnx/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

/* One that holds a tensor became an initializer as it was read. */
static uint32_t constant(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_attribute *value = c->node->attributes;

	if (!ONNX_REQUIRE(b, c->node->n_attributes == 1, "it needs exactly one value"))
		return XNND_NO_VALUE;
	if (value->reals)
		return xnnd_build_constant(b, XNND_F32, &XNND_SHAPE((int64_t)value->count), value->reals);
	if (value->integers)
		return xnnd_build_constant(b, XNND_I64, &XNND_SHAPE((int64_t)value->count), value->integers);
	if (onnx_attribute(c->node, "value_int"))
		return xnnd_build_constant(b, XNND_I64, &(struct xnnd_shape){ 0 }, &value->integer);
	return xnnd_build_scalar(b, XNND_F32, value->real);
}

static uint32_t constant_of_shape(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_attribute *value = onnx_attribute(c->node, "value");
	struct xnnd_shape shape = onnx_read_shape(b, c->in[0]);

	if (!value)
		return xnnd_build_full(b, XNND_F32, &shape, 0);
	if (!ONNX_REQUIRE(b, xnnd_shape_count(&value->tensor->shape) == 1, "its value is not one element"))
		return XNND_NO_VALUE;
	return xnnd_build_broadcast(
		b, xnnd_build_constant(b, value->tensor->dtype, &(struct xnnd_shape){ 0 }, value->tensor->data),
		&shape);
}

static uint32_t eye_like(struct xnnd_builder *b, const struct onnx_call *c)
{
	if (!onnx_require_rank(b, c->in[0], 2, 2))
		return XNND_NO_VALUE;

	uint32_t diagonal = xnnd_build_diagonals(b, onnx_dim(b, c->in[0], 0), onnx_dim(b, c->in[0], 1));

	return xnnd_build_cast(b, xnnd_build_binary_scalar(b, XNND_EQUAL, diagonal, (double)onnx_int(c, "k", 0)),
			       onnx_dtype(c, "dtype", xnnd_build_dtype(b, c->in[0])));
}

const struct onnx_operator onnx_generator_operators[] = {
	{ ONNX_ROW("Constant", "", constant, "value_float:f value_floats:F value_int:i value_ints:I") },
	{ ONNX_ROW("ConstantOfShape", "s", constant_of_shape, "value:t") },
	{ ONNX_ROW("EyeLike", "h", eye_like, "dtype:T k:i") },
	{ 0 },
};
