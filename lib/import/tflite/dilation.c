/*
 * dilation.c: moving blocks between space and the batch. TensorFlow writes a dilated convolution as SPACE_TO_BATCH_ND,
 * a plain one, and BATCH_TO_SPACE_ND; the last of them builds the dilated one again where that is the same.
 */
#include "lib/import/tflite/scope.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"

#define MAX_LINKS 12

/* The nodes that lead to a BATCH_TO_SPACE_ND, last first. Their inputs follow its own. */
struct chain {
	const struct xnnd_node *links[MAX_LINKS];
	uint32_t through[MAX_LINKS]; /* the input that comes from the link before */
	uint32_t n_links, conv;
};

/* The operands of either operator. With one spatial axis, the second has a block of 1. */
struct blocks {
	const struct xnnd_shape *shape;
	int n_axes;
	int64_t size[2], edges[2][2];
};

static bool read_blocks(const struct tfl_call *c, struct blocks *blocks)
{
	int64_t edges[4] = { 0 };

	*blocks = (struct blocks){ .shape = xnnd_tfl_input_shape(c, 0, 3, 4), .size = { 1, 1 } };
	if (!blocks->shape)
		return false;
	blocks->n_axes = blocks->shape->rank - 2;
	if (!xnnd_tfl_read_exactly(c, 1, blocks->size, blocks->n_axes) ||
	    !xnnd_tfl_read_exactly(c, 2, edges, 2 * blocks->n_axes))
		return false;
	memcpy(blocks->edges, edges, sizeof(edges));
	if (blocks->size[0] < 1 || blocks->size[1] < 1 || blocks->size[0] * blocks->size[1] > XNND_MAX_ELEMENTS ||
	    edges[0] < 0 || edges[1] < 0 || edges[2] < 0 || edges[3] < 0)
		xnnd_build_fail(c->b, -EINVAL, "its blocks must be positive, and its edges not negative");
	return xnnd_build_ok(c->b);
}

static struct xnnd_shape with_axes(int n_axes, int64_t batch, int64_t height, int64_t width, int64_t channels)
{
	return n_axes == 2 ? XNND_SHAPE(batch, height, width, channels) : XNND_SHAPE(batch, height, channels);
}

static void expand_space_to_batch(const struct tfl_call *c)
{
	static const int perm[] = { 2, 4, 0, 1, 3, 5 };
	int64_t amounts[2 * XNND_MAX_RANK] = { 0 };
	struct blocks k;

	if (!read_blocks(c, &k))
		return;
	memcpy(amounts + 2, k.edges, sizeof(k.edges));

	uint32_t x = xnnd_tfl_pad(c, c->in[0], amounts, XNND_PAD_CONSTANT, XNND_NO_VALUE);
	const int64_t *dims = xnnd_build_shape(c->b, x)->dims;
	int64_t n = dims[0], h = dims[1] / k.size[0], w = k.n_axes == 2 ? dims[2] / k.size[1] : 1,
		channels = dims[k.n_axes + 1];
	struct xnnd_shape to = with_axes(k.n_axes, n * k.size[0] * k.size[1], h, w, channels);

	x = xnnd_build_reshape(c->b, x, &XNND_SHAPE(n, h, k.size[0], w, k.size[1], channels));
	c->out[0] = xnnd_build_reshape(c->b, xnnd_build_transpose(c->b, x, perm), &to);
}

static uint32_t batch_to_space(const struct tfl_call *c, const struct blocks *k)
{
	static const int perm[] = { 2, 3, 0, 4, 1, 5 };
	const int64_t *dims = k->shape->dims;
	int64_t n = dims[0] / (k->size[0] * k->size[1]), w = k->n_axes == 2 ? dims[2] : 1,
		channels = dims[k->n_axes + 1];
	struct xnnd_shape to = with_axes(k->n_axes, n, dims[1] * k->size[0], w * k->size[1], channels);
	uint32_t x = xnnd_build_reshape(c->b, c->in[0], &XNND_SHAPE(k->size[0], k->size[1], n, dims[1], w, channels));

	x = xnnd_build_reshape(c->b, xnnd_build_transpose(c->b, x, perm), &to);
	for (int i = 0; i < k->n_axes; i++)
		x = xnnd_build_narrow(c->b, x, i + 1, k->edges[i][0], to.dims[i + 1] - k->edges[i][0] - k->edges[i][1]);
	return x;
}

static bool is_among(const struct tfl_node *node, const char *const *names)
{
	while (*names && strcmp(*names, node->op->name) != 0)
		names++;
	return *names != NULL;
}

static bool only_reshapes(const struct tfl_node *node)
{
	return is_among(node, (const char *const[]){ "RESHAPE", "SQUEEZE", "EXPAND_DIMS", NULL });
}

