/* quantized-product.c: finds the convolutions, linear layers and averages whose operands are 8-bit integers. */
#include <math.h>

#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/qconv.h"
#include "lib/ops/qelementwise.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "lib/passes/match.h"
#include "lib/passes/quantized.h"
#include "lib/tuned/compact.h"

#define MAX_AVERAGE_TAPS 256

struct product {
	struct xnnd_qconv_params params;
	uint32_t in[XNND_QCONV_N_INPUTS];
};

static struct product pointwise_product(void)
{
	return (struct product){ .params = { .conv = { xnnd_window_unit(), 1, .min = -INFINITY, .max = INFINITY },
					     .in.dtype = XNND_F32,
					     .out.dtype = XNND_F32 } };
}

/* @value, of one element or of @n, as a vector of @n; or @absent everywhere. */
static uint32_t by_channel(struct xnnd_builder *b, uint32_t value, int64_t n, enum xnnd_dtype dtype, double absent)
{
	if (!value)
		return xnnd_build_full(b, dtype, &XNND_SHAPE(n), absent);
	return xnnd_build_broadcast(b, xnnd_build_reshape(b, value, &XNND_SHAPE(XNND_DIM_OPEN)), &XNND_SHAPE(n));
}

static uint32_t build_product(struct xnnd_builder *b, struct product *p)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, p->in[XNND_QCONV_WEIGHTS]);
	const struct xnnd_shape *shape = xnnd_build_shape(b, p->in[XNND_QCONV_WEIGHTS]);

	if (!xnnd_build_ok(b) || !xnnd_build_count(b, p->in[XNND_QCONV_X]) ||
	    xnnd_shape_span(shape, 1, 4) > XNND_QCONV_MAX_TERMS)
		return XNND_NO_VALUE;
	p->in[XNND_QCONV_BIAS] = by_channel(b, p->in[XNND_QCONV_BIAS], shape->dims[0], XNND_F32, 0);
	p->in[XNND_QCONV_SCALES] = by_channel(b, p->in[XNND_QCONV_SCALES], shape->dims[0], XNND_F32, 1);
	p->in[XNND_QCONV_ZEROS] = by_channel(b, p->in[XNND_QCONV_ZEROS], shape->dims[0], dtype, 0);
	return xnnd_build_op(b, &xnnd_op_qconv, &p->params, p->in, XNND_QCONV_N_INPUTS);
}

/* For a product whose operands are still [..., K] and [N, K]. */
static uint32_t build_linear(struct xnnd_builder *b, struct product *p, struct xnnd_shape shape)
{
	const int64_t *dims = xnnd_build_shape(b, p->in[XNND_QCONV_WEIGHTS])->dims;

	if (!xnnd_shape_count(&shape))
		return XNND_NO_VALUE;
	p->in[XNND_QCONV_X] = xnnd_build_reshape(b, p->in[XNND_QCONV_X], &XNND_SHAPE(1, 1, XNND_DIM_OPEN, dims[1]));
	p->in[XNND_QCONV_WEIGHTS] =
		xnnd_build_reshape(b, p->in[XNND_QCONV_WEIGHTS], &XNND_SHAPE(dims[0], 1, 1, dims[1]));
	shape.dims[shape.rank - 1] = dims[0];

	uint32_t y = build_product(b, p);

	return y ? xnnd_build_reshape(b, y, &shape) : y;
}

/* Takes (x, weights, bias) if the weights have at most a scale for each output, and x is or may be quantised. */
static bool match_operands(struct xnnd_builder *b, const uint32_t *in, bool is_dynamic, struct product *p)
{
	const struct xnnd_node *weights = xnnd_build_producer(b, in[1], &xnnd_op_dequantize);

	if (!weights || !xnnd_build_is_constant(b, in[1]) || (in[2] && !xnnd_build_is_constant(b, in[2])))
		return false;

	const struct xnnd_quant_params *quant = weights->params;
	const struct xnnd_shape *scales = xnnd_build_shape(b, weights->inputs[1]);
	int64_t n_scales = (int64_t)xnnd_shape_count(scales);
	bool is_by_output =
		quant->block ? scales->dims[0] == n_scales && (quant->axis || quant->block == 1) : !quant->axis;
	struct xnnd_affine affine;
	uint32_t x = xnnd_match_dequantized(b, in[0], &affine);

	if ((!x && !is_dynamic) || !xnnd_is_byte(quant->dtype) || (n_scales > 1 && !is_by_output) ||
	    !xnnd_match_below(b, weights->inputs[1], 0x1p30f) || (in[2] && !xnnd_match_below(b, in[2], 0x1p80f)))
		return false;
	if (x)
		p->params.in = affine;
	p->in[XNND_QCONV_X] = x ? x : in[0];
	p->in[XNND_QCONV_WEIGHTS] = weights->inputs[0];
	p->in[XNND_QCONV_BIAS] = in[2];
	p->in[XNND_QCONV_SCALES] = weights->inputs[1];
	p->in[XNND_QCONV_ZEROS] = weights->inputs[2];
	return true;
}

