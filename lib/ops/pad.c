#include "lib/ops/pad.h"

#include <inttypes.h>

#include "lib/ops/along.h"
#include "lib/ops/blocks.h"
#include "lib/ops/movement.h"
#include "lib/ops/rows.h"

/* The axes, with neighbours that are not padded merged. */
struct pad_setup {
	int rank;
	struct pad_axis {
		size_t length, before, after;
		size_t in_step, out_step; /* in bytes */
		const uint32_t *sources;  /* the position that each added one copies; NULL for constant padding */
	} axes[XNND_MAX_RANK];
};

static int infer_pad(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_pad_params *params = call->params;
	const struct xnnd_tensor *x = &call->in[0], *value = &call->in[1];

	if (params->mode < XNND_PAD_CONSTANT || params->mode > XNND_PAD_WRAP)
		return xnnd_error_set(err, -EINVAL, "there is no mode %" PRId64, params->mode);
	if (value->dtype && (value->dtype != x->dtype || xnnd_shape_count(&value->shape) != 1))
		return xnnd_error_set(err, -EINVAL, "the value must be one %s, not %s%s", xnnd_dtype_name(x->dtype),
				      xnnd_dtype_name(value->dtype), xnnd_shape_text(&value->shape).text);
	*out = (struct xnnd_tensor){ x->dtype, x->shape, NULL };
	for (int axis = 0; axis < x->shape.rank; axis++) {
		int64_t before = params->before[axis], after = params->after[axis];

		if (before < 0 || after < 0 || before > XNND_MAX_ELEMENTS || after > XNND_MAX_ELEMENTS)
			return xnnd_error_set(err, -EINVAL, "cannot pad axis %d by %" PRId64 " and %" PRId64, axis,
					      before, after);
		if (params->mode != XNND_PAD_CONSTANT && !x->shape.dims[axis] && before + after)
			return xnnd_error_set(err, -EINVAL, "axis %d is empty, so there is nothing to repeat", axis);
		out->shape.dims[axis] += before + after;
	}
	return 0;
}

static uint32_t simplify_pad(struct xnnd_builder *b XNND_UNUSED, const struct xnnd_call *call, const uint32_t *in)
{
	return xnnd_shape_equal(&call->in[0].shape, &call->out[0].shape) ? in[0] : XNND_NO_VALUE;
}

/* Padding longer than the axis goes on repeating, as in numpy. */
static int64_t source_of(int64_t mode, int64_t position, int64_t length)
{
	if (mode == XNND_PAD_EDGE || length == 1)
		return position < 0 ? 0 : length - 1;

	int64_t period = mode == XNND_PAD_WRAP ? length : mode == XNND_PAD_REFLECT ? 2 * length - 2 : 2 * length;
	int64_t phase = (position % period + period) % period;

	return phase < length ? phase : period - phase - (mode == XNND_PAD_SYMMETRIC);
}

static bool find_sources(struct pad_axis *axis, int64_t mode, struct xnnd_region *region)
{
	uint32_t *sources = xnnd_region_alloc(region, axis->before + axis->after, sizeof(*sources));

	for (size_t i = 0; sources && i < axis->before + axis->after; i++) {
		int64_t position = (int64_t)(i < axis->before ? i : i + axis->length) - (int64_t)axis->before;

		sources[i] = (uint32_t)source_of(mode, position, (int64_t)axis->length);
	}
	axis->sources = sources;
	return sources;
}

static int prepare_pad(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_pad_params *params = call->params;
	const struct xnnd_shape *in = &call->in[0].shape, *out = &call->out[0].shape;
	struct pad_setup *setup = xnnd_region_alloc(prepared->region, 1, sizeof(*setup));
	size_t size = xnnd_dtype_size(call->in[0].dtype);

	if (!setup)
		return -ENOMEM;
	for (int i = 0; i < in->rank; i++) {
		struct pad_axis axis = { (size_t)in->dims[i],
					 (size_t)params->before[i],
					 (size_t)params->after[i],
					 xnnd_shape_span(in, i + 1, in->rank) * size,
					 xnnd_shape_span(out, i + 1, in->rank) * size,
					 NULL };
		bool is_padded = axis.before + axis.after;

		if (!is_padded && axis.in_step == axis.out_step && setup->rank)
			break;
		if (!is_padded && axis.length == 1 && !setup->rank)
			continue;
		if (!is_padded && setup->rank && in->dims[i - 1] == out->dims[i - 1])
			axis.length *= setup->axes[--setup->rank].length;
		if (is_padded && params->mode != XNND_PAD_CONSTANT &&
		    !find_sources(&axis, params->mode, prepared->region))
			return -ENOMEM;
		setup->axes[setup->rank++] = axis;
	}
	if (!setup->rank)
		setup->axes[setup->rank++] = (struct pad_axis){ .length = 1, .in_step = size, .out_step = size };
	prepared->setup = setup;
	return 0;
}

/* Fills both ends of an axis whose middle is complete. */
static inline __attribute__((always_inline)) void pad_ends(char *to, const struct pad_axis *axis,
							   const struct xnnd_pattern *value)
{
	size_t step = axis->out_step;
	char *middle = to + axis->before * step, *end = middle + axis->length * step;

	if (!axis->sources) {
		xnnd_fill_block(to, value, axis->before * step);
		xnnd_fill_block(end, value, axis->after * step);
		return;
	}
	for (size_t i = 0; i < axis->before; i++)
		xnnd_copy_block(to + i * step, middle + axis->sources[i] * step, step);
	for (size_t i = 0; i < axis->after; i++)
		xnnd_copy_block(end + i * step, middle + axis->sources[axis->before + i] * step, step);
}

