#include "lib/kernels/qdepthwise.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-int.h"

#define BLOCKS XNND_QDEPTHWISE_BLOCKS
#define MAX_SIZE 5
#define MAX_STRIDE 2

/* Positions in the padding before the image wrap around, so one comparison finds all that are outside. */
VEC_INLINE const uint8_t *input_row(const struct xnnd_qdepthwise *conv, const uint8_t *image, size_t y, size_t tap)
{
	y = y * conv->stride[0] + tap * conv->dilation[0] - conv->before[0];
	return y < conv->extent[0] ? image + y * conv->extent[1] * conv->channels : conv->blank;
}

/* Any window: a pixel at a time. */
VEC_INLINE void convolve_pixels(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y,
				bool is_signed)
{
	struct vec_narrowing narrowing = vec_narrowing_for(&conv->out);
	size_t channels = conv->channels, block = 1 + conv->size[0] * conv->size[1];

	for (size_t x = 0; x < conv->out_width; x++, to += channels) {
		for (size_t channel = 0; channel < channels; channel += VEC_BYTES) {
			const vec *weights = (const vec *)conv->weights + channel / VEC_LANES * block;
			vec sums[BLOCKS];

			VEC_UNROLL
			for (size_t k = 0; k < BLOCKS; k++)
				sums[k] = weights[k * block];
			for (size_t i = 0; i < conv->size[0]; i++) {
				const uint8_t *row = input_row(conv, image, y, i) + channel;
				size_t at = x * conv->stride[1] - conv->before[1];

				for (size_t j = 0; j < conv->size[1]; j++, at += conv->dilation[1]) {
					const uint8_t *from = at < conv->extent[1] ? row + at * channels : conv->blank;

					weights++;
					VEC_UNROLL
					for (size_t k = 0; k < BLOCKS; k++)
						sums[k] +=
							weights[k * block] *
							vec_from_ints(ivec_load_bytes(from + k * VEC_LANES, is_signed));
				}
			}
			bvec_store_upto(to + channel, vec_narrow(&narrowing, sums[0], sums[1], sums[2], sums[3]),
					channels - channel);
		}
	}
}

/* A square window that slides along two rows of output, for one block of channels. Each input is converted once. */
struct slide {
	const uint8_t *rows[MAX_SIZE + MAX_STRIDE];
	const vec *weights;
	vec blank;
	size_t at, end, step;  /* in bytes along the row */
	vec sums[2][MAX_SIZE]; /* of each row's next outputs, so far */
};

/* Takes in the next column of the input, which is at @tap for the first outputs and earlier for the others. */
VEC_INLINE void take_column(struct slide *slide, size_t tap, size_t size, size_t stride, bool is_signed)
{
	vec column[MAX_SIZE + MAX_STRIDE];

	if (__builtin_expect(slide->at < slide->end, 1)) {
		VEC_UNROLL
		for (size_t i = 0; i < size + stride; i++)
			column[i] = vec_from_ints(ivec_load_bytes(slide->rows[i] + slide->at, is_signed));
	} else {
		VEC_UNROLL
		for (size_t i = 0; i < size + stride; i++)
			column[i] = slide->blank;
	}
	/* There are too few registers for the weights, so this keeps the compiler from trying. */
	__asm__ volatile("" : "+r"(slide->weights));
	VEC_UNROLL
	for (size_t i = 0; i < size; i++) {
		VEC_UNROLL
		for (size_t k = 0; k < size; k++) {
			if (k * stride > tap)
				break;

			vec weight = slide->weights[1 + i * size + tap - k * stride];

			VEC_PIN(weight);
			slide->sums[0][k] += column[i] * weight;
			slide->sums[1][k] += column[i + stride] * weight;
			VEC_PIN(slide->sums[0][k]);
			VEC_PIN(slide->sums[1][k]);
		}
	}
	slide->at += slide->step;
}

