/* vec-finish.h: starting and storing a tile of sums, of some pixels by some vectors of channels. */
#pragma once

#include "lib/kernels/finish.h"
#include "lib/kernels/vec-lanes.h"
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

/* Applies an activation from XNND_ACTIVATE_SILU on to sums that have just been stored, and so are in the first cache.
 */
static XNND_UNUSED __attribute__((noinline)) void vec_activate_stored(enum xnnd_activation activation, float *out,
								      size_t step, size_t n_rows, size_t n_channels)
{
	if (activation == XNND_ACTIVATE_SILU)
		vec_map_rows(vec_silu_each, out, out, step, n_rows, n_channels);
	else if (activation == XNND_ACTIVATE_GELU)
		vec_map_rows(vec_gelu_each, out, out, step, n_rows, n_channels);
	else
		vec_map_rows(vec_gelu_tanh_each, out, out, step, n_rows, n_channels);
}

VEC_INLINE void vec_store_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, float *out, size_t step,
			       size_t n_rows, size_t n_channels)
{
	if (__builtin_expect(n_channels >= vectors * VEC_LANES, 1)) {
		VEC_FOR_TILE(m, v)
		if (m < n_rows)
			vec_store(out + m * step + v * VEC_LANES, sums[m][v]);
		return;
	}

	vec last[VEC_TILE_ROWS];

	VEC_FOR_TILE(m, v)
	if (v + 1 == vectors && VEC_LANES < 16) /* without masks, the rows share one loop */
		last[m] = sums[m][v];
	else if (v + 1 == vectors && m < n_rows)
		vec_store_part(out + m * step + v * VEC_LANES, sums[m][v], n_channels % VEC_LANES);
	else if (m < n_rows)
		vec_store(out + m * step + v * VEC_LANES, sums[m][v]);
	for (size_t m = 0; VEC_LANES < 16 && m < n_rows && m < rows; m++)
		vec_store_part(out + m * step + (vectors - 1) * VEC_LANES, last[m], n_channels % VEC_LANES);
}

/* Applies an activation that comes before XNND_ACTIVATE_SILU. */
VEC_INLINE void vec_activate_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors,
				  const struct xnnd_finish *f, size_t channel)
{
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
	vec_activate_tile(sums, rows, vectors, f, channel);
	vec_store_tile(sums, rows, vectors, out, step, n_rows, n_channels);
	if (__builtin_expect(f->activation >= XNND_ACTIVATE_SILU, 0))
		vec_activate_stored(f->activation, out, step, XNND_MIN(n_rows, rows),
				    XNND_MIN(n_channels, vectors * VEC_LANES));
}
