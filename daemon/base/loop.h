/* loop.h: the event loop, the phases of the daemon's life, and what holds the loop open. Thread: loop. */
#pragma once

#include "daemon/base/inbox.h"
#include "lib/base/error.h"

enum xnnd_phase {
	XNND_STARTING, /* listening, while the first config loads */
	XNND_READY,
	XNND_RELOADING,
	XNND_LEAVING,  /* told to stop: no longer ready, but it serves for `drain_ms` more */
	XNND_DRAINING, /* it takes nothing new, and stops when the last hold is released */
};

struct xnnd_loop {
	uv_loop_t uv;
	struct xnnd_inbox inbox; /* any thread */
	enum xnnd_phase phase;
	struct xnnd_dlist phase_changed; /* observers */
	uint64_t started_ns;
	unsigned n_holds;
};

int xnnd_loop_init(struct xnnd_loop *loop);
/* Closes every libuv handle that is still open. */
void xnnd_loop_fini(struct xnnd_loop *loop);
/* Returns once the loop is draining and nothing holds it. */
void xnnd_loop_run(struct xnnd_loop *loop);
void xnnd_loop_set_phase(struct xnnd_loop *loop, enum xnnd_phase phase);
/* A draining loop waits for whatever holds it: jobs, streams, tasks and connections do. */
void xnnd_loop_hold(struct xnnd_loop *loop);
void xnnd_loop_release(struct xnnd_loop *loop);
/* 0, or -ESHUTDOWN once it is draining. */
int xnnd_loop_check_open(const struct xnnd_loop *loop, struct xnnd_error *err);
