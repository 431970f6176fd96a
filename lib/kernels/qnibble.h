/*
 * qnibble.h: the product of floats and the 4-bit weights of compact.h, on integers. The floats are rounded to 8 bits,
 * with a scale of their own for each chunk of terms, and the weights' blocks are those chunks.
 */
#pragma once

#include "lib/kernels/compact.h"
#include "lib/kernels/dot.h"

#define XNND_NIBBLE_CHUNK 32 /* the sums of this many products just fit two 16-bit lanes */
#define XNND_NIBBLE_ZERO 8   /* the only zero point that all blocks may have in common */

struct xnnd_rounded_chunk {
	int8_t values[XNND_NIBBLE_CHUNK];
	float scale, sum;
	int32_t start; /* of the sums, which takes the common zero point off */
};

struct xnnd_qnibble {
	const struct xnnd_compact_layout *layout;
	const struct xnnd_rounded_chunk *chunks;
	size_t n_rows, out_step;
	struct xnnd_finish finish;
};

struct xnnd_qnibble_kernels {
	void (*round)(struct xnnd_rounded_chunk *to, const float *from, size_t n_chunks);
	/* Stores @n columns, or the whole panel's if there are more. */
	void (*multiply)(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n);
	/* For one row: XNND_STREAMS whole panels, each @n_apart panels after the last. */
	void (*multiply_streams)(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n_apart);
};

XNND_DECLARE_DOT_KERNELS(qnibble);
