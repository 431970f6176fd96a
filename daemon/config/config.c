/* The keys at the top level. */
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "daemon/config/config.h"
#include "lib/base/text.h"
#include "lib/settings/keys.h"
#include "proto/frame.h"

#define KIB 1024.0
#define TIB (KIB * KIB * KIB * KIB)

static const struct xnnd_config defaults = {
	.socket_mode = 0660,
	.socket_group = (gid_t)-1,
	.cache_limit = (size_t)XNND_MIN(UINT64_C(4) << 30, SIZE_MAX),
	.http = { .idle_ms = 60000, .sequence_idle_ms = 60000 },
	.limits = {
		.connections = 4096,
		.connections_per_user = 1024,
		.streams = 1024,
		.streams_per_user = 256,
		.pipeline = 256,
		.stall_ms = 30000,
		.request_bytes = (size_t)256 << 20,
		.queued_bytes_per_user = (size_t)1 << 30,
		.stream_bytes_per_user = (size_t)1 << 30,
		.cache_bytes = (size_t)16 << 20,
		.plan_bytes = (size_t)XNND_MIN(UINT64_C(8) << 30, SIZE_MAX / 4),
	},
};

static int read_mode(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	const char *text = cJSON_IsString(item) ? item->valuestring : "";
	unsigned long mode = strtoul(text, NULL, 8);

	if (!text[0] || text[strspn(text, "01234567")] || mode > 0777)
		return xnnd_config_expected(r, item, key, "a string of octal digits, such as \"0660\"");
	*(unsigned *)field = (unsigned)mode;
	return 0;
}

static int read_listen(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	const char *text = cJSON_IsString(item) ? item->valuestring : "", *colon = strrchr(text, ':');

#ifndef HAVE_LLHTTP
	return xnnd_config_fail(r, item, "\"http\" needs llhttp, and this xnnd was built without it");
#endif
	if (!colon || strchr(text, '/'))
		return xnnd_key_path(r, item, key, field);
	if (colon == text || !colon[1] || colon[1 + strspn(colon + 1, "0123456789")] ||
	    strtoul(colon + 1, NULL, 10) > UINT16_MAX)
		return xnnd_config_expected(r, item, key, "an address like \"127.0.0.1:8000\", or a socket's path");
	return xnnd_key_string(r, item, key, field);
}

static int read_cache(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	if (cJSON_IsString(item))
		return xnnd_key_path(r, item, key, field);
	if (!cJSON_IsFalse(item))
		return xnnd_config_expected(r, item, key, "a folder's path, or false");
	*(const char **)field = "";
	return 0;
}

static int read_hosts(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_http_config *http = field;
	int result = 0;

	if (!cJSON_IsArray(item))
		return xnnd_config_expected(r, item, key, "a list of names, like [\"models.example.org\"] or [\"*\"]");
	http->hosts = xnnd_region_alloc(r->region, (size_t)cJSON_GetArraySize(item), sizeof(*http->hosts));
	if (!http->hosts)
		return xnnd_error_no_memory(r->err);
	for (const cJSON *host = item->child; host && result == 0; host = host->next) {
		if (cJSON_IsString(host) && strchr(host->valuestring, ':'))
			return xnnd_config_expected(r, host, key, "names without a port");
		result = xnnd_key_string(r, host, key, &http->hosts[http->n_hosts++]);
	}
	return result;
}

static int reserve_models(struct xnnd_config *config, size_t count, struct xnnd_error *err)
{
	if (count > XNND_MAX_MODELS)
		return xnnd_error_set(err, -EINVAL, "%zu models are more than the limit of %d", count, XNND_MAX_MODELS);
	config->models = xnnd_region_alloc(&config->region, count, sizeof(*config->models));
	return config->models ? 0 : xnnd_error_no_memory(err);
}

