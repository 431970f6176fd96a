/* listener.h: a listening socket. Thread: loop. */
#pragma once

#include <stdbool.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <uv.h>

#include "daemon/config/config.h"

/* Zero it, and set @accepted and @refused. It must outlive the loop. */
struct xnnd_listener {
	/* Takes @fd, which does not block, unless it fails. */
	int (*accepted)(struct xnnd_listener *listener, int fd, struct xnnd_error *err);
	/* Writes the reason to @fd, which is closed next. */
	void (*refused)(struct xnnd_listener *listener, int fd, const struct xnnd_error *err);

	/* private */
	bool open;
	int fd, spare_fd;
	struct sockaddr_un address; /* if we made it */
	struct stat identity;
	uv_poll_t poll;
	uv_timer_t pause;
};

/*
 * Listens at @path, with the config's mode and group. It takes over a stale socket, and returns -EADDRINUSE for a
 * live one, which it leaves alone.
 */
int xnnd_listener_open(struct xnnd_listener *listener, uv_loop_t *loop, const struct xnnd_config *config,
		       const char *path, struct xnnd_error *err);
/* Takes @fd, a socket of any family that is listening already, even on failure. */
int xnnd_listener_adopt(struct xnnd_listener *listener, uv_loop_t *loop, int fd, struct xnnd_error *err);
/* Removes the socket's file if it is still the one that we made. Does nothing unless the listener is open. */
void xnnd_listener_close(struct xnnd_listener *listener);
