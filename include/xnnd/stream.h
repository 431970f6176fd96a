/*
 * xnnd/stream.h: inference from a thread that must never wait, such as an audio callback. Part of libxnnd.
 *
 * Functions that return int return 0 or -errno. Those marked RT-safe are wait-free: no lock, no heap call, and no
 * system call except one FUTEX_WAKE if the daemon sleeps. They return at once also if the daemon is stopped or dead.
 *
 * One thread at a time may move data. Meanwhile, one other may call _check() and _reopen(), and any may call
 * _set_control(), _reset() and the functions that describe the stream.
 */
#pragma once

#include "client.h"

#ifdef __cplusplus
extern "C" {
#endif

struct xnnd_stream;

/* Every call of xnnd_stream_process() has exactly max_frames frames. That shortens the latency. */
#define XNND_STREAM_FIXED_FRAMES 1
/* The signals are floats at the options' rate, which the daemon converts from and to the model's. */
#define XNND_STREAM_RATE 2

/*
 * Zero is the default for every field. Later versions may add fields at the end, and read each only if its flag is set.
 * A flag that the library does not know is -ENOTSUP.
 */
struct xnnd_stream_options {
	uint32_t flags;
	uint32_t n_slots; /* at least this many blocks may be under way. Default: 4, or what the latency needs */
	/* For xnnd_stream_process(): the host's largest block, and latency to add as a margin against misses. */
	uint32_t max_frames, extra_frames;
	/* One block of each input that has open dimensions. Data is needed only where a shape depends on the value. */
	const struct xnnd_input *inputs;
	size_t n_inputs;
	uint32_t rate; /* with XNND_STREAM_RATE */
};

/* All 0 for a model without audio settings. Later versions may add fields at the end. */
struct xnnd_stream_audio {
	uint32_t rate;	/* the stream's; 0 if neither the options nor the config say */
	uint32_t block; /* at that rate */
	uint32_t n_input_channels;
	uint32_t n_output_channels; /* 0 if the output is not a signal */
	uint32_t latency;	    /* of xnnd_stream_process(), in frames */
	uint32_t block_latency;	    /* the part of it that pushed blocks have too: the model's own, and resampling */
};

/*
 * Opens a stream with fresh state, on a connection of its own to @client's daemon; it may outlive @client.
 * @options may be NULL. xnnd_client_error() explains a failure.
 */
int xnnd_stream_open(struct xnnd_client *client, const char *model, const struct xnnd_stream_options *options,
		     struct xnnd_stream **out);
/* No other thread may be using it. */
void xnnd_stream_close(struct xnnd_stream *stream);
/*
 * Returns 0, -ESTALE (the model has been reloaded or unloaded, and the stream goes on with the old one) or -EPIPE
 * (the stream has ended, or the daemon is gone). Also frees what an earlier _reopen() replaced. Does not wait.
 */
int xnnd_stream_check(struct xnnd_stream *stream);
/*
 * Moves to the model that now has the stream's name, from the next block on, with fresh state and the same controls
 * and latency. -EXDEV if its blocks are different: open a new stream. After a failure, the stream is as it was.
 */
int xnnd_stream_reopen(struct xnnd_stream *stream, struct xnnd_client *client);

/*
 * RT-safe, and valid until the stream is closed. The description lists one block's inputs and outputs, without
 * constants and state, for xnnd_result_input() and _output(). The arrays of pointers below are in that order.
 */
const struct xnnd_result *xnnd_stream_description(const struct xnnd_stream *stream);
const struct xnnd_stream_audio *xnnd_stream_audio(const struct xnnd_stream *stream);
/* RT-safe. How many blocks xnnd_stream_process() has had to do without. */
uint64_t xnnd_stream_misses(const struct xnnd_stream *stream);

/* RT-safe. From the next block on; a single value fills the tensor. -ENOENT if @name is no control, or -EINVAL. */
int xnnd_stream_set_control(struct xnnd_stream *stream, const char *name, const double *values, size_t n_values);
/* RT-safe. The next block starts from fresh state. */
void xnnd_stream_reset(struct xnnd_stream *stream);

/* Blocks. Each that is pushed has exactly one result, and results come in order. */

/* RT-safe. Copies a block in; only a control may be NULL. -EAGAIN until a result is pulled, -EINVAL or -EPIPE. */
int xnnd_stream_push(struct xnnd_stream *stream, const void *const *inputs);
/*
 * RT-safe. Copies the oldest result out, skipping pointers that are NULL. -EAGAIN if there is none yet. Any other
 * error is that block's result: -EDOM for data that the model cannot take, or -EPIPE. @compute_ns may be NULL.
 */
int xnnd_stream_pull(struct xnnd_stream *stream, void *const *outputs, uint64_t *compute_ns);
/* Blocks until there is a result. -ETIMEDOUT, or -ENODATA if no block is under way. UINT64_MAX is for ever. */
int xnnd_stream_wait(struct xnnd_stream *stream, uint64_t timeout_ns);

/* RT-safe. A push in place: if _begin() returns 0, fill what it points @inputs at, and call _commit(). */
int xnnd_stream_begin(struct xnnd_stream *stream, void **inputs);
void xnnd_stream_commit(struct xnnd_stream *stream);
/* RT-safe. A pull in place: if _peek() returns 0, read what it points @outputs at, and call _release(). */
int xnnd_stream_peek(struct xnnd_stream *stream, const void **outputs, uint64_t *compute_ns);
void xnnd_stream_release(struct xnnd_stream *stream);

/* Signals. */

#define XNND_PROCESS_DRY 1  /* a missed block is replaced by its input, not by silence */
#define XNND_PROCESS_WAIT 2 /* wait for results and miss nothing, for rendering offline. Not RT-safe */

/*
 * RT-safe. Takes @n_frames of each input channel and gives as many of each output channel, exactly `latency` frames
 * late, whatever happens. @in and @out may be the same memory. If @out is always NULL, the results are left for
 * xnnd_stream_pull(). Returns 0, -EAGAIN if a block was missed, or -ENOTSUP, having done nothing, if the stream was
 * opened without max_frames or has no signal for @out, or if a flag is unknown.
 */
int xnnd_stream_process(struct xnnd_stream *stream, const float *const *in, float *const *out, uint32_t n_frames,
			uint32_t flags);

#ifdef __cplusplus
}
#endif
