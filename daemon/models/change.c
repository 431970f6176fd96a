/* The steps of a change: survey, load each item, commit, and wait for what was retired to be freed. */
#include <inttypes.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/models/change-private.h"
#include "lib/base/clock.h"

static void begin(struct xnnd_change *change);

static struct xnnd_change *change_of(struct xnnd_task *task)
{
	return XNND_CONTAINER(task, struct xnnd_change, task);
}

static void step(struct xnnd_change *change, struct xnnd_task_pool *pool, void (*run)(struct xnnd_task *),
		 void (*done)(struct xnnd_task *))
{
	change->task = (struct xnnd_task){ .run = run, .done = done };
	xnnd_task_submit(pool, &change->task);
}

static void note(struct xnnd_change *change, const char *key, const char *text)
{
	cJSON *item = cJSON_CreateString(text);

	if (!cJSON_AddItemToArray(cJSON_GetObjectItem(change->report, key), item))
		cJSON_Delete(item);
}

XNND_PRINTF(2, 3) static void warn(struct xnnd_change *change, const char *format, ...)
{
	struct xnnd_error text;
	va_list args;

	va_start(args, format);
	xnnd_error_setv(&text, 0, format, args);
	va_end(args);
	note(change, "warnings", text.message);
	xnnd_log(LOG_WARNING, "%s", text.message);
}

static void apply_limits(struct xnnd_models *models, const struct xnnd_config *config)
{
	models->resources.budget->limit = config->memory_limit;
	models->resources.plan_bytes = config->limits.plan_bytes;
	models->resources.cache_bytes = config->limits.cache_bytes;
	xnnd_block_pool_trim(models->resources.blocks);
}

static void return_memory(struct xnnd_task *task XNND_UNUSED)
{
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

static void ended(struct xnnd_task *task)
{
	struct xnnd_change *change = change_of(task);
	struct xnnd_models *models = change->models;
	struct xnnd_loop *loop = models->resources.loop;

	xnnd_dlist_remove(&change->link);
	xnnd_dlist_remove(&change->phase_changed.link);
	if (loop->phase < XNND_LEAVING)
		xnnd_loop_set_phase(loop, XNND_READY);
	xnnd_waiters_notify(&models->registry.loaded);
	xnnd_observers_notify(&models->changed);
	if (!xnnd_dlist_is_empty(&models->changes))
		begin(XNND_CONTAINER(models->changes.next, struct xnnd_change, link));
	if (change->code < 0 || !change->request.done) {
		cJSON_Delete(change->report);
		change->report = NULL;
	}
	if (change->request.done)
		change->request.done(change->request.data, change->code, &change->err, change->report);
	free(change);
}

static void unload(struct xnnd_change *change, struct xnnd_entry *entry)
{
	note(change, "unloaded", entry->config->name);
	xnnd_log(LOG_INFO, "model \"%s\" is unloaded", entry->config->name);
	xnnd_entry_free(entry);
}

/* Drops whatever was not committed. The last step queues behind the disposals that this causes. */
static void end(struct xnnd_change *change)
{
	struct xnnd_models *models = change->models;

	for (struct xnnd_change_item *item = change->items; item && item < change->items + change->n_items; item++) {
		xnnd_version_unref(item->version);
		if (item->entry && xnnd_dlist_is_empty(&item->entry->link))
			xnnd_entry_free(item->entry);
		xnnd_model_config_unref(item->config);
	}
	free(change->items);
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &models->registry.entries, link)
		if (entry->is_transient && xnnd_dlist_is_empty(&entry->holds))
			unload(change, entry);
	xnnd_config_free(change->config);
	apply_limits(models, models->config);
	step(change, models->resources.disposer, return_memory, ended);
}

static void fail(struct xnnd_change *change, int code)
{
	struct xnnd_error cause = change->err;

	if (change->request.kind == XNND_CHANGE_START) {
		XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &change->models->registry.entries, link)
			xnnd_entry_fail(entry, &cause);
	}
	if (change->request.kind == XNND_CHANGE_HOLD) {
		change->code = code;
		xnnd_log_limited(LOG_NOTICE, "a client could not hold a model: %s", cause.message);
	} else {
		change->code = xnnd_error_set(&change->err, code, "%.2000s; nothing was changed", cause.message);
		xnnd_log(LOG_ERR, "%s", change->err.message);
	}
	end(change);
}

/* The running value stays in force, so that the warning comes again next time. */
static bool keep_text(struct xnnd_config *config, const char **new, const char *running)
{
	bool differs = strcmp(*new ? *new : "", running ? running : "") != 0;

	if (differs)
		*new = running ? xnnd_region_printf(&config->region, "%s", running) : NULL;
	return differs;
}

static bool keep_number(unsigned *new, unsigned running)
{
	bool differs = *new != running;

	*new = running;
	return differs;
}

