#include "daemon/workers/worker.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/thread.h"
#include "lib/base/clock.h"

static void add(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static bool run_queued(struct xnnd_worker *worker, const struct xnnd_work_filter *filter)
{
	struct xnnd_claim claim;

	if (!worker->dispatcher || !xnnd_dispatcher_take(worker->dispatcher, worker->index, filter, &claim))
		return false;
	if (claim.wants_refill)
		xnnd_inbox_wake(worker->rings.inbox);
	claim.work->run(&claim, worker, xnnd_clock_ns());
	return true;
}

bool xnnd_worker_run_once(struct xnnd_worker *worker, const struct xnnd_work_filter *filter)
{
	if (worker->sleeper.state == XNND_FINISHING)
		worker->sleeper.state = XNND_AWAKE;

	bool ran_blocks = xnnd_ring_set_run(&worker->rings, filter);
	bool ran_queued = run_queued(worker, filter);

	return ran_blocks || ran_queued;
}

void xnnd_worker_offer_itself(struct xnnd_worker *worker)
{
	/* Otherwise it has something else to do first. */
	if (!worker->execution && !worker->rings.rings)
		worker->sleeper.state = XNND_FINISHING;
}

void xnnd_worker_sleep(struct xnnd_worker *worker)
{
	worker->sleeper.state = XNND_ASLEEP;

	bool has_work = worker->dispatcher && xnnd_dispatcher_has_work(worker->dispatcher, worker->index);

	if (!has_work && !worker->stopping)
		xnnd_ring_set_sleep(&worker->rings);
	worker->sleeper.state = XNND_AWAKE;
}

void xnnd_worker_run(struct xnnd_worker *worker)
{
	uint64_t spin_until_ns = 0;

	while (!worker->stopping) {
		uint64_t began_ns = xnnd_clock_ns();
		bool ran_any = xnnd_worker_run_once(worker, NULL);

		add(&worker->progress, 1);
		if (ran_any) {
			uint64_t ended_ns = xnnd_clock_ns();

			add(&worker->busy_ns, ended_ns - began_ns);
			/* Only finished work earns more spinning, so no client can prolong it for free. */
			spin_until_ns = ended_ns + worker->spin_ns;
		} else if (began_ns < spin_until_ns) {
			xnnd_spin_pause();
		} else {
			xnnd_worker_sleep(worker);
		}
	}
}

void xnnd_worker_init(struct xnnd_worker *worker, struct xnnd_inbox *inbox)
{
	*worker = (struct xnnd_worker){ .rings = { .sleeper = &worker->sleeper, .inbox = inbox } };
}

void xnnd_worker_stop(struct xnnd_worker *worker)
{
	worker->stopping = true;
	xnnd_sleeper_wake(&worker->sleeper);
	pthread_join(worker->thread, NULL);
}

static void *run_thread(void *worker)
{
	xnnd_worker_run(worker);
	return NULL;
}

int xnnd_workers_start(struct xnnd_workers *workers, unsigned count, struct xnnd_inbox *inbox)
{
	workers->all = aligned_alloc(alignof(struct xnnd_worker), count * sizeof(*workers->all));
	if (!workers->all)
		return -ENOMEM;
	workers->dispatcher.n_workers = count;
	for (; workers->count < count; workers->count++) {
		struct xnnd_worker *worker = &workers->all[workers->count];

		xnnd_worker_init(worker, inbox);
		worker->dispatcher = &workers->dispatcher;
		worker->index = workers->count;
		snprintf(worker->name, sizeof(worker->name), "xnnd-work-%u", worker->index % XNND_MAX_WORKERS);
		workers->dispatcher.workers[worker->index] = &worker->sleeper;

		int r = xnnd_thread_start(&worker->thread, NULL, worker->name, run_thread, worker);

		if (r < 0)
			return r;
	}
	return 0;
}

void xnnd_workers_stop(struct xnnd_workers *workers)
{
	for (unsigned i = 0; i < workers->count; i++)
		xnnd_worker_stop(&workers->all[i]);
	xnnd_dispatcher_fini(&workers->dispatcher);
	free(workers->all);
}
