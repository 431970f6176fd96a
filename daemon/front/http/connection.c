#include "daemon/front/http/connection.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "daemon/base/log.h"
#include "daemon/front/endpoint.h"
#include "daemon/front/http/routes.h"

#define PARTS_PER_SEND 64
/* Time for a client that has just connected, or been answered, to send its request over a slow network. */
#define GRACE_MS 5000

enum phase {
	IDLE,
	READING,
	WAITING, /* for the memory for its body */
	HANDLING,
	WRITING,
	LINGERING, /* we have sent our last, and discard input: closing on unread bytes could destroy the reply */
	CLOSED,
};

struct connection {
	struct xnnd_endpoint endpoint;
	struct xnnd_http *http;
	struct xnnd_dlist link;
	enum phase phase;
	uint64_t since_ms;	   /* when the phase began */
	struct xnnd_buffer *ahead; /* what has been read of later requests, or NULL */
	size_t n_parsed;	   /* of that */
	bool has_unread;	   /* the socket became readable during this request's handling */
	size_t n_sent_early;	   /* of the reply's head */
	bool keep_alive, continued, broken, evicted;
	struct xnnd_http_exchange exchange;
};

static struct connection *connection_of(struct xnnd_endpoint *endpoint)
{
	return XNND_CONTAINER(endpoint, struct connection, endpoint);
}

static void enter(struct connection *connection, enum phase phase)
{
	connection->phase = phase;
	connection->since_ms = uv_now(&connection->endpoint.service->loop->uv);
}

static void on_closed(struct xnnd_endpoint *endpoint)
{
	struct connection *connection = connection_of(endpoint);

	xnnd_http_exchange_fini(&connection->exchange);
	xnnd_buffer_free(connection->ahead);
	if (!connection->evicted)
		xnnd_peer_fini(&endpoint->peer);
	free(connection);
}

/* The struct lasts until the loop's next turn. Not while a handler has the exchange. */
static void hang_up(struct connection *connection)
{
	enter(connection, CLOSED);
	xnnd_memory_wait_end(&connection->exchange.memory_wait);
	xnnd_dlist_remove(&connection->link);
	xnnd_endpoint_close(&connection->endpoint);
}

static int wanted_events(const struct connection *connection)
{
	if (connection->phase == WAITING)
		return 0;
	/* While handling, we stay subscribed until something comes, which saves two system calls on each request. */
	if (connection->phase == HANDLING)
		return connection->has_unread ? 0 : UV_READABLE;
	/* A request that was read ahead waits for the loop's next turn, behind the other clients. */
	return connection->phase == WRITING || connection->ahead ? UV_WRITABLE : UV_READABLE;
}

static void watch(struct connection *connection)
{
	struct xnnd_endpoint *endpoint = &connection->endpoint;
	const struct xnnd_config *config = endpoint->service->models->config;

	if (connection->phase == CLOSED)
		return;
	xnnd_endpoint_watch(endpoint, wanted_events(connection));
	if (connection->phase == HANDLING || connection->phase == WAITING)
		xnnd_endpoint_stop_timer(endpoint);
	else
		xnnd_endpoint_set_timer(endpoint, connection->since_ms,
					connection->phase == IDLE ? config->http.idle_ms : config->limits.stall_ms);
}

static void drop_ahead(struct connection *connection)
{
	xnnd_buffer_free(connection->ahead);
	connection->ahead = NULL;
	connection->n_parsed = 0;
}

static void end_exchange(struct connection *connection)
{
	bool expects_more = !connection->exchange.message.complete || connection->ahead || connection->has_unread;

	xnnd_http_exchange_fini(&connection->exchange);
	if (connection->keep_alive && connection->endpoint.service->loop->phase != XNND_DRAINING) {
		enter(connection, IDLE);
	} else if (expects_more && shutdown(connection->endpoint.fd, SHUT_WR) == 0) {
		drop_ahead(connection);
		enter(connection, LINGERING);
	} else {
		hang_up(connection);
	}
}

static void write_reply(struct connection *connection)
{
	struct xnnd_http_reply *reply = &connection->exchange.reply;
	struct msghdr header = { .msg_iov = reply->parts, .msg_iovlen = XNND_MIN(reply->n_parts, PARTS_PER_SEND) };
	ssize_t result = sendmsg(connection->endpoint.fd, &header, MSG_NOSIGNAL);
	size_t n_sent = result < 0 ? 0 : (size_t)result;

	if (result < 0 && errno != EAGAIN && errno != EINTR) {
		hang_up(connection);
		return;
	}
	for (; reply->n_parts && n_sent >= reply->parts->iov_len; reply->parts++, reply->n_parts--)
		n_sent -= reply->parts->iov_len;
	if (reply->n_parts)
		*reply->parts =
			(struct iovec){ (char *)reply->parts->iov_base + n_sent, reply->parts->iov_len - n_sent };
	else
		end_exchange(connection);
}

