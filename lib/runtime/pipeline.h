/* pipeline.h: a model that is made of stages in a row, spliced into one graph. */
#pragma once

#include "lib/pipeline/op.h"
#include "lib/runtime/model.h"

#define XNND_PIPELINE_MAX_STAGES 64

struct xnnd_pipeline_stage {
	/* Either a built-in stage, */
	const struct xnnd_pipeline_op *op;
	struct xnnd_pipeline_setting settings[XNND_PIPELINE_MAX_KEYS];

	/* or a file. */
	const char *path;
	struct xnnd_model_options options;
	const char *input;  /* that takes the last stage's result; NULL for the first free one */
	const char *output; /* the only one to pass on; NULL for all */
};

/*
 * xnnd_model_new() for @options that have stages. @source is the first file among them, or XNND_NO_FILE. It comes to
 * hold the other files as its parts, and its pool of constants serves them all.
 */
int xnnd_pipeline_new(struct xnnd_source *source, const struct xnnd_model_options *options, struct xnnd_model **out,
		      struct xnnd_error *err);
