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
	return xnnd_build_gather(c->b, xnnd_aten_tensor(c, 0), indices_in(c, 1), 0, 0);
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

/* x[a, :, b] in the terms of gather_nd and scatter_nd, which index the leading axes. */
struct selection {
	int perm[XNND_MAX_RANK]; /* brings the indexed axes to the front */
	int n_indexed;
	struct xnnd_shape shape; /* that the indices broadcast to */
	int position;		 /* of that shape in the result: in place if the axes are adjacent, else in front */
	uint32_t tuples;
};

static bool find_selection(const struct xnnd_aten *c, struct selection *s)
{
	struct xnnd_aten list = xnnd_aten_list(c, 1);
	int rank = xnnd_build_rank(c->b, xnnd_aten_tensor(c, 0));
	uint32_t parts[XNND_MAX_RANK];
	bool fits = list.n_args <= (uint32_t)rank;

	*s = (struct selection){ 0 };
	for (int axis = 0; axis < rank; axis++) {
		uint32_t indices = xnnd_aten_tensor(&list, (uint32_t)axis);

		if (!indices)
			continue;
		fits &= xnnd_shape_broadcast(&s->shape, xnnd_build_shape(c->b, indices)) &&
			xnnd_dtype_size(xnnd_build_dtype(c->b, indices)) > 1;
		parts[s->n_indexed] = xnnd_build_cast(c->b, indices, XNND_I64);
		s->perm[s->n_indexed++] = axis;
	}
	fits &= s->n_indexed > 0 && rank - s->n_indexed + s->shape.rank <= XNND_MAX_RANK;
	if (!xnnd_aten_need(c, fits, "integer indices that broadcast together"))
		return false;
	for (int axis = 0, next = s->n_indexed; axis < rank; axis++)
		if (!xnnd_aten_has(&list, (uint32_t)axis))
			s->perm[next++] = axis;
	s->position = s->perm[s->n_indexed - 1] - s->perm[0] < s->n_indexed ? s->perm[0] : 0;
	for (int i = 0; i < s->n_indexed; i++)
		parts[i] = xnnd_build_unsqueeze(c->b, xnnd_build_broadcast(c->b, parts[i], &s->shape), s->shape.rank);
	s->tuples = xnnd_build_concat(c->b, parts, (uint32_t)s->n_indexed, s->shape.rank);
	return xnnd_build_ok(c->b);
}

static uint32_t read_selection(struct xnnd_builder *b, uint32_t x, const struct selection *s)
{
	if (s->n_indexed == 1)
		return xnnd_build_gather(b, x, xnnd_build_reshape(b, s->tuples, &s->shape), s->perm[0], 0);

	uint32_t y = xnnd_build_gather_nd(b, xnnd_build_transpose(b, x, s->perm), s->tuples, 0);

	for (int axis = 0; axis < s->position; axis++)
		y = xnnd_build_move_axis(b, y, s->shape.rank + axis, axis);
	return y;
}

static uint32_t index_tensor(const struct xnnd_aten *c)
{
	struct selection s;

	return find_selection(c, &s) ? read_selection(c->b, xnnd_aten_tensor(c, 0), &s) : XNND_NO_VALUE;
}

/* x[mask] = value */
static uint32_t put_masked(const struct xnnd_aten *c, uint32_t mask)
{
	uint32_t x = xnnd_aten_tensor(c, 0), value = xnnd_aten_operand(c, 2, c->results->dtype);

	xnnd_aten_need(c, xnnd_build_count(c->b, value) == 1, "a single value to go with a mask");
	while (xnnd_build_ok(c->b) && xnnd_build_rank(c->b, mask) < xnnd_build_rank(c->b, x))
		mask = xnnd_build_unsqueeze(c->b, mask, xnnd_build_rank(c->b, mask));
	if (xnnd_aten_int(c, 3, 0))
		value = xnnd_build_binary(c->b, XNND_ADD, x, value);
	return xnnd_build_select(c->b, mask, value, x);
}

static uint32_t index_put(const struct xnnd_aten *c)
{
	struct xnnd_aten list = xnnd_aten_list(c, 1);
	uint32_t x = xnnd_aten_tensor(c, 0), updates = xnnd_aten_operand(c, 2, c->results->dtype);
	int inverse[XNND_MAX_RANK] = { 0 };
	struct selection s;

	if (list.n_args == 1 && xnnd_build_dtype(c->b, xnnd_aten_tensor(&list, 0)) == XNND_BOOL)
		return put_masked(c, xnnd_aten_tensor(&list, 0));
	if (!find_selection(c, &s))
		return XNND_NO_VALUE;

	const struct xnnd_shape *target = xnnd_build_shape(c->b, read_selection(c->b, x, &s));

	while (xnnd_build_ok(c->b) && xnnd_build_rank(c->b, updates) > target->rank)
		updates = xnnd_build_squeeze(c->b, updates, 0);
	updates = xnnd_build_broadcast(c->b, updates, target);
	for (int axis = s.position - 1; axis >= 0; axis--)
		updates = xnnd_build_move_axis(c->b, updates, axis, s.shape.rank + axis);
	for (int axis = 0; axis < xnnd_build_rank(c->b, x); axis++)
		inverse[s.perm[axis]] = axis;
	x = xnnd_build_scatter_nd(c->b, xnnd_build_transpose(c->b, x, s.perm), s.tuples, updates,
				  xnnd_aten_int(c, 3, 0) ? XNND_SCATTER_ADD : XNND_SCATTER_SET);
	return xnnd_build_transpose(c->b, x, inverse);
}

/* Writes @source from the position in argument 3 on, along the axis in argument 2. */
static uint32_t write_along(const struct xnnd_aten *c, uint32_t source, int64_t step)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	int axis = xnnd_aten_axis(c, 2, x);
	int64_t start[XNND_MAX_RANK] = { 0 }, first = xnnd_aten_int(c, 3, 0);
	int64_t length = xnnd_build_shape(c->b, x)->dims[axis], count = xnnd_build_shape(c->b, source)->dims[axis];

	start[axis] = first < 0 ? XNND_MAX(first + length, 0) : XNND_MIN(first, length);
	if (step == 1)
		return xnnd_build_update_slice(c->b, x, source, start);

	uint32_t rows = xnnd_build_iota(c->b, XNND_I64, count, (double)start[axis], (double)step);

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
	{ "aten::index.Tensor_out", "TI", index_tensor, 0 },
	{ "aten::index_put.out", "TLTn", index_put, 0 },
	{ "aten::index_put_", "WLTn", index_put, 0 },
	{ "aten::index_select.out", "TnT", index_select, 0 },
	{ "aten::scatter.src_out", "TnTT", scatter, XNND_SCATTER_SET },
	{ "aten::scatter.value_out", "TnTx", scatter, XNND_SCATTER_SET },
	{ "aten::scatter_add.out", "TnTT", scatter, XNND_SCATTER_ADD },
	{ "aten::select_scatter.out", "TTnn", select_scatter, 0 },
	{ "aten::slice_scatter.out", "TTnn_n", slice_scatter, 0 },
	{ 0 },
};
