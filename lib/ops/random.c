#include "lib/ops/random.h"

#include <math.h>

#include "lib/kernels/random.h"
#include "lib/ops/along.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

#define OPERATIONS_PER_NUMBER 32 /* the generator's rounds make four numbers in about 130 */

struct random_params {
	struct xnnd_shape_params shape;
	struct xnnd_seed seed;
	uint64_t is_normal;
};

struct filling {
	xnnd_random_fn *fn;
	struct xnnd_random_sequence sequence;
	float *to;
	size_t count;
};

static int infer_random(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct random_params *params = call->params;

	*out = (struct xnnd_tensor){ XNND_F32, xnnd_shape_of_params(&params->shape), NULL };
	return 0;
}

static int prepare_random(const struct xnnd_call *call XNND_UNUSED, struct xnnd_prepared *prepared)
{
	prepared->setup = xnnd_random_kernels();
	return 0;
}

static void fill_tiles(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct filling *filling = context;
	size_t start = first * XNND_RANDOM_TILE, stop = XNND_MIN(end * XNND_RANDOM_TILE, filling->count);

	filling->fn(filling->to + start, stop - start, &filling->sequence, first);
}

static uint64_t flops_random(const struct xnnd_call *call)
{
	return (uint64_t)xnnd_shape_count(&call->out[0].shape) * OPERATIONS_PER_NUMBER;
}

static const char *run_random(const struct xnnd_call *call)
{
	const struct random_params *params = call->params;
	const struct xnnd_random_kernels *kernels = call->setup;
	struct xnnd_draw *draw = call->draw;
	struct filling filling = {
		.fn = params->is_normal ? kernels->normal : kernels->uniform,
		.sequence = { { params->seed.is_given ? params->seed.value : draw->seed, draw->step }, draw->n_taken },
		.to = call->dst[0],
		.count = xnnd_shape_count(&call->out[0].shape),
	};

	draw->n_taken++;
	xnnd_call_ranges(call, fill_tiles, &filling, XNND_DIV_UP(filling.count, XNND_RANDOM_TILE), filling.count * 4);
	return NULL;
}

static const struct xnnd_op op_random = {
	.name = "random",
	.flags = XNND_OP_VOLATILE,
	.params_size = sizeof(struct random_params),
	.infer = infer_random,
	.prepare = prepare_random,
	.kernel = run_random,
	.flops = flops_random,
};

static uint32_t build_standard(struct xnnd_builder *b, bool is_normal, const struct xnnd_shape *shape,
			       struct xnnd_seed seed)
{
	struct random_params params = { xnnd_params_of_shape(shape), seed, is_normal };

	return xnnd_build_op(b, &op_random, &params, NULL, 0);
}

/* x * @scale + @shift, as @dtype. */
static uint32_t stretch(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype, double scale, double shift)
{
	if (!xnnd_dtype_is_float(dtype))
		return xnnd_build_fail(b, -EINVAL, "its random numbers cannot be %s", xnnd_dtype_name(dtype));
	if (dtype == XNND_F64)
		x = xnnd_build_cast(b, x, dtype);
	x = xnnd_build_binary_scalar(b, XNND_MUL, x, scale);
	x = xnnd_build_binary_scalar(b, XNND_ADD, x, shift);
	return xnnd_build_cast(b, x, dtype);
}

/* The largest number of @dtype below @high, to which all that would round to @high are lowered. */
static double just_below(enum xnnd_dtype dtype, double high)
{
	int precision = dtype == XNND_F16 ? 11 : dtype == XNND_BF16 ? 8 : 24;
	double spacing = ldexp(1, ilogb(nextafter(high, -INFINITY)) + 1 - precision);

	return dtype == XNND_F64 || high == 0 ? high : high - spacing;
}

uint32_t xnnd_build_uniform(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double low,
			    double high, struct xnnd_seed seed)
{
	uint32_t x = stretch(b, build_standard(b, false, shape, seed), dtype, high - low, low);

	if (!(low < high) || !isfinite(high))
		return x;
	return xnnd_build_binary_scalar(b, XNND_MINIMUM, x, fmax(just_below(dtype, high), low));
}

uint32_t xnnd_build_normal(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double mean,
			   double deviation, struct xnnd_seed seed)
{
	return stretch(b, build_standard(b, true, shape, seed), dtype, deviation, mean);
}

