/*
 * pieces.c: computes a long signal piece by piece. A vocoder's last layers each make megabytes for a second of sound.
 * Where convolutions and elementwise nodes lead to one result, each piece of that is made from just the samples that
 * it needs. The tensors between then stay small, however long the sound, and are still in the cache when they are read.
 */
#include <stdlib.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/passes/passes.h"

/* Of the largest tensor in a piece. Smaller ones run a little faster, and lose that again in planning. */
#define PIECE_BYTES ((size_t)1 << 20)
/* A smaller tensor stays whole. It saves little, and at its low rate the pieces would overlap by much. */
#define MIN_BYTES ((size_t)2 << 20)
#define MAX_PIECES 32
#define MIN_CONVOLUTIONS 3
#define MAX_SURPLUS 1.15 /* neighbouring pieces overlap, and a layer may grow by this much for it */

#define NO_END UINT32_MAX
#define MANY_ENDS (UINT32_MAX - 1)

struct span {
	int64_t begin, end;
};

/* A region is the nodes that only its last one, its end, needs. */
struct member {
	uint32_t end;			/* NO_END if the node is in no region */
	uint32_t first, n_convolutions; /* of an end: of its region */
	size_t largest;
};

struct divider {
	const struct xnnd_graph *old;
	struct member *members; /* by node */
	/* By value, for the piece being built. */
	struct span *needs;
	uint32_t *pieces;
};

static const struct xnnd_shape *shape_of(const struct xnnd_graph *graph, uint32_t value)
{
	return &graph->values[value]->shape;
}

/* Time is the outermost axis that is longer than 1, so that a piece is one run of memory. */
static int time_axis(const struct xnnd_shape *shape)
{
	int axis = 0;

	while (axis < shape->rank - 1 && shape->dims[axis] == 1)
		axis++;
	return axis;
}

static int64_t length_of(const struct xnnd_graph *graph, uint32_t value)
{
	const struct xnnd_shape *shape = shape_of(graph, value);

	return shape->rank ? shape->dims[time_axis(shape)] : 1;
}

static bool is_convolution(const struct xnnd_node *node)
{
	return node->op == &xnnd_op_conv || node->op == &xnnd_op_deconv;
}

/* True if each output has an input in its window, which slides along time and nothing else. */
static bool slides_in_time(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_conv_params *params = node->params;
	const struct xnnd_window *window = &params->window;
	int axis = time_axis(shape_of(graph, node->inputs[0])) - 1;

	if (params->dynamic || (axis != 0 && axis != 1) || time_axis(shape_of(graph, node->outputs[0])) != axis + 1)
		return false;

	int64_t extent = xnnd_window_extent(window, axis);

	if (node->op == &xnnd_op_deconv)
		return extent >= window->stride[axis] && window->before[axis] >= 0 && window->after[axis] >= 0;
	return window->before[axis] < extent && window->after[axis] < extent;
}

static size_t largest_bytes(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_value *x = graph->values[node->inputs[0]], *y = graph->values[node->outputs[0]];

	return XNND_MAX(xnnd_tensor_bytes(x->dtype, &x->shape), xnnd_tensor_bytes(y->dtype, &y->shape));
}

static bool is_local(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	if (graph->values[node->outputs[0]]->is_constant || length_of(graph, node->outputs[0]) < MAX_PIECES)
		return false;
	if (is_convolution(node))
		return slides_in_time(graph, node);
	if (node->op == &xnnd_op_reshape)
		return length_of(graph, node->inputs[0]) == length_of(graph, node->outputs[0]);
	return xnnd_op_is_elementwise(node->op);
}

/* False for weights, and for an operand that is the same at all times. */
static bool is_signal(const struct xnnd_graph *graph, const struct xnnd_node *node, uint32_t input)
{
	const struct xnnd_shape *x = shape_of(graph, node->inputs[input]), *y = shape_of(graph, node->outputs[0]);
	int axis = time_axis(y) - (y->rank - x->rank);

	if (!xnnd_op_is_elementwise(node->op))
		return input == 0;
	return axis >= 0 && x->rank && x->dims[axis] > 1;
}

static void join(struct divider *d, const struct xnnd_node *node, uint32_t end)
{
	struct member *region = &d->members[end];

	d->members[node->index].end = end;
	region->first = node->index;
	region->n_convolutions += is_convolution(node);
	region->largest = XNND_MAX(region->largest, largest_bytes(d->old, node));
}

