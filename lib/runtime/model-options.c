/* model-options.c: binds constants, controls, state pairs and audio settings to a model's ports. */
#include <math.h>

#include "lib/import/file-settings.h"
#include "lib/runtime/model-private.h"

#define MAX_THREADS 256

/* Returns the position of the input, which must still be free. */
static int take_input(struct xnnd_model *model, const char *name, enum xnnd_role role, struct xnnd_error *err)
{
	int index = xnnd_model_find_input(model, name, err);

	if (index < 0)
		return -EINVAL;
	if (model->inputs[index].role != XNND_ROLE_FREE)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is already a constant, a control or state", name);
	model->inputs[index].role = role;
	return index;
}

/* Open dimensions are 1, except that the last one stretches to hold @n_values. */
static struct xnnd_shape shape_to_hold(struct xnnd_shape shape, size_t n_values)
{
	int last_open = -1;

	if (shape.rank < 0)
		return n_values == 1 ? (struct xnnd_shape){ 0 } : XNND_SHAPE((int64_t)n_values);
	for (int i = 0; i < shape.rank; i++)
		if (shape.dims[i] == XNND_DIM_OPEN)
			shape.dims[last_open = i] = 1;
	if (last_open >= 0 && xnnd_shape_is_valid(&shape) && xnnd_shape_count(&shape))
		shape.dims[last_open] = (int64_t)XNND_MAX(n_values / xnnd_shape_count(&shape), 1);
	return shape;
}

static int bind_value(struct xnnd_model *model, const struct xnnd_input_value *given, enum xnnd_role role,
		      struct xnnd_error *err)
{
	int index = take_input(model, given->name, role, err);

	if (index < 0)
		return index;

	struct xnnd_port *port = &model->inputs[index];
	struct xnnd_shape shape = shape_to_hold(port->shape, given->n_values);

	if (!xnnd_shape_is_valid(&shape) || (given->n_values != 1 && given->n_values != xnnd_shape_count(&shape)))
		return xnnd_error_set(err, -EINVAL, "%zu values do not fit input \"%s\", which is %s", given->n_values,
				      port->name, xnnd_shape_text(&port->shape).text);

	void *data = xnnd_graph_alloc_tensor(model->program.graph, port->dtype, &shape);

	if (!data)
		return xnnd_error_no_memory(err);
	for (size_t i = 0; i < xnnd_shape_count(&shape); i++) {
		double value = given->values[given->n_values == 1 ? 0 : i];

		xnnd_element_set(port->dtype, data, i, value);
		if (!xnnd_dtype_is_float(port->dtype) && xnnd_element_get(port->dtype, data, i) != value)
			return xnnd_error_set(err, -EINVAL, "%g does not fit input \"%s\", which is %s", value,
					      port->name, xnnd_dtype_name(port->dtype));
	}
	port->value = (struct xnnd_tensor){ port->dtype, shape, data };
	return 0;
}

static int bind_state(struct xnnd_model *model, const struct xnnd_state_pair *pair, struct xnnd_error *err)
{
	int output = xnnd_model_find_output(model, pair->output, err);
	int input = output < 0 ? -EINVAL : take_input(model, pair->input, XNND_ROLE_STATE, err);

	if (input < 0)
		return input;

	const struct xnnd_port *from = &model->outputs[output], *to = &model->inputs[input];

	if (from->dtype && from->dtype != to->dtype)
		return xnnd_error_set(err, -EINVAL, "output \"%s\" is %s, but input \"%s\" is %s", from->name,
				      xnnd_dtype_name(from->dtype), to->name, xnnd_dtype_name(to->dtype));
	model->outputs[output].role = XNND_ROLE_STATE;
	model->fed_by[input] = output;
	model->info.stateful = true;
	return 0;
}

static int first_free(const struct xnnd_port *ports, uint32_t n, const char *kind, struct xnnd_error *err)
{
	for (uint32_t i = 0; i < n; i++)
		if (ports[i].role == XNND_ROLE_FREE)
			return (int)i;
	return xnnd_error_set(err, -EINVAL, "the model has no free %s", kind);
}

/* The axis of the window's length, else the last open one; -1 if there is none. */
static int find_time_axis(const struct xnnd_shape *shape, int64_t length)
{
	for (int i = shape->rank - 1; i >= 0; i--)
		if (shape->dims[i] == length)
			return i;
	for (int i = shape->rank - 1; i >= 0; i--)
		if (shape->dims[i] == XNND_DIM_OPEN)
			return i;
	return -1;
}

/* The only axis of @shape that is not 1 long, or -1. */
static int find_only_long_axis(const struct xnnd_shape *shape)
{
	int found = -1;

	for (int axis = 0; axis < shape->rank; axis++) {
		if (shape->dims[axis] == 1)
			continue;
		if (found >= 0)
			return -1;
		found = axis;
	}
	return found;
}

/* Gives the model the history that it needs for a time axis of @length, if the options left that out. */
static int complete_history(struct xnnd_model *model, int64_t length, struct xnnd_error *err)
{
	uint32_t given = model->history;
	uint32_t needed = given;
	bool can_probe =
		length == XNND_DIM_OPEN && !model->is_pipeline && !model->info.audio_causal && !model->info.unsupported;

	if (length != XNND_DIM_OPEN)
		needed = (uint32_t)(length - model->block);
	else if (can_probe)
		needed = xnnd_model_find_history(model);

	int rc = can_probe && !given && !model->info.stateful ? xnnd_model_cover_padding(model, &needed, err) : 0;

	if (rc < 0)
		return rc;
	/* State would hear each sample several times if windows overlapped, which only its owner can want. */
	if (needed != given && (given || (model->info.stateful && length != XNND_DIM_OPEN)))
		return xnnd_error_set(err, -EINVAL, "with a block of %u, \"history\" must be %s%u, not %u",
				      model->block, length == XNND_DIM_OPEN ? "at least " : "", needed, given);
	model->history = needed;
	model->info.audio_history = needed;
	model->info.stateful |= needed > 0;
	return 0;
}

