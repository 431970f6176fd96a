#include "daemon/models/registry.h"

#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"

static size_t bucket_of(const char *name)
{
	return xnnd_hash(name, strlen(name), 0) % XNND_MAX_MODELS;
}

void xnnd_registry_init(struct xnnd_registry *registry)
{
	xnnd_dlist_init(&registry->entries);
	xnnd_dlist_init(&registry->loaded);
	for (size_t i = 0; i < XNND_COUNT(registry->buckets); i++)
		xnnd_dlist_init(&registry->buckets[i]);
}

void xnnd_registry_append(struct xnnd_registry *registry, struct xnnd_entry *entry)
{
	xnnd_dlist_remove(&entry->link);
	xnnd_dlist_append(&registry->entries, &entry->link);
	xnnd_dlist_remove(&entry->bucket_link);
	xnnd_dlist_append(&registry->buckets[bucket_of(entry->config->name)], &entry->bucket_link);
}

void xnnd_registry_clear(struct xnnd_registry *registry)
{
	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, &registry->entries, link)
		xnnd_entry_free(entry);
}

struct xnnd_entry *xnnd_registry_find(const struct xnnd_registry *registry, const char *name)
{
	const struct xnnd_dlist *bucket = &registry->buckets[bucket_of(name)];

	XNND_DLIST_FOR_EACH(struct xnnd_entry, entry, bucket, bucket_link)
		if (strcmp(entry->config->name, name) == 0)
			return entry;
	return NULL;
}

struct xnnd_entry *xnnd_entry_new(struct xnnd_model_config *config)
{
	struct xnnd_entry *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return NULL;
	entry->stats = xnnd_stats_new();
	if (!entry->stats) {
		free(entry);
		return NULL;
	}
	xnnd_dlist_init(&entry->holds);
	entry->config = xnnd_model_config_ref(config);
	return entry;
}

static void retire(struct xnnd_version *version)
{
	if (!version)
		return;
	version->retired = true;
	xnnd_waiters_notify(&version->retiring);
	xnnd_version_unref(version);
}

static void drop_holds(struct xnnd_entry *entry)
{
	while (!xnnd_dlist_is_empty(&entry->holds))
		XNND_CONTAINER(xnnd_dlist_pop(&entry->holds), struct xnnd_hold, link)->entry = NULL;
	entry->is_transient = false;
}

void xnnd_entry_free(struct xnnd_entry *entry)
{
	drop_holds(entry);
	xnnd_dlist_remove(&entry->link);
	xnnd_dlist_remove(&entry->bucket_link);
	retire(entry->version);
	xnnd_stats_unref(entry->stats);
	xnnd_model_config_unref(entry->config);
	free(entry->error);
	free(entry);
}

void xnnd_entry_serve(struct xnnd_entry *entry, struct xnnd_version *version)
{
	struct xnnd_version *old = entry->version;

	drop_holds(entry);
	xnnd_model_config_ref(version->config);
	xnnd_model_config_unref(entry->config);
	free(entry->error);
	entry->config = version->config;
	entry->error = NULL;
	entry->failed = false;
	entry->version = version;
	version->generation = ++entry->generation;
	retire(old);
}

void xnnd_entry_fail(struct xnnd_entry *entry, const struct xnnd_error *err)
{
	entry->error = strdup(err->message);
	entry->failed = true;
}

const char *xnnd_entry_state(const struct xnnd_entry *entry)
{
	return entry->version ? "ready" : entry->failed ? "failed" : "loading";
}

const char *xnnd_entry_error(const struct xnnd_entry *entry)
{
	return entry->error ? entry->error : "out of memory";
}

enum xnnd_sharing xnnd_entry_sharing(const struct xnnd_entry *entry)
{
	return entry->version ? entry->version->sharing : entry->config->sharing;
}
