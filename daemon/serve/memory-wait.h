/*
 * memory-wait.h: those who need memory that runs under way hold. They try again one at a time, so that they do not
 * take it from each other. Thread: loop.
 */
#pragma once

#include <uv.h>

#include "daemon/base/budget.h"
#include "daemon/base/list.h"

#define XNND_WAIT_FOR_EVER UINT32_MAX

/* Zero it. */
struct xnnd_memory_wait {
	struct xnnd_waiter waiter;
	uint64_t deadline_ms; /* 0 before the first wait */
};

struct xnnd_memory_waits {
	_Atomic bool has_any; /* any thread. While it is set, workers wake the loop after every job */

	/* private */
	const struct xnnd_budget *budget;
	struct xnnd_dlist waiters;
	unsigned n_due;
	uv_timer_t timer;
};

void xnnd_memory_waits_init(struct xnnd_memory_waits *waits, uv_loop_t *loop, const struct xnnd_budget *budget);
/* Says that a job has given memory back. The first waiter is told on the loop's next turn. */
void xnnd_memory_waits_advance(struct xnnd_memory_waits *waits);

/*
 * Calls @retry when it is worth trying again, or when @patience_ms have passed since the first of these calls.
 * After that it returns false instead.
 */
bool xnnd_memory_wait_start(struct xnnd_memory_wait *wait, struct xnnd_memory_waits *waits, uint64_t patience_ms,
			    void (*retry)(struct xnnd_waiter *waiter));

/* Gives up if it waits. The next wait has its whole patience. */
static inline void xnnd_memory_wait_end(struct xnnd_memory_wait *wait)
{
	xnnd_dlist_remove(&wait->waiter.link);
	wait->deadline_ms = 0;
}

static inline bool xnnd_memory_wait_is_active(const struct xnnd_memory_wait *wait)
{
	return !xnnd_dlist_is_empty(&wait->waiter.link);
}
