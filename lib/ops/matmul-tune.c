/* matmul-tune.c: turns linear layers and batched products into the gemm node. */
#include "lib/ops/copy.h"
#include "lib/ops/matmul.h"
#include "lib/ops/packed.h"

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

bool xnnd_tune_matmul(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_shape *result = &call->out[0].shape;
	struct xnnd_gemm_params p = { .shape = xnnd_params_of_shape(result),
				      .n_channels = result->dims[result->rank - 1] };
	bool is_shared = xnnd_shape_span(&call->in[1].shape, 0, result->rank - 2) == 1;

	if (call->out[0].dtype != XNND_F32 || !xnnd_shape_count(&call->in[0].shape))
		return false;

	uint32_t x = broadcast_batch(b, in[0], result), y = is_shared ? in[1] : broadcast_batch(b, in[1], result);

	if (!xnnd_build_ok(b))
		return true;
	x = trace_rows(b, &p, x, is_shared ? 0 : result->rank - 2);
	*out = xnnd_build_gemm(b, &p, x, xnnd_build_move_axis(b, y, result->rank - 2, result->rank - 1), XNND_NO_VALUE);
	return true;
}
