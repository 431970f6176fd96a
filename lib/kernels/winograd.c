/* winograd.c: multiplies a block's points by the weights', and interpolates the outputs. */
#include "lib/kernels/winograd.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-lanes.h"
#include "lib/kernels/vec-winograd.h"

#define MAX_POINTS XNND_WINOGRAD_MAX_POINTS
#define DEPTH ((ptrdiff_t)XNND_WINOGRAD_DEPTH)
#define VECTORS XNND_WINOGRAD_VECTORS
#define WIDTH (VECTORS * (ptrdiff_t)VEC_LANES)
#define ROWS (VEC_REGISTERS == 32 ? 14 : 6) /* whose sums, a row of weights and a broadcast fit the registers */
#define PLAIN_PIXELS 4			    /* enough sums that none waits for its own last multiply-add */

/* Transformed weights of one chunk, for a row of points. The extra vector keeps the points in different cache sets. */
typedef vec chunk_weights[MAX_POINTS][DEPTH * VECTORS + 1];

/* Transforming the weights */

/* The rows of a piece's taps that add up to one point down, and their factors, of which the first is 1. */
struct row_terms {
	ptrdiff_t n, offsets[XNND_WINOGRAD_MAX_TAPS];
	float factors[XNND_WINOGRAD_MAX_TAPS];
	ptrdiff_t tap_step, channel_step, n_channels;
	bool lacks_last_tap;
};

VEC_INLINE void transform_rows(vec *to, const float *from, const struct row_terms *restrict terms, ptrdiff_t n_terms,
			       bool lacks_last_tap, int n_points, int n_taps)
{
	const ptrdiff_t point_step = sizeof(chunk_weights) / MAX_POINTS / sizeof(vec);

	for (ptrdiff_t k = 0; k < terms->n_channels; k++, from += terms->channel_step, to += VECTORS) {
		vec taps[VECTORS][XNND_WINOGRAD_MAX_TAPS], points[MAX_POINTS];

		VEC_UNROLL
		for (int i = 0; i < VECTORS * n_taps; i++) {
			const ptrdiff_t v = i % VECTORS, tap = i / VECTORS;
			const float *column = from + tap * terms->tap_step + v * VEC_LANES;

			taps[v][tap] = (vec){ 0 };
			if (n_terms == 0 || (lacks_last_tap && tap == n_taps - 1))
				continue;
			taps[v][tap] = vec_load(column + terms->offsets[0]);
			VEC_UNROLL
			for (ptrdiff_t term = 1; term < XNND_WINOGRAD_MAX_TAPS; term++)
				if (term < n_terms)
					taps[v][tap] += terms->factors[term] * vec_load(column + terms->offsets[term]);
		}
		VEC_UNROLL
		for (int v = 0; v < VECTORS; v++) {
			vec_winograd_weights(points, taps[v], n_points, n_taps);
			VEC_UNROLL
			for (int i = 0; i < n_points; i++)
				to[i * point_step + v] = points[i];
		}
	}
}

/* Kernels that are one row, or square and in one piece, are the usual ones, and have loops without branches. */
VEC_INLINE void transform_weights(vec *to, const float *from, const struct row_terms *terms, int n_points, int n_taps)
{
	if (!terms->lacks_last_tap && terms->n == 1)
		transform_rows(to, from, terms, 1, false, n_points, n_taps);
	else if (!terms->lacks_last_tap && terms->n == n_taps)
		transform_rows(to, from, terms, n_taps, false, n_points, n_taps);
	else
		transform_rows(to, from, terms, terms->n, terms->lacks_last_tap, n_points, n_taps);
}

/* Collecting the outputs */

/* @rows are [row][point across][a panel's channels]. */
VEC_INLINE void collect_columns(float *rows, const float *from, ptrdiff_t point_step, ptrdiff_t n_columns,
				ptrdiff_t n_channels, int n_points, int n_outputs)
{
	for (ptrdiff_t column = 0; column < n_columns; column++, from += point_step, rows += WIDTH) {
		for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES) {
			vec points[MAX_POINTS], y[MAX_POINTS];

			load_points(points, from + channel, n_columns * point_step, n_points);
			vec_winograd_outputs(y, points, n_points, n_outputs);
			store_points(rows + channel, n_columns * WIDTH, y, n_outputs);
		}
	}
}

/* One tile's outputs, for a panel. */
struct target {
	struct xnnd_finish finish;
	size_t offset, steps[2], count[2];
	size_t channel, n_channels;
	size_t ahead;
};