/* Padding an image with its zero point is what the convolution's own padding does. */
static void absorb_padding(struct xnnd_builder *b, struct product *p)
{
	const struct xnnd_node *node = xnnd_build_producer(b, p->in[XNND_QCONV_X], &xnnd_op_pad);
	const struct xnnd_pad_params *pad = node ? node->params : NULL;
	struct xnnd_window window = p->params.conv.window;
	double value = 0;

	if (!pad || pad->mode != XNND_PAD_CONSTANT || pad->before[0] || pad->after[0] || pad->before[3] ||
	    pad->after[3] || (node->inputs[1] && !xnnd_build_match_scalar(b, node->inputs[1], &value)) ||
	    value != p->params.in.zero)
		return;
	for (int axis = 0; axis < 2; axis++) {
		window.before[axis] += pad->before[1 + axis];
		window.after[axis] += pad->after[1 + axis];
	}
	if (xnnd_window_is_valid(&window, 2) && xnnd_build_count(b, node->inputs[0])) {
		p->params.conv.window = window;
		p->in[XNND_QCONV_X] = node->inputs[0];
	}
}

static uint32_t fuse_conv(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in)
{
	struct product p = pointwise_product();

	p.params.conv = *(const struct xnnd_conv_params *)node->params;
	p.params.transposed = node->op == &xnnd_op_deconv;
	if (!match_operands(b, in, p.params.conv.dynamic, &p))
		return XNND_NO_VALUE;
	if (!p.params.transposed)
		absorb_padding(b, &p);
	return build_product(b, &p);
}

static uint32_t fuse_linear(struct xnnd_builder *b, const struct xnnd_matmul_params *params, const uint32_t *in)
{
	struct product p = pointwise_product();
	struct xnnd_compact_weights compact;

	/* Tuning has a better kernel for those. */
	if (params->dynamic && xnnd_compact_match(b, in[1], true, &compact) &&
	    compact.layout.kind == XNND_COMPACT_NIBBLES)
		return XNND_NO_VALUE;
	p.params.conv.min = params->min;
	p.params.conv.max = params->max;
	return match_operands(b, in, params->dynamic, &p) ? build_linear(b, &p, *xnnd_build_shape(b, in[0]))
							  : XNND_NO_VALUE;
}

static uint32_t match_widened(const struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *cast = xnnd_build_producer(b, value, &xnnd_op_cast);

	return cast && xnnd_is_byte(xnnd_build_dtype(b, cast->inputs[0])) ? cast->inputs[0] : XNND_NO_VALUE;
}

/* The bytes of an operand of xnnd_build_integer_matmul(), if it has at most one zero point, or @n along its rows. */
static uint32_t match_centred(struct xnnd_builder *b, uint32_t value, int64_t n, uint32_t *zero)
{
	const struct xnnd_node *sub = xnnd_build_producer(b, xnnd_match_unshaped(b, value), &xnnd_op_binary);
	uint32_t x = match_widened(b, sub ? sub->inputs[0] : xnnd_match_unshaped(b, value));

	if (!x || xnnd_build_count(b, x) != xnnd_build_count(b, value))
		return XNND_NO_VALUE;
	if (sub) {
		const struct xnnd_shape *shape = xnnd_build_shape(b, sub->inputs[1]);
		int64_t count = (int64_t)xnnd_shape_count(shape);

		*zero = match_widened(b, sub->inputs[1]);
		if (((const struct xnnd_binary_params *)sub->params)->fn != XNND_SUB ||
		    xnnd_build_dtype(b, *zero) != xnnd_build_dtype(b, x) ||
		    (count != 1 && (count != n || shape->dims[shape->rank - 1] != n)))
			return XNND_NO_VALUE;
	}
	return xnnd_build_reshape(b, x, xnnd_build_shape(b, value));
}

/* The floats of an exact integer product with a constant matrix: dynamic quantisation, as ONNX writes it. */
static uint32_t fuse_integer_matmul(struct xnnd_builder *b, uint32_t sums)
{
	const struct xnnd_node *matmul = xnnd_build_producer(b, xnnd_match_unshaped(b, sums), &xnnd_op_matmul);
	struct product p = pointwise_product();

	if (!matmul || xnnd_build_dtype(b, sums) != XNND_I32 || !xnnd_build_is_constant(b, matmul->inputs[1]))
		return XNND_NO_VALUE;

	const struct xnnd_shape *shape = xnnd_build_shape(b, matmul->inputs[1]);
	struct xnnd_shape matrix = XNND_SHAPE(shape->dims[shape->rank - 2], shape->dims[shape->rank - 1]);
	uint32_t x = match_centred(b, matmul->inputs[0], 1, &p.in[XNND_QCONV_X_ZERO]);
	uint32_t weights = match_centred(b, matmul->inputs[1], matrix.dims[1], &p.in[XNND_QCONV_ZEROS]);

	if (!x || !weights || xnnd_shape_span(shape, 0, shape->rank - 2) != 1)
		return XNND_NO_VALUE;
	p.params.in = xnnd_affine_of(xnnd_build_dtype(b, x), 1, 0);
	p.in[XNND_QCONV_X] = x;
	p.in[XNND_QCONV_WEIGHTS] = xnnd_build_move_axis(b, xnnd_build_reshape(b, weights, &matrix), 0, 1);
	x = build_linear(b, &p, *xnnd_build_shape(b, x));
	return x ? xnnd_build_reshape(b, x, xnnd_build_shape(b, sums)) : x;
}

