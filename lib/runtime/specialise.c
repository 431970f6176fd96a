/* specialise.c: binds a request's shapes to a model's inputs, with a stream's state and window around the graph. */
#include "lib/ops/delay.h"
#include "lib/ops/movement.h"
#include "lib/runtime/stages.h"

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

bool xnnd_model_can_pin(const struct xnnd_model *model, const struct xnnd_plan_request *request, uint32_t index)
{
	const struct xnnd_port *port = &model->inputs[index];

	if (!request->stream || !port->steers || port->role == XNND_ROLE_CONSTANT || port->role == XNND_ROLE_STATE)
		return false;
	return (int)index != model->info.audio_input && xnnd_model_complete_input(model, request, index).data;
}

static uint32_t build_silence(struct xnnd_builder *b, const struct xnnd_port *port, const struct xnnd_shape *shape)
{
	return xnnd_build_full(b, port->dtype, shape, port->scale != 0 ? port->zero_point : 0);
}

/* Returns what the imported graph sees as input @index. */
static uint32_t bind_input(const struct xnnd_model *model, const struct xnnd_plan_request *request, uint32_t index,
			   bool pins, struct xnnd_builder *b)
{
	const struct xnnd_port *port = &model->inputs[index];
	struct xnnd_tensor tensor = xnnd_model_complete_input(model, request, index);
	struct xnnd_error err;

	if (xnnd_model_check_input(model, index, &tensor, request->stream, &err))
		return xnnd_build_fail(b, -EINVAL, "%s", err.message);

	uint32_t input = xnnd_build_input(b, tensor.dtype, &tensor.shape);

	if (port->role == XNND_ROLE_CONSTANT)
		return xnnd_build_constant(b, tensor.dtype, &tensor.shape, tensor.data);
	if (pins && xnnd_model_can_pin(model, request, index))
		return xnnd_build_given(b, tensor.dtype, &tensor.shape, tensor.data);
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
static void expand_newest(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_model *model = node->params;
	const struct xnnd_shape *shape = xnnd_build_shape(b, in[0]);
	int64_t n_old = model->history - model->n_lost;
	int axis = shape->rank - 1;

	while (axis >= 0 && shape->dims[axis] != n_old + model->block)
		axis--;
	out[0] = axis < 0 ? in[0] : xnnd_build_narrow(b, in[0], axis, n_old, model->block);
}

static const struct xnnd_op op_newest = { .name = "newest", .expand = expand_newest };

/* What only they need is then dead, and no longer keeps its neighbours from being fused. Their types stay known. */
static void empty_outputs(struct xnnd_builder *b, uint32_t *out, uint64_t unwanted)
{
	for (; unwanted && xnnd_build_ok(b); unwanted >>= 1, out++)
		if ((unwanted & 1) && !xnnd_build_is_pending(b, *out))
			*out = xnnd_build_constant(b, xnnd_build_dtype(b, *out), &(struct xnnd_shape){ .rank = 1 }, "");
}

/* Leaves @cut as it is if the model needs no stages. */
static void build_model(const struct xnnd_model *model, const struct xnnd_plan_request *request, bool pins,
			struct xnnd_builder *b, struct xnnd_cut *cut)
{
	const struct xnnd_model_info *info = &model->info;
	uint32_t *in = xnnd_build_alloc(b, info->n_inputs + info->n_outputs, sizeof(*in));

	if (info->unsupported)
		xnnd_build_fail(b, -ENOTSUP, "not supported: %s", info->unsupported);
	if (!xnnd_build_ok(b))
		return;

	uint32_t *out = in + info->n_inputs;

	for (uint32_t i = 0; xnnd_build_ok(b) && i < info->n_inputs; i++)
		in[i] = bind_input(model, request, i, pins, b);
	xnnd_build_inline(b, model->program.graph, in, out);
	for (uint32_t i = 0; request->stream && i < info->n_inputs; i++)
		if (model->fed_by[i] >= 0)
			xnnd_build_set_state(b, in[i], out[model->fed_by[i]]);
	if (request->stream && info->audio_output >= 0)
		out[info->audio_output] = xnnd_build_later(b, &op_newest, model, NULL, &out[info->audio_output], 1);
	empty_outputs(b, out, request->unwanted_outputs);
	if (xnnd_builder_has_rest(b, out, info->n_outputs)) {
		xnnd_builder_cut(b, out, info->n_outputs, cut);
		return;
	}
	for (uint32_t k = 0; k < info->n_outputs; k++)
		xnnd_build_output(b, out[k]);
}

static int specialise(const struct xnnd_model *model, const struct xnnd_plan_request *request,
		      const struct xnnd_build_options *options, bool pins, struct xnnd_specialised *out,
		      struct xnnd_error *err)
{
	struct xnnd_specialised made = { .has_pins = pins };
	struct xnnd_cut cut = { 0 };
	struct xnnd_builder b;

	xnnd_builder_init(&b, options, err);
	build_model(model, request, pins, &b, &cut);

	int rc = xnnd_builder_finish(&b, &made.graph);

	if (rc)
		xnnd_graph_free(cut.rest);
	else if (cut.rest)
		rc = xnnd_stages_new(model, options, &cut, &made.stages, err);
	if (rc)
		xnnd_graph_free(made.graph);
	else
		*out = made;
	return rc;
}

static void discard(const struct xnnd_specialised *made)
{
	xnnd_stages_free(made->stages);
	xnnd_graph_free(made->graph);
}

static bool can_pin_any(const struct xnnd_model *model, const struct xnnd_plan_request *request)
{
	for (uint32_t i = 0; i < model->info.n_inputs; i++)
		if (xnnd_model_can_pin(model, request, i))
			return true;
	return false;
}

/* A stream's inputs stay free to change, unless only building their values in makes it fixed and real-time safe. */
int xnnd_model_specialise(const struct xnnd_model *model, const struct xnnd_plan_request *request,
			  const struct xnnd_build_options *options, struct xnnd_specialised *out,
			  struct xnnd_error *err)
{
	struct xnnd_specialised loose, pinned;
	int rc = specialise(model, request, options, false, &loose, err);

	if (rc)
		return rc;
	if (xnnd_stages_are_settled(loose.stages) || !can_pin_any(model, request)) {
		*out = loose;
		return 0;
	}
	rc = specialise(model, request, options, true, &pinned, err);
	if (rc) {
		discard(&loose);
		return rc;
	}

	bool is_better = xnnd_stages_are_settled(pinned.stages);

	discard(is_better ? &loose : &pinned);
	*out = is_better ? pinned : loose;
	return 0;
}
