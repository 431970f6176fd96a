#include "lib/graph/graph.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"

#define MIN_WEIGHT_BYTES 256 /* less is a scalar, or a list of sizes */

struct xnnd_graph *xnnd_graph_new(struct xnnd_graph *parent)
{
	struct xnnd_graph *graph = calloc(1, sizeof(*graph));

	if (graph)
		xnnd_graph_add_value(graph, XNND_DTYPE_NONE, &(struct xnnd_shape){ 0 }); /* XNND_NO_VALUE */
	if (!graph || graph->status) {
		xnnd_graph_free(graph);
		if (parent)
			parent->status = -ENOMEM;
		return NULL;
	}
	if (parent) {
		graph->store = parent->store;
		graph->sibling = parent->children;
		parent->children = graph;
	}
	return graph;
}

void xnnd_graph_free(struct xnnd_graph *graph)
{
	if (!graph)
		return;
	while (graph->children) {
		struct xnnd_graph *child = graph->children;

		graph->children = child->sibling;
		xnnd_graph_free(child);
	}
	for (uint32_t i = 0; i < graph->n_values; i++)
		xnnd_value_drop_data(graph->values[i]);
	xnnd_region_fini(&graph->region);
	free(graph->values);
	free(graph->nodes);
	free(graph->inputs.ids);
	free(graph->outputs.ids);
	free(graph->states);
	free(graph);
}

/* Makes room for one more item in the array that @pointer points at. */
static bool reserve(struct xnnd_graph *graph, void *pointer, size_t size, uint32_t n, uint32_t *capacity,
		    uint32_t limit)
{
	void *items;

	if (!graph->status && n >= limit)
		graph->status = -E2BIG;
	if (graph->status || n < *capacity)
		return !graph->status;
	memcpy(&items, pointer, sizeof(items));
	items = reallocarray(items, n * 2 + 8, size);
	if (!items) {
		graph->status = -ENOMEM;
		return false;
	}
	memcpy(pointer, &items, sizeof(items));
	*capacity = n * 2 + 8;
	return true;
}

static void *keep(struct xnnd_graph *graph, const void *data, size_t count, size_t size)
{
	void *copy = xnnd_region_copy(&graph->region, data, count, size);

	if (!copy)
		graph->status = -ENOMEM;
	return copy;
}

uint32_t xnnd_graph_add_value(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	if (!reserve(graph, &graph->values, sizeof(void *), graph->n_values, &graph->value_capacity, XNND_MAX_VALUES))
		return XNND_NO_VALUE;

	struct xnnd_value *value = xnnd_region_alloc(&graph->region, 1, sizeof(*value));

	if (!value) {
		graph->status = -ENOMEM;
		return XNND_NO_VALUE;
	}
	value->dtype = dtype;
	value->shape.rank = shape ? shape->rank : XNND_RANK_UNKNOWN;
	for (int i = 0; shape && i < shape->rank && i < XNND_MAX_RANK; i++)
		value->shape.dims[i] = shape->dims[i];
	graph->values[graph->n_values] = value;
	return graph->n_values++;
}

void *xnnd_graph_alloc_tensor(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	if (graph->status)
		return NULL;
	if (!xnnd_shape_is_valid(shape)) {
		graph->status = -E2BIG;
		return NULL;
	}

	void *data = xnnd_region_alloc(&graph->region, xnnd_tensor_bytes(dtype, shape) + XNND_TENSOR_TAIL, 1);

	if (!data)
		graph->status = -ENOMEM;
	return data;
}

void xnnd_value_drop_data(struct xnnd_value *value)
{
	xnnd_blob_unref(value->blob);
	value->blob = NULL;
	value->data = NULL;
}

static uint64_t constant_key(struct xnnd_store *store, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			     const void *data)
{
	size_t bytes = xnnd_tensor_bytes(dtype, shape);
	uint64_t parts[2 + XNND_MAX_RANK] = { dtype };

	parts[1] = store ? xnnd_store_hash(store, data, bytes) : xnnd_hash_keyed(data, bytes, 0);
	memcpy(parts + 2, shape->dims, (size_t)shape->rank * sizeof(parts[0]));
	return xnnd_hash_keyed(parts, (2 + (size_t)shape->rank) * sizeof(parts[0]), 0);
}