static bool is_elementwise(const struct tfl_node *node)
{
	return is_among(node, (const char *const[]){ "ADD", "SUB", "MUL", "PRELU", "RELU", "RELU6", "LEAKY_RELU",
						     "QUANTIZE", "DEQUANTIZE", NULL });
}

/* The call that expanded a link. */
static struct tfl_call link_call(const struct tfl_call *c, uint32_t index)
{
	const struct chain *chain = c->node->extra;
	const struct tfl_node *node = chain->links[index]->params;
	const uint32_t *in = c->in + c->node->n_inputs;

	for (uint32_t i = 0; i < index; i++)
		in += chain->links[i]->n_inputs;
	return (struct tfl_call){ .b = c->b, .node = node, .options = &node->options, .in = in };
}

static int64_t last_dim(const struct xnnd_shape *shape)
{
	return shape->rank ? shape->dims[shape->rank - 1] : 1;
}

/* Whether the links after the convolution treat all positions alike, so that they can follow it anywhere. */
static bool links_commute(const struct tfl_call *c, int64_t channels)
{
	const struct chain *chain = c->node->extra;

	for (uint32_t i = 0; i < chain->conv; i++) {
		struct tfl_call link = link_call(c, i);

		if (only_reshapes(link.node))
			continue;
		if (last_dim(xnnd_build_shape(c->b, link.in[chain->through[i]])) != channels)
			return false;
		for (uint32_t j = 0; j < link.node->n_inputs; j++) {
			const struct xnnd_shape *operand = xnnd_build_shape(c->b, link.in[j]);
			int64_t count = (int64_t)xnnd_shape_count(operand);

			if (link.node->inputs[j]->quantization.params.axis ||
			    link.node->outputs[0]->quantization.params.axis ||
			    (j != chain->through[i] && count != 1 &&
			     (count != channels || last_dim(operand) != channels)))
				return false;
		}
	}
	return true;
}

/*
 * Finds the convolution's axis for the first blocked one, if its input is @spread with at most a new axis of 1 and
 * its output is @gathered likewise, and it steps through the blocked axes one by one. Otherwise returns -1.
 */
static int find_axis(const struct tfl_call *conv, const struct xnnd_window *window, const struct blocks *spread,
		     const struct blocks *gathered)
{
	const struct xnnd_shape *x = xnnd_build_shape(conv->b, conv->in[0]);
	int n_axes = spread->n_axes, first = n_axes == 1 && x->dims[1] == 1 && (x->dims[2] != 1 || window->size[1] > 1);
	int64_t batch = spread->shape->dims[0] * spread->size[0] * spread->size[1];

	if (gathered->n_axes != n_axes || x->dims[0] != batch || gathered->shape->dims[0] != batch ||
	    x->dims[3] != last_dim(spread->shape))
		return -1;
	if (n_axes == 1 && (x->dims[2 - first] != 1 || xnnd_window_positions(window, !first, 1) != 1))
		return -1;
	for (int i = 0; i < n_axes; i++) {
		int64_t length =
			(spread->shape->dims[i + 1] + spread->edges[i][0] + spread->edges[i][1]) / spread->size[i];

		if (spread->size[i] != gathered->size[i] || window->stride[first + i] != 1 ||
		    x->dims[first + i + 1] != length ||
		    xnnd_window_positions(window, first + i, length) != gathered->shape->dims[i + 1])
			return -1;
	}
	return first;
}

/* Spreads @window's @axis over blocked axis @i, and cuts off the input that only cropped results read. */
static uint32_t dilate(struct xnnd_builder *b, uint32_t x, struct xnnd_window *window, int axis, int i,
		       const struct blocks *spread, const struct blocks *gathered)
{
	int64_t before = window->before[axis] * spread->size[i] + spread->edges[i][0] - gathered->edges[i][0];
	int64_t after = window->after[axis] * spread->size[i] + spread->edges[i][1] - gathered->edges[i][1];
	int64_t kept = spread->shape->dims[i + 1] + XNND_MIN(before, 0) + XNND_MIN(after, 0);

	window->dilation[axis] = window->size[axis] > 1 ? window->dilation[axis] * spread->size[i] : 1;
	window->before[axis] = XNND_MAX(before, 0);
	window->after[axis] = XNND_MAX(after, 0);
	return x && kept > 0 ? xnnd_build_narrow(b, x, i + 1, XNND_MAX(-before, 0), kept) : XNND_NO_VALUE;
}

