#include "lib/import/amp/rtneural.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define AIDA_X_RATE 48000   /* what AIDA-X takes a file without a rate for */
#define GUITARML_RATE 44100 /* what GuitarML's plug-ins resample to */

static const int keras_gru_gate_order[] = { 0, 1, 2 };
static const int torch_gru_gate_order[] = { 1, 0, 2 };

/* Keras's layers */

typedef struct amp_signal layer_fn(struct amp_network *net, yyjson_val *layer, struct amp_signal x);

/* Keras gives even a single size as a list, and a shape with its channels last. */
static int64_t last_count(struct amp_network *net, yyjson_val *object, const char *key, int64_t max)
{
	yyjson_val *value = amp_field(object, key);

	return amp_read_count(net, yyjson_is_arr(value) ? yyjson_arr_get_last(value) : value, key, max);
}

static yyjson_val *weights_at(yyjson_val *layer, size_t index)
{
	return yyjson_arr_get(amp_field(layer, "weights"), index);
}

static const float *read_vector(struct amp_network *net, yyjson_val *layer, size_t index, int64_t length)
{
	return amp_read_tensor(net, weights_at(layer, index), "weights", XNND_SHAPE(length));
}

/* Reads a tensor of @shape, whose last axis is the outputs, and moves that axis to the front. */
static const float *read_kernel(struct amp_network *net, yyjson_val *layer, size_t index, struct xnnd_shape shape)
{
	const float *stored = amp_read_tensor(net, weights_at(layer, index), "weights", shape);

	if (!stored)
		return NULL;

	size_t n_outputs = (size_t)shape.dims[shape.rank - 1];
	size_t n_inputs = xnnd_shape_count(&shape) / n_outputs;
	float *kernel = amp_alloc(net, (int64_t)(n_outputs * n_inputs));

	for (size_t output = 0; kernel && output < n_outputs; output++)
		for (size_t input = 0; input < n_inputs; input++)
			kernel[output * n_inputs + input] = stored[input * n_outputs + output];
	return kernel;
}

static const char *activation_of(yyjson_val *layer)
{
	const char *name = yyjson_get_str(amp_field(layer, "activation"));

	return name && strcmp(name, "linear") != 0 ? name : "";
}

static struct amp_signal read_activation(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	static const struct {
		const char *name;
		struct xnnd_unary_params params;
	} functions[] = {
		{ "elu", { .fn = XNND_ELU, .alpha = 1 } },
		{ "relu", { XNND_CLAMP, 0, INFINITY } },
		{ "sigmoid", { .fn = XNND_SIGMOID } },
		{ "tanh", { .fn = XNND_TANH } },
	};
	const char *name = activation_of(layer);

	if (!name[0])
		return x;
	xnnd_program_count(net->program, name);
	if (strcmp(name, "softmax") == 0)
		return amp_softmax(net, x);
	for (size_t i = 0; i < XNND_COUNT(functions); i++)
		if (strcmp(name, functions[i].name) == 0)
			return amp_unary(net, x, functions[i].params);
	amp_fail(net, -ENOTSUP, "not supported: the activation \"%.100s\"", name);
	return x;
}

/* Adds the bias, if the layer has one, and the activation. */
static struct amp_signal finish_conv(struct amp_network *net, yyjson_val *layer, struct amp_signal x,
				     struct amp_conv *conv)
{
	if (weights_at(layer, 1))
		conv->bias = read_vector(net, layer, 1, conv->n_outputs);
	return read_activation(net, layer, amp_conv(net, x, conv));
}

static struct amp_signal read_dense(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	struct amp_conv conv = { .n_taps = 1, .dilation = 1, .groups = 1 };

	conv.n_outputs = last_count(net, layer, "shape", AMP_MAX_CHANNELS);
	conv.weights = read_kernel(net, layer, 0, XNND_SHAPE(x.n_channels, conv.n_outputs));
	return finish_conv(net, layer, x, &conv);
}

static struct amp_signal read_conv(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	struct amp_conv conv = { 0 };

	conv.n_outputs = last_count(net, layer, "shape", AMP_MAX_CHANNELS);
	conv.n_taps = last_count(net, layer, "kernel_size", AMP_MAX_REACH);
	conv.dilation = last_count(net, layer, "dilation", AMP_MAX_REACH);
	conv.groups = amp_field_count(net, layer, "groups", 1);
	if (!amp_check_conv(net, x.n_channels, &conv))
		return x;
	conv.weights = read_kernel(net, layer, 0, XNND_SHAPE(conv.n_taps, x.n_channels / conv.groups, conv.n_outputs));
	return finish_conv(net, layer, x, &conv);
}

