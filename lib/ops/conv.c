/* conv.c: the convolution nodes: what they accept, their XNNPACK form, and their definition as plain loops. */
#include "lib/ops/conv.h"

#include <inttypes.h>

#include "lib/ops/lower.h"

#define MAX_LOWERED_TERMS (1 << 24) /* XNNPACK counts the bytes of a packed channel in 32 bits */
#define MAX_TILE_PIXELS 32	    /* of any kernel of XNNPACK's */

enum {
	X,
	WEIGHTS,
	BIAS
};

static int check_operands(const struct xnnd_call *call, struct xnnd_error *err)
{
	const struct xnnd_conv_params *p = call->params;
	const struct xnnd_shape *x = &call->in[X].shape, *w = &call->in[WEIGHTS].shape;

	for (int i = X; i <= BIAS; i++)
		if (call->in[i].dtype && call->in[i].dtype != XNND_F32)
			return xnnd_error_set(err, -ENOTSUP, "%s is not supported", xnnd_dtype_name(call->in[i].dtype));
	if (x->rank != 4 || w->rank != 4 || w->dims[1] != p->window.size[0] || w->dims[2] != p->window.size[1])
		return xnnd_error_set(err, -EINVAL, "the weights %s do not fit the window", xnnd_shape_text(w).text);
	if (p->groups < 1 || w->dims[0] % p->groups || w->dims[3] * p->groups != x->dims[3])
		return xnnd_error_set(err, -EINVAL,
				      "the input has %" PRId64 " channels, but the weights map %d groups of %" PRId64
				      " to %" PRId64,
				      x->dims[3], p->groups, w->dims[3], w->dims[0]);
	if (call->in[BIAS].dtype && !xnnd_shape_equal(&call->in[BIAS].shape, &XNND_SHAPE(w->dims[0])))
		return xnnd_error_set(err, -EINVAL, "the bias %s does not fit %" PRId64 " channels",
				      xnnd_shape_text(&call->in[BIAS].shape).text, w->dims[0]);
	return 0;
}

static int refuse_window(struct xnnd_error *err)
{
	return xnnd_error_set(err, -EINVAL, "a kernel size, stride, dilation or padding is out of range");
}

static int infer_conv(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_window *window = &((const struct xnnd_conv_params *)call->params)->window;
	int rc = xnnd_window_is_valid(window, 2) ? check_operands(call, err) : refuse_window(err);

	*out = call->in[X];
	out->shape.dims[3] = call->in[WEIGHTS].shape.dims[0];
	for (int axis = 0; !rc && axis < 2; axis++) {
		int64_t length = call->in[X].shape.dims[axis + 1];

		if (!(out->shape.dims[axis + 1] = xnnd_window_positions(window, axis, length)))
			rc = xnnd_error_set(err, -EINVAL,
					    "an input of length %" PRId64 " is shorter than the kernel's %" PRId64,
					    length, xnnd_window_extent(window, axis));
	}
	return rc;
}

static int infer_deconv(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_window *window = &((const struct xnnd_conv_params *)call->params)->window;
	struct xnnd_window magnitudes = *window;

	for (int axis = 0; axis < 2; axis++) {
		magnitudes.before[axis] = window->before[axis] < 0 ? ~window->before[axis] : window->before[axis];
		magnitudes.after[axis] = window->after[axis] < 0 ? ~window->after[axis] : window->after[axis];
	}

	int rc = xnnd_window_is_valid(&magnitudes, 2) ? check_operands(call, err) : refuse_window(err);

	*out = call->in[X];
	out->shape.dims[3] = call->in[WEIGHTS].shape.dims[0];
	for (int axis = 0; !rc && axis < 2; axis++)
		out->shape.dims[axis + 1] = (call->in[X].shape.dims[axis + 1] - 1) * window->stride[axis] +
					    xnnd_window_extent(window, axis) - window->before[axis] -
					    window->after[axis];
	return rc;
}

