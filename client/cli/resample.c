#include "client/cli/resample.h"

#include <stdlib.h>
#include <string.h>

#include "lib/audio/resampler.h"

#define CHUNK 1024 /* frames of a file that are handled at once */

struct sound_reader {
	struct sound *sound;
	struct sound_format format;
	uint32_t rate, n_channels, block, tail;
	struct xnnd_resampler *resampler;
	float *chunk;	/* as the file has it */
	float *samples; /* resampled */
	size_t first, end;
	uint64_t n_read, n_given;
	bool has_ended;
};

int sound_reader_new(struct sound *sound, const struct sound_format *format, uint32_t rate, uint32_t n_channels,
		     uint32_t block, struct sound_reader **out, struct xnnd_error *err)
{
	struct sound_reader *reader = malloc(sizeof(*reader));

	if (!reader)
		return xnnd_error_no_memory(err);
	*reader = (struct sound_reader){ sound, *format, rate, n_channels, .block = block };

	int rc = xnnd_resampler_new(format->rate, rate, n_channels, &reader->resampler, err);

	if (rc == 0) {
		reader->chunk = calloc(CHUNK, format->n_channels * sizeof(float));
		reader->samples =
			calloc(block + xnnd_resampler_most(format->rate, rate, CHUNK), n_channels * sizeof(float));
		rc = reader->chunk && reader->samples ? 0 : xnnd_error_no_memory(err);
	}
	if (rc == 0)
		*out = reader;
	else
		sound_reader_free(reader);
	return rc;
}

void sound_reader_free(struct sound_reader *reader)
{
	if (!reader)
		return;
	xnnd_resampler_free(reader->resampler);
	free(reader->chunk);
	free(reader->samples);
	free(reader);
}

static void mix_down(float *samples, size_t n_channels)
{
	for (size_t i = 0; i < CHUNK; i++) {
		float sum = 0;

		for (size_t channel = 0; channel < n_channels; channel++)
			sum += samples[i * n_channels + channel];
		samples[i] = sum / (float)n_channels;
	}
}

/* Past the file's end it reads silence. */
static int read_chunk(struct sound_reader *reader, struct xnnd_error *err)
{
	size_t n_stored = reader->format.n_channels;
	int n_read = reader->has_ended ? 0 : sound_read(reader->sound, reader->chunk, CHUNK, err);

	if (n_read < 0)
		return n_read;
	reader->n_read += (uint64_t)n_read;
	reader->has_ended = n_read < CHUNK;
	memset(reader->chunk + (size_t)n_read * n_stored, 0, (CHUNK - (size_t)n_read) * n_stored * sizeof(float));
	if (reader->n_channels < n_stored)
		mix_down(reader->chunk, n_stored);
	reader->end -= reader->first;
	memmove(reader->samples, reader->samples + reader->first * reader->n_channels,
		reader->end * reader->n_channels * sizeof(float));
	reader->first = 0;
	reader->end += xnnd_resampler_run(reader->resampler, reader->chunk, CHUNK,
					  reader->samples + reader->end * reader->n_channels);
	return 0;
}

void sound_reader_add_tail(struct sound_reader *reader, uint32_t n_frames)
{
	reader->tail = n_frames;
}

/* At the model's rate. */
static uint64_t length_so_far(const struct sound_reader *reader)
{
	return XNND_DIV_UP(reader->n_read * reader->rate, reader->format.rate);
}

bool sound_reader_is_in_tail(const struct sound_reader *reader)
{
	return reader->has_ended && reader->n_given >= length_so_far(reader) + reader->block;
}

int sound_reader_next(struct sound_reader *reader, const float **samples, struct xnnd_error *err)
{
	while (reader->end - reader->first < reader->block) {
		int rc = read_chunk(reader, err);

		if (rc < 0)
			return rc;
	}
	if (reader->has_ended && (!reader->n_read || reader->n_given >= length_so_far(reader) + reader->tail))
		return 0;
	*samples = reader->samples + reader->first * reader->n_channels;
	reader->first += reader->block;
	reader->n_given += reader->block;
	return 1;
}

uint64_t sound_reader_position(const struct sound_reader *reader)
{
	return reader->n_read;
}

void sound_reader_rewind(struct sound_reader *reader)
{
	sound_rewind(reader->sound);
	xnnd_resampler_reset(reader->resampler);
	reader->first = reader->end = 0;
	reader->n_read = reader->n_given = 0;
	reader->has_ended = false;
}

struct sound_writer {
	struct sound *sound;
	uint32_t n_channels, block;
	struct xnnd_resampler *resampler;
	float *samples, *silence;
	uint64_t n_to_drop, n_written;
};

int sound_writer_new(struct sound *sound, const struct sound_format *format, uint32_t rate, uint32_t block,
		     uint32_t latency, struct sound_writer **out, struct xnnd_error *err)
{
	struct sound_writer *writer = malloc(sizeof(*writer));

	if (!writer)
		return xnnd_error_no_memory(err);
	*writer = (struct sound_writer){ sound, format->n_channels, block, .n_to_drop = latency };

	int rc = xnnd_resampler_new(rate, format->rate, format->n_channels, &writer->resampler, err);

	if (rc == 0) {
		writer->samples =
			calloc(xnnd_resampler_most(rate, format->rate, block), format->n_channels * sizeof(float));
		writer->silence = calloc(block, format->n_channels * sizeof(float));
		rc = writer->samples && writer->silence ? 0 : xnnd_error_no_memory(err);
	}
	if (rc == 0)
		*out = writer;
	else
		sound_writer_free(writer);
	return rc;
}

void sound_writer_free(struct sound_writer *writer)
{
	if (!writer)
		return;
	xnnd_resampler_free(writer->resampler);
	free(writer->samples);
	free(writer->silence);
	free(writer);
}

int sound_writer_add(struct sound_writer *writer, const float *samples, uint64_t n_frames, struct xnnd_error *err)
{
	size_t n_dropped = XNND_MIN(writer->n_to_drop, writer->block);
	uint64_t count = xnnd_resampler_run(writer->resampler, samples + n_dropped * writer->n_channels,
					    writer->block - n_dropped, writer->samples);

	count = XNND_MIN(count, n_frames - writer->n_written);
	writer->n_to_drop -= n_dropped;
	writer->n_written += count;
	return sound_write(writer->sound, writer->samples, (uint32_t)count, err);
}

int sound_writer_flush(struct sound_writer *writer, uint64_t n_frames, struct xnnd_error *err)
{
	int rc = 0;

	while (rc == 0 && writer->n_written < n_frames)
		rc = sound_writer_add(writer, writer->silence, n_frames, err);
	return rc;
}
