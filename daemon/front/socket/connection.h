/* connection.h: one client of the native socket. Thread: loop, unless it says otherwise. */
#pragma once

#include "daemon/front/endpoint.h"
#include "daemon/front/socket/server.h"
#include "proto/socket.h"

/* It is freed once it is closed and its last request has been answered. */
struct xnnd_connection {
	struct xnnd_endpoint endpoint;
	_Atomic bool has_writer; /* whoever sets it may write, and clears it between frames */
	_Atomic bool loop_waits; /* it has replies, which later ones from workers must not keep overtaking */

	struct xnnd_socket_server *server;
	struct xnnd_dlist link;
	bool closed;		   /* replies are dropped from now on */
	struct xnnd_dlist closing; /* waiters, told when it closes */
	struct xnnd_dlist requests, replies, streams;
	unsigned n_requests, n_replies, n_holds;
	struct xnnd_mapping *mapping; /* or NULL */
	bool awaits_mapping;

	/* private */
	struct xnnd_buffer *input; /* what has arrived of the next frames, or NULL */
	size_t n_received, n_to_skip;
	struct xnnd_fds fds;
	bool ended;   /* nothing more will be read */
	bool writing; /* the loop is the writer */
	bool impatient;
	struct xnnd_dlist changed_link;
	struct xnnd_waiter next_turn;		     /* while it lets the other connections go first */
	struct xnnd_memory_wait memory_wait;	     /* for the buffer of the frame that has begun */
	uint64_t reading_since_ms, writing_since_ms; /* of a frame that is part of the way; else 0 */
};

/* For the server's listener. */
int xnnd_connection_accept(struct xnnd_listener *listener, int fd, struct xnnd_error *err);
void xnnd_connection_refuse(struct xnnd_listener *listener, int fd, const struct xnnd_error *err);
/* Does what xnnd_connection_update() promised. A draining daemon closes each connection that has had its answers. */
void xnnd_connection_serve(struct xnnd_connection *connection);

/* Hangs up, tells those who wait for that, and cancels what can be cancelled. @reason is for the log, or NULL. */
void xnnd_connection_close(struct xnnd_connection *connection, const char *reason);
/* Takes @buffer and @fd (-1 for none), and sends the frame of @size bytes that starts the buffer. */
void xnnd_connection_send(struct xnnd_connection *connection, struct xnnd_buffer *buffer, size_t size, int fd);
/* Before the loop next sleeps, it will send what waits, read on, or free the connection. */
void xnnd_connection_update(struct xnnd_connection *connection);

/*
 * Thread: any, on behalf of an unanswered request. RT-safe. Sends what it can of a frame, if nobody else is writing,
 * and sets *n_sent. True if the frame went whole. Either way, the loop must then get the frame through
 * xnnd_connection_resume(), and be woken for that unless it went whole and the jobs' n_impatient is 0.
 */
bool xnnd_connection_send_now(struct xnnd_connection *connection, const void *frame, size_t size, size_t *n_sent);
/* Takes @buffer, and sends whatever xnnd_connection_send_now() left of it. */
void xnnd_connection_resume(struct xnnd_connection *connection, struct xnnd_buffer *buffer, size_t size, size_t n_sent);

/* Between connection.c and its two halves, connection-read.c and connection-write.c. */

/* True while the client has so much outstanding that we read no more, has used up its turn, or waits for memory. */
bool xnnd_connection_is_full(const struct xnnd_connection *connection);
void xnnd_connection_read(struct xnnd_connection *connection);
/* Hands over the whole frames that have arrived, until it is full. */
void xnnd_connection_dispatch(struct xnnd_connection *connection);
void xnnd_connection_write(struct xnnd_connection *connection);
void xnnd_connection_drop_replies(struct xnnd_connection *connection);
