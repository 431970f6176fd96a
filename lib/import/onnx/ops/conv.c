/* conv.c: convolutions, and the window attributes that they share with pooling. */
#include <string.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"

/* As ONNX_WINDOW_ATTRIBUTES lists them. */
enum auto_pad {
	PAD_EXPLICIT,
	PAD_VALID,
	PAD_SAME_UPPER,
	PAD_SAME_LOWER
};

/* Copies attribute @name, which must have @count entries. False if it is absent. */
static bool read_axes(struct xnnd_builder *b, const struct onnx_call *c, const char *name, int count, int64_t *out)
{
	struct onnx_list list = onnx_list(b, c, name, XNND_NO_VALUE);

	if (!list.n || !ONNX_REQUIRE(b, list.n == count, "%s has %d entries, not %d", name, list.n, count))
		return false;
	memcpy(out, list.at, (size_t)count * sizeof(*out));
	return true;
}

/* Without automatic padding. After a failure, it is the unit window. */
static struct xnnd_window read_window(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, uint32_t weights)
{
	struct xnnd_window window = xnnd_window_unit();
	int rank = xnnd_build_rank(b, x), n = rank - 2;
	int64_t pads[2 * XNND_MAX_SPATIAL] = { 0 };

	if (!onnx_require_rank(b, x, 3, 2 + XNND_MAX_SPATIAL) ||
	    (weights && !onnx_require_rank(b, weights, rank, rank)))
		return window;

	bool has_size = read_axes(b, c, "kernel_shape", n, window.size);

	read_axes(b, c, "strides", n, window.stride);
	read_axes(b, c, "dilations", n, window.dilation);
	read_axes(b, c, "pads", 2 * n, pads);
	for (int i = 0; i < n; i++) {
		int64_t size = weights ? onnx_dim(b, weights, 2 + i) : window.size[i];

		if (has_size ? size != window.size[i] : !weights)
			xnnd_build_fail(b, -EINVAL, "kernel_shape is missing, or is not that of the weights");
		window.size[i] = size;
		if (onnx_int(c, "auto_pad", PAD_EXPLICIT) != PAD_VALID) {
			window.before[i] = pads[i];
			window.after[i] = pads[n + i];
		}
	}
	if (!ONNX_REQUIRE(b, xnnd_window_is_valid(&window, n), "a size, stride, dilation or pad is out of range"))
		return xnnd_window_unit();
	return window;
}

static bool pads_same(const struct onnx_call *c)
{
	int64_t mode = onnx_int(c, "auto_pad", PAD_EXPLICIT);

	return mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER;
}

struct xnnd_window onnx_window(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, uint32_t weights)
{
	struct xnnd_window window = read_window(b, c, x, weights);

	for (int i = 0; xnnd_build_ok(b) && pads_same(c) && i < xnnd_build_rank(b, x) - 2; i++)
		xnnd_window_pad_same(&window, i, onnx_dim(b, x, 2 + i), onnx_int(c, "auto_pad", 0) == PAD_SAME_LOWER);
	return window;
}

struct xnnd_conv_options onnx_conv_options(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x,
					   uint32_t weights)
{
	return (struct xnnd_conv_options){ .window = onnx_window(b, c, x, weights),
					   .groups = onnx_positive(b, c, "group", 1),
					   .channels_first = true };
}

static uint32_t conv(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = onnx_conv_options(b, c, c->in[0], c->in[1]);

	return xnnd_build_conv(b, c->in[0], c->in[1], c->in[2], &options);
}

/* Sets the padding that crops @axis of the result to @wanted. What is missing is added at the end. */
static void crop_to(struct xnnd_conv_options *options, int axis, int64_t length, int64_t wanted, bool upper)
{
	struct xnnd_window *window = &options->window;
	int64_t excess = window->stride[axis] * (length - 1) - wanted + options->output_padding[axis] +
			 xnnd_window_extent(window, axis);

	window->before[axis] = excess < 0 ? 0 : upper ? excess / 2 : excess - excess / 2;
	window->after[axis] = excess - window->before[axis];
}

static uint32_t conv_transpose(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = { .window = read_window(b, c, c->in[0], c->in[1]),
					     .groups = onnx_positive(b, c, "group", 1),
					     .channels_first = true,
					     .transposed = true };
	struct onnx_list sizes = onnx_list(b, c, "output_shape", XNND_NO_VALUE);
	int n = xnnd_build_rank(b, c->in[0]) - 2;

	if (!ONNX_REQUIRE(b, !sizes.n || sizes.n == n || sizes.n == n + 2, "output_shape does not fit the input"))
		return XNND_NO_VALUE;
	read_axes(b, c, "output_padding", n, options.output_padding);
	for (int i = 0; i < n && (sizes.n || pads_same(c)); i++) {
		int64_t length = onnx_dim(b, c->in[0], 2 + i), extra = options.output_padding[i];
		int64_t wanted = sizes.n ? sizes.at[sizes.n - n + i] : length * options.window.stride[i];

		if (!ONNX_REQUIRE(b, (uint64_t)wanted <= XNND_MAX_ELEMENTS && (uint64_t)extra <= XNND_MAX_ELEMENTS,
				  "the output's size or padding is out of range"))
			return XNND_NO_VALUE;
		crop_to(&options, i, length, wanted, onnx_int(c, "auto_pad", 0) == PAD_SAME_UPPER);
	}
	return xnnd_build_conv(b, c->in[0], c->in[1], c->in[2], &options);
}

const struct onnx_operator onnx_conv_operators[] = {
	{ ONNX_ROW("Conv", "dd|d", conv, ONNX_CONV_ATTRIBUTES) },
	{ ONNX_ROW("ConvTranspose", "dd|d", conv_transpose, ONNX_CONV_ATTRIBUTES "output_padding:I output_shape:I") },
	{ 0 },
};
