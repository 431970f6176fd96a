/* signal.h: where a block's samples are in a tensor, and their conversion from and to floats. All RT-safe. */
#pragma once

#include "lib/base/tensor.h"

/* Every axis but time counts as channels. Zeroed is no signal. */
struct xnnd_signal {
	enum xnnd_dtype dtype;
	float scale; /* 0 unless it is quantised */
	int32_t zero_point;
	uint32_t n_channels;
	size_t length, inner; /* of the time axis, and of all axes after it */
	size_t first;	      /* the block is the end of the time axis */
};

/* The signal in @tensor, whose time @axis may be -1. It has no channels if that axis does not hold a @block. */
struct xnnd_signal xnnd_signal_of(const struct xnnd_tensor *tensor, float scale, int32_t zero_point, int axis,
				  int64_t block);
/* The time axis of an output of @shape, or -1. */
int xnnd_signal_find_time(const struct xnnd_shape *shape, int input_rank, int input_axis, int64_t block);

/* Copy @n_frames of one channel, from frame @at of the block. The floats are @step apart. */
void xnnd_signal_write(const struct xnnd_signal *signal, void *tensor, uint32_t channel, size_t at,
		       const float *samples, size_t step, size_t n_frames);
void xnnd_signal_read(const struct xnnd_signal *signal, const void *tensor, uint32_t channel, size_t at, float *samples,
		      size_t step, size_t n_frames);
