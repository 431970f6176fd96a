#include "lib/passes/timing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"

static const struct xnnd_shape *shape_of(const struct xnnd_graph *graph, uint32_t value)
{
	return &graph->values[value]->shape;
}

/* The length of @shape along the axis that is @back from the end. */
static int64_t length_at(const struct xnnd_shape *shape, int back)
{
	return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

/* True if @value, which has no time of its own, is the same all along the axis @back from the end. */
static bool is_steady(const struct xnnd_graph *graph, uint32_t value, int back)
{
	while (length_at(shape_of(graph, value), back) != 1) {
		const struct xnnd_node *node = graph->values[value]->producer;

		if (!node || !node->n_inputs)
			return false;

		const struct xnnd_shape *shape = shape_of(graph, value), *source = shape_of(graph, node->inputs[0]);
		int axis = shape->rank - back;

		if (node->op == &xnnd_op_transpose)
			back = source->rank - ((const struct xnnd_transpose_params *)node->params)->perm[axis];
		else if (node->op == &xnnd_op_reshape && xnnd_shape_match_axis(shape, axis, source) >= 0)
			back = source->rank - xnnd_shape_match_axis(shape, axis, source);
		else if (node->op != &xnnd_op_broadcast)
			return false;
		value = node->inputs[0];
	}
	return true;
}

static bool joins_in_time(const struct xnnd_node *node, int axis)
{
	return node->op == &xnnd_op_concat && ((const struct xnnd_concat_params *)node->params)->axis == axis;
}

/* For nodes whose inputs line up with the result's last axes. */
static bool time_aligned(const struct xnnd_graph *graph, const struct xnnd_node *node, const int *axes,
			 struct xnnd_timing *timing)
{
	const struct xnnd_shape *result = shape_of(graph, node->outputs[0]);
	uint32_t first = 0;

	while (axes[first] < 0)
		first++;

	int back = shape_of(graph, node->inputs[first])->rank - axes[first];

	timing->axis = result->rank - back;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_shape *shape = shape_of(graph, node->inputs[i]);

		if (joins_in_time(node, timing->axis)) { /* the other parts are padding */
			if (i != first && axes[i] >= 0)
				return false;
			timing->before += i < first ? length_at(shape, back) : 0;
		} else if (axes[i] < 0 ? !is_steady(graph, node->inputs[i], back)
				       : shape->rank - axes[i] != back ||
						 length_at(shape, back) != length_at(result, back)) {
			return false;
		}
	}
	return true;
}

/* True for a node that works along other axes only. */
static bool avoids_axis(const struct xnnd_graph *graph, const struct xnnd_node *node, int axis)
{
	const struct xnnd_op *op = node->op;
	const struct xnnd_quant_params *quant = node->params;
	const struct xnnd_index_params *index = node->params;

	if (op == &xnnd_op_linear)
		return axis < shape_of(graph, node->inputs[0])->rank - 1;
	if (op == &xnnd_op_layer_norm)
		return axis < ((const struct xnnd_layer_norm_params *)node->params)->axis;
	if (op == &xnnd_op_reduce)
		return !(((const struct xnnd_reduce_params *)node->params)->axes >> axis & 1);
	if (op == &xnnd_op_softmax)
		return axis != ((const struct xnnd_softmax_params *)node->params)->axis;
	if (op == &xnnd_op_gather)
		return axis != index->axis && !index->batch_dims && shape_of(graph, node->inputs[1])->rank == 1;
	if (op == &xnnd_op_quantize || op == &xnnd_op_dequantize)
		return !quant->block &&
		       (xnnd_shape_count(shape_of(graph, node->inputs[1])) == 1 || axis != quant->axis);
	return false;
}

static bool has_window(const struct xnnd_op *op)
{
	return op == &xnnd_op_conv || op == &xnnd_op_pool;
}

bool xnnd_timing_of(const struct xnnd_graph *graph, const struct xnnd_node *node, const int *axes,
		    struct xnnd_timing *timing)
{
	const struct xnnd_op *op = node->op;
	const struct xnnd_window *window = node->params; /* first in the parameters that have one */
	const struct xnnd_slice_params *slice = node->params;
	int axis = axes[0];

	*timing = (struct xnnd_timing){ axis, 1, 0, 1 };
	if (xnnd_op_is_elementwise(op) || op == &xnnd_op_concat || op == &xnnd_op_broadcast)
		return time_aligned(graph, node, axes, timing);
	for (uint32_t i = 1; i < node->n_inputs; i++)
		if (axes[i] >= 0)
			return false;
	if (has_window(op) && (axis == 1 || axis == 2))
		*timing = (struct xnnd_timing){ axis, window->stride[axis - 1], window->before[axis - 1],
						xnnd_window_extent(window, axis - 1) };
	else if (op == &xnnd_op_slice)
		*timing = (struct xnnd_timing){ axis, slice->step[axis], -slice->start[axis], 1 };
	else if (op == &xnnd_op_pad)
		timing->before = ((const struct xnnd_pad_params *)node->params)->before[axis];
	else if (op == &xnnd_op_reshape)
		timing->axis = xnnd_shape_match_axis(shape_of(graph, node->inputs[0]), axis,
						     shape_of(graph, node->outputs[0]));
	else if (op == &xnnd_op_transpose)
		for (timing->axis = 0;
		     ((const struct xnnd_transpose_params *)node->params)->perm[timing->axis] != axis;)
			timing->axis++;
	else
		return avoids_axis(graph, node, axis);
	return timing->axis >= 0 && timing->stride > 0;
}

