/* recognise.h: from two samples of a decoder to one graph that serves at any place, with its caches written in place.
 */
#pragma once

#include "lib/decoder/sample.h"

/*
 * The inputs of every graph that a decoder makes. After these come the extras, and an entry for each past, which is
 * empty unless it is of cross-attention. Then come the caches.
 */
enum {
	XNND_SLOT_TOKENS, /* int64 */
	XNND_SLOT_SPAN,	  /* as cached attention takes it */
	XNND_SLOT_EXTRAS
};

static inline uint32_t xnnd_slot_of_past(const struct xnnd_decoder *decoder, uint32_t past)
{
	return XNND_SLOT_EXTRAS + decoder->n_extras + past;
}

static inline uint32_t xnnd_slot_of_cache(const struct xnnd_decoder *decoder, uint32_t cache)
{
	return xnnd_slot_of_past(decoder, decoder->n_pasts) + cache;
}

/*
 * Builds through the empty @b. The samples have as many tokens, and @far ends where the caches do. For one token, the
 * output is the logits. A graph for more only fills the caches. If the pattern is not there, @b fails with -ENOTSUP.
 */
void xnnd_recognise_decoder(struct xnnd_builder *b, const struct xnnd_sampling *sampling, struct xnnd_sample *far,
			    struct xnnd_sample *near);

/* Builds the part of the sample without a past that makes the pasts of cross-attention, which are the outputs. */
void xnnd_recognise_cross(struct xnnd_builder *b, const struct xnnd_sampling *sampling, struct xnnd_sample *first);
