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
	struct xnnd_checkpoint checkpoint;
	_Atomic bool cancelled;

	struct xnnd_cached_plan *result;
	int code;
	struct xnnd_error err;
};

static struct xnnd_plan_queue *queue_of(struct xnnd_plans *plans, const struct xnnd_plan_wait *wait)
{
	return wait->request.stream ? &plans->streams : &plans->requests;
}

const struct xnnd_plan_info *xnnd_plans_example(const struct xnnd_plans *plans, bool stream)
{
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->set.prepared, set_link)
		if (xnnd_cached_plan_is_stream(cached) == stream)
			return xnnd_plan_info(cached->plan);
	return NULL;
}

unsigned xnnd_plans_count(const struct xnnd_plans *plans)
{
	return plans->n_prepared + xnnd_plan_cache_summarise(plans->cache, &plans->set).n_plans;
}

void xnnd_plans_init(struct xnnd_plans *plans, struct xnnd_plan_cache *cache, const struct xnnd_model_config *config)
{
	*plans = (struct xnnd_plans){ .config = config, .cache = cache };
	xnnd_plan_set_init(&plans->set);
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
	xnnd_plan_cache_clear(plans->cache, &plans->set);
}

static void add(struct xnnd_plans *plans, struct xnnd_cached_plan *cached)
{
	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);

	for (uint32_t i = 0; i < xnnd_model_info(plans->maker.model)->n_outputs && !info->stream; i++)
		if (plans->output_dtypes[i] == XNND_DTYPE_NONE)
			plans->output_dtypes[i] = (uint8_t)info->outputs[i].dtype;
	xnnd_plan_cache_add(plans->cache, &plans->set, cached);
}

int xnnd_plans_prepare(struct xnnd_plans *plans, const struct xnnd_plan_request *request, struct xnnd_error *err)
{
	struct xnnd_plan_request watched = *request;
	struct xnnd_cached_plan *cached = NULL;

	watched.checkpoint = plans->load_checkpoint;
	if (xnnd_plan_set_find_prepared(&plans->set, request))
		return 0;

	int r = xnnd_cached_plan_new(&plans->maker, &watched, true, &cached, err);

	if (r < 0)
		return r;
	add(plans, cached);
	plans->n_prepared += !request->stream;
	return 0;
}

static bool have_same_shapes(const struct xnnd_model *model, const struct xnnd_tensor *a, const struct xnnd_tensor *b)
{
	for (uint32_t i = 0; i < xnnd_model_info(model)->n_inputs; i++)
		if (a[i].dtype != b[i].dtype || !xnnd_shape_equal(&a[i].shape, &b[i].shape))
			return false;
	return true;
}

static bool is_wanted(const struct xnnd_planning *planning)
{
	if (planning->wait)
		return true;
	XNND_DLIST_FOR_EACH(struct xnnd_plan_wait, wait, &planning->queue->waits.items, item.link)
		if (have_same_shapes(planning->plans->maker.model, wait->request.inputs, planning->request.inputs))
			return true;
	return false;
}

void xnnd_plans_withdraw(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	struct xnnd_plan_queue *queue = queue_of(plans, wait);
	struct xnnd_planning *planning = queue->planning;

	xnnd_fair_queue_remove(&queue->waits, &wait->item);
	if (!planning)
		return;
	if (planning->wait == wait)
		planning->wait = NULL;
	if (!planning->cancelled && !is_wanted(planning))
		planning->cancelled = true;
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
			xnnd_plan_cache_use(planning->plans->cache, cached);
			wait->done(wait, cached, 0, NULL);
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

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	return XNND_CONTAINER(checkpoint, struct xnnd_planning, checkpoint)->cancelled ? -ECANCELED : 0;
}

static void plan(struct xnnd_task *task)
{
	struct xnnd_planning *planning = XNND_CONTAINER(task, struct xnnd_planning, task);

	planning->code = on_checkpoint(&planning->checkpoint);
	if (planning->code == 0)
		planning->code = xnnd_cached_plan_new(&planning->plans->maker, &planning->request, false,
						      &planning->result, &planning->err);
}

static void advance(struct xnnd_plans *plans, struct xnnd_plan_queue *queue);

