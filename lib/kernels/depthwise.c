/* depthwise.c: a tile is some neighbouring pixels of one row. Each input is loaded once for all of them that use it. */
#include "lib/kernels/depthwise.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-finish.h"

#define PIXELS 7 /* divides the widths of most image networks */
#define MAX_SLIDING 5

struct tile {
	const float *x, *weights; /* at the first kernel row that is inside the image, and column 0 */
	ptrdiff_t n_rows;	  /* of the kernel that are inside */
	ptrdiff_t column;	  /* the input column of the first pixel's first tap */
	size_t offset, n_pixels;  /* in the output */
};

/* For a kernel of @size and @stride without dilation. With @at_edge, columns may be outside the image. */
VEC_INLINE void slide(vec (*sums)[VEC_TILE_VECTORS], const float *x, const float *weights, ptrdiff_t n_channels,
		      ptrdiff_t column, size_t width, int size, int stride, bool at_edge)
{
	vec taps[MAX_SLIDING];
	ptrdiff_t at = column * n_channels;

	VEC_UNROLL
	for (int k = 0; k < size; k++)
		taps[k] = vec_load(weights + k * n_channels);
	VEC_UNROLL
	for (int j = 0; j < (PIXELS - 1) * stride + size; j++, at += n_channels) {
		if (at_edge && (size_t)(column + j) >= width)
			continue;

		vec input = vec_load(x + at);

		__asm__("" : "+r"(at)); /* or the compiler keeps every column's offset, on the stack */
		VEC_UNROLL
		for (int k = 0; k < size; k++)
			if (j >= k && (j - k) % stride == 0 && (j - k) / stride < PIXELS)
				sums[(j - k) / stride][0] += input * taps[k];
	}
}

VEC_INLINE void gather(vec (*sums)[VEC_TILE_VECTORS], const struct xnnd_depthwise *d, const float *x,
		       const float *weights, ptrdiff_t column, bool at_edge)
{
	for (ptrdiff_t k = 0; k < d->size[1]; k++, column += d->dilation[1]) {
		vec tap = vec_load(weights + k * d->n_channels);

		VEC_UNROLL
		for (int m = 0; m < PIXELS; m++)
			if (!at_edge || (size_t)(column + m * d->stride[1]) < (size_t)d->in[1])
				sums[m][0] += vec_load(x + (column + m * d->stride[1]) * d->n_channels) * tap;
	}
}

VEC_INLINE void convolve_tile(const struct xnnd_depthwise *d, const struct tile *t, int size, int stride, bool at_edge)
{
	const ptrdiff_t n_channels = d->n_channels, x_step = d->dilation[0] * d->in[1] * n_channels;

	for (ptrdiff_t channel = 0; channel < n_channels; channel += VEC_LANES) {
		vec sums[PIXELS][VEC_TILE_VECTORS];

		vec_start_tile(sums, PIXELS, 1, d->finish.bias, (size_t)channel);
		for (ptrdiff_t row = 0; row < t->n_rows; row++) {
			const float *x = t->x + row * x_step + channel,
				    *weights = t->weights + row * d->size[1] * n_channels + channel;

			if (size)
				slide(sums, x, weights, n_channels, t->column, (size_t)d->in[1], size, stride, at_edge);
			else
				gather(sums, d, x, weights, t->column, at_edge);
		}
		vec_finish_tile(sums, PIXELS, 1, &d->finish, t->offset + (size_t)channel, (size_t)n_channels,
				at_edge ? t->n_pixels : PIXELS, (size_t)channel, (size_t)(n_channels - channel));
	}
}

typedef void tile_fn(const struct xnnd_depthwise *d, const struct tile *t, bool at_edge);

#define TILE(name, size, stride) \
	static void name(const struct xnnd_depthwise *d, const struct tile *t, bool at_edge) \
	{ \
		if (at_edge) \
			convolve_tile(d, t, size, stride, true); \
		else \
			convolve_tile(d, t, size, stride, false); \
	}
TILE(tile_any, 0, 0)
TILE(tile_3, 3, 1)
TILE(tile_3_by_2, 3, 2)
TILE(tile_5, 5, 1)
TILE(tile_5_by_2, 5, 2)

static tile_fn *choose_tile(const struct xnnd_depthwise *d)
{
	if (d->dilation[1] != 1 || d->stride[1] > 2 || (d->size[1] != 3 && d->size[1] != 5))
		return tile_any;
	if (d->size[1] == 3)
		return d->stride[1] == 1 ? tile_3 : tile_3_by_2;
	return d->stride[1] == 1 ? tile_5 : tile_5_by_2;
}

static void convolve(const struct xnnd_depthwise *d, ptrdiff_t first, ptrdiff_t end)
{
	ptrdiff_t reach = (PIXELS - 1) * d->stride[1] + (d->size[1] - 1) * d->dilation[1];
	tile_fn *run_tile = choose_tile(d);

	for (ptrdiff_t row = first; row < end; row++) {
		ptrdiff_t top = row * d->stride[0] - d->before[0], low = 0, high = d->size[0];
		struct tile t = { d->x, d->weights, 0, 0, 0, 0 };

		while (low < high && top + low * d->dilation[0] < 0)
			low++;
		while (low < high && top + (high - 1) * d->dilation[0] >= d->in[0])
			high--;
		if ((t.n_rows = high - low)) {
			t.x += (top + low * d->dilation[0]) * d->in[1] * d->n_channels;
			t.weights += low * d->size[1] * d->n_channels;
		}
		for (ptrdiff_t pixel = 0; pixel < d->out_width; pixel += PIXELS) {
			t.column = pixel * d->stride[1] - d->before[1];
			t.offset = (size_t)((row * d->out_width + pixel) * d->n_channels);
			t.n_pixels = (size_t)XNND_MIN(d->out_width - pixel, PIXELS);
			run_tile(d, &t, t.column < 0 || t.column + reach >= d->in[1] || t.n_pixels < PIXELS);
		}
	}
}

XNND_DEFINE_KERNELS(depthwise) = { convolve };
