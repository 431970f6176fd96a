#include "daemon/serve/job.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "daemon/models/inputs.h"
#include "lib/base/checked.h"
#include "lib/base/clock.h"

/* A worker that has answered the client by itself does not wake the loop, which looks this often instead. */
#define REAP_PERIOD_MS 20
#define NS_PER_MS 1000000

static void finish(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	struct xnnd_daemon *daemon = job->peer->daemon;
	struct xnnd_version *version = job->version;
	struct xnnd_cached_plan *plan = job->plan;
	void *arrays = job->inputs;

	xnnd_chain_remove(&job->deadline_link);
	if (xnnd_chain_is_empty(&daemon->jobs.deadlines))
		uv_timer_stop(&daemon->jobs.deadline_timer);
	if (job->queued && --daemon->jobs.n_queued == 0)
		uv_timer_stop(&daemon->jobs.reap_timer);
	job->peer->n_jobs--;
	job->ops->done(job, code, err);
	free(arrays);
	if (plan)
		xnnd_plans_release(plan);
	xnnd_version_unref(version);
	xnnd_daemon_release(daemon);
}

void xnnd_job_fail(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	struct xnnd_entry *entry = xnnd_registry_find(&job->peer->daemon->registry, job->model);

	if (entry && code != -ECANCELED) {
		xnnd_count(&entry->stats->requests, 1);
		xnnd_count(&entry->stats->errors, 1);
		xnnd_count(&entry->stats->busy, code == -EBUSY);
		xnnd_count(&entry->stats->timeouts, code == -ETIMEDOUT);
	}
	finish(job, code, err);
}

/* Takes @job out of wherever it waits, and fails it. Does nothing if a worker has it. */
static void abandon(struct xnnd_job *job, int code, const char *reason)
{
	struct xnnd_error err;

	if (job->queued && !xnnd_queue_remove(&job->version->queue, job))
		return;
	if (job->version && !job->plan)
		xnnd_plans_withdraw(job);
	xnnd_chain_remove(&job->waiter.link);
	xnnd_job_fail(job, xnnd_error_set(&err, code, "model \"%s\": %s", job->model, reason), &err);
}

void xnnd_job_cancel(struct xnnd_job *job)
{
	abandon(job, -ECANCELED, "the request was cancelled");
}

static struct xnnd_job *job_with_deadline(struct xnnd_chain *link)
{
	return XNND_CONTAINER(link, struct xnnd_job, deadline_link);
}

static void on_deadline(uv_timer_t *timer)
{
	struct xnnd_jobs *jobs = XNND_CONTAINER(timer, struct xnnd_jobs, deadline_timer);

	while (!xnnd_chain_is_empty(&jobs->deadlines)) {
		struct xnnd_job *job = job_with_deadline(jobs->deadlines.next);
		uint64_t now_ns = xnnd_clock_ns();

		if (job->deadline_ns > now_ns) {
			uv_timer_start(timer, on_deadline, (job->deadline_ns - now_ns) / NS_PER_MS + 1, 0);
			return;
		}
		xnnd_chain_remove(&job->deadline_link);
		abandon(job, -ETIMEDOUT, "timed out before it could run");
	}
}

static void watch_deadline(struct xnnd_jobs *jobs, struct xnnd_job *job)
{
	struct xnnd_chain *place = jobs->deadlines.prev;

	if (!xnnd_checked_add(xnnd_clock_ns(), job->timeout_ns, &job->deadline_ns))
		job->deadline_ns = UINT64_MAX;
	while (place != &jobs->deadlines && job_with_deadline(place)->deadline_ns > job->deadline_ns)
		place = place->prev;
	xnnd_chain_insert_after(place, &job->deadline_link);
	if (place == &jobs->deadlines)
		uv_timer_start(&jobs->deadline_timer, on_deadline, job->timeout_ns / NS_PER_MS + 1, 0);
}

static void on_reap(uv_timer_t *timer)
{
	xnnd_inbox_drain(&XNND_CONTAINER(timer, struct xnnd_daemon, jobs.reap_timer)->inbox);
}

/* The worker has counted it. */
static void on_returned(struct xnnd_letter *letter)
{
	struct xnnd_job *job = XNND_CONTAINER(letter, struct xnnd_job, letter);
	struct xnnd_error err;

	if (job->code < 0)
		xnnd_error_set(&err, job->code, "model \"%s\": %s", job->model,
			       job->fault ? job->fault : strerror(-job->code));
	finish(job, job->code, job->code < 0 ? &err : NULL);
}