uint32_t xnnd_build_exponential(struct xnnd_builder *b, const struct xnnd_shape *shape, struct xnnd_seed seed)
{
	uint32_t x = build_standard(b, false, shape, seed);

	x = xnnd_build_binary_scalar(b, XNND_MAXIMUM, x, 0x1p-25); /* half a step, so that no logarithm is infinite */
	return xnnd_build_unary(b, XNND_NEG, xnnd_build_unary(b, XNND_LOG, x));
}

uint32_t xnnd_build_bernoulli(struct xnnd_builder *b, uint32_t probability, const struct xnnd_shape *shape,
			      struct xnnd_seed seed)
{
	uint32_t x = build_standard(b, false, shape, seed);

	return xnnd_build_binary(b, XNND_LESS, x, xnnd_build_cast(b, probability, XNND_F32));
}

void xnnd_build_dropout(struct xnnd_builder *b, uint32_t x, double ratio, struct xnnd_seed seed, uint32_t out[2])
{
	if (!(ratio >= 0 && ratio <= 1))
		xnnd_build_fail(b, -EINVAL, "it cannot drop a share of %g", ratio);

	uint32_t scaled = xnnd_build_binary_scalar(b, XNND_MUL, x, ratio < 1 ? 1 / (1 - ratio) : 0);

	out[1] = xnnd_build_bernoulli(b, xnnd_build_scalar(b, XNND_F32, 1 - ratio), xnnd_build_shape(b, x), seed);
	out[0] = xnnd_build_select(b, out[1], scaled, xnnd_build_scalar(b, xnnd_build_dtype(b, x), 0));
}

enum {
	WEIGHTS,
	FRACTIONS
};

static int infer_classes(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_tensor *weights = &call->in[WEIGHTS], *fractions = &call->in[FRACTIONS];

	if (weights->dtype != XNND_F32 || fractions->dtype != XNND_F32 || weights->shape.rank != 2 ||
	    fractions->shape.rank != 2 || weights->shape.dims[0] != fractions->shape.dims[0] || !weights->shape.dims[1])
		return xnnd_error_set(err, -EINVAL, "needs a matrix with at least one class in each row, not %s",
				      xnnd_shape_text(&weights->shape).text);
	*out = (struct xnnd_tensor){ XNND_I64, fractions->shape, NULL };
	return 0;
}

static int prepare_classes(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = (size_t)call->in[WEIGHTS].shape.dims[1] * sizeof(double);
	return 0;
}

/* The first of the ascending @sums that is above @target, which a class of no weight never is. */
static size_t first_above(const double *sums, size_t count, double target)
{
	size_t low = 0, high = count - 1;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (sums[middle] > target)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

static const char *run_classes(const struct xnnd_call *call)
{
	size_t n_rows = (size_t)call->out[0].shape.dims[0], n_samples = (size_t)call->out[0].shape.dims[1];
	size_t n_classes = (size_t)call->in[WEIGHTS].shape.dims[1];
	const float *weights = call->src[WEIGHTS], *fractions = call->src[FRACTIONS];
	int64_t *classes = call->dst[0];
	double *sums = call->scratch;

	for (size_t row = 0; row < n_rows; row++, weights += n_classes) {
		double total = 0;

		for (size_t i = 0; i < n_classes; i++) {
			if (!(weights[i] >= 0) || isinf(weights[i]))
				return "a probability is negative or not finite";
			total += weights[i];
			sums[i] = total;
		}
		if (total == 0)
			return "all probabilities of a row are zero";
		for (size_t i = row * n_samples; i < (row + 1) * n_samples; i++)
			classes[i] = (int64_t)first_above(sums, n_classes, fractions[i] * total);
	}
	return NULL;
}

/* (weights [rows, classes], fractions [rows, n]) -> the class in which each fraction of its row's total falls. */
static const struct xnnd_op op_classes = {
	.name = "pick_classes",
	.min_inputs = 2,
	.max_inputs = 2,
	.infer = infer_classes,
	.prepare = prepare_classes,
	.kernel = run_classes,
	.flops = xnnd_flops_of_input,
};

uint32_t xnnd_build_multinomial(struct xnnd_builder *b, uint32_t weights, int64_t n_samples, struct xnnd_seed seed)
{
	struct xnnd_shape shape = XNND_SHAPE(xnnd_build_shape(b, weights)->dims[0], n_samples);
	uint32_t fractions = build_standard(b, false, &shape, seed);

	return XNND_BUILD(b, &op_classes, NULL, xnnd_build_cast(b, weights, XNND_F32), fractions);
}
