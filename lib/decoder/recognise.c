/*
 * recognise.c: pairs the two samples' nodes, from the logits backwards, and stops at the caches. All that is met must
 * be alike in both, apart from constants. Then it builds those nodes again, with cached attention where there are
 * caches.
 */
#include "lib/decoder/recognise.h"

#include <stdlib.h>

#include "lib/decoder/cache-site.h"
#include "lib/decoder/causal-mask.h"
#include "lib/decoder/positions.h"
#include "lib/ops/attention.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/runtime/model-private.h"

/* What has been found of a node of the far sample. */
struct pairing {
	const struct xnnd_node *twin;	 /* NULL if the node does not matter */
	struct xnnd_cache_site sites[2]; /* of its keys and its values */
	uint32_t added_twins[2];
};

/* Layers mostly share their mask, which is then read once. */
struct known_mask {
	bool is_known;
	uint32_t twin, bias;
	int32_t window;
};

struct recogniser {
	struct xnnd_builder *b;
	const struct xnnd_sampling *sampling;
	struct xnnd_sample *far, *near;
	struct xnnd_positions positions; /* its map also holds the values that are not constant */
	uint32_t span;
	struct pairing *pairings; /* by the far sample's nodes */
	/* By the far sample's values */
	uint32_t *twins;
	uint32_t *caches; /* of a past */
	struct known_mask *masks;
};

static void refuse(struct recogniser *r, const struct xnnd_node *node, const char *reason)
{
	r->b->label = node ? node->label : NULL;
	xnnd_build_fail(r->b, -ENOTSUP, "%s", reason);
}

/* Adds the inputs that all of a decoder's graphs have, and maps those of the sample to them. */
static void add_inputs(struct recogniser *r)
{
	const struct xnnd_sampling *sampling = r->sampling;
	const struct xnnd_decoder *decoder = sampling->decoder;
	const struct xnnd_graph *graph = r->far->b.graph;
	struct xnnd_builder *b = r->b;
	uint32_t tokens = xnnd_build_input(b, XNND_I64, &XNND_SHAPE(r->far->span.n_tokens));

	r->span = xnnd_build_input(b, XNND_I64, &XNND_SHAPE(2));
	r->positions.n_past = xnnd_build_squeeze(b, xnnd_build_narrow(b, r->span, 0, 0, 1), 0);
	for (uint32_t i = 0; i < decoder->n_extras; i++)
		xnnd_build_input(b, sampling->extras[i].dtype, &sampling->extras[i].shape);
	for (uint32_t i = 0; i < decoder->n_pasts; i++)
		xnnd_build_input(b, xnnd_held_dtype(decoder->pasts[i].dtype),
				 decoder->pasts[i].is_cross && r->far->span.n_past ? &sampling->pasts[i]
										   : &XNND_SHAPE(0));
	for (uint32_t i = 0; xnnd_build_ok(b) && i < graph->inputs.n; i++) {
		struct xnnd_file_input input = r->far->file->inputs[i];
		const struct xnnd_value *value = graph->values[graph->inputs.ids[i]];
		uint32_t *mapped = &r->positions.map[graph->inputs.ids[i]];

		if (input.use == XNND_INPUT_TOKENS && r->far->span.n_past)
			*mapped = xnnd_build_reshape(b, xnnd_build_cast(b, tokens, value->dtype), &value->shape);
		else if (input.use == XNND_INPUT_EXTRA)
			*mapped = b->graph->inputs.ids[XNND_SLOT_EXTRAS + input.index];
		else if (input.use == XNND_INPUT_PAST && decoder->pasts[input.index].is_cross)
			*mapped = b->graph->inputs.ids[xnnd_slot_of_past(decoder, input.index)];
	}
}

static bool recogniser_init(struct recogniser *r)
{
	const struct xnnd_graph *graph = r->far->b.graph;

	r->positions = (struct xnnd_positions){ .b = r->b, .far = r->far, .near = r->near };
	r->pairings = xnnd_build_alloc(r->b, graph->n_nodes, sizeof(*r->pairings));
	r->twins = xnnd_build_alloc(r->b, graph->n_values, sizeof(*r->twins));
	r->caches = xnnd_build_alloc(r->b, graph->n_values, sizeof(*r->caches));
	r->masks = xnnd_build_alloc(r->b, graph->n_values, sizeof(*r->masks));
	if (xnnd_positions_init(&r->positions))
		add_inputs(r);
	return xnnd_build_ok(r->b);
}

