#include "daemon/workers/execution.h"

#include "lib/base/clock.h"

/* Work is short beside a run that takes this many times as long. */
#define SHORT_RATIO 4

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
		if (!xnnd_worker_run_once(execution->worker, &filter))
			return 0;
		execution->paused_ns += xnnd_clock_ns() - now_ns;
	}
}

void xnnd_execution_begin(struct xnnd_execution *execution, struct xnnd_worker *worker, uint64_t now_ns)
{
	execution->checkpoint.reached = on_checkpoint;
	execution->paused_ns = 0;
	execution->worker = worker;
	execution->outer = worker->execution;
	execution->began_ns = now_ns;
	worker->execution = execution;
}

void xnnd_execution_end(struct xnnd_execution *execution)
{
	execution->worker->execution = execution->outer;
}
