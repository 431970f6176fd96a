#include "lib/passes/passes.h"

#define INCREMENTAL NULL /* it takes more arguments */

static xnnd_pass_fn *const passes[] = {
	/* These keep to the core operators, */
	xnnd_pass_layout,
	xnnd_pass_tidy,
	xnnd_pass_idioms,
	INCREMENTAL,
	xnnd_pass_quantized,
	xnnd_pass_fuse,
	/* and these make nodes that only run. */
	xnnd_pass_planar,
	xnnd_pass_tune,
	xnnd_pass_tidy,
	xnnd_pass_finish,
	xnnd_pass_merge,
};

int xnnd_optimise(struct xnnd_graph **graph, const struct xnnd_build_options *options,
		  const struct xnnd_tensor *controls, struct xnnd_pass_report *report, struct xnnd_error *err)
{
	for (size_t i = 0; i < XNND_COUNT(passes); i++) {
		struct xnnd_graph *old = *graph;
		struct xnnd_builder b;

		if (passes[i] == INCREMENTAL && !controls)
			continue;
		xnnd_builder_init(&b, options, err);
		if (passes[i] == INCREMENTAL)
			xnnd_pass_incremental(&b, old, controls, report);
		else
			passes[i](&b, old);
		if (xnnd_builder_finish(&b, graph))
			return b.status;
		xnnd_graph_free(old);
	}
	return 0;
}
