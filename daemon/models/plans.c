#include "daemon/models/plans.h"

#include <stdlib.h>

#include "daemon/models/inputs.h"

/* The planner works on a copy of a waiter's shapes, so that the waiter can give up meanwhile. */
struct xnnd_planning {
	struct xnnd_task task;
	struct xnnd_plans *plans;
	struct xnnd_plan_queue *queue;
	struct xnnd_plan_wait *wait; /* loop thread; NULL once it has gone */
	struct xnnd_plan_request request;
	struct xnnd_region region;
	_Atomic bool cancelled;

	struct xnnd_cached_plan *result;
	int code;
	struct xnnd_error err;
};

static struct xnnd_plan_queue *queue_of(struct xnnd_plans *plans, const struct xnnd_plan_wait *wait)
{
	return wait->request.stream ? &plans->streams : &plans->requests;
}

/* From the end, where the most recently used are. */
static struct xnnd_cached_plan *search(struct xnnd_dlist *list, const struct xnnd_plan_request *request)
{
	for (struct xnnd_dlist *link = list->prev; link != list; link = link->prev) {
		struct xnnd_cached_plan *cached = XNND_CONTAINER(link, struct xnnd_cached_plan, link);

		if (xnnd_plan_matches(cached->plan, request))
			return cached;
	}
	return NULL;
}

static struct xnnd_cached_plan *first_of_kind(const struct xnnd_dlist *list, bool stream)
{
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, list, link)
		if (xnnd_cached_plan_is_stream(cached) == stream)
			return cached;
	return NULL;
}

const struct xnnd_plan_info *xnnd_plans_example(const struct xnnd_plans *plans, bool stream)
{
	const struct xnnd_cached_plan *cached = first_of_kind(&plans->prepared, stream);

	if (!cached)
		cached = first_of_kind(&plans->cached, stream);
	return cached ? xnnd_plan_info(cached->plan) : NULL;
}

void xnnd_plans_init(struct xnnd_plans *plans, const struct xnnd_model_config *config)
{
	*plans = (struct xnnd_plans){ .config = config };
	xnnd_dlist_init(&plans->prepared);
	xnnd_dlist_init(&plans->cached);
	xnnd_fair_queue_init(&plans->requests.waits);
	xnnd_fair_queue_init(&plans->streams.waits);
}

/* While the planner or a call of ours is at work, a waiter's end must not free @plans. */
static void hold(struct xnnd_plans *plans)
{
	plans->n_busy++;
}

static void let_go(struct xnnd_plans *plans)
{
	if (--plans->n_busy == 0 && plans->closed)
		plans->closed->notify(plans->closed);
}

void xnnd_plans_close(struct xnnd_plans *plans, struct xnnd_waiter *closed)
{
	hold(plans);
	plans->closed = closed;
	let_go(plans);
}

void xnnd_plans_fini(struct xnnd_plans *plans)
{
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->cached, link)
		xnnd_cached_plan_free(cached);
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->prepared, link)
		xnnd_cached_plan_free(cached);
}

int xnnd_plans_prepare(struct xnnd_plans *plans, const struct xnnd_plan_request *request, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = NULL;

	if (search(&plans->prepared, request))
		return 0;

	int r = xnnd_cached_plan_new(&plans->maker, request, &cached, err);

	if (r < 0)
		return r;
	cached->prepared = true;
	xnnd_dlist_append(&plans->prepared, &cached->link);
	plans->n_prepared += !request->stream;
	return 0;
}

/* Evicts unused plans: all of those for streams, and those for requests until @limit are left. */
static bool evict(struct xnnd_plans *plans, unsigned limit)
{
	unsigned n_before = plans->n_cached;

	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->cached, link) {
		bool is_stream = xnnd_cached_plan_is_stream(cached);

		if (cached->n_users || (!is_stream && plans->n_cached <= limit))
			continue;
		xnnd_dlist_remove(&cached->link);
		plans->n_cached -= !is_stream;
		xnnd_cached_plan_dispose(cached);
	}
	return plans->n_cached < n_before;
}

