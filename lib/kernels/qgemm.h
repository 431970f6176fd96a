/*
 * qgemm.h: the exact product of 16-bit activations and packed 8-bit weights, for every kind of dense convolution.
 *
 * The activations of a few rows of the image are first widened into a band, less their zero point and with their
 * padding. An output pixel then reads pairs of neighbouring elements, at a table of offsets from its own place in
 * the band.
 *
 * Weights come in panels of `columns` outputs: a float scale for each, a float bias, an int32 zero point, and then
 * the weights of each pair.
 *  - Wide: two int16 for each column, less the zero point.
 *  - Narrow: two int16 for each column of the first half. The low byte is that column's weight, unsigned, and the
 *    high byte is the signed weight of its counterpart in the second half. The zero points are in the same terms.
 */
#pragma once

#include "lib/kernels/quantize.h"

#define XNND_QGEMM_ROWS 6 /* pixels are best given in multiples of this */

struct xnnd_qgemm {
	const int16_t *band;
	const uint32_t *places; /* of each pixel */
	const uint32_t *pairs;	/* the offset of each */
	size_t n_pixels, n_pairs;
	const uint32_t *sums; /* with narrow weights, of what each pixel reads; NULL with wide ones */
	const uint8_t *panels;
	size_t panel_bytes, n_columns;
	void *out;
	size_t out_stride; /* in elements */
	/* Either the output is bytes, and the biases include xnnd_affine_offset(), */
	const struct xnnd_affine *affine;
	/* or that is NULL, and it is floats, with a further scale for each pixel. */
	const float *scales;
	float min, max;
};

struct xnnd_qgemm_kernels {
	size_t columns;
	/* These two may write a vector past the end. */
	void (*widen)(int16_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine);
	void (*round)(int16_t *to, const float *from, size_t n, float factor);
	/* The greatest magnitude, or NaN if there is one. */
	float (*magnitude)(const float *from, size_t n);
	/* Fills @sums for @gemm, whose pairs come in contiguous runs of @run. */
	void (*sum)(uint32_t *sums, const struct xnnd_qgemm *gemm, size_t run);
	void (*multiply)(const struct xnnd_qgemm *gemm);
};

XNND_DECLARE_KERNELS(qgemm);
