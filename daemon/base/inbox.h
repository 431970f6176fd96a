/* inbox.h: how other threads hand things to the loop. */
#pragma once

#include <stdatomic.h>
#include <uv.h>

#include "daemon/base/list.h"

struct xnnd_letter {
	struct xnnd_letter *next;
	void (*open)(struct xnnd_letter *letter); /* Thread: loop */
};

struct xnnd_inbox {
	_Atomic(struct xnnd_letter *) newest;
	int fd;
	uv_poll_t poll;
	struct xnnd_chain rung; /* waiters, told after the next ring */
};

int xnnd_inbox_init(struct xnnd_inbox *inbox, uv_loop_t *loop);
void xnnd_inbox_fini(struct xnnd_inbox *inbox);
/* Gives @letter up. It is opened, in order, when the loop next looks. Any thread; RT-safe. */
void xnnd_inbox_post(struct xnnd_inbox *inbox, struct xnnd_letter *letter);
/* Makes the loop look. Any thread; RT-safe: one system call, which never blocks. */
void xnnd_inbox_ring(struct xnnd_inbox *inbox);
/* Opens all that has been posted. Thread: loop, straight from a libuv callback. */
void xnnd_inbox_drain(struct xnnd_inbox *inbox);