/* @ends has, for each value, the end that all its readers share. */
static void find_regions(struct divider *d, const uint32_t *reads, uint32_t *ends)
{
	const struct xnnd_graph *old = d->old;

	for (uint32_t id = 0; id < old->n_values; id++)
		ends[id] = NO_END;
	for (uint32_t k = 0; k < old->outputs.n; k++)
		ends[old->outputs.ids[k]] = MANY_ENDS;
	for (uint32_t n = old->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = old->nodes[n];
		uint32_t readers = ends[node->outputs[0]];

		d->members[n].end = NO_END;
		if (!xnnd_node_is_live(node, reads))
			continue;
		if (is_local(old, node) && largest_bytes(old, node) >= MIN_BYTES)
			join(d, node, readers < MANY_ENDS ? readers : n);
		for (uint32_t i = 0; i < node->n_inputs; i++) {
			uint32_t end = d->members[n].end, *known = &ends[node->inputs[i]];
			bool is_shared =
				end != NO_END && is_signal(old, node, i) && (*known == NO_END || *known == end);

			*known = is_shared ? end : MANY_ENDS;
		}
	}
}

/* The samples of its signal that @node needs for the outputs in @span, with those that are padding. */
static struct span reach_of(const struct xnnd_graph *graph, const struct xnnd_node *node, struct span span)
{
	if (!is_convolution(node))
		return span;

	const struct xnnd_window *window = &((const struct xnnd_conv_params *)node->params)->window;
	int axis = time_axis(shape_of(graph, node->inputs[0])) - 1;
	int64_t stride = window->stride[axis], before = window->before[axis], extent = xnnd_window_extent(window, axis);

	if (node->op == &xnnd_op_conv)
		return (struct span){ span.begin * stride - before, (span.end - 1) * stride - before + extent };
	return (struct span){ XNND_DIV_UP(XNND_MAX(span.begin + before - extent + 1, 0), stride),
			      (span.end - 1 + before) / stride + 1 };
}

static struct span within(struct span span, int64_t length)
{
	return (struct span){ XNND_MAX(span.begin, 0), XNND_MIN(span.end, length) };
}

/* Sets the needs of the region's values for one piece. Returns the largest share of a value that is needed. */
static double find_needs(const struct divider *d, uint32_t end, int64_t piece, int64_t n_pieces)
{
	const struct xnnd_graph *old = d->old;
	uint32_t result = old->nodes[end]->outputs[0];
	int64_t length = length_of(old, result);
	double share = 0;

	for (uint32_t n = d->members[end].first; n < end; n++)
		d->needs[old->nodes[n]->outputs[0]] = (struct span){ INT64_MAX, 0 };
	d->needs[result] = (struct span){ length * piece / n_pieces, length * (piece + 1) / n_pieces };
	for (uint32_t n = end + 1; n-- > d->members[end].first;) {
		const struct xnnd_node *node = old->nodes[n];
		struct span span = d->needs[node->outputs[0]];

		if (d->members[n].end != end)
			continue;
		share = XNND_MAX(share, (double)(span.end - span.begin) / (double)length_of(old, node->outputs[0]));
		for (uint32_t i = 0; i < node->n_inputs; i++) {
			struct span reach = within(reach_of(old, node, span), length_of(old, node->inputs[i]));
			struct span *need = &d->needs[node->inputs[i]];

			*need = (struct span){ XNND_MIN(need->begin, reach.begin), XNND_MAX(need->end, reach.end) };
		}
	}
	return share;
}

/* Input @index of @node, cut to what the outputs in @span need. */
static uint32_t build_operand(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, uint32_t index,
			      struct span span)
{
	const struct divider *d = rewrite->context;
	uint32_t value = node->inputs[index];

	if (!value || !is_signal(d->old, node, index))
		return xnnd_build_mapped(rewrite->b, d->old, rewrite->map, value);

	const struct xnnd_node *producer = d->old->values[value]->producer;
	bool is_piece = producer && d->members[producer->index].end == d->members[node->index].end;
	struct span reach = within(reach_of(d->old, node, span), length_of(d->old, value));
	uint32_t source = is_piece ? d->pieces[value] : xnnd_build_mapped(rewrite->b, d->old, rewrite->map, value);

	return xnnd_build_narrow(rewrite->b, source, time_axis(shape_of(d->old, value)),
				 reach.begin - (is_piece ? d->needs[value].begin : 0), reach.end - reach.begin);
}

