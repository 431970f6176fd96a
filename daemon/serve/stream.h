/* stream.h: a client's stream, from its opening to its one teardown. Thread: loop. */
#pragma once

#include "daemon/extension.h"
#include "daemon/front/socket/request.h"
#include "daemon/models/stream-shapes.h"
#include "daemon/workers/relay.h"

struct xnnd_streams {
	struct xnnd_chain open;
	unsigned count; /* also those that are being made or freed */
	uint32_t last_id;
	struct xnnd_host hosts[XNND_MAX_WORKERS];
};

struct xnnd_stream {
	struct xnnd_tenant tenant;
	struct xnnd_relay relay;
	struct xnnd_daemon *daemon;
	struct xnnd_version *version;
	struct xnnd_task task; /* makes it, and later frees it */
	size_t charged;

	struct xnnd_chain link;
	uint32_t id;
	pid_t pid;
	struct xnnd_connection *connection; /* NULL once the client has let go of it */
	struct xnnd_waiter connection_closed, version_retired;

	/* Steps, resets and a close, in order. The first is in the ring if it has a @reply. */
	struct xnnd_chain turns;
	struct xnnd_buffer *reply; /* of the step in the ring */
	bool wants_reset;
};

extern const struct xnnd_extension xnnd_stream_extension;

void xnnd_handle_stream_open(struct xnnd_request *request);
/* Step, reset and close. */
void xnnd_handle_stream_turn(struct xnnd_request *request);

/* For the files that make up streams. */

/* Sets the tenant's host, and returns the seat that goes with it. NULL, with @err set, if there is none. */
const struct xnnd_seat *xnnd_stream_place(struct xnnd_stream *stream, struct xnnd_error *err);
/* Gives a stream that has been made a number, and hands it to its host. */
void xnnd_stream_start(struct xnnd_stream *stream);
/* Takes it from its client, and asks its host to let go. */
void xnnd_stream_end(struct xnnd_stream *stream, int reason);
/* Frees a stream that no host has, on the planner. */
void xnnd_stream_dispose(struct xnnd_stream *stream);
/* NULL unless @connection has a stream with that number. */
struct xnnd_stream *xnnd_stream_find(const struct xnnd_connection *connection, uint32_t id);

/* The letter `stepped`. */
void xnnd_stream_stepped(struct xnnd_letter *letter);
/* Answers the requests that still wait, once the stream is gone. */
void xnnd_stream_flush_turns(struct xnnd_stream *stream);

void xnnd_stream_add_info(struct xnnd_version *version, struct xnnd_json *json);
void xnnd_stream_add_stats(const struct xnnd_peer *peer, struct xnnd_json *json);
