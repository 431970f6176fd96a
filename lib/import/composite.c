#include "lib/import/composite.h"

#include <inttypes.h>
#include <math.h>

#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/reduce.h"

static void expand_alias(struct xnnd_builder *b XNND_UNUSED, const struct xnnd_node *node XNND_UNUSED,
			 const uint32_t *in, uint32_t *out)
{
	out[0] = in[0];
}

const struct xnnd_op xnnd_op_alias = { .name = "alias", .min_inputs = 1, .expand = expand_alias };

static int from_end(struct xnnd_builder *b, uint32_t x, int n)
{
	return xnnd_build_axis(b, -n, xnnd_build_rank(b, x));
}

static int64_t length_of(struct xnnd_builder *b, uint32_t x, int axis)
{
	return xnnd_build_shape(b, x)->dims[xnnd_build_axis(b, axis, xnnd_build_rank(b, x))];
}

uint32_t xnnd_build_pick(struct xnnd_builder *b, uint32_t x, int axis, int64_t index)
{
	return x ? xnnd_build_squeeze(b, xnnd_build_narrow(b, x, axis, index, 1), axis) : XNND_NO_VALUE;
}

uint32_t xnnd_build_stack(struct xnnd_builder *b, const uint32_t *parts, uint32_t n_parts, int axis)
{
	uint32_t *rows = xnnd_build_alloc(b, n_parts, sizeof(*rows));

	for (uint32_t i = 0; rows && i < n_parts; i++)
		rows[i] = xnnd_build_unsqueeze(b, parts[i], axis);
	return xnnd_build_concat(b, rows, n_parts, axis);
}

void xnnd_build_split(struct xnnd_builder *b, uint32_t x, int axis, const int64_t *lengths, uint32_t n, uint32_t *out)
{
	int64_t length = length_of(b, x, axis), start = 0;
	uint32_t k = 0;

	for (; xnnd_build_ok(b) && k < n && lengths[k] >= 0 && lengths[k] <= length - start; start += lengths[k++])
		out[k] = xnnd_build_narrow(b, x, axis, start, lengths[k]);
	if (k < n || start != length)
		xnnd_build_fail(b, -EINVAL, "its parts do not add up to %" PRId64, length);
}

uint32_t xnnd_build_squeeze_axes(struct xnnd_builder *b, uint32_t x, uint32_t axes, bool strict)
{
	const struct xnnd_shape *from = xnnd_build_shape(b, x);
	struct xnnd_shape to = { 0 };

	for (int axis = 0; axis < from->rank; axis++) {
		if (strict && axes >> axis & 1 && from->dims[axis] != 1)
			return xnnd_build_fail(b, -EINVAL, "axis %d of %s is not 1 long", axis,
					       xnnd_shape_text(from).text);
		if (!(axes >> axis & 1) || from->dims[axis] != 1)
			to.dims[to.rank++] = from->dims[axis];
	}
	return xnnd_build_reshape(b, x, &to);
}

uint32_t xnnd_build_swap_last_axes(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_move_axis(b, x, from_end(b, x, 1), from_end(b, x, 2));
}

uint32_t xnnd_build_flip(struct xnnd_builder *b, uint32_t x, uint32_t axes)
{
	for (int axis = 0; axis < XNND_MAX_RANK; axis++)
		if (axes >> axis & 1)
			x = xnnd_build_range_of(b, x, axis, -1, INT32_MIN, -1);
	return x;
}

uint32_t xnnd_build_tile(struct xnnd_builder *b, uint32_t x, const int64_t *repeats)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	for (int axis = shape.rank - 1; axis >= 0 && xnnd_build_ok(b); axis--) {
		int64_t outer = (int64_t)xnnd_shape_span(&shape, 0, axis);
		int64_t inner = (int64_t)xnnd_shape_span(&shape, axis, shape.rank);

		if (repeats[axis] == 1)
			continue;
		x = xnnd_build_reshape(b, x, &XNND_SHAPE(outer, 1, inner));
		x = xnnd_build_broadcast(b, x, &XNND_SHAPE(outer, repeats[axis], inner));
		shape.dims[axis] *= xnnd_build_shape(b, x)->dims[1];
		x = xnnd_build_reshape(b, x, &shape);
	}
	return x;
}

