/* vec-paired.h: how balanced weights lie, for the kernels that write and read them. */
#pragma once

#include "lib/kernels/vec-gemm.h"

#define VEC_LINE (XNND_CACHE_LINE / sizeof(float))
/*
 * Of this many terms, two are paired. Two of three keep every unit busy, but a tile that fits 16 registers cannot load
 * its operands so fast. There neighbouring vectors of channels pair different terms, which saves two registers.
 */
#define VEC_PERIOD (VEC_REGISTERS == 32 ? 3 : 4)
#define VEC_TURNS (VEC_PERIOD == 4 ? 2 : 1)
#define VEC_FIRST_PAIRED(vector) ((vector) % VEC_TURNS * 2)
#define VEC_CHUNK (VEC_LANES / VEC_PERIOD * VEC_PERIOD) /* the whole periods that a vector holds */
/* A slice of a narrow panel stays in the first cache. A wide one is read from the second at any useful depth. */
#define VEC_MAX_SLICE (VEC_LANES == 16 ? 768 : 384)

/* The slices, and what follows the panels, as offsets from their start. */
struct vec_balanced {
	size_t depth, slice_depth, n_slices, n_channels; /* the channels fill their last vector */
	size_t gains;	    /* by term: what the input is multiplied by, and its weights were divided by */
	size_t scales;	    /* by channel: what its weights were divided by */
	size_t products;    /* by slice and channel: the sum of w0 w1, or NaN to ask for plain sums */
	size_t least_terms; /* by slice: how many a paired row must rest on */
	size_t is_balanced; /* 1 or 0 */
};

static inline struct vec_balanced vec_balanced_of(size_t n_channels, size_t depth)
{
	struct vec_balanced b = { depth, .n_channels = XNND_ROUND_UP(n_channels, VEC_LANES) };
	size_t even = XNND_DIV_UP(depth, XNND_DIV_UP(depth, VEC_MAX_SLICE));

	b.slice_depth = XNND_ROUND_UP(even, VEC_LANES);
	b.n_slices = XNND_DIV_UP(depth, b.slice_depth);
	b.gains = b.n_channels * depth;
	b.scales = b.gains + XNND_ROUND_UP(depth, VEC_LINE);
	b.products = b.scales + b.n_channels;
	b.least_terms = b.products + b.n_slices * b.n_channels;
	b.is_balanced = b.least_terms + b.n_slices;
	return b;
}

static inline size_t vec_slice_length(const struct vec_balanced *b, size_t slice)
{
	return XNND_MIN(b->slice_depth, b->depth - slice * b->slice_depth);
}

/* The terms of a slice that are in whole chunks. The rest are plain. */
static inline size_t vec_paired_length(size_t length)
{
	return length / VEC_CHUNK * VEC_CHUNK;
}

/* The root of a positive @x, to the nearest power of two. */
VEC_INLINE vec vec_rough_root(vec x)
{
	return (vec)((((uvec)x >> 24) + 64) << 23);
}
