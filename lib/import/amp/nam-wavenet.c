/*
 * nam-wavenet.c: the WaveNet of .nam files.
 *
 * It is a row of arrays, each a row of layers. A layer convolves the residual signal, mixes the condition in and
 * activates; the result is added both to the residual and to the array's skip sum. An array's head turns that sum into
 * the start of the next array's, and the last head gives the output.
 */
#include <math.h>
#include <string.h>

#include "lib/import/amp/nam.h"

#define SLIMMING_METHOD "slice_channels_uniform"

/* The places where the condition may scale and shift a signal (FiLM), in the order of their weights. */
enum film_place {
	BEFORE_CONV,
	AFTER_CONV,
	BEFORE_MIXIN,
	AFTER_MIXIN,
	BEFORE_ACTIVATION,
	AFTER_ACTIVATION,
	AFTER_RESIDUAL,
	AFTER_SKIP,
	N_FILMS
};

static const char *const film_keys[N_FILMS] = {
	"conv_pre_film",       "conv_post_film",       "input_mixin_pre_film", "input_mixin_post_film",
	"activation_pre_film", "activation_post_film", "layer1x1_post_film",   "head1x1_post_film",
};

enum gating {
	UNGATED,
	GATED,
	BLENDED
};

/* A number of channels as the file stores them, and as many of them as are used. */
struct width {
	int64_t stored, kept;
};

/* A key whose value is either a list with an entry for each layer, or one value for all. */
struct per_layer {
	yyjson_val *value;
	yyjson_arr_iter entries;
};

struct array {
	struct nam_model *model;
	yyjson_val *config;
	struct amp_signal condition;
	struct width channels, bottleneck, skip;
	yyjson_val *residual_1x1, *skip_1x1;
	bool has_residual_1x1, has_skip_1x1;
	struct per_layer dilations, kernel_sizes, activations, gatings, gate_activations;
};

struct layer {
	int64_t n_taps, dilation;
	enum gating gating;
	yyjson_val *activation, *gate_activation;
	struct width sum; /* before the activation */
	struct {
		struct amp_signal numbers; /* the scales and then any shifts; without channels if it is not active */
		bool shifts;
	} films[N_FILMS];
};

/* What flows from layer to layer. The skip sum has no channels before the first. */
struct flow {
	struct amp_signal residual, skip;
};

static struct per_layer open_per_layer(const struct array *array, const char *key)
{
	yyjson_val *value = amp_field(array->config, key);
	size_t n_layers = yyjson_arr_size(amp_field(array->config, "dilations"));

	if (yyjson_is_arr(value) && yyjson_arr_size(value) != n_layers)
		amp_fail(array->model->net, -EBADMSG, "\"%s\" has %zu entries for %zu layers", key,
			 yyjson_arr_size(value), n_layers);
	return (struct per_layer){ value, yyjson_arr_iter_with(value) };
}

static yyjson_val *next_of(struct per_layer *key)
{
	yyjson_val *value = yyjson_is_arr(key->value) ? yyjson_arr_iter_next(&key->entries) : key->value;

	return yyjson_is_null(value) ? NULL : value;
}

static enum gating next_gating(struct array *array)
{
	struct amp_network *net = array->model->net;
	yyjson_val *mode = next_of(&array->gatings);

	if (!mode)
		return amp_field_flag(net, array->config, "gated", false) ? GATED : UNGATED;
	if (yyjson_equals_str(mode, "gated"))
		return GATED;
	if (yyjson_equals_str(mode, "blended"))
		return BLENDED;
	if (!yyjson_equals_str(mode, "none"))
		amp_fail(net, -ENOTSUP, "not supported: a \"gating_mode\" other than none, gated or blended");
	return UNGATED;
}

static struct layer next_layer(struct array *array)
{
	struct amp_network *net = array->model->net;
	struct layer layer = { .sum = array->bottleneck };

	layer.dilation = amp_read_count(net, next_of(&array->dilations), "dilations", AMP_MAX_REACH);
	layer.n_taps = amp_read_count(net, next_of(&array->kernel_sizes), "kernel_size", AMP_MAX_REACH);
	layer.activation = next_of(&array->activations);
	layer.gate_activation = next_of(&array->gate_activations);
	layer.gating = next_gating(array);
	if (layer.gating != UNGATED)
		layer.sum = (struct width){ 2 * layer.sum.stored, 2 * layer.sum.kept };
	return layer;
}

/* The layer's four convolutions, in the order of their weights. One that it lacks has no outputs. */
struct convs {
	struct nam_conv dilated, mixin, residual, skip;
};

