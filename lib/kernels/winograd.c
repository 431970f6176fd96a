#include "lib/kernels/winograd.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"

VEC_INLINE void spread_tile(const struct xnnd_winograd *w, float *points, const float *row, ptrdiff_t first,
			    int n_points)
{
	const ptrdiff_t n_channels = w->n_channels, dilation = w->dilation, point_step = w->point_step;
	const size_t width = (size_t)w->width;

	for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		vec pixels[XNND_WINOGRAD_MAX_POINTS];

		VEC_UNROLL
		for (int i = 0; i < n_points; i++)
			pixels[i] = (size_t)(first + i * dilation) < width
					    ? vec_load(row + (first + i * dilation) * n_channels + channel)
					    : (vec){ 0 };
		VEC_UNROLL
		for (int point = 0; point < n_points; point++) {
			/* Only the first point reads the first pixel, and only the last the last. */
			vec sum = w->matrix[point][1] * pixels[1];

			VEC_UNROLL
			for (int i = 0; i < n_points; i++)
				if (i == 0 ? point == 0 : i == n_points - 1 ? point == i : i != 1)
					sum += w->matrix[point][i] * pixels[i];
			vec_store_upto(points + point * point_step + channel, sum, (size_t)(n_channels - channel));
		}
	}
}

VEC_INLINE void collect_tile(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points,
			     ptrdiff_t first, int n_points)
{
	const size_t n_channels = (size_t)w->n_channels, n_pixels = (size_t)XNND_DIV_UP(w->width - first, w->dilation);

	for (size_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		vec sums[XNND_WINOGRAD_PIXELS][VEC_TILE_VECTORS];

		vec_start_tile(sums, XNND_WINOGRAD_PIXELS, 1, row->bias, channel);
		VEC_UNROLL
		for (int point = 0; point < n_points; point++) {
			vec value = vec_load(points + point * w->point_step + channel);

			/* The first point adds to the first pixel only, and the last to the last. */
			VEC_UNROLL
			for (int i = 0; i < XNND_WINOGRAD_PIXELS; i++)
				if (point == 0 ? i == 0 : point < n_points - 1 || i == XNND_WINOGRAD_PIXELS - 1)
					sums[i][0] += w->matrix[i][point] * value;
		}
		vec_finish_tile(sums, XNND_WINOGRAD_PIXELS, 1, row, (size_t)first * n_channels + channel,
				(size_t)w->dilation * n_channels, n_pixels, channel, n_channels - channel);
	}
}

#define FOR_EACH_TILE(w, function, ...) \
	for (ptrdiff_t tile = 0; tile < (w)->n_tiles; tile++) \
		for (ptrdiff_t phase = 0; phase < (w)->dilation; phase++, points += (w)->n_channels) { \
			ptrdiff_t first = tile * XNND_WINOGRAD_PIXELS * (w)->dilation + phase - (w)->before; \
			if (first >= (w)->width && skips_outside) \
				continue; \
			if ((w)->n_points == 6) \
				function(w, __VA_ARGS__, first, 6); \
			else if ((w)->n_points == 7) \
				function(w, __VA_ARGS__, first, 7); \
			else \
				function(w, __VA_ARGS__, first, 8); \
		}

static void spread(const struct xnnd_winograd *w, float *points, const float *row)
{
	const bool skips_outside = false;

	FOR_EACH_TILE(w, spread_tile, points, row)
}

static void collect(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points)
{
	const bool skips_outside = true;

	FOR_EACH_TILE(w, collect_tile, row, points)
}

XNND_DEFINE_KERNELS(winograd) = { spread, collect };
