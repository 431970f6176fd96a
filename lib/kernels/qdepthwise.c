#include "lib/kernels/qdepthwise.h"

#include "lib/base/macros.h"
#include "lib/kernels/vec-int.h"

#define BLOCKS XNND_QDEPTHWISE_BLOCKS
#define MAX_SIZE 5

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

/* A square window that slides along a row, for one block of channels. Each input is converted once. */
struct slide {
	const uint8_t *rows[MAX_SIZE];
	const vec *weights;
	vec blank;
	size_t at, end, step; /* in bytes along the row */
	vec sums[MAX_SIZE];   /* of the next outputs, so far */
};

/* Takes in the next column of the input, which is at @tap for the first output and earlier for the others. */
VEC_INLINE void take_column(struct slide *slide, size_t tap, size_t size, size_t stride, bool is_signed)
{
	vec column[MAX_SIZE];

	if (__builtin_expect(slide->at < slide->end, 1)) {
		VEC_UNROLL
		for (size_t i = 0; i < size; i++)
			column[i] = vec_from_ints(ivec_load_bytes(slide->rows[i] + slide->at, is_signed));
	} else {
		VEC_UNROLL
		for (size_t i = 0; i < size; i++)
			column[i] = slide->blank;
	}
	VEC_UNROLL
	for (size_t i = 0; i < size; i++) {
		VEC_UNROLL
		for (size_t k = 0; k < size; k++)
			if (k * stride <= tap)
				slide->sums[k] += column[i] * slide->weights[1 + i * size + tap - k * stride];
	}
	slide->at += slide->step;
}

VEC_INLINE vec next_output(struct slide *slide, size_t size, size_t stride, bool is_signed)
{
	VEC_UNROLL
	for (size_t tap = size - stride; tap < size; tap++)
		take_column(slide, tap, size, stride, is_signed);

	vec output = slide->sums[0];

	VEC_UNROLL
	for (size_t k = 0; k < size; k++)
		slide->sums[k] = (k + 1) * stride < size ? slide->sums[k + 1] : slide->weights[0];
	return output;
}

VEC_INLINE void slide_block(struct slide *slide, const struct vec_narrowing *narrowing, uint8_t *to, size_t width,
			    size_t size, size_t stride, bool is_signed)
{
	VEC_UNROLL
	for (size_t k = 0; k < size; k++)
		slide->sums[k] = slide->weights[0];
	VEC_UNROLL
	for (size_t tap = 0; tap < size - stride; tap++)
		take_column(slide, tap, size, stride, is_signed);
	for (; width >= 4; width -= 4) {
		vec outputs[4];

		VEC_UNROLL
		for (size_t k = 0; k < 4; k++)
			outputs[k] = next_output(slide, size, stride, is_signed);

		bvec bytes = vec_narrow(narrowing, outputs[0], outputs[1], outputs[2], outputs[3]);

		VEC_UNROLL
		for (size_t k = 0; k < 4; k++, to += slide->step)
			bvec_store_piece(to, bytes, k, VEC_LANES);
	}
	for (; width; width--, to += slide->step) {
		vec output = next_output(slide, size, stride, is_signed);

		bvec_store_piece(to, vec_narrow(narrowing, output, output, output, output), 0, VEC_LANES);
	}
}

VEC_INLINE void slide_row(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y, size_t size,
			  size_t stride, bool is_signed)
{
	struct vec_narrowing narrowing = vec_narrowing_for(&conv->out);
	size_t channels = conv->channels, width = conv->out_width, before = conv->before[1] * channels;
	struct slide slide = { .weights = (const vec *)conv->weights,
			       .blank = vec_splat((float)conv->in.zero),
			       .end = conv->extent[1] * channels,
			       .step = channels };

	VEC_UNROLL
	for (size_t i = 0; i < size; i++)
		slide.rows[i] = input_row(conv, image, y, i);
	for (size_t channel = 0; channel < channels; channel += VEC_LANES, slide.weights += 1 + size * size) {
		size_t first = XNND_MIN(channel, channels - VEC_LANES);

		slide.at = first - before;
		slide_block(&slide, &narrowing, to + first, width, size, stride, is_signed);
	}
}

#define SLIDE(size, stride) \
	static void slide_##size##_##stride(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, \
					    size_t y) \
	{ \
		if (conv->in.dtype == XNND_I8) \
			slide_row(conv, to, image, y, size, stride, true); \
		else \
			slide_row(conv, to, image, y, size, stride, false); \
	}
SLIDE(3, 1)
SLIDE(3, 2)
SLIDE(5, 1)
SLIDE(5, 2)

static void any_window(const struct xnnd_qdepthwise *conv, uint8_t *to, const uint8_t *image, size_t y)
{
	if (conv->in.dtype == XNND_I8)
		convolve_pixels(conv, to, image, y, true);
	else
		convolve_pixels(conv, to, image, y, false);
}

XNND_DEFINE_KERNELS(qdepthwise) = {
	.lanes = VEC_LANES,
	.any_window = any_window,
	.slide = { { slide_3_1, slide_3_2 }, { slide_5_1, slide_5_2 } },
};
