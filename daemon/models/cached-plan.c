#include "daemon/models/cached-plan.h"

#include <malloc.h>
#include <stdlib.h>

#include "lib/base/text.h"

/* Beside other runs, a new instance leaves up to this fraction of `memory_limit` free, for requests that come in. */
#define HEADROOM_SHARE 4
/* Returning malloc's free pages takes up to a millisecond, so it waits until this much has been freed. */
#define MAX_UNRETURNED_BYTES (1 << 20)

static struct xnnd_budget *budget_of(const struct xnnd_cached_plan *cached)
{
	return cached->maker->resources->budget;
}

void xnnd_return_free_pages(struct xnnd_resources *resources)
{
	resources->unreturned_bytes = 0;
#ifdef __GLIBC__
	malloc_trim(0);
#endif
}

/* Under a limit, what the budget is about to get back must leave the process, since it may be allocated elsewhere. */
static void note_freed(const struct xnnd_plan_maker *maker, size_t bytes)
{
	struct xnnd_resources *resources = maker->resources;
	size_t weights = xnnd_source_bytes(maker->file->source), charged = maker->file->charged;

	resources->unreturned_bytes += bytes + charged - XNND_MIN(weights, charged);
	if (resources->budget->limit && resources->unreturned_bytes > MAX_UNRETURNED_BYTES)
		xnnd_return_free_pages(resources);
}

/* Notes @bytes, which wrap round if they are negative, that the budget has been charged for @cached. */
static void count_in_cache(const struct xnnd_cached_plan *cached, size_t bytes)
{
	if (!cached->prepared)
		cached->maker->resources->cached_bytes += bytes;
}

/* Charges the weights that have been packed, and the stages that have been made, since the last time. */
static void account(struct xnnd_cached_plan *cached)
{
	size_t bytes = xnnd_plan_staged_bytes(cached->plan);
	size_t growth = bytes - atomic_exchange(&cached->staged_bytes, bytes);

	xnnd_budget_charge(budget_of(cached), growth);
	count_in_cache(cached, growth);
	xnnd_file_account(cached->maker->file);
}

/* Planning, which makes room for weights before it packs them. */
struct planning {
	struct xnnd_checkpoint checkpoint;
	struct xnnd_checkpoint *callers;
	const struct xnnd_plan_maker *maker;
	size_t held_bytes; /* charged for the weights that are being made */
	int code;
	struct xnnd_error err;
};

/* Charges the weights that have been made, and holds @bytes more until the next call. */
static int make_room(struct xnnd_checkpoint *checkpoint, size_t bytes)
{
	struct planning *planning = XNND_CONTAINER(checkpoint, struct planning, checkpoint);
	const struct xnnd_plan_maker *maker = planning->maker;
	struct xnnd_budget *budget = maker->resources->budget;
	bool has_grown = xnnd_file_growth(maker->file);

	note_freed(maker, 0);
	xnnd_file_account(maker->file);
	xnnd_budget_refund(budget, planning->held_bytes);
	planning->held_bytes = 0;
	if (!bytes && !has_grown)
		return 0;
	planning->code = xnnd_budget_reserve(budget, bytes, "the plan", &planning->err);
	if (planning->code == 0)
		planning->held_bytes = bytes;
	return planning->code;
}

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	int r = make_room(checkpoint, 0);

	return r < 0 ? r : xnnd_checkpoint_pass(XNND_CONTAINER(checkpoint, struct planning, checkpoint)->callers);
}

/* No more than this could be had without evicting weights. */
static size_t memory_bound(const struct xnnd_resources *resources)
{
	size_t limit = resources->budget->limit;

	if (!limit)
		return SIZE_MAX;

	size_t bound = xnnd_budget_room(resources->budget) + resources->cached_bytes + xnnd_workspace_total_bytes();

	return XNND_MIN(bound + 1, limit); /* never 0, which means no bound */
}

static int plan_within(const struct xnnd_plan_maker *maker, const struct xnnd_planning_order *order, size_t max_bytes,
		       struct xnnd_error *err)
{
	struct planning planning = { { on_checkpoint, make_room }, .callers = order->checkpoint, .maker = maker };
	size_t plan_bytes = maker->resources->plan_bytes;
	int r = order->plan(order->context, XNND_MIN(max_bytes, plan_bytes), &planning.checkpoint, err);

