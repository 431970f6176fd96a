/*
 * positions.c: follows the two constants back together for as long as the same nodes make them. Where they part, the
 * difference is a slice that has moved with the past, or numbers that have grown by as much as it has.
 */
#include "lib/decoder/positions.h"

#include <string.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

#define MAX_DEPTH 200
#define MAX_OPERANDS 8
#define MAX_COMPARED_ELEMENTS (1 << 26)

bool xnnd_nodes_are_alike(const struct xnnd_node *a, const struct xnnd_node *b)
{
	return a && b && a->op == b->op && a->n_inputs == b->n_inputs && a->n_outputs == b->n_outputs &&
	       (!a->op->params_size || memcmp(a->params, b->params, a->op->params_size) == 0);
}

static uint32_t copy_of(const struct xnnd_positions *p, uint32_t constant)
{
	return xnnd_build_mapped(p->b, p->far->b.graph, p->map, constant);
}

static void copy_node(const struct xnnd_positions *p, const struct xnnd_node *node)
{
	uint32_t *in = xnnd_build_alloc(p->b, (size_t)node->n_inputs + node->n_outputs, sizeof(*in));

	if (!in)
		return;

	uint32_t *out = in + node->n_inputs;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		in[i] = copy_of(p, node->inputs[i]);
	p->b->label = node->label;
	xnnd_build_node(p->b, node->op, node->params, in, node->n_inputs, out, node->n_outputs);
	for (uint32_t k = 0; k < node->n_outputs; k++)
		p->map[node->outputs[k]] = out[k];
}

bool xnnd_positions_init(struct xnnd_positions *p)
{
	const struct xnnd_graph *graph = p->far->b.graph;

	p->map = xnnd_build_alloc(p->b, graph->n_values, sizeof(*p->map));
	p->memos = xnnd_build_alloc(p->b, graph->n_values, sizeof(*p->memos));
	for (uint32_t n = 0; xnnd_build_ok(p->b) && n < graph->n_nodes; n++)
		if (graph->values[graph->nodes[n]->outputs[0]]->is_constant)
			copy_node(p, graph->nodes[n]);
	return xnnd_build_ok(p->b);
}

static int64_t growth_of(const struct xnnd_positions *p)
{
	return p->far->span.n_past - p->near->span.n_past;
}

/* True if @twin is @table, or its beginning along @axis: an export may compute only the rows that it has come to. */
static bool is_start_of(const struct xnnd_positions *p, uint32_t table, uint32_t twin, int axis)
{
	const struct xnnd_value *whole = xnnd_build_value(&p->far->b, table);
	const struct xnnd_value *part = xnnd_build_value(&p->near->b, twin);
	struct xnnd_shape shape = whole->shape;

	if (whole->key == part->key)
		return true;
	shape.dims[axis] = XNND_MIN(shape.dims[axis], part->shape.dims[axis]);
	if (whole->dtype != part->dtype || !xnnd_shape_equal(&shape, &part->shape) ||
	    xnnd_shape_count(&whole->shape) > MAX_COMPARED_ELEMENTS)
		return false;

	const char *all = xnnd_build_data(&p->far->b, table);
	const char *some = xnnd_build_data(&p->near->b, twin);
	size_t size = xnnd_dtype_size(whole->dtype);
	size_t stride = xnnd_shape_span(&whole->shape, axis, shape.rank) * size;
	size_t bytes = xnnd_shape_span(&shape, axis, shape.rank) * size;

	for (size_t i = 0; all && some && i < xnnd_shape_span(&shape, 0, axis); i++)
		if (memcmp(all + i * stride, some + i * bytes, bytes) != 0)
			return false;
	return all && some;
}

static uint32_t relate_slices(const struct xnnd_positions *p, const struct xnnd_node *far, const struct xnnd_node *near)
{
	struct xnnd_slice_params slice = *(const struct xnnd_slice_params *)far->params;
	const struct xnnd_slice_params *other = near->params;
	const struct xnnd_shape *table = xnnd_build_shape(&p->far->b, far->inputs[0]);
	int axis = 0;

	while (axis < table->rank && slice.start[axis] == other->start[axis])
		axis++;
	if (axis == table->rank)
		return XNND_NO_VALUE;

	int64_t offset = slice.start[axis] - p->far->span.n_past;
	int64_t count = slice.count[axis];

	slice.start[axis] -= growth_of(p);
	if (memcmp(&slice, other, sizeof(slice)) != 0 || offset < 0 || slice.step[axis] != 1 ||
	    !is_start_of(p, far->inputs[0], near->inputs[0], axis))
		return XNND_NO_VALUE;
	slice.start[axis] = 0;
	slice.count[axis] = table->dims[axis];

	uint32_t steps = xnnd_build_iota(p->b, XNND_I64, count, (double)offset, 1);
	uint32_t rows = xnnd_build_binary(p->b, XNND_ADD, steps, p->n_past);

	return xnnd_build_gather(p->b, xnnd_build_slice(p->b, copy_of(p, far->inputs[0]), &slice), rows, axis, 0);
}

