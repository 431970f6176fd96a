#include "daemon/front/endpoint.h"

#include <unistd.h>

/* How long a draining daemon waits for a client. */
#define DRAIN_STALL_MS 2000

int xnnd_endpoint_open(struct xnnd_endpoint *endpoint, const struct xnnd_endpoint_ops *ops,
		       struct xnnd_service *service, int fd, struct xnnd_error *err)
{
	int r = xnnd_peer_init(&endpoint->peer, &service->accounts, fd, err);

	if (r < 0)
		return r;
	r = uv_poll_init_socket(&service->loop->uv, &endpoint->poll, fd);
	if (r < 0) {
		xnnd_peer_fini(&endpoint->peer);
		return xnnd_error_set(err, r, "%s", uv_strerror(r));
	}
	endpoint->service = service;
	endpoint->ops = ops;
	endpoint->fd = fd;
	uv_timer_init(&service->loop->uv, &endpoint->timer);
	xnnd_loop_hold(service->loop);
	return 0;
}

/* libuv reports any error on the socket as a negative status, and stops watching it. */
static void on_event(uv_poll_t *poll, int status, int events)
{
	struct xnnd_endpoint *endpoint = XNND_CONTAINER(poll, struct xnnd_endpoint, poll);
	/* A hang-up comes as whichever events were asked for, again and again. */
	bool broken = status < 0 || events == UV_PRIORITIZED;

	if (broken)
		uv_poll_stop(poll);
	endpoint->ops->ready(endpoint, events, broken);
}

void xnnd_endpoint_watch(struct xnnd_endpoint *endpoint, int events)
{
	/* libuv takes no events to mean no watch. None of our protocols has urgent data, so that stands in for them. */
	if (!events)
		events = UV_PRIORITIZED;
	if (events != endpoint->events)
		uv_poll_start(&endpoint->poll, events, on_event);
	endpoint->events = events;
}

static void on_timer(uv_timer_t *timer)
{
	struct xnnd_endpoint *endpoint = XNND_CONTAINER(timer, struct xnnd_endpoint, timer);

	endpoint->ops->expired(endpoint);
}

void xnnd_endpoint_set_timer(struct xnnd_endpoint *endpoint, uint64_t since_ms, uint64_t allowed_ms)
{
	struct xnnd_loop *loop = endpoint->service->loop;
	uint64_t spent_ms = uv_now(&loop->uv) - since_ms;

	if (loop->phase == XNND_DRAINING)
		allowed_ms = XNND_MIN(allowed_ms, DRAIN_STALL_MS);
	uv_timer_start(&endpoint->timer, on_timer, allowed_ms - XNND_MIN(spent_ms, allowed_ms), 0);
}

void xnnd_endpoint_stop_timer(struct xnnd_endpoint *endpoint)
{
	uv_timer_stop(&endpoint->timer);
}

static void on_timer_closed(uv_handle_t *handle)
{
	struct xnnd_endpoint *endpoint = XNND_CONTAINER(handle, struct xnnd_endpoint, timer);
	struct xnnd_loop *loop = endpoint->service->loop;

	endpoint->ops->closed(endpoint);
	xnnd_loop_release(loop);
}

static void on_poll_closed(uv_handle_t *handle)
{
	uv_close((uv_handle_t *)&XNND_CONTAINER(handle, struct xnnd_endpoint, poll)->timer, on_timer_closed);
}

void xnnd_endpoint_close(struct xnnd_endpoint *endpoint)
{
	uv_timer_stop(&endpoint->timer);
	uv_close((uv_handle_t *)&endpoint->poll, on_poll_closed);
	close(endpoint->fd);
}

bool xnnd_endpoint_is_closed(const struct xnnd_endpoint *endpoint)
{
	return uv_is_closing((const uv_handle_t *)&endpoint->poll);
}
