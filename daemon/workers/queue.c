#include "daemon/workers/queue.h"

#include "daemon/daemon.h"

static void refill(struct xnnd_waiter *waiter)
{
	struct xnnd_queue *queue = XNND_CONTAINER(waiter, struct xnnd_queue, refill);

	xnnd_chain_remove(&waiter->link);
	queue->lane->backlog = true;
	while (queue->backlog.length) {
		struct xnnd_job *job = xnnd_line_first(&queue->backlog);

		job->slot = xnnd_board_offer(&queue->daemon->board, queue->lane, job);
		if (!job->slot) {
			xnnd_chain_append(&queue->daemon->inbox.rung, &waiter->link);
			return;
		}
		xnnd_line_remove(&queue->backlog, job);
		queue->backlog.round = job->round;
	}
	queue->lane->backlog = false;
}

void xnnd_queue_init(struct xnnd_queue *queue, struct xnnd_daemon *daemon, struct xnnd_lane *lane)
{
	*queue = (struct xnnd_queue){ .daemon = daemon, .lane = lane, .refill.notify = refill };
	xnnd_line_init(&queue->backlog);
}

void xnnd_queue_fini(struct xnnd_queue *queue)
{
	xnnd_chain_remove(&queue->refill.link);
	if (queue->lane)
		queue->lane->in_use = false;
}

unsigned xnnd_queue_length(const struct xnnd_queue *queue)
{
	return queue->backlog.length + queue->lane->n_waiting;
}

void xnnd_queue_add(struct xnnd_queue *queue, struct xnnd_job *job)
{
	if (!queue->backlog.length && (job->slot = xnnd_board_offer(&queue->daemon->board, queue->lane, job)))
		return;
	xnnd_line_add(&queue->backlog, job);
	refill(&queue->refill);
}

bool xnnd_queue_remove(struct xnnd_queue *queue, struct xnnd_job *job)
{
	if (!job->slot) {
		xnnd_line_remove(&queue->backlog, job);
		return true;
	}
	if (!xnnd_board_withdraw(queue->lane, job->slot, job))
		return false;
	refill(&queue->refill);
	return true;
}
