/* pipeline.c: imports a pipeline's files, and joins its stages into the graph that pipeline-nodes.h describes. */
#include <stdio.h>
#include <string.h>

#include "lib/runtime/pipeline-private.h"
#include "lib/runtime/source-private.h"

void *xnnd_assembler_alloc(struct xnnd_assembler *a, size_t count, size_t size)
{
	void *memory = xnnd_region_alloc(&a->program.graph->region, count + 1, size);

	if (!memory)
		a->program.graph->status = xnnd_error_no_memory(a->err);
	return memory;
}

static int check_graph(const struct xnnd_assembler *a)
{
	return a->program.graph->status ? xnnd_graph_verify(a->program.graph, a->err) : 0;
}

/* The first stage that is not elementwise decides what the pipeline takes. */
static size_t find_deciding_stage(const struct xnnd_model_options *options)
{
	size_t i = 0;

	while (i + 1 < options->n_stages && options->stages[i].op &&
	       (options->stages[i].op->flags & XNND_PIPELINE_ELEMENTWISE))
		i++;
	return i;
}

static int name_stage(const struct xnnd_assembler *a, size_t index, char *text, size_t size)
{
	const struct xnnd_pipeline_stage *stage = &a->options->stages[index];

	return snprintf(text, size, "stage %zu (%s)", index + 1, stage->op ? stage->op->name : basename(stage->path));
}

/* A file that hears the pipeline's signal itself takes the entry's audio settings, where it has none of its own. */
static struct xnnd_audio_options audio_of_stage(const struct xnnd_assembler *a, size_t index)
{
	const struct xnnd_pipeline_stage *stage = &a->options->stages[index];
	const struct xnnd_audio_options *entry = &a->options->audio;
	struct xnnd_audio_options audio = stage->options.audio;
	bool hears_signal = index == find_deciding_stage(a->options);

	if (hears_signal) {
		audio.history = audio.history ? audio.history : entry->history;
		audio.input = audio.input ? audio.input : entry->input;
		audio.axis = audio.has_axis ? audio.axis : entry->axis;
		audio.has_axis |= entry->has_axis;
	}
	if (!audio.block && (hears_signal || audio.history || audio.rate))
		audio.block = a->audio.block;
	audio.input = audio.input ? audio.input : stage->input;
	audio.output = audio.output ? audio.output : stage->output;
	return audio;
}

static int import_stage(struct xnnd_assembler *a, size_t index, bool is_first_file)
{
	const struct xnnd_pipeline_stage *stage = &a->options->stages[index];
	struct xnnd_model_options options = stage->options;
	struct xnnd_source *source = a->source;
	int rc = is_first_file ? 0 : xnnd_source_open_part(a->source, stage->path, &source, a->err);

	options.audio = audio_of_stage(a, index);
	if (!rc)
		rc = xnnd_model_new(source, &options, &a->models[index], a->err);
	if (rc)
		return rc;

	const struct xnnd_model_info *info = &a->models[index]->info;

	if (a->audio.rate && info->audio_rate && a->audio.rate != info->audio_rate)
		return xnnd_error_set(a->err, -EINVAL, "it runs at %u Hz, but the pipeline at %u Hz", info->audio_rate,
				      a->audio.rate);
	if (!a->audio.block && index == find_deciding_stage(a->options))
		a->audio.block = info->audio_block;
	if (!a->audio.rate)
		a->audio.rate = info->audio_rate;
	return 0;
}

static int import_files(struct xnnd_assembler *a)
{
	size_t n_files = 0;

	for (size_t i = 0; i < a->options->n_stages; i++) {
		int rc = a->options->stages[i].op ? 0 : import_stage(a, i, n_files++ == 0);
		char name[300];

		if (rc) {
			name_stage(a, i, name, sizeof(name));
			return xnnd_error_prefix(a->err, rc, "%s", name);
		}
	}
	if (!n_files && xnnd_source_import(a->source, NULL).file.size)
		return xnnd_error_set(a->err, -EINVAL, "this pipeline has no stage that the file could be for");
	return 0;
}

