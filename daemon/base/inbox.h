/* inbox.h: how other threads hand events to the loop. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "daemon/base/list.h"

struct xnnd_event {
	struct xnnd_event *next;
	void (*handle)(struct xnnd_event *event); /* Thread: loop */
};

struct xnnd_inbox {
	_Atomic(struct xnnd_event *) newest;
	int fd;
	uv_poll_t poll;
	struct xnnd_dlist woken; /* waiters, told after the next xnnd_inbox_wake() */
};

int xnnd_inbox_init(struct xnnd_inbox *inbox, uv_loop_t *loop);
void xnnd_inbox_fini(struct xnnd_inbox *inbox);
/* Gives @event up. It is handled, in order, when the loop next drains the inbox. Any thread; RT-safe. */
void xnnd_inbox_post(struct xnnd_inbox *inbox, struct xnnd_event *event);
/* Makes the loop drain the inbox. Any thread; RT-safe: one system call, which never blocks. */
void xnnd_inbox_wake(struct xnnd_inbox *inbox);
/* Handles all that has been posted. Thread: loop, straight from a libuv callback. */
void xnnd_inbox_drain(struct xnnd_inbox *inbox);
