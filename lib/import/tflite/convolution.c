/* convolution.c: convolutions, plain and transposed, and pooling. */
#include "lib/import/tflite/scope.h"
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/pooling.h"

#define L2_POOL (-1)

/* The padding of MediaPipe's operators, which is LiteRT's C enum rather than the schema's. */
enum {
	C_PADDING_SAME = 1,
	C_PADDING_VALID
};

/* @size and @length have an entry for each spatial axis. */
static struct xnnd_window make_window(const struct tfl_options *o, int n_axes, const int64_t *size,
				      const int64_t *length)
{
	struct xnnd_window window = xnnd_window_unit();

	for (int axis = 0; axis < n_axes; axis++) {
		int from = XNND_MAX_SPATIAL - n_axes + axis;

		window.size[axis] = size[axis];
		window.stride[axis] = o->stride[from];
		window.dilation[axis] = o->dilation[from] ? o->dilation[from] : 1;
		if (o->padding == TFL_SAME)
			xnnd_window_pad_same(&window, axis, length[axis], false);
	}
	return window;
}

struct xnnd_window xnnd_tfl_conv_window(const struct tfl_call *c)
{
	return make_window(c->options, 2, xnnd_build_shape(c->b, c->in[1])->dims + 1,
			   xnnd_build_shape(c->b, c->in[0])->dims + 1);
}

/* Weights are [O, H, W, C / groups]; depthwise [1, H, W, O]; or in three dimensions [D, H, W, C, O]. */
enum conv_kind {
	CONV_2D,
	DEPTHWISE,
	CONV_3D
};

static void expand_conv(const struct tfl_call *c)
{
	static const int from_depthwise[] = { 3, 1, 2, 0 }, from_3d[] = { 4, 0, 1, 2, 3 };
	enum conv_kind kind = c->node->op->variant;
	int rank = kind == CONV_3D ? 5 : 4;
	const struct xnnd_shape *x = xnnd_tfl_input_shape(c, 0, rank, rank);

	if (!x || !xnnd_tfl_input_shape(c, 1, rank, rank))
		return;

	uint32_t weights = xnnd_tfl_weights(c, 0, 1,
					    kind == CONV_2D	? NULL
					    : kind == DEPTHWISE ? from_depthwise
								: from_3d);
	const struct xnnd_shape *w = xnnd_build_shape(c->b, weights);
	struct xnnd_conv_options options = {
		.window = c->window ? *c->window : make_window(c->options, rank - 2, w->dims + 1, x->dims + 1),
		.groups = XNND_MAX(x->dims[rank - 1] / XNND_MAX(w->dims[rank - 1], 1), 1),
		.dynamic = xnnd_tfl_is_hybrid(c, 0, 1),
	};
	uint32_t input = xnnd_tfl_dequantize(c->b, c->node->inputs[0], c->in[0]);

	c->out[0] = xnnd_build_conv(c->b, input, weights, xnnd_tfl_bias(c, 0, 1, 2), &options);
}

/* The gradient of the convolution that takes @y's shape to that of input @x. The weights are input 1. */
static void transpose_conv(const struct tfl_call *c, uint32_t x, uint32_t bias, const struct xnnd_shape *y)
{
	static const int from_3d[] = { 3, 0, 1, 2, 4 };
	const struct xnnd_shape *in = xnnd_tfl_input_shape(c, x, y->rank, y->rank);

	if (!in || !xnnd_tfl_input_shape(c, 1, y->rank, y->rank))
		return;

	uint32_t weights = xnnd_tfl_weights(c, x, 1, y->rank == 5 ? from_3d : NULL);
	const struct xnnd_shape *w = xnnd_build_shape(c->b, weights);
	struct xnnd_conv_options options = { .groups = 1, .transposed = true, .dynamic = xnnd_tfl_is_hybrid(c, x, 1) };
	struct xnnd_window *window = &options.window;

	if (!xnnd_shape_is_valid(y) || y->dims[y->rank - 1] != w->dims[0])
		xnnd_build_fail(c->b, -EINVAL, "weights of %s cannot make %s", xnnd_shape_text(w).text,
				xnnd_shape_text(y).text);
	*window = make_window(c->options, y->rank - 2, w->dims + 1, y->dims + 1);
	if (!xnnd_window_is_valid(window, y->rank - 2))
		xnnd_build_fail(c->b, -EINVAL, "its strides, dilations and sizes must be positive");
	for (int axis = 0; xnnd_build_ok(c->b) && axis < y->rank - 2; axis++) {
		int64_t reached = (in->dims[axis + 1] - 1) * window->stride[axis] + xnnd_window_extent(window, axis);
		int64_t excess = reached - window->before[axis] - y->dims[axis + 1];

		window->after[axis] = XNND_MAX(excess, 0);
		options.output_padding[axis] = XNND_MAX(-excess, 0);
	}

	uint32_t input = xnnd_tfl_dequantize(c->b, c->node->inputs[x], c->in[x]);

	c->out[0] = xnnd_build_conv(c->b, input, weights, xnnd_tfl_bias(c, x, 1, bias), &options);
}

static void expand_transposed(const struct tfl_call *c)
{
	struct xnnd_shape y = { .rank = c->node->op->variant == CONV_3D ? 5 : 4 };

	if (xnnd_tfl_read_exactly(c, 0, y.dims, y.rank))
		transpose_conv(c, 2, 3, &y);
}