/* Once the daemon is leaving, each reply ends its connection, so that pools move on before the socket closes. */
static void on_answered(struct xnnd_http_exchange *exchange)
{
	struct connection *connection = XNND_CONTAINER(exchange, struct connection, exchange);
	struct xnnd_http_reply *reply = &exchange->reply;

	if (connection->broken) {
		hang_up(connection);
		return;
	}
	connection->http->n_replies[reply->status]++;
	connection->keep_alive &= exchange->message.complete && exchange->message.keep_alive &&
				  connection->endpoint.service->loop->phase < XNND_LEAVING;

	size_t head_size = xnnd_http_write_head(exchange->head, reply, connection->keep_alive, exchange->allow);

	reply->parts[0] =
		(struct iovec){ exchange->head + connection->n_sent_early, head_size - connection->n_sent_early };
	connection->n_sent_early = 0;
	if (exchange->message.method == HTTP_HEAD)
		reply->n_parts = 1;
	enter(connection, WRITING);
	write_reply(connection);
	watch(connection);
}

/* A client that gets no go-ahead sends its body after a while anyway, but half of one would garble the reply. */
static void invite_body(struct connection *connection)
{
	static const char line[] = "HTTP/1.1 100 Continue\r\n\r\n";
	const struct xnnd_http_message *message = &connection->exchange.message;
	const char *expect = xnnd_http_message_field(message, XNND_HTTP_EXPECT);

	if (connection->continued || !(message->length || message->chunked) || !expect ||
	    strcasecmp(expect, "100-continue") != 0)
		return;
	connection->continued = true;

	ssize_t n_sent = send(connection->endpoint.fd, line, strlen(line), MSG_NOSIGNAL);

	if (n_sent > 0 && (size_t)n_sent < strlen(line))
		hang_up(connection);
}

/* Keeps the bytes after a request for later. Without room for them, this request is the connection's last. */
static void keep_rest(struct connection *connection, const char *rest, size_t size)
{
	if (!size) {
		drop_ahead(connection);
	} else if (connection->ahead) {
		connection->n_parsed = connection->ahead->size - size;
	} else if (xnnd_buffer_new(&connection->endpoint.peer, size, &connection->ahead, NULL) == 0) {
		memcpy(connection->ahead->data, rest, size);
	} else {
		connection->keep_alive = false;
		connection->has_unread = true;
	}
}

static void on_memory(struct xnnd_waiter *waiter);

static void make_room_for_body(struct connection *connection)
{
	struct xnnd_http_exchange *exchange = &connection->exchange;
	struct xnnd_error err;
	int r = xnnd_http_exchange_reserve_body(exchange, &err);

	if (r == 0) {
		xnnd_http_message_resume(&exchange->message);
		enter(connection, READING);
		invite_body(connection);
	} else if (xnnd_http_exchange_wait(exchange, r, on_memory)) {
		enter(connection, WAITING);
	} else {
		xnnd_http_fail(exchange, xnnd_http_status(r), &err);
	}
}

static void on_memory(struct xnnd_waiter *waiter)
{
	struct connection *connection = XNND_CONTAINER(waiter, struct connection, exchange.memory_wait.waiter);

	make_room_for_body(connection);
	watch(connection);
}

static void parse(struct connection *connection, const char *data, size_t size)
{
	struct xnnd_http_exchange *exchange = &connection->exchange;
	struct xnnd_error err;
	size_t n_used;

	if (connection->phase == IDLE) {
		xnnd_http_exchange_init(exchange, connection->http, &connection->endpoint.peer, on_answered);
		connection->has_unread = connection->continued = false;
		enter(connection, READING);
	}

	int status = xnnd_http_message_feed(&exchange->message, data, size, &n_used, &err);

	if (status) {
		xnnd_http_fail(exchange, status, &err);
		return;
	}
	keep_rest(connection, data + n_used, size - n_used);
	if (exchange->message.complete) {
		enter(connection, HANDLING);
		xnnd_http_dispatch(exchange);
	} else if (exchange->message.paused && !connection->keep_alive) { /* the start of its body is lost */
		xnnd_http_fail(exchange, xnnd_http_status(xnnd_error_no_memory(&err)), &err);
	} else if (exchange->message.paused) {
		make_room_for_body(connection);
	} else {
		invite_body(connection);
	}
}

/* A request may have to pause after its head. What has been read beyond that must then fit a buffer that is never
 * refused. */
static size_t read_size(const struct connection *connection)
{
	bool may_pause = connection->endpoint.peer.accounts->budget->limit && !connection->exchange.body.capacity;

	return may_pause ? XNND_SMALL_BUFFER : XNND_HTTP_READ_BYTES;
}

static void read_on(struct connection *connection)
{
	struct xnnd_buffer *ahead = connection->ahead;
	char *input = connection->http->input;

	if (ahead) {
		parse(connection, (char *)ahead->data + connection->n_parsed, ahead->size - connection->n_parsed);
		return;
	}

	ssize_t size = recv(connection->endpoint.fd, input, read_size(connection), 0);

	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR))
		hang_up(connection);
	else if (size > 0 && connection->phase != LINGERING)
		parse(connection, input, (size_t)size);
}

