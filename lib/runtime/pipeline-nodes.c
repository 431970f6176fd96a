#include "lib/runtime/pipeline-nodes.h"

#include <stdio.h>
#include <string.h>

#include "lib/import/control.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/quantize.h"

static int count_leading(const struct xnnd_builder *b, const struct xnnd_pipeline_node *params)
{
	return params->block && !params->is_twin && !b->options.stream;
}

/* A twin has no state, even in a stream's plan. Returns what b->options.stream must be set back to. */
static bool begin_node(struct xnnd_builder *b, const struct xnnd_pipeline_node *params)
{
	bool stream = b->options.stream;

	if (params->is_twin)
		b->options.stream = false;
	return stream;
}

static uint32_t build_silence(struct xnnd_builder *b, const struct xnnd_port *port, const struct xnnd_shape *shape)
{
	return xnnd_build_full(b, port->dtype, shape, port->scale != 0 ? port->zero_point : 0);
}

static uint32_t build_silent_input(struct xnnd_builder *b, const struct xnnd_pipeline_node *params, uint32_t x)
{
	const struct xnnd_tensor *start = &params->from->value;
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	if (xnnd_build_is_constant(b, x))
		return x;
	if (start->data)
		return xnnd_build_broadcast(b, xnnd_build_constant(b, start->dtype, &start->shape, start->data),
					    &shape);
	if (params->axis >= 0)
		shape.dims[params->axis] = params->block;
	return build_silence(b, params->from, &shape);
}

static void expand_enter(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;

	out[0] = params->is_twin ? build_silent_input(b, params, in[0]) : in[0];
	if (params->axis < 0 || !count_leading(b, params))
		return;

	struct xnnd_pad_params whole_blocks = { .mode = XNND_PAD_CONSTANT };
	int64_t length = xnnd_build_shape(b, in[0])->dims[params->axis];
	uint32_t silence = build_silence(b, params->from, &(struct xnnd_shape){ 0 });

	whole_blocks.after[params->axis] = XNND_ROUND_UP(XNND_MAX(length, 1), params->block) - length;

	uint32_t padded = xnnd_build_pad(b, in[0], &whole_blocks, silence);

	out[0] = xnnd_pipeline_split(b, padded, params->axis, params->block, params->block);
}

const struct xnnd_op xnnd_op_pipeline_enter = { .name = "enter", .expand = expand_enter };

static uint32_t to_float(struct xnnd_builder *b, uint32_t x, const struct xnnd_port *from)
{
	if (from->scale != 0 && !xnnd_dtype_is_float(xnnd_build_dtype(b, x)))
		return xnnd_build_dequantize_fixed(b, x, from->scale, from->zero_point);
	return xnnd_build_cast(b, x, XNND_F32);
}

static void expand_builtin(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	uint32_t n_results = node->n_inputs - XNND_PIPELINE_N_OPERANDS;
	const uint32_t *operands = in + n_results;
	uint32_t *results = xnnd_build_alloc(b, n_results, sizeof(*results));

	if (!results)
		return;
	for (uint32_t i = 0; i < n_results; i++)
		results[i] = to_float(b, in[i], &params->from[i]);

	struct xnnd_pipeline_call call = {
		.settings = params->settings,
		.before = params->before,
		.after = params->after,
		.in = results,
		.names = params->names,
		.n_in = n_results,
		.spectrum = operands[XNND_PIPELINE_SPECTRUM_OPERAND],
		.model_input = operands[XNND_PIPELINE_MODEL_INPUT_OPERAND],
		.n_leading = count_leading(b, params),
	};
	bool stream = begin_node(b, params);

	if (operands[XNND_PIPELINE_SILENCE_OPERAND])
		call.silence = to_float(b, operands[XNND_PIPELINE_SILENCE_OPERAND], params->from);
	if (xnnd_build_ok(b))
		out[0] = params->op->build(b, &call);
	b->options.stream = stream;
}

const struct xnnd_op xnnd_op_pipeline_builtin = { .name = "stage", .expand = expand_builtin };

