/* stream.h: a client's stream, in any front end, from its opening to its one teardown. Thread: loop. */
#pragma once

#include "daemon/serve/peer.h"
#include "daemon/serve/runner.h"
#include "daemon/workers/execution.h"
#include "daemon/workers/relay.h"

struct xnnd_stream;

struct xnnd_stream_ops {
	/*
	 * Once, perhaps from within xnnd_stream_open() or _close(). With a @code of 0, runner.in and runner.out
	 * describe the blocks, and the callee takes @fd, the memory of a shared stream, or -1. Otherwise the stream has
	 * closed.
	 */
	void (*opened)(struct xnnd_stream *stream, int code, const struct xnnd_error *err, int fd);
	/* The block of xnnd_stream_step() is done. Its outputs are at runner.out.ports[].offset in @slot. */
	void (*stepped)(struct xnnd_stream *stream, struct xnnd_ring_slot *slot, int code,
			const struct xnnd_error *err);
	/* The last call, which may free the stream. A step that it overtakes is never reported. */
	void (*freed)(struct xnnd_stream *stream);
};

enum xnnd_stream_state {
	XNND_STREAM_PLANNING,
	XNND_STREAM_BUILDING,
	XNND_STREAM_OPEN,
	XNND_STREAM_CLOSING,
};

/* Zero it and fill the first group. */
struct xnnd_stream {
	const struct xnnd_stream_ops *ops;
	struct xnnd_peer *peer;	    /* NULL once it closes; until then, or until opened(), it is borrowed */
	struct xnnd_tensor *inputs; /* by position, zeroed where not given. Borrowed and filled in until opened() */
	bool shared;		    /* the client fills the ring by itself */
	uint32_t n_slots;	    /* a power of two; 1 unless it is shared */
	uint32_t rate;		    /* that the client wants; 0 for the model's */

	/* For reading. */
	enum xnnd_stream_state state;
	struct xnnd_version *version;
	struct xnnd_runner runner;
	struct xnnd_decoding *decoding; /* of a decoder, whose runner has only the ports, the ring and the stats */
	uint32_t id;
	pid_t pid;
	struct xnnd_dlist link; /* among the open ones */

	/* private */
	struct xnnd_streams *streams;
	struct xnnd_plan_wait plan_wait;
	struct xnnd_cached_plan *plan;
	struct xnnd_worker *worker;
	const struct xnnd_replica *replica;
	struct xnnd_served_ring served;
	struct xnnd_execution execution; /* the worker's */
	struct xnnd_checkpoint settling; /* goes before that one's, if the data decides on sizes */
	struct xnnd_relay relay;
	struct xnnd_stream_build *build;
	struct xnnd_task disposal;
	struct xnnd_waiter version_retired;
	size_t charged;
	struct xnnd_pages pages; /* locked, if a real-time thread serves it */
	bool wants_reset;
};

/* What all streams share. */
struct xnnd_streams {
	struct xnnd_dlist open;
	unsigned count; /* also those that are being made */
	uint32_t last_id;
};

/* Takes a reference on @version. If it fails, at a limit or over the inputs, none of the ops is called. */
int xnnd_stream_open(struct xnnd_streams *streams, struct xnnd_stream *stream, struct xnnd_version *version,
		     struct xnnd_error *err);
/* @code is what the client of a shared stream is told, such as -EPIPE. It may be called again. */
void xnnd_stream_close(struct xnnd_stream *stream, int code);
/* Closes those whose users the config no longer allows to use their models. */
void xnnd_streams_close_denied(struct xnnd_streams *streams);

/*
 * These are for an open stream that is not shared, and has no step under way. It has a ring all the same, and the loop
 * is that ring's client. @inputs are by position, and only a control may be left out. They are borrowed until
 * stepped(). A step that is refused changes nothing, and is not reported there.
 */
int xnnd_stream_step(struct xnnd_stream *stream, const struct xnnd_tensor *inputs, struct xnnd_error *err);
/* Only a decoder's stream can go back to an earlier length. */
int xnnd_stream_rewind(struct xnnd_stream *stream, int64_t length, struct xnnd_error *err);
/* The next step starts afresh. */
void xnnd_stream_reset(struct xnnd_stream *stream);
