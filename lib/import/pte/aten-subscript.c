/* aten-subscript.c: x[a, :, b] and assignments to it, by tensors of indices and by masks. */
#include "lib/import/pte/aten.h"
#include "lib/ops/counted.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

/* The inputs of the two operators below, which wait for a later stage if a mask must first be counted. */
enum {
	X,
	UPDATES,
	INDICES, /* one for each axis of x; absent for a whole axis */
	N_INPUTS = INDICES + XNND_MAX_RANK
};

/* A subscript in the terms of gather_nd and scatter_nd, which index the leading axes. */
struct selection {
	int perm[XNND_MAX_RANK]; /* brings the indexed axes to the front */
	int n_indexed;
	struct xnnd_shape shape; /* that the indices broadcast to */
	int position;		 /* of that shape in the result: in place if the axes are adjacent, else in front */
	uint32_t tuples;
};

static bool find_selection(struct xnnd_builder *b, const uint32_t in[N_INPUTS], struct selection *s)
{
	int rank = xnnd_build_rank(b, in[X]);
	uint32_t parts[XNND_MAX_RANK];
	bool fits = true;

	*s = (struct selection){ 0 };
	for (int axis = 0; axis < rank; axis++) {
		if (!in[INDICES + axis])
			continue;
		fits &= xnnd_shape_broadcast(&s->shape, xnnd_build_shape(b, in[INDICES + axis]));
		parts[s->n_indexed] = xnnd_build_cast(b, in[INDICES + axis], XNND_I64);
		s->perm[s->n_indexed++] = axis;
	}
	if (!fits || !s->n_indexed || rank - s->n_indexed + s->shape.rank > XNND_MAX_RANK) {
		xnnd_build_fail(b, -EINVAL, "needs indices that broadcast together");
		return false;
	}
	for (int axis = 0, next = s->n_indexed; axis < rank; axis++)
		if (!in[INDICES + axis])
			s->perm[next++] = axis;
	s->position = s->perm[s->n_indexed - 1] - s->perm[0] < s->n_indexed ? s->perm[0] : 0;
	for (int i = 0; i < s->n_indexed; i++)
		parts[i] = xnnd_build_unsqueeze(b, xnnd_build_broadcast(b, parts[i], &s->shape), s->shape.rank);
	s->tuples = xnnd_build_concat(b, parts, (uint32_t)s->n_indexed, s->shape.rank);
	return xnnd_build_ok(b);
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

static void expand_read(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			uint32_t *out)
{
	struct selection s;

	if (find_selection(b, in, &s))
		out[0] = read_selection(b, in[X], &s);
}

struct write_params {
	struct xnnd_shape_params shape; /* of x before masks merged its axes */
	int64_t accumulates;
};

static void expand_write(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct write_params *params = node->params;
	struct xnnd_shape shape = xnnd_shape_of_params(&params->shape);
	uint32_t updates = in[UPDATES];
	int inverse[XNND_MAX_RANK] = { 0 };
	struct selection s;

	if (!find_selection(b, in, &s))
		return;

	const struct xnnd_shape *target = xnnd_build_shape(b, read_selection(b, in[X], &s));

	while (xnnd_build_ok(b) && xnnd_build_rank(b, updates) > target->rank)
		updates = xnnd_build_squeeze(b, updates, 0);
	updates = xnnd_build_broadcast(b, updates, target);
	for (int axis = s.position - 1; axis >= 0; axis--)
		updates = xnnd_build_move_axis(b, updates, axis, s.shape.rank + axis);
	for (int axis = 0; axis < xnnd_build_rank(b, in[X]); axis++)
		inverse[s.perm[axis]] = axis;

	uint32_t y = xnnd_build_scatter_nd(b, xnnd_build_transpose(b, in[X], s.perm), s.tuples, updates,
					   params->accumulates ? XNND_SCATTER_ADD : XNND_SCATTER_SET);

	out[0] = xnnd_build_reshape(b, xnnd_build_transpose(b, y, inverse), &shape);
}

static bool is_mask(struct xnnd_builder *b, uint32_t indices)
{
	return xnnd_dtype_size(xnnd_build_dtype(b, indices)) == 1;
}

static bool mask_fits(const struct xnnd_shape *mask, const struct xnnd_shape *x, int first_axis)
{
	return mask->rank <= x->rank - first_axis &&
	       memcmp(mask->dims, x->dims + first_axis, (size_t)mask->rank * sizeof(*x->dims)) == 0;
}

/* Fills @in from arguments 0 and 1. The axes under a mask are merged, so that its true positions index them. */
static bool read_subscript(const struct xnnd_aten *c, uint32_t in[N_INPUTS])
{
	struct xnnd_builder *b = c->b;
	struct xnnd_aten list = xnnd_aten_list(c, 1);
	const struct xnnd_shape *shape = xnnd_build_shape(b, xnnd_aten_tensor(c, 0));
	struct xnnd_shape merged = { 0 };

	for (int axis = 0; axis < shape->rank || (uint32_t)merged.rank < list.n_args; merged.rank++) {
		uint32_t indices = xnnd_aten_tensor(&list, (uint32_t)merged.rank);
		int n_axes = is_mask(b, indices) ? xnnd_build_rank(b, indices) : 1;
		bool fits =
			is_mask(b, indices) ? mask_fits(xnnd_build_shape(b, indices), shape, axis) : axis < shape->rank;

		if (!xnnd_aten_need(c, fits && merged.rank < XNND_MAX_RANK, "indices and masks that fit its axes"))
			return false;
		in[INDICES + merged.rank] = is_mask(b, indices) ? xnnd_build_true_positions(b, indices) : indices;
		merged.dims[merged.rank] = (int64_t)xnnd_shape_span(shape, axis, axis + n_axes);
		axis += n_axes;
	}
	in[X] = xnnd_build_reshape(b, xnnd_aten_tensor(c, 0), &merged);
	return xnnd_build_ok(b);
}

static uint32_t index_tensor(const struct xnnd_aten *c)
{
	static const struct xnnd_op op = { .name = "index", .expand = expand_read };
	uint32_t in[N_INPUTS] = { 0 };

	return read_subscript(c, in) ? xnnd_build_later(c->b, &op, NULL, NULL, in, N_INPUTS) : XNND_NO_VALUE;
}

/* The subscript's mask, with the rank of x, if it has nothing else but whole axes. */
static uint32_t only_mask(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	struct xnnd_aten list = xnnd_aten_list(c, 1);
	const struct xnnd_shape *shape = xnnd_build_shape(b, xnnd_aten_tensor(c, 0));
	uint32_t n_whole = 0;

	while (n_whole < list.n_args && !xnnd_aten_has(&list, n_whole))
		n_whole++;

	uint32_t mask = xnnd_aten_tensor(&list, n_whole);

	if (n_whole + 1 != list.n_args || !is_mask(b, mask) ||
	    !mask_fits(xnnd_build_shape(b, mask), shape, (int)n_whole))
		return XNND_NO_VALUE;
	for (int axis = xnnd_build_rank(b, mask); axis < shape->rank - (int)n_whole; axis++)
		mask = xnnd_build_unsqueeze(b, mask, axis);
	return xnnd_build_cast(b, mask, XNND_BOOL);
}

static uint32_t index_put(const struct xnnd_aten *c)
{
	static const struct xnnd_op op = { .name = "index_put",
					   .params_size = sizeof(struct write_params),
					   .expand = expand_write };
	struct xnnd_builder *b = c->b;
	uint32_t x = xnnd_aten_tensor(c, 0), mask = only_mask(c);
	uint32_t in[N_INPUTS] = { [UPDATES] = xnnd_aten_operand(c, 2, c->results->dtype) };
	struct write_params params = { xnnd_params_of_shape(xnnd_build_shape(b, x)), xnnd_aten_int(c, 3, 0) };

	/* x[mask] = number needs no count, and so no stage. */
	if (mask && xnnd_build_count(b, in[UPDATES]) == 1) {
		uint32_t number = xnnd_build_reshape(b, in[UPDATES], &(struct xnnd_shape){ 0 });

		return xnnd_build_select(b, mask, params.accumulates ? xnnd_build_plus(b, x, number) : number, x);
	}
	return read_subscript(c, in) ? xnnd_build_later(b, &op, &params, NULL, in, N_INPUTS) : XNND_NO_VALUE;
}

const struct xnnd_aten_op xnnd_aten_subscript[] = {
	{ "aten::index.Tensor_out", "TI", index_tensor, 0 },
	{ "aten::index_put.out", "TLTn", index_put, 0 },
	{ "aten::index_put_", "WLTn", index_put, 0 },
	{ 0 },
};
