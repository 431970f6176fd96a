/* jack.c: xnnd-jack, which plays a model as a JACK client. */
#include <inttypes.h>
#include <jack/jack.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/cli/knobs.h"

#define MAX_CHANNELS 64
#define CHECK_PERIOD_NS 100000000
#define DAEMON_TIMEOUT_NS 10000000000

struct ports {
	jack_port_t *list[MAX_CHANNELS];
	uint32_t count;
};

static struct {
	/* Fixed */
	const char *model;
	uint32_t fallback;
	size_t extra_frames;
	size_t n_mixed; /* input ports whose mean a mono model hears; 0 if not given */
	jack_client_t *jack;
	struct ports in, out;

	/* Any thread */
	_Atomic(struct xnnd_stream *) stream;
	_Atomic bool processing, freewheeling, stopping, server_gone;
	_Atomic uint32_t period, latency;
	_Atomic uint32_t rate, stream_rate; /* the server's, and the one that the stream was opened for */
	sem_t news;

	/* Main thread */
	struct cli *cli;
	uint32_t stream_period;
	uint64_t past_misses, reported_misses;
	struct xnnd_error reported_err;
} app;

/* What a missed block sounds like. At a rate that is not its own, a model would sound plausible but wrong. */
static void play_fallback(const float *const *in, float *const *out, jack_nframes_t n_frames)
{
	for (uint32_t i = 0; i < app.out.count; i++) {
		if (app.fallback == XNND_PROCESS_DRY)
			memmove(out[i], in[i % app.in.count], n_frames * sizeof(float));
		else
			memset(out[i], 0, n_frames * sizeof(float));
	}
}

/* @mean may be the memory of one of the inputs. */
static void mix_down(const float *const *in, float *mean, jack_nframes_t n_frames)
{
	for (jack_nframes_t t = 0; t < n_frames; t++) {
		float sum = 0;

		for (uint32_t i = 0; i < app.in.count; i++)
			sum += in[i][t];
		mean[t] = sum / (float)app.in.count;
	}
}

/* Thread: JACK's. RT-safe, unless JACK renders offline. */
static int process(jack_nframes_t n_frames, void *argument XNND_UNUSED)
{
	const float *in[MAX_CHANNELS];
	float *out[MAX_CHANNELS];

	for (uint32_t i = 0; i < app.in.count; i++)
		in[i] = jack_port_get_buffer(app.in.list[i], n_frames);
	for (uint32_t i = 0; i < app.out.count; i++)
		out[i] = jack_port_get_buffer(app.out.list[i], n_frames);
	if (app.rate != app.stream_rate) {
		play_fallback(in, out, n_frames);
		return 0;
	}
	if (app.n_mixed > 1) {
		mix_down(in, out[0], n_frames);
		in[0] = out[0];
	}
	app.processing = true; /* before the stream is read: see replace_stream() */
	xnnd_stream_process(app.stream, in, out, n_frames, app.fallback | (app.freewheeling ? XNND_PROCESS_WAIT : 0));
	app.processing = false;
	return 0;
}

static void pass_latency_on(jack_latency_callback_mode_t mode, void *argument XNND_UNUSED)
{
	const struct ports *from = mode == JackCaptureLatency ? &app.in : &app.out;
	const struct ports *to = mode == JackCaptureLatency ? &app.out : &app.in;
	jack_latency_range_t range, total = { .min = UINT32_MAX };

	for (uint32_t i = 0; i < from->count; i++) {
		jack_port_get_latency_range(from->list[i], mode, &range);
		total.min = XNND_MIN(total.min, range.min + app.latency);
		total.max = XNND_MAX(total.max, range.max + app.latency);
	}
	for (uint32_t i = 0; i < to->count; i++)
		jack_port_set_latency_range(to->list[i], mode, &total);
}

static int on_period(jack_nframes_t period, void *argument XNND_UNUSED)
{
	app.period = period;
	sem_post(&app.news);
	return 0;
}

static int on_rate(jack_nframes_t rate, void *argument XNND_UNUSED)
{
	app.rate = rate;
	sem_post(&app.news);
	return 0;
}

static void on_freewheel(int starting, void *argument XNND_UNUSED)
{
	app.freewheeling = starting;
}

static void on_signal(int signal XNND_UNUSED)
{
	app.stopping = true;
	sem_post(&app.news);
}

static void on_shutdown(void *argument XNND_UNUSED)
{
	app.server_gone = true;
	on_signal(0);
}

static uint32_t count_input_ports(const struct xnnd_stream_audio *audio)
{
	return app.n_mixed ? (uint32_t)app.n_mixed : audio->n_input_channels;
}

