/* budget.h: the memory that counts against `memory_limit`. Any thread; takes no lock. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>

#include "lib/base/error.h"

struct xnnd_budget {
	_Atomic size_t limit;	/* 0: none */
	_Atomic size_t charged; /* everything except workspaces, which count by themselves */
};

size_t xnnd_budget_used(const struct xnnd_budget *budget);
/* What is left; SIZE_MAX without a limit. */
size_t xnnd_budget_room(const struct xnnd_budget *budget);
/* 0 if @bytes more would fit. Otherwise -ENOSPC, and @err says that @what needs them, and names the limit. */
int xnnd_budget_check(const struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err);

static inline void xnnd_budget_charge(struct xnnd_budget *budget, size_t bytes)
{
	atomic_fetch_add_explicit(&budget->charged, bytes, memory_order_relaxed);
}

static inline void xnnd_budget_refund(struct xnnd_budget *budget, size_t bytes)
{
	atomic_fetch_sub_explicit(&budget->charged, bytes, memory_order_relaxed);
}