static int read_models(struct xnnd_config_reader *r, const cJSON *item, const struct xnnd_key *key, void *field)
{
	struct xnnd_config *config = field;

	if (!cJSON_IsObject(item))
		return xnnd_config_expected(r, item, key, "an object like { \"NAME\": { \"path\": \"model.onnx\" } }");

	int result = reserve_models(config, (size_t)cJSON_GetArraySize(item), r->err);

	if (result < 0)
		return xnnd_error_prefix(r->err, result, "%s:%d", r->path, xnnd_config_line(item));
	for (const cJSON *model = item->child; model && result == 0; model = model->next) {
		result = xnnd_model_config_read(r, model->string, model, config->sharing,
						&config->models[config->n_models]);
		config->n_models += result == 0;
	}
	return result;
}

#define TOP(member) offsetof(struct xnnd_config, member)

static const struct xnnd_key limit_keys[] = {
	{ "connections", xnnd_key_unsigned, TOP(limits.connections), 1, 1 << 20, NULL },
	{ "connections_per_user", xnnd_key_unsigned, TOP(limits.connections_per_user), 1, 1 << 20, NULL },
	{ "streams", xnnd_key_unsigned, TOP(limits.streams), 0, 1 << 16, NULL },
	{ "streams_per_user", xnnd_key_unsigned, TOP(limits.streams_per_user), 0, 1 << 16, NULL },
	{ "pipeline", xnnd_key_unsigned, TOP(limits.pipeline), 1, 1 << 16, NULL },
	{ "stall_ms", xnnd_key_unsigned, TOP(limits.stall_ms), 10, 86400000, NULL },
	{ "request_bytes", xnnd_key_size, TOP(limits.request_bytes), 4 * KIB, XNND_FRAME_MAX_SIZE, NULL },
	{ "queued_bytes_per_user", xnnd_key_size, TOP(limits.queued_bytes_per_user), 64 * KIB, TIB, NULL },
	{ "stream_bytes_per_user", xnnd_key_size, TOP(limits.stream_bytes_per_user), 64 * KIB, TIB, NULL },
	{ "plan_bytes", xnnd_key_size, TOP(limits.plan_bytes), KIB, TIB, NULL },
	{ "cache_bytes", xnnd_key_size, TOP(limits.cache_bytes), KIB, TIB, NULL },
	{ 0 },
};

static const struct xnnd_key http_keys[] = {
	{ "listen", read_listen, TOP(http.listen), 0, 0, NULL },
	{ "hosts", read_hosts, TOP(http), 0, 0, NULL },
	{ "idle_ms", xnnd_key_unsigned, TOP(http.idle_ms), 10, 86400000, NULL },
	{ "sequence_idle_ms", xnnd_key_unsigned, TOP(http.sequence_idle_ms), 10, 86400000, NULL },
	{ 0 },
};

/* "sharing" comes before "models", whose default it is. */
static const struct xnnd_key top_keys[] = {
	{ "socket", xnnd_key_path, TOP(socket), 0, 0, NULL },
	{ "socket_mode", read_mode, TOP(socket_mode), 0, 0, NULL },
	{ "socket_group", xnnd_key_group, TOP(socket_group), 0, 0, NULL },
	{ "workers", xnnd_key_unsigned, TOP(workers), 1, XNND_MAX_WORKERS, NULL },
	{ "sharing", xnnd_key_sharing, TOP(sharing), 0, 0, NULL },
	{ "memory_limit", xnnd_key_size, TOP(memory_limit), KIB, 1024 * TIB, NULL },
	{ "cache", read_cache, TOP(cache), 0, 0, NULL },
	{ "cache_limit", xnnd_key_size, TOP(cache_limit), KIB, 1024 * TIB, NULL },
	{ "drain_ms", xnnd_key_unsigned, TOP(drain_ms), 0, 3600000, NULL },
	{ "limits", xnnd_key_object, 0, 0, 0, limit_keys },
	{ "http", xnnd_key_object, 0, 0, 0, http_keys },
	{ "models", read_models, 0, 0, 0, NULL },
	{ 0 },
};

static struct xnnd_config *config_new(void)
{
	struct xnnd_config *config = malloc(sizeof(*config));
	uint64_t memory = uv_get_total_memory(), allowed = uv_get_constrained_memory();

