/* queue.h: one model's work that waits for a worker: a run queue, and a fair backlog behind it. Thread: loop. */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/workers/dispatcher.h"
#include "daemon/workers/fair-queue.h"

struct xnnd_worker;

struct xnnd_work {
	struct xnnd_fair_item item;
	uint64_t expected_ns;
	/* Thread: @worker. It must call xnnd_dispatcher_release(). */
	void (*run)(const struct xnnd_claim *claim, struct xnnd_worker *worker, uint64_t now_ns);

	/* private */
	struct xnnd_slot *slot; /* NULL while it is in the backlog */
};

struct xnnd_queue {
	struct xnnd_dispatcher *dispatcher;
	struct xnnd_inbox *inbox;
	struct xnnd_run_queue *run_queue;
	struct xnnd_fair_queue backlog; /* work for which the run queue has no room */
	struct xnnd_waiter refill;
};

/* Takes @run_queue. */
void xnnd_queue_init(struct xnnd_queue *queue, struct xnnd_dispatcher *dispatcher, struct xnnd_inbox *inbox,
		     struct xnnd_run_queue *run_queue);
/* A zeroed queue may be finished too. */
void xnnd_queue_fini(struct xnnd_queue *queue);
unsigned xnnd_queue_length(const struct xnnd_queue *queue);
void xnnd_queue_add(struct xnnd_queue *queue, struct xnnd_work *work);
/* False if a worker has @work. */
bool xnnd_queue_remove(struct xnnd_queue *queue, struct xnnd_work *work);
