/* version.h: one load of a model under one set of settings. Jobs and streams hold it across a reload. */
#pragma once

#include "daemon/models/plans.h"
#include "daemon/workers/realtime.h"
#include "lib/decoder/decoder.h"
#include "lib/settings/labels.h"

struct xnnd_version {
	/* Fixed once it serves, so any thread that has been given a reference may read them. */
	struct xnnd_resources *resources;
	struct xnnd_model_config *config;
	enum xnnd_sharing sharing; /* `load` may override the config's */
	char *path;		   /* likewise */
	struct xnnd_file *file;
	struct xnnd_model *model;     /* of a decoder: its interface */
	struct xnnd_decoder *decoder; /* or NULL */
	struct xnnd_labels labels;
	struct xnnd_stats *stats;
	uint64_t hash, generation;
	int64_t serial;	    /* above 0, and random, so that it tells versions apart across restarts too */
	char *not_realtime; /* why its runs may allocate, whatever the policy; or NULL */
	/* One for all workers if the policy locks; else one per worker that holds the model. */
	struct xnnd_replica *replicas;
	unsigned n_replicas, first_worker;
	/* Only for a real-time model. */
	struct xnnd_realtime *realtime;
	struct xnnd_replica realtime_replica;

	/* loop thread */
	unsigned refs;
	bool retired;		    /* it has been replaced or unloaded */
	struct xnnd_dlist retiring; /* waiters, told when that happens */
	struct xnnd_plans plans;
	struct xnnd_queue queue;
	struct xnnd_waiter plans_closed;
	struct xnnd_task disposal;
};

/* Thread: loop. Chooses workspaces and workers; loads nothing. Takes references on @config, @file and @stats. */
int xnnd_version_new(struct xnnd_model_config *config, enum xnnd_sharing sharing, const char *path,
		     struct xnnd_file *file, struct xnnd_stats *stats, struct xnnd_version **out,
		     struct xnnd_error *err);
/* Thread: loader. Imports the model from the file's source, and plans and warms the prepared shapes. */
int xnnd_version_load(struct xnnd_version *version, struct xnnd_error *err);

/* Thread: loop. The last reference frees it off the loop, after whatever else waits to be freed. */
struct xnnd_version *xnnd_version_ref(struct xnnd_version *version);
void xnnd_version_unref(struct xnnd_version *version);

/* Thread: loop. Starts the thread of a real-time model, unless it runs already. */
int xnnd_version_start_realtime(struct xnnd_version *version, struct xnnd_error *err);
/* Thread: loop. An output as the file declares it, with what the plans so far show to hold for every request. */
struct xnnd_port xnnd_version_output(const struct xnnd_version *version, uint32_t index);
/* The replica on which @worker may run this version, or NULL if it does not hold it. RT-safe. */
const struct xnnd_replica *xnnd_version_replica(const struct xnnd_version *version, unsigned worker);

/* RT-safe. */
static inline struct xnnd_work_kind xnnd_version_work_kind(const struct xnnd_version *version)
{
	bool is_per_worker = version->sharing == XNND_SHARING_PER_WORKER;

	return (struct xnnd_work_kind){
		.group = is_per_worker ? (const void *)version->resources : version,
		.locks = xnnd_sharing_locks(version->sharing),
	};
}

/* Thread: loop. The jobs that wait for a plan or for a worker. */
static inline unsigned xnnd_version_n_waiting(const struct xnnd_version *version)
{
	return version->plans.requests.waits.length + xnnd_queue_length(&version->queue);
}
