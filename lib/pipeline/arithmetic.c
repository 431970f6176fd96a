/* The stages scale, log and transpose. */
#include <float.h>
#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/pipeline/op.h"

static int keep_content(const struct xnnd_pipeline_setting *settings XNND_UNUSED,
			struct xnnd_pipeline_flow *flow XNND_UNUSED, struct xnnd_error *err XNND_UNUSED)
{
	return 0;
}

enum {
	SCALE_MULTIPLY,
	SCALE_ADD,
	SCALE_AXIS
};

/* Applies one number to all of @x, or one to each position along the stage's axis. */
static uint32_t apply(struct xnnd_builder *b, const struct xnnd_pipeline_call *call, enum xnnd_binary_fn fn, uint32_t x,
		      const struct xnnd_pipeline_setting *setting)
{
	if (!setting->is_given)
		return x;
	if (setting->n_numbers == 1)
		return xnnd_build_binary_scalar(b, fn, x, setting->numbers[0]);

	struct xnnd_shape shape = xnnd_pipeline_shape(b, x, call->n_leading);
	struct xnnd_shape spread = shape;
	int axis = xnnd_build_axis(b, (int64_t)call->settings[SCALE_AXIS].number, shape.rank);
	float *numbers = xnnd_build_alloc(b, setting->n_numbers, sizeof(*numbers));

	if (!numbers)
		return XNND_NO_VALUE;
	for (int i = 0; i < shape.rank; i++)
		spread.dims[i] = i == axis ? (int64_t)setting->n_numbers : 1;
	if (shape.dims[axis] != spread.dims[axis])
		return xnnd_build_fail(b, -EINVAL, "its numbers are %s, but it is given %s; check \"axis\"",
				       xnnd_shape_text(&spread).text, xnnd_shape_text(&shape).text);
	for (size_t i = 0; i < setting->n_numbers; i++)
		numbers[i] = (float)setting->numbers[i];
	return xnnd_build_binary(b, fn, x, xnnd_build_constant(b, XNND_F32, &spread, numbers));
}

static uint32_t build_scale(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	uint32_t product = apply(b, call, XNND_MUL, call->in[0], &call->settings[SCALE_MULTIPLY]);

	return apply(b, call, XNND_ADD, product, &call->settings[SCALE_ADD]);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_scale = {
	.name = "scale",
	.flags = XNND_PIPELINE_ELEMENTWISE,
	.keys = {
		[SCALE_MULTIPLY] = { "multiply", XNND_PIPELINE_NUMBERS, -FLT_MAX, FLT_MAX },
		[SCALE_ADD] = { "add", XNND_PIPELINE_NUMBERS, -FLT_MAX, FLT_MAX },
		[SCALE_AXIS] = { "axis", XNND_PIPELINE_INTEGER, -XNND_MAX_RANK, XNND_MAX_RANK - 1, .fallback = -1 },
	},
	.describe = keep_content,
	.build = build_scale,
};

enum {
	LOG_OFFSET,
	LOG_FLOOR,
	LOG_BASE
};

static uint32_t build_log(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_setting *settings = call->settings;
	uint32_t x = call->in[0];

	if (settings[LOG_OFFSET].is_given)
		x = xnnd_build_binary_scalar(b, XNND_ADD, x, settings[LOG_OFFSET].number);
	x = xnnd_build_binary_scalar(b, XNND_MAXIMUM, x, settings[LOG_FLOOR].number);
	x = xnnd_build_unary(b, XNND_LOG, x);
	if (settings[LOG_BASE].is_given)
		x = xnnd_build_binary_scalar(b, XNND_MUL, x, 1 / log(settings[LOG_BASE].number));
	return x;
}

const struct xnnd_pipeline_op xnnd_pipeline_op_log = {
	.name = "log",
	.flags = XNND_PIPELINE_ELEMENTWISE,
	.keys = {
		[LOG_OFFSET] = { "offset", XNND_PIPELINE_NUMBER, 0, FLT_MAX },
		[LOG_FLOOR] = { "floor", XNND_PIPELINE_NUMBER, FLT_MIN, FLT_MAX, .fallback = 1e-10 },
		[LOG_BASE] = { "base", XNND_PIPELINE_NUMBER, 2, FLT_MAX },
	},
	.build = build_log,
};

static uint32_t build_transpose(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_setting *axes = call->settings;
	struct xnnd_shape shape = xnnd_pipeline_shape(b, call->in[0], call->n_leading);
	int order[XNND_MAX_RANK] = { 0 };
	unsigned seen = 0;

	for (size_t i = 0; axes->n_numbers == (size_t)shape.rank && i < axes->n_numbers; i++) {
		int axis = (int)axes->numbers[i];

		order[call->n_leading + (int)i] = call->n_leading + axis;
		if (axis == axes->numbers[i])
			seen |= 1u << axis;
	}
	if (seen != (1u << shape.rank) - 1)
		return xnnd_build_fail(b, -EINVAL, "\"axes\" must list each axis of %s once",
				       xnnd_shape_text(&shape).text);
	return xnnd_build_transpose(b, call->in[0], order);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_transpose = {
	.name = "transpose",
	.keys = { { "axes", XNND_PIPELINE_NUMBERS, 0, XNND_MAX_RANK - 1, .is_required = true } },
	.build = build_transpose,
};
