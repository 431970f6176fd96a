#include "lib/decoder/causal-mask.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "lib/ops/attention.h"

/*
 * A key is hidden if its bias is this far below that of the query's own. The mildest mask that exporters write is
 * -10000, and no score makes up for half of that.
 */
#define HIDDEN (-5000.0f)
/* A bias such as ALiBi's is a product, which is rounded, and is compared after another has been taken from it. */
#define ROUNDING (4 * FLT_EPSILON)

/* A bias of [1, heads or 1, queries or 1, keys]. */
struct rows {
	const float *data; /* NULL for zeros */
	size_t n_heads, n_queries, n_keys;
};

static struct rows rows_of(struct xnnd_sample *sample, uint32_t bias)
{
	const int64_t *dims = xnnd_build_shape(&sample->b, bias)->dims;

	if (!bias)
		return (struct rows){ .n_heads = 1, .n_queries = 1 };
	return (struct rows){ xnnd_build_data(&sample->b, bias), (size_t)dims[1], (size_t)dims[2], (size_t)dims[3] };
}

static float bias_at(const struct rows *rows, size_t head, size_t query, size_t key)
{
	size_t row = head % rows->n_heads * rows->n_queries + query % rows->n_queries;

	return rows->data ? rows->data[row * rows->n_keys + key] : 0;
}

bool xnnd_causal_mask_read(struct xnnd_causal_mask *mask, struct xnnd_sample *sample, uint32_t bias)
{
	struct rows rows = rows_of(sample, bias);
	size_t length = (size_t)(sample->span.n_past + sample->span.n_tokens);
	size_t query = (size_t)sample->span.n_tokens - 1;

	*mask = (struct xnnd_causal_mask){ .n_heads = rows.n_heads, .length = length, .window = 1 };
	if (!xnnd_build_ok(&sample->b))
		return false;
	mask->bias = calloc(rows.n_heads * length, sizeof(float));
	if (!mask->bias)
		return false;
	for (size_t head = 0; head < rows.n_heads; head++) {
		float own = bias_at(&rows, head, query, length - 1);

		for (size_t key = 0; key < length; key++) {
			float value = bias_at(&rows, head, query, key);

			/* A softmax ignores what is added to a whole row, so only differences count. */
			mask->bias[head * length + key] = value - own;
			if (value - own <= HIDDEN)
				continue;
			mask->window = XNND_MAX(mask->window, length - key);
			mask->error = fmaxf(mask->error, fabsf(value) * ROUNDING);
		}
	}
	for (size_t head = 0; head < rows.n_heads; head++)
		for (size_t key = length - mask->window; key < length; key++)
			mask->has_bias |= mask->bias[head * length + key] != 0;
	return true;
}

static bool explains_row(const struct xnnd_causal_mask *mask, const struct rows *rows, size_t head, size_t query,
			 size_t position, size_t n_keys)
{
	const float *expected = mask->bias + head % mask->n_heads * mask->length + (mask->length - 1 - position);
	float own = bias_at(rows, head, query, position);

	if (!(own > HIDDEN))
		return false;
	for (size_t key = 0; key < n_keys; key++) {
		float found = bias_at(rows, head, query, key) - own;
		bool is_hidden = key > position || expected[key] <= HIDDEN;

		if (is_hidden ? !(found <= HIDDEN) : !(fabsf(found - expected[key]) <= mask->error))
			return false;
	}
	return true;
}

bool xnnd_causal_mask_explains(const struct xnnd_causal_mask *mask, struct xnnd_sample *sample, uint32_t bias,
			       size_t n_keys)
{
	struct rows rows = rows_of(sample, bias);

	if (!xnnd_build_ok(&sample->b))
		return false;
	for (size_t head = 0; head < XNND_MAX(rows.n_heads, mask->n_heads); head++)
		for (size_t query = 0; query < (size_t)sample->span.n_tokens; query++)
			if (!explains_row(mask, &rows, head, query, (size_t)sample->span.n_past + query, n_keys))
				return false;
	return true;
}

enum {
	FROM_TOKENS = 1,
	FROM_EXTRAS = 2
};

/* For each value of @sample, which kinds of input it follows from. NULL if the sample has failed. */
static uint8_t *trace_origins(struct xnnd_sample *sample)
{
	const struct xnnd_graph *graph = sample->b.graph;
	uint8_t *origins = xnnd_build_alloc(&sample->b, graph->n_values, sizeof(*origins));

	if (!origins)
		return NULL;
	for (uint32_t i = 0; i < graph->inputs.n; i++) {
		if (sample->file->inputs[i].use == XNND_INPUT_TOKENS)
			origins[graph->inputs.ids[i]] = FROM_TOKENS;
		else if (sample->file->inputs[i].use == XNND_INPUT_EXTRA)
			origins[graph->inputs.ids[i]] = FROM_EXTRAS;
	}
	for (uint32_t n = 0; n < graph->n_nodes; n++) {
		const struct xnnd_node *node = graph->nodes[n];
		uint8_t origin = 0;

		for (uint32_t i = 0; i < node->n_inputs; i++)
			origin |= origins[node->inputs[i]];
		for (uint32_t k = 0; k < node->n_outputs; k++)
			origins[node->outputs[k]] = origin;
	}
	return origins;
}

static bool shows_later_keys(struct xnnd_sample *sample, uint32_t bias)
{
	struct rows rows = rows_of(sample, bias);
	size_t n_past = (size_t)sample->span.n_past;
	size_t n_tokens = (size_t)sample->span.n_tokens;

	for (size_t head = 0; head < rows.n_heads; head++) {
		for (size_t query = 0; query < n_tokens; query++) {
			float own = bias_at(&rows, head, query, n_past + query);

			for (size_t key = n_past + query + 1; key < n_past + n_tokens; key++)
				if (!(bias_at(&rows, head, query, key) - own <= HIDDEN))
					return true;
		}
	}
	return false;
}

/* True if @node has a query for each of the step's tokens, and a key for each token so far. */
static bool is_self_attention(const struct xnnd_sample *sample, const struct xnnd_node *node, const uint8_t *origins)
{
	if (node->op != &xnnd_op_attention || !(origins[node->inputs[XNND_ATTENTION_KEY]] & FROM_TOKENS))
		return false;

	int64_t n_queries = xnnd_build_shape(&sample->b, node->inputs[XNND_ATTENTION_QUERY])->dims[2];
	int64_t n_keys = xnnd_build_shape(&sample->b, node->inputs[XNND_ATTENTION_KEY])->dims[2];

	return n_queries == sample->span.n_tokens && n_keys >= sample->span.n_past + n_queries;
}

bool xnnd_sample_sees_ahead(struct xnnd_sample *sample)
{
	const struct xnnd_graph *graph = sample->b.graph;
	const uint8_t *origins = trace_origins(sample);

	for (uint32_t n = 0; xnnd_build_ok(&sample->b) && n < graph->n_nodes; n++) {
		if (!is_self_attention(sample, graph->nodes[n], origins))
			continue;

		uint32_t bias = graph->nodes[n]->inputs[XNND_ATTENTION_BIAS];

		if (!bias || origins[bias])
			return true;
		if (xnnd_build_is_constant(&sample->b, bias) && shows_later_keys(sample, bias))
			return true;
	}
	return false;
}
