/* pte.c: chooses a program's method, and makes its inputs and outputs. */
#include "lib/import/pte/pte.h"

#include <ctype.h>
#include <stdio.h>

#include "lib/import/pte/aten.h"
#include "lib/import/pte/instructions.h"
#include "lib/import/pte/xnn.h"

static bool detect(struct xnnd_bytes file)
{
	return file.size >= 8 && xnnd_fb_is(file.data, file.size, "ET") && isdigit(file.data[6]) &&
	       isdigit(file.data[7]);
}

static struct xnnd_fb_table find_method(struct xnnd_pte *pte)
{
	struct xnnd_fb_vector methods = xnnd_fb_vector(pte->root, PTE_PROGRAM_METHODS, XNND_FB_OFFSET);
	const char *wanted = pte->import->method ? pte->import->method : "forward";
	char names[1024] = "";

	if (!methods.n)
		xnnd_pte_corrupt(pte, "it has no method");
	for (uint32_t i = 0; i < methods.n && xnnd_pte_spend(pte, 1); i++) {
		struct xnnd_fb_table method = xnnd_fb_table_at(methods, i);
		const char *name = xnnd_fb_string(method, PTE_METHOD_NAME);
		size_t used = strlen(names);

		if (name && (strcmp(name, wanted) == 0 || (methods.n == 1 && !pte->import->method))) {
			pte->program->method = name;
			return method;
		}
		snprintf(names + used, sizeof(names) - used, "%s%.100s", i ? ", " : "", name ? name : "?");
	}
	xnnd_pte_fail(pte, -EINVAL, "the program has no method \"%.100s\"; set \"method\" to one of: %s", wanted,
		      names);
	return (struct xnnd_fb_table){ .fb = pte->root.fb };
}

static bool is_port(struct xnnd_pte *pte, const struct xnnd_pte_slot *slot)
{
	if (slot->kind == PTE_TENSOR || slot->kind == PTE_NULL || xnnd_pte_is_number(slot->kind))
		return true;
	xnnd_program_refuse(pte->program, "inputs and outputs that are strings or lists");
	return false;
}

/* (input, the example that it was exported with) */
static void expand_guard(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			 uint32_t *out XNND_UNUSED)
{
	double given = xnnd_build_read_double(b, in[0]), example = xnnd_build_read_double(b, in[1]);

	if (given != example)
		xnnd_build_fail(b, -EINVAL, "it is %g, but the export fixed it at %g", given, example);
}

static const struct xnnd_op op_guard = {
	.name = "guard",
	.min_inputs = 2,
	.max_inputs = 2,
	.flags = XNND_OP_HAS_EFFECT,
	.expand = expand_guard,
};

static void label_input(struct xnnd_pte *pte, uint32_t index)
{
	pte->label = xnnd_region_printf(&pte->program->graph->region, "input %u", index);
}

/* torch.export folds a plain number into the graph, so any other value of it would give a wrong answer. */
static void guard_number(struct xnnd_pte_values *values, struct xnnd_pte_slot *slot, uint32_t input)
{
	static const uint8_t uses[] = { XNND_USE_STEERS, XNND_USE_STEERS };
	uint32_t in[] = { input, xnnd_pte_literal(values, slot) };
	struct xnnd_node node = {
		.op = &op_guard, .inputs = in, .n_inputs = 2, .uses = uses, .label = values->pte->label
	};

	xnnd_graph_add_node(values->pte->program->graph, &node);
}

/* Returns a value for each of @list. */
static uint32_t *declare_inputs(struct xnnd_pte_values *values, struct xnnd_fb_vector list)
{
	struct xnnd_pte *pte = values->pte;
	uint32_t *inputs = xnnd_pte_scratch(pte, list.n, sizeof(*inputs));

	for (uint32_t i = 0; inputs && i < list.n; i++) {
		struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(list, i));

		if (!is_port(pte, slot) || !xnnd_pte_ok(pte))
			continue;
		label_input(pte, i);

		struct xnnd_pte_type type = xnnd_pte_slot_type(values, slot);

		inputs[i] = xnnd_pte_declare(pte, &type);
		xnnd_pte_write(slot, xnnd_pte_check_bounds(pte, inputs[i], &type));
	}
	pte->label = NULL;
	return inputs;
}

/* A null is a symbolic integer if something reads it, and otherwise an argument that was None. */
static void add_inputs(struct xnnd_pte_values *values, struct xnnd_fb_vector list, const uint32_t *inputs)
{
	struct xnnd_graph *graph = values->pte->program->graph;

	for (uint32_t i = 0; i < list.n && xnnd_pte_ok(values->pte); i++) {
		struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(list, i));

		if (!inputs[i] || (slot->kind == PTE_NULL && !slot->was_read))
			continue;
		label_input(values->pte, graph->inputs.n);
		if (xnnd_pte_is_number(slot->kind) && !slot->was_read)
			guard_number(values, slot, inputs[i]);
		xnnd_graph_add_input(graph, inputs[i]);
	}
}

static void add_outputs(struct xnnd_pte_values *values, struct xnnd_fb_vector list)
{
	for (uint32_t i = 0; i < list.n && xnnd_pte_spend(values->pte, 1); i++) {
		struct xnnd_pte_slot *slot = xnnd_pte_slot(values, xnnd_fb_i32_at(list, i));

		if (is_port(values->pte, slot) && (slot->kind != PTE_NULL || slot->value))
			xnnd_graph_add_output(values->pte->program->graph, xnnd_pte_read(values, slot));
	}
}

static void import_method(struct xnnd_pte *pte, struct xnnd_fb_table method)
{
	struct xnnd_fb_vector list = xnnd_fb_vector(method, PTE_METHOD_INPUTS, sizeof(int32_t));
	struct xnnd_program *program = pte->program;
	struct xnnd_pte_values values;

	xnnd_pte_values_init(&values, pte, method);

	const uint32_t *inputs = declare_inputs(&values, list);

	if (!inputs)
		return;
	xnnd_pte_import_instructions(&values, method);
	add_outputs(&values, xnnd_fb_vector(method, PTE_METHOD_OUTPUTS, sizeof(int32_t)));
	xnnd_pte_values_save_buffers(&values);
	add_inputs(&values, list, inputs);
	program->inputs = xnnd_pte_keep(pte, program->graph->inputs.n, sizeof(*program->inputs));
	program->outputs = xnnd_pte_keep(pte, program->graph->outputs.n, sizeof(*program->outputs));
}

static int import_program(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err)
{
	struct xnnd_pte pte;

	xnnd_pte_init(&pte, import, program, err);
	if (xnnd_pte_ok(&pte))
		import_method(&pte, find_method(&pte));
	return xnnd_pte_finish(&pte);
}

static void list_operators(void (*visit)(const char *name, void *context), void *context)
{
	for (const struct xnnd_aten_op *const *family = xnnd_aten_families; *family; family++)
		for (const struct xnnd_aten_op *op = *family; op->name; op++)
			visit(op->name, context);
	for (const struct xnnd_aten_op *op = xnnd_aten_complex; op->name; op++)
		if (!xnnd_aten_find(op->name, false))
			visit(op->name, context);
	for (unsigned number = 1; xnnd_xnn_kind(number); number++)
		visit(xnnd_xnn_kind(number)->name, context);
}

const struct xnnd_importer xnnd_importer_pte = {
	.format = "pte",
	.detect = detect,
	.import = import_program,
	.list_operators = list_operators,
};
