/* Which models a change touches, and loading each of them. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/models/change-private.h"

static void compare(struct xnnd_change_item *item)
{
	const struct xnnd_model_config *before = item->entry->config, *after = item->config;
	const struct xnnd_version *version = item->entry->version;
	bool same_path = strcmp(before->path, after->path) == 0;

	item->same_settings =
		same_path && before->sharing == after->sharing && strcmp(before->settings, after->settings) == 0;
	item->same_file = version && same_path && !xnnd_source_changed(version->file->source);
	item->keep = item->same_file && item->same_settings &&
		     !xnnd_labels_changed(&version->labels, after->labels_path, xnnd_model_info(version->model));
}

static void identify(struct xnnd_change_item *item)
{
	const char *path = item->config->path;
	char folder[PATH_MAX];

	snprintf(folder, sizeof(folder), "%.*s/", (int)(strrchr(path, '/') - path), path);
	if (stat(path, &item->identity) < 0 || stat(folder, &item->folder) < 0)
		memset(&item->identity, 0, sizeof(item->identity));
}

static int survey_config(struct xnnd_change *change, struct xnnd_error *err)
{
	const struct xnnd_config *config = change->models->config;

	if (change->request.kind == XNND_CHANGE_RELOAD && config->path) {
		int r = xnnd_config_read(config->path, &change->config, err);

		if (r < 0)
			return r;
		config = change->config;
	}
	change->items = calloc(config->n_models + 1, sizeof(*change->items));
	if (!change->items)
		return xnnd_error_no_memory(err);
	for (; change->n_items < config->n_models; change->n_items++) {
		struct xnnd_change_item *item = &change->items[change->n_items];

		item->config = xnnd_model_config_ref(config->models[change->n_items]);
		item->sharing = item->config->sharing;
		item->entry = xnnd_registry_find(&change->models->registry, item->config->name);
		identify(item);
		if (item->entry)
			compare(item);
	}
	return 0;
}

int xnnd_change_survey_load(struct xnnd_change *change, const char *name, struct xnnd_error *err)
{
	const struct xnnd_change_request *request = &change->request;
	struct xnnd_models *models = change->models;
	struct xnnd_model_config *configured = request->hold ? NULL : xnnd_config_find(models->config, name);
	struct xnnd_change_item *item = calloc(1, sizeof(*item));
	size_t n_entries = 0;
	int r = 0;

	if (!item)
		return xnnd_error_no_memory(err);
	change->items = item;
	change->n_items = 1;
	item->entry = xnnd_registry_find(&models->registry, name);
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &models->registry.entries, link)
		n_entries++;
	if (!item->entry && n_entries >= XNND_MAX_MODELS)
		return xnnd_error_set(err, -ENOSPC, "there are %d models, which is the limit", XNND_MAX_MODELS);
	if (configured)
		item->config = xnnd_model_config_ref(configured);
	else
		r = xnnd_model_config_new(name, "/", models->config->sharing, &item->config, err);
	if (r < 0)
		return r;
	item->sharing = item->config->sharing;
	fstat(request->fd, &item->identity);
	if (request->sharing && request->sharing[0])
		r = xnnd_sharing_parse(request->sharing, &item->sharing, err);
	return r < 0 ? r : xnnd_model_config_check_realtime(item->config, item->sharing, err);
}

int xnnd_change_survey(struct xnnd_change *change, struct xnnd_error *err)
{
	if (change->request.kind == XNND_CHANGE_HOLD)
		return xnnd_change_survey_hold(change, err);
	if (change->request.kind == XNND_CHANGE_LOAD)
		return xnnd_change_survey_load(change, change->request.name, err);
	return survey_config(change, err);
}

/* The file that @item has in the set that the change is building, or NULL. */
static struct xnnd_file *file_of(const struct xnnd_change_item *item)
{
	if (item->version)
		return item->version->file;
	return item->same_file ? item->entry->version->file : NULL;
}

static bool same_method(const struct xnnd_model_config *a, const struct xnnd_model_config *b)
{
	return strcmp(a->options.method ? a->options.method : "", b->options.method ? b->options.method : "") == 0;
}

/* One method served under two names is two models, as if the file had been copied. */
static bool may_join(const struct xnnd_change *change, const struct xnnd_change_item *item,
		     const struct xnnd_file *file)
{
	for (const struct xnnd_change_item *other = change->items; other < change->items + change->n_items; other++)
		if (other != item && file_of(other) == file && same_method(other->config, item->config))
			return false;
	return true;
}

static bool is_same(const struct stat *a, const struct stat *b)
{
	return a->st_ino && a->st_ino == b->st_ino && a->st_dev == b->st_dev;
}

/* A link to the file in another folder has other companions. */
static struct xnnd_file *find_file(const struct xnnd_change *change, const struct xnnd_change_item *item)
{
	if (file_of(item) && may_join(change, item, file_of(item)))
		return file_of(item);
	for (const struct xnnd_change_item *other = change->items; other < change->items + change->n_items; other++) {
		struct xnnd_file *file = file_of(other);

		if (file && is_same(&item->identity, &other->identity) && is_same(&item->folder, &other->folder) &&
		    may_join(change, item, file))
			return file;
	}
	return NULL;
}

static const char *path_of(const struct xnnd_change *change, const struct xnnd_change_item *item)
{
	return change->request.path ? change->request.path : item->config->path;
}

int xnnd_change_begin_item(struct xnnd_change *change, struct xnnd_change_item *item, struct xnnd_error *err)
{
	struct xnnd_file *file = find_file(change, item);
	int r;

	file = file ? xnnd_file_ref(file) : xnnd_file_new(&change->models->resources);
	if (!item->entry)
		item->entry = xnnd_entry_new(item->config);
	if (file && item->entry)
		r = xnnd_version_new(item->config, item->sharing, path_of(change, item), file, item->entry->stats,
				     &item->version, err);
	else
		r = xnnd_error_no_memory(err);
	xnnd_file_unref(file);
	return r;
}

static int read_file(struct xnnd_change *change, struct xnnd_change_item *item, struct xnnd_error *err)
{
	const struct xnnd_change_request *request = &change->request;
	struct xnnd_file *file = item->version->file;
	int r = xnnd_budget_check(change->models->resources.budget, (size_t)item->identity.st_size, "the file", err);

	if (r < 0)
		return r;
	if (request->path)
		return xnnd_source_read(request->fd, request->companions, request->n_companions, &file->source, err);
	return xnnd_source_open(item->config->path, &file->source, err);
}

int xnnd_change_load_item(struct xnnd_change *change, struct xnnd_change_item *item, struct xnnd_error *err)
{
	const char *path = path_of(change, item);
	int r = item->version->file->source ? 0 : read_file(change, item, err);

	if (r == 0)
		r = xnnd_version_load(item->version, err);
	return r < 0 && !strstr(err->message, path) ? xnnd_error_prefix(err, r, "%s", path) : r;
}
