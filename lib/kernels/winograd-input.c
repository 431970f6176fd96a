/* winograd-input.c: evaluates the input of a block's tiles at the points, and finds the outputs that would be spoilt.
 */
#include "lib/kernels/vec-lanes.h"
#include "lib/kernels/vec-winograd.h"

#define MAX_POINTS XNND_WINOGRAD_MAX_POINTS
#define DEPTH ((ptrdiff_t)XNND_WINOGRAD_DEPTH)

/* Spreading the input */

/* A segment's pixels in one tile. */
struct patch {
	const float *image;
	ptrdiff_t offset, steps[2], ahead; /* the offset is that of the first pixel in the image */
	ptrdiff_t first[2], end[2];	   /* of the pixels that are in the image */
	ptrdiff_t n_channels;
	/* If a row has padding: the step to each of its pixels from the one before, and -1 for those in the image. */
	ptrdiff_t hops[MAX_POINTS];
	int32_t masks[MAX_POINTS];
};

/* Transforms a row of pixels, for a vector of channels. Returns the energy in each lane. */
VEC_INLINE vec spread_row(float *to, ptrdiff_t point_step, const vec *x, int n_points)
{
	vec points[MAX_POINTS], energies[2] = { x[0] * x[0] };

	VEC_UNROLL
	for (int i = 1; i < n_points; i++)
		energies[i % 2] = i == 1 ? x[i] * x[i] : energies[i % 2] + x[i] * x[i];
	vec_winograd_inputs(points, x, n_points);
	store_points(to, point_step, points, n_points);
	return energies[0] + energies[1];
}

/* The rows that are in the image. The loop has no branch, or the compiler would move products across it unfused. */
VEC_INLINE vec spread_rows(float *to, ptrdiff_t point_step, const struct patch *restrict patch, bool has_padding,
			   int n_points)
{
	const float *row = patch->image + patch->offset;
	vec total = { 0 };

	to += patch->first[0] * n_points * point_step;
	for (ptrdiff_t y = patch->first[0];; row += patch->steps[0], to += n_points * point_step) {
		for (ptrdiff_t channel = 0; channel < patch->n_channels; channel += VEC_LANES) {
			const float *from = row + channel;
			vec x[MAX_POINTS];

			VEC_UNROLL
			for (int i = 0; i < n_points; i++) {
				if (i > 0)
					STEP(from, has_padding ? patch->hops[i] : patch->steps[1]);
				x[i] = vec_load(from);
				if (has_padding)
					x[i] = (vec)((ivec)x[i] & patch->masks[i]);
				FETCH(from, patch->ahead, 0);
			}

			vec energy = spread_row(to + channel, point_step, x, n_points);

			total += (vec)((ivec)energy & vec_first((size_t)(patch->n_channels - channel)));
		}
		if (++y == patch->end[0])
			return total;
	}
}

/* @rows are [row][point across][DEPTH]. */
VEC_INLINE void spread_columns(float *to, ptrdiff_t point_step, const float *rows, ptrdiff_t n_columns,
			       ptrdiff_t n_channels, int n_points)
{
	for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		for (ptrdiff_t column = 0; column < n_columns; column++) {
			vec x[MAX_POINTS], points[MAX_POINTS];

			load_points(x, rows + column * DEPTH + channel, n_columns * DEPTH, n_points);
			vec_winograd_inputs(points, x, n_points);
			store_points(to + column * point_step + channel, n_columns * point_step, points, n_points);
		}
	}
}

#define SPREAD(n) \
	static vec spread_rows_##n(float *to, ptrdiff_t point_step, const struct patch *patch) \
	{ \
		return patch->end[1] - patch->first[1] == (n) ? spread_rows(to, point_step, patch, false, n) \
							      : spread_rows(to, point_step, patch, true, n); \
	} \
	static void spread_columns_##n(float *to, ptrdiff_t point_step, const float *rows, ptrdiff_t n_columns, \
				       ptrdiff_t n_channels) \
	{ \
		spread_columns(to, point_step, rows, n_columns, n_channels, n); \
	}
SPREAD(1)
SPREAD(4)
SPREAD(5)
SPREAD(6)
SPREAD(7)
SPREAD(8)

/* By the number of points. */
static const struct {
	vec (*rows)(float *to, ptrdiff_t point_step, const struct patch *patch);
	void (*columns)(float *to, ptrdiff_t point_step, const float *rows, ptrdiff_t n_columns, ptrdiff_t n_channels);
} spreaders[MAX_POINTS + 1] = {
	[1] = { spread_rows_1, spread_columns_1 }, [4] = { spread_rows_4, spread_columns_4 },
	[5] = { spread_rows_5, spread_columns_5 }, [6] = { spread_rows_6, spread_columns_6 },
	[7] = { spread_rows_7, spread_columns_7 }, [8] = { spread_rows_8, spread_columns_8 },
};

