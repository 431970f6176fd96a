/* From bytes to frames. Each frame ends up at the start of a buffer of its own, where its tensors are used in place. */
#include <poll.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/front/socket/request.h"
#include "daemon/serve/job-run.h"
#include "lib/base/clock.h"
#include "lib/base/text.h"

/* How long one connection may keep the loop from the others. */
#define READS_PER_TURN 4
#define TURN_NS 1000000
#define NS_PER_MS 1000000
#define CONNECTIONS_PER_SHARE 4 /* one connection stops being read at this fraction of its user's bytes */

bool xnnd_connection_is_full(const struct xnnd_connection *connection)
{
	const struct xnnd_peer *peer = &connection->endpoint.peer;
	const struct xnnd_limits *limits = peer->accounts->limits;
	unsigned n_outstanding = connection->n_requests + connection->n_replies;

	if (!xnnd_dlist_is_empty(&connection->next_turn.link) || n_outstanding >= limits->pipeline)
		return true;
	if (xnnd_memory_wait_is_active(&connection->memory_wait))
		return true;
	if (!n_outstanding) /* then no memory would come back by waiting, and the next frame is answered or refused */
		return false;
	return peer->queued_bytes > limits->queued_bytes_per_user / CONNECTIONS_PER_SHARE ||
	       peer->user->queued_bytes > limits->queued_bytes_per_user ||
	       xnnd_budget_room(peer->accounts->budget) == 0;
}

static void consume(struct xnnd_connection *connection, size_t size)
{
	connection->n_received -= size;
	memmove(connection->input->data, connection->input->data + size, connection->n_received);
}

/* The earlier requests still get their answers. */
static void end_malformed(struct xnnd_connection *connection, const struct xnnd_header *header, int code,
			  const struct xnnd_error *err)
{
	xnnd_log_limited(LOG_NOTICE, "dropped a client (process %d): %s", (int)connection->endpoint.peer.pid,
			 err->message);
	xnnd_reply_failure(connection, header, code, err);
	connection->ended = true;
}

/* Answers a frame that we have no room for, and lets the rest of it go by. */
static void skip(struct xnnd_connection *connection, const struct xnnd_header *header, int code,
		 const struct xnnd_error *err)
{
	xnnd_reply_failure(connection, header, code, err);
	xnnd_fds_take(&connection->fds, header->n_fds, NULL);
	connection->n_to_skip = header->size;
}

static int grow(struct xnnd_connection *connection, size_t size, struct xnnd_error *err)
{
	struct xnnd_buffer *larger;
	int r = xnnd_buffer_new(&connection->endpoint.peer, size, &larger, err);

	if (r < 0)
		return r;
	memcpy(larger->data, connection->input->data, connection->n_received);
	xnnd_buffer_free(connection->input);
	connection->input = larger;
	return 0;
}

static void on_memory(struct xnnd_waiter *waiter)
{
	xnnd_connection_update(XNND_CONTAINER(waiter, struct xnnd_connection, memory_wait.waiter));
}

/* While runs hold the memory, the rest of the frame waits in the socket, and that is no failure. */
static int make_room(struct xnnd_connection *connection, const struct xnnd_header *header, struct xnnd_error *err)
{
	struct xnnd_service *service = connection->endpoint.service;
	uint64_t patience_ms = service->accounts.limits->stall_ms, timeout_ms = header->time_ns / NS_PER_MS + 1;
	bool times_out = header->time_ns && timeout_ms <= patience_ms;
	int r = grow(connection, header->size, err);

	if (times_out)
		patience_ms = timeout_ms;
	if (r == -EAGAIN &&
	    xnnd_memory_wait_start(&connection->memory_wait, &service->jobs.memory_waits, patience_ms, on_memory))
		return 0;
	xnnd_memory_wait_end(&connection->memory_wait);
	return r == -EAGAIN && times_out ? xnnd_error_set(err, -ETIMEDOUT, XNND_TIMED_OUT_TEXT) : r;
}

/* Only small frames can have others behind them, so only those are ever copied. */
static int detach(struct xnnd_connection *connection, size_t size, struct xnnd_buffer **out, struct xnnd_error *err)
{
	if (size == connection->n_received) {
		*out = connection->input;
		connection->input = NULL;
		connection->n_received = 0;
		return 0;
	}

	int r = xnnd_buffer_new(&connection->endpoint.peer, size, out, err);

	if (r == 0) {
		memcpy((*out)->data, connection->input->data, size);
		consume(connection, size);
	}
	return r;
}

