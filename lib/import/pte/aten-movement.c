/* aten-movement.c: operators that make, view, cut, join and pad tensors. */
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/counted.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/signal.h"

static uint32_t self(const struct xnnd_aten *c)
{
	return xnnd_aten_tensor(c, 0);
}

static const struct xnnd_shape *self_shape(const struct xnnd_aten *c)
{
	return xnnd_build_shape(c->b, self(c));
}

static uint32_t full(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = xnnd_aten_shape(c, 0);

	if (xnnd_aten_has(c, 1))
		return xnnd_build_broadcast(c->b, xnnd_aten_operand(c, 1, c->results->dtype), &shape);
	return xnnd_build_full(c->b, c->results->dtype, &shape, c->variant);
}

static uint32_t fill(const struct xnnd_aten *c)
{
	return xnnd_build_broadcast(c->b, xnnd_aten_operand(c, 1, c->results->dtype), self_shape(c));
}

static uint32_t view(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = xnnd_aten_shape(c, 1);

	return xnnd_build_reshape(c->b, self(c), &shape);
}

static uint32_t expand(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = xnnd_aten_shape(c, 1);
	int added = shape.rank - self_shape(c)->rank;

	for (int i = XNND_MAX(added, 0); i < shape.rank; i++)
		if (shape.dims[i] == -1)
			shape.dims[i] = self_shape(c)->dims[i - added];
	return xnnd_build_broadcast(c->b, self(c), &shape);
}

static uint32_t squeeze(const struct xnnd_aten *c)
{
	return xnnd_build_squeeze_axes(c->b, self(c), xnnd_aten_axes(c, 1, self(c)), false);
}

static int new_axis(const struct xnnd_aten *c, uint32_t x)
{
	return xnnd_build_axis(c->b, xnnd_aten_int(c, 1, 0), xnnd_build_rank(c->b, x) + 1);
}

static uint32_t unsqueeze(const struct xnnd_aten *c)
{
	return xnnd_build_unsqueeze(c->b, self(c), new_axis(c, self(c)));
}

static uint32_t permute(const struct xnnd_aten *c)
{
	struct xnnd_aten axes = xnnd_aten_list(c, 1);
	int perm[XNND_MAX_RANK] = { 0 };

	if (xnnd_aten_need(c, axes.n_args == (uint32_t)self_shape(c)->rank, "an entry for each axis"))
		for (uint32_t i = 0; i < axes.n_args; i++)
			perm[i] = xnnd_aten_axis(&axes, i, self(c));
	return xnnd_build_transpose(c->b, self(c), perm);
}

static uint32_t transpose(const struct xnnd_aten *c)
{
	int perm[XNND_MAX_RANK] = { 0, 1, 2, 3, 4, 5, 6, 7 }, first = xnnd_aten_axis(c, 1, self(c));
	int second = xnnd_aten_has(c, 2) ? xnnd_aten_axis(c, 2, self(c)) : self_shape(c)->rank > 1;

	perm[first] = second;
	perm[second] = first;
	return xnnd_build_transpose(c->b, self(c), perm);
}

static uint32_t bound_of(const struct xnnd_aten *c, uint32_t index, double fallback)
{
	if (xnnd_aten_has(c, index))
		return xnnd_aten_operand(c, index, XNND_I64);
	return xnnd_build_scalar(c->b, XNND_I64, fallback);
}

static uint32_t slice(const struct xnnd_aten *c)
{
	int axis = xnnd_aten_axis(c, 1, self(c));
	int64_t step = xnnd_aten_int(c, 4, 1);

	if (xnnd_aten_is_computed(c, 2) || xnnd_aten_is_computed(c, 3))
		return xnnd_build_computed_range(c->b, self(c), axis, self_shape(c)->dims[axis], bound_of(c, 2, 0),
						 bound_of(c, 3, INT32_MAX), step);
	return xnnd_build_range_of(c->b, self(c), axis, xnnd_aten_int(c, 2, 0), xnnd_aten_int(c, 3, INT32_MAX), step);
}

static uint32_t narrow(const struct xnnd_aten *c)
{
	int axis = xnnd_aten_axis(c, 1, self(c));
	int64_t length = self_shape(c)->dims[axis], count = xnnd_aten_int(c, 3, 1);

	if (xnnd_aten_is_computed(c, 2))
		return xnnd_build_gather(c->b, self(c), xnnd_aten_positions_from(c, 2, length, count, 1), axis, 0);

	int64_t start = xnnd_aten_int(c, 2, 0);

	return xnnd_build_narrow(c->b, self(c), axis, start < 0 ? start + length : start, count);
}

static uint32_t select_one(const struct xnnd_aten *c)
{
	return xnnd_build_squeeze(c->b, narrow(c), xnnd_aten_axis(c, 1, self(c)));
}

