/*
 * incremental.c: makes a stream compute each step of each layer once, instead of once for every window that holds it.
 *
 * A value is *timed* if it comes from the window by nodes that do the same at every step. Working back from the
 * outputs gives the steps of it that are needed. If those never reach padding, they are what the node would make of
 * an endless signal, so step i of this window is step i + n of the last. The node then computes its newest n steps
 * only, and a delay line keeps the older ones that its readers need. Any other node reads the whole of a timed value
 * from that delay line. A delay line starts full of what the node makes of silence.
 */
#include <stdio.h>
#include <stdlib.h>

#include "lib/ops/conv.h"
#include "lib/ops/delay.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/passes/passes.h"
#include "lib/passes/timing.h"

#define MAX_ROUNDS 64

enum kind {
	STEADY, /* it depends on constants and controls only */
	TIMED,
	WHOLE, /* anything else */
};

/* By the old graph's values. Steps are counted in the window. */
struct track {
	enum kind kind;
	bool is_demoted; /* it could be timed, but for what is needed of it */
	bool is_wanted_whole;
	struct xnnd_timing timing;
	int64_t n_new;	    /* steps for each block */
	int64_t begin, end; /* that are needed; the new ones stop at `end` */
	int64_t earliest;   /* that a reader reads for its own new steps */
	/* In the new graph */
	uint32_t line;	 /* from `earliest`, or the first new step, up to `end` */
	uint32_t silent; /* a constant: one step of silence, or a steady value with the controls at their start */
};

struct streamer {
	const struct xnnd_graph *graph;
	const uint32_t *reads;
	struct track *tracks;
	int *axes; /* room for one node's */
	const struct xnnd_tensor *controls;
	const struct xnnd_node *obstacle;
	const char *why;
};

static int64_t length_of(const struct streamer *s, uint32_t value)
{
	return s->graph->values[value]->shape.dims[s->tracks[value].timing.axis];
}

static void list_axes(const struct streamer *s, const struct xnnd_node *node)
{
	for (uint32_t i = 0; i < node->n_inputs; i++)
		s->axes[i] = s->tracks[node->inputs[i]].kind == TIMED ? s->tracks[node->inputs[i]].timing.axis : -1;
}

/* Notes the earliest reason why a node is not timed. Returns WHOLE. */
static enum kind give_up(struct streamer *s, const struct xnnd_node *node, const char *why)
{
	if (!s->obstacle || node->index < s->obstacle->index) {
		s->obstacle = node;
		s->why = why;
	}
	return WHOLE;
}

static enum kind classify(struct streamer *s, const struct xnnd_node *node, struct track *track)
{
	enum kind kind = STEADY;
	int64_t n_new = 0;

	if (node->op == &xnnd_op_delay) {
		track->timing = (struct xnnd_timing){ 0, 1, 0, 1 };
		track->n_new = s->graph->values[node->inputs[0]]->shape.dims[0];
		return TIMED;
	}
	for (const uint32_t *input = node->inputs; input < node->inputs + node->n_inputs; input++) {
		const struct track *from = &s->tracks[*input];

		kind = XNND_MAX(kind, from->kind);
		if (from->kind == TIMED && ((n_new && from->n_new != n_new) || length_of(s, *input) < 2))
			return give_up(s, node, "reads signals of different rates, or a single step");
		n_new = from->kind == TIMED ? from->n_new : n_new;
	}
	if (kind != TIMED)
		return kind == WHOLE && n_new
			       ? give_up(s, node, "also reads something that is neither audio nor a control")
			       : kind;
	list_axes(s, node);
	if (track->is_demoted)
		return WHOLE;
	if (node->n_outputs != 1 || !xnnd_timing_of(s->graph, node, s->axes, &track->timing))
		return give_up(s, node, "does not do the same at every step of time");
	track->n_new = n_new / track->timing.stride;
	return n_new % track->timing.stride ? give_up(s, node, "has a stride that does not divide the block") : TIMED;
}

static void classify_all(struct streamer *s)
{
	const struct xnnd_graph *graph = s->graph;

	for (uint32_t i = 0; i < graph->inputs.n; i++)
		s->tracks[graph->inputs.ids[i]].kind = s->controls[i].data ? STEADY : WHOLE;
	for (uint32_t i = 0; i < graph->n_states; i++)
		s->tracks[graph->states[i].current].kind = WHOLE;
	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];

		if (!xnnd_node_is_live(node, s->reads))
			continue;

		struct track track = { .is_demoted = s->tracks[node->outputs[0]].is_demoted,
				       .begin = INT64_MAX,
				       .earliest = INT64_MAX };

		track.kind = classify(s, node, &track);
		for (uint32_t k = 0; k < node->n_outputs; k++)
			s->tracks[node->outputs[k]] = track;
	}
}

