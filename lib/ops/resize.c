#include "lib/ops/resize.h"

#include <inttypes.h>
#include <math.h>

#include "lib/kernels/resample.h"
#include "lib/ops/along.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/rows.h"

#define MAX_TABLE (1 << 24) /* entries; a table is made before any memory limit is asked */

enum {
	X,
	POSITIONS,
	WEIGHTS
};

struct resample_setup {
	const struct xnnd_resample_kernels *kernels;
	struct xnnd_lines lines;
	bool is_checked;
};

static int infer_resample(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	int axis = ((const struct xnnd_resample_params *)call->params)->axis;
	const struct xnnd_tensor *positions = &call->in[POSITIONS], *weights = &call->in[WEIGHTS];

	*out = (struct xnnd_tensor){ call->in[X].dtype, call->in[X].shape, NULL };
	if (xnnd_check_float(out, err) || xnnd_check_axis(&out->shape, axis, err))
		return -EINVAL;
	if (positions->dtype != XNND_I32 || positions->shape.rank != 2 || !positions->shape.dims[1] ||
	    weights->dtype != out->dtype || !xnnd_shape_equal(&positions->shape, &weights->shape))
		return xnnd_error_set(err, -EINVAL, "needs matrices of int32 positions and %s weights, of one shape",
				      xnnd_dtype_name(out->dtype));
	out->shape.dims[axis] = positions->shape.dims[0];
	return 0;
}

static bool are_in_range(const struct xnnd_call *call, const int32_t *positions, size_t length)
{
	for (size_t i = xnnd_shape_count(&call->in[POSITIONS].shape); i--;)
		if (positions[i] < 0 || (size_t)positions[i] >= length)
			return false;
	return true;
}

static int prepare_resample(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	int axis = ((const struct xnnd_resample_params *)call->params)->axis;
	struct resample_setup setup = { xnnd_resample_kernels(), xnnd_lines_of(&call->in[X].shape, axis, axis), false };

	setup.is_checked = call->in[POSITIONS].data && are_in_range(call, call->in[POSITIONS].data, setup.lines.length);
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static void resample_doubles(double *to, const double *from, size_t stride, const struct xnnd_resampling *r,
			     const double *weights)
{
	for (size_t i = 0; i < r->size; i++) {
		to[i * stride] = 0;
		for (size_t tap = i * r->taps; tap < (i + 1) * r->taps; tap++)
			to[i * stride] += from[(size_t)r->positions[tap] * stride] * weights[tap];
	}
}

static void resample_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct resample_setup *setup = call->setup;
	const int64_t *dims = call->in[POSITIONS].shape.dims;
	struct xnnd_resampling r = { call->src[POSITIONS], call->src[WEIGHTS], (size_t)dims[0], (size_t)dims[1] };

	if (call->in[X].dtype == XNND_F32) {
		setup->kernels->resample(call->dst[0], call->src[X], lines, &r);
		return;
	}
	for (size_t outer = lines->begin; outer < lines->end; outer++)
		for (size_t i = lines->left; i < lines->right; i++)
			resample_doubles((double *)call->dst[0] + outer * r.size * lines->inner + i,
					 (const double *)call->src[X] + outer * lines->length * lines->inner + i,
					 lines->inner, &r, call->src[WEIGHTS]);
}

/* Threads divide the output's rows, as they do for the layers before and after. */
static void resample_rows(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct resample_setup *setup = call->setup;
	size_t size = (size_t)call->in[POSITIONS].shape.dims[0], taps = (size_t)call->in[POSITIONS].shape.dims[1];
	struct xnnd_lines line = setup->lines;

	for (line.end = 1; first < end;) {
		size_t skip = first % size * taps;
		struct xnnd_resampling r = { (const int32_t *)call->src[POSITIONS] + skip,
					     (const float *)call->src[WEIGHTS] + skip,
					     XNND_MIN(size - first % size, end - first), taps };

		setup->kernels->resample((float *)call->dst[0] + first * line.inner,
					 (const float *)call->src[X] + first / size * line.length * line.inner, &line,
					 &r);
		first += r.size;
	}
}

static const char *run_resample(const struct xnnd_call *call)
{
	const struct resample_setup *setup = call->setup;

	if (!setup->is_checked && !are_in_range(call, call->src[POSITIONS], setup->lines.length))
		return "a position is out of range";
	if (call->parallel && call->in[X].dtype == XNND_F32 && setup->lines.inner > 1)
		xnnd_call_ranges(call, resample_rows, call,
				 setup->lines.end * (size_t)call->in[POSITIONS].shape.dims[0],
				 xnnd_shape_count(&call->out[0].shape));
	else
		xnnd_call_lines(call, resample_lines, call, &setup->lines,
				xnnd_shape_count(&call->in[POSITIONS].shape));
	return NULL;
}