void xnnd_assembler_add_node(struct xnnd_assembler *a, const struct xnnd_op *op, struct xnnd_pipeline_node params,
			     const struct xnnd_wire *in, uint32_t n_in, struct xnnd_wire *out, uint32_t n_out)
{
	struct xnnd_graph *graph = a->program.graph;
	struct xnnd_pipeline_node *kept = xnnd_assembler_alloc(a, 2, sizeof(*kept));
	uint32_t *ids = xnnd_assembler_alloc(a, n_in + n_out, sizeof(*ids));

	params.label = a->label;
	params.block = a->audio.block;
	for (int is_twin = 0; kept && ids && is_twin < 2; is_twin++) {
		struct xnnd_node node = { op, &kept[is_twin], ids, ids + n_in, n_in, n_out, .label = a->label };

		kept[is_twin] = params;
		kept[is_twin].is_twin = is_twin;
		for (uint32_t i = 0; i < n_in; i++)
			ids[i] = is_twin ? in[i].silent : in[i].real;
		for (uint32_t k = 0; k < n_out; k++) {
			ids[n_in + k] = xnnd_graph_add_value(graph, XNND_DTYPE_NONE, NULL);
			*(is_twin ? &out[k].silent : &out[k].real) = ids[n_in + k];
		}
		xnnd_graph_add_node(graph, &node);
	}
}

struct xnnd_wire xnnd_assembler_add_step(struct xnnd_assembler *a, const struct xnnd_op *op,
					 struct xnnd_pipeline_node params, struct xnnd_wire in)
{
	struct xnnd_wire out = { 0 };

	xnnd_assembler_add_node(a, op, params, &in, 1, &out, 1);
	return out;
}

struct xnnd_wire xnnd_assembler_add_input(struct xnnd_assembler *a, const struct xnnd_port *port, int time_axis)
{
	uint32_t position = a->n_inputs++;
	uint32_t value = xnnd_graph_add_value(a->program.graph, port->dtype, &port->shape);
	struct xnnd_pipeline_node params = { .axis = time_axis, .from = &a->inputs[position] };

	a->inputs[position] = *port;
	a->program.inputs[position] =
		(struct xnnd_program_port){ port->name, port->alias, port->scale, port->zero_point };
	xnnd_graph_add_input(a->program.graph, value);
	a->input_wires[position] =
		xnnd_assembler_add_step(a, &xnnd_op_pipeline_enter, params, (struct xnnd_wire){ value, value });
	return a->input_wires[position];
}

static int add_first_input(struct xnnd_assembler *a)
{
	size_t deciding = find_deciding_stage(a->options);
	const struct xnnd_model *model = a->models[deciding];
	const struct xnnd_audio_options *entry = &a->options->audio;
	int position = model ? xnnd_assembler_find_chained_input(a, deciding) : -1;
	struct xnnd_port port = { .name = "input", .dtype = XNND_F32, .shape.rank = XNND_RANK_UNKNOWN };

	a->time_axis = -1;
	if (position >= 0) { /* otherwise the stage's own turn says what is wrong */
		port.name = model->inputs[position].name;
		port.shape = model->inputs[position].shape;
		if (deciding == 0)
			port = model->inputs[position];
		a->time_axis = model->info.audio_axis;
	} else if (a->audio.block) {
		port.name = "audio";
		port.shape = XNND_SHAPE(1, XNND_DIM_OPEN);
		a->time_axis = 1;
	}
	if (!model && (entry->history || entry->input || entry->has_axis))
		return xnnd_error_set(
			a->err, -EINVAL,
			"audio: \"history\", \"input\" and \"axis\" are for a pipeline that starts with a file; "
			"a \"window\" stage keeps earlier samples");
	if (a->time_axis >= 0)
		port.shape.dims[a->time_axis] = XNND_DIM_OPEN;
	if (a->time_axis >= 0 && a->time_axis == port.shape.rank - 1)
		a->flow.content = XNND_PIPELINE_SIGNAL;
	xnnd_assembler_add_input(a, &port, a->time_axis);
	a->results = a->inputs;
	a->wires = a->input_wires;
	a->n_results = 1;
	return 0;
}

static const struct xnnd_pipeline_setting *keep_settings(struct xnnd_assembler *a,
							 const struct xnnd_pipeline_stage *stage)
{
	struct xnnd_pipeline_setting *kept = xnnd_assembler_alloc(a, XNND_PIPELINE_MAX_KEYS, sizeof(*kept));

	for (size_t i = 0; kept && i < XNND_PIPELINE_MAX_KEYS; i++) {
		double *numbers = xnnd_assembler_alloc(a, stage->settings[i].n_numbers, sizeof(*numbers));

		kept[i] = stage->settings[i];
		kept[i].numbers = numbers;
		for (size_t k = 0; numbers && k < kept[i].n_numbers; k++)
			numbers[k] = stage->settings[i].numbers[k];
	}
	return kept;
}