/* Sets the patch's pixels along axis @i, which start at @start. Returns the place of the first that is in the image. */
VEC_INLINE ptrdiff_t clip_patch(struct patch *patch, const struct xnnd_winograd_axis *axis, int i, ptrdiff_t start)
{
	ptrdiff_t first = 0, end = axis->n_points;

	while (first < end && start + first * axis->step < 0)
		first++;
	while (first < end && start + (end - 1) * axis->step >= axis->in_length)
		end--;
	patch->first[i] = first;
	patch->end[i] = end;
	return start + first * axis->step;
}

static void mask_padding(struct patch *patch, ptrdiff_t n_points)
{
	for (ptrdiff_t i = 0; i < n_points; i++) {
		patch->hops[i] = i > patch->first[1] && i < patch->end[1] ? patch->steps[1] : 0;
		patch->masks[i] = -(i >= patch->first[1] && i < patch->end[1]);
	}
}

static void clear_points(float *to, ptrdiff_t point_step, ptrdiff_t first, ptrdiff_t end, ptrdiff_t n_channels)
{
	for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES)
		for (ptrdiff_t point = first; point < end; point++)
			vec_store(to + point * point_step + channel, (vec){ 0 });
}

/* Returns the energy of all that it read. */
static float spread_tile(const struct xnnd_winograd *w, struct patch *patch, float *points,
			 const struct xnnd_winograd_tile *tile)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	const ptrdiff_t pitch = across->in_length * w->in_step, n_down = down->n_points, n_across = across->n_points;
	_Alignas(vec) float buffer[MAX_POINTS * MAX_POINTS * DEPTH];
	vec total = { 0 };

	for (const struct xnnd_winograd_segment *s = w->segments; s < w->segments + w->n_segments; s++) {
		ptrdiff_t y = clip_patch(patch, down, 0, find_input(down, tile->first[0], s->first_tap[0]));
		ptrdiff_t x = clip_patch(patch, across, 1, find_input(across, tile->first[1], s->first_tap[1]));
		float *to = points + s->chunk * n_down * n_across * w->point_step + s->slot;
		float *rows = n_down > 1 ? buffer : to;
		ptrdiff_t step = n_down > 1 ? DEPTH : w->point_step;

		if (patch->first[0] == patch->end[0] || patch->first[1] == patch->end[1]) {
			clear_points(to, w->point_step, 0, n_down * n_across, s->n_channels);
			continue;
		}
		patch->offset = y * pitch + x * w->in_step + s->channel;
		patch->n_channels = s->n_channels;
		if (patch->end[1] - patch->first[1] < n_across)
			mask_padding(patch, n_across);
		total += spreaders[n_across].rows(rows, step, patch);
		if (patch->end[0] - patch->first[0] < n_down) {
			clear_points(rows, step, 0, patch->first[0] * n_across, s->n_channels);
			clear_points(rows, step, patch->end[0] * n_across, n_down * n_across, s->n_channels);
		}
		if (n_down > 1)
			spreaders[n_down].columns(to, w->point_step, rows, n_across, s->n_channels);
	}
	return vec_across(vec_add, total, VEC_LANES)[0];
}

/* Finding the outputs that the tile would spoil */

VEC_INLINE vec pixel_energy(const float *pixel, ptrdiff_t n_channels)
{
	vec energy = { 0 };

	for (; n_channels >= VEC_LANES; n_channels -= VEC_LANES, pixel += VEC_LANES)
		energy += vec_load(pixel) * vec_load(pixel);
	if (n_channels)
		energy += (vec)((ivec)(vec_load(pixel) * vec_load(pixel)) & vec_first((size_t)n_channels));
	return energy;
}

/* Lists positions of which each of @count windows from output @first on has one, in the image where that can be. */
VEC_INLINE ptrdiff_t list_shared(ptrdiff_t *shared, const struct xnnd_winograd_axis *axis, ptrdiff_t first,
				 ptrdiff_t count)
{
	ptrdiff_t start = find_input(axis, first, 0), n = 0;

	/* With one tap for each piece, any piece will do, and the middle one is seldom in the padding. */
	if (axis->n_taps == 1)
		start += axis->size / 2 * axis->dilation;
	for (ptrdiff_t i = 0; i < count; i += axis->n_taps) {
		ptrdiff_t last = i + axis->n_taps - 1;

		while (last >= XNND_MIN(i + axis->n_taps, count) && start + last * axis->step >= axis->in_length)
			last--;
		shared[n++] = start + last * axis->step;
	}
	return n;
}

