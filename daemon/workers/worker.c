#include "daemon/workers/worker.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/thread.h"
#include "daemon/daemon.h"
#include "lib/base/clock.h"
#include "lib/base/futex.h"

bool xnnd_worker_wake(struct xnnd_worker *worker)
{
	if (atomic_exchange(&worker->state, XNND_WORKER_AWAKE) != XNND_WORKER_ASLEEP)
		return false;
	xnnd_futex_wake(&worker->state);
	return true;
}

void xnnd_worker_set_guest(struct xnnd_worker *worker, struct xnnd_guest *guest)
{
	worker->guest = guest;
	xnnd_worker_wake(worker);
}

static bool serve_guest(struct xnnd_worker *worker)
{
	struct xnnd_guest *guest = worker->guest;

	if (!guest)
		return false;

	uint64_t began_ns = xnnd_clock_ns();
	bool did_any = guest->serve(guest);

	if (did_any)
		xnnd_count(&worker->busy_ns, xnnd_clock_ns() - began_ns);
	return did_any;
}

static bool serve_job(struct xnnd_worker *worker)
{
	struct xnnd_claim claim;

	if (!xnnd_board_take(&worker->daemon->board, worker->index, &claim))
		return false;
	if (claim.wants_refill)
		xnnd_inbox_ring(&worker->daemon->inbox);

	uint64_t began_ns = xnnd_clock_ns();

	xnnd_job_run(&claim, worker, began_ns);
	xnnd_count(&worker->busy_ns, xnnd_clock_ns() - began_ns);
	return true;
}

/* Whatever is published after the first line wakes us; whatever came before it, we see. */
void xnnd_worker_rest(struct xnnd_worker *worker)
{
	worker->state = XNND_WORKER_ASLEEP;

	struct xnnd_guest *guest = worker->guest;

	if (!worker->daemon->stopping && !xnnd_board_has_work(&worker->daemon->board, worker->index)) {
		if (guest)
			guest->sleep(guest, &worker->state, XNND_WORKER_ASLEEP);
		else
			xnnd_futex_wait(&worker->state, XNND_WORKER_ASLEEP, XNND_FOREVER);
	}
	worker->state = XNND_WORKER_AWAKE;
}

static void *work(void *data)
{
	struct xnnd_worker *worker = data;

	while (!worker->daemon->stopping) {
		bool served_guest = serve_guest(worker);

		xnnd_count(&worker->turns, 1);
		if (!serve_job(worker) && !served_guest)
			xnnd_worker_rest(worker);
	}
	return NULL;
}

int xnnd_workers_start(struct xnnd_daemon *daemon)
{
	size_t size = daemon->n_workers * sizeof(struct xnnd_worker);

	daemon->workers = aligned_alloc(alignof(struct xnnd_worker), size);
	if (!daemon->workers)
		return -ENOMEM;
	memset(daemon->workers, 0, size);
	daemon->board.workers = daemon->workers;
	daemon->board.n_workers = daemon->n_workers;
	for (unsigned i = 0; i < daemon->n_workers; i++) {
		struct xnnd_worker *worker = &daemon->workers[i];
		char name[24];

		worker->daemon = daemon;
		worker->index = i;
		snprintf(name, sizeof(name), "xnnd-work-%u", i);

		int r = xnnd_thread_start(&worker->thread, NULL, name, work, worker);

		if (r < 0) {
			daemon->n_workers = i;
			return r;
		}
	}
	return 0;
}

void xnnd_workers_stop(struct xnnd_daemon *daemon)
{
	daemon->stopping = true;
	for (unsigned i = 0; daemon->workers && i < daemon->n_workers; i++) {
		xnnd_worker_wake(&daemon->workers[i]);
		pthread_join(daemon->workers[i].thread, NULL);
	}
}
