#include "lib/import/pte/xnn.h"

#include <math.h>

#include "lib/base/half.h"
#include "lib/import/composite.h"
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/reduce.h"
#include "lib/ops/resize.h"

#define ALIGN_CORNERS 0x08
#define KEEP_DIMS 0x40

/* The fields that convolution and pooling start with, and those that convolution adds. */
enum {
	TOP,
	RIGHT,
	BOTTOM,
	LEFT,
	SIZE,
	STRIDE = SIZE + 2,
	DILATION = STRIDE + 2,
	GROUPS = DILATION + 4,
	ADJUSTMENT,
};

#define EXPANSION(name) \
	static uint32_t name(struct xnnd_builder *b XNND_UNUSED, const struct xnnd_xnn_node *node XNND_UNUSED, \
			     const uint32_t *in, uint32_t *out XNND_UNUSED)

/* Conversions too: the payload's reader puts those around every node. */
EXPANSION(copy)
{
	return in[0];
}

EXPANSION(unary)
{
	return xnnd_build_unary(b, node->kind->variant, in[0]);
}

EXPANSION(unary_with_slope)
{
	return xnnd_build_unary_with(b, node->kind->variant, in[0], xnnd_float_from_bits(node->numbers[0]), 0);
}

EXPANSION(binary)
{
	return xnnd_build_binary(b, node->kind->variant, in[0], in[1]);
}

static int last_axis(struct xnnd_builder *b, uint32_t x, int from_end)
{
	return xnnd_build_axis(b, -from_end, xnnd_build_rank(b, x));
}

EXPANSION(softmax)
{
	return xnnd_build_softmax(b, in[0], last_axis(b, in[0], 1), false);
}

EXPANSION(fully_connected)
{
	uint32_t bias = in[2] ? xnnd_build_reshape(b, in[2], &XNND_SHAPE(XNND_DIM_OPEN)) : XNND_NO_VALUE;

	return xnnd_build_linear(b, in[0], in[1], bias, node->dynamic);
}

EXPANSION(matmul)
{
	return xnnd_build_matmul(b, in[0],
				 node->flags & XNN_TRANSPOSED_WEIGHTS ? xnnd_build_swap_last_axes(b, in[1]) : in[1]);
}

/* (query, key, value, the query's scale, a mask to add) */
EXPANSION(attention)
{
	uint32_t scores =
		xnnd_build_matmul(b, xnnd_build_binary(b, XNND_MUL, in[0], in[3]), xnnd_build_swap_last_axes(b, in[1]));

	scores = xnnd_build_binary(b, XNND_ADD, scores, in[4]);

	uint32_t y = xnnd_build_matmul(b, xnnd_build_softmax(b, scores, last_axis(b, scores, 1), false), in[2]);

	return xnnd_build_zero_masked_rows(b, y, in[4], -INFINITY);
}

static struct xnnd_window window_of(struct xnnd_builder *b, const struct xnnd_xnn_node *node, uint32_t x)
{
	const uint32_t *n = node->numbers;

	if (xnnd_build_rank(b, x) != 4)
		xnnd_build_fail(b, -EINVAL, "needs four axes, not %s", xnnd_shape_text(xnnd_build_shape(b, x)).text);
	return (struct xnnd_window){
		.size = { n[SIZE], n[SIZE + 1], 1 },
		.stride = { n[STRIDE], n[STRIDE + 1], 1 },
		.dilation = { n[DILATION], n[DILATION + 1], 1 },
		.before = { n[TOP], n[LEFT] },
		.after = { n[BOTTOM], n[RIGHT] },
	};
}

/* The variant says whether it is transposed. */
EXPANSION(convolution)
{
	struct xnnd_conv_options options = {
		.window = window_of(b, node, in[0]),
		.groups = node->numbers[GROUPS],
		.transposed = node->kind->variant,
		.dynamic = node->dynamic,
	};

	for (int axis = 0; options.transposed && axis < 2; axis++)
		options.output_padding[axis] = node->numbers[ADJUSTMENT + axis];
	return xnnd_build_conv(b, in[0], in[1], in[2], &options);
}

EXPANSION(pool)
{
	struct xnnd_pool_options options = { .fn = node->kind->variant, .window = window_of(b, node, in[0]) };

	/* An average has no dilation, and the exporter writes zeros for it. */
	if (options.fn != XNND_POOL_MAX)
		options.window.dilation[0] = options.window.dilation[1] = 1;
	return xnnd_build_pool(b, in[0], &options);
}

