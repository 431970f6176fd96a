/* recurrent.c: the fused LSTM, RNN and SVDF layers, whose states are variable tensors. */
#include "lib/ops/recurrent.h"

#include <math.h>

#include "lib/import/tflite/scope.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"

#define LAYER_NORM_EPSILON 1e-8f
#define GATE_SCALE 0x1p-12f /* of the 16-bit number that an integer LSTM hands to a gate's activation */

enum gate {
	INPUT_GATE,
	FORGET_GATE,
	CELL_GATE,
	OUTPUT_GATE,
	N_GATES
};

/* The inputs of an LSTM, from the first of one direction's weights. */
enum {
	WEIGHTS = 0,
	RECURRENCE = 4,
	PEEPHOLES = 8,
	BIASES = 11,
	PROJECTION = 15,
	PROJECTION_BIAS,
	N_LSTM_WEIGHTS
};
/* The inputs of the operators. */
enum {
	LSTM_STATES = 18,
	LSTM_NORMS = 20,
	N_LSTM_INPUTS = 24
};
enum {
	BI_LSTM_STATES = 35,
	BI_LSTM_AUXILIARY = 39,
	N_BI_LSTM_INPUTS = 48
};
enum {
	N_RNN_OPERANDS = 4,
	BI_RNN_AUXILIARY = 9,
	N_BI_RNN_INPUTS = 12
};

/* Flags of the variant. */
enum {
	IS_LSTM = 1,
	IS_SEQUENCE = 2,
	IS_BIDIRECTIONAL = 4
};

/* The inner results of an integer LSTM: each gate's sum before its norm, and the output before its projection. */
struct intermediates {
	const struct tfl_tensor *sums[N_GATES], *hidden;
};

/* One direction of an LSTM, in real values. Any of the weights may be absent. */
struct lstm {
	const struct tfl_call *c;
	uint32_t weights[N_GATES], recurrence[N_GATES], peepholes[N_GATES], biases[N_GATES], norms[N_GATES];
	uint32_t projection, projection_bias;
	const struct tfl_tensor *h_tensor, *cell_tensor;
	const struct intermediates *inner; /* NULL unless LiteRT computes it on integers */
	uint32_t h, cell;
	bool reverse;
};

static uint32_t real_input(const struct tfl_call *c, uint32_t input)
{
	return xnnd_tfl_weights(c, 0, input, NULL);
}

/* A state that the file declares for one sequence starts each of a batch. */
static uint32_t read_state(const struct tfl_call *c, uint32_t input, int64_t batch, int64_t width)
{
	uint32_t state = xnnd_tfl_dequantize(c->b, c->node->inputs[input], c->in[input]);

	state = xnnd_build_reshape(c->b, state, &XNND_SHAPE(XNND_DIM_OPEN, width));
	return xnnd_build_broadcast(c->b, state, &XNND_SHAPE(batch, width));
}

static uint32_t new_state(const struct tfl_call *c, uint32_t input, uint32_t value)
{
	if (xnnd_build_count(c->b, value) != xnnd_build_count(c->b, c->in[input]))
		return value;
	return xnnd_build_reshape(c->b, value, xnnd_build_shape(c->b, c->in[input]));
}

static struct xnnd_unary_params cell_activation(const struct tfl_call *c)
{
	static const struct xnnd_unary_params activations[] = {
		[TFL_NO_ACTIVATION] = { XNND_CLAMP, -INFINITY, INFINITY },
		[TFL_RELU] = { XNND_CLAMP, 0, INFINITY },
		[TFL_RELU_N1_TO_1] = { XNND_CLAMP, -1, 1 },
		[TFL_RELU6] = { XNND_CLAMP, 0, 6 },
		[TFL_TANH] = { XNND_TANH, 0, 0 },
	};

	return activations[c->options->cell_activation];
}

static uint32_t clip(struct xnnd_builder *b, uint32_t x, float limit)
{
	return limit > 0 ? xnnd_build_unary_with(b, XNND_CLAMP, x, -limit, limit) : x;
}

static uint32_t as_stored(struct xnnd_builder *b, const struct tfl_tensor *tensor, uint32_t x)
{
	return xnnd_tfl_dequantize(b, tensor, xnnd_tfl_quantize(b, tensor, x));
}

/* An integer LSTM holds @x in 16 bits of @scale, so that a large term is cut before the next can cancel it. */
static uint32_t saturate(const struct lstm *l, uint32_t x, float scale)
{
	return l->inner ? xnnd_build_clamp(l->c->b, x, INT16_MIN * scale, INT16_MAX * scale) : x;
}

