/*
 * decoder.h: a model that takes tokens and gives the next one's logits, with its cache, mask and positions supplied.
 * Any thread may use a decoder. What one stream remembers is a sequence: see sequence.h.
 */
#pragma once

#include "lib/runtime/plan.h"

#define XNND_DEFAULT_CONTEXT 4096
#define XNND_MAX_CONTEXT (1 << 20)

struct xnnd_decoder;

/* How planning is bounded and interrupted, as in struct xnnd_plan_request. */
struct xnnd_decoder_limits {
	size_t max_bytes;
	struct xnnd_checkpoint *checkpoint;
};

struct xnnd_decoder_info {
	/* What a step takes: "input_ids", and then the inputs that come with a sequence's first step. */
	const struct xnnd_port *inputs;
	uint32_t n_inputs;
	struct xnnd_port logits; /* float32 [1, 1, vocabulary] */
	uint32_t context;	 /* the most tokens in a sequence */
	const char *obstacle;	 /* why the cache is not kept in place; NULL if it is */
	size_t token_bytes;	 /* of cache for each token, if it is kept in place */
	uint64_t token_work;	 /* as in a plan */
	size_t own_bytes;	 /* the most that its plans take; their weights count in xnnd_source_bytes() */
};

/*
 * Takes a reference on @model. If that is one of a pair of files, the other is read as a companion. @context is the
 * most tokens that are wanted, or 0 for the default; a model that has fewer positions gets as many as it has.
 * Returns 0, -EINVAL (@model is no decoder), or fails as xnnd_plan_new() does. Slow.
 */
int xnnd_decoder_new(struct xnnd_model *model, uint32_t context, const struct xnnd_decoder_limits *limits,
		     struct xnnd_decoder **out, struct xnnd_error *err);
/* Its sequences must have been freed. */
void xnnd_decoder_free(struct xnnd_decoder *decoder);

/* These live as long as @decoder. */
const struct xnnd_decoder_info *xnnd_decoder_info(const struct xnnd_decoder *decoder);
/* A model with the ports of a step, which describes the decoder and finds its inputs, but cannot be planned. */
struct xnnd_model *xnnd_decoder_interface(const struct xnnd_decoder *decoder);
/* The plan of one token, for inspection; NULL unless the cache is kept in place. */
struct xnnd_plan *xnnd_decoder_token_plan(const struct xnnd_decoder *decoder);