/* Notes that @reader reads @value in the far sample where it reads @twin in the near one. */
static void pair(struct recogniser *r, const struct xnnd_node *reader, uint32_t value, uint32_t twin)
{
	const struct xnnd_value *far = xnnd_build_value(&r->far->b, value);
	const struct xnnd_value *near = xnnd_build_value(&r->near->b, twin);

	if (far->is_constant || (!value && !twin))
		return;
	if (!far->producer && !r->positions.map[value])
		refuse(r, reader, "it reads what an earlier step left, and is not attention over a cache");
	else if (!xnnd_shape_equal(&far->shape, &near->shape))
		refuse(r, reader, "it reads a tensor that grows with the sequence, and is not attention over a cache");
	else if (near->is_constant || !far->producer != !near->producer || (r->twins[value] && r->twins[value] != twin))
		refuse(r, reader, "what it reads changes with the length of the sequence");
	r->twins[value] = twin;
}

/* False if @node is not attention over caches. */
static bool pair_caches(struct recogniser *r, const struct xnnd_node *node, struct pairing *pairing)
{
	if (node->op != &xnnd_op_attention || !r->far->span.n_past)
		return false;
	for (int i = 0; i < 2; i++) {
		struct xnnd_cache_site far = xnnd_find_cache_site(r->far, node->inputs[XNND_ATTENTION_KEY + i]);
		struct xnnd_cache_site near =
			xnnd_find_cache_site(r->near, pairing->twin->inputs[XNND_ATTENTION_KEY + i]);

		if (!far.old || !near.old || far.is_by_token != near.is_by_token) {
			pairing->sites[0].old = XNND_NO_VALUE;
			return false;
		}
		pairing->sites[i] = far;
		pairing->added_twins[i] = near.added;
	}
	pair(r, node, node->inputs[XNND_ATTENTION_QUERY], pairing->twin->inputs[XNND_ATTENTION_QUERY]);
	for (int i = 0; i < 2; i++)
		pair(r, node, pairing->sites[i].added, pairing->added_twins[i]);
	return true;
}

/* Until a window is full it hides no key, and the builder drops the choice that would. */
static bool do_the_same(const struct xnnd_node *node, const struct xnnd_node *twin)
{
	if (node->op != &xnnd_op_attention || twin->op != node->op)
		return xnnd_nodes_are_alike(node, twin);

	const struct xnnd_attention_params *far = node->params;
	const struct xnnd_attention_params *near = twin->params;

	return far->scale == near->scale && far->softcap == near->softcap && far->guard == near->guard;
}

static void pair_node(struct recogniser *r, const struct xnnd_node *node)
{
	struct pairing *pairing = &r->pairings[node->index];

	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (r->twins[node->outputs[k]])
			pairing->twin = xnnd_build_value(&r->near->b, r->twins[node->outputs[k]])->producer;
	if (!pairing->twin)
		return;
	if (!do_the_same(node, pairing->twin))
		refuse(r, node, "what it does changes with the length of the sequence");
	else if (!pair_caches(r, node, pairing))
		for (uint32_t i = 0; i < node->n_inputs; i++)
			pair(r, node, node->inputs[i], pairing->twin->inputs[i]);
}

static bool has_axis_of(const struct xnnd_shape *shape, int64_t length)
{
	for (int axis = 0; axis < shape->rank; axis++)
		if (shape->dims[axis] == length)
			return true;
	return false;
}

/* The new graph's value for what @reader reads. */
static uint32_t operand(struct recogniser *r, const struct xnnd_node *reader, uint32_t value, uint32_t twin)
{
	int64_t n_tokens = r->far->span.n_tokens;

	if (!xnnd_build_is_constant(&r->far->b, value))
		return r->positions.map[value];

	uint32_t result = xnnd_positions_relate(&r->positions, value, twin);

	if (!result)
		refuse(r, reader, "it reads numbers that depend on the length of the sequence in no known way");
	/* A graph that was traced with a single token may run with more, and give them all one position. */
	else if (n_tokens > 1 && !xnnd_build_is_constant(r->b, result) &&
		 !has_axis_of(xnnd_build_shape(r->b, result), n_tokens))
		refuse(r, reader, "it has no position for each token");
	return result;
}

