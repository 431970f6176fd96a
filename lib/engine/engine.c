/* Opening a model by a list of settings, and running its instances. */
#include <stdlib.h>
#include <string.h>

#include "lib/engine/engine-private.h"

_Thread_local struct xnnd_error xnnd_engine_failure;

const char *xnnd_engine_error(void)
{
	return xnnd_engine_failure.message;
}

static bool is_whole(double value, double low)
{
	return value >= low && value <= INT32_MAX && value == (double)(int64_t)value;
}

static bool are_whole(const struct xnnd_engine_setting *setting, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!is_whole(setting->values[i], 0))
			return false;
	return true;
}

static int read_audio(const struct xnnd_engine_setting *setting, struct xnnd_audio_options *audio)
{
	bool has_axis = setting->n_values == 3;

	if ((setting->n_values != 2 && !has_axis) || !are_whole(setting, 2) || setting->values[0] == 0 ||
	    (has_axis && !is_whole(setting->values[2], -XNND_MAX_RANK)))
		return xnnd_error_set(&xnnd_engine_failure, -EINVAL,
				      "audio takes a block, a history and perhaps an axis");
	*audio = (struct xnnd_audio_options){
		.block = (uint32_t)setting->values[0],
		.history = (uint32_t)setting->values[1],
		.input = setting->name,
		.output = setting->other,
		.has_axis = has_axis,
		.axis = has_axis ? (int)setting->values[2] : 0,
	};
	return 0;
}

static int read_shape(const struct xnnd_engine_setting *setting, struct xnnd_named_shape *input)
{
	if (setting->n_values > XNND_MAX_RANK || !are_whole(setting, setting->n_values))
		return xnnd_error_set(&xnnd_engine_failure, -EINVAL,
				      "the shape of \"%s\" must be at most %d whole numbers", setting->name,
				      XNND_MAX_RANK);
	input->name = setting->name;
	input->shape.rank = (int)setting->n_values;
	for (size_t i = 0; i < setting->n_values; i++)
		input->shape.dims[i] = (int64_t)setting->values[i];
	return 0;
}

/* @config borrows the names and values of @settings. */
static int read_quality(const struct xnnd_engine_setting *setting, struct xnnd_model_options *options)
{
	if (setting->n_values != 1 || !(setting->values[0] >= 0 && setting->values[0] <= 1))
		return xnnd_error_set(&xnnd_engine_failure, -EINVAL, "the quality is one number from 0 to 1");
	options->has_quality = true;
	options->quality = setting->values[0];
	return 0;
}

static int read_settings(const struct xnnd_engine_setting *settings, size_t n_settings,
			 struct xnnd_model_config *config)
{
	struct xnnd_region *region = &config->region;
	struct xnnd_model_options *options = &config->options;
	struct xnnd_input_value *constants = xnnd_region_alloc(region, n_settings + 1, sizeof(*constants));
	struct xnnd_input_value *controls = xnnd_region_alloc(region, n_settings + 1, sizeof(*controls));
	struct xnnd_state_pair *state = xnnd_region_alloc(region, n_settings + 1, sizeof(*state));
	struct xnnd_named_shape *shapes = xnnd_region_alloc(region, n_settings + 1, sizeof(*shapes));
	struct xnnd_shape_set *set = xnnd_region_alloc(region, 1, sizeof(*set));

	if (!constants || !controls || !state || !shapes || !set)
		return xnnd_error_no_memory(&xnnd_engine_failure);
	options->constants = constants;
	options->controls = controls;
	options->state = state;
	set->inputs = shapes;
	config->shapes = set;
	config->n_shapes = 1;
	for (size_t i = 0; i < n_settings; i++) {
		const struct xnnd_engine_setting *setting = &settings[i];
		struct xnnd_input_value value = { setting->name, setting->values, setting->n_values };
		bool needs_name = setting->key != XNND_ENGINE_AUDIO && setting->key != XNND_ENGINE_QUALITY;
		int status = 0;

		if ((!setting->name && needs_name) || (setting->n_values && !setting->values) ||
		    (!setting->other && setting->key == XNND_ENGINE_STATE))
			status = xnnd_error_set(&xnnd_engine_failure, -EINVAL, "a name or the values are missing");
		else if (setting->key == XNND_ENGINE_METHOD)
			options->method = setting->name;
		else if (setting->key == XNND_ENGINE_CONSTANT)
			constants[options->n_constants++] = value;
		else if (setting->key == XNND_ENGINE_CONTROL)
			controls[options->n_controls++] = value;
		else if (setting->key == XNND_ENGINE_STATE)
			state[options->n_state++] = (struct xnnd_state_pair){ setting->name, setting->other };
		else if (setting->key == XNND_ENGINE_AUDIO)
			status = read_audio(setting, &options->audio);
		else if (setting->key == XNND_ENGINE_QUALITY)
			status = read_quality(setting, options);
		else if (setting->key == XNND_ENGINE_SHAPE)
			status = read_shape(setting, &shapes[set->n_inputs++]);
		else
			status = xnnd_error_set(&xnnd_engine_failure, -ENOTSUP, "key %d is unknown", (int)setting->key);
		if (status < 0)
			return xnnd_error_prefix(&xnnd_engine_failure, status, "setting %zu", i);
	}
	return 0;
}

