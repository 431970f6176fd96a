/* Replies. The loop and the workers take turns at the socket through `has_writer`, and neither ever waits for it. */
#include <stdlib.h>
#include <unistd.h>

#include "daemon/front/socket/connection.h"

struct reply {
	struct xnnd_dlist link;
	struct xnnd_buffer *buffer;
	size_t size, n_sent;
	int fd; /* to pass with it, or -1 */
};

static void release(struct xnnd_buffer *buffer, int fd)
{
	xnnd_buffer_free(buffer);
	if (fd >= 0)
		close(fd);
}

static void reply_free(struct xnnd_connection *connection, struct reply *reply)
{
	xnnd_dlist_remove(&reply->link);
	connection->n_replies--;
	/* A draining daemon allows one period for all replies, or a client that keeps asking could hold it for ever. */
	if (connection->endpoint.service->loop->phase != XNND_DRAINING)
		connection->writing_since_ms = 0;
	release(reply->buffer, reply->fd);
	free(reply);
}

void xnnd_connection_drop_replies(struct xnnd_connection *connection)
{
	XNND_DLIST_FOR_EACH(struct reply, reply, &connection->replies, link)
		reply_free(connection, reply);
}

static void add(struct xnnd_connection *connection, struct reply values)
{
	struct reply *reply = connection->closed ? NULL : malloc(sizeof(*reply));

	if (!reply) {
		release(values.buffer, values.fd);
		xnnd_connection_close(connection, "out of memory");
		return;
	}
	*reply = values;
	xnnd_dlist_insert_after(reply->n_sent ? &connection->replies : connection->replies.prev, &reply->link);
	connection->n_replies++;
	connection->loop_waits = true;
	xnnd_connection_update(connection);
}

void xnnd_connection_send(struct xnnd_connection *connection, struct xnnd_buffer *buffer, size_t size, int fd)
{
	add(connection, (struct reply){ .buffer = buffer, .size = size, .fd = fd });
}

bool xnnd_connection_send_now(struct xnnd_connection *connection, const void *frame, size_t size, size_t *n_sent)
{
	*n_sent = 0;
	if (connection->loop_waits || atomic_exchange(&connection->has_writer, true))
		return false;

	ssize_t n = xnnd_socket_send(connection->endpoint.fd, &(struct iovec){ (void *)frame, size }, 1, NULL, 0);

	*n_sent = n > 0 ? (size_t)n : 0;
	if (*n_sent == 0 || *n_sent == size) /* otherwise the loop inherits our turn */
		connection->has_writer = false;
	return *n_sent == size;
}

void xnnd_connection_resume(struct xnnd_connection *connection, struct xnnd_buffer *buffer, size_t size, size_t n_sent)
{
	if (n_sent == size) {
		xnnd_buffer_free(buffer);
		return;
	}
	connection->writing |= n_sent > 0;
	add(connection, (struct reply){ .buffer = buffer, .size = size, .n_sent = n_sent, .fd = -1 });
}

void xnnd_connection_write(struct xnnd_connection *connection)
{
	if (!connection->n_replies || connection->closed)
		return;
	if (!connection->writing && atomic_exchange(&connection->has_writer, true))
		return;
	connection->writing = true;
	XNND_DLIST_FOR_EACH(struct reply, reply, &connection->replies, link) {
		struct iovec rest = { reply->buffer->data + reply->n_sent, reply->size - reply->n_sent };
		ssize_t n = xnnd_socket_send(connection->endpoint.fd, &rest, 1, &reply->fd,
					     reply->fd >= 0 && !reply->n_sent);

		if (n < 0 && n != -EAGAIN)
			xnnd_connection_close(connection, NULL);
		if (n > 0)
			reply->n_sent += (size_t)n;
		if (reply->n_sent < reply->size)
			return;
		reply_free(connection, reply);
	}
	connection->writing = false;
	connection->loop_waits = false;
	connection->has_writer = false;
}
