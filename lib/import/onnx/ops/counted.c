/* counted.c: operators whose results are as long as their data makes them. */
#include "lib/ops/counted.h"

#include "lib/import/onnx/operator.h"
#include "lib/ops/index.h"
#include "lib/ops/suppress.h"

static uint32_t non_zero(struct xnnd_builder *b, const struct onnx_call *c)
{
	static const struct xnnd_transpose_params swap = { { 1, 0 } };

	return XNND_BUILD(b, &xnnd_op_transpose, &swap, xnnd_build_nonzero(b, c->in[0]));
}

/* Input 0, which is flattened unless the node names an axis. */
static uint32_t along_axis(struct xnnd_builder *b, const struct onnx_call *c, int *axis)
{
	if (onnx_attribute(c->node, "axis")) {
		*axis = onnx_axis(b, c, 0);
		return c->in[0];
	}
	*axis = 0;
	return ONNX_RESHAPE(b, c->in[0], (int64_t)xnnd_build_count(b, c->in[0]));
}

static uint32_t compress(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis;
	uint32_t x = along_axis(b, c, &axis);
	uint32_t mask = ONNX_RESHAPE(b, c->in[1], (int64_t)xnnd_build_count(b, c->in[1]));

	mask = xnnd_build_range_of(b, mask, 0, 0, onnx_dim(b, x, axis), 1);
	return xnnd_build_gather(b, x, xnnd_build_true_positions(b, mask), axis, 0);
}

static uint32_t unique(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis;
	uint32_t x = along_axis(b, c, &axis);

	xnnd_build_unique(b, x, axis, onnx_int(c, "sorted", 1), c->out);
	return c->out[0];
}

static uint32_t range(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_sequence_to(b, c->in[0], c->in[1], c->in[2]);
}

static uint32_t unless_empty(struct xnnd_builder *b, uint32_t optional)
{
	return xnnd_build_count(b, optional) ? optional : XNND_NO_VALUE;
}

static uint32_t suppress(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_suppress_options options = { .limit = unless_empty(b, c->in[2]),
						 .max_overlap = unless_empty(b, c->in[3]),
						 .min_score = unless_empty(b, c->in[4]),
						 .is_centred = onnx_int(c, "center_point_box", 0) };
	uint32_t results[XNND_N_SUPPRESS_RESULTS];

	xnnd_build_suppress(b, c->in[0], c->in[1], &options, results);
	return xnnd_build_first(b, results[XNND_SUPPRESS_ROWS], 0, results[XNND_SUPPRESS_COUNT]);
}

const struct onnx_operator onnx_counted_operators[] = {
	{ ONNX_ROW("Compress", "dc", compress, "axis:i") },
	{ ONNX_ROW("NonMaxSuppression", "cc|ccc", suppress, "center_point_box:i=0|1") },
	{ ONNX_ROW("NonZero", "c", non_zero, "") },
	{ ONNX_ROW("Range", "ccc", range, "stash_type:i=1|11") },
	{ ONNX_ROW("Unique", "c", unique, "axis:i sorted:i"), .n_outputs = XNND_N_UNIQUE_RESULTS },
	{ 0 },
};