static void assign(struct xnnd_plans *plans, struct xnnd_plan_wait *wait, struct xnnd_cached_plan *cached)
{
	if (!cached->prepared) {
		xnnd_dlist_remove(&cached->link);
		xnnd_dlist_append(&plans->cached, &cached->link);
	}
	cached->n_users++;
	wait->done(wait, cached, 0, NULL);
}

void xnnd_plans_withdraw(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	struct xnnd_plan_queue *queue = queue_of(plans, wait);

	xnnd_fair_queue_remove(&queue->waits, &wait->item);
	if (queue->planning && queue->planning->wait == wait) {
		queue->planning->wait = NULL;
		queue->planning->cancelled = true;
	}
}

/* A waiter's done() may add waiters or withdraw them, so those not yet seen are kept in a list apart. */
static void assign_waiting(struct xnnd_planning *planning, struct xnnd_cached_plan *cached)
{
	struct xnnd_dlist *waits = &planning->queue->waits.items;
	struct xnnd_dlist unseen;

	xnnd_dlist_move(&unseen, waits);
	while (!xnnd_dlist_is_empty(&unseen)) {
		struct xnnd_plan_wait *wait = XNND_CONTAINER(xnnd_dlist_pop(&unseen), struct xnnd_plan_wait, item.link);

		if (wait == planning->wait || xnnd_plan_matches(cached->plan, &wait->request)) {
			xnnd_plans_withdraw(planning->plans, wait);
			assign(planning->plans, wait, cached);
		} else {
			xnnd_dlist_append(waits, &wait->item.link);
		}
	}
}

static void planning_free(struct xnnd_planning *planning)
{
	xnnd_region_fini(&planning->region);
	free(planning);
}

static void plan(struct xnnd_task *task)
{
	struct xnnd_planning *planning = XNND_CONTAINER(task, struct xnnd_planning, task);

	if (planning->cancelled)
		planning->code = -ECANCELED;
	else
		planning->code = xnnd_cached_plan_new(&planning->plans->maker, &planning->request, &planning->result,
						      &planning->err);
}

static void advance(struct xnnd_plans *plans, struct xnnd_plan_queue *queue);

static void on_planned(struct xnnd_task *task)
{
	struct xnnd_planning *planning = XNND_CONTAINER(task, struct xnnd_planning, task);
	struct xnnd_plans *plans = planning->plans;
	struct xnnd_plan_queue *queue = planning->queue;
	struct xnnd_plan_wait *wait = planning->wait;
	bool is_short_of_memory = planning->code == -ENOSPC && plans->maker.resources->budget->limit;

	if (planning->code == 0) {
		xnnd_dlist_append(&plans->cached, &planning->result->link);
		plans->n_cached += !planning->request.stream;
		planning->result->n_users++; /* so that no waiter's failure evicts it before the next has seen it */
		assign_waiting(planning, planning->result);
		planning->result->n_users--;
	} else if (wait && !(is_short_of_memory && evict(plans, 0))) {
		xnnd_plans_withdraw(plans, wait);
		wait->done(wait, NULL, planning->code, &planning->err);
	}
	queue->planning = NULL;
	planning_free(planning);
	advance(plans, queue);
	let_go(plans);
}

/* The shapes, and the values that steer. NULL if memory is out. */
static const struct xnnd_tensor *copy_inputs(const struct xnnd_model_info *info, const struct xnnd_tensor *inputs,
					     struct xnnd_region *region)
{
	struct xnnd_tensor *copies = xnnd_region_copy(region, inputs, info->n_inputs, sizeof(*copies));

	for (uint32_t i = 0; copies && i < info->n_inputs; i++) {
		copies[i].data = NULL;
		if (!info->inputs[i].steers || !inputs[i].data)
			continue;
		copies[i].data = xnnd_region_copy(region, inputs[i].data, 1,
						  xnnd_tensor_bytes(inputs[i].dtype, &inputs[i].shape));
		if (!copies[i].data)
			return NULL;
	}
	return copies;
}

