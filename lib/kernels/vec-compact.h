/* vec-compact.h: what the kernels on the panels of compact.h share. */
#pragma once

#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-int.h"

/* A single row uses each weight once, so its speed is the memory's. This covers the wait for it, also across pages. */
#define VEC_PREFETCH_BYTES 2048

/* Asks for the weights that follow these @bytes at that distance. */
VEC_INLINE void vec_prefetch_weights(const uint8_t *weights, size_t bytes)
{
	VEC_UNROLL
	for (size_t i = 0; i < bytes; i += XNND_CACHE_LINE)
		__builtin_prefetch((const void *)((uintptr_t)weights + VEC_PREFETCH_BYTES + i));
}

/* Adds the bias to @rows of two vectors, and stores @n columns of each, or all if there are more. */
VEC_INLINE void vec_finish_pairs(vec (*sums)[VEC_TILE_VECTORS], size_t rows, const struct xnnd_finish *finish,
				 size_t offset, size_t step, size_t n)
{
	for (size_t half = 0; half < 2 && n > half * VEC_LANES; half++) {
		vec tile[VEC_TILE_ROWS][VEC_TILE_VECTORS];

		vec_start_tile(tile, rows, 1, finish->bias, half * VEC_LANES);
		VEC_UNROLL
		for (size_t row = 0; row < rows; row++)
			tile[row][0] += half ? sums[row][1] : sums[row][0];
		vec_finish_tile(tile, rows, 1, finish, offset + half * VEC_LANES, step, rows, half * VEC_LANES,
				n - half * VEC_LANES);
	}
}
