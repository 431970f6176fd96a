#include "daemon/serve/memory-wait.h"

/* How often deadlines are looked at, and whether all runs have ended. */
#define PERIOD_MS 20

static void move_to(struct xnnd_dlist *list, struct xnnd_dlist *link)
{
	xnnd_dlist_remove(link);
	xnnd_dlist_append(list, link);
}

static void on_timer(uv_timer_t *timer)
{
	struct xnnd_memory_waits *waits = XNND_CONTAINER(timer, struct xnnd_memory_waits, timer);
	struct xnnd_dlist due;

	/* The run that somebody waits for may have ended before the wait began. */
	if (!waits->n_due && !waits->budget->running_bytes)
		waits->n_due = 1;
	xnnd_dlist_init(&due);
	XNND_DLIST_FOR_EACH(struct xnnd_memory_wait, wait, &waits->waiters, waiter.link) {
		if (waits->n_due) {
			waits->n_due--;
			move_to(&due, &wait->waiter.link);
		} else if (wait->deadline_ms <= uv_now(timer->loop)) {
			move_to(&due, &wait->waiter.link);
		}
	}
	waits->n_due = 0;
	xnnd_waiters_notify(&due);
	if (xnnd_dlist_is_empty(&waits->waiters)) {
		waits->has_any = false;
		uv_timer_stop(timer);
	}
}

void xnnd_memory_waits_init(struct xnnd_memory_waits *waits, uv_loop_t *loop, const struct xnnd_budget *budget)
{
	*waits = (struct xnnd_memory_waits){ .budget = budget };
	xnnd_dlist_init(&waits->waiters);
	uv_timer_init(loop, &waits->timer);
}

void xnnd_memory_waits_advance(struct xnnd_memory_waits *waits)
{
	if (xnnd_dlist_is_empty(&waits->waiters))
		return;
	waits->n_due++;
	uv_timer_start(&waits->timer, on_timer, 0, PERIOD_MS);
}

bool xnnd_memory_wait_start(struct xnnd_memory_wait *wait, struct xnnd_memory_waits *waits, uint64_t patience_ms,
			    void (*retry)(struct xnnd_waiter *waiter))
{
	uint64_t now_ms = uv_now(waits->timer.loop);

	if (!wait->deadline_ms)
		wait->deadline_ms = now_ms + patience_ms;
	if (now_ms >= wait->deadline_ms)
		return false;
	xnnd_waiters_add(&waits->waiters, &wait->waiter, retry);
	waits->has_any = true;
	if (!uv_is_active((uv_handle_t *)&waits->timer))
		uv_timer_start(&waits->timer, on_timer, PERIOD_MS, PERIOD_MS);
	return true;
}