static void on_planned(struct xnnd_task *task)
{
	struct xnnd_planning *planning = XNND_CONTAINER(task, struct xnnd_planning, task);
	struct xnnd_plans *plans = planning->plans;
	struct xnnd_plan_queue *queue = planning->queue;
	struct xnnd_plan_wait *wait = planning->wait;

	if (planning->code == 0) {
		add(plans, planning->result);
		assign_waiting(planning, planning->result);
		xnnd_plan_cache_release(plans->cache, planning->result);
	} else if (wait) {
		xnnd_plans_withdraw(plans, wait);
		wait->done(wait, NULL, planning->code, &planning->err);
	}
	queue->planning = NULL;
	planning_free(planning);
	advance(plans, queue);
	let_go(plans);
}

/* The shapes, and for a stream the values that steer. NULL if memory is out. */
static const struct xnnd_tensor *copy_inputs(const struct xnnd_model_info *info,
					     const struct xnnd_plan_request *request, struct xnnd_region *region)
{
	const struct xnnd_tensor *inputs = request->inputs;
	struct xnnd_tensor *copies = xnnd_region_copy(region, inputs, info->n_inputs, sizeof(*copies));

	for (uint32_t i = 0; copies && i < info->n_inputs; i++) {
		copies[i].data = NULL;
		if (!request->stream || !info->inputs[i].steers || !inputs[i].data)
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
	planning->checkpoint.reached = on_checkpoint;
	planning->request = wait->request;
	planning->request.checkpoint = &planning->checkpoint;
	planning->request.inputs = copy_inputs(xnnd_model_info(plans->maker.model), &wait->request, &planning->region);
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
	return queue == &plans->requests &&
	       xnnd_plan_cache_summarise(plans->cache, &plans->set).n_plans > plans->config->plans;
}

/* Starts on the next plan, one at a time. Eviction comes after planning, so that the weights stay packed. */
static void advance(struct xnnd_plans *plans, struct xnnd_plan_queue *queue)
{
	hold(plans);
	while (!queue->planning) {
		xnnd_plan_cache_limit(plans->cache, &plans->set, plans->config->plans);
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
	XNND_DLIST_FOR_EACH(struct xnnd_cached_plan, cached, &plans->set.prepared, set_link) {
		struct xnnd_error before = err;

		if (xnnd_cached_plan_is_stream(cached))
			continue;
		xnnd_inputs_describe(plans->maker.model, xnnd_plan_info(cached->plan)->inputs, &shapes);
		xnnd_error_set(&err, -EINVAL, "%s%s %s", before.message, separator, shapes.message);
		separator = "; or";
	}
	wait->done(wait, NULL, -EINVAL, &err);
}

void xnnd_plans_find(struct xnnd_plans *plans, struct xnnd_plan_wait *wait)
{
	struct xnnd_plan_queue *queue = queue_of(plans, wait);
	struct xnnd_cached_plan *cached = xnnd_plan_set_find_prepared(&plans->set, &wait->request);

	if (cached) {
		xnnd_plan_cache_use(plans->cache, cached);
	} else {
		/* While new shapes wait for room, the oldest plan takes no more: steady traffic could hold it for ever.
		 */
		bool skips_oldest = queue->waits.length && is_overfull(plans, queue);

		cached = xnnd_plan_cache_find(plans->cache, &plans->set, &wait->request, skips_oldest);
	}
	if (cached) {
		wait->done(wait, cached, 0, NULL);
	} else if (plans->config->strict_shapes && !wait->request.stream) { /* stream-shapes.c checks a stream's */
		refuse_unprepared(plans, wait);
	} else {
		xnnd_fair_queue_add(&queue->waits, &wait->item);
		advance(plans, queue);
	}
}

void xnnd_plans_release(struct xnnd_plans *plans, struct xnnd_cached_plan *cached)
{
	struct xnnd_plan_queue *queue = xnnd_cached_plan_is_stream(cached) ? &plans->streams : &plans->requests;
	bool prepared = cached->prepared;

	xnnd_plan_cache_release(plans->cache, cached); /* from now on, another thread may free it */
	if (!prepared)
		advance(plans, queue);
}
