/* inline.c: builds an imported graph's nodes, now that shapes are known. */
#include <stdlib.h>
#include <string.h>

#include "lib/graph/builder-private.h"
#include "lib/graph/later.h"

#define MAX_OBSTACLES 8 /* so that the message has room for all */

struct inliner {
	struct xnnd_builder *b;
	const struct xnnd_graph *graph;
	const uint32_t *reads;
	uint32_t *map;
	char *obstacles; /* what has been found unsupported, or NULL */
	unsigned n_obstacles;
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

/* Takes the builder's failure into the list, and goes on with the node's results pending, to find more. */
static void step_over(struct inliner *inliner, const struct xnnd_node *node)
{
	struct xnnd_builder *b = inliner->b;
	const char *message = b->err->message, *before = inliner->obstacles;
	const char *reason =
		node->label && strstr(message, node->label) == message ? message + strlen(node->label) : message;

	if (!before || !strstr(before, reason)) {
		inliner->obstacles = xnnd_region_printf(&b->graph->region, "%s%s%.240s", before ? before : "",
							before ? "; " : "", message);
		inliner->n_obstacles++;
	}
	if (!inliner->obstacles || inliner->n_obstacles == MAX_OBSTACLES || b->work > xnnd_max_build_work ||
	    b->graph->status)
		return;
	b->status = 0;
	b->has_deferred = true;
	for (uint32_t k = 0; k < node->n_outputs; k++) {
		uint32_t unknown = node->outputs[k] ? xnnd_builder_add_pending(b) : XNND_NO_VALUE;

		inliner->map[node->outputs[k]] = unknown;
	}
}

void xnnd_build_inline(struct xnnd_builder *b, const struct xnnd_graph *graph, const uint32_t *in, uint32_t *out)
{
	uint32_t *reads = xnnd_graph_count_reads(graph), *map = calloc(graph->n_values, sizeof(*map));
	struct inliner inliner = { .b = b, .graph = graph, .reads = reads, .map = map };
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
		if (b->status == -ENOTSUP && b->depth == 1 && b->err)
			step_over(&inliner, graph->nodes[n]);
	}
	if (inliner.obstacles && (!b->status || b->status == -ENOTSUP || b->status == -EINVAL))
		b->status = xnnd_error_set(b->err, -ENOTSUP, "%s", inliner.obstacles);
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		out[k] = xnnd_build_ok(b) ? xnnd_build_mapped(b, graph, map, graph->outputs.ids[k]) : XNND_NO_VALUE;
	b->depth--;
	b->label = label;
	free(map);
	free(reads);
}
