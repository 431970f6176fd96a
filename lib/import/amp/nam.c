/* nam.c: a .nam file's frame and its list of weights, and the architectures that take a few lines each. */
#include "lib/import/amp/nam.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_RATE 48000 /* the trainer knew no other before it began to record one */
#define MAX_DEPTH 8
#define OLDEST_MINOR 5
#define NEWEST_MINOR 7

typedef struct amp_signal architecture_fn(struct nam_model *model, struct amp_signal x);

static bool has_weights(struct nam_model *model, int64_t count)
{
	if ((size_t)count > model->weights.max - model->weights.idx)
		amp_fail(model->net, -EBADMSG, "the %zu \"weights\" are too few for the \"config\"",
			 model->weights.max);
	return amp_ok(model->net);
}

static float next_weight(struct nam_model *model)
{
	return amp_read_weight(model->net, yyjson_arr_iter_next(&model->weights), "weights");
}

const float *nam_take(struct nam_model *model, int64_t count)
{
	float *weights = has_weights(model, count) ? amp_alloc(model->net, count) : NULL;

	for (int64_t i = 0; weights && i < count; i++)
		weights[i] = next_weight(model);
	return amp_ok(model->net) ? weights : NULL;
}

/* Turns the file's [outputs][inputs][taps] into [outputs][taps][inputs], of the channels that are kept. */
static const float *take_taps(struct nam_model *model, const struct amp_conv *stored, int64_t n_inputs,
			      int64_t n_kept_outputs, int64_t n_kept_inputs)
{
	if (!has_weights(model, stored->n_outputs * n_inputs * stored->n_taps))
		return NULL;

	float *weights = amp_alloc(model->net, n_kept_outputs * n_kept_inputs * stored->n_taps);

	for (int64_t output = 0; weights && output < stored->n_outputs; output++) {
		for (int64_t input = 0; input < n_inputs; input++) {
			for (int64_t tap = 0; tap < stored->n_taps; tap++) {
				float weight = next_weight(model);

				if (output < n_kept_outputs && input < n_kept_inputs)
					weights[(output * stored->n_taps + tap) * n_kept_inputs + input] = weight;
			}
		}
	}
	return weights;
}

struct amp_signal nam_conv(struct nam_model *model, struct amp_signal x, struct nam_conv stored)
{
	struct amp_network *net = model->net;
	int64_t n_kept = stored.n_kept ? stored.n_kept : stored.n_outputs;
	bool is_cut = x.n_channels != stored.n_inputs || n_kept != stored.n_outputs;
	struct amp_conv conv = {
		.n_outputs = stored.n_outputs,
		.n_taps = XNND_MAX(stored.n_taps, 1),
		.dilation = XNND_MAX(stored.dilation, 1),
		.groups = XNND_MAX(stored.groups, 1),
	};

	if (is_cut && (!model->is_slimmed || x.n_channels > stored.n_inputs || n_kept > stored.n_outputs))
		amp_fail(net, -EBADMSG,
			 "a layer from %" PRId64 " channels to %" PRId64 " stands where one from %" PRId64
			 " to %" PRId64 " is needed",
			 stored.n_inputs, stored.n_outputs, x.n_channels, n_kept);
	if (is_cut && conv.groups > 1)
		amp_fail(net, -ENOTSUP, "not supported: slimming a layer that has groups; set \"quality\" to 1");
	if (!amp_check_conv(net, stored.n_inputs, &conv))
		return (struct amp_signal){ 0 };
	conv.weights = take_taps(model, &conv, stored.n_inputs / conv.groups, n_kept, x.n_channels / conv.groups);
	conv.bias = stored.has_bias ? nam_take(model, stored.n_outputs) : NULL;
	conv.n_outputs = n_kept;
	return amp_conv(net, x, &conv);
}

/* The linear layer that ends an LSTM or a ConvNet. */
static struct amp_signal read_head(struct nam_model *model, struct amp_signal x)
{
	int64_t n_outputs = amp_field_count(model->net, model->config, "out_channels", 1);

	return nam_conv(model, x, (struct nam_conv){ x.n_channels, n_outputs, .has_bias = true });
}

static struct amp_signal read_lstm_layer(struct nam_model *model, struct amp_signal x, int64_t n_units)
{
	int64_t n_rows = 4 * n_units;

	if (!has_weights(model, n_rows * (x.n_channels + n_units)))
		return x;

