/* uses.c: which values matter, and which steer. */
#include <stdlib.h>

#include "lib/graph/graph.h"

bool xnnd_node_is_live(const struct xnnd_node *node, const uint32_t *reads)
{
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (reads[node->outputs[k]])
			return true;
	return node->op->flags & XNND_OP_HAS_EFFECT;
}

uint32_t *xnnd_graph_count_reads(const struct xnnd_graph *graph)
{
	uint32_t *reads = calloc(graph->n_values, sizeof(*reads));

	if (!reads)
		return NULL;
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		reads[graph->outputs.ids[k]]++;
	for (uint32_t i = 0; i < graph->n_states; i++)
		reads[graph->states[i].next]++;
	for (uint32_t n = graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = graph->nodes[n];

		reads[XNND_NO_VALUE] = 0;
		if (xnnd_node_is_live(node, reads))
			for (uint32_t i = 0; i < node->n_inputs; i++)
				reads[node->inputs[i]]++;
	}
	reads[XNND_NO_VALUE] = 0;
	return reads;
}

static void mark_steering(const struct xnnd_node *node, bool *steers)
{
	bool result_steers = false;

	for (uint32_t k = 0; k < node->n_outputs; k++)
		result_steers |= node->outputs[k] && steers[node->outputs[k]];
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		enum xnnd_use use = node->uses ? node->uses[i] : XNND_USE_DATA;

		steers[node->inputs[i]] |= use == XNND_USE_STEERS || (use == XNND_USE_DATA && result_steers);
	}
}

int xnnd_graph_find_uses(const struct xnnd_graph *graph, uint8_t *uses)
{
	uint32_t *reads = xnnd_graph_count_reads(graph);
	bool *steers = reads ? calloc(graph->n_values, sizeof(*steers)) : NULL;
	int rc = steers ? 0 : -ENOMEM;

	for (uint32_t n = graph->n_nodes; !rc && n-- > 0;)
		if (xnnd_node_is_live(graph->nodes[n], reads))
			mark_steering(graph->nodes[n], steers);
	for (uint32_t i = 0; !rc && i < graph->inputs.n; i++)
		uses[i] = steers[graph->inputs.ids[i]] ? XNND_USE_STEERS : XNND_USE_DATA;
	free(steers);
	free(reads);
	return rc;
}
