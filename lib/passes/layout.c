/*
 * layout.c: cancels transposes by moving them down the graph.
 *
 * A channels-first convolution arrives as a channels-last one between two transposes. Whenever a node reads a
 * transpose that it commutes with, it is built on that transpose's input instead, and the transpose follows it.
 * So the transpose travels until it meets its inverse, or a node that needs the order.
 */
#include <string.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "lib/ops/resize.h"
#include "lib/passes/passes.h"

#define MAX_ATOMS XNND_MAX_RANK

/* Axis i of what the node reads is axis perm[i] of the tensor before the transpose. */
struct order {
	int rank;
	const int *perm;
};

static const struct xnnd_node *pending_transpose(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_is_constant(b, value) ? NULL : xnnd_build_producer(b, value, &xnnd_op_transpose);
}

static struct order order_of(const struct xnnd_builder *b, const struct xnnd_node *transpose)
{
	return (struct order){ xnnd_build_rank(b, transpose->inputs[0]),
			       ((const struct xnnd_transpose_params *)transpose->params)->perm };
}

static bool is_channels_first(struct order order)
{
	for (int i = 2; i < order.rank; i++)
		if (order.perm[i] != i - 1)
			return false;
	return order.rank >= 3 && order.perm[0] == 0;
}

/* @value, of up to the order's rank, as it would be before the transpose. */
static uint32_t untranspose(struct xnnd_builder *b, uint32_t value, struct order order)
{
	int inverse[XNND_MAX_RANK] = { 0 };

	if (xnnd_build_count(b, value) == 1 && xnnd_build_rank(b, value) < order.rank)
		return value;
	while (xnnd_build_ok(b) && xnnd_build_rank(b, value) < order.rank)
		value = xnnd_build_unsqueeze(b, value, 0);
	for (int i = 0; i < order.rank; i++)
		inverse[order.perm[i]] = i;
	return xnnd_build_transpose(b, value, inverse);
}

/* How many elements really move to make @value. */
static size_t cost_of(const struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *transpose = pending_transpose(b, value);

	return transpose && xnnd_transpose_moves(transpose->params, xnnd_build_shape(b, transpose->inputs[0]))
		       ? xnnd_build_count(b, value)
		       : 0;
}

/* For nodes whose inputs all have the result's axes. */
static bool sink_through_all(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, int rank,
			     uint32_t *out)
{
	const struct xnnd_node *largest = NULL;
	size_t saved = 0, spent = 0;

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct xnnd_node *transpose = pending_transpose(b, in[i]);

		if (transpose && xnnd_build_rank(b, in[i]) == rank &&
		    (!largest || xnnd_build_count(b, in[i]) > xnnd_build_count(b, largest->outputs[0])))
			largest = transpose;
	}

	uint32_t *moved = largest ? xnnd_build_alloc(b, node->n_inputs, sizeof(*moved)) : NULL;

	if (!moved)
		return false;

	struct order order = order_of(b, largest);

	for (uint32_t i = 0; i < node->n_inputs; i++) {
		moved[i] = untranspose(b, in[i], order);
		saved += cost_of(b, in[i]);
		spent += cost_of(b, moved[i]);
	}
	/* On a tie, bet that a convolution follows if one came before. */
	if (spent > saved || (spent && spent == saved && !is_channels_first(order)))
		return false;

	const void *params = node->params;
	struct xnnd_concat_params concat;

	if (node->op == &xnnd_op_concat) {
		concat.axis = order.perm[((const struct xnnd_concat_params *)params)->axis];
		params = &concat;
	}
	*out = xnnd_build_transpose(b, xnnd_build_op(b, node->op, params, moved, node->n_inputs), order.perm);
	return true;
}

/* The parameters of every node that sink_through_first() knows. */
union parameters {
	struct xnnd_slice_params slice;
	struct xnnd_pad_params pad;
	struct xnnd_reduce_params reduce;
	struct xnnd_arg_params arg;
	struct xnnd_softmax_params softmax;
	struct xnnd_index_params index;
	struct xnnd_resample_params resample;
	struct xnnd_quant_params quant;
};