static uint32_t split(const struct xnnd_aten *c)
{
	struct xnnd_aten sizes = xnnd_aten_list(c, 1);
	int axis = xnnd_aten_axis(c, 2, self(c));
	int64_t *lengths = xnnd_build_alloc(c->b, c->n_out, sizeof(*lengths)), even = xnnd_aten_int(c, 1, 0);

	for (uint32_t k = 0; lengths && k < c->n_out; k++)
		lengths[k] = xnnd_aten_int(&sizes, k, XNND_MIN(even, self_shape(c)->dims[axis] - k * even));
	xnnd_build_split(c->b, self(c), axis, lengths, c->n_out, c->out);
	return XNND_NO_VALUE;
}

static uint32_t unbind(const struct xnnd_aten *c)
{
	int axis = xnnd_aten_axis(c, 1, self(c));

	xnnd_aten_need(c, c->n_out == self_shape(c)->dims[axis], "a result for each position");
	for (uint32_t k = 0; k < c->n_out; k++)
		c->out[k] = xnnd_build_pick(c->b, self(c), axis, k);
	return XNND_NO_VALUE;
}

enum join {
	CAT,
	STACK
};

static uint32_t join(const struct xnnd_aten *c)
{
	struct xnnd_aten list = xnnd_aten_list(c, 0);
	uint32_t *parts = xnnd_build_alloc(c->b, list.n_args + 1, sizeof(*parts)), n_parts = 0;

	if (!parts)
		return XNND_NO_VALUE;
	for (uint32_t i = 0; i < list.n_args; i++) {
		uint32_t part = xnnd_aten_operand(&list, i, c->results->dtype);

		if (c->variant == STACK)
			part = xnnd_build_unsqueeze(c->b, part, new_axis(c, part));
		/* An empty vector may be joined to anything. */
		if (xnnd_build_count(c->b, part) || xnnd_build_rank(c->b, part) == c->results->shape.rank)
			parts[n_parts++] = part;
	}
	return xnnd_build_concat(c->b, parts, n_parts, xnnd_aten_axis(c, 1, parts[0]));
}

static uint32_t flip(const struct xnnd_aten *c)
{
	return xnnd_build_flip(c->b, self(c), xnnd_aten_axes(c, 1, self(c)));
}

static uint32_t roll(const struct xnnd_aten *c)
{
	struct xnnd_aten shifts = xnnd_aten_list(c, 1), axes = xnnd_aten_list(c, 2);
	uint32_t x = axes.n_args ? self(c) : xnnd_build_reshape(c->b, self(c), &XNND_SHAPE(XNND_DIM_OPEN));

	for (uint32_t i = 0; i < shifts.n_args && xnnd_build_ok(c->b); i++) {
		int axis = xnnd_aten_axis(&axes, i, x);
		int64_t length = xnnd_build_shape(c->b, x)->dims[axis];
		int64_t moved = length ? (xnnd_aten_int(&shifts, i, 0) % length + length) % length : 0;
		uint32_t parts[] = { xnnd_build_narrow(c->b, x, axis, length - moved, moved),
				     xnnd_build_narrow(c->b, x, axis, 0, length - moved) };

		x = xnnd_build_concat(c->b, parts, 2, axis);
	}
	return xnnd_build_reshape(c->b, x, self_shape(c));
}

static uint32_t repeat(const struct xnnd_aten *c)
{
	struct xnnd_shape repeats = xnnd_aten_shape(c, 1);
	uint32_t x = self(c);

	xnnd_aten_need(c, repeats.rank >= self_shape(c)->rank, "a count for each axis");
	while (xnnd_build_ok(c->b) && xnnd_build_rank(c->b, x) < repeats.rank)
		x = xnnd_build_unsqueeze(c->b, x, 0);
	return xnnd_build_tile(c->b, x, repeats.dims);
}

static uint32_t unfold(const struct xnnd_aten *c)
{
	int axis = xnnd_aten_axis(c, 1, self(c));
	uint32_t frames = xnnd_build_frames(c->b, self(c), axis, xnnd_aten_int(c, 2, 1), xnnd_aten_int(c, 3, 1));

	return xnnd_build_move_axis(c->b, frames, axis + 1, self_shape(c)->rank);
}

enum shuffle {
	TO_SPACE,
	TO_CHANNELS
};

static uint32_t pixel_shuffle(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = *self_shape(c), blocks;
	int64_t n = xnnd_aten_int(c, 1, 0);

	if (!xnnd_aten_need(c, shape.rank >= 3 && n > 0 && n < 1 << 15, "three axes and a positive factor"))
		return XNND_NO_VALUE;

	int64_t *last = &shape.dims[shape.rank - 3];

	if (c->variant == TO_SPACE) {
		blocks = XNND_SHAPE(XNND_DIM_OPEN, n, n, last[1], last[2]);
		memcpy(last, (int64_t[]){ last[0] / (n * n), last[1] * n, last[2] * n }, 3 * sizeof(*last));
	} else {
		blocks = XNND_SHAPE(XNND_DIM_OPEN, last[1] / n, n, last[2] / n, n);
		memcpy(last, (int64_t[]){ last[0] * n * n, last[1] / n, last[2] / n }, 3 * sizeof(*last));
	}

	const int *perm = c->variant == TO_SPACE ? (const int[]){ 0, 3, 1, 4, 2 } : (const int[]){ 0, 2, 4, 1, 3 };
	uint32_t x = xnnd_build_transpose(c->b, xnnd_build_reshape(c->b, self(c), &blocks), perm);

	return xnnd_build_reshape(c->b, x, &shape);
}

