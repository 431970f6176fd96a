#include "lib/ops/counted.h"

#include <math.h>
#include <string.h>

#include "lib/ops/along.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

/* Of each operator here that waits for a count, which is its first input. */
static const uint8_t count_steers[] = { XNND_USE_STEERS, XNND_USE_DATA, XNND_USE_DATA };

static uint32_t as_scalar(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_reshape(b, x, &(struct xnnd_shape){ 0 });
}

static void expand_first(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	out[0] = xnnd_build_narrow(b, in[1], *(const int *)node->params, 0, xnnd_build_read_int(b, in[0]));
}

uint32_t xnnd_build_first(struct xnnd_builder *b, uint32_t x, int axis, uint32_t count)
{
	static const struct xnnd_op op = { .name = "first", .params_size = sizeof(axis), .expand = expand_first };

	return xnnd_build_later(b, &op, &axis, count_steers, (const uint32_t[]){ count, x }, 2);
}

static int check_mask(const struct xnnd_call *call, struct xnnd_error *err)
{
	return call->in[0].dtype == XNND_BOOL ? 0 : xnnd_error_set(err, -EINVAL, "needs bool");
}

static int infer_count_true(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ .dtype = XNND_I64 };
	return check_mask(call, err);
}

static const char *run_count_true(const struct xnnd_call *call)
{
	typedef int8_t bytes __attribute__((vector_size(16), aligned(1), may_alias));
	const uint8_t *mask = call->src[0];
	size_t size = xnnd_shape_count(&call->in[0].shape), i = 0;
	int64_t count = 0;

	while (i + sizeof(bytes) <= size) {
		bytes sums = { 0 };

		for (int turn = 0; turn < INT8_MAX && i + sizeof(bytes) <= size; turn++, i += sizeof(bytes))
			sums -= *(const bytes *)(mask + i) != 0;
		for (size_t lane = 0; lane < sizeof(bytes); lane++)
			count += sums[lane];
	}
	for (; i < size; i++)
		count += mask[i] != 0;
	*(int64_t *)call->dst[0] = count;
	return NULL;
}

static const struct xnnd_op op_count_true = {
	.name = "count_true",
	.min_inputs = 1,
	.max_inputs = 1,
	.infer = infer_count_true,
	.kernel = run_count_true,
	.flops = xnnd_flops_of_input,
};

struct nonzero_params {
	int64_t count, is_flat;
};

static int infer_nonzero(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct nonzero_params *params = call->params;

	*out = (struct xnnd_tensor){ XNND_I64, XNND_SHAPE(params->count, call->in[0].shape.rank), NULL };
	out->shape.rank = params->is_flat ? 1 : 2;
	return check_mask(call, err);
}

/* The first position from @i on that is true, or @size. Masks are often nearly empty. */
static size_t next_true(const uint8_t *mask, size_t i, size_t size)
{
	for (uint64_t word; i + sizeof(word) <= size; i += sizeof(word)) {
		memcpy(&word, mask + i, sizeof(word));
		if (word)
			break;
	}
	while (i < size && !mask[i])
		i++;
	return i;
}

static const char *run_nonzero(const struct xnnd_call *call)
{
	const struct nonzero_params *params = call->params;
	const struct xnnd_shape *shape = &call->in[0].shape;
	size_t size = xnnd_shape_count(shape), position = 0;
	int rank = params->is_flat ? 1 : shape->rank;
	int64_t *to = call->dst[0];

	for (int64_t row = 0; row < params->count; row++, to += rank) {
		position = next_true(call->src[0], position, size);
		if (position == size)
			return "a mask has changed since it was counted";

		uint32_t rest = (uint32_t)position++;

		for (int axis = rank - 1; axis > 0; axis--) {
			to[axis] = rest % (uint32_t)shape->dims[axis];
			rest /= (uint32_t)shape->dims[axis];
		}
		to[0] = rest;
	}
	return NULL;
}

static const struct xnnd_op op_nonzero = {
	.name = "nonzero",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct nonzero_params),
	.infer = infer_nonzero,
	.kernel = run_nonzero,
	.flops = xnnd_flops_of_input,
};

static void expand_nonzero(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct nonzero_params params = { xnnd_build_read_int(b, in[0]), *(const bool *)node->params };

	out[0] = XNND_BUILD(b, &op_nonzero, &params, in[1]);
}

static uint32_t build_nonzero(struct xnnd_builder *b, uint32_t x, bool is_flat)
{
	static const struct xnnd_op op = { .name = "counted", .params_size = sizeof(bool), .expand = expand_nonzero };
	uint32_t mask = xnnd_build_cast(b, x, XNND_BOOL);
	uint32_t count = XNND_BUILD(b, &op_count_true, NULL, mask);

	return xnnd_build_later(b, &op, &is_flat, count_steers, (const uint32_t[]){ count, mask }, 2);
}

uint32_t xnnd_build_nonzero(struct xnnd_builder *b, uint32_t x)
{
	return build_nonzero(b, x, false);
}