/* The windows do not overlap, and a position counts down the columns of its own window. */
EXPANSION(arg_max_pool)
{
	struct xnnd_window window = window_of(b, node, in[0]);
	struct xnnd_pad_params pad = { XNND_PAD_EDGE,
				       { 0, window.before[0], window.before[1] },
				       { 0, window.after[0], window.after[1] } };
	uint32_t x = xnnd_build_pad(b, in[0], &pad, XNND_NO_VALUE);
	const int64_t *dims = xnnd_build_shape(b, x)->dims, *size = window.size;

	if (size[0] < 1 || size[1] < 1)
		return xnnd_build_fail(b, -EINVAL, "its window is empty");

	int64_t rows = dims[1] / size[0], columns = dims[2] / size[1];

	x = xnnd_build_narrow(b, xnnd_build_narrow(b, x, 1, 0, rows * size[0]), 2, 0, columns * size[1]);
	x = xnnd_build_reshape(b, x, &XNND_SHAPE(dims[0], rows, size[0], columns, size[1], dims[3]));
	x = xnnd_build_transpose(b, x, (const int[]){ 0, 1, 3, 4, 2, 5 });
	x = xnnd_build_reshape(b, x, &XNND_SHAPE(dims[0], rows, columns, XNND_DIM_OPEN, dims[3]));
	out[1] = xnnd_build_arg_best(b, x, &(struct xnnd_arg_params){ .axis = 3 }, false);
	return xnnd_build_reduce(b, XNND_REDUCE_MAX, x, 1u << 3, false);
}

/* Older exporters left the flag for keeping the axes out, and meant it all the same. */
EXPANSION(global_average)
{
	return xnnd_build_reduce(b, XNND_REDUCE_MEAN, in[0], 3u << last_axis(b, in[0], 3), true);
}

EXPANSION(resize_bilinear)
{
	const int64_t *dims = xnnd_build_shape(b, in[0])->dims;
	struct xnnd_resize_options options = {
		.mode = XNND_RESIZE_LINEAR,
		.grid = node->flags & ALIGN_CORNERS ? XNND_GRID_ALIGN_CORNERS : XNND_GRID_HALF_PIXEL,
		.sizes = { dims[0], node->numbers[0], node->numbers[1], dims[3] },
	};

	return xnnd_build_resize(b, in[0], &options);
}

static const int64_t *list_for(struct xnnd_builder *b, const struct xnnd_xnn_node *node, int list, uint32_t x)
{
	if (node->lists[list].rank != xnnd_build_rank(b, x))
		xnnd_build_fail(b, -EINVAL, "%s does not have an entry for each axis of %s",
				xnnd_shape_text(&node->lists[list]).text, xnnd_shape_text(xnnd_build_shape(b, x)).text);
	return node->lists[list].dims;
}

EXPANSION(transpose)
{
	const int64_t *list = list_for(b, node, 0, in[0]);
	int perm[XNND_MAX_RANK];

	for (int i = 0; i < XNND_MAX_RANK; i++)
		perm[i] = (int)XNND_MIN(list[i], XNND_MAX_RANK);
	return xnnd_build_transpose(b, in[0], perm);
}

EXPANSION(reshape)
{
	struct xnnd_shape shape = node->lists[0];

	for (int i = 0; i < shape.rank; i++)
		if (shape.dims[i] == 0)
			shape.dims[i] = XNND_DIM_OPEN;
	return xnnd_build_reshape(b, in[0], &shape);
}

/* A size of 0 is the rest of the axis. */
EXPANSION(slice)
{
	const int64_t *starts = list_for(b, node, 0, in[0]), *sizes = list_for(b, node, 1, in[0]);
	const struct xnnd_shape *shape = xnnd_build_shape(b, in[0]);
	struct xnnd_slice_params params = { 0 };

	for (int i = 0; i < shape->rank; i++) {
		params.start[i] = starts[i];
		params.step[i] = 1;
		params.count[i] = sizes[i] ? sizes[i] : shape->dims[i] - starts[i];
	}
	return xnnd_build_slice(b, in[0], &params);
}

EXPANSION(pad)
{
	struct xnnd_pad_params params = { .mode = XNND_PAD_CONSTANT };

	memcpy(params.before, list_for(b, node, 0, in[0]), sizeof(params.before));
	memcpy(params.after, list_for(b, node, 1, in[0]), sizeof(params.after));
	return xnnd_build_pad(b, in[0], &params,
			      xnnd_build_scalar(b, XNND_F32, xnnd_float_from_bits(node->numbers[2])));
}

EXPANSION(concatenate)
{
	int axis = xnnd_build_axis(b, (int32_t)node->numbers[0], xnnd_build_rank(b, in[0]));

	return xnnd_build_concat(b, in, node->n_inputs, axis);
}