VEC_INLINE void collect_rows(const struct target *restrict to, const float *from, ptrdiff_t point_step, int n_points,
			     int n_outputs)
{
	for (size_t row = 0; row < to->count[0]; row++) {
		for (size_t channel = 0; channel < to->n_channels; channel += VEC_LANES) {
			vec points[MAX_POINTS], y[MAX_POINTS], sums[VEC_TILE_ROWS][VEC_TILE_VECTORS];

			load_points(points, from + row * n_points * point_step + channel, point_step, n_points);
			vec_winograd_outputs(y, points, n_points, n_outputs);
			vec_start_tile(sums, (size_t)n_outputs, 1, to->finish.bias, to->channel + channel);
			VEC_UNROLL
			for (int i = 0; i < n_outputs; i++)
				sums[i][0] += y[i];
			vec_finish_tile(sums, (size_t)n_outputs, 1, &to->finish,
					to->offset + row * to->steps[0] + channel, to->steps[1], to->count[1],
					to->channel + channel, to->n_channels - channel);
		}
		for (size_t i = 0; to->ahead && i < (size_t)n_outputs; i++) {
			size_t at = to->offset + row * to->steps[0] + i * to->steps[1] + to->ahead;

			for (size_t channel = 0; channel < WIDTH; channel += XNND_CACHE_LINE / sizeof(float)) {
				FETCH(to->finish.out, at + channel, 1);
				if (to->finish.residual)
					FETCH(to->finish.residual, at + channel, 0);
			}
		}
	}
}

#define DEFINE_FORM(m, r, growth) \
	static void weights_##m##_##r(vec *to, const float *from, const struct row_terms *terms) \
	{ \
		transform_weights(to, from, terms, (m) + (r) - 1, r); \
	} \
	static void columns_##m##_##r(float *rows, const float *from, ptrdiff_t point_step, ptrdiff_t n_columns, \
				      ptrdiff_t n_channels) \
	{ \
		collect_columns(rows, from, point_step, n_columns, n_channels, (m) + (r) - 1, m); \
	} \
	static void rows_##m##_##r(const struct target *to, const float *from, ptrdiff_t point_step) \
	{ \
		collect_rows(to, from, point_step, (m) + (r) - 1, m); \
	}
XNND_WINOGRAD_FORMS(DEFINE_FORM)

#define LIST_FORM(m, r, growth) { weights_##m##_##r, columns_##m##_##r, rows_##m##_##r },
static const struct {
	void (*transform_weights)(vec *to, const float *from, const struct row_terms *terms);
	void (*collect_columns)(float *rows, const float *from, ptrdiff_t point_step, ptrdiff_t n_columns,
				ptrdiff_t n_channels);
	void (*collect_rows)(const struct target *to, const float *from, ptrdiff_t point_step);
} forms[] = { XNND_WINOGRAD_FORMS(LIST_FORM) };

/* The segment's weights at one point down and all points across. */
static void transform_segment(vec *to, const struct xnnd_winograd *w, const float *panel,
			      const struct xnnd_winograd_segment *s, ptrdiff_t point)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	struct row_terms terms = { .tap_step = across->stride * WIDTH,
				   .channel_step = down->size * across->size * WIDTH,
				   .n_channels = s->n_channels,
				   .lacks_last_tap = s->n_taps[1] < across->n_taps };

	for (ptrdiff_t tap = 0; tap < s->n_taps[0]; tap++) {
		float factor = vec_winograd_weight_factor((int)down->n_points, (int)down->n_taps, (int)point, (int)tap);

		terms.factors[terms.n] = factor;
		terms.offsets[terms.n] =
			((s->first_tap[0] + tap * down->stride) * across->size + s->first_tap[1]) * WIDTH;
		terms.n += factor != 0;
	}
	forms[across->form].transform_weights(to, panel + s->channel * terms.channel_step, &terms);
}

VEC_INLINE size_t output_offset(const struct xnnd_winograd *w, const struct xnnd_winograd_tile *tile, ptrdiff_t i,
				ptrdiff_t j)
{
	ptrdiff_t row = tile->image * w->axes[0].out_length + tile->first[0] + i * w->axes[0].spacing;

	return (size_t)((row * w->axes[1].out_length + tile->first[1] + j * w->axes[1].spacing) * w->out_step);
}

static void collect(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block,
		    const struct xnnd_finish *finish, ptrdiff_t channel)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	const ptrdiff_t n_channels = XNND_MIN(WIDTH, w->n_outputs - channel);
	struct target to = { *finish,
			     .steps = { (size_t)(down->spacing * across->out_length * w->out_step),
					(size_t)(across->spacing * w->out_step) },
			     .channel = (size_t)channel, .n_channels = (size_t)n_channels,
			     .ahead = (size_t)w->out_ahead };
	_Alignas(vec) float rows[MAX_POINTS * MAX_POINTS * WIDTH];

	for (ptrdiff_t i = 0; i < block->n_tiles; i++) {
		const struct xnnd_winograd_tile *tile = &block->tiles[i];
		const float *from = block->products + i * WIDTH;

		to.count[0] = (size_t)tile->count[0];
		to.count[1] = (size_t)tile->count[1];
		to.offset = output_offset(w, tile, 0, 0) + to.channel;
		if (down->n_points == 1) {
			forms[across->form].collect_rows(&to, from, w->product_step);
		} else {
			forms[down->form].collect_columns(rows, from, w->product_step, across->n_points, n_channels);
			forms[across->form].collect_rows(&to, rows, WIDTH);
		}
	}
}

