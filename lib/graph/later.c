#include "lib/graph/later.h"

#include "lib/graph/builder-private.h"

static bool must_wait(const struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in)
{
	/* A state is written after the last stage, whenever its value is made. */
	if (node->op == &xnnd_op_write_state)
		return false;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_value *value = xnnd_build_value(b, in[i]);
		bool steers = in[i] && node->uses && node->uses[i] == XNND_USE_STEERS;

		if (value->is_pending || (steers && !value->is_constant))
			return true;
	}
	return false;
}

/* Adds @node to the graph as it is, unverified. No such node reaches a plan. */
static void add_marker(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, const uint32_t *out)
{
	struct xnnd_node marker = *node;

	if (!xnnd_builder_spend(b, 1000 + node->n_inputs * 100ull))
		return;
	if (node->op->params_size)
		marker.params = xnnd_region_copy(&b->graph->region, node->params, 1, node->op->params_size);
	if (node->op->params_size && !marker.params) {
		xnnd_build_no_memory(b);
		return;
	}
	marker.inputs = in;
	marker.outputs = out;
	marker.label = b->label;
	xnnd_graph_add_node(b->graph, &marker);
	xnnd_builder_check_graph(b);
}

uint32_t xnnd_builder_add_pending(struct xnnd_builder *b)
{
	uint32_t id =
		b->status ? XNND_NO_VALUE : xnnd_graph_add_value(b->graph, XNND_DTYPE_NONE, &(struct xnnd_shape){ 0 });

	if (id)
		b->graph->values[id]->is_pending = true;
	xnnd_builder_check_graph(b);
	return id;
}

void xnnd_build_defer(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	for (uint32_t k = 0; k < node->n_outputs; k++)
		out[k] = !node->outputs || node->outputs[k] ? xnnd_builder_add_pending(b) : XNND_NO_VALUE;
	b->has_deferred = true;
	add_marker(b, node, in, out);
}

void xnnd_build_expand(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	if (must_wait(b, node, in)) {
		xnnd_build_defer(b, node, in, out);
	} else if (node->op->expand) {
		node->op->expand(b, node, in, out);
	} else {
		/* A core node of constants was a weight in an earlier stage, and stays one. */
		bool runs_layers = b->runs_layers;

		b->runs_layers = false;
		xnnd_build_node(b, node->op, node->params, in, node->n_inputs, out, node->n_outputs);
		b->runs_layers = runs_layers;
	}
}

uint32_t xnnd_build_later(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint8_t *uses,
			  const uint32_t *in, uint32_t n_in)
{
	struct xnnd_node node = { .op = op, .params = params, .uses = uses, .n_inputs = n_in, .n_outputs = 1 };
	uint32_t out = XNND_NO_VALUE;

	if (xnnd_build_ok(b))
		xnnd_build_expand(b, &node, in, &out);
	return xnnd_build_ok(b) ? out : XNND_NO_VALUE;
}

static int infer_vary(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ call->in[0].dtype, call->in[0].shape, NULL };
	return 0;
}

static bool view_vary(const struct xnnd_call *call XNND_UNUSED, size_t *offset)
{
	*offset = 0;
	return true;
}

const struct xnnd_op xnnd_op_vary = {
	.name = "vary",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_VOLATILE,
	.infer = infer_vary,
	.view = view_vary,
};

uint32_t xnnd_build_vary(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_is_constant(b, x) ? XNND_BUILD(b, &xnnd_op_vary, NULL, x) : x;
}

static void expand_tuple(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	out[0] = xnnd_builder_add_value(b, XNND_U32, &XNND_SHAPE(node->n_inputs));
	add_marker(b, node, in, out);
}

const struct xnnd_op xnnd_op_tuple = { .name = "tuple", .expand = expand_tuple };

uint32_t xnnd_build_tuple(struct xnnd_builder *b, const uint32_t *items, uint32_t n_items)
{
	return xnnd_build_later(b, &xnnd_op_tuple, NULL, NULL, items, n_items);
}

static void expand_append(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_value *list = xnnd_build_value(b, in[0]);
	const struct xnnd_value *row = xnnd_build_value(b, in[1]);

	if (in[0] && (list->dtype != row->dtype || !xnnd_shape_equal(&list->shape, &row->shape)))
		xnnd_build_fail(b, -EINVAL, "one turn gives %s%s, and another %s%s", xnnd_dtype_name(list->dtype),
				xnnd_shape_text(&list->shape).text, xnnd_dtype_name(row->dtype),
				xnnd_shape_text(&row->shape).text);
	out[0] = xnnd_builder_add_value(b, row->dtype, &row->shape);
	add_marker(b, node, in, out);
}

const struct xnnd_op xnnd_op_append = { .name = "append", .params_size = sizeof(int64_t), .expand = expand_append };

uint32_t xnnd_build_append(struct xnnd_builder *b, uint32_t list, uint32_t row, int64_t capacity)
{
	return xnnd_build_later(b, &xnnd_op_append, &capacity, NULL, (const uint32_t[]){ list, row }, 2);
}

static const struct xnnd_op op_rows = { .name = "rows" };

const struct xnnd_node *xnnd_builder_rows_node(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_producer(b, value, &op_rows);
}

uint32_t xnnd_build_carried_rows(struct xnnd_builder *b, uint32_t list, int64_t n_rows)
{
	const struct xnnd_value *row = xnnd_build_value(b, list);
	struct xnnd_shape shape = { row->shape.rank + 1, { n_rows } };

	if (shape.rank > XNND_MAX_RANK)
		return xnnd_build_fail(b, -ENOTSUP, "a tensor would have more than %d axes", XNND_MAX_RANK);
	for (int i = 1; i < shape.rank; i++)
		shape.dims[i] = row->shape.dims[i - 1];
	if (xnnd_shape_is_valid(&shape) && !xnnd_shape_count(&shape))
		return xnnd_build_constant(b, row->dtype, &shape, "");

	/* A second input for the same memory. Its marker tells the cut which. */
	uint32_t rows = xnnd_build_input(b, row->dtype, &shape);

	add_marker(b, &(struct xnnd_node){ .op = &op_rows, .n_inputs = 1, .n_outputs = 1 }, &list, &rows);
	return xnnd_build_ok(b) ? rows : XNND_NO_VALUE;
}