VEC_INLINE void next_outputs(struct slide *slide, vec outputs[2], size_t size, size_t stride, bool is_signed)
{
	VEC_UNROLL
	for (size_t tap = size - stride; tap < size; tap++)
		take_column(slide, tap, size, stride, is_signed);
	VEC_UNROLL
	for (size_t row = 0; row < 2; row++) {
		outputs[row] = slide->sums[row][0];
		VEC_UNROLL
		for (size_t k = 0; k < size; k++)
			slide->sums[row][k] = (k + 1) * stride < size ? slide->sums[row][k + 1] : slide->weights[0];
	}
}

/* The second row goes @below bytes further on. It is stored first, so with 0 it is dropped. */
VEC_INLINE void slide_block(struct slide *slide, const struct vec_narrowing *narrowing, uint8_t *to, size_t below,
			    size_t width, size_t size, size_t stride, bool is_signed)
{
	vec left[2], right[2];

	VEC_UNROLL
	for (size_t k = 0; k < size; k++)
		slide->sums[0][k] = slide->sums[1][k] = slide->weights[0];
	VEC_UNROLL
	for (size_t tap = 0; tap < size - stride; tap++)
		take_column(slide, tap, size, stride, is_signed);
	for (; width >= 2; width -= 2, to += 2 * slide->step) {
		next_outputs(slide, left, size, stride, is_signed);
		next_outputs(slide, right, size, stride, is_signed);

		bvec bytes = vec_narrow(narrowing, left[1], left[0], right[1], right[0]);

		bvec_store_piece(to + below, bytes, 0, VEC_LANES);
		bvec_store_piece(to, bytes, 1, VEC_LANES);
		bvec_store_piece(to + slide->step + below, bytes, 2, VEC_LANES);
		bvec_store_piece(to + slide->step, bytes, 3, VEC_LANES);
	}
	if (width) {
		next_outputs(slide, left, size, stride, is_signed);

		bvec bytes = vec_narrow(narrowing, left[1], left[0], left[1], left[0]);

		bvec_store_piece(to + below, bytes, 0, VEC_LANES);
		bvec_store_piece(to, bytes, 1, VEC_LANES);
	}
}

VEC_INLINE void slide_rows(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y, size_t n,
			   size_t size, size_t stride, bool is_signed)
{
	struct vec_narrowing narrowing = vec_narrowing_for(&conv->out);
	size_t channels = conv->channels, width = conv->out_width, before = conv->before[1] * channels;
	struct slide slide = { .weights = (const vec *)conv->weights,
			       .blank = vec_splat((float)conv->in.zero),
			       .end = conv->extent[1] * channels,
			       .step = channels };

	VEC_UNROLL
	for (size_t i = 0; i < size + stride; i++)
		slide.rows[i] = input_row(conv, image, y, i);
	for (size_t channel = 0; channel < channels; channel += VEC_LANES, slide.weights += 1 + size * size) {
		size_t first = XNND_MIN(channel, channels - VEC_LANES);

		slide.at = first - before;
		slide_block(&slide, &narrowing, to + first, (n - 1) * width * channels, width, size, stride, is_signed);
	}
}

#define SLIDE(size, stride) \
	static void slide_##size##_##stride(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, \
					    size_t y, size_t n) \
	{ \
		if (conv->in.dtype == XNND_I8) \
			slide_rows(conv, to, image, y, n, size, stride, true); \
		else \
			slide_rows(conv, to, image, y, n, size, stride, false); \
	}
SLIDE(3, 1)
SLIDE(3, 2)
SLIDE(5, 1)
SLIDE(5, 2)

static void any_window(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y, size_t n)
{
	for (; n; n--, y++, to += conv->out_width * conv->channels) {
		if (conv->in.dtype == XNND_I8)
			convolve_pixels(conv, to, image, y, true);
		else
			convolve_pixels(conv, to, image, y, false);
	}
}

XNND_DEFINE_KERNELS(qdepthwise) = {
	.lanes = VEC_LANES,
	.any_window = any_window,
	.slide = { { slide_3_1, slide_3_2 }, { slide_5_1, slide_5_2 } },
};
