/* along.h: what operators that work along one axis share: checking it, and spreading lines or ranges over threads. */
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

/*
 * In a product, threads keep to their own rows, which they made in the layer before. They divide the weights instead
 * if each would have fewer rows than this, or if the weights are this many times the input and output together.
 */
#define XNND_MIN_THREAD_ROWS 12
#define XNND_WEIGHTS_PER_TRAFFIC 8

typedef void xnnd_range_fn(const void *context, size_t thread, size_t first, size_t end);

/*
 * How many parts @work is best cut into, given in elements that take a cycle or so each: 1, or some for each thread,
 * or enough that none keeps a checkpoint waiting.
 */
size_t xnnd_count_parts(const struct xnnd_call *call, size_t work);
/* Calls @fn for ranges of @n_items items, on the call's threads if their whole @work pays. */
void xnnd_call_ranges(const struct xnnd_call *call, xnnd_range_fn *fn, const void *context, size_t n_items,
		      size_t work);

/* The same for @count cheap elements, in ranges that start at whole cache lines even if they are bytes. */
void xnnd_call_elements(const struct xnnd_call *call, xnnd_range_fn *fn, const void *context, size_t count);

/* For a flops hook: one operation for each element of input 0. */
uint64_t xnnd_flops_of_input(const struct xnnd_call *call);
