/* movement.c: operators that rearrange, repeat, cut and pad. */
#include "lib/ops/movement.h"

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/counted.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/pad.h"

static uint32_t transpose(struct xnnd_builder *b, const struct onnx_call *c)
{
	int rank = xnnd_build_rank(b, c->in[0]), perm[XNND_MAX_RANK] = { 0 };
	struct onnx_list axes = onnx_list(b, c, "perm", XNND_NO_VALUE);

	onnx_resolve_axes(b, &axes, rank);
	if (!ONNX_REQUIRE(b, axes.n == rank, "perm has %d entries for %d axes", axes.n, rank))
		return XNND_NO_VALUE;
	for (int i = 0; i < rank; i++)
		perm[i] = axes.given ? (int)axes.at[i] : rank - 1 - i;
	return xnnd_build_transpose(b, c->in[0], perm);
}

static uint32_t concat(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t *parts = xnnd_build_alloc(b, c->node->n_operands, sizeof(*parts)), n_parts = 0;

	/* Exporters write an empty tensor with any shape, and runtimes accept it. */
	for (uint32_t i = 0; parts && i < c->node->n_operands; i++)
		if (xnnd_build_count(b, c->in[i]))
			parts[n_parts++] = c->in[i];
	if (!n_parts)
		return xnnd_build_concat(b, c->in, c->node->n_operands, onnx_axis(b, c, 0));
	return xnnd_build_concat(b, parts, n_parts,
				 xnnd_build_axis(b, onnx_int(c, "axis", 0), xnnd_build_rank(b, parts[0])));
}

/* The length of each of @n parts of @length, or NULL after a failure. */
static const int64_t *split_lengths(struct xnnd_builder *b, const struct onnx_call *c, int64_t length, uint32_t n)
{
	const struct onnx_attribute *listed = onnx_attribute(c->node, "split");
	int64_t *lengths = xnnd_build_alloc(b, n, sizeof(*lengths)), each = XNND_DIV_UP(length, n);
	size_t n_given = listed ? listed->count : c->in[1] ? xnnd_build_count(b, c->in[1]) : n;

	if (!ONNX_REQUIRE(b, n_given == n && onnx_int(c, "num_outputs", n) == n && !(listed && c->in[1]),
			  "its parts are not as many as its %u outputs", n))
		return NULL;
	if (listed)
		return listed->integers;
	if (c->in[1])
		xnnd_build_read_ints(b, c->in[1], lengths, n);
	else
		for (uint32_t k = 0; k < n; k++)
			lengths[k] = XNND_MAX(XNND_MIN(each, length - k * each), 0);
	return lengths;
}

static uint32_t split(struct xnnd_builder *b, const struct onnx_call *c)
{
	int axis = onnx_axis(b, c, 0);
	const int64_t *lengths = split_lengths(b, c, onnx_dim(b, c->in[0], axis), c->node->n_results);

	xnnd_build_split(b, c->in[0], axis, lengths, c->node->n_results, c->out);
	return c->out[0];
}

/* The largest integer of either type stands for "to the end", which here is the start. */
static uint32_t backward_end(struct xnnd_builder *b, uint32_t end)
{
	uint32_t is_long = xnnd_build_binary_scalar(b, XNND_EQUAL, end, (double)INT64_MAX);
	uint32_t is_open =
		xnnd_build_binary(b, XNND_OR, is_long, xnnd_build_binary_scalar(b, XNND_EQUAL, end, INT32_MAX));

	return xnnd_build_select(b, is_open, xnnd_build_scalar(b, XNND_I64, (double)INT64_MIN), end);
}

