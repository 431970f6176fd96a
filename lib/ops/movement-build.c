/* movement-build.c: the ways to ask for a movement node. Unused parameters are zeroed, so that equal nodes look it. */
#include "lib/ops/movement.h"

uint32_t xnnd_build_reshape(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *shape)
{
	struct xnnd_shape_params params = xnnd_params_of_shape(shape);

	for (int i = 0; i < XNND_MIN(shape->rank, XNND_MAX_RANK); i++) {
		if (shape->dims[i] != XNND_DIM_OPEN)
			continue;

		struct xnnd_shape rest = *shape;

		rest.dims[i] = 1;
		if (xnnd_shape_is_valid(&rest) && xnnd_shape_count(&rest) &&
		    xnnd_build_count(b, x) % xnnd_shape_count(&rest) == 0)
			params.dims[i] = (int64_t)(xnnd_build_count(b, x) / xnnd_shape_count(&rest));
	}
	return XNND_BUILD(b, &xnnd_op_reshape, &params, x);
}

static bool has_axis(struct xnnd_builder *b, int axis, int rank)
{
	if (rank > XNND_MAX_RANK)
		xnnd_build_fail(b, -ENOTSUP, "a tensor would have more than %d axes", XNND_MAX_RANK);
	else if (axis < 0 || axis >= rank)
		xnnd_build_fail(b, -EINVAL, "there is no axis %d among %d", axis, rank);
	return xnnd_build_ok(b);
}

uint32_t xnnd_build_unsqueeze(struct xnnd_builder *b, uint32_t x, int axis)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	if (!has_axis(b, axis, shape.rank + 1))
		return XNND_NO_VALUE;
	for (int i = shape.rank++; i > axis; i--)
		shape.dims[i] = shape.dims[i - 1];
	shape.dims[axis] = 1;
	return xnnd_build_reshape(b, x, &shape);
}

uint32_t xnnd_build_squeeze(struct xnnd_builder *b, uint32_t x, int axis)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	if (!has_axis(b, axis, shape.rank))
		return XNND_NO_VALUE;
	if (shape.dims[axis] != 1)
		return xnnd_build_fail(b, -EINVAL, "axis %d of %s cannot be squeezed", axis,
				       xnnd_shape_text(&shape).text);
	shape.rank--;
	for (int i = axis; i < shape.rank; i++)
		shape.dims[i] = shape.dims[i + 1];
	return xnnd_build_reshape(b, x, &shape);
}

uint32_t xnnd_build_transpose(struct xnnd_builder *b, uint32_t x, const int *perm)
{
	struct xnnd_transpose_params params = { 0 };

	for (int i = 0; i < xnnd_build_rank(b, x); i++)
		params.perm[i] = perm[i];
	return XNND_BUILD(b, &xnnd_op_transpose, &params, x);
}

uint32_t xnnd_build_move_axis(struct xnnd_builder *b, uint32_t x, int from, int to)
{
	int rank = xnnd_build_rank(b, x), perm[XNND_MAX_RANK] = { 0 };

	if (!has_axis(b, from, rank) || !has_axis(b, to, rank))
		return XNND_NO_VALUE;
	for (int i = 0, next = 0; i < rank; i++) {
		next += next == from;
		perm[i] = i == to ? from : next++;
	}
	return xnnd_build_transpose(b, x, perm);
}

uint32_t xnnd_build_slice(struct xnnd_builder *b, uint32_t x, const struct xnnd_slice_params *params)
{
	struct xnnd_slice_params tidy = { 0 };

	for (int i = 0; i < xnnd_build_rank(b, x); i++) {
		tidy.start[i] = params->start[i];
		tidy.step[i] = params->count[i] > 1 ? params->step[i] : 1;
		tidy.count[i] = params->count[i];
	}
	return XNND_BUILD(b, &xnnd_op_slice, &tidy, x);
}

static uint32_t slice_axis(struct xnnd_builder *b, uint32_t x, int axis, int64_t start, int64_t step, int64_t count)
{
	struct xnnd_slice_params params = xnnd_slice_whole(xnnd_build_shape(b, x));

	if (!has_axis(b, axis, xnnd_build_rank(b, x)))
		return XNND_NO_VALUE;
	params.start[axis] = start;
	params.step[axis] = step;
	params.count[axis] = count;
	return xnnd_build_slice(b, x, &params);
}

uint32_t xnnd_build_narrow(struct xnnd_builder *b, uint32_t x, int axis, int64_t start, int64_t count)
{
	return slice_axis(b, x, axis, start, 1, count);
}

static int64_t python_position(int64_t position, int64_t length, bool backwards)
{
	if (position < 0)
		return XNND_MAX(position + length, backwards ? -1 : 0);
	return XNND_MIN(position, length - backwards);
}

uint32_t xnnd_build_range_of(struct xnnd_builder *b, uint32_t x, int axis, int64_t start, int64_t stop, int64_t step)
{
	if (!step)
		xnnd_build_fail(b, -EINVAL, "a slice has a step of 0");
	if (!has_axis(b, axis, xnnd_build_rank(b, x)))
		return XNND_NO_VALUE;

	int64_t length = xnnd_build_shape(b, x)->dims[axis];
	int64_t pace = step > length || step < -length ? length + 1 : step < 0 ? -step : step;

	start = python_position(start, length, step < 0);
	stop = python_position(stop, length, step < 0);

	int64_t distance = XNND_MAX(step < 0 ? start - stop : stop - start, 0);

	return slice_axis(b, x, axis, start, step, XNND_DIV_UP(distance, pace));
}

uint32_t xnnd_build_broadcast(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *shape)
{
	struct xnnd_shape_params params = xnnd_params_of_shape(shape);

	return XNND_BUILD(b, &xnnd_op_broadcast, &params, x);
}

uint32_t xnnd_build_full(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double value)
{
	return xnnd_build_broadcast(b, xnnd_build_scalar(b, dtype, value), shape);
}

uint32_t xnnd_build_concat(struct xnnd_builder *b, const uint32_t *parts, uint32_t n_parts, int axis)
{
	struct xnnd_concat_params params = { axis };

	return xnnd_build_op(b, &xnnd_op_concat, &params, parts, n_parts);
}
