/* trial.h: learns about a model by planning and running it on made-up inputs. All is slow. */
#pragma once

#include "lib/base/region.h"
#include "lib/runtime/instance.h"

/* An instance with all that it needs to run. */
struct xnnd_trial {
	struct xnnd_instance *instance;
	struct xnnd_run run; /* with results if the plan is staged, else with outputs */

	/* private */
	struct xnnd_region region;
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads;
};

/* The caller ends @trial either way. */
int xnnd_trial_init(struct xnnd_trial *trial, struct xnnd_plan *plan, unsigned n_threads, struct xnnd_error *err);
/* One run with @run, which may be a changed copy of trial->run. */
int xnnd_trial_run(struct xnnd_trial *trial, struct xnnd_run *run, struct xnnd_error *err);
void xnnd_trial_fini(struct xnnd_trial *trial);

/*
 * Looks for what only planning or a later stage would find unsupported, with guesses for the open dimensions.
 * Returns -ENOTSUP or -EBADMSG if it finds some, and otherwise 0, also if no guess fits the model.
 */
int xnnd_model_try(struct xnnd_model *model, struct xnnd_error *err);
/* True if plans of @model are not_realtime, as far as such guesses show; @reason then says why. Computes no layer. */
bool xnnd_model_is_not_realtime(const struct xnnd_model *model, struct xnnd_error *reason);