static uint64_t flops_resample(const struct xnnd_call *call)
{
	return 2 * xnnd_shape_count(&call->out[0].shape) * (uint64_t)call->in[POSITIONS].shape.dims[1];
}

static struct xnnd_row_table table_of(const struct xnnd_call *call)
{
	const struct xnnd_lines *lines = &((const struct resample_setup *)call->setup)->lines;
	const struct xnnd_tensor *positions = &call->in[POSITIONS];

	return (struct xnnd_row_table){ positions->data, lines->length, (size_t)positions->shape.dims[0],
					(size_t)positions->shape.dims[1], lines->inner * sizeof(float) };
}

static size_t count_rows(const struct xnnd_call *call)
{
	const struct resample_setup *setup = call->setup;
	struct xnnd_row_table table = table_of(call);

	if (!setup->is_checked || call->in[X].dtype != XNND_F32 || setup->lines.inner == 1)
		return 0;
	return xnnd_row_table_ascends(&table) ? setup->lines.end * table.size : 0;
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	struct xnnd_row_table table = table_of(call);

	return input == X ? xnnd_reach_table(&table, rows) : xnnd_reach_all(&call->in[input]);
}

static void run_band(const struct xnnd_call *call, size_t thread, struct xnnd_range rows)
{
	resample_rows(call, thread, rows.begin, rows.end);
}

const struct xnnd_op xnnd_op_resample = {
	.name = "resample",
	.min_inputs = 3,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_resample_params),
	.infer = infer_resample,
	.prepare = prepare_resample,
	.kernel = run_resample,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
	.flops = flops_resample,
};

bool xnnd_taps_init(struct xnnd_builder *b, struct xnnd_taps *table, int64_t size, int64_t taps)
{
	*table = (struct xnnd_taps){ XNND_SHAPE(size, taps), NULL, NULL };
	if (!xnnd_shape_is_valid(&table->shape) || size * taps > MAX_TABLE) {
		xnnd_build_fail(b, -ENOTSUP, "resampling an axis may take %d weights, not %s", MAX_TABLE,
				xnnd_shape_text(&table->shape).text);
		return false;
	}
	table->positions = xnnd_build_alloc(b, (size_t)(size * taps), sizeof(*table->positions));
	table->weights = xnnd_build_alloc(b, (size_t)(size * taps), sizeof(*table->weights));
	return table->positions && table->weights;
}

uint32_t xnnd_build_resample(struct xnnd_builder *b, uint32_t x, int axis, const struct xnnd_taps *table)
{
	uint32_t positions = xnnd_build_constant(b, XNND_I32, &table->shape, table->positions);
	uint32_t weights = xnnd_build_constant(b, XNND_F64, &table->shape, table->weights);

	if (xnnd_build_dtype(b, x) != XNND_F64)
		weights = xnnd_build_cast(b, weights, XNND_F32);
	return XNND_BUILD(b, &xnnd_op_resample, &(struct xnnd_resample_params){ axis }, x, positions, weights);
}

struct resized_axis {
	const struct xnnd_resize_options *options;
	int64_t length, size;
	double scale; /* 0 for the ratio of the two */
};

/* A ratio is applied exactly, and a given scale in float32 as runtimes do, so that ties fall on the same side. */
static double unscale(const struct resized_axis *axis, double position)
{
	if (!axis->scale)
		return position * (double)axis->length / (double)axis->size;
	return axis->options->mode == XNND_RESIZE_NEAREST ? (float)(position / axis->scale) : position / axis->scale;
}

/* Where position @i of the result lies in the input. */
static double source_of(const struct resized_axis *axis, double i)
{
	double length = (double)axis->length, size = (double)axis->size;
	double exact_size = axis->scale ? length * axis->scale : size;

	switch (axis->options->grid) {
	case XNND_GRID_HALF_PIXEL_SYMMETRIC:
		return length / 2 * (1 - size / exact_size) + unscale(axis, i + 0.5) - 0.5;
	case XNND_GRID_PYTORCH_HALF_PIXEL:
		return axis->size > 1 ? unscale(axis, i + 0.5) - 0.5 : 0;
	case XNND_GRID_ALIGN_CORNERS:
		return axis->size > 1 ? i * (length - 1) / (size - 1) : 0;
	case XNND_GRID_ASYMMETRIC:
		return unscale(axis, i);
	case XNND_GRID_TF_HALF_PIXEL_FOR_NN:
		return unscale(axis, i + 0.5);
	default:
		return unscale(axis, i + 0.5) - 0.5;
	}
}

static int32_t clamp_position(const struct resized_axis *axis, double position)
{
	return (int32_t)fmin(fmax(position, 0), (double)axis->length - 1);
}

#define TIE 1e-6 /* this close to the middle counts as the middle, as in ONNX Runtime */

