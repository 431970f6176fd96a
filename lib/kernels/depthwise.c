/*
 * depthwise.c: a tile is some neighbouring pixels of one row, or of two where the registers allow it. Each input is
 * loaded once for all of them that use it. Where the registers allow no two such rows, a 3 × 3 kernel
 * walks along them instead.
 */
#include "lib/kernels/depthwise.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"

#define PIXELS 8 /* with fewer sums, each would wait for its own last multiply-add */
#define ROWS (VEC_REGISTERS / 16)
#define MAX_SLIDING 7
#define MAX_WALK 32 /* pixels: the next channels are in the same cache lines, which must still be near */

/* A job, or some evenly spaced columns of one. */
struct part {
	struct xnnd_depthwise job;
	ptrdiff_t pixel_step, in_row_step, out_row_step;
};

/* Which rows of a tile read an input row. */
enum readers {
	UPPER,
	BOTH,
	LOWER,
	N_READERS
};

/* The input rows that have the same readers. */
struct stretch {
	ptrdiff_t n_rows;
	ptrdiff_t x, weights; /* offsets of the first; of two rows' weights, the upper one's */
};

/* The output rows that share their tiles. */
struct strip {
	struct stretch stretches[N_READERS];
	size_t offset; /* in the output */
	bool has_lower;
};

typedef vec tile_sums[PIXELS][VEC_TILE_VECTORS];

/* Where a tile reads one row of the input, and how. */
struct place {
	const float *x, *weights;
	ptrdiff_t n_channels, pixel_step, column; /* the input column of the first pixel's first tap */
	size_t width;
	ptrdiff_t lower_weights; /* from the upper row's */
	bool at_edge;		 /* columns may be outside the image */
};

/* For a kernel of @size and @stride without dilation, into @n_rows rows of sums. */
VEC_INLINE void slide(tile_sums *sums, int n_rows, struct place p, int size, int stride)
{
	vec taps[2][MAX_SLIDING];
	ptrdiff_t at = p.column * p.pixel_step;

	VEC_UNROLL
	for (int row = 0; row < n_rows; row++) {
		VEC_UNROLL
		for (int k = 0; k < size; k++)
			taps[row][k] = vec_load(p.weights + row * p.lower_weights + k * p.n_channels);
	}
	VEC_UNROLL
	for (int j = 0; j < (PIXELS - 1) * stride + size; j++, at += p.pixel_step) {
		__asm__("" : "+r"(at)); /* or the compiler keeps every column's offset, on the stack */
		if (p.at_edge && (size_t)(p.column + j) >= p.width)
			continue;

		vec input = vec_load(p.x + at);

		VEC_UNROLL
		for (int k = 0; k < size; k++) {
			int m = (j - k) / stride;

			VEC_UNROLL
			for (int row = 0; row < n_rows; row++)
				if (j >= k && (j - k) % stride == 0 && m < PIXELS)
					sums[row][m][0] = vec_accumulate(sums[row][m][0], input, taps[row][k]);
		}
	}
}

/* For any other kernel. */
VEC_INLINE void gather(tile_sums *sums, int n_rows, struct place p, const struct xnnd_depthwise *d)
{
	for (ptrdiff_t k = 0; k < d->size[1]; k++, p.column += d->dilation[1], p.weights += p.n_channels) {
		vec taps[2] = { vec_load(p.weights), vec_load(p.weights + (n_rows - 1) * p.lower_weights) };
		ptrdiff_t column = p.column, at = column * p.pixel_step;

		VEC_UNROLL
		for (int m = 0; m < PIXELS; m++, column += d->stride[1], at += d->stride[1] * p.pixel_step) {
			if (p.at_edge && (size_t)column >= p.width)
				continue;

			vec input = vec_load(p.x + at);

			VEC_UNROLL
			for (int row = 0; row < n_rows; row++)
				sums[row][m][0] = vec_accumulate(sums[row][m][0], input, taps[row]);
		}
	}
}

