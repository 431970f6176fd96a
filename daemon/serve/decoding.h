/*
 * decoding.h: what a decoder's stream has in place of a plan and a state. Thread: loop, unless a function says more.
 *
 * The loop is the client of the stream's ring, and pushes an empty block for each piece of a step, so other streams and
 * requests get their turn between pieces. The output slot receives the logits.
 */
#pragma once

#include "daemon/serve/stream.h"
#include "lib/decoder/sequence.h"

struct xnnd_decoding {
	struct xnnd_stream *stream;
	/* While a piece is in the ring it is the worker's, and while the task runs it is that thread's. */
	struct xnnd_sequence *sequence;
	uint64_t compute_ns; /* of the step's pieces so far */

	struct xnnd_task task; /* prepares a piece, or gives memory back */
	struct xnnd_checkpoint checkpoint;
	bool has_task;
	bool has_step;					/* one has begun, and has not been reported */
	void (*task_ended)(struct xnnd_stream *stream); /* what a stream that has closed does after the task */
	int code;
	struct xnnd_error err;
};

/* Makes the sequence and the ring, and describes the ports in the runner. The stream then frees what there is. */
int xnnd_decoding_open(struct xnnd_stream *stream, struct xnnd_error *err);
/* Any thread. Slow. */
void xnnd_decoding_free(struct xnnd_decoding *decoding);

/* Unless it is refused, the step is later reported through the stream's ops. @inputs are borrowed until then. */
int xnnd_decoding_step(struct xnnd_decoding *decoding, const struct xnnd_tensor *inputs, struct xnnd_error *err);
/* The worker has computed a piece, with this result. */
void xnnd_decoding_piece_done(struct xnnd_decoding *decoding, int code, const struct xnnd_error *err);
void xnnd_decoding_reset(struct xnnd_decoding *decoding);

/* Thread: the serving one. Computes the piece that waits in the ring, and returns 1. */
int xnnd_decoding_run(struct xnnd_decoding *decoding);
