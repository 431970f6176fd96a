/* graph.c: reads graphs. Editing tools often leave nodes out of order, so each is read after those that it needs. */
#include <stdio.h>

#include "lib/import/onnx/context.h"

struct onnx_pending {
	const OnnxPb__Node *node;
	struct onnx_pending *waiter; /* the node that needs this one */
	size_t index, n_ready;	     /* its place in the file; its inputs that have been looked at */
	bool started, done;
};

static void define_initializer(struct onnx_scope *scope, const OnnxPb__Tensor *dense, const OnnxPb__Sparse *sparse)
{
	struct onnx_symbol *symbol = dense ? onnx_scope_define(scope, onnx_or_empty(dense->name)) : NULL;

	if (symbol) {
		symbol->dense = dense;
		symbol->sparse = sparse;
	}
}

void onnx_read_initializers(struct onnx_scope *scope, const OnnxPb__Graph *graph)
{
	struct onnx_context *context = scope->context;

	if (!onnx_scope_init(scope, graph->n_inputs + graph->n_initializers + graph->n_nodes))
		return;
	for (size_t i = 0; onnx_ok(context) && i < graph->n_initializers; i++)
		define_initializer(scope, ONNX_UNPACK(context, tensor, graph->initializers[i]), NULL);
	for (size_t i = 0; onnx_ok(context) && i < graph->n_sparse_initializers; i++) {
		const OnnxPb__Sparse *sparse = ONNX_UNPACK(context, sparse, graph->sparse_initializers[i]);

		if (sparse)
			define_initializer(scope, ONNX_UNPACK(context, tensor, sparse->values), sparse);
	}
}

/* The next node that must be read before @pending, or NULL. */
static struct onnx_pending *next_needed(const struct onnx_scope *scope, struct onnx_pending *pending)
{
	while (pending->n_ready < pending->node->n_inputs) {
		const struct onnx_symbol *symbol = onnx_scope_find(scope, pending->node->inputs[pending->n_ready++]);

		if (symbol && symbol->producer && !symbol->producer->done)
			return symbol->producer;
	}
	return NULL;
}

static void read_labelled(struct onnx_scope *scope, const struct onnx_pending *pending)
{
	struct onnx_context *context = scope->context;
	const char *outer = context->label, *name = onnx_or_empty(pending->node->name);
	char label[200];

	snprintf(label, sizeof(label), "node %zu (%.50s%s%.100s)", pending->index,
		 onnx_or_empty(pending->node->op_type), *name ? " " : "", name);
	context->label = onnx_keep_text(context, label);
	onnx_read_node(scope, pending->node);
	context->label = outer;
}

static bool start(struct onnx_context *context, struct onnx_pending *pending)
{
	if (pending->started)
		return onnx_fail(context, -EBADMSG, "node %zu depends on its own result", pending->index);
	pending->started = true;
	return true;
}

void onnx_read_pending(struct onnx_scope *scope, struct onnx_pending *first)
{
	struct onnx_context *context = scope->context;

	if (first->done || !start(context, first))
		return;
	if (context->depth++ >= XNND_MAX_NESTING)
		onnx_fail(context, -ENOTSUP, "branches and functions nest deeper than the limit of %d",
			  XNND_MAX_NESTING);
	for (struct onnx_pending *pending = first; pending && onnx_ok(context);) {
		struct onnx_pending *needed = next_needed(scope, pending);

		if (!needed) {
			read_labelled(scope, pending);
			pending->done = true;
			pending = pending->waiter;
		} else if (start(context, needed)) {
			needed->waiter = pending;
			pending = needed;
		}
	}
	context->depth--;
}

