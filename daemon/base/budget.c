#include "daemon/base/budget.h"

#include "lib/base/text.h"
#include "lib/runtime/workspace.h"

/*
 * Some memory cannot be counted: the code that a run touches, the threads' stacks, the graphs that planning passes
 * through, and the gaps in malloc's heaps. Together they measure up to 8 MiB, so a little more is left to them.
 */
#define MARGIN_BYTES ((size_t)12 << 20)
#define MARGIN_SHARE 8 /* of a small limit */

/* 0 if there is no limit. */
static size_t countable_limit(const struct xnnd_budget *budget)
{
	size_t limit = atomic_load_explicit(&budget->limit, memory_order_relaxed);

	return limit - XNND_MIN(limit / MARGIN_SHARE, MARGIN_BYTES);
}

size_t xnnd_budget_used(const struct xnnd_budget *budget)
{
	return atomic_load_explicit(&budget->charged, memory_order_relaxed) + xnnd_workspace_total_bytes();
}

size_t xnnd_budget_room(const struct xnnd_budget *budget)
{
	size_t limit = countable_limit(budget);

	if (!limit)
		return SIZE_MAX;

	size_t used = xnnd_budget_used(budget);

	return limit - XNND_MIN(used, limit);
}

bool xnnd_budget_try_charge(struct xnnd_budget *budget, size_t bytes)
{
	size_t limit = countable_limit(budget);
	size_t charged = atomic_load(&budget->charged);

	do {
		if (limit && (bytes > limit || charged + xnnd_workspace_total_bytes() > limit - bytes))
			return false;
	} while (!atomic_compare_exchange_weak(&budget->charged, &charged, charged + bytes));
	return true;
}

int xnnd_budget_refuse(const struct xnnd_budget *budget, size_t bytes, size_t running_bytes, const char *what,
		       struct xnnd_error *err)
{
	size_t limit = countable_limit(budget);
	size_t used = xnnd_budget_used(budget);
	size_t lasting = used - XNND_MIN(running_bytes, used);
	bool may_fit_later = running_bytes && bytes <= limit && lasting <= limit - bytes;

	if (may_fit_later)
		return xnnd_error_set(err, -EAGAIN, "busy: %s needs memory that other runs hold (memory_limit)", what);
	if (!bytes)
		return xnnd_error_set(err, -ENOSPC, "%s needs more memory than the memory_limit of %s leaves", what,
				      xnnd_size_text(budget->limit).text);
	return xnnd_error_set(err, -ENOSPC, "%s needs %s of memory, but only %s of the memory_limit of %s is left",
			      what, xnnd_size_text(bytes).text, xnnd_size_text(limit - XNND_MIN(lasting, limit)).text,
			      xnnd_size_text(budget->limit).text);
}

int xnnd_budget_reserve(struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err)
{
	/* Read before and after the evictions, since a run may end or begin between them. */
	size_t running_bytes = budget->running_bytes;
	bool may_evict = bytes <= countable_limit(budget);

	/* Even an eviction that finds nothing has waited for another thread's, so one more try follows it. */
	while (!xnnd_budget_try_charge(budget, bytes)) {
		if (!may_evict)
			return xnnd_budget_refuse(budget, bytes, XNND_MAX(running_bytes, budget->running_bytes), what,
						  err);
		may_evict = budget->evictor->evict(budget->evictor);
	}
	return 0;
}

int xnnd_budget_check(struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err)
{
	int r = xnnd_budget_reserve(budget, bytes, what, err);

	if (r == 0)
		xnnd_budget_refund(budget, bytes);
	return r;
}
