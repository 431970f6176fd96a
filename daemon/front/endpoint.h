/* endpoint.h: our end of a client's socket, in any front end. Thread: loop. */
#pragma once

#include "daemon/serve/buffer.h"
#include "daemon/serve/service.h"

struct xnnd_endpoint;

struct xnnd_endpoint_ops {
	/* @events are UV_READABLE and UV_WRITABLE. Once @broken, nothing more is reported. */
	void (*ready)(struct xnnd_endpoint *endpoint, int events, bool broken);
	void (*expired)(struct xnnd_endpoint *endpoint);
	/* Frees whatever is still charged to the peer, calls xnnd_peer_fini(), and frees the endpoint. */
	void (*closed)(struct xnnd_endpoint *endpoint);
};

/* Zero it. It keeps a draining daemon from stopping until it is closed. */
struct xnnd_endpoint {
	struct xnnd_service *service;
	struct xnnd_peer peer;
	int fd;

	/* private */
	const struct xnnd_endpoint_ops *ops;
	int events;
	uv_poll_t poll;
	uv_timer_t timer;
};

/* Takes @fd, unless it fails as xnnd_peer_init() does. */
int xnnd_endpoint_open(struct xnnd_endpoint *endpoint, const struct xnnd_endpoint_ops *ops,
		       struct xnnd_service *service, int fd, struct xnnd_error *err);
/* With no @events, only a socket that is broken, or closed both ways, is reported. */
void xnnd_endpoint_watch(struct xnnd_endpoint *endpoint, int events);
/* Calls expired() @allowed_ms after the loop's time @since_ms, or sooner while the daemon drains. */
void xnnd_endpoint_set_timer(struct xnnd_endpoint *endpoint, uint64_t since_ms, uint64_t allowed_ms);
void xnnd_endpoint_stop_timer(struct xnnd_endpoint *endpoint);
/* Closes the descriptor now, and calls closed() on a later turn of the loop. */
void xnnd_endpoint_close(struct xnnd_endpoint *endpoint);
bool xnnd_endpoint_is_closed(const struct xnnd_endpoint *endpoint);