/* Multiplying */

struct product {
	ptrdiff_t depth;
	bool adds; /* to what the chunks before have left */
	/* Each pair of steps fetches its share of the weights to come. */
	const float *panel;
	ptrdiff_t ahead, ahead_step;
};

VEC_INLINE void add_products(vec (*sums)[VECTORS], const float *x, const vec *weights, size_t rows, size_t vectors,
			     size_t row_step)
{
	vec row[VECTORS];

	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		row[v] = weights[v];
	VEC_FOR_TILE(m, v)
	sums[m][v] = vec_accumulate(sums[m][v], vec_splat(x[m * row_step]), row[v]);
}

VEC_INLINE void multiply_tiles(struct product *p, float *to, const float *x, const vec *weights, size_t rows,
			       size_t vectors, size_t row_step)
{
	const float *const panel = p->panel, *const end = x + p->depth;
	const ptrdiff_t ahead_step = p->ahead_step;
	ptrdiff_t ahead = p->ahead;
	vec sums[ROWS][VECTORS];

	VEC_FOR_TILE(m, v)
	sums[m][v] = (vec){ 0 };
	for (; x + 1 < end; x += 2, weights += 2 * VECTORS) {
		FETCH_NEAR(panel, ahead, 0, 2);
		ahead += ahead_step;
		add_products(sums, x, weights, rows, vectors, row_step);
		add_products(sums, x + 1, weights + VECTORS, rows, vectors, row_step);
	}
	if (x < end)
		add_products(sums, x, weights, rows, vectors, row_step);
	p->ahead = ahead;
	if (p->adds) {
		VEC_FOR_TILE(m, v)
		sums[m][v] += vec_load(to + m * WIDTH + v * VEC_LANES);
	}
	VEC_FOR_TILE(m, v)
	vec_store(to + m * WIDTH + v * VEC_LANES, sums[m][v]);
}

#if ROWS == 6
#define EACH_ROWS(X) X(1) X(2) X(3) X(4) X(5) X(6)
#else
#define EACH_ROWS(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14)
#endif
#define DEFINE_MULTIPLY(n, vectors, halves) \
	static void multiply_##n##_##vectors##_##halves(struct product *p, float *to, const float *x, \
							const vec *weights) \
	{ \
		multiply_tiles(p, to, x, weights, n, vectors, DEPTH / 2 * (halves)); \
	}
#define DEFINE_ROWS(n) \
	DEFINE_MULTIPLY(n, 1, 1) DEFINE_MULTIPLY(n, 1, 2) DEFINE_MULTIPLY(n, 2, 1) DEFINE_MULTIPLY(n, 2, 2)
EACH_ROWS(DEFINE_ROWS)

/* By the number of tiles, whether the panel is whole, and whether the depth is. */
typedef void multiply_fn(struct product *p, float *to, const float *x, const vec *weights);
#define LIST_ROWS(n) [n] = { { multiply_##n##_1_1, multiply_##n##_1_2 }, { multiply_##n##_2_1, multiply_##n##_2_2 } },
static multiply_fn *const multipliers[ROWS + 1][2][2] = { EACH_ROWS(LIST_ROWS) };

/* Spreads the fetching of a panel's weights over its steps, a chunk's worth of input channels ahead. */
static struct product start_product(const struct xnnd_winograd *w, const float *panel, ptrdiff_t n_groups)
{
	ptrdiff_t channel_step = w->axes[0].size * w->axes[1].size * WIDTH, n_pairs = 0;

	for (const struct xnnd_winograd_chunk *chunk = w->chunks; chunk < w->chunks + w->n_chunks; chunk++)
		n_pairs += chunk->n_points[0] * chunk->n_points[1] * (chunk->depth / 2) * n_groups;
	return (struct product){ .panel = panel,
				 .ahead = w->segments[0].n_channels * channel_step,
				 .ahead_step = XNND_DIV_UP(w->n_inputs * channel_step, XNND_MAX(n_pairs, 1)) };
}

