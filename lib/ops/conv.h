/* conv.h: float convolution, plain and transposed. */
#pragma once

#include "lib/ops/window.h"

struct xnnd_conv_options {
	struct xnnd_window window;
	int64_t groups;
	/* Transposed only: extra output after each axis. There, padding crops the output, and may be negative. */
	int64_t output_padding[XNND_MAX_SPATIAL];
	/*
	 * False: x is [N, spatial..., C], and weights are [O, spatial..., C / groups], also when transposed.
	 * True: x is [N, C, spatial...], and weights are [O, C / groups, spatial...], or when transposed
	 * [C, O / groups, spatial...], as in ONNX and PyTorch.
	 */
	bool channels_first;
	bool transposed;
	bool dynamic; /* as in struct xnnd_matmul_params */
	bool exact;   /* only the products themselves are added, so sums of whole numbers below 2^24 have no error */
};

/* One to three spatial axes. @bias is [O] or XNND_NO_VALUE. Weights need not be constant. */
uint32_t xnnd_build_conv(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias,
			 const struct xnnd_conv_options *options);

/* The nodes have two spatial axes, channels last: (x, weights, optional bias). */
struct xnnd_conv_params {
	struct xnnd_window window; /* a transposed one's `after` may be negative, for output padding */
	int32_t groups;
	int16_t dynamic, exact;
	float min, max; /* the result is clamped; infinite unless a pass has fused a clamp */
};

extern const struct xnnd_op xnnd_op_conv, xnnd_op_deconv;

/* From the spatial axes @first and @first + 1; axis -1 is one of length 1. @weights are the node's. */
struct xnnd_conv_params xnnd_conv_params_from(const struct xnnd_conv_options *options, int first,
					      const struct xnnd_shape *weights);

/* For the lower hooks of convolutions of any type. @ids are XNNPACK's for x, the weights, the bias and the result. */
bool xnnd_conv_can_lower(const struct xnnd_window *window, bool transposed);
bool xnnd_conv_define(struct xnnd_lowering *lowering, const struct xnnd_conv_params *params, bool transposed,
		      const uint32_t ids[4]);
