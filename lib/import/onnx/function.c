/* function.c: a model's local functions. Each call is replaced by the function's body as the file is read. */
#include <stdlib.h>
#include <string.h>

#include "lib/import/onnx/context.h"

static int compare_functions(const void *left, const void *right)
{
	const OnnxPb__Function *a = *(OnnxPb__Function *const *)left, *b = *(OnnxPb__Function *const *)right;
	int order = strcmp(onnx_or_empty(a->name), onnx_or_empty(b->name));

	if (!order)
		order = strcmp(onnx_or_empty(a->domain), onnx_or_empty(b->domain));
	return order ? order : strcmp(onnx_or_empty(a->overload), onnx_or_empty(b->overload));
}

void onnx_read_functions(struct onnx_context *context, const OnnxPb__Model *model)
{
	context->functions = onnx_scratch(context, model->n_functions, sizeof(void *));
	for (size_t i = 0; onnx_ok(context) && i < model->n_functions; i++)
		context->functions[i] = ONNX_UNPACK(context, function, model->functions[i]);
	if (!onnx_ok(context))
		return;
	context->n_functions = model->n_functions;
	qsort((void *)context->functions, context->n_functions, sizeof(void *), compare_functions);
}

const OnnxPb__Function *onnx_find_function(const struct onnx_context *context, const OnnxPb__Node *node)
{
	OnnxPb__Function wanted = { .name = node->op_type, .domain = node->domain, .overload = node->overload };
	const OnnxPb__Function *key = &wanted;
	OnnxPb__Function **found =
		(OnnxPb__Function **)bsearch((const void *)&key, (const void *)context->functions, context->n_functions,
					     sizeof(void *), compare_functions);

	return found ? *found : NULL;
}

static bool is_parameter(const OnnxPb__Function *function, const struct onnx_arguments *defaults, const char *name)
{
	for (size_t i = 0; i < function->n_parameters; i++)
		if (!strcmp(function->parameters[i], name))
			return true;
	return onnx_find_argument(defaults, name);
}

/* The caller's attributes, and behind them the function's defaults. */
static struct onnx_arguments bind_attributes(struct onnx_scope *scope, const OnnxPb__Function *function,
					     const struct onnx_arguments *given)
{
	struct onnx_arguments defaults = onnx_unpack_attributes(scope, function->defaults, function->n_defaults);
	struct onnx_arguments all = { onnx_scratch(scope->context, given->n + defaults.n, sizeof(void *)), 0 };

	if (!all.attributes || !onnx_spend(scope->context, 100ull * given->n * function->n_parameters))
		return all;
	for (size_t i = 0; i < given->n; i++) {
		if (!is_parameter(function, &defaults, given->attributes[i]->name))
			xnnd_program_refuse(scope->context->program, "%s's attribute %s", onnx_or_empty(function->name),
					    given->attributes[i]->name);
		all.attributes[all.n++] = given->attributes[i];
	}
	for (size_t i = 0; i < defaults.n; i++)
		all.attributes[all.n++] = defaults.attributes[i];
	return all;
}

static void bind(struct onnx_symbol *to, const struct onnx_symbol *from)
{
	if (to && from) {
		to->value = from->value;
		to->traits = from->traits;
	}
}

void onnx_call_function(struct onnx_scope *caller, const OnnxPb__Function *function, const OnnxPb__Node *node,
			const struct onnx_arguments *given)
{
	struct onnx_context *context = caller->context;
	struct onnx_scope scope = { .context = context,
				    .graph = caller->graph,
				    .opsets = function->n_opsets ? function->opsets : caller->opsets,
				    .n_opsets = function->n_opsets ? function->n_opsets : caller->n_opsets };
	struct onnx_arguments arguments = bind_attributes(&scope, function, given);

	scope.arguments = &arguments;
	if (node->n_inputs > function->n_inputs || node->n_outputs > function->n_outputs)
		onnx_fail(context, -EBADMSG, "it has more inputs or outputs than its function");
	if (!onnx_scope_init(&scope, function->n_inputs + function->n_nodes))
		return;
	for (size_t i = 0; onnx_ok(context) && i < function->n_inputs; i++) {
		struct onnx_symbol *parameter = onnx_scope_define(&scope, function->inputs[i]);

		if (i < node->n_inputs && *node->inputs[i])
			bind(parameter, onnx_scope_resolve(caller, node->inputs[i]));
	}
	onnx_read_nodes(&scope, function->nodes, function->n_nodes);
	for (size_t k = 0; onnx_ok(context) && k < node->n_outputs; k++)
		if (*node->outputs[k])
			bind(onnx_scope_find(caller, node->outputs[k]),
			     onnx_scope_resolve(&scope, function->outputs[k]));
}
