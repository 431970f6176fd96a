/*
 * depthwise.c: a tile is some neighbouring pixels of one row, or of two where the registers allow it. Each input is
 * loaded once for all of them that use it.
 */
#include "lib/kernels/depthwise.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"

#define PIXELS 8 /* with fewer sums, each would wait for its own last multiply-add */
#define ROWS (VEC_REGISTERS / 16)
#define MAX_SLIDING 7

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
	ptrdiff_t n_channels, column; /* the input column of the first pixel's first tap */
	size_t width;
	ptrdiff_t lower_weights; /* from the upper row's */
	bool at_edge;		 /* columns may be outside the image */
};

/* For a kernel of @size and @stride without dilation, into @n_rows rows of sums. */
VEC_INLINE void slide(tile_sums *sums, int n_rows, struct place p, int size, int stride)
{
	vec taps[2][MAX_SLIDING];
	ptrdiff_t at = p.column * p.n_channels;

	VEC_UNROLL
	for (int row = 0; row < n_rows; row++) {
		VEC_UNROLL
		for (int k = 0; k < size; k++)
			taps[row][k] = vec_load(p.weights + row * p.lower_weights + k * p.n_channels);
	}
	VEC_UNROLL
	for (int j = 0; j < (PIXELS - 1) * stride + size; j++, at += p.n_channels) {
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
		ptrdiff_t column = p.column, at = column * p.n_channels;

		VEC_UNROLL
		for (int m = 0; m < PIXELS; m++, column += d->stride[1], at += d->stride[1] * p.n_channels) {
			if (p.at_edge && (size_t)column >= p.width)
				continue;

			vec input = vec_load(p.x + at);

			VEC_UNROLL
			for (int row = 0; row < n_rows; row++)
				sums[row][m][0] = vec_accumulate(sums[row][m][0], input, taps[row]);
		}
	}
}

VEC_INLINE void convolve_tile(const struct xnnd_depthwise *d, const struct strip *s, ptrdiff_t pixel, int size,
			      int stride, bool at_edge)
{
	const ptrdiff_t n_channels = d->n_channels, x_step = d->dilation[0] * d->in[1] * n_channels;
	const ptrdiff_t weights_step = d->size[1] * n_channels;
	const size_t n_pixels = at_edge ? (size_t)XNND_MIN(d->out_width - pixel, PIXELS) : PIXELS;
	struct place p = { .n_channels = n_channels,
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
					s->offset + (size_t)((row * d->out_width + pixel) * n_channels + channel),
					(size_t)n_channels, n_pixels, (size_t)channel, (size_t)(n_channels - channel));
	}
}

VEC_INLINE void convolve_strip(const struct xnnd_depthwise *d, const struct strip *s, int size, int stride)
{
	const ptrdiff_t reach = (PIXELS - 1) * d->stride[1] + (d->size[1] - 1) * d->dilation[1];

	for (ptrdiff_t pixel = 0; pixel < d->out_width; pixel += PIXELS) {
		ptrdiff_t column = pixel * d->stride[1] - d->before[1];

		if (column < 0 || column + reach >= d->in[1] || pixel + PIXELS > d->out_width)
			convolve_tile(d, s, pixel, size, stride, true);
		else
			convolve_tile(d, s, pixel, size, stride, false);
	}
}

typedef void strip_fn(const struct xnnd_depthwise *d, const struct strip *s);

#define STRIP(name, size, stride) \
	static void name(const struct xnnd_depthwise *restrict d, const struct strip *restrict s) \
	{ \
		convolve_strip(d, s, size, stride); \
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
static struct stretch find_stretch(const struct xnnd_depthwise *d, ptrdiff_t row, ptrdiff_t low, ptrdiff_t high)
{
	ptrdiff_t top = row * d->stride[0] - d->before[0];

	while (low < high && top + low * d->dilation[0] < 0)
		low++;
	while (low < high && top + (high - 1) * d->dilation[0] >= d->in[0])
		high--;
	if (low == high)
		return (struct stretch){ 0 };
	return (struct stretch){ high - low, (top + low * d->dilation[0]) * d->in[1] * d->n_channels,
				 low * d->size[1] * d->n_channels };
}

static void convolve(const struct xnnd_depthwise *d, ptrdiff_t first, ptrdiff_t end)
{
	const ptrdiff_t size = d->size[0], n_shared = d->dilation[0] == 1 ? XNND_MAX(size - d->stride[0], 0) : 0;
	strip_fn *run_strip = choose_strip(d);

	for (ptrdiff_t row = first; row < end; row += ROWS) {
		struct strip s = { .offset = (size_t)(row * d->out_width * d->n_channels),
				   .has_lower = ROWS > 1 && row + 1 < end };

		s.stretches[UPPER] = find_stretch(d, row, 0, s.has_lower ? size - n_shared : size);
		if (s.has_lower) {
			s.stretches[BOTH] = find_stretch(d, row, size - n_shared, size);
			s.stretches[LOWER] = find_stretch(d, row + 1, n_shared, size);
		}
		run_strip(d, &s);
	}
}

XNND_DEFINE_KERNELS(depthwise) = { convolve };
