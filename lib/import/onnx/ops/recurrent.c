/* recurrent.c: RNN, GRU and LSTM, in either direction or both. */
#include "lib/ops/recurrent.h"

#include <math.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/movement.h"

enum operand {
	X,
	WEIGHTS,
	RECURRENCE,
	BIASES,
	LENGTHS,
	INITIAL_H,
	INITIAL_C,
	PEEPHOLES
};

enum direction {
	FORWARD,
	REVERSE,
	BIDIRECTIONAL
};

/* As ONNX_RECURRENT_ATTRIBUTES lists them, with their defaults. */
static const struct {
	struct xnnd_unary_params params;
	int n_arguments;
} activations[] = {
	{ { XNND_SIGMOID, 0, 0 }, 0 },
	{ { XNND_TANH, 0, 0 }, 0 },
	{ { XNND_CLAMP, 0, INFINITY }, 0 },
	{ { XNND_LEAKY_RELU, 0.01f, 0 }, 1 },
	{ { XNND_HARD_SIGMOID, 0.2f, 0.5f }, 2 },
	{ { XNND_ELU, 1, 0 }, 1 },
	{ { XNND_SOFTPLUS, 0, 0 }, 0 },
};

/* Each activation that has an alpha or a beta takes the next one of that list. */
static void read_activations(struct xnnd_builder *b, const struct onnx_call *c, size_t direction,
			     struct xnnd_recurrent_params *params)
{
	const struct onnx_attribute *names = onnx_attribute(c->node, "activations");
	const struct onnx_attribute *alphas = onnx_attribute(c->node, "activation_alpha");
	const struct onnx_attribute *betas = onnx_attribute(c->node, "activation_beta");
	size_t each = params->cell == XNND_CELL_LSTM  ? 3
		      : params->cell == XNND_CELL_GRU ? 2
						      : 1,
	       n_alphas = 0, n_betas = 0;

	if (!names || !ONNX_REQUIRE(b, names->count >= (direction + 1) * each, "it lists too few activations"))
		return;
	for (size_t i = 0; i < (direction + 1) * each; i++) {
		struct xnnd_unary_params *activation = &params->activations[i % each];
		int n_arguments = activations[names->integers[i]].n_arguments;

		*activation = activations[names->integers[i]].params;
		if (n_arguments >= 1 && alphas && n_alphas < alphas->count)
			activation->alpha = alphas->reals[n_alphas++];
		if (n_arguments >= 2 && betas && n_betas < betas->count)
			activation->beta = betas->reals[n_betas++];
	}
}

/* As in ONNX Runtime, the last @state [batch, units] of a sequence without steps is zeros, not the initial state. */
static uint32_t zero_if_empty(struct xnnd_builder *b, uint32_t state, const struct xnnd_recurrent_inputs *in)
{
	uint32_t lengths = in->lengths ? in->lengths : xnnd_build_scalar(b, XNND_I32, (double)onnx_dim(b, in->x, 0));
	uint32_t has_steps = xnnd_build_binary_scalar(b, XNND_GREATER, xnnd_build_along(b, lengths, 0, 2), 0);

	return xnnd_build_select(b, has_steps, state, xnnd_build_scalar(b, xnnd_build_dtype(b, state), 0));
}

static void build_direction(struct xnnd_builder *b, const struct onnx_call *c, int direction, uint32_t out[3])
{
	struct xnnd_recurrent_params params = xnnd_recurrent_defaults(c->code);
	int layout = (int)onnx_int(c, "layout", 0);
	uint32_t biases = xnnd_build_pick(b, c->in[BIASES], 0, direction);
	struct xnnd_recurrent_inputs in = {
		.x = layout ? xnnd_build_move_axis(b, c->in[X], 0, 1) : c->in[X],
		.weights = xnnd_build_pick(b, c->in[WEIGHTS], 0, direction),
		.recurrence = xnnd_build_pick(b, c->in[RECURRENCE], 0, direction),
		.initial_h = xnnd_build_pick(b, c->in[INITIAL_H], layout, direction),
		.initial_c = xnnd_build_pick(b, c->in[INITIAL_C], layout, direction),
		.peepholes = xnnd_build_pick(b, c->in[PEEPHOLES], 0, direction),
		.lengths = c->in[LENGTHS],
	};

	if (biases) {
		biases = ONNX_RESHAPE(b, biases, 2, XNND_DIM_OPEN);
		in.bias = xnnd_build_pick(b, biases, 0, 0);
		in.recurrence_bias = xnnd_build_pick(b, biases, 0, 1);
	}
	params.reverse = direction || onnx_int(c, "direction", FORWARD) == REVERSE;
	params.linear_before_reset = onnx_int(c, "linear_before_reset", 0) != 0;
	params.clip = onnx_float(c, "clip", 0);
	read_activations(b, c, (size_t)direction, &params);
	xnnd_build_recurrent(b, &params, &in, out);
	out[1] = zero_if_empty(b, out[1], &in);
	out[2] = zero_if_empty(b, out[2], &in);
}

uint32_t onnx_recurrent(struct xnnd_builder *b, const struct onnx_call *c)
{
	int n = onnx_int(c, "direction", FORWARD) == BIDIRECTIONAL ? 2 : 1, layout = (int)onnx_int(c, "layout", 0);
	int64_t units = onnx_dim(b, c->in[RECURRENCE], 2);
	uint32_t results[2][3] = { 0 };

	if (!ONNX_REQUIRE(b, onnx_int(c, "hidden_size", units) == units && onnx_dim(b, c->in[WEIGHTS], 0) == n,
			  "its weights do not match hidden_size and direction"))
		return XNND_NO_VALUE;
	for (int direction = 0; direction < n; direction++)
		build_direction(b, c, direction, results[direction]);
	for (int k = 0; k < (c->code == XNND_CELL_LSTM ? 3 : 2); k++)
		c->out[k] =
			xnnd_build_stack(b, (uint32_t[]){ results[0][k], results[1][k] }, (uint32_t)n, k ? layout : 1);
	return layout ? xnnd_build_move_axis(b, c->out[0], 2, 0) : c->out[0];
}

#define LAYER(name, inputs, attributes, cell, outputs) \
	{ ONNX_ROW(name, inputs, onnx_recurrent, ONNX_RECURRENT_ATTRIBUTES attributes), .code = (cell), \
	  .n_outputs = (outputs), .since = 7 }

const struct onnx_operator onnx_recurrent_operators[] = {
	LAYER("GRU", "ddd|ddd", "linear_before_reset:i", XNND_CELL_GRU, 2),
	LAYER("LSTM", "ddd|ddddd", "input_forget:i=0", XNND_CELL_LSTM, 3),
	LAYER("RNN", "ddd|ddd", "", XNND_CELL_RNN, 2),
	{ 0 },
};
