/*
 * converter.h: runs a model's blocks, at its rate, from a host's frames at another. The output is late by a fixed
 * number of the host's frames.
 */
#pragma once

#include "lib/audio/signal.h"
#include "lib/base/error.h"

struct xnnd_converter;

struct xnnd_converter_format {
	uint32_t host_rate, model_rate;
	uint32_t block, model_latency; /* in the model's frames */
	uint32_t step;		       /* each call brings a multiple of this many frames */
	struct xnnd_signal in, out;    /* of the model; `out` may have no channels */
};

/* The model, with the tensors that its signals are in. */
struct xnnd_converter_model {
	void *in;
	const void *out;
	int (*run)(void *context); /* returns 0 or -errno */
	void *context;
};

/* Returns 0, or -EINVAL if the rates or sizes are past the limits. The other functions need a format that passed. */
int xnnd_converter_check(const struct xnnd_converter_format *format, struct xnnd_error *err);
/* In the host's frames, with the model's own. */
uint32_t xnnd_converter_latency(const struct xnnd_converter_format *format);
size_t xnnd_converter_bytes(const struct xnnd_converter_format *format);

int xnnd_converter_new(const struct xnnd_converter_format *format, struct xnnd_converter **out, struct xnnd_error *err);
void xnnd_converter_free(struct xnnd_converter *converter);
/* The memory that a run touches, apart from the resamplers' own. */
const void *xnnd_converter_memory(const struct xnnd_converter *converter, size_t *size);

/*
 * RT-safe if the model is. @in and @out hold @n_frames of each channel, one channel after another, and may be the same
 * memory. @out is not touched if the model gives no signal. Returns 0, or what a run did: that block is then silence.
 */
int xnnd_converter_process(struct xnnd_converter *converter, const struct xnnd_converter_model *model, const float *in,
			   float *out, size_t n_frames);
/* RT-safe. */
void xnnd_converter_reset(struct xnnd_converter *converter);
