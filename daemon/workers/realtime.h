/* realtime.h: the thread that a real-time model's streams have to themselves. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/workers/worker.h"
#include "lib/runtime/pages.h"

/* Zeroed is not running. */
struct xnnd_realtime {
	struct xnnd_worker worker;
	const struct xnnd_realtime_config *config;
	int priority_error;	  /* an errno, or 0 */
	_Atomic int memory_error; /* likewise */
	struct xnnd_pages pages;  /* locked while the thread runs: its stack, and the program */
};

/* -EINVAL if @config names a CPU that we cannot run on. Slow. */
int xnnd_realtime_check(const struct xnnd_realtime_config *config, struct xnnd_error *err);
/* Locks what the thread will touch for a stream. A refusal is only noted. Slow. Any thread. */
void xnnd_realtime_lock(struct xnnd_realtime *realtime, struct xnnd_pages *pages);

/* Borrows the config. Does nothing if it runs already. Thread: loop, since a thread inherits its maker's priority. */
int xnnd_realtime_start(struct xnnd_realtime *realtime, const struct xnnd_model_config *model, struct xnnd_inbox *inbox,
			struct xnnd_error *err);
/* Waits for the thread to end. It must have no streams. */
void xnnd_realtime_stop(struct xnnd_realtime *realtime);
/* False if nothing was denied. Otherwise @advice says what was, and how to grant it. */
bool xnnd_realtime_advise(const struct xnnd_realtime *realtime, struct xnnd_error *advice);
