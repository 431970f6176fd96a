#include "daemon/workers/queue.h"

/* False if the run queue is full. */
static bool offer(struct xnnd_queue *queue, struct xnnd_work *work)
{
	work->slot = xnnd_dispatcher_offer(queue->dispatcher, queue->run_queue, work, work->expected_ns);
	return work->slot;
}

static void refill(struct xnnd_waiter *waiter)
{
	struct xnnd_queue *queue = XNND_CONTAINER(waiter, struct xnnd_queue, refill);

	xnnd_dlist_remove(&waiter->link);
	queue->run_queue->has_backlog = true;
	while (queue->backlog.length) {
		struct xnnd_work *work = XNND_CONTAINER(xnnd_fair_queue_first(&queue->backlog), struct xnnd_work, item);

		if (!offer(queue, work)) {
			xnnd_waiters_add(&queue->inbox->woken, waiter, refill);
			return;
		}
		xnnd_fair_queue_remove(&queue->backlog, &work->item);
		queue->backlog.round = work->item.round;
	}
	queue->run_queue->has_backlog = false;
}

void xnnd_queue_init(struct xnnd_queue *queue, struct xnnd_dispatcher *dispatcher, struct xnnd_inbox *inbox,
		     struct xnnd_run_queue *run_queue)
{
	*queue = (struct xnnd_queue){ .dispatcher = dispatcher, .inbox = inbox, .run_queue = run_queue };
	xnnd_fair_queue_init(&queue->backlog);
}

void xnnd_queue_fini(struct xnnd_queue *queue)
{
	xnnd_dlist_remove(&queue->refill.link);
	if (queue->run_queue)
		queue->run_queue->in_use = false;
}

unsigned xnnd_queue_length(const struct xnnd_queue *queue)
{
	return queue->backlog.length + queue->run_queue->n_waiting;
}

void xnnd_queue_add(struct xnnd_queue *queue, struct xnnd_work *work)
{
	work->slot = NULL;
	if (!queue->backlog.length && offer(queue, work))
		return;
	xnnd_fair_queue_add(&queue->backlog, &work->item);
	refill(&queue->refill);
}

bool xnnd_queue_remove(struct xnnd_queue *queue, struct xnnd_work *work)
{
	if (!work->slot) {
		xnnd_fair_queue_remove(&queue->backlog, &work->item);
		return true;
	}
	if (!xnnd_dispatcher_withdraw(queue->run_queue, work->slot, work))
		return false;
	refill(&queue->refill);
	return true;
}
