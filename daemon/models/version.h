/* version.h: one load of a model under one set of settings. Jobs and streams hold it across a reload. */
#pragma once

#include "daemon/models/file.h"
#include "daemon/models/labels.h"
#include "daemon/models/plans.h"
#include "daemon/models/stats.h"
#include "daemon/workers/queue.h"

/* What the policy gives an instance. Without a lock, only one worker may run on it. */
struct xnnd_seat {
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads; /* or NULL */
};

struct xnnd_version {
	/* Fixed once it serves, so any thread that has been given a reference may read them. */
	struct xnnd_daemon *daemon;
	struct xnnd_model_config *config;
	enum xnnd_sharing sharing; /* `load` may override the config's */
	char *path;		   /* likewise */
	struct xnnd_file *file;
	struct xnnd_model *model;
	struct xnnd_labels labels;
	struct xnnd_stats *stats;
	uint64_t hash, generation;
	struct xnnd_seat *seats; /* one for all workers if the policy locks; else one per worker that holds the model */
	unsigned n_seats, first_worker;
	struct xnnd_stream_model *streaming;

	/* loop thread */
	unsigned refs;
	bool retired;		    /* it has been replaced or unloaded */
	struct xnnd_chain retiring; /* waiters, told when that happens */
	struct xnnd_plans plans;
	struct xnnd_queue queue;
	struct xnnd_task disposal;
};

/* Thread: loop. Chooses workspaces and workers; loads nothing. Takes references on @config, @file and @stats. */
int xnnd_version_new(struct xnnd_daemon *daemon, struct xnnd_model_config *config, enum xnnd_sharing sharing,
		     const char *path, struct xnnd_file *file, struct xnnd_stats *stats, struct xnnd_version **out,
		     struct xnnd_error *err);
/* Thread: loader. Imports the model from the file's source, and plans and warms the prepared shapes. */
int xnnd_version_load(struct xnnd_version *version, struct xnnd_error *err);

/* Thread: loop. The last reference frees it on the planner, after the tasks that are already there. */
struct xnnd_version *xnnd_version_ref(struct xnnd_version *version);
void xnnd_version_unref(struct xnnd_version *version);

/* Thread: loop. An output as the file declares it, with what the plans so far show to hold for every request. */
struct xnnd_port xnnd_version_output(const struct xnnd_version *version, uint32_t index);
/* The seat on which @worker may run this version, or NULL if it does not hold it. RT-safe. */
const struct xnnd_seat *xnnd_version_seat(const struct xnnd_version *version, unsigned worker);
/*
 * Makes a plan within `plan_bytes` and `memory_limit`, and charges the budget for it until
 * xnnd_version_drop_plan(). Slow: for the loader or the planner.
 */
int xnnd_version_make_plan(struct xnnd_version *version, const struct xnnd_plan_request *request,
			   struct xnnd_plan **out, struct xnnd_error *err);
/* Free its instances first. @plan may be NULL. Slow. */
void xnnd_version_drop_plan(struct xnnd_version *version, struct xnnd_plan *plan);
/* Makes an instance on @seat, unless its workspace would outgrow `memory_limit`. Slow. */
int xnnd_version_make_instance(struct xnnd_version *version, struct xnnd_plan *plan, const struct xnnd_seat *seat,
			       struct xnnd_instance **out, struct xnnd_error *err);

/* Thread: loop. The jobs that wait for a plan or for a worker. */
static inline unsigned xnnd_version_n_waiting(const struct xnnd_version *version)
{
	return version->plans.unplanned.length + xnnd_queue_length(&version->queue);
}
