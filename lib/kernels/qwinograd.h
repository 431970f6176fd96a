/*
 * qwinograd.h: 3 by 3 convolution of 8-bit images by Winograd's F(2, 3), which makes a tile of 2 by 2 outputs from 16
 * products instead of 36. With the weights' transform doubled on each axis, all of it is exact in integers.
 *
 * Weights come in panels of `columns` outputs: a float scale for each, a float bias, and then for each of the 16
 * products and each pair of channels, two int16 for each column.
 */
#pragma once

#include "lib/kernels/quantize.h"

#define XNND_QWINOGRAD_PRODUCTS 16
#define XNND_QWINOGRAD_TILES 24		/* in one call, at most */
#define XNND_QWINOGRAD_MAX_CHANNELS 896 /* four times the largest sum still fits 32 bits */

struct xnnd_qwinograd {
	const uint8_t *panels;
	size_t panel_bytes;
	const uint8_t *blank; /* a pixel, with a tail, at the input's zero point */
	size_t channels, outputs;
	size_t extent[2], out_extent[2], before[2];
	struct xnnd_affine in, out;
};

struct xnnd_qwinograd_kernels {
	size_t columns;
	size_t (*scratch_bytes)(size_t channels);
	/* Computes @n tiles from @first on. They are counted along rows, and on through the images. */
	void (*convolve)(const struct xnnd_qwinograd *conv, uint8_t *to, const uint8_t *from, size_t first, size_t n,
			 void *scratch);
};

XNND_DECLARE_KERNELS(qwinograd);
