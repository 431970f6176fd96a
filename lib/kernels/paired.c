#include "lib/kernels/paired.h"

#include "lib/kernels/vec-paired.h"

/* Besides a tile's sums, two rows of the panel and two terms of the input must fit the registers. */
#define ROWS XNND_PAIRED_TILE_ROWS
#define GATHERED_ROWS 4

/* Of the sum of a row's squares. Within these bounds, no sum or scale can leave the normal floats. */
#define MIN_ENERGY 0x1p-80f
#define MAX_ENERGY 0x1p100f
#define HUGE_ROW_SCALE 0x1p32f

enum row_kind {
	PAIRED,
	PLAIN,
	ZERO,
	N_KINDS
};

/* Gathered rows of one kind, so that no row's rounding depends on another. */
struct tile {
	size_t offsets[ROWS];		 /* in the output */
	float scales[ROWS];		 /* what the terms were divided by */
	float products[VEC_TURNS][ROWS]; /* the sums of -x0 x1 */
	enum row_kind kind;
	uint32_t n_rows;
	_Alignas(XNND_CACHE_LINE) float chunks[][ROWS][VEC_LANES];
};

struct gathered {
	size_t n_tiles;
	_Alignas(XNND_CACHE_LINE) char tiles[];
};

static size_t tile_bytes(size_t length)
{
	return XNND_ROUND_UP(sizeof(struct tile) + XNND_DIV_UP(length, VEC_CHUNK) * ROWS * sizeof(vec),
			     XNND_CACHE_LINE);
}

static size_t count_slices(size_t depth)
{
	return vec_balanced_of(1, depth).n_slices;
}

static size_t count_scratch(size_t n_rows, size_t depth)
{
	return sizeof(struct gathered) + (n_rows / ROWS + N_KINDS) * tile_bytes(vec_balanced_of(1, depth).slice_depth);
}

static size_t count_few_scratch(size_t n_rows, size_t depth)
{
	return n_rows * XNND_ROUND_UP(depth + VEC_LANES, VEC_LINE) * sizeof(float);
}

static struct vec_balanced tables_of(const struct xnnd_gemm *g)
{
	return vec_balanced_of(g->n_channels, g->n_taps * g->depth);
}

static bool is_balanced(const float *weights, size_t n_channels, size_t depth)
{
	return weights[vec_balanced_of(n_channels, depth).is_balanced] != 0;
}

/* Some terms of all rows. */
struct terms {
	const struct xnnd_gemm *g;
	const float *gains; /* of these terms */
	size_t first_tap, first_in_tap, length;
};

/* The sums of the squares and of the magnitudes of some rows, lane by lane. */
struct sizes {
	vec squares[GATHERED_ROWS], magnitudes[GATHERED_ROWS];
};

/* Copies rows @step apart, times their gains. Up to a vector more is written after each. */
VEC_INLINE struct sizes copy_rows(float *to, size_t step, const struct terms *t, size_t first, size_t rows)
{
	const struct xnnd_gemm *g = t->g;
	const float *x[GATHERED_ROWS], *gains = t->gains;
	const size_t length = t->length;
	bool is_at_border = vec_find_rows(x, g, first, rows);
	struct sizes sizes = { 0 };

	for (size_t tap = t->first_tap, skipped = t->first_in_tap, at = 0; at < length; tap++, skipped = 0) {
		ptrdiff_t from = g->taps[tap] + (ptrdiff_t)skipped;
		size_t end = XNND_MIN(at + g->depth - skipped, length);

		if (is_at_border)
			vec_aim_rows(x, g, first, rows, tap);
		for (; at + VEC_LANES <= end; at += VEC_LANES, from += VEC_LANES) {
			vec gain = vec_load(gains + at);

			VEC_UNROLL
			for (size_t m = 0; m < rows; m++) {
				vec term = vec_load(x[m] + from) * gain;

				vec_store(to + m * step + at, term);
				sizes.squares[m] += term * term;
				sizes.magnitudes[m] += vec_abs(term);
			}
		}
		VEC_UNROLL
		for (size_t m = 0; m < rows && at < end; m++) {
			vec term = vec_masked(vec_load(x[m] + from) * vec_load(gains + at), vec_first(end - at));

			vec_store(to + m * step + at, term);
			sizes.squares[m] += term * term;
			sizes.magnitudes[m] += vec_abs(term);
		}
		at = end;
	}
	return sizes;
}

