/*
 * job.h: one inference, from any front end. Submitting applies the access rules and the limits, waits for a model
 * that is still loading, checks the inputs, finds or makes a plan, queues the job and watches its deadline.
 */
#pragma once

#include "daemon/models/version.h"
#include "daemon/serve/peer.h"

struct xnnd_job_input {
	const char *name;	   /* if NULL or "", the position counts */
	int position;		   /* -1 for the first free input that is left */
	struct xnnd_tensor tensor; /* valid shape; data as struct xnnd_run wants it */
};

struct xnnd_job_ops {
	/*
	 * Thread: loop. Points job->outputs[] at memory for @plan's outputs, as struct xnnd_run wants it, leaving
	 * NULL those that are not wanted. job->version is set. An error fails the job.
	 */
	int (*prepare)(struct xnnd_job *job, const struct xnnd_plan_info *plan, struct xnnd_error *err);
	/*
	 * Optional. Thread: worker, after a run that succeeded. RT-safe. True if the client has its whole answer:
	 * then the loop is not woken, and done() may come some milliseconds later.
	 */
	bool (*deliver)(struct xnnd_job *job);
	/*
	 * Thread: loop. Exactly once, perhaps from within xnnd_job_submit() or _cancel(). It may free the job.
	 * The version and the plan stay valid until it returns. @err is NULL if @code is 0. Other codes:
	 * -ENOENT no such model, -EACCES, -ENOEXEC the model failed to load, -EINVAL or -EDOM bad input, -ENOTSUP,
	 * -EBUSY busy, -ETIMEDOUT, -ENOSPC over a memory limit, -ESHUTDOWN, -ECANCELED, -ENOMEM, -EIO.
	 */
	void (*done)(struct xnnd_job *job, int code, const struct xnnd_error *err);
};

/* Zero it and fill the first group, all of which is borrowed until done(). */
struct xnnd_job {
	const struct xnnd_job_ops *ops;
	struct xnnd_peer *peer;
	const char *model;
	const struct xnnd_job_input *given;
	size_t n_given;
	uint64_t timeout_ns; /* for the run to start; 0 for none */
	bool accepted;	     /* the front end took the request before any drain, so a drain does not refuse it */

	/* From prepare() on. */
	struct xnnd_version *version;
	struct xnnd_cached_plan *plan;
	void **outputs;

	/* From deliver() on. */
	uint64_t queue_ns, lock_wait_ns, compute_ns;

	/* private */
	struct xnnd_tensor *inputs; /* by position */
	const void **input_data;
	struct xnnd_waiter waiter; /* its link is also the job's place among the unplanned, or in the backlog */
	struct xnnd_chain deadline_link;
	uint64_t deadline_ns, queued_ns, round;
	unsigned rank; /* how many jobs its peer had when it came */
	bool queued;
	struct xnnd_slot *slot;
	struct xnnd_letter letter;
	int code;
	const char *fault;
};

/* Thread: loop. */
void xnnd_job_submit(struct xnnd_job *job);
/* Ends the job with -ECANCELED at once, unless a worker has it. Thread: loop. */
void xnnd_job_cancel(struct xnnd_job *job);

/* For the rest of the scheduler. */
struct xnnd_jobs {
	unsigned n_queued;	     /* or running */
	struct xnnd_chain deadlines; /* the earliest first */
	/*
	 * While this is not 0, workers wake the loop after every job. Whoever raises it rings the inbox once, for the
	 * jobs that came back before.
	 */
	_Atomic unsigned n_impatient;
	uv_timer_t deadline_timer, reap_timer;
};

void xnnd_jobs_init(struct xnnd_daemon *daemon);
void xnnd_job_planned(struct xnnd_job *job, struct xnnd_cached_plan *plan);
void xnnd_job_fail(struct xnnd_job *job, int code, const struct xnnd_error *err);
/* Thread: @worker. RT-safe if the model is. Runs the claimed job and gives it back to the loop. */
void xnnd_job_run(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns);
