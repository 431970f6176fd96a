#include "daemon/workers/execution.h"

#include <sched.h>

#include "daemon/base/thread.h"
#include "lib/base/clock.h"

/* Work is short beside a run that takes this many times as long. */
#define SHORT_RATIO 4
/*
 * A short request passes through the loop and its client, and the kernel may keep either waiting for the rest of a
 * worker's slice. So a run that has lasted this long takes a slice above the default, which is at most 3 ms. A much
 * longer one would hold up the other workers on its core.
 */
#define LONG_SLICE_NS 4000000
/* A yield can forfeit a whole slice to another busy process, so this bounds the loss at a quarter. */
#define YIELD_PERIOD_NS (UINT64_C(4) * LONG_SLICE_NS)

#ifdef XNND_TSAN
/*
 * Interruptions take workspaces' mutexes in any order. ThreadSanitizer cannot see that their try-locks, which are taken
 * first and never waited for, rule out a deadlock. NOLINTBEGIN(bugprone-reserved-identifier)
 */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
	return "deadlock:xnnd_workspace_acquire\n";
}
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

/* What may interrupt @execution now. */
static struct xnnd_work_filter make_filter(const struct xnnd_execution *execution, uint64_t now_ns)
{
	uint64_t own_ns = now_ns - execution->began_ns - execution->paused_ns;
	struct xnnd_work_filter filter = { .max_ns = XNND_MAX(execution->expected_ns, own_ns) / SHORT_RATIO };

	/*
	 * The long run keeps half of the worker's time, so it ends whatever else comes. It may fall behind that by half
	 * its length, so that one pause near its start does not shut out all that follow.
	 */
	if (execution->paused_ns > own_ns + execution->expected_ns / 2)
		return (struct xnnd_work_filter){ 0 };
	for (; execution; execution = execution->outer) {
		if (filter.n_running == XNND_MAX_NESTING)
			return (struct xnnd_work_filter){ 0 };
		filter.running_groups[filter.n_running++] = execution->kind.group;
		filter.forbids_locks |= execution->lacks_trylock;
	}
	return filter;
}

/* The kernel expects a thread that has replied to sleep, and so may have woken the client on this core. */
static void let_client_run(struct xnnd_execution *execution, uint64_t now_ns)
{
	if (now_ns - execution->yielded_ns < YIELD_PERIOD_NS)
		return;
	execution->yielded_ns = now_ns;
	sched_yield();
}

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	struct xnnd_execution *execution = XNND_CONTAINER(checkpoint, struct xnnd_execution, checkpoint);

	atomic_fetch_add_explicit(&execution->worker->progress, 1, memory_order_relaxed);
	for (;;) {
		int stop_code = atomic_load_explicit(execution->stop_code, memory_order_relaxed);
		uint64_t now_ns = xnnd_clock_ns();
		struct xnnd_work_filter filter = make_filter(execution, now_ns);

		if (stop_code)
			return stop_code;
		if (!execution->outer && !execution->has_long_slice && now_ns - execution->began_ns > LONG_SLICE_NS) {
			execution->has_long_slice = true;
			xnnd_thread_set_slice(LONG_SLICE_NS);
		}
		if (!xnnd_worker_run_once(execution->worker, &filter))
			return 0;
		let_client_run(execution, now_ns);
		execution->paused_ns += xnnd_clock_ns() - now_ns;
	}
}

void xnnd_execution_begin(struct xnnd_execution *execution, struct xnnd_worker *worker, uint64_t now_ns)
{
	execution->checkpoint.reached = on_checkpoint;
	execution->paused_ns = 0;
	execution->has_long_slice = false;
	execution->yielded_ns = 0;
	execution->worker = worker;
	execution->outer = worker->execution;
	execution->began_ns = now_ns;
	worker->execution = execution;
}

void xnnd_execution_end(struct xnnd_execution *execution)
{
	if (execution->has_long_slice)
		xnnd_thread_set_slice(0);
	execution->worker->execution = execution->outer;
}
