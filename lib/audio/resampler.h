/* resampler.h: changes the rate of interleaved floats. Frame k of the result is the signal at time k / rate exactly. */
#pragma once

#include <stdint.h>

#include "lib/base/error.h"

#define XNND_MIN_RATE 1000
#define XNND_MAX_RATE 768000
#define XNND_MAX_RATE_RATIO 64 /* the filter grows with it */

struct xnnd_resampler;

/* Returns 0, or -EINVAL if the rates differ and are past the limits above. */
int xnnd_resampler_check(uint32_t from_rate, uint32_t to_rate, struct xnnd_error *err);
/* Between equal rates it only copies. Returns 0, -EINVAL or -ENOMEM. */
int xnnd_resampler_new(uint32_t from_rate, uint32_t to_rate, uint32_t n_channels, struct xnnd_resampler **out,
		       struct xnnd_error *err);
void xnnd_resampler_free(struct xnnd_resampler *resampler);
/* How many frames past an instant it must be given before it gives the frame of that instant. */
uint32_t xnnd_resampler_lookahead(uint32_t from_rate, uint32_t to_rate);
/* At most what it allocates. */
size_t xnnd_resampler_bytes(uint32_t from_rate, uint32_t to_rate, uint32_t n_channels);

/* These are RT-safe. */

/* The most frames that @n_frames can lead to. */
size_t xnnd_resampler_most(uint32_t from_rate, uint32_t to_rate, size_t n_frames);
/* Takes all @n_frames, which fit 31 bits, and returns how many it wrote. @out has room for the most. */
size_t xnnd_resampler_run(struct xnnd_resampler *resampler, const float *in, size_t n_frames, float *out);
void xnnd_resampler_reset(struct xnnd_resampler *resampler);
