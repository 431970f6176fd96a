/* queue.h: a version's jobs that wait for a worker. Thread: loop. */
#pragma once

#include "daemon/workers/dispatcher.h"
#include "daemon/workers/fair-queue.h"

struct xnnd_queue {
	struct xnnd_daemon *daemon;
	struct xnnd_lane *lane;
	struct xnnd_line backlog; /* jobs for which the lane has no room */
	struct xnnd_waiter refill;
};

void xnnd_queue_init(struct xnnd_queue *queue, struct xnnd_daemon *daemon, struct xnnd_lane *lane);
void xnnd_queue_fini(struct xnnd_queue *queue);
unsigned xnnd_queue_length(const struct xnnd_queue *queue);
void xnnd_queue_add(struct xnnd_queue *queue, struct xnnd_job *job);
/* False if a worker has the job. */
bool xnnd_queue_remove(struct xnnd_queue *queue, struct xnnd_job *job);
