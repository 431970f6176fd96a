/* sound.h: sound files, as interleaved floats from -1 to 1. Without libsndfile, opening one fails. */
#pragma once

#include <stdint.h>

#include "client/cli/file.h"

struct sound;

struct sound_format {
	uint32_t rate, n_channels;
	uint64_t n_frames;   /* as the header says, which may be wrong; 0 if it does not */
	const char *warning; /* to follow the file's name, as in "is cut short"; or NULL */
};

/*
 * On success it takes @file's bytes. Messages leave the file's name to the caller. -ENOMSG if it is no sound file at
 * all.
 */
int sound_open(const struct file *file, struct sound **out, struct sound_format *format, struct xnnd_error *err);
/* Goes back to the first frame. */
void sound_rewind(struct sound *sound);
/* Returns the number of frames, which is short only at the end, or -EBADMSG. */
int sound_read(struct sound *sound, float *samples, uint32_t n_frames, struct xnnd_error *err);

/* A WAV file of floats, one at a time. Borrows @path, where it appears only once sound_finish() has succeeded. */
int sound_create(const char *path, const struct sound_format *format, struct sound **out, struct xnnd_error *err);
int sound_write(struct sound *sound, const float *samples, uint32_t n_frames, struct xnnd_error *err);
int sound_finish(struct sound *sound, struct xnnd_error *err);

void sound_free(struct sound *sound);