static void permute(int64_t *to, const int64_t *from, struct order order)
{
	for (int i = 0; i < order.rank; i++)
		to[order.perm[i]] = from[i];
}

/* Renames the axes in @p, a copy of @node's parameters. False if the node does not commute. */
static bool rename_axes(const struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in,
			struct order order, union parameters *p)
{
	const union parameters old = *p;
	const struct xnnd_op *op = node->op;

	if (op == &xnnd_op_slice) {
		permute(p->slice.start, old.slice.start, order);
		permute(p->slice.step, old.slice.step, order);
		permute(p->slice.count, old.slice.count, order);
	} else if (op == &xnnd_op_pad) {
		permute(p->pad.before, old.pad.before, order);
		permute(p->pad.after, old.pad.after, order);
	} else if (op == &xnnd_op_reduce) {
		p->reduce.axes = 0;
		for (int i = 0; i < order.rank; i++)
			p->reduce.axes |= (old.reduce.axes >> i & 1) << order.perm[i];
	} else if (op == &xnnd_op_arg_best) {
		p->arg.axis = order.perm[old.arg.axis];
	} else if (op == &xnnd_op_softmax) {
		p->softmax.axis = order.perm[old.softmax.axis];
	} else if (op == &xnnd_op_resample) {
		p->resample.axis = order.perm[old.resample.axis];
	} else if (op == &xnnd_op_gather && !old.index.batch_dims && xnnd_build_rank(b, in[1]) == 1) {
		p->index.axis = order.perm[old.index.axis];
	} else if ((op == &xnnd_op_quantize || op == &xnnd_op_dequantize) && !old.quant.block) {
		if (xnnd_build_count(b, in[1]) > 1)
			p->quant.axis = order.perm[old.quant.axis];
	} else {
		return false;
	}
	return true;
}

static bool needs_last_axis_only(const struct xnnd_node *node, int rank)
{
	return node->op == &xnnd_op_linear || (node->op == &xnnd_op_layer_norm &&
					       ((const struct xnnd_layer_norm_params *)node->params)->axis == rank - 1);
}

/* For nodes whose other inputs do not depend on the order of the first one's axes. */
static bool sink_through_first(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in,
			       const struct xnnd_node *transpose, uint32_t *out)
{
	struct order order = order_of(b, transpose);
	uint32_t moved[3] = { transpose->inputs[0] };
	union parameters params = { 0 };

	if (node->n_inputs > XNND_COUNT(moved) || node->n_outputs != 1 || !node->op->params_size ||
	    node->op->params_size > sizeof(params))
		return false;
	memcpy(&params, node->params, node->op->params_size);
	if (needs_last_axis_only(node, order.rank) ? order.perm[order.rank - 1] != order.rank - 1
						   : !rename_axes(b, node, in, order, &params))
		return false;
	for (uint32_t i = 1; i < node->n_inputs; i++)
		moved[i] = in[i];
	*out = xnnd_build_transpose(b, xnnd_build_op(b, node->op, &params, moved, node->n_inputs), order.perm);
	return true;
}

/* The finest axes of a reshape: each old axis, and each new one, is a run of them. */
struct atoms {
	int n;
	int64_t length[MAX_ATOMS];
	int old_axis[MAX_ATOMS], new_axis[MAX_ATOMS];
};

static bool find_atoms(struct atoms *atoms, struct xnnd_shape old, struct xnnd_shape new)
{
	atoms->n = 0;
	for (int i = 0, k = 0; i < old.rank && k < new.rank;) {
		int64_t length = XNND_MIN(old.dims[i], new.dims[k]);

		if (length == 1) {
			*(old.dims[i] == 1 ? &i : &k) += 1;
			continue;
		}
		if (atoms->n == MAX_ATOMS || old.dims[i] % length || new.dims[k] % length)
			return false;
		atoms->length[atoms->n] = length;
		atoms->old_axis[atoms->n] = i;
		atoms->new_axis[atoms->n++] = k;
		old.dims[i] /= length;
		new.dims[k] /= length;
	}
	return true;
}