static void multiply(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, const float *panel,
		     bool is_whole)
{
	/* The tiles go in groups of nearly equal size, the larger ones first. */
	const ptrdiff_t n_groups = XNND_DIV_UP(block->n_tiles, ROWS), n_across = w->axes[1].n_points;
	const ptrdiff_t least = block->n_tiles / n_groups, n_larger = block->n_tiles % n_groups;
	const struct xnnd_winograd_segment *segments = w->segments;
	struct product product = start_product(w, panel, n_groups);
	chunk_weights weights;

	for (ptrdiff_t c = 0; c < w->n_chunks; segments += w->chunks[c++].n_segments) {
		const struct xnnd_winograd_chunk *chunk = &w->chunks[c];
		const float *points = block->points + c * w->axes[0].n_points * n_across * w->point_step;

		product.depth = chunk->depth;
		product.adds = c > 0;
		for (ptrdiff_t i = 0; i < chunk->n_points[0]; i++) {
			for (ptrdiff_t s = 0; s < chunk->n_segments; s++)
				transform_segment(&weights[0][segments[s].slot * VECTORS], w, panel, &segments[s], i);
			for (ptrdiff_t j = 0; j < chunk->n_points[1]; j++) {
				const float *x = points + (i * n_across + j) * w->point_step;
				float *to = block->products + (i * n_across + j) * w->product_step;

				for (ptrdiff_t group = 0; group < n_groups; group++) {
					ptrdiff_t rows = least + (group < n_larger);

					multipliers[rows][is_whole][w->depth == DEPTH](&product, to, x, weights[j]);
					x += rows * w->depth;
					to += rows * WIDTH;
				}
			}
		}
	}
}

/* Computing the spoilt outputs again */

struct plain_pixel {
	const float *image;
	ptrdiff_t y, x;
	size_t offset;
};

static void sum_plainly(const struct xnnd_winograd *w, const struct plain_pixel *pixels, size_t n_pixels,
			const float *panel, const struct xnnd_finish *finish, size_t channel)
{
	const struct xnnd_winograd_axis *down = &w->axes[0], *across = &w->axes[1];
	const size_t rows = PLAIN_PIXELS, vectors = VECTORS;
	vec sums[PLAIN_PIXELS][VECTORS] = { 0 }, totals[PLAIN_PIXELS][VECTORS];

	for (ptrdiff_t i = 0; i < down->size; i++) {
		for (ptrdiff_t j = 0; j < across->size; j++) {
			const float *weights = panel + (i * across->size + j) * WIDTH, *x[PLAIN_PIXELS];

			VEC_UNROLL
			for (size_t m = 0; m < rows; m++) {
				const struct plain_pixel *p = &pixels[XNND_MIN(m, n_pixels - 1)];

				x[m] = find_pixel(w, p->image, find_input(down, p->y, i), find_input(across, p->x, j));
			}
			for (ptrdiff_t k = 0; k < w->n_inputs; k++) {
				const float *row = weights + k * down->size * across->size * WIDTH;

				VEC_FOR_TILE(m, v)
				sums[m][v] += x[m][k] * vec_load(row + v * VEC_LANES);
			}
		}
	}
	VEC_FOR_TILE(m, v)
	totals[m][v] = sums[m][v];
	for (size_t m = 0; m < n_pixels; m++) {
		for (size_t v = 0, at = channel; v < vectors && at < (size_t)w->n_outputs; v++, at += VEC_LANES) {
			vec sum[1][VEC_TILE_VECTORS];

			vec_start_tile(sum, 1, 1, finish->bias, at);
			sum[0][0] += totals[m][v];
			vec_finish_tile(sum, 1, 1, finish, pixels[m].offset + at, 0, 1, at, (size_t)w->n_outputs - at);
		}
	}
}

static void mend(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, const float *panel,
		 const struct xnnd_finish *finish, size_t channel)
{
	struct plain_pixel pixels[PLAIN_PIXELS];
	size_t n = 0;

	for (const struct xnnd_winograd_tile *tile = block->tiles; tile < block->tiles + block->n_tiles; tile++) {
		for (uint64_t left = tile->spoilt; left; left &= left - 1) {
			ptrdiff_t i = __builtin_ctzll(left) / MAX_POINTS, j = __builtin_ctzll(left) % MAX_POINTS;

			pixels[n++] = (struct plain_pixel){ image_of(w, block->x, tile),
							    tile->first[0] + i * w->axes[0].spacing,
							    tile->first[1] + j * w->axes[1].spacing,
							    output_offset(w, tile, i, j) };
			if (n == PLAIN_PIXELS) {
				sum_plainly(w, pixels, n, panel, finish, channel);
				n = 0;
			}
		}
	}
	if (n)
		sum_plainly(w, pixels, n, panel, finish, channel);
}

static void convolve(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, const float *weights,
		     const struct xnnd_finish *finish, ptrdiff_t channel)
{
	const float *panel = weights + channel * w->n_inputs * w->axes[0].size * w->axes[1].size;

	multiply(w, block, panel, w->n_outputs - channel > VEC_LANES);
	collect(w, block, finish, channel);
	mend(w, block, panel, finish, (size_t)channel);
}

XNND_DEFINE_KERNELS(winograd) = { VEC_LANES, ROWS, convolve };
