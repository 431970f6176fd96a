/* decoder-private.h: a decoder's files, and what each of their inputs is for. */
#pragma once

#include <pthread.h>

#include "lib/base/region.h"
#include "lib/decoder/decoder.h"

enum xnnd_input_use {
	XNND_INPUT_TOKENS,
	XNND_INPUT_MASK,      /* a 1 for each token so far */
	XNND_INPUT_POSITIONS, /* of the new tokens; or of the first, if there is room for only one */
	XNND_INPUT_HAS_PAST,
	XNND_INPUT_ONE,	  /* how many positions' logits are wanted */
	XNND_INPUT_SET,	  /* the model's settings give its value */
	XNND_INPUT_PAST,  /* what an output was in the step before */
	XNND_INPUT_EXTRA, /* it comes with the first step */
};

struct xnnd_file_input {
	enum xnnd_input_use use;
	uint32_t index; /* among the pasts, or the extras */
};

/* A tensor that goes from one step to the next. */
struct xnnd_past {
	const char *name;
	enum xnnd_dtype dtype;
	struct xnnd_shape empty; /* before the first step */
	int time_axis;		 /* -1 if it does not grow */
	bool is_cross;		 /* the first step makes it from the extras, and no later one changes it */
};

struct xnnd_decoder_file {
	struct xnnd_model *model;
	struct xnnd_file_input *inputs;
	int *presents; /* for each past, the output that continues it, or -1 */
	uint32_t logits;
	bool takes_chunks; /* more than one token at a time */
};

struct xnnd_decoder {
	struct xnnd_region region;
	struct xnnd_decoder_info info;
	/* For a sequence's first step, and for the others. They have one model, unless there is a pair of files. */
	struct xnnd_decoder_file first, later;
	struct xnnd_model *interface;
	struct xnnd_past *pasts;
	uint32_t n_pasts;
	uint32_t n_extras; /* the ports of info.inputs after the first */
	uint32_t capacity; /* of a cache: the context, or more if that is very short */
	bool sees_ahead;   /* a step's tokens may see its later ones, so it cannot be cut into pieces */
	/* Those made while loading, which keep the packed weights alive. */
	struct xnnd_decoder_plans *plans;
	struct xnnd_plan *general_plan;

	pthread_mutex_t lock;
	struct xnnd_decoder_plans *recent; /* guarded by lock: for other shapes of the extras, the newest first */
};

/* Finds the files, the pasts and the ports, by the names that exporters give. Takes a reference on @model. */
int xnnd_decoder_describe(struct xnnd_decoder *decoder, struct xnnd_model *model, struct xnnd_error *err);

/* True if the file for a step after @n_past tokens is right for more than one token. */
bool xnnd_decoder_takes_many(const struct xnnd_decoder *decoder, int64_t n_past);

/* Where in a sequence a run is. */
struct xnnd_span {
	int64_t n_past, n_tokens;
};

/* An input that the decoder makes up. Element i of each row is first + i * step. */
struct xnnd_supplied {
	struct xnnd_shape shape;
	int64_t first, step;
};

/* For the tokens, only the shape counts. Not for pasts, extras, or inputs that the settings give. */
struct xnnd_supplied xnnd_decoder_supply(const struct xnnd_decoder_file *file, uint32_t input, struct xnnd_span span);
