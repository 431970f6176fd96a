/* node.c: adding a core node: verified, simplified, and made only once. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/graph/builder-private.h"
#include "lib/graph/later.h"

#define N_LOCAL 16		 /* operands that fit on the stack */
#define MIN_LAYER_ELEMENTS 16384 /* less is folded in about the time that planning a step takes */

static bool should_widen(struct xnnd_builder *b, const struct xnnd_op *op, const uint32_t *in, uint32_t n_in)
{
	for (uint32_t i = 0; op->flags & XNND_OP_MOVES && i < n_in; i++)
		if (xnnd_dtype_is_half(xnnd_build_dtype(b, in[i])) &&
		    xnnd_build_producer(b, in[i], &xnnd_op_implicit_cast))
			return true;
	return op->flags & XNND_OP_WIDENS;
}

/* Widens the 16-bit floats among @in, and returns their type. */
static enum xnnd_dtype widen_inputs(struct xnnd_builder *b, uint32_t *in, uint32_t n_in)
{
	enum xnnd_dtype narrow = XNND_DTYPE_NONE;

	for (uint32_t i = 0; i < n_in; i++) {
		if (xnnd_dtype_is_half(xnnd_build_dtype(b, in[i]))) {
			narrow = xnnd_build_dtype(b, in[i]);
			in[i] = xnnd_build_implicit_cast(b, in[i], XNND_F32);
		}
	}
	return narrow;
}

/* Keys are only ever compared within one build, so an operator's place in the program names it. */
static uint64_t hash_operator(const struct xnnd_node *node)
{
	uint64_t seed = (uintptr_t)node->op - (uintptr_t)&xnnd_op_implicit_cast + ((uint64_t)node->n_outputs << 40);

	return xnnd_hash_keyed(node->params, node->op->params_size, seed);
}

static bool is_same_node(const struct xnnd_node *a, const struct xnnd_node *b)
{
	return a && a->op == b->op && a->n_inputs == b->n_inputs && a->n_outputs == b->n_outputs &&
	       memcmp(a->inputs, b->inputs, a->n_inputs * sizeof(uint32_t)) == 0 &&
	       (!a->op->params_size || memcmp(a->params, b->params, a->op->params_size) == 0);
}

static bool infer(struct xnnd_builder *b, const struct xnnd_op *op, const struct xnnd_call *call,
		  struct xnnd_tensor *out)
{
	struct xnnd_error err;

	err.message[0] = '\0';

	int rc = op->infer(call, out, &err);

	if (rc)
		xnnd_build_fail(b, rc, "%s: %s", op->name, err.message);
	for (uint32_t k = 0; !rc && k < call->n_out; k++)
		if (!xnnd_shape_is_valid(&out[k].shape))
			xnnd_build_fail(b, -EINVAL, "%s: the result %s is negative or past the limit of %d elements",
					op->name, xnnd_shape_text(&out[k].shape).text, XNND_MAX_ELEMENTS);
	return xnnd_build_ok(b);
}

/* A node whose results are all empty is no node. */
static bool replace_if_empty(struct xnnd_builder *b, const struct xnnd_call *call, uint32_t *out)
{
	for (uint32_t k = 0; k < call->n_out; k++)
		if (xnnd_shape_count(&call->out[k].shape))
			return false;
	for (uint32_t k = 0; k < call->n_out; k++)
		out[k] = xnnd_build_constant(b, call->out[k].dtype, &call->out[k].shape, "");
	return true;
}

/* @key starts as the operator's hash. */
static void append(struct xnnd_builder *b, struct xnnd_node node, uint64_t key, const struct xnnd_tensor *types,
		   uint32_t *out)
{
	bool is_constant = !(node.op->flags & XNND_OP_VOLATILE);
	enum xnnd_origin origin = XNND_FROM_SHAPES;
	void *params = xnnd_build_alloc(b, 1, node.op->params_size);

	if (!params)
		return;
	if (node.op->params_size)
		memcpy(params, node.params, node.op->params_size);
	for (uint32_t i = 0; is_constant && i < node.n_inputs; i++) {
		const struct xnnd_value *input = xnnd_build_value(b, node.inputs[i]);

		is_constant = !node.inputs[i] || input->is_constant;
		origin = XNND_MAX(origin, input->origin);
		key = xnnd_hash_keyed(&input->key, sizeof(input->key), key);
	}
	for (uint32_t k = 0; k < node.n_outputs; k++) {
		out[k] = xnnd_graph_add_value(b->graph, types[k].dtype, &types[k].shape);
		if (out[k] && is_constant) {
			b->graph->values[out[k]]->is_constant = true;
			b->graph->values[out[k]]->origin = origin;
			b->graph->values[out[k]]->key = xnnd_hash_keyed(&k, sizeof(k), key);
		}
	}
	node.params = params;
	node.outputs = out;
	xnnd_graph_add_node(b->graph, &node);
	xnnd_builder_check_graph(b);
}

/* A product or a convolution of constants: its arithmetic outweighs its operands. */
static bool is_constant_layer(const struct xnnd_builder *b, const struct xnnd_node *node, const struct xnnd_call *call)
{
	uint64_t largest = MIN_LAYER_ELEMENTS;

	if (!node->op->flops || node->op->min_inputs < 2)
		return false;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		if (node->inputs[i] && !xnnd_build_is_constant(b, node->inputs[i]))
			return false;
		largest = XNND_MAX(largest, xnnd_shape_count(&call->in[i].shape));
	}
	return node->op->flops(call) >= 2 * largest;
}