	note_freed(maker, 0);
	xnnd_file_account(maker->file);
	xnnd_budget_refund(maker->resources->budget, planning.held_bytes);
	if (r < 0 && planning.code < 0)
		return xnnd_error_set(err, planning.code, "%s", planning.err.message);
	if (r == -ENOSPC && max_bytes < plan_bytes)
		return xnnd_error_prefix(err, r, "with a memory_limit of %s",
					 xnnd_size_text(maker->resources->budget->limit).text);
	if (r == -ENOSPC)
		return xnnd_error_prefix(err, r, "with a plan_bytes of %s", xnnd_size_text(plan_bytes).text);
	return r;
}

/* For work that did not fit in @bound, since the weights of idle plans may be in the way. True if there is more now. */
static bool widen_bound(const struct xnnd_resources *resources, size_t bound)
{
	struct xnnd_evictor *evictor = resources->budget->evictor;

	if (bound >= XNND_MIN(resources->plan_bytes, resources->budget->limit))
		return false;
	while (evictor->evict(evictor))
		;
	return memory_bound(resources) > bound;
}

int xnnd_plan_maker_run(const struct xnnd_plan_maker *maker, const struct xnnd_planning_order *order,
			struct xnnd_error *err)
{
	struct xnnd_resources *resources = maker->resources;
	size_t bound = memory_bound(resources);
	int r = plan_within(maker, order, bound, err);

	if (r == -ENOSPC && widen_bound(resources, bound))
		r = plan_within(maker, order, memory_bound(resources), err);
	return r;
}

struct one_plan {
	struct xnnd_model *model;
	struct xnnd_plan_request request;
	struct xnnd_plan **out;
};

static int plan_one(void *context, size_t max_bytes, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err)
{
	struct one_plan *one = context;

	one->request.max_bytes = max_bytes;
	one->request.checkpoint = checkpoint;
	return xnnd_plan_new(one->model, &one->request, one->out, err);
}

static int make_plan(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request,
		     struct xnnd_plan **out, struct xnnd_error *err)
{
	struct one_plan one = { maker->model, *request, out };

	return xnnd_plan_maker_run(maker, &(struct xnnd_planning_order){ plan_one, &one, request->checkpoint }, err);
}

/* A prepared shape has scratch and XNNPACK's tables on every replica. Any other needs them only where it runs. */
static int check_copies(const struct xnnd_cached_plan *cached, struct xnnd_error *err)
{
	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);
	unsigned n_copies =
		cached->prepared && !info->stream && !cached->maker->is_lazy ? cached->maker->n_replicas : 1;
	size_t bytes = info->scratch_bytes + info->table_bytes;
	size_t limit = cached->maker->resources->plan_bytes;

	if (bytes <= limit / n_copies)
		return 0;
	return xnnd_error_set(err, -ENOSPC,
			      "%u workers would each need %s of scratch, and the limit for all is %s (plan_bytes)",
			      n_copies, xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
}

/* What an instance on @replica would add. */
static size_t instance_bytes(const struct xnnd_cached_plan *cached, const struct xnnd_replica *replica)
{
	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);
	size_t present = xnnd_workspace_bytes(replica->workspace);

	return info->table_bytes + info->scratch_bytes - XNND_MIN(present, info->scratch_bytes);
}

/* As xnnd_budget_reserve(), but each eviction may shrink the workspace, and so change how much is needed. */
static int reserve_instance(struct xnnd_cached_plan *cached, const struct xnnd_replica *replica, size_t headroom,
			    size_t *reserved, struct xnnd_error *err)
{
	struct xnnd_budget *budget = budget_of(cached);
	size_t running_bytes = budget->running_bytes;

	for (bool may_evict = true;; may_evict = budget->evictor->evict(budget->evictor)) {
		*reserved = instance_bytes(cached, replica);
		if (xnnd_budget_try_charge(budget, *reserved + headroom)) {
			xnnd_budget_refund(budget, headroom);
			return 0;
		}
		if (!may_evict)
			break;
	}
	running_bytes = XNND_MAX(running_bytes, budget->running_bytes);
	return xnnd_budget_refuse(budget, *reserved, running_bytes, "a workspace", err);
}

/* Gives @reserved back, and charges what the instance really has. */
static int new_instance(struct xnnd_cached_plan *cached, const struct xnnd_replica *replica, size_t reserved,
			struct xnnd_instance **out, struct xnnd_error *err)
{
	size_t table_bytes = xnnd_plan_info(cached->plan)->table_bytes;
	int r = xnnd_instance_new(cached->plan, replica->workspace, replica->threads, out, err);
	size_t kept = r == 0 ? table_bytes : 0;

