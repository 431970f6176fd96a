/* A connection's life. Writing and freeing wait until the loop is about to sleep, so no handler sees them happen. */
#include "daemon/front/socket/connection.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/front/socket/request.h"

void xnnd_connection_refuse(struct xnnd_listener *listener XNND_UNUSED, int fd, const struct xnnd_error *err)
{
	uint8_t frame[XNND_REPLY_SIZE(sizeof(err->message))];
	size_t size =
		xnnd_reply_write(&(struct xnnd_header){ 0 }, XNND_STATUS_LIMIT, err->message, frame, sizeof(frame));

	xnnd_socket_send(fd, &(struct iovec){ frame, size }, 1, NULL, 0);
}

void xnnd_connection_update(struct xnnd_connection *connection)
{
	if (xnnd_dlist_is_empty(&connection->changed_link))
		xnnd_dlist_append(&connection->server->changed, &connection->changed_link);
}

void xnnd_connection_close(struct xnnd_connection *connection, const char *reason)
{
	struct xnnd_dlist unseen;

	if (connection->closed)
		return;
	if (reason)
		xnnd_log_limited(LOG_NOTICE, "dropped a client (process %d): %s", (int)connection->endpoint.peer.pid,
				 reason);
	connection->closed = connection->ended = true;
	/*
	 * While workers may still write, the descriptor stays ours. Otherwise it is only closed, so that a client whose
	 * request we never read gets ECONNRESET, and knows that it may send it again.
	 */
	if (connection->n_requests)
		shutdown(connection->endpoint.fd, SHUT_RDWR);
	xnnd_dlist_remove(&connection->next_turn.link);
	xnnd_memory_wait_end(&connection->memory_wait);
	xnnd_mapping_revoke(connection->mapping);
	xnnd_waiters_notify(&connection->closing);
	xnnd_dlist_move(&unseen, &connection->requests);
	while (!xnnd_dlist_is_empty(&unseen)) {
		struct xnnd_request *request = XNND_CONTAINER(xnnd_dlist_pop(&unseen), struct xnnd_request, link);

		if (request->cancel)
			request->cancel(request);
	}
	xnnd_connection_update(connection);
}

static struct xnnd_connection *connection_of(struct xnnd_endpoint *endpoint)
{
	return XNND_CONTAINER(endpoint, struct xnnd_connection, endpoint);
}

static void on_ready(struct xnnd_endpoint *endpoint, int events, bool broken)
{
	struct xnnd_connection *connection = connection_of(endpoint);

	if (broken)
		xnnd_connection_close(connection, NULL);
	else if (events & UV_READABLE)
		xnnd_connection_read(connection);
	xnnd_connection_update(connection);
}

static void on_stall(struct xnnd_endpoint *endpoint)
{
	struct xnnd_connection *connection = connection_of(endpoint);

	xnnd_connection_close(connection, connection->writing_since_ms ? "it does not read its replies (stall_ms)"
								       : "a request came too slowly (stall_ms)");
}

static void on_closed(struct xnnd_endpoint *endpoint)
{
	xnnd_dlist_remove(&connection_of(endpoint)->changed_link);
	xnnd_peer_fini(&endpoint->peer);
	free(connection_of(endpoint));
}

int xnnd_connection_accept(struct xnnd_listener *listener, int fd, struct xnnd_error *err)
{
	static const struct xnnd_endpoint_ops ops = { on_ready, on_stall, on_closed };
	struct xnnd_socket_server *server = XNND_CONTAINER(listener, struct xnnd_socket_server, listener);
	struct xnnd_connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return xnnd_error_no_memory(err);

	int r = xnnd_endpoint_open(&connection->endpoint, &ops, server->service, fd, err);

	if (r < 0) {
		free(connection);
		return r;
	}
	xnnd_dlist_init(&connection->closing);
	xnnd_dlist_init(&connection->requests);
	xnnd_dlist_init(&connection->replies);
	xnnd_dlist_init(&connection->streams);
	connection->server = server;
	xnnd_dlist_append(&server->connections, &connection->link);
	xnnd_connection_update(connection);
	return 0;
}

/* When the present wait began, which *since_ms remembers between calls; UINT64_MAX if nothing @waits. */
static uint64_t waiting_since(uint64_t *since_ms, bool waits, uint64_t now_ms)
{
	if (!waits) {
		*since_ms = 0;
		return UINT64_MAX;
	}
	if (!*since_ms)
		*since_ms = now_ms;
	return *since_ms;
}

static void watch_stalls(struct xnnd_connection *connection, bool reading, bool writing)
{
	struct xnnd_service *service = connection->endpoint.service;
	uint64_t read_ms = waiting_since(&connection->reading_since_ms, reading, uv_now(&service->loop->uv));
	uint64_t write_ms = waiting_since(&connection->writing_since_ms, writing, uv_now(&service->loop->uv));

	if (reading || writing)
		xnnd_endpoint_set_timer(&connection->endpoint, XNND_MIN(read_ms, write_ms),
					service->accounts.limits->stall_ms);
	else
		xnnd_endpoint_stop_timer(&connection->endpoint);
}

static void watch(struct xnnd_connection *connection)
{
	struct xnnd_service *service = connection->endpoint.service;
	bool reads = !connection->ended && !xnnd_connection_is_full(connection);
	bool writes = connection->writing && connection->n_replies;
	/* It cannot go on until a worker is done with one of its requests. */
	bool impatient = connection->n_requests && (!reads || (connection->n_replies && !writes));

	xnnd_endpoint_watch(&connection->endpoint, (reads ? UV_READABLE : 0) | (writes ? UV_WRITABLE : 0));
	if (impatient && !connection->impatient) {
		service->jobs.n_impatient++;
		xnnd_inbox_wake(&service->loop->inbox);
	} else if (connection->impatient && !impatient) {
		service->jobs.n_impatient--;
	}
	connection->impatient = impatient;
	watch_stalls(connection, reads && (connection->n_received || connection->n_to_skip), writes);
}

void xnnd_connection_serve(struct xnnd_connection *connection)
{
	if (xnnd_endpoint_is_closed(&connection->endpoint))
		return;
	xnnd_connection_write(connection);
	xnnd_connection_dispatch(connection);
	if (!connection->n_requests && !connection->n_replies &&
	    (connection->ended || connection->endpoint.service->loop->phase == XNND_DRAINING))
		xnnd_connection_close(connection, NULL);
	if (connection->closed)
		xnnd_connection_drop_replies(connection);
	if (connection->ended || !connection->n_received) {
		xnnd_buffer_free(connection->input);
		connection->input = NULL;
		connection->n_received = 0;
		xnnd_fds_close(&connection->fds);
	}
	watch(connection);
	if (connection->closed && !connection->n_requests) {
		xnnd_dlist_remove(&connection->link);
		xnnd_endpoint_close(&connection->endpoint);
	}
}
