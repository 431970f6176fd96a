/*
 * job.h: one inference, from any front end. Submitting applies the access rules and the limits, waits for a model
 * that is still loading, checks the inputs, finds or makes a plan, queues the job and watches its deadline.
 */
#pragma once

#include "daemon/base/ticker.h"
#include "daemon/models/inputs.h"
#include "daemon/serve/memory-wait.h"
#include "daemon/serve/peer.h"

struct xnnd_buffer;
struct xnnd_job;

struct xnnd_job_ops {
	/*
	 * Thread: loop. Points job->outputs[] at memory for tensors like @outputs, as struct xnnd_run wants it, leaving
	 * NULL those that are not wanted. job->version is set. An error fails the job. It comes before the run,
	 * or after it if only the run tells the sizes. After -EAGAIN it is called again, once there may be memory.
	 */
	int (*prepare)(struct xnnd_job *job, const struct xnnd_tensor *outputs, struct xnnd_error *err);
	/*
	 * Optional. Thread: worker, or else loop, after a run that succeeded. RT-safe. True if the client has its whole
	 * answer: then the loop is not woken, and done() may come some milliseconds later.
	 */
	bool (*deliver)(struct xnnd_job *job);
	/*
	 * Thread: loop. Exactly once, perhaps from within xnnd_job_submit() or _cancel(). It may free the job.
	 * The version and the plan stay valid until it returns. @err is NULL if @code is 0. Other codes:
	 * -ENOENT no such model, -EACCES, -ENOEXEC the model failed to load, -EINVAL or -EDOM bad input, -ENOTSUP,
	 * -EBUSY or -EAGAIN busy, -ETIMEDOUT, -ENOSPC over a memory limit, -ESHUTDOWN, -ECANCELED, -ENOMEM, -EIO.
	 */
	void (*done)(struct xnnd_job *job, int code, const struct xnnd_error *err);
};

enum xnnd_job_state {
	XNND_JOB_ADMITTING, /* it may wait for its model to load */
	XNND_JOB_PLANNING,
	XNND_JOB_QUEUED,   /* or running */
	XNND_JOB_DEFERRED, /* until another run has given back the memory that it needs */
};

/* Zero it and fill the first group, all of which is borrowed until done(). */
struct xnnd_job {
	const struct xnnd_job_ops *ops;
	struct xnnd_peer *peer;
	const char *model;
	int64_t serial; /* of the version that must answer; 0 for any */
	const struct xnnd_job_input *given;
	size_t n_given;
	const char *const *wanted; /* the outputs that prepare() may ask for, by name; none stands for all */
	size_t n_wanted;
	uint64_t timeout_ns; /* for the run to start; 0 for none */
	bool accepted;	     /* the front end took the request before any drain, so a drain does not refuse it */
	bool shares_inputs, may_share_outputs; /* they lie in memory that the client can change */

	/* From prepare() on. */
	struct xnnd_version *version;
	struct xnnd_cached_plan *plan;
	void **outputs;
	bool *is_wanted; /* by position */

	/* From deliver() on. */
	uint64_t queue_ns, lock_wait_ns, compute_ns;

	/* private */
	struct xnnd_jobs *jobs;
	enum xnnd_job_state state;
	struct xnnd_tensor *inputs; /* by position */
	/* What the run is given: the front end's memory, or parts of the copies. */
	const void **input_data;
	void **output_data;
	struct xnnd_buffer *copies;
	size_t max_reply_bytes;
	struct xnnd_tensor *results; /* after a run whose outputs are sized late: one block, with their data */
	size_t results_bytes;	     /* which the budget has been charged */
	struct xnnd_waiter waiter;   /* for its model to load */
	struct xnnd_memory_wait memory_wait;
	void (*resume)(struct xnnd_job *job); /* after that wait */
	struct xnnd_plan_wait plan_wait;
	struct xnnd_work work;
	struct xnnd_event returned;
	struct xnnd_dlist deadline_link;
	uint64_t deadline_ns, queued_ns;
	_Atomic int stop_code; /* ends its run at the next checkpoint */
	int code;
	struct xnnd_error failure; /* the worker's words for that, or empty */
};

/* What all jobs share. */
struct xnnd_jobs {
	struct xnnd_loop *loop;
	struct xnnd_budget *budget;
	struct xnnd_registry *registry;
	unsigned n_queued; /* or running */
	struct xnnd_memory_waits memory_waits;
	struct xnnd_dlist deadlines; /* the earliest first */
	/*
	 * While this is not 0, workers wake the loop after every job. Whoever raises it wakes the inbox once, for the
	 * jobs that came back before.
	 */
	_Atomic unsigned n_impatient;
	uv_timer_t deadline_timer;
	struct xnnd_ticker reaper;
};

/* These are for the loop. */
int xnnd_jobs_init(struct xnnd_jobs *jobs, struct xnnd_loop *loop, struct xnnd_budget *budget,
		   struct xnnd_registry *registry);
/* Zeroed ones may be finished too. */
void xnnd_jobs_fini(struct xnnd_jobs *jobs);
void xnnd_job_submit(struct xnnd_jobs *jobs, struct xnnd_job *job);
/* Ends the job with -ECANCELED at once or, if it runs, at the run's next checkpoint. */
void xnnd_job_cancel(struct xnnd_job *job);
