#include "daemon/serve/job-run.h"

static void execute(struct xnnd_job *job, const struct xnnd_claim *claim, unsigned worker, uint64_t now_ns)
{
	struct xnnd_version *version = job->version;
	struct xnnd_stats *stats = version->stats;
	struct xnnd_run run = { .inputs = job->input_data, .outputs = job->outputs };
	uint64_t waited_ns = now_ns - XNND_MIN(job->queued_ns, now_ns), blocked_ns = 0;

	job->code = xnnd_instance_run(job->plan->instances[xnnd_version_replica(version, worker) - version->replicas],
				      &run);
	job->fault = job->code == -EDOM ? run.fault : NULL;
	if (claim->blocked_since_ns)
		blocked_ns = XNND_MIN(now_ns - XNND_MIN(claim->blocked_since_ns, now_ns), waited_ns);
	job->queue_ns = waited_ns - blocked_ns;
	job->lock_wait_ns = blocked_ns + run.lock.wait_ns;
	job->compute_ns = run.compute_ns;
	xnnd_histogram_add(&stats->queue, job->queue_ns);
	xnnd_histogram_add(&stats->compute, job->compute_ns);
	if (run.lock.locked) {
		xnnd_count(&stats->lock_acquisitions, 1);
		xnnd_histogram_add(&stats->lock_wait, job->lock_wait_ns);
	}
}

void xnnd_job_run(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns)
{
	struct xnnd_job *job = XNND_CONTAINER(claim->work, struct xnnd_job, work);
	struct xnnd_jobs *jobs = job->jobs;
	struct xnnd_stats *stats = job->version->stats;

	if (job->timeout_ns && now_ns > job->deadline_ns) { /* the loop's timer is only good to a millisecond */
		job->code = -ETIMEDOUT;
		job->fault = "timed out before it could run";
		xnnd_count(&stats->timeouts, 1);
	} else {
		execute(job, claim, worker->index, now_ns);
	}

	/*
	 * If the model has another job, the lock stays held until this worker is ready to take it. Otherwise a worker
	 * that has just woken a client would take it, and compute on the core where that client waits to run.
	 */
	bool has_next = claim->queue->n_waiting;

	if (!has_next)
		xnnd_dispatcher_release(claim);
	xnnd_count(&stats->requests, 1);
	if (job->code < 0)
		xnnd_count(&stats->errors, 1);

	bool delivered = job->code == 0 && job->ops->deliver && job->ops->deliver(job);

	xnnd_inbox_post(&jobs->loop->inbox, &job->returned);
	if (!delivered || jobs->n_impatient)
		xnnd_inbox_wake(&jobs->loop->inbox);
	if (has_next)
		xnnd_dispatcher_release(claim);
}
