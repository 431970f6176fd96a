/*
 * planar.c: turns a stream's layers of few channels around, so that time lies across the vector.
 *
 * Elsewhere a block is [steps, channels], and three channels fill three lanes of eight. Here each signal that a
 * convolution reads from a delay line, and what follows from it, gets a twin of [channels, steps]. Convolutions,
 * products and elementwise nodes are built on the twins. Any other node reads its twin turned back, and whatever nobody
 * reads is dropped by the next pass.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/kernels/planar.h"
#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"
#include "lib/tuned/planar.h"

#define MAX_CHANNELS 32 /* beyond this the usual kernels have full vectors, and can use threads */
#define MIN_STEPS 16
#define MAX_PRODUCTS (16 << 20) /* of one node: about half a millisecond, since it has no checkpoint inside */
#define MAX_OPERANDS 2

/* An old value, as steps of a planar signal. */
struct twin {
	uint32_t block;	  /* the signal's new steps, in the new graph; XNND_NO_VALUE if the value has no twin */
	uint32_t silent;  /* with a history: the row before the start */
	int64_t history;  /* of the delay line that the value lies in, or 0 */
	int64_t lag;	  /* how far the value's first step is before the block's */
	bool is_unshared; /* nothing else reads the block, so its node may be replaced by one that does more */
};

struct planner {
	struct xnnd_builder *b;
	const struct xnnd_graph *old;
	struct twin *twins; /* by the old graph's values */
	int64_t n_steps;    /* of a block */
	uint32_t count;	    /* the state that counts blocks, once a ring needs it */
};

/* A planar sum that is being put together. */
struct sum {
	struct xnnd_planar_params params;
	uint32_t in[XNND_PLANAR_N_INPUTS];
};

/* A shape of one long axis, or of two of which the second is the last, read as steps and channels. */
struct sequence {
	int axis; /* of time; -1 for any other shape */
	int64_t n_steps, n_channels;
};

static struct sequence sequence_of(const struct xnnd_graph *graph, uint32_t value)
{
	const struct xnnd_shape *shape = &graph->values[value]->shape;
	int axis = 0;

	while (axis < shape->rank && shape->dims[axis] == 1)
		axis++;
	if (axis == shape->rank || graph->values[value]->dtype != XNND_F32)
		return (struct sequence){ .axis = -1 };

	int64_t n_channels = (int64_t)xnnd_shape_span(shape, axis + 1, shape->rank);

	if (!n_channels || n_channels > MAX_CHANNELS || (n_channels > 1 && n_channels != shape->dims[shape->rank - 1]))
		return (struct sequence){ .axis = -1 };
	return (struct sequence){ axis, shape->dims[axis], n_channels };
}

static bool is_block(const struct planner *p, uint32_t value)
{
	return sequence_of(p->old, value).n_steps == p->n_steps;
}

/* The twin of the old @value if that is just a block; else XNND_NO_VALUE. */
static uint32_t twin_block(const struct planner *p, uint32_t value)
{
	return !p->twins[value].lag && is_block(p, value) ? p->twins[value].block : XNND_NO_VALUE;
}

/* The old block @value, which is @now in the new graph, as [channels, steps]. */
static uint32_t turn(const struct planner *p, uint32_t value, uint32_t now)
{
	if (twin_block(p, value))
		return twin_block(p, value);
	return xnnd_build_move_axis(p->b, xnnd_build_reshape(p->b, now, &XNND_SHAPE(p->n_steps, XNND_DIM_OPEN)), 1, 0);
}

/* Makes @block the twin of @node's result, and returns that result. */
static uint32_t turn_back(const struct planner *p, const struct xnnd_node *node, uint32_t block)
{
	uint32_t result = node->outputs[0];

	p->twins[result] = (struct twin){ .block = block, .is_unshared = true };
	return xnnd_build_reshape(p->b, xnnd_build_move_axis(p->b, block, 0, 1), &p->old->values[result]->shape);
}

static void follow_delay(const struct planner *p, const struct xnnd_node *node, const uint32_t *in)
{
	int64_t history = ((const struct xnnd_delay_params *)node->params)->history;

	if (is_block(p, node->inputs[0]) && sequence_of(p->old, node->inputs[0]).axis == 0)
		p->twins[node->outputs[0]] =
			(struct twin){ turn(p, node->inputs[0], in[0]), in[1], history, history, false };
}

