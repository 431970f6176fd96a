/* Opening a model by its entry in JSON. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/text.h"
#include "lib/engine/engine-private.h"
#include "lib/settings/keys.h"

/* @root is an entry, or the daemon's config with a single one. */
static int open_root(const cJSON *root, const char *path, struct xnnd_engine_model **out)
{
	struct xnnd_config_reader reader = { .path = path, .err = &xnnd_engine_failure };
	const cJSON *models = cJSON_GetObjectItemCaseSensitive(root, "models");
	struct xnnd_model_config *config;

	if (models && (!cJSON_IsObject(models) || cJSON_GetArraySize(models) != 1))
		return xnnd_config_fail(&reader, models, "\"models\" must hold exactly one model here");

	const cJSON *entry = models ? models->child : root;
	const char *name = models ? entry->string : "model";
	int status = xnnd_model_config_read(&reader, name, entry, XNND_SHARING_DISABLED, &config);

	if (status < 0)
		return status;
	status = xnnd_engine_model_new(config, out);
	xnnd_model_config_unref(config);
	return status;
}

int xnnd_engine_model_parse(const char *json, const char *path, struct xnnd_engine_model **out)
{
	cJSON *root;

	if (!path)
		path = "entry";

	int status = xnnd_config_text_parse(json, strlen(json), path, &root, &xnnd_engine_failure);

	if (status < 0)
		return status;
	status = open_root(root, path, out);
	cJSON_Delete(root);
	return status;
}

static bool has_json_name(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && (strcasecmp(dot, ".json") == 0 || strcasecmp(dot, ".jsonc") == 0);
}

static bool holds_settings(const cJSON *root)
{
	return cJSON_HasObjectItem(root, "path") || cJSON_HasObjectItem(root, "pipeline") ||
	       cJSON_HasObjectItem(root, "models");
}

/* A model's file may hold what settings may not, such as NaN. If it is no model either, the first failure stands. */
static int open_despite(int status, const char *path, struct xnnd_engine_model **out)
{
	struct xnnd_error failure = xnnd_engine_failure;

	if (xnnd_engine_model_open(path, NULL, 0, out) == 0)
		return 0;
	xnnd_engine_failure = failure;
	return status;
}

int xnnd_engine_model_load(const char *path, struct xnnd_engine_model **out)
{
	char *text;
	size_t size;
	cJSON *root;

	if (!has_json_name(path))
		return xnnd_engine_model_open(path, NULL, 0, out);

	int status = xnnd_read_text(path, XNND_MAX_CONFIG_BYTES, &text, &size, &xnnd_engine_failure);

	/* Some models are JSON files too. They may be larger than settings can be. */
	if (status == -EFBIG)
		return xnnd_engine_model_open(path, NULL, 0, out);
	if (status < 0)
		return status;
	status = xnnd_config_text_parse(text, size, path, &root, &xnnd_engine_failure);
	free(text);
	if (status < 0)
		return open_despite(status, path, out);
	status = holds_settings(root) ? open_root(root, path, out) : xnnd_engine_model_open(path, NULL, 0, out);
	cJSON_Delete(root);
	return status;
}
