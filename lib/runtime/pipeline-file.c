/* pipeline-file.c: joins a stage that is a file to those before it. */
#include <string.h>

#include "lib/runtime/pipeline-private.h"

/* The built-in stage after the file at @index, if it gives that file the input @port. Otherwise NULL. */
static const struct xnnd_pipeline_op *find_supplier(const struct xnnd_assembler *a, size_t index,
						    const struct xnnd_port *port)
{
	const struct xnnd_pipeline_op *op = index + 1 < a->options->n_stages ? a->options->stages[index + 1].op : NULL;

	for (size_t i = 0; op && op->supplied && op->supplied[i]; i++)
		if (port->role == XNND_ROLE_FREE && strcmp(op->supplied[i], port->name) == 0)
			return op;
	return NULL;
}

int xnnd_assembler_find_chained_input(const struct xnnd_assembler *a, size_t index)
{
	const struct xnnd_model *model = a->models[index];
	const char *name = a->options->stages[index].input;
	int position = name ? xnnd_model_find_input(model, name, a->err) : model->info.audio_input;

	if (name && position < 0)
		return -EINVAL;
	for (uint32_t i = 0; position < 0 && i < model->info.n_inputs; i++)
		if (model->inputs[i].role == XNND_ROLE_FREE && !find_supplier(a, index, &model->inputs[i]))
			position = (int)i;
	if (position < 0 || model->inputs[position].role != XNND_ROLE_FREE)
		return xnnd_error_set(a->err, -EINVAL, "it has no free input for the result of the stage before");
	return position;
}

/* The ports of a file's body, as they are being listed. */
struct call {
	const struct xnnd_model *model;
	uint32_t *inputs, *outputs; /* the model's positions */
	uint32_t n_inputs, n_outputs;
	uint32_t n_states, n_chained;
	struct xnnd_wire *wires; /* of the inputs */
};

static void list_states(struct call *call)
{
	for (uint32_t i = 0; i < call->model->info.n_inputs; i++) {
		if (call->model->fed_by[i] < 0)
			continue;
		call->inputs[call->n_inputs++] = i;
		call->outputs[call->n_outputs++] = (uint32_t)call->model->fed_by[i];
		call->n_states++;
	}
}

static void chain(struct xnnd_assembler *a, struct call *call, uint32_t result, uint32_t position)
{
	struct xnnd_pipeline_node params = {
		.from = &a->results[result],
		.model = call->model,
		.to = &call->model->inputs[position],
	};

	call->wires[call->n_inputs] = xnnd_assembler_add_step(a, &xnnd_op_pipeline_fit, params, a->wires[result]);
	call->inputs[call->n_inputs++] = position;
	call->n_chained++;
}

static bool is_listed(const uint32_t *positions, uint32_t count, uint32_t position)
{
	for (uint32_t i = 0; i < count; i++)
		if (positions[i] == position)
			return true;
	return false;
}

/* Free inputs take the results of their own name. Of the rest, the one at @position takes the first result. */
static void list_chained(struct xnnd_assembler *a, struct call *call, uint32_t position, bool is_chosen)
{
	const struct xnnd_port *ports = call->model->inputs;
	uint32_t first = 0;

	for (uint32_t k = 0; !is_chosen && k < a->n_results; k++)
		if (strcmp(a->results[k].name, ports[position].name) == 0)
			first = k;
	chain(a, call, first, position);
	for (uint32_t i = 0; i < call->model->info.n_inputs; i++)
		for (uint32_t k = 0; i != position && ports[i].role == XNND_ROLE_FREE && k < a->n_results; k++)
			if (k != first && strcmp(a->results[k].name, ports[i].name) == 0 &&
			    !is_listed(call->inputs, call->n_inputs, i))
				chain(a, call, k, i);
}

static void list_supplied(struct xnnd_assembler *a, struct call *call, size_t index)
{
	for (uint32_t i = 0; i < call->model->info.n_inputs; i++) {
		const struct xnnd_port *port = &call->model->inputs[i];
		struct xnnd_pipeline_node params = { .op = find_supplier(a, index, port), .to = port };

		if (!params.op || is_listed(call->inputs, call->n_inputs, i))
			continue;
		call->wires[call->n_inputs] =
			xnnd_assembler_add_step(a, &xnnd_op_pipeline_supply, params, call->wires[call->n_states]);
		call->inputs[call->n_inputs++] = i;
	}
}

static bool are_alike(const struct xnnd_port *x, const struct xnnd_port *y)
{
	const struct xnnd_tensor *start = &x->value;

	if (x->role != y->role || x->dtype != y->dtype || x->scale != y->scale || x->zero_point != y->zero_point ||
	    !xnnd_shape_equal(&x->shape, &y->shape) || !xnnd_shape_equal(&start->shape, &y->value.shape))
		return false;
	return !start->data || memcmp(start->data, y->value.data, xnnd_tensor_bytes(start->dtype, &start->shape)) == 0;
}

/* Controls, and free inputs that nothing feeds, become inputs of the pipeline. Stages share those of one name. */
static int list_others(struct xnnd_assembler *a, struct call *call)
{
	for (uint32_t i = 0; i < call->model->info.n_inputs; i++) {
		const struct xnnd_port *port = &call->model->inputs[i];
		uint32_t known = 0;

		if (port->role == XNND_ROLE_CONSTANT || is_listed(call->inputs, call->n_inputs, i))
			continue;
		while (known < a->n_inputs && strcmp(a->inputs[known].name, port->name) != 0)
			known++;
		if (known == a->n_inputs)
			xnnd_assembler_add_input(a, port, -1);
		else if (known == 0 || !are_alike(&a->inputs[known], port))
			return xnnd_error_set(
				a->err, -EINVAL,
				"an earlier stage has another input called \"%s\"; list one of them in \"constants\"",
				port->name);
		a->inputs[known].steers |= port->steers;
		call->wires[call->n_inputs] = a->input_wires[known];
		call->inputs[call->n_inputs++] = i;
	}
	return 0;
}

