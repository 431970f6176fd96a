/* aten-index.c: operators that read and write by index. */
#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

/* Only x[i] and x[i] = y count from the end. */
static uint32_t indices_in(const struct xnnd_aten *c, uint32_t index)
{
	return xnnd_build_forward_indices(c->b, xnnd_aten_tensor(c, index));
}

static uint32_t embedding(const struct xnnd_aten *c)
{
	return xnnd_build_forward_gather(c->b, xnnd_aten_tensor(c, 0), xnnd_aten_tensor(c, 1), 0, 0);
}

static uint32_t index_select(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	uint32_t indices = xnnd_build_reshape(c->b, indices_in(c, 2), &XNND_SHAPE(XNND_DIM_OPEN));

	return xnnd_build_gather(c->b, x, indices, xnnd_aten_axis(c, 1, x), 0);
}

static uint32_t gather(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);

	return xnnd_build_gather_elements(c->b, x, indices_in(c, 2), xnnd_aten_axis(c, 1, x));
}

/* The source is a number, or a tensor that may be larger than the indices. */
static uint32_t scatter(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0), indices = indices_in(c, 2);
	uint32_t updates = xnnd_aten_operand(c, 3, c->results->dtype);
	const struct xnnd_shape *shape = xnnd_build_shape(c->b, indices);

	for (int axis = 0; axis < xnnd_build_rank(c->b, updates); axis++)
		updates = xnnd_build_narrow(c->b, updates, axis, 0, shape->dims[axis]);
	updates = xnnd_build_broadcast(c->b, updates, shape);
	return xnnd_build_scatter_elements(c->b, x, indices, updates, xnnd_aten_axis(c, 1, x), c->variant);
}

/* Writes @source from the position in argument 3 on, along the axis in argument 2. */
static uint32_t write_along(const struct xnnd_aten *c, uint32_t source, int64_t step)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	int axis = xnnd_aten_axis(c, 2, x);
	int64_t length = xnnd_build_shape(c->b, x)->dims[axis], count = xnnd_build_shape(c->b, source)->dims[axis];
	uint32_t rows;

	if (xnnd_aten_is_computed(c, 3)) {
		rows = xnnd_aten_positions_from(c, 3, length, count, step);
	} else {
		int64_t start[XNND_MAX_RANK] = { 0 }, first = xnnd_aten_int(c, 3, 0);

		start[axis] = first < 0 ? XNND_MAX(first + length, 0) : XNND_MIN(first, length);
		if (step == 1)
			return xnnd_build_update_slice(c->b, x, source, start);
		rows = xnnd_build_iota(c->b, XNND_I64, count, (double)start[axis], (double)step);
	}
	x = xnnd_build_scatter_nd(c->b, xnnd_build_move_axis(c->b, x, axis, 0), xnnd_build_unsqueeze(c->b, rows, 1),
				  xnnd_build_move_axis(c->b, source, axis, 0), XNND_SCATTER_SET);
	return xnnd_build_move_axis(c->b, x, 0, axis);
}

static uint32_t slice_scatter(const struct xnnd_aten *c)
{
	return write_along(c, xnnd_aten_operand(c, 1, c->results->dtype), xnnd_aten_int(c, 5, 1));
}

static uint32_t select_scatter(const struct xnnd_aten *c)
{
	uint32_t source = xnnd_aten_operand(c, 1, c->results->dtype);

	return write_along(c, xnnd_build_unsqueeze(c->b, source, xnnd_aten_axis(c, 2, xnnd_aten_tensor(c, 0))), 1);
}

/* Replaces the last axis of @x with @shape, whose steps along that axis are @strides. */
static uint32_t read_strided(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *shape, const int64_t *strides,
			     int64_t offset)
{
	uint32_t indices = xnnd_build_scalar(b, XNND_I64, (double)offset);

	for (int axis = 0; axis < shape->rank; axis++) {
		uint32_t steps = xnnd_build_iota(b, XNND_I64, shape->dims[axis], 0, (double)strides[axis]);

		indices = xnnd_build_binary(b, XNND_ADD, xnnd_build_unsqueeze(b, indices, axis), steps);
	}
	return xnnd_build_gather(b, x, indices, XNND_MAX(xnnd_build_rank(b, x) - 1, 0), 0);
}

static uint32_t as_strided(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = xnnd_aten_shape(c, 1), strides = xnnd_aten_shape(c, 2);
	uint32_t flat = xnnd_build_reshape(c->b, xnnd_aten_tensor(c, 0), &XNND_SHAPE(XNND_DIM_OPEN));

	xnnd_aten_need(c, shape.rank == strides.rank, "a stride for each axis");
	return read_strided(c->b, flat, &shape, strides.dims, xnnd_aten_int(c, 3, 0));
}

static uint32_t diagonal(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	int first = xnnd_aten_axis(c, 2, x), second = xnnd_aten_axis(c, 3, x), last = xnnd_build_rank(c->b, x) - 1;

	if (!xnnd_aten_need(c, first != second, "two different axes"))
		return XNND_NO_VALUE;

	int64_t rows = xnnd_build_shape(c->b, x)->dims[first], columns = xnnd_build_shape(c->b, x)->dims[second];
	int64_t offset = xnnd_aten_int(c, 1, 0), row = XNND_MAX(-offset, 0), column = XNND_MAX(offset, 0);
	int64_t count = XNND_MAX(XNND_MIN(rows - row, columns - column), 0);

	x = xnnd_build_move_axis(c->b, xnnd_build_move_axis(c->b, x, first, last), second - (second > first), last);

	struct xnnd_shape merged = *xnnd_build_shape(c->b, x);

	merged.rank = last;
	merged.dims[last - 1] = rows * columns;
	return read_strided(c->b, xnnd_build_reshape(c->b, x, &merged), &XNND_SHAPE(count), (int64_t[]){ columns + 1 },
			    row * columns + column);
}

static uint32_t bucketize(const struct xnnd_aten *c)
{
	return xnnd_build_bucketize(c->b, xnnd_aten_operand(c, 0, XNND_F64), xnnd_aten_tensor(c, 1),
				    xnnd_aten_int(c, 3, 0));
}

const struct xnnd_aten_op xnnd_aten_index[] = {
	{ "aten::as_strided_copy.out", "MNNn", as_strided, 0 },
	{ "aten::bucketize.Scalar_out", "xT_n", bucketize, 0 },
	{ "aten::bucketize.Tensor_out", "TT_n", bucketize, 0 },
	{ "aten::diagonal_copy.out", "Tnnn", diagonal, 0 },
	{ "aten::embedding.out", "TT___", embedding, 0 },
	{ "aten::gather.out", "TnT_", gather, 0 },
	{ "aten::index_select.out", "TnT", index_select, 0 },
	{ "aten::scatter.src_out", "TnTT", scatter, XNND_SCATTER_SET },
	{ "aten::scatter.value_out", "TnTx", scatter, XNND_SCATTER_SET },
	{ "aten::scatter_add.out", "TnTT", scatter, XNND_SCATTER_ADD },
	{ "aten::select_scatter.out", "TTnx", select_scatter, 0 },
	{ "aten::slice_scatter.out", "TTnx_n", slice_scatter, 0 },
	{ 0 },
};