static size_t count_keys(const struct xnnd_sample *sample, const struct xnnd_node *node)
{
	return (size_t)xnnd_build_shape(&sample->b, node->inputs[XNND_ATTENTION_KEY])->dims[2];
}

static bool is_fixed(const struct xnnd_sample *sample, uint32_t bias)
{
	return !bias || xnnd_build_is_constant(&sample->b, bias);
}

static void read_mask(struct recogniser *r, const struct xnnd_node *node, const struct xnnd_node *twin,
		      struct known_mask *known)
{
	uint32_t far = node->inputs[XNND_ATTENTION_BIAS];
	uint32_t near = twin->inputs[XNND_ATTENTION_BIAS];
	struct xnnd_causal_mask mask = { 0 };

	*known = (struct known_mask){ .is_known = true, .twin = near };
	if (!is_fixed(r->far, far) || !is_fixed(r->near, near)) {
		refuse(r, node, "its mask depends on the tokens or on another input");
	} else if (!xnnd_causal_mask_read(&mask, r->far, far)) {
		xnnd_build_no_memory(r->b);
	} else if (!xnnd_causal_mask_explains(&mask, r->far, far, count_keys(r->far, node)) ||
		   !xnnd_causal_mask_explains(&mask, r->near, near, count_keys(r->near, twin))) {
		refuse(r, node, "its mask is not causal, or depends on more than the distance between two tokens");
	} else {
		struct xnnd_shape shape = XNND_SHAPE(1, (int64_t)mask.n_heads, 1, (int64_t)mask.length);

		known->window = mask.window < mask.length ? (int32_t)mask.window : 0;
		known->bias = mask.has_bias ? xnnd_build_constant(r->b, XNND_F32, &shape, mask.bias) : XNND_NO_VALUE;
	}
	free(mask.bias);
}

/* Sets the new rows and the cache, for the keys or for the values. */
static void build_cache(struct recogniser *r, const struct xnnd_node *node, int which, uint32_t *in)
{
	const struct pairing *pairing = &r->pairings[node->index];
	const struct xnnd_cache_site *site = &pairing->sites[which];
	const int64_t *dims = xnnd_build_shape(&r->far->b, node->inputs[XNND_ATTENTION_KEY + which])->dims;
	int64_t n_tokens = r->far->span.n_tokens;
	uint32_t rows = xnnd_build_cast(r->b, operand(r, node, site->added, pairing->added_twins[which]), XNND_F32);

	if (site->is_by_token)
		rows = xnnd_build_move_axis(
			r->b, xnnd_build_reshape(r->b, rows, &XNND_SHAPE(1, n_tokens, dims[1], dims[3])), 1, 2);
	rows = xnnd_build_reshape(r->b, rows, &XNND_SHAPE(1, dims[1], n_tokens, dims[3]));
	/* Layers that share their keys share a cache, and write the same rows to it. */
	if (!r->caches[site->old])
		r->caches[site->old] = xnnd_build_input(
			r->b, XNND_F32, &XNND_SHAPE(1, dims[1], r->far->span.n_past + n_tokens, dims[3]));
	in[XNND_ATTENTION_KEY + which] = rows;
	in[XNND_ATTENTION_KEY_CACHE + which] = r->caches[site->old];
}