static void execute(struct xnnd_job *job, const struct xnnd_claim *claim, unsigned worker, uint64_t now_ns)
{
	struct xnnd_version *version = job->version;
	struct xnnd_stats *stats = version->stats;
	struct xnnd_run run = { .inputs = job->input_data, .outputs = job->outputs };
	uint64_t waited_ns = now_ns - XNND_MIN(job->queued_ns, now_ns), blocked_ns = 0;

	job->code = xnnd_instance_run(job->plan->instances[xnnd_version_seat(version, worker) - version->seats], &run);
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
	struct xnnd_job *job = claim->job;
	struct xnnd_stats *stats = job->version->stats;

	if (job->timeout_ns && now_ns > job->deadline_ns) { /* the loop's timer is only good to a millisecond */
		job->code = -ETIMEDOUT;
		job->fault = "timed out before it could run";
		xnnd_count(&stats->timeouts, 1);
	} else {
		execute(job, claim, worker->index, now_ns);
	}

	/*
	 * If the model has another job, the gate stays shut until this worker is ready to take it. Otherwise a worker
	 * that has just woken a client would take it, and compute on the core where that client waits to run.
	 */
	bool has_next = claim->lane->n_waiting;

	if (!has_next)
		xnnd_board_release(claim);
	xnnd_count(&worker->requests, 1);
	xnnd_count(&stats->requests, 1);
	if (job->code < 0)
		xnnd_count(&stats->errors, 1);

	bool delivered = job->code == 0 && job->ops->deliver && job->ops->deliver(job);

	xnnd_inbox_post(&worker->daemon->inbox, &job->letter);
	if (!delivered || worker->daemon->jobs.n_impatient)
		xnnd_inbox_ring(&worker->daemon->inbox);
	if (has_next)
		xnnd_board_release(claim);
}

void xnnd_job_planned(struct xnnd_job *job, struct xnnd_cached_plan *plan)
{
	struct xnnd_jobs *jobs = &job->peer->daemon->jobs;
	struct xnnd_error err;

	job->plan = plan;

	int r = job->ops->prepare(job, xnnd_plan_info(plan->plan), &err);

	if (r < 0) {
		xnnd_job_fail(job, r, &err);
		return;
	}
	if (jobs->n_queued++ == 0)
		uv_timer_start(&jobs->reap_timer, on_reap, REAP_PERIOD_MS, REAP_PERIOD_MS);
	job->queued = true;
	job->queued_ns = xnnd_clock_ns();
	job->letter.open = on_returned;
	xnnd_queue_add(&job->version->queue, job);
}

static int bind_inputs(struct xnnd_job *job, const struct xnnd_model *model, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	size_t n_pointers = (size_t)info->n_inputs + info->n_outputs + 1;

	job->inputs = calloc(1, info->n_inputs * sizeof(*job->inputs) + n_pointers * sizeof(void *));
	if (!job->inputs)
		return xnnd_error_no_memory(err);
	job->input_data = (const void **)(job->inputs + info->n_inputs);
	job->outputs = (void **)job->input_data + info->n_inputs;
	if (xnnd_inputs_place(model, job->given, job->n_given, false, job->inputs, err) < 0 ||
	    xnnd_inputs_check(model, job->inputs, false, err) < 0 ||
	    xnnd_inputs_check_complete(model, job->inputs, err) < 0)
		return -EINVAL;

	const struct xnnd_port *lacking = xnnd_inputs_fill_steering(model, job->inputs);

	if (lacking)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is missing, and a shape depends on it",
				      lacking->name);
	for (uint32_t i = 0; i < info->n_inputs; i++)
		job->input_data[i] = job->inputs[i].data;
	return 0;
}

static int make_room(struct xnnd_version *version, const struct xnnd_job *job, struct xnnd_error *err)
{
	unsigned length = xnnd_version_n_waiting(version);

	if (length < version->config->queue)
		return 0;

	struct xnnd_job *greedy = xnnd_line_find_greedy(&version->queue.backlog, job);

	if (!greedy)
		greedy = xnnd_line_find_greedy(&version->plans.unplanned, job);
	if (!greedy)
		return xnnd_error_set(err, -EBUSY, "busy: its queue is full, with %u requests", length);
	abandon(greedy, -EBUSY, "busy: its queue is full, and this client had more than its share");
	return 0;
}

static void admit(struct xnnd_waiter *waiter)
{
	struct xnnd_job *job = XNND_CONTAINER(waiter, struct xnnd_job, waiter);
	struct xnnd_version *version;
	struct xnnd_error err;
	int r = xnnd_registry_lookup(job->peer, job->model, &version, &err);

	if (r == -EINPROGRESS) {
		xnnd_chain_append(&job->peer->daemon->registry.loaded, &waiter->link);
		return;
	}
	if (r < 0) {
		xnnd_job_fail(job, r, &err);
		return;
	}
	job->version = xnnd_version_ref(version);
	r = bind_inputs(job, version->model, &err);
	if (r == 0)
		r = make_room(version, job, &err);
	if (r == 0)
		xnnd_plans_find(job);
	else
		xnnd_job_fail(job, xnnd_error_prefix(&err, r, "model \"%s\"", job->model), &err);
}

void xnnd_job_submit(struct xnnd_job *job)
{
	struct xnnd_daemon *daemon = job->peer->daemon;
	struct xnnd_error err;

	xnnd_daemon_hold(daemon);
	job->rank = job->peer->n_jobs++;
	job->waiter.notify = admit;
	if (!job->accepted && xnnd_daemon_check_open(daemon, &err) < 0) {
		xnnd_job_fail(job, -ESHUTDOWN, &err);
		return;
	}
	if (job->timeout_ns)
		watch_deadline(&daemon->jobs, job);
	admit(&job->waiter);
}

void xnnd_jobs_init(struct xnnd_daemon *daemon)
{
	xnnd_chain_init(&daemon->jobs.deadlines);
	uv_timer_init(&daemon->loop, &daemon->jobs.deadline_timer);
	uv_timer_init(&daemon->loop, &daemon->jobs.reap_timer);
}
