/* Shapes between stages, and what one block needs of those before it. */
#include "lib/ops/delay.h"
#include "lib/ops/movement.h"
#include "lib/ops/signal.h"
#include "lib/pipeline/op.h"

struct xnnd_shape xnnd_pipeline_shape(const struct xnnd_builder *b, uint32_t x, int n_leading)
{
	return xnnd_shape_from(xnnd_build_shape(b, x), XNND_MIN(n_leading, xnnd_build_rank(b, x)));
}

uint32_t xnnd_pipeline_reshape(struct xnnd_builder *b, uint32_t x, int n_leading, const struct xnnd_shape *shape)
{
	struct xnnd_shape whole = *xnnd_build_shape(b, x);

	if (n_leading + shape->rank > XNND_MAX_RANK)
		return xnnd_build_fail(b, -ENOTSUP, "%s has no room for an axis of blocks; use a stream",
				       xnnd_shape_text(shape).text);
	whole.rank = n_leading + shape->rank;
	for (int axis = 0; axis < shape->rank; axis++)
		whole.dims[n_leading + axis] = shape->dims[axis];
	return xnnd_build_reshape(b, x, &whole);
}

/*
 * Places the first @n_given axes of @given among the first @n_wanted of @wanted, into @out. It works from the end, so
 * that an open batch axis is the last to take anything but 1.
 */
static bool place_axes(const struct xnnd_shape *given, int n_given, const struct xnnd_shape *wanted, int n_wanted,
		       struct xnnd_shape *out)
{
	while (n_given > 0 && given->dims[n_given - 1] == 1)
		n_given--;
	if (n_wanted == 0)
		return n_given == 0;

	int axis = n_wanted - 1;
	bool is_open = wanted->dims[axis] == XNND_DIM_OPEN;

	if (n_given > 0 && (is_open || wanted->dims[axis] == given->dims[n_given - 1])) {
		out->dims[axis] = given->dims[n_given - 1];
		if (place_axes(given, n_given - 1, wanted, axis, out))
			return true;
	}
	out->dims[axis] = 1;
	return (is_open || wanted->dims[axis] == 1) && place_axes(given, n_given, wanted, axis, out);
}

static bool fits_as_it_is(const struct xnnd_shape *shape, const struct xnnd_shape *wanted)
{
	for (int axis = 0; axis < XNND_MIN(shape->rank, wanted->rank); axis++)
		if (wanted->dims[axis] != XNND_DIM_OPEN && wanted->dims[axis] != shape->dims[axis])
			return false;
	return wanted->rank < 0 || wanted->rank == shape->rank;
}

bool xnnd_pipeline_match(struct xnnd_shape *shape, const struct xnnd_shape *wanted)
{
	struct xnnd_shape fitted = { .rank = wanted->rank };

	if (fits_as_it_is(shape, wanted))
		return true;
	if (!place_axes(shape, shape->rank, wanted, wanted->rank, &fitted))
		return false;
	*shape = fitted;
	return true;
}

uint32_t xnnd_pipeline_fit(struct xnnd_builder *b, uint32_t x, int n_leading, const struct xnnd_shape *wanted,
			   const char *taker)
{
	struct xnnd_shape shape = xnnd_pipeline_shape(b, x, n_leading);

	if (!xnnd_pipeline_match(&shape, wanted))
		return xnnd_build_fail(b, -EINVAL, "%s takes %s, but is given %s", taker, xnnd_shape_text(wanted).text,
				       xnnd_shape_text(&shape).text);
	return xnnd_pipeline_reshape(b, x, n_leading, &shape);
}

uint32_t xnnd_pipeline_join(struct xnnd_builder *b, uint32_t x, int axis)
{
	struct xnnd_shape joined = xnnd_pipeline_shape(b, x, 1);

	joined.dims[axis] *= xnnd_build_shape(b, x)->dims[0];
	return xnnd_build_reshape(b, xnnd_build_move_axis(b, x, 0, axis), &joined);
}

uint32_t xnnd_pipeline_split(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, int64_t step)
{
	return xnnd_build_move_axis(b, xnnd_build_frames(b, x, axis, length, step), axis, 0);
}

uint32_t xnnd_pipeline_remember(struct xnnd_builder *b, uint32_t x, int n_leading, int axis, int64_t history,
				uint32_t start)
{
	struct xnnd_shape shape = xnnd_pipeline_shape(b, x, n_leading);
	int64_t n_new = shape.dims[axis];

	if (!history || !xnnd_build_ok(b))
		return x;
	shape.dims[axis] = 1;
	if (!start)
		start = xnnd_build_full(b, xnnd_build_dtype(b, x), &shape, 0);
	if (b->options.stream)
		return xnnd_build_delay(b, x, axis, history, start);

	shape.dims[axis] = history;

	uint32_t parts[] = { xnnd_build_broadcast(b, start, &shape), n_leading ? xnnd_pipeline_join(b, x, axis) : x };
	uint32_t all = xnnd_build_concat(b, parts, 2, axis);

	return n_leading ? xnnd_pipeline_split(b, all, axis, history + n_new, n_new) : all;
}
