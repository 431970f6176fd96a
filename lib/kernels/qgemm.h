/*
 * qgemm.h: the exact product of activations and packed 8-bit weights, for every kind of dense convolution.
 *
 * A few rows of the image are first brought into a band, with their padding. An output pixel then reads four bytes in
 * each step, at a table of offsets from its own place in the band.
 *
 * Weights come in panels of `columns` outputs: a float scale for each, a float bias, an int32 correction, and then
 * the weights of each step.
 */
#pragma once

#include "lib/kernels/dot.h"
#include "lib/kernels/quantize.h"

#define XNND_QGEMM_ROWS 6 /* pixels are best given in multiples of this */

enum xnnd_qgemm_form {
	/* The band is int16, less the zero point. A step has two such weights for each column. */
	XNND_QGEMM_WIDE,
	/*
	 * The same band, with weights of half the size: a step has two int16 for each column of the first half. The low
	 * byte is that column's weight, unsigned, and the high byte is the signed weight of its counterpart in the
	 * second half. The corrections are the zero points, in the same terms.
	 */
	XNND_QGEMM_NARROW,
	/*
	 * The band is unsigned bytes. A step has four int8 weights for each column, less their zero point, and the
	 * corrections are their sums. Two neighbouring products must fit 16 bits, so larger weights are made up in
	 * extra steps. After room for those, a panel ends with their uint32 number and the step that each repeats.
	 */
	XNND_QGEMM_BYTES,
};

struct xnnd_qgemm {
	enum xnnd_qgemm_form form;
	const uint8_t *band;
	const uint32_t *places, *steps; /* in bytes: of each pixel, and from there of each step */
	size_t n_pixels, n_steps;
	size_t run;	   /* so many steps lie together each time */
	uint32_t *sums;	   /* narrow: room for one for each pixel */
	size_t max_extras; /* bytes */
	uint32_t offset;   /* bytes: the band's zero point */
	const uint8_t *panels;
	size_t panel_bytes, n_columns;
	void *out;
	size_t out_stride; /* in elements */
	/* Either the output is bytes, and the biases include xnnd_affine_offset(), */
	const struct xnnd_affine *affine;
	/* or that is NULL, and it is floats, with a further scale for each pixel. */
	const float *scales;
	float min, max;
	bool keeps_sums; /* the int32 sums go out in place of those floats */
};

struct xnnd_qgemm_kernels {
	size_t columns;
	/* These three make a band's elements, and may write a vector past the end. */
	void (*copy)(uint8_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine);
	void (*widen)(uint8_t *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine);
	void (*round)(uint8_t *to, const float *from, size_t n, float factor);
	/* The greatest magnitude, or NaN if there is one. */
	float (*magnitude)(const float *from, size_t n);
	void (*multiply)(const struct xnnd_qgemm *gemm);
};

XNND_DECLARE_DOT_KERNELS(qgemm);