uint32_t xnnd_build_reverse_sequence(struct xnnd_builder *b, uint32_t x, uint32_t lengths, int axis, int batch_axis)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	if (axis == batch_axis || (int64_t)xnnd_build_count(b, lengths) != length_of(b, x, batch_axis))
		return xnnd_build_fail(b, -EINVAL, "it needs a length for each of a batch, and another axis for time");
	lengths = xnnd_build_along(b, xnnd_build_cast(b, lengths, XNND_I64), batch_axis, shape->rank);

	uint32_t steps = xnnd_build_positions(b, length_of(b, x, axis), axis, shape->rank);
	uint32_t mirrored = xnnd_build_binary_scalar(b, XNND_SUB, xnnd_build_binary(b, XNND_SUB, lengths, steps), 1);
	uint32_t sources = xnnd_build_select(b, xnnd_build_binary(b, XNND_LESS, steps, lengths), mirrored, steps);

	return xnnd_build_gather_elements(b, x, xnnd_build_broadcast(b, sources, shape), axis);
}

uint32_t xnnd_build_nearest(struct xnnd_builder *b, uint32_t x, int axis, int64_t size, float offset, float step,
			    bool rounds)
{
	int64_t length = length_of(b, x, axis);
	bool is_same = size == length;

	if (size < 0 || size > XNND_MAX_ELEMENTS || (size && !length))
		return xnnd_build_fail(b, -EINVAL, "a length of %" PRId64 " cannot become %" PRId64, length, size);

	int32_t *positions = xnnd_build_alloc(b, (size_t)size, sizeof(*positions));

	for (int64_t i = 0; positions && i < size; i++) {
		float at = ((float)i + offset) * step;

		positions[i] = (int32_t)fmin(fmax(rounds ? roundf(at) : floorf(at), 0), (double)length - 1);
		is_same &= positions[i] == i;
	}
	if (is_same)
		return x;
	return xnnd_build_gather(b, x, xnnd_build_constant(b, XNND_I32, &XNND_SHAPE(size), positions), axis, 0);
}

uint32_t xnnd_build_along(struct xnnd_builder *b, uint32_t x, int axis, int rank)
{
	struct xnnd_shape shape = { .rank = rank };

	if (rank > XNND_MAX_RANK)
		return xnnd_build_fail(b, -ENOTSUP, "a tensor would have more than %d axes", XNND_MAX_RANK);
	for (int i = 0; i < rank; i++)
		shape.dims[i] = i == axis ? (int64_t)xnnd_build_count(b, x) : 1;
	return xnnd_build_reshape(b, x, &shape);
}

uint32_t xnnd_build_positions(struct xnnd_builder *b, int64_t count, int axis, int rank)
{
	return xnnd_build_along(b, xnnd_build_iota(b, XNND_I64, count, 0, 1), axis, rank);
}

uint32_t xnnd_build_diagonals(struct xnnd_builder *b, int64_t rows, int64_t columns)
{
	uint32_t row = xnnd_build_positions(b, rows, 0, 2);

	return xnnd_build_binary(b, XNND_SUB, xnnd_build_positions(b, columns, 1, 2), row);
}

uint32_t xnnd_build_triangle(struct xnnd_builder *b, uint32_t x, uint32_t k, bool upper)
{
	uint32_t diagonals = xnnd_build_diagonals(b, length_of(b, x, -2), length_of(b, x, -1));
	uint32_t kept = xnnd_build_binary(b, upper ? XNND_GREATER_EQUAL : XNND_LESS_EQUAL, diagonals, k);

	return xnnd_build_select(b, kept, x, xnnd_build_scalar(b, xnnd_build_dtype(b, x), 0));
}

uint32_t xnnd_build_forward_indices(struct xnnd_builder *b, uint32_t indices)
{
	if (xnnd_dtype_size(xnnd_build_dtype(b, indices)) < sizeof(int32_t))
		indices = xnnd_build_cast(b, indices, XNND_I32);

	uint32_t beyond_any_axis = xnnd_build_scalar(b, xnnd_build_dtype(b, indices), XNND_MAX_ELEMENTS);

	return xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, indices, 0), beyond_any_axis, indices);
}

uint32_t xnnd_build_times(struct xnnd_builder *b, uint32_t x, double factor)
{
	return factor == 1 ? x : xnnd_build_binary_scalar(b, XNND_MUL, x, factor);
}

uint32_t xnnd_build_plus(struct xnnd_builder *b, uint32_t x, uint32_t optional)
{
	return optional ? xnnd_build_binary(b, XNND_ADD, x, optional) : x;
}

uint32_t xnnd_build_clamp(struct xnnd_builder *b, uint32_t x, float min, float max)
{
	if (xnnd_dtype_is_float(xnnd_build_dtype(b, x)))
		return xnnd_build_unary_with(b, XNND_CLAMP, x, min > max ? max : min, max);
	x = isinf(min) ? x : xnnd_build_binary_scalar(b, XNND_MAXIMUM, x, min);
	return isinf(max) ? x : xnnd_build_binary_scalar(b, XNND_MINIMUM, x, max);
}

