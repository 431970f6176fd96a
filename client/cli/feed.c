#include "client/cli/feed.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/knobs.h"
#include "client/cli/npy.h"

static bool is_audio(const struct feed *feed, size_t position)
{
	return feed->audio[XNND_AUDIO_BLOCK] && (int64_t)position == feed->audio[XNND_AUDIO_INPUT];
}

/* What the model declares, as one block of a stream. */
static int block_shape(const struct feed *feed, size_t position, struct xnnd_shape *shape, struct xnnd_error *err)
{
	if (!is_audio(feed, position) || feed->audio[XNND_AUDIO_AXIS] >= shape->rank)
		return 0;
	shape->dims[feed->audio[XNND_AUDIO_AXIS]] = feed->audio[XNND_AUDIO_BLOCK];
	return feed->audio[XNND_AUDIO_CHANNELS] > 1 ? shape_insert_axis(shape, 0, feed->audio[XNND_AUDIO_CHANNELS], err)
						    : 0;
}

static int fit_rows(struct feed *feed, size_t position, bool one_block, struct xnnd_error *err)
{
	struct xnnd_tensor_info want = *xnnd_result_input(feed->inputs->model, position);
	struct array *array = &feed->inputs->arrays[position];
	struct xnnd_shape *shape = &want.tensor.shape;
	int rc = block_shape(feed, position, shape, err);

	if (rc < 0)
		return rc;
	if (want.role == XNND_ROLE_CONTROL && xnnd_shape_is_valid(shape))
		one_block = xnnd_shape_count(&array->shape) == xnnd_shape_count(shape);
	if (array->shape.rank == 0 || (one_block && array->shape.rank <= shape->rank))
		return (rc = array_fit(array, &want, err)) < 0 ? rc : shape_insert_axis(&array->shape, 0, 1, err);
	if (shape->rank != XNND_RANK_UNKNOWN)
		rc = shape_insert_axis(shape, 0, XNND_DIM_OPEN, err);
	/* Rows may lack their leading axes of 1, as the input of one request may. */
	while (rc == 0 && array->shape.rank < shape->rank && !(array->untyped && array->shape.rank == 1))
		rc = shape_insert_axis(&array->shape, 1, 1, err);
	if (rc == 0 && (rc = array_fit(array, &want, err)) < 0)
		return xnnd_error_prefix(err, rc, "as a row per block");
	return rc;
}

static int count_rows(struct feed *feed, size_t position, struct xnnd_error *err)
{
	uint64_t n_rows = (uint64_t)feed->inputs->arrays[position].shape.dims[0];

	if (n_rows == 1 && xnnd_result_input(feed->inputs->model, position)->role == XNND_ROLE_CONTROL)
		return 0;
	if (feed->n_rows != UINT64_MAX && n_rows != feed->n_rows)
		return xnnd_error_set(err, -EINVAL, "it has %" PRIu64 " rows, but another file has %" PRIu64, n_rows,
				      feed->n_rows);
	feed->n_rows = n_rows;
	return 0;
}

/* Takes @file's bytes, unless it fails. -ENOMSG if it is no sound. */
static int load_sound(struct feed *feed, struct cli *cli, const struct file *file)
{
	/* The byte-order mark of UTF-16 text passes for the start of an MPEG frame. */
	if (file_has(file, 0, NPY_MAGIC) || file_has(file, 0, "\xff\xfe"))
		return -ENOMSG;

	int rc = sound_open(file, &feed->sound, &feed->format, &cli->err);

	feed->sound_name = file->name;
	if (rc == 0 && feed->format.warning)
		cli_warn(cli, "%s %s", file->name, feed->format.warning);
	return rc;
}

static int load_rows(struct feed *feed, size_t position, const struct file *file, bool one_block,
		     struct xnnd_error *err)
{
	const char *expected = is_audio(feed, position) ? "a sound file, .npy or a JSON array" : ".npy or a JSON array";
	int rc = array_parse(file, expected, &feed->inputs->arrays[position], err);

	if (rc == 0)
		rc = fit_rows(feed, position, one_block, err);
	return rc < 0 ? rc : count_rows(feed, position, err);
}

