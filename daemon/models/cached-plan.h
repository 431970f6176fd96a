/* cached-plan.h: a plan with its instances, made and freed within `plan_bytes` and `memory_limit`. */
#pragma once

#include "daemon/models/file.h"
#include "daemon/models/stats.h"
#include "lib/runtime/instance.h"

/* What a sharing policy gives an instance. Unless its workspace has a lock, only one worker may run on it. */
struct xnnd_replica {
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads; /* or NULL */
};

/* What one version's plans are made from. Fixed, and borrowed from the version. */
struct xnnd_plan_maker {
	struct xnnd_resources *resources;
	struct xnnd_file *file;
	struct xnnd_model *model;
	struct xnnd_stats *stats;
	const struct xnnd_replica *replicas;
	unsigned n_replicas;
	bool is_lazy;	       /* even prepared plans get their instances as they run */
	size_t imported_bytes; /* the source's, before the first plan */
};

struct xnnd_planning_order {
	/* Makes plans, with these two as in a plan's request. After -ENOSPC it may be called again, with more room. */
	int (*plan)(void *context, size_t max_bytes, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err);
	void *context;
	struct xnnd_checkpoint *checkpoint; /* or NULL */
};

/* Slow. Carries @order out within the limits, and makes room for weights as they are packed. */
int xnnd_plan_maker_run(const struct xnnd_plan_maker *maker, const struct xnnd_planning_order *order,
			struct xnnd_error *err);

struct xnnd_cached_plan {
	/* Fixed. */
	const struct xnnd_plan_maker *maker;
	struct xnnd_plan *plan;
	bool prepared; /* the plan lasts as long as its version */
	bool pinned;   /* so do its instances */

	/* any thread */
	_Atomic uint64_t expected_ns; /* how long a run takes */
	_Atomic size_t staged_bytes;  /* what has been charged for later stages */

	/* plan-cache.c's, guarded by its lock */
	struct xnnd_plan_set *set;
	struct xnnd_dlist set_link, cache_link;
	unsigned n_users;
	uint64_t last_used_ms;

	/*
	 * By replica; NULL until that first runs it. Unless they are pinned, whoever exchanges one for NULL owns it, be
	 * it to run it or to evict it. A stream's plan has none: each stream makes its own.
	 */
	_Atomic(struct xnnd_instance *) instances[];
};

/* Slow: not for the loop. A @prepared plan for requests comes with a warm instance on every replica. */
int xnnd_cached_plan_new(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request, bool prepared,
			 struct xnnd_cached_plan **out, struct xnnd_error *err);
void xnnd_cached_plan_free(struct xnnd_cached_plan *cached);
/* Slow. A warm instance on @replica, which is the caller's. @checkpoint may be NULL. */
int xnnd_cached_plan_make_instance(struct xnnd_cached_plan *cached, const struct xnnd_replica *replica,
				   struct xnnd_checkpoint *checkpoint, struct xnnd_instance **out,
				   struct xnnd_error *err);
/* @instance may be NULL. */
void xnnd_cached_plan_free_instance(struct xnnd_cached_plan *cached, struct xnnd_instance *instance);
/* What a new stage may need at most, as things are now. RT-safe. */
size_t xnnd_cached_plan_stage_bound(const struct xnnd_cached_plan *cached);
/* Charges the stages that a stream's run has made, and evicts what is idle to make up for them. */
void xnnd_cached_plan_settle(struct xnnd_cached_plan *cached);

/* malloc keeps the pages between the blocks that are still in use, unless it is told otherwise. Slow. */
void xnnd_return_free_pages(struct xnnd_resources *resources);

/* One of a plan's instances, while a worker has it. */
struct xnnd_plan_lease {
	struct xnnd_cached_plan *cached;
	unsigned replica;
	struct xnnd_instance *instance;
	size_t running_bytes; /* its part of the budget's */
};

/*
 * Thread: a worker that may run on the replica. RT-safe if the instance exists. Otherwise it is made, which may fail as
 * xnnd_budget_reserve() does. Set the lease's first two fields, and zero the rest.
 */
int xnnd_plan_lease_begin(struct xnnd_plan_lease *lease, struct xnnd_error *err);
/* Slow. After a stage did not fit in @bound: evicts what is idle. True if the bound has risen. */
bool xnnd_plan_lease_widen(const struct xnnd_plan_lease *lease, size_t bound);
/* As xnnd_budget_reserve(), for the run that has the lease. */
int xnnd_plan_lease_reserve(const struct xnnd_plan_lease *lease, size_t bytes, const char *what,
			    struct xnnd_error *err);
/* Makes room for what a staged plan has grown by in this run. Fails likewise. RT-safe if there is none. */
int xnnd_plan_lease_update(struct xnnd_plan_lease *lease, struct xnnd_error *err);
/* RT-safe. */
void xnnd_plan_lease_end(struct xnnd_plan_lease *lease);

static inline bool xnnd_cached_plan_is_stream(const struct xnnd_cached_plan *cached)
{
	return xnnd_plan_info(cached->plan)->stream;
}
