/* update-slice.c: replacing a box of a tensor, in place if the planner allows. */
#include <inttypes.h>

#include "lib/ops/blocks.h"
#include "lib/ops/index.h"

/* The update is rows of equal length, which land where the loops say. The innermost loop is the first. */
struct update_setup {
	size_t total_bytes, first_byte, row_bytes;
	int n_loops;
	struct loop {
		size_t count, step;
	} loops[XNND_MAX_RANK];
};

static int infer_update(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_update_params *params = call->params;
	const struct xnnd_tensor *x = &call->in[0], *update = &call->in[1];

	if (update->dtype != x->dtype || update->shape.rank != x->shape.rank)
		return xnnd_error_set(err, -EINVAL, "cannot update %s%s with %s%s", xnnd_dtype_name(x->dtype),
				      xnnd_shape_text(&x->shape).text, xnnd_dtype_name(update->dtype),
				      xnnd_shape_text(&update->shape).text);
	for (int axis = 0; axis < x->shape.rank; axis++)
		if (params->start[axis] < 0 || params->start[axis] > x->shape.dims[axis] - update->shape.dims[axis])
			return xnnd_error_set(err, -EINVAL, "%s does not fit %s from %" PRId64 " on axis %d",
					      xnnd_shape_text(&update->shape).text, xnnd_shape_text(&x->shape).text,
					      params->start[axis], axis);
	*out = (struct xnnd_tensor){ x->dtype, x->shape, NULL };
	return 0;
}

static uint32_t simplify_update(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	if (!xnnd_build_count(b, in[1]))
		return in[0];
	return xnnd_shape_equal(&call->in[0].shape, &call->in[1].shape) ? in[1] : XNND_NO_VALUE;
}

static int prepare_update(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_update_params *params = call->params;
	const struct xnnd_shape *x = &call->in[0].shape, *box = &call->in[1].shape;
	size_t step = xnnd_dtype_size(call->in[0].dtype);
	struct update_setup setup = { .row_bytes = step, .loops = { { 1, 0 } } };

	for (int axis = x->rank - 1; axis >= 0; step *= (size_t)x->dims[axis--]) {
		struct loop *inner = setup.n_loops ? &setup.loops[setup.n_loops - 1] : NULL;
		size_t count = (size_t)box->dims[axis];

		setup.first_byte += (size_t)params->start[axis] * step;
		if (!inner && setup.row_bytes == step)
			setup.row_bytes *= count;
		else if (inner && inner->count * inner->step == step)
			inner->count *= count;
		else if (count != 1)
			setup.loops[setup.n_loops++] = (struct loop){ count, step };
	}
	setup.total_bytes = step;
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

/* Returns where the rest of the update begins. */
static const char *write_rows(char *to, const char *from, const struct update_setup *setup, int depth)
{
	struct loop loop = setup->loops[depth];
	size_t bytes = setup->row_bytes;

	if (depth)
		for (size_t i = 0; i < loop.count; i++)
			from = write_rows(to + i * loop.step, from, setup, depth - 1);
	else
		for (size_t i = 0; i < loop.count; i++, from += bytes)
			xnnd_copy_block(to + i * loop.step, from, bytes);
	return from;
}

static const char *run_update(const struct xnnd_call *call)
{
	const struct update_setup *setup = call->setup;

	if (call->dst[0] != call->src[0])
		memcpy(call->dst[0], call->src[0], setup->total_bytes);
	write_rows((char *)call->dst[0] + setup->first_byte, call->src[1], setup, XNND_MAX(setup->n_loops - 1, 0));
	return NULL;
}

const struct xnnd_op xnnd_op_update_slice = {
	.name = "update_slice",
	.min_inputs = 2,
	.max_inputs = 2,
	.flags = XNND_OP_IN_PLACE_FIRST,
	.params_size = sizeof(struct xnnd_update_params),
	.infer = infer_update,
	.simplify = simplify_update,
	.prepare = prepare_update,
	.kernel = run_update,
};

uint32_t xnnd_build_update_slice(struct xnnd_builder *b, uint32_t x, uint32_t update, const int64_t *start)
{
	struct xnnd_update_params params = { { 0 } };

	for (int axis = 0; axis < xnnd_build_rank(b, x); axis++)
		params.start[axis] = start[axis];
	return XNND_BUILD(b, &xnnd_op_update_slice, &params, x, update);
}
