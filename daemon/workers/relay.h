/* relay.h: a thread that sleeps on one ring for a host that cannot, and passes each wake-up on. */
#pragma once

#include "daemon/workers/rings.h"

/* Zeroed is not running. */
struct xnnd_relay {
	struct xnnd_tenant *tenant;
	pthread_t thread;
	_Atomic bool stopping;
};

/* Borrows @tenant, which has its host. The thread is scheduled as the host's is. Thread: loop. */
int xnnd_relay_start(struct xnnd_relay *relay, struct xnnd_tenant *tenant, struct xnnd_error *err);
/* Waits for the thread to end. */
void xnnd_relay_stop(struct xnnd_relay *relay);
