#include "lib/kernels/winograd.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-lanes.h"

#define PIXELS XNND_WINOGRAD_PIXELS

/* Every window of four taps or more has pixel 3, and every window of three has pixel 2 or pixel 3. */
enum {
	ENERGY_BEFORE,
	ENERGY_OF_2,
	ENERGY_OF_3,
	ENERGY_AFTER,
	N_ENERGIES
};

/* Transforms the @n channels from @channel on, or a whole vector of them. */
VEC_INLINE void spread_channels(const struct xnnd_winograd *w, float *points, vec *energies, const float *row,
				ptrdiff_t first, ptrdiff_t channel, size_t n, int n_points)
{
	vec pixels[XNND_WINOGRAD_MAX_POINTS];

	VEC_UNROLL
	for (int i = 0; i < n_points; i++) {
		ptrdiff_t column = first + i * w->dilation;

		pixels[i] = (size_t)column < (size_t)w->width ? vec_load(row + column * w->n_channels + channel)
							      : (vec){ 0 };
		if (n < VEC_LANES)
			pixels[i] = (vec)((ivec)pixels[i] & vec_first(n));
		energies[XNND_MIN(XNND_MAX(i - 1, ENERGY_BEFORE), ENERGY_AFTER)] += pixels[i] * pixels[i];
	}
	VEC_UNROLL
	for (int point = 0; point < n_points; point++) {
		/* Only the first point reads the first pixel, and only the last the last. */
		vec sum = w->matrix[point][1] * pixels[1];

		VEC_UNROLL
		for (int i = 0; i < n_points; i++)
			if (i == 0 ? point == 0 : i == n_points - 1 ? point == i : i != 1)
				sum += w->matrix[point][i] * pixels[i];
		vec_store_upto(points + point * w->point_step + channel, sum, n);
	}
}

VEC_INLINE void spread_tile(const struct xnnd_winograd *restrict w, float *points, struct xnnd_winograd_energy *energy,
			    const float *row, ptrdiff_t first, int n_points)
{
	vec parts[N_ENERGIES] = { 0 };
	ptrdiff_t channel = 0;

	for (; channel + VEC_LANES <= w->n_channels; channel += VEC_LANES)
		spread_channels(w, points, parts, row, first, channel, VEC_LANES, n_points);
	if (channel < w->n_channels)
		spread_channels(w, points, parts, row, first, channel, (size_t)w->n_channels % VEC_LANES, n_points);

	bool has_three_taps = n_points == PIXELS + 2;
	vec shared = has_three_taps ? vec_min(parts[ENERGY_OF_2], parts[ENERGY_OF_3]) : parts[ENERGY_OF_3];
	vec total = (parts[ENERGY_BEFORE] + parts[ENERGY_OF_2]) + (parts[ENERGY_OF_3] + parts[ENERGY_AFTER]);

	energy->shared = vec_across(vec_add, shared, VEC_LANES)[0];
	energy->total = vec_across(vec_add, total, VEC_LANES)[0];
}

VEC_INLINE void collect_tile(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points,
			     ptrdiff_t first, int n_points)
{
	const size_t n_channels = (size_t)w->n_channels, n_pixels = (size_t)XNND_DIV_UP(w->width - first, w->dilation);

	for (size_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		vec sums[PIXELS][VEC_TILE_VECTORS];

		vec_start_tile(sums, PIXELS, 1, row->bias, channel);
		VEC_UNROLL
		for (int point = 0; point < n_points; point++) {
			vec value = vec_load(points + point * w->point_step + channel);

			/* The first point adds to the first pixel only, and the last to the last. */
			VEC_UNROLL
			for (int i = 0; i < PIXELS; i++)
				if (point == 0 ? i == 0 : point < n_points - 1 || i == PIXELS - 1)
					sums[i][0] += w->matrix[i][point] * value;
		}
		vec_finish_tile(sums, PIXELS, 1, row, (size_t)first * n_channels + channel,
				(size_t)w->dilation * n_channels, n_pixels, channel, n_channels - channel);
	}
}

#define FOR_EACH_TILE(w, function, ...) \
	for (ptrdiff_t tile = 0; tile < (w)->n_tiles; tile++) \
		for (ptrdiff_t phase = 0; phase < (w)->dilation; phase++, points += (w)->n_channels) { \
			ptrdiff_t first = tile * PIXELS * (w)->dilation + phase - (w)->before; \
			if (first >= (w)->width && skips_outside) \
				continue; \
			if ((w)->n_points == 6) \
				function(w, __VA_ARGS__, first, 6); \
			else if ((w)->n_points == 7) \
				function(w, __VA_ARGS__, first, 7); \
			else \
				function(w, __VA_ARGS__, first, 8); \
		}

static void spread(const struct xnnd_winograd *w, float *points, struct xnnd_winograd_energy *energies,
		   const float *row)
{
	const bool skips_outside = false;

	FOR_EACH_TILE(w, spread_tile, points, energies++, row)
}