static double round_position(enum xnnd_resize_rounding rounding, double position)
{
	switch (rounding) {
	case XNND_PREFER_FLOOR:
		return ceil(position - 0.5 - TIE);
	case XNND_PREFER_CEIL:
		return floor(position + 0.5 + TIE);
	case XNND_ALWAYS_FLOOR:
		return floor(position);
	default:
		return ceil(position);
	}
}

static uint32_t build_nearest(struct xnnd_builder *b, uint32_t x, int along, const struct resized_axis *axis)
{
	struct xnnd_taps table;

	if (!xnnd_taps_init(b, &table, axis->size, 1))
		return XNND_NO_VALUE;
	for (int64_t i = 0; i < axis->size; i++)
		table.positions[i] =
			clamp_position(axis, round_position(axis->options->rounding, source_of(axis, (double)i)));
	return xnnd_build_gather(b, x, xnnd_build_constant(b, XNND_I32, &XNND_SHAPE(axis->size), table.positions),
				 along, 0);
}

/* The triangle, or Keys' cubic, at the distance @d. */
static double filter(const struct xnnd_resize_options *options, double d)
{
	double a = options->cubic_a;

	if (options->mode == XNND_RESIZE_LINEAR)
		return fmax(1 - d, 0);
	if (d <= 1)
		return ((a + 2) * d - (a + 3)) * d * d + 1;
	return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

/* Fills row @i of @table. The filter is widened by 1 / @squeeze. */
static void weigh(struct xnnd_taps *table, const struct resized_axis *axis, int64_t i, double squeeze)
{
	const struct xnnd_resize_options *options = axis->options;
	int64_t taps = table->shape.dims[1];
	double source = source_of(axis, (double)i), *weights = table->weights + i * taps, sum = 0;

	for (int64_t tap = 0; tap < taps; tap++) {
		double position = floor(source) + 1 + (double)tap - (double)taps / 2;
		int32_t clamped = clamp_position(axis, position);

		table->positions[i * taps + tap] = clamped;
		if (!options->exclude_outside || clamped == position)
			weights[tap] = filter(options, fabs(position - source) * squeeze);
		sum += weights[tap];
	}
	for (int64_t tap = 0; sum != 0 && tap < taps; tap++)
		weights[tap] /= sum;
}

static uint32_t build_interpolation(struct xnnd_builder *b, uint32_t x, int along, const struct resized_axis *axis)
{
	double scale = axis->scale ? axis->scale : (double)axis->size / (double)axis->length;
	double squeeze = axis->options->antialias ? fmin(scale, 1) : 1;
	double reach = ceil((axis->options->mode == XNND_RESIZE_LINEAR ? 1 : 2) / squeeze);
	struct xnnd_taps table;

	if (!xnnd_taps_init(b, &table, axis->size, 2 * (int64_t)fmin(reach, XNND_MAX_ELEMENTS)))
		return XNND_NO_VALUE;
	for (int64_t i = 0; i < axis->size; i++)
		weigh(&table, axis, i, squeeze);
	return xnnd_build_resample(b, x, along, &table);
}

static uint32_t build_axis(struct xnnd_builder *b, uint32_t x, int along, const struct xnnd_resize_options *options)
{
	struct resized_axis axis = { options, xnnd_build_shape(b, x)->dims[along], options->sizes[along],
				     options->scales[along] };

	if (axis.size == axis.length && (axis.scale == 0 || axis.scale == 1))
		return x;
	if (axis.size < 0 || (axis.size && !axis.length) || !isfinite(axis.scale) || axis.scale < 0)
		return xnnd_build_fail(b, -EINVAL,
				       "resize: cannot make %" PRId64 " elements of %" PRId64 " at scale %g", axis.size,
				       axis.length, axis.scale);
	if (!axis.size)
		return xnnd_build_narrow(b, x, along, 0, 0);
	return options->mode == XNND_RESIZE_NEAREST ? build_nearest(b, x, along, &axis)
						    : build_interpolation(b, x, along, &axis);
}

uint32_t xnnd_build_resize(struct xnnd_builder *b, uint32_t x, const struct xnnd_resize_options *options)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	if ((unsigned)options->mode > XNND_RESIZE_CUBIC || (unsigned)options->grid > XNND_GRID_TF_HALF_PIXEL_FOR_NN ||
	    (unsigned)options->rounding > XNND_ALWAYS_CEIL)
		return xnnd_build_fail(b, -EINVAL, "resize: there is no such mode");
	/* Inner axes cost the most for each element, so they are resized while the tensor is at its smallest. */
	for (int axis = 0; axis < shape->rank; axis++)
		if (options->sizes[axis] < shape->dims[axis])
			x = build_axis(b, x, axis, options);
	for (int axis = shape->rank - 1; axis >= 0; axis--)
		if (options->sizes[axis] >= shape->dims[axis])
			x = build_axis(b, x, axis, options);
	return x;
}
