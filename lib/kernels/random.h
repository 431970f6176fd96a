/* random.h: random floats from a counter-based generator. Any stretch of a sequence can be made without the rest. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "lib/kernels/isa.h"

/* Numbers are made this many at a time, in the same order on every instruction set. */
#define XNND_RANDOM_TILE 64

/* Two sequences that differ in any bit of this are unrelated. */
struct xnnd_random_sequence {
	uint64_t key[2], index;
};

/* Fills @to with @count numbers of @sequence, from the start of tile @first_tile on. */
typedef void xnnd_random_fn(float *to, size_t count, const struct xnnd_random_sequence *sequence, size_t first_tile);

struct xnnd_random_kernels {
	xnnd_random_fn *uniform; /* multiples of 2^-24 from 0 up to, but without, 1 */
	xnnd_random_fn *normal;	 /* of mean 0 and variance 1 */
};

XNND_DECLARE_KERNELS(random);
