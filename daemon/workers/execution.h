/*
 * execution.h: a job or a stream's block while it runs. At its checkpoints it shows the watchdog progress, ends if it
 * has been abandoned, and lets far shorter work go first. Thread: the worker. RT-safe.
 */
#pragma once

#include "daemon/workers/worker.h"
#include "lib/base/checkpoint.h"

/* Fill the first group, and give the engine its checkpoint. */
struct xnnd_execution {
	struct xnnd_work_kind kind;
	uint64_t expected_ns;
	const _Atomic int *stop_code; /* once that is not 0, the checkpoint returns it */
	/*
	 * It takes its workspace's mutex without holding the try-lock. Others may then wait for that mutex in the
	 * middle of their own runs, so it must never wait for a second one.
	 */
	bool lacks_trylock;

	struct xnnd_checkpoint checkpoint;
	uint64_t paused_ns; /* spent on other work */

	/* private */
	struct xnnd_worker *worker;
	struct xnnd_execution *outer; /* what it has interrupted, or NULL */
	uint64_t began_ns, yielded_ns;
	bool has_long_slice;
};

void xnnd_execution_begin(struct xnnd_execution *execution, struct xnnd_worker *worker, uint64_t now_ns);
void xnnd_execution_end(struct xnnd_execution *execution);

/* What to expect of the next run, after one that took @took_ns. One that was preempted counts only for half. */
static inline uint64_t xnnd_execution_expect(uint64_t expected_ns, uint64_t took_ns)
{
	return expected_ns / 2 + took_ns / 2;
}