static int load(struct feed *feed, struct cli *cli, size_t position, bool one_block)
{
	const struct xnnd_tensor_info *input = xnnd_result_input(feed->inputs->model, position);
	struct file file;

	if (input->role != XNND_ROLE_FREE && input->role != XNND_ROLE_CONTROL)
		return xnnd_error_set(&cli->err, -EINVAL, "input \"%s\" is %s; leave it out", input->name,
				      input->role == XNND_ROLE_STATE ? "the stream's state"
								     : "a constant in the config");

	int rc = file_read(feed->inputs->paths[position], &file, &cli->err);

	if (rc < 0)
		return rc;
	if (is_audio(feed, position) && (rc = load_sound(feed, cli, &file)) == 0)
		return 0;
	if (rc == 0 || rc == -ENOMSG)
		rc = load_rows(feed, position, &file, one_block, &cli->err);
	free(file.data);
	return rc < 0 ? xnnd_error_prefix(&cli->err, rc, "%s", file.name) : 0;
}

int feed_init(struct feed *feed, struct cli *cli, struct inputs *inputs, bool one_block)
{
	*feed = (struct feed){ .inputs = inputs, .n_rows = UINT64_MAX };
	xnnd_audio_numbers(inputs->model, feed->audio);
	if (inputs->n_requests > 1)
		return xnnd_error_set(&cli->err, CLI_USAGE, "a stream takes one file for each input");
	for (size_t i = 0; i < inputs->count; i++) {
		int rc = inputs->paths[i] ? load(feed, cli, i, one_block) : 0;

		if (rc < 0)
			return rc;
	}
	return 0;
}

void feed_fini(struct feed *feed)
{
	sound_reader_free(feed->reader);
	sound_free(feed->sound);
}

/* A mono file goes to every channel, and a mono model hears the mean of all. */
static int fit_sound(struct feed *feed, const struct xnnd_stream_audio *audio, struct xnnd_error *err)
{
	const struct sound_format *format = &feed->format;
	uint32_t rate = audio->rate ? audio->rate : format->rate;

	if (format->n_channels != audio->n_input_channels && format->n_channels != 1 && audio->n_input_channels != 1)
		return xnnd_error_set(err, -EINVAL,
				      "%s has %u channels, but the model takes %u; give it that many, or one",
				      feed->sound_name, format->n_channels, audio->n_input_channels);
	if (feed->reader)
		return 0;
	feed->n_channels = XNND_MIN(format->n_channels, audio->n_input_channels);

	int rc = sound_reader_new(feed->sound, format, rate, feed->n_channels, audio->block, &feed->reader, err);

	return rc < 0 ? xnnd_error_prefix(err, rc, "%s", feed->sound_name) : 0;
}

/* Lists the first row of each array, as the model itself takes it: without an axis of channels. */
static size_t list_first_rows(struct feed *feed)
{
	struct inputs *inputs = feed->inputs;
	size_t n_listed = 0;

	for (size_t i = 0; i < inputs->count; i++) {
		struct xnnd_tensor row = array_tensor(&inputs->arrays[i]);
		int n_axes = 1 + (is_audio(feed, i) && feed->audio[XNND_AUDIO_CHANNELS] > 1);

		if (!row.data || row.shape.rank < n_axes)
			continue;
		if (xnnd_shape_count(&row.shape) == 0)
			row.data = NULL;
		row.shape.rank -= n_axes;
		memmove(row.shape.dims, row.shape.dims + n_axes, (size_t)row.shape.rank * sizeof(*row.shape.dims));
		inputs->list[n_listed++] = (struct xnnd_input){ xnnd_result_input(inputs->model, i)->name, row };
	}
	return n_listed;
}

/* The model may have been reloaded since it was described. */
static int check_rows(const struct feed *feed, const struct xnnd_stream *stream, struct xnnd_error *err)
{
	for (size_t i = 0; i < stream->n_inputs; i++) {
		const struct xnnd_tensor_info *input = xnnd_result_input(stream->description, i);
		const struct array *array = &feed->inputs->arrays[XNND_MIN(input->position, feed->inputs->count)];

		if (input->position >= feed->inputs->count || (feed->sound && !stream->in.layout.n_channels) ||
		    (array->data &&
		     xnnd_shape_span(&array->shape, 1, array->shape.rank) * xnnd_dtype_size(array->dtype) !=
			     input->size))
			return xnnd_error_set(err, -EINVAL,
					      "the stream takes \"%s\" as %s, which the files do not give", input->name,
					      xnnd_shape_text(&input->tensor.shape).text);
	}
	return 0;
}

