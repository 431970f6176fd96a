/* merge.c: merges elementwise nodes into chains, and movement into single copies or into the strides of a chain. */
#include <stdlib.h>

#include "lib/ops/chain.h"
#include "lib/ops/copy.h"
#include "lib/passes/passes.h"

#define MANY UINT32_MAX

/* Nodes of the old graph that become one chain. Nothing outside reads any but the last. */
struct group {
	uint32_t n_nodes, n_inputs;
	const struct xnnd_node *nodes[XNND_CHAIN_LINKS]; /* last first */
	uint32_t inputs[XNND_CHAIN_INPUTS];
};

struct merger {
	struct xnnd_region region;
	struct group **ending_at; /* by node */
	uint32_t *reader;	  /* by value: 1 + the last node of the only group that reads it, 0, or MANY */
};

static bool is_link(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_value *result = graph->values[node->outputs[0]];

	return result->dtype == XNND_F32 && !result->is_constant && xnnd_chain_link_of(node->op, node->params).map;
}

static uint32_t find(const uint32_t *ids, uint32_t n, uint32_t id)
{
	uint32_t i = 0;

	while (i < n && ids[i] != id)
		i++;
	return i;
}

/* Makes @node the group's first. False if there is no room. */
static bool join(struct group *group, const struct xnnd_node *node)
{
	struct group grown = *group;
	uint32_t made = find(grown.inputs, grown.n_inputs, node->outputs[0]);

	if (grown.n_nodes == XNND_CHAIN_LINKS)
		return false;
	if (made < grown.n_inputs)
		grown.inputs[made] = grown.inputs[--grown.n_inputs];
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		if (find(grown.inputs, grown.n_inputs, node->inputs[i]) < grown.n_inputs)
			continue;
		if (grown.n_inputs == XNND_CHAIN_INPUTS)
			return false;
		grown.inputs[grown.n_inputs++] = node->inputs[i];
	}
	grown.nodes[grown.n_nodes++] = node;
	*group = grown;
	return true;
}

/* Returns what to note as the reader of @node's inputs; 0 if memory is out. */
static uint32_t assign_group(struct merger *m, const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	uint32_t reader = m->reader[node->outputs[0]];

	if (!is_link(graph, node))
		return MANY;
	if (reader != MANY &&
	    xnnd_shape_equal(&graph->values[node->outputs[0]]->shape,
			     &graph->values[graph->nodes[reader - 1]->outputs[0]]->shape) &&
	    join(m->ending_at[reader - 1], node))
		return reader;
	m->ending_at[node->index] = xnnd_region_alloc(&m->region, 1, sizeof(struct group));
	return m->ending_at[node->index] && join(m->ending_at[node->index], node) ? node->index + 1 : 0;
}

static bool find_groups(struct merger *m, const struct xnnd_graph *graph)
{
	m->ending_at = xnnd_region_alloc(&m->region, graph->n_nodes, sizeof(*m->ending_at));
	m->reader = xnnd_region_alloc(&m->region, graph->n_values, sizeof(*m->reader));
	if (!m->ending_at || !m->reader)
		return false;
	for (uint32_t k = 0; k < graph->outputs.n; k++)
		m->reader[graph->outputs.ids[k]] = MANY;
	for (uint32_t i = 0; i < graph->n_states; i++)
		m->reader[graph->states[i].next] = MANY;
	for (uint32_t n = graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = graph->nodes[n];

		if (!xnnd_node_is_live(node, m->reader))
			continue;

		uint32_t reader = assign_group(m, graph, node);

		if (!reader)
			return false;
		for (const uint32_t *input = node->inputs; input < node->inputs + node->n_inputs; input++)
			m->reader[*input] = m->reader[*input] && m->reader[*input] != reader ? MANY : reader;
	}
	return true;
}

