/* index.c: gathering, scattering and masking by position. */
#include "lib/ops/index.h"

#include "lib/import/onnx/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

static uint32_t gather(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_gather(b, c->in[0], c->in[1], onnx_axis(b, c, 0), 0);
}

static uint32_t gather_elements(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_gather_elements(b, c->in[0], c->in[1], onnx_axis(b, c, 0));
}

static uint32_t gather_nd(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_gather_nd(b, c->in[0], c->in[1], (int)onnx_int(c, "batch_dims", 0));
}

static uint32_t scatter_elements(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_scatter_elements(b, c->in[0], c->in[1], c->in[2], onnx_axis(b, c, 0),
					   (enum xnnd_scatter_mode)onnx_int(c, "reduction", XNND_SCATTER_SET));
}

static uint32_t scatter_nd(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_scatter_nd(b, c->in[0], c->in[1], c->in[2],
				     (enum xnnd_scatter_mode)onnx_int(c, "reduction", XNND_SCATTER_SET));
}

static uint32_t tensor_scatter(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis = onnx_axis(b, c, -2), rank = xnnd_build_rank(b, c->in[0]);
	struct xnnd_shape per_batch = { rank, { XNND_DIM_OPEN, 1, 1, 1, 1, 1, 1, 1 } };
	uint32_t positions = onnx_positions(b, onnx_dim(b, c->in[1], axis), axis, rank);

	if (c->in[2])
		positions = xnnd_build_binary(b, XNND_ADD, positions, xnnd_build_reshape(b, c->in[2], &per_batch));
	if (onnx_int(c, "mode", 0))
		positions = xnnd_build_binary_scalar(b, XNND_MOD, positions, (double)onnx_dim(b, c->in[0], axis));
	positions = xnnd_build_broadcast(b, positions, xnnd_build_shape(b, c->in[1]));
	return xnnd_build_scatter_elements(b, c->in[0], positions, c->in[1], axis, XNND_SCATTER_SET);
}

static uint32_t one_hot(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis = xnnd_build_axis(b, onnx_int(c, "axis", -1), xnnd_build_rank(b, c->in[0]) + 1);
	int64_t depth = xnnd_build_read_int(b, c->in[1]);
	uint32_t indices = xnnd_build_cast(b, c->in[0], XNND_I64), values = ONNX_RESHAPE(b, c->in[2], 2);

	indices = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_LESS, indices, 0),
				    xnnd_build_binary_scalar(b, XNND_ADD, indices, (double)depth), indices);
	indices = xnnd_build_unsqueeze(b, indices, axis);

	uint32_t is_hot =
		xnnd_build_binary(b, XNND_EQUAL, indices, onnx_positions(b, depth, axis, xnnd_build_rank(b, indices)));

	return xnnd_build_select(b, is_hot, onnx_pick(b, values, 0, 1), onnx_pick(b, values, 0, 0));
}

static uint32_t trilu(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t k = c->in[1] ? ONNX_RESHAPE(b, c->in[1], 1) : xnnd_build_scalar(b, XNND_I64, 0);
	uint32_t diagonal = xnnd_build_binary(b, XNND_SUB, onnx_positions(b, onnx_dim(b, c->in[0], -1), 1, 2),
					      onnx_positions(b, onnx_dim(b, c->in[0], -2), 0, 2));
	uint32_t kept =
		xnnd_build_binary(b, onnx_int(c, "upper", 1) ? XNND_GREATER_EQUAL : XNND_LESS_EQUAL, diagonal, k);

	return xnnd_build_select(b, kept, c->in[0], xnnd_build_scalar(b, xnnd_build_dtype(b, c->in[0]), 0));
}

static uint32_t reverse_sequence(struct xnnd_builder *b, const struct onnx_call *c)
{
	int time = (int)onnx_int(c, "time_axis", 0), batch = (int)onnx_int(c, "batch_axis", 1);
	struct xnnd_shape per_batch = { xnnd_build_rank(b, c->in[0]), { 1, 1, 1, 1, 1, 1, 1, 1 } };

	per_batch.dims[batch] = onnx_dim(b, c->in[0], batch);
	if (!ONNX_REQUIRE(b, time != batch, "time and batch are one axis"))
		return XNND_NO_VALUE;

	uint32_t steps = onnx_positions(b, onnx_dim(b, c->in[0], time), time, per_batch.rank);
	uint32_t last = xnnd_build_binary_scalar(b, XNND_SUB, xnnd_build_reshape(b, c->in[1], &per_batch), 1);
	uint32_t from = xnnd_build_select(b, xnnd_build_binary(b, XNND_LESS_EQUAL, steps, last),
					  xnnd_build_binary(b, XNND_SUB, last, steps), steps);

	return xnnd_build_gather_elements(b, c->in[0], xnnd_build_broadcast(b, from, xnnd_build_shape(b, c->in[0])),
					  time);
}

/* In the order of enum xnnd_scatter_mode. */
#define REDUCTION "reduction:s=none|add|mul|max|min"

const struct onnx_operator onnx_index_operators[] = {
	{ ONNX_ROW("Gather", "dd", gather, "axis:i") },
	{ ONNX_ROW("GatherElements", "dd", gather_elements, "axis:i") },
	{ ONNX_ROW("GatherND", "dd", gather_nd, "batch_dims:i=0|1|2|3|4|5|6|7") },
	{ ONNX_ROW("OneHot", "dsd", one_hot, "axis:i") },
	{ ONNX_ROW("ReverseSequence", "dd", reverse_sequence, "batch_axis:i=0|1 time_axis:i=0|1") },
	{ ONNX_ROW("Scatter", "ddd", scatter_elements, "axis:i") },
	{ ONNX_ROW("ScatterElements", "ddd", scatter_elements, "axis:i " REDUCTION) },
	{ ONNX_ROW("ScatterND", "ddd", scatter_nd, REDUCTION) },
	{ ONNX_ROW("TensorScatter", "dd|d", tensor_scatter, "axis:i mode:s=linear|circular") },
	{ ONNX_ROW("Trilu", "d|d", trilu, "upper:i") },
	{ 0 },
};