/* @driven is the step's input times the gate's weights. */
static uint32_t lstm_gate(const struct lstm *l, enum gate gate, uint32_t driven)
{
	struct xnnd_builder *b = l->c->b;
	struct xnnd_layer_norm_params norm = { .axis = 1, .epsilon = LAYER_NORM_EPSILON };
	float scale = l->inner && l->norms[gate] ? l->inner->sums[gate]->quantization.scale : GATE_SCALE;
	uint32_t recurring = xnnd_build_linear(b, l->h, l->recurrence[gate], XNND_NO_VALUE, false);
	uint32_t sum = saturate(l, driven, scale);

	sum = saturate(l, xnnd_build_plus(b, sum, recurring), scale);
	if (l->peepholes[gate]) {
		uint32_t peeped = xnnd_build_binary(b, XNND_MUL, l->cell, l->peepholes[gate]);

		sum = saturate(l, xnnd_build_plus(b, sum, peeped), scale);
	}
	if (l->norms[gate])
		sum = saturate(l, xnnd_build_layer_norm(b, sum, &norm, l->norms[gate], l->biases[gate]), GATE_SCALE);
	if (gate == CELL_GATE)
		return xnnd_tfl_activate(b, l->c->options->cell_activation, sum);
	return xnnd_build_unary(b, XNND_SIGMOID, sum);
}

static void lstm_step(struct lstm *l, const uint32_t driven[N_GATES])
{
	struct xnnd_builder *b = l->c->b;
	const struct tfl_options *o = l->c->options;
	uint32_t forget = lstm_gate(l, FORGET_GATE, driven[FORGET_GATE]),
		 fresh = lstm_gate(l, CELL_GATE, driven[CELL_GATE]);
	uint32_t input = driven[INPUT_GATE] ? lstm_gate(l, INPUT_GATE, driven[INPUT_GATE])
					    : xnnd_build_binary(b, XNND_SUB, xnnd_build_scalar(b, XNND_F32, 1), forget);
	uint32_t kept = xnnd_build_binary(b, XNND_MUL, forget, l->cell);

	l->cell = xnnd_build_binary(b, XNND_ADD, kept, xnnd_build_binary(b, XNND_MUL, input, fresh));
	l->cell = as_stored(b, l->cell_tensor, clip(b, l->cell, o->cell_clip));

	uint32_t h = lstm_gate(l, OUTPUT_GATE, driven[OUTPUT_GATE]);

	h = xnnd_build_binary(b, XNND_MUL, h, xnnd_tfl_activate(b, o->cell_activation, l->cell));
	if (l->inner) /* without a projection, its integers are the output's as they are */
		h = xnnd_tfl_dequantize(b, l->projection ? l->inner->hidden : l->h_tensor,
					xnnd_tfl_quantize(b, l->inner->hidden, h));
	if (l->projection)
		h = clip(b, xnnd_build_linear(b, h, l->projection, l->projection_bias, false), o->projection_clip);
	l->h = as_stored(b, l->h_tensor, h);
}

/* For what the core operator lacks: a projection, normalised gates, and states that are rounded at each step. */
static uint32_t unroll_lstm(struct lstm *l, uint32_t x)
{
	struct xnnd_builder *b = l->c->b;
	int64_t n_steps = xnnd_build_shape(b, x)->dims[0];
	uint32_t *steps = xnnd_build_alloc(b, (size_t)n_steps, sizeof(*steps)), all[N_GATES] = { 0 },
		 driven[N_GATES] = { 0 };

	for (int gate = 0; gate < N_GATES; gate++)
		if (gate != INPUT_GATE || l->weights[gate])
			all[gate] = xnnd_build_linear(b, x, l->weights[gate],
						      l->norms[gate] ? XNND_NO_VALUE : l->biases[gate], false);
	for (int64_t i = 0; steps && xnnd_build_ok(b) && i < n_steps; i++) {
		int64_t t = l->reverse ? n_steps - 1 - i : i;

		for (int gate = 0; gate < N_GATES; gate++)
			driven[gate] = xnnd_build_pick(b, all[gate], 0, t);
		lstm_step(l, driven);
		steps[t] = l->h;
	}
	return xnnd_build_stack(b, steps, (uint32_t)n_steps, 0);
}

