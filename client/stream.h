/* stream.h: the inside of a client's stream. */
#pragma once

#include "client/connection.h"
#include "client/signal.h"
#include "include/xnnd/stream.h"
#include "proto/ring.h"

/*
 * One stream on the daemon. Reopening appends a link. Pushes move to it at once, and pulls when the old one has given
 * its last result; only then may the old one be freed. So neither thread ever waits for the other.
 */
struct xnnd_link {
	int socket;
	struct xnnd_ring ring;
	_Atomic(struct xnnd_link *) next;
	_Atomic bool hung_up, abandoned;
	uint64_t misses; /* data thread */
};

struct xnnd_stream_port {
	size_t offset;		/* in a slot */
	_Atomic double *values; /* of a control; else NULL */
};

/* What xnnd_stream_process() remembers. */
struct xnnd_adaptor {
	size_t latency; /* what it adds to the blocks' own */
	float *line;	/* the latest input: line_frames of each channel, circular */
	size_t line_frames;
	uint64_t *block_numbers; /* of the blocks under way, by n_pushed */
	uint64_t n_frames;	 /* taken so far */
	const void *playing;	 /* the signal of the result that is being played, or NULL */
};

struct xnnd_stream {
	/* Fixed */
	char *model;
	struct xnnd_result *description;
	size_t n_inputs, n_outputs, input_stride, output_stride;
	struct xnnd_stream_port *ports; /* the inputs, then the outputs */
	uint32_t n_slots;
	struct xnnd_stream_audio audio;
	struct xnnd_stream_signal in, out;
	uint32_t wanted_rate;	  /* 0 for the model's own */
	struct xnnd_input *given; /* a copy of the options' inputs */
	size_t n_given;

	/* Any thread */
	_Atomic bool wants_reset;
	_Atomic uint64_t misses;

	/* Data thread */
	struct xnnd_link *push_link, *pull_link;
	uint32_t n_pushed, n_pulled;
	struct xnnd_adaptor adaptor;

	/* The thread that checks and reopens */
	struct xnnd_link *oldest, *newest;
};

/* Looks, without waiting, whether the daemon has hung up. Any thread. */
bool xnnd_link_hung_up(struct xnnd_link *link);

/* The parts of a push and a pull. RT-safe. */

/* The next input slot, with the controls filled in. Returns 0, -EAGAIN or -EPIPE. */
int xnnd_stream_claim(struct xnnd_stream *stream, char **slot);
/* Hands that slot over, but leaves the daemon asleep until xnnd_ring_flush() on the push link. */
void xnnd_stream_submit(struct xnnd_stream *stream);
/* The oldest result's slot, which stays until xnnd_stream_release(), also if its block failed. As _pull() returns. */
int xnnd_stream_result(struct xnnd_stream *stream, const char **slot);

/* The latency that gives the daemon a whole block's time, and at least one of the host's, for each block. */
uint64_t xnnd_adaptor_latency(uint32_t block, const struct xnnd_stream_options *options);
/* For a stream whose audio and slots are set. Returns 0 or -ENOMEM. */
int xnnd_adaptor_init(struct xnnd_stream *stream);
void xnnd_adaptor_fini(struct xnnd_adaptor *adaptor);
