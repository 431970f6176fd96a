/* integer-product.c: the exact products of 8-bit integers that quantize.h declares, from plainer operators. */
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/qconv.h"
#include "lib/ops/quantize.h"

#define MIN_GROUP_OUTPUTS 4 /* with fewer, the float kernels are the faster */

/* @x less @zero, as @dtype. A vector of zero points lies along @axis. */
static uint32_t build_centred(struct xnnd_builder *b, uint32_t x, uint32_t zero, int axis, enum xnnd_dtype dtype)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x), along = { 0 };

	if (!xnnd_is_byte(xnnd_build_dtype(b, x)) ||
	    (zero != XNND_NO_VALUE && xnnd_build_dtype(b, zero) != xnnd_build_dtype(b, x)))
		return xnnd_build_fail(b, -EINVAL, "an operand and its zero point must both be int8 or both uint8");
	x = xnnd_build_cast(b, x, dtype);
	if (zero == XNND_NO_VALUE)
		return x;
	if (xnnd_build_count(b, zero) == 1) {
		zero = xnnd_build_reshape(b, zero, &along);
	} else if (xnnd_build_rank(b, zero) == 1 && axis >= 0 && axis < shape.rank) {
		along.rank = shape.rank - axis;
		for (int i = 0; i < along.rank; i++)
			along.dims[i] = i ? 1 : XNND_DIM_OPEN;
		zero = xnnd_build_reshape(b, zero, &along);
	}
	x = xnnd_build_binary(b, XNND_SUB, x, xnnd_build_cast(b, zero, dtype));
	if (!xnnd_shape_equal(xnnd_build_shape(b, x), &shape))
		return xnnd_build_fail(b, -EINVAL, "the zero point does not fit %s", xnnd_shape_text(&shape).text);
	return x;
}

uint32_t xnnd_build_integer_matmul(struct xnnd_builder *b, uint32_t x, uint32_t y, uint32_t x_zero, uint32_t y_zero)
{
	x = build_centred(b, x, x_zero, xnnd_build_rank(b, x) - 2, XNND_I32);
	y = build_centred(b, y, y_zero, xnnd_build_rank(b, y) - 1, XNND_I32);
	return xnnd_build_matmul(b, x, y);
}

static bool suits_qconv(const struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t weights_zero,
			const struct xnnd_conv_options *options)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, weights);

	if ((shape->rank != 3 && shape->rank != 4) || xnnd_build_rank(b, x) != shape->rank || options->transposed)
		return false;
	return xnnd_build_is_constant(b, weights) && (!weights_zero || xnnd_build_is_constant(b, weights_zero)) &&
	       (!weights_zero || xnnd_build_rank(b, weights_zero) <= 1) && xnnd_build_count(b, x) &&
	       xnnd_shape_count(shape) && xnnd_shape_span(shape, 1, shape->rank) <= XNND_QCONV_MAX_TERMS &&
	       options->groups >= 1 && (options->groups == 1 || options->groups <= shape->dims[0] / MIN_GROUP_OUTPUTS);
}

/* With two spatial axes, channels last. */
static uint32_t as_image(struct xnnd_builder *b, uint32_t value, const struct xnnd_conv_options *options)
{
	int rank = xnnd_build_rank(b, value);

	if (options->channels_first)
		value = xnnd_build_move_axis(b, value, 1, rank - 1);
	return rank == 3 ? xnnd_build_unsqueeze(b, value, 1) : value;
}

static uint32_t build_qconv(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t x_zero,
			    uint32_t weights_zero, const struct xnnd_conv_options *options)
{
	int rank = xnnd_build_rank(b, x);
	struct xnnd_shape outputs = XNND_SHAPE(xnnd_build_shape(b, weights)->dims[0]);
	uint32_t in[XNND_QCONV_N_INPUTS] = { [XNND_QCONV_X_ZERO] = x_zero };

	in[XNND_QCONV_X] = as_image(b, x, options);
	in[XNND_QCONV_WEIGHTS] = as_image(b, weights, options);
	in[XNND_QCONV_BIAS] = xnnd_build_full(b, XNND_F32, &outputs, 0);
	in[XNND_QCONV_SCALES] = xnnd_build_full(b, XNND_F32, &outputs, 1);
	in[XNND_QCONV_ZEROS] = weights_zero ? xnnd_build_broadcast(b, weights_zero, &outputs)
					    : xnnd_build_full(b, xnnd_build_dtype(b, weights), &outputs, 0);

	struct xnnd_qconv_params params = {
		.conv = xnnd_conv_params_from(options, rank - 4, xnnd_build_shape(b, in[XNND_QCONV_WEIGHTS])),
		.in = xnnd_affine_of(xnnd_build_dtype(b, x), 1, 0),
		.out.dtype = XNND_I32,
	};
	uint32_t sums = xnnd_build_op(b, &xnnd_op_qconv, &params, in, XNND_QCONV_N_INPUTS);

	if (rank == 3)
		sums = xnnd_build_squeeze(b, sums, 1);
	return options->channels_first ? xnnd_build_move_axis(b, sums, rank - 1, 1) : sums;
}

/*
 * @x and @weights are whole floats. Floats hold integers up to 2^24 exactly, so the weights are cut into digits small
 * enough to keep each sum below.
 */
static uint32_t build_by_digits(struct xnnd_builder *b, uint32_t x, uint32_t weights,
				const struct xnnd_conv_options *options)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, weights);
	size_t terms = shape->rank ? xnnd_shape_span(shape, 1, shape->rank) : 1;
	size_t base = 1 + (1 << 24) / UINT8_MAX / XNND_MAX(terms, 1);
	struct xnnd_conv_options exact = *options;
	uint32_t sum = XNND_NO_VALUE;

	exact.exact = true;
	if (base < 2)
		return xnnd_build_fail(b, -ENOTSUP, "an integer convolution of %zu terms is too large", terms);
	for (size_t place = 1; place <= UINT8_MAX; place *= base) {
		uint32_t digit = xnnd_build_binary_scalar(b, XNND_DIV, weights, (double)place), part;

		digit = xnnd_build_binary_scalar(b, XNND_FMOD, xnnd_build_unary(b, XNND_TRUNC, digit), (double)base);
		part = xnnd_build_cast(b, xnnd_build_conv(b, x, digit, XNND_NO_VALUE, &exact), XNND_I32);
		if (place > 1)
			part = xnnd_build_binary(b, XNND_ADD, sum,
						 xnnd_build_binary_scalar(b, XNND_MUL, part, (double)place));
		sum = part;
	}
	return sum;
}

uint32_t xnnd_build_integer_conv(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t x_zero,
				 uint32_t weights_zero, const struct xnnd_conv_options *options)
{
	if (x_zero != XNND_NO_VALUE && xnnd_build_count(b, x_zero) != 1)
		return xnnd_build_fail(b, -EINVAL, "the input's zero point must be a scalar");

	/* These also check the types and the zero points. */
	uint32_t real_x = build_centred(b, x, x_zero, 0, XNND_F32);
	uint32_t real_weights = build_centred(b, weights, weights_zero, 0, XNND_F32);

	if (xnnd_build_ok(b) && suits_qconv(b, x, weights, weights_zero, options))
		return build_qconv(b, x, weights, x_zero, weights_zero, options);
	return build_by_digits(b, real_x, real_weights, options);
}
