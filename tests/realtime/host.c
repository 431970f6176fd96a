/*
 * An audio host without a clock: host SOCKET MODEL N_BLOCKS [allocate]. Its callback uses every RT-safe call of a
 * stream. The callback's thread has a name that tests/support/probe.c watches, and RealtimeSanitizer checks it.
 * With "allocate", the callback calls malloc() once, to show that those two would notice.
 */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "client/stream.h"

#ifndef NONBLOCKING
#define NONBLOCKING
#endif

#define RATE 48000 /* the daemon resamples for a model that has another */
#define MAX_FRAMES 1000
#define MAX_PORTS 64

static struct xnnd_stream *stream;
static bool allocates;
static void *volatile allocation;

static int play(uint32_t number)
{
	static float samples[MAX_FRAMES];
	float *channels[MAX_PORTS];

	for (size_t i = 0; i < MAX_PORTS; i++)
		channels[i] = samples;
	return xnnd_stream_process(stream, (const float *const *)channels, channels, number * 37 % MAX_FRAMES + 1,
				   XNND_PROCESS_DRY);
}

/* Pushes zeros, as a new ring holds them, both in place and by copy. */
static int exchange(void)
{
	static const char zeros[1 << 20];
	static char results[1 << 20];
	void *inputs[MAX_PORTS], *outputs[MAX_PORTS];
	int status = xnnd_stream_peek(stream, (const void **)outputs, NULL);

	if (status == 0) {
		xnnd_stream_release(stream);
		for (size_t i = 0; i < stream->n_outputs; i++)
			outputs[i] = results;
		status = xnnd_stream_pull(stream, outputs, NULL);
	}
	if ((status < 0 && status != -EAGAIN) || (status = xnnd_stream_begin(stream, inputs)) < 0)
		return status;
	xnnd_stream_commit(stream);
	for (size_t i = 0; i < stream->n_inputs; i++)
		inputs[i] = (void *)zeros;
	return xnnd_stream_push(stream, (const void *const *)inputs);
}

static int callback(uint32_t number) NONBLOCKING
{
	if (allocates && number == 10) {
		allocation = malloc(1);
		free(allocation);
	}
	if (number % 100 == 0)
		xnnd_stream_reset(stream);
	xnnd_stream_set_control(stream, "1", &(double){ number % 10 / 10.0 }, 1);
	return stream->audio.latency ? play(number) : exchange();
}

static int open_stream(struct xnnd_client *client, const char *model)
{
	struct xnnd_stream_options options = { .flags = XNND_STREAM_RATE, .max_frames = MAX_FRAMES, .rate = RATE };
	int status = xnnd_stream_open(client, model, NULL, &stream);

	if (status < 0 || !stream->audio.n_output_channels)
		return status;
	xnnd_stream_close(stream);
	stream = NULL;
	return xnnd_stream_open(client, model, &options, &stream);
}

static void let_daemon_finish(void)
{
	while (atomic_load(&stream->push_link->ring.shared->done) != stream->push_link->ring.pushed &&
	       !xnnd_link_hung_up(stream->push_link))
		sched_yield();
}

int main(int argc, char **argv)
{
	struct xnnd_client *client;

	if (argc < 4 || xnnd_client_new(argv[1], &client) < 0)
		return 2;
	allocates = argc > 4;

	int status = open_stream(client, argv[2]);

	if (status < 0) {
		fprintf(stderr, "%s\n", xnnd_client_error(client));
		return 1;
	}
	/* This wakes the daemon, so that one which polls need never be woken by the callback. */
	while (status == 0 && stream->n_pushed == 0)
		status = stream->audio.latency ? play(1) : exchange();
	let_daemon_finish();
	prctl(PR_SET_NAME, "xnnd-rt-host");
	for (uint32_t number = 0; status == 0 && stream->n_pushed < strtoul(argv[3], NULL, 10); number++) {
		status = callback(number);
		let_daemon_finish();
	}
	prctl(PR_SET_NAME, "host");
	if (status < 0)
		fprintf(stderr, "block %u: %s\n", stream->n_pushed, strerror(-status));
	xnnd_stream_close(stream);
	xnnd_client_free(client);
	return status < 0;
}
