/* vec-compact.h: what the kernels on the panels of compact.h share. */
#pragma once

#include "lib/base/half.h"
#include "lib/kernels/compact.h"
#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-int.h"

VEC_INLINE vec vec_load_f16(const uint8_t *from)
{
#if defined(VEC_AVX512)
	return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
#elif defined(VEC_AVX2)
	return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
#elif defined(VEC_NEON)
	return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
#else
	uint16_t halves[VEC_LANES];
	vec v = { 0 };

	memcpy(halves, from, sizeof(halves));
	for (int i = 0; i < VEC_LANES; i++)
		v[i] = xnnd_f16_to_float(halves[i]);
	return v;
#endif
}

VEC_INLINE vec vec_load_bf16(const uint8_t *from)
{
#if defined(VEC_AVX2) /* the compiler would widen it in two halves */
	return (vec)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((const void *)from)), 16);
#else
	uint16_t halves __attribute__((vector_size(VEC_SHORTS)));

	memcpy(&halves, from, sizeof(halves));
	return (vec)(__builtin_convertvector(halves, uvec) << 16);
#endif
}

/* The scales of the first or the second vector of a block's columns. */
VEC_INLINE vec vec_load_scales(const struct xnnd_compact_layout *layout, const uint8_t *block, size_t half)
{
	if (layout->scales == XNND_SCALES_BF16)
		return vec_load_bf16(block + half * VEC_SHORTS);
	if (layout->scales == XNND_SCALES_F16)
		return vec_load_f16(block + half * VEC_SHORTS);
	return (vec)ivec_load(block + half * VEC_BYTES);
}

/* Asks for the block after the next, which then arrives while the other streams take their turns. */
VEC_INLINE void vec_prefetch_next(const uint8_t *block, size_t block_bytes)
{
	for (size_t i = 0; i < block_bytes; i += XNND_CACHE_LINE)
		__builtin_prefetch((const void *)((uintptr_t)block + 2 * block_bytes + i));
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

/* Stores a row's sums for XNND_STREAMS whole panels, whose first columns are @step apart. */
VEC_INLINE void vec_finish_streams(vec (*sums)[VEC_TILE_VECTORS], const struct xnnd_finish *finish, size_t step)
{
	for (size_t i = 0; i < XNND_STREAMS; i++) {
		vec tile[1][VEC_TILE_VECTORS];

		vec_start_tile(tile, 1, 2, finish->bias, i * step);
		tile[0][0] += sums[i][0];
		tile[0][1] += sums[i][1];
		vec_finish_tile(tile, 1, 2, finish, i * step, 0, 1, i * step, VEC_SHORTS);
	}
}