static int make_plan(struct xnnd_model *model, const struct xnnd_model_config *config, struct xnnd_plan **out)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	struct xnnd_error *err = &xnnd_engine_failure;
	struct xnnd_tensor *inputs = calloc(info->n_inputs + 1, sizeof(*inputs));

	if (!inputs)
		return xnnd_error_no_memory(err);

	int status = config->n_shapes ? xnnd_shape_set_apply(config->shapes, model, true, inputs, err) : 0;

	if (status == 0)
		status =
			xnnd_plan_new(model, &(struct xnnd_plan_request){ .inputs = inputs, .stream = true }, out, err);
	free(inputs);
	return status;
}

int xnnd_engine_model_new(const struct xnnd_model_config *config, struct xnnd_engine_model **out)
{
	struct xnnd_engine_model *engine = calloc(1, sizeof(*engine));
	struct xnnd_model_options options = config->options;
	struct xnnd_source *source = NULL;
	struct xnnd_model *model = NULL;

	if (!engine)
		return xnnd_error_no_memory(&xnnd_engine_failure);
	options.threads = 1; /* instances run on their caller's thread alone */

	int status = xnnd_source_open(config->path, &source, &xnnd_engine_failure);

	if (status == 0)
		status = xnnd_model_new(source, &options, &model, &xnnd_engine_failure);
	if (status == 0)
		status = make_plan(model, config, &engine->plan);
	xnnd_model_unref(model);
	xnnd_source_unref(source);
	if (status == 0)
		*out = engine;
	else
		free(engine);
	return status;
}

int xnnd_engine_model_open(const char *path, const struct xnnd_engine_setting *settings, size_t n_settings,
			   struct xnnd_engine_model **out)
{
	struct xnnd_model_config config = { .path = path };
	int status = read_settings(settings, n_settings, &config);

	if (status == 0)
		status = xnnd_engine_model_new(&config, out);
	xnnd_region_fini(&config.region);
	return status;
}

void xnnd_engine_model_close(struct xnnd_engine_model *model)
{
	if (model)
		xnnd_plan_unref(model->plan);
	free(model);
}

const char *xnnd_engine_model_not_realtime(const struct xnnd_engine_model *model)
{
	return xnnd_plan_info(model->plan)->not_realtime;
}

int xnnd_engine_model_find_input(const struct xnnd_engine_model *model, const char *name)
{
	return xnnd_model_find_input(xnnd_plan_model(model->plan), name, &xnnd_engine_failure);
}

int xnnd_engine_model_find_output(const struct xnnd_engine_model *model, const char *name)
{
	return xnnd_model_find_output(xnnd_plan_model(model->plan), name, &xnnd_engine_failure);
}

static int add_tensor(struct xnnd_engine_instance *engine, uint32_t index, const struct xnnd_port *port,
		      const struct xnnd_tensor *planned, const struct xnnd_plan *plan)
{
	struct xnnd_engine_tensor *tensor = &engine->tensors[index];

	*tensor = (struct xnnd_engine_tensor){
		.name = port->name,
		.dtype = planned->dtype,
		.shape = planned->shape,
		.scale = port->scale,
		.zero_point = port->zero_point,
	};
	if (port->role == XNND_ROLE_CONSTANT || port->role == XNND_ROLE_STATE)
		return 0;
	if (engine->results && index >= engine->n_inputs)
		return 0;
	tensor->size = xnnd_tensor_bytes(planned->dtype, &planned->shape);
	tensor->data = engine->data[index] = xnnd_tensor_alloc(tensor->size);
	if (!tensor->data)
		return -ENOMEM;
	if (port->role == XNND_ROLE_CONTROL)
		memcpy(tensor->data, xnnd_plan_control(plan, index), tensor->size);
	else
		memset(tensor->data, 0, tensor->size); /* which also faults the pages in */
	return 0;
}

