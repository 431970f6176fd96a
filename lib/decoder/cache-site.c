#include "lib/decoder/cache-site.h"

#include "lib/ops/copy.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"

enum {
	GROUPS = 1,
	LENGTH,
	SIZE
};

static bool is_short_float(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_dtype(b, value) == XNND_F32 || xnnd_dtype_is_half(xnnd_build_dtype(b, value));
}

/* A cache holds float32, and leaves out the roundings to 16 bits on its way, as the builder does between nodes. */
static bool changes_precision(const struct xnnd_builder *b, const struct xnnd_node *node)
{
	return (node->op == &xnnd_op_cast || node->op == &xnnd_op_implicit_cast) &&
	       is_short_float(b, node->inputs[0]) && is_short_float(b, node->outputs[0]);
}

/* What @value is a reshape of, or a change of precision. */
static uint32_t plain(const struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;

	while (node && (node->op == &xnnd_op_reshape || changes_precision(b, node))) {
		value = node->inputs[0];
		node = xnnd_build_value(b, value)->producer;
	}
	return value;
}

/* What the past or state @old is in the next step; XNND_NO_VALUE if it is neither. */
static uint32_t next_of_whole(const struct xnnd_sample *sample, uint32_t old)
{
	const struct xnnd_graph *graph = sample->b.graph;

	for (uint32_t i = 0; i < graph->inputs.n; i++)
		if (graph->inputs.ids[i] == old && sample->file->inputs[i].use == XNND_INPUT_PAST)
			return xnnd_sample_present(sample, sample->file->inputs[i].index);
	for (uint32_t i = 0; i < graph->n_states; i++)
		if (graph->states[i].current == old)
			return graph->states[i].next;
	return XNND_NO_VALUE;
}

/* The same, but @old may also be one half of a past that stacks the keys on the values. */
static uint32_t next_of(const struct xnnd_sample *sample, uint32_t old)
{
	const struct xnnd_builder *b = &sample->b;
	const struct xnnd_node *half = xnnd_build_producer(b, old, &xnnd_op_slice);

	if (!half)
		return next_of_whole(sample, old);

	const struct xnnd_slice_params *slice = half->params;
	uint32_t both = plain(b, half->inputs[0]);
	const struct xnnd_node *stack = xnnd_build_producer(b, plain(b, next_of_whole(sample, both)), &xnnd_op_concat);
	const struct xnnd_shape *shape = xnnd_build_shape(b, half->inputs[0]);

	if (!stack || stack->n_inputs != 2 || ((const struct xnnd_concat_params *)stack->params)->axis != 0 ||
	    xnnd_build_count(b, stack->inputs[0]) != xnnd_build_count(b, stack->inputs[1]) || shape->dims[0] != 2)
		return XNND_NO_VALUE;
	for (int axis = 0; axis < shape->rank; axis++)
		if (slice->step[axis] != 1 || slice->count[axis] != (axis ? shape->dims[axis] : 1))
			return XNND_NO_VALUE;
	return stack->inputs[slice->start[0]];
}

static bool undo_each_other(const struct xnnd_builder *b, const struct xnnd_node *first, const struct xnnd_node *second)
{
	const int *there = ((const struct xnnd_transpose_params *)first->params)->perm;
	const int *back = ((const struct xnnd_transpose_params *)second->params)->perm;
	int rank = xnnd_build_rank(b, first->inputs[0]);

	for (int i = 0; i < rank; i++)
		if (there[back[i]] != i)
			return false;
	return xnnd_shape_equal(xnnd_build_shape(b, first->outputs[0]), xnnd_build_shape(b, second->inputs[0]));
}

/*
 * The past or state that @write adds to, if the next step gets the result in its place. A write by index is made with
 * the indexed axis moved to the front, and that is moved back afterwards.
 */
static uint32_t find_continued(const struct xnnd_sample *sample, const struct xnnd_node *write)
{
	const struct xnnd_builder *b = &sample->b;
	const struct xnnd_node *moved = xnnd_build_producer(b, write->inputs[0], &xnnd_op_transpose);
	uint32_t old = plain(b, moved ? moved->inputs[0] : write->inputs[0]);
	uint32_t next = plain(b, next_of(sample, old));

	if (moved) {
		const struct xnnd_node *restored = xnnd_build_producer(b, next, &xnnd_op_transpose);

		next = restored && undo_each_other(b, moved, restored) ? restored->inputs[0] : XNND_NO_VALUE;
	}
	return next == write->outputs[0] ? old : XNND_NO_VALUE;
}

/* The axis along which @node puts its second input right after the past, or -1. */
static int find_time_axis(const struct xnnd_sample *sample, const struct xnnd_node *node)
{
	const struct xnnd_builder *b = &sample->b;
	const struct xnnd_shape *old = xnnd_build_shape(b, node->inputs[0]);
	const struct xnnd_shape *added = xnnd_build_shape(b, node->inputs[1]);
	int axis = -1;

	if (node->op == &xnnd_op_concat) {
		axis = ((const struct xnnd_concat_params *)node->params)->axis;
		if (old->dims[axis] != sample->span.n_past)
			return -1;
	} else if (node->op == &xnnd_op_update_slice) {
		const int64_t *start = ((const struct xnnd_update_params *)node->params)->start;

		for (int i = 0; i < old->rank; i++) {
			if (axis < 0 && start[i] == sample->span.n_past)
				axis = i;
			else if (added->dims[i] != old->dims[i])
				return -1;
		}
	}
	return axis >= 0 && added->dims[axis] == sample->span.n_tokens ? axis : -1;
}

static bool has_strides(const struct xnnd_view *view, const struct xnnd_shape *shape, int64_t group, int64_t token)
{
	return view->offset == 0 && (shape->dims[GROUPS] == 1 || view->strides[GROUPS] == group) &&
	       view->strides[LENGTH] == token && (shape->dims[SIZE] == 1 || view->strides[SIZE] == 1);
}

struct xnnd_cache_site xnnd_find_cache_site(const struct xnnd_sample *sample, uint32_t operand)
{
	const struct xnnd_builder *b = &sample->b;
	const struct xnnd_shape *shape = xnnd_build_shape(b, operand);
	const struct xnnd_cache_site none = { 0 };
	struct xnnd_view view;
	uint32_t whole = plain(b, xnnd_trace_view(b->graph, operand, 0, &view));
	const struct xnnd_node *node = xnnd_build_value(b, whole)->producer;
	int axis = node && node->n_inputs == 2 ? find_time_axis(sample, node) : -1;

	if (axis < 0 || shape->dims[0] != 1 || shape->dims[LENGTH] < sample->span.n_past + sample->span.n_tokens)
		return none;

	const struct xnnd_shape *buffer = xnnd_build_shape(b, whole);
	struct xnnd_cache_site site = { .old = find_continued(sample, node), .added = node->inputs[1] };
	int64_t outer = (int64_t)xnnd_shape_span(buffer, 0, axis);
	int64_t inner = (int64_t)xnnd_shape_span(buffer, axis + 1, buffer->rank);
	int64_t size = shape->dims[SIZE];

	if (!site.old || !is_short_float(b, whole))
		return none;
	if (outer == shape->dims[GROUPS] && inner == size && has_strides(&view, shape, buffer->dims[axis] * size, size))
		return site;
	site.is_by_token = true;
	return outer == 1 && inner == shape->dims[GROUPS] * size && has_strides(&view, shape, size, inner) ? site
													   : none;
}
