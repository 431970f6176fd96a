#include "lib/import/pte/outline.h"

#include <stdlib.h>

#include "lib/graph/builder.h"

#define VALUES_PER_ITEM 64 /* clearing a table for this many costs about as much as reading one item of the file */

struct copier {
	struct xnnd_pte *pte;
	struct xnnd_pte_outline *outline;
	struct xnnd_graph *copy;
	uint32_t *map;	 /* from the program's values to the copy's */
	uint32_t *reads; /* not 0 for a value that an output depends on */
};

static uint32_t new_value(const struct copier *copier, uint32_t value)
{
	const struct xnnd_value *old = copier->pte->program->graph->values[value];

	copier->map[value] = xnnd_graph_add_value(copier->copy, old->dtype, &old->shape);
	return copier->map[value];
}

static void add_input(const struct copier *copier, uint32_t value)
{
	copier->outline->inputs[copier->copy->inputs.n] = value;
	xnnd_graph_add_input(copier->copy, new_value(copier, value));
}

/* What the copy does not make itself becomes an input. */
static uint32_t mapped(const struct copier *copier, uint32_t value)
{
	if (value && !copier->map[value])
		add_input(copier, value);
	return copier->map[value];
}

/* A buffer is a state of the whole program, even if a branch is the first to read it. */
static bool is_copied(const struct copier *copier, const struct xnnd_node *node)
{
	return node->op != &xnnd_op_read_state && xnnd_node_is_live(node, copier->reads);
}

static void find_reads(const struct copier *copier)
{
	const struct xnnd_graph *graph = copier->pte->program->graph;

	for (uint32_t k = 0; k < copier->outline->n_outputs; k++)
		copier->reads[copier->outline->outputs[k]] = 1;
	for (uint32_t n = graph->n_nodes; n-- > copier->outline->first_node;) {
		const struct xnnd_node *node = graph->nodes[n];

		for (uint32_t i = 0; is_copied(copier, node) && i < node->n_inputs; i++)
			copier->reads[node->inputs[i]] = node->inputs[i] != XNND_NO_VALUE;
	}
}

static void copy_node(const struct copier *copier, const struct xnnd_node *node)
{
	uint32_t *ids = xnnd_pte_scratch(copier->pte, (size_t)node->n_inputs + node->n_outputs, sizeof(*ids));
	struct xnnd_node copy = *node;

	if (!ids)
		return;
	for (uint32_t i = 0; i < node->n_inputs; i++)
		ids[i] = mapped(copier, node->inputs[i]);
	for (uint32_t k = 0; k < node->n_outputs; k++)
		ids[node->n_inputs + k] = node->outputs[k] ? new_value(copier, node->outputs[k]) : XNND_NO_VALUE;
	copy.inputs = ids;
	copy.outputs = ids + node->n_inputs;
	xnnd_graph_add_node(copier->copy, &copy);
}

static void copy_stretch(const struct copier *copier)
{
	const struct xnnd_pte_outline *outline = copier->outline;
	const struct xnnd_graph *graph = copier->pte->program->graph;
	struct xnnd_error err;

	for (uint32_t i = 0; i < outline->n_given; i++)
		add_input(copier, outline->given[i]);
	for (uint32_t n = outline->first_node; n < graph->n_nodes && !copier->copy->status; n++)
		if (is_copied(copier, graph->nodes[n]))
			copy_node(copier, graph->nodes[n]);
	for (uint32_t k = 0; k < outline->n_outputs; k++)
		xnnd_graph_add_output(copier->copy, mapped(copier, outline->outputs[k]));

	int rc = xnnd_graph_verify(copier->copy, &err);

	if (rc)
		xnnd_pte_fail(copier->pte, rc, "%s", err.message);
}

static size_t most_inputs(const struct xnnd_graph *graph, const struct xnnd_pte_outline *outline)
{
	size_t count = (size_t)outline->n_given + outline->n_outputs;

	for (uint32_t n = outline->first_node; n < graph->n_nodes; n++)
		count += graph->nodes[n]->n_inputs;
	return count;
}

bool xnnd_pte_outline(struct xnnd_pte *pte, struct xnnd_pte_outline *outline)
{
	struct xnnd_graph *graph = pte->program->graph;

	outline->inputs = xnnd_pte_scratch(pte, most_inputs(graph, outline), sizeof(*outline->inputs));
	if (!outline->inputs || !xnnd_pte_spend(pte, graph->n_values / VALUES_PER_ITEM))
		return false;

	struct copier copier = { .pte = pte,
				 .outline = outline,
				 .copy = xnnd_graph_new(graph),
				 .map = calloc(graph->n_values, sizeof(*copier.map)),
				 .reads = calloc(graph->n_values, sizeof(*copier.reads)) };

	outline->graph = copier.copy;
	if (copier.copy && copier.map && copier.reads) {
		find_reads(&copier);
		copy_stretch(&copier);
	} else {
		xnnd_pte_fail(pte, -ENOMEM, "out of memory");
	}
	free(copier.map);
	free(copier.reads);
	return xnnd_pte_ok(pte);
}
