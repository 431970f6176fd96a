/* study.h: looking at one model without serving it. Results go to stdout; failures are returned. */
#pragma once

#include "daemon/config/config.h"
#include "lib/decoder/decoder.h"
#include "lib/runtime/trial.h"

struct xnnd_study_stage {
	struct xnnd_plan *plan;
	uint32_t first_step; /* among those of all stages */
	uint32_t n_turns;    /* how often it ran */
};

/* In the order in which they first ran. A plan without stages is one. */
struct xnnd_study_stages {
	struct xnnd_stage_watcher watcher;
	struct xnnd_study_stage all[64];
	uint32_t count, n_steps;
	bool has_more;
	uint64_t *step_ns; /* once it is set, the watcher has each step's time added there */
};

struct xnnd_study {
	const struct xnnd_model_config *config;
	const struct xnnd_shape_set *shapes; /* or NULL */
	bool stream;			     /* wanted if the model has state; after the import, whether it has */

	struct xnnd_source *source;
	struct xnnd_model *model;
	struct xnnd_decoder *decoder; /* if the config says so. The plan is then that of one token. */
	struct xnnd_plan *plan;
	struct xnnd_trial trial;
	struct xnnd_study_stages stages;
};

/* Inputs, outputs, operators and steps. -ENOTSUP, after all that, if something is unsupported. */
int xnnd_inspect(struct xnnd_study *study, struct xnnd_error *err);
/* The time of each step. */
int xnnd_profile(struct xnnd_study *study, struct xnnd_error *err);

int xnnd_study_import(struct xnnd_study *study, bool allow_unsupported, struct xnnd_error *err);
/* -EAGAIN if it is a decoder that has no static plan. */
int xnnd_study_plan(struct xnnd_study *study, struct xnnd_error *err);
/* Starts the trial, and runs it once if the plan is staged. After a failure, the stages up to it are there. */
int xnnd_study_find_stages(struct xnnd_study *study, struct xnnd_error *err);
/* The heading of stage @index, if the plan is staged. */
void xnnd_study_print_stage(const struct xnnd_study *study, uint32_t index);
void xnnd_study_fini(struct xnnd_study *study);
/* Prints @text, which comes from a file, without its control characters. */
void xnnd_study_print(const char *text);
