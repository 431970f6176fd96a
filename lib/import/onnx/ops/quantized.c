/* quantized.c: quantisation, and the quantised operators, each as dequantize, the float operator, quantize. */
#include <string.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/quantize.h"
#include "lib/ops/recurrent.h"
#include "lib/ops/reduce.h"

/* The node's own axis and block, which count only if there are several scales. */
static struct xnnd_quant_params node_params(struct xnnd_builder *b, const struct onnx_call *c, enum xnnd_dtype dtype)
{
	struct xnnd_quant_params params = { .dtype = dtype };

	if (xnnd_build_count(b, c->in[1]) != 1) {
		params.axis = onnx_axis(b, c, 1);
		params.block = onnx_int(c, "block_size", 0) ? (int32_t)onnx_positive(b, c, "block_size", 0) : 0;
	}
	return params;
}

static enum onnx_kind quantized_kind(const struct onnx_node *node, uint32_t index XNND_UNUSED)
{
	const struct onnx_attribute *type = onnx_attribute(node, "output_dtype");

	return node->n_operands > 2 ? node->operands[2].kind : onnx_type_of(type ? type->integer : 0)->kind;
}

static uint32_t quantize_linear(struct xnnd_builder *b, const struct onnx_call *c)
{
	enum xnnd_dtype dtype = c->in[2] ? xnnd_build_dtype(b, c->in[2]) : onnx_dtype(c, "output_dtype", XNND_U8);
	struct xnnd_quant_params params = node_params(b, c, dtype);
	int bits = onnx_kind_bits(quantized_kind(c->node, 0));

	if (bits) {
		params.min = xnnd_dtype_is_signed(dtype) ? -(1 << (bits - 1)) : 0;
		params.max = params.min + (1 << bits) - 1;
	}
	if (!ONNX_REQUIRE(b, onnx_dtype(c, "output_dtype", dtype) == dtype,
			  "output_dtype is not the zero point's type"))
		return XNND_NO_VALUE;
	return xnnd_build_quantize(b, c->in[0], c->in[1], c->in[2], &params);
}

static uint32_t dequantize_linear(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_quant_params params = node_params(b, c, xnnd_build_dtype(b, c->in[0]));
	uint32_t y = xnnd_build_dequantize(b, c->in[0], c->in[1], c->in[2], &params);

	return xnnd_build_result_as(b, y, onnx_dtype(c, "output_dtype", xnnd_build_dtype(b, c->in[1])));
}

static uint32_t dynamic_quantize(struct xnnd_builder *b, const struct onnx_call *c)
{
	xnnd_build_dynamic_quantize(b, c->in[0], c->out);
	return c->out[0];
}

static uint32_t matmul_integer(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_integer_matmul(b, c->in[0], c->in[1], c->in[2], c->in[3]);
}

static uint32_t conv_integer(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = onnx_conv_options(b, c, c->in[0], c->in[1]);

	return xnnd_build_integer_conv(b, c->in[0], c->in[1], c->in[2], c->in[3], &options);
}

/* @operand is integers, their scale and their zero point. Several scales lie along @axis, or else broadcast. */
static uint32_t real_along(struct xnnd_builder *b, const uint32_t operand[3], int axis)
{
	struct xnnd_quant_params params = { .dtype = xnnd_build_dtype(b, operand[0]) };
	uint32_t x = operand[0], scale = operand[1], zero = operand[2];

	if (xnnd_build_count(b, scale) != 1 && xnnd_build_rank(b, scale) > 1) {
		x = xnnd_build_cast(b, x, XNND_F32);
		x = zero ? xnnd_build_binary(b, XNND_SUB, x, xnnd_build_cast(b, zero, XNND_F32)) : x;
		return xnnd_build_binary(b, XNND_MUL, x, xnnd_build_cast(b, scale, XNND_F32));
	}
	if (xnnd_build_count(b, scale) != 1) {
		params.axis = xnnd_build_axis(b, axis, xnnd_build_rank(b, x));
		zero = zero ? xnnd_build_broadcast(b, zero, xnnd_build_shape(b, scale)) : XNND_NO_VALUE;
	} else if (xnnd_build_count(b, zero) != 1) {
		params.axis = xnnd_build_axis(b, axis, xnnd_build_rank(b, x));
		scale = xnnd_build_broadcast(b, scale, xnnd_build_shape(b, zero));
	}
	return xnnd_build_dequantize(b, x, scale, zero, &params);
}

static uint32_t real_of(struct xnnd_builder *b, const uint32_t operand[3])
{
	return real_along(b, operand, 0);
}

/* @target is a scale and an optional zero point, without which the integers have the type of @like. */
static uint32_t quantize_to(struct xnnd_builder *b, uint32_t y, const uint32_t target[2], uint32_t like)
{
	struct xnnd_quant_params params = { .dtype = xnnd_build_dtype(b, target[1] ? target[1] : like) };

	if (!ONNX_REQUIRE(b, target[0] && xnnd_build_count(b, target[0]) == 1, "the result needs exactly one scale"))
		return XNND_NO_VALUE;
	return xnnd_build_quantize(b, y, target[0], target[1], &params);
}

