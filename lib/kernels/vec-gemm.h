/* vec-gemm.h: what the kernels that take a struct xnnd_gemm share. */
#pragma once

#include "lib/kernels/gemm.h"
#include "lib/kernels/vec-finish.h"

/* A tile's sums, a row of the panel and one broadcast must all fit the registers. */
#define VEC_PANEL_VECTORS (VEC_REGISTERS == 32 ? 4 : 2)

static inline size_t vec_panel_width(size_t left)
{
	size_t vectors = XNND_DIV_UP(left, VEC_LANES);

	return VEC_LANES * (vectors == 3 ? 3 : XNND_MIN(vectors, VEC_PANEL_VECTORS));
}

/* Row @m of the tile that starts at @first. A tile that hangs over the end repeats the last row. */
VEC_INLINE size_t vec_row_of(const struct xnnd_gemm *g, size_t first, size_t m)
{
	return XNND_MIN(first + m, g->n_rows - 1);
}

/* Sets where a tile's rows start. Returns true if some of their taps are padding: each tap then needs vec_aim_rows().
 */
VEC_INLINE bool vec_find_rows(const float **x, const struct xnnd_gemm *g, size_t first, size_t rows)
{
	uint64_t outside = 0;

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		x[m] = g->x + g->rows[vec_row_of(g, first, m)];
	if (!g->outside)
		return false;
	for (size_t row = first; row < XNND_MIN(first + rows, g->n_rows); row++)
		outside |= g->outside[row];
	return outside;
}

/* Makes the rows for which @tap is padding read zeros there. Returns false if that is all of them. */
VEC_INLINE bool vec_aim_rows(const float **x, const struct xnnd_gemm *g, size_t first, size_t rows, size_t tap)
{
	const float *zeros = g->zeros - g->taps[tap];
	bool any_inside = false;

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++) {
		size_t row = vec_row_of(g, first, m);
		bool is_inside = !(g->outside[row] >> tap & 1);

		x[m] = is_inside ? g->x + g->rows[row] : zeros;
		any_inside |= is_inside;
	}
	return any_inside;
}

/*
 * These stay in the order in which they are written, as vec_accumulate() does. GCC would otherwise add too far ahead
 * and spill, and load too late.
 */
#if defined(VEC_AVX2) || defined(VEC_AVX512)
#define VEC_NOW(result, plain, instruction, ...) __asm__ volatile(instruction : "=v"(result) : __VA_ARGS__)
#else
#define VEC_NOW(result, plain, instruction, ...) ((result) = (plain))
#endif

VEC_INLINE vec vec_load_now(const float *from)
{
	vec v;

	VEC_NOW(v, vec_load(from), "vmovups %1, %0", "m"(*(const vec_unaligned *)from));
	return v;
}

VEC_INLINE vec vec_splat_now(const float *from)
{
	vec v;

	VEC_NOW(v, vec_splat(*from), "vbroadcastss %1, %0", "m"(*from));
	return v;
}

VEC_INLINE vec vec_add_now(vec a, vec b)
{
	vec v;

	VEC_NOW(v, a + b, "vaddps %2, %1, %0", "v"(a), "v"(b));
	return v;
}

/* These take a whole tile, whose rows are @step apart. */
VEC_INLINE void vec_add_rows(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const float *from, size_t step)
{
	VEC_FOR_TILE(m, v)
	sums[m][v] += vec_load(from + m * step + v * VEC_LANES);
}

VEC_INLINE void vec_store_rows(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, float *to, size_t step)
{
	VEC_FOR_TILE(m, v)
	vec_store(to + m * step + v * VEC_LANES, sums[m][v]);
}

/* The bounds are loaded anew, to leave the registers to the sums. Most clamps have only a lower one. */
VEC_INLINE void vec_clamp_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const struct xnnd_finish *f)
{
	vec bound = vec_splat_now(&f->min);

	VEC_FOR_TILE(m, v)
	sums[m][v] = vec_max(bound, sums[m][v]);
	if (f->max == INFINITY)
		return;
	bound = vec_splat_now(&f->max);
	VEC_FOR_TILE(m, v)
	sums[m][v] = vec_min(bound, sums[m][v]);
}

VEC_INLINE vec vec_masked(vec x, ivec mask)
{
	return (vec)((ivec)x & mask);
}

#define VEC_FIRST_OF_PAIR(i, n) ((i) & (n) ? (i) - (n) + VEC_LANES : (i))
#define VEC_SECOND_OF_PAIR(i, n) ((i) & (n) ? (i) + VEC_LANES : (i) + (n))
/* Adds lanes that are @n apart. Groups of @n lanes come from @a and from @b in turn. */
#define VEC_FOLD(a, b, n) \
	(__builtin_shufflevector(a, b, VEC_EACH(VEC_FIRST_OF_PAIR, n)) + \
	 __builtin_shufflevector(a, b, VEC_EACH(VEC_SECOND_OF_PAIR, n)))

/* The sum of the lanes of each of @n vectors, 1, 2 or 4, in the first lanes of the result. */
VEC_INLINE vec vec_sum_each(const vec *v, size_t n)
{
	vec low = VEC_FOLD(v[0], v[1 % n], 1), high = VEC_FOLD(v[2 % n], v[3 % n], 1);
	vec sums = VEC_FOLD(low, high, 2);

	if (VEC_LANES > 4)
		sums += VEC_SWAP(sums, 4);
	if (VEC_LANES > 8)
		sums += VEC_SWAP(sums, 8);
	return sums;
}