uint32_t xnnd_fuse_quantized_product(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in)
{
	if (node->op == &xnnd_op_conv || node->op == &xnnd_op_deconv)
		return fuse_conv(b, node, in);
	if (node->op == &xnnd_op_linear)
		return fuse_linear(b, node->params, in);
	if (node->op == &xnnd_op_cast && ((const struct xnnd_cast_params *)node->params)->dtype == XNND_F32)
		return fuse_integer_matmul(b, in[0]);
	return XNND_NO_VALUE;
}

/* The mean of @x over @axes, if those of them that are longer than 1 lie together. */
static uint32_t build_mean(struct xnnd_builder *b, uint32_t x, uint32_t axes, const struct xnnd_qmean_params *params)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	struct xnnd_shape parts = XNND_SHAPE(1, 1, 1);

	for (int axis = 0; axis < shape->rank; axis++) {
		bool is_reduced = axes >> axis & 1;

		if (is_reduced && shape->dims[axis] > 1 && parts.dims[2] > 1)
			return XNND_NO_VALUE;
		parts.dims[is_reduced ? 1 : parts.dims[1] > 1 ? 2 : 0] *= shape->dims[axis];
	}
	/* The kernel works across the last axis. */
	if (parts.dims[1] > XNND_QMEAN_MAX_TERMS || parts.dims[2] < 4)
		return XNND_NO_VALUE;
	return XNND_BUILD(b, &xnnd_op_qmean, params, xnnd_build_reshape(b, x, &parts));
}

/* Where every window has the same divisor, average pooling is a depthwise convolution with equal weights. */
static uint32_t build_pool(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_params *pool,
			   const struct xnnd_qmean_params *sides)
{
	const struct xnnd_window *w = &pool->window;
	const int64_t *dims = xnnd_build_shape(b, x)->dims;
	bool is_padded = w->before[0] | w->before[1] | w->after[0] | w->after[1];
	struct product p = pointwise_product();

	if (!is_padded && w->size[0] == dims[1] && w->size[1] == dims[2])
		return build_mean(b, x, 1 << 1 | 1 << 2, sides);
	if ((is_padded && (pool->fn != XNND_POOL_AVERAGE_PADDED || pool->uncounted[0] || pool->uncounted[1])) ||
	    w->size[0] * w->size[1] > MAX_AVERAGE_TAPS || dims[3] > XNND_MAX_ELEMENTS / MAX_AVERAGE_TAPS)
		return XNND_NO_VALUE;
	p.params.conv.window = *w;
	p.params.conv.groups = (int32_t)dims[3];
	p.params.in = sides->in;
	p.params.out = sides->out;
	p.in[XNND_QCONV_X] = x;
	p.in[XNND_QCONV_WEIGHTS] = xnnd_build_full(b, XNND_I8, &XNND_SHAPE(dims[3], w->size[0], w->size[1], 1), 1);
	p.in[XNND_QCONV_SCALES] = xnnd_build_scalar(b, XNND_F32, 1 / (double)(w->size[0] * w->size[1]));
	return build_product(b, &p);
}

uint32_t xnnd_fuse_quantized_average(struct xnnd_builder *b, uint32_t value, const struct xnnd_affine *out)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;
	const struct xnnd_reduce_params *reduce = node->params;
	const struct xnnd_pool_params *pool = node->params;
	struct xnnd_qmean_params sides = { .out = *out };
	uint32_t x = xnnd_match_dequantized(b, node->inputs[0], &sides.in), mean = XNND_NO_VALUE;

	if (!x || !xnnd_build_count(b, x))
		return XNND_NO_VALUE;
	if (node->op == &xnnd_op_reduce && reduce->fn == XNND_REDUCE_MEAN)
		mean = build_mean(b, x, reduce->axes, &sides);
	else if (node->op == &xnnd_op_pool && pool->fn != XNND_POOL_MAX)
		mean = build_pool(b, x, pool, &sides);
	return mean ? xnnd_build_reshape(b, mean, xnnd_build_shape(b, value)) : mean;
}