static int check_audio(const struct xnnd_stream_audio *audio)
{
	if (app.n_mixed && audio->n_input_channels != 1)
		return xnnd_error_set(&app.cli->err, -EINVAL, "--mix is for a mono model, and \"%s\" takes %u channels",
				      app.model, audio->n_input_channels);
	if (!audio->n_output_channels)
		return xnnd_error_set(&app.cli->err, -EINVAL, "model \"%s\" gives no signal as long as its block",
				      app.model);
	if (audio->n_input_channels > MAX_CHANNELS || audio->n_output_channels > MAX_CHANNELS)
		return xnnd_error_set(&app.cli->err, -EINVAL, "model \"%s\" has more than %d channels", app.model,
				      MAX_CHANNELS);
	if (app.in.count && (count_input_ports(audio) != app.in.count || audio->n_output_channels != app.out.count))
		return xnnd_error_set(&app.cli->err, -EINVAL,
				      "model \"%s\" now has other channels; start xnnd-jack again", app.model);
	return 0;
}

/* Opens a stream for the present period and rate, and swaps it in. */
static int replace_stream(void)
{
	struct xnnd_stream_options options = { .flags = XNND_STREAM_FIXED_FRAMES | XNND_STREAM_RATE,
					       .max_frames = app.period,
					       .extra_frames = (uint32_t)app.extra_frames,
					       .rate = app.rate };
	struct xnnd_stream *stream = NULL;
	int status = cli_check(app.cli, xnnd_stream_open(app.cli->client, app.model, &options, &stream));

	if (status == 0)
		status = check_audio(xnnd_stream_audio(stream));
	if (status == 0)
		status = knobs_set(app.cli, stream);
	if (status == 0) {
		app.latency = xnnd_stream_audio(stream)->latency;
		app.stream_period = options.max_frames;
		stream = atomic_exchange(&app.stream, stream);
		app.stream_rate = options.rate;
		while (app.processing)
			usleep(100);
		app.past_misses += stream ? xnnd_stream_misses(stream) : 0;
	}
	xnnd_stream_close(stream);
	return status;
}

static void report_latency(void)
{
	jack_recompute_total_latencies(app.jack);
	printf("latency: %u frames (%.1f ms) at a period of %u\n", app.latency, 1e3 * app.latency / app.stream_rate,
	       app.stream_period);
}

/* Follows the period, the rate, reloads and restarts. Whatever fails is said once, and tried again. */
static void tend(void)
{
	int status = 0;

	if (xnnd_stream_check(app.stream) < 0) {
		status = cli_check(app.cli, xnnd_stream_reopen(app.stream, app.cli->client));
		if (status == 0)
			puts("reopened");
	}

	bool server_changed = app.period != app.stream_period || app.rate != app.stream_rate;

	if (status == -EXDEV || (status == 0 && server_changed)) {
		status = replace_stream();
		if (status == 0)
			report_latency();
	}
	if (status < 0 && strcmp(app.cli->err.message, app.reported_err.message) != 0)
		fprintf(stderr, "xnnd-jack: %s; trying again\n", app.cli->err.message);
	xnnd_error_set(&app.reported_err, 0, "%s", status < 0 ? app.cli->err.message : "");
}

static void report_misses(bool always)
{
	uint64_t misses = app.past_misses + xnnd_stream_misses(app.stream);

	if (always || misses != app.reported_misses)
		printf("misses: %" PRIu64 "\n", misses);
	app.reported_misses = misses;
}

static int register_ports(struct ports *ports, const char *prefix, unsigned long flags, uint32_t count)
{
	for (; ports->count < count; ports->count++) {
		char name[32];

		snprintf(name, sizeof(name), "%s_%u", prefix, ports->count + 1);
		ports->list[ports->count] = jack_port_register(app.jack, name, JACK_DEFAULT_AUDIO_TYPE, flags, 0);
		if (!ports->list[ports->count])
			return xnnd_error_set(&app.cli->err, -EIO, "JACK refused the port %s", name);
	}
	return 0;
}

/* In order. A mono output goes to both speakers. */
static int connect_ports(const struct ports *ports, bool capture)
{
	const char **physical = jack_get_ports(app.jack, NULL, JACK_DEFAULT_AUDIO_TYPE,
					       JackPortIsPhysical | (capture ? JackPortIsOutput : JackPortIsInput));
	uint32_t count = capture ? ports->count : XNND_MAX(ports->count, 2);
	int status = 0;

	if (!physical)
		return xnnd_error_set(&app.cli->err, -ENODEV, "--connect: JACK has no %s ports",
				      capture ? "capture" : "playback");
	for (uint32_t i = 0; status == 0 && i < count && physical[i]; i++) {
		const char *ours = jack_port_name(ports->list[i % ports->count]);
		int failure = jack_connect(app.jack, capture ? physical[i] : ours, capture ? ours : physical[i]);

		if (failure && failure != EEXIST)
			status = xnnd_error_set(&app.cli->err, -EIO, "cannot connect %s and %s", ours, physical[i]);
	}
	jack_free(physical);
	return status;
}

