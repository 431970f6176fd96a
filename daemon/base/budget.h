/* budget.h: the memory that counts against `memory_limit`. Any thread. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "lib/base/error.h"

struct xnnd_evictor {
	/* Frees one idle thing, on the calling thread. False if there is none. */
	bool (*evict)(struct xnnd_evictor *evictor);
};

struct xnnd_budget {
	_Atomic size_t limit;	      /* 0: none */
	_Atomic size_t charged;	      /* everything except workspaces, which count by themselves */
	_Atomic size_t running_bytes; /* of those two, what will be idle once the runs under way have ended */
	struct xnnd_evictor *evictor; /* set before any thread starts */
};

size_t xnnd_budget_used(const struct xnnd_budget *budget);
/* What is left without evicting anything; SIZE_MAX without a limit. */
size_t xnnd_budget_room(const struct xnnd_budget *budget);
/* Charges @bytes if they fit as things are. Takes no lock. */
bool xnnd_budget_try_charge(struct xnnd_budget *budget, size_t bytes);
/*
 * Charges @bytes, and evicts what is idle until they fit. Otherwise @err says that @what needs them, and names the
 * limit. It returns -EAGAIN if they may fit once the runs under way have ended, and -ENOSPC if not.
 */
int xnnd_budget_reserve(struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err);
/* The same, for memory that is charged later. With 0 @bytes, it makes up for growth that has already been counted. */
int xnnd_budget_check(struct xnnd_budget *budget, size_t bytes, const char *what, struct xnnd_error *err);
/* The failure of those two, if @running_bytes will come back. */
int xnnd_budget_refuse(const struct xnnd_budget *budget, size_t bytes, size_t running_bytes, const char *what,
		       struct xnnd_error *err);

static inline void xnnd_budget_charge(struct xnnd_budget *budget, size_t bytes)
{
	atomic_fetch_add_explicit(&budget->charged, bytes, memory_order_relaxed);
}

static inline void xnnd_budget_refund(struct xnnd_budget *budget, size_t bytes)
{
	atomic_fetch_sub_explicit(&budget->charged, bytes, memory_order_relaxed);
}