static uint32_t real_bias(struct xnnd_builder *b, uint32_t bias, uint32_t x_scale, uint32_t weights_scale)
{
	if (!bias)
		return XNND_NO_VALUE;
	return real_along(b, (uint32_t[3]){ bias, xnnd_build_binary(b, XNND_MUL, x_scale, weights_scale) }, -1);
}

static uint32_t qlinear_conv(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = onnx_conv_options(b, c, c->in[0], c->in[3]);
	uint32_t x = real_of(b, c->in), weights = real_of(b, c->in + 3),
		 bias = real_bias(b, c->in[8], c->in[1], c->in[4]);

	return quantize_to(b, xnnd_build_conv(b, x, weights, bias, &options), c->in + 6, c->in[0]);
}

static uint32_t qlinear_matmul(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = real_along(b, c->in, -2), y = real_along(b, c->in + 3, -1);

	return quantize_to(b, xnnd_build_matmul(b, x, y), c->in + 6, c->in[0]);
}

static uint32_t qgemm(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = real_of(b, c->in), weights = real_along(b, c->in + 3, !onnx_int(c, "transB", 0));
	uint32_t bias = real_bias(b, c->in[6], xnnd_build_times(b, c->in[1], onnx_float(c, "alpha", 1)), c->in[4]);
	uint32_t y = onnx_gemm(b, c, x, weights, bias);

	return c->in[7] ? quantize_to(b, y, c->in + 7, c->in[0]) : y;
}

static uint32_t qlinear_binary(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = real_of(b, c->in), y = real_of(b, c->in + 3);

	return quantize_to(b, xnnd_build_binary(b, c->code, x, y), c->in + 6, c->in[0]);
}

static uint32_t qlinear_unary(struct xnnd_builder *b, const struct onnx_call *c)
{
	float alpha = c->code == XNND_LEAKY_RELU ? onnx_float(c, "alpha", 0.01f) : 0;

	return quantize_to(b, xnnd_build_unary_with(b, c->code, real_of(b, c->in), alpha, 0), c->in + 3, c->in[0]);
}

static uint32_t qlinear_softmax(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = real_of(b, c->in);
	uint32_t y = onnx_attribute(c->node, "axis") ? onnx_softmax(b, c, x, onnx_int(c, "opset", 13), false)
						     : onnx_softmax(b, c, x, 13, false);

	return quantize_to(b, y, c->in + 3, c->in[0]);
}

/* The code is set for the global form. */
static uint32_t qlinear_average_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	int channels = onnx_int(c, "channels_last", 0) ? xnnd_build_rank(b, c->in[0]) - 1 : 1;
	uint32_t x = xnnd_build_move_axis(b, real_of(b, c->in), channels, 1);

	x = c->code ? xnnd_build_reduce(b, XNND_REDUCE_MEAN, x, onnx_spatial_axes(b, x), true)
		    : onnx_qlinear_average_pool(b, c, x);
	return quantize_to(b, xnnd_build_move_axis(b, x, 1, channels), c->in + 3, c->in[0]);
}

static uint32_t qlinear_concat(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t n = (c->node->n_operands - 2) / 3, *parts = xnnd_build_alloc(b, n, sizeof(*parts));

	if (!ONNX_REQUIRE(b, c->node->n_operands % 3 == 2, "each part needs a scale and a zero point"))
		return XNND_NO_VALUE;
	for (size_t i = 0; i < n; i++)
		parts[i] = real_of(b, c->in + 2 + 3 * i);

	int axis = xnnd_build_axis(b, onnx_int(c, "axis", 0), xnnd_build_rank(b, parts[0]));

	return quantize_to(b, xnnd_build_concat(b, parts, n, axis), c->in, c->in[2]);
}

static uint32_t qlinear_where(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = real_of(b, c->in + 1), y = real_of(b, c->in + 4);

	return quantize_to(b, xnnd_build_select(b, c->in[0], x, y), c->in + 7, c->in[1]);
}

/* Built as the nodes that it was fused from. */
uint32_t onnx_scaled_integer_matmul(struct xnnd_builder *b, const uint32_t x[3], const uint32_t y[3], uint32_t bias)
{
	uint32_t scale = xnnd_build_binary(b, XNND_MUL, x[1], y[1]);
	uint32_t sums = xnnd_build_integer_matmul(b, x[0], y[0], x[2], y[2]);

	return xnnd_build_plus(
		b, xnnd_build_binary(b, XNND_MUL, xnnd_build_cast(b, sums, xnnd_build_dtype(b, scale)), scale), bias);
}

