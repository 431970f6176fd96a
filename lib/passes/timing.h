/* timing.h: how each operator moves along a time axis, for the incremental pass. */
#pragma once

#include "lib/graph/builder.h"

/* Step i of the result reads steps i * stride - before, and the extent - 1 after it, of each input that has time. */
struct xnnd_timing {
	int axis; /* of the result */
	int64_t stride, before, extent;
};

/*
 * True if @node does the same at every step. @axes gives each input's time axis, or -1 if it has none; at least one
 * has. Those without it are the same for every step, even if they are broadcast along it.
 */
bool xnnd_timing_of(const struct xnnd_graph *graph, const struct xnnd_node *node, const int *axes,
		    struct xnnd_timing *timing);
/*
 * Builds @node, of @graph, for @n_steps and without padding in time. Those of @in that have time hold exactly the
 * steps that are read. @in is changed.
 */
uint32_t xnnd_timing_build(struct xnnd_builder *b, const struct xnnd_graph *graph, const struct xnnd_node *node,
			   const int *axes, const struct xnnd_timing *timing, uint32_t *in, int64_t n_steps);

/* Step i of a value is made from samples i * period + first to i * period + last. Those past either end are padding. */
struct xnnd_reach {
	int axis;	/* -1 if the value is not made from the signal */
	int64_t period; /* 0 if some node on the way does not do the same at every step */
	int64_t first, last;
};

/* The reach of the value @result into the value @signal, whose time is along @axis. Returns 0 or -ENOMEM. */
int xnnd_timing_reach(const struct xnnd_graph *graph, uint32_t signal, int axis, uint32_t result,
		      struct xnnd_reach *out);
