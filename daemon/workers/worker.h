/* workers.h: the threads that take jobs from the board and run them. */
#pragma once

#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "lib/base/macros.h"

enum {
	XNND_WORKER_AWAKE,
	XNND_WORKER_ASLEEP
};

/* Work that a worker does beside jobs. Both functions run on that worker, and must be RT-safe apart from sleeping. */
struct xnnd_guest {
	/* Called before each job and before sleeping. Does a bounded amount of work; true if there was any. */
	bool (*serve)(struct xnnd_guest *guest);
	/* Replaces the worker's sleep. Returns once *word is not @asleep or the guest has work, or for no reason. */
	void (*sleep)(struct xnnd_guest *guest, _Atomic uint32_t *word, uint32_t asleep);
};

struct xnnd_worker {
	alignas(XNND_CACHE_LINE) _Atomic uint32_t state; /* the futex word */
	_Atomic(struct xnnd_guest *) guest;
	_Atomic uint64_t turns; /* how often it has looked for work */
	_Atomic uint64_t busy_ns, requests;

	/* The loop's: what the watchdog saw last. */
	struct {
		uint64_t turns;
		unsigned n_idle_looks;
	} watch;

	struct xnnd_daemon *daemon;
	unsigned index;
	pthread_t thread;
};

/* Thread: loop. Starts daemon->n_workers threads. */
int xnnd_workers_start(struct xnnd_daemon *daemon);
/* Joins them. No job may be left. */
void xnnd_workers_stop(struct xnnd_daemon *daemon);

/* Borrows @guest until the workers have stopped. */
void xnnd_worker_set_guest(struct xnnd_worker *worker, struct xnnd_guest *guest);
/*
 * Ends the worker's sleep, and is true if there was one. A guest that looks for news again inside its sleep() cannot
 * miss what was published before this call. Any thread; RT-safe.
 */
bool xnnd_worker_wake(struct xnnd_worker *worker);
/* Thread: @worker. Sleeps until there may be work. */
void xnnd_worker_rest(struct xnnd_worker *worker);