	float *weights = amp_alloc(model->net, n_rows * x.n_channels);
	float *recurrence = amp_alloc(model->net, n_rows * n_units);
	struct amp_recurrent layer = { XNND_CELL_LSTM, n_units, amp_lstm_gate_order, .weights = weights,
				       .recurrence = recurrence };

	/* Each row of the file's one matrix has the input's weights, and then the recurrence's. */
	for (int64_t row = 0; amp_ok(model->net) && row < n_rows; row++) {
		for (int64_t i = 0; i < x.n_channels; i++)
			*weights++ = next_weight(model);
		for (int64_t i = 0; i < n_units; i++)
			*recurrence++ = next_weight(model);
	}
	layer.bias = nam_take(model, n_rows);
	layer.first_h = nam_take(model, n_units);
	layer.first_c = nam_take(model, n_units);
	return amp_recurrent(model->net, x, &layer);
}

static struct amp_signal read_lstm(struct nam_model *model, struct amp_signal x)
{
	struct amp_network *net = model->net;
	int64_t n_layers = amp_field_count(net, model->config, "num_layers", AMP_REQUIRED);
	int64_t n_units = amp_field_count(net, model->config, "hidden_size", AMP_REQUIRED);
	int64_t n_inputs = amp_field_count(net, model->config, "input_size", AMP_REQUIRED);

	if (n_inputs != x.n_channels)
		amp_fail(net, -EBADMSG, "\"input_size\" is %" PRId64 ", but \"in_channels\" is %" PRId64, n_inputs,
			 x.n_channels);
	for (int64_t i = 0; amp_ok(net) && i < n_layers; i++)
		x = read_lstm_layer(model, x, n_units);
	return read_head(model, x);
}

static struct amp_signal read_batch_norm(struct nam_model *model, struct amp_signal x)
{
	int64_t n = x.n_channels;
	const float *numbers = nam_take(model, 4 * n + 1);

	if (!numbers)
		return x;

	struct amp_batch_norm norm = {
		.mean = numbers,
		.variance = numbers + n,
		.scale = numbers + 2 * n,
		.shift = numbers + 3 * n,
		.epsilon = numbers[4 * n],
	};

	return amp_batch_norm(model->net, x, &norm);
}

static struct amp_signal read_convnet(struct nam_model *model, struct amp_signal x)
{
	struct amp_network *net = model->net;
	yyjson_arr_iter dilations = yyjson_arr_iter_with(amp_field_list(net, model->config, "dilations"));
	yyjson_val *activation = amp_field(model->config, "activation");
	bool has_norm = amp_field_flag(net, model->config, "batchnorm", false);
	struct nam_conv conv = { .n_taps = 2, .has_bias = !has_norm };

	conv.n_outputs = amp_field_count(net, model->config, "channels", AMP_REQUIRED);
	conv.groups = amp_field_count(net, model->config, "groups", 1);
	while (amp_ok(net) && yyjson_arr_iter_has_next(&dilations)) {
		conv.n_inputs = x.n_channels;
		conv.dilation = amp_read_count(net, yyjson_arr_iter_next(&dilations), "dilations", AMP_MAX_REACH);
		x = nam_conv(model, x, conv);
		if (has_norm)
			x = read_batch_norm(model, x);
		x = nam_activate(net, x, activation);
	}
	return read_head(model, x);
}

/* An impulse response, so its first weight is for the newest sample. Every channel goes through it alone. */
static struct amp_signal read_linear(struct nam_model *model, struct amp_signal x)
{
	struct amp_network *net = model->net;
	struct amp_conv conv = { .n_outputs = x.n_channels, .dilation = 1, .groups = x.n_channels };

	conv.n_taps =
		amp_read_count(net, amp_field(model->config, "receptive_field"), "receptive_field", AMP_MAX_REACH);
	if (amp_field_count(net, model->config, "out_channels", 1) != x.n_channels)
		amp_fail(net, -ENOTSUP,
			 "not supported: a Linear model whose \"in_channels\" and \"out_channels\" differ");
	if (x.n_channels * conv.n_taps > AMP_MAX_REACH)
		amp_fail(net, -ENOTSUP, "the taps of all channels together are past the limit of %d", AMP_MAX_REACH);

	const float *response = nam_take(model, conv.n_taps);
	float *weights = amp_alloc(net, x.n_channels * conv.n_taps);

	for (int64_t i = 0; weights && i < x.n_channels * conv.n_taps; i++)
		weights[i] = response[conv.n_taps - 1 - i % conv.n_taps];
	conv.weights = weights;
	x = amp_conv(net, x, &conv);
	if (!amp_field_flag(net, model->config, "bias", false))
		return x;

