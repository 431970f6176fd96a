#include "daemon/models/stream-shapes.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/models/inputs.h"

struct xnnd_stream_plan {
	struct xnnd_stream_plan *next;
	struct xnnd_plan *plan;
	unsigned n_users;
};

int xnnd_stream_model_get_plan(struct xnnd_version *version, const struct xnnd_tensor *inputs, struct xnnd_plan **out,
			       struct xnnd_error *err)
{
	struct xnnd_plan_request request = { .inputs = inputs, .stream = true };
	struct xnnd_stream_plan *shared = version->streaming->plans;

	while (shared && !xnnd_plan_matches(shared->plan, &request))
		shared = shared->next;
	if (!shared) {
		if (!(shared = calloc(1, sizeof(*shared))))
			return xnnd_error_no_memory(err);

		int status = xnnd_version_make_plan(version, &request, &shared->plan, err);

		if (status < 0) {
			free(shared);
			return status;
		}
		shared->next = version->streaming->plans;
		version->streaming->plans = shared;
	}
	shared->n_users++;
	*out = shared->plan;
	return 0;
}

void xnnd_stream_model_put_plan(struct xnnd_version *version, struct xnnd_plan *plan)
{
	struct xnnd_stream_plan **link = &version->streaming->plans;

	if (!plan)
		return;
	while ((*link)->plan != plan)
		link = &(*link)->next;

	struct xnnd_stream_plan *shared = *link;

	if (--shared->n_users > 0)
		return;
	*link = shared->next;
	xnnd_version_drop_plan(version, plan);
	free(shared);
}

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

int xnnd_stream_model_complete(const struct xnnd_version *version, struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_model_config *config = version->config;
	size_t set = 0;

	while (set < config->n_shapes && !agrees(version->model, &config->shapes[set], inputs, false))
		set++;
	if (set < config->n_shapes)
		agrees(version->model, &config->shapes[set], inputs, true);
	else if (config->strict_shapes && (config->n_shapes || !is_default(xnnd_model_info(version->model), inputs)))
		return xnnd_error_set(err, -EINVAL,
				      "model \"%s\" has \"strict_shapes\", and these are not among its \"shapes\"",
				      config->name);

	const struct xnnd_port *lacking = xnnd_inputs_fill_steering(version->model, inputs);

	if (lacking)
		return xnnd_error_set(err, -EINVAL,
				      "a shape or a branch depends on input \"%s\", so give its value when the stream "
				      "opens, or list it in \"constants\"",
				      lacking->name);
	return 0;
}

/* True if the model or the config gives the shape of every free input. */
static bool is_settled(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs)
{
	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (info->inputs[i].role == XNND_ROLE_FREE && (int)i != info->audio_input &&
		    inputs[i].dtype == XNND_DTYPE_NONE && !xnnd_shape_is_valid(&info->inputs[i].shape))
			return false;
	return true;
}

static int prepare(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct xnnd_tensor *inputs = calloc(info->n_inputs + 1, sizeof(*inputs));
	int status = 0;

	if (!inputs)
		return xnnd_error_no_memory(err);
	if (xnnd_stream_model_complete(version, inputs, NULL) == 0 &&
	    (info->has_default_shape || is_settled(info, inputs)))
		status = xnnd_stream_model_get_plan(version, inputs, &version->streaming->prepared, err);
	free(inputs);
	return status < 0 ? xnnd_error_prefix(err, status, "as a stream") : 0;
}

int xnnd_stream_model_new(struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_config *config = version->config;
	struct xnnd_stream_model *streaming = aligned_alloc(alignof(struct xnnd_stream_model), sizeof(*streaming));
	int status = 0;

	if (!streaming)
		return xnnd_error_no_memory(err);
	version->streaming = memset(streaming, 0, sizeof(*streaming));
	if (config->realtime.enabled || config->options.audio.block)
		status = prepare(version, err);
	if (status < 0 || !config->realtime.enabled)
		return status;
	if (xnnd_workspace_new(false, &streaming->realtime_seat.workspace) < 0)
		return xnnd_error_no_memory(err);
	xnnd_realtime_lock_memory(&streaming->realtime);
	return xnnd_realtime_check(&config->realtime, err);
}

void xnnd_stream_model_free(struct xnnd_version *version)
{
	struct xnnd_stream_model *streaming = version->streaming;

	if (!streaming)
		return;
	xnnd_realtime_stop(&streaming->realtime);
	xnnd_stream_model_put_plan(version, streaming->prepared);
	xnnd_workspace_unref(streaming->realtime_seat.workspace);
	free(streaming);
	version->streaming = NULL;
}