/* Only the lengths of the result key a stage, so a window may move through a tensor under one plan. */
static uint32_t slice_by_data(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct onnx_list axes = onnx_list(b, c, NULL, c->in[3]), steps = onnx_list(b, c, NULL, c->in[4]);
	int64_t n_axes = (int64_t)xnnd_build_count(b, c->in[1]);
	uint32_t starts = ONNX_RESHAPE(b, xnnd_build_cast(b, c->in[1], XNND_I64), n_axes);
	uint32_t ends = ONNX_RESHAPE(b, xnnd_build_cast(b, c->in[2], XNND_I64), n_axes);
	uint32_t x = c->in[0];

	onnx_resolve_axes(b, &axes, xnnd_build_rank(b, x));
	if (!ONNX_REQUIRE(b, (axes.given ? axes.n == n_axes : axes.n >= n_axes) && (!steps.given || steps.n == n_axes),
			  "starts, ends, axes and steps differ in length"))
		return XNND_NO_VALUE;
	for (int i = 0; i < n_axes; i++) {
		int64_t length = onnx_dim(b, c->in[0], (int)axes.at[i]);
		uint32_t start = xnnd_build_pick(b, starts, 0, i);
		uint32_t end = xnnd_build_pick(b, ends, 0, i);
		int64_t step = steps.given ? steps.at[i] : 1;

		start = xnnd_build_binary_scalar(b, XNND_MAXIMUM, start, (double)-length);
		end = step < 0 ? backward_end(b, end) : end;
		x = xnnd_build_computed_range(b, x, (int)axes.at[i], length, start, end, step);
	}
	return x;
}

static uint32_t slice(struct xnnd_builder *b, const struct onnx_call *c)
{
	if (c->in[1] && c->in[2] && !(xnnd_build_is_constant(b, c->in[1]) && xnnd_build_is_constant(b, c->in[2])))
		return slice_by_data(b, c);

	struct onnx_list starts = onnx_list(b, c, "starts", c->in[1]), ends = onnx_list(b, c, "ends", c->in[2]);
	struct onnx_list axes = onnx_list(b, c, "axes", c->in[3]), steps = onnx_list(b, c, NULL, c->in[4]);
	uint32_t x = c->in[0];

	onnx_resolve_axes(b, &axes, xnnd_build_rank(b, x));
	if (!ONNX_REQUIRE(b,
			  starts.given && ends.n == starts.n &&
				  (axes.given ? axes.n == starts.n : axes.n >= starts.n) &&
				  (!steps.given || steps.n == starts.n),
			  "starts, ends, axes and steps differ in length"))
		return XNND_NO_VALUE;
	for (int i = 0; i < starts.n; i++) {
		int axis = (int)axes.at[i];
		int64_t step = steps.given ? steps.at[i] : 1;
		/* The largest integer of either type stands for "to the end", in whichever direction. */
		bool is_open = ends.at[i] == INT64_MAX || ends.at[i] == INT32_MAX;
		int64_t end = is_open && step < 0 ? INT64_MIN : ends.at[i];

		/* Unlike in Python, a backward slice that starts before the first element holds that element. */
		x = xnnd_build_range_of(b, x, axis, XNND_MAX(starts.at[i], -onnx_dim(b, x, axis)), end, step);
	}
	return x;
}

static uint32_t expand(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape shape = onnx_read_shape(b, c->in[1]), wanted = shape;

	if (!ONNX_REQUIRE(b, xnnd_shape_broadcast(&shape, xnnd_build_shape(b, c->in[0])), "%s does not broadcast to %s",
			  xnnd_shape_text(xnnd_build_shape(b, c->in[0])).text, xnnd_shape_text(&wanted).text))
		return XNND_NO_VALUE;
	return xnnd_build_broadcast(b, c->in[0], &shape);
}

static uint32_t tile(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape repeats = onnx_read_shape(b, c->in[1]);
	int rank = xnnd_build_rank(b, c->in[0]);

	if (!ONNX_REQUIRE(b, repeats.rank == rank, "%d repeats do not fit %d axes", repeats.rank, rank))
		return XNND_NO_VALUE;
	return xnnd_build_tile(b, c->in[0], repeats.dims);
}

static uint32_t pad(struct xnnd_builder *b, const struct onnx_call *c)
{
	static const enum xnnd_pad_mode modes[] = { XNND_PAD_CONSTANT, XNND_PAD_REFLECT, XNND_PAD_EDGE, XNND_PAD_WRAP };
	struct onnx_list pads = onnx_list(b, c, "pads", c->in[1]), axes = onnx_list(b, c, NULL, c->in[3]);
	struct xnnd_pad_params params = { .mode = modes[onnx_int(c, "mode", 0)] };
	uint32_t value = xnnd_build_count(b, c->in[2]) ? c->in[2] : XNND_NO_VALUE;

	onnx_resolve_axes(b, &axes, xnnd_build_rank(b, c->in[0]));
	if (!ONNX_REQUIRE(b, pads.n == 2 * axes.n, "%d pads do not fit %d axes", pads.n, axes.n))
		return XNND_NO_VALUE;
	for (int i = 0; i < axes.n; i++) {
		params.before[axes.at[i]] = pads.at[i];
		params.after[axes.at[i]] = pads.at[axes.n + i];
	}
	if (onnx_float(c, "value", 0) != 0)
		value = xnnd_build_scalar(b, xnnd_build_dtype(b, c->in[0]), onnx_float(c, "value", 0));
	return xnnd_build_pad(b, c->in[0], &params, value);
}