static void need(struct track *track, int64_t begin, int64_t end, int64_t earliest)
{
	track->begin = XNND_MIN(track->begin, begin);
	track->end = XNND_MAX(track->end, end);
	track->earliest = XNND_MIN(track->earliest, earliest);
}

static void need_whole(const struct streamer *s, uint32_t value)
{
	if (s->tracks[value].kind == TIMED) {
		need(&s->tracks[value], 0, length_of(s, value), 0);
		s->tracks[value].is_wanted_whole = true;
	}
}

static int64_t first_read(const struct track *track, int64_t step)
{
	return step * track->timing.stride - track->timing.before;
}

/* Passes a timed node's needs on to its inputs, and returns whether it stays timed. */
static enum kind pass_needs(struct streamer *s, const struct xnnd_node *node, const struct track *track)
{
	int64_t begin = first_read(track, track->begin), end = first_read(track, track->end - 1) + track->timing.extent;

	if (track->end - track->begin < track->n_new && node->op == &xnnd_op_conv)
		return give_up(s, node, "makes fewer steps than a block brings");
	for (const uint32_t *input = node->inputs; input < node->inputs + node->n_inputs; input++) {
		if (s->tracks[*input].kind != TIMED)
			continue;
		if (begin < 0 || end > length_of(s, *input))
			return give_up(s, node, "reads padding at an end of the window");
		need(&s->tracks[*input], begin, end, first_read(track, track->end - track->n_new));
	}
	return TIMED;
}

/* False if a node was demoted, so that the analysis must start again. */
static bool find_needs(struct streamer *s)
{
	const struct xnnd_graph *graph = s->graph;
	bool is_settled = true;

	for (uint32_t k = 0; k < graph->outputs.n; k++)
		need_whole(s, graph->outputs.ids[k]);
	for (uint32_t i = 0; i < graph->n_states; i++)
		need_whole(s, graph->states[i].next);
	for (uint32_t n = graph->n_nodes; n-- > 0;) {
		const struct xnnd_node *node = graph->nodes[n];
		struct track *track = &s->tracks[node->outputs[0]];

		if (!xnnd_node_is_live(node, s->reads))
			continue;
		if (node->op == &xnnd_op_delay) {
			track->end = length_of(s, node->outputs[0]);
			need_whole(s,
				   node->inputs[0]); /* in a pipeline, a window may hold what an earlier one led to */
		} else if (track->kind != TIMED || pass_needs(s, node, track) != TIMED) {
			is_settled &= track->kind != TIMED;
			track->is_demoted |= track->kind == TIMED;
			for (uint32_t i = 0; i < node->n_inputs; i++)
				need_whole(s, node->inputs[i]);
		}
	}
	return is_settled;
}

/* True if some convolution or product is timed, and has less to do than in the window. */
static bool analyse(struct streamer *s)
{
	int round = 0;

	do
		classify_all(s);
	while (!find_needs(s) && ++round < MAX_ROUNDS);
	for (uint32_t n = 0; round < MAX_ROUNDS && n < s->graph->n_nodes; n++) {
		const struct xnnd_node *node = s->graph->nodes[n];
		const struct track *track = &s->tracks[node->outputs[0]];

		if ((node->op == &xnnd_op_conv || node->op == &xnnd_op_linear) && track->kind == TIMED &&
		    track->n_new < length_of(s, node->outputs[0]))
			return true;
	}
	return false;
}

static int64_t line_start(const struct track *track)
{
	return XNND_MIN(track->earliest, track->end - track->n_new);
}

static uint32_t read_steps(struct xnnd_builder *b, const struct track *track, int64_t first, int64_t count)
{
	return xnnd_build_narrow(b, track->line, track->timing.axis, first - line_start(track), count);
}

