/* registry.h: the models by name. Thread: loop. */
#pragma once

#include "daemon/models/version.h"

/* Ready if it has a version, and otherwise loading unless it has failed. */
struct xnnd_entry {
	struct xnnd_dlist link, bucket_link;
	struct xnnd_model_config *config;
	struct xnnd_stats *stats;
	struct xnnd_version *version;
	char *error;
	bool failed;
	uint64_t generation;
	struct xnnd_dlist holds;
	bool is_transient; /* a hold loaded it, so it outlasts reloads, and goes with its last hold */
};

/* A client's claim on an entry. Zero it. */
struct xnnd_hold {
	struct xnnd_dlist link;
	struct xnnd_entry *entry; /* NULL once that is gone, or serves another version */
};

struct xnnd_registry {
	struct xnnd_dlist entries;
	struct xnnd_dlist buckets[XNND_MAX_MODELS]; /* the same, by the hash of their names */
	struct xnnd_dlist loaded;		    /* waiters, told when a model stops loading */
};

void xnnd_registry_init(struct xnnd_registry *registry);
/* Makes @entry the last, whether it is new or listed already. */
void xnnd_registry_append(struct xnnd_registry *registry, struct xnnd_entry *entry);
/* Retires every version. */
void xnnd_registry_clear(struct xnnd_registry *registry);
struct xnnd_entry *xnnd_registry_find(const struct xnnd_registry *registry, const char *name);

/* An entry that is loading and in no list. NULL if memory is out. */
struct xnnd_entry *xnnd_entry_new(struct xnnd_model_config *config);
/* Takes it out of its list, and retires its version. */
void xnnd_entry_free(struct xnnd_entry *entry);
/* Takes over the caller's reference on @version, and retires the one before. */
void xnnd_entry_serve(struct xnnd_entry *entry, struct xnnd_version *version);
void xnnd_entry_fail(struct xnnd_entry *entry, const struct xnnd_error *err);
/* "loading", "ready" or "failed". */
const char *xnnd_entry_state(const struct xnnd_entry *entry);
/* Why a failed entry failed. */
const char *xnnd_entry_error(const struct xnnd_entry *entry);
enum xnnd_sharing xnnd_entry_sharing(const struct xnnd_entry *entry);
