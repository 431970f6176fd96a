/*
 * counted.h: results whose length follows from the data. One stage counts, and the next is planned for that count
 * alone. Unless the operands that decide are constant, each result is pending (lib/graph/later.h).
 */
#pragma once

#include "lib/graph/later.h"

/* The first @count elements of @x along @axis. @count is an integer of one element. */
uint32_t xnnd_build_first(struct xnnd_builder *b, uint32_t x, int axis, uint32_t count);
/* int64 [n, rank]: the coordinates of the elements that are not zero, in order. */
uint32_t xnnd_build_nonzero(struct xnnd_builder *b, uint32_t x);
/* int64 [n]: their positions in the flattened @x. */
uint32_t xnnd_build_true_positions(struct xnnd_builder *b, uint32_t x);
/* start, start + step, ... of @count elements. All three have one element; only @count keys a stage. */
uint32_t xnnd_build_sequence(struct xnnd_builder *b, uint32_t start, uint32_t step, uint32_t count);
/* The same, up to but without @end. */
uint32_t xnnd_build_sequence_to(struct xnnd_builder *b, uint32_t start, uint32_t end, uint32_t step);
/*
 * x[start:stop:step] along @axis, which is @length long, as xnnd_build_range_of() has it. @start and @stop are
 * integers of one element, and only the number of elements between them keys a stage. @x may be pending.
 */
uint32_t xnnd_build_computed_range(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, uint32_t start,
				   uint32_t stop, int64_t step);

enum xnnd_unique_result {
	XNND_UNIQUE_VALUES,
	XNND_UNIQUE_FIRSTS,  /* int64: where each first is in x */
	XNND_UNIQUE_INVERSE, /* int64: for each slice of x, its place among the values. Never pending. */
	XNND_UNIQUE_COUNTS,  /* int64 */
	XNND_N_UNIQUE_RESULTS
};

/* The distinct slices of @x along @axis: ascending if @sorted, else as they first appear. */
void xnnd_build_unique(struct xnnd_builder *b, uint32_t x, int axis, bool sorted, uint32_t out[XNND_N_UNIQUE_RESULTS]);