/* Only the pieces at the ends keep the padding. */
static struct xnnd_conv_params cut_window(const struct xnnd_graph *graph, const struct xnnd_node *node,
					  struct span span)
{
	struct xnnd_conv_params params = *(const struct xnnd_conv_params *)node->params;
	struct xnnd_window *window = &params.window;
	int axis = time_axis(shape_of(graph, node->inputs[0])) - 1;
	struct span reach = reach_of(graph, node, span), real = within(reach, length_of(graph, node->inputs[0]));

	if (node->op == &xnnd_op_conv) {
		window->before[axis] = real.begin - reach.begin;
		window->after[axis] = reach.end - real.end;
		return params;
	}

	int64_t whole = (real.end - real.begin - 1) * window->stride[axis] + xnnd_window_extent(window, axis);

	window->before[axis] += span.begin - real.begin * window->stride[axis];
	window->after[axis] = whole - window->before[axis] - (span.end - span.begin);
	return params;
}

static uint32_t build_member(struct xnnd_rewrite *rewrite, const struct xnnd_node *node)
{
	const struct divider *d = rewrite->context;
	struct span span = d->needs[node->outputs[0]];
	uint32_t in[3] = { 0 };

	for (uint32_t i = 0; i < node->n_inputs; i++)
		in[i] = build_operand(rewrite, node, i, span);
	if (is_convolution(node)) {
		struct xnnd_conv_params params = cut_window(d->old, node, span);

		return xnnd_build_op(rewrite->b, node->op, &params, in, node->n_inputs);
	}
	if (node->op != &xnnd_op_reshape)
		return xnnd_build_op(rewrite->b, node->op, node->params, in, node->n_inputs);

	struct xnnd_shape shape = *shape_of(d->old, node->outputs[0]);

	shape.dims[time_axis(&shape)] = span.end - span.begin;
	return xnnd_build_reshape(rewrite->b, in[0], &shape);
}

static int64_t count_pieces(const struct divider *d, uint32_t end)
{
	const struct member *region = &d->members[end];
	int64_t n_pieces = (int64_t)XNND_MIN(XNND_DIV_UP(region->largest, PIECE_BYTES), MAX_PIECES);

	if (region->end != end || region->n_convolutions < MIN_CONVOLUTIONS)
		return 1;
	while (n_pieces > 1 && find_needs(d, end, n_pieces / 2, n_pieces) * (double)n_pieces > MAX_SURPLUS)
		n_pieces--;
	return n_pieces;
}

static bool visit(struct xnnd_rewrite *rewrite, const struct xnnd_node *last, const uint32_t *in XNND_UNUSED,
		  uint32_t *out)
{
	const struct divider *d = rewrite->context;
	int64_t n_pieces = count_pieces(d, last->index);
	uint32_t parts[MAX_PIECES];

	if (n_pieces < 2)
		return false;
	for (int64_t piece = 0; piece < n_pieces; piece++) {
		find_needs(d, last->index, piece, n_pieces);
		for (uint32_t n = d->members[last->index].first; n <= last->index; n++)
			if (d->members[n].end == last->index)
				d->pieces[d->old->nodes[n]->outputs[0]] = build_member(rewrite, d->old->nodes[n]);
		parts[piece] = d->pieces[last->outputs[0]];
	}
	*out = xnnd_build_concat(rewrite->b, parts, (uint32_t)n_pieces, time_axis(shape_of(d->old, last->outputs[0])));
	return true;
}

bool xnnd_pieces_may_match(const struct xnnd_graph *graph)
{
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (is_convolution(graph->nodes[n]) && largest_bytes(graph, graph->nodes[n]) >= MIN_BYTES)
			return true;
	return false;
}

void xnnd_pass_pieces(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	struct divider d = { .old = old };
	uint32_t *reads = xnnd_graph_count_reads(old), *ends = calloc(old->n_values, sizeof(*ends));

	d.members = calloc(old->n_nodes + 1, sizeof(*d.members));
	d.needs = calloc(old->n_values, sizeof(*d.needs));
	d.pieces = calloc(old->n_values, sizeof(*d.pieces));
	if (reads && ends && d.members && d.needs && d.pieces) {
		find_regions(&d, reads, ends);
		xnnd_rewrite_graph(b, old, visit, &d);
	} else {
		xnnd_build_no_memory(b);
	}
	free(d.pieces);
	free(d.needs);
	free(d.members);
	free(ends);
	free(reads);
}