/* In the core operator's order. An input gate that is 1 - forget is the forget gate with its signs turned. */
static uint32_t join_gates(const struct lstm *l, const uint32_t gates[N_GATES], uint32_t n_gates)
{
	uint32_t parts[] = { gates[INPUT_GATE], gates[OUTPUT_GATE], gates[FORGET_GATE], gates[CELL_GATE] };

	if (!gates[FORGET_GATE])
		return XNND_NO_VALUE;
	if (!l->weights[INPUT_GATE])
		parts[0] = xnnd_build_unary(l->c->b, XNND_NEG, gates[FORGET_GATE]);
	return xnnd_build_concat(l->c->b, parts, n_gates, 0);
}

static uint32_t fuse_lstm(struct lstm *l, uint32_t x)
{
	struct xnnd_recurrent_params params = xnnd_recurrent_defaults(XNND_CELL_LSTM);
	struct xnnd_recurrent_inputs in = { .x = x, .initial_h = l->h, .initial_c = l->cell };
	uint32_t out[3] = { 0 };

	in.weights = join_gates(l, l->weights, N_GATES);
	in.recurrence = join_gates(l, l->recurrence, N_GATES);
	in.bias = join_gates(l, l->biases, N_GATES);
	in.peepholes = join_gates(l, l->peepholes, N_GATES - 1);
	params.reverse = l->reverse;
	params.cell_clip = fmaxf(l->c->options->cell_clip, 0);
	params.activations[1] = params.activations[2] = cell_activation(l->c);
	xnnd_build_recurrent(l->c->b, &params, &in, out);
	l->h = out[1];
	l->cell = out[2];
	return out[0];
}

/* One direction over @x, which is [T, B, I]. Returns every step's output, and sets the new @states. */
static uint32_t run_lstm(const struct tfl_call *c, uint32_t x, uint32_t direction, uint32_t *states)
{
	bool is_pair = c->node->op->variant & IS_BIDIRECTIONAL;
	uint32_t first = 1 + direction * N_LSTM_WEIGHTS, state = is_pair ? BI_LSTM_STATES + 2 * direction : LSTM_STATES;
	struct lstm l = { .c = c,
			  .h_tensor = c->node->inputs[state],
			  .cell_tensor = c->node->inputs[state + 1],
			  .inner = c->node->extra,
			  .reverse = direction };

	for (uint32_t gate = 0; gate < N_GATES; gate++) {
		l.weights[gate] = real_input(c, first + WEIGHTS + gate);
		l.recurrence[gate] = real_input(c, first + RECURRENCE + gate);
		l.biases[gate] = real_input(c, first + BIASES + gate);
		if (gate != CELL_GATE)
			l.peepholes[gate] = real_input(c, first + PEEPHOLES + XNND_MIN(gate, CELL_GATE));
		if (!is_pair)
			l.norms[gate] = real_input(c, LSTM_NORMS + gate);
	}
	l.projection = real_input(c, first + PROJECTION);
	l.projection_bias = real_input(c, first + PROJECTION_BIAS);

	const struct xnnd_shape *recurrence = xnnd_tfl_input_shape(c, first + RECURRENCE + OUTPUT_GATE, 2, 2);
	int64_t batch = xnnd_build_shape(c->b, x)->dims[1];

	if (!recurrence)
		return XNND_NO_VALUE;
	l.h = read_state(c, state, batch, recurrence->dims[1]);
	l.cell = read_state(c, state + 1, batch, recurrence->dims[0]);
	x = l.projection || l.norms[FORGET_GATE] || xnnd_tfl_is_quantized(l.h_tensor) ? unroll_lstm(&l, x)
										      : fuse_lstm(&l, x);
	states[0] = new_state(c, state, l.h);
	states[1] = new_state(c, state + 1, l.cell);
	return x;
}

static uint32_t run_rnn(const struct tfl_call *c, uint32_t x, uint32_t direction, uint32_t *states)
{
	struct xnnd_recurrent_params params = xnnd_recurrent_defaults(XNND_CELL_RNN);
	struct xnnd_recurrent_inputs in = { .x = x };
	uint32_t first = 1 + direction * N_RNN_OPERANDS, out[3] = { 0 };

	in.weights = real_input(c, first);
	in.recurrence = real_input(c, first + 1);
	in.bias = real_input(c, first + 2);
	in.initial_h = read_state(c, first + 3, xnnd_build_shape(c->b, x)->dims[1],
				  xnnd_build_shape(c->b, in.weights)->dims[0]);
	params.reverse = (int)direction;
	params.activations[0] = cell_activation(c);
	xnnd_build_recurrent(c->b, &params, &in, out);
	states[0] = new_state(c, first + 3, out[1]);
	return out[0];
}