/* For constants whose elements are all equal, or have all grown with the past. */
static uint32_t relate_numbers(const struct xnnd_positions *p, uint32_t constant, uint32_t twin)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(&p->far->b, constant);
	size_t count = xnnd_build_count(&p->far->b, constant);

	if (count > MAX_COMPARED_ELEMENTS)
		return XNND_NO_VALUE;

	const void *far = xnnd_build_data(&p->far->b, constant);
	const void *near = xnnd_build_data(&p->near->b, twin);

	if (!far || !near)
		return XNND_NO_VALUE;
	if (memcmp(far, near, count * xnnd_dtype_size(dtype)) == 0)
		return xnnd_build_constant(p->b, dtype, xnnd_build_shape(&p->far->b, constant), far);
	for (size_t i = 0; i < count; i++)
		if (xnnd_element_get(dtype, far, i) - xnnd_element_get(dtype, near, i) != (double)growth_of(p))
			return XNND_NO_VALUE;

	uint32_t numbers = xnnd_build_constant(p->b, dtype, xnnd_build_shape(&p->near->b, twin), near);
	uint32_t start = xnnd_build_binary_scalar(p->b, XNND_SUB, numbers, (double)p->near->span.n_past);

	return xnnd_build_binary(p->b, XNND_ADD, start, xnnd_build_cast(p->b, p->n_past, dtype));
}

static uint32_t relate(struct xnnd_positions *p, uint32_t constant, uint32_t twin, int depth);

static uint32_t relate_makers(struct xnnd_positions *p, const struct xnnd_node *far, const struct xnnd_node *near,
			      int depth)
{
	uint32_t in[MAX_OPERANDS] = { 0 };

	if (!far || !near || far->op != near->op || far->n_inputs > MAX_OPERANDS || far->n_outputs != 1)
		return XNND_NO_VALUE;
	if (!xnnd_nodes_are_alike(far, near))
		return far->op == &xnnd_op_slice ? relate_slices(p, far, near) : XNND_NO_VALUE;
	for (uint32_t i = 0; i < far->n_inputs; i++) {
		if (!far->inputs[i] && !near->inputs[i])
			continue;
		in[i] = relate(p, far->inputs[i], near->inputs[i], depth + 1);
		if (!in[i])
			return XNND_NO_VALUE;
	}
	p->b->label = far->label;
	return xnnd_build_op(p->b, far->op, far->params, in, far->n_inputs);
}

static uint32_t relate(struct xnnd_positions *p, uint32_t constant, uint32_t twin, int depth)
{
	const struct xnnd_value *far = xnnd_build_value(&p->far->b, constant);
	const struct xnnd_value *near = xnnd_build_value(&p->near->b, twin);
	struct xnnd_position_memo *memo = &p->memos[constant];

	if (!far->is_constant || !near->is_constant || far->dtype != near->dtype ||
	    !xnnd_shape_equal(&far->shape, &near->shape))
		return XNND_NO_VALUE;
	if (far->key == near->key)
		return copy_of(p, constant);
	if (memo->twin == twin)
		return memo->result;
	/* Taking memory counts as work, which bounds a walk that keeps meeting a constant with different twins. */
	if (depth > MAX_DEPTH || !xnnd_build_alloc(p->b, 1, sizeof(*memo)))
		return XNND_NO_VALUE;

	uint32_t result = relate_makers(p, far->producer, near->producer, depth);

	if (!result)
		result = relate_numbers(p, constant, twin);
	*memo = (struct xnnd_position_memo){ twin, result };
	return result;
}

uint32_t xnnd_positions_relate(struct xnnd_positions *p, uint32_t constant, uint32_t twin)
{
	return relate(p, constant, twin, 0);
}