static bool keep_size(size_t *new, size_t running)
{
	bool differs = *new != running;

	*new = running;
	return differs;
}

static void replace_config(struct xnnd_change *change)
{
	struct xnnd_config *new = change->config, *old = change->models->config;
	const struct {
		const char *key;
		bool differs;
	} fixed[] = {
		{ "socket", keep_text(new, &new->socket, old->socket) },
		{ "socket_mode", keep_number(&new->socket_mode, old->socket_mode) },
		{ "socket_group", keep_number(&new->socket_group, old->socket_group) },
		{ "workers", keep_number(&new->workers, old->workers) },
		{ "cache", keep_text(new, &new->cache, old->cache) },
		{ "cache_limit", keep_size(&new->cache_limit, old->cache_limit) },
		{ "http", keep_text(new, &new->http.listen, old->http.listen) },
	};

	for (size_t i = 0; i < XNND_COUNT(fixed); i++)
		if (fixed[i].differs)
			warn(change, "\"%s\" changes only with a restart", fixed[i].key);
	change->models->config = new;
	change->models->limits = new->limits;
	change->config = old;
}

static void serve(struct xnnd_change *change, struct xnnd_change_item *item)
{
	struct xnnd_version *version = xnnd_version_ref(item->version);

	xnnd_entry_serve(item->entry, version);
	note(change, "loaded", item->config->name);
	xnnd_log(LOG_INFO, "model \"%s\" is ready: version %016" PRIx64 ", sharing %s, loaded in %.1f ms",
		 item->config->name, version->hash, xnnd_sharing_name(version->sharing), (double)item->load_ns / 1e6);
}

static void attach_hold(struct xnnd_change *change)
{
	struct xnnd_hold *hold = change->request.hold;

	hold->entry = change->found ? change->found : change->items[0].entry;
	if (!change->found)
		hold->entry->is_transient = true;
	xnnd_dlist_append(&hold->entry->holds, &hold->link);
}

static void commit(struct xnnd_change *change)
{
	struct xnnd_dlist *entries = &change->models->registry.entries, dropped;
	bool is_reload = change->request.kind == XNND_CHANGE_RELOAD;

	xnnd_dlist_init(&dropped);
	if (is_reload)
		xnnd_dlist_move(&dropped, entries);
	for (size_t i = 0; i < change->n_items; i++) {
		struct xnnd_change_item *item = &change->items[i];

		if (is_reload || xnnd_dlist_is_empty(&item->entry->link))
			xnnd_registry_append(&change->models->registry, item->entry);
		if (item->version)
			serve(change, item);
		else
			note(change, "unchanged", item->config->name);
	}
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &dropped, link) {
		if (entry->is_transient)
			xnnd_registry_append(&change->models->registry, entry);
		else
			unload(change, entry);
	}
	if (change->request.hold)
		attach_hold(change);
	if (change->config)
		replace_config(change);
}

/* False if the item's failure has ended the change. */
static bool settle(struct xnnd_change *change, struct xnnd_change_item *item, int code)
{
	struct xnnd_entry *entry = item->entry;

	item->load_ns = xnnd_clock_ns() - item->load_ns;
	if (code < 0) {
		xnnd_version_unref(item->version);
		item->version = NULL;
	}
	if (change->request.kind == XNND_CHANGE_START) {
		if (code == 0) {
			serve(change, item);
		} else {
			xnnd_entry_fail(entry, &change->err);
			xnnd_log(LOG_ERR, "model \"%s\" failed to load: %s", item->config->name, change->err.message);
		}
		xnnd_waiters_notify(&change->models->registry.loaded);
	} else if (code < 0 && item->same_settings && entry->failed &&
		   strcmp(xnnd_entry_error(entry), change->err.message) == 0) {
		/* It is no worse than it was, and must not stand in the way of changes to the others. */
		warn(change, "model \"%s\" still fails to load: %s", item->config->name, change->err.message);
	} else if (code < 0) {
		xnnd_error_prefix(&change->err, code, "model \"%s\"", item->config->name);
		fail(change, code == -ENOSPC || code == -ENOMEM || code == -ESHUTDOWN ? code : -ENOEXEC);
		return false;
	}
	return true;
}

/* Otherwise a daemon that stops loads no further. */
static bool is_awaited(const struct xnnd_change *change)
{
	if (change->request.kind == XNND_CHANGE_START)
		return !xnnd_dlist_is_empty(&change->models->registry.loaded);
	return change->request.done;
}

static void on_phase_changed(struct xnnd_waiter *observer)
{
	struct xnnd_change *change = XNND_CONTAINER(observer, struct xnnd_change, phase_changed);

	if (change->models->resources.loop->phase == XNND_DRAINING && !is_awaited(change))
		change->abandoned = true;
}

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	return XNND_CONTAINER(checkpoint, struct xnnd_change, checkpoint)->abandoned ? -ESHUTDOWN : 0;
}

