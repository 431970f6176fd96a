/* study.h: looking at one model without serving it. Results go to stdout; failures are returned. */
#pragma once

#include "daemon/config/config.h"
#include "lib/decoder/decoder.h"
#include "lib/runtime/instance.h"

struct xnnd_study {
	const struct xnnd_model_config *config;
	const struct xnnd_shape_set *shapes; /* or NULL */
	bool stream;			     /* wanted if the model has state; after the import, whether it has */

	struct xnnd_source *source;
	struct xnnd_model *model;
	struct xnnd_decoder *decoder; /* if the config says so. The plan is then that of one token. */
	struct xnnd_plan *plan;
};

/* Inputs, outputs, operators and steps. -ENOTSUP, after all that, if something is unsupported. */
int xnnd_inspect(struct xnnd_study *study, struct xnnd_error *err);
/* The time of each step. */
int xnnd_profile(struct xnnd_study *study, struct xnnd_error *err);

int xnnd_study_import(struct xnnd_study *study, bool allow_unsupported, struct xnnd_error *err);
/* -EAGAIN if the plan depends on the value of an input that has none, or a decoder has no static plan. */
int xnnd_study_plan(struct xnnd_study *study, struct xnnd_error *err);
void xnnd_study_fini(struct xnnd_study *study);
/* Prints @text, which comes from a file, without its control characters. */
void xnnd_study_print(const char *text);