VEC_INLINE void convolve_tile(const struct part *part, const struct strip *s, ptrdiff_t pixel, int size, int stride,
			      bool at_edge)
{
	const struct xnnd_depthwise *d = &part->job;
	const ptrdiff_t n_channels = d->n_channels, x_step = d->dilation[0] * part->in_row_step;
	const ptrdiff_t weights_step = d->size[1] * n_channels;
	const size_t n_pixels = at_edge ? (size_t)XNND_MIN(d->out_width - pixel, PIXELS) : PIXELS;
	struct place p = { .n_channels = n_channels,
			   .pixel_step = part->pixel_step,
			   .column = pixel * d->stride[1] - d->before[1],
			   .width = (size_t)d->in[1],
			   .lower_weights = -d->stride[0] * weights_step,
			   .at_edge = at_edge };

	for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		tile_sums sums[ROWS];

		VEC_UNROLL
		for (int row = 0; row < ROWS; row++)
			vec_start_tile(sums[row], PIXELS, 1, d->finish.bias, (size_t)channel);
		VEC_UNROLL
		for (int readers = UPPER; readers < (ROWS > 1 ? N_READERS : BOTH); readers++) {
			const struct stretch *stretch = &s->stretches[readers];

			p.x = d->x + stretch->x + channel;
			p.weights = d->weights + stretch->weights + channel;
			for (ptrdiff_t n = stretch->n_rows; n > 0; n--, p.x += x_step, p.weights += weights_step) {
				if (size)
					slide(sums + (readers == LOWER), 1 + (readers == BOTH), p, size, stride);
				else
					gather(sums + (readers == LOWER), 1 + (readers == BOTH), p, d);
			}
		}
		VEC_UNROLL
		for (int row = 0; row < ROWS; row++)
			if (row == 0 || s->has_lower)
				vec_finish_tile(
					sums[row], PIXELS, 1, &d->finish,
					s->offset + (size_t)(row * part->out_row_step + pixel * p.pixel_step + channel),
					(size_t)p.pixel_step, n_pixels, (size_t)channel,
					(size_t)(n_channels - channel));
	}
}

VEC_INLINE void convolve_strip(const struct part *part, const struct strip *s, int size, int stride)
{
	const struct xnnd_depthwise *d = &part->job;
	const ptrdiff_t reach = (PIXELS - 1) * d->stride[1] + (d->size[1] - 1) * d->dilation[1];

	for (ptrdiff_t pixel = 0; pixel < d->out_width; pixel += PIXELS) {
		ptrdiff_t column = pixel * d->stride[1] - d->before[1];

		if (column < 0 || column + reach >= d->in[1] || pixel + PIXELS > d->out_width)
			convolve_tile(part, s, pixel, size, stride, true);
		else
			convolve_tile(part, s, pixel, size, stride, false);
	}
}

typedef void strip_fn(const struct part *part, const struct strip *s);

#define STRIP(name, size, stride) \
	static void name(const struct part *restrict part, const struct strip *restrict s) \
	{ \
		convolve_strip(part, s, size, stride); \
	}
STRIP(strip_any, 0, 0)
STRIP(strip_3, 3, 1)
STRIP(strip_3_by_2, 3, 2)
STRIP(strip_5, 5, 1)
STRIP(strip_5_by_2, 5, 2)
STRIP(strip_7, 7, 1)

static strip_fn *choose_strip(const struct xnnd_depthwise *d)
{
	static strip_fn *const sliding[MAX_SLIDING + 1][2] = {
		[3] = { strip_3, strip_3_by_2 },
		[5] = { strip_5, strip_5_by_2 },
		[7] = { strip_7 },
	};
	bool slides = d->dilation[1] == 1 && d->stride[1] <= 2 && d->size[1] <= MAX_SLIDING;
	strip_fn *fn = slides ? sliding[d->size[1]][d->stride[1] - 1] : NULL;

	return fn ? fn : strip_any;
}

/* Of the kernel's rows from @low up to @high, those that meet the image for output row @row. */
static struct stretch find_stretch(const struct part *part, ptrdiff_t row, ptrdiff_t low, ptrdiff_t high)
{
	const struct xnnd_depthwise *d = &part->job;
	ptrdiff_t top = row * d->stride[0] - d->before[0];

	while (low < high && top + low * d->dilation[0] < 0)
		low++;
	while (low < high && top + (high - 1) * d->dilation[0] >= d->in[0])
		high--;
	if (low == high)
		return (struct stretch){ 0 };
	return (struct stretch){ high - low, (top + low * d->dilation[0]) * part->in_row_step,
				 low * d->size[1] * d->n_channels };
}

/* Returns how many rows it has computed. */
static ptrdiff_t convolve_tiles(const struct part *part, strip_fn *run_strip, ptrdiff_t row, ptrdiff_t end)
{
	const struct xnnd_depthwise *d = &part->job;
	const ptrdiff_t size = d->size[0], n_shared = d->dilation[0] == 1 ? XNND_MAX(size - d->stride[0], 0) : 0;
	struct strip s = { .offset = (size_t)(row * part->out_row_step), .has_lower = ROWS > 1 && row + 1 < end };

	s.stretches[UPPER] = find_stretch(part, row, 0, s.has_lower ? size - n_shared : size);
	if (s.has_lower) {
		s.stretches[BOTH] = find_stretch(part, row, size - n_shared, size);
		s.stretches[LOWER] = find_stretch(part, row + 1, n_shared, size);
	}
	run_strip(part, &s);
	return 1 + s.has_lower;
}

