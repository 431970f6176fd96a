/* matmul.c: turns linear layers and batched products into the gemm node. */
#include "lib/ops/matmul.h"
#include "lib/ops/copy.h"
#include "lib/ops/elementwise.h"
#include "lib/tuned/compact.h"
#include "lib/tuned/tune.h"

#define MAX_PIECES 256
#define MAX_DELEGATED_RANK 6 /* XNNPACK takes no more axes */

static const struct xnnd_grid single = { .counts = { 1, 1, 1 } };

/* The axes of @x before @n_batch are groups, and the rest but the last are rows. */
static bool describe_rows(struct xnnd_gemm_params *p, const struct xnnd_shape *x, const struct xnnd_view *view,
			  int n_batch)
{
	struct xnnd_shape rows = *x;

	for (int i = 0; i < n_batch; i++)
		rows.dims[i] = 1;
	p->offset = view->offset;
	p->taps = single;
	p->depth = x->dims[x->rank - 1];
	return (p->depth == 1 || view->strides[x->rank - 1] == 1) && xnnd_grid_of(&p->groups, x, view, n_batch) &&
	       xnnd_grid_of(&p->rows, &rows, view, x->rank - 1);
}

/* Reads @x through the slices and transposes that make it, where strides can. */
static uint32_t trace_rows(struct xnnd_builder *b, struct xnnd_gemm_params *p, uint32_t x, int n_batch)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	struct xnnd_view view;
	uint32_t source = xnnd_trace_view(b->graph, x, XNND_TRACE_DENSE_ROWS, &view);

	if (describe_rows(p, shape, &view, n_batch))
		return source;
	view = xnnd_view_dense(shape, shape->rank);
	describe_rows(p, shape, &view, n_batch);
	return x;
}

bool xnnd_tune_linear(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_matmul_params *linear = call->params;
	struct xnnd_gemm_params p = { .finish = xnnd_finish_clamp(linear->min, linear->max),
				      .shape = xnnd_params_of_shape(&call->out[0].shape),
				      .n_channels = call->in[1].shape.dims[0],
				      .keeps_denormals = call->keeps_denormals };

	if (!xnnd_shape_count(&call->in[0].shape))
		return false;
	*out = xnnd_build_compact_linear(b, linear, in);
	if (*out)
		return true;

	uint32_t x = trace_rows(b, &p, in[0], 0);
	bool saves_copy = xnnd_build_count(b, x) != xnnd_build_count(b, in[0]);

	if (xnnd_build_is_constant(b, in[1]) && (!in[2] || xnnd_build_is_constant(b, in[2])) && !saves_copy &&
	    call->in[0].shape.rank <= MAX_DELEGATED_RANK &&
	    !xnnd_gemm_wins(call, &(struct xnnd_product){ xnnd_grid_count(&p.rows), 1, p.depth, p.n_channels },
			    xnnd_gemm_cost(1, p.depth, p.n_channels)))
		return false;

	*out = xnnd_build_gemm(b, &p, x, in[1], in[2]);
	return true;
}

static uint32_t broadcast_batch(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *result)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	for (int i = 0; i < shape.rank - 2; i++)
		shape.dims[i] = result->dims[i];
	return xnnd_build_broadcast(b, x, &shape);
}

/*
 * Puts first the batch axes that have matrices of their own in @y, and returns how many there are. The others only
 * bring more rows, so that no matrix is packed twice.
 */
static int order_axes(int *order, const struct xnnd_shape *y, const struct xnnd_shape *result)
{
	bool is_shared = xnnd_shape_span(y, 0, y->rank - 2) == 1;
	int n_groups = 0, n = 0;

	for (int pass = 0; pass < 2; pass++) {
		n_groups = n;
		for (int i = 0; i < y->rank; i++)
			if (pass == (is_shared || i >= y->rank - 2 || y->dims[i] != result->dims[i]))
				order[n++] = i;
	}
	return n_groups;
}

