#include "daemon/base/budget.h"

#include "lib/base/text.h"
#include "lib/runtime/workspace.h"

size_t xnnd_budget_used(const struct xnnd_budget *budget)
{
	return atomic_load_explicit(&budget->charged, memory_order_relaxed) + xnnd_workspace_total_bytes();
}

size_t xnnd_budget_room(const struct xnnd_budget *budget)
{
	size_t limit = atomic_load_explicit(&budget->limit, memory_order_relaxed);

	if (!limit)
		return SIZE_MAX;

	size_t used = xnnd_budget_used(budget);

	return limit - XNND_MIN(used, limit);
}

int xnnd_budget_check(const struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err)
{
	size_t room = xnnd_budget_room(budget);

	if (bytes <= room)
		return 0;
	return xnnd_error_set(err, -ENOSPC, "%s needs %s of memory, but only %s of the memory_limit of %s is left",
			      what, xnnd_size_text(bytes).text, xnnd_size_text(room).text,
			      xnnd_size_text(budget->limit).text);
}