struct gathering {
	struct terms terms;
	float least_terms;
	struct gathered *all;
	size_t tile_bytes;
	struct tile *open[N_KINDS];
};

/* Returns the tile that the next row of a @kind goes into, as its last. */
VEC_INLINE struct tile *add_row(struct gathering *job, enum row_kind kind)
{
	struct tile *tile = job->open[kind];

	if (!tile || tile->n_rows == ROWS) {
		tile = job->open[kind] = (struct tile *)(job->all->tiles + job->all->n_tiles++ * job->tile_bytes);
		tile->kind = kind;
		tile->n_rows = 0;
	}
	tile->n_rows++;
	return tile;
}

#define PARTNER(i, period) ((i) % (period) % 2 || (i) + 1 == VEC_LANES ? (i) : (i) + 1)
#define PLACE(i, period) ((i) < VEC_CHUNK ? (i) % (period) : -1)

VEC_INLINE void gather_rows(struct gathering *job, size_t first, size_t rows)
{
	const size_t length = job->terms.length;
	const ivec places = { VEC_EACH(PLACE, VEC_PERIOD) };
	_Alignas(vec) float copies[GATHERED_ROWS][VEC_MAX_SLICE + VEC_LANES];
	struct sizes sizes = copy_rows(copies[0], XNND_COUNT(copies[0]), &job->terms, first, rows);
	/* Lane m of these is of row m. A NaN fails every comparison. */
	vec energy = vec_sum_each(sizes.squares, rows), magnitude = vec_sum_each(sizes.magnitudes, rows);
	ivec pairs =
		(energy > MIN_ENERGY) & (energy < MAX_ENERGY) & (magnitude * magnitude >= job->least_terms * energy);
	ivec kinds = ~pairs & (PLAIN - (magnitude == 0));
	vec scale = vec_select(pairs, vec_rough_root(energy * (1 / (float)length)),
			       vec_select(energy < MAX_ENERGY, vec_splat(1), vec_splat(HUGE_ROW_SCALE)));
	vec inverse = (vec)(0x7f000000 - (ivec)scale), products[GATHERED_ROWS] = { 0 };
	struct tile *tiles[GATHERED_ROWS];
	size_t slots[GATHERED_ROWS], k = 0, chunk = 0;

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++) {
		tiles[m] = add_row(job, (enum row_kind)kinds[m]);
		slots[m] = tiles[m]->n_rows - 1;
		tiles[m]->offsets[slots[m]] = (first + m) * job->terms.g->out_step;
		tiles[m]->scales[slots[m]] = scale[m];
	}
	for (; k + VEC_CHUNK <= length; k += VEC_CHUNK, chunk++) {
		VEC_UNROLL
		for (size_t m = 0; m < rows; m++) {
			vec term = vec_load(copies[m] + k) * inverse[m];

			products[m] -= term * __builtin_shufflevector(term, term, VEC_EACH(PARTNER, VEC_PERIOD));
			vec_store(tiles[m]->chunks[chunk][slots[m]], term);
		}
	}
	VEC_UNROLL
	for (size_t m = 0; m < rows && k < length; m++)
		vec_store(tiles[m]->chunks[chunk][slots[m]], vec_load(copies[m] + k) * inverse[m]);
	VEC_UNROLL
	for (size_t turn = 0; turn < VEC_TURNS; turn++) {
		vec own[GATHERED_ROWS];

		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			own[m] = vec_masked(products[m], places == (int32_t)VEC_FIRST_PAIRED(turn));

		vec sums = vec_sum_each(own, rows);

		VEC_UNROLL
		for (size_t m = 0; m < rows; m++)
			tiles[m]->products[turn][slots[m]] = sums[m];
	}
}

/* Fills a tile with copies of its first row. */
static void fill_tile(struct tile *tile, size_t length)
{
	for (size_t m = tile->n_rows; m < ROWS; m++) {
		tile->offsets[m] = tile->offsets[0];
		tile->scales[m] = tile->scales[0];
		for (size_t turn = 0; turn < VEC_TURNS; turn++)
			tile->products[turn][m] = tile->products[turn][0];
		for (size_t chunk = 0; chunk * VEC_CHUNK < length; chunk++)
			vec_store(tile->chunks[chunk][m], vec_load(tile->chunks[chunk][0]));
	}
}