/* All of a recurrent layer but its biases. */
static struct amp_recurrent read_cell(struct amp_network *net, yyjson_val *layer, int64_t n_inputs, enum xnnd_cell kind)
{
	struct amp_recurrent cell = { .cell = kind };
	const char *activation = activation_of(layer);

	if (activation[0] && strcmp(activation, "tanh") != 0)
		amp_fail(net, -ENOTSUP, "not supported: the activation \"%.100s\" in a recurrent layer", activation);
	cell.n_units = last_count(net, layer, "shape", AMP_MAX_CHANNELS);
	cell.gate_order = kind == XNND_CELL_LSTM ? amp_lstm_gate_order : keras_gru_gate_order;
	cell.weights = read_kernel(net, layer, 0, XNND_SHAPE(n_inputs, xnnd_cell_gates(kind) * cell.n_units));
	cell.recurrence = read_kernel(net, layer, 1, XNND_SHAPE(cell.n_units, xnnd_cell_gates(kind) * cell.n_units));
	return cell;
}

static struct amp_signal read_lstm(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	struct amp_recurrent cell = read_cell(net, layer, x.n_channels, XNND_CELL_LSTM);

	if (weights_at(layer, 2))
		cell.bias = read_vector(net, layer, 2, 4 * cell.n_units);
	return amp_recurrent(net, x, &cell);
}

static struct amp_signal read_gru(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	struct amp_recurrent cell = read_cell(net, layer, x.n_channels, XNND_CELL_GRU);

	if (weights_at(layer, 2))
		cell.bias = amp_read_tensor(net, weights_at(layer, 2), "weights", XNND_SHAPE(2, 3 * cell.n_units));
	if (cell.bias)
		cell.recurrence_bias = cell.bias + 3 * cell.n_units;
	return amp_recurrent(net, x, &cell);
}

static struct amp_signal read_prelu(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	yyjson_val *row = yyjson_arr_get_first(weights_at(layer, 0));
	bool is_shared = yyjson_arr_size(row) == 1;
	const float *slopes = amp_read_tensor(net, row, "weights", XNND_SHAPE(is_shared ? 1 : x.n_channels));

	xnnd_program_count(net->program, "PReLU");
	if (slopes && is_shared)
		return amp_binary_scalar(net, XNND_PRELU, x, slopes[0]);
	return amp_binary_channels(net, XNND_PRELU, x, slopes);
}

static struct amp_signal read_batch_norm(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	struct amp_batch_norm norm = { .epsilon = amp_field_number(net, layer, "epsilon", 0) };
	size_t index = 0;

	if (yyjson_arr_size(amp_field(layer, "weights")) != 2) {
		norm.scale = read_vector(net, layer, index++, x.n_channels);
		norm.shift = read_vector(net, layer, index++, x.n_channels);
	}
	norm.mean = read_vector(net, layer, index++, x.n_channels);
	norm.variance = read_vector(net, layer, index, x.n_channels);
	return amp_batch_norm(net, x, &norm);
}

static struct amp_signal read_layer(struct amp_network *net, yyjson_val *layer, struct amp_signal x)
{
	static const struct {
		const char *type;
		layer_fn *read;
	} kinds[] = {
		{ "activation", read_activation },
		{ "batchnorm", read_batch_norm },
		{ "conv1d", read_conv },
		{ "dense", read_dense },
		{ "gru", read_gru },
		{ "lstm", read_lstm },
		{ "prelu", read_prelu },
		{ "time-distributed-dense", read_dense },
	};
	const char *type = amp_field_text(net, layer, "type");

	for (size_t i = 0; i < XNND_COUNT(kinds); i++)
		if (strcmp(type, kinds[i].type) == 0)
			return kinds[i].read(net, layer, x);
	amp_fail(net, -ENOTSUP, "not supported: the type \"%.100s\"", type);
	return x;
}

static struct amp_signal apply_gain(struct amp_network *net, struct amp_signal x, yyjson_val *root, const char *key)
{
	double gain_db = amp_field_number(net, root, key, 0);

	return gain_db == 0 ? x : amp_binary_scalar(net, XNND_MUL, x, pow(10, gain_db / 20));
}

