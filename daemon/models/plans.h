/* plans.h: a version's plans by input shape: the prepared ones, and a bounded cache of others. */
#pragma once

#include "daemon/base/tasks.h"
#include "daemon/workers/fair-queue.h"
#include "lib/runtime/instance.h"

struct xnnd_job;
struct xnnd_version;

/* A plan, ready to run on each of the version's seats. */
struct xnnd_cached_plan {
	struct xnnd_version *version;
	struct xnnd_plan *plan;
	bool prepared;

	/* loop thread */
	struct xnnd_chain link;
	unsigned n_jobs;
	struct xnnd_task disposal;

	struct xnnd_instance *instances[]; /* by seat */
};

/* The loader owns it until the version serves, and then the loop. */
struct xnnd_plans {
	struct xnnd_chain prepared;
	struct xnnd_chain cached; /* the least recently used first */
	unsigned n_prepared, n_cached;
	struct xnnd_line unplanned;	/* jobs that wait for a plan */
	struct xnnd_planning *planning; /* what the planner is making, or NULL */
};

void xnnd_plans_init(struct xnnd_plans *plans);
/* Slow. */
void xnnd_plans_fini(struct xnnd_plans *plans);
/* Thread: loader. Adds a plan that is never evicted, unless it is there already. @inputs may be NULL. */
int xnnd_plans_prepare(struct xnnd_version *version, const struct xnnd_tensor *inputs, struct xnnd_error *err);

/* Thread: loop. Now or later, calls xnnd_job_planned() or xnnd_job_fail(). */
void xnnd_plans_find(struct xnnd_job *job);
/* Thread: loop. @job gives up waiting for its plan. */
void xnnd_plans_withdraw(struct xnnd_job *job);
/* Thread: loop. A job that was given @plan is over. */
void xnnd_plans_release(struct xnnd_cached_plan *plan);