static void follow_reshape(const struct planner *p, const struct xnnd_node *node)
{
	if (sequence_of(p->old, node->outputs[0]).n_steps == sequence_of(p->old, node->inputs[0]).n_steps)
		p->twins[node->outputs[0]] = p->twins[node->inputs[0]];
}

static void follow_slice(const struct planner *p, const struct xnnd_node *node)
{
	const struct xnnd_slice_params *slice = node->params;
	struct sequence from = sequence_of(p->old, node->inputs[0]);
	struct sequence to = sequence_of(p->old, node->outputs[0]);
	int last = p->old->values[node->inputs[0]]->shape.rank - 1;
	struct twin twin = p->twins[node->inputs[0]];

	if (!twin.block || to.axis != from.axis || slice->step[from.axis] != 1)
		return;
	twin.lag -= slice->start[from.axis];
	twin.is_unshared = false;
	if (from.n_channels > 1 && slice->step[last] != 1)
		return;
	if (to.n_channels != from.n_channels) {
		twin.block = xnnd_build_narrow(p->b, twin.block, 0, slice->start[last], to.n_channels);
		if (twin.history)
			twin.silent = xnnd_build_narrow(p->b, twin.silent, xnnd_build_rank(p->b, twin.silent) - 1,
							slice->start[last], to.n_channels);
	}
	p->twins[node->outputs[0]] = twin;
}

static uint32_t count_blocks(struct planner *p)
{
	if (!p->count) {
		p->count = xnnd_build_state(p->b, xnnd_build_scalar(p->b, XNND_I64, 0));
		xnnd_build_set_state(p->b, p->count, xnnd_build_binary_scalar(p->b, XNND_ADD, p->count, 1));
	}
	return p->count;
}

static uint32_t build_sum(const struct planner *p, const struct sum *sum)
{
	return xnnd_build_op(p->b, &xnnd_op_planar_sum, &sum->params, sum->in, XNND_PLANAR_N_INPUTS);
}

/* Sets the taps and the clamp of @params from a convolution or a product. False if it does more than slide in time. */
static bool describe_layer(const struct planner *p, const struct xnnd_node *node, struct xnnd_planar_params *params)
{
	const struct xnnd_shape *shape = &p->old->values[node->inputs[0]]->shape;
	int axis = sequence_of(p->old, node->inputs[0]).axis;

	if (axis < 0 || axis == shape->rank - 1 || sequence_of(p->old, node->outputs[0]).axis != axis)
		return false;
	if (node->op == &xnnd_op_linear) {
		const struct xnnd_matmul_params *linear = node->params;

		params->sources[0] = (struct xnnd_planar_source){ .n_taps = 1 };
		params->min = linear->min;
		params->max = linear->max;
		return true;
	}

	const struct xnnd_conv_params *conv = node->params;
	const struct xnnd_window *window = &conv->window;

	for (int i = 0; i < 2; i++)
		if (window->stride[i] != 1 || window->before[i] || window->after[i])
			return false;
	if (axis == 0 || conv->groups != 1)
		return false;
	params->sources[0].n_taps = (uint32_t)window->size[axis - 1];
	params->sources[0].dilation = (uint32_t)window->dilation[axis - 1];
	params->min = conv->min;
	params->max = conv->max;
	return true;
}