/* Real values are kept. Rounding them to plain integers is refused, since nothing says on what scale. */
static uint32_t convert(struct xnnd_builder *b, uint32_t x, const struct xnnd_port *from, const struct xnnd_port *to)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, x);
	bool is_real = xnnd_dtype_is_float(dtype) || from->scale != 0;

	if (dtype == to->dtype && from->scale == to->scale && from->zero_point == to->zero_point)
		return x;
	if (xnnd_dtype_is_float(to->dtype))
		return xnnd_build_cast(b, to_float(b, x, from), to->dtype);
	if (to->scale != 0)
		return xnnd_build_quantize_fixed(b, to_float(b, x, from), to->dtype, to->scale, to->zero_point);
	if (is_real)
		return xnnd_build_fail(b, -EINVAL, "input \"%s\" takes %s%s, but is given %s%s", to->name,
				       xnnd_dtype_name(to->dtype), xnnd_shape_text(&to->shape).text,
				       xnnd_dtype_name(dtype), xnnd_shape_text(xnnd_build_shape(b, x)).text);
	return xnnd_build_cast(b, x, to->dtype);
}

static void expand_fit(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	const struct xnnd_model *model = params->model;
	const struct xnnd_port *to = params->to;
	bool is_audio = to - model->inputs == model->info.audio_input;
	int n_leading = count_leading(b, params), axis = model->info.audio_axis;
	struct xnnd_shape wanted = to->shape;
	char taker[256];

	snprintf(taker, sizeof(taker), "input \"%s\"", to->name);
	if (is_audio && !model->info.audio_causal)
		wanted.dims[axis] = model->block;
	out[0] = xnnd_pipeline_fit(b, convert(b, in[0], params->from, to), n_leading, &wanted, taker);
	if (!is_audio || !xnnd_build_ok(b))
		return;

	struct xnnd_shape row = xnnd_pipeline_shape(b, out[0], n_leading);
	bool stream = begin_node(b, params);

	row.dims[axis] = 1;
	out[0] = xnnd_pipeline_remember(b, out[0], n_leading, axis, model->history, build_silence(b, to, &row));
	b->options.stream = stream;
}

const struct xnnd_op xnnd_op_pipeline_fit = { .name = "fit", .expand = expand_fit };

static void expand_supply(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;

	out[0] = params->op->supply(b, in[0], params->to->dtype, &params->to->shape);
}

const struct xnnd_op xnnd_op_pipeline_supply = { .name = "supply", .expand = expand_supply };

static void expand_invoke(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	const struct xnnd_model *model = params->model;
	uint32_t *inputs = xnnd_build_alloc(b, model->info.n_inputs + model->info.n_outputs, sizeof(*inputs));

	if (!inputs)
		return;

	uint32_t *outputs = inputs + model->info.n_inputs;

	for (uint32_t i = 0; i < model->info.n_inputs; i++) {
		const struct xnnd_tensor *value = &model->inputs[i].value;

		if (model->inputs[i].role == XNND_ROLE_CONSTANT)
			inputs[i] = xnnd_build_constant(b, value->dtype, &value->shape, value->data);
	}
	for (uint32_t i = 0; i < node->n_inputs; i++)
		inputs[params->inputs[i]] = in[i];
	if (!xnnd_build_ok(b))
		return;
	xnnd_build_inline(b, model->program.graph, inputs, outputs);
	if (!xnnd_build_ok(b)) /* the file's node has put its own label on the message */
		xnnd_error_prefix(b->err, b->status, "%s", params->label);
	for (uint32_t k = 0; k < node->n_outputs; k++)
		out[k] = outputs[params->outputs[k]];
}

const struct xnnd_op xnnd_op_pipeline_invoke = { .name = "invoke", .expand = expand_invoke };

static uint32_t build_first_state(struct xnnd_builder *b, const struct xnnd_pipeline_node *params, uint32_t index)
{
	struct xnnd_plan_request nothing_given = { 0 };
	struct xnnd_tensor tensor = xnnd_model_complete_input(params->model, &nothing_given, params->inputs[index]);

	return build_silence(b, &params->model->inputs[params->inputs[index]], &tensor.shape);
}

static bool has_variables(const struct xnnd_model *model)
{
	const struct xnnd_graph *graph = model->program.graph;

	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op->flags & XNND_OP_HAS_EFFECT)
			return true;
	return false;
}

