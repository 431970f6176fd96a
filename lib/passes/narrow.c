/*
 * narrow.c: computes only the rows that a slice keeps. A classifier reads one token of its last layer, so that layer
 * needs the other tokens only as keys and values.
 */
#include "lib/ops/attention.h"
#include "lib/ops/matmul.h"
#include "lib/ops/norm.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"

#define WHOLE (-1)

/* What all of a value's readers want of it. */
struct need {
	bool is_read;
	int axis; /* or WHOLE */
	int64_t start, count;
	uint32_t part; /* the new value that holds just that, if the value's own node could make it */
};

static const struct need everything = { .is_read = true, .axis = WHOLE };

static const struct xnnd_shape *shape_of(const struct xnnd_graph *graph, uint32_t value)
{
	return &graph->values[value]->shape;
}

/* Everything, unless @slice keeps one run of one axis, and at most half of it. */
static struct need need_of_slice(const struct xnnd_graph *graph, const struct xnnd_node *slice)
{
	const struct xnnd_slice_params *p = slice->params;
	const struct xnnd_shape *shape = shape_of(graph, slice->inputs[0]);
	struct need need = everything;

	for (int axis = 0; axis < shape->rank; axis++) {
		if (p->count[axis] > 1 && p->step[axis] != 1)
			return everything;
		if (p->count[axis] == shape->dims[axis])
			continue;
		if (need.axis != WHOLE || !p->count[axis] || 2 * p->count[axis] > shape->dims[axis])
			return everything;
		need = (struct need){ .is_read = true, .axis = axis, .start = p->start[axis], .count = p->count[axis] };
	}
	return need;
}

/* True if each position along @axis of the result comes from the same position of the inputs alone. */
static bool works_by_position(const struct xnnd_graph *graph, const struct xnnd_node *node, int axis)
{
	const struct xnnd_value *result = graph->values[node->outputs[0]];

	if (axis == WHOLE || result->is_constant || result->dtype != XNND_F32)
		return false;
	if (node->op == &xnnd_op_linear)
		return axis < result->shape.rank - 1;
	if (node->op == &xnnd_op_layer_norm)
		return axis < ((const struct xnnd_layer_norm_params *)node->params)->axis;
	if (node->op == &xnnd_op_attention)
		return axis == 2;
	if (node->op == &xnnd_op_reshape)
		return xnnd_shape_match_axis(&result->shape, axis, shape_of(graph, node->inputs[0])) >= 0;
	return node->op == &xnnd_op_transpose || node->op == &xnnd_op_unary || node->op == &xnnd_op_binary;
}

/* For a node that works by position: the axis of input @i that is @axis of the result, or WHOLE. */
static int axis_of_input(const struct xnnd_graph *graph, const struct xnnd_node *node, uint32_t i, int axis)
{
	const struct xnnd_shape *result = shape_of(graph, node->outputs[0]);
	const struct xnnd_shape *input = shape_of(graph, node->inputs[i]);
	bool is_bias = node->op == &xnnd_op_attention && i == XNND_ATTENTION_BIAS;

	if (node->op == &xnnd_op_reshape)
		return xnnd_shape_match_axis(result, axis, input);
	if (node->op == &xnnd_op_transpose)
		return ((const struct xnnd_transpose_params *)node->params)->perm[axis];
	if (node->op != &xnnd_op_binary && !is_bias)
		return i == 0 ? axis : WHOLE;
	axis -= result->rank - input->rank;
	return axis >= 0 && input->dims[axis] > 1 ? axis : WHOLE;
}

static void add_need(struct need *all, struct need one)
{
	bool agrees = all->axis == one.axis && all->start == one.start && all->count == one.count;

	*all = !all->is_read || agrees ? one : everything;
}

static void find_needs(const struct xnnd_graph *graph, struct need *needs)
{
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		needs[graph->outputs.ids[k]] = everything;
	for (uint32_t i = 0; i < graph->n_states; i++)
		needs[graph->states[i].next] = everything;
	for (uint32_t n = graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = graph->nodes[n];
		const struct need own = needs[node->outputs[0]];
		bool is_live = node->op->flags & XNND_OP_HAS_EFFECT;

		for (uint32_t k = 0; k < node->n_outputs; k++)
			is_live |= needs[node->outputs[k]].is_read;
		for (uint32_t i = 0; is_live && i < node->n_inputs; i++) {
			struct need need = everything;

			if (node->op == &xnnd_op_slice) {
				need = need_of_slice(graph, node);
			} else if (own.is_read && works_by_position(graph, node, own.axis)) {
				need = own;
				need.axis = axis_of_input(graph, node, i, own.axis);
			}
			add_need(&needs[node->inputs[i]], need);
		}
	}
}

static uint32_t build_part(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in)
{
	const struct need *needs = rewrite->context;
	const struct need *own = &needs[node->outputs[0]];
	struct xnnd_shape shape = *shape_of(rewrite->old, node->outputs[0]);
	uint32_t parts[XNND_ATTENTION_BIAS + 1] = { 0 };

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		int axis = axis_of_input(rewrite->old, node, i, own->axis);

		parts[i] = axis == WHOLE ? in[i] : needs[node->inputs[i]].part;
		if (axis != WHOLE && !parts[i])
			parts[i] = xnnd_build_narrow(rewrite->b, in[i], axis, own->start, own->count);
	}
	shape.dims[own->axis] = own->count;
	if (node->op == &xnnd_op_reshape)
		return xnnd_build_reshape(rewrite->b, parts[0], &shape);
	return xnnd_build_op(rewrite->b, node->op, node->params, parts, node->n_inputs);
}

/* The whole node is copied too, and then nothing reads it. */
static bool narrow(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct need *needs = rewrite->context;
	struct need *own = &needs[node->outputs[0]];

	if (node->op == &xnnd_op_slice)
		*out = needs[node->inputs[0]].part;
	else if (own->is_read && works_by_position(rewrite->old, node, own->axis))
		own->part = build_part(rewrite, node, in);
	return *out;
}

void xnnd_pass_narrow(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	struct need *needs = xnnd_build_alloc(b, old->n_values, sizeof(*needs));

	if (!needs)
		return;
	find_needs(old, needs);
	xnnd_rewrite_graph(b, old, narrow, needs);
}