/* @types has room for the inputs and the outputs. */
static void add_node(struct xnnd_builder *b, const struct xnnd_node *node, struct xnnd_tensor *types, uint32_t *out)
{
	uint64_t operator_hash = hash_operator(node);
	uint64_t hash = xnnd_hash_keyed(node->inputs, node->n_inputs * sizeof(uint32_t), operator_hash);
	const struct xnnd_node *known = xnnd_build_value(b, xnnd_builder_look_up(b, hash))->producer;
	struct xnnd_call call = { .params = node->params,
				  .in = types,
				  .out = types + node->n_inputs,
				  .n_in = node->n_inputs,
				  .n_out = node->n_outputs,
				  .n_threads = b->options.n_threads };

	if (!(node->op->flags & XNND_OP_VOLATILE) && is_same_node(known, node)) {
		memcpy(out, known->outputs, node->n_outputs * sizeof(*out));
		return;
	}
	for (uint32_t i = 0; i < node->n_inputs + node->n_outputs; i++) {
		const struct xnnd_value *value = xnnd_build_value(b, i < node->n_inputs ? node->inputs[i] : 0);

		types[i] = (struct xnnd_tensor){ value->dtype, value->shape, NULL };
	}
	if (!infer(b, node->op, &call, types + node->n_inputs) || replace_if_empty(b, &call, out))
		return;
	if (b->runs_layers && is_constant_layer(b, node, &call)) {
		uint32_t *in = xnnd_build_alloc(b, node->n_inputs, sizeof(*in));

		if (in) {
			memcpy(in, node->inputs, node->n_inputs * sizeof(*in));
			in[0] = xnnd_build_vary(b, in[0]);
			xnnd_build_node(b, node->op, node->params, in, node->n_inputs, out, node->n_outputs);
		}
		return;
	}
	/* A long chain may simplify link by link; that is optional, so the depth is bounded. */
	if (node->op->simplify && b->depth < 4 * XNND_MAX_NESTING) {
		b->depth++;
		out[0] = node->op->simplify(b, &call, node->inputs);
		b->depth--;
		if (out[0])
			return;
	}
	append(b, *node, operator_hash, call.out, out);
	if (xnnd_build_ok(b))
		xnnd_builder_remember(b, hash, out[0]);
}

static bool check_counts(struct xnnd_builder *b, const struct xnnd_op *op, const uint32_t *in, uint32_t n_in,
			 uint32_t n_out)
{
	if (n_in < op->min_inputs || n_in > XNND_MIN(op->max_inputs, XNND_MAX_NODES) || !n_out ||
	    (op->n_outputs != XNND_VARIADIC && n_out != XNND_MAX(op->n_outputs, 1)))
		xnnd_build_fail(b, -EINVAL, "%s cannot have %u inputs and %u outputs", op->name, n_in, n_out);
	for (uint32_t i = 0; xnnd_build_ok(b) && i < op->min_inputs; i++)
		if (!in[i])
			xnnd_build_fail(b, -EINVAL, "%s: input %u is missing", op->name, i);
	return xnnd_builder_spend(b, 1000 + n_in * 100ull);
}

static void build_now(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint32_t *in,
		      uint32_t n_in, uint32_t *out, uint32_t n_out)
{
	uint32_t n_all = op->max_inputs == XNND_VARIADIC ? n_in : op->max_inputs, local_ids[N_LOCAL], *ids = local_ids;
	struct xnnd_tensor local_types[N_LOCAL], *types = local_types;

	if (check_counts(b, op, in, n_in, n_out) && (size_t)n_all + n_out > N_LOCAL) {
		ids = xnnd_build_alloc(b, n_all, sizeof(*ids));
		types = xnnd_build_alloc(b, (size_t)n_all + n_out, sizeof(*types));
	}
	if (xnnd_build_ok(b)) {
		for (uint32_t i = 0; i < n_all; i++)
			ids[i] = i < n_in ? in[i] : XNND_NO_VALUE;

		enum xnnd_dtype narrow =
			should_widen(b, op, ids, n_all) ? widen_inputs(b, ids, n_all) : XNND_DTYPE_NONE;
		struct xnnd_node node = { op, params, ids, NULL, n_all, n_out, .label = b->label };

		if (xnnd_build_ok(b))
			add_node(b, &node, types, out);
		for (uint32_t k = 0; narrow && xnnd_build_ok(b) && k < n_out; k++)
			if (xnnd_build_dtype(b, out[k]) == XNND_F32)
				out[k] = xnnd_build_implicit_cast(b, out[k], narrow);
	}
	for (uint32_t k = 0; !xnnd_build_ok(b) && k < n_out; k++)
		out[k] = XNND_NO_VALUE;
}

void xnnd_build_node(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint32_t *in,
		     uint32_t n_in, uint32_t *out, uint32_t n_out)
{
	bool waits = false;

	for (uint32_t i = 0; b->has_deferred && i < n_in; i++)
		waits |= xnnd_build_is_pending(b, in[i]);
	if (waits)
		xnnd_build_defer(b, &(struct xnnd_node){ op, params, .n_inputs = n_in, .n_outputs = n_out }, in, out);
	else
		build_now(b, op, params, in, n_in, out, n_out);
}

uint32_t xnnd_build_op(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint32_t *in,
		       uint32_t n_in)
{
	uint32_t out = XNND_NO_VALUE;

	xnnd_build_node(b, op, params, in, n_in, &out, 1);
	return out;
}