/* False if memory is out. */
static bool start_planning(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	struct xnnd_planning *planning = calloc(1, sizeof(*planning));

	if (!planning)
		return false;
	planning->request = wait->request;
	planning->request.inputs =
		copy_inputs(xnnd_model_info(plans->maker.model), wait->request.inputs, &planning->region);
	if (!planning->request.inputs) {
		planning_free(planning);
		return false;
	}
	planning->task = (struct xnnd_task){ .run = plan, .done = on_planned };
	planning->plans = plans;
	planning->wait = wait;
	planning->queue = queue_of(plans, wait);
	planning->queue->planning = planning;
	hold(plans);
	xnnd_task_submit(plans->maker.resources->planner, &planning->task);
	return true;
}

/* True while requests hold more plans than the cache may have. Further new shapes then wait. */
static bool is_overfull(const struct xnnd_plans *plans, const struct xnnd_plan_queue *queue)
{
	return queue == &plans->requests && plans->n_cached > plans->config->plans;
}

/* Starts on the next plan, one at a time. Eviction comes after planning, so that the weights stay packed. */
static void advance(struct xnnd_plans *plans, struct xnnd_plan_queue *queue)
{
	hold(plans);
	while (!queue->planning) {
		evict(plans, plans->config->plans);
		if (!queue->waits.length || is_overfull(plans, queue))
			break;

		struct xnnd_plan_wait *wait =
			XNND_CONTAINER(xnnd_fair_queue_first(&queue->waits), struct xnnd_plan_wait, item);
		struct xnnd_error err;

		queue->waits.round = wait->item.round;
		if (!start_planning(plans, wait)) {
			xnnd_plans_withdraw(plans, wait);
			wait->done(wait, NULL, xnnd_error_no_memory(&err), &err);
		}
	}
	let_go(plans);
}

static void refuse_unprepared(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	const char *separator = ":";
	struct xnnd_error err, shapes;

	xnnd_error_set(&err, -EINVAL, "\"strict_shapes\" allows only the prepared shapes");
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->prepared, link) {
		struct xnnd_error before = err;

		if (xnnd_cached_plan_is_stream(cached))
			continue;
		xnnd_inputs_describe(plans->maker.model, xnnd_plan_info(cached->plan)->inputs, &shapes);
		xnnd_error_set(&err, -EINVAL, "%s%s %s", before.message, separator, shapes.message);
		separator = "; or";
	}
	wait->done(wait, NULL, -EINVAL, &err);
}

/* While new shapes wait for room, the oldest plan takes no more requests: steady traffic could hold it for ever. */
static struct xnnd_cached_plan *search_cache(struct xnnd_plans *plans, const struct xnnd_plan_wait *wait)
{
	const struct xnnd_plan_queue *queue = queue_of(plans, wait);
	struct xnnd_cached_plan *cached = search(&plans->cached, &wait->request);

	if (queue->waits.length && is_overfull(plans, queue) && cached == first_of_kind(&plans->cached, false))
		return NULL;
	return cached;
}

void xnnd_plans_find(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	struct xnnd_cached_plan *cached = search(&plans->prepared, &wait->request);

	if (!cached)
		cached = search_cache(plans, wait);
	if (cached) {
		assign(plans, wait, cached);
	} else if (plans->config->strict_shapes && !wait->request.stream) { /* stream-shapes.c checks a stream's */
		refuse_unprepared(plans, wait);
	} else {
		xnnd_fair_queue_add(&queue_of(plans, wait)->waits, &wait->item);
		advance(plans, queue_of(plans, wait));
	}
}

void xnnd_plans_release(struct xnnd_plans *plans, struct xnnd_cached_plan *cached)
{
	if (--cached->n_users == 0 && !cached->prepared)
		advance(plans, xnnd_cached_plan_is_stream(cached) ? &plans->streams : &plans->requests);
}