/* A 3 × 3 kernel on its way along two rows, with one vector of channels. It all fits 16 registers. */
struct walker {
	vec weights[3][3];
	vec sums[3][2]; /* by the kernel's column that they need next, and by row */
	const float *x[4], *bias;
	ptrdiff_t at, step; /* in each of x */
};

/* Starts the sums of a new pixel, and adds the next input column to those from @first_tap up to @last_tap. */
VEC_INLINE void advance(struct walker *w, int first_tap, int last_tap, bool is_inside)
{
	VEC_UNROLL
	for (int row = 0; row < 2; row++) {
		w->sums[2][row] = w->sums[1][row];
		w->sums[1][row] = w->sums[0][row];
		__asm__("" : "+r"(w->bias)); /* there is no register to keep it in */
		w->sums[0][row] = vec_load(w->bias);
	}
	VEC_UNROLL
	for (int i = 0; i < 4; i++) {
		if (!is_inside)
			break;

		vec input = vec_load(w->x[i] + w->at);

		VEC_UNROLL
		for (int k = last_tap; k >= first_tap; k--) {
			if (i < 3)
				w->sums[k][0] = vec_accumulate(w->sums[k][0], input, w->weights[i][k]);
			if (i > 0)
				w->sums[k][1] = vec_accumulate(w->sums[k][1], input, w->weights[i - 1][k]);
		}
	}
	w->at += w->step;
}

/* The @bounds are volatile for want of registers. */
VEC_INLINE void store_pixels(const struct walker *w, float *out, ptrdiff_t row_step, enum xnnd_activation activation,
			     const volatile vec *bounds)
{
	VEC_UNROLL
	for (int row = 0; row < 2; row++) {
		vec sum = w->sums[2][row];

		if (activation == XNND_ACTIVATE_CLAMP) {
			sum = vec_max(bounds[0], sum);
			sum = vec_min(bounds[1], sum);
		} else if (activation == XNND_ACTIVATE_HARD_SWISH) {
			sum = vec_hard_swish(sum);
		}
		vec_store(out + row * row_step, sum);
	}
}

/* The pixels from @first up to @end of @row and the next. Only the first and the last column may be padding. */
VEC_INLINE void walk(const struct part *part, ptrdiff_t row, ptrdiff_t first, ptrdiff_t end,
		     enum xnnd_activation activation)
{
	static const float no_bias[VEC_LANES];
	const struct xnnd_depthwise *d = &part->job;
	const volatile vec bounds[] = { vec_splat(d->finish.min), vec_splat(d->finish.max) };
	const ptrdiff_t row_step = part->out_row_step;
	struct walker w = { .step = part->pixel_step };

	VEC_UNROLL
	for (int i = 0; i < 4; i++)
		w.x[i] = d->x + (row - d->before[0] + i) * part->in_row_step;
	for (ptrdiff_t next = 0; next < d->n_channels; next += VEC_LANES) {
		ptrdiff_t channel = XNND_MIN(next, d->n_channels - VEC_LANES); /* the last vector may overlap */
		ptrdiff_t left = end - first - 1;
		float *out = d->finish.out + row * row_step + first * w.step + channel;

		VEC_UNROLL
		for (int i = 0; i < 9; i++)
			w.weights[i / 3][i % 3] = vec_load(d->weights + i * d->n_channels + channel);
		w.bias = d->finish.bias ? d->finish.bias + channel : no_bias;
		w.at = (first - d->before[1]) * w.step + channel;
		advance(&w, 0, 0, first >= d->before[1]);
		advance(&w, 0, 1, true);
		for (; left >= 3; left -= 3) { /* after three, the sums are back in their registers */
			VEC_UNROLL
			for (int i = 0; i < 3; i++, out += w.step) {
				advance(&w, 0, 2, true);
				store_pixels(&w, out, row_step, activation, bounds);
			}
		}
		for (; left > 0; left--, out += w.step) {
			advance(&w, 0, 2, true);
			store_pixels(&w, out, row_step, activation, bounds);
		}
		advance(&w, 2, 2, end + 1 - d->before[1] < d->in[1]);
		store_pixels(&w, out, row_step, activation, bounds);
	}
}

typedef void walk_fn(const struct part *part, ptrdiff_t row, ptrdiff_t first, ptrdiff_t end);

