/* The key "pipeline". A built-in stage's keys come from its row in lib/pipeline. */
#include "lib/runtime/pipeline.h"

#include <string.h>

#include "lib/base/text.h"
#include "lib/pipeline/boxes.h"
#include "lib/settings/options.h"

static int read_numbers(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
			struct xnnd_pipeline_setting *setting)
{
	int result = xnnd_config_read_each(r, item, key, xnnd_key_double, sizeof(*setting->numbers),
					   (const void **)&setting->numbers, &setting->n_numbers);

	if (result == 0 && setting->n_numbers == 0)
		return xnnd_config_expected(r, item, key, "a number, or a list of them");
	return result;
}

static int read_choice(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key,
		       const char *const *words, double *position)
{
	const char *word = NULL;
	int result = xnnd_key_choice(r, item, &(struct xnnd_key){ .name = key->name, .more = words }, &word);

	for (size_t i = 0; result == 0 && words[i]; i++)
		if (words[i] == word)
			*position = (double)i;
	return result;
}

/* The row's `more` is the stage's own description of the key. */
static int read_setting(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	const struct xnnd_pipeline_key *described = key->more;
	struct xnnd_pipeline_setting *setting = field;

	setting->is_given = true;
	switch (described->kind) {
	case XNND_PIPELINE_INTEGER:
		if (!xnnd_config_is_integer(item, key->min, key->max))
			return xnnd_config_fail(r, item, "\"%s\" must be a whole number from %.0f to %.0f", key->name,
						key->min, key->max);
		setting->number = item->valuedouble;
		return 0;
	case XNND_PIPELINE_NUMBER:
		return xnnd_key_double(r, item, key, &setting->number);
	case XNND_PIPELINE_NUMBERS:
		return read_numbers(r, item, key, setting);
	case XNND_PIPELINE_CHOICE:
		return read_choice(r, item, key, described->words, &setting->number);
	default:
		setting->number = cJSON_IsTrue(item);
		return cJSON_IsBool(item) ? 0 : xnnd_config_expected(r, item, key, "true or false");
	}
}

/* @item is the stage's only member, whose key is its operator's name. */
static int read_builtin(struct xnnd_config_reader *r, const cJSON *item, struct xnnd_pipeline_stage *stage)
{
	const struct xnnd_pipeline_key *described = stage->op->keys;
	struct xnnd_key keys[XNND_PIPELINE_MAX_KEYS + 1] = { 0 };

	for (size_t i = 0; described[i].name; i++) {
		keys[i] = (struct xnnd_key){ described[i].name, read_setting,	  i * sizeof(*stage->settings),
					     described[i].min,	described[i].max, &described[i] };
		stage->settings[i].number = described[i].fallback;
	}

	int result =
		xnnd_key_object(r, item, &(struct xnnd_key){ .name = item->string, .more = keys }, stage->settings);

	for (size_t i = 0; result == 0 && described[i].name; i++)
		if (described[i].is_required && !stage->settings[i].is_given)
			return xnnd_config_fail(r, item, "\"%s\" needs \"%s\"", item->string, described[i].name);
	return result;
}

#define STAGE(member) offsetof(struct xnnd_pipeline_stage, member)

static const struct xnnd_key file_keys[] = {
	{ "path", xnnd_key_path, STAGE(path), 0, 0, NULL },
	XNND_KEYS_FROM(xnnd_option_keys, STAGE(options)),
	{ "audio", xnnd_key_object, STAGE(options.audio), 0, 0, xnnd_audio_keys },
	{ "input", xnnd_key_tensor_name, STAGE(input), 0, 0, NULL },
	{ "output", xnnd_key_tensor_name, STAGE(output), 0, 0, NULL },
	{ 0 },
};

static int read_stage(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_pipeline_stage *stage = field;

	if (!cJSON_IsObject(item) || !item->child)
		return xnnd_config_expected(r, item, key, key->more);
	if (cJSON_GetObjectItemCaseSensitive(item, "path"))
		return xnnd_config_read_keys(r, item, file_keys, stage);

	const cJSON *member = item->child;
	struct xnnd_nearest nearest = { .wanted = member->string };

	xnnd_nearest_consider(&nearest, "path");
	for (const struct xnnd_pipeline_op *const *op = xnnd_pipeline_ops; *op; op++) {
		xnnd_nearest_consider(&nearest, (*op)->name);
		if (strcmp((*op)->name, member->string) == 0)
			stage->op = *op;
	}
	if (!stage->op)
		return xnnd_config_fail(r, member, "unknown stage \"%s\"; the nearest valid one is \"%s\"",
					member->string, nearest.best);
	if (member->next)
		return xnnd_config_fail(
			r, member->next,
			"\"%s\" stands beside \"%s\"; a stage's keys go inside it, and each stage in braces of its own",
			member->next->string, member->string);
	return read_builtin(r, member, stage);
}

int xnnd_key_pipeline(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_config *config = field;
	struct xnnd_model_options *options = &config->options;

	if (!cJSON_IsArray(item) || !item->child)
		return xnnd_config_expected(r, item, key, key->more);
	if (cJSON_GetArraySize(item) > XNND_PIPELINE_MAX_STAGES)
		return xnnd_config_fail(r, item, "a pipeline may have at most %d stages", XNND_PIPELINE_MAX_STAGES);
	if (options->method || options->n_state || options->n_weights || options->has_quality)
		return xnnd_config_fail(
			r, item,
			"\"method\", \"weights\", \"state\" and \"quality\" belong in the stage with their file");

	int result = xnnd_config_read_each(r, item, key, read_stage, sizeof(*options->stages),
					   (const void **)&options->stages, &options->n_stages);

	config->path = XNND_NO_FILE;
	for (size_t i = options->n_stages; result == 0 && i-- > 0;)
		if (options->stages[i].path)
			config->path = options->stages[i].path;
	return result;
}

const char *xnnd_model_config_boxes(const struct xnnd_model_config *config)
{
	const struct xnnd_model_options *options = &config->options;
	const struct xnnd_pipeline_stage *last = options->n_stages ? &options->stages[options->n_stages - 1] : NULL;

	if (!last || last->op != &xnnd_pipeline_op_boxes)
		return NULL;
	return last->op->keys[XNND_BOXES_FORMAT].words[(size_t)last->settings[XNND_BOXES_FORMAT].number];
}