static uint32_t center_crop_pad(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape sizes = onnx_read_shape(b, c->in[1]);
	struct onnx_list axes = onnx_list(b, c, "axes", XNND_NO_VALUE);
	struct xnnd_pad_params params = { .mode = XNND_PAD_CONSTANT };

	onnx_resolve_axes(b, &axes, xnnd_build_rank(b, c->in[0]));
	if (!ONNX_REQUIRE(b, sizes.rank == axes.n, "%d sizes do not fit %d axes", sizes.rank, axes.n))
		return XNND_NO_VALUE;
	for (int i = 0; i < axes.n; i++) {
		int64_t change = sizes.dims[i] - onnx_dim(b, c->in[0], (int)axes.at[i]);

		params.before[axes.at[i]] = change / 2;
		params.after[axes.at[i]] = change - change / 2;
	}
	return xnnd_build_pad(b, c->in[0], &params, XNND_NO_VALUE);
}

static uint32_t depth_to_space(struct xnnd_builder *b, const struct onnx_call *c)
{
	const int64_t *dims = xnnd_build_shape(b, c->in[0])->dims, block = onnx_positive(b, c, "blocksize", 0);
	int64_t depth = dims[1] / (block * block);
	uint32_t x = c->in[0];

	if (!onnx_require_rank(b, x, 4, 4))
		return XNND_NO_VALUE;
	if (onnx_int(c, "mode", 0))
		x = ONNX_TRANSPOSE(b, ONNX_RESHAPE(b, x, dims[0], depth, block, block, dims[2], dims[3]), 0, 1, 4, 2, 5,
				   3);
	else
		x = ONNX_TRANSPOSE(b, ONNX_RESHAPE(b, x, dims[0], block, block, depth, dims[2], dims[3]), 0, 3, 4, 1, 5,
				   2);
	return ONNX_RESHAPE(b, x, dims[0], depth, dims[2] * block, dims[3] * block);
}

static uint32_t space_to_depth(struct xnnd_builder *b, const struct onnx_call *c)
{
	const int64_t *dims = xnnd_build_shape(b, c->in[0])->dims, block = onnx_positive(b, c, "blocksize", 0);
	uint32_t x = ONNX_RESHAPE(b, c->in[0], dims[0], dims[1], dims[2] / block, block, dims[3] / block, block);

	if (!onnx_require_rank(b, c->in[0], 4, 4))
		return XNND_NO_VALUE;
	return ONNX_RESHAPE(b, ONNX_TRANSPOSE(b, x, 0, 3, 5, 1, 2, 4), dims[0], dims[1] * block * block,
			    dims[2] / block, dims[3] / block);
}

const struct onnx_operator onnx_movement_operators[] = {
	{ ONNX_ROW("CenterCropPad", "ds", center_crop_pad, "axes:I") },
	{ ONNX_ROW("Concat", "d*", concat, "axis:i!"), .since = 4 },
	{ ONNX_ROW("DepthToSpace", "d", depth_to_space, "blocksize:i! mode:s=DCR|CRD") },
	{ ONNX_ROW("Expand", "ds", expand, "") },
	{ ONNX_ROW("Pad", "d|sds", pad, "mode:s=constant|reflect|edge|wrap pads:I value:f") },
	{ ONNX_ROW("Slice", "d|ccss", slice, "starts:I ends:I axes:I") },
	{ ONNX_ROW("SpaceToDepth", "d", space_to_depth, "blocksize:i!") },
	{ ONNX_ROW("Split", "d|s", split, "axis:i split:I num_outputs:i"), .n_outputs = XNND_VARIADIC },
	{ ONNX_ROW("Tile", "ds", tile, ""), .since = 6 },
	{ ONNX_ROW("Transpose", "n", transpose, "perm:I"), .kind = onnx_same_kind },
	{ 0 },
};
