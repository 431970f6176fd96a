/*
 * qnibble.h: the product of floats and 4-bit weights that have a scale for every few terms.
 *
 * The floats are rounded to 8 bits, with a scale of their own for each chunk of terms. Weights come in panels of
 * `columns` outputs: a float bias for each, and then for each chunk a float scale for each, four bytes for each
 * column of the first half and each four terms, and a zero point byte for each. A byte holds that column's weight in
 * its low half, unsigned, and the weight of its counterpart in the second half above it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "lib/kernels/isa.h"

#define XNND_NIBBLE_CHUNK 32 /* the sums of this many products just fit two 16-bit lanes */
#define XNND_NIBBLE_CHUNK_BYTES (sizeof(float) + XNND_NIBBLE_CHUNK / 2 + 1) /* for one column */

struct xnnd_rounded_chunk {
	int8_t values[XNND_NIBBLE_CHUNK];
	float scale, sum;
};

struct xnnd_qnibble {
	const struct xnnd_rounded_chunk *chunks;
	size_t n_rows, n_chunks; /* in each row */
	float *out;
	size_t out_stride;
	float min, max;
};

struct xnnd_qnibble_kernels {
	size_t columns;
	void (*round)(struct xnnd_rounded_chunk *to, const float *from, size_t n_chunks);
	/* Stores @n columns, or the whole panel's if there are more. */
	void (*multiply)(const struct xnnd_qnibble *product, const uint8_t *panel, size_t n);
};

XNND_DECLARE_KERNELS(qnibble);
