/* engine-private.h: what the files of libxnnd-engine share. */
#pragma once

#include "include/xnnd/engine.h"
#include "lib/runtime/instance.h"
#include "lib/settings/model.h"

struct xnnd_engine_model {
	struct xnnd_plan *plan;
};

struct xnnd_engine_instance {
	struct xnnd_instance *instance;
	struct xnnd_state *state;
	uint32_t n_inputs, n_outputs;
	struct xnnd_engine_tensor *tensors; /* the inputs, then the outputs */
	void **data;			    /* likewise */
	struct xnnd_tensor *results;	    /* if the outputs are sized late; else NULL */
};

/* What xnnd_engine_error() gives. */
extern _Thread_local struct xnnd_error xnnd_engine_failure;

/* Reads and plans the model of @config, for its first set of shapes. */
int xnnd_engine_model_new(const struct xnnd_model_config *config, struct xnnd_engine_model **out);
/* xnnd_engine_run(), which with @keeps_state leaves the state as it was. RT-safe. */
int xnnd_engine_run_once(struct xnnd_engine_instance *instance, bool keeps_state);
