/* The keys of one model. Those that concern its file alone are in options.c. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/text.h"
#include "lib/decoder/decoder.h"
#include "lib/import/file-settings.h"
#include "lib/settings/options.h"

#define DEFAULT_QUEUE 1024
#define DEFAULT_PLANS 16

/* An amplifier's file brings a block of its own. Any other lack is told now, while its line is known. */
static bool may_bring_block(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && (strcasecmp(dot, ".nam") == 0 || strcasecmp(dot, ".json") == 0 || strcasecmp(dot, ".aidax") == 0);
}

static int read_audio(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_model_config *config = field;
	int result = xnnd_key_object(r, item, key, config);

	if (result == 0 && !config->options.audio.block && !may_bring_block(config->path))
		return xnnd_config_fail(r, item, "\"audio\" needs \"block\", the number of new samples in each call");
	return result;
}

static int read_cpus(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_realtime_config *rt = field;

	return xnnd_config_read_each(r, item, key, xnnd_key_unsigned, sizeof(*rt->cpus), (const void **)&rt->cpus,
				     &rt->n_cpus);
}

static int read_per_channel(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	double *values = field;
	size_t count = 0;

	if (!xnnd_config_flatten(item, NULL, &count) || (count != 1 && count != 3))
		return xnnd_config_expected(r, item, key, "a number, or three of them");
	count = 0;
	xnnd_config_flatten(item, values, &count);
	if (count == 1)
		values[1] = values[2] = values[0];
	return 0;
}

static int read_image(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_image_config *image = field;

	image->is_normalised = cJSON_HasObjectItem(item, "mean") || cJSON_HasObjectItem(item, "scale");
	return xnnd_key_section(r, item, key, image);
}

/* Adds to the words that tell a refused client who may use the model. */
static int advise(struct xnnd_config_reader *r, const cJSON *item, const char *kind, struct xnnd_access_config *access)
{
	char *names = cJSON_PrintUnformatted(item);

	access->advice = names ? xnnd_region_printf(r->region, "%s%s%s %s", access->restricted ? access->advice : "",
						    access->restricted ? " and " : "", kind, names)
			       : NULL;
	access->restricted = true;
	cJSON_free(names);
	return access->advice ? 0 : xnnd_error_no_memory(r->err);
}

static int read_users(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_access_config *a = field;
	int result =
		xnnd_config_read_each(r, item, key, xnnd_key_user, sizeof(id_t), (const void **)&a->users, &a->n_users);

	return result < 0 ? result : advise(r, item, "the users", a);
}

static int read_groups(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_access_config *a = field;
	int result = xnnd_config_read_each(r, item, key, xnnd_key_group, sizeof(id_t), (const void **)&a->groups,
					   &a->n_groups);

	return result < 0 ? result : advise(r, item, "members of the groups", a);
}

#define MODEL(member) offsetof(struct xnnd_model_config, member)
#define REALTIME(member) offsetof(struct xnnd_realtime_config, member)
#define IMAGE(member) offsetof(struct xnnd_image_config, member)

static const struct xnnd_key audio_keys[] = {
	XNND_KEYS_FROM(xnnd_audio_keys, MODEL(options.audio)),
	{ "channels", xnnd_key_unsigned, MODEL(audio_channels), 1, 64, NULL },
	{ 0 },
};

static const struct xnnd_key realtime_keys[] = {
	{ "priority", xnnd_key_unsigned, REALTIME(priority), 1, 99, NULL },
	{ "cpu", read_cpus, 0, 0, CPU_SETSIZE - 1, NULL },
	{ "poll_us", xnnd_key_unsigned, REALTIME(poll_us), 0, 1000000, NULL },
	{ 0 },
};

static const struct xnnd_key decoder_keys[] = {
	{ "context", xnnd_key_unsigned, offsetof(struct xnnd_decoder_config, context), 1, XNND_MAX_CONTEXT, NULL },
	{ 0 },
};

static const char *const channel_orders[] = { "rgb", "bgr", "gray", NULL };
static const char *const resize_modes[] = { "stretch", "crop", "pad", NULL };

