/* step.c: from an operator in the file, with its operands and options, to a node. */
#include <stdio.h>

#include "lib/import/tflite/scope.h"

#define CUSTOM_CODE 32
#define NO_TENSOR (-1)
#define NODE_WORK 1024
#define OPERAND_WORK 64

enum {
	CODE_OLD_NUMBER,
	CODE_CUSTOM_NAME,
	CODE_NUMBER = 3
};
enum {
	OPERATOR_CODE,
	OPERATOR_INPUTS,
	OPERATOR_OUTPUTS,
	OPERATOR_OPTIONS_TYPE,
	OPERATOR_OPTIONS,
	OPERATOR_CUSTOM_OPTIONS,
	OPERATOR_INTERMEDIATES = 8,
	OPERATOR_CUSTOM_OFFSET,
	OPERATOR_CUSTOM_SIZE,
	OPERATOR_OPTIONS2_TYPE,
	OPERATOR_OPTIONS2,
};

static const struct tfl_tensor no_tensor;

static bool has_bit(uint64_t bits, uint32_t i)
{
	return i < 64 && bits & TFL_BIT(i);
}

static int read_name(struct tfl_model *model, struct xnnd_fb_table table, char *name, size_t size)
{
	uint32_t index = xnnd_fb_u32(table, OPERATOR_CODE, 0);

	if (index >= model->codes.n)
		return xnnd_tfl_malformed(model, "there is no operator code %u", index);

	struct xnnd_fb_table code = xnnd_fb_table_at(model->codes, index);
	int32_t old = (int32_t)xnnd_fb_i8(code, CODE_OLD_NUMBER, 0), number = xnnd_fb_i32(code, CODE_NUMBER, 0);

	number = XNND_MAX(old, number);
	if (number == CUSTOM_CODE)
		snprintf(name, size, "CUSTOM:%.100s", xnnd_fb_text(code, CODE_CUSTOM_NAME));
	else if (xnnd_tfl_builtin_name(number))
		snprintf(name, size, "%s", xnnd_tfl_builtin_name(number));
	else
		snprintf(name, size, "BUILTIN_%d", number);
	return 0;
}

static void read_option(struct tfl_model *model, struct tfl_step *step, unsigned field, const struct tfl_option *option)
{
	const char *name = step->node->op->name;
	char *to = (char *)&step->node->options + option->offset;
	int32_t value;

	if (option->kind == TFL_OPTION_UNKNOWN && xnnd_fb_field(step->options, field, 1))
		xnnd_program_refuse(model->program, "%s with option number %u", name, field);
	if (option->kind == TFL_OPTION_UNKNOWN || option->kind == TFL_OPTION_IMPLIED)
		return;
	if (option->kind == TFL_OPTION_LIST) {
		struct xnnd_fb_vector list = xnnd_fb_vector(step->options, field, sizeof(int32_t));

		step->node->options.list = (struct tfl_list){ list.data, list.n };
		return;
	}
	if (option->kind == TFL_OPTION_INT || option->kind == TFL_OPTION_FLOAT)
		value = xnnd_fb_i32(step->options, field, option->fallback);
	else
		value = xnnd_fb_u8(step->options, field, (uint8_t)option->fallback);
	if (option->kind == TFL_OPTION_ENUM && value > option->most)
		xnnd_program_refuse(model->program, "%s with %s %d", name, option->name, value);
	else if (option->kind != TFL_OPTION_ENUM || option->most)
		memcpy(to, &value, sizeof(value));
}

static void read_options(struct tfl_model *model, struct xnnd_fb_table table, struct tfl_step *step)
{
	static const struct tfl_option unknown;
	const struct tfl_layout *layout = step->node->op->layout;
	unsigned type = xnnd_fb_u8(table, OPERATOR_OPTIONS_TYPE, 0),
		 second = xnnd_fb_u8(table, OPERATOR_OPTIONS2_TYPE, 0);

	step->options = xnnd_fb_table_from(&model->fb, 0);
	if (type || second)
		step->options = xnnd_fb_table(table, second ? OPERATOR_OPTIONS2 : OPERATOR_OPTIONS);
	if (second)
		type = TFL_SECOND_UNION + second;

	unsigned n_fields = XNND_MIN(step->options.vtable_size / 2u, 8 * TFL_MAX_OPTIONS);
	unsigned n_known = layout && (!type || type == layout->type) ? TFL_MAX_OPTIONS : 0;

	for (unsigned field = 0; field < XNND_MAX(n_fields, n_known); field++)
		read_option(model, step, field, field < n_known ? &layout->fields[field] : &unknown);
}

