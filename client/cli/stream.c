/* stream.c: the command stream, which runs files through a stream as fast as the daemon goes. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/cli/commands.h"
#include "client/cli/feed.h"
#include "client/cli/results.h"
#include "lib/base/clock.h"

#define BAR_WIDTH 40
#define BAR_PERIOD_NS 100000000

struct job {
	struct cli *cli;
	const char *out;
	struct feed feed;
	struct xnnd_stream *stream;
	void **inputs;
	const void **outputs;
	uint64_t n_done, compute_ns;

	/* Either a sound, or a stack for each output. */
	struct sound *sound;
	struct sound_writer *writer;
	float *samples;
	struct array *stacks;
	uint64_t capacity;

	uint64_t bar_due_ns; /* 0 without a terminal */
};

static int begin_sound(struct job *job)
{
	const struct xnnd_stream_audio *audio = &job->stream->audio;
	struct sound_format format = { .rate = job->feed.sound ? job->feed.format.rate : audio->rate,
				       .n_channels = audio->n_output_channels };

	if (!format.n_channels)
		return xnnd_error_set(
			&job->cli->err, -EINVAL, "model \"%s\" %s; give --out a folder", job->cli->args[0],
			audio->block ? "gives no signal as long as its block" : "has no \"audio\" settings");
	if (!format.rate)
		return xnnd_error_set(&job->cli->err, -EINVAL,
				      "a sound needs \"rate\" in the model's \"audio\" settings");
	if (!(job->samples = calloc(audio->block, format.n_channels * sizeof(float))))
		return xnnd_error_no_memory(&job->cli->err);

	int rc = sound_create(job->out, &format, &job->sound, &job->cli->err);

	if (rc < 0)
		return rc;

	/* A sound is carried on with silence, so that all of it comes out and in time. Rows have no such end. */
	uint32_t latency = job->feed.sound ? audio->block_latency : 0;

	if (job->feed.sound)
		sound_reader_add_tail(job->feed.reader, latency);
	return sound_writer_new(job->sound, &format, audio->rate ? audio->rate : format.rate, audio->block, latency,
				&job->writer, &job->cli->err);
}

/* The result is as long as the sound that came in. */
static int keep_sound(struct job *job)
{
	const struct xnnd_signal *signal = &job->stream->out.layout;
	uint64_t n_frames = job->feed.sound ? sound_reader_position(job->feed.reader) : UINT64_MAX;

	for (uint32_t channel = 0; channel < signal->n_channels; channel++)
		xnnd_signal_read(signal, job->outputs[job->stream->out.index], channel, 0, job->samples + channel,
				 signal->n_channels, job->stream->audio.block);
	return sound_writer_add(job->writer, job->samples, n_frames, &job->cli->err);
}

static int finish_sound(struct job *job)
{
	uint64_t n_frames = job->feed.sound ? sound_reader_position(job->feed.reader) : 0;
	int rc = sound_writer_flush(job->writer, n_frames, &job->cli->err);

	return rc < 0 ? rc : sound_finish(job->sound, &job->cli->err);
}

static int begin_stacks(struct job *job)
{
	if (!(job->stacks = calloc(job->stream->n_outputs + 1, sizeof(*job->stacks))))
		return xnnd_error_no_memory(&job->cli->err);
	for (size_t i = 0; i < job->stream->n_outputs; i++) {
		const struct xnnd_tensor *row = &xnnd_result_output(job->stream->description, i)->tensor;

		job->stacks[i] = (struct array){ .dtype = row->dtype, .shape = row->shape };

		int rc = shape_insert_axis(&job->stacks[i].shape, 0, 0, &job->cli->err);

		if (rc < 0)
			return rc;
	}
	return folder_make(job->out, &job->cli->err);
}

static int keep_rows(struct job *job)
{
	bool grows = job->n_done == job->capacity;

	job->capacity = grows ? 2 * job->capacity + 1 : job->capacity;
	for (size_t i = 0; i < job->stream->n_outputs; i++) {
		struct array *stack = &job->stacks[i];
		size_t size = xnnd_result_output(job->stream->description, i)->size;
		void *data = grows ? realloc(stack->data, job->capacity * size + 1) : stack->data;

		if (!data)
			return xnnd_error_no_memory(&job->cli->err);
		stack->data = data;
		memcpy((char *)data + job->n_done * size, job->outputs[i], size);
		stack->shape.dims[0]++;
		if (!xnnd_shape_is_valid(&stack->shape))
			return xnnd_error_set(&job->cli->err, -EFBIG,
					      "an output grows past %d elements; split the input", XNND_MAX_ELEMENTS);
	}
	return 0;
}

static int write_stacks(struct job *job)
{
	size_t n_files = job->stream->n_outputs;
	struct result_file *files = calloc(n_files + 1, sizeof(*files));

	if (!files)
		return xnnd_error_no_memory(&job->cli->err);
	for (size_t i = 0; i < n_files; i++) {
		files[i].position = xnnd_result_output(job->stream->description, i)->position;
		files[i].tensor = array_tensor(&job->stacks[i]);
	}

	int rc = results_write(job->out, RESULTS_ONLY, files, n_files, &job->cli->err);

	free(files);
	return rc;
}

static void draw_bar(struct job *job)
{
	uint64_t length = XNND_MAX(feed_length(&job->feed), job->n_done), now_ns = xnnd_clock_ns();
	char bar[BAR_WIDTH + 1] = "";

	if (now_ns < job->bar_due_ns)
		return;
	job->bar_due_ns = now_ns + BAR_PERIOD_NS;
	memset(bar, '#', job->n_done * BAR_WIDTH / length);
	fprintf(stderr, "\r[%-*s] %3" PRIu64 "%%", BAR_WIDTH, bar, job->n_done * 100 / length);
}