static int bind_audio(struct xnnd_model *model, const struct xnnd_audio_options *audio, struct xnnd_error *err)
{
	struct xnnd_model_info *info = &model->info;
	int input = audio->input ? xnnd_model_find_input(model, audio->input, err)
				 : first_free(model->inputs, info->n_inputs, "input", err);
	int output = input < 0	     ? input
		     : audio->output ? xnnd_model_find_output(model, audio->output, err)
				     : first_free(model->outputs, info->n_outputs, "output", err);

	if (output < 0)
		return -EINVAL;

	const struct xnnd_port *port = &model->inputs[input];
	int64_t length = (int64_t)audio->block + audio->history;
	int axis = !audio->has_axis  ? find_time_axis(&port->shape, length)
		   : audio->axis < 0 ? audio->axis + port->shape.rank
				     : audio->axis;

	if (axis < 0 && !audio->has_axis)
		axis = find_only_long_axis(&port->shape);
	if (port->role != XNND_ROLE_FREE || model->outputs[output].role != XNND_ROLE_FREE)
		return xnnd_error_set(err, -EINVAL,
				      "its input and output cannot also be a constant, a control or state");
	if (axis < 0 || axis >= port->shape.rank ||
	    (port->shape.dims[axis] != XNND_DIM_OPEN && port->shape.dims[axis] < audio->block))
		return xnnd_error_set(err, -EINVAL,
				      "input \"%s\" is %s, which has no %saxis for %u past and %u new samples",
				      port->name, xnnd_shape_text(&port->shape).text, audio->has_axis ? "such " : "",
				      audio->history, audio->block);
	info->audio_input = input;
	info->audio_output = output;
	info->audio_axis = axis;
	info->audio_rate = audio->rate;
	info->audio_block = audio->block;
	info->audio_latency = audio->latency;
	info->audio_causal = info->file->audio.is_causal;
	model->block = audio->block;
	model->history = audio->history;
	return complete_history(model, port->shape.dims[axis], err);
}

/* The file's knobs are controls, unless the options have given them a role. */
static int bind_file_controls(struct xnnd_model *model, struct xnnd_error *err)
{
	const struct xnnd_file_settings *file = model->info.file;
	int rc = 0;

	for (uint32_t i = 0; !rc && i < file->n_controls; i++) {
		const struct xnnd_port *port = &model->inputs[file->controls[i].input];
		struct xnnd_input_value value = { port->name, &file->controls[i].start, 1 };

		if (port->role == XNND_ROLE_FREE)
			rc = bind_value(model, &value, XNND_ROLE_CONTROL, err);
	}
	return rc;
}

/* Completes @audio with what the file says, and binds it if it then has a block. */
static int bind_audio_with_file(struct xnnd_model *model, struct xnnd_audio_options audio, struct xnnd_error *err)
{
	const struct xnnd_file_audio *file = &model->info.file->audio;

	if (file->block && audio.history)
		return xnnd_error_set(err, -EINVAL, "this model keeps its own past, so leave \"history\" out");
	if (file->block && !audio.has_axis) {
		audio.has_axis = true;
		audio.axis = 0;
	}
	if (!audio.rate)
		audio.rate = file->rate;
	if (!audio.block)
		audio.block = file->block;
	return audio.block ? bind_audio(model, &audio, err) : 0;
}

int xnnd_model_apply_options(struct xnnd_model *model, const struct xnnd_model_options *options, struct xnnd_error *err)
{
	int rc;

	if (options->threads > MAX_THREADS)
		return xnnd_error_set(err, -EINVAL, "threads: the limit is %d", MAX_THREADS);
	model->n_threads = XNND_MAX(options->threads, 1);
	model->is_pipeline = options->n_stages > 0;
	model->has_seed = options->has_seed;
	model->seed = options->seed;
	model->fed_by = xnnd_region_alloc(&model->program.graph->region, model->info.n_inputs, sizeof(int));
	if (!model->fed_by)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < model->info.n_inputs; i++)
		model->fed_by[i] = -1;
	for (size_t i = 0; i < options->n_constants; i++)
		if ((rc = bind_value(model, &options->constants[i], XNND_ROLE_CONSTANT, err)))
			return xnnd_error_prefix(err, rc, "constants");
	for (size_t i = 0; i < options->n_controls; i++)
		if ((rc = bind_value(model, &options->controls[i], XNND_ROLE_CONTROL, err)))
			return xnnd_error_prefix(err, rc, "controls");
	for (size_t i = 0; i < options->n_state; i++)
		if ((rc = bind_state(model, &options->state[i], err)))
			return xnnd_error_prefix(err, rc, "state");
	rc = bind_file_controls(model, err);
	if (rc)
		return rc;
	rc = bind_audio_with_file(model, options->audio, err);
	if (rc)
		return xnnd_error_prefix(err, rc, "audio");
	return 0;
}