/* No more than the energy of any of the tile's windows, from a few pixels that they share. */
static float bound_energy(const struct xnnd_winograd *w, const float *image, const struct xnnd_winograd_tile *tile)
{
	ptrdiff_t rows[MAX_POINTS], n_rows = list_shared(rows, &w->axes[0], tile->first[0], tile->count[0]);
	ptrdiff_t columns[MAX_POINTS], n_columns = list_shared(columns, &w->axes[1], tile->first[1], tile->count[1]);
	vec least = vec_splat(INFINITY);

	for (ptrdiff_t i = 0; i < n_rows; i++) {
		for (ptrdiff_t j = 0; j < n_columns; j++) {
			vec energy = pixel_energy(find_pixel(w, image, rows[i], columns[j]), w->n_inputs);

			least = vec_min(least, vec_across(vec_add, energy, VEC_LANES));
		}
	}
	return least[0];
}

static bool window_reaches(const struct xnnd_winograd *w, const float *image, ptrdiff_t y, ptrdiff_t x, float needed)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	float energy = 0;

	/* The first pixel or two are nearly always enough. */
	for (ptrdiff_t i = 0; i < down->size; i++) {
		for (ptrdiff_t j = 0; j < across->size; j++) {
			const float *pixel = find_pixel(w, image, find_input(down, y, i), find_input(across, x, j));

			energy += vec_across(vec_add, pixel_energy(pixel, w->n_inputs), VEC_LANES)[0];
			if (energy >= needed)
				return true;
		}
	}
	return false;
}

static uint64_t find_spoilt(const struct xnnd_winograd *w, const float *image, const struct xnnd_winograd_tile *tile,
			    float total)
{
	float needed = total / XNND_MAX_ENERGY_RATIO;
	bool is_finite = total < INFINITY;
	uint64_t spoilt = 0;

	if (is_finite && bound_energy(w, image, tile) >= needed)
		return 0;
	for (ptrdiff_t i = 0; i < tile->count[0]; i++)
		for (ptrdiff_t j = 0; j < tile->count[1]; j++)
			if (!is_finite || !window_reaches(w, image, tile->first[0] + i * w->axes[0].spacing,
							  tile->first[1] + j * w->axes[1].spacing, needed))
				spoilt |= (uint64_t)1 << (i * MAX_POINTS + j);
	return spoilt;
}

/* Sets the tile's outputs along axis @i, once its first one is known. */
VEC_INLINE void place_tile(struct xnnd_winograd_tile *tile, const struct xnnd_winograd_axis *axis, int i,
			   ptrdiff_t first)
{
	tile->first[i] = first;
	tile->count[i] = axis->n_outputs;
	while (first + (tile->count[i] - 1) * axis->spacing >= axis->out_length)
		tile->count[i]--;
}

/* Counts through the tiles of an axis without dividing. */
struct cursor {
	ptrdiff_t first, phase;
};

VEC_INLINE struct cursor cursor_at(const struct xnnd_winograd_axis *axis, ptrdiff_t tile)
{
	ptrdiff_t phase = tile % axis->spacing;

	return (struct cursor){ (tile - phase) * axis->n_outputs + phase, phase };
}

/* False if it has gone back to the start. */
VEC_INLINE bool advance(struct cursor *cursor, const struct xnnd_winograd_axis *axis)
{
	cursor->first++;
	if (++cursor->phase == axis->spacing)
		*cursor = (struct cursor){ cursor->first + (axis->n_outputs - 1) * axis->spacing, 0 };
	if (cursor->first < axis->out_length)
		return true;
	*cursor = (struct cursor){ 0, 0 };
	return false;
}

static void spread(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, ptrdiff_t first)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	struct cursor y = cursor_at(down, first / across->n_tiles % down->n_tiles);
	struct cursor x = cursor_at(across, first % across->n_tiles);
	ptrdiff_t n_images = first / across->n_tiles / down->n_tiles;
	struct patch patch = { .steps = { down->step * across->in_length * w->in_step, across->step * w->in_step },
			       .ahead = w->in_ahead };

	for (ptrdiff_t i = 0; i < block->n_tiles; i++) {
		struct xnnd_winograd_tile *tile = &block->tiles[i];

		tile->image = n_images;
		place_tile(tile, down, 0, y.first);
		place_tile(tile, across, 1, x.first);
		patch.image = image_of(w, block->x, tile);
		tile->spoilt =
			find_spoilt(w, patch.image, tile, spread_tile(w, &patch, block->points + i * w->depth, tile));
		if (!advance(&x, across) && !advance(&y, down))
			n_images++;
	}
}

XNND_DEFINE_KERNELS(winograd_input) = { spread };
