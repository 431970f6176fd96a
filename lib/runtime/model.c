/* model.c: importing a model, and describing its ports. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/import/file-settings.h"
#include "lib/runtime/model-private.h"
#include "lib/runtime/pipeline.h"
#include "lib/runtime/source-private.h"

static struct xnnd_port *describe_ports(struct xnnd_graph *graph, const struct xnnd_id_list *ids,
					const struct xnnd_program_port *declared, const char *kind)
{
	struct xnnd_port *ports = xnnd_region_alloc(&graph->region, ids->n, sizeof(*ports));

	for (uint32_t i = 0; ports && i < ids->n; i++) {
		const struct xnnd_value *value =
			graph->values[ids->ids[i] < graph->n_values ? ids->ids[i] : XNND_NO_VALUE];
		struct xnnd_program_port port = declared ? declared[i] : (struct xnnd_program_port){ 0 };

		if ((!port.name || !port.name[0]) && !(port.name = xnnd_region_printf(&graph->region, "%s%u", kind, i)))
			return NULL;
		ports[i] = (struct xnnd_port){ .name = port.name,
					       .alias = port.alias,
					       .dtype = value->dtype,
					       .shape = value->shape,
					       .scale = port.scale,
					       .zero_point = port.zero_point };
		if (ports[i].shape.rank > XNND_MAX_RANK)
			ports[i].shape.rank = XNND_RANK_UNKNOWN;
	}
	return ports;
}

static bool describe_operators(struct xnnd_model *model)
{
	uint32_t n = 0;

	for (const struct xnnd_program_operator *op = model->program.operators; op; op = op->next)
		n++;

	struct xnnd_operator_use *uses = xnnd_region_alloc(&model->program.graph->region, n, sizeof(*uses));

	model->info.operators = uses;
	for (const struct xnnd_program_operator *op = model->program.operators; uses && op; op = op->next)
		uses[model->info.n_operators++] = (struct xnnd_operator_use){ op->name, op->count };
	return uses;
}

static bool has_effects(const struct xnnd_graph *graph)
{
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op->flags & XNND_OP_HAS_EFFECT)
			return true;
	return false;
}

bool xnnd_port_has_default_shape(const struct xnnd_port *input)
{
	if (input->role == XNND_ROLE_CONSTANT)
		return true;
	if (input->shape.rank < 0)
		return false;
	for (int i = input->shape.rank > 1; i < input->shape.rank; i++)
		if (input->shape.dims[i] == XNND_DIM_OPEN)
			return false;
	return true;
}

static int describe(struct xnnd_model *model, const struct xnnd_model_options *options, struct xnnd_error *err)
{
	static const struct xnnd_file_settings no_settings;
	const struct xnnd_program *program = &model->program;
	struct xnnd_graph *graph = program->graph;
	struct xnnd_model_info *info = &model->info;
	uint8_t uses[XNND_MAX_PORTS] = { 0 };

	if (graph->inputs.n > XNND_MAX_PORTS || graph->outputs.n > XNND_MAX_PORTS)
		return xnnd_error_set(err, -ENOTSUP, "it is past the limit of %d inputs or outputs", XNND_MAX_PORTS);
	*info = (struct xnnd_model_info){ .format = program->format,
					  .method = program->method,
					  .n_inputs = graph->inputs.n,
					  .n_outputs = graph->outputs.n,
					  .unsupported =
						  program->unsupported.message[0] ? program->unsupported.message : NULL,
					  .stateful = has_effects(graph),
					  .audio_input = -1,
					  .audio_output = -1,
					  .audio_axis = -1,
					  .file = program->settings ? program->settings : &no_settings };
	if (info->unsupported && !options->allow_unsupported)
		return xnnd_error_set(err, -ENOTSUP, "not supported: %s", info->unsupported);
	info->inputs = model->inputs = describe_ports(graph, &graph->inputs, program->inputs, "input");
	info->outputs = model->outputs = describe_ports(graph, &graph->outputs, program->outputs, "output");
	if (!info->inputs || !info->outputs || !describe_operators(model) ||
	    (!info->unsupported && xnnd_graph_find_uses(graph, NULL, uses)))
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < info->n_inputs; i++)
		model->inputs[i].steers = uses[i] == XNND_USE_DECIDES;

	int rc = xnnd_model_apply_options(model, options, err);

	info->has_default_shape = !info->unsupported;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		info->has_default_shape &= xnnd_port_has_default_shape(&info->inputs[i]);
	return rc;
}

int xnnd_model_from_program(struct xnnd_source *source, const struct xnnd_program *program,
			    const struct xnnd_model_options *options, struct xnnd_model **out, struct xnnd_error *err)
{
	struct xnnd_model *model = calloc(1, sizeof(*model));

	if (!model) {
		xnnd_graph_free(program->graph);
		return xnnd_error_no_memory(err);
	}
	model->refs = 1;
	model->source = xnnd_source_ref(source);
	model->program = *program;

	int rc = describe(model, options ? options : &(struct xnnd_model_options){ 0 }, err);

	if (rc)
		xnnd_model_unref(model);
	else
		*out = model;
	return rc;
}

int xnnd_model_new(struct xnnd_source *source, const struct xnnd_model_options *options, struct xnnd_model **out,
		   struct xnnd_error *err)
{
	struct xnnd_import import = xnnd_source_import(source, options ? options->method : NULL);
	struct xnnd_program program;

	if (options && options->n_stages)
		return xnnd_pipeline_new(source, options, out, err);
	if (options) {
		import.weights = options->weights;
		import.n_weights = options->n_weights;
	}
	if (options && options->has_quality)
		import.quality = options->quality;

	int rc = xnnd_import_program(&import, &program, err);

	if (!rc)
		return xnnd_model_from_program(source, &program, options, out, err);
	xnnd_program_fini(&program);
	return rc;
}

struct xnnd_model *xnnd_model_ref(struct xnnd_model *model)
{
	model->refs++;
	return model;
}

void xnnd_model_unref(struct xnnd_model *model)
{
	if (!model || --model->refs)
		return;
	xnnd_program_fini(&model->program);
	xnnd_model_unref(model->next_part);
	xnnd_source_unref(model->source);
	free(model);
}

const struct xnnd_model_info *xnnd_model_info(const struct xnnd_model *model)
{
	return &model->info;
}

static int find_port(const struct xnnd_port *ports, uint32_t n, const char *kind, const char *name,
		     struct xnnd_error *err)
{
	size_t n_digits = strspn(name, "0123456789");

	for (uint32_t i = 0; i < n; i++)
		if (strcmp(ports[i].name, name) == 0)
			return (int)i;
	for (uint32_t i = 0; i < n; i++)
		if (ports[i].alias && strcmp(ports[i].alias, name) == 0)
			return (int)i;
	if (n_digits && !name[n_digits] && strtoul(name, NULL, 10) < n)
		return (int)strtoul(name, NULL, 10);

	char names[1024] = "none";
	size_t used = 0;

	for (uint32_t i = 0; i < n && used < sizeof(names); i++)
		used += (size_t)snprintf(names + used, sizeof(names) - used, "%s\"%s\"", i ? ", " : "", ports[i].name);
	return xnnd_error_set(err, -ENOENT, "there is no %s \"%.200s\"; the model has %s", kind, name, names);
}

int xnnd_model_find_input(const struct xnnd_model *model, const char *name, struct xnnd_error *err)
{
	return find_port(model->inputs, model->info.n_inputs, "input", name, err);
}

int xnnd_model_find_output(const struct xnnd_model *model, const char *name, struct xnnd_error *err)
{
	return find_port(model->outputs, model->info.n_outputs, "output", name, err);
}

int xnnd_model_check_input(const struct xnnd_model *model, uint32_t index, const struct xnnd_tensor *tensor,
			   bool stream, struct xnnd_error *err)
{
	const struct xnnd_port *port = &model->inputs[index];
	struct xnnd_shape wanted = port->shape;
	bool fits = tensor->dtype == port->dtype && xnnd_shape_is_valid(&tensor->shape) &&
		    (wanted.rank < 0 || wanted.rank == tensor->shape.rank);

	if (stream && (int)index == model->info.audio_input)
		wanted.dims[model->info.audio_axis] = model->block;
	for (int i = 0; fits && i < wanted.rank; i++)
		fits = wanted.dims[i] == XNND_DIM_OPEN || wanted.dims[i] == tensor->shape.dims[i];
	if (fits)
		return 0;
	if (!xnnd_shape_is_valid(&tensor->shape))
		return xnnd_error_set(err, -EINVAL, "input \"%s\": the shape %s is open, or has more than %d elements",
				      port->name, xnnd_shape_text(&tensor->shape).text, XNND_MAX_ELEMENTS);
	return xnnd_error_set(err, -EINVAL, "input \"%s\" must be %s%s, not %s%s", port->name,
			      xnnd_dtype_name(port->dtype), xnnd_shape_text(&wanted).text,
			      xnnd_dtype_name(tensor->dtype), xnnd_shape_text(&tensor->shape).text);
}