int feed_open(struct feed *feed, struct cli *cli, uint32_t n_slots, struct xnnd_stream **out)
{
	struct xnnd_stream_options options = { .n_slots = n_slots, .inputs = feed->inputs->list };
	struct xnnd_stream *stream;

	options.n_inputs = list_first_rows(feed);

	int rc = cli_check(cli, xnnd_stream_open(cli->client, cli->args[0], &options, &stream));

	if (rc < 0)
		return rc;
	rc = check_rows(feed, stream, &cli->err);
	if (rc == 0 && feed->sound)
		rc = fit_sound(feed, &stream->audio, &cli->err);
	if (rc == 0)
		rc = knobs_set(cli, stream);
	if (rc == 0)
		*out = stream;
	else
		xnnd_stream_close(stream);
	return rc;
}

static int next_sound(struct feed *feed, const struct xnnd_stream *stream, void *tensor, struct xnnd_error *err)
{
	const float *samples;
	int rc = sound_reader_next(feed->reader, &samples, err);

	if (rc <= 0)
		return rc;
	if (feed->n_fed >= feed->n_rows && !sound_reader_is_in_tail(feed->reader))
		return xnnd_error_set(err, -EINVAL, "%s is longer than the %" PRIu64 " rows of the other files",
				      feed->sound_name, feed->n_rows);
	for (uint32_t channel = 0; channel < stream->in.layout.n_channels; channel++)
		xnnd_signal_write(&stream->in.layout, tensor, channel, 0, samples + channel % feed->n_channels,
				  feed->n_channels, stream->audio.block);
	return 1;
}

int feed_next(struct feed *feed, const struct xnnd_stream *stream, void *const *block, struct xnnd_error *err)
{
	int rc = feed->sound ? next_sound(feed, stream, block[stream->in.index], err) : feed->n_fed < feed->n_rows;

	for (size_t i = 0; rc > 0 && i < stream->n_inputs; i++) {
		const struct xnnd_tensor_info *input = xnnd_result_input(stream->description, i);
		const struct array *array = &feed->inputs->arrays[input->position];
		size_t size = input->size;

		if (!array->data)
			continue;

		/* A control's single row stands for all, and the last row lasts through a sound's tail. */
		uint64_t row = XNND_MIN(feed->n_fed, (uint64_t)array->shape.dims[0] - 1);

		memcpy(block[i], (char *)array->data + row * size, size);
	}
	feed->n_fed += rc > 0;
	return rc;
}

void feed_rewind(struct feed *feed)
{
	if (feed->reader)
		sound_reader_rewind(feed->reader);
	feed->n_fed = 0;
}

uint64_t feed_length(const struct feed *feed)
{
	uint64_t rate = feed->audio[XNND_AUDIO_RATE] ? (uint64_t)feed->audio[XNND_AUDIO_RATE] : feed->format.rate;

	if (feed->sound)
		return XNND_DIV_UP(feed->format.n_frames * rate,
				   (uint64_t)feed->audio[XNND_AUDIO_BLOCK] * feed->format.rate);
	return feed->n_rows == UINT64_MAX ? 0 : feed->n_rows;
}

int feed_explain(int rc, struct xnnd_error *err)
{
	if (rc == -EDOM)
		return xnnd_error_set(err, rc,
				      "the model cannot take this data: an index is out of range, or a value that a "
				      "shape depends on has changed");
	if (rc == -EPIPE)
		return xnnd_error_set(err, rc, "the daemon ended the stream");
	if (rc == -ETIMEDOUT)
		return xnnd_error_set(err, rc, "timed out waiting for the daemon's result");
	return rc < 0 ? xnnd_error_set(err, rc, "%s", strerror(-rc)) : rc;
}

int feed_wait(struct xnnd_stream *stream, const struct cli *cli)
{
	return xnnd_stream_wait(stream, cli->client->timeout_ns ? cli->client->timeout_ns : UINT64_MAX);
}