static int take_result(struct job *job)
{
	struct xnnd_error *err = &job->cli->err;
	uint64_t compute_ns;
	int rc = feed_wait(job->stream, job->cli);

	if (rc == 0)
		rc = xnnd_stream_peek(job->stream, job->outputs, &compute_ns);
	if (rc < 0)
		return xnnd_error_prefix(err, feed_explain(rc, err), "block %" PRIu64, job->n_done);
	rc = job->sound ? keep_sound(job) : keep_rows(job);
	xnnd_stream_release(job->stream);
	job->n_done++;
	job->compute_ns += compute_ns;
	if (job->bar_due_ns)
		draw_bar(job);
	return rc;
}

/* Returns 1, 0 after the last block, or -errno. */
static int send_block(struct job *job)
{
	int rc;

	while ((rc = xnnd_stream_begin(job->stream, job->inputs)) == -EAGAIN)
		if ((rc = take_result(job)) < 0)
			return rc;
	if (rc < 0)
		return feed_explain(rc, &job->cli->err);
	if ((rc = feed_next(&job->feed, job->stream, job->inputs, &job->cli->err)) > 0)
		xnnd_stream_commit(job->stream);
	return rc;
}

static int pump(struct job *job)
{
	int rc;

	while ((rc = send_block(job)) > 0)
		continue;
	while (rc == 0 && job->n_done < job->feed.n_fed)
		rc = take_result(job);
	if (job->bar_due_ns)
		fprintf(stderr, "\r%*s\r", BAR_WIDTH + 7, "");
	return rc;
}

static void report(const struct job *job)
{
	uint32_t rate = job->stream->audio.rate ? job->stream->audio.rate : job->feed.format.rate;
	double compute_us = job->n_done ? (double)job->compute_ns / 1e3 / (double)job->n_done : 0;

	if (job->cli->json) {
		printf("{\"blocks\":%" PRIu64 ",\"compute_mean_us\":%.3f}\n", job->n_done, compute_us);
		return;
	}
	printf("%s: %" PRIu64 " blocks, %.1f us each", job->out, job->n_done, compute_us);
	if (rate)
		printf(", %.2f%% of real time", compute_us * rate / job->stream->audio.block / 1e4);
	putchar('\n');
}

static int check_files(const struct inputs *inputs, struct cli *cli)
{
	for (size_t i = 0; i < inputs->count; i++) {
		const struct xnnd_tensor_info *input = xnnd_result_input(inputs->model, i);

		if (input->role == XNND_ROLE_FREE && !inputs->paths[i])
			return xnnd_error_set(
				&cli->err, -EINVAL,
				"input \"%s\" has no file; give one, or list it in the config's \"state\", "
				"\"constants\" or \"controls\"",
				input->name);
	}
	return 0;
}

static int run_job(struct job *job, struct inputs *inputs)
{
	struct cli *cli = job->cli;
	int rc = feed_init(&job->feed, cli, inputs, false);

	if (rc == 0)
		rc = check_files(inputs, cli);
	if (rc < 0)
		return rc;
	if (!job->feed.sound && job->feed.n_rows == UINT64_MAX)
		return xnnd_error_set(&cli->err, -EINVAL, "no file says how many blocks to run");
	rc = feed_open(&job->feed, cli, 0, &job->stream);
	if (rc < 0)
		return rc;
	job->inputs = calloc(job->stream->n_inputs + 1, sizeof(*job->inputs));
	job->outputs = calloc(job->stream->n_outputs + 1, sizeof(*job->outputs));
	if (!job->inputs || !job->outputs)
		return xnnd_error_no_memory(&cli->err);
	rc = path_ends_with(job->out, ".wav") ? begin_sound(job) : begin_stacks(job);
	if (rc == 0)
		rc = pump(job);
	if (rc == 0)
		rc = job->sound ? finish_sound(job) : write_stacks(job);
	if (rc == 0)
		report(job);
	return rc;
}

static int run_stream(struct cli *cli)
{
	struct job job = { .cli = cli, .out = cli_option(cli, "out"), .bar_due_ns = isatty(STDERR_FILENO) };
	struct inputs inputs;

	if (!job.out)
		return xnnd_error_set(&cli->err, CLI_USAGE, "--out is missing");
	if (!path_ends_with(job.out, ".wav") && cli_option_folder(cli, "out", "a folder or a .wav file") < 0)
		return CLI_USAGE;

	int rc = inputs_init(&inputs, cli);

	if (rc == 0)
		rc = run_job(&job, &inputs);
	for (size_t i = 0; job.stacks && i < job.stream->n_outputs; i++)
		array_fini(&job.stacks[i]);
	free(job.stacks);
	free(job.samples);
	free(job.inputs);
	free(job.outputs);
	sound_writer_free(job.writer);
	sound_free(job.sound);
	xnnd_stream_close(job.stream);
	feed_fini(&job.feed);
	inputs_fini(&inputs);
	return rc;
}

const struct cli_command cli_stream = {
	.name = "stream",
	.usage = "MODEL [NAME=]FILE... --out DIR|FILE.wav [--set CONTROL=VALUE]...",
	.summary = "run a sound file, or arrays with a row per block, through a stream with its own state",
	.min_args = 2,
	.max_args = SIZE_MAX,
	.options = { CLI_VALUE("out"), CLI_VALUE("set") },
	.run = run_stream,
};