static int read_custom_options(struct tfl_model *model, struct xnnd_fb_table table, struct tfl_step *step)
{
	struct xnnd_fb_vector inside = xnnd_fb_vector(table, OPERATOR_CUSTOM_OPTIONS, 1);
	struct xnnd_reader r = xnnd_reader_of(model->file.data, model->file.size);
	uint64_t offset = xnnd_fb_u64(table, OPERATOR_CUSTOM_OFFSET, 0),
		 size = xnnd_fb_u64(table, OPERATOR_CUSTOM_SIZE, 0);

	step->custom_options = (struct xnnd_bytes){ inside.data, inside.n };
	if (offset <= 1)
		return 0;
	xnnd_reader_seek(&r, offset);
	step->custom_options = (struct xnnd_bytes){ xnnd_reader_take(&r, size), (size_t)size };
	return r.failed ? xnnd_tfl_malformed(model, "its options lie past the end of the file") : 0;
}

/* Makes @n slots, and the node's list of their tensors with @n_spare more entries. */
static int read_operands(struct tfl_scope *scope, struct xnnd_fb_vector numbers, uint32_t n, uint32_t n_spare,
			 struct tfl_slot ***slots, const struct tfl_tensor ***tensors)
{
	struct tfl_slot *absent = xnnd_tfl_alloc(scope->model, 1, sizeof(*absent));
	int rc = xnnd_tfl_spend(scope->model, (uint64_t)n * OPERAND_WORK);

	if (rc)
		return rc;
	*slots = xnnd_tfl_alloc(scope->model, (size_t)n + n_spare, sizeof(void *));
	*tensors = xnnd_tfl_alloc(scope->model, (size_t)n + n_spare, sizeof(void *));
	if (!absent || !*slots || !*tensors)
		return -ENOMEM;
	absent->tensor = &no_tensor;
	for (uint32_t i = 0; i < n; i++) {
		(*slots)[i] = absent;
		if (i < numbers.n && xnnd_fb_i32_at(numbers, i) != NO_TENSOR &&
		    (rc = xnnd_tfl_slot(scope, numbers, i, &(*slots)[i])))
			return rc;
		(*tensors)[i] = (*slots)[i]->tensor;
	}
	return 0;
}

static int check_operands(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_node *node = step->node;
	const struct tfl_operator *op = node->op;
	bool is_complex = false;

	if (op->max_inputs != TFL_ANY && node->n_inputs > op->max_inputs)
		return xnnd_tfl_malformed(scope->model, "%u inputs are too many", node->n_inputs);
	if (op->n_outputs != TFL_ANY && node->n_outputs != XNND_MAX(op->n_outputs, 1))
		return xnnd_tfl_malformed(scope->model, "it cannot have %u outputs", node->n_outputs);
	for (uint32_t i = 0; i < XNND_MAX(node->n_inputs, op->min_inputs); i++) {
		bool is_needed = i < op->min_inputs || op->max_inputs == TFL_ANY;

		if (i >= node->n_inputs || (is_needed && node->inputs[i] == &no_tensor))
			return xnnd_tfl_malformed(scope->model, "input %u is missing", i);
		if (has_bit(op->states, i) && !node->inputs[i]->is_variable)
			return xnnd_tfl_malformed(scope->model, "input %u must be a variable tensor", i);
		is_complex |= node->inputs[i]->is_complex;
		step->uses[i] = has_bit(op->steers, i)	   ? XNND_USE_STEERS
				: has_bit(op->decides, i)  ? XNND_USE_DECIDES
				: has_bit(op->by_shape, i) ? XNND_USE_SHAPE
							   : XNND_USE_DATA;
	}
	for (uint32_t k = 0; k < node->n_outputs; k++) {
		if (node->outputs[k] == &no_tensor)
			return xnnd_tfl_malformed(scope->model, "output %u is missing", k);
		is_complex |= node->outputs[k]->is_complex;
	}
	if (is_complex && !op->takes_complex && op->treatment != TFL_MOVES)
		xnnd_program_refuse(scope->model->program, "%s on complex numbers", op->name);
	return 0;
}

static int skip(struct tfl_scope *scope, struct tfl_step *step)
{
	for (uint32_t k = 0; k < step->node->n_outputs; k++)
		xnnd_tfl_define(scope, step->outputs[k]);
	return 0;
}

int xnnd_tfl_refuse(struct tfl_scope *scope, struct tfl_step *step, const char *what)
{
	xnnd_program_refuse(scope->model->program, "%s %s", step->node->op->name, what);
	return skip(scope, step);
}

