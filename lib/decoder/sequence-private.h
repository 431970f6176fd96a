/* sequence-private.h: a sequence, and the two ways to compute it. */
#pragma once

#include "lib/decoder/decoder-private.h"
#include "lib/decoder/sequence.h"

struct xnnd_sequence {
	struct xnnd_decoder *decoder;
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads;
	const struct xnnd_sequence_way *way;
	void *memory; /* the way's own; NULL until it has been prepared */

	size_t n_plans_made;

	int64_t *tokens;
	bool *starts_step;   /* for each token */
	uint32_t length;     /* of the steps that have succeeded */
	uint32_t end;	     /* the length after the step that has begun */
	uint32_t n_computed; /* the tokens that the way's memory stands for */
	/* The copies that the sequence owns, and what the step has brought, which is copied before its first piece. */
	struct xnnd_tensor *extras, *new_extras;
	bool has_extras, has_new_extras;
};

struct xnnd_sequence_way {
	/* Lowers n_computed to at most @length. */
	void (*rewind)(struct xnnd_sequence *sequence, uint32_t length);
	/* Optional: as xnnd_sequence_shrink(). */
	void (*shrink)(struct xnnd_sequence *sequence);
	bool (*is_ready)(const struct xnnd_sequence *sequence);
	int (*prepare)(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits,
		       struct xnnd_error *err);
	/* Raises n_computed, unless it does something that must come first. */
	int (*advance)(struct xnnd_sequence *sequence, float *logits, struct xnnd_run *run);
	size_t (*bytes)(const struct xnnd_sequence *sequence, uint32_t length);
	void (*free)(struct xnnd_sequence *sequence);
};

/* With static plans over caches that are written in place; and through the file's own inputs and outputs. */
extern const struct xnnd_sequence_way xnnd_in_place_way, xnnd_general_way;

/* The plan of the general way for a first step of one token. Slow. */
int xnnd_general_first_plan(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			    const struct xnnd_decoder_limits *limits, struct xnnd_plan **out, struct xnnd_error *err);
