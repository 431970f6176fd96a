/* inline.c: builds an imported graph's nodes, now that shapes are known. */
#include <stdlib.h>

#include "lib/graph/builder-private.h"
#include "lib/graph/later.h"

struct inliner {
	struct xnnd_builder *b;
	const struct xnnd_graph *graph;
	const uint32_t *reads;
	uint32_t *map;
};

static void inline_node(const struct inliner *inliner, const struct xnnd_node *node)
{
	struct xnnd_builder *b = inliner->b;
	uint32_t *in = xnnd_build_alloc(b, (size_t)node->n_inputs + node->n_outputs, sizeof(*in));

	if (!in)
		return;

	uint32_t *out = in + node->n_inputs;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		in[i] = xnnd_build_mapped(b, inliner->graph, inliner->map, node->inputs[i]);
	if (!xnnd_builder_spend(b, 4000))
		return;
	xnnd_build_expand(b, node, in, out);
	for (uint32_t k = 0; k < node->n_outputs; k++) {
		if (!inliner->reads[node->outputs[k]])
			continue;
		if (!out[k])
			xnnd_build_fail(b, -ENOTSUP, "its output %u is not supported", k);
		inliner->map[node->outputs[k]] = out[k];
	}
}

void xnnd_build_inline(struct xnnd_builder *b, const struct xnnd_graph *graph, const uint32_t *in, uint32_t *out)
{
	uint32_t *reads = xnnd_graph_count_reads(graph), *map = calloc(graph->n_values, sizeof(*map));
	struct inliner inliner = { b, graph, reads, map };
	const char *label = b->label;

	if (!reads || !map)
		xnnd_build_no_memory(b);
	if (b->depth++ >= XNND_MAX_NESTING)
		xnnd_build_fail(b, -ENOTSUP, "branches and functions nest deeper than the limit of %d",
				XNND_MAX_NESTING);
	xnnd_builder_spend(b, 4000 + 20ull * graph->n_values);
	for (uint32_t i = 0; xnnd_build_ok(b) && i < graph->inputs.n; i++)
		map[graph->inputs.ids[i]] = in[i];
	for (uint32_t n = 0; xnnd_build_ok(b) && n < graph->n_nodes; n++) {
		b->label = graph->nodes[n]->label ? graph->nodes[n]->label : label;
		if (xnnd_node_is_live(graph->nodes[n], reads))
			inline_node(&inliner, graph->nodes[n]);
	}
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		out[k] = xnnd_build_ok(b) ? xnnd_build_mapped(b, graph, map, graph->outputs.ids[k]) : XNND_NO_VALUE;
	b->depth--;
	b->label = label;
	free(map);
	free(reads);
}