static int hand_over(struct xnnd_connection *connection, const struct xnnd_header *header, struct xnnd_error *err)
{
	struct xnnd_buffer *buffer;
	struct xnnd_frame frame;
	int r = detach(connection, header->size, &buffer, err);

	if (r < 0)
		return r;
	connection->reading_since_ms = 0;
	r = xnnd_frame_decode(buffer->data, header->size, &frame, err);
	if (r == 0) {
		xnnd_request_dispatch(connection, &frame, buffer);
	} else {
		xnnd_buffer_free(buffer);
		end_malformed(connection, header, r, err);
	}
	return 0;
}

/* False if it needs more bytes. */
static bool dispatch_one(struct xnnd_connection *connection)
{
	size_t limit = connection->endpoint.peer.accounts->limits->request_bytes;
	struct xnnd_header header;
	struct xnnd_error err;
	int r = xnnd_header_decode(connection->input->data, connection->n_received, &header, &err);

	if (r < 0) {
		if (r != -EAGAIN)
			end_malformed(connection, &header, r, &err);
		return false;
	}
	if (header.size > limit)
		r = xnnd_error_set(&err, -EMSGSIZE, "the request is %s, and the limit is %s (request_bytes)",
				   xnnd_size_text(header.size).text, xnnd_size_text(limit).text);
	else if (header.size <= connection->n_received)
		r = hand_over(connection, &header, &err);
	else if (header.size > connection->input->size)
		r = make_room(connection, &header, &err);
	else
		return false;
	if (r < 0)
		skip(connection, &header, r, &err);
	return true;
}

static void on_next_turn(struct xnnd_waiter *waiter)
{
	xnnd_connection_update(XNND_CONTAINER(waiter, struct xnnd_connection, next_turn));
}

/* Some requests are answered on the loop itself, and a long pipeline of those must not hold the others up. */
static void give_way(struct xnnd_connection *connection)
{
	struct xnnd_inbox *inbox = &connection->endpoint.service->loop->inbox;

	xnnd_waiters_add(&inbox->woken, &connection->next_turn, on_next_turn);
	xnnd_inbox_wake(inbox);
}

void xnnd_connection_dispatch(struct xnnd_connection *connection)
{
	uint64_t turn_end_ns = connection->n_received ? xnnd_clock_ns() + TURN_NS : 0;

	while (connection->n_received && !connection->ended) {
		if (connection->n_to_skip) {
			size_t size = XNND_MIN(connection->n_to_skip, connection->n_received);

			consume(connection, size);
			connection->n_to_skip -= size;
		} else if (xnnd_connection_is_full(connection) || !dispatch_one(connection)) {
			return;
		} else if (connection->n_received && !connection->ended && xnnd_clock_ns() > turn_end_ns) {
			give_way(connection);
			return;
		}
	}
}

/* A client that has only shut its writing side still wants its answers. */
static void end(struct xnnd_connection *connection)
{
	struct pollfd state = { .fd = connection->endpoint.fd };

	connection->ended = true;
	if (poll(&state, 1, 0) != 0)
		xnnd_connection_close(connection, NULL);
}

/* True if more of a frame is due. */
static bool receive(struct xnnd_connection *connection)
{
	if (!connection->input &&
	    xnnd_buffer_new(&connection->endpoint.peer, XNND_SMALL_BUFFER, &connection->input, NULL) < 0) {
		xnnd_connection_close(connection, "out of memory");
		return false;
	}

	struct xnnd_buffer *input = connection->input;
	ssize_t n = xnnd_socket_receive(connection->endpoint.fd, input->data + connection->n_received,
					input->size - connection->n_received, MSG_DONTWAIT, &connection->fds);

	if (n == 0)
		end(connection);
	else if (n < 0 && n != -EAGAIN)
		xnnd_connection_close(connection,
				      n == -EMFILE ? "there is no room for the descriptors that it sent" : NULL);
	if (n <= 0)
		return false;
	connection->n_received += (size_t)n;
	xnnd_connection_dispatch(connection);
	/* Their descriptors must come with a whole request, so that they cannot make us keep some. */
	if (connection->fds.count && !xnnd_peer_is_admin(&connection->endpoint.peer))
		xnnd_fds_close(&connection->fds);
	return connection->n_received || connection->n_to_skip;
}

void xnnd_connection_read(struct xnnd_connection *connection)
{
	for (int i = 0; i < READS_PER_TURN; i++) {
		/* Frames that arrived while it was full go first, which also leaves room to read into. */
		xnnd_connection_dispatch(connection);
		if (connection->ended || xnnd_connection_is_full(connection) || !receive(connection))
			return;
	}
}
