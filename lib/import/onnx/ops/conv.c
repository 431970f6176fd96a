/* conv.c: convolutions, and the window attributes that they share with pooling. */
#include <math.h>
#include <string.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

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

uint32_t onnx_activate(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x, float alpha, float beta)
{
	static const enum xnnd_unary_fn fns[] = { XNND_CLAMP,	   XNND_SIGMOID,      XNND_TANH, XNND_HARD_SWISH,
						  XNND_LEAKY_RELU, XNND_HARD_SIGMOID, XNND_CLAMP };
	int64_t choice = onnx_int(c, "activation", -1);

	if (choice < 0)
		return x;
	return xnnd_build_unary_with(b, fns[choice], x, choice ? alpha : 0, choice ? beta : INFINITY);
}

static uint32_t fused_conv(struct xnnd_builder *b, const struct onnx_call *c)
{
	const struct onnx_attribute *params = onnx_attribute(c->node, "activation_params");
	size_t n = params ? params->count : 0;

	return onnx_activate(b, c, xnnd_build_plus(b, conv(b, c), c->in[3]), n > 0 ? params->reals[0] : 0,
			     n > 1 ? params->reals[1] : 0);
}

/* A depthwise convolution along time, whose state is the inputs that the next call still needs. */
static uint32_t causal_conv(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_conv_options options = { .window = xnnd_window_unit(),
					     .groups = onnx_dim(b, c->in[0], 1),
					     .channels_first = true };
	struct xnnd_shape state = XNND_SHAPE(onnx_dim(b, c->in[0], 0), options.groups, onnx_dim(b, c->in[1], 2) - 1);
	uint32_t past = c->in[3] ? xnnd_build_reshape(b, c->in[3], &state)
				 : xnnd_build_full(b, xnnd_build_dtype(b, c->in[0]), &state, 0);
	uint32_t x = xnnd_build_concat(b, (uint32_t[]){ past, c->in[0] }, 2, 2),
		 y = xnnd_build_conv(b, x, c->in[1], c->in[2], &options);

	c->out[1] = xnnd_build_narrow(b, x, 2, onnx_dim(b, c->in[0], 2), state.dims[2]);
	return onnx_int(c, "activation", 0) ? xnnd_build_unary(b, XNND_SILU, y) : y;
}

/* Sums blocks back into an image: a transposed convolution, each of whose kernels has a single 1. */
static uint32_t col2im(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape image = onnx_read_shape(b, c->in[1]), block = onnx_read_shape(b, c->in[2]);
	int64_t taps = (int64_t)xnnd_shape_count(&block);
	struct xnnd_shape result = { 2 + image.rank,
				     { onnx_dim(b, c->in[0], 0), onnx_dim(b, c->in[0], 1) / XNND_MAX(taps, 1) } };
	struct xnnd_shape kernels = { result.rank, { taps, 1 } },
			  blocks = { result.rank, { result.dims[0] * result.dims[1], taps } };

	if (!ONNX_REQUIRE(b, image.rank == block.rank && image.rank <= XNND_MAX_SPATIAL,
			  "its image and block differ in rank, or have more than %d axes", XNND_MAX_SPATIAL))
		return XNND_NO_VALUE;
	memcpy(kernels.dims + 2, block.dims, XNND_MAX_SPATIAL * sizeof(int64_t));
	memcpy(result.dims + 2, image.dims, XNND_MAX_SPATIAL * sizeof(int64_t));

	uint32_t ones = xnnd_build_binary_scalar(b, XNND_EQUAL, xnnd_build_diagonals(b, taps, taps), 0);
	uint32_t weights = xnnd_build_reshape(b, xnnd_build_cast(b, ones, xnnd_build_dtype(b, c->in[0])), &kernels);
	struct xnnd_conv_options options = {
		.window = read_window(b, c, weights, weights), .groups = 1, .channels_first = true, .transposed = true
	};
	const struct xnnd_window *window = &options.window;

	for (int i = 0; i < image.rank; i++) {
		blocks.dims[2 + i] = xnnd_window_positions(window, i, image.dims[i]);
		options.output_padding[i] =
			(image.dims[i] + window->before[i] + window->after[i] - xnnd_window_extent(window, i)) %
			window->stride[i];
	}
	return xnnd_build_reshape(
		b, xnnd_build_conv(b, xnnd_build_reshape(b, c->in[0], &blocks), weights, XNND_NO_VALUE, &options),
		&result);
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
		/* Only output_shape adds to the result. In ONNX Runtime, SAME leaves a kernel shorter than its stride
		 * so. */
		if (!sizes.n)
			options.window.after[i] = XNND_MAX(options.window.after[i], 0);
	}
	return xnnd_build_conv(b, c->in[0], c->in[1], c->in[2], &options);
}

const struct onnx_operator onnx_conv_operators[] = {
	{ ONNX_ROW("CausalConvWithState", "dd|dd", causal_conv, "activation:s=none|silu|swish"), .n_outputs = 2 },
	{ ONNX_ROW("Col2Im", "dss", col2im, "dilations:I pads:I strides:I") },
	{ ONNX_ROW("Conv", "dd|d", conv, ONNX_CONV_ATTRIBUTES) },
	{ ONNX_ROW("ConvTranspose", "dd|d", conv_transpose, ONNX_CONV_ATTRIBUTES "output_padding:I output_shape:I") },
	{ ONNX_CONTRIB("FusedConv", "dd|dd", fused_conv,
		       ONNX_CONV_ATTRIBUTES ONNX_FUSED_ACTIVATION "activation_params:F") },
	{ 0 },
};