static struct convs describe_convs(const struct array *array, const struct layer *layer)
{
	struct amp_network *net = array->model->net;
	struct convs convs = {
		.dilated = { array->channels.stored, layer->sum.stored, layer->n_taps, layer->dilation,
			     .n_kept = layer->sum.kept, .has_bias = true },
		.mixin = { array->condition.n_channels, layer->sum.stored, .n_kept = layer->sum.kept },
	};

	convs.dilated.groups = amp_field_count(net, array->config, "groups_input", 1);
	convs.mixin.groups = amp_field_count(net, array->config, "groups_input_mixin", 1);
	if (array->has_residual_1x1)
		convs.residual = (struct nam_conv){ array->bottleneck.stored, array->channels.stored,
						    .groups = amp_field_count(net, array->residual_1x1, "groups", 1),
						    .n_kept = array->channels.kept, .has_bias = true };
	if (array->has_skip_1x1)
		convs.skip = (struct nam_conv){ array->bottleneck.stored, array->skip.stored,
						.groups = amp_field_count(net, array->skip_1x1, "groups", 1),
						.has_bias = true };
	return convs;
}

static int64_t count_weights(const struct nam_conv *conv)
{
	int64_t per_output = conv->n_inputs / XNND_MAX(conv->groups, 1) * XNND_MAX(conv->n_taps, 1);

	return conv->n_outputs * (per_output + conv->has_bias);
}

/* Works out each active FiLM's numbers from the condition, with the weights that @model has next. */
static void read_films(const struct array *array, struct nam_model *model, struct layer *layer)
{
	struct amp_network *net = model->net;
	struct width condition = { array->condition.n_channels, array->condition.n_channels };
	const struct width widths[N_FILMS] = {
		[BEFORE_CONV] = array->channels,    [AFTER_CONV] = layer->sum,
		[BEFORE_MIXIN] = condition,	    [AFTER_MIXIN] = layer->sum,
		[BEFORE_ACTIVATION] = layer->sum,   [AFTER_ACTIVATION] = array->bottleneck,
		[AFTER_RESIDUAL] = array->channels, [AFTER_SKIP] = array->skip,
	};

	for (int place = 0; place < N_FILMS; place++) {
		yyjson_val *film = amp_field(array->config, film_keys[place]);

		if (!film || yyjson_is_false(film) || !amp_field_flag(net, film, "active", true))
			continue;
		if ((place == AFTER_RESIDUAL && !array->has_residual_1x1) ||
		    (place == AFTER_SKIP && !array->has_skip_1x1))
			amp_fail(net, -EBADMSG, "\"%s\" is active, but the layer before it is not", film_keys[place]);
		layer->films[place].shifts = amp_field_flag(net, film, "shift", true);

		int64_t n_parts = layer->films[place].shifts ? 2 : 1;
		struct nam_conv conv = { condition.stored, n_parts * widths[place].stored,
					 .groups = amp_field_count(net, film, "groups", 1),
					 .n_kept = n_parts * widths[place].kept, .has_bias = true };

		layer->films[place].numbers = nam_conv(model, array->condition, conv);
		xnnd_program_count(net->program, "FiLM");
	}
}

static struct amp_signal modulate(struct amp_network *net, const struct layer *layer, enum film_place place,
				  struct amp_signal x)
{
	struct amp_signal numbers = layer->films[place].numbers;
	int64_t n = x.n_channels;

	if (!numbers.n_channels)
		return x;
	if (!layer->films[place].shifts)
		return amp_binary(net, XNND_MUL, x, numbers);
	x = amp_binary(net, XNND_MUL, x, amp_part(net, numbers, 0, n));
	return amp_binary(net, XNND_ADD, x, amp_part(net, numbers, n, n));
}

/* With gating, the second half of the channels decides how much of the first half's activation counts. */
static struct amp_signal activate(struct amp_network *net, const struct layer *layer, struct amp_signal sum)
{
	if (layer->gating == UNGATED)
		return nam_activate(net, sum, layer->activation);

	int64_t half = sum.n_channels / 2;
	struct amp_signal plain = amp_part(net, sum, 0, half);
	struct amp_signal active = nam_activate(net, plain, layer->activation);
	struct amp_signal gate = amp_part(net, sum, half, half);

	if (layer->gate_activation)
		gate = nam_activate(net, gate, layer->gate_activation);
	else
		gate = amp_unary(net, gate, (struct xnnd_unary_params){ .fn = XNND_SIGMOID });
	if (layer->gating == GATED)
		return amp_binary(net, XNND_MUL, active, gate);

	struct amp_signal change = amp_binary(net, XNND_SUB, active, plain);

	return amp_binary(net, XNND_ADD, plain, amp_binary(net, XNND_MUL, change, gate));
}

