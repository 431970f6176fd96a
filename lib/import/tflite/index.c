/* index.c: reading and writing by index. */
#include "lib/ops/index.h"

#include <float.h>
#include <math.h>

#include "lib/import/tflite/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

static uint32_t indices_of(const struct tfl_call *c, uint32_t input)
{
	return xnnd_build_forward_indices(c->b, c->in[input]);
}

static void expand_gather(const struct tfl_call *c)
{
	int axis = xnnd_build_axis(c->b, c->options->axis, xnnd_build_rank(c->b, c->in[0]));
	int batch_dims = c->options->count + (c->options->count < 0 ? xnnd_build_rank(c->b, c->in[1]) : 0);

	c->out[0] = xnnd_build_forward_gather(c->b, c->in[0], c->in[1], axis, batch_dims);
}

static void expand_gather_nd(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_gather_nd(c->b, c->in[0], indices_of(c, 1), 0);
}

/* The scales or zero points that go with the rows that are looked up. */
static uint32_t look_up_table(const struct tfl_call *c, const struct xnnd_value *table)
{
	const struct xnnd_quant_params *params = &c->node->inputs[1]->quantization.params;
	uint32_t value = table ? xnnd_build_adopt(c->b, table) : XNND_NO_VALUE;

	if (!table || !table->shape.rank || (params->axis && !params->block))
		return value;
	return xnnd_build_gather(c->b, value, c->in[0], 0, 0);
}

/* Only the rows that are looked up are dequantised, so that a large table stays small. */
static void expand_embedding_lookup(const struct tfl_call *c)
{
	const struct tfl_quantization *q = &c->node->inputs[1]->quantization;

	if (!xnnd_tfl_input_shape(c, 0, 1, 1))
		return;
	c->out[0] = xnnd_build_gather(c->b, c->in[1], indices_of(c, 0), 0, 0);
	if (!q->scales || !xnnd_dtype_is_float(c->node->outputs[0]->dtype))
		return;

	/* Early dynamic-range files call their signed bytes uint8. */
	bool is_early = q->params.dtype == XNND_U8 && !q->params.max;
	struct xnnd_quant_params params = q->params;
	uint32_t scales = look_up_table(c, q->scales);

	params.dtype = is_early ? XNND_I8 : params.dtype;
	c->out[0] = xnnd_build_dequantize(c->b, c->out[0], scales,
					  is_early ? XNND_NO_VALUE : look_up_table(c, q->zero_points), &params);
}

static void expand_scatter_nd(const struct tfl_call *c)
{
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, 2);
	enum xnnd_dtype dtype = xnnd_build_dtype(c->b, c->in[1]);

	c->out[0] = xnnd_build_scatter_nd(c->b, xnnd_build_full(c->b, dtype, &shape, 0), indices_of(c, 0), c->in[1],
					  dtype == XNND_BOOL ? XNND_SCATTER_MAX : XNND_SCATTER_ADD);
}

static void expand_sparse_to_dense(const struct tfl_call *c)
{
	struct xnnd_builder *b = c->b;
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, 1);
	uint32_t indices = xnnd_build_reshape(b, indices_of(c, 0), &XNND_SHAPE(XNND_DIM_OPEN, shape.rank));
	uint32_t values = xnnd_build_broadcast(b, c->in[2], &XNND_SHAPE(xnnd_build_shape(b, indices)->dims[0]));
	uint32_t dense = xnnd_build_broadcast(b, xnnd_build_reshape(b, c->in[3], &(struct xnnd_shape){ 0 }), &shape);

	c->out[0] = xnnd_build_scatter_nd(b, dense, indices, values, XNND_SCATTER_SET);
}

/* Rows with a negative id go to a spare segment before the first, which is then dropped. */
static void reduce_segments(const struct tfl_call *c, int64_t n_segments)
{
	struct xnnd_builder *b = c->b;
	const struct xnnd_shape *data = xnnd_build_shape(b, c->in[0]);
	int n_id_axes = xnnd_build_rank(b, c->in[1]);
	enum xnnd_scatter_mode mode = c->node->op->variant;
	enum xnnd_dtype dtype = xnnd_build_dtype(b, c->in[0]);
	double largest = dtype == XNND_F32 ? FLT_MAX : INFINITY;
	double identity = mode == XNND_SCATTER_MAX   ? -largest
			  : mode == XNND_SCATTER_MIN ? largest
						     : mode == XNND_SCATTER_MUL;
	struct xnnd_shape shape = XNND_SHAPE(n_segments + 1);

	if (!xnnd_tfl_input_shape(c, 1, 1, data->rank))
		return;
	for (int axis = n_id_axes; axis < data->rank; axis++)
		shape.dims[shape.rank++] = data->dims[axis];

	uint32_t ids = xnnd_build_binary_scalar(
		b, XNND_MINIMUM, xnnd_build_binary_scalar(b, XNND_MAXIMUM, c->in[1], -1), (double)n_segments);

	ids = xnnd_build_unsqueeze(b, xnnd_build_binary_scalar(b, XNND_ADD, ids, 1), n_id_axes);
	c->out[0] = xnnd_build_scatter_nd(b, xnnd_build_full(b, dtype, &shape, identity), ids, c->in[0], mode);
	c->out[0] = xnnd_build_narrow(b, c->out[0], 0, 1, n_segments);
}