static void build_cached_attention(struct recogniser *r, const struct xnnd_node *node)
{
	const struct xnnd_node *twin = r->pairings[node->index].twin;
	struct xnnd_attention_params params = *(const struct xnnd_attention_params *)node->params;
	struct known_mask *mask = &r->masks[node->inputs[XNND_ATTENTION_BIAS]];
	uint32_t in[XNND_N_ATTENTION_INPUTS] = { [XNND_ATTENTION_SPAN] = r->span };

	if (xnnd_build_shape(&r->far->b, node->outputs[0])->dims[2] != r->far->span.n_tokens) {
		refuse(r, node, "its queries are not one for each token");
		return;
	}
	if (!mask->is_known || mask->twin != twin->inputs[XNND_ATTENTION_BIAS] || !mask->twin)
		read_mask(r, node, twin, mask);
	params.window = mask->window;
	in[XNND_ATTENTION_BIAS] = mask->bias;
	in[XNND_ATTENTION_QUERY] =
		operand(r, node, node->inputs[XNND_ATTENTION_QUERY], twin->inputs[XNND_ATTENTION_QUERY]);
	build_cache(r, node, 0, in);
	build_cache(r, node, 1, in);
	r->b->label = node->label;
	r->positions.map[node->outputs[0]] =
		xnnd_build_op(r->b, &xnnd_op_cached_attention, &params, in, XNND_COUNT(in));
}

static void build_node(struct recogniser *r, const struct xnnd_node *node)
{
	const struct xnnd_node *twin = r->pairings[node->index].twin;
	uint32_t *in = xnnd_build_alloc(r->b, (size_t)node->n_inputs + node->n_outputs, sizeof(*in));

	if (!in)
		return;

	uint32_t *out = in + node->n_inputs;

	for (uint32_t i = 0; i < node->n_inputs; i++)
		in[i] = operand(r, node, node->inputs[i], twin->inputs[i]);
	r->b->label = node->label;
	xnnd_build_node(r->b, node->op, node->params, in, node->n_inputs, out, node->n_outputs);
	for (uint32_t k = 0; k < node->n_outputs; k++)
		r->positions.map[node->outputs[k]] = out[k];
}

/* Builds all that the values which have been paired come from. */
static void build_paired(struct recogniser *r)
{
	const struct xnnd_graph *graph = r->far->b.graph;

	for (uint32_t n = graph->n_nodes; xnnd_build_ok(r->b) && n-- > 0;)
		pair_node(r, graph->nodes[n]);
	for (uint32_t n = 0; xnnd_build_ok(r->b) && n < graph->n_nodes; n++) {
		if (r->pairings[n].sites[0].old)
			build_cached_attention(r, graph->nodes[n]);
		else if (r->pairings[n].twin)
			build_node(r, graph->nodes[n]);
	}
	r->b->label = NULL;
}

void xnnd_recognise_decoder(struct xnnd_builder *b, const struct xnnd_sampling *sampling, struct xnnd_sample *far,
			    struct xnnd_sample *near)
{
	struct recogniser r = { .b = b, .sampling = sampling, .far = far, .near = near };

	if (!recogniser_init(&r))
		return;
	pair(&r, NULL, xnnd_sample_logits(far), xnnd_sample_logits(near));
	build_paired(&r);
	if (xnnd_build_ok(b) && b->graph->inputs.n == xnnd_slot_of_cache(sampling->decoder, 0))
		refuse(&r, NULL, "no attention reads a cache");

	uint32_t logits = operand(&r, NULL, xnnd_sample_logits(far), xnnd_sample_logits(near));

	xnnd_build_output(b, far->span.n_tokens == 1 ? xnnd_build_cast(b, logits, XNND_F32) : r.span);
}

void xnnd_recognise_cross(struct xnnd_builder *b, const struct xnnd_sampling *sampling, struct xnnd_sample *first)
{
	const struct xnnd_decoder *decoder = sampling->decoder;
	struct recogniser r = { .b = b, .sampling = sampling, .far = first, .near = first };

	if (!recogniser_init(&r))
		return;
	for (uint32_t i = 0; i < decoder->n_pasts; i++)
		if (decoder->pasts[i].is_cross)
			pair(&r, NULL, xnnd_sample_present(first, i), xnnd_sample_present(first, i));
	build_paired(&r);
	for (uint32_t i = 0; i < decoder->n_pasts; i++) {
		uint32_t present = xnnd_sample_present(first, i);

		if (decoder->pasts[i].is_cross)
			xnnd_build_output(b, xnnd_build_cast(b, operand(&r, NULL, present, present),
							     xnnd_held_dtype(decoder->pasts[i].dtype)));
	}
}
