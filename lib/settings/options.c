/* The keys that say how a file becomes a model. They suit a model's entry and a pipeline's stage alike. */
#include "lib/settings/options.h"

#define MAX_SAMPLES (1 << 26)
#define MAX_LATENCY (1 << 20) /* 20 seconds at 48 kHz; the sum over a pipeline must fit 31 bits */

static int read_value(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_input_value *value = field;
	size_t count = 0;

	if (!xnnd_config_flatten(item, NULL, &count))
		return xnnd_config_expected(r, item, key, key->more);

	double *values = xnnd_region_alloc(r->region, count, sizeof(*values));

	if (!values)
		return xnnd_error_no_memory(r->err);
	xnnd_config_flatten(item, values, &value->n_values);
	value->values = values;
	return 0;
}

static int read_constants(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *o = field;

	return xnnd_config_read_named(r, item, key, read_value, sizeof(*o->constants), (const void **)&o->constants,
				      &o->n_constants);
}

static int read_controls(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *o = field;

	return xnnd_config_read_named(r, item, key, read_value, sizeof(*o->controls), (const void **)&o->controls,
				      &o->n_controls);
}

static int read_pair(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (!cJSON_IsString(item) && !cJSON_IsNumber(item))
		return xnnd_config_expected(r, item, key, key->more);
	return xnnd_key_tensor_name(r, item, key, &((struct xnnd_state_pair *)field)->input);
}

static int read_state(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *o = field;

	return xnnd_config_read_named(r, item, key, read_pair, sizeof(*o->state), (const void **)&o->state,
				      &o->n_state);
}

static int read_axis(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_audio_options *audio = field;

	if (!xnnd_config_is_integer(item, -XNND_MAX_RANK, XNND_MAX_RANK - 1))
		return xnnd_config_expected(r, item, key, "the number of an axis");
	audio->has_axis = true;
	audio->axis = (int)item->valuedouble;
	return 0;
}

static int read_quality(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *options = field;

	options->has_quality = true;
	return xnnd_key_double(r, item, key, &options->quality);
}

static int read_seed(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *options = field;

	if (!xnnd_config_is_integer(item, key->min, key->max))
		return xnnd_config_expected(r, item, key, "a whole number from 0 to 2^53");
	options->has_seed = true;
	options->seed = (uint64_t)item->valuedouble;
	return 0;
}

static int read_weights(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_options *o = field;

	return xnnd_config_read_each(r, item, key, xnnd_key_string, sizeof(*o->weights), (const void **)&o->weights,
				     &o->n_weights);
}

#define AUDIO(member) offsetof(struct xnnd_audio_options, member)
#define OPTION(member) offsetof(struct xnnd_model_options, member)

const struct xnnd_key xnnd_audio_keys[] = {
	{ "rate", xnnd_key_unsigned, AUDIO(rate), 1, 10000000, NULL },
	{ "block", xnnd_key_unsigned, AUDIO(block), 1, MAX_SAMPLES, NULL },
	{ "history", xnnd_key_unsigned, AUDIO(history), 0, MAX_SAMPLES, NULL },
	{ "latency", xnnd_key_unsigned, AUDIO(latency), 0, MAX_LATENCY, NULL },
	{ "input", xnnd_key_tensor_name, AUDIO(input), 0, 0, NULL },
	{ "output", xnnd_key_tensor_name, AUDIO(output), 0, 0, NULL },
	{ "axis", read_axis, 0, 0, 0, NULL },
	{ 0 },
};

const struct xnnd_key xnnd_option_keys[] = {
	{ "quality", read_quality, 0, 0, 1, NULL },
	{ "seed", read_seed, 0, 0, 0x1p53, NULL },
	{ "method", xnnd_key_string, OPTION(method), 0, 0, NULL },
	{ "weights", read_weights, 0, 0, 0, NULL },
	{ "constants", read_constants, 0, 0, 0, "an object from inputs to numbers, or arrays of them" },
	{ "controls", read_controls, 0, 0, 0, "an object from inputs to numbers, or arrays of them" },
	{ "state", read_state, 0, 0, 0, "an object from outputs to inputs" },
	{ 0 },
};