	xnnd_budget_refund(budget_of(cached), reserved - kept);
	count_in_cache(cached, kept);
	return r;
}

int xnnd_cached_plan_make_instance(struct xnnd_cached_plan *cached, const struct xnnd_replica *replica,
				   struct xnnd_checkpoint *checkpoint, struct xnnd_instance **out,
				   struct xnnd_error *err)
{
	struct xnnd_instance *instance;
	size_t reserved;
	int r = reserve_instance(cached, replica, 0, &reserved, err);

	if (r == 0)
		r = new_instance(cached, replica, reserved, &instance, err);
	if (r < 0)
		return r;
	r = xnnd_instance_warm_up(instance, checkpoint, err);
	account(cached);
	if (r == 0 && xnnd_plan_info(cached->plan)->is_staged)
		r = xnnd_budget_check(budget_of(cached), 0, "the plan's stages", err);
	if (r < 0)
		xnnd_cached_plan_free_instance(cached, instance);
	else
		*out = instance;
	return r;
}

void xnnd_cached_plan_free_instance(struct xnnd_cached_plan *cached, struct xnnd_instance *instance)
{
	if (!instance)
		return;

	size_t table_bytes = xnnd_plan_info(cached->plan)->table_bytes;

	xnnd_instance_free(instance);
	note_freed(cached->maker, table_bytes);
	xnnd_budget_refund(budget_of(cached), table_bytes);
	count_in_cache(cached, -table_bytes);
	account(cached);
}

static int make_all_instances(struct xnnd_cached_plan *cached, struct xnnd_checkpoint *checkpoint,
			      struct xnnd_error *err)
{
	for (unsigned i = 0; i < cached->maker->n_replicas; i++) {
		struct xnnd_instance *instance;
		int r = xnnd_cached_plan_make_instance(cached, &cached->maker->replicas[i], checkpoint, &instance, err);

		if (r < 0)
			return r;
		cached->instances[i] = instance;
	}
	return 0;
}

int xnnd_cached_plan_new(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request, bool prepared,
			 struct xnnd_cached_plan **out, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = calloc(1, sizeof(*cached) + maker->n_replicas * sizeof(cached->instances[0]));

	if (!cached)
		return xnnd_error_no_memory(err);

	int r = make_plan(maker, request, &cached->plan, err);

	if (r < 0) {
		free(cached);
		return r;
	}

	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);

	cached->maker = maker;
	cached->prepared = prepared;
	cached->pinned = prepared && !maker->is_lazy && !info->not_realtime; /* the last kind grows with the data */
	cached->expected_ns = info->work / XNND_WORK_PER_NS;
	r = check_copies(cached, err);
	if (r == 0)
		r = xnnd_budget_check(budget_of(cached), info->own_bytes + xnnd_file_growth(maker->file), "the plan",
				      err);
	xnnd_budget_charge(budget_of(cached), info->own_bytes);
	count_in_cache(cached, info->own_bytes);
	account(cached);
	if (r == 0 && prepared && !request->stream && !maker->is_lazy)
		r = make_all_instances(cached, request->checkpoint, err);
	if (r < 0) {
		xnnd_cached_plan_free(cached);
		return r;
	}
	xnnd_count(&maker->stats->plans_made, 1);
	*out = cached;
	return 0;
}

void xnnd_cached_plan_free(struct xnnd_cached_plan *cached)
{
	for (unsigned i = 0; i < cached->maker->n_replicas; i++)
		xnnd_cached_plan_free_instance(cached, cached->instances[i]);

	size_t bytes = xnnd_plan_info(cached->plan)->own_bytes + cached->staged_bytes;

	xnnd_plan_unref(cached->plan);
	note_freed(cached->maker, bytes);
	xnnd_budget_refund(budget_of(cached), bytes);
	count_in_cache(cached, -bytes);
	xnnd_file_account(cached->maker->file);
	free(cached);
}

static void set_running_bytes(struct xnnd_plan_lease *lease, size_t bytes)
{
	budget_of(lease->cached)->running_bytes += bytes - lease->running_bytes;
	lease->running_bytes = bytes;
}

