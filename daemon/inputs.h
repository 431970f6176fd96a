/* inputs.h: which of a model's inputs each given tensor is. */
#pragma once

#include "daemon/job.h"

/*
 * Copies each given tensor to its position in @inputs, which is zeroed and has one entry per model input, and checks
 * it as xnnd_model_check_input() does. Inputs that are left out keep XNND_DTYPE_NONE. Returns 0 or -EINVAL.
 */
int xnnd_inputs_place(const struct xnnd_model *model, const struct xnnd_job_input *given, size_t n_given, bool stream,
		      struct xnnd_tensor *inputs, struct xnnd_error *err);
/* -EINVAL, with what is expected, if a free input has no data. */
int xnnd_inputs_check_complete(const struct xnnd_model *model, const struct xnnd_tensor *inputs,
			       struct xnnd_error *err);
/* Gives each control that steers, and was left out, its starting value. Returns an input that lacks one, or NULL. */
const struct xnnd_port *xnnd_inputs_fill_steering(const struct xnnd_model *model, struct xnnd_tensor *inputs);
