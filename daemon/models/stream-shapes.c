#include "daemon/models/stream-shapes.h"

#include "daemon/models/inputs.h"

/* With @fill, it also gives the set's shapes to the inputs that have none. The audio input has its own. */
static bool agrees(const struct xnnd_model *model, const struct xnnd_shape_set *set, struct xnnd_tensor *inputs,
		   bool fill)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);

	for (const struct xnnd_named_shape *named = set->inputs; named < set->inputs + set->n_inputs; named++) {
		int i = xnnd_model_find_input(model, named->name, NULL);

		if (i < 0 || i == info->audio_input)
			continue;
		if (inputs[i].dtype != XNND_DTYPE_NONE && !xnnd_shape_equal(&inputs[i].shape, &named->shape))
			return false;
		if (inputs[i].dtype == XNND_DTYPE_NONE && fill)
			inputs[i] = (struct xnnd_tensor){ info->inputs[i].dtype, named->shape, NULL };
	}
	return true;
}

/* True if each open dimension is 1, apart from the audio input's. */
static bool is_default(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs)
{
	for (uint32_t i = 0; i < info->n_inputs; i++)
		for (int axis = 0; (int)i != info->audio_input && axis < inputs[i].shape.rank; axis++)
			if (inputs[i].shape.dims[axis] != 1 &&
			    inputs[i].shape.dims[axis] != info->inputs[i].shape.dims[axis])
				return false;
	return true;
}

int xnnd_stream_shapes_complete(const struct xnnd_model *model, const struct xnnd_model_config *config,
				struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	size_t set = 0;

	while (set < config->n_shapes && !agrees(model, &config->shapes[set], inputs, false))
		set++;
	if (set < config->n_shapes)
		agrees(model, &config->shapes[set], inputs, true);
	else if (config->strict_shapes && (config->n_shapes || !is_default(xnnd_model_info(model), inputs)))
		return xnnd_error_set(err, -EINVAL,
				      "model \"%s\" has \"strict_shapes\", and these are not among its \"shapes\"",
				      config->name);
	return 0;
}

bool xnnd_stream_shapes_are_known(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs)
{
	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (info->inputs[i].role == XNND_ROLE_FREE && (int)i != info->audio_input &&
		    inputs[i].dtype == XNND_DTYPE_NONE && !xnnd_shape_is_valid(&info->inputs[i].shape))
			return false;
	return true;
}

/* The first free input, other than the audio, whose value might fix the stream's sizes; or NULL. */
static const struct xnnd_port *find_steering(const struct xnnd_model_info *info)
{
	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (info->inputs[i].steers && info->inputs[i].role == XNND_ROLE_FREE && (int)i != info->audio_input)
			return &info->inputs[i];
	return NULL;
}

bool xnnd_stream_shapes_may_be_fixed(const struct xnnd_model_info *info)
{
	return find_steering(info);
}

static int check_outputs(const struct xnnd_model_info *info, const struct xnnd_plan_info *planned,
			 struct xnnd_error *err)
{
	for (uint32_t k = 0; planned->sized_late && k < info->n_outputs; k++) {
		const struct xnnd_tensor *output = &planned->outputs[k];

		if (info->outputs[k].role != XNND_ROLE_STATE &&
		    (!output->dtype || !xnnd_shape_is_valid(&output->shape)))
			return xnnd_error_set(
				err, -EINVAL,
				"a stream's blocks have fixed sizes, but that of output \"%s\" follows from "
				"the data (%s), and the file declares none",
				info->outputs[k].name,
				planned->not_realtime ? planned->not_realtime : "its branches differ");
	}
	return 0;
}

int xnnd_stream_shapes_check(const struct xnnd_model *model, const struct xnnd_model_config *config,
			     const struct xnnd_plan_info *planned, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	const struct xnnd_port *steering = find_steering(info);
	struct xnnd_error reason;
	int r = check_outputs(info, planned, &reason);

	if (r == 0 && config->realtime.enabled && planned->not_realtime)
		r = xnnd_error_set(&reason, -EINVAL, "it cannot be \"realtime\": %s", planned->not_realtime);
	if (r == 0)
		return 0;
	if (!steering)
		return xnnd_error_set(err, r, "%s", reason.message);
	return xnnd_error_set(err, r,
			      "%s. If input \"%s\" never changes, give its value when the stream opens, or list it in "
			      "\"constants\"",
			      reason.message, steering->name);
}
