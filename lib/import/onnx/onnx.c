/* onnx.c: the ONNX importer's entry: the model, and the ports of its main graph. */
#include "lib/import/onnx/onnx.h"

#include "lib/import/onnx/context.h"

#define TAG_IR_VERSION 0x08
#define TAG_PRODUCER 0x12

/* Protobuf writers put fields in the order of their numbers. */
static bool detect(struct xnnd_bytes file)
{
	return file.size && (file.data[0] == TAG_IR_VERSION || file.data[0] == TAG_PRODUCER);
}

static uint32_t add_port_value(struct onnx_scope *scope, const OnnxPb__Port *port, const char *role)
{
	const OnnxPb__TensorType *declared = port->type ? port->type->tensor : NULL;
	const struct onnx_type *type = onnx_type_of(declared ? declared->element : 0);
	struct xnnd_program *program = scope->context->program;
	struct xnnd_shape shape = { .rank = XNND_RANK_UNKNOWN };

	if (declared && declared->element && (!type->dtype || type->kind != ONNX_PLAIN))
		xnnd_program_refuse(program, "an %s of %s", role, type->name);
	if (declared && declared->shape && declared->shape->n_dims > XNND_MAX_RANK)
		xnnd_program_refuse(program, "tensors of more than %d axes", XNND_MAX_RANK);
	else if (declared && declared->shape)
		shape.rank = (int)declared->shape->n_dims;
	for (int i = 0; declared && i < shape.rank; i++) {
		const OnnxPb__Dimension *dim = declared->shape->dims[i];

		shape.dims[i] = dim->has_length && dim->length >= 0 ? dim->length : XNND_DIM_OPEN;
	}
	return xnnd_graph_add_value(scope->graph, type->dtype, &shape);
}

static void read_inputs(struct onnx_scope *scope, const OnnxPb__Graph *graph)
{
	struct onnx_context *context = scope->context;
	struct xnnd_program *program = context->program;

	program->inputs = onnx_keep(context, NULL, graph->n_inputs, sizeof(*program->inputs));
	for (size_t i = 0; onnx_ok(context) && i < graph->n_inputs; i++) {
		const OnnxPb__Port *port = graph->inputs[i];
		const char *name = onnx_or_empty(port->name);
		struct onnx_symbol *symbol = onnx_scope_find(scope, name);

		if (symbol && symbol->dense) /* old files list their weights as inputs too */
			continue;
		symbol = onnx_scope_define(scope, name);
		if (!symbol)
			return;
		if (!port->type || !port->type->tensor || !port->type->tensor->element)
			xnnd_program_refuse(program, "an input that is not a tensor");
		symbol->value = add_port_value(scope, port, "input");
		program->inputs[scope->graph->inputs.n].name = onnx_keep_text(context, name);
		xnnd_graph_add_input(scope->graph, symbol->value);
	}
}

/* Each output gets a value of its own, which has the declared type and shape. */
static void read_outputs(struct onnx_scope *scope, const OnnxPb__Graph *graph)
{
	struct onnx_context *context = scope->context;
	struct xnnd_program *program = context->program;

	program->outputs = onnx_keep(context, NULL, graph->n_outputs, sizeof(*program->outputs));
	for (size_t k = 0; onnx_ok(context) && k < graph->n_outputs; k++) {
		const OnnxPb__Port *port = graph->outputs[k];
		const struct onnx_symbol *symbol = onnx_scope_resolve(scope, onnx_or_empty(port->name));
		uint32_t value = add_port_value(scope, port, "output");

		if (!symbol)
			return;
		if (symbol->traits.kind != ONNX_PLAIN)
			xnnd_program_refuse(program, "an output of %s", onnx_kind_name(symbol->traits.kind));
		program->outputs[k].name = onnx_keep_text(context, port->name);
		xnnd_graph_add_node(scope->graph, &(struct xnnd_node){ .op = &xnnd_op_alias,
								       .inputs = &symbol->value,
								       .outputs = &value,
								       .n_inputs = 1,
								       .n_outputs = 1 });
		xnnd_graph_add_output(scope->graph, value);
	}
}

static void read_model(struct onnx_context *context, const OnnxPb__Model *model)
{
	const OnnxPb__Graph *graph = ONNX_UNPACK(context, graph, model->graph);
	struct onnx_scope scope = { .context = context,
				    .graph = context->program->graph,
				    .opsets = model->opsets,
				    .n_opsets = model->n_opsets };

	if (!graph)
		return;
	if (!graph->n_outputs || !model->n_opsets)
		onnx_fail(context, -EBADMSG, "the ONNX file has no %s; it may be cut short",
			  graph->n_outputs ? "opset" : "graph with outputs");
	onnx_read_metadata(context, model);
	onnx_read_functions(context, model);
	onnx_read_initializers(&scope, graph);
	read_inputs(&scope, graph);
	onnx_read_nodes(&scope, graph->nodes, graph->n_nodes);
	read_outputs(&scope, graph);
}

static int import_model(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err)
{
	struct onnx_context context = { .import = import, .program = program, .err = err };

	if (import->method)
		return xnnd_error_set(err, -EINVAL, "an ONNX model has no methods, so none named '%s'", import->method);

	const OnnxPb__Model *model = onnx_unpack(&context, &onnx_pb__model__descriptor, import->file);

	if (model)
		read_model(&context, model);
	xnnd_region_fini(&context.scratch);
	return context.status;
}

const struct xnnd_importer xnnd_importer_onnx = {
	.format = "onnx",
	.detect = detect,
	.import = import_model,
	.list_operators = onnx_list_operators,
};