static const struct xnnd_key image_keys[] = {
	{ "mean", read_per_channel, IMAGE(mean), 0, 0, NULL },
	{ "scale", read_per_channel, IMAGE(scale), 0, 0, NULL },
	{ "channels", xnnd_key_choice, IMAGE(channels), 0, 0, channel_orders },
	{ "resize", xnnd_key_choice, IMAGE(resize), 0, 0, resize_modes },
	{ 0 },
};

static const struct xnnd_key model_keys[] = {
	{ "path", xnnd_key_path, MODEL(path), 0, 0, NULL },
	XNND_KEYS_FROM(xnnd_option_keys, MODEL(options)),
	{ "pipeline", xnnd_key_pipeline, 0, 0, 0,
	  "a list of stages, like [{ \"stft\": { \"size\": 512 } }, { \"path\": \"model.onnx\" }]" },
	{ "sharing", xnnd_key_sharing, MODEL(sharing), 0, 0, NULL },
	{ "instances", xnnd_key_unsigned, MODEL(instances), 1, XNND_MAX_WORKERS, NULL },
	{ "threads", xnnd_key_unsigned, MODEL(options.threads), 1, XNND_MAX_WORKERS, NULL },
	{ "queue", xnnd_key_unsigned, MODEL(queue), 1, 65536, NULL },
	{ "plans", xnnd_key_unsigned, MODEL(plans), 1, 1024, NULL },
	{ "shapes", xnnd_key_shapes, 0, 0, 0, "a list like [{ \"input\": [1, 3, 480, 640] }]" },
	{ "strict_shapes", xnnd_key_bool, MODEL(strict_shapes), 0, 0, NULL },
	{ "audio", read_audio, 0, 0, 0, audio_keys },
	{ "realtime", xnnd_key_section, MODEL(realtime), 0, 0, realtime_keys },
	{ "decoder", xnnd_key_section, MODEL(decoder), 0, 0, decoder_keys },
	{ "image", read_image, MODEL(image), 0, 0, image_keys },
	{ "labels", xnnd_key_path, MODEL(labels_path), 0, 0, NULL },
	{ "users", read_users, MODEL(access), 0, 0, NULL },
	{ "groups", read_groups, MODEL(access), 0, 0, NULL },
	{ 0 },
};

static int check_name(const char *name, struct xnnd_error *err)
{
	bool valid = name[0] && strlen(name) <= XNND_MAX_MODEL_NAME;

	for (const char *next = name; valid && *next; next += xnnd_utf8_length(next))
		valid = xnnd_utf8_length(next) && (uint8_t)*next >= ' ' && *next != 0x7f;
	if (valid)
		return 0;
	return xnnd_error_set(err, -EINVAL, "a model's name must be 1 to %d bytes of UTF-8, without control characters",
			      XNND_MAX_MODEL_NAME);
}

int xnnd_model_config_new(const char *name, const char *path, enum xnnd_sharing sharing, struct xnnd_model_config **out,
			  struct xnnd_error *err)
{
	if (check_name(name, err) < 0)
		return -EINVAL;

	struct xnnd_model_config *config = malloc(sizeof(*config));

	if (!config)
		return xnnd_error_no_memory(err);
	*config = (struct xnnd_model_config){
		.settings = "",
		.sharing = sharing,
		.queue = DEFAULT_QUEUE,
		.plans = DEFAULT_PLANS,
		.options.threads = 1,
		.audio_channels = 1,
		.image = { .scale = { 1, 1, 1 }, .resize = resize_modes[0] },
		.refs = 1,
	};
	config->name = xnnd_region_printf(&config->region, "%s", name);
	config->path = xnnd_absolute_path(&config->region, path);
	if (!config->name || !config->path) {
		xnnd_model_config_unref(config);
		return xnnd_error_no_memory(err);
	}
	*out = config;
	return 0;
}

struct xnnd_model_config *xnnd_model_config_ref(struct xnnd_model_config *config)
{
	atomic_fetch_add(&config->refs, 1);
	return config;
}

