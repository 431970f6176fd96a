/* plans.h: the static plans of a decoder whose cache is kept in place, for one set of shapes of its extras. */
#pragma once

#include <stdatomic.h>

#include "lib/decoder/decoder-private.h"

#define XNND_MAX_CHUNK 64
#define XNND_N_CHUNK_SIZES 4
/* How many sets a decoder keeps, beside the one that it was loaded with. */
#define XNND_RECENT_PLANS 4

/* Each plan has the inputs that recognise.h lists. */
struct xnnd_decoder_plans {
	atomic_uint refs;
	struct xnnd_decoder_plans *next; /* guarded by the decoder's lock */
	struct xnnd_plan *cross;	 /* makes the keys and values of cross-attention; NULL if there are none */
	/* By rising number of tokens. The first is for one, and only it gives logits. */
	struct xnnd_plan *chunks[XNND_N_CHUNK_SIZES];
	uint32_t n_chunks;
};

/* -ENOTSUP means that the pattern is not there, and @err says what is in the way. Slow. */
int xnnd_decoder_plans_new(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			   const struct xnnd_decoder_limits *limits, struct xnnd_decoder_plans **out,
			   struct xnnd_error *err);
/* The same, but a set that the decoder has kept is shared, and a new one is kept. Returns how many plans it made. */
int xnnd_decoder_plans_find(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			    const struct xnnd_decoder_limits *limits, struct xnnd_decoder_plans **out,
			    struct xnnd_error *err);
void xnnd_decoder_plans_unref(struct xnnd_decoder_plans *plans);

/* These are RT-safe. */
bool xnnd_decoder_plans_match(const struct xnnd_decoder *decoder, const struct xnnd_decoder_plans *plans,
			      const struct xnnd_tensor *extras);
size_t xnnd_decoder_plans_bytes(const struct xnnd_decoder_plans *plans);

/* The longest sequence, up to @wanted tokens, for which the model has positions. @wanted if there is no telling. */
int xnnd_decoder_find_context(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			      const struct xnnd_decoder_limits *limits, uint32_t wanted, uint32_t *out,
			      struct xnnd_error *err);

/* Sets sees_ahead from the masks of long steps. A step that cannot be sampled does not count. */
int xnnd_decoder_study_prompts(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			       const struct xnnd_decoder_limits *limits, struct xnnd_error *err);

/* True for a failure that comes from what the model is, and not from the limits or the machine. */
static inline bool xnnd_decoder_is_refusal(int rc)
{
	return rc == -EINVAL || rc == -ENOTSUP;
}
