/* passes.h: from a specialised graph to one that is fast to run. Each pass's file says what it does. */
#pragma once

#include "lib/passes/rewrite.h"

struct xnnd_pass_report {
	bool incremental;
	char whole_window[200]; /* why a graph with a delay line is not incremental */
};

/*
 * Replaces *graph, which stays the caller's even after a failure. For a stream with a window, @controls has an entry
 * for each input, with the starting value of those that are controls; otherwise it is NULL.
 */
int xnnd_optimise(struct xnnd_graph **graph, const struct xnnd_build_options *options,
		  const struct xnnd_tensor *controls, struct xnnd_pass_report *report, struct xnnd_error *err);

xnnd_pass_fn xnnd_pass_attention, xnnd_pass_layout, xnnd_pass_tidy, xnnd_pass_idioms, xnnd_pass_quantized,
	xnnd_pass_fuse, xnnd_pass_tune, xnnd_pass_finish, xnnd_pass_merge;
xnnd_pass_fn xnnd_pass_pieces, xnnd_pass_planar;
xnnd_pass_fn xnnd_pass_narrow, xnnd_pass_reorder, xnnd_pass_heads;
bool xnnd_reorder_may_match(const struct xnnd_graph *graph);
bool xnnd_pieces_may_match(const struct xnnd_graph *graph);
void xnnd_pass_incremental(struct xnnd_builder *b, const struct xnnd_graph *old, const struct xnnd_tensor *controls,
			   struct xnnd_pass_report *report);
/* True for a node that the finish pass may move into the kernel before it. */
bool xnnd_finish_could_take(const struct xnnd_graph *graph, const struct xnnd_node *node);
