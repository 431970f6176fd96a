#include "daemon/serve/job.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/serve/buffer.h"
#include "daemon/serve/job-copies.h"
#include "daemon/serve/job-run.h"
#include "lib/base/checked.h"
#include "lib/base/clock.h"

/* A worker that has answered the client by itself does not wake the loop, which looks this often instead. */
#define REAP_PERIOD_MS 20
#define NS_PER_MS 1000000

static void set_state(struct xnnd_job *job, enum xnnd_job_state state)
{
	job->jobs->n_queued -= job->state == XNND_JOB_QUEUED;
	job->jobs->n_queued += state == XNND_JOB_QUEUED;
	job->state = state;
}

static void enqueue(struct xnnd_job *job)
{
	set_state(job, XNND_JOB_QUEUED);
	xnnd_ticker_start(&job->jobs->reaper);
	job->work.expected_ns = atomic_load_explicit(&job->plan->expected_ns, memory_order_relaxed);
	xnnd_queue_add(&job->version->queue, &job->work);
}

static void finish(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	struct xnnd_jobs *jobs = job->jobs;
	struct xnnd_version *version = job->version;
	struct xnnd_cached_plan *plan = job->plan;
	void *arrays = job->inputs, *results = job->results;

	xnnd_dlist_remove(&job->deadline_link);
	if (xnnd_dlist_is_empty(&jobs->deadlines))
		uv_timer_stop(&jobs->deadline_timer);
	if (job->state == XNND_JOB_QUEUED)
		jobs->n_queued--;
	if (job->results_bytes)
		xnnd_budget_refund(jobs->budget, job->results_bytes);
	xnnd_buffer_free(job->copies);
	job->peer->n_jobs--;
	job->ops->done(job, code, err);
	free(results);
	free(arrays);
	if (plan && !plan->pinned)
		xnnd_memory_waits_advance(&jobs->memory_waits);
	if (plan)
		xnnd_plans_release(&version->plans, plan);
	xnnd_version_unref(version);
	xnnd_loop_release(jobs->loop);
}

static void fail(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	struct xnnd_entry *entry = xnnd_registry_find(job->jobs->registry, job->model);

	if (entry && code != -ECANCELED) {
		xnnd_count(&entry->stats->requests, 1);
		xnnd_count(&entry->stats->errors, 1);
		xnnd_count(&entry->stats->busy, code == -EBUSY || code == -EAGAIN);
		xnnd_count(&entry->stats->timeouts, code == -ETIMEDOUT);
	}
	finish(job, code, err);
}

/* Takes @job out of wherever it waits, and fails it. Does nothing if a worker has it. */
static void abandon(struct xnnd_job *job, int code, const char *reason)
{
	struct xnnd_error err;

	if (job->state == XNND_JOB_QUEUED && !xnnd_queue_remove(&job->version->queue, &job->work))
		return;
	if (job->state == XNND_JOB_PLANNING)
		xnnd_plans_withdraw(&job->version->plans, &job->plan_wait);
	xnnd_memory_wait_end(&job->memory_wait);
	xnnd_dlist_remove(&job->waiter.link);
	fail(job, xnnd_error_set(&err, code, "model \"%s\": %s", job->model, reason), &err);
}

void xnnd_job_cancel(struct xnnd_job *job)
{
	job->stop_code = -ECANCELED;
	abandon(job, -ECANCELED, "the request was cancelled");
}

static struct xnnd_job *job_with_deadline(struct xnnd_dlist *link)
{
	return XNND_CONTAINER(link, struct xnnd_job, deadline_link);
}

static void on_deadline(uv_timer_t *timer)
{
	struct xnnd_jobs *jobs = XNND_CONTAINER(timer, struct xnnd_jobs, deadline_timer);

	while (!xnnd_dlist_is_empty(&jobs->deadlines)) {
		struct xnnd_job *job = job_with_deadline(jobs->deadlines.next);
		uint64_t now_ns = xnnd_clock_ns();

		if (job->deadline_ns > now_ns) {
			uv_timer_start(timer, on_deadline, (job->deadline_ns - now_ns) / NS_PER_MS + 1, 0);
			return;
		}
		xnnd_dlist_remove(&job->deadline_link);
		abandon(job, -ETIMEDOUT, XNND_TIMED_OUT_TEXT);
	}
}