static void collect(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points)
{
	const bool skips_outside = true;

	FOR_EACH_TILE(w, collect_tile, row, points)
}

/* The channels that output @pixel of the tile meets at a tap of the kernel, or NULL in the padding. */
static const float *find_input(const struct xnnd_winograd *w, const struct xnnd_winograd_direct *tile, ptrdiff_t pixel,
			       ptrdiff_t row, ptrdiff_t column)
{
	ptrdiff_t y = tile->top + row * tile->row_dilation;
	ptrdiff_t x = tile->left + (pixel + column) * w->dilation;

	if (y < 0 || y >= tile->height || x < 0 || x >= tile->width)
		return NULL;
	return tile->image + (y * tile->width + x) * tile->n_inputs;
}

static float weakest(const struct xnnd_winograd *w, const struct xnnd_winograd_direct *tile, ptrdiff_t first)
{
	ptrdiff_t n_pixels = XNND_MIN(XNND_DIV_UP(w->width - first, w->dilation), PIXELS);
	vec energies[PIXELS] = { 0 };
	float least = INFINITY;

	for (ptrdiff_t row = 0; row < tile->n_rows; row++) {
		for (ptrdiff_t column = 0; column < tile->n_columns + n_pixels - 1; column++) {
			const float *input = find_input(w, tile, 0, row, column);
			vec energy = { 0 };

			for (ptrdiff_t i = 0; input && i < tile->n_inputs; i += VEC_LANES) {
				vec x = vec_load_filled(input + i, (size_t)(tile->n_inputs - i), (vec){ 0 });

				energy += x * x;
			}
			VEC_UNROLL
			for (ptrdiff_t pixel = 0; pixel < PIXELS; pixel++)
				if (column >= pixel && column < pixel + tile->n_columns)
					energies[pixel] += energy;
		}
	}
	for (ptrdiff_t pixel = 0; pixel < n_pixels; pixel++)
		least = XNND_MIN(least, vec_across(vec_add, energies[pixel], VEC_LANES)[0]);
	return least;
}

/* Adds one tap's products to a vector of channels, whose weights start at @panel in rows of @panel_width. */
static void add_tap(vec (*sums)[VEC_TILE_VECTORS], const struct xnnd_winograd *w,
		    const struct xnnd_winograd_direct *tile, const float *panel, ptrdiff_t panel_width, ptrdiff_t row,
		    ptrdiff_t column)
{
	ptrdiff_t taps_per_piece = w->n_points - PIXELS + 1;
	ptrdiff_t point_step = XNND_ROUND_UP(w->n_channels, VEC_LANES) * tile->n_rows * tile->n_pieces * tile->n_inputs;
	const float *recover = tile->recover[column % taps_per_piece];
	const float *weights = panel + (row * tile->n_pieces + column / taps_per_piece) * tile->n_inputs * panel_width;
	const float *inputs[PIXELS];

	for (ptrdiff_t pixel = 0; pixel < PIXELS; pixel++)
		inputs[pixel] = find_input(w, tile, pixel, row, column);
	for (ptrdiff_t i = 0; i < tile->n_inputs; i++, weights += panel_width) {
		vec weight = { 0 };

		/* The point at infinity adds to the last output only, and the weights are those of the first. */
		for (ptrdiff_t point = 0; point < w->n_points - 1; point++)
			weight += recover[point] * vec_load(weights + point * point_step);
		VEC_UNROLL
		for (ptrdiff_t pixel = 0; pixel < PIXELS; pixel++)
			if (inputs[pixel])
				sums[pixel][0] += inputs[pixel][i] * weight;
	}
}

static void redo(const struct xnnd_winograd *w, const struct xnnd_winograd_direct *tile, const struct xnnd_finish *row,
		 ptrdiff_t first)
{
	size_t n_channels = (size_t)w->n_channels;
	size_t n_pixels = (size_t)XNND_DIV_UP(w->width - first, w->dilation);
	size_t depth = (size_t)(tile->n_rows * tile->n_pieces * tile->n_inputs);
	size_t panel = 0, width = 0;

	for (size_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		vec sums[PIXELS][VEC_TILE_VECTORS];

		if (channel == panel + width) {
			panel = channel;
			width = tile->panel_width(n_channels - channel);
		}

		const float *weights = tile->weights + panel * depth + (channel - panel);

		vec_start_tile(sums, PIXELS, 1, row->bias, channel);
		for (ptrdiff_t y = 0; y < tile->n_rows; y++)
			for (ptrdiff_t x = 0; x < tile->n_columns; x++)
				add_tap(sums, w, tile, weights, (ptrdiff_t)width, y, x);
		vec_finish_tile(sums, PIXELS, 1, row, (size_t)first * n_channels + channel,
				(size_t)w->dilation * n_channels, n_pixels, channel, n_channels - channel);
	}
}

XNND_DEFINE_KERNELS(winograd) = { spread, collect, weakest, redo };