/* A causal model keeps its own past, and takes a signal of any length. So it hears all blocks at once. */
static void call_on_joined_blocks(struct xnnd_builder *b, const struct xnnd_pipeline_node *params, uint32_t *in,
				  uint32_t *out)
{
	int axis = params->model->info.audio_axis;
	int64_t length = xnnd_build_shape(b, in[0])->dims[1 + axis];

	in[0] = xnnd_pipeline_join(b, in[0], axis);
	xnnd_build_inline(b, params->body, in, out);
	for (uint32_t k = 0; k < params->body->outputs.n; k++)
		out[k] = xnnd_pipeline_split(b, out[k], axis, length, length);
}

static void call_on_each_block(struct xnnd_builder *b, const struct xnnd_pipeline_node *params, const uint32_t *in,
			       uint32_t *out)
{
	struct xnnd_loop loop = {
		.body = params->body,
		.n_carried = params->n_states,
		.n_scanned = params->n_chained,
		.n_fixed = params->body->inputs.n - params->n_states - params->n_chained,
		.n_stacked = params->body->outputs.n - params->n_states,
	};

	if (has_variables(params->model) && xnnd_build_shape(b, in[params->n_states])->dims[0] > 1)
		xnnd_build_fail(b, -ENOTSUP,
				"the file keeps variables from call to call, so a request may bring only one block; "
				"use a stream");
	xnnd_build_loop(b, &loop, XNND_NO_VALUE, XNND_NO_VALUE, in, out);
}

static void expand_call(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	const struct xnnd_graph *body = params->body;
	uint32_t *inputs = xnnd_build_alloc(b, body->inputs.n + body->outputs.n, sizeof(*inputs));

	if (!inputs)
		return;

	uint32_t *outputs = inputs + body->inputs.n;
	bool stream = begin_node(b, params);

	for (uint32_t i = 0; i < params->n_states; i++)
		inputs[i] = xnnd_build_state(b, build_first_state(b, params, i));
	memcpy(inputs + params->n_states, in, node->n_inputs * sizeof(*in));
	if (!count_leading(b, params))
		xnnd_build_inline(b, body, inputs, outputs);
	else if (params->model->info.audio_causal && !params->n_states && params->n_chained == 1)
		call_on_joined_blocks(b, params, inputs, outputs);
	else
		call_on_each_block(b, params, inputs, outputs);
	for (uint32_t i = 0; i < params->n_states; i++)
		xnnd_build_set_state(b, inputs[i], outputs[i]);
	memcpy(out, outputs + params->n_states, node->n_outputs * sizeof(*out));
	b->options.stream = stream;
}

const struct xnnd_op xnnd_op_pipeline_call = { .name = "call", .expand = expand_call };

/* The last axis of a block of @x that is @length long, or -1. */
static int find_axis(const struct xnnd_builder *b, uint32_t x, int n_leading, int64_t length)
{
	struct xnnd_shape shape = xnnd_pipeline_shape(b, x, n_leading);
	int axis = shape.rank - 1;

	while (axis >= 0 && shape.dims[axis] != length)
		axis--;
	return axis;
}

static void expand_trim(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	const struct xnnd_model *model = params->model;
	int n_leading = count_leading(b, params);
	int64_t n_old = model->history - model->n_lost;
	int axis = find_axis(b, in[0], n_leading, n_old + model->block);

	out[0] = axis < 0 ? in[0] : xnnd_build_narrow(b, in[0], n_leading + axis, n_old, model->block);
}

const struct xnnd_op xnnd_op_pipeline_trim = { .name = "trim", .expand = expand_trim };

/* A signal becomes as long as the one that came in. Anything else is joined along its first axis. */
static void expand_leave(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pipeline_node *params = node->params;
	enum xnnd_pipeline_content content = params->after.content;

	out[0] = in[0];
	if (!count_leading(b, params) || xnnd_build_rank(b, in[0]) < 2)
		return;

	bool may_be_signal = content == XNND_PIPELINE_SIGNAL || content == XNND_PIPELINE_ANY;
	int time = may_be_signal ? find_axis(b, in[0], 1, params->block) : -1;

	out[0] = xnnd_pipeline_join(b, in[0], XNND_MAX(time, 0));
	if (time >= 0)
		out[0] = xnnd_build_narrow(b, out[0], time, 0, xnnd_build_shape(b, in[1])->dims[params->axis]);
}

const struct xnnd_op xnnd_op_pipeline_leave = { .name = "leave", .expand = expand_leave };
