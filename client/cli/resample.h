/* resample.h: a sound file as a model hears it, and a model's signal as a sound file of the original's rate. */
#pragma once

#include "client/cli/sound.h"

struct sound_reader;

/*
 * Gives @sound in blocks of @block frames at @rate, with @n_channels: its own number, or 1 for their mean.
 * Borrows @sound.
 */
int sound_reader_new(struct sound *sound, const struct sound_format *format, uint32_t rate, uint32_t n_channels,
		     uint32_t block, struct sound_reader **out, struct xnnd_error *err);
void sound_reader_free(struct sound_reader *reader);
/* Makes it go on for @n_frames of silence past the end, so that a model can give what it holds back. */
void sound_reader_add_tail(struct sound_reader *reader, uint32_t n_frames);
/* Points *samples at the next block, interleaved and padded with silence. Returns 1, 0 at the end, or -errno. */
int sound_reader_next(struct sound_reader *reader, const float **samples, struct xnnd_error *err);
/* True if the last block lay wholly past the file's end. */
bool sound_reader_is_in_tail(const struct sound_reader *reader);
/* How many of the file's frames it has read. */
uint64_t sound_reader_position(const struct sound_reader *reader);
void sound_reader_rewind(struct sound_reader *reader);

struct sound_writer;

/* Writes blocks at @rate to @sound of @format, without their first @latency frames. Borrows @sound. */
int sound_writer_new(struct sound *sound, const struct sound_format *format, uint32_t rate, uint32_t block,
		     uint32_t latency, struct sound_writer **out, struct xnnd_error *err);
void sound_writer_free(struct sound_writer *writer);
/* Takes one interleaved block. The file grows to at most @n_frames. */
int sound_writer_add(struct sound_writer *writer, const float *samples, uint64_t n_frames, struct xnnd_error *err);
/* Writes what the resampler still holds, until the file has @n_frames. */
int sound_writer_flush(struct sound_writer *writer, uint64_t n_frames, struct xnnd_error *err);