static int add_builtin(struct xnnd_assembler *a, const struct xnnd_pipeline_stage *stage)
{
	const struct xnnd_pipeline_op *op = stage->op;
	struct xnnd_pipeline_node params = { .op = op, .from = a->results, .before = a->flow };
	const char **names = xnnd_assembler_alloc(a, a->n_results, sizeof(*names));
	struct xnnd_wire *in = xnnd_assembler_alloc(a, a->n_results + XNND_PIPELINE_N_OPERANDS, sizeof(*in));
	struct xnnd_port *result = xnnd_assembler_alloc(a, 1, sizeof(*result));
	struct xnnd_wire *out = xnnd_assembler_alloc(a, 1, sizeof(*out));
	int rc = op->describe ? op->describe(stage->settings, &a->flow, a->err) : 0;

	if (rc || !names || !in || !result || !out)
		return rc ? rc : -ENOMEM;
	if (!op->describe && a->flow.content != XNND_PIPELINE_ANY)
		a->flow.content = XNND_PIPELINE_FEATURES;
	for (uint32_t i = 0; i < a->n_results; i++) {
		names[i] = a->results[i].name;
		in[i] = a->wires[i];
	}

	struct xnnd_wire *operands = in + a->n_results;

	if (op->flags & XNND_PIPELINE_READS_SPECTRUM)
		operands[XNND_PIPELINE_SPECTRUM_OPERAND] = a->spectrum;
	if (op->flags & XNND_PIPELINE_READS_SILENCE)
		operands[XNND_PIPELINE_SILENCE_OPERAND] = (struct xnnd_wire){ in[0].silent, in[0].silent };
	if (op->flags & XNND_PIPELINE_READS_MODEL_INPUT)
		operands[XNND_PIPELINE_MODEL_INPUT_OPERAND] = a->model_input;
	params.names = names;
	params.settings = keep_settings(a, stage);
	params.after = a->flow;
	xnnd_assembler_add_node(a, &xnnd_op_pipeline_builtin, params, in, a->n_results + XNND_PIPELINE_N_OPERANDS, out,
				1);
	xnnd_program_count(&a->program, op->name);

	*result = (struct xnnd_port){ .name = op->output ? op->output : "output",
				      .dtype = XNND_F32,
				      .shape.rank = XNND_RANK_UNKNOWN };
	if (a->flow.content == XNND_PIPELINE_SIGNAL && a->flow.stft.size)
		result->shape = XNND_SHAPE(XNND_DIM_OPEN, XNND_DIM_OPEN);
	if (op->n_columns)
		result->shape = XNND_SHAPE(XNND_DIM_OPEN, op->n_columns);
	a->results = result;
	a->wires = out;
	a->n_results = 1;
	if (op->flags & XNND_PIPELINE_MAKES_SPECTRUM)
		a->spectrum = *out;
	a->remembers |= (op->flags & XNND_PIPELINE_REMEMBERS) != 0;
	a->slides |= (op->flags & XNND_PIPELINE_SLIDES) != 0;
	a->settings->audio.is_causal &= (op->flags & XNND_PIPELINE_ELEMENTWISE) != 0;
	a->settings->audio.has_loudness = false;
	return 0;
}

static int add_stage(struct xnnd_assembler *a, size_t index)
{
	size_t size = (size_t)name_stage(a, index, NULL, 0) + 1;
	char *label = xnnd_assembler_alloc(a, size, 1);

	if (!label)
		return -ENOMEM;
	name_stage(a, index, label, size);
	a->label = label;

	int rc = a->models[index] ? xnnd_assembler_add_file(a, index) : add_builtin(a, &a->options->stages[index]);

	return rc ? xnnd_error_prefix(a->err, rc, "%s", label) : check_graph(a);
}

static int add_outputs(struct xnnd_assembler *a)
{
	struct xnnd_graph *graph = a->program.graph;

	a->program.outputs = xnnd_assembler_alloc(a, a->n_results, sizeof(*a->program.outputs));
	if (!a->program.outputs)
		return -ENOMEM;
	for (uint32_t k = 0; k < a->n_results && !graph->status; k++) {
		const struct xnnd_port *port = &a->results[k];
		struct xnnd_wire in[] = { a->wires[k], { graph->inputs.ids[0], graph->inputs.ids[0] } };
		struct xnnd_wire out = in[0];
		struct xnnd_shape shape = port->shape;

		if (a->audio.block) {
			xnnd_assembler_add_node(a, &xnnd_op_pipeline_leave,
						(struct xnnd_pipeline_node){ .axis = a->time_axis, .after = a->flow },
						in, 2, &out, 1);
			for (int axis = 0; axis < shape.rank; axis++) /* it may hold many blocks */
				if (axis == 0 || shape.dims[axis] >= a->audio.block)
					shape.dims[axis] = XNND_DIM_OPEN;
		}
		if (graph->status)
			break;
		graph->values[out.real]->dtype = port->dtype;
		graph->values[out.real]->shape = shape;
		xnnd_graph_add_output(graph, out.real);
		a->program.outputs[k] =
			(struct xnnd_program_port){ port->name, port->alias, port->scale, port->zero_point };
	}
	return check_graph(a);
}

