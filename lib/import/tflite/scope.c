/* scope.c: a subgraph's tensors, and the values that they stand for. */
#include "lib/import/tflite/scope.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_DEPTH 16
#define SCOPE_WORK 4096

enum {
	SUBGRAPH_TENSORS,
	SUBGRAPH_INPUTS,
	SUBGRAPH_OUTPUTS,
	SUBGRAPH_OPERATORS
};

int xnnd_tfl_malformed(struct tfl_model *model, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	xnnd_error_setv(model->err, -EBADMSG, format, args);
	va_end(args);
	return -EBADMSG;
}

int xnnd_tfl_spend(struct tfl_model *model, uint64_t work)
{
	if (work > model->budget)
		return xnnd_error_set(model->err, -ENOTSUP,
				      "the model unpacks to more than the limit for its file's size");
	model->budget -= work;
	return model->fb.failed ? -EBADMSG : 0;
}

void *xnnd_tfl_alloc(struct tfl_model *model, size_t count, size_t size)
{
	return xnnd_region_alloc(&model->program->graph->region, count, size);
}

int xnnd_tfl_scope_init(struct tfl_scope *scope, int64_t subgraph)
{
	struct tfl_model *model = scope->model;

	if (subgraph < 0 || subgraph >= model->subgraphs.n)
		return xnnd_tfl_malformed(model, "there is no subgraph %" PRId64, subgraph);
	if (scope->depth > MAX_DEPTH)
		return xnnd_error_set(model->err, -ENOTSUP, "subgraphs nest deeper than the limit of %d", MAX_DEPTH);

	struct xnnd_fb_table table = xnnd_fb_table_at(model->subgraphs, (uint64_t)subgraph);

	scope->subgraph = (uint32_t)subgraph;
	scope->tensors = xnnd_fb_vector(table, SUBGRAPH_TENSORS, XNND_FB_OFFSET);
	scope->inputs = xnnd_fb_vector(table, SUBGRAPH_INPUTS, sizeof(int32_t));
	scope->outputs = xnnd_fb_vector(table, SUBGRAPH_OUTPUTS, sizeof(int32_t));
	scope->operators = xnnd_fb_vector(table, SUBGRAPH_OPERATORS, XNND_FB_OFFSET);

	uint64_t n_slots = (uint64_t)scope->tensors.n + scope->inputs.n + scope->outputs.n;
	int rc = xnnd_tfl_spend(model, SCOPE_WORK + n_slots * sizeof(*scope->slots));

	if (!rc && !(scope->slots = calloc((size_t)scope->tensors.n + 1, sizeof(*scope->slots))))
		return -ENOMEM;
	return rc;
}

void xnnd_tfl_scope_fini(struct tfl_scope *scope)
{
	free(scope->slots);
	scope->slots = NULL;
}

int xnnd_tfl_slot(struct tfl_scope *scope, struct xnnd_fb_vector numbers, uint32_t index, struct tfl_slot **out)
{
	uint32_t number = xnnd_fb_u32_at(numbers, index);

	if (number >= scope->tensors.n) {
		xnnd_tfl_malformed(scope->model, "there is no tensor %d", (int32_t)number);
		return -EBADMSG;
	}

	struct tfl_slot *slot = *out = &scope->slots[number];

	if (slot->tensor)
		return 0;

	int rc = xnnd_tfl_read_tensor(scope, number, &slot->tensor);

	if (!rc && slot->tensor->is_variable)
		rc = xnnd_tfl_add_variable_tensor(scope, slot);
	return rc ? xnnd_error_prefix(scope->model->err, rc, "tensor %u", number) : 0;
}

int xnnd_tfl_get(struct tfl_scope *scope, struct tfl_slot *slot, uint32_t *value)
{
	const struct tfl_tensor *tensor = slot->tensor;
	struct xnnd_program *program = scope->model->program;

	if (tensor->is_resource)
		xnnd_program_refuse(program, "resource handles as data, or in a branch or a loop");
	else if (slot->variable)
		slot->value = xnnd_tfl_read_variable(scope, slot->variable);
	else if (!slot->value && tensor->data)
		slot->value =
			xnnd_graph_add_constant(scope->graph, tensor->dtype, &tensor->default_shape, tensor->data);
	if (!slot->value && program->unsupported.message[0])
		xnnd_tfl_define(scope, slot);
	*value = slot->value;
	if (scope->graph->status)
		return xnnd_graph_verify(scope->graph, scope->model->err);
	return slot->value
		       ? 0
		       : xnnd_tfl_malformed(scope->model, "tensor %td is read, but has no data and nothing makes it",
					    slot - scope->slots);
}

void xnnd_tfl_set(struct tfl_scope *scope, struct tfl_slot *slot, uint32_t value)
{
	slot->value = value;
	if (slot->variable && !slot->tensor->is_resource)
		xnnd_tfl_assign_variable(scope, slot->variable, value);
}

uint32_t xnnd_tfl_define(struct tfl_scope *scope, struct tfl_slot *slot)
{
	xnnd_tfl_set(scope, slot, xnnd_graph_add_value(scope->graph, slot->tensor->dtype, &slot->tensor->shape));
	return slot->value;
}

static int add_input(struct tfl_scope *scope, uint32_t index)
{
	struct tfl_slot *slot;
	int rc = xnnd_tfl_slot(scope, scope->inputs, index, &slot);

	if (rc)
		return rc;
	if (slot->value)
		return xnnd_tfl_malformed(scope->model, "input %u is listed twice", index);
	if (slot->tensor->is_resource)
		xnnd_program_refuse(scope->model->program, "resource handles as data, or in a branch or a loop");

	uint32_t value = xnnd_tfl_define(scope, slot);

	/* LiteRT gives an input without dimensions one element. */
	if (value && slot->tensor->shape.rank == XNND_RANK_UNKNOWN)
		scope->graph->values[value]->shape = slot->tensor->default_shape;
	xnnd_graph_add_input(scope->graph, value);
	return 0;
}

int xnnd_tfl_read_graph(struct tfl_scope *scope)
{
	int rc = 0;

	for (uint32_t i = 0; !rc && i < scope->inputs.n; i++)
		rc = add_input(scope, i);
	if (!rc)
		rc = xnnd_tfl_read_operators(scope);
	for (uint32_t k = 0; !rc && k < scope->outputs.n; k++) {
		struct tfl_slot *slot;
		uint32_t value;

		if (!(rc = xnnd_tfl_slot(scope, scope->outputs, k, &slot)) && !(rc = xnnd_tfl_get(scope, slot, &value)))
			xnnd_graph_add_output(scope->graph, value);
	}
	return rc;
}
