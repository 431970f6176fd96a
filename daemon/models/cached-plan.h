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
};

struct xnnd_cached_plan {
	const struct xnnd_plan_maker *maker;
	struct xnnd_plan *plan;
	bool prepared;

	/* loop thread */
	struct xnnd_dlist link;
	unsigned n_users;
	struct xnnd_task disposal;

	struct xnnd_instance *instances[]; /* by replica. A stream's plan has none: each stream makes its own */
};

/* These are slow: not for the loop. */
int xnnd_cached_plan_new(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request,
			 struct xnnd_cached_plan **out, struct xnnd_error *err);
void xnnd_cached_plan_free(struct xnnd_cached_plan *cached);
/* A warm instance on @replica, which is the caller's. */
int xnnd_cached_plan_make_instance(const struct xnnd_cached_plan *cached, const struct xnnd_replica *replica,
				   struct xnnd_instance **out, struct xnnd_error *err);

/* Thread: loop. Has the planner free @cached, which is in no list. */
void xnnd_cached_plan_dispose(struct xnnd_cached_plan *cached);

static inline bool xnnd_cached_plan_is_stream(const struct xnnd_cached_plan *cached)
{
	return xnnd_plan_info(cached->plan)->stream;
}