void onnx_read_nodes(struct onnx_scope *scope, const ProtobufCBinaryData *nodes, size_t n_nodes)
{
	struct onnx_context *context = scope->context;

	if (n_nodes > XNND_MAX_NODES - context->n_nodes)
		onnx_fail(context, -ENOTSUP, "the model has more than %d nodes", XNND_MAX_NODES);
	else
		context->n_nodes += (uint32_t)n_nodes;

	struct onnx_pending *all = onnx_scratch(context, n_nodes, sizeof(*all));

	for (size_t i = 0; onnx_ok(context) && i < n_nodes; i++) {
		const OnnxPb__Node *node = ONNX_UNPACK(context, node, nodes[i]);

		all[i] = (struct onnx_pending){ .node = node, .index = i };
		for (size_t k = 0; node && k < node->n_outputs; k++) {
			struct onnx_symbol *symbol =
				*node->outputs[k] ? onnx_scope_define(scope, node->outputs[k]) : NULL;

			if (symbol)
				symbol->producer = &all[i];
		}
	}
	for (size_t i = 0; onnx_ok(context) && i < n_nodes; i++)
		onnx_read_pending(scope, &all[i]);
}

static void read_body_inputs(struct onnx_scope *scope, const OnnxPb__Graph *graph, const struct onnx_node *node)
{
	for (size_t i = 0; onnx_ok(scope->context) && i < graph->n_inputs; i++) {
		const char *name = onnx_or_empty(graph->inputs[i]->name);
		uint32_t position = scope->graph->inputs.n;
		struct onnx_symbol *symbol = onnx_scope_find(scope, name) ? NULL : onnx_scope_define(scope, name);

		if (!symbol) /* old files list initializers as inputs too */
			continue;
		symbol->value = xnnd_graph_add_value(scope->graph, XNND_DTYPE_NONE, NULL);
		if (position < node->n_operands)
			symbol->traits = node->operands[position];
		xnnd_graph_add_input(scope->graph, symbol->value);
	}
}

/* Notes what the file says of a result that a node of the body makes. A loop of no turns has nothing else to go by. */
static void declare_result(struct xnnd_value *value, const OnnxPb__Port *port)
{
	const OnnxPb__TensorType *declared = port->type ? port->type->tensor : NULL;

	if (!declared || !value->producer)
		return;
	value->dtype = onnx_type_of(declared->element)->dtype;
	if (!declared->shape || declared->shape->n_dims > XNND_MAX_RANK)
		return;
	value->shape.rank = (int)declared->shape->n_dims;
	for (int i = 0; i < value->shape.rank; i++)
		value->shape.dims[i] =
			declared->shape->dims[i]->has_length ? declared->shape->dims[i]->length : XNND_DIM_OPEN;
}

const struct onnx_capture *onnx_read_body(struct onnx_scope *outer, ProtobufCBinaryData bytes,
					  const struct onnx_node *node, struct onnx_body *body)
{
	struct onnx_context *context = outer->context;
	const OnnxPb__Graph *graph = ONNX_UNPACK(context, graph, bytes);
	struct onnx_scope scope = { .context = context,
				    .graph = graph ? xnnd_graph_new(context->program->graph) : NULL,
				    .outer = outer,
				    .opsets = outer->opsets,
				    .n_opsets = outer->n_opsets,
				    .arguments = outer->arguments };

	if (!scope.graph || !onnx_spend(context, 1 << 20))
		return NULL;

	uint8_t *kinds = onnx_keep(context, NULL, graph->n_outputs, 1);

	onnx_read_initializers(&scope, graph);
	read_body_inputs(&scope, graph, node);
	onnx_read_nodes(&scope, graph->nodes, graph->n_nodes);
	for (size_t k = 0; onnx_ok(context) && k < graph->n_outputs; k++) {
		const struct onnx_symbol *symbol = onnx_scope_resolve(&scope, onnx_or_empty(graph->outputs[k]->name));

		if (symbol)
			declare_result(scope.graph->values[symbol->value], graph->outputs[k]);
		xnnd_graph_add_output(scope.graph, symbol ? symbol->value : XNND_NO_VALUE);
		kinds[k] = (uint8_t)(symbol ? symbol->traits.kind : ONNX_PLAIN);
	}
	if (scope.graph->status)
		context->program->graph->status = scope.graph->status;
	*body = (struct onnx_body){ .graph = scope.graph, .kinds = kinds, .n_captures = scope.n_captures };
	return scope.captures;
}
