#include "daemon/serve/job-run.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/serve/job-copies.h"
#include "daemon/workers/execution.h"
#include "lib/base/text.h"

/* A job on its worker's stack. */
struct running_job {
	struct xnnd_checkpoint checkpoint;
	struct xnnd_job *job;
	struct xnnd_execution execution;
	struct xnnd_plan_lease lease;
};

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	struct running_job *running = XNND_CONTAINER(checkpoint, struct running_job, checkpoint);
	int r = xnnd_plan_lease_update(&running->lease, &running->job->failure);

	return r < 0 ? r : xnnd_checkpoint_pass(&running->execution.checkpoint);
}

static void count_times(struct xnnd_job *job, const struct xnnd_claim *claim, const struct xnnd_lock_cost *lock,
			uint64_t began_ns)
{
	struct xnnd_stats *stats = job->version->stats;
	uint64_t waited_ns = began_ns - XNND_MIN(job->queued_ns, began_ns);
	uint64_t blocked_ns = 0;

	if (claim->blocked_since_ns)
		blocked_ns = XNND_MIN(began_ns - XNND_MIN(claim->blocked_since_ns, began_ns), waited_ns);
	job->queue_ns = waited_ns - blocked_ns;
	job->lock_wait_ns = blocked_ns + lock->wait_ns;
	xnnd_histogram_add(&stats->queue, job->queue_ns);
	xnnd_histogram_add(&stats->compute, job->compute_ns);
	if (lock->locked) {
		xnnd_count(&stats->lock_acquisitions, 1);
		xnnd_histogram_add(&stats->lock_wait, job->lock_wait_ns);
	}
}

/* The instance's memory is not the job's to keep. */
static int copy_results(struct running_job *running, const struct xnnd_tensor *results, uint32_t n_results)
{
	struct xnnd_job *job = running->job;
	size_t bytes = (n_results + 1) * sizeof(*results);

	for (uint32_t k = 0; k < n_results; k++)
		bytes += xnnd_tensor_bytes(results[k].dtype, &results[k].shape);

	int r = xnnd_plan_lease_update(&running->lease, &job->failure);

	if (r == 0)
		r = xnnd_plan_lease_reserve(&running->lease, bytes, "the result", &job->failure);
	if (r < 0)
		return r;
	job->results_bytes = bytes;
	job->results = malloc(bytes);
	if (!job->results)
		return xnnd_error_no_memory(&job->failure);

	char *data = (char *)(job->results + n_results);

	for (uint32_t k = 0; k < n_results; k++) {
		bytes = xnnd_tensor_bytes(results[k].dtype, &results[k].shape);
		job->results[k] = results[k];
		job->results[k].data = memcpy(data, results[k].data, bytes);
		data += bytes;
	}
	return 0;
}

static int run_job(struct running_job *running, struct xnnd_run *run)
{
	struct xnnd_job *job = running->job;
	const struct xnnd_plan_info *plan = xnnd_plan_info(job->plan->plan);
	uint32_t n_outputs = xnnd_model_info(job->version->model)->n_outputs;

	if (plan->is_staged)
		run->max_bytes = xnnd_cached_plan_stage_bound(job->plan);
	if (!plan->sized_late)
		return xnnd_instance_run(running->lease.instance, run);
	run->max_result_bytes = job->max_reply_bytes;
	run->results = calloc(n_outputs + 1, sizeof(*run->results));
	if (!run->results)
		return xnnd_error_no_memory(&job->failure);

	int r = xnnd_instance_run(running->lease.instance, run);

	if (r == 0)
		r = copy_results(running, run->results, n_outputs);
	free(run->results);
	return r;
}