static void expand_unsorted_segments(const struct tfl_call *c)
{
	reduce_segments(c, xnnd_tfl_read_int(c, 2));
}

static void expand_segment_sum(const struct tfl_call *c)
{
	int64_t count = (int64_t)xnnd_build_count(c->b, c->in[1]);
	int64_t last = count ? xnnd_build_read_int(c->b, xnnd_build_narrow(c->b, c->in[1], 0, count - 1, 1)) : -1;

	reduce_segments(c, XNND_MAX(XNND_MIN(last, XNND_MAX_ELEMENTS), -1) + 1);
}

/* Unlike in ONNX, a negative index is hot nowhere. */
static void expand_one_hot(const struct tfl_call *c)
{
	struct xnnd_builder *b = c->b;
	int rank = xnnd_build_rank(b, c->in[0]) + 1, axis = xnnd_build_axis(b, c->options->axis, rank);
	uint32_t indices = xnnd_build_unsqueeze(b, xnnd_build_cast(b, c->in[0], XNND_I64), axis);
	uint32_t positions = xnnd_build_positions(b, xnnd_tfl_read_int(c, 1), axis, rank);
	uint32_t on = xnnd_build_reshape(b, c->in[2], &(struct xnnd_shape){ 0 });
	uint32_t off = xnnd_build_reshape(b, c->in[3], &(struct xnnd_shape){ 0 });

	c->out[0] = xnnd_build_select(b, xnnd_build_binary(b, XNND_EQUAL, indices, positions), on, off);
}

static void expand_reverse_sequence(const struct tfl_call *c)
{
	int rank = xnnd_build_rank(c->b, c->in[0]), axis = xnnd_build_axis(c->b, c->options->axis, rank);

	c->out[0] = xnnd_build_reverse_sequence(c->b, c->in[0], c->in[1], axis,
						xnnd_build_axis(c->b, c->options->batch_axis, rank));
}

/* Where a matrix's row and column are equal, @diagonal; elsewhere @rest. */
static uint32_t set_diagonal(struct xnnd_builder *b, uint32_t diagonal, uint32_t rest, int64_t rows, int64_t columns)
{
	uint32_t is_diagonal = xnnd_build_binary_scalar(b, XNND_EQUAL, xnnd_build_diagonals(b, rows, columns), 0);
	int rank = xnnd_build_rank(b, diagonal);

	diagonal = xnnd_build_unsqueeze(b, diagonal, rows <= columns ? rank : rank - 1);
	return xnnd_build_select(b, is_diagonal, diagonal, rest);
}

static void expand_matrix_diag(const struct tfl_call *c)
{
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, 1, XNND_MAX_RANK);

	if (shape)
		c->out[0] = set_diagonal(c->b, c->in[0], xnnd_build_scalar(c->b, xnnd_build_dtype(c->b, c->in[0]), 0),
					 shape->dims[shape->rank - 1], shape->dims[shape->rank - 1]);
}

static void expand_matrix_set_diag(const struct tfl_call *c)
{
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, 2, XNND_MAX_RANK);

	if (shape && xnnd_tfl_input_shape(c, 1, shape->rank - 1, shape->rank - 1))
		c->out[0] = set_diagonal(c->b, c->in[1], c->in[0], shape->dims[shape->rank - 2],
					 shape->dims[shape->rank - 1]);
}