static void load_item(struct xnnd_task *task)
{
	struct xnnd_change *change = change_of(task);

	change->code = xnnd_change_load_item(change, &change->items[change->next_item], &change->err);
}

static void item_loaded(struct xnnd_task *task);

static void load_next(struct xnnd_change *change)
{
	struct xnnd_models *models = change->models;

	for (change->code = 0; change->next_item < change->n_items; change->next_item++) {
		struct xnnd_change_item *item = &change->items[change->next_item];

		if (item->keep)
			continue;
		item->load_ns = xnnd_clock_ns();

		int r = is_awaited(change) ? 0 : xnnd_loop_check_open(models->resources.loop, &change->err);

		if (r == 0)
			r = xnnd_change_begin_item(change, item, &change->err);
		if (r == 0) {
			item->version->plans.load_checkpoint = &change->checkpoint;
			step(change, models->loader, load_item, item_loaded);
			return;
		}
		if (!settle(change, item, r))
			return;
	}
	if (change->request.kind != XNND_CHANGE_START)
		commit(change);
	end(change);
}

static void item_loaded(struct xnnd_task *task)
{
	struct xnnd_change *change = change_of(task);
	struct xnnd_change_item *item = &change->items[change->next_item++];

	if (change->code < 0 && change->abandoned)
		change->code = xnnd_loop_check_open(change->models->resources.loop, &change->err);
	if (settle(change, item, change->code))
		load_next(change);
}

static void survey(struct xnnd_task *task)
{
	struct xnnd_change *change = change_of(task);

	change->code = xnnd_change_survey(change, &change->err);
}

static void surveyed(struct xnnd_task *task)
{
	struct xnnd_change *change = change_of(task);

	if (change->code < 0) {
		fail(change, change->request.path ? change->code : -ENOEXEC);
		return;
	}
	apply_limits(change->models, change->config ? change->config : change->models->config);
	load_next(change);
}

static void begin(struct xnnd_change *change)
{
	struct xnnd_models *models = change->models;
	struct xnnd_loop *loop = models->resources.loop;

	if (change->request.kind == XNND_CHANGE_RELOAD && loop->phase == XNND_READY)
		xnnd_loop_set_phase(loop, XNND_RELOADING);
	if (change->request.kind == XNND_CHANGE_SWEEP) {
		end(change);
		return;
	}
	if (change->request.kind != XNND_CHANGE_UNLOAD) {
		step(change, models->loader, survey, surveyed);
		return;
	}

	struct xnnd_entry *entry = xnnd_registry_find(&models->registry, change->request.name);

	if (entry)
		unload(change, entry);
	else
		change->code =
			xnnd_error_set(&change->err, -ENOENT, "there is no model \"%.200s\"", change->request.name);
	end(change);
}

static cJSON *report_new(void)
{
	static const char *const keys[] = { "loaded", "unloaded", "unchanged", "warnings" };
	cJSON *report = cJSON_CreateObject();

	for (size_t i = 0; i < XNND_COUNT(keys); i++) {
		if (!cJSON_AddArrayToObject(report, keys[i])) {
			cJSON_Delete(report);
			return NULL;
		}
	}
	return report;
}

/* A signal's reload is dropped if one that has not begun is last in the list, so that a storm of them is one. */
static bool is_redundant(struct xnnd_models *models, const struct xnnd_change_request *request)
{
	const struct xnnd_dlist *first = models->changes.next, *last = models->changes.prev;

	if (request->kind != XNND_CHANGE_RELOAD || request->done || last == first)
		return false;
	return XNND_CONTAINER(last, struct xnnd_change, link)->request.kind == XNND_CHANGE_RELOAD;
}

int xnnd_change_submit(struct xnnd_models *models, const struct xnnd_change_request *request)
{
	if (is_redundant(models, request))
		return 0;

	struct xnnd_change *change = calloc(1, sizeof(*change));

	if (!change)
		return -ENOMEM;
	change->report = report_new();
	if (!change->report) {
		free(change);
		return -ENOMEM;
	}
	change->models = models;
	change->request = *request;
	change->checkpoint.reached = on_checkpoint;
	xnnd_waiters_add(&models->resources.loop->phase_changed, &change->phase_changed, on_phase_changed);
	xnnd_dlist_append(&models->changes, &change->link);
	if (models->changes.next == &change->link)
		begin(change);
	return 0;
}

/* Only a change may write the registry. If there is no memory for one, the next change sweeps. */
void xnnd_hold_release(struct xnnd_hold *hold, struct xnnd_models *models)
{
	struct xnnd_entry *entry = hold->entry;

	xnnd_dlist_remove(&hold->link);
	hold->entry = NULL;
	if (entry && entry->is_transient && xnnd_dlist_is_empty(&entry->holds))
		xnnd_change_submit(models, &(struct xnnd_change_request){ .kind = XNND_CHANGE_SWEEP });
}