static void watch_deadline(struct xnnd_jobs *jobs, struct xnnd_job *job)
{
	struct xnnd_dlist *place = jobs->deadlines.prev;

	if (!xnnd_checked_add(xnnd_clock_ns(), job->timeout_ns, &job->deadline_ns))
		job->deadline_ns = UINT64_MAX;
	while (place != &jobs->deadlines && job_with_deadline(place)->deadline_ns > job->deadline_ns)
		place = place->prev;
	xnnd_dlist_insert_after(place, &job->deadline_link);
	if (place == &jobs->deadlines)
		uv_timer_start(&jobs->deadline_timer, on_deadline, job->timeout_ns / NS_PER_MS + 1, 0);
}

static bool on_reap(struct xnnd_ticker *ticker)
{
	struct xnnd_jobs *jobs = XNND_CONTAINER(ticker, struct xnnd_jobs, reaper);

	xnnd_inbox_drain(&jobs->loop->inbox);
	return jobs->n_queued;
}

static void on_memory(struct xnnd_waiter *waiter);

/* False unless @code says that runs hold the memory which the job needs, and it has not waited too long for that. */
static bool defer(struct xnnd_job *job, int code, uint64_t patience_ms, void (*resume)(struct xnnd_job *job))
{
	if (code != -EAGAIN || job->stop_code)
		return false;
	if (!xnnd_memory_wait_start(&job->memory_wait, &job->jobs->memory_waits, patience_ms, on_memory))
		return false;
	set_state(job, XNND_JOB_DEFERRED);
	job->resume = resume;
	return true;
}

static void on_memory(struct xnnd_waiter *waiter)
{
	struct xnnd_job *job = XNND_CONTAINER(waiter, struct xnnd_job, memory_wait.waiter);

	job->resume(job);
}

/* After @code from asking for a buffer: false if the job has failed, or will go on with @resume. */
static bool goes_on(struct xnnd_job *job, int code, const struct xnnd_error *err, void (*resume)(struct xnnd_job *job))
{
	if (code < 0 && !defer(job, code, job->peer->accounts->limits->stall_ms, resume))
		fail(job, code, err);
	return code == 0;
}

/* Only now that the run has sized its outputs can the reply be laid out. */
static void answer_late(struct xnnd_job *job)
{
	uint32_t n_outputs = xnnd_model_info(job->version->model)->n_outputs;
	struct xnnd_error err;
	int r = job->ops->prepare(job, job->results, &err);

	if (!goes_on(job, r, &err, answer_late))
		return;
	for (uint32_t k = 0; k < n_outputs; k++) {
		const struct xnnd_tensor *result = &job->results[k];

		if (job->outputs[k])
			memcpy(job->outputs[k], result->data, xnnd_tensor_bytes(result->dtype, &result->shape));
	}
	xnnd_count(&job->version->stats->requests, 1);
	if (job->ops->deliver)
		job->ops->deliver(job);
	finish(job, 0, NULL);
}

static void on_returned(struct xnnd_event *event)
{
	struct xnnd_job *job = XNND_CONTAINER(event, struct xnnd_job, returned);
	struct xnnd_error err;

	xnnd_memory_wait_end(&job->memory_wait);
	if (job->code == 0 && job->results) {
		xnnd_dlist_remove(&job->deadline_link); /* it was only for the run to start */
		answer_late(job);
	} else if (job->code == 0) {
		finish(job, 0, NULL);
	} else if (!defer(job, job->code, XNND_WAIT_FOR_EVER, enqueue)) {
		const char *reason = job->failure.message[0] ? job->failure.message : strerror(-job->code);
		int code = job->stop_code ? job->stop_code : job->code;

		fail(job, xnnd_error_set(&err, code, "model \"%s\": %s", job->model, reason), &err);
	}
}