static int add_tensors(struct xnnd_engine_instance *engine, const struct xnnd_plan *plan)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(plan));
	const struct xnnd_plan_info *planned = xnnd_plan_info(plan);

	engine->tensors = calloc(info->n_inputs + info->n_outputs + 1, sizeof(*engine->tensors));
	engine->data = calloc(info->n_inputs + info->n_outputs + 1, sizeof(*engine->data));
	if (!engine->tensors || !engine->data)
		return -ENOMEM;
	engine->n_inputs = info->n_inputs;
	engine->n_outputs = info->n_outputs;
	if (planned->sized_late) {
		engine->results = calloc(info->n_outputs + 1, sizeof(*engine->results));
		if (!engine->results)
			return -ENOMEM;
	}
	for (uint32_t i = 0; i < info->n_outputs; i++)
		if (add_tensor(engine, info->n_inputs + i, &info->outputs[i], &planned->outputs[i], plan) < 0)
			return -ENOMEM;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (add_tensor(engine, i, &info->inputs[i], &planned->inputs[i], plan) < 0)
			return -ENOMEM;
	return 0;
}

int xnnd_engine_instance_new(struct xnnd_engine_model *model, struct xnnd_engine_instance **out)
{
	struct xnnd_engine_instance *engine = calloc(1, sizeof(*engine));
	struct xnnd_workspace *workspace = NULL;
	int status;

	if (!engine || add_tensors(engine, model->plan) < 0 || xnnd_state_new(model->plan, &engine->state) < 0 ||
	    xnnd_workspace_new(false, &workspace) < 0)
		status = xnnd_error_no_memory(&xnnd_engine_failure);
	else
		status = xnnd_instance_new(model->plan, workspace, NULL, &engine->instance, &xnnd_engine_failure);
	if (status == 0)
		status = xnnd_instance_warm_up(engine->instance, NULL, &xnnd_engine_failure);
	xnnd_workspace_unref(workspace);
	if (status == 0)
		*out = engine;
	else
		xnnd_engine_instance_free(engine);
	return status;
}

void xnnd_engine_instance_free(struct xnnd_engine_instance *instance)
{
	if (!instance)
		return;
	for (uint32_t i = 0; i < instance->n_inputs + instance->n_outputs; i++)
		free(instance->data[i]);
	xnnd_instance_free(instance->instance);
	xnnd_state_free(instance->state);
	free(instance->results);
	free(instance->tensors);
	free(instance->data);
	free(instance);
}

const struct xnnd_engine_tensor *xnnd_engine_input(const struct xnnd_engine_instance *instance, unsigned position)
{
	return position < instance->n_inputs ? &instance->tensors[position] : NULL;
}

const struct xnnd_engine_tensor *xnnd_engine_output(const struct xnnd_engine_instance *instance, unsigned position)
{
	return position < instance->n_outputs ? &instance->tensors[instance->n_inputs + position] : NULL;
}

/* After a failure, the last results' memory may have been used again. */
static void show_results(struct xnnd_engine_instance *instance, bool are_valid)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(xnnd_instance_plan(instance->instance)));

	for (uint32_t k = 0; k < instance->n_outputs; k++) {
		struct xnnd_engine_tensor *tensor = &instance->tensors[instance->n_inputs + k];
		const struct xnnd_tensor *result = &instance->results[k];

		tensor->size = 0;
		tensor->data = NULL;
		if (!are_valid || info->outputs[k].role == XNND_ROLE_STATE)
			continue;
		tensor->dtype = result->dtype;
		tensor->shape = result->shape;
		tensor->size = xnnd_tensor_bytes(result->dtype, &result->shape);
		tensor->data = (void *)result->data;
	}
}

int xnnd_engine_run_once(struct xnnd_engine_instance *instance, bool keeps_state)
{
	struct xnnd_run run = {
		.inputs = (const void *const *)instance->data,
		.outputs = instance->data + instance->n_inputs,
		.state = instance->state,
		.keeps_state = keeps_state,
		.results = instance->results,
	};
	int status = xnnd_instance_run(instance->instance, &run);

	if (instance->results && status != -EBUSY)
		show_results(instance, status == 0);
	if (status < 0 && run.fault && xnnd_plan_info(xnnd_instance_plan(instance->instance))->not_realtime)
		xnnd_error_set(&xnnd_engine_failure, status, "%s", run.fault);
	return status;
}

int xnnd_engine_run(struct xnnd_engine_instance *instance)
{
	return xnnd_engine_run_once(instance, false);
}

void xnnd_engine_reset(struct xnnd_engine_instance *instance)
{
	xnnd_state_reset(instance->state);
}