/* What would go with the lease's instance, at most. */
static size_t held_bytes(const struct xnnd_plan_lease *lease)
{
	const struct xnnd_cached_plan *cached = lease->cached;
	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);
	size_t workspace_bytes = xnnd_workspace_bytes(cached->maker->replicas[lease->replica].workspace);

	return info->own_bytes + info->table_bytes + xnnd_plan_staged_bytes(cached->plan) +
	       XNND_MAX(info->scratch_bytes, workspace_bytes);
}

/* It is no more than the smaller party holds, so that a small run never waits for a large one, nor the reverse. */
static size_t headroom_for(const struct xnnd_cached_plan *cached)
{
	const struct xnnd_budget *budget = budget_of(cached);
	const struct xnnd_plan_info *info = xnnd_plan_info(cached->plan);
	size_t own_bytes = info->table_bytes + info->scratch_bytes, running_bytes = budget->running_bytes;

	return XNND_MIN(budget->limit / HEADROOM_SHARE, XNND_MIN(own_bytes, running_bytes));
}

static int make_leased_instance(struct xnnd_plan_lease *lease, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = lease->cached;
	struct xnnd_resources *resources = cached->maker->resources;
	const struct xnnd_replica *replica = &cached->maker->replicas[lease->replica];
	size_t reserved;

	/* One at a time, so that of two that want the same memory, the second knows that the first will give it back.
	 */
	pthread_mutex_lock(&resources->leasing_lock);

	size_t headroom = headroom_for(cached);
	int r = reserve_instance(cached, replica, headroom, &reserved, err);

	if (r == 0)
		set_running_bytes(lease, held_bytes(lease));
	pthread_mutex_unlock(&resources->leasing_lock);
	if (r < 0)
		return headroom ? -EAGAIN : r;
	r = new_instance(cached, replica, reserved, &lease->instance, err);
	if (r < 0)
		set_running_bytes(lease, 0);
	return r;
}

int xnnd_plan_lease_begin(struct xnnd_plan_lease *lease, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = lease->cached;

	if (cached->pinned) {
		lease->instance = cached->instances[lease->replica];
		return 0;
	}
	/* In this order, and the reverse at the end, the instance is always either idle or counted as running. */
	if (cached->instances[lease->replica]) {
		set_running_bytes(lease, held_bytes(lease));
		lease->instance = atomic_exchange(&cached->instances[lease->replica], NULL);
		if (lease->instance)
			return 0;
		set_running_bytes(lease, 0);
	}
	return make_leased_instance(lease, err);
}

size_t xnnd_cached_plan_stage_bound(const struct xnnd_cached_plan *cached)
{
	const struct xnnd_resources *resources = cached->maker->resources;

	return XNND_MIN(memory_bound(resources), resources->plan_bytes);
}

void xnnd_cached_plan_settle(struct xnnd_cached_plan *cached)
{
	account(cached);
	xnnd_budget_check(budget_of(cached), 0, "a stage", NULL);
}

bool xnnd_plan_lease_widen(const struct xnnd_plan_lease *lease, size_t bound)
{
	return widen_bound(lease->cached->maker->resources, bound);
}

int xnnd_plan_lease_reserve(const struct xnnd_plan_lease *lease, size_t bytes, const char *what, struct xnnd_error *err)
{
	struct xnnd_budget *budget = budget_of(lease->cached);
	size_t running_bytes = budget->running_bytes;

	if (xnnd_budget_reserve(budget, bytes, what, NULL) == 0)
		return 0;
	/* Waiting would not bring back what this run itself holds. */
	running_bytes = XNND_MAX(running_bytes, budget->running_bytes);
	return xnnd_budget_refuse(budget, bytes, running_bytes - lease->running_bytes, what, err);
}

int xnnd_plan_lease_update(struct xnnd_plan_lease *lease, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = lease->cached;

	if (cached->pinned || !xnnd_plan_info(cached->plan)->is_staged)
		return 0;

	bool has_grown = held_bytes(lease) > lease->running_bytes || xnnd_file_growth(cached->maker->file);

	account(cached);
	set_running_bytes(lease, held_bytes(lease));
	return has_grown ? xnnd_plan_lease_reserve(lease, 0, "a stage", err) : 0;
}

void xnnd_plan_lease_end(struct xnnd_plan_lease *lease)
{
	if (lease->cached->pinned)
		return;
	lease->cached->instances[lease->replica] = lease->instance;
	set_running_bytes(lease, 0);
}