static void start(struct xnnd_job *job)
{
	const struct xnnd_plan_info *plan = xnnd_plan_info(job->plan->plan);
	struct xnnd_error err;
	int r = xnnd_job_make_copies(job, &err);

	if (r == 0 && !plan->sized_late)
		r = job->ops->prepare(job, plan->outputs, &err);
	if (!goes_on(job, r, &err, start))
		return;
	job->queued_ns = xnnd_clock_ns();
	job->returned.handle = on_returned;
	job->max_reply_bytes = job->peer->accounts->limits->queued_bytes_per_user;
	job->work.item.n_pending = job->plan_wait.item.n_pending;
	job->work.item.rank = job->plan_wait.item.rank;
	job->work.run = xnnd_job_run;
	enqueue(job);
}

static void find_plan(struct xnnd_job *job);

static void on_planned(struct xnnd_plan_wait *wait, struct xnnd_cached_plan *plan, int code, struct xnnd_error *err)
{
	struct xnnd_job *job = XNND_CONTAINER(wait, struct xnnd_job, plan_wait);
	struct xnnd_error text;

	if (code == 0) {
		job->plan = plan;
		start(job);
	} else if (!defer(job, code, job->peer->accounts->limits->stall_ms, find_plan)) {
		xnnd_inputs_describe(job->version->model, job->inputs, &text);
		xnnd_error_prefix(err, code, "model \"%s\", with %.400s", job->model, text.message);
		fail(job, code, err);
	}
}

static void find_plan(struct xnnd_job *job)
{
	set_state(job, XNND_JOB_PLANNING);
	job->plan_wait.request.inputs = job->inputs;
	job->plan_wait.done = on_planned;
	xnnd_plans_find(&job->version->plans, &job->plan_wait);
}

static int bind_inputs(struct xnnd_job *job, const struct xnnd_model *model, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	size_t n_pointers = (size_t)info->n_inputs + 2 * (size_t)info->n_outputs + 1;

	job->inputs = calloc(1, info->n_inputs * sizeof(*job->inputs) + n_pointers * sizeof(void *) +
					info->n_outputs * sizeof(bool));
	if (!job->inputs)
		return xnnd_error_no_memory(err);
	job->input_data = (const void **)(job->inputs + info->n_inputs);
	job->outputs = (void **)job->input_data + info->n_inputs;
	job->output_data = job->outputs + info->n_outputs;
	job->is_wanted = (bool *)(job->output_data + info->n_outputs);

	int r = xnnd_inputs_place(model, job->given, job->n_given, false, job->inputs, err);

	if (r == 0)
		r = xnnd_inputs_check(model, job->inputs, false, err);
	if (r == 0)
		r = xnnd_inputs_check_complete(model, job->inputs, err);
	if (r < 0)
		return r;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		job->input_data[i] = job->inputs[i].data;
	return 0;
}

static int choose_outputs(struct xnnd_job *job, const struct xnnd_model *model, struct xnnd_error *err)
{
	uint32_t n_outputs = xnnd_model_info(model)->n_outputs;
	uint64_t *unwanted = &job->plan_wait.request.unwanted_outputs;

	memset(job->is_wanted, !job->n_wanted, n_outputs * sizeof(bool));
	for (size_t i = 0; i < job->n_wanted; i++) {
		int position = xnnd_model_find_output(model, job->wanted[i], err);

		if (position < 0)
			return -EINVAL;
		job->is_wanted[position] = true;
	}
	for (uint32_t k = 0; k < n_outputs && k < sizeof(*unwanted) * CHAR_BIT; k++)
		*unwanted |= (uint64_t)!job->is_wanted[k] << k;
	return 0;
}

/* A waiting job whose client has far more under way than @newcomer's, or NULL. */
static struct xnnd_job *find_greedy(struct xnnd_version *version, const struct xnnd_fair_item *newcomer)
{
	struct xnnd_fair_item *item = xnnd_fair_queue_find_greedy(&version->queue.backlog, newcomer);