static uint32_t build_layer(struct planner *p, const struct xnnd_node *node, const uint32_t *in)
{
	struct xnnd_builder *b = p->b;
	const struct twin *twin = &p->twins[node->inputs[0]];
	struct sequence from = sequence_of(p->old, node->inputs[0]);
	int64_t n_outputs = sequence_of(p->old, node->outputs[0]).n_channels;
	struct sum sum = { .params = { (uint32_t)p->n_steps, 1, .slope = 1 } };
	/* A block of one channel is its own twin. */
	bool has_twin = twin->block || (from.n_channels == 1 && from.n_steps == p->n_steps);

	if (!has_twin || !is_block(p, node->outputs[0]) || !describe_layer(p, node, &sum.params) ||
	    !xnnd_build_is_constant(b, in[1]) || (in[2] && !xnnd_build_is_constant(b, in[2])) ||
	    xnnd_build_count(b, in[1]) * (size_t)p->n_steps > MAX_PRODUCTS)
		return XNND_NO_VALUE;

	uint32_t weights = xnnd_build_reshape(b, in[1], &XNND_SHAPE(n_outputs, XNND_DIM_OPEN));

	sum.in[XNND_PLANAR_WEIGHTS] = xnnd_build_move_axis(b, weights, 0, 1);
	sum.in[XNND_PLANAR_BIAS] = in[2] ? in[2] : xnnd_build_full(b, XNND_F32, &XNND_SHAPE(n_outputs), 0);
	if (!twin->lag) {
		sum.in[XNND_PLANAR_SOURCE] = turn(p, node->inputs[0], in[0]);
		return build_sum(p, &sum);
	}

	struct xnnd_delay_params delay = { twin->history };

	sum.params.sources[0].lag = (uint32_t)twin->lag;
	sum.params.sources[0].history = (uint32_t)twin->history;
	sum.in[XNND_PLANAR_COUNT] = count_blocks(p);
	sum.in[XNND_PLANAR_SOURCE] = XNND_BUILD(b, &xnnd_op_planar_delay, &delay, twin->block, twin->silent, p->count);
	return build_sum(p, &sum);
}

/* True if the twin of the old @value is a sum without an activation, which nothing else reads. */
static bool open_sum(const struct planner *p, uint32_t value, struct sum *sum)
{
	const struct xnnd_node *node = xnnd_build_producer(p->b, twin_block(p, value), &xnnd_op_planar_sum);

	if (!node || !p->twins[value].is_unshared)
		return false;
	sum->params = *(const struct xnnd_planar_params *)node->params;
	memcpy(sum->in, node->inputs, sizeof(sum->in));
	return sum->params.slope == 1 && sum->params.min == -INFINITY && sum->params.max == INFINITY;
}

/* Gives @sum the terms of @other too, if it has room for them. */
static bool join_sums(struct xnnd_builder *b, struct sum *sum, const struct sum *other)
{
	uint32_t weights[] = { sum->in[XNND_PLANAR_WEIGHTS], other->in[XNND_PLANAR_WEIGHTS] };

	if (sum->params.n_sources + other->params.n_sources > XNND_PLANAR_SOURCES || other->in[XNND_PLANAR_ADDEND] ||
	    sum->in[XNND_PLANAR_ADDEND])
		return false;
	sum->in[XNND_PLANAR_WEIGHTS] = xnnd_build_concat(b, weights, XNND_COUNT(weights), 0);
	sum->in[XNND_PLANAR_BIAS] =
		xnnd_build_binary(b, XNND_ADD, sum->in[XNND_PLANAR_BIAS], other->in[XNND_PLANAR_BIAS]);
	if (other->in[XNND_PLANAR_COUNT])
		sum->in[XNND_PLANAR_COUNT] = other->in[XNND_PLANAR_COUNT];
	for (uint32_t i = 0; i < other->params.n_sources; i++) {
		uint32_t position = sum->params.n_sources++;

		sum->params.sources[position] = other->params.sources[i];
		sum->in[XNND_PLANAR_SOURCE + position] = other->in[XNND_PLANAR_SOURCE + i];
	}
	return true;
}

/* Has the sum that makes one operand of the addition @node take the other in. */
static uint32_t take_addition(const struct planner *p, const struct xnnd_node *node, const uint32_t *operands)
{
	struct sum sums[2];
	bool is_open[2] = { open_sum(p, node->inputs[0], &sums[0]), open_sum(p, node->inputs[1], &sums[1]) };

	if (!xnnd_shape_equal(xnnd_build_shape(p->b, operands[0]), xnnd_build_shape(p->b, operands[1])))
		return XNND_NO_VALUE;
	if (is_open[0] && is_open[1] && join_sums(p->b, &sums[0], &sums[1]))
		return build_sum(p, &sums[0]);
	for (int i = 0; i < 2; i++) {
		if (is_open[i] && !sums[i].in[XNND_PLANAR_ADDEND]) {
			sums[i].in[XNND_PLANAR_ADDEND] = operands[1 - i];
			return build_sum(p, &sums[i]);
		}
	}
	return XNND_NO_VALUE;
}