/* Sets @rank_of[i] to the position of @keys[i] when sorted; equal keys keep their order. */
static void rank_keys(int *rank_of, const int *keys, int n)
{
	for (int i = 0; i < n; i++) {
		rank_of[i] = 0;
		for (int k = 0; k < n; k++)
			rank_of[i] += keys[k] < keys[i] || (keys[k] == keys[i] && k < i);
	}
}

/*
 * A reshape commutes if each new axis's atoms lie together in memory. If they do not, as in a channel shuffle,
 * one transpose can still gather them and leave the channels last.
 */
static bool sink_through_reshape(struct xnnd_builder *b, uint32_t value, const struct xnnd_node *transpose,
				 const struct xnnd_shape *wanted, uint32_t *out)
{
	struct order order = order_of(b, transpose);
	int keys[XNND_MAX_RANK] = { 0 }, stored_at[MAX_ATOMS], perm[XNND_MAX_RANK], gathered_at[MAX_ATOMS],
	    gather[MAX_ATOMS] = { 0 };
	struct xnnd_shape stored = { 0 }, result = { .rank = wanted->rank };
	bool lie_together = true;
	struct atoms atoms;

	if (!find_atoms(&atoms, *xnnd_build_shape(b, value), *wanted))
		return false;
	for (int a = 0; a < atoms.n; a++)
		keys[a] = order.perm[atoms.old_axis[a]];
	rank_keys(stored_at, keys, atoms.n);
	/* A new axis goes where its innermost atom is; one of length 1 stays before the axis that follows it. */
	for (int k = wanted->rank - 1, a = atoms.n - 1; k >= 0; k--) {
		keys[k] = k == 0 && wanted->dims[0] == 1 ? -1 : k + 1 < wanted->rank ? keys[k + 1] : -1;
		for (int last = a; a >= 0 && atoms.new_axis[a] == k; a--) {
			lie_together &= a == last || stored_at[a] + 1 == stored_at[a + 1];
			keys[k] = a == last ? stored_at[a] : XNND_MAX(keys[k], stored_at[a]);
		}
	}
	rank_keys(perm, keys, wanted->rank);
	if (!lie_together && (wanted->rank < 4 || !is_channels_first((struct order){ wanted->rank, perm })))
		return false;
	for (int a = 0; a < atoms.n; a++)
		keys[a] = perm[atoms.new_axis[a]];
	rank_keys(gathered_at, keys, atoms.n);
	for (int a = 0; a < atoms.n; a++) {
		stored.dims[stored_at[a]] = atoms.length[a];
		gather[gathered_at[a]] = stored_at[a];
	}
	stored.rank = atoms.n;
	permute(result.dims, wanted->dims, (struct order){ wanted->rank, perm });
	value = xnnd_build_transpose(b, xnnd_build_reshape(b, transpose->inputs[0], &stored), gather);
	*out = xnnd_build_transpose(b, xnnd_build_reshape(b, value, &result), perm);
	return true;
}

static bool sink(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];
	const struct xnnd_node *transpose = node->n_inputs ? pending_transpose(rewrite->b, in[0]) : NULL;

	if (result->is_constant)
		return false;
	if (xnnd_op_is_elementwise(node->op) || node->op == &xnnd_op_concat)
		return sink_through_all(rewrite->b, node, in, result->shape.rank, out);
	if (transpose && node->op == &xnnd_op_reshape)
		return sink_through_reshape(rewrite->b, in[0], transpose, &result->shape, out);
	return transpose && sink_through_first(rewrite->b, node, in, transpose, out);
}

void xnnd_pass_layout(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, sink, NULL);
}
