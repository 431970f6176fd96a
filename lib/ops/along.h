/* along.h: what operators that work along one axis share: checking it, and spreading its lines over threads. */
#pragma once

#include "lib/graph/op.h"
#include "lib/kernels/lines.h"

/* These return 0 or -EINVAL. */
int xnnd_check_axis(const struct xnnd_shape *shape, int axis, struct xnnd_error *err);
int xnnd_check_float(const struct xnnd_tensor *tensor, struct xnnd_error *err);

/* All lines along the axes from @first to @last, taken as one. */
struct xnnd_lines xnnd_lines_of(const struct xnnd_shape *shape, int first, int last);

typedef void xnnd_lines_fn(const void *context, const struct xnnd_lines *lines);

/* Calls @fn for parts of the whole @lines, on the call's threads if the @work of each line, in elements, pays. */
void xnnd_call_lines(const struct xnnd_call *call, xnnd_lines_fn *fn, const void *context,
		     const struct xnnd_lines *lines, size_t work);

/* For a flops hook: one operation for each element of input 0. */
uint64_t xnnd_flops_of_input(const struct xnnd_call *call);