/* Has the sum before the unary @node do its work, if that takes an instruction or two. */
static uint32_t take_activation(const struct planner *p, const struct xnnd_node *node)
{
	const struct xnnd_unary_params *unary = node->params;
	struct sum sum;

	if (!open_sum(p, node->inputs[0], &sum))
		return XNND_NO_VALUE;
	if (unary->fn == XNND_LEAKY_RELU && unary->alpha > 0 && unary->alpha <= 1) {
		sum.params.slope = unary->alpha;
	} else if (unary->fn == XNND_CLAMP && unary->alpha < unary->beta) {
		sum.params.min = unary->alpha;
		sum.params.max = unary->beta;
	} else {
		return XNND_NO_VALUE;
	}
	return build_sum(p, &sum);
}

/* Operand @index of the elementwise @node, for the planar form of that; XNND_NO_VALUE if it would have to be moved. */
static uint32_t turn_operand(const struct planner *p, const struct xnnd_node *node, uint32_t index, uint32_t now)
{
	uint32_t value = node->inputs[index];
	const struct xnnd_shape *shape = &p->old->values[value]->shape;
	struct sequence own = sequence_of(p->old, value);
	struct sequence result = sequence_of(p->old, node->outputs[0]);
	/* Operands line up at their last axes. */
	int time_axis = result.axis + shape->rank - p->old->values[node->outputs[0]]->shape.rank;

	if (time_axis < 0 || shape->dims[time_axis] == 1)
		return xnnd_build_reshape(p->b, now, &XNND_SHAPE(XNND_DIM_OPEN, 1));
	if (own.axis == time_axis && (twin_block(p, value) || own.n_channels == 1))
		return turn(p, value, now);
	return XNND_NO_VALUE;
}

static uint32_t build_elementwise(const struct planner *p, const struct xnnd_node *node, const uint32_t *in)
{
	uint32_t operands[MAX_OPERANDS] = { 0 };
	uint32_t block = XNND_NO_VALUE;
	bool has_twin = false;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		has_twin |= twin_block(p, node->inputs[i]) != XNND_NO_VALUE;
	if (!has_twin || !is_block(p, node->outputs[0]))
		return XNND_NO_VALUE;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		operands[i] = turn_operand(p, node, i, in[i]);
		if (!operands[i])
			return XNND_NO_VALUE;
	}
	if (node->op == &xnnd_op_unary)
		block = take_activation(p, node);
	else if (xnnd_node_is_binary(node, XNND_ADD))
		block = take_addition(p, node, operands);
	return block ? block : xnnd_build_op(p->b, node->op, node->params, operands, node->n_inputs);
}

static bool visit(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct planner *p = rewrite->context;
	const struct xnnd_op *op = node->op;
	uint32_t block = XNND_NO_VALUE;

	if (p->old->values[node->outputs[0]]->is_constant)
		return false;
	if (op == &xnnd_op_delay)
		follow_delay(p, node, in);
	else if (op == &xnnd_op_reshape)
		follow_reshape(p, node);
	else if (op == &xnnd_op_slice)
		follow_slice(p, node);
	else if (op == &xnnd_op_conv || op == &xnnd_op_linear)
		block = build_layer(p, node, in);
	else if (op == &xnnd_op_unary || op == &xnnd_op_binary)
		block = build_elementwise(p, node, in);
	if (block)
		*out = turn_back(p, node, block);
	p->twins[node->outputs[0]].is_unshared &= rewrite->reads[node->outputs[0]] == 1;
	return block != XNND_NO_VALUE;
}

/* The steps of the first block that enters a delay line and suits the kernels; 0 if there is none. */
static int64_t find_steps(const struct xnnd_graph *graph)
{
	int64_t lanes = (int64_t)xnnd_planar_kernels()->lanes;

	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		if (graph->nodes[n]->op != &xnnd_op_delay)
			continue;

		struct sequence block = sequence_of(graph, graph->nodes[n]->inputs[0]);

		if (block.axis == 0 && block.n_steps >= MIN_STEPS && block.n_steps % lanes == 0)
			return block.n_steps;
	}
	return 0;
}

void xnnd_pass_planar(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	struct planner p = { b, old, .n_steps = find_steps(old) };

	if (!p.n_steps) {
		xnnd_rewrite_graph(b, old, NULL, NULL);
		return;
	}
	p.twins = calloc(old->n_values, sizeof(*p.twins));
	if (p.twins)
		xnnd_rewrite_graph(b, old, visit, &p);
	else
		xnnd_build_no_memory(b);
	free(p.twins);
}
