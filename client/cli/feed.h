/* feed.h: from "MODEL [NAME=]FILE..." to a stream's blocks. A file is a sound, or an array with a row per block. */
#pragma once

#include "client/cli/inputs.h"
#include "client/cli/resample.h"
#include "client/stream.h"

struct feed {
	struct inputs *inputs; /* its arrays have a leading axis of rows */
	int64_t audio[XNND_N_AUDIO_NUMBERS];
	uint64_t n_rows; /* of the arrays, or UINT64_MAX if only controls have one, with a single row */
	uint64_t n_fed;

	struct sound *sound; /* or NULL */
	const char *sound_name;
	struct sound_format format;
	struct sound_reader *reader; /* once a stream is open */
	uint32_t n_channels;	     /* that the reader gives */
};

/* Reads the files. With @one_block, a file of the input's own rank is one block. Call _fini() after a failure too. */
int feed_init(struct feed *feed, struct cli *cli, struct inputs *inputs, bool one_block);
void feed_fini(struct feed *feed);
/* Opens a stream for these blocks, with the controls of --set. */
int feed_open(struct feed *feed, struct cli *cli, uint32_t n_slots, struct xnnd_stream **out);
/* Writes the next block's inputs that have a file; a sound's last is padded with silence. Returns 1, 0 or -errno. */
int feed_next(struct feed *feed, const struct xnnd_stream *stream, void *const *block, struct xnnd_error *err);
void feed_rewind(struct feed *feed);
/* The number of blocks, as far as the files say it in advance; or 0. */
uint64_t feed_length(const struct feed *feed);

/* Waits for the oldest result, for as long as --timeout allows. */
int feed_wait(struct xnnd_stream *stream, const struct cli *cli);
/* Words the error @rc of a push, a wait or a pull, and returns it. */
int feed_explain(int rc, struct xnnd_error *err);
