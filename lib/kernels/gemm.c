#include "lib/kernels/gemm.h"

#include "lib/kernels/vec-gemm.h"

#define ROWS_FOR(vectors) ((vectors) == 1 ? 8 : (vectors) == 3 && VEC_REGISTERS == 16 ? 4 : 6)
/* With fewer sums than this, each would wait for its own last multiply-add. */
#define CHAINS 8
#define UNROLLED 4

struct panel {
	const float *weights;
	size_t channel, end; /* it may be several panels of one width */
	const char *ahead;   /* each tile fetches its share of the next panel */
	size_t ahead_step;
};

VEC_INLINE void add_products(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const float *const *x,
			     ptrdiff_t k, const float *weights)
{
	vec row[VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		row[v] = vec_load_now(weights + v * VEC_LANES);
	VEC_UNROLL
	for (size_t m = 0; m < rows; m++) {
		vec input = vec_splat_now(x[m] + k);

		VEC_UNROLL
		for (size_t v = 0; v < vectors; v++)
			sums[m][v] = vec_accumulate(sums[m][v], input, row[v]);
	}
}

/* Any tile: it may hang over the last row or the last channel, or have few sums. */
VEC_INLINE void multiply_tile(const struct xnnd_gemm *g, struct panel *panel, size_t first, size_t rows, size_t vectors)
{
	const size_t sets = XNND_MIN(XNND_MAX(CHAINS / (rows * vectors), 1), 4), width = vectors * VEC_LANES;
	size_t n_rows = XNND_MIN(g->n_rows - first, rows), ahead_step = panel->ahead_step;
	const float *x[VEC_TILE_ROWS], *weights = panel->weights;
	const char *ahead = panel->ahead;
	vec sums[4][VEC_TILE_ROWS][VEC_TILE_VECTORS];
	bool is_at_border = vec_find_rows(x, g, first, rows);

	VEC_UNROLL
	for (size_t set = 0; set < sets; set++)
		vec_start_tile(sums[set], rows, vectors, set ? NULL : g->finish.bias, panel->channel);
	for (size_t tap = 0; tap < g->n_taps; tap++) {
		ptrdiff_t k = g->taps[tap], end = k + (ptrdiff_t)g->depth;

		if (__builtin_expect(is_at_border, 0) && !vec_aim_rows(x, g, first, rows, tap)) {
			weights += g->depth * width;
			continue;
		}
		for (; sets > 1 && k + (ptrdiff_t)sets <= end; k += (ptrdiff_t)sets, weights += sets * width) {
			VEC_UNROLL
			for (size_t set = 0; set < sets; set++)
				add_products(sums[set], rows, vectors, x, k + (ptrdiff_t)set, weights + set * width);
		}
		for (; k < end; k++, weights += width) {
			if (sets == 1 && vectors >= VEC_PANEL_VECTORS) {
				__builtin_prefetch(ahead, 0, 2);
				ahead += ahead_step;
			}
			add_products(sums[0], rows, vectors, x, k, weights);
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

/* The @depth is a multiple of @unrolled. */
VEC_INLINE void add_tap(vec (*sums)[VEC_TILE_VECTORS], size_t vectors, const float *const *x, ptrdiff_t k, size_t depth,
			size_t unrolled, const float **weights, struct panel *panel)
{
	const size_t rows = ROWS_FOR(vectors), width = vectors * VEC_LANES;
	const ptrdiff_t end = k + (ptrdiff_t)depth;

	do {
		__builtin_prefetch(panel->ahead, 0, 2);
		panel->ahead += unrolled * panel->ahead_step;
		VEC_UNROLL
		for (size_t i = 0; i < unrolled; i++)
			add_products(sums, rows, vectors, x, k + (ptrdiff_t)i, *weights + i * width);
		*weights += unrolled * width;
		k += (ptrdiff_t)unrolled;
		/* Hides the index from GCC, which would otherwise step a pointer for each row. */
		__asm__("" : "+r"(k));
	} while (k < end);
}

/*
 * The first @n_rows, which fill their tiles and are most of the work. A shallow tile takes only a hundred cycles, so
 * nothing is asked here that can be known beforehand. A product @is_simple if it has one tap, whole vectors, and
 * at most a clamp.
 */
VEC_INLINE void multiply_whole(const struct xnnd_gemm *g, struct panel *shared, size_t n_rows, size_t vectors,
			       size_t unrolled, bool is_simple)
{
	const size_t rows = ROWS_FOR(vectors), width = vectors * VEC_LANES, depth = g->depth, step = g->out_step;
	const struct xnnd_finish *f = &g->finish;
	struct panel panel = *shared;

	for (size_t first = 0; first < n_rows; first += rows) {
		const float *x[VEC_TILE_ROWS], *weights = panel.weights;
		uint64_t outside = 0;

		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			x[m] = g->x + g->rows[first + m];
		for (size_t m = 0; !is_simple && g->outside && m < rows; m++)
			outside |= g->outside[first + m];
		for (size_t channel = panel.channel; channel < panel.end; channel += width) {
			vec sums[VEC_TILE_ROWS][VEC_TILE_VECTORS];
			size_t tap = 0, offset = first * step + channel;

			vec_start_tile(sums, rows, vectors, f->bias, channel);
			do {
				if (outside && !vec_aim_rows(x, g, first, rows, tap))
					weights += depth * width;
				else
					add_tap(sums, vectors, x, g->taps[tap], depth, unrolled, &weights, &panel);
			} while (!is_simple && ++tap < g->n_taps);
			if (f->residual)
				vec_add_rows(sums, rows, vectors, f->residual + offset, step);
			if (f->activation == XNND_ACTIVATE_CLAMP)
				vec_clamp_tile(sums, rows, vectors, f);
			else if (!is_simple)
				vec_activate_tile(sums, rows, vectors, f, channel);
			if (is_simple || channel + width <= g->n_channels)
				vec_store_rows(sums, rows, vectors, f->out + offset, step);
			else
				vec_store_tile(sums, rows, vectors, f->out + offset, step, rows,
					       g->n_channels - channel);
		}
	}
	shared->ahead = panel.ahead;
}

/* The rows from @first on, of one panel. */
VEC_INLINE void multiply_rest(const struct xnnd_gemm *g, struct panel *panel, size_t first, size_t vectors)
{
	const size_t rows = ROWS_FOR(vectors), half = rows / 2;

	while (first < g->n_rows) {
		size_t left = g->n_rows - first;

		if (rows == 6 && (left == 4 || left == 8)) {
			multiply_tile(g, panel, first, 4, vectors);
			first += 4;
		} else if (left > half) {
			multiply_tile(g, panel, first, rows, vectors);
			first += rows;
		} else if (left > 1) {
			multiply_tile(g, panel, first, half, vectors);
			first += half;
		} else {
			multiply_tile(g, panel, first++, 1, vectors);
		}
	}
}

typedef void panel_fn(const struct xnnd_gemm *g, struct panel *panel, size_t row);

/* Separate functions, so that the constants of one take no registers from the sums of another. */
#define PANEL(vectors) \
	static void multiply_simple_##vectors(const struct xnnd_gemm *g, struct panel *panel, size_t n_rows) \
	{ \
		multiply_whole(g, panel, n_rows, vectors, UNROLLED, true); \
	} \
	static void multiply_unrolled_##vectors(const struct xnnd_gemm *g, struct panel *panel, size_t n_rows) \
	{ \
		multiply_whole(g, panel, n_rows, vectors, UNROLLED, false); \
	} \
	static void multiply_odd_##vectors(const struct xnnd_gemm *g, struct panel *panel, size_t n_rows) \
	{ \
		multiply_whole(g, panel, n_rows, vectors, 1, false); \
	} \
	static void multiply_rest_##vectors(const struct xnnd_gemm *g, struct panel *panel, size_t first) \
	{ \
		multiply_rest(g, panel, first, vectors); \
	}
#define PANEL_FNS(vectors) \
	{ multiply_simple_##vectors, multiply_unrolled_##vectors, multiply_odd_##vectors, multiply_rest_##vectors }
PANEL(1)
PANEL(2)
PANEL(3)
#if VEC_PANEL_VECTORS == 4
PANEL(4)
#endif

static const struct panel_fns {
	panel_fn *simple, *unrolled, *odd, *rest;
} panel_fns[] = { PANEL_FNS(1), PANEL_FNS(2), PANEL_FNS(3),
#if VEC_PANEL_VECTORS == 4
		  PANEL_FNS(4)
#endif
};

static void multiply_panels(const struct xnnd_gemm *g, struct panel *panel, size_t width)
{
	const struct panel_fns *fns = &panel_fns[width / VEC_LANES - 1];
	const enum xnnd_activation activation = g->finish.activation;
	size_t rows = ROWS_FOR(width / VEC_LANES), n_whole = g->n_rows / rows * rows;

	/* Eight rows end better as two tiles of four. */
	if (rows == 6 && g->n_rows % 6 == 2 && n_whole)
		n_whole -= 6;
	if (!g->depth || !g->n_taps || panel->ahead_step * UNROLLED > XNND_CACHE_LINE)
		n_whole = 0;
	if (n_whole) {
		bool is_simple = g->n_taps == 1 && !g->outside && panel->end <= g->n_channels &&
				 (activation <= XNND_ACTIVATE_CLAMP || activation >= XNND_ACTIVATE_SILU);

		(g->depth % UNROLLED ? fns->odd : is_simple ? fns->simple : fns->unrolled)(g, panel, n_whole);
		if (activation >= XNND_ACTIVATE_SILU)
			vec_activate_stored(activation, g->finish.out + panel->channel, g->out_step, n_whole,
					    XNND_MIN(panel->end, g->n_channels) - panel->channel);
	}
	for (; n_whole < g->n_rows && panel->channel < panel->end; panel->channel += width) {
		fns->rest(g, panel, n_whole);
		panel->weights += width * g->n_taps * g->depth;
	}
}

/* For one row of one tap: takes whole panels from each of XNND_STREAMS parts. Returns the first channel that is left.
 */
static __attribute__((noinline)) size_t multiply_streams(const struct xnnd_gemm *g)
{
	const size_t width = VEC_PANEL_VECTORS * (size_t)VEC_LANES;
	/* The last whole panel may be widened by what follows it. */
	size_t n_whole = (g->end - g->first) / width - (g->end % width != 0 && g->end - g->first >= width);
	size_t part = n_whole / XNND_STREAMS * width;
	const float *x = g->x + g->rows[0] + g->taps[0];

	for (size_t first = g->first; first < g->first + part; first += width) {
		const float *weights = g->weights + first * g->depth;
		vec sums[XNND_STREAMS][1][VEC_TILE_VECTORS];

		VEC_UNROLL
		for (size_t i = 0; i < XNND_STREAMS; i++)
			vec_start_tile(sums[i], 1, VEC_PANEL_VECTORS, g->finish.bias, first + i * part);
		for (size_t k = 0; k < g->depth; k++, weights += width) {
			VEC_UNROLL
			for (size_t i = 0; i < XNND_STREAMS; i++)
				add_products(sums[i], 1, VEC_PANEL_VECTORS, &x, (ptrdiff_t)k,
					     weights + i * part * g->depth);
		}
		VEC_UNROLL
		for (size_t i = 0; i < XNND_STREAMS; i++)
			vec_finish_tile(sums[i], 1, VEC_PANEL_VECTORS, &g->finish, first + i * part, 0, 1,
					first + i * part, width);
	}
	return g->first + XNND_STREAMS * part;
}

static void multiply(const struct xnnd_gemm *g)
{
	bool streams = g->n_rows == 1 && g->n_taps == 1 && g->prefetch && !g->outside;
	size_t first = streams ? multiply_streams(g) : g->first, total_depth = g->n_taps * g->depth;
	size_t ahead_step =
		g->prefetch ? VEC_PANEL_VECTORS * sizeof(vec) / XNND_DIV_UP(g->n_rows, ROWS_FOR(VEC_PANEL_VECTORS)) : 0;

	for (size_t channel = first, end; channel < g->end; channel = end) {
		size_t width = vec_panel_width(g->n_channels - channel);

		/* Weights that are near at hand all pass by each tile of rows, which writes its output in one run. */
		end = channel + width;
		while (!g->prefetch && end + width <= g->end && vec_panel_width(g->n_channels - end) == width)
			end += width;

		struct panel panel = { g->weights + channel * total_depth, channel, end, (const char *)g->weights, 0 };

		if (ahead_step && channel + 2 * width <= g->n_channels) {
			panel.ahead = (const char *)(panel.weights + width * total_depth);
			panel.ahead_step = ahead_step;
		}
		multiply_panels(g, &panel, width);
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

VEC_INLINE void add_dots(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const float *const *x, ptrdiff_t k,
			 const float *const *weights, size_t at, ivec mask)
{
	vec inputs[VEC_TILE_ROWS];

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		inputs[m] = vec_masked(vec_load(x[m] + k), mask);
	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++) {
		vec weight = vec_masked(vec_load(weights[v] + at), mask);

		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			sums[m][v] = vec_accumulate(sums[m][v], inputs[m], weight);
	}
}

/* Each of @vectors channels has a vector of sums for each row. */
VEC_INLINE void dot_tile(const struct xnnd_gemm *g, size_t first, size_t channel, size_t rows, size_t vectors)
{
	const size_t depth = g->depth, whole = depth / VEC_LANES * VEC_LANES;
	const size_t n_channels = XNND_MIN(g->end - channel, vectors);
	const float *x[VEC_TILE_ROWS], *weights[VEC_TILE_VECTORS];
	vec sums[VEC_TILE_ROWS][VEC_TILE_VECTORS], tile[VEC_TILE_ROWS][VEC_TILE_VECTORS];
	bool is_at_border = vec_find_rows(x, g, first, rows);

	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		weights[v] = g->weights + (channel + XNND_MIN(v, n_channels - 1)) * g->n_taps * depth;
	vec_start_tile(sums, rows, vectors, NULL, 0);
	for (size_t tap = 0, at = 0; tap < g->n_taps; tap++, at += depth) {
		ptrdiff_t offset = g->taps[tap];

		if (is_at_border && !vec_aim_rows(x, g, first, rows, tap))
			continue;
		for (size_t k = 0; k < whole; k += VEC_LANES)
			add_dots(sums, rows, vectors, x, offset + (ptrdiff_t)k, weights, at + k, ~(ivec){ 0 });
		if (whole < depth)
			add_dots(sums, rows, vectors, x, offset + (ptrdiff_t)whole, weights, at + whole,
				 vec_first(depth - whole));
	}
	vec_start_tile(tile, rows, 1, g->finish.bias, channel);
	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		tile[m][0] += vec_sum_each(sums[m], vectors);
	vec_finish_tile(tile, rows, 1, &g->finish, first * g->out_step + channel, g->out_step,
			XNND_MIN(g->n_rows - first, rows), channel, n_channels);
}

static void dot(const struct xnnd_gemm *g)
{
	const size_t rows = VEC_REGISTERS == 32 ? 6 : 3;
	size_t first = 0;

	for (; g->end - g->first == 1 && first + 2 < g->n_rows; first += VEC_TILE_ROWS)
		dot_tile(g, first, g->first, VEC_TILE_ROWS, 1);
	for (; first + 2 < g->n_rows; first += rows) {
		for (size_t channel = g->first; channel < g->end; channel += 4) {
			if (g->end - channel > 2)
				dot_tile(g, first, channel, rows, 4);
			else
				dot_tile(g, first, channel, rows, 2);
		}
	}
	for (size_t channel = g->first; first < g->n_rows && channel < g->end; channel += 4)
		for (size_t row = first; row < g->n_rows; row++)
			dot_tile(g, row, channel, 1, 4);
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
		for (*step = vec_panel_width(g->n_channels); first + *step <= channel;
		     *step = vec_panel_width(g->n_channels - first))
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

	vec tile[1][VEC_TILE_VECTORS] = { { vec_splat(sum) } };

	vec_finish_tile(tile, 1, 1, f, at, 0, 1, channel, 1);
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

XNND_DEFINE_KERNELS(gemm) = { VEC_LANES, 24, vec_panel_width, multiply, dot, blend, mend };