/* The input position that @tap reads for output @position, or -1. */
static int64_t source_position(const struct xnnd_window *window, bool transposed, int axis, int64_t position,
			       int64_t tap, int64_t length)
{
	int64_t shift = tap * window->dilation[axis] - window->before[axis], stride = window->stride[axis];
	int64_t source = !transposed		       ? position * stride + shift
			 : (position - shift) % stride ? -1
						       : (position - shift) / stride;

	return source < length ? XNND_MAX(source, -1) : -1;
}

/* Adds one tap's products to the channels of one output pixel. */
static void add_tap(const struct xnnd_call *call, float *sums, const float *pixel, int64_t tap)
{
	const struct xnnd_shape *w = &call->in[WEIGHTS].shape;
	int64_t per_group = w->dims[0] / ((const struct xnnd_conv_params *)call->params)->groups, depth = w->dims[3];

	for (int64_t o = 0; o < w->dims[0]; o++) {
		const float *weights = (const float *)call->src[WEIGHTS] + (o * w->dims[1] * w->dims[2] + tap) * depth;
		const float *channels = pixel + o / per_group * depth;
		float sum = 0;

		for (int64_t c = 0; c < depth; c++)
			sum += channels[c] * weights[c];
		sums[o] += sum;
	}
}

static const char *run_definition(const struct xnnd_call *call, bool transposed)
{
	const struct xnnd_conv_params *p = call->params;
	const int64_t *in = call->in[X].shape.dims, *out = call->out[0].shape.dims;
	const float *x = call->src[X], *bias = call->src[BIAS];
	float *sums = call->dst[0];

	for (int64_t pixel = 0; pixel < out[0] * out[1] * out[2] && xnnd_call_goes_on(call); pixel++, sums += out[3]) {
		for (int64_t o = 0; o < out[3]; o++)
			sums[o] = bias ? bias[o] : 0;
		for (int64_t tap = 0; tap < p->window.size[0] * p->window.size[1]; tap++) {
			int64_t row = source_position(&p->window, transposed, 0, pixel / out[2] % out[1],
						      tap / p->window.size[1], in[1]);
			int64_t column = source_position(&p->window, transposed, 1, pixel % out[2],
							 tap % p->window.size[1], in[2]);

			if (row >= 0 && column >= 0)
				add_tap(call, sums,
					x + ((pixel / out[2] / out[1] * in[1] + row) * in[2] + column) * in[3], tap);
		}
		for (int64_t o = 0; o < out[3]; o++)
			sums[o] = sums[o] < p->min ? p->min : sums[o] > p->max ? p->max : sums[o];
	}
	return NULL;
}

static const char *run_conv(const struct xnnd_call *call)
{
	return run_definition(call, false);
}

static const char *run_deconv(const struct xnnd_call *call)
{
	return run_definition(call, true);
}

bool xnnd_conv_can_lower(const struct xnnd_window *w, bool transposed)
{
	for (int axis = 0; axis < 2; axis++)
		if (xnnd_window_extent(w, axis) > INT32_MAX ||
		    (transposed && (w->before[axis] < 0 || -w->after[axis] >= w->stride[axis])))
			return false;
	return true;
}

/* XNNPACK keeps a pointer for each tap of each pixel of one image, in whole tiles for each phase of a stride. */
static double table_bytes(const struct xnnd_window *w, bool transposed, const int64_t *out)
{
	double taps = (double)w->size[0] * (double)w->size[1];
	double spare = MAX_TILE_PIXELS * (transposed ? (double)out[1] * (double)w->stride[1] : 1);

	return (double)sizeof(void *) * taps * ((double)out[1] * (double)out[2] + spare);
}

