/* specialise.c: binds a request's shapes to a model's inputs, with a stream's state and window around the graph. */
#include "lib/ops/delay.h"
#include "lib/ops/movement.h"
#include "lib/runtime/model-private.h"

#define MAX_STEERING_BYTES 65536

struct xnnd_tensor xnnd_model_complete_input(const struct xnnd_model *model, const struct xnnd_plan_request *request,
					     uint32_t index)
{
	const struct xnnd_port *port = &model->inputs[index];
	struct xnnd_tensor tensor = { port->dtype, port->shape, NULL };

	if (request->inputs && request->inputs[index].dtype && port->role != XNND_ROLE_CONSTANT) {
		tensor = request->inputs[index];
		if (!tensor.data && xnnd_shape_equal(&tensor.shape, &port->value.shape))
			tensor.data = port->value.data;
		return tensor;
	}
	if (port->value.data)
		return port->value;
	for (int i = 0; i < tensor.shape.rank; i++)
		if (tensor.shape.dims[i] == XNND_DIM_OPEN)
			tensor.shape.dims[i] = 1;
	if ((int)index == model->info.audio_input)
		tensor.shape.dims[model->info.audio_axis] =
			(int64_t)model->block + (request->stream ? 0 : model->history);
	return tensor;
}

bool xnnd_model_pins_input(const struct xnnd_model *model, uint32_t index, bool stream)
{
	const struct xnnd_port *port = &model->inputs[index];

	return port->steers && port->role != XNND_ROLE_CONSTANT && !(stream && port->role == XNND_ROLE_STATE);
}

static uint32_t build_silence(struct xnnd_builder *b, const struct xnnd_port *port, const struct xnnd_shape *shape)
{
	return xnnd_build_full(b, port->dtype, shape, port->scale != 0 ? port->zero_point : 0);
}

static uint32_t build_pinned(struct xnnd_builder *b, const struct xnnd_port *port, const struct xnnd_tensor *tensor)
{
	size_t bytes = xnnd_tensor_bytes(tensor->dtype, &tensor->shape);

	if (bytes > MAX_STEERING_BYTES)
		return xnnd_build_fail(b, -ENOTSUP,
				       "a shape or a branch depends on the values of input \"%s\", which is past the "
				       "limit of %d bytes for that",
				       port->name, MAX_STEERING_BYTES);
	if (bytes && !tensor->data)
		return xnnd_build_fail(b, -EINVAL,
				       "a shape or a branch depends on the value of input \"%s\": give it, or fix it "
				       "under \"constants\"",
				       port->name);
	return xnnd_build_constant(b, tensor->dtype, &tensor->shape, bytes ? tensor->data : "");
}

/* Returns what the imported graph sees as input @index. */
static uint32_t bind_input(const struct xnnd_model *model, const struct xnnd_plan_request *request, uint32_t index,
			   struct xnnd_builder *b)
{
	const struct xnnd_port *port = &model->inputs[index];
	struct xnnd_tensor tensor = xnnd_model_complete_input(model, request, index);
	struct xnnd_error err;

	if (xnnd_model_check_input(model, index, &tensor, request->stream, &err))
		return xnnd_build_fail(b, -EINVAL, "%s", err.message);

	uint32_t input = xnnd_build_input(b, tensor.dtype, &tensor.shape);

	if (port->role == XNND_ROLE_CONSTANT)
		return xnnd_build_constant(b, tensor.dtype, &tensor.shape, tensor.data);
	if (xnnd_model_pins_input(model, index, request->stream))
		return build_pinned(b, port, &tensor);
	if (!xnnd_shape_count(&tensor.shape))
		return xnnd_build_constant(b, tensor.dtype, &tensor.shape, "");
	if (request->stream && port->role == XNND_ROLE_STATE)
		return xnnd_build_state(b, build_silence(b, port, &tensor.shape));
	if (request->stream && (int)index == model->info.audio_input) {
		tensor.shape.dims[model->info.audio_axis] = 1;
		return xnnd_build_delay(b, input, model->info.audio_axis, model->history,
					build_silence(b, port, &tensor.shape));
	}
	return input;
}

/* An audio output as long as the window repeats earlier blocks, so only its end is kept. */
static uint32_t keep_newest(const struct xnnd_model *model, uint32_t output, struct xnnd_builder *b)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, output);

	for (int axis = shape->rank - 1; axis >= 0; axis--)
		if (shape->dims[axis] == (int64_t)model->history + model->block)
			return xnnd_build_narrow(b, output, axis, model->history, model->block);
	return output;
}

void xnnd_model_specialise(const struct xnnd_model *model, const struct xnnd_plan_request *request,
			   struct xnnd_builder *b)
{
	const struct xnnd_model_info *info = &model->info;
	uint32_t *in = xnnd_build_alloc(b, info->n_inputs + info->n_outputs, sizeof(*in));

	if (info->unsupported)
		xnnd_build_fail(b, -ENOTSUP, "not supported: %s", info->unsupported);
	if (!xnnd_build_ok(b))
		return;

	uint32_t *out = in + info->n_inputs;

	for (uint32_t i = 0; xnnd_build_ok(b) && i < info->n_inputs; i++)
		in[i] = bind_input(model, request, i, b);
	xnnd_build_inline(b, model->program.graph, in, out);
	for (uint32_t i = 0; request->stream && i < info->n_inputs; i++)
		if (model->fed_by[i] >= 0)
			xnnd_build_set_state(b, in[i], out[model->fed_by[i]]);
	for (uint32_t k = 0; k < info->n_outputs; k++)
		xnnd_build_output(b, request->stream && (int)k == info->audio_output ? keep_newest(model, out[k], b)
										     : out[k]);
}