static uint32_t matmul_integer_to_float(struct xnnd_builder *b, const struct onnx_call *c)
{
	return onnx_scaled_integer_matmul(b, (uint32_t[3]){ c->in[0], c->in[2], c->in[4] },
					  (uint32_t[3]){ c->in[1], c->in[3], c->in[5] }, c->in[6]);
}

static uint32_t dynamic_quantize_matmul(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x[3];

	xnnd_build_dynamic_quantize(b, c->in[0], x);
	return onnx_scaled_integer_matmul(b, x, c->in + 1, c->in[4]);
}

/* From integers [directions, inputs, gates] with scales [directions] or [directions, gates], to LSTM's weights. */
static uint32_t real_gate_weights(struct xnnd_builder *b, uint32_t weights, uint32_t scale, uint32_t zero)
{
	struct xnnd_shape shape = XNND_SHAPE(onnx_dim(b, weights, 0), 1, XNND_DIM_OPEN);
	uint32_t operand[3] = { weights, xnnd_build_reshape(b, scale, &shape), xnnd_build_reshape(b, zero, &shape) };

	return xnnd_build_move_axis(b, real_of(b, operand), 2, 1);
}

/* The activations stay float, which is the more exact. */
static uint32_t dynamic_quantize_lstm(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t in[ONNX_MIN_OPERANDS];
	struct onnx_call lstm = *c;

	lstm.in = memcpy(in, c->in, sizeof(in));
	in[1] = real_gate_weights(b, c->in[1], c->in[8], c->in[9]);
	in[2] = real_gate_weights(b, c->in[2], c->in[10], c->in[11]);
	return onnx_recurrent(b, &lstm);
}

const struct onnx_operator onnx_quantized_operators[] = {
	{ ONNX_ROW("ConvInteger", "dd|dd", conv_integer, ONNX_CONV_ATTRIBUTES) },
	{ ONNX_ROW("DequantizeLinear", "nd|n", dequantize_linear, "axis:i block_size:i output_dtype:Q=0|1|10|16") },
	{ ONNX_ROW("DynamicQuantizeLinear", "d", dynamic_quantize, ""), .n_outputs = 3 },
	{ ONNX_ROW("MatMulInteger", "dd|dd", matmul_integer, "") },
	{ ONNX_ROW("QLinearConv", "dddddddd|d", qlinear_conv, ONNX_CONV_ATTRIBUTES) },
	{ ONNX_ROW("QLinearMatMul", "dddddddd", qlinear_matmul, "") },
	{ ONNX_ROW("QuantizeLinear", "dd|n", quantize_linear,
		   "axis:i block_size:i output_dtype:Q precision:i=0|1 saturate:i"),
	  .kind = quantized_kind },
	{ ONNX_CONTRIB("DequantizeLinear", "nd|n", dequantize_linear, "axis:i") },
	{ ONNX_CONTRIB("DynamicQuantizeLSTM", "ddd|ddddddddd", dynamic_quantize_lstm,
		       ONNX_RECURRENT_ATTRIBUTES "input_forget:i=0"),
	  .code = XNND_CELL_LSTM, .n_outputs = 3 },
	{ ONNX_CONTRIB("DynamicQuantizeMatMul", "ddd|dd", dynamic_quantize_matmul, "") },
	{ ONNX_CONTRIB("MatMulIntegerToFloat", "dddd|ddd", matmul_integer_to_float, "") },
	{ ONNX_CONTRIB("QGemm", "dddddd|ddd", qgemm, "alpha:f transA:i transB:i") },
	{ ONNX_CONTRIB("QLinearAdd", "dd|dddddd", qlinear_binary, ""), .code = XNND_ADD },
	{ ONNX_CONTRIB("QLinearAveragePool", "dd|ddd", qlinear_average_pool,
		       ONNX_POOL_ATTRIBUTES "channels_last:i count_include_pad:i") },
	{ ONNX_CONTRIB("QLinearConcat", "ddddd*", qlinear_concat, "axis:i!") },
	{ ONNX_CONTRIB("QLinearGlobalAveragePool", "ddddd", qlinear_average_pool, "channels_last:i"), .code = true },
	{ ONNX_CONTRIB("QLinearLeakyRelu", "dd|ddd", qlinear_unary, "alpha:f"), .code = XNND_LEAKY_RELU },
	{ ONNX_CONTRIB("QLinearMul", "dd|dddddd", qlinear_binary, ""), .code = XNND_MUL },
	{ ONNX_CONTRIB("QLinearSigmoid", "dd|ddd", qlinear_unary, ""), .code = XNND_SIGMOID },
	{ ONNX_CONTRIB("QLinearSoftmax", "dd|ddd", qlinear_softmax, "axis:i opset:i!") },
	{ ONNX_CONTRIB("QLinearWhere", "ddddddddd", qlinear_where, "") },
	{ ONNX_CONTRIB("QuantizeLinear", "dd|n", quantize_linear, "axis:i"), .kind = quantized_kind },
	{ 0 },
};
