/* shared.h: operators on given operands, for the quantised and fused forms that wrap them. */
#pragma once

#include "lib/import/onnx/operator.h"
#include "lib/ops/conv.h"

#define ONNX_WINDOW_ATTRIBUTES "auto_pad:s=NOTSET|VALID|SAME_UPPER|SAME_LOWER| pads:I strides:I dilations:I "
#define ONNX_CONV_ATTRIBUTES ONNX_WINDOW_ATTRIBUTES "kernel_shape:I group:i "
#define ONNX_POOL_ATTRIBUTES ONNX_WINDOW_ATTRIBUTES "kernel_shape:I! ceil_mode:i "
#define ONNX_FUSED_ACTIVATION "activation:s=Relu|Sigmoid|Tanh|HardSwish|LeakyRelu|HardSigmoid|Clip "
#define ONNX_RECURRENT_ATTRIBUTES \
	"direction:s=forward|reverse|bidirectional hidden_size:i clip:f layout:i=0|1 activation_alpha:F " \
	"activation_beta:F activations:S=Sigmoid|Tanh|Relu|LeakyRelu|HardSigmoid|Elu|Softplus "

/* The node's window over the channels-first @x. Its size is that of @weights, if they are given. */
struct xnnd_window onnx_window(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, uint32_t weights);
struct xnnd_conv_options onnx_conv_options(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x,
					   uint32_t weights);
/* Applies the node's ONNX_FUSED_ACTIVATION, if it has one. */
uint32_t onnx_activate(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, float alpha, float beta);
uint32_t onnx_average_pool(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x);
/* The same, except that count_include_pad also counts what ceil_mode adds beyond the padding. */
uint32_t onnx_qlinear_average_pool(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x);
/* A bit for each axis of @x after the batch and the channels. */
uint32_t onnx_spatial_axes(struct xnnd_builder *b, uint32_t x);
/* alpha * x * y + beta * bias, by the node's attributes. */
uint32_t onnx_gemm(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, uint32_t y, uint32_t bias);
/* Before opset 13, it is over the node's axis and all later ones. */
uint32_t onnx_softmax(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, int64_t opset, bool log);
/* RNN, GRU or LSTM, as the call's code says. */
uint32_t onnx_recurrent(struct xnnd_builder *b, const struct onnx_call *c);
/* x * y + the optional @bias, as floats. Each operand is integers, their scale and their zero point. */
uint32_t onnx_scaled_integer_matmul(struct xnnd_builder *b, const uint32_t x[3], const uint32_t y[3], uint32_t bias);
/* If @select ends atan2 as exporters spell it, that function; otherwise @select itself. */
uint32_t onnx_match_atan2(struct xnnd_builder *b, uint32_t select);
/* The kind of input 0. */
enum onnx_kind onnx_same_kind(const struct onnx_node *node, uint32_t index);
