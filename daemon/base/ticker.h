/*
 * ticker.h: a periodic timer for busy times. A libuv timer gives each sleep of the loop a timeout, which the kernel
 * sets up and cancels for every request; this one is a descriptor, and costs nothing between its ticks. Thread: loop.
 */
#pragma once

#include <stdbool.h>
#include <uv.h>

struct xnnd_ticker {
	bool (*tick)(struct xnnd_ticker *ticker); /* false stops it */
	unsigned period_ms;			  /* under a second */

	/* private */
	int fd;
	bool running;
	uv_poll_t poll;
};

/* Set the first two fields first. Returns 0 or -errno. */
int xnnd_ticker_init(struct xnnd_ticker *ticker, uv_loop_t *loop);
/* A zeroed ticker may be finished too. */
void xnnd_ticker_fini(struct xnnd_ticker *ticker);
/* Does nothing if it runs already. */
void xnnd_ticker_start(struct xnnd_ticker *ticker);
