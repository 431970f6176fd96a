#include "lib/ops/signal.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/along.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"

#define MAX_LENGTH (1 << 24)
#define MAX_BATCH_POINTS 32768 /* so that a batch stays in the second-level cache */

/* The node transforms the axis before the last, which has exactly the bins that it takes. */
struct dft_params {
	int64_t length;
	int inverse, onesided;
};

struct dft_setup {
	struct xnnd_fft_plan plan;
	size_t n_rows;
};

static int64_t count_bins(const struct dft_params *params, bool of_input)
{
	return params->onesided && of_input == (bool)params->inverse ? params->length / 2 + 1 : params->length;
}

static int infer_dft(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct dft_params *params = call->params;

	*out = (struct xnnd_tensor){ call->in[0].dtype, call->in[0].shape, NULL };

	int64_t *dims = out->shape.dims + XNND_MAX(out->shape.rank - 2, 0);

	if (out->shape.rank < 2 || dims[0] != count_bins(params, true) || dims[1] < 1 || dims[1] > 2)
		return xnnd_error_set(err, -EINVAL, "%s is neither a real nor a complex signal",
				      xnnd_shape_text(&out->shape).text);
	dims[0] = count_bins(params, false);
	dims[1] = params->inverse && params->onesided ? 1 : 2;
	return xnnd_check_float(out, err);
}

int xnnd_fft_plan_init(struct xnnd_fft_plan *plan, struct xnnd_region *region)
{
	struct xnnd_fft *fft = &plan->fft;
	size_t n_table;

	fft->batch = XNND_MAX(XNND_MIN(fft->batch, MAX_BATCH_POINTS / fft->length), 1);
	plan->kernels = xnnd_fft_kernels();
	plan->kernels->measure(fft, &n_table, &plan->n_scratch);

	float *tables = xnnd_region_alloc(region, n_table, sizeof(float));
	float *scratch = calloc(plan->n_scratch, sizeof(float));
	int rc = tables && scratch ? 0 : -ENOMEM;

	if (!rc)
		plan->kernels->init(fft, tables, scratch);
	free(scratch);
	return rc;
}

static int prepare_dft(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct dft_params *params = call->params;
	const struct xnnd_shape *in = &call->in[0].shape, *out = &call->out[0].shape;
	struct dft_setup *setup = xnnd_region_alloc(prepared->region, 1, sizeof(*setup));
	size_t n_rows = xnnd_shape_span(in, 0, in->rank - 2), length = (size_t)params->length;

	if (!setup)
		return -ENOMEM;
	setup->n_rows = n_rows;
	setup->plan.fft = (struct xnnd_fft){ .length = length,
					     .in_bins = (size_t)count_bins(params, true),
					     .out_bins = (size_t)count_bins(params, false),
					     .in_parts = (size_t)in->dims[in->rank - 1],
					     .out_parts = (size_t)out->dims[in->rank - 1],
					     .batch = call->in[0].dtype == XNND_F32 ? n_rows : 1,
					     .inverse = params->inverse };
	if (call->in[0].dtype == XNND_F32 && xnnd_fft_plan_init(&setup->plan, prepared->region))
		return -ENOMEM;
	prepared->setup = setup;
	prepared->scratch_bytes = setup->plan.n_scratch * sizeof(float) * XNND_MAX(call->n_threads, 1);
	return 0;
}

/* By the definition. */
static void transform_doubles(const struct xnnd_fft *fft, double *to, const double *from)
{
	double unit = (fft->inverse ? 2 : -2) * M_PI / (double)fft->length;

	for (size_t k = 0; k < fft->out_bins; k++) {
		double sum[2] = { 0, 0 };

		for (size_t i = 0; i < fft->length; i++) {
			const double *bin = from + (i < fft->in_bins ? i : fft->length - i) * fft->in_parts;
			double im = fft->in_parts == 1 ? 0 : i < fft->in_bins ? bin[1] : -bin[1];
			double angle = unit * (double)(i * k % fft->length);

			sum[0] += bin[0] * cos(angle) - im * sin(angle);
			sum[1] += bin[0] * sin(angle) + im * cos(angle);
		}
		*to++ = fft->inverse ? sum[0] / (double)fft->length : sum[0];
		if (fft->out_parts == 2)
			*to++ = fft->inverse ? sum[1] / (double)fft->length : sum[1];
	}
}

static void transform_batch(const void *context, size_t thread, size_t task)
{
	const struct xnnd_call *call = context;
	const struct dft_setup *setup = call->setup;
	const struct xnnd_fft *fft = &setup->plan.fft;
	size_t first = task * fft->batch, n_rows = XNND_MIN(fft->batch, setup->n_rows - first);
	size_t in_size = fft->in_bins * fft->in_parts, out_size = fft->out_bins * fft->out_parts;

	if (call->in[0].dtype == XNND_F32)
		setup->plan.kernels->run(fft, (float *)call->dst[0] + first * out_size,
					 (const float *)call->src[0] + first * in_size, n_rows,
					 (float *)call->scratch + thread * setup->plan.n_scratch);
	else
		for (size_t row = first; row < first + n_rows; row++)
			transform_doubles(fft, (double *)call->dst[0] + row * out_size,
					  (const double *)call->src[0] + row * in_size);
}