static void expand_layer(const struct tfl_call *c)
{
	struct xnnd_builder *b = c->b;
	int kind = c->node->op->variant;
	uint32_t n_directions = kind & IS_BIDIRECTIONAL ? 2 : 1, n_states = kind & IS_LSTM ? 2 : 1, y[2] = { 0 };
	uint32_t *states = c->out + c->node->n_outputs - (size_t)n_directions * n_states;
	const struct xnnd_shape *shape = xnnd_tfl_input_shape(c, 0, kind & IS_SEQUENCE ? 3 : 2, 3);
	bool batch_major = kind & IS_SEQUENCE && !c->options->time_major;

	if (!shape)
		return;

	uint32_t x = batch_major ? xnnd_build_move_axis(b, c->in[0], 1, 0) : c->in[0];

	x = xnnd_tfl_dequantize(b, c->node->inputs[0], shape->rank == 2 ? xnnd_build_unsqueeze(b, x, 0) : x);
	for (uint32_t i = 0; i < n_directions; i++, states += n_states) {
		y[i] = kind & IS_LSTM ? run_lstm(c, x, i, states) : run_rnn(c, x, i, states);
		if (shape->rank == 2)
			y[i] = xnnd_build_squeeze(b, y[i], 0);
		else if (batch_major)
			y[i] = xnnd_build_move_axis(b, y[i], 1, 0);
	}
	c->out[0] = c->options->merge_outputs ? xnnd_build_concat(b, y, 2, 2) : y[0];
	if (n_directions == 2 && !c->options->merge_outputs)
		c->out[1] = y[1];
}

/* LiteRT takes five intermediates as the sign of an integer LSTM with 16-bit gates. Its activation is always tanh. */
static int import_lstm(struct tfl_scope *scope, struct tfl_step *step)
{
	struct tfl_node *node = step->node;

	if (node->inputs[0]->dtype != XNND_I8 || step->intermediates.n != N_GATES + 1)
		return xnnd_tfl_add_node(scope, step);

	struct intermediates *inner = xnnd_tfl_alloc(scope->model, 1, sizeof(*inner));

	if (!inner)
		return -ENOMEM;
	for (uint32_t i = 0; i <= N_GATES; i++) {
		bool is_used = i == N_GATES || node->inputs[LSTM_NORMS + i]->dtype;
		struct tfl_slot *slot;
		int rc = xnnd_tfl_slot(scope, step->intermediates, i, &slot);

		if (rc)
			return rc;
		if (is_used && slot->tensor->quantization.scale == 0)
			return xnnd_tfl_malformed(scope->model, "its intermediate %u has no scale", i);
		*(i < N_GATES ? &inner->sums[i] : &inner->hidden) = slot->tensor;
	}
	node->options.cell_activation = TFL_TANH;
	node->extra = inner;
	return xnnd_tfl_add_node(scope, step);
}

static int import_bidirectional(struct tfl_scope *scope, struct tfl_step *step)
{
	const struct tfl_node *node = step->node;

	if (node->n_outputs != (node->options.merge_outputs ? 1 : 2))
		return xnnd_tfl_malformed(scope->model, "it cannot have %u outputs", node->n_outputs);
	for (uint32_t i = node->op->variant & IS_LSTM ? BI_LSTM_AUXILIARY : BI_RNN_AUXILIARY; i < node->n_inputs; i++)
		if (node->inputs[i]->dtype && xnnd_shape_count(&node->inputs[i]->default_shape))
			return xnnd_tfl_refuse(scope, step, "with an auxiliary input");
	return xnnd_tfl_add_node(scope, step);
}