	const float *bias = nam_take(model, 1);

	return bias ? amp_binary_scalar(net, XNND_ADD, x, *bias) : x;
}

static void read_description(struct amp_network *net, yyjson_val *object)
{
	yyjson_val *loudness = amp_field(amp_field(object, "metadata"), "loudness");

	amp_field_rate(net, object, "sample_rate");
	if (yyjson_is_num(loudness) && isfinite(yyjson_get_num(loudness))) {
		net->settings.audio.has_loudness = true;
		net->settings.audio.loudness_db = yyjson_get_num(loudness);
	}
}

/* Plays the first of its models whose "max_value" is above the quality, or else the last. */
static struct amp_signal read_container(struct nam_model *model, struct amp_signal x)
{
	struct amp_network *net = model->net;
	yyjson_arr_iter entries = yyjson_arr_iter_with(amp_field_list(net, model->config, "submodels"));
	yyjson_val *entry = NULL;

	while (yyjson_arr_iter_has_next(&entries)) {
		entry = yyjson_arr_iter_next(&entries);
		if (model->quality < amp_field_number(net, entry, "max_value", 1))
			break;
	}
	amp_enter(net, net->place, "submodel", entries.idx - 1);

	yyjson_val *chosen = amp_field_object(net, entry, "model");

	/* Each size has a loudness of its own. One that only makes a condition is not what is heard. */
	if (!model->depth)
		read_description(net, chosen);
	net->settings.has_quality = true;
	return nam_read_inner(model, chosen, x);
}

static architecture_fn *find_architecture(struct amp_network *net, const char *name)
{
	static const struct {
		const char *name;
		architecture_fn *read;
	} architectures[] = {
		{ "ConvNet", read_convnet },	 { "LSTM", read_lstm },
		{ "Linear", read_linear },	 { "SlimmableContainer", read_container },
		{ "WaveNet", nam_read_wavenet },
	};

	for (size_t i = 0; i < XNND_COUNT(architectures); i++)
		if (strcmp(name, architectures[i].name) == 0)
			return architectures[i].read;
	amp_fail(net, -ENOTSUP, "not supported: the architecture \"%.100s\"", name);
	return NULL;
}

/* Other versions order their weights differently, so they would load and sound wrong. */
static void check_version(struct amp_network *net, const char *version)
{
	long minor = strncmp(version, "0.", 2) == 0 ? strtol(version + 2, NULL, 10) : -1;

	if (minor < OLDEST_MINOR || minor > NEWEST_MINOR)
		amp_fail(net, -ENOTSUP, "not supported: version %.20s of the .nam format; xnnd reads 0.%d to 0.%d",
			 version, OLDEST_MINOR, NEWEST_MINOR);
}

static struct amp_signal read_model(struct nam_model *model, yyjson_val *object, struct amp_signal x)
{
	struct amp_network *net = model->net;
	const char *place = net->place;

	check_version(net, amp_field_text(net, object, "version"));

	architecture_fn *read = find_architecture(net, amp_field_text(net, object, "architecture"));

	model->config = amp_field_object(net, object, "config");
	model->weight_list = amp_field(object, "weights");
	model->weights = yyjson_arr_iter_with(model->weight_list);
	if (!read || !amp_ok(net))
		return x;
	x = read(model, x);
	net->place = place;
	if (yyjson_arr_iter_has_next(&model->weights))
		amp_fail(net, -EBADMSG, "there are %zu \"weights\", but the \"config\" takes %zu", model->weights.max,
			 model->weights.idx);
	return x;
}

struct amp_signal nam_read_inner(const struct nam_model *outer, yyjson_val *object, struct amp_signal x)
{
	struct nam_model model = { .net = outer->net, .quality = outer->quality, .depth = outer->depth + 1 };

	if (model.depth <= MAX_DEPTH)
		return read_model(&model, object, x);
	amp_fail(outer->net, -ENOTSUP, "models lie within each other deeper than the limit of %d", MAX_DEPTH);
	return x;
}

void nam_read(struct amp_network *net, yyjson_val *root, double quality)
{
	struct nam_model model = { .net = net, .quality = quality };
	int64_t n_channels = amp_field_count(net, amp_field(root, "config"), "in_channels", 1);

	read_description(net, root);

	struct amp_signal output = read_model(&model, root, amp_input(net, n_channels));

	amp_finish(net, output, DEFAULT_RATE);
}