/* The file's own output shape holds for its own input shape. For others, MediaPipe's kernel has a rule. */
static void expand_mediapipe_transposed(const struct tfl_call *c)
{
	const struct xnnd_shape *x = xnnd_tfl_input_shape(c, 0, 4, 4), *w = xnnd_tfl_input_shape(c, 1, 4, 4);
	struct xnnd_shape y = c->node->outputs[0]->shape;

	if (!x || !w)
		return;
	if (y.rank != 4 || !xnnd_shape_is_valid(&y) || !xnnd_shape_equal(x, &c->node->inputs[0]->shape)) {
		y = XNND_SHAPE(x->dims[0], 0, 0, w->dims[0]);
		for (int axis = 1; axis <= 2; axis++) {
			int64_t stride = c->options->stride[axis], last = x->dims[axis] - 1;

			y.dims[axis] = stride * last + w->dims[axis];
			if (c->options->padding == TFL_SAME)
				y.dims[axis] -= XNND_MAX(w->dims[axis] - last % stride - 1, 0);
		}
	}
	transpose_conv(c, 0, 2, &y);
}

/* Its options are a C struct, which later versions have made longer by a fused activation and more. */
static int import_mediapipe_transposed(struct tfl_scope *scope, struct tfl_step *step)
{
	struct xnnd_reader r = xnnd_reader_of(step->custom_options.data, step->custom_options.size);
	struct tfl_options *o = &step->node->options;
	int32_t padding = xnnd_reader_i32(&r);

	o->padding = padding == C_PADDING_SAME ? TFL_SAME : TFL_VALID;
	o->stride[2] = xnnd_reader_i32(&r);
	o->stride[1] = xnnd_reader_i32(&r);
	if (r.failed || (padding != C_PADDING_SAME && padding != C_PADDING_VALID) || o->stride[1] < 1 ||
	    o->stride[2] < 1)
		return xnnd_tfl_malformed(scope->model, "its options are not a padding and two strides");
	while (xnnd_reader_left(&r))
		if (xnnd_reader_u8(&r))
			return xnnd_tfl_refuse(scope, step, "with options after its strides");
	return xnnd_tfl_add_node(scope, step);
}

static void expand_pool(const struct tfl_call *c)
{
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, 4, 4);
	int64_t size[] = { c->options->size[1], c->options->size[2] };
	bool is_l2 = c->node->op->variant == L2_POOL;

	if (!shape)
		return;

	struct xnnd_pool_options options = {
		.fn = is_l2 ? XNND_POOL_AVERAGE : (enum xnnd_pool_fn)c->node->op->variant,
		.window = make_window(c->options, 2, size, shape->dims + 1),
	};

	c->out[0] = xnnd_build_pool(c->b, is_l2 ? xnnd_build_unary(c->b, XNND_SQUARE, c->in[0]) : c->in[0], &options);
	if (is_l2)
		c->out[0] = xnnd_build_unary(c->b, XNND_SQRT, c->out[0]);
}

#define PADDING TFL_ENUM(padding, TFL_VALID)
#define STRIDES TFL_INT(stride[2]), TFL_INT(stride[1])
#define DILATIONS TFL_INT(dilation[2]), TFL_INT(dilation[1])

static const struct tfl_layout pool_layout = {
	5,
	{ PADDING, STRIDES, TFL_INT(size[2]), TFL_INT(size[1]), TFL_ACTIVATION },
};
static const struct tfl_layout conv_3d_layout = {
	106,
	{ PADDING, TFL_INT(stride[0]), STRIDES, TFL_ACTIVATION, TFL_INT(dilation[0]), DILATIONS },
};

const struct tfl_operator xnnd_tfl_convolution[] = {
	{ TFL_OPERATOR("CONV_2D", expand_conv, 2, 3), .treatment = TFL_WEIGHTED, .variant = CONV_2D,
	  .layout = TFL_LAYOUT(1, PADDING, STRIDES, TFL_ACTIVATION, DILATIONS, TFL_IMPLIED) },
	{ TFL_OPERATOR("DEPTHWISE_CONV_2D", expand_conv, 2, 3), .treatment = TFL_WEIGHTED, .variant = DEPTHWISE,
	  .layout = TFL_LAYOUT(2, PADDING, STRIDES, TFL_IMPLIED, TFL_ACTIVATION, DILATIONS) },
	{ TFL_OPERATOR("CONV_3D", expand_conv, 2, 3), .treatment = TFL_WEIGHTED, .variant = CONV_3D,
	  .layout = &conv_3d_layout },
	{ TFL_OPERATOR("TRANSPOSE_CONV", expand_transposed, 3, 4), .treatment = TFL_WEIGHTED, .steers = TFL_BIT(0),
	  .layout = TFL_LAYOUT(49, PADDING, STRIDES, TFL_ACTIVATION, TFL_IMPLIED) },
	{ TFL_OPERATOR("CONV_3D_TRANSPOSE", expand_transposed, 3, 4), .treatment = TFL_WEIGHTED, .steers = TFL_BIT(0),
	  .variant = CONV_3D, .layout = &conv_3d_layout },
	{ TFL_OPERATOR("CUSTOM:Convolution2DTransposeBias", expand_mediapipe_transposed, 2, 3),
	  .treatment = TFL_WEIGHTED, .import = import_mediapipe_transposed },
	{ TFL_OPERATOR("AVERAGE_POOL_2D", expand_pool, 1, 1), .ignores_scales = TFL_ALL_TYPES,
	  .variant = XNND_POOL_AVERAGE, .layout = &pool_layout },
	{ TFL_OPERATOR("L2_POOL_2D", expand_pool, 1, 1), .variant = L2_POOL, .layout = &pool_layout },
	{ TFL_OPERATOR("MAX_POOL_2D", expand_pool, 1, 1), .treatment = TFL_ORDERED, .ignores_scales = TFL_ALL_TYPES,
	  .variant = XNND_POOL_MAX, .layout = &pool_layout },
	{ 0 },
};