/* Expands link @index again, on @x. */
static uint32_t replay(const struct tfl_call *c, uint32_t index, uint32_t x, const struct xnnd_window *window)
{
	const struct chain *chain = c->node->extra;
	struct tfl_call call = link_call(c, index);
	uint32_t in[3], y = XNND_NO_VALUE;

	memcpy(in, call.in, call.node->n_inputs * sizeof(*in));
	in[chain->through[index]] = x;
	call.in = in;
	call.out = &y;
	call.window = window;
	xnnd_tfl_expand(&call);
	return y;
}

/* A value that equals @slow, or XNND_NO_VALUE. */
static uint32_t build_dilated(const struct tfl_call *c, const struct blocks *gathered, uint32_t slow)
{
	const struct chain *chain = c->node->extra;
	struct tfl_call start = link_call(c, chain->n_links - 1), conv = link_call(c, chain->conv);
	struct xnnd_window window = xnnd_tfl_conv_window(&conv);
	struct blocks spread;

	if (!read_blocks(&start, &spread) || !xnnd_build_count(c->b, slow) || !xnnd_window_is_valid(&window, 2))
		return XNND_NO_VALUE;

	int first = find_axis(&conv, &window, &spread, gathered);
	uint32_t x = start.in[0];

	if (first < 0 || !links_commute(c, last_dim(gathered->shape)) ||
	    xnnd_build_shape(c->b, conv.in[1])->dims[strcmp(conv.node->op->name, "CONV_2D") ? 3 : 0] !=
		    last_dim(gathered->shape))
		return XNND_NO_VALUE;
	for (int i = 0; i < spread.n_axes; i++)
		x = dilate(c->b, x, &window, first + i, i, &spread, gathered);
	if (!x)
		return XNND_NO_VALUE;
	x = replay(c, chain->conv, spread.n_axes == 1 ? xnnd_build_unsqueeze(c->b, x, 2 - first) : x, &window);
	for (uint32_t i = chain->conv; i-- > 0;)
		if (!only_reshapes(chain->links[i]->params))
			x = replay(c, i, x, NULL);
	return xnnd_build_reshape(c->b, x, xnnd_build_shape(c->b, slow));
}

static void expand_batch_to_space(const struct tfl_call *c)
{
	struct blocks blocks;

	if (!read_blocks(c, &blocks))
		return;

	uint32_t slow = batch_to_space(c, &blocks);
	uint32_t fast = slow && c->node->extra ? build_dilated(c, &blocks, slow) : XNND_NO_VALUE;

	c->out[0] = fast ? fast : slow;
}

static bool find_chain(const struct xnnd_graph *graph, uint32_t value, struct chain *chain)
{
	const struct tfl_node *conv = NULL;

	while (chain->n_links < MAX_LINKS) {
		const struct xnnd_node *link = graph->values[value]->producer;

		if (!link || link->op != &xnnd_tfl_op)
			return false;

		const struct tfl_node *node = link->params;
		uint32_t index = chain->n_links++;

		chain->links[index] = link;
		if (!node->n_outputs || node->outputs[0]->is_complex)
			return false;
		if (node->op->expand == expand_space_to_batch)
			return conv && xnnd_tfl_same_quantization(node->outputs[0], conv->inputs[0]);
		if (!conv && is_among(node, (const char *const[]){ "CONV_2D", "DEPTHWISE_CONV_2D", NULL })) {
			conv = node;
			chain->conv = index;
		} else if (!conv && is_elementwise(node)) {
			chain->through[index] = node->n_inputs == 2 && node->inputs[0]->data;
		} else if (!only_reshapes(node)) {
			return false;
		}
		value = link->inputs[chain->through[index]];
	}
	return false;
}

static int import_batch_to_space(struct tfl_scope *scope, struct tfl_step *step)
{
	struct chain *chain = xnnd_tfl_alloc(scope->model, 1, sizeof(*chain));
	uint32_t value;
	int rc = chain ? xnnd_tfl_get(scope, step->inputs[0], &value) : -ENOMEM;

	if (rc)
		return rc;
	if (!find_chain(scope->graph, value, chain))
		return xnnd_tfl_add_node(scope, step);
	step->node->extra = chain;
	return xnnd_tfl_add_linked_node(scope, step, chain->links, chain->n_links);
}

const struct tfl_operator xnnd_tfl_dilation[] = {
	{ TFL_OPERATOR("SPACE_TO_BATCH_ND", expand_space_to_batch, 3, 3), .treatment = TFL_STORED,
	  .steers = TFL_BIT(1) | TFL_BIT(2) },
	{ TFL_OPERATOR("BATCH_TO_SPACE_ND", expand_batch_to_space, 3, 3), .treatment = TFL_STORED,
	  .steers = TFL_BIT(1) | TFL_BIT(2), .import = import_batch_to_space },
	{ 0 },
};
