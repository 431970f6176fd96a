/*
 * plan-cache.h: the plans of all models, and which of them make way.
 *
 * Under `memory_limit`, whichever thread needs memory frees the least recently used at once. The disposer frees what
 * is past `plans` or `cache_bytes`, and what has been idle for some seconds. A model's last plan goes only for the
 * limit's sake, since its packed weights would go with it.
 */
#pragma once

#include "daemon/models/cached-plan.h"

/* One version's plans. */
struct xnnd_plan_set {
	struct xnnd_dlist prepared; /* fixed once the version serves */

	/* guarded by the cache's lock */
	struct xnnd_dlist cached; /* the least recently used first */
	unsigned n_cached[2];	  /* for requests, and for streams */
};

struct xnnd_plan_cache {
	struct xnnd_resources *resources;
	struct xnnd_evictor evictor;

	/* Held while something is freed, so that whoever finds nothing to evict has seen all that was coming. */
	pthread_mutex_t freeing_lock;
	/* Only ever held briefly. Taken after that one. */
	pthread_mutex_t lock;
	struct xnnd_dlist plans;   /* all that are not pinned, the least recently used first */
	struct xnnd_dlist evicted; /* no longer to be found, but not yet freed */

	/* loop thread */
	uv_timer_t expiry_timer;
	bool sweeping, wants_sweep, wants_expiry;
	size_t bytes_after_sweep;
	struct {
		struct xnnd_task task;
		uint64_t idle_since_ms; /* what has not been used since then expires; 0 for nothing */
		size_t max_bytes;
	} sweep;
};

/* Thread: loop. Becomes the budget's evictor. */
void xnnd_plan_cache_init(struct xnnd_plan_cache *cache, struct xnnd_resources *resources);
void xnnd_plan_set_init(struct xnnd_plan_set *set);
/* Frees the set's plans, which nobody may be using. Slow. */
void xnnd_plan_cache_clear(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set);
/* Takes @cached. Unless it is prepared, the caller is its first user. Any thread. */
void xnnd_plan_cache_add(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set, struct xnnd_cached_plan *cached);
/* NULL if none matches. Any thread. */
struct xnnd_cached_plan *xnnd_plan_set_find_prepared(const struct xnnd_plan_set *set,
						     const struct xnnd_plan_request *request);

/* The rest is for the loop. */

/* A matching plan that is not prepared, for the caller's use; or NULL. With @skips_oldest, never the oldest. */
struct xnnd_cached_plan *xnnd_plan_cache_find(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set,
					      const struct xnnd_plan_request *request, bool skips_oldest);
/* Adds a user to a plan that is prepared or has one already. */
void xnnd_plan_cache_use(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached);
void xnnd_plan_cache_release(struct xnnd_plan_cache *cache, struct xnnd_cached_plan *cached);
/* Evicts unused plans until the set has at most @limit of each kind. */
void xnnd_plan_cache_limit(struct xnnd_plan_cache *cache, struct xnnd_plan_set *set, unsigned limit);

/* Of a set's plans for requests that are not prepared. */
struct xnnd_plan_summary {
	unsigned n_plans;
	size_t max_scratch_bytes;
};
struct xnnd_plan_summary xnnd_plan_cache_summarise(struct xnnd_plan_cache *cache, const struct xnnd_plan_set *set);
