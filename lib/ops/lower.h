/* lower.h: how an operator defines its node in XNNPACK. Each node gets a subgraph, and so a runtime, of its own. */
#pragma once

#include <xnnpack.h>

#include "lib/graph/op.h"

struct xnnd_lowering {
	xnn_subgraph_t subgraph;
	const struct xnnd_call *call;
	/* The external id of input i is i, and that of output k is n_in + k. This marks those that were defined. */
	bool *defined;
	enum xnn_status status; /* sticky */
	double table_bytes;	/* set by the hook: the most that a runtime allocates for pointers into its input */
};

/* How XNNPACK is to see a tensor. NULL stands for float32 in the tensor's own shape. */
struct xnnd_lowered_type {
	enum xnn_datatype datatype;
	const struct xnnd_shape *shape; /* NULL for its own; else one of as many elements */
	float scale;
	int32_t zero_point;
	const float *channel_scales; /* for the per-channel types; outlives the plan, as a constant input does */
	size_t channel_axis;
};

/*
 * These return XNNPACK's id, or XNN_INVALID_VALUE_ID for an absent input or after a failure, which includes an
 * empty tensor and a rank above 6. A constant input is defined with its data.
 */
uint32_t xnnd_lower_input(struct xnnd_lowering *lowering, uint32_t index, const struct xnnd_lowered_type *type);
uint32_t xnnd_lower_output(struct xnnd_lowering *lowering, uint32_t index, const struct xnnd_lowered_type *type);

/*
 * False where XNNPACK would pick an SSE kernel for a float layer with @n_channels outputs in each group. Those turn
 * a NaN into the layer's upper bound.
 */
bool xnnd_lower_keeps_nan(int64_t n_channels);

/* Makes a call to XNNPACK unless there has been a failure, and keeps its status. True if all is still well. */
#define XNND_LOWER(lowering, define) \
	((lowering)->status == xnn_status_success && ((lowering)->status = (define)) == xnn_status_success)
