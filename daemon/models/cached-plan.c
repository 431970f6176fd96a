#include "daemon/models/cached-plan.h"

#include <stdlib.h>

#include "lib/base/text.h"

/* Each replica needs the scratch and XNNPACK's tables. A stream takes only one. */
static int check_plan(const struct xnnd_plan_maker *maker, const struct xnnd_plan_info *plan, size_t limit,
		      struct xnnd_error *err)
{
	unsigned n_copies = plan->stream ? 1 : maker->n_replicas;
	size_t bytes = plan->scratch_bytes + plan->table_bytes;

	if (bytes > limit / n_copies)
		return xnnd_error_set(
			err, -ENOSPC,
			"%u workers would each need %s of scratch, and the limit for all is %s (plan_bytes)", n_copies,
			xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
	return xnnd_budget_check(maker->resources->budget, xnnd_file_growth(maker->file) + plan->own_bytes, "the plan",
				 err);
}

static int make_plan(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request,
		     struct xnnd_plan **out, struct xnnd_error *err)
{
	struct xnnd_budget *budget = maker->resources->budget;
	struct xnnd_plan_request bounded = *request;
	size_t limit = maker->resources->plan_bytes;
	size_t room = XNND_MIN(xnnd_budget_room(budget), limit);
	struct xnnd_plan *plan;

	/* The bound covers scratch too, and what the workspace has already is paid for. */
	bounded.max_bytes = XNND_MIN(room + xnnd_workspace_bytes(maker->replicas[0].workspace) + 1, limit);

	int r = xnnd_plan_new(maker->model, &bounded, &plan, err);

	if (r == -ENOSPC && bounded.max_bytes < limit)
		return xnnd_error_prefix(err, r, "only %s of the memory_limit of %s is left", xnnd_size_text(room).text,
					 xnnd_size_text(budget->limit).text);
	if (r == -ENOSPC)
		return xnnd_error_prefix(err, r, "with a plan_bytes of %s", xnnd_size_text(limit).text);
	if (r < 0)
		return r;
	r = check_plan(maker, xnnd_plan_info(plan), limit, err);
	if (r < 0) {
		xnnd_plan_unref(plan);
		return r;
	}
	xnnd_budget_charge(budget, xnnd_plan_info(plan)->own_bytes);
	xnnd_file_account(maker->file);
	xnnd_count(&maker->stats->plans_made, 1);
	*out = plan;
	return 0;
}

int xnnd_cached_plan_make_instance(const struct xnnd_cached_plan *cached, const struct xnnd_replica *replica,
				   struct xnnd_instance **out, struct xnnd_error *err)
{
	size_t needed = xnnd_plan_info(cached->plan)->scratch_bytes;
	size_t present = XNND_MIN(xnnd_workspace_bytes(replica->workspace), needed);
	int r = xnnd_budget_check(cached->maker->resources->budget, needed - present, "a workspace", err);

	if (r == 0)
		r = xnnd_instance_new(cached->plan, replica->workspace, replica->threads, out, err);
	if (r == 0)
		r = xnnd_instance_warm_up(*out, NULL, err);
	return r;
}

int xnnd_cached_plan_new(const struct xnnd_plan_maker *maker, const struct xnnd_plan_request *request,
			 struct xnnd_cached_plan **out, struct xnnd_error *err)
{
	struct xnnd_cached_plan *cached = calloc(1, sizeof(*cached) + maker->n_replicas * sizeof(cached->instances[0]));

	if (!cached)
		return xnnd_error_no_memory(err);
	cached->maker = maker;

	int r = make_plan(maker, request, &cached->plan, err);

	for (unsigned i = 0; i < maker->n_replicas && !request->stream && r == 0; i++)
		r = xnnd_cached_plan_make_instance(cached, &maker->replicas[i], &cached->instances[i], err);
	if (r < 0)
		xnnd_cached_plan_free(cached);
	else
		*out = cached;
	return r;
}

static void free_contents(struct xnnd_task *task)
{
	struct xnnd_cached_plan *cached = XNND_CONTAINER(task, struct xnnd_cached_plan, disposal);
	const struct xnnd_plan_maker *maker = cached->maker;

	if (!cached->plan)
		return;
	for (unsigned i = 0; i < maker->n_replicas; i++)
		xnnd_instance_free(cached->instances[i]);
	xnnd_budget_refund(maker->resources->budget, xnnd_plan_info(cached->plan)->own_bytes);
	xnnd_plan_unref(cached->plan);
	xnnd_file_account(maker->file);
}

static void free_struct(struct xnnd_task *task)
{
	free(XNND_CONTAINER(task, struct xnnd_cached_plan, disposal));
}

void xnnd_cached_plan_free(struct xnnd_cached_plan *cached)
{
	free_contents(&cached->disposal);
	free(cached);
}

void xnnd_cached_plan_dispose(struct xnnd_cached_plan *cached)
{
	cached->disposal = (struct xnnd_task){ .run = free_contents, .done = free_struct };
	xnnd_task_submit(cached->maker->resources->planner, &cached->disposal);
}