static int assemble(struct xnnd_assembler *a)
{
	size_t most_inputs = 1;
	int rc = import_files(a);

	if (rc)
		return rc;
	for (size_t i = 0; i < a->options->n_stages; i++)
		most_inputs += a->models[i] ? a->models[i]->info.n_inputs : 0;
	a->inputs = xnnd_assembler_alloc(a, most_inputs, sizeof(*a->inputs));
	a->input_wires = xnnd_assembler_alloc(a, most_inputs, sizeof(*a->input_wires));
	a->program.inputs = xnnd_assembler_alloc(a, most_inputs, sizeof(*a->program.inputs));
	a->settings = xnnd_assembler_alloc(a, 1, sizeof(*a->settings));
	if (!a->inputs || !a->input_wires || !a->program.inputs || !a->settings)
		return -ENOMEM;
	if (a->models[0])
		a->settings->image = a->models[0]->info.file->image;
	a->settings->audio.is_causal = true;
	a->program.settings = a->settings;
	a->flow = (struct xnnd_pipeline_flow){ .rate = a->audio.rate, .block = a->audio.block };
	rc = add_first_input(a);
	for (size_t i = 0; !rc && i < a->options->n_stages; i++)
		rc = add_stage(a, i);
	return rc ? rc : add_outputs(a);
}

/* The entry's own controls and constants are bound by now. The stages' controls stand where those said nothing. */
static void finish_ports(const struct xnnd_assembler *a, struct xnnd_model *model)
{
	model->info.has_default_shape = true;
	for (uint32_t i = 0; i < a->n_inputs; i++) {
		struct xnnd_port *port = &model->inputs[i];

		if (port->role == XNND_ROLE_FREE) {
			port->role = a->inputs[i].role;
			port->value = a->inputs[i].value;
		}
		port->steers = a->inputs[i].steers;
		a->inputs[i].value = port->value; /* the twins read it */
		model->info.has_default_shape &= xnnd_port_has_default_shape(port);
	}
}

static int make_model(struct xnnd_assembler *a, struct xnnd_model **out)
{
	struct xnnd_model_options options = *a->options;
	struct xnnd_program program = a->program;

	options.audio = (struct xnnd_audio_options){
		.block = a->audio.block,
		.rate = a->audio.rate,
		.latency = a->audio.latency + a->flow.latency,
		.output = a->audio.output,
		.has_axis = true,
		.axis = a->time_axis,
	};
	a->program.graph = NULL; /* the model takes it, even if it fails */

	int rc = xnnd_model_from_program(a->source, &program, &options, out, a->err);

	if (rc)
		return rc;
	finish_ports(a, *out);
	(*out)->info.stateful |= a->remembers;
	(*out)->has_window = a->slides;
	for (size_t i = 0; i < options.n_stages; i++) {
		if (!a->models[i])
			continue;
		if (a->models[i]->has_seed && !(*out)->has_seed) {
			(*out)->has_seed = true;
			(*out)->seed = a->models[i]->seed;
		}
		a->models[i]->next_part = (*out)->next_part;
		(*out)->next_part = a->models[i];
		a->models[i] = NULL;
	}
	return 0;
}

int xnnd_pipeline_new(struct xnnd_source *source, const struct xnnd_model_options *options, struct xnnd_model **out,
		      struct xnnd_error *err)
{
	struct xnnd_model *models[XNND_PIPELINE_MAX_STAGES] = { 0 };
	struct xnnd_assembler a = {
		.source = source,
		.options = options,
		.err = err,
		.program = { .graph = xnnd_graph_new(NULL), .format = "pipeline" },
		.models = models,
		.audio = options->audio,
	};
	int rc = a.program.graph ? assemble(&a) : xnnd_error_no_memory(err);

	if (!rc)
		rc = make_model(&a, out);
	xnnd_program_fini(&a.program);
	for (size_t i = 0; i < options->n_stages; i++)
		xnnd_model_unref(models[i]);
	return rc;
}