static int list_outputs(struct xnnd_assembler *a, struct call *call, const char *only)
{
	const struct xnnd_model *model = call->model;
	int first = only ? xnnd_model_find_output(model, only, a->err) : model->info.audio_output;

	if (only && first < 0)
		return -EINVAL;
	if (first >= 0)
		call->outputs[call->n_outputs++] = (uint32_t)first;
	for (uint32_t k = 0; !only && k < model->info.n_outputs; k++)
		if (model->outputs[k].role == XNND_ROLE_FREE && (int)k != first)
			call->outputs[call->n_outputs++] = k;
	if (call->n_outputs == call->n_states)
		return xnnd_error_set(a->err, -EINVAL, "it has no output that is not state");
	return 0;
}

/* A graph around the file's own, whose ports are in the order that a loop over blocks wants. */
static const struct xnnd_graph *make_body(struct xnnd_assembler *a, const struct call *call,
					  struct xnnd_pipeline_node params)
{
	struct xnnd_graph *body = xnnd_graph_new(a->program.graph);
	struct xnnd_pipeline_node *kept = xnnd_assembler_alloc(a, 1, sizeof(*kept));

	if (!body || !kept)
		return NULL;
	*kept = params;
	kept->label = a->label;
	for (uint32_t i = 0; i < call->n_inputs; i++)
		xnnd_graph_add_input(body, xnnd_graph_add_value(body, XNND_DTYPE_NONE, NULL));
	for (uint32_t k = 0; k < call->n_outputs; k++)
		xnnd_graph_add_output(body, xnnd_graph_add_value(body, XNND_DTYPE_NONE, NULL));
	if (!body->status)
		xnnd_graph_add_node(body, &(struct xnnd_node){ &xnnd_op_pipeline_invoke, kept, body->inputs.ids,
							       body->outputs.ids, call->n_inputs, call->n_outputs,
							       .uses = NULL });
	return body->status ? NULL : body;
}

static int add_call(struct xnnd_assembler *a, const struct call *call)
{
	const struct xnnd_model *model = call->model;
	struct xnnd_pipeline_node params = { .model = model,
					     .inputs = call->inputs,
					     .outputs = call->outputs,
					     .n_states = call->n_states,
					     .n_chained = call->n_chained };

	a->n_results = call->n_outputs - call->n_states;
	a->results = xnnd_assembler_alloc(a, a->n_results, sizeof(*a->results));
	a->wires = xnnd_assembler_alloc(a, a->n_results, sizeof(*a->wires));
	params.body = make_body(a, call, params);
	if (!a->results || !a->wires || !params.body)
		return xnnd_error_no_memory(a->err);
	xnnd_assembler_add_node(a, &xnnd_op_pipeline_call, params, call->wires + call->n_states,
				call->n_inputs - call->n_states, a->wires, a->n_results);
	for (uint32_t k = 0; k < a->n_results; k++) {
		uint32_t position = call->outputs[call->n_states + k];

		a->results[k] = model->outputs[position];
		if ((int)position == model->info.audio_output && model->history)
			a->wires[k] = xnnd_assembler_add_step(a, &xnnd_op_pipeline_trim, params, a->wires[k]);
	}
	a->model_input = call->wires[call->n_states];
	return 0;
}

/* Passes on to the pipeline what the file says of itself. */
static void inherit(struct xnnd_assembler *a, const struct xnnd_model *model, uint32_t latency)
{
	const struct xnnd_model_info *info = &model->info;
	struct xnnd_file_audio *audio = &a->settings->audio;

	for (uint32_t i = 0; i < info->n_operators; i++)
		for (uint32_t k = 0; k < info->operators[i].count; k++)
			xnnd_program_count(&a->program, info->operators[i].name);
	a->flow.content = XNND_PIPELINE_ANY;
	a->flow.latency += latency;
	a->remembers |= info->stateful;
	a->slides |= model->history > 0;
	a->settings->labels = info->file->labels;
	audio->n_silent += info->file->audio.n_silent;
	audio->is_causal &= info->audio_causal;
	audio->has_loudness = info->file->audio.has_loudness;
	audio->loudness_db = info->file->audio.loudness_db;
}

int xnnd_assembler_add_file(struct xnnd_assembler *a, size_t index)
{
	const struct xnnd_pipeline_stage *stage = &a->options->stages[index];
	const struct xnnd_model *model = a->models[index];
	struct call call = {
		.model = model,
		.inputs = xnnd_assembler_alloc(a, model->info.n_inputs, sizeof(*call.inputs)),
		.outputs = xnnd_assembler_alloc(a, model->info.n_inputs + model->info.n_outputs, sizeof(*call.outputs)),
		.wires = xnnd_assembler_alloc(a, model->info.n_inputs, sizeof(*call.wires)),
	};

	if (!call.inputs || !call.outputs || !call.wires)
		return -ENOMEM;

	int position = xnnd_assembler_find_chained_input(a, index);

	if (position < 0)
		return position;
	list_states(&call);
	list_chained(a, &call, (uint32_t)position, stage->input != NULL);
	list_supplied(a, &call, index);

	int rc = list_others(a, &call);

	if (!rc)
		rc = list_outputs(a, &call, stage->output);
	if (!rc)
		rc = add_call(a, &call);
	inherit(a, model, stage->options.audio.latency);
	return rc;
}