/* @axes has room for the node's inputs. */
static struct xnnd_reach reach_through(const struct xnnd_graph *graph, const struct xnnd_node *node,
				       const struct xnnd_reach *reaches, int *axes)
{
	const struct xnnd_reach unknown = { 0 };
	struct xnnd_reach all = { -1, 0, INT64_MAX, INT64_MIN };
	struct xnnd_timing timing;

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_reach *one = &reaches[node->inputs[i]];

		axes[i] = one->axis;
		if (one->axis < 0)
			continue;
		if (!one->period || (all.period && all.period != one->period) ||
		    shape_of(graph, node->inputs[i])->dims[one->axis] < 2)
			return unknown;
		all = (struct xnnd_reach){ one->axis, one->period, XNND_MIN(all.first, one->first),
					   XNND_MAX(all.last, one->last) };
	}
	if (all.axis < 0)
		return all;
	if (node->n_outputs != 1 || !xnnd_timing_of(graph, node, axes, &timing))
		return unknown;
	/* No signal is longer, and within these bounds the products below cannot overflow. */
	if (timing.stride > INT32_MAX / all.period || timing.extent > INT32_MAX / all.period ||
	    llabs(timing.before) > INT32_MAX / all.period)
		return unknown;
	return (struct xnnd_reach){ .axis = timing.axis,
				    .period = all.period * timing.stride,
				    .first = all.first - timing.before * all.period,
				    .last = all.last + (timing.extent - 1 - timing.before) * all.period };
}

int xnnd_timing_reach(const struct xnnd_graph *graph, uint32_t signal, int axis, uint32_t result,
		      struct xnnd_reach *out)
{
	uint32_t widest = 1;

	for (uint32_t n = 0; n < graph->n_nodes; n++)
		widest = XNND_MAX(widest, graph->nodes[n]->n_inputs);

	struct xnnd_reach *reaches = calloc(graph->n_values, sizeof(*reaches));
	int *axes = calloc(widest, sizeof(*axes));

	if (!reaches || !axes) {
		free(reaches);
		free(axes);
		return -ENOMEM;
	}
	for (uint32_t id = 0; id < graph->n_values; id++)
		reaches[id].axis = -1;
	reaches[signal] = (struct xnnd_reach){ .axis = axis, .period = 1 };
	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];
		struct xnnd_reach reach = reach_through(graph, node, reaches, axes);

		for (uint32_t k = 0; k < node->n_outputs; k++)
			if (node->outputs[k] != XNND_NO_VALUE)
				reaches[node->outputs[k]] = reach;
	}
	*out = reaches[result];
	free(reaches);
	free(axes);
	return 0;
}

/* A steady operand that is spread along time, for @n_steps. */
static uint32_t respread(struct xnnd_builder *b, uint32_t value, int back, int64_t n_steps)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, value);

	if (length_at(&shape, back) == 1)
		return value;
	shape.dims[shape.rank - back] = n_steps;
	return xnnd_build_broadcast(b, xnnd_build_narrow(b, value, shape.rank - back, 0, 1), &shape);
}

uint32_t xnnd_timing_build(struct xnnd_builder *b, const struct xnnd_graph *graph, const struct xnnd_node *node,
			   const int *axes, const struct xnnd_timing *timing, uint32_t *in, int64_t n_steps)
{
	const struct xnnd_op *op = node->op;
	int axis = timing->axis, back = shape_of(graph, node->outputs[0])->rank - axis;
	union {
		struct xnnd_window window;
		struct xnnd_pool_params pool;
		struct xnnd_slice_params slice;
		struct xnnd_pad_params pad;
		struct xnnd_shape_params shape;
	} *p = xnnd_build_alloc(b, 1, XNND_MAX(op->params_size, sizeof(*p)));

	if (!p)
		return XNND_NO_VALUE;
	memcpy(p, node->params, op->params_size);
	for (uint32_t i = 0; (xnnd_op_is_elementwise(op) || op == &xnnd_op_concat) && i < node->n_inputs; i++) {
		if (axes[i] >= 0 && joins_in_time(node, axis))
			return in[i];
		if (axes[i] < 0 && !joins_in_time(node, axis))
			in[i] = respread(b, in[i], back, n_steps);
	}
	if (has_window(op)) {
		p->window.before[axis - 1] = p->window.after[axis - 1] = 0;
		if (op == &xnnd_op_pool)
			p->pool.uncounted[axis - 1] = 0;
	} else if (op == &xnnd_op_slice) {
		p->slice.start[axis] = 0;
		p->slice.count[axis] = n_steps;
		return xnnd_build_slice(b, in[0], &p->slice);
	} else if (op == &xnnd_op_pad) {
		p->pad.before[axis] = p->pad.after[axis] = 0;
		return xnnd_build_pad(b, in[0], &p->pad, in[1]);
	} else if (op == &xnnd_op_reshape || op == &xnnd_op_broadcast) {
		p->shape.dims[axis] = n_steps;
	}
	return xnnd_build_op(b, op, p, in, node->n_inputs);
}