void rtneural_read_layers(struct amp_network *net, yyjson_val *root)
{
	yyjson_arr_iter layers = yyjson_arr_iter_with(amp_field_list(net, root, "layers"));
	int64_t n_inputs = last_count(net, root, "in_shape", AMP_MAX_CHANNELS);

	if (yyjson_arr_size(amp_field(root, "in_shape")) > 3)
		amp_fail(net, -ENOTSUP, "not supported: an \"in_shape\" of more than three axes");
	amp_field_rate(net, root, "samplerate");
	amp_field_rate(net, amp_field(root, "metadata"), "samplerate");

	struct amp_signal input = apply_gain(net, amp_input(net, 1), root, "in_gain");
	struct amp_signal x = amp_append_knobs(net, input, n_inputs - 1);

	while (amp_ok(net) && yyjson_arr_iter_has_next(&layers)) {
		amp_enter(net, NULL, "layer", layers.idx);
		x = read_layer(net, yyjson_arr_iter_next(&layers), x);
	}
	net->place = NULL;
	if (amp_field_flag(net, root, "in_skip", false))
		x = amp_binary(net, XNND_ADD, x, input);
	amp_finish(net, apply_gain(net, x, root, "out_gain"), AIDA_X_RATE);
}

/* PyTorch's state */

/* The tensor "rec.@kind_l@index". A bias may be missing. */
static const float *read_parameter(struct amp_network *net, yyjson_val *state, const char *kind, int64_t index,
				   struct xnnd_shape shape)
{
	char key[64];

	snprintf(key, sizeof(key), "rec.%s_l%" PRId64, kind, index);

	yyjson_val *value = amp_field(state, key);

	return value || shape.rank > 1 ? amp_read_tensor(net, value, key, shape) : NULL;
}

static struct amp_recurrent describe_cell(struct amp_network *net, yyjson_val *description)
{
	const char *model = amp_field_text(net, description, "model");
	struct amp_recurrent cell = { .cell = XNND_CELL_LSTM, .gate_order = amp_lstm_gate_order };

	if (strcmp(model, "SimpleRNN") != 0)
		amp_fail(net, -ENOTSUP, "not supported: the model \"%.100s\"", model);

	const char *unit = amp_field_text(net, description, "unit_type");

	if (strcmp(unit, "GRU") == 0)
		cell = (struct amp_recurrent){ .cell = XNND_CELL_GRU, .gate_order = torch_gru_gate_order };
	else if (strcmp(unit, "LSTM") != 0)
		amp_fail(net, -ENOTSUP, "not supported: the unit type \"%.100s\"", unit);
	cell.n_units = amp_field_count(net, description, "hidden_size", AMP_REQUIRED);
	return cell;
}

void rtneural_read_state_dict(struct amp_network *net, yyjson_val *root)
{
	yyjson_val *description = amp_field_object(net, root, "model_data");
	yyjson_val *state = amp_field_object(net, root, "state_dict");
	struct amp_recurrent cell = describe_cell(net, description);
	int64_t n_rows = xnnd_cell_gates(cell.cell) * cell.n_units;
	int64_t n_layers = amp_field_count(net, description, "num_layers", 1);
	int64_t n_inputs = amp_field_count(net, description, "input_size", 1);
	struct amp_signal input = amp_input(net, 1);
	struct amp_signal x = amp_append_knobs(net, input, n_inputs - 1);

	amp_field_rate(net, description, "sample_rate");
	for (int64_t i = 0; amp_ok(net) && i < n_layers; i++) {
		cell.weights = read_parameter(net, state, "weight_ih", i, XNND_SHAPE(n_rows, x.n_channels));
		cell.recurrence = read_parameter(net, state, "weight_hh", i, XNND_SHAPE(n_rows, cell.n_units));
		cell.bias = read_parameter(net, state, "bias_ih", i, XNND_SHAPE(n_rows));
		cell.recurrence_bias = read_parameter(net, state, "bias_hh", i, XNND_SHAPE(n_rows));
		x = amp_recurrent(net, x, &cell);
	}

	struct amp_conv head = { .n_taps = 1, .dilation = 1, .groups = 1 };
	yyjson_val *bias = amp_field(state, "lin.bias");

	head.n_outputs = amp_field_count(net, description, "output_size", 1);
	head.weights = amp_read_tensor(net, amp_field(state, "lin.weight"), "lin.weight",
				       XNND_SHAPE(head.n_outputs, cell.n_units));
	head.bias = bias ? amp_read_tensor(net, bias, "lin.bias", XNND_SHAPE(head.n_outputs)) : NULL;
	x = amp_conv(net, x, &head);
	if (amp_field_flag(net, description, "skip", true))
		x = amp_binary(net, XNND_ADD, x, input);
	amp_finish(net, x, GUITARML_RATE);
}
