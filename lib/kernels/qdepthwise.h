/*
 * qdepthwise.h: depthwise convolution of 8-bit images. It works in floats, whose fused multiply-add needs no pairing
 * of taps, with weights that already hold every scale.
 */
#pragma once

#include "lib/kernels/quantize.h"

#define XNND_QDEPTHWISE_BLOCKS 4

struct xnnd_qdepthwise {
	/*
	 * For each block of `lanes` channels, in a multiple of XNND_QDEPTHWISE_BLOCKS: its biases, then its weights at
	 * each tap. They apply to the integers as they are, and the biases include xnnd_affine_offset() of the output.
	 */
	const float *weights;
	const uint8_t *blank; /* a row of the image, with a tail, all at the input's zero point */
	size_t channels, out_width;
	size_t extent[2], size[2], stride[2], dilation[2], before[2]; /* the image's, and the window's */
	struct xnnd_affine in, out;
};

/* Computes @n rows of the output, one or two, from row @y on, at @to. */
typedef void xnnd_qdepthwise_fn(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y,
				size_t n);

struct xnnd_qdepthwise_kernels {
	size_t lanes;
	xnnd_qdepthwise_fn *any_window;
	/*
	 * For a square of 3 or 5 taps, with strides of 1 or of 2, no dilation, and a block of channels
	 * at least. Here the last block ends at the last channel, so it may overlap the one before.
	 */
	xnnd_qdepthwise_fn *slide[2][2];
};

XNND_DECLARE_KERNELS(qdepthwise);
