/*
 * dispatcher.h: where workers find work without a lock.
 *
 * Each model has a run queue of a few slots, which the loop fills. One compare-and-swap on a slot decides whether a
 * worker starts its work or the loop takes it back. Workers serve the queue that was served longest ago. They pass
 * over one whose try-lock is held: that mirrors the mutex of a shared workspace, so that no worker parks on the mutex.
 *
 * Run queues and try-locks are reused but never freed while workers run, so a worker may read any of them.
 */
#pragma once

#include "daemon/config/config.h"
#include "daemon/workers/filter.h"
#include "daemon/workers/sleeper.h"

#define XNND_RUN_QUEUE_SLOTS 16
#define XNND_MAX_RUN_QUEUES (4 * XNND_MAX_MODELS) /* old versions keep theirs until they are freed */

struct xnnd_work;

/* Whoever lets go of one calls xnnd_dispatcher_take() next, which wakes those who have passed over it. */
struct xnnd_trylock {
	_Atomic bool held;
	bool in_use; /* loop thread */
};

struct xnnd_slot {
	_Atomic uint64_t ticket; /* 0 if the slot is empty; never the same twice */
	_Atomic(struct xnnd_work *) work;
	_Atomic uint64_t expected_ns;
};

struct xnnd_run_queue {
	_Atomic unsigned n_waiting;
	_Atomic bool has_backlog;	   /* the loop has more, and wants to hear of free slots */
	_Atomic uint64_t last_served;	   /* the dispatcher's n_served at that time */
	_Atomic uint64_t blocked_since_ns; /* when a free worker first found the lock held, or 0 */
	/* These change only while the queue is empty. */
	_Atomic(struct xnnd_trylock *) lock;
	_Atomic(const void *) group; /* as in struct xnnd_work_kind */
	_Atomic unsigned first_worker, n_workers, n_slots;
	struct xnnd_slot slots[XNND_RUN_QUEUE_SLOTS];

	/* loop thread */
	unsigned index;
	bool in_use;
};

struct xnnd_dispatcher {
	struct xnnd_sleeper *workers[XNND_MAX_WORKERS];
	unsigned n_workers;
	_Atomic uint64_t n_served;
	_Atomic unsigned n_queues;
	struct xnnd_run_queue *queues[XNND_MAX_RUN_QUEUES];
	/* A bit for each queue that may have work, so that idle models cost nothing. Only the loop writes it. */
	_Atomic uint64_t active[XNND_MAX_RUN_QUEUES / 64];
	struct xnnd_trylock locks[XNND_MAX_RUN_QUEUES];
	uint64_t last_ticket; /* loop thread */
};

/* What a worker got. */
struct xnnd_claim {
	struct xnnd_work *work;
	struct xnnd_run_queue *queue;
	struct xnnd_trylock *lock; /* held by this worker, or NULL */
	uint64_t blocked_since_ns; /* or 0 */
	bool wants_refill;
};

/* Thread: loop. NULL if there are none left. */
struct xnnd_trylock *xnnd_dispatcher_add_lock(struct xnnd_dispatcher *dispatcher);
/* Workers @first_worker and the next @n_workers - 1, wrapping round, may serve it. @lock may be NULL. */
struct xnnd_run_queue *xnnd_dispatcher_add_queue(struct xnnd_dispatcher *dispatcher, struct xnnd_trylock *lock,
						 unsigned first_worker, unsigned n_workers);
void xnnd_dispatcher_fini(struct xnnd_dispatcher *dispatcher);

/* Thread: loop. Puts @work in a slot and wakes a worker; NULL if the queue is full. */
struct xnnd_slot *xnnd_dispatcher_offer(struct xnnd_dispatcher *dispatcher, struct xnnd_run_queue *queue,
					struct xnnd_work *work, uint64_t expected_ns);
/* Thread: loop. False if a worker has taken @work. */
bool xnnd_dispatcher_withdraw(struct xnnd_run_queue *queue, struct xnnd_slot *slot, const struct xnnd_work *work);

/* Thread: that worker. RT-safe. False if there is nothing that it can run now and that @filter allows. */
bool xnnd_dispatcher_take(struct xnnd_dispatcher *dispatcher, unsigned worker, const struct xnnd_work_filter *filter,
			  struct xnnd_claim *claim);
/* Lets go of the claim's lock. */
void xnnd_dispatcher_release(const struct xnnd_claim *claim);
/* The last look of a worker that has said that it sleeps. */
bool xnnd_dispatcher_has_work(struct xnnd_dispatcher *dispatcher, unsigned worker);