#define KIND(kind, layout, fn, ...) { .name = "XNN" #kind, .fields = (layout), .expand = (fn), __VA_ARGS__ }
#define UNARY(kind, fn) KIND(kind, "ioF", unary, .variant = (fn))
#define BINARY(kind, fn) KIND(kind, "iioF", binary, .variant = (fn))
#define WINDOW "nnnnnnnnnn"

/* In the order of the schema's XNodeUnion. */
static const struct xnnd_xnn_kind kinds[] = {
	BINARY(Add, XNND_ADD),
	KIND(FullyConnected, "iwjoF", fully_connected, .flags = XNN_TRANSPOSED_WEIGHTS),
	KIND(Softmax, "ioF", softmax),
	UNARY(Sigmoid, XNND_SIGMOID),
	KIND(StaticTranspose, "nvioF", transpose, .moves = true),
	KIND(Clamp, "ioF", copy),
	KIND(Conv2d, WINDOW "nnnnniijoF", convolution),
	BINARY(Div, XNND_DIV),
	KIND(StaticResizeBilinear2D, "nnioF", resize_bilinear, .flags = ALIGN_CORNERS),
	KIND(StaticConstantPad, "vvnioF", pad),
	KIND(AvgPooling2d, WINDOW "ioF", pool, .variant = XNND_POOL_AVERAGE, .flags = KEEP_DIMS),
	BINARY(Minimum, XNND_MINIMUM),
	KIND(DepthwiseConv2d, WINDOW "nnnnnidjoF", convolution),
	KIND(MaxPooling2d, WINDOW "ioF", pool, .variant = XNND_POOL_MAX, .flags = KEEP_DIMS),
	BINARY(Multiply, XNND_MUL),
	BINARY(Subtract, XNND_SUB),
	UNARY(Floor, XNND_FLOOR),
	KIND(Convert, "ioF", copy),
	KIND(GlobalAvgPooling2d, "ioF", global_average, .flags = KEEP_DIMS),
	KIND(StaticReshape, "nvioF", reshape, .moves = true),
	KIND(ArgMaxPooling2d, "nnnnnniooF", arg_max_pool),
	UNARY(SquareRoot, XNND_SQRT),
	UNARY(Ceiling, XNND_CEIL),
	UNARY(Hardswish, XNND_HARD_SWISH),
	KIND(LeakyReLU, "nioF", unary_with_slope, .variant = XNND_LEAKY_RELU),
	BINARY(Maximum, XNND_MAXIMUM),
	UNARY(Negate, XNND_NEG),
	UNARY(Square, XNND_SQUARE),
	KIND(ELU, "nioF", unary_with_slope, .variant = XNND_ELU),
	UNARY(Abs, XNND_ABS),
	BINARY(PReLU, XNND_PRELU),
	KIND(Concatenate2, "nii--oF", concatenate),
	KIND(Concatenate3, "niii-oF", concatenate),
	KIND(Concatenate4, "niiiioF", concatenate),
	KIND(StaticSlice, "nvvioF", slice, .moves = true),
	KIND(ScaledDotProductAttention, "iiiiioF", attention),
	KIND(BatchMatrixMultiply, "iioF", matmul, .flags = XNN_TRANSPOSED_WEIGHTS),
	KIND(Concatenate5, "niiiioFi", concatenate),
	KIND(ConvTranspose2d, WINDOW "nnnnniijoF", convolution, .variant = true),
	UNARY(ReciprocalSquareRoot, XNND_RSQRT),
	UNARY(Log, XNND_LOG),
	UNARY(Gelu, XNND_GELU),
	UNARY(Tanh, XNND_TANH),
	UNARY(Exp, XNND_EXP),
	UNARY(Sin, XNND_SIN),
	KIND(Copy, "ioF", copy, .moves = true),
	UNARY(Cos, XNND_COS),
	UNARY(ApproxGelu, XNND_GELU_TANH),
};

const struct xnnd_xnn_kind *xnnd_xnn_kind(unsigned number)
{
	return number >= 1 && number <= XNND_COUNT(kinds) ? &kinds[number - 1] : NULL;
}

static void expand(struct xnnd_builder *b, const struct xnnd_node *graph_node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_xnn_node *node = graph_node->params;

	out[0] = node->kind->expand(b, node, in, out);
	if (node->min != -INFINITY || node->max != INFINITY)
		out[0] = xnnd_build_unary_with(b, XNND_CLAMP, out[0], node->min, node->max);
}

const struct xnnd_op xnnd_op_xnn = {
	.name = "XNNPACK node",
	.min_inputs = 1,
	.max_inputs = XNND_VARIADIC,
	.n_outputs = XNND_VARIADIC,
	.expand = expand,
};