/* The old @value, which is @now in the new graph, before the stream began. A timed one has @n_steps. */
static uint32_t silent_operand(const struct streamer *s, struct xnnd_builder *b, uint32_t value, uint32_t now,
			       int64_t n_steps)
{
	const struct track *track = &s->tracks[value];
	struct xnnd_shape shape = *xnnd_build_shape(b, track->silent);

	if (track->kind != TIMED)
		return track->silent ? track->silent : now;
	shape.dims[track->timing.axis] = n_steps;
	return xnnd_build_broadcast(b, track->silent, &shape);
}

static void build_timed(const struct streamer *s, struct xnnd_builder *b, const struct xnnd_node *node,
			const uint32_t *in, uint32_t *operands)
{
	struct track *track = &s->tracks[node->outputs[0]];
	const struct xnnd_timing *timing = &track->timing;
	uint32_t fresh = in[0];

	if (node->op == &xnnd_op_delay) {
		track->silent = in[1];
	} else {
		list_axes(s, node);
		for (uint32_t i = 0; i < node->n_inputs; i++)
			operands[i] = silent_operand(s, b, node->inputs[i], in[i], timing->extent);
		track->silent = xnnd_timing_build(b, s->graph, node, s->axes, timing, operands, 1);
		for (uint32_t i = 0; i < node->n_inputs; i++)
			operands[i] = s->axes[i] < 0 ? in[i]
						     : read_steps(b, &s->tracks[node->inputs[i]],
								  first_read(track, track->end - track->n_new),
								  (track->n_new - 1) * timing->stride + timing->extent);
		fresh = xnnd_timing_build(b, s->graph, node, s->axes, timing, operands, track->n_new);
	}
	track->line =
		xnnd_build_delay(b, fresh, timing->axis, track->end - track->n_new - line_start(track), track->silent);
}

static bool stream_node(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct streamer *s = rewrite->context;
	const struct track *track = &s->tracks[node->outputs[0]];
	struct xnnd_builder *b = rewrite->b;
	uint32_t *operands = xnnd_build_alloc(b, node->n_inputs + node->n_outputs, sizeof(*operands));

	if (!operands || track->kind == WHOLE || s->graph->values[node->outputs[0]]->is_constant)
		return false;
	if (track->kind == STEADY) {
		for (uint32_t i = 0; i < node->n_inputs; i++)
			operands[i] = silent_operand(s, b, node->inputs[i], in[i], 0);
		xnnd_build_node(b, node->op, node->params, operands, node->n_inputs, operands + node->n_inputs,
				node->n_outputs);
		for (uint32_t k = 0; k < node->n_outputs; k++)
			s->tracks[node->outputs[k]].silent = operands[node->n_inputs + k];
		return false;
	}
	build_timed(s, b, node, in, operands);
	/* Otherwise the plain copy of the node is read by nothing that matters. */
	if (track->is_wanted_whole)
		*out = read_steps(b, track, 0, length_of(s, node->outputs[0]));
	return track->is_wanted_whole;
}

static void explain(const struct streamer *s, struct xnnd_pass_report *report)
{
	if (s->obstacle)
		snprintf(report->whole_window, sizeof(report->whole_window), "%.100s %s",
			 s->obstacle->label ? s->obstacle->label : s->obstacle->op->name, s->why);
	else
		snprintf(report->whole_window, sizeof(report->whole_window), "no convolution slides along the window");
}

void xnnd_pass_incremental(struct xnnd_builder *b, const struct xnnd_graph *old, const struct xnnd_tensor *controls,
			   struct xnnd_pass_report *report)
{
	uint32_t *reads = xnnd_graph_count_reads(old), widest = 1;
	struct streamer s = { old, reads, calloc(old->n_values, sizeof(*s.tracks)), .controls = controls };

	for (uint32_t n = 0; n < old->n_nodes; n++)
		widest = XNND_MAX(widest, old->nodes[n]->n_inputs);
	if (!reads || !s.tracks || !(s.axes = calloc(widest, sizeof(*s.axes))))
		xnnd_build_no_memory(b);
	else if (!(report->incremental = analyse(&s)))
		explain(&s, report);
	for (uint32_t i = 0; report->incremental && i < old->inputs.n; i++)
		if (controls[i].data)
			s.tracks[old->inputs.ids[i]].silent =
				xnnd_build_constant(b, controls[i].dtype, &controls[i].shape, controls[i].data);
	if (xnnd_build_ok(b))
		xnnd_rewrite_graph(b, old, report->incremental ? stream_node : NULL, &s);
	free(s.axes);
	free(s.tracks);
	free(reads);
}