static const char *run_dft(const struct xnnd_call *call)
{
	const struct dft_setup *setup = call->setup;

	xnnd_call_tasks(call, transform_batch, call, XNND_DIV_UP(setup->n_rows, setup->plan.fft.batch));
	return NULL;
}

static uint64_t flops_dft(const struct xnnd_call *call)
{
	uint64_t length = (uint64_t)((const struct dft_params *)call->params)->length;
	uint64_t per_element =
		call->in[0].dtype == XNND_F32 ? 3 * (uint64_t)(64 - __builtin_clzll(length)) : 50 * length;

	return xnnd_shape_count(&call->out[0].shape) * per_element;
}

const struct xnnd_op xnnd_op_dft = {
	.name = "dft",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct dft_params),
	.infer = infer_dft,
	.prepare = prepare_dft,
	.kernel = run_dft,
	.flops = flops_dft,
};

uint32_t xnnd_build_dft(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, bool inverse, bool onesided)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	struct dft_params params = { length, inverse, onesided };
	struct xnnd_pad_params fit = { .mode = XNND_PAD_CONSTANT };

	if (axis < 0 || axis >= shape->rank - 1)
		return xnnd_build_fail(b, -EINVAL, "dft: %s has no signal along axis %d", xnnd_shape_text(shape).text,
				       axis);
	if (length < 1 || length > MAX_LENGTH)
		return xnnd_build_fail(b, length < 1 ? -EINVAL : -ENOTSUP,
				       "dft: the length must be from 1 to %d, not %" PRId64, MAX_LENGTH, length);
	fit.after[axis] = count_bins(&params, true) - shape->dims[axis];
	x = xnnd_build_move_axis(b, xnnd_build_pad(b, x, &fit, XNND_NO_VALUE), axis, shape->rank - 2);
	return xnnd_build_move_axis(b, XNND_BUILD(b, &xnnd_op_dft, &params, x), shape->rank - 2, axis);
}

struct frames_params {
	int64_t axis, length, step;
};

static int infer_frames(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct frames_params *params = call->params;
	const struct xnnd_shape *in = &call->in[0].shape;
	int axis = (int)params->axis;

	if (xnnd_check_axis(in, axis, err))
		return -EINVAL;
	if (in->rank == XNND_MAX_RANK)
		return xnnd_error_set(err, -ENOTSUP, "the result would have more than %d axes", XNND_MAX_RANK);
	if (params->length < 0 || params->length > in->dims[axis] || params->step < 1)
		return xnnd_error_set(err, -EINVAL,
				      "%" PRId64 " samples have no frames of %" PRId64 " that are %" PRId64 " apart",
				      in->dims[axis], params->length, params->step);
	*out = (struct xnnd_tensor){ call->in[0].dtype, *in, NULL };
	for (int i = out->shape.rank++; i > axis; i--)
		out->shape.dims[i] = in->dims[i - 1];
	out->shape.dims[axis] = (in->dims[axis] - params->length) / params->step + 1;
	out->shape.dims[axis + 1] = params->length;
	return 0;
}

/* Frames that lie end to end are the signal itself. */
static uint32_t simplify_frames(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const struct frames_params *params = call->params;
	int64_t n_frames = call->out[0].shape.dims[params->axis];

	if (n_frames > 1 && params->step != params->length)
		return XNND_NO_VALUE;
	return xnnd_build_reshape(b, xnnd_build_narrow(b, in[0], (int)params->axis, 0, n_frames * params->length),
				  &call->out[0].shape);
}

static const char *run_frames(const struct xnnd_call *call)
{
	const struct frames_params *params = call->params;
	struct xnnd_lines lines = xnnd_lines_of(&call->in[0].shape, (int)params->axis, (int)params->axis);
	size_t sample_bytes = lines.inner * xnnd_dtype_size(call->in[0].dtype);
	size_t n_frames = (size_t)call->out[0].shape.dims[params->axis], bytes = (size_t)params->length * sample_bytes;
	const char *from = call->src[0];
	char *to = call->dst[0];

	for (size_t outer = 0; outer < lines.end; outer++, from += lines.length * sample_bytes)
		for (size_t frame = 0; frame < n_frames; frame++, to += bytes)
			memcpy(to, from + frame * (size_t)params->step * sample_bytes, bytes);
	return NULL;
}

static const struct xnnd_op op_frames = {
	.name = "frames",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_MOVES,
	.params_size = sizeof(struct frames_params),
	.infer = infer_frames,
	.simplify = simplify_frames,
	.kernel = run_frames,
};

uint32_t xnnd_build_frames(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, int64_t step)
{
	struct frames_params params = { axis, length, step };

	return XNND_BUILD(b, &op_frames, &params, x);
}
