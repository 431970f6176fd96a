/* uses.c: which values matter, and which steer. */
#include <stdlib.h>

#include "lib/graph/graph.h"

/* What a longer chain of carried values hides is not reported, but still gets its stages. */
#define MAX_ROUNDS 32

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

static void mark_deciding(const struct xnnd_node *node, bool *decides)
{
	bool result_decides = false;

	for (uint32_t k = 0; k < node->n_outputs; k++)
		result_decides |= node->outputs[k] && decides[node->outputs[k]];
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		enum xnnd_use use = node->uses ? node->uses[i] : XNND_USE_DATA;

		decides[node->inputs[i]] |= use == XNND_USE_DATA ? result_decides : use != XNND_USE_SHAPE;
	}
}

/* True if that marked an output. */
static bool mark_fed_back(const struct xnnd_graph *graph, const struct xnnd_feedback *feedback, bool *decides)
{
	bool has_marked = false;

	for (uint32_t k = 0; feedback && k < feedback->n_carried; k++) {
		bool *output = &decides[graph->outputs.ids[k]];

		if (!*output && decides[graph->inputs.ids[feedback->first_carried + k]])
			has_marked = *output = true;
	}
	return has_marked;
}

static void find_deciding(const struct xnnd_graph *graph, const struct xnnd_feedback *feedback, const uint32_t *reads,
			  const uint8_t *uses, bool *decides)
{
	for (uint32_t i = 0; i < graph->inputs.n; i++)
		decides[graph->inputs.ids[i]] = uses[i] == XNND_USE_DECIDES;
	if (feedback && feedback->has_condition)
		decides[graph->outputs.ids[0]] = true;
	for (int round = 0; round < MAX_ROUNDS; round++) {
		for (uint32_t n = graph->n_nodes; n-- > 0;)
			if (xnnd_node_is_live(graph->nodes[n], reads))
				mark_deciding(graph->nodes[n], decides);
		if (!mark_fed_back(graph, feedback, decides))
			return;
	}
}

int xnnd_graph_find_uses(const struct xnnd_graph *graph, const struct xnnd_feedback *feedback, uint8_t *uses)
{
	uint32_t *reads = xnnd_graph_count_reads(graph);
	bool *decides = reads ? calloc(graph->n_values, sizeof(*decides)) : NULL;
	int rc = decides ? 0 : -ENOMEM;

	if (!rc)
		find_deciding(graph, feedback, reads, uses, decides);
	for (uint32_t i = 0; !rc && i < graph->inputs.n; i++)
		if (decides[graph->inputs.ids[i]])
			uses[i] = XNND_USE_DECIDES;
	free(decides);
	free(reads);
	return rc;
}