/* The state holds each filter's last few activations, oldest first. A unit sums `rank` filters over that time. */
static void expand_svdf(const struct tfl_call *c)
{
	enum {
		X,
		FEATURE_WEIGHTS,
		TIME_WEIGHTS,
		BIAS,
		STATE
	};
	struct xnnd_builder *b = c->b;
	const struct xnnd_shape *x = xnnd_tfl_input_shape(c, X, 2, 2),
				*time = xnnd_tfl_input_shape(c, TIME_WEIGHTS, 2, 2);

	if (!x || !time)
		return;

	int64_t batch = x->dims[0], filters = time->dims[0], memory = time->dims[1],
		rank = XNND_MAX(c->options->count, 1);
	uint32_t state = read_state(c, STATE, batch, filters * memory), input = real_input(c, X), parts[2];

	state = xnnd_build_reshape(b, state, &XNND_SHAPE(batch, filters, memory));
	parts[0] = xnnd_build_narrow(b, state, 2, 1, memory - 1);
	parts[1] = xnnd_build_linear(b, input, real_input(c, FEATURE_WEIGHTS), XNND_NO_VALUE, false);
	parts[1] = xnnd_build_unsqueeze(b, as_stored(b, c->node->inputs[STATE], parts[1]), 2);
	state = xnnd_build_concat(b, parts, 2, 2);

	uint32_t y = xnnd_build_binary(b, XNND_MUL, state, real_input(c, TIME_WEIGHTS));

	y = xnnd_build_reshape(b, y, &XNND_SHAPE(batch, filters / rank, rank * memory));
	y = xnnd_build_reduce(b, XNND_REDUCE_SUM, y, 1u << 2, false);
	y = xnnd_build_plus(b, y, xnnd_tfl_bias(c, STATE, TIME_WEIGHTS, BIAS));
	/* LiteRT's integer kernel leaves the activation to the range of its output. */
	c->out[0] =
		xnnd_tfl_is_quantized(c->node->inputs[X]) ? y : xnnd_tfl_activate(b, c->options->cell_activation, y);
	c->out[1] = new_state(c, STATE, state);
}

#define ACTIVATION TFL_ENUM(cell_activation, TFL_TANH)
#define CLIPS TFL_FLOAT(cell_clip), TFL_FLOAT(projection_clip)
#define LAYER(name, least, most, kind) \
	TFL_OPERATOR(name, expand_layer, least, most), .treatment = TFL_WEIGHTED, .variant = (kind)

const struct tfl_operator xnnd_tfl_recurrent[] = {
	{ LAYER("LSTM", 1, N_LSTM_INPUTS, IS_LSTM), .states = 3 * TFL_BIT(LSTM_STATES), .import = import_lstm,
	  .layout = TFL_LAYOUT(14, ACTIVATION, CLIPS, TFL_ONLY_ZERO("kernel_type"), TFL_IMPLIED) },
	{ LAYER("UNIDIRECTIONAL_SEQUENCE_LSTM", 1, N_LSTM_INPUTS, IS_LSTM | IS_SEQUENCE),
	  .states = 3 * TFL_BIT(LSTM_STATES), .import = import_lstm,
	  .layout = TFL_LAYOUT(71, ACTIVATION, CLIPS, TFL_BOOL(time_major), TFL_IMPLIED,
			       TFL_ONLY_ZERO("diagonal_recurrent_tensors")) },
	{ LAYER("BIDIRECTIONAL_SEQUENCE_LSTM", 1, N_BI_LSTM_INPUTS, IS_LSTM | IS_SEQUENCE | IS_BIDIRECTIONAL),
	  .states = 15 * TFL_BIT(BI_LSTM_STATES), .n_outputs = TFL_ANY, .import = import_bidirectional,
	  .layout = TFL_LAYOUT(69, ACTIVATION, CLIPS, TFL_BOOL(merge_outputs),
			       TFL_OPTION(TFL_OPTION_BOOL, time_major, 1, 0), TFL_IMPLIED) },
	{ LAYER("RNN", 5, 5, 0), .states = TFL_BIT(4), .layout = TFL_LAYOUT(7, ACTIVATION, TFL_IMPLIED) },
	{ LAYER("UNIDIRECTIONAL_SEQUENCE_RNN", 5, 5, IS_SEQUENCE), .states = TFL_BIT(4),
	  .layout = TFL_LAYOUT(31, TFL_BOOL(time_major), ACTIVATION, TFL_IMPLIED) },
	{ LAYER("BIDIRECTIONAL_SEQUENCE_RNN", BI_RNN_AUXILIARY, N_BI_RNN_INPUTS, IS_SEQUENCE | IS_BIDIRECTIONAL),
	  .states = TFL_BIT(4) | TFL_BIT(8), .n_outputs = TFL_ANY, .import = import_bidirectional,
	  .layout = TFL_LAYOUT(70, TFL_BOOL(time_major), ACTIVATION, TFL_BOOL(merge_outputs), TFL_IMPLIED) },
	{ TFL_OPERATOR("SVDF", expand_svdf, 3, 5), .treatment = TFL_WEIGHTED, .states = TFL_BIT(4),
	  .layout = TFL_LAYOUT(6, TFL_INT(count), ACTIVATION, TFL_IMPLIED) },
	{ 0 },
};