static void ignore_message(const char *message XNND_UNUSED)
{
}

static int start(void)
{
	const char *name = cli_option(app.cli, "name") ? cli_option(app.cli, "name") : "xnnd";
	jack_status_t why;
	int status;

	jack_set_error_function(ignore_message);
	app.jack = jack_client_open(name, JackNoStartServer, &why);
	if (!app.jack && (why & JackServerFailed))
		return xnnd_error_set(
			&app.cli->err, -ECONNREFUSED,
			"no JACK server answers. Start jackd, or under PipeWire run: pw-jack xnnd-jack %s", app.model);
	if (!app.jack)
		return xnnd_error_set(&app.cli->err, -EIO, "JACK refused the client \"%s\" (status %#x)", name, why);
	jack_set_error_function(NULL);
	xnnd_client_set_timeout(app.cli->client, DAEMON_TIMEOUT_NS);
	app.period = jack_get_buffer_size(app.jack);
	app.rate = jack_get_sample_rate(app.jack);
	status = replace_stream();
	if (status < 0)
		return status;

	const struct xnnd_stream_audio *audio = xnnd_stream_audio(app.stream);

	status = register_ports(&app.in, "in", JackPortIsInput, count_input_ports(audio));
	if (status == 0)
		status = register_ports(&app.out, "out", JackPortIsOutput, audio->n_output_channels);
	if (status < 0)
		return status;
	jack_on_shutdown(app.jack, on_shutdown, NULL);
	if (jack_set_process_callback(app.jack, process, NULL) ||
	    jack_set_buffer_size_callback(app.jack, on_period, NULL) ||
	    jack_set_sample_rate_callback(app.jack, on_rate, NULL) ||
	    jack_set_latency_callback(app.jack, pass_latency_on, NULL) ||
	    jack_set_freewheel_callback(app.jack, on_freewheel, NULL) || jack_activate(app.jack))
		return xnnd_error_set(&app.cli->err, -EIO, "JACK did not activate the client");
	if (cli_option(app.cli, "connect")) {
		status = connect_ports(&app.in, true);
		if (status == 0)
			status = connect_ports(&app.out, false);
	}
	if (status == 0)
		report_latency();
	return status;
}

static int play(void)
{
	for (unsigned n_checks = 1; !app.stopping; n_checks++) {
		struct timespec due;

		tend();
		if (n_checks % 10 == 0)
			report_misses(false);
		clock_gettime(CLOCK_MONOTONIC, &due);
		due.tv_nsec += CHECK_PERIOD_NS;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		sem_clockwait(&app.news, CLOCK_MONOTONIC, &due);
	}
	report_misses(true);
	return app.server_gone ? xnnd_error_set(&app.cli->err, -ECONNRESET, "the JACK server has gone") : 0;
}

static int run(struct cli *cli)
{
	int status = cli_option_count(cli, "margin", 0, INT32_MAX, &app.extra_frames);

	if (status == 0)
		status = cli_option_count(cli, "mix", 1, MAX_CHANNELS, &app.n_mixed);
	if (status < 0)
		return status;
	app.cli = cli;
	app.model = cli->args[0];
	app.fallback = cli_option(cli, "dry") ? XNND_PROCESS_DRY : 0;
	setvbuf(stdout, NULL, _IOLBF, 0);
	sem_init(&app.news, 0, 0);
	signal(SIGINT, on_signal);
	signal(SIGTERM, on_signal);
	status = start();
	if (status == 0)
		status = play();
	if (app.jack)
		jack_client_close(app.jack);
	xnnd_stream_close(app.stream);
	return status;
}

static const struct cli_command command = {
	.summary = "Plays a model that has \"audio\" settings, as a JACK client.",
	.min_args = 1,
	.max_args = 1,
	.run = run,
};

static const struct cli_program xnnd_jack = {
	.name = "xnnd-jack",
	.usage = "[OPTION...] MODEL",
	.options = { CLI_FLAG("connect"), CLI_VALUE("set"), CLI_FLAG("dry"), CLI_VALUE("margin"), CLI_VALUE("mix"),
		     CLI_VALUE("name") },
	.help = "  --connect            to the first capture and playback ports\n"
		"  --set CONTROL=VALUE  turn a knob; may be repeated\n"
		"  --dry                play the input in place of a missed block, not silence\n"
		"  --margin FRAMES      add latency, against misses\n"
		"  --mix N              have N input ports, and give a mono model their mean\n"
		"  --name NAME          of the JACK client; default: xnnd\n",
	.commands = (const struct cli_command *const[]){ &command, NULL },
};

int main(int argc, char **argv)
{
	return cli_main(&xnnd_jack, argc, argv);
}
