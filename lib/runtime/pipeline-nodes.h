/*
 * pipeline-nodes.h: the operators of a pipeline's graph, which expand once shapes are known.
 *
 * A stream runs the graph once for each block. A request to a pipeline with audio settings brings many blocks, so there
 * every tensor that comes from the signal has a leading axis that counts them.
 *
 * Each node has a twin that works on one block of constant silence. Only twins that a window reads are ever expanded.
 */
#pragma once

#include "lib/runtime/model-private.h"
#include "lib/runtime/pipeline.h"

/* The parameters of all these operators. It lives as long as the pipeline, as does all that it points to. */
struct xnnd_pipeline_node {
	const char *label;
	bool is_twin;
	uint32_t block; /* the pipeline's; 0 without audio settings */
	int axis;	/* of time, in the pipeline's first input; else -1 */
	/* Where each of the leading inputs comes from. */
	const struct xnnd_port *from;
	const char *const *names;

	/* A built-in stage */
	const struct xnnd_pipeline_op *op;
	const struct xnnd_pipeline_setting *settings;
	struct xnnd_pipeline_flow before, after;

	/* A file */
	const struct xnnd_model *model;
	const struct xnnd_port *to; /* of a fit or a supply */
	const struct xnnd_graph *body;
	const uint32_t *inputs, *outputs; /* the model's positions of the body's ports */
	uint32_t n_states, n_chained;	  /* how many of the body's inputs are state, and come from the last stage */
};

/* What a built-in stage's node reads after the results of the stage before. Each may be absent. */
enum {
	XNND_PIPELINE_SPECTRUM_OPERAND,
	XNND_PIPELINE_SILENCE_OPERAND,
	XNND_PIPELINE_MODEL_INPUT_OPERAND,
	XNND_PIPELINE_N_OPERANDS
};

/* (an input of the pipeline) -> the same, with the signal cut into blocks */
extern const struct xnnd_op xnnd_op_pipeline_enter;
/* (results..., the operands above) -> result */
extern const struct xnnd_op xnnd_op_pipeline_builtin;
/* (result) -> the same in the type and shape of a file's input, with its audio history */
extern const struct xnnd_op xnnd_op_pipeline_fit;
/* (a file's chained input) -> another of its inputs, which the built-in stage after it gives */
extern const struct xnnd_op xnnd_op_pipeline_supply;
/* (chained inputs..., other inputs...) -> outputs. It runs the body for each block, and carries the state. */
extern const struct xnnd_op xnnd_op_pipeline_call;
/* The body's only node: (state..., chained inputs..., other inputs...) -> (next state..., outputs...) */
extern const struct xnnd_op xnnd_op_pipeline_invoke;
/* (a file's audio output) -> the same without what repeats earlier blocks */
extern const struct xnnd_op xnnd_op_pipeline_trim;
/* (result, the pipeline's signal) -> the result with its blocks joined */
extern const struct xnnd_op xnnd_op_pipeline_leave;