static void read_layer(struct array *array, struct flow *flow)
{
	struct nam_model *model = array->model;
	struct amp_network *net = model->net;
	struct layer layer = next_layer(array);
	struct convs convs = describe_convs(array, &layer);
	int64_t n_conv_weights = count_weights(&convs.dilated) + count_weights(&convs.mixin) +
				 count_weights(&convs.residual) + count_weights(&convs.skip);

	/* The FiLMs are needed first, but their weights come last, so a second cursor runs ahead to them. */
	struct nam_model ahead = *model;

	while (n_conv_weights-- > 0 && yyjson_arr_iter_has_next(&ahead.weights))
		yyjson_arr_iter_next(&ahead.weights);
	read_films(array, &ahead, &layer);

	struct amp_signal sum = nam_conv(model, modulate(net, &layer, BEFORE_CONV, flow->residual), convs.dilated);
	struct amp_signal mixin = nam_conv(model, modulate(net, &layer, BEFORE_MIXIN, array->condition), convs.mixin);

	sum = modulate(net, &layer, AFTER_CONV, sum);
	mixin = modulate(net, &layer, AFTER_MIXIN, mixin);
	sum = modulate(net, &layer, BEFORE_ACTIVATION, amp_binary(net, XNND_ADD, sum, mixin));

	struct amp_signal result = modulate(net, &layer, AFTER_ACTIVATION, activate(net, &layer, sum));

	if (array->has_residual_1x1) {
		struct amp_signal change = nam_conv(model, result, convs.residual);

		/* NeuralAmpModelerCore reads this FiLM's weights in every mode, but applies them in this one only. */
		if (layer.gating == BLENDED)
			change = modulate(net, &layer, AFTER_RESIDUAL, change);
		flow->residual = amp_binary(net, XNND_ADD, change, flow->residual);
	}
	if (array->has_skip_1x1)
		result = modulate(net, &layer, AFTER_SKIP, nam_conv(model, result, convs.skip));
	flow->skip = flow->skip.n_channels ? amp_binary(net, XNND_ADD, flow->skip, result) : result;
	model->weights = ahead.weights;
}

/* How many of the channels of the array @config the quality leaves. */
static int64_t count_kept_channels(struct nam_model *model, yyjson_val *config)
{
	struct amp_network *net = model->net;
	int64_t n_channels = amp_field_count(net, config, "channels", AMP_REQUIRED);
	yyjson_val *slimmable = amp_field(config, "slimmable");
	yyjson_val *method = amp_field(slimmable, "method");

	if (!method)
		return n_channels;
	if (!yyjson_equals_str(method, SLIMMING_METHOD))
		amp_fail(net, -ENOTSUP, "not supported: a method of slimming other than \"" SLIMMING_METHOD "\"");

	yyjson_val *allowed = amp_field(amp_field(slimmable, "kwargs"), "allowed_channels");
	size_t n_choices = yyjson_arr_size(allowed) ? yyjson_arr_size(allowed) : (size_t)n_channels;
	size_t choice = XNND_MIN((size_t)floor(model->quality * (double)n_choices), n_choices - 1);
	int64_t n_kept = (int64_t)choice + 1;

	if (allowed)
		n_kept = amp_read_count(net, yyjson_arr_get(allowed, choice), "allowed_channels", n_channels);
	net->settings.has_quality = true;
	model->is_slimmed |= n_kept < n_channels;
	return n_kept;
}

static struct array open_array(struct nam_model *model, yyjson_val *config, struct amp_signal condition)
{
	struct amp_network *net = model->net;
	struct array array = {
		.model = model,
		.config = config,
		.condition = condition,
		.residual_1x1 = amp_field(config, "layer1x1"),
		.skip_1x1 = amp_field(config, "head1x1"),
	};

	array.channels.stored = amp_field_count(net, config, "channels", AMP_REQUIRED);
	array.channels.kept = count_kept_channels(model, config);
	array.bottleneck.stored = amp_field_count(net, config, "bottleneck", array.channels.stored);
	array.bottleneck.kept = XNND_MAX(array.bottleneck.stored * array.channels.kept / array.channels.stored, 1);
	array.has_residual_1x1 = amp_field_flag(net, array.residual_1x1, "active", true);
	array.has_skip_1x1 = amp_field_flag(net, array.skip_1x1, "active", false);
	array.skip = array.bottleneck;
	if (array.has_skip_1x1) {
		array.skip.stored = amp_field_count(net, array.skip_1x1, "out_channels", AMP_REQUIRED);
		array.skip.kept = array.skip.stored;
	}
	if (amp_field_count(net, config, "condition_size", AMP_REQUIRED) != condition.n_channels)
		amp_fail(net, -EBADMSG, "\"condition_size\" is not the number of channels that the condition has");
	amp_field_list(net, config, "dilations");
	array.dilations = open_per_layer(&array, "dilations");
	array.kernel_sizes = open_per_layer(&array, amp_field(config, "kernel_sizes") ? "kernel_sizes" : "kernel_size");
	array.activations = open_per_layer(&array, "activation");
	array.gatings = open_per_layer(&array, "gating_mode");
	array.gate_activations = open_per_layer(&array, "secondary_activation");
	return array;
}

