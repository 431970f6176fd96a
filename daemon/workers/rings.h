/* host.h: the streams that one thread serves, be it a worker or a real-time thread. */
#pragma once

#include "daemon/base/inbox.h"
#include "daemon/serve/runner.h"
#include "daemon/workers/worker.h"

/* A client that wakes us this often in a row with nothing to do is not following the protocol. */
#define XNND_MAX_IDLE_WAKES 64

/* How the serving thread hears of a new block. */
enum xnnd_watch {
	XNND_WATCH_DIRECT, /* it sleeps on the ring itself */
	XNND_WATCH_RELAY,  /* another thread sleeps on the ring, and wakes it */
	XNND_WATCH_LOOP,   /* the loop fills the ring, wakes it, and gets the letter `stepped` after each block */
};

/* A stream's place at a host. */
struct xnnd_tenant {
	struct xnnd_runner runner;
	struct xnnd_host *host;
	enum xnnd_watch watch;
	struct xnnd_letter stepped;
	struct xnnd_letter left; /* the serving thread will not touch the tenant again */
	_Atomic int evicted;	 /* 0, then the negative errno that ends it */

	/* serving thread */
	struct xnnd_tenant *next;
	unsigned n_idle_wakes;
};

struct xnnd_host {
	struct xnnd_guest guest;
	struct xnnd_worker *worker;
	struct xnnd_inbox *inbox;
	_Atomic(struct xnnd_tenant *) arrivals;

	/* loop thread */
	unsigned n_tenants; /* its owner counts them, from when their instances are ordered */
	unsigned n_direct;

	/* serving thread */
	struct xnnd_tenant *tenants;
};

/* @worker's thread must then call the guest's functions, as daemon/workers/worker.h describes. */
void xnnd_host_init(struct xnnd_host *host, struct xnnd_worker *worker, struct xnnd_inbox *inbox);
/* Direct, unless the kernel is older than Linux 5.16 or the host already sleeps on all that it can. Thread: loop. */
enum xnnd_watch xnnd_host_choose_watch(const struct xnnd_host *host);
/* Borrows @tenant, whose host, watch and letters are set, until its letter `left`. Thread: loop. */
void xnnd_host_admit(struct xnnd_tenant *tenant);
/* Ends the stream after the block in progress. The first reason counts. Any thread. */
void xnnd_host_evict(struct xnnd_tenant *tenant, int reason);
/* For the letter `left`. Thread: loop. */
void xnnd_host_forget(struct xnnd_tenant *tenant);
