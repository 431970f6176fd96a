#include "lib/ops/rows.h"

size_t xnnd_count_rows(const struct xnnd_shape *shape)
{
	bool is_image = shape->rank == 4 && shape->dims[1] > 1;

	return xnnd_shape_span(shape, 0, is_image ? 2 : XNND_MAX(shape->rank - 1, 0));
}

struct xnnd_range xnnd_reach_all(const struct xnnd_tensor *input)
{
	return (struct xnnd_range){ 0, xnnd_tensor_bytes(input->dtype, &input->shape) };
}

struct xnnd_range xnnd_reach_alike(const struct xnnd_tensor *input, size_t n_rows, struct xnnd_range rows)
{
	size_t row_bytes = xnnd_tensor_bytes(input->dtype, &input->shape) / n_rows;

	return (struct xnnd_range){ rows.begin * row_bytes, rows.end * row_bytes };
}

/* The input row, counted through all images, that lies @down from the top of @row's window, or else the nearest. */
static size_t find_row(const struct xnnd_window *window, int64_t in_height, size_t height, size_t row, int64_t down)
{
	int64_t wanted = (int64_t)(row % height) * window->stride[0] - window->before[0] + down;

	return row / height * (size_t)in_height + (size_t)XNND_MIN(XNND_MAX(wanted, 0), in_height);
}

struct xnnd_range xnnd_reach_window(const struct xnnd_tensor *input, const struct xnnd_window *window, size_t height,
				    struct xnnd_range rows)
{
	const int64_t *dims = input->shape.dims;
	size_t row_bytes = (size_t)(dims[2] * dims[3]) * xnnd_dtype_size(input->dtype);
	size_t begin = find_row(window, dims[1], height, rows.begin, 0);
	size_t end = find_row(window, dims[1], height, rows.end - 1, xnnd_window_extent(window, 0));

	return (struct xnnd_range){ begin * row_bytes, end * row_bytes };
}

struct xnnd_range xnnd_reach_view(const struct xnnd_tensor *input, const struct xnnd_shape *shape,
				  const struct xnnd_view *view, struct xnnd_range positions)
{
	size_t size = xnnd_dtype_size(input->dtype), first = positions.begin, last = positions.end - 1;
	int64_t low = view->offset, high = view->offset, inner = 0;

	/* While no axis steps back behind where the inner ones end, the first and the last element are the extremes. */
	for (int axis = shape->rank - 1; axis >= 0; axis--) {
		size_t length = (size_t)shape->dims[axis];
		int64_t stride = view->strides[axis];

		if (length == 1)
			continue;
		if (stride < inner)
			return xnnd_reach_all(input);
		inner += stride * (int64_t)(length - 1);
		low += stride * (int64_t)(first % length);
		high += stride * (int64_t)(last % length);
		first /= length;
		last /= length;
	}
	return (struct xnnd_range){ (size_t)low * size, (size_t)(high + 1) * size };
}

bool xnnd_row_table_ascends(const struct xnnd_row_table *table)
{
	const uint32_t *positions = table->positions;

	for (size_t i = 1; i < table->size * table->taps; i++)
		if ((i % table->taps && positions[i] < positions[i - 1]) ||
		    (i >= table->taps && positions[i] < positions[i - table->taps]))
			return false;
	return true;
}

struct xnnd_range xnnd_reach_table(const struct xnnd_row_table *table, struct xnnd_range rows)
{
	size_t first = rows.begin, last = rows.end - 1, size = table->size;
	size_t low = first / size * table->length + table->positions[first % size * table->taps];
	size_t high = last / size * table->length + table->positions[(last % size + 1) * table->taps - 1];

	return (struct xnnd_range){ low * table->inner_bytes, (high + 1) * table->inner_bytes };
}