/* It counts the bounds that an element is not below, so that NaN comes last. */
uint32_t xnnd_build_bucketize(struct xnnd_builder *b, uint32_t x, uint32_t bounds, bool or_equal)
{
	int last = xnnd_build_rank(b, x);

	x = xnnd_build_unsqueeze(b, xnnd_build_cast(b, x, XNND_F64), last);
	x = xnnd_build_binary(b, or_equal ? XNND_LESS : XNND_LESS_EQUAL, x, xnnd_build_cast(b, bounds, XNND_F64));
	x = xnnd_build_cast(b, xnnd_build_unary(b, XNND_NOT, x), XNND_I32);
	return xnnd_build_reduce(b, XNND_REDUCE_SUM, x, 1u << last, false);
}

uint32_t xnnd_build_affine(struct xnnd_builder *b, uint32_t x, uint32_t y, bool y_transposed, uint32_t bias,
			   double alpha, double beta)
{
	int64_t n = length_of(b, y, !y_transposed);

	if (xnnd_build_rank(b, x) != 2 || xnnd_build_rank(b, y) != 2 || xnnd_build_rank(b, bias) > 2)
		return xnnd_build_fail(b, -EINVAL, "its operands are not matrices");
	bias = bias && beta != 0 ? xnnd_build_times(b, bias, beta) : XNND_NO_VALUE;
	if (xnnd_dtype_is_float(xnnd_build_dtype(b, x)) && alpha == 1 && xnnd_build_is_constant(b, y) &&
	    xnnd_build_rank(b, bias) && length_of(b, bias, -1) == n && (int64_t)xnnd_build_count(b, bias) == n)
		return xnnd_build_linear(b, x, y_transposed ? y : xnnd_build_swap_last_axes(b, y),
					 xnnd_build_reshape(b, bias, &XNND_SHAPE(n)), false);
	x = xnnd_build_matmul(b, x, y_transposed ? xnnd_build_swap_last_axes(b, y) : y);
	return xnnd_build_plus(b, xnnd_build_times(b, x, alpha), bias);
}

uint32_t xnnd_build_zero_masked_rows(struct xnnd_builder *b, uint32_t y, uint32_t mask, double hidden)
{
	int rank = xnnd_build_rank(b, mask);
	uint32_t highest = rank ? xnnd_build_reduce(b, XNND_REDUCE_MAX, mask, 1u << (rank - 1), true) : mask;
	uint32_t is_masked = xnnd_build_binary_scalar(b, XNND_LESS_EQUAL, highest, hidden);

	return xnnd_build_select(b, is_masked, xnnd_build_scalar(b, xnnd_build_dtype(b, y), 0), y);
}

/* The padding is extended until every window lies wholly within it. */
uint32_t xnnd_build_whole_window_mean(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options)
{
	struct xnnd_pool_options whole = *options;
	struct xnnd_window *window = &whole.window;

	whole.fn = XNND_POOL_AVERAGE_PADDED;

	const struct xnnd_shape *result = xnnd_build_shape(b, xnnd_build_pool(b, x, &whole));

	for (int i = 0; i < result->rank - 2; i++) {
		int64_t reach = (result->dims[2 + i] - 1) * window->stride[i] + xnnd_window_extent(window, i);

		window->after[i] = XNND_MAX(reach - window->before[i] - length_of(b, x, 2 + i), 0);
	}
	whole.ceil_mode = false;
	return xnnd_build_pool(b, x, &whole);
}

uint32_t xnnd_build_sum_pool(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options, double factor)
{
	uint32_t mean = xnnd_build_whole_window_mean(b, x, options);

	for (int i = 0; i < xnnd_build_rank(b, mean) - 2; i++)
		factor *= (double)options->window.size[i];
	return xnnd_build_times(b, mean, factor);
}

uint32_t xnnd_build_complex(struct xnnd_builder *b, uint32_t real, uint32_t imaginary)
{
	return xnnd_build_stack(b, (uint32_t[]){ real, imaginary }, 2, xnnd_build_rank(b, real));
}

uint32_t xnnd_build_complex_part(struct xnnd_builder *b, uint32_t x, int part)
{
	return xnnd_build_pick(b, x, from_end(b, x, 1), part);
}

uint32_t xnnd_build_magnitude(struct xnnd_builder *b, uint32_t x)
{
	uint32_t squares = xnnd_build_unary(b, XNND_SQUARE, x), real = xnnd_build_complex_part(b, squares, 0);

	return xnnd_build_unary(b, XNND_SQRT, xnnd_build_plus(b, real, xnnd_build_complex_part(b, squares, 1)));
}
