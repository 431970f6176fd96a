/* rings.h: the streams' rings that one thread serves, be it a worker or a real-time thread. */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/workers/dispatcher.h"
#include "proto/ring.h"

/* A client that wakes us this often in a row with nothing to do is not following the protocol. */
#define XNND_MAX_IDLE_WAKES 64

/* How the serving thread hears of a new block. */
enum xnnd_watch {
	XNND_WATCH_DIRECT, /* it sleeps on the ring itself */
	XNND_WATCH_RELAY,  /* another thread sleeps on the ring, and wakes it */
	XNND_WATCH_LOOP,   /* the loop fills the ring, wakes it, and gets the event `stepped` after each block */
};

/* Zero it, and fill the first group. */
struct xnnd_served_ring {
	struct xnnd_ring *ring;
	struct xnnd_ring_set *set;
	enum xnnd_watch watch;
	struct xnnd_work_kind kind;
	struct xnnd_trylock *lock; /* its workspace's, or NULL */
	uint64_t expected_ns;	   /* for a block. run() may correct it */
	/* Thread: the serving one. Computes the oldest waiting block. Returns 1, 0 if that has gone, or -EPROTO. */
	int (*run)(struct xnnd_served_ring *served);
	struct xnnd_event stepped;
	struct xnnd_event removed; /* the serving thread will not touch the ring again */

	_Atomic int end_code; /* 0, then the negative errno that ends it */

	/* serving thread */
	struct xnnd_served_ring *next;
	unsigned n_idle_wakes;
	bool running, holds_trylock;
};

/* Zero it, and set the first two. */
struct xnnd_ring_set {
	struct xnnd_sleeper *sleeper; /* the serving thread's */
	struct xnnd_inbox *inbox;
	_Atomic(struct xnnd_served_ring *) arrivals;
	unsigned n_direct;		/* loop thread */
	struct xnnd_served_ring *rings; /* serving thread */
};

/* Direct, unless the kernel is older than Linux 5.16 or the thread already sleeps on all that it can. Thread: loop. */
enum xnnd_watch xnnd_ring_set_choose_watch(const struct xnnd_ring_set *set);
/* Its set borrows @served until the event `removed`. Thread: loop. */
void xnnd_served_ring_add(struct xnnd_served_ring *served);
/* Ends the stream after the block in progress. The first @code counts. Any thread. */
void xnnd_served_ring_end(struct xnnd_served_ring *served, int code);
/* For the event `removed`. Thread: loop. */
void xnnd_served_ring_forget(struct xnnd_served_ring *served);

/*
 * Thread: the serving one. RT-safe. One block of each ring, so that none waits long; false if there were none.
 * With a @filter, it may be called from within a block.
 */
bool xnnd_ring_set_run(struct xnnd_ring_set *set, const struct xnnd_work_filter *filter);
/* Thread: the serving one, once it has said that it sleeps. Returns when it is woken or a ring has a block. */
void xnnd_ring_set_sleep(struct xnnd_ring_set *set);
