#include "lib/kernels/gemm.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"
#include "lib/kernels/vec-lanes.h"

/* A tile's sums, a row of the panel and one broadcast must all fit the registers. */
#define PANEL_VECTORS (VEC_REGISTERS == 32 ? 4 : 2)
#define ROWS_FOR(vectors) ((vectors) == 1 ? 8 : (vectors) == 3 && VEC_REGISTERS == 16 ? 4 : 6)
/* With fewer sums than this, each would wait for its own last multiply-add. */
#define CHAINS 8
#define UNROLLED 4
#define MIN_UNROLLED_DEPTH 32 /* a shorter tile is not worth a call */

static size_t panel_width(size_t left)
{
	size_t vectors = XNND_DIV_UP(left, VEC_LANES);

	return VEC_LANES * (vectors == 3 ? 3 : XNND_MIN(vectors, PANEL_VECTORS));
}

struct panel {
	const float *weights;
	size_t channel;
	const char *ahead; /* each tile fetches its share of the next panel */
	size_t ahead_step;
};

VEC_INLINE void add_products(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const float *const *x,
			     ptrdiff_t k, const float *weights)
{
	vec row[VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		row[v] = vec_load(weights + v * VEC_LANES);
	VEC_FOR_TILE(m, v)
	sums[m][v] = vec_accumulate(sums[m][v], vec_splat(x[m][k]), row[v]);
}

/* The depth is a multiple of @unrolled. */
VEC_INLINE void multiply_tile(const struct xnnd_gemm *g, struct panel *panel, size_t first, size_t rows, size_t vectors,
			      size_t unrolled)
{
	const size_t sets = XNND_MIN(XNND_MAX(CHAINS / (rows * vectors), 1), 4), width = vectors * VEC_LANES;
	size_t n_rows = XNND_MIN(g->n_rows - first, rows), ahead_step = panel->ahead_step;
	const float *x[VEC_TILE_ROWS], *weights = panel->weights;
	const char *ahead = panel->ahead;
	vec sums[4][VEC_TILE_ROWS][VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		x[m] = g->x + g->rows[first + XNND_MIN(m, n_rows - 1)];
	VEC_UNROLL
	for (size_t set = 0; set < sets; set++)
		vec_start_tile(sums[set], rows, vectors, set ? NULL : g->finish.bias, panel->channel);
	for (const ptrdiff_t *tap = g->taps; tap < g->taps + g->n_taps; tap++) {
		ptrdiff_t k = *tap, end = k + (ptrdiff_t)g->depth;

		for (; sets > 1 && k + (ptrdiff_t)sets <= end; k += (ptrdiff_t)sets, weights += sets * width) {
			VEC_UNROLL
			for (size_t set = 0; set < sets; set++)
				add_products(sums[set], rows, vectors, x, k + (ptrdiff_t)set, weights + set * width);
		}
		for (; k < end; k += (ptrdiff_t)unrolled, weights += unrolled * width) {
			if (sets == 1 && vectors >= PANEL_VECTORS) {
				__builtin_prefetch(ahead, 0, 2);
				ahead += unrolled * ahead_step;
			}
			VEC_UNROLL
			for (size_t i = 0; i < unrolled; i++)
				add_products(sums[0], rows, vectors, x, k + (ptrdiff_t)i, weights + i * width);
		}
	}
	VEC_UNROLL
	for (size_t set = 1; set < sets; set++) {
		VEC_FOR_TILE(m, v)
		sums[0][m][v] += sums[set][m][v];
	}
	panel->ahead = ahead;
	vec_finish_tile(sums[0], rows, vectors, &g->finish, first * g->out_step + panel->channel, g->out_step, n_rows,
			panel->channel, g->n_channels - panel->channel);
}

/*
 * Fewer instructions besides the multiply-adds, for a narrow core or one that two threads share. If it were inlined,
 * the activations' constants would be kept in registers that the sums need.
 */
static __attribute__((noinline)) void multiply_unrolled(const struct xnnd_gemm *g, struct panel *panel, size_t first)
{
	multiply_tile(g, panel, first, ROWS_FOR(PANEL_VECTORS), PANEL_VECTORS, UNROLLED);
}

VEC_INLINE void multiply_panel(const struct xnnd_gemm *g, struct panel *panel, size_t vectors)
{
	const size_t rows = ROWS_FOR(vectors), half = rows / 2;
	/* Where a whole tile is six rows, one or two of four may end the block with none wasted. */
	size_t fours = rows != 6 || g->n_rows < 4 ? 0 : g->n_rows % 6 == 4 ? 1 : g->n_rows % 6 == 2 ? 2 : 0;
	size_t first = 0, end = g->n_rows - XNND_MIN(g->n_rows, half + 4 * fours);

	if (vectors == PANEL_VECTORS && g->depth % UNROLLED == 0 && g->n_taps * g->depth >= MIN_UNROLLED_DEPTH &&
	    panel->ahead_step * UNROLLED <= XNND_CACHE_LINE)
		for (; first < end; first += rows)
			multiply_unrolled(g, panel, first);
	for (; first < end; first += rows)
		multiply_tile(g, panel, first, rows, vectors, 1);
	for (; fours; fours--, first += 4)
		multiply_tile(g, panel, first, 4, vectors, 1);
	if (first + 1 < g->n_rows)
		multiply_tile(g, panel, first, half, vectors, 1);
	else if (first < g->n_rows)
		multiply_tile(g, panel, first, 1, vectors, 1);
}

#define PANEL(vectors) \
	static __attribute__((noinline)) void multiply_##vectors(const struct xnnd_gemm *g, struct panel *panel) \
	{ \
		multiply_panel(g, panel, vectors); \
	}
PANEL(1)
PANEL(2)
PANEL(3)
#if PANEL_VECTORS == 4
PANEL(4)
#endif

/* For one row of one tap: takes whole panels from each of XNND_STREAMS parts. Returns the first channel that is left.
 */
static __attribute__((noinline)) size_t multiply_streams(const struct xnnd_gemm *g)
{
	const size_t width = PANEL_VECTORS * (size_t)VEC_LANES;
	/* The last whole panel may be widened by what follows it. */
	size_t n_whole = (g->end - g->first) / width - (g->end % width != 0 && g->end - g->first >= width);
	size_t part = n_whole / XNND_STREAMS * width;
	const float *x = g->x + g->rows[0] + g->taps[0];

	for (size_t first = g->first; first < g->first + part; first += width) {
		const float *weights = g->weights + first * g->depth;
		vec sums[XNND_STREAMS][1][VEC_TILE_VECTORS];

		VEC_UNROLL
		for (size_t i = 0; i < XNND_STREAMS; i++)
			vec_start_tile(sums[i], 1, PANEL_VECTORS, g->finish.bias, first + i * part);
		for (size_t k = 0; k < g->depth; k++, weights += width) {
			VEC_UNROLL
			for (size_t i = 0; i < XNND_STREAMS; i++)
				add_products(sums[i], 1, PANEL_VECTORS, &x, (ptrdiff_t)k,
					     weights + i * part * g->depth);
		}
		VEC_UNROLL
		for (size_t i = 0; i < XNND_STREAMS; i++)
			vec_finish_tile(sums[i], 1, PANEL_VECTORS, &g->finish, first + i * part, 0, 1, first + i * part,
					width);
	}
	return g->first + XNND_STREAMS * part;
}

static void multiply(const struct xnnd_gemm *g)
{
	size_t first = g->n_rows == 1 && g->n_taps == 1 && g->prefetch ? multiply_streams(g) : g->first;
	size_t total_depth = g->n_taps * g->depth;
	size_t ahead_step =
		g->prefetch ? PANEL_VECTORS * sizeof(vec) / XNND_DIV_UP(g->n_rows, ROWS_FOR(PANEL_VECTORS)) : 0;

	for (size_t channel = first, width; channel < g->end; channel += width) {
		width = panel_width(g->n_channels - channel);

		struct panel panel = { g->weights + channel * total_depth, channel, (const char *)g->weights, 0 };

		if (ahead_step && channel + 2 * width <= g->n_channels) {
			panel.ahead = (const char *)(panel.weights + width * total_depth);
			panel.ahead_step = ahead_step;
		}
		if (width == VEC_LANES)
			multiply_1(g, &panel);
		else if (width == 2 * VEC_LANES)
			multiply_2(g, &panel);
#if PANEL_VECTORS == 4
		else if (width == 4 * VEC_LANES)
			multiply_4(g, &panel);
#endif
		else
			multiply_3(g, &panel);
	}
}

VEC_INLINE void blend_tile(const struct xnnd_gemm *g, size_t row, size_t channel, size_t vectors)
{
	const float *x = g->x + g->rows[row], *weights = g->weights + channel;
	vec sums[1][VEC_TILE_VECTORS];

	vec_start_tile(sums, 1, vectors, g->finish.bias, channel);
	for (const ptrdiff_t *tap = g->taps; tap < g->taps + g->n_taps; tap++)
		for (ptrdiff_t k = *tap; k < *tap + (ptrdiff_t)g->depth; k++, weights += g->n_channels)
			add_products(sums, 1, vectors, &x, k, weights);
	vec_finish_tile(sums, 1, vectors, &g->finish, row * g->out_step + channel, g->out_step, 1, channel,
			g->n_channels - channel);
}

static void blend(const struct xnnd_gemm *g)
{
	const size_t width = VEC_TILE_VECTORS * (size_t)VEC_LANES;

	for (size_t row = 0; row < g->n_rows; row++) {
		size_t channel = g->first;

		for (; channel + width <= g->end; channel += width)
			blend_tile(g, row, channel, VEC_TILE_VECTORS);
		for (; channel < g->end; channel += VEC_LANES)
			blend_tile(g, row, channel, 1);
	}
}

/* Finishes one sum, which has its bias. */
static void finish_one(const struct xnnd_finish *f, float sum, size_t at, size_t channel)
{
	vec sums[1][VEC_TILE_VECTORS] = { { vec_splat(sum) } };

	vec_finish_tile(sums, 1, 1, f, at, 0, 1, channel, 1);
}

VEC_INLINE void dot_tile(const struct xnnd_gemm *g, size_t first, size_t channel, size_t rows)
{
	const struct xnnd_finish *f = &g->finish;
	const float *x[VEC_TILE_ROWS], *weights = g->weights + channel * g->n_taps * g->depth;
	size_t n_rows = XNND_MIN(g->n_rows - first, rows), whole = g->depth / VEC_LANES * VEC_LANES;
	ivec tail = vec_first(g->depth % VEC_LANES);
	vec sums[VEC_TILE_ROWS] = { 0 };
	float totals[VEC_TILE_ROWS];

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		x[m] = g->x + g->rows[first + XNND_MIN(m, n_rows - 1)];
	for (const ptrdiff_t *tap = g->taps; tap < g->taps + g->n_taps; tap++, weights += g->depth) {
		size_t k = 0;

		for (; rows == 1 && k + 4 * VEC_LANES <= whole; k += 4 * VEC_LANES) {
			VEC_UNROLL
			for (size_t i = 0; i < 4; i++)
				sums[i] += vec_load(x[0] + *tap + k + i * VEC_LANES) *
					   vec_load(weights + k + i * VEC_LANES);
		}
		for (; k < whole; k += VEC_LANES) {
			VEC_UNROLL
			for (size_t m = 0; m < rows; m++)
				sums[m] += vec_load(x[m] + *tap + k) * vec_load(weights + k);
		}
		if (whole == g->depth)
			continue;
		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			sums[m] += (vec)((ivec)(vec_load(x[m] + *tap + whole) * vec_load(weights + whole)) & tail);
	}
	if (rows == 1)
		sums[0] = (sums[0] + sums[1]) + (sums[2] + sums[3]);
	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		totals[m] = vec_across(vec_add, sums[m], VEC_LANES)[0];
	for (size_t m = 0, at = first * g->out_step + channel; m < n_rows; m++, at += g->out_step)
		finish_one(f, totals[m] + (f->bias ? f->bias[channel] : 0), at, channel);
}

static void dot(const struct xnnd_gemm *g)
{
	size_t first = 0;

	for (; first + 2 < g->n_rows; first += VEC_TILE_ROWS)
		for (size_t channel = g->first; channel < g->end; channel++)
			dot_tile(g, first, channel, VEC_TILE_ROWS);
	for (size_t channel = g->first; first < g->n_rows && channel < g->end; channel++)
		for (size_t row = first; row < g->n_rows; row++)
			dot_tile(g, row, channel, 1);
}

/* The first weight of @channel, and in *step the distance to its next. */
static const float *find_weights(const struct xnnd_gemm *g, enum xnnd_gemm_form form, size_t channel, size_t *step)
{
	size_t first = 0;

	if (form == XNND_GEMM_BY_CHANNEL) {
		first = channel;
		*step = 1;
	} else if (form == XNND_GEMM_BY_DEPTH) {
		*step = g->n_channels;
	} else {
		for (*step = panel_width(g->n_channels); first + *step <= channel;
		     *step = panel_width(g->n_channels - first))
			first += *step;
	}
	return g->weights + first * g->n_taps * g->depth + (channel - first);
}

static void mend_output(const struct xnnd_gemm *g, enum xnnd_gemm_form form, size_t row, size_t channel)
{
	const struct xnnd_finish *f = &g->finish;
	size_t at = row * g->out_step + channel, step;
	const float *weight = find_weights(g, form, channel, &step);
	float sum = f->bias ? f->bias[channel] : 0;

	for (size_t tap = 0; tap < g->n_taps; tap++) {
		const float *x = g->x + g->rows[row] + g->taps[tap];

		for (size_t k = 0; k < g->depth && !isnan(sum); k++, weight += step)
			if (*weight != 0 || !signbit(*weight))
				sum += x[k] * *weight;
	}
	finish_one(f, sum, at, channel);
}

static void mend(const struct xnnd_gemm *g, enum xnnd_gemm_form form)
{
	/* With all channels at hand, the first and the last tell whether a row is spoilt. */
	bool is_whole = g->first == 0 && g->end == g->n_channels;
	const float *out = g->finish.out;

	for (size_t row = 0; row < g->n_rows; row++, out += g->out_step) {
		if (is_whole && !isunordered(out[0], out[g->end - 1]))
			continue;
		for (size_t channel = g->first; channel < g->end; channel++)
			if (isnan(out[channel]))
				mend_output(g, form, row, channel);
	}
}

XNND_DEFINE_KERNELS(gemm) = { VEC_LANES, 24, panel_width, multiply, dot, blend, mend };
