#include "lib/passes/guards.h"

#include <float.h>
#include <math.h>

#include "lib/ops/chain.h"
#include "lib/ops/norm.h"
#include "lib/ops/qconv.h"
#include "lib/ops/reduce.h"

/* A factor of this size lifts a denormal to within 2^-62 of ordinary numbers, and a divisor as small does so too. */
#define HUGE_FACTOR 0x1p64
/* Epsilons are no larger than this, and a tensor of trained weights has larger ones. */
#define LARGEST_EPSILON 1e-5

struct marks {
	bool is_guard;	 /* it is a denormal constant, or may still be as small as one that went into it */
	bool is_huge;	 /* a scalar of at least HUGE_FACTOR */
	bool is_fixed;	 /* any other constant, by which dividing magnifies nothing */
	bool is_watched; /* it reaches a node that magnifies */
	bool is_state;
};

/* What a node does with tiny values. */
struct effect {
	bool magnifies, reads_guard, yields_guard;
};

static bool is_denormal(double value)
{
	return value != 0 && fabs(value) < FLT_MIN;
}

bool xnnd_clamp_is_guard(float min, float max)
{
	return is_denormal(min) || is_denormal(max);
}

/* Trained weights often have some denormals, which guard nothing. A guard has nothing else but other epsilons. */
static void mark_constant(const struct xnnd_value *value, struct marks *marks)
{
	size_t count = xnnd_shape_count(&value->shape);
	bool has_denormal = false;
	size_t i;

	if (!value->data || !xnnd_dtype_is_float(value->dtype) || !count)
		return;
	for (i = 0; i < count; i++) {
		double element = xnnd_element_get(value->dtype, value->data, i);

		if (is_denormal(element))
			has_denormal = true;
		else if (!(element > 0 && element <= LARGEST_EPSILON))
			break;
	}
	marks->is_guard = has_denormal && i == count;
	marks->is_huge = count == 1 && fabs(xnnd_element_get(value->dtype, value->data, 0)) >= HUGE_FACTOR;
}

static bool link_magnifies(const struct xnnd_chain_link *link, const struct marks *operands)
{
	const struct marks *x = &operands[link->operands[0]], *y = &operands[link->operands[1]];

	switch (link->map) {
	case XNND_MAP_div:
		return !y->is_fixed;
	case XNND_MAP_mul:
	case XNND_MAP_mul_add:
		return x->is_huge || y->is_huge;
	case XNND_MAP_NONE: /* comparisons, and the rarer functions */
	case XNND_MAP_atan2:
	case XNND_MAP_ceil:
	case XNND_MAP_floor:
	case XNND_MAP_log:
	case XNND_MAP_pow:
	case XNND_MAP_reciprocal:
	case XNND_MAP_rsqrt:
	case XNND_MAP_sign:
	case XNND_MAP_sqrt:
		return true;
	default:
		return false;
	}
}

static struct effect follow_links(const struct xnnd_node *node, const struct marks *marks,
				  const struct xnnd_chain_link *links, uint32_t n_links)
{
	struct marks operands[XNND_CHAIN_INPUTS + XNND_CHAIN_LINKS] = { 0 };
	struct effect effect = { 0 };

	for (uint32_t i = 0; i < node->n_inputs; i++)
		operands[i] = marks[node->inputs[i]];
	for (uint32_t i = 0; i < n_links; i++) {
		bool magnifies = link_magnifies(&links[i], operands);
		bool reads_guard = links[i].map == XNND_MAP_clamp && xnnd_clamp_is_guard(links[i].alpha, links[i].beta);

		for (int k = 0; k < 3; k++)
			reads_guard |= operands[links[i].operands[k]].is_guard;
		effect.magnifies |= magnifies;
		effect.reads_guard |= reads_guard;
		effect.yields_guard = reads_guard && !magnifies;
		operands[XNND_CHAIN_INPUTS + i].is_guard = effect.yields_guard;
	}
	return effect;
}

static struct effect find_effect(const struct xnnd_graph *graph, const struct xnnd_node *node,
				 const struct marks *marks)
{
	struct effect effect = { 0 };

	if (!node->n_inputs || !xnnd_dtype_is_float(graph->values[node->inputs[node->op == &xnnd_op_select]]->dtype) ||
	    node->op == &xnnd_op_qconv)
		return effect;
	if (node->op == &xnnd_op_chain) {
		const struct xnnd_chain_params *chain = node->params;

		return follow_links(node, marks, chain->links, chain->n_links);
	}
	if (node->op == &xnnd_op_unary || node->op == &xnnd_op_binary) {
		struct xnnd_chain_link link = xnnd_chain_link_of(node->op, node->params);

		link.operands[1] = node->op == &xnnd_op_binary;
		return follow_links(node, marks, &link, 1);
	}
	if (node->op == &xnnd_op_layer_norm)
		effect.magnifies = ((const struct xnnd_layer_norm_params *)node->params)->epsilon < 1 / HUGE_FACTOR;
	if (node->op == &xnnd_op_cast) {
		enum xnnd_dtype dtype = graph->values[node->outputs[0]]->dtype;

		effect.magnifies = dtype == XNND_BOOL || dtype == XNND_F64;
	}
	for (uint32_t i = 0; i < node->n_inputs; i++)
		effect.reads_guard |= marks[node->inputs[i]].is_guard;
	effect.yields_guard = effect.reads_guard;
	return effect;
}

/* Layers do many operations for each element, and are where a decaying signal would cost the most. */
static bool is_cheap(const struct xnnd_op *op)
{
	return !op->flops || op == &xnnd_op_chain || op == &xnnd_op_reduce;
}

static void follow_guards(const struct xnnd_graph *graph, struct marks *marks, bool *keeps)
{
	for (uint32_t id = 0; id < graph->n_values; id++) {
		mark_constant(graph->values[id], &marks[id]);
		marks[id].is_fixed = graph->values[id]->is_constant && !marks[id].is_guard;
	}
	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];
		struct effect effect = find_effect(graph, node, marks);

		keeps[n] = effect.magnifies || effect.reads_guard;
		for (uint32_t i = 0; effect.magnifies && i < node->n_inputs; i++)
			marks[node->inputs[i]].is_watched = true;
		for (uint32_t k = 0; effect.yields_guard && k < node->n_outputs; k++)
			marks[node->outputs[k]].is_guard = node->outputs[k] != XNND_NO_VALUE;
	}
}

static void follow_magnifiers_back(const struct xnnd_graph *graph, struct marks *marks, bool *keeps)
{
	for (uint32_t i = 0; i < graph->n_states; i++)
		marks[graph->states[i].next].is_state = true;
	for (uint32_t n = graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = graph->nodes[n];
		const struct marks *result = &marks[node->outputs[0]];

		if (result->is_state && node->op->view)
			marks[node->inputs[0]].is_state = true;
		if (!result->is_watched || result->is_state || !is_cheap(node->op))
			continue;
		keeps[n] = true;
		for (uint32_t i = 0; i < node->n_inputs; i++)
			marks[node->inputs[i]].is_watched = true;
	}
}

const bool *xnnd_find_denormal_nodes(struct xnnd_builder *b, const struct xnnd_graph *graph)
{
	struct marks *marks = xnnd_build_alloc(b, graph->n_values, sizeof(*marks));
	bool *keeps = xnnd_build_alloc(b, graph->n_nodes + 1, sizeof(*keeps));

	if (!marks || !keeps)
		return NULL;
	follow_guards(graph, marks, keeps);
	follow_magnifiers_back(graph, marks, keeps);
	return keeps;
}
