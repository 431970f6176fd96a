/* matmul-tune.c: turns linear layers and batched products into the gemm node. */
#include "lib/ops/copy.h"
#include "lib/ops/matmul.h"
#include "lib/ops/packed.h"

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
				      .n_channels = call->in[1].shape.dims[0] };

	if (!xnnd_shape_count(&call->in[0].shape))
		return false;

	uint32_t x = trace_rows(b, &p, in[0], 0);
	bool saves_copy = xnnd_build_count(b, x) != xnnd_build_count(b, in[0]);

	if (xnnd_build_is_constant(b, in[1]) && (!in[2] || xnnd_build_is_constant(b, in[2])) && !saves_copy &&
	    call->in[0].shape.rank <= MAX_DELEGATED_RANK &&
	    !xnnd_gemm_wins(call, xnnd_grid_count(&p.rows), p.depth, p.n_channels))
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

bool xnnd_tune_matmul(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_shape *result = &call->out[0].shape;
	int rank = result->rank, order[XNND_MAX_RANK] = { 0 }, inverse[XNND_MAX_RANK] = { 0 };
	int n_groups = order_axes(order, &call->in[1].shape, result);
	struct xnnd_gemm_params p = { .shape.rank = rank, .n_channels = result->dims[rank - 1] };

	if (call->out[0].dtype != XNND_F32 || !xnnd_shape_count(&call->in[0].shape))
		return false;
	for (int i = 0; i < rank; i++) {
		p.shape.dims[i] = result->dims[order[i]];
		inverse[order[i]] = i;
	}

	uint32_t x = xnnd_build_transpose(b, broadcast_batch(b, in[0], result), order);

	if (!xnnd_build_ok(b))
		return true;
	x = trace_rows(b, &p, x, n_groups);
	x = xnnd_build_gemm(b, &p, x, xnnd_build_move_axis(b, in[1], rank - 2, rank - 1), XNND_NO_VALUE);
	*out = xnnd_build_transpose(b, x, inverse);
	return true;
}