bool xnnd_conv_define(struct xnnd_lowering *l, const struct xnnd_conv_params *p, bool transposed, const uint32_t ids[4])
{
	const struct xnnd_window *w = &p->window;
	const int64_t *dims = l->call->in[WEIGHTS].shape.dims;

	if (!l->call->in[WEIGHTS].data || (l->call->in[BIAS].dtype && !l->call->in[BIAS].data) ||
	    !xnnd_conv_can_lower(w, transposed) || dims[1] * dims[2] * dims[3] > MAX_LOWERED_TERMS)
		return false;
	l->table_bytes = table_bytes(w, transposed, l->call->out[0].shape.dims);
	if (!transposed)
		return XNND_LOWER(l, xnn_define_convolution_2d(l->subgraph, w->before[0], w->after[1], w->after[0],
							       w->before[1], w->size[0], w->size[1], w->stride[0],
							       w->stride[1], w->dilation[0], w->dilation[1], p->groups,
							       dims[3], dims[0] / p->groups, p->min, p->max, ids[0],
							       ids[1], ids[2], ids[3], 0));
	/* XNNPACK writes past its tables if the output is too short to hold every phase of the stride. */
	if (l->call->out[0].shape.dims[1] < w->stride[0] || l->call->out[0].shape.dims[2] < w->stride[1])
		return false;
	return XNND_LOWER(l, xnn_define_deconvolution_2d(
				     l->subgraph, w->before[0], XNND_MAX(w->after[1], 0), XNND_MAX(w->after[0], 0),
				     w->before[1], XNND_MAX(-w->after[0], 0), XNND_MAX(-w->after[1], 0), w->size[0],
				     w->size[1], w->stride[0], w->stride[1], w->dilation[0], w->dilation[1], p->groups,
				     dims[3], dims[0] / p->groups, p->min, p->max, ids[0], ids[1], ids[2], ids[3], 0));
}

static bool lower_floats(struct xnnd_lowering *l, bool transposed)
{
	const struct xnnd_conv_params *p = l->call->params;
	uint32_t ids[] = { xnnd_lower_input(l, X, NULL), xnnd_lower_input(l, WEIGHTS, NULL),
			   xnnd_lower_input(l, BIAS, NULL), xnnd_lower_output(l, 0, NULL) };

	return xnnd_lower_keeps_nan(l->call->in[WEIGHTS].shape.dims[0] / p->groups) &&
	       xnnd_conv_define(l, p, transposed, ids);
}

static bool lower_conv(const struct xnnd_call *call XNND_UNUSED, struct xnnd_lowering *l)
{
	return lower_floats(l, false);
}

static bool lower_deconv(const struct xnnd_call *call XNND_UNUSED, struct xnnd_lowering *l)
{
	return lower_floats(l, true);
}

/* Each tap of each output pixel takes time, even if it has no channels or falls between two inputs. */
static uint64_t count_operations(const struct xnnd_call *call, const struct xnnd_shape *image)
{
	const struct xnnd_shape *weights = &call->in[WEIGHTS].shape;
	uint64_t products = (uint64_t)xnnd_shape_span(image, 0, 3) * xnnd_shape_count(weights);
	uint64_t taps = (uint64_t)xnnd_shape_span(&call->out[0].shape, 0, 3) * xnnd_shape_span(weights, 1, 3);

	return XNND_MAX(2 * products, taps);
}

static uint64_t count_conv(const struct xnnd_call *call)
{
	return count_operations(call, &call->out[0].shape);
}

static uint64_t count_deconv(const struct xnnd_call *call)
{
	return count_operations(call, &call->in[X].shape);
}

const struct xnnd_op xnnd_op_conv = {
	.name = "conv",
	.min_inputs = 2,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS | XNND_OP_PACKS_WEIGHTS,
	.params_size = sizeof(struct xnnd_conv_params),
	.infer = infer_conv,
	.lower = lower_conv,
	.kernel = run_conv,
	.flops = count_conv,
};

const struct xnnd_op xnnd_op_deconv = {
	.name = "deconv",
	.min_inputs = 2,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS | XNND_OP_PACKS_WEIGHTS,
	.params_size = sizeof(struct xnnd_conv_params),
	.infer = infer_deconv,
	.lower = lower_deconv,
	.kernel = run_deconv,
	.flops = count_deconv,
};
