/*
 * sample.h: a decoder's graph at one place in a sequence. Its masks and positions are constants, and its attention has
 * been found. What differs between two samples is what depends on the place.
 */
#pragma once

#include "lib/decoder/decoder-private.h"
#include "lib/graph/builder.h"

/*
 * Its graph has the file's inputs, by position. Output 0 is the logits, and output 1 + i continues past i, or is the
 * logits again if nothing does. The builder stays open, so that constants can be computed.
 */
struct xnnd_sample {
	struct xnnd_builder b;
	const struct xnnd_decoder_file *file;
	struct xnnd_span span;
};

struct xnnd_sampling {
	const struct xnnd_decoder *decoder;
	struct xnnd_build_options options;
	const struct xnnd_tensor *extras;
	const struct xnnd_shape *pasts; /* as the first step makes them; not needed for a sample without a past */
};

struct xnnd_build_options xnnd_decoder_build_options(const struct xnnd_decoder *decoder,
						     const struct xnnd_decoder_limits *limits);

/* Without a past it is of the decoder's first file. Borrows @err. It needs xnnd_sample_fini() even after a failure. */
int xnnd_sample_init(struct xnnd_sample *sample, const struct xnnd_sampling *sampling, struct xnnd_span span,
		     struct xnnd_error *err);
/* A zeroed sample may be finished too. */
void xnnd_sample_fini(struct xnnd_sample *sample);

static inline uint32_t xnnd_sample_logits(const struct xnnd_sample *sample)
{
	return sample->b.graph->outputs.ids[0];
}

static inline uint32_t xnnd_sample_present(const struct xnnd_sample *sample, uint32_t past)
{
	return sample->b.graph->outputs.ids[1 + past];
}

/* The shapes of what a sample without a past makes. The caller frees them; NULL if memory is out. */
struct xnnd_shape *xnnd_sample_past_shapes(const struct xnnd_sample *sample, uint32_t n_pasts);

/* 16-bit keys of cross-attention are held as float32, which is what attention reads. */
static inline enum xnnd_dtype xnnd_held_dtype(enum xnnd_dtype dtype)
{
	return xnnd_dtype_is_half(dtype) ? XNND_F32 : dtype;
}
