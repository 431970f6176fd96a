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
		if (inputs[i].dtype == XNND_DTYPE_NONE && fill && !info->inputs[i].steers)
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

	const struct xnnd_port *lacking = xnnd_inputs_fill_steering(model, inputs);

	if (lacking)
		return xnnd_error_set(err, -EINVAL,
				      "a shape or a branch depends on input \"%s\", so give its value when the stream "
				      "opens, or list it in \"constants\"",
				      lacking->name);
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