int xnnd_tfl_add_linked_node(struct tfl_scope *scope, struct tfl_step *step, const struct xnnd_node *const *links,
			     uint32_t n_links)
{
	struct tfl_node *node = step->node;
	uint32_t n_in = node->n_inputs;
	int rc = 0;

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		if (has_bit(node->op->states, i)) {
			step->outputs[node->n_outputs] = step->inputs[i];
			node->outputs[node->n_outputs++] = node->inputs[i];
		}
	}
	for (uint32_t i = 0; i < n_links; i++)
		n_in += links[i]->n_inputs;

	uint32_t *ids = xnnd_tfl_alloc(scope->model, (size_t)n_in + node->n_outputs, sizeof(*ids));
	uint8_t *uses = xnnd_tfl_alloc(scope->model, n_in, sizeof(*uses));

	if (!ids || !uses)
		return -ENOMEM;
	memcpy(uses, step->uses, node->n_inputs);
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (node->inputs[i] != &no_tensor && (rc = xnnd_tfl_get(scope, step->inputs[i], &ids[i])))
			return rc;
	for (uint32_t i = 0, at = node->n_inputs; i < n_links; at += links[i++]->n_inputs) {
		memcpy(ids + at, links[i]->inputs, links[i]->n_inputs * sizeof(*ids));
		memcpy(uses + at, links[i]->uses, links[i]->n_inputs);
	}
	for (uint32_t k = 0; k < node->n_outputs; k++)
		ids[n_in + k] = xnnd_tfl_define(scope, step->outputs[k]);
	xnnd_graph_add_node(scope->graph, &(struct xnnd_node){ &xnnd_tfl_op, node, ids, ids + n_in, n_in,
							       node->n_outputs, .uses = uses, .label = step->label });
	return 0;
}

int xnnd_tfl_add_node(struct tfl_scope *scope, struct tfl_step *step)
{
	return xnnd_tfl_add_linked_node(scope, step, NULL, 0);
}

static int read_step(struct tfl_scope *scope, struct xnnd_fb_table table, const char *name, struct tfl_step *step)
{
	struct tfl_model *model = scope->model;
	struct xnnd_fb_vector inputs = xnnd_fb_vector(table, OPERATOR_INPUTS, sizeof(int32_t));
	struct xnnd_fb_vector outputs = xnnd_fb_vector(table, OPERATOR_OUTPUTS, sizeof(int32_t));
	struct tfl_node *node = step->node;
	const struct tfl_operator *op = node->op = xnnd_tfl_find_operator(name);
	uint32_t n_states = op ? (uint32_t)__builtin_popcountll(op->states) : 0;
	int rc;

	node->n_inputs = op && op->max_inputs != TFL_ANY ? XNND_MAX(inputs.n, op->max_inputs) : inputs.n;
	node->n_outputs = outputs.n;
	if ((rc = read_operands(scope, inputs, node->n_inputs, 0, &step->inputs, &node->inputs)) ||
	    (rc = read_operands(scope, outputs, node->n_outputs, n_states, &step->outputs, &node->outputs)))
		return rc;
	if (!op) {
		xnnd_program_refuse(model->program, "operator %s", name);
		return skip(scope, step);
	}
	if (!(step->uses = xnnd_tfl_alloc(model, node->n_inputs, sizeof(*step->uses))))
		return -ENOMEM;
	read_options(model, table, step);
	step->intermediates = xnnd_fb_vector(table, OPERATOR_INTERMEDIATES, sizeof(int32_t));
	if ((rc = read_custom_options(model, table, step)) || (rc = check_operands(scope, step)))
		return rc;
	return op->import ? op->import(scope, step) : xnnd_tfl_add_node(scope, step);
}

static int read_operator(struct tfl_scope *scope, uint32_t index)
{
	struct tfl_model *model = scope->model;
	struct xnnd_region *region = &model->program->graph->region;
	struct xnnd_fb_table table = xnnd_fb_table_at(scope->operators, index);
	struct tfl_step step = { .node = xnnd_tfl_alloc(model, 1, sizeof(*step.node)) };
	char name[128];
	int rc;

	if ((rc = xnnd_tfl_spend(model, NODE_WORK)) || (rc = read_name(model, table, name, sizeof(name))))
		return xnnd_error_prefix(model->err, rc, "node %u", index);
	if (scope->depth)
		step.label = xnnd_region_printf(region, "node %u (%s) of subgraph %u", index, name, scope->subgraph);
	else
		step.label = xnnd_region_printf(region, "node %u (%s)", index, name);
	if (!step.node || !step.label)
		return -ENOMEM;
	xnnd_program_count(model->program, name);
	if ((rc = read_step(scope, table, name, &step)))
		return xnnd_error_prefix(model->err, rc, "%s", step.label);
	return scope->graph->status ? xnnd_graph_verify(scope->graph, model->err) : 0;
}

int xnnd_tfl_read_operators(struct tfl_scope *scope)
{
	int rc = 0;

	for (uint32_t i = 0; !rc && i < scope->operators.n; i++)
		rc = read_operator(scope, i);
	return rc;
}
