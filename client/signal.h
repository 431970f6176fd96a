/* signal.h: where a block's samples are in a tensor, and their conversion from and to floats. All RT-safe. */
#pragma once

#include "client/result.h"

/* Every axis but time counts as channels. Zeroed is no signal. */
struct xnnd_signal {
	size_t index; /* among the stream's inputs or outputs */
	const struct xnnd_tensor_info *info;
	uint32_t n_channels;
	size_t length, inner; /* of the time axis, and of all axes after it */
	size_t first;	      /* the block is the end of the time axis */
};

/* The audio settings in a reply to describe or stream open. */
void xnnd_audio_numbers(const struct xnnd_result *description, int64_t numbers[XNND_N_AUDIO_NUMBERS]);
/* Finds the two signals in a stream's description, which they borrow. */
void xnnd_signals_find(const struct xnnd_result *description, struct xnnd_signal *in, struct xnnd_signal *out);

/* Copy @n_frames of one channel, from frame @at of the block. The floats are @step apart. */
void xnnd_signal_write(const struct xnnd_signal *signal, void *tensor, uint32_t channel, size_t at,
		       const float *samples, size_t step, size_t n_frames);
void xnnd_signal_read(const struct xnnd_signal *signal, const void *tensor, uint32_t channel, size_t at, float *samples,
		      size_t step, size_t n_frames);
