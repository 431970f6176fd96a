/* inputs.h: which of a model's inputs each given tensor is, and how clients are told of them. */
#pragma once

#include "daemon/config/config.h"
#include "proto/frame.h"

/* A tensor as a client gives it. */
struct xnnd_job_input {
	const char *name;	   /* if NULL or "", the position counts */
	int position;		   /* -1 for the first free input that is left */
	struct xnnd_tensor tensor; /* valid shape; data as struct xnnd_run wants it */
};

/*
 * Copies each given tensor to its position in @inputs, which is zeroed and has one entry per model input. Inputs that
 * are left out keep XNND_DTYPE_NONE. Returns 0 or -EINVAL.
 */
int xnnd_inputs_place(const struct xnnd_model *model, const struct xnnd_job_input *given, size_t n_given, bool stream,
		      struct xnnd_tensor *inputs, struct xnnd_error *err);
/* xnnd_model_check_input() for each that is given. */
int xnnd_inputs_check(const struct xnnd_model *model, const struct xnnd_tensor *inputs, bool stream,
		      struct xnnd_error *err);
/* -EINVAL, with what is expected, if a free input has no data. */
int xnnd_inputs_check_complete(const struct xnnd_model *model, const struct xnnd_tensor *inputs,
			       struct xnnd_error *err);
/* Places and checks shapes without data. */
int xnnd_inputs_from_shapes(const struct xnnd_model *model, const struct xnnd_shape_set *set, bool stream,
			    struct xnnd_tensor *inputs, struct xnnd_error *err);
/* Words the shapes of those that are given: "x [1, 4], y [2]". */
void xnnd_inputs_describe(const struct xnnd_model *model, const struct xnnd_tensor *inputs, struct xnnd_error *text);
/* True if a request has a say in any dimension. */
bool xnnd_inputs_are_open(const struct xnnd_model *model);

/* A description of @port, without data. */
struct xnnd_wire_tensor xnnd_describe_port(const struct xnnd_port *port, uint32_t position);
/* "free", "constant", "control" or "state". */
const char *xnnd_role_name(enum xnnd_role role);