/* For a position that is only known at run time, such as a cache's: the update is stretched, and then masked. */
static uint32_t update_anywhere(const struct tfl_call *c, const struct xnnd_shape *whole, const struct xnnd_shape *box)
{
	struct xnnd_builder *b = c->b;
	uint32_t starts = xnnd_build_cast(b, c->in[2], XNND_I64), update = c->in[1],
		 inside = xnnd_build_scalar(b, XNND_BOOL, 1);

	for (int axis = 0; axis < whole->rank; axis++) {
		if (box->dims[axis] == whole->dims[axis])
			continue;

		uint32_t start = xnnd_build_binary_scalar(b, XNND_MAXIMUM, xnnd_build_narrow(b, starts, 0, axis, 1), 0);

		start = xnnd_build_binary_scalar(b, XNND_MINIMUM, start, (double)(whole->dims[axis] - box->dims[axis]));

		uint32_t offsets =
			xnnd_build_binary(b, XNND_SUB, xnnd_build_iota(b, XNND_I64, whole->dims[axis], 0, 1), start);
		uint32_t nearest =
			xnnd_build_binary_scalar(b, XNND_MINIMUM, xnnd_build_binary_scalar(b, XNND_MAXIMUM, offsets, 0),
						 (double)(box->dims[axis] - 1));

		if (box->dims[axis] > 1)
			update = xnnd_build_gather(b, update, nearest, axis, 0);
		inside = xnnd_build_binary(
			b, XNND_AND, inside,
			xnnd_build_along(b, xnnd_build_binary(b, XNND_EQUAL, offsets, nearest), axis, whole->rank));
	}
	return xnnd_build_select(b, inside, update, c->in[0]);
}

static void expand_dynamic_update_slice(const struct tfl_call *c)
{
	const struct xnnd_shape *whole = xnnd_build_shape(c->b, c->in[0]),
				*box = xnnd_tfl_input_shape(c, 1, whole->rank, whole->rank);
	int64_t start[XNND_MAX_RANK];

	if (!box)
		return;
	for (int axis = 0; axis < whole->rank; axis++)
		if (box->dims[axis] > whole->dims[axis])
			xnnd_build_fail(c->b, -EINVAL, "%s does not fit in %s", xnnd_shape_text(box).text,
					xnnd_shape_text(whole).text);
	if (!xnnd_shape_count(box)) {
		c->out[0] = c->in[0];
	} else if (!xnnd_build_is_constant(c->b, c->in[2])) {
		c->out[0] = update_anywhere(c, whole, box);
	} else if (xnnd_tfl_read_exactly(c, 2, start, whole->rank)) {
		for (int axis = 0; axis < whole->rank; axis++)
			start[axis] = XNND_MAX(XNND_MIN(start[axis], whole->dims[axis] - box->dims[axis]), 0);
		c->out[0] = xnnd_build_update_slice(c->b, c->in[0], c->in[1], start);
	}
}

#define STORED(name, function, n_inputs) TFL_OPERATOR(name, function, n_inputs, n_inputs), .treatment = TFL_STORED
#define SEGMENTS(name, mode) STORED(name, expand_unsorted_segments, 3), .steers = TFL_BIT(2), .variant = (mode)

const struct tfl_operator xnnd_tfl_index[] = {
	{ TFL_OPERATOR("GATHER", expand_gather, 2, 2), .treatment = TFL_MOVES,
	  .layout = TFL_LAYOUT(23, TFL_INT(axis), TFL_INT(count)) },
	{ TFL_OPERATOR("GATHER_ND", expand_gather_nd, 2, 2), .treatment = TFL_MOVES },
	{ STORED("EMBEDDING_LOOKUP", expand_embedding_lookup, 2) },
	{ STORED("SCATTER_ND", expand_scatter_nd, 3), .steers = TFL_BIT(2) },
	{ STORED("SPARSE_TO_DENSE", expand_sparse_to_dense, 4), .steers = TFL_BIT(1),
	  .layout = TFL_LAYOUT(50, TFL_IMPLIED) },
	{ STORED("SEGMENT_SUM", expand_segment_sum, 2), .steers = TFL_BIT(1), .variant = XNND_SCATTER_ADD },
	{ SEGMENTS("UNSORTED_SEGMENT_SUM", XNND_SCATTER_ADD) },
	{ SEGMENTS("UNSORTED_SEGMENT_PROD", XNND_SCATTER_MUL) },
	{ SEGMENTS("UNSORTED_SEGMENT_MAX", XNND_SCATTER_MAX) },
	{ SEGMENTS("UNSORTED_SEGMENT_MIN", XNND_SCATTER_MIN) },
	{ STORED("ONE_HOT", expand_one_hot, 4), .steers = TFL_BIT(1), .layout = TFL_LAYOUT(61, TFL_INT(axis)) },
	{ STORED("REVERSE_SEQUENCE", expand_reverse_sequence, 2),
	  .layout = TFL_LAYOUT(87, TFL_INT(axis), TFL_INT(batch_axis)) },
	{ STORED("MATRIX_DIAG", expand_matrix_diag, 1) },
	{ STORED("MATRIX_SET_DIAG", expand_matrix_set_diag, 2) },
	{ STORED("DYNAMIC_UPDATE_SLICE", expand_dynamic_update_slice, 3) },
	{ 0 },
};