/* Reads the old @value through the movement that makes it. Returns the new tensor that the view is of. */
static uint32_t view_operand(const struct xnnd_rewrite *rewrite, uint32_t value, const struct xnnd_shape *result,
			     struct xnnd_view *view)
{
	const struct xnnd_shape *own = &rewrite->old->values[value]->shape;
	struct xnnd_view traced;
	uint32_t source = xnnd_trace_view(rewrite->old, value, XNND_TRACE_DENSE_ROWS, &traced);

	/* The result may overwrite a source of its own size, so that must be read in the order of writing. */
	if (xnnd_shape_count(&rewrite->old->values[source]->shape) == xnnd_shape_count(result)) {
		source = value;
		traced = xnnd_view_dense(own, own->rank);
	}
	*view = xnnd_movement_view(&xnnd_op_broadcast, NULL, own, result, &traced);
	return rewrite->map[source];
}

/* Turns a sum into a fused multiply-add if one operand is the link before it, a product that nothing else reads. */
static void fuse_product(struct xnnd_chain_params *chain, struct xnnd_chain_link *sum, bool is_read_once)
{
	const struct xnnd_chain_link *product = &chain->links[chain->n_links - 1];
	uint32_t id = XNND_CHAIN_INPUTS + chain->n_links - 1;

	if (sum->map != XNND_MAP_add || product->map != XNND_MAP_mul || !is_read_once ||
	    (sum->operands[0] != id && sum->operands[1] != id))
		return;
	*sum = (struct xnnd_chain_link){ .map = XNND_MAP_mul_add,
					 .operands = { product->operands[0], product->operands[1],
						       sum->operands[sum->operands[0] == id] } };
	chain->n_links--;
}

static uint32_t build_chain(const struct xnnd_rewrite *rewrite, const struct group *group)
{
	const struct xnnd_shape *shape = &rewrite->old->values[group->nodes[0]->outputs[0]]->shape;
	struct xnnd_chain_params chain = { .shape = xnnd_params_of_shape(shape), .n_inputs = group->n_inputs };
	uint32_t sources[XNND_CHAIN_INPUTS], held[XNND_CHAIN_INPUTS + XNND_CHAIN_LINKS] = { 0 };

	for (uint32_t i = 0; i < group->n_inputs; i++)
		sources[i] = view_operand(rewrite, held[i] = group->inputs[i], shape, &chain.views[i]);
	for (uint32_t n = group->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = group->nodes[n];
		struct xnnd_chain_link link = xnnd_chain_link_of(node->op, node->params);

		for (uint32_t i = 0; i < node->n_inputs; i++)
			link.operands[i] = (uint8_t)find(held, XNND_COUNT(held), node->inputs[i]);
		if (chain.n_links)
			fuse_product(&chain, &link, rewrite->reads[group->nodes[n + 1]->outputs[0]] == 1);
		held[XNND_CHAIN_INPUTS + chain.n_links] = node->outputs[0];
		chain.links[chain.n_links++] = link;
	}
	return xnnd_build_op(rewrite->b, &xnnd_op_chain, &chain, sources, group->n_inputs);
}

static bool merge(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in XNND_UNUSED,
		  uint32_t *out)
{
	const struct merger *m = rewrite->context;
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];

	if (m->ending_at[node->index])
		*out = build_chain(rewrite, m->ending_at[node->index]);
	else if (result->is_constant)
		return false;
	else if (node->op == &xnnd_op_concat)
		*out = xnnd_build_assemble(rewrite->b, rewrite->old, rewrite->map, node->inputs, node->n_inputs,
					   ((const struct xnnd_concat_params *)node->params)->axis, &result->shape);
	else if (xnnd_node_is_strided(rewrite->old, node))
		*out = xnnd_build_assemble(rewrite->b, rewrite->old, rewrite->map, node->outputs, 1, 0, &result->shape);
	return *out;
}

void xnnd_pass_merge(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	struct merger m = { 0 };

	if (find_groups(&m, old))
		xnnd_rewrite_graph(b, old, merge, &m);
	else
		xnnd_build_no_memory(b);
	xnnd_region_fini(&m.region);
}