	if (item)
		return XNND_CONTAINER(item, struct xnnd_job, work.item);
	item = xnnd_fair_queue_find_greedy(&version->plans.requests.waits, newcomer);
	return item ? XNND_CONTAINER(item, struct xnnd_job, plan_wait.item) : NULL;
}

static int make_room(struct xnnd_version *version, const struct xnnd_job *job, struct xnnd_error *err)
{
	unsigned length = xnnd_version_n_waiting(version);

	if (length < version->config->queue)
		return 0;

	struct xnnd_job *greedy = find_greedy(version, &job->plan_wait.item);

	if (!greedy)
		return xnnd_error_set(err, -EBUSY, "busy: its queue is full, with %u requests", length);
	abandon(greedy, -EBUSY, "busy: its queue is full, and this client had more than its share");
	return 0;
}

/* Only a hold tells a serial, so it is what admits other users to a model that a hold has loaded. */
static int find_version(const struct xnnd_job *job, struct xnnd_version **out, struct xnnd_error *err)
{
	const struct xnnd_entry *entry = job->serial ? xnnd_registry_find(job->jobs->registry, job->model) : NULL;

	if (!entry || !entry->is_transient)
		return xnnd_peer_find_version(job->peer, job->model, out, err);
	*out = entry->version;
	return 0;
}

static void admit(struct xnnd_waiter *waiter)
{
	struct xnnd_job *job = XNND_CONTAINER(waiter, struct xnnd_job, waiter);
	struct xnnd_version *version;
	struct xnnd_error err;
	int r = find_version(job, &version, &err);

	if (r == -EINPROGRESS) {
		xnnd_waiters_add(&job->jobs->registry->loaded, waiter, admit);
		return;
	}
	if (job->serial && (r < 0 || version->serial != job->serial))
		r = xnnd_error_set(&err, -ENOENT, "model \"%.200s\" is no longer the version that was held",
				   job->model);
	if (r < 0) {
		fail(job, r, &err);
		return;
	}
	job->version = xnnd_version_ref(version);
	r = version->decoder ? xnnd_error_set(&err, -EINVAL, "it is a decoder, which only a stream can run")
			     : bind_inputs(job, version->model, &err);
	if (r == 0)
		r = choose_outputs(job, version->model, &err);
	if (r == 0)
		r = make_room(version, job, &err);
	if (r == 0)
		find_plan(job);
	else
		fail(job, xnnd_error_prefix(&err, r, "model \"%s\"", job->model), &err);
}

void xnnd_job_submit(struct xnnd_jobs *jobs, struct xnnd_job *job)
{
	struct xnnd_error err;

	xnnd_loop_hold(jobs->loop);
	job->jobs = jobs;
	job->plan_wait.item = (struct xnnd_fair_item){ .n_pending = &job->peer->n_jobs, .rank = job->peer->n_jobs };
	job->peer->n_jobs++;
	if (!job->accepted && xnnd_loop_check_open(jobs->loop, &err) < 0) {
		fail(job, -ESHUTDOWN, &err);
		return;
	}
	if (job->timeout_ns)
		watch_deadline(jobs, job);
	admit(&job->waiter);
}

int xnnd_jobs_init(struct xnnd_jobs *jobs, struct xnnd_loop *loop, struct xnnd_budget *budget,
		   struct xnnd_registry *registry)
{
	*jobs = (struct xnnd_jobs){ .loop = loop, .budget = budget, .registry = registry };
	xnnd_memory_waits_init(&jobs->memory_waits, &loop->uv, budget);
	xnnd_dlist_init(&jobs->deadlines);
	uv_timer_init(&loop->uv, &jobs->deadline_timer);
	jobs->reaper = (struct xnnd_ticker){ .tick = on_reap, .period_ms = REAP_PERIOD_MS };
	return xnnd_ticker_init(&jobs->reaper, &loop->uv);
}

void xnnd_jobs_fini(struct xnnd_jobs *jobs)
{
	xnnd_ticker_fini(&jobs->reaper);
}