uint32_t xnnd_build_true_positions(struct xnnd_builder *b, uint32_t x)
{
	return build_nonzero(b, x, true);
}

/* (count, start, step) */
static void expand_sequence(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			    uint32_t *out)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, in[1]);
	enum xnnd_dtype wide = xnnd_dtype_is_float(dtype) ? XNND_F64 : XNND_I64;
	int64_t count = xnnd_build_read_int(b, in[0]);
	double start, step;

	if (count < 0 || count > XNND_MAX_ELEMENTS) {
		xnnd_build_fail(b, -EINVAL, "the range has no end, or too many elements");
		return;
	}
	/* Past 2^53, a double does not hold every integer. */
	if (xnnd_build_match_scalar(b, in[1], &start) && xnnd_build_match_scalar(b, in[2], &step) &&
	    (wide == XNND_F64 || fabs(start) + fabs(step * (double)count) < 0x1p53)) {
		out[0] = xnnd_build_iota(b, dtype, count, start, step);
		return;
	}

	uint32_t numbers = xnnd_build_iota(b, wide, count, 0, 1);

	numbers = xnnd_build_binary(b, XNND_MUL, numbers, xnnd_build_cast(b, in[2], wide));
	numbers = xnnd_build_binary(b, XNND_ADD, numbers, xnnd_build_cast(b, in[1], wide));
	out[0] = xnnd_build_cast(b, numbers, dtype);
}

uint32_t xnnd_build_sequence(struct xnnd_builder *b, uint32_t start, uint32_t step, uint32_t count)
{
	static const struct xnnd_op op = { .name = "sequence", .expand = expand_sequence };
	uint32_t in[] = { count, as_scalar(b, start), as_scalar(b, step) };

	return xnnd_build_later(b, &op, NULL, count_steers, in, XNND_COUNT(in));
}

static int infer_steps_in(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ .dtype = XNND_I64 };
	if (xnnd_shape_count(&call->in[0].shape) != 1 || xnnd_shape_count(&call->in[1].shape) != 1)
		return xnnd_error_set(err, -EINVAL, "the ends and the step of a range must each be one number");
	return 0;
}

static const char *run_steps_in(const struct xnnd_call *call)
{
	double span = xnnd_element_get(call->in[0].dtype, call->src[0], 0);
	double step = xnnd_element_get(call->in[1].dtype, call->src[1], 0);
	double count = step != 0 ? ceil(span / step) : NAN;

	if (!(count <= XNND_MAX_ELEMENTS))
		return "the range has no end, or too many elements";
	*(int64_t *)call->dst[0] = count > 0 ? (int64_t)count : 0;
	return NULL;
}

/* (span, step) -> the length of a range */
static const struct xnnd_op op_steps_in = {
	.name = "steps_in",
	.min_inputs = 2,
	.max_inputs = 2,
	.infer = infer_steps_in,
	.kernel = run_steps_in,
};

static uint32_t widened(struct xnnd_builder *b, uint32_t x)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, x);

	if (xnnd_dtype_is_float(dtype))
		return xnnd_dtype_is_half(dtype) ? xnnd_build_cast(b, x, XNND_F32) : x;
	return xnnd_build_cast(b, x, XNND_I64);
}

uint32_t xnnd_build_sequence_to(struct xnnd_builder *b, uint32_t start, uint32_t end, uint32_t step)
{
	uint32_t span = xnnd_build_binary(b, XNND_SUB, widened(b, end), widened(b, start));

	return xnnd_build_sequence(b, start, step, XNND_BUILD(b, &op_steps_in, NULL, span, step));
}

/* A position as Python has it, clamped to where a walk in the direction of @step may start or stop. */
static uint32_t clamp_position(struct xnnd_builder *b, uint32_t given, int64_t length, int64_t step)
{
	uint32_t position = as_scalar(b, xnnd_build_cast(b, given, XNND_I64));
	uint32_t from_end = xnnd_build_binary_scalar(b, XNND_ADD, position, (double)length);

	position = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, position, 0), from_end, position);
	position = xnnd_build_binary_scalar(b, XNND_MAXIMUM, position, step < 0 ? -1 : 0);
	return xnnd_build_binary_scalar(b, XNND_MINIMUM, position, (double)(length - (step < 0)));
}

uint32_t xnnd_build_computed_range(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, uint32_t start,
				   uint32_t stop, int64_t step)
{
	if (!step)
		return xnnd_build_fail(b, -EINVAL, "a slice has a step of 0");

	uint32_t pace = xnnd_build_scalar(b, XNND_I64, (double)XNND_MAX(XNND_MIN(step, length + 1), -length - 1));
	uint32_t first = clamp_position(b, start, length, step);
	uint32_t positions = xnnd_build_sequence_to(b, first, clamp_position(b, stop, length, step), pace);

	/* With a constant start, the gather becomes a slice again. */
	return xnnd_build_gather(b, x, positions, axis, 0);
}