void xnnd_model_config_unref(struct xnnd_model_config *config)
{
	if (config && atomic_fetch_sub(&config->refs, 1) == 1) {
		xnnd_region_fini(&config->region);
		free(config);
	}
}

int xnnd_model_config_check_realtime(const struct xnnd_model_config *config, enum xnnd_sharing sharing,
				     struct xnnd_error *err)
{
	if (config->realtime.enabled && xnnd_sharing_locks(sharing))
		return xnnd_error_set(
			err, -EINVAL,
			"\"realtime\" cannot go with \"sharing\": \"%s\", which takes a lock that another "
			"thread may hold past the deadline; use \"disabled\" or \"per_worker\"",
			xnnd_sharing_name(sharing));
	if (config->realtime.enabled && config->options.threads > 1)
		return xnnd_error_set(
			err, -EINVAL,
			"\"realtime\" cannot go with \"threads\" above 1, because a thread pool takes a lock "
			"and waits for its other threads");
	return 0;
}

struct xnnd_image_config xnnd_model_config_image(const struct xnnd_model_config *config,
						 const struct xnnd_model_info *info)
{
	const struct xnnd_file_image *file = &info->file->image;
	struct xnnd_image_config image = config->image;

	if (file->is_normalised && !image.is_normalised) {
		image.is_normalised = true;
		memcpy(image.mean, file->mean, sizeof(image.mean));
		memcpy(image.scale, file->scale, sizeof(image.scale));
	}
	if (!image.channels)
		image.channels = file->channels;
	image.enabled |= image.is_normalised || image.channels;
	return image;
}

/* A decoder's stream has its own state and shapes, and its memory grows. */
static int check_decoder(struct xnnd_config_reader *r, const cJSON *item)
{
	static const char *const others[] = { "audio", "controls", "pipeline", "realtime", "shapes", "state" };

	for (size_t i = 0; i < XNND_COUNT(others); i++)
		if (cJSON_HasObjectItem(item, others[i]))
			return xnnd_config_fail(r, cJSON_GetObjectItem(item, others[i]),
						"\"%s\" cannot go with \"decoder\"", others[i]);
	return 0;
}

static int read_model(struct xnnd_config_reader *r, const cJSON *item, struct xnnd_model_config *config)
{
	struct xnnd_error cause;

	if (!cJSON_IsObject(item))
		return xnnd_config_fail(r, item, "it must be an object like { \"path\": \"model.onnx\" }");

	int result = xnnd_config_read_keys(r, item, model_keys, config);

	if (result == 0 && config->decoder.enabled)
		result = check_decoder(r, item);
	if (result < 0)
		return result;
	if (!cJSON_HasObjectItem(item, "path") && !config->options.n_stages)
		return xnnd_config_fail(r, item, "\"path\" is missing");
	if (cJSON_HasObjectItem(item, "path") && config->options.n_stages)
		return xnnd_config_fail(r, item,
					"\"pipeline\" stands in place of \"path\"; make the file one of its stages");
	if (xnnd_model_config_check_realtime(config, config->sharing, &cause) < 0)
		return xnnd_config_fail(r, cJSON_GetObjectItem(item, "realtime"), "%s", cause.message);

	char *settings = cJSON_PrintUnformatted(item);

	config->settings = settings ? xnnd_region_printf(r->region, "%s", settings) : NULL;
	cJSON_free(settings);
	return config->settings ? 0 : xnnd_error_no_memory(r->err);
}

int xnnd_model_config_read(struct xnnd_config_reader *parent, const char *name, const cJSON *item,
			   enum xnnd_sharing sharing, struct xnnd_model_config **out)
{
	struct xnnd_model_config *config = NULL;
	int result = xnnd_model_config_new(name, "/", sharing, &config, parent->err);

	if (result < 0)
		return xnnd_error_prefix(parent->err, result, "%s:%d", parent->path, xnnd_config_line(item));

	struct xnnd_config_reader r = { parent->path, config->name, &config->region, parent->err };

	result = read_model(&r, item, config);
	if (result < 0)
		xnnd_model_config_unref(config);
	else
		*out = config;
	return result;
}
