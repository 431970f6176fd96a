#include "lib/passes/passes.h"

#include "lib/kernels/quantize.h"
#include "lib/ops/attention.h"
#include "lib/ops/delay.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"

#define INCREMENTAL NULL /* it takes more arguments */

/* Each pass builds the whole graph anew, which takes a hundred times as long as one of these searches. */
static bool has_operator(const struct xnnd_graph *graph, const struct xnnd_op *op)
{
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op == op)
			return true;
	return false;
}

static bool has_transpose(const struct xnnd_graph *graph)
{
	return has_operator(graph, &xnnd_op_transpose);
}

static bool has_softmax(const struct xnnd_graph *graph)
{
	return has_operator(graph, &xnnd_op_softmax) && has_operator(graph, &xnnd_op_matmul);
}

static bool has_attention(const struct xnnd_graph *graph)
{
	return has_operator(graph, &xnnd_op_attention);
}

static bool has_sliced_attention(const struct xnnd_graph *graph)
{
	return has_attention(graph) && has_operator(graph, &xnnd_op_slice);
}

static bool has_delay(const struct xnnd_graph *graph)
{
	return has_operator(graph, &xnnd_op_delay);
}

static bool has_bytes(const struct xnnd_graph *graph)
{
	for (uint32_t id = 0; id < graph->n_values; id++)
		if (xnnd_is_byte(graph->values[id]->dtype))
			return true;
	return false;
}

static const struct pass {
	xnnd_pass_fn *run;
	bool (*may_match)(const struct xnnd_graph *graph); /* NULL if nearly every graph has something for it */
	bool needs_varying_sizes;
} passes[] = {
	/* These keep to the core operators, */
	{ .run = xnnd_pass_attention, .may_match = has_softmax },
	{ .run = xnnd_pass_layout, .may_match = has_transpose },
	{ .run = xnnd_pass_tidy },
	{ .run = xnnd_pass_idioms },
	{ .run = INCREMENTAL },
	{ .run = xnnd_pass_quantized, .may_match = has_bytes },
	{ .run = xnnd_pass_fuse },
	{ .run = xnnd_pass_narrow, .may_match = has_sliced_attention },
	{ .run = xnnd_pass_reorder, .may_match = xnnd_reorder_may_match },
	{ .run = xnnd_pass_pieces, .may_match = xnnd_pieces_may_match, .needs_varying_sizes = true },
	/* and these make nodes that only run. */
	{ .run = xnnd_pass_planar, .may_match = has_delay },
	{ .run = xnnd_pass_tune },
	{ .run = xnnd_pass_tidy },
	{ .run = xnnd_pass_finish },
	{ .run = xnnd_pass_heads, .may_match = has_attention },
	{ .run = xnnd_pass_merge },
};

int xnnd_optimise(struct xnnd_graph **graph, const struct xnnd_build_options *options,
		  const struct xnnd_tensor *controls, struct xnnd_pass_report *report, struct xnnd_error *err)
{
	for (const struct pass *pass = passes; pass < passes + XNND_COUNT(passes); pass++) {
		struct xnnd_graph *old = *graph;
		struct xnnd_builder b;

		if ((pass->run == INCREMENTAL && !controls) || (pass->may_match && !pass->may_match(old)))
			continue;
		if (pass->needs_varying_sizes && !options->sizes_vary)
			continue;
		xnnd_builder_init(&b, options, err);
		if (pass->run == INCREMENTAL)
			xnnd_pass_incremental(&b, old, controls, report);
		else
			pass->run(&b, old);
		if (xnnd_builder_finish(&b, graph))
			return b.status;
		xnnd_graph_free(old);
	}
	return 0;
}
