/* passes.h: from a specialised graph to one that is fast to run. */
#pragma once

#include "lib/passes/rewrite.h"

struct xnnd_pass_report {
	bool incremental;
	char whole_window[200]; /* why a graph with a delay line is not incremental */
};

/* Replaces *graph, which stays the caller's even after a failure. */
int xnnd_optimise(struct xnnd_graph **graph, const struct xnnd_build_options *options, struct xnnd_pass_report *report,
		  struct xnnd_error *err);

/* Turns float operators between dequantize and quantize into integer ones. */
xnnd_pass_fn xnnd_pass_quantized;
/* Lets each operator choose its kernel, and merges movement into copies. It comes last. */
xnnd_pass_fn xnnd_pass_tune;
