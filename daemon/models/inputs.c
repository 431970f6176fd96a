#include "daemon/models/inputs.h"

#include <stdio.h>

static bool has_name(const struct xnnd_job_input *given)
{
	return given->name && given->name[0];
}

static int find_position(const struct xnnd_model *model, const struct xnnd_job_input *given, size_t n_given,
			 const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	uint32_t n_free = 0;

	if (has_name(given))
		return xnnd_model_find_input(model, given->name, err);
	if (given->position >= 0 && (uint32_t)given->position < info->n_inputs)
		return given->position;
	if (given->position >= 0)
		return xnnd_error_set(err, -EINVAL, "there is no input %d: the model has %u", given->position,
				      info->n_inputs);
	for (uint32_t i = 0; i < info->n_inputs; i++) {
		if (info->inputs[i].role == XNND_ROLE_FREE && inputs[i].dtype == XNND_DTYPE_NONE)
			return (int)i;
		n_free += info->inputs[i].role == XNND_ROLE_FREE;
	}
	return xnnd_error_set(err, -EINVAL, "too many inputs: got %zu, but the model expects %u", n_given, n_free);
}

static int place(const struct xnnd_model *model, uint32_t position, const struct xnnd_tensor *tensor, bool stream,
		 struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_port *port = &xnnd_model_info(model)->inputs[position];

	if (inputs[position].dtype != XNND_DTYPE_NONE)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is given twice", port->name);
	if (port->role == XNND_ROLE_CONSTANT)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is a constant in the config; leave it out",
				      port->name);
	if (stream && port->role == XNND_ROLE_STATE)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is the stream's state; leave it out", port->name);
	if (!xnnd_dtype_size(tensor->dtype) || !xnnd_shape_is_valid(&tensor->shape))
		return xnnd_error_set(err, -EINVAL, "input \"%s\" needs a type and all its dimensions", port->name);
	inputs[position] = *tensor;
	return 0;
}

int xnnd_inputs_place(const struct xnnd_model *model, const struct xnnd_job_input *given, size_t n_given, bool stream,
		      struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	/* First those that say where they go, and then the rest. */
	for (int pass = 0; pass < 2; pass++) {
		for (size_t i = 0; i < n_given; i++) {
			bool says_where = has_name(&given[i]) || given[i].position >= 0;

			if (says_where != (pass == 0))
				continue;

			int position = find_position(model, &given[i], n_given, inputs, err);

			if (position < 0 || place(model, (uint32_t)position, &given[i].tensor, stream, inputs, err) < 0)
				return -EINVAL;
		}
	}
	return 0;
}

int xnnd_inputs_check(const struct xnnd_model *model, const struct xnnd_tensor *inputs, bool stream,
		      struct xnnd_error *err)
{
	for (uint32_t i = 0; i < xnnd_model_info(model)->n_inputs; i++)
		if (inputs[i].dtype != XNND_DTYPE_NONE && xnnd_model_check_input(model, i, &inputs[i], stream, err) < 0)
			return -EINVAL;
	return 0;
}

int xnnd_inputs_check_complete(const struct xnnd_model *model, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);

	for (uint32_t i = 0; i < info->n_inputs; i++) {
		const struct xnnd_port *port = &info->inputs[i];
		bool needs_data = port->role == XNND_ROLE_FREE || inputs[i].dtype != XNND_DTYPE_NONE;

		if (needs_data && !inputs[i].data)
			return xnnd_error_set(err, -EINVAL, "input \"%s\" is missing: expected %s%s", port->name,
					      xnnd_dtype_name(port->dtype), xnnd_shape_text(&port->shape).text);
	}
	return 0;
}

int xnnd_inputs_from_shapes(const struct xnnd_model *model, const struct xnnd_shape_set *set, bool stream,
			    struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	for (size_t i = 0; i < set->n_inputs; i++) {
		int position = xnnd_model_find_input(model, set->inputs[i].name, err);

		if (position < 0)
			return -EINVAL;

		struct xnnd_tensor tensor = { xnnd_model_info(model)->inputs[position].dtype, set->inputs[i].shape,
					      NULL };

		if (place(model, (uint32_t)position, &tensor, stream, inputs, err) < 0)
			return -EINVAL;
	}
	return xnnd_inputs_check(model, inputs, stream, err);
}

void xnnd_inputs_describe(const struct xnnd_model *model, const struct xnnd_tensor *inputs, struct xnnd_error *text)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	size_t length = 0;

	text->message[0] = '\0';
	for (uint32_t i = 0; i < info->n_inputs && length < sizeof(text->message); i++)
		if (inputs[i].dtype != XNND_DTYPE_NONE && info->inputs[i].role != XNND_ROLE_CONSTANT)
			length += (size_t)snprintf(text->message + length, sizeof(text->message) - length, "%s%s %s",
						   length ? ", " : "", info->inputs[i].name,
						   xnnd_shape_text(&inputs[i].shape).text);
}

static bool is_open(const struct xnnd_shape *shape)
{
	for (int i = 0; i < shape->rank; i++)
		if (shape->dims[i] == XNND_DIM_OPEN)
			return true;
	return shape->rank == XNND_RANK_UNKNOWN;
}

bool xnnd_inputs_are_open(const struct xnnd_model *model)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);

	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (info->inputs[i].role != XNND_ROLE_CONSTANT && is_open(&info->inputs[i].shape))
			return true;
	return false;
}

struct xnnd_wire_tensor xnnd_describe_port(const struct xnnd_port *port, uint32_t position)
{
	return (struct xnnd_wire_tensor){
		.name = port->name,
		.alias = port->alias,
		.position = (uint16_t)position,
		.role = (uint16_t)port->role,
		.scale = port->scale,
		.zero_point = port->zero_point,
		.tensor = { port->dtype, port->shape, NULL },
	};
}

const char *xnnd_role_name(enum xnnd_role role)
{
	static const char *const names[] = {
		[XNND_ROLE_FREE] = "free",
		[XNND_ROLE_CONSTANT] = "constant",
		[XNND_ROLE_CONTROL] = "control",
		[XNND_ROLE_STATE] = "state",
	};

	return names[role];
}
