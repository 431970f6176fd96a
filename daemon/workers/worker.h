/* worker.h: the threads that compute. They run queued work and serve rings, and look into neither. */
#pragma once

#include <pthread.h>
#include <stdalign.h>

#include "daemon/workers/queue.h"
#include "daemon/workers/rings.h"

struct xnnd_worker {
	/* any thread */
	alignas(XNND_CACHE_LINE) struct xnnd_sleeper sleeper;
	_Atomic bool stopping;
	_Atomic uint64_t progress; /* it rises for as long as the thread is not stuck */
	_Atomic uint64_t busy_ns, requests;
	struct xnnd_ring_set rings;

	/* Fixed once it runs. */
	struct xnnd_dispatcher *dispatcher; /* NULL for a thread that only serves rings */
	unsigned index;
	uint64_t spin_ns; /* how long it polls for more work before it sleeps */
	pthread_t thread;
	char name[16];

	struct xnnd_execution *execution; /* the thread's own: its innermost, or NULL */

	/* loop thread */
	unsigned n_streams; /* counted from when their instances are ordered */
	struct {
		uint64_t progress;
		unsigned n_stalled_checks;
	} watchdog;
};

/* Zero it. */
struct xnnd_workers {
	struct xnnd_dispatcher dispatcher;
	struct xnnd_worker *all;
	unsigned count;
};

/* Thread: loop. After a failure, too, they need xnnd_workers_stop(). */
int xnnd_workers_start(struct xnnd_workers *workers, unsigned count, struct xnnd_inbox *inbox);
/* Joins and frees them. No work and no ring may be left. */
void xnnd_workers_stop(struct xnnd_workers *workers);

/* Thread: @worker. RT-safe. A block of each ring, and one piece of queued work; false if @filter allowed none. */
bool xnnd_worker_run_once(struct xnnd_worker *worker, const struct xnnd_work_filter *filter);
/*
 * Thread: @worker, before it hands over a result. RT-safe. The client's next request may come before the worker is
 * back, and is then left for it instead of waking another.
 */
void xnnd_worker_offer_itself(struct xnnd_worker *worker);

/* For threads of other kinds. */
void xnnd_worker_init(struct xnnd_worker *worker, struct xnnd_inbox *inbox);
/* The thread's whole life. */
void xnnd_worker_run(struct xnnd_worker *worker);
/* Thread: @worker. Sleeps until there may be work. */
void xnnd_worker_sleep(struct xnnd_worker *worker);
/* Waits for the thread to end. */
void xnnd_worker_stop(struct xnnd_worker *worker);
