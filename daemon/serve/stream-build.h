/* stream-build.h: making and freeing the memory of a stream that has its plan and its replica. */
#pragma once

#include "daemon/serve/stream.h"

struct xnnd_stream_build {
	struct xnnd_task task;
	struct xnnd_stream *stream;
	struct xnnd_checkpoint checkpoint;
	_Atomic bool cancelled;

	int fd; /* the ring's, or -1 */
	int code;
	struct xnnd_error err;
};

/* Thread: loop. Makes @bytes the charge for the stream, to its user and to the budget. Lowering it cannot fail. */
int xnnd_stream_charge(struct xnnd_stream *stream, size_t bytes, struct xnnd_error *err);
/* Thread: loop. Lays the blocks out, and charges the stream's memory to its user and to the budget. */
int xnnd_stream_reserve(struct xnnd_stream *stream, struct xnnd_error *err);
/* A task's run(). Makes the states, the ring and the instance. */
void xnnd_stream_build(struct xnnd_task *task);
/* The run() of stream->disposal. Frees whatever of that there is. */
void xnnd_stream_free_memory(struct xnnd_task *task);