/* The amounts come in pairs, from the last axis backwards. */
static uint32_t pad(const struct xnnd_aten *c)
{
	struct xnnd_aten amounts = xnnd_aten_list(c, 1);
	struct xnnd_pad_params params = { .mode = c->variant };
	uint32_t rank = (uint32_t)self_shape(c)->rank;

	if (!xnnd_aten_need(c, amounts.n_args <= 2 * rank, "at most two amounts for each axis"))
		return XNND_NO_VALUE;
	for (uint32_t i = 0; i < amounts.n_args; i++)
		(i % 2 ? params.after : params.before)[rank - 1 - i / 2] = xnnd_aten_int(&amounts, i, 0);
	return xnnd_build_pad(c->b, self(c), &params, xnnd_aten_operand(c, 2, c->results->dtype));
}

/* The variant says whether it is the upper one. */
static uint32_t triangle(const struct xnnd_aten *c)
{
	return xnnd_build_triangle(c->b, self(c), xnnd_aten_operand(c, 1, XNND_I64), c->variant);
}

/* Memory formats and dim orders are of no consequence: every tensor of the graph is in its logical order. */
const struct xnnd_aten_op xnnd_aten_movement[] = {
	{ "aten::_to_copy.out", "T__", self, 0 },
	{ "aten::alias_copy.out", "T", self, 0 },
	{ "aten::cat.out", "Ln", join, CAT },
	{ "aten::clone.out", "T_", self, 0 },
	{ "aten::constant_pad_nd.out", "TNx", pad, XNND_PAD_CONSTANT },
	{ "aten::copy.out", "ST_", fill, 0 },
	{ "aten::copy_", "WT_", fill, 0 },
	{ "aten::detach_copy.out", "T", self, 0 },
	{ "aten::empty.out", "N_", full, 0 },
	{ "aten::expand_copy.out", "TN_", expand, 0 },
	{ "aten::fill.Scalar_out", "Sx", fill, 0 },
	{ "aten::fill.Tensor_out", "ST", fill, 0 },
	{ "aten::flip.out", "TN", flip, 0 },
	{ "aten::full.out", "Nx", full, 0 },
	{ "aten::full_like.out", "Sx_", fill, 0 },
	{ "aten::lift_fresh_copy.out", "T", self, 0 },
	{ "aten::narrow_copy.out", "Tnxn", narrow, 0 },
	{ "aten::ones.out", "N", full, 1 },
	{ "aten::permute_copy.out", "TN", permute, 0 },
	{ "aten::pixel_shuffle.out", "Tn", pixel_shuffle, TO_SPACE },
	{ "aten::pixel_unshuffle.out", "Tn", pixel_shuffle, TO_CHANNELS },
	{ "aten::reflection_pad1d.out", "TN", pad, XNND_PAD_REFLECT },
	{ "aten::reflection_pad2d.out", "TN", pad, XNND_PAD_REFLECT },
	{ "aten::reflection_pad3d.out", "TN", pad, XNND_PAD_REFLECT },
	{ "aten::repeat.out", "TN", repeat, 0 },
	{ "aten::replication_pad1d.out", "TN", pad, XNND_PAD_EDGE },
	{ "aten::replication_pad2d.out", "TN", pad, XNND_PAD_EDGE },
	{ "aten::replication_pad3d.out", "TN", pad, XNND_PAD_EDGE },
	{ "aten::roll.out", "TNN", roll, 0 },
	{ "aten::select_copy.int_out", "Tnx", select_one, 0 },
	{ "aten::slice_copy.Tensor_out", "Tnccn", slice, 0 },
	{ "aten::split_copy.Tensor_out", "Tnn", split, 0 },
	{ "aten::split_with_sizes_copy.out", "TNn", split, 0 },
	{ "aten::squeeze_copy.dim_out", "Tn", squeeze, 0 },
	{ "aten::squeeze_copy.dims_out", "TN", squeeze, 0 },
	{ "aten::stack.out", "Ln", join, STACK },
	{ "aten::t_copy.out", "T", transpose, 0 },
	{ "aten::transpose_copy.int_out", "Tnn", transpose, 0 },
	{ "aten::tril.out", "Tn", triangle, false },
	{ "aten::triu.out", "Tn", triangle, true },
	{ "aten::unbind_copy.int_out", "Tn", unbind, 0 },
	{ "aten::unfold_copy.out", "Tnnn", unfold, 0 },
	{ "aten::unsqueeze_copy.out", "Tn", unsqueeze, 0 },
	{ "aten::view_copy.out", "TN", view, 0 },
	{ "aten::zeros.out", "N", full, 0 },
	{ "dim_order_ops::_clone_dim_order.out", "T__", self, 0 },
	{ "dim_order_ops::_empty_dim_order.out", "N_", full, 0 },
	{ "dim_order_ops::_to_dim_order_copy.out", "T__", self, 0 },
	{ "executorch_prim::et_view.default", "TN", view, 0 },
	{ 0 },
};