#define WALK(name, activation) \
	static void name(const struct part *restrict part, ptrdiff_t row, ptrdiff_t first, ptrdiff_t end) \
	{ \
		walk(part, row, first, end, activation); \
	}
WALK(walk_plain, XNND_ACTIVATE_NONE)
WALK(walk_clamp, XNND_ACTIVATE_CLAMP)
WALK(walk_hard_swish, XNND_ACTIVATE_HARD_SWISH)

/* NULL if tiles must do it all. */
static walk_fn *choose_walk(const struct xnnd_depthwise *d)
{
	static walk_fn *const walks[XNND_ACTIVATE_SILU] = {
		[XNND_ACTIVATE_NONE] = walk_plain,
		[XNND_ACTIVATE_CLAMP] = walk_clamp,
		[XNND_ACTIVATE_HARD_SWISH] = walk_hard_swish,
	};

	if (ROWS > 1 || d->out_width <= PIXELS || d->n_channels < VEC_LANES || d->finish.residual)
		return NULL;
	for (int axis = 0; axis < 2; axis++)
		if (d->size[axis] != 3 || d->stride[axis] != 1 || d->dilation[axis] != 1)
			return NULL;
	return d->before[1] <= 1 && d->out_width - d->before[1] < d->in[1] ? walks[d->finish.activation] : NULL;
}

/* The @late activation is applied to whole rows, once they are stored. */
static void convolve_part(const struct part *part, enum xnnd_activation late, ptrdiff_t row, ptrdiff_t end)
{
	const struct xnnd_depthwise *d = &part->job;
	strip_fn *run_strip = choose_strip(d);
	walk_fn *run_walk = choose_walk(d);
	const ptrdiff_t length = run_walk ? XNND_DIV_UP(d->out_width, XNND_DIV_UP(d->out_width, MAX_WALK)) : 0;

	for (ptrdiff_t n_rows; row < end; row += n_rows) {
		if (run_walk && row + 1 < end && row >= d->before[0] && row - d->before[0] + 3 < d->in[0]) {
			for (ptrdiff_t pixel = 0; pixel < d->out_width; pixel += length)
				run_walk(part, row, pixel, XNND_MIN(pixel + length, d->out_width));
			n_rows = 2;
		} else {
			n_rows = convolve_tiles(part, run_strip, row, end);
		}
		for (ptrdiff_t i = row; late && i < row + n_rows; i++)
			vec_activate_stored(late, d->finish.out + i * part->out_row_step, (size_t)part->pixel_step,
					    (size_t)d->out_width, (size_t)d->n_channels);
	}
}

/* With a dilation of n, every nth output from @phase on reads every nth input, and so the kernel can slide. */
static void take_phase(struct part *part, const struct xnnd_depthwise *d, ptrdiff_t phase)
{
	ptrdiff_t n = d->dilation[1], before = XNND_DIV_UP(XNND_MAX(d->before[1] - phase, 0), n);
	ptrdiff_t column = phase - d->before[1] + before * n;

	part->pixel_step = n * d->n_channels;
	part->job.dilation[1] = 1;
	part->job.before[1] = before;
	part->job.in[1] = XNND_DIV_UP(XNND_MAX(d->in[1] - column, 0), n);
	part->job.out_width = XNND_DIV_UP(d->out_width - phase, n);
	part->job.x = d->x + column * d->n_channels;
	part->job.finish.out = d->finish.out + phase * d->n_channels;
	if (d->finish.residual)
		part->job.finish.residual = d->finish.residual + phase * d->n_channels;
}

static void convolve(const struct xnnd_depthwise *d, ptrdiff_t first, ptrdiff_t end)
{
	struct part part = { *d, d->n_channels, d->in[1] * d->n_channels, d->out_width * d->n_channels };
	enum xnnd_activation late = XNND_ACTIVATE_NONE;
	/* A phase should fill most of a tile. A single row of taps has too little to share. */
	bool has_phases = d->size[0] > 1 && d->stride[1] == 1 && d->out_width > PIXELS / 2 * d->dilation[1];

	if (d->finish.activation >= XNND_ACTIVATE_SILU) {
		late = d->finish.activation;
		part.job.finish.activation = XNND_ACTIVATE_NONE;
	}
	if (d->dilation[1] == 1 || !has_phases) {
		convolve_part(&part, late, first, end);
		return;
	}
	for (ptrdiff_t phase = 0; phase < d->dilation[1]; phase++) {
		take_phase(&part, d, phase);
		convolve_part(&part, late, first, end);
	}
}

XNND_DEFINE_KERNELS(depthwise) = { convolve };
