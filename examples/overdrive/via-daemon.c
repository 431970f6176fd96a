/*
 * The overdrive through the daemon. Standard input and output stand in for a sound card: raw floats, 48 kHz, mono.
 *
 *   cc via-daemon.c -o via-daemon $(pkg-config --cflags --libs libxnnd)
 *   xnnd --config xnnd.json &
 *   sox in.wav -t f32 -r 48000 -c 1 - | ./via-daemon 0.8 | play -t f32 -r 48000 -c 1 -
 */
#include <stdio.h>
#include <stdlib.h>

#include <xnnd/stream.h>

#define PERIOD 100 /* any size will do */

/* What a host calls on its audio thread. */
static void callback(struct xnnd_stream *stream, double drive, float *samples, uint32_t n_frames)
{
	xnnd_stream_set_control(stream, "drive", &drive, 1);
	/* A pipe has no clock, so this waits for each result. A live host passes XNND_PROCESS_DRY alone, or 0. */
	xnnd_stream_process(stream, &(const float *){ samples }, &samples, n_frames,
			    XNND_PROCESS_DRY | XNND_PROCESS_WAIT);
}

int main(int argc, char **argv)
{
	struct xnnd_stream_options options = { .max_frames = PERIOD };
	double drive = argc > 1 ? strtod(argv[1], NULL) : 0.5;
	struct xnnd_client *client;
	struct xnnd_stream *stream;
	float samples[PERIOD];

	if (xnnd_client_new(NULL, &client) < 0)
		return 1;
	if (xnnd_stream_open(client, "overdrive", &options, &stream) < 0) {
		fprintf(stderr, "%s\n", xnnd_client_error(client));
		xnnd_client_free(client);
		return 1;
	}
	fprintf(stderr, "latency: %u frames\n", xnnd_stream_audio(stream)->latency);
	for (size_t n_frames; (n_frames = fread(samples, sizeof(float), PERIOD, stdin)) > 0;) {
		callback(stream, drive, samples, (uint32_t)n_frames);
		fwrite(samples, sizeof(float), n_frames, stdout);
		/* A live host does this on another thread, a few times a second. */
		if (xnnd_stream_check(stream) < 0)
			xnnd_stream_reopen(stream, client);
	}
	xnnd_stream_close(stream);
	xnnd_client_free(client);
	return 0;
}
