/* assemble.c: merges a run of movement nodes, and a concatenation after them, into one copy. */
#include "lib/ops/copy.h"

bool xnnd_view_reshape(struct xnnd_view *view, const struct xnnd_shape *old, const struct xnnd_shape *new)
{
	struct xnnd_view result = { .offset = view->offset };
	struct xnnd_walk runs;
	int64_t covered = 1;
	int run = 0;

	xnnd_walk_init(&runs, old, view, 1);
	for (int axis = new->rank - 1; axis >= 0; axis--) {
		if (new->dims[axis] == 1)
			continue;
		if (runs.axes[run].length % (covered * new->dims[axis]))
			return false;
		result.strides[axis] = runs.axes[run].strides[0] * covered;
		covered *= new->dims[axis];
		if (covered == runs.axes[run].length) {
			run++;
			covered = 1;
		}
	}
	*view = result;
	return true;
}

/* The inputs are the sources, and then a constant that holds a struct xnnd_piece for each. */
static const struct xnnd_piece *pieces_of(const struct xnnd_call *call)
{
	return call->in[call->n_in - 1].data;
}

static int infer_assemble(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ call->in[0].dtype, xnnd_shape_of_params(call->params), NULL };
	return 0;
}

static bool is_one_run(const struct xnnd_piece *piece)
{
	struct xnnd_shape shape = xnnd_shape_of_params(&piece->shape);

	return xnnd_view_is_dense(&piece->from, &shape) && xnnd_view_is_dense(&piece->to, &shape);
}

static bool view_assemble(const struct xnnd_call *call, size_t *offset)
{
	*offset = (size_t)pieces_of(call)->from.offset * xnnd_dtype_size(call->out[0].dtype);
	return call->n_in == 2 && is_one_run(pieces_of(call));
}

static bool embeds_assemble(const struct xnnd_call *call, uint32_t input, size_t *offset)
{
	if (input == call->n_in - 1)
		return false;

	const struct xnnd_piece *piece = &pieces_of(call)[input];
	struct xnnd_shape shape = xnnd_shape_of_params(&piece->shape);

	*offset = (size_t)piece->to.offset * xnnd_dtype_size(call->out[0].dtype);
	return is_one_run(piece) && xnnd_shape_count(&shape) == xnnd_shape_count(&call->in[input].shape);
}

static int prepare_assemble(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return xnnd_copy_prepare(call, pieces_of(call), call->n_in - 1, prepared);
}

/* Made by tuning only, so its pieces are trusted. */
static const struct xnnd_op op_assemble = {
	.name = "copy",
	.min_inputs = 2,
	.max_inputs = XNND_VARIADIC,
	.params_size = sizeof(struct xnnd_shape_params),
	.infer = infer_assemble,
	.view = view_assemble,
	.embeds = embeds_assemble,
	.prepare = prepare_assemble,
	.kernel = xnnd_copy_run,
	.rows = &xnnd_copy_rows,
};

uint32_t xnnd_build_assemble(struct xnnd_builder *b, const struct xnnd_graph *old, uint32_t *map, const uint32_t *parts,
			     uint32_t n_parts, int axis, const struct xnnd_shape *shape)
{
	struct xnnd_piece *pieces = xnnd_build_alloc(b, n_parts, sizeof(*pieces));
	uint32_t *sources = xnnd_build_alloc(b, n_parts + 1, sizeof(*sources));
	struct xnnd_shape_params params = xnnd_params_of_shape(shape);
	struct xnnd_view to = xnnd_view_dense(shape, shape->rank);

	if (!pieces || !sources)
		return XNND_NO_VALUE;
	for (uint32_t i = 0; i < n_parts; i++) {
		sources[i] = xnnd_build_mapped(b, old, map, xnnd_trace_piece(old, parts[i], &to, &pieces[i]));
		to.offset += old->values[parts[i]]->shape.dims[axis] * to.strides[axis];
	}
	sources[n_parts] =
		xnnd_build_constant(b, XNND_I64, &XNND_SHAPE(n_parts, sizeof(*pieces) / sizeof(int64_t)), pieces);
	return xnnd_build_op(b, &op_assemble, &params, sources, n_parts + 1);
}
