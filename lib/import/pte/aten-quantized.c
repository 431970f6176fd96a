/* aten-quantized.c: the quantized_decomposed operators. Dtype arguments repeat the types that the file declares. */
#include <float.h>
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "lib/ops/unpack.h"

/* Either way. The arguments are x, the scale, the zero point, perhaps an axis, and the range. */
static uint32_t convert(const struct xnnd_aten *c, uint32_t x, bool has_axis)
{
	bool quantizes = xnnd_dtype_is_float(xnnd_build_dtype(c->b, x));
	struct xnnd_quant_params params = {
		.dtype = quantizes ? c->results->dtype : xnnd_build_dtype(c->b, x),
		.axis = has_axis ? xnnd_aten_axis(c, 3, x) : 0,
	};
	uint32_t scale = xnnd_aten_operand(c, 1, XNND_F32), zero = xnnd_aten_operand(c, 2, params.dtype);
	int64_t min = xnnd_aten_int(c, 3 + has_axis, 0), max = xnnd_aten_int(c, 4 + has_axis, 0);
	int64_t whole[2];

	if (!quantizes)
		return xnnd_build_dequantize(c->b, x, scale, zero, &params);
	if (xnnd_quant_range(&params, whole) && (min != whole[0] || max != whole[1])) {
		params.min = (int32_t)min;
		params.max = (int32_t)max;
	}
	return xnnd_build_quantize(c->b, x, scale, zero, &params);
}

static uint32_t per_tensor(const struct xnnd_aten *c)
{
	return convert(c, xnnd_aten_tensor(c, 0), false);
}

static uint32_t per_channel(const struct xnnd_aten *c)
{
	return convert(c, xnnd_aten_tensor(c, 0), true);
}

static uint32_t per_token(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	int64_t n_tokens = (int64_t)xnnd_build_count(c->b, xnnd_aten_tensor(c, 1));
	uint32_t y = convert(c, xnnd_build_reshape(c->b, x, &XNND_SHAPE(n_tokens, XNND_DIM_OPEN)), false);

	return xnnd_build_reshape(c->b, y, xnnd_build_shape(c->b, x));
}

/* The scale and zero point that span the values and zero: of the whole tensor, or with the variant of each token. */
static uint32_t choose_parameters(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t x = xnnd_aten_operand(c, 0, XNND_F32), all = (1u << xnnd_build_rank(b, x)) - 1;
	uint32_t axes = c->variant ? all - (all >> 1) : all;
	float min = (float)xnnd_aten_int(c, 1, INT8_MIN), max = (float)xnnd_aten_int(c, 2, INT8_MAX);
	uint32_t low =
		xnnd_build_binary_scalar(b, XNND_MINIMUM, xnnd_build_reduce(b, XNND_REDUCE_MIN, x, axes, true), 0);
	uint32_t high =
		xnnd_build_binary_scalar(b, XNND_MAXIMUM, xnnd_build_reduce(b, XNND_REDUCE_MAX, x, axes, true), 0);
	uint32_t scale = xnnd_build_binary_scalar(b, XNND_DIV, xnnd_build_binary(b, XNND_SUB, high, low), max - min);

	scale = xnnd_build_binary_scalar(b, XNND_MAXIMUM, scale, xnnd_aten_double(c, 3, FLT_EPSILON));

	uint32_t steps = xnnd_build_unary(b, XNND_ROUND, xnnd_build_binary(b, XNND_DIV, low, scale));
	uint32_t zero = xnnd_build_binary(b, XNND_SUB, xnnd_build_scalar(b, XNND_F32, min), steps);

	xnnd_aten_set(c, 1, xnnd_build_unary_with(b, XNND_CLAMP, zero, min, max));
	return scale;
}

/* The rows that the indices pick of argument @index, as floats of the shape [rows, groups, the rest]. */
static uint32_t pick_rows(const struct xnnd_aten *c, uint32_t index, uint32_t rows, int64_t groups)
{
	uint32_t x = xnnd_build_gather(c->b, xnnd_aten_tensor(c, index), rows, 0, 0);

	if (index == 0 && c->variant < 8) {
		int64_t length = xnnd_build_shape(c->b, x)->dims[1] * 8 / c->variant;

		x = xnnd_build_unpack(
			c->b, x, &(struct xnnd_unpack_params){ length, c->variant, .high_first = c->variant == 4 });
	}
	x = xnnd_build_reshape(c->b, x, &XNND_SHAPE(xnnd_build_shape(c->b, rows)->dims[0], groups, XNND_DIM_OPEN));
	return xnnd_build_cast(c->b, x, XNND_F32);
}

/* The variant is the bits of a weight. A row has a scale for each of its groups. */
static uint32_t embedding(const struct xnnd_aten *c)
{
	const struct xnnd_shape *scales = xnnd_build_shape(c->b, xnnd_aten_tensor(c, 1));
	struct xnnd_shape shape = *xnnd_build_shape(c->b, xnnd_aten_tensor(c, 5));
	uint32_t rows = xnnd_build_reshape(c->b, xnnd_aten_tensor(c, 5), &XNND_SHAPE(XNND_DIM_OPEN));
	int64_t groups = scales->rank > 1 ? scales->dims[1] : 1;
	uint32_t y = pick_rows(c, 0, rows, groups);

	if (!xnnd_aten_need(c, shape.rank < XNND_MAX_RANK, "indices with fewer axes"))
		return XNND_NO_VALUE;
	if (xnnd_aten_has(c, 2))
		y = xnnd_build_binary(c->b, XNND_SUB, y, pick_rows(c, 2, rows, groups));
	shape.dims[shape.rank++] = XNND_DIM_OPEN;
	return xnnd_build_reshape(c->b, xnnd_build_binary(c->b, XNND_MUL, y, pick_rows(c, 1, rows, groups)), &shape);
}

const struct xnnd_aten_op xnnd_aten_quantized[] = {
	{ "quantized_decomposed::choose_qparams.Tensor_out", "Tnnn_", choose_parameters, false },
	{ "quantized_decomposed::choose_qparams_per_token_asymmetric.out", "T_", choose_parameters, true },
	{ "quantized_decomposed::dequantize_per_channel.out", "TTtnnn__", per_channel, 0 },
	{ "quantized_decomposed::dequantize_per_tensor.Tensor_out", "TTTnn__", per_tensor, 0 },
	{ "quantized_decomposed::dequantize_per_tensor.out", "Txxnn__", per_tensor, 0 },
	{ "quantized_decomposed::dequantize_per_token.out", "TTTnn__", per_token, 0 },
	{ "quantized_decomposed::embedding_2bit.dtype_out", "TTt__T_", embedding, 2 },
	{ "quantized_decomposed::embedding_2bit.out", "TTt__T", embedding, 2 },
	{ "quantized_decomposed::embedding_4bit.dtype_out", "TTt__T_", embedding, 4 },
	{ "quantized_decomposed::embedding_4bit.out", "TTt__T", embedding, 4 },
	{ "quantized_decomposed::embedding_byte.dtype_out", "TTt__T_", embedding, 8 },
	{ "quantized_decomposed::embedding_byte.out", "TTt__T", embedding, 8 },
	{ "quantized_decomposed::quantize_per_channel.out", "TTTnnn_", per_channel, 0 },
	{ "quantized_decomposed::quantize_per_tensor.Tensor_out", "TTTnn_", per_tensor, 0 },
	{ "quantized_decomposed::quantize_per_tensor.out", "Txxnn_", per_tensor, 0 },
	{ "quantized_decomposed::quantize_per_token.out", "TTTnn_", per_token, 0 },
	{ 0 },
};