uint64_t xnnd_constant_key(enum xnnd_dtype dtype, const struct xnnd_shape *shape, const void *data)
{
	return constant_key(NULL, dtype, shape, data);
}

uint32_t xnnd_graph_add_constant(struct xnnd_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
				 const void *data)
{
	if (!graph->status && (!xnnd_shape_is_valid(shape) || !xnnd_dtype_size(dtype)))
		graph->status = -E2BIG;
	if (graph->status)
		return XNND_NO_VALUE;

	size_t bytes = xnnd_tensor_bytes(dtype, shape);

	if (!bytes || (uintptr_t)data % xnnd_dtype_size(dtype)) {
		void *aligned = xnnd_graph_alloc_tensor(graph, dtype, shape);

		data = aligned && bytes ? memcpy(aligned, data, bytes) : aligned;
	}

	uint32_t id = xnnd_graph_add_value(graph, dtype, shape);

	if (id) {
		graph->values[id]->is_constant = true;
		graph->values[id]->data = data;
		graph->values[id]->origin = bytes < MIN_WEIGHT_BYTES ? XNND_FROM_SHAPES : XNND_FROM_WEIGHTS;
		graph->values[id]->key = constant_key(graph->store, dtype, shape, data);
	}
	return id;
}

const struct xnnd_node *xnnd_graph_add_node(struct xnnd_graph *graph, const struct xnnd_node *node)
{
	if (!reserve(graph, &graph->nodes, sizeof(void *), graph->n_nodes, &graph->node_capacity, XNND_MAX_NODES))
		return NULL;

	struct xnnd_node copy = *node;

	copy.index = graph->n_nodes;
	copy.inputs = keep(graph, node->inputs, node->n_inputs, sizeof(uint32_t));
	copy.outputs = keep(graph, node->outputs, node->n_outputs, sizeof(uint32_t));
	if (node->uses)
		copy.uses = keep(graph, node->uses, node->n_inputs, sizeof(uint8_t));

	struct xnnd_node *added = keep(graph, &copy, 1, sizeof(copy));

	if (graph->status)
		return NULL;
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (node->outputs[k] && node->outputs[k] < graph->n_values)
			graph->values[node->outputs[k]]->producer = added;
	return graph->nodes[graph->n_nodes++] = added;
}

static void append_id(struct xnnd_graph *graph, struct xnnd_id_list *list, uint32_t id)
{
	if (reserve(graph, &list->ids, sizeof(id), list->n, &list->capacity, XNND_MAX_VALUES))
		list->ids[list->n++] = id;
}

void xnnd_graph_add_input(struct xnnd_graph *graph, uint32_t value)
{
	append_id(graph, &graph->inputs, value);
}

void xnnd_graph_add_output(struct xnnd_graph *graph, uint32_t value)
{
	append_id(graph, &graph->outputs, value);
}

void xnnd_graph_add_state(struct xnnd_graph *graph, struct xnnd_graph_state state)
{
	if (reserve(graph, &graph->states, sizeof(state), graph->n_states, &graph->state_capacity, XNND_MAX_NODES))
		graph->states[graph->n_states++] = state;
}

bool xnnd_node_describe(const struct xnnd_graph *graph, const struct xnnd_node *node, uint32_t n_threads,
			struct xnnd_region *region, struct xnnd_call *call)
{
	uint32_t n_in = node->n_inputs, n_out = node->n_outputs;
	struct xnnd_tensor *types = xnnd_region_alloc(region, n_in + n_out, sizeof(*types));

	if (!types)
		return false;
	for (uint32_t i = 0; i < n_in + n_out; i++) {
		const struct xnnd_value *value = graph->values[i < n_in ? node->inputs[i] : node->outputs[i - n_in]];

		types[i] = (struct xnnd_tensor){ value->dtype, value->shape, value->data };
	}
	*call = (struct xnnd_call){ .params = node->params,
				    .in = types,
				    .out = types + n_in,
				    .n_in = n_in,
				    .n_out = n_out,
				    .n_threads = n_threads };
	return true;
}

uint64_t xnnd_call_flops(const struct xnnd_op *op, const struct xnnd_call *call)
{
	return op->flops ? op->flops(call) : xnnd_shape_count(&call->out[0].shape);
}