/* The engine knows the bound on a stage, but not which setting that comes from. */
static void describe_fault(struct xnnd_job *job, const struct xnnd_run *run, int code)
{
	const struct xnnd_resources *resources = job->version->resources;
	size_t plan_bytes = resources->plan_bytes;

	xnnd_error_set(&job->failure, code, "%s", run->fault);
	if (code == -EMSGSIZE)
		xnnd_error_prefix(&job->failure, code, "with a queued_bytes_per_user of %s",
				  xnnd_size_text(run->max_result_bytes).text);
	if (code != -ENOSPC)
		return;
	if (run->max_bytes < plan_bytes)
		xnnd_error_prefix(&job->failure, code, "with a memory_limit of %s",
				  xnnd_size_text(resources->budget->limit).text);
	else
		xnnd_error_prefix(&job->failure, code, "with a plan_bytes of %s", xnnd_size_text(plan_bytes).text);
}

static int execute(struct xnnd_job *job, const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns)
{
	struct xnnd_version *version = job->version;
	struct xnnd_cached_plan *plan = job->plan;
	struct running_job running = {
		.checkpoint = { .reached = on_checkpoint },
		.job = job,
		.execution = { xnnd_version_work_kind(version), job->work.expected_ns, .stop_code = &job->stop_code },
		.lease = { plan,
			   .replica = (unsigned)(xnnd_version_replica(version, worker->index) - version->replicas) },
	};
	struct xnnd_run run = { .inputs = job->input_data,
				.outputs = job->output_data,
				.checkpoint = &running.checkpoint };
	int r = xnnd_plan_lease_begin(&running.lease, &job->failure);

	if (r < 0)
		return r;
	xnnd_execution_begin(&running.execution, worker, now_ns);
	xnnd_job_copy_in(job);
	r = run_job(&running, &run);
	if (r == -ENOSPC && !job->failure.message[0] && xnnd_plan_lease_widen(&running.lease, run.max_bytes))
		r = run_job(&running, &run);
	if (r == 0)
		xnnd_job_copy_out(job);
	xnnd_execution_end(&running.execution);
	if (r < 0 && run.fault && !job->failure.message[0])
		describe_fault(job, &run, r);
	/* An answer that has been computed is worth more than the limit, which the next allocation restores. */
	xnnd_plan_lease_update(&running.lease, NULL);
	xnnd_plan_lease_end(&running.lease);

	job->compute_ns = run.compute_ns - XNND_MIN(running.execution.paused_ns, run.compute_ns);
	if (r == 0)
		atomic_store_explicit(&plan->expected_ns, xnnd_execution_expect(job->work.expected_ns, job->compute_ns),
				      memory_order_relaxed);
	if (r != -ECANCELED && r != -EAGAIN)
		count_times(job, claim, &run.lock, now_ns);
	return r;
}

void xnnd_job_run(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns)
{
	struct xnnd_job *job = XNND_CONTAINER(claim->work, struct xnnd_job, work);
	struct xnnd_jobs *jobs = job->jobs;

	job->failure.message[0] = '\0';
	if (job->timeout_ns && now_ns > job->deadline_ns) /* the loop's timer is only good to a millisecond */
		job->code = xnnd_error_set(&job->failure, -ETIMEDOUT, XNND_TIMED_OUT_TEXT);
	else
		job->code = execute(job, claim, worker, now_ns);

	/*
	 * If the model has another job, the lock stays held until this worker is ready to take it. Otherwise a worker
	 * that has just woken a client would take it, and compute on the core where that client waits to run.
	 */
	bool has_next = claim->queue->n_waiting;

	if (!has_next) {
		xnnd_dispatcher_release(claim);
		xnnd_worker_offer_itself(worker);
	}

	bool has_reply = job->code == 0 && !job->results;

	/* Here, so that a client which has its answer finds it in the stats. The loop counts the rest. */
	if (has_reply)
		xnnd_count(&job->version->stats->requests, 1);
	if (job->code != -EAGAIN)
		xnnd_count(&worker->requests, 1);

	bool delivered = has_reply && job->ops->deliver && job->ops->deliver(job);

	xnnd_inbox_post(&jobs->loop->inbox, &job->returned);
	if (!delivered || jobs->n_impatient || jobs->memory_waits.has_any)
		xnnd_inbox_wake(&jobs->loop->inbox);
	if (has_next)
		xnnd_dispatcher_release(claim);
}