/* Versions before 0.7 have "head_size" and "head_bias" in place of the object. */
static struct nam_conv describe_head(const struct array *array)
{
	struct amp_network *net = array->model->net;
	yyjson_val *head = amp_field(array->config, "head");
	struct nam_conv conv = { .n_inputs = array->skip.stored };

	if (!head) {
		conv.n_outputs = amp_field_count(net, array->config, "head_size", AMP_REQUIRED);
		conv.has_bias = amp_field_flag(net, array->config, "head_bias", false);
		return conv;
	}
	conv.n_outputs = amp_field_count(net, head, "out_channels", AMP_REQUIRED);
	conv.n_taps = amp_field_count(net, head, "kernel_size", AMP_REQUIRED);
	conv.dilation = amp_field_count(net, head, "head_dilation", 1);
	conv.has_bias = amp_field_flag(net, head, "bias", false);
	return conv;
}

/* @next is NULL for the last array. */
static void read_array(struct array *array, const struct array *next, struct flow *flow)
{
	struct nam_model *model = array->model;
	struct amp_network *net = model->net;
	const char *place = net->place;
	struct nam_conv entry = { .n_outputs = array->channels.stored, .n_kept = array->channels.kept };

	entry.n_inputs = amp_field_count(net, array->config, "input_size", AMP_REQUIRED);
	flow->residual = nam_conv(model, flow->residual, entry);
	for (size_t i = 0; amp_ok(net) && i < array->dilations.entries.max; i++) {
		amp_enter(net, place, "layer", i);
		read_layer(array, flow);
	}
	net->place = place;

	struct nam_conv head = describe_head(array);

	head.n_kept = next ? next->skip.kept : 0;
	flow->skip = nam_conv(model, flow->skip, head);
}

/* The optional layers after the last array: each is an activation and then a convolution. */
static struct amp_signal read_final_head(struct nam_model *model, yyjson_val *head, struct amp_signal x)
{
	struct amp_network *net = model->net;
	yyjson_arr_iter sizes = yyjson_arr_iter_with(amp_field_list(net, head, "kernel_sizes"));

	while (amp_ok(net) && yyjson_arr_iter_has_next(&sizes)) {
		struct nam_conv conv = { .n_inputs = x.n_channels, .has_bias = true };

		conv.n_taps = amp_read_count(net, yyjson_arr_iter_next(&sizes), "kernel_sizes", AMP_MAX_REACH);
		conv.n_outputs = amp_field_count(
			net, head, yyjson_arr_iter_has_next(&sizes) ? "channels" : "out_channels", AMP_REQUIRED);
		x = nam_conv(model, nam_activate(net, x, amp_field(head, "activation")), conv);
	}
	return x;
}

static struct amp_signal read_arrays(struct nam_model *model, struct amp_signal x, struct amp_signal condition)
{
	struct amp_network *net = model->net;
	const char *place = net->place;
	yyjson_arr_iter configs = yyjson_arr_iter_with(amp_field_list(net, model->config, "layers"));
	struct flow flow = { .residual = x };

	amp_enter(net, place, "array", 0);

	struct array next = open_array(model, yyjson_arr_iter_next(&configs), condition);

	for (size_t i = 0; amp_ok(net) && i < configs.max; i++) {
		struct array array = next;
		bool is_last = !yyjson_arr_iter_has_next(&configs);

		amp_enter(net, place, "array", i + 1);
		if (!is_last)
			next = open_array(model, yyjson_arr_iter_next(&configs), condition);
		amp_enter(net, place, "array", i);
		read_array(&array, is_last ? NULL : &next, &flow);
	}
	net->place = place;
	return flow.skip;
}

struct amp_signal nam_read_wavenet(struct nam_model *model, struct amp_signal x)
{
	struct amp_network *net = model->net;
	yyjson_val *conditioner = amp_field(model->config, "condition_dsp");
	yyjson_val *head = amp_field(model->config, "head");
	const char *place = net->place;
	struct amp_signal condition = x;

	if (conditioner) {
		amp_enter(net, place, "condition_dsp", model->depth);
		condition = nam_read_inner(model, conditioner, x);
		net->place = place;
	}
	x = read_arrays(model, x, condition);

	/* The scale comes before the final head, but it is the file's last weight. */
	yyjson_val *last = yyjson_arr_get_last(model->weight_list);

	x = amp_binary_scalar(net, XNND_MUL, x, amp_read_weight(net, last, "weights"));
	if (head)
		x = read_final_head(model, head, x);
	nam_take(model, 1);
	return x;
}
