#include "lib/passes/passes.h"

static xnnd_pass_fn *const passes[] = {
	xnnd_pass_quantized,
	xnnd_pass_tune,
};

int xnnd_optimise(struct xnnd_graph **graph, const struct xnnd_build_options *options,
		  struct xnnd_pass_report *report XNND_UNUSED, struct xnnd_error *err)
{
	for (size_t i = 0; i < XNND_COUNT(passes); i++) {
		struct xnnd_graph *old = *graph;
		struct xnnd_builder b;

		xnnd_builder_init(&b, options, err);
		passes[i](&b, old);
		if (xnnd_builder_finish(&b, graph))
			return b.status;
		xnnd_graph_free(old);
	}
	return 0;
}