static void pad_rows(char *to, const char *from, struct pad_axis axis, size_t n_rows, const struct xnnd_pattern *value)
{
	size_t in_size = axis.length * axis.in_step, out_size = in_size + (axis.before + axis.after) * axis.out_step;

	for (size_t row = 0; row < n_rows; row++, to += out_size, from += in_size) {
		xnnd_copy_block(to + axis.before * axis.out_step, from, in_size);
		pad_ends(to, &axis, value);
	}
}

/* Pads @axis and the @n_later axes after it. */
static void pad_axes(char *to, const char *from, const struct pad_axis *axis, const struct pad_axis *later, int n_later,
		     const struct xnnd_pattern *value)
{
	char *middle = to + axis->before * axis->out_step;

	if (n_later == 0)
		memcpy(middle, from, axis->length * axis->in_step);
	else if (n_later == 1)
		pad_rows(middle, from, *later, axis->length, value);
	else
		for (size_t i = 0; i < axis->length; i++)
			pad_axes(middle + i * axis->out_step, from + i * axis->in_step, later, later + 1, n_later - 1,
				 value);
	pad_ends(to, axis, value);
}

/* Of the positions on the result's first axis that come before @row, how many are the input's. */
static size_t count_copied(const struct pad_axis *outer, size_t row)
{
	return XNND_MIN(row - XNND_MIN(row, outer->before), outer->length);
}

/* Some positions of the result's first axis. */
static void pad_range(const void *context, size_t thread XNND_UNUSED, size_t first, size_t end)
{
	const struct xnnd_call *call = context;
	const struct pad_setup *setup = call->setup;
	struct pad_axis part = setup->axes[0];
	struct xnnd_pattern value = { { 0 } };
	size_t n_skipped = count_copied(&part, first);

	if (call->src[1])
		value = xnnd_pattern_of(call->src[1], xnnd_dtype_size(call->in[1].dtype));
	part.length = count_copied(&part, end) - n_skipped;
	part.before = XNND_MIN(part.before, end) - XNND_MIN(part.before, first);
	part.after = end - first - part.before - part.length;
	pad_axes((char *)call->dst[0] + first * part.out_step, (const char *)call->src[0] + n_skipped * part.in_step,
		 &part, setup->axes + 1, setup->rank - 1, &value);
}

static const char *run_pad(const struct xnnd_call *call)
{
	const struct pad_axis *outer = ((const struct pad_setup *)call->setup)->axes;

	/* An axis that repeats itself needs its whole middle first. */
	xnnd_call_ranges(call, pad_range, call, outer->before + outer->length + outer->after,
			 outer->sources ? 0 : outer->length * outer->out_step / 8);
	return NULL;
}

static size_t count_rows(const struct xnnd_call *call)
{
	const struct pad_axis *outer = ((const struct pad_setup *)call->setup)->axes;

	return outer->sources ? 0 : outer->before + outer->length + outer->after;
}

static struct xnnd_range find_reach(const struct xnnd_call *call, uint32_t input, struct xnnd_range rows)
{
	const struct pad_axis *outer = ((const struct pad_setup *)call->setup)->axes;

	if (input)
		return xnnd_reach_all(&call->in[input]);
	return (struct xnnd_range){ count_copied(outer, rows.begin) * outer->in_step,
				    count_copied(outer, rows.end) * outer->in_step };
}

static void run_band(const struct xnnd_call *call, size_t thread, struct xnnd_range rows)
{
	pad_range(call, thread, rows.begin, rows.end);
}

const struct xnnd_op xnnd_op_pad = {
	.name = "pad",
	.min_inputs = 1,
	.max_inputs = 2,
	.flags = XNND_OP_MOVES,
	.params_size = sizeof(struct xnnd_pad_params),
	.infer = infer_pad,
	.simplify = simplify_pad,
	.prepare = prepare_pad,
	.kernel = run_pad,
	.rows = &(const struct xnnd_row_op){ count_rows, find_reach, run_band },
};

/* Padding with zero is one node however the zero is given, so that a pass can tell. */
static bool is_zero(struct xnnd_builder *b, uint32_t value, enum xnnd_dtype dtype)
{
	static const uint64_t zero;

	if (!xnnd_build_is_constant(b, value) || xnnd_build_count(b, value) != 1 || xnnd_build_dtype(b, value) != dtype)
		return false;

	const void *data = xnnd_build_data(b, value);

	return data && memcmp(data, &zero, xnnd_dtype_size(dtype)) == 0;
}

uint32_t xnnd_build_pad(struct xnnd_builder *b, uint32_t x, const struct xnnd_pad_params *params, uint32_t value)
{
	struct xnnd_pad_params node = { .mode = params->mode };
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	for (int axis = 0; axis < shape->rank; axis++) {
		int64_t length = shape->dims[axis], head = XNND_MIN(params->before[axis], 0);
		int64_t tail = XNND_MIN(params->after[axis], 0);

		if (head < -length || tail < -length || length + head + tail < 0)
			return xnnd_build_fail(b, -EINVAL, "pad: cannot crop more than all of axis %d of %s", axis,
					       xnnd_shape_text(shape).text);
		if (head || tail)
			x = xnnd_build_narrow(b, x, axis, -head, length + head + tail);
		node.before[axis] = params->before[axis] - head;
		node.after[axis] = params->after[axis] - tail;
	}
	if (params->mode != XNND_PAD_CONSTANT || is_zero(b, value, xnnd_build_dtype(b, x)))
		value = XNND_NO_VALUE;
	return XNND_BUILD(b, &xnnd_op_pad, &node, x, value);
}