	if (!config)
		return NULL;
	*config = defaults;
	if (allowed && allowed < memory)
		memory = allowed;
	if (memory)
		config->limits.plan_bytes = (size_t)XNND_MIN(memory / 2, config->limits.plan_bytes);
	return config;
}

void xnnd_config_free(struct xnnd_config *config)
{
	if (!config)
		return;
	for (size_t i = 0; i < config->n_models; i++)
		xnnd_model_config_unref(config->models[i]);
	xnnd_region_fini(&config->region);
	free(config);
}

static int hand_over(struct xnnd_config *config, int result, struct xnnd_config **out)
{
	if (result < 0)
		xnnd_config_free(config);
	else
		*out = config;
	return result;
}

static int read_root(const cJSON *root, const char *path, struct xnnd_config *config, struct xnnd_error *err)
{
	struct xnnd_config_reader r = { .path = path, .region = &config->region, .err = err };

	config->path = xnnd_region_printf(&config->region, "%s", path);
	if (!config->path)
		return xnnd_error_no_memory(err);
	if (!cJSON_IsObject(root))
		return xnnd_config_fail(&r, root, "a config must be a JSON object");

	int result = xnnd_config_read_keys(&r, root, top_keys, config);

	return result == 0 && !config->models ? xnnd_config_fail(&r, root, "\"models\" is missing") : result;
}

int xnnd_config_parse(const char *text, size_t size, const char *path, struct xnnd_config **out, struct xnnd_error *err)
{
	cJSON *root;
	int result = xnnd_config_text_parse(text, size, path, &root, err);

	if (result < 0)
		return result;

	struct xnnd_config *config = config_new();

	result = config ? read_root(root, path, config, err) : xnnd_error_no_memory(err);
	cJSON_Delete(root);
	return hand_over(config, result, out);
}

int xnnd_config_read(const char *path, struct xnnd_config **out, struct xnnd_error *err)
{
	struct xnnd_region region = { 0 };
	const char *absolute = xnnd_absolute_path(&region, path);
	char *text = NULL;
	size_t size = 0;
	int result =
		absolute ? xnnd_read_text(path, XNND_MAX_CONFIG_BYTES, &text, &size, err) : xnnd_error_no_memory(err);

	if (result == 0)
		result = xnnd_config_parse(text, size, absolute, out, err);
	free(text);
	xnnd_region_fini(&region);
	return result;
}

/* A '=' after a '/' is part of a path. */
static int add_argument(struct xnnd_config *config, const char *argument, struct xnnd_error *err)
{
	size_t length = strcspn(argument, "=/");
	const char *start = argument, *path = argument + length + 1;

	if (argument[length] != '=') {
		const char *slash = strrchr(argument, '/');

		path = argument;
		start = slash ? slash + 1 : argument;

		const char *dot = strrchr(start, '.');

		length = dot && dot != start ? (size_t)(dot - start) : strlen(start);
	}

	const char *name = xnnd_region_string(&config->region, start, length);

	if (!name)
		return xnnd_error_no_memory(err);
	if (xnnd_config_find(config, name))
		return xnnd_error_set(err, -EINVAL, "two models would be called \"%s\"; name one with NAME=%s", name,
				      path);

	int result = xnnd_model_config_new(name, path, config->sharing, &config->models[config->n_models], err);

	config->n_models += result == 0;
	return result < 0 ? xnnd_error_prefix(err, result, "%s", argument) : 0;
}

int xnnd_config_from_arguments(char *const *arguments, size_t n_arguments, struct xnnd_config **out,
			       struct xnnd_error *err)
{
	struct xnnd_config *config = config_new();
	int result = config ? reserve_models(config, n_arguments, err) : xnnd_error_no_memory(err);

	for (size_t i = 0; i < n_arguments && result == 0; i++)
		result = add_argument(config, arguments[i], err);
	return hand_over(config, result, out);
}

struct xnnd_model_config *xnnd_config_find(const struct xnnd_config *config, const char *name)
{
	for (size_t i = 0; i < config->n_models; i++)
		if (strcmp(config->models[i]->name, name) == 0)
			return config->models[i];
	return NULL;
}