/*
 * Over TCP, a client that has closed looks like one that has only shut its sending side and still waits. So we send
 * the letters with which every reply begins: the first answers them with a reset, and the second never notices.
 */
static void probe_if_ended(struct connection *connection)
{
	static const char start[] = "HTTP/";
	int fd = connection->endpoint.fd;
	char byte;

	if (recv(fd, &byte, 1, MSG_PEEK) != 0)
		return;

	ssize_t n_sent = send(fd, start, strlen(start), MSG_NOSIGNAL);

	connection->n_sent_early = n_sent > 0 ? (size_t)n_sent : 0;
}

static void on_ready(struct xnnd_endpoint *endpoint, int events XNND_UNUSED, bool broken)
{
	struct connection *connection = connection_of(endpoint);

	if (connection->phase == HANDLING) {
		if (!broken && !connection->has_unread)
			probe_if_ended(connection);
		connection->has_unread = true;
		connection->broken = broken;
		if (broken && connection->exchange.cancel)
			connection->exchange.cancel(&connection->exchange);
	} else if (broken) {
		hang_up(connection);
	} else if (connection->phase == WRITING) {
		write_reply(connection);
	} else if (connection->phase != WAITING) {
		read_on(connection);
	}
	watch(connection);
}

static void on_timeout(struct xnnd_endpoint *endpoint)
{
	struct connection *connection = connection_of(endpoint);
	struct xnnd_error err;

	if (connection->phase == READING) {
		xnnd_http_fail(&connection->exchange,
			       xnnd_error_set(&err, 408, "the request came too slowly (stall_ms)"), &err);
		return;
	}
	if (connection->phase == WRITING)
		xnnd_log_limited(LOG_NOTICE, "dropped an HTTP client: it does not read its reply (stall_ms)");
	hang_up(connection);
}

void xnnd_http_connection_refuse(struct xnnd_listener *listener, int fd, const struct xnnd_error *err)
{
	char head[XNND_HTTP_REPLY_HEAD], *text = xnnd_http_error_text(err);
	struct iovec parts[] = { { head, 0 }, { text, text ? strlen(text) : 0 } };
	struct xnnd_http_reply reply = { 503, XNND_HTTP_JSON, 0, parts, XNND_COUNT(parts) };

	XNND_CONTAINER(listener, struct xnnd_http, listener)->n_replies[reply.status]++;
	parts[0].iov_len = xnnd_http_write_head(head, &reply, false, NULL);
	sendmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = XNND_COUNT(parts) }, MSG_NOSIGNAL);
	free(text);
}

static bool has_input(const struct connection *connection)
{
	char byte;

	return recv(connection->endpoint.fd, &byte, 1, MSG_PEEK) > 0;
}

/*
 * Closes the connection that has been idle longest, of @user if that is not NULL. If just one is idle, it gets some
 * grace: otherwise, at a full daemon, each newcomer would push out the one before it.
 */
static bool evict_idle(struct xnnd_http *http, const struct xnnd_user *user)
{
	struct connection *oldest = NULL;
	unsigned n_idle = 0;

	XNND_DLIST_FOR_EACH(struct connection, connection, &http->connections, link) {
		if (connection->phase != IDLE || connection->ahead || (user && connection->endpoint.peer.user != user))
			continue;
		n_idle++;
		if ((!oldest || connection->since_ms < oldest->since_ms) && !has_input(connection))
			oldest = connection;
	}
	if (!oldest || (n_idle == 1 && uv_now(&http->service->loop->uv) - oldest->since_ms < GRACE_MS))
		return false;
	hang_up(oldest);
	/* Nothing is charged to an idle peer, so its place is free before its handles have closed. */
	xnnd_peer_fini(&oldest->endpoint.peer);
	oldest->evicted = true;
	return true;
}

int xnnd_http_connection_accept(struct xnnd_listener *listener, int fd, struct xnnd_error *err)
{
	static const struct xnnd_endpoint_ops ops = { on_ready, on_timeout, on_closed };
	struct xnnd_http *http = XNND_CONTAINER(listener, struct xnnd_http, listener);
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection)
		return xnnd_error_no_memory(err);

	int r = xnnd_endpoint_open(&connection->endpoint, &ops, http->service, fd, err);

	if (r == -EBUSY && evict_idle(http, xnnd_accounts_find_full_user(&http->service->accounts, fd)))
		r = xnnd_endpoint_open(&connection->endpoint, &ops, http->service, fd, err);
	if (r < 0) {
		free(connection);
		return r;
	}
	connection->http = http;
	connection->keep_alive = true;
	xnnd_dlist_append(&http->connections, &connection->link);
	enter(connection, IDLE);
	watch(connection);
	return 0;
}

void xnnd_http_connections_drain(struct xnnd_http *http)
{
	XNND_DLIST_FOR_EACH(struct connection, connection, &http->connections, link) {
		if (connection->phase == IDLE)
			read_on(connection); /* a request may have come since the loop last looked */
		if (connection->phase == IDLE)
			hang_up(connection);
		watch(connection);
	}
}
