/* vec-finish.h: starting and storing a tile of sums, of some pixels by some vectors of channels. */
#pragma once

#include "lib/kernels/finish.h"
#include "lib/kernels/vec-math.h"

#define VEC_TILE_ROWS 8
#define VEC_TILE_VECTORS 4

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare */
#define VEC_FOR_TILE(m, v) \
	VEC_UNROLL \
	for (size_t m = 0; m < rows; m++) \
		VEC_UNROLL \
	for (size_t v = 0; v < vectors; v++)
/* NOLINTEND(bugprone-macro-parentheses) */

VEC_INLINE void vec_start_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const float *bias,
			       size_t channel)
{
	if (bias) {
		VEC_FOR_TILE(m, v)
		sums[m][v] = vec_load(bias + channel + v * VEC_LANES);
	} else {
		VEC_FOR_TILE(m, v)
		sums[m][v] = (vec){ 0 };
	}
}

/* Stores @n_rows rows, @step apart from @offset on, and up to @n_channels channels, of which the first is @channel. */
VEC_INLINE void vec_finish_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const struct xnnd_finish *f,
				size_t offset, size_t step, size_t n_rows, size_t channel, size_t n_channels)
{
	float *out = f->out + offset;

	if (f->residual) {
		VEC_FOR_TILE(m, v)
		if (m < n_rows)
			sums[m][v] += vec_load(f->residual + offset + m * step + v * VEC_LANES);
	}
	if (f->activation == XNND_ACTIVATE_CLAMP) {
		vec low = vec_splat(f->min), high = vec_splat(f->max);

		VEC_FOR_TILE(m, v)
		sums[m][v] = vec_clamp(sums[m][v], low, high);
	} else if (f->activation == XNND_ACTIVATE_HARD_SWISH) {
		VEC_FOR_TILE(m, v)
		sums[m][v] = vec_hard_swish(sums[m][v]);
	} else if (f->activation == XNND_ACTIVATE_PRELU) {
		VEC_FOR_TILE(m, v)
		sums[m][v] = vec_prelu(sums[m][v], vec_load(f->slope + channel + v * VEC_LANES));
	}
	if (__builtin_expect(n_channels >= vectors * VEC_LANES, 1)) {
		VEC_FOR_TILE(m, v)
		if (m < n_rows)
			vec_store(out + m * step + v * VEC_LANES, sums[m][v]);
		return;
	}

	vec last[VEC_TILE_ROWS];

	VEC_FOR_TILE(m, v)
	if (v + 1 == vectors)
		last[m] = sums[m][v];
	else if (m < n_rows)
		vec_store(out + m * step + v * VEC_LANES, sums[m][v]);
	for (size_t m = 0; m < n_rows && m < rows; m++)
		vec_store_part(out + m * step + (vectors - 1) * VEC_LANES, last[m], n_channels % VEC_LANES);
}
