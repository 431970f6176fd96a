#include "lib/ops/norm.h"

#include <math.h>

#include "lib/kernels/norm.h"
#include "lib/ops/along.h"
#include "lib/ops/rows.h"

struct norm_setup {
	const struct xnnd_norm_kernels *kernels;
	struct xnnd_lines lines;
};

static int infer_along(const struct xnnd_call *call, int axis, struct xnnd_tensor *out, struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ call->in[0].dtype, call->in[0].shape, NULL };
	return xnnd_check_float(out, err) ? -EINVAL : xnnd_check_axis(&out->shape, axis, err);
}

static int prepare_along(const struct xnnd_call *call, int first, int last, struct xnnd_prepared *prepared)
{
	struct norm_setup setup = { xnnd_norm_kernels(), xnnd_lines_of(&call->in[0].shape, first, last) };

	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char *run_along(const struct xnnd_call *call, xnnd_lines_fn *fn)
{
	const struct norm_setup *setup = call->setup;

	xnnd_call_lines(call, fn, call, &setup->lines, 3 * setup->lines.length);
	return NULL;
}

static int infer_softmax(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	return infer_along(call, ((const struct xnnd_softmax_params *)call->params)->axis, out, err);
}

static int prepare_softmax(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_softmax_params *params = call->params;

	return prepare_along(call, params->axis, params->axis, prepared);
}

static void softmax_doubles(double *to, const double *from, const struct xnnd_lines *lines, bool is_log)
{
	size_t end = lines->length * lines->inner;
	double top = -INFINITY, sum = 0;

	for (size_t i = 0; i < end; i += lines->inner)
		top = fmax(top, from[i]);
	for (size_t i = 0; i < end; i += lines->inner)
		sum += exp(from[i] - top);
	for (size_t i = 0; i < end; i += lines->inner)
		to[i] = is_log ? from[i] - top - log(sum) : exp(from[i] - top) / sum;
}

static void softmax_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct xnnd_softmax_params *params = call->params;
	const struct norm_setup *setup = call->setup;
	size_t plane = lines->length * lines->inner;

	if (call->in[0].dtype == XNND_F32) {
		setup->kernels->softmax(call->dst[0], call->src[0], lines, params->log);
		return;
	}
	for (size_t at = lines->begin * plane; at < lines->end * plane; at += plane)
		for (size_t i = at + lines->left; i < at + lines->right; i++)
			softmax_doubles((double *)call->dst[0] + i, (const double *)call->src[0] + i, lines,
					params->log);
}

static const char *run_softmax(const struct xnnd_call *call)
{
	return run_along(call, softmax_lines);
}

const struct xnnd_op xnnd_op_softmax = {
	.name = "softmax",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS | XNND_OP_IN_PLACE_FIRST,
	.params_size = sizeof(struct xnnd_softmax_params),
	.infer = infer_softmax,
	.prepare = prepare_softmax,
	.kernel = run_softmax,
};

uint32_t xnnd_build_softmax(struct xnnd_builder *b, uint32_t x, int axis, bool log)
{
	struct xnnd_softmax_params params = { axis, log };

	return XNND_BUILD(b, &xnnd_op_softmax, &params, x);
}

static int infer_layer_norm(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_layer_norm_params *params = call->params;
	struct xnnd_shape row = xnnd_shape_from(&call->in[0].shape, params->axis);

	if (infer_along(call, params->axis, out, err))
		return -EINVAL;
	for (const struct xnnd_tensor *term = call->in + 1; term < call->in + 3; term++)
		if (term->dtype && (term->dtype != out->dtype || !xnnd_shape_equal(&term->shape, &row)))
			return xnnd_error_set(err, -EINVAL, "the scale and the bias must be %s%s, not %s%s",
					      xnnd_dtype_name(out->dtype), xnnd_shape_text(&row).text,
					      xnnd_dtype_name(term->dtype), xnnd_shape_text(&term->shape).text);
	return 0;
}

static int prepare_layer_norm(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_along(call, ((const struct xnnd_layer_norm_params *)call->params)->axis, XNND_MAX_RANK,
			     prepared);
}

static void layer_norm_doubles(const struct xnnd_call *call, size_t row, size_t length)
{
	const struct xnnd_layer_norm_params *params = call->params;
	const double *from = (const double *)call->src[0] + row * length, *scale = call->src[1], *bias = call->src[2];
	double *to = (double *)call->dst[0] + row * length, sum = 0, squares = 0;

	for (size_t i = 0; !params->rms && i < length; i++)
		sum += from[i];

	double mean = sum / (double)length;

	for (size_t i = 0; i < length; i++)
		squares += (from[i] - mean) * (from[i] - mean);

	double deviation = sqrt(squares / (double)length + params->epsilon);

	for (size_t i = 0; i < length; i++)
		to[i] = (from[i] - mean) / deviation * (scale ? scale[i] : 1) + (bias ? bias[i] : 0);
}

static void layer_norm_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct xnnd_layer_norm_params *params = call->params;
	const struct norm_setup *setup = call->setup;
	struct xnnd_row_norm norm = { call->src[1], call->src[2], params->epsilon, params->rms };

	if (call->in[0].dtype == XNND_F32)
		setup->kernels->layer_norm(call->dst[0], call->src[0], lines, &norm);
	else
		for (size_t row = lines->begin; row < lines->end; row++)
			layer_norm_doubles(call, row, lines->length);
}

static const char *run_layer_norm(const struct xnnd_call *call)
{
	return run_along(call, layer_norm_lines);
}

static size_t count_rows(const struct xnnd_call *call)
{
	const struct xnnd_shape *shape = &call->in[0].shape;
	int axis = ((const struct xnnd_layer_norm_params *)call->params)->axis;

	return axis == shape->rank - 1 ? xnnd_count_rows(shape) : xnnd_shape_span(shape, 0, axis);
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	return input ? xnnd_reach_all(&call->in[input]) : xnnd_reach_alike(&call->in[0], count_rows(call), rows);
}

static void run_band(const struct xnnd_call *call, size_t thread XNND_UNUSED, struct xnnd_range rows)
{
	struct xnnd_lines lines = ((const struct norm_setup *)call->setup)->lines;
	size_t lines_per_row = lines.end / count_rows(call);

	lines.begin = rows.begin * lines_per_row;
	lines.end = rows.end * lines_per_row;
	layer_norm_lines(call, &lines);
}

const struct xnnd_op xnnd_op_layer_norm = {
	.name = "layer_norm",
	.min_inputs = 1,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS | XNND_OP_IN_PLACE_FIRST,
	.params_size = sizeof(struct xnnd_layer_norm_params),
	.infer = infer_layer_norm,
	.prepare = prepare_layer_norm,
	.kernel = run_layer_norm,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
};
