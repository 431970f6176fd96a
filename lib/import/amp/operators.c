#include "lib/import/amp/operators.h"

#include "lib/ops/conv.h"
#include "lib/ops/delay.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"

/* @x after @history earlier rows: a stream's own, or else copies of @before_start. */
static uint32_t build_window(struct xnnd_builder *b, uint32_t x, uint32_t before_start, int64_t history)
{
	if (b->options.stream)
		return xnnd_build_delay(b, x, 0, history, before_start);

	int64_t n_channels = xnnd_build_shape(b, x)->dims[1];
	uint32_t parts[] = { xnnd_build_broadcast(b, before_start, &XNND_SHAPE(history, n_channels)), x };

	return xnnd_build_concat(b, parts, XNND_COUNT(parts), 0);
}

static void expand_conv(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct amp_conv_params *params = node->params;
	int64_t n_taps = xnnd_build_shape(b, in[2])->dims[1];

	if (n_taps == 1 && params->groups == 1) {
		*out = xnnd_build_linear(b, in[0], xnnd_build_squeeze(b, in[2], 1), in[3], false);
		return;
	}

	struct xnnd_conv_options options = { .window = xnnd_window_unit(), .groups = params->groups };
	uint32_t window = build_window(b, in[0], in[1], (n_taps - 1) * params->dilation);

	options.window.dilation[0] = params->dilation;

	uint32_t batch = xnnd_build_conv(b, xnnd_build_unsqueeze(b, window, 0), in[2], in[3], &options);

	*out = xnnd_build_squeeze(b, batch, 0);
}

static void expand_part(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct amp_part_params *params = node->params;

	*out = xnnd_build_narrow(b, in[0], 1, params->first, params->count);
}

static void expand_append(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			  uint32_t *out)
{
	int64_t length = xnnd_build_shape(b, in[0])->dims[0];
	uint32_t parts[] = { in[0], xnnd_build_broadcast(b, in[1], &XNND_SHAPE(length, 1)) };

	*out = xnnd_build_concat(b, parts, XNND_COUNT(parts), 1);
}

static void expand_recurrent(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct amp_recurrent_params *params = node->params;
	struct xnnd_recurrent_params cell = xnnd_recurrent_defaults(params->cell);
	bool keeps_h = params->keeps_state;
	bool keeps_c = params->keeps_state && params->cell == XNND_CELL_LSTM;
	struct xnnd_recurrent_inputs inputs = {
		.x = xnnd_build_unsqueeze(b, in[0], 1),
		.weights = in[1],
		.recurrence = in[2],
		.bias = in[3],
		.recurrence_bias = in[4],
	};
	uint32_t results[3];

	cell.linear_before_reset = true; /* as both Keras and PyTorch have their GRU */
	inputs.initial_h = keeps_h ? xnnd_build_state(b, in[5]) : in[5];
	inputs.initial_c = keeps_c ? xnnd_build_state(b, in[6]) : in[6];
	xnnd_build_recurrent(b, &cell, &inputs, results);
	if (keeps_h)
		xnnd_build_set_state(b, inputs.initial_h, results[1]);
	if (keeps_c)
		xnnd_build_set_state(b, inputs.initial_c, results[2]);
	*out = xnnd_build_squeeze(b, results[0], 1);
}

const struct xnnd_op amp_op_conv = {
	.name = "convolution",
	.min_inputs = 3,
	.flags = XNND_OP_HAS_EFFECT,
	.expand = expand_conv,
};

const struct xnnd_op amp_op_part = {
	.name = "part",
	.min_inputs = 1,
	.expand = expand_part,
};

const struct xnnd_op amp_op_append = {
	.name = "append",
	.min_inputs = 2,
	.expand = expand_append,
};

const struct xnnd_op amp_op_recurrent = {
	.name = "recurrent",
	.min_inputs = 3,
	.flags = XNND_OP_HAS_EFFECT,
	.expand = expand_recurrent,
};