/* Finds bounds on integers that were widened from bytes, perhaps less other such. False if they are not. */
static bool find_range(struct xnnd_builder *b, uint32_t value, int64_t range[2], bool may_subtract)
{
	struct xnnd_view view;

	value = xnnd_trace_view(b->graph, value, 0, &view);

	const struct xnnd_node *cast = xnnd_build_producer(b, value, &xnnd_op_cast);
	const struct xnnd_node *binary = xnnd_build_producer(b, value, &xnnd_op_binary);
	enum xnnd_dtype from = cast ? xnnd_build_dtype(b, cast->inputs[0]) : XNND_DTYPE_NONE;
	int64_t other[2];

	if (from == XNND_I8 || from == XNND_U8) {
		range[0] = from == XNND_I8 ? INT8_MIN : 0;
		range[1] = range[0] + UINT8_MAX;
		return true;
	}
	if (xnnd_build_is_constant(b, value)) {
		const int32_t *data = xnnd_build_data(b, value);

		range[0] = range[1] = 0;
		for (size_t i = 0; data && i < xnnd_build_count(b, value); i++) {
			range[0] = XNND_MIN(range[0], data[i]);
			range[1] = XNND_MAX(range[1], data[i]);
		}
		return data && range[0] >= -UINT8_MAX && range[1] <= UINT8_MAX;
	}
	if (!may_subtract || !binary || ((const struct xnnd_binary_params *)binary->params)->fn != XNND_SUB ||
	    !find_range(b, binary->inputs[0], range, false) || !find_range(b, binary->inputs[1], other, false))
		return false;
	range[0] -= other[1];
	range[1] -= other[0];
	return true;
}

static uint32_t build_product(struct xnnd_builder *b, uint32_t x, uint32_t y, const struct xnnd_call *call)
{
	const struct xnnd_shape *result = &call->out[0].shape;

	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	int rank = result->rank, order[XNND_MAX_RANK] = { 0 }, inverse[XNND_MAX_RANK] = { 0 };
	int n_groups = order_axes(order, xnnd_build_shape(b, y), result);
	struct xnnd_gemm_params p = { .shape.rank = rank,
				      .n_channels = result->dims[rank - 1],
				      .keeps_denormals = call->keeps_denormals };

	for (int i = 0; i < rank; i++) {
		p.shape.dims[i] = result->dims[order[i]];
		inverse[order[i]] = i;
	}
	x = xnnd_build_transpose(b, broadcast_batch(b, x, result), order);
	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;
	x = trace_rows(b, &p, x, n_groups);
	x = xnnd_build_gemm(b, &p, x, xnnd_build_move_axis(b, y, rank - 2, rank - 1), XNND_NO_VALUE);
	return xnnd_build_transpose(b, x, inverse);
}

/* Floats hold integers up to 2^24 exactly, so small ones are multiplied as floats, in pieces that stay below that. */
static bool tune_integers(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	int rank = call->out[0].shape.rank;
	int64_t depth = call->in[0].shape.dims[rank - 1], piece = 1 << 24, range[2];

	for (int i = 0; i < 2; i++) {
		if (!find_range(b, in[i], range, true))
			return false;
		piece /= XNND_MAX(XNND_MAX(-range[0], range[1]), 1);
	}
	if (depth > MAX_PIECES * piece)
		return false;
	for (int64_t first = 0; first < depth; first += piece) {
		int64_t n = XNND_MIN(piece, depth - first);
		uint32_t x = xnnd_build_cast(b, xnnd_build_narrow(b, in[0], rank - 1, first, n), XNND_F32);
		uint32_t y = xnnd_build_cast(b, xnnd_build_narrow(b, in[1], rank - 2, first, n), XNND_F32);
		uint32_t sums = xnnd_build_cast(b, build_product(b, x, y, call), XNND_I32);

		*out = first ? xnnd_build_binary(b, XNND_ADD, *out, sums) : sums;
	}
	return true;
}

bool xnnd_tune_matmul(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	if (!xnnd_shape_count(&call->in[0].shape))
		return false;
	if (call->out[0].dtype != XNND_F32)
		return call->out[0].dtype == XNND_I32 && tune_integers(b, call, in, out);
	*out = build_product(b, in[0], in[1], call);
	return true;
}
