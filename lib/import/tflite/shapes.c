/* shapes.c: operators that read or change shapes, or make a tensor from one. */
#include "lib/import/tflite/operator.h"
#include "lib/ops/bitcast.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

static void expand_reshape(const struct tfl_call *c)
{
	struct xnnd_shape shape = { 0 };

	if (c->in[1] && (xnnd_build_rank(c->b, c->in[1]) == 1 || !c->options->list.data)) {
		shape = xnnd_tfl_read_shape(c, 1);
	} else {
		shape.rank = xnnd_tfl_option_list(c, shape.dims);
		/* Early files write a scalar's shape as [0]. */
		if (shape.rank == 1 && shape.dims[0] == 0)
			shape.rank = 0;
	}
	if (c->node->inputs[0]->is_complex && shape.rank == XNND_MAX_RANK)
		xnnd_build_fail(c->b, -ENOTSUP, "a complex tensor has at most %d axes", XNND_MAX_RANK - 1);
	else if (c->node->inputs[0]->is_complex)
		shape.dims[shape.rank++] = 2;
	c->out[0] = xnnd_build_reshape(c->b, c->in[0], &shape);
}

static void expand_squeeze(const struct tfl_call *c)
{
	int64_t list[XNND_MAX_RANK];
	int n = xnnd_tfl_option_list(c, list);
	uint32_t axes = n ? 0 : UINT32_MAX;

	for (int i = 0; i < n; i++)
		axes |= 1u << xnnd_build_axis(c->b, list[i], xnnd_build_rank(c->b, c->in[0]));
	c->out[0] = xnnd_build_squeeze_axes(c->b, c->in[0], axes, n);
}

static void expand_expand_dims(const struct tfl_call *c)
{
	int axis = xnnd_build_axis(c->b, xnnd_tfl_read_int(c, 1), xnnd_build_rank(c->b, c->in[0]) + 1);

	c->out[0] = xnnd_build_unsqueeze(c->b, c->in[0], axis);
}

/* A last axis holds the narrower elements that make up a wider one. */
static void expand_bitcast(const struct tfl_call *c)
{
	struct xnnd_shape shape = *xnnd_build_shape(c->b, c->in[0]);
	size_t from = xnnd_dtype_size(xnnd_build_dtype(c->b, c->in[0])),
	       to = xnnd_dtype_size(c->node->outputs[0]->dtype);

	if (from > to && to && shape.rank < XNND_MAX_RANK)
		shape.dims[shape.rank++] = (int64_t)(from / to);
	else if (from < to && shape.rank)
		shape.rank--;

	struct xnnd_bitcast_params params = xnnd_bitcast_to(c->node->outputs[0]->dtype, &shape);

	c->out[0] = XNND_BUILD(c->b, &xnnd_op_bitcast, &params, c->in[0]);
}

static void output_shape(const struct tfl_call *c, const struct xnnd_shape *shape)
{
	c->out[0] = xnnd_build_ints(c->b, c->node->outputs[0]->dtype, &XNND_SHAPE(shape->rank), shape->dims);
}

static void expand_shape(const struct tfl_call *c)
{
	output_shape(c, xnnd_build_shape(c->b, c->in[0]));
}

static void expand_rank(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_scalar(c->b, c->node->outputs[0]->dtype, xnnd_build_rank(c->b, c->in[0]));
}

static void expand_broadcast_args(const struct tfl_call *c)
{
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, 0), other = xnnd_tfl_read_shape(c, 1);

	if (!xnnd_shape_broadcast(&shape, &other))
		xnnd_build_fail(c->b, -EINVAL, "%s and %s do not broadcast", xnnd_shape_text(&shape).text,
				xnnd_shape_text(&other).text);
	output_shape(c, &shape);
}

/* The variant is the input that holds the shape. */
static void expand_broadcast(const struct tfl_call *c)
{
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, (uint32_t)c->node->op->variant);

	c->out[0] = xnnd_build_broadcast(c->b, c->in[!c->node->op->variant], &shape);
}

static void expand_zeros_like(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_full(c->b, c->node->outputs[0]->dtype, xnnd_build_shape(c->b, c->in[0]), 0);
}

const struct tfl_operator xnnd_tfl_shapes[] = {
	{ TFL_OPERATOR("RESHAPE", expand_reshape, 1, 2), .treatment = TFL_MOVES, .steers = TFL_BIT(1),
	  .takes_complex = true, .layout = TFL_LAYOUT(17, TFL_LIST) },
	{ TFL_OPERATOR("SQUEEZE", expand_squeeze, 1, 1), .treatment = TFL_MOVES, .layout = TFL_LAYOUT(30, TFL_LIST) },
	{ TFL_OPERATOR("EXPAND_DIMS", expand_expand_dims, 2, 2), .treatment = TFL_MOVES, .steers = TFL_BIT(1) },
	{ TFL_OPERATOR("BITCAST", expand_bitcast, 1, 1), .treatment = TFL_STORED },
	{ TFL_OPERATOR("SHAPE", expand_shape, 1, 1), .treatment = TFL_MOVES, .by_shape = TFL_BIT(0),
	  .layout = TFL_LAYOUT(55, TFL_IMPLIED) },
	{ TFL_OPERATOR("RANK", expand_rank, 1, 1), .treatment = TFL_MOVES, .by_shape = TFL_BIT(0) },
	{ TFL_OPERATOR("BROADCAST_ARGS", expand_broadcast_args, 2, 2), .treatment = TFL_STORED,
	  .steers = TFL_BIT(0) | TFL_BIT(1) },
	{ TFL_OPERATOR("BROADCAST_TO", expand_broadcast, 2, 2), .treatment = TFL_MOVES, .steers = TFL_BIT(1),
	  .variant = 1 },
	{ TFL_OPERATOR("FILL", expand_broadcast, 2, 2), .treatment = TFL_MOVES, .steers = TFL_BIT(0), .variant = 0 },
	{ TFL_OPERATOR("ZEROS_LIKE", expand_zeros_like, 1, 1), .treatment = TFL_MOVES, .by_shape = TFL_BIT(0) },
	{ 0 },
};
