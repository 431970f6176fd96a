/* Finding a served model by its contents, and what becomes of a file that none has. */
#include <stdio.h>
#include <string.h>

#include "daemon/models/change-private.h"
#include "lib/base/text.h"

#define MAX_STEM 100 /* leaves room for a number within XNND_MAX_MODEL_NAME */

/*
 * The key under which infer would not take and give what the file does, or NULL. State, controls and audio only add
 * what a stream can do.
 */
static const char *find_obstacle(const struct xnnd_model_config *config)
{
	const struct xnnd_model_options *options = &config->options;
	const struct {
		const char *key;
		bool is_set;
	} keys[] = {
		{ "pipeline", options->n_stages },	{ "constants", options->n_constants },
		{ "decoder", config->decoder.enabled }, { "strict_shapes", config->strict_shapes },
		{ "seed", options->has_seed },		{ "method", options->method },
		{ "weights", options->n_weights },	{ "quality", options->has_quality },
	};

	for (size_t i = 0; i < XNND_COUNT(keys); i++)
		if (keys[i].is_set)
			return keys[i].key;
	return NULL;
}

static bool has_contents(const struct xnnd_entry *entry, const struct xnnd_change_request *request)
{
	if (!entry->version || !(entry->is_transient || request->may_use(request->data, entry->config)))
		return false;
	return xnnd_source_has_contents(entry->version->file->source, request->fd, request->companions,
					request->n_companions);
}

/* The file's own name, as far as a model's name can have it. */
static void find_stem(const char *path, char stem[MAX_STEM + 1])
{
	const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;

	snprintf(stem, MAX_STEM + 1, "%s", *name ? name : "model");
	if (strrchr(stem + 1, '.'))
		*strrchr(stem + 1, '.') = '\0';
	xnnd_utf8_repair(stem);
	for (char *c = stem; *c; c++)
		if ((uint8_t)*c < ' ' || *c == 0x7f || *c == '"' || *c == '\\')
			*c = '_';
}

/* Its stem, with a number if it is @held or if that name is taken. */
static void choose_name(const struct xnnd_change *change, bool held, char name[XNND_MAX_MODEL_NAME + 1])
{
	char stem[MAX_STEM + 1];

	find_stem(change->request.path, stem);
	sprintf(name, held ? "%s@1" : "%s", stem);
	for (unsigned number = 2; xnnd_registry_find(&change->models->registry, name); number++)
		sprintf(name, held ? "%s@%u" : "%s-%u", stem, number);
}

/* @unfit has the contents, but not the settings; or it is NULL. */
static int refuse(const struct xnnd_change *change, const struct xnnd_entry *unfit, struct xnnd_error *err)
{
	const char *config = change->models->config->path, *path = change->request.path;
	cJSON *string = cJSON_CreateString(*path ? path : "/var/lib/xnnd/model.onnx");
	char *quoted = cJSON_PrintUnformatted(string);
	char name[XNND_MAX_MODEL_NAME + 1];
	struct xnnd_error why;

	cJSON_Delete(string);
	if (!quoted)
		return xnnd_error_no_memory(err);
	choose_name(change, false, name);
	if (unfit)
		xnnd_error_set(&why, 0, "this file is served as \"%s\", but with \"%s\"", unfit->config->name,
			       find_obstacle(unfit->config));
	else
		xnnd_error_set(&why, 0, "no model that this user may use has these contents");
	xnnd_error_set(
		err, -EACCES,
		"permission denied: %.300s, and only root and the daemon's own user may load a model. %s "
		"\"%s\": { \"path\": %.600s } to \"models\" in %.400s, and have root run \"xnnctl reload\". If the "
		"daemon cannot read the file there, name a copy in /var/lib/xnnd",
		why.message, *path ? "Add" : "Save it as a file, add", name, quoted,
		config ? config : "a config file (xnnd --config)");
	cJSON_free(quoted);
	return -EACCES;
}

/*
 * Opening a file does not publish it, so other users must show that they have it. A program waits for the load and
 * mostly runs one request at a time, so neither may cost more with more workers.
 */
static void configure(struct xnnd_model_config *config, unsigned n_threads, unsigned n_workers)
{
	config->access = (struct xnnd_access_config){ .restricted = true, .advice = "programs that have its file" };
	config->is_lazy = true;
	config->options.threads = XNND_MIN(n_threads, n_workers);
	config->instances = (n_workers + config->options.threads - 1) / config->options.threads;
}

int xnnd_change_survey_hold(struct xnnd_change *change, struct xnnd_error *err)
{
	const struct xnnd_entry *unfit = NULL;
	char name[XNND_MAX_MODEL_NAME + 1];

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &change->models->registry.entries, link) {
		if (!has_contents(entry, &change->request))
			continue;
		if (!find_obstacle(entry->config)) {
			change->found = entry;
			return 0;
		}
		unfit = entry;
	}
	if (!change->request.may_load)
		return refuse(change, unfit, err);
	choose_name(change, true, name);

	int r = xnnd_change_survey_load(change, name, err);

	if (r == 0)
		configure(change->items[0].config, change->request.n_threads, change->models->resources.workers->count);
	return r;
}
