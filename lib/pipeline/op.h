/*
 * op.h: the stages of a pipeline that xnnd provides itself. docs/pipelines.md describes them.
 *
 * A new one is a struct xnnd_pipeline_op, a row in ops.c, and nothing else: its keys are read from their table here.
 */
#pragma once

#include "lib/graph/builder.h"

#define XNND_PIPELINE_MAX_KEYS 9
#define XNND_PIPELINE_MAX_LENGTH (1 << 20) /* of a frame, a hop or a window */

enum xnnd_pipeline_key_kind {
	XNND_PIPELINE_INTEGER,
	XNND_PIPELINE_NUMBER,
	XNND_PIPELINE_NUMBERS, /* a list, or one number in its place */
	XNND_PIPELINE_CHOICE,  /* its number is the word's position */
	XNND_PIPELINE_FLAG,    /* its number is 0 or 1 */
};

struct xnnd_pipeline_key {
	const char *name;
	enum xnnd_pipeline_key_kind kind;
	double min, max;
	double fallback; /* its number if it is left out */
	bool is_required;
	const char *const *words; /* of a choice; ends with NULL */
};

/* What the settings say for one key. */
struct xnnd_pipeline_setting {
	bool is_given;
	double number;
	const double *numbers;
	size_t n_numbers;
};

enum xnnd_pipeline_content {
	XNND_PIPELINE_ANY,
	XNND_PIPELINE_FEATURES, /* known to be neither of the next two */
	XNND_PIPELINE_SIGNAL,	/* samples, along the last axis */
	XNND_PIPELINE_SPECTRUM, /* [..., bins, frames, 2] */
};

/* What is known at a point of the pipeline before any shape is. */
struct xnnd_pipeline_flow {
	uint32_t rate, block; /* 0 without audio settings */
	uint32_t latency;     /* samples by which the stages so far make the signal late */
	enum xnnd_pipeline_content content;
	/* Of the latest stft. Its size is 0 if there has been none. */
	struct xnnd_pipeline_framing {
		int64_t size, n_points, hop;
		int window;
	} stft;
};

/* One stage, as it is built. */
struct xnnd_pipeline_call {
	const struct xnnd_pipeline_setting *settings; /* by the operator's keys */
	struct xnnd_pipeline_flow before, after;
	/* All results of the stage before, as float32 and with their names. The first is the one to work on. */
	const uint32_t *in;
	const char *const *names;
	uint32_t n_in;
	/* Each of these is set only if the operator's flag asks for it, and there is one. */
	uint32_t spectrum;    /* what the latest stft gave */
	uint32_t silence;     /* what in[0] is for one block of silence; it never has the axis of blocks */
	uint32_t model_input; /* what the latest file took; only its shape may be used */
	/*
	 * 1 in a request to a pipeline with audio settings: axis 0 of every tensor then counts the blocks, and the
	 * rest is as in a stream. Otherwise 0.
	 */
	int n_leading;
};

enum xnnd_pipeline_flag {
	XNND_PIPELINE_ELEMENTWISE = 1 << 0, /* each element of its result comes from the same one of its input */
	XNND_PIPELINE_REMEMBERS = 1 << 1,   /* it calls xnnd_pipeline_remember() */
	XNND_PIPELINE_SLIDES = 1 << 2,	    /* what follows it may be computed incrementally */
	XNND_PIPELINE_READS_SPECTRUM = 1 << 3,
	XNND_PIPELINE_READS_SILENCE = 1 << 4,
	XNND_PIPELINE_READS_MODEL_INPUT = 1 << 5,
	XNND_PIPELINE_MAKES_SPECTRUM = 1 << 6,
};

struct xnnd_pipeline_op {
	const char *name;
	const char *output; /* the name of its result; NULL for "output" */
	int64_t n_columns;  /* if not 0, its result is any number of rows of this length */
	uint32_t flags;
	struct xnnd_pipeline_key keys[XNND_PIPELINE_MAX_KEYS + 1]; /* they end with one that has no name */
	/* Optional: checks the settings, and updates @flow. Without it, the result is neither a signal nor a spectrum.
	 */
	int (*describe)(const struct xnnd_pipeline_setting *settings, struct xnnd_pipeline_flow *flow,
			struct xnnd_error *err);
	/* Returns the float32 result. It fails through the builder, which names the stage. */
	uint32_t (*build)(struct xnnd_builder *b, const struct xnnd_pipeline_call *call);
	/* Optional: the names, up to a NULL, of the inputs that it gives to a file just before it. */
	const char *const *supplied;
	/* Returns one of those, for a file whose own input is @model_input. The @declared shape may be open. */
	uint32_t (*supply)(struct xnnd_builder *b, uint32_t model_input, enum xnnd_dtype dtype,
			   const struct xnnd_shape *declared);
};

/* Ends with NULL. */
extern const struct xnnd_pipeline_op *const xnnd_pipeline_ops[];

/* One block's shape of @x, which has @n_leading axes of blocks. */
struct xnnd_shape xnnd_pipeline_shape(const struct xnnd_builder *b, uint32_t x, int n_leading);
/* Gives each block of @x the @shape. */
uint32_t xnnd_pipeline_reshape(struct xnnd_builder *b, uint32_t x, int n_leading, const struct xnnd_shape *shape);
/* True if adding and dropping axes of length 1 makes *shape into @wanted, which may be open. *shape is then that. */
bool xnnd_pipeline_match(struct xnnd_shape *shape, const struct xnnd_shape *wanted);
/* Reshapes @x in that way, or fails with both shapes. @taker says who wants it: "it", or "input \"x\"". */
uint32_t xnnd_pipeline_fit(struct xnnd_builder *b, uint32_t x, int n_leading, const struct xnnd_shape *wanted,
			   const char *taker);
/*
 * Puts before each block of @x, along @axis of a block, the @history rows that came before it. Before the first block
 * they are copies of the constant @start, which has length 1 there; or zeros, if it is XNND_NO_VALUE.
 */
uint32_t xnnd_pipeline_remember(struct xnnd_builder *b, uint32_t x, int n_leading, int axis, int64_t history,
				uint32_t start);
/* Joins the blocks along axis 0 of @x into one, along @axis of a block. */
uint32_t xnnd_pipeline_join(struct xnnd_builder *b, uint32_t x, int axis);
/* The reverse, with each block of @length starting @step after the last. */
uint32_t xnnd_pipeline_split(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, int64_t step);
/* Adds frames [..., n, size], which start @hop apart, into the n * @hop samples that they complete. */
uint32_t xnnd_pipeline_overlap_add(struct xnnd_builder *b, uint32_t frames, int n_leading, int64_t hop);
/* Checks that frames of @size can be added @hop apart, and counts the delay of that in @flow. */
int xnnd_pipeline_describe_overlap(int64_t size, int64_t hop, struct xnnd_pipeline_flow *flow, struct xnnd_error *err);
/* From a spectrum to its squared magnitudes, as [..., frames, bins]. */
uint32_t xnnd_pipeline_power(struct xnnd_builder *b, uint32_t spectrum);
