/* relay.h: a thread that sleeps on one ring for a worker that cannot, and passes each wake-up on. */
#pragma once

#include "daemon/workers/worker.h"
#include "lib/base/error.h"

/* Zeroed is not running. */
struct xnnd_relay {
	struct xnnd_served_ring *served;
	pthread_t thread;
	_Atomic bool stopping;
};

/* Borrows @served, a ring of @worker. The thread is scheduled as the worker is. Thread: loop. */
int xnnd_relay_start(struct xnnd_relay *relay, struct xnnd_served_ring *served, const struct xnnd_worker *worker,
		     struct xnnd_error *err);
/* Waits for the thread to end. */
void xnnd_relay_stop(struct xnnd_relay *relay);