static void gather(const struct xnnd_gemm *g, size_t slice, void *scratch)
{
	const struct vec_balanced b = tables_of(g);
	size_t term = slice * b.slice_depth, first = 0;
	struct gathering job = {
		.terms = { g, g->weights + b.gains + term, term / g->depth, term % g->depth,
			   vec_slice_length(&b, slice) },
		.least_terms = g->weights[b.least_terms + slice],
		.all = scratch,
		.tile_bytes = tile_bytes(b.slice_depth),
	};

	job.all->n_tiles = 0;
	for (; first + GATHERED_ROWS <= g->n_rows; first += GATHERED_ROWS)
		gather_rows(&job, first, GATHERED_ROWS);
	for (; first < g->n_rows; first++)
		gather_rows(&job, first, 1);
	for (size_t kind = 0; kind < N_KINDS; kind++)
		if (job.open[kind])
			fill_tile(job.open[kind], job.terms.length);
}

/* A slice of some vectors of a panel. The pointers, also those of the finish, start at its first channel. */
struct panel {
	const float *weights, *scales, *products;
	size_t length, n_channels; /* the channels from its first to the product's last */
	struct xnnd_finish finish;
	const char *ahead; /* each tile fetches its share of the next panel */
	size_t ahead_step;
};

/* Takes two terms: as a pair for the vectors whose @turn it is, and plainly for the others. */
VEC_INLINE void add_two(vec (*sums)[VEC_TILE_VECTORS], size_t vectors, const float *x, const float *weights,
			size_t width, size_t turn)
{
	vec w0[VEC_TILE_VECTORS], w1[VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		w0[v] = vec_load_now(weights + v * VEC_LANES);
	VEC_UNROLL
	for (size_t v = 0; v < vectors; v++)
		w1[v] = vec_load_now(weights + width + v * VEC_LANES);
	VEC_UNROLL
	for (size_t m = 0; m < ROWS; m++) {
		vec x0 = vec_splat_now(x + m * VEC_LANES), x1 = vec_splat_now(x + m * VEC_LANES + 1);

		VEC_UNROLL
		for (size_t v = 0; v < vectors; v++)
			if (v % VEC_TURNS != turn)
				sums[m][v] = vec_accumulate(vec_accumulate(sums[m][v], x0, w0[v]), x1, w1[v]);
		VEC_UNROLL
		for (size_t v = turn; v < vectors; v += VEC_TURNS) {
			vec first = vec_add_now(x0, w1[v]), second = vec_add_now(x1, w0[v]);

			sums[m][v] = vec_accumulate(sums[m][v], first, second);
		}
	}
}

VEC_INLINE void add_one(vec (*sums)[VEC_TILE_VECTORS], size_t vectors, const float *x, const float *weights)
{
	const size_t rows = ROWS;

	VEC_FOR_TILE(m, v)
	sums[m][v] = vec_accumulate(sums[m][v], vec_splat(x[m * VEC_LANES]), vec_load(weights + v * VEC_LANES));
}

VEC_INLINE void add_chunk(vec (*sums)[VEC_TILE_VECTORS], size_t vectors, const float *x, const float *weights,
			  size_t width, bool pairs)
{
	VEC_UNROLL
	for (size_t k = 0; k < VEC_CHUNK; k++) {
		if (!pairs || k % VEC_PERIOD >= 2 * VEC_TURNS)
			add_one(sums, vectors, x + k, weights + k * width);
		else if (k % VEC_PERIOD % 2 == 0)
			add_two(sums, vectors, x + k, weights + k * width, width, k % VEC_PERIOD / 2);
	}
}

/* Takes the scales out of the sums. A row may come twice, so all residuals are read before anything is stored. */
VEC_INLINE void finish_tile(vec (*sums)[VEC_TILE_VECTORS], size_t rows, size_t vectors, const struct panel *p,
			    const size_t *offsets, const float *scales)
{
	const struct xnnd_finish *f = &p->finish;
	float *out = f->out;
	size_t at[ROWS];
	vec bias[1][VEC_TILE_VECTORS];

	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		at[m] = offsets[m];
	vec_start_tile(bias, 1, vectors, f->bias, 0);
	VEC_FOR_TILE(m, v)
	sums[m][v] = sums[m][v] * vec_load(p->scales + v * VEC_LANES) * scales[m] + bias[0][v];
	if (f->residual) {
		VEC_FOR_TILE(m, v)
		sums[m][v] += vec_load(f->residual + at[m] + v * VEC_LANES);
	}
	vec_activate_tile(sums, rows, vectors, f, 0);
	if (__builtin_expect(p->n_channels >= vectors * VEC_LANES, 1)) {
		VEC_FOR_TILE(m, v)
		vec_store(out + at[m] + v * VEC_LANES, sums[m][v]);
		return;
	}
	VEC_UNROLL
	for (size_t m = 0; m < rows; m++)
		vec_store_tile(sums + m, 1, vectors, out + at[m], 0, 1, p->n_channels);
}

VEC_INLINE void multiply_tile(struct panel *p, const struct tile *tile, enum row_kind kind, size_t vectors,
			      size_t width)
{
	const size_t rows = ROWS, length = kind == ZERO ? 0 : p->length, ahead_step = p->ahead_step;
	const float *weights = p->weights, *end = weights + vec_paired_length(length) * width, *x = tile->chunks[0][0];
	const char *ahead = p->ahead;
	vec sums[VEC_TILE_ROWS][VEC_TILE_VECTORS];

	if (kind == PAIRED) {
		VEC_FOR_TILE(m, v)
		sums[m][v] = tile->products[v % VEC_TURNS][m] - vec_load(p->products + v * VEC_LANES);
		for (; weights < end; weights += VEC_CHUNK * width, x += ROWS * VEC_LANES, ahead += ahead_step) {
			__builtin_prefetch(ahead, 0, 2);
			add_chunk(sums, vectors, x, weights, width, true);
		}
	} else {
		vec_start_tile(sums, rows, vectors, NULL, 0);
		for (; weights < end; weights += VEC_CHUNK * width, x += ROWS * VEC_LANES, ahead += ahead_step) {
			__builtin_prefetch(ahead, 0, 2);
			add_chunk(sums, vectors, x, weights, width, false);
		}
	}
	for (size_t k = 0; k < length % VEC_CHUNK; k++)
		add_one(sums, vectors, x + k, weights + k * width);
	p->ahead = ahead;
	finish_tile(sums, rows, vectors, p, tile->offsets, tile->scales);
}

typedef void tile_fn(struct panel *p, const struct tile *tile, enum row_kind kind);

/* Each tile is a function, so that no constant of the finish takes a register from the sums. */
#define TILE(vectors, of) \
	static void multiply_##vectors##_of_##of(struct panel *p, const struct tile *tile, enum row_kind kind) \
	{ \
		multiply_tile(p, tile, kind, vectors, (size_t)(of) * VEC_LANES); \
	}
TILE(1, 1)
TILE(2, 2)
#if VEC_PANEL_VECTORS == 4
TILE(3, 3)
TILE(4, 4)
static tile_fn *const tile_fns[] = { multiply_1_of_1, multiply_2_of_2, multiply_3_of_3, multiply_4_of_4 };
#else
TILE(2, 3)
TILE(1, 3)
/* A panel of three vectors is taken in two parts. */
static tile_fn *const tile_fns[] = { multiply_1_of_1, multiply_2_of_2, multiply_2_of_3, multiply_1_of_3 };
#endif

static struct panel panel_at(const struct xnnd_gemm *g, const struct vec_balanced *b, size_t channel)
{
	struct panel p = { .scales = g->weights + b->scales + channel,
			   .n_channels = g->n_channels - channel,
			   .finish = g->finish };

	p.finish.bias = p.finish.bias ? p.finish.bias + channel : NULL;
	p.finish.slope = p.finish.slope ? p.finish.slope + channel : NULL;
	p.finish.residual = p.finish.residual ? p.finish.residual + channel : NULL;
	p.finish.out += channel;
	return p;
}

static void activate_stored(const struct xnnd_gemm *g)
{
	if (g->finish.activation >= XNND_ACTIVATE_SILU)
		vec_activate_stored(g->finish.activation, g->finish.out + g->first, g->out_step, g->n_rows,
				    g->end - g->first);
}

/* Computes the panel that starts at @channel, from @skipped channels on, and as many as a tile takes. */
static void multiply_panel(const struct xnnd_gemm *g, const struct vec_balanced *b, size_t slice,
			   const struct gathered *all, size_t channel, size_t skipped)
{
	const size_t width = vec_panel_width(g->n_channels - channel), term = slice * b->slice_depth;
	const size_t step = tile_bytes(b->slice_depth);
	tile_fn *run_tile = tile_fns[width / VEC_LANES - 1 + (skipped > 0)];
	struct panel p = panel_at(g, b, channel + skipped);
	bool is_last = slice + 1 == b->n_slices, is_plain = false;

	p.length = vec_slice_length(b, slice);
	p.weights = g->weights + channel * b->depth + term * width + skipped;
	p.products = g->weights + b->products + slice * b->n_channels + channel + skipped;
	if (slice) {
		p.finish.bias = NULL;
		p.finish.residual = p.finish.out;
	}
	if (!is_last)
		p.finish.activation = XNND_ACTIVATE_NONE;
	/* After the last panel comes the first of the next slice. */
	if (channel + width < g->n_channels)
		p.ahead = (const char *)(p.weights + width * b->depth);
	else
		p.ahead = (const char *)(g->weights + (is_last ? 0 : term + p.length) * vec_panel_width(g->n_channels));
	if (g->prefetch)
		p.ahead_step = XNND_MIN(XNND_DIV_UP(VEC_CHUNK * width * sizeof(float), all->n_tiles), XNND_CACHE_LINE);
	for (size_t i = 0; i < width - skipped; i += VEC_LANES)
		is_plain |= vec_any(~vec_is_number(vec_load(p.products + i)));
	for (size_t i = 0; i < all->n_tiles; i++) {
		const struct tile *tile = (const struct tile *)(all->tiles + i * step);

		if (tile->kind != ZERO || !slice || is_last)
			run_tile(&p, tile, tile->kind == PAIRED && is_plain ? PLAIN : tile->kind);
	}
}

static void multiply(const struct xnnd_gemm *g, size_t slice, void *scratch)
{
	const struct vec_balanced b = tables_of(g);

	for (size_t channel = g->first, width; channel < g->end; channel += width) {
		width = vec_panel_width(g->n_channels - channel);
		for (size_t skipped = 0; skipped < width; skipped += VEC_PANEL_VECTORS * VEC_LANES)
			multiply_panel(g, &b, slice, scratch, channel, skipped);
	}
	if (slice + 1 == b.n_slices)
		activate_stored(g);
}

static void multiply_few(const struct xnnd_gemm *g, void *scratch, void (*plain)(const struct xnnd_gemm *gemm))
{
	const struct vec_balanced b = tables_of(g);
	const size_t step = count_few_scratch(1, b.depth) / sizeof(float);
	const struct terms terms = { g, g->weights + b.gains, 0, 0, b.depth };
	ptrdiff_t rows[XNND_PAIRED_MIN_ROWS];
	float scales[XNND_PAIRED_MIN_ROWS];

	for (size_t m = 0; m < g->n_rows; m++) {
		float *row = (float *)scratch + m * step;
		struct sizes sizes = copy_rows(row, step, &terms, m, 1);

		rows[m] = (ptrdiff_t)(m * step);
		scales[m] = vec_any(~(sizes.squares[0] < MAX_ENERGY)) ? HUGE_ROW_SCALE : 1;
		for (size_t k = 0; k < b.depth && scales[m] != 1; k++)
			row[k] /= HUGE_ROW_SCALE;
	}
	plain(&(struct xnnd_gemm){ .x = scratch,
				   .rows = rows,
				   .taps = (const ptrdiff_t[]){ 0 },
				   .n_rows = g->n_rows,
				   .n_taps = 1,
				   .depth = b.depth,
				   .weights = g->weights,
				   .n_channels = g->n_channels,
				   .first = g->first,
				   .end = g->end,
				   .out_step = g->out_step,
				   .prefetch = g->prefetch,
				   .finish.out = g->finish.out });
	for (size_t channel = g->first; channel < g->end; channel += VEC_LANES) {
		const struct panel p = panel_at(g, &b, channel);

		for (size_t m = 0, offset = 0; m < g->n_rows; m++, offset += g->out_step) {
			vec sums[1][VEC_TILE_VECTORS];

			sums[0][0] = vec_load_filled(p.finish.out + offset, p.n_channels, (vec){ 0 });
			finish_tile(sums, 1, 1, &p, &offset, &scales[m]);
		}
	}
	activate_stored(g);
}

XNND_DEFINE_KERNELS(paired) = { count_slices, count_scratch, count_few_scratch, is_balanced,
				gather,	      multiply,	     multiply_few };
