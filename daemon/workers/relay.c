#include "daemon/workers/relay.h"

#include <signal.h>
#include <string.h>

#include "daemon/base/thread.h"

/* A client can move a sleeper to another futex, out of reach of our wake-ups. A signal always gets through. */
#define STOP_SIGNAL SIGURG

static void interrupt(int signal XNND_UNUSED)
{
}

static void *run(void *argument)
{
	struct xnnd_relay *relay = argument;
	_Atomic uint32_t *pushed = &relay->served->ring->shared->pushed;
	uint32_t seen = atomic_load(pushed);
	sigset_t stop;

	sigemptyset(&stop);
	sigaddset(&stop, STOP_SIGNAL);
	pthread_sigmask(SIG_UNBLOCK, &stop, NULL);
	for (unsigned n_idle_wakes = 0; !atomic_load(&relay->stopping);) {
		if (n_idle_wakes > XNND_MAX_IDLE_WAKES) {
			xnnd_served_ring_end(relay->served, -EPROTO);
			break;
		}
		if (n_idle_wakes == 0)
			xnnd_sleeper_wake(relay->served->set->sleeper);
		xnnd_futex_wait(pushed, seen, XNND_FOREVER);

		uint32_t now = atomic_load(pushed);

		n_idle_wakes = now == seen ? n_idle_wakes + 1 : 0;
		seen = now;
	}
	return NULL;
}

int xnnd_relay_start(struct xnnd_relay *relay, struct xnnd_served_ring *served, const struct xnnd_worker *worker,
		     struct xnnd_error *err)
{
	struct sched_param parameters;
	int policy;

	sigaction(STOP_SIGNAL, &(struct sigaction){ .sa_handler = interrupt }, NULL);
	relay->served = served;

	int failure = -xnnd_thread_start(&relay->thread, NULL, "xnnd-relay", run, relay);

	if (failure) {
		relay->served = NULL;
		return xnnd_error_set(err, -ENOSPC, "cannot start a thread for the stream: %s", strerror(failure));
	}
	if (pthread_getschedparam(worker->thread, &policy, &parameters) == 0)
		pthread_setschedparam(relay->thread, policy, &parameters);
	return 0;
}

void xnnd_relay_stop(struct xnnd_relay *relay)
{
	if (!relay->served)
		return;
	atomic_store(&relay->stopping, true);
	/* The signal is lost if it comes just before the sleep, so it is repeated. */
	for (unsigned pause_us = 50; pthread_tryjoin_np(relay->thread, NULL) == EBUSY; usleep(pause_us)) {
		pthread_kill(relay->thread, STOP_SIGNAL);
		pause_us = XNND_MIN(2 * pause_us, 10000);
	}
	relay->served = NULL;
}
