/* attention.c: ONNX's attention operators, and those that ONNX Runtime's optimiser writes into transformers. */
#include <float.h>
#include <math.h>

#include "lib/import/onnx/ops/attend.h"
#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/reduce.h"

static uint32_t per_batch(struct xnnd_builder *b, uint32_t x)
{
	return ONNX_RESHAPE(b, xnnd_build_cast(b, x, XNND_I64), XNND_DIM_OPEN, 1, 1, 1);
}

/* Compares each key's position with @bound. */
static uint32_t keys_that_are(struct xnnd_builder *b, const struct onnx_attention *a, enum xnnd_binary_fn fn,
			      uint32_t bound)
{
	return xnnd_build_binary(b, fn, xnnd_build_positions(b, onnx_dim(b, a->key, 2), 3, 4), bound);
}

static int64_t cache_length(struct xnnd_builder *b, uint32_t past)
{
	return past ? onnx_dim(b, past, 2) : 0;
}

/* A mask that is shorter than the keys hides the rest of them. */
static void apply_mask(struct xnnd_builder *b, struct onnx_attention *a, uint32_t mask)
{
	struct xnnd_pad_params padding = { .mode = XNND_PAD_CONSTANT };

	if (xnnd_build_dtype(b, mask) == XNND_BOOL)
		onnx_restrict(b, a, mask, -INFINITY);
	else
		a->bias = xnnd_build_cast(b, mask, xnnd_build_dtype(b, a->query));
	if (!xnnd_build_rank(b, mask) || onnx_dim(b, mask, -1) >= onnx_dim(b, a->key, 2))
		return;
	padding.after[xnnd_build_rank(b, mask) - 1] = onnx_dim(b, a->key, 2) - onnx_dim(b, mask, -1);
	a->bias = xnnd_build_pad(b, a->bias, &padding, xnnd_build_scalar(b, xnnd_build_dtype(b, a->bias), -INFINITY));
}

/* The keys are a cache that holds @lengths entries for each sequence. The queries belong to the last of those. */
static void apply_lengths(struct xnnd_builder *b, struct onnx_attention *a, uint32_t lengths, bool is_causal)
{
	int64_t n_queries = onnx_dim(b, a->query, 2);
	uint32_t ends = per_batch(b, lengths);

	a->filled = keys_that_are(b, a, XNND_LESS, ends);
	if (is_causal) {
		uint32_t first_ends = xnnd_build_binary_scalar(b, XNND_SUB, ends, (double)n_queries - 1);

		ends = xnnd_build_plus(b, first_ends, xnnd_build_positions(b, n_queries, 2, 4));
	}
	onnx_restrict(b, a, keys_that_are(b, a, XNND_LESS, ends), -INFINITY);
}

static uint32_t attention(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t key_heads = onnx_int(c, "kv_num_heads", 0);
	struct onnx_attention a = {
		.query = onnx_split_heads(b, c->in[0], onnx_int(c, "q_num_heads", 0)),
		.key = onnx_extend_cache(b, c->in[4], onnx_split_heads(b, c->in[1], key_heads)),
		.value = onnx_extend_cache(b, c->in[5], onnx_split_heads(b, c->in[2], key_heads)),
		.scale = onnx_float(c, "scale", 0),
		.softcap = onnx_float(c, "softcap", 0),
		.zeroes_masked_rows = c->in[3] || c->in[6],
	};
	uint32_t scores[ONNX_N_SCORE_STAGES];

	if (c->in[3])
		apply_mask(b, &a, c->in[3]);
	if (c->in[6])
		apply_lengths(b, &a, c->in[6], onnx_int(c, "is_causal", 0));
	else if (onnx_int(c, "is_causal", 0))
		onnx_restrict_causally(b, &a, cache_length(b, c->in[4]));

	uint32_t y = onnx_attend(b, &a, scores);

	c->out[1] = a.key;
	c->out[2] = a.value;
	c->out[3] = scores[onnx_int(c, "qk_matmul_output_mode", ONNX_SCORES_RAW)];
	return xnnd_build_rank(b, c->in[0]) == 3 ? onnx_merge_heads(b, y) : y;
}

/* Looks up @positions in the caches, unless they are absent. */
static uint32_t rotate_at(struct xnnd_builder *b, uint32_t x, const uint32_t caches[2], uint32_t positions,
			  int64_t pairs, bool interleaved)
{
	uint32_t angles[2];

	for (int i = 0; i < 2; i++)
		angles[i] = xnnd_build_narrow(
			b, positions ? xnnd_build_gather(b, caches[i], positions, 0, 0) : caches[i], 2, 0, pairs);
	return onnx_rotate(b, x, angles[0], angles[1], interleaved);
}

static uint32_t rotary_embedding(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t x = onnx_split_heads(b, c->in[0], onnx_int(c, "num_heads", 0));
	int64_t size = onnx_int(c, "rotary_embedding_dim", 0);

	x = rotate_at(b, x, c->in + 1, c->in[3], (size ? size : onnx_dim(b, x, 3)) / 2, onnx_int(c, "interleaved", 0));
	return xnnd_build_rank(b, c->in[0]) == 3 ? onnx_merge_heads(b, x) : x;
}

/* Its positions come first, and may be only the first of them. */
static uint32_t contrib_rotary_embedding(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t size = onnx_int(c, "rotary_embedding_dim", 0), pairs = size ? size / 2 : onnx_dim(b, c->in[2], -1);
	int64_t heads = onnx_int(c, "num_heads", 0);
	uint32_t positions = c->in[1];

	if (!ONNX_REQUIRE(b, pairs > 0 && pairs <= XNND_MAX_ELEMENTS, "it rotates nothing"))
		return XNND_NO_VALUE;
	if (onnx_float(c, "scale", 1) != 1)
		return xnnd_build_fail(b, -ENOTSUP, "a scale other than 1 is not supported");

	uint32_t x = onnx_split_heads(b, c->in[0], heads ? heads : onnx_dim(b, c->in[0], -1) / (2 * pairs));

	if (xnnd_build_rank(b, positions) < 2)
		positions = xnnd_build_binary(b, XNND_ADD, xnnd_build_positions(b, onnx_dim(b, x, 2), 1, 2),
					      ONNX_RESHAPE(b, positions, 1));
	x = rotate_at(b, x, c->in + 2, positions, pairs, onnx_int(c, "interleaved", 0));
	return xnnd_build_rank(b, c->in[0]) == 3 ? onnx_merge_heads(b, x) : x;
}

/* @mask holds where each sequence's keys end and perhaps where they start, or else a flag for each key. */
static void apply_key_mask(struct xnnd_builder *b, const struct onnx_call *c, struct onnx_attention *a, uint32_t mask)
{
	int64_t batch = onnx_dim(b, a->query, 0);
	uint32_t allowed;

	if (xnnd_build_rank(b, mask) == 1) {
		uint32_t bounds = ONNX_RESHAPE(b, mask, onnx_dim(b, mask, 0) == batch ? 1 : 2, batch);

		allowed = keys_that_are(b, a, XNND_LESS, per_batch(b, xnnd_build_pick(b, bounds, 0, 0)));
		if (onnx_dim(b, bounds, 0) == 2)
			allowed = xnnd_build_binary(b, XNND_AND, allowed,
						    keys_that_are(b, a, XNND_GREATER_EQUAL,
								  per_batch(b, xnnd_build_pick(b, bounds, 0, 1))));
	} else {
		onnx_require_rank(b, mask, 2, 3);
		mask = ONNX_RESHAPE(b, mask, onnx_dim(b, mask, 0), 1, XNND_DIM_OPEN, onnx_dim(b, mask, -1));
		allowed = xnnd_build_binary_scalar(b, XNND_GREATER, mask, 0);
	}
	onnx_restrict(b, a, allowed, onnx_float(c, "mask_filter_value", -10000));
}

/*
 * As in ONNX Runtime, the lowest float takes the place of the key mask for later keys, so that no row is all minus
 * infinity; and the last query sees every key, also where there are more keys than positions.
 */
static void hide_later_keys(struct xnnd_builder *b, struct onnx_attention *a, int64_t n_past)
{
	int64_t n_queries = onnx_dim(b, a->query, 2);
	enum xnnd_dtype dtype = xnnd_build_dtype(b, onnx_widen(b, a->query));
	uint32_t rows = xnnd_build_positions(b, n_queries, 2, 4);
	uint32_t is_last = xnnd_build_binary_scalar(b, XNND_EQUAL, rows, (double)n_queries - 1);
	uint32_t positions = xnnd_build_binary_scalar(b, XNND_ADD, rows, (double)n_past);
	uint32_t allowed = xnnd_build_binary(b, XNND_OR, keys_that_are(b, a, XNND_LESS_EQUAL, positions), is_last);
	uint32_t kept = a->bias ? a->bias : xnnd_build_scalar(b, dtype, 0);

	a->bias = xnnd_build_select(b, allowed, kept, xnnd_build_scalar(b, dtype, -FLT_MAX));
}

static uint32_t attend_masked(struct xnnd_builder *b, const struct onnx_call *c, struct onnx_attention *a,
			      uint32_t mask, int64_t n_past)
{
	uint32_t bias = onnx_widen(b, a->bias);

	a->scale = onnx_float(c, "scale", 0);
	a->bias = XNND_NO_VALUE;
	if (mask)
		apply_key_mask(b, c, a, mask);
	if (onnx_int(c, "unidirectional", 0) && onnx_dim(b, a->query, 2) > 1)
		hide_later_keys(b, a, n_past);
	a->bias = a->bias ? xnnd_build_plus(b, a->bias, bias) : bias;
	return onnx_merge_heads(b, onnx_attend(b, a, NULL));
}

/* Projects, and attends. @past and output 1 stack the keys and the values. */
static uint32_t attend_projected(struct xnnd_builder *b, const struct onnx_call *c, uint32_t all, uint32_t mask,
				 uint32_t past, uint32_t bias)
{
	struct onnx_list sizes = onnx_list(b, c, "qkv_hidden_sizes", XNND_NO_VALUE);
	int64_t heads = onnx_positive(b, c, "num_heads", 0), start = 0;
	uint32_t parts[3] = { 0 };

	if (!ONNX_REQUIRE(b, !sizes.n || sizes.n == 3, "qkv_hidden_sizes needs three entries"))
		return XNND_NO_VALUE;
	for (int i = 0; i < 3; i++) {
		int64_t size = sizes.n ? sizes.at[i] : onnx_dim(b, all, 2) / 3;

		parts[i] = onnx_split_heads(b, xnnd_build_narrow(b, all, 2, start, size), heads);
		start += xnnd_build_ok(b) ? size : 0;
		if (i)
			parts[i] = onnx_extend_cache(b, xnnd_build_pick(b, past, 0, i - 1), parts[i]);
	}
	if (onnx_wants(c, 1))
		c->out[1] = xnnd_build_stack(b, parts + 1, 2, 0);

	struct onnx_attention a = { .query = parts[0], .key = parts[1], .value = parts[2], .bias = bias };

	return attend_masked(b, c, &a, mask, past ? onnx_dim(b, past, 3) : 0);
}

static uint32_t contrib_attention(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t all = xnnd_build_plus(b, xnnd_build_matmul(b, c->in[0], c->in[1]), c->in[2]);

	return attend_projected(b, c, all, c->in[3], c->in[4], c->in[5]);
}

static uint32_t quantized_attention(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t all = onnx_scaled_integer_matmul(b, (uint32_t[3]){ c->in[0], c->in[3], c->in[6] },
						  (uint32_t[3]){ c->in[1], c->in[4], c->in[7] }, c->in[2]);

	return attend_projected(b, c, all, c->in[5], c->in[8], XNND_NO_VALUE);
}

static uint32_t multi_head_attention(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t heads = onnx_positive(b, c, "num_heads", 0), start = 0;
	uint32_t parts[3];

	if (!c->in[1] || !c->in[2])
		return xnnd_build_fail(b, -ENOTSUP, "packed queries, keys and values are not supported");
	for (int i = 0; i < 3; i++) {
		uint32_t x = c->in[i];

		/* Keys and values that have their heads were projected, with their bias, on an earlier step. */
		if (c->in[3] && xnnd_build_rank(b, x) == 3) {
			x = xnnd_build_plus(b, x, xnnd_build_narrow(b, c->in[3], 0, start, onnx_dim(b, x, 2)));
			start += onnx_dim(b, x, 2);
		}
		parts[i] = onnx_split_heads(b, x, heads);
		if (i)
			c->out[i] = parts[i] = onnx_extend_cache(b, c->in[5 + i], parts[i]);
	}

	struct onnx_attention a = { .query = parts[0], .key = parts[1], .value = parts[2], .bias = c->in[5] };

	return attend_masked(b, c, &a, c->in[4], cache_length(b, c->in[6]));
}

enum group_operand {
	GROUP_PAST = 3,
	GROUP_LAST_POSITIONS = 5,
	GROUP_TOTAL_LENGTH,
	GROUP_CACHES,
	GROUP_POSITION_IDS = 9,
	GROUP_BIAS
};

/* Query, key and value, which may have come packed in the first input. */
static void group_parts(struct xnnd_builder *b, const struct onnx_call *c, uint32_t parts[3])
{
	int64_t heads = onnx_positive(b, c, "num_heads", 0), key_heads = onnx_positive(b, c, "kv_num_heads", 0);

	for (int i = 0; i < 3; i++) {
		if (c->in[1])
			parts[i] = onnx_split_heads(b, c->in[i], i ? key_heads : heads);
		else
			parts[i] = xnnd_build_narrow(b, onnx_split_heads(b, c->in[0], heads + 2 * key_heads), 1,
						     i ? heads + (i - 1) * key_heads : 0, i ? key_heads : heads);
	}
}

/* The cache grows to @total if it is shorter, and each sequence's new entries go to its own @positions. */
static uint32_t write_cache(struct xnnd_builder *b, uint32_t past, uint32_t x, uint32_t positions, int64_t total)
{
	int64_t length = cache_length(b, past);
	struct xnnd_pad_params growth = { .mode = XNND_PAD_CONSTANT, .after[2] = XNND_MAX(total - length, 0) };
	uint32_t cache = xnnd_build_pad(b, length ? past : xnnd_build_narrow(b, x, 2, 0, 0), &growth, XNND_NO_VALUE);

	return xnnd_build_scatter_elements(b, cache, xnnd_build_broadcast(b, positions, xnnd_build_shape(b, x)), x, 2,
					   XNND_SCATTER_SET);
}

/* True if it is known that a single sequence's new entries follow right on all of its cache. */
static bool extends_cache(struct xnnd_builder *b, const struct onnx_call *c, uint32_t past, int64_t total)
{
	double last;

	return cache_length(b, past) == total - onnx_dim(b, c->in[0], 1) && onnx_dim(b, c->in[0], 0) == 1 &&
	       xnnd_build_match_scalar(b, c->in[GROUP_LAST_POSITIONS], &last) && last == (double)total - 1;
}

/* Zeroes each sequence's entries after its own @last. Those of a cache with room to spare may hold anything. */
static uint32_t clear_cache_after(struct xnnd_builder *b, uint32_t cache, uint32_t last)
{
	uint32_t slots = xnnd_build_positions(b, onnx_dim(b, cache, 2), 2, 4);
	uint32_t is_filled = xnnd_build_binary(b, XNND_LESS_EQUAL, slots, last);

	return xnnd_build_select(b, is_filled, cache, xnnd_build_scalar(b, xnnd_build_dtype(b, cache), 0));
}

/*
 * The positions that rotate the new entries, which go to @slots of the cache. For a prompt, the operator reads only
 * the very first of position_ids, and counts up from it in every sequence.
 */
static uint32_t rotary_positions(struct xnnd_builder *b, const struct onnx_call *c, uint32_t slots, bool is_prompt)
{
	int64_t batch = onnx_dim(b, c->in[0], 0), length = onnx_dim(b, c->in[0], 1);

	slots = ONNX_RESHAPE(b, slots, XNND_DIM_OPEN, length);
	if (!c->in[GROUP_POSITION_IDS])
		return slots;

	uint32_t ids = ONNX_RESHAPE(b, xnnd_build_cast(b, c->in[GROUP_POSITION_IDS], XNND_I64), XNND_DIM_OPEN);

	if (is_prompt)
		return xnnd_build_plus(b, slots, xnnd_build_narrow(b, ids, 0, 0, 1));
	return ONNX_RESHAPE(b, xnnd_build_narrow(b, ids, 0, 0, batch * length), batch, length);
}

static uint32_t group_query_attention(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t total = xnnd_build_read_int(b, c->in[GROUP_TOTAL_LENGTH]), length = onnx_dim(b, c->in[0], 1);
	uint32_t last = per_batch(b, c->in[GROUP_LAST_POSITIONS]), positions = xnnd_build_positions(b, length, 2, 4),
		 parts[3];
	bool is_prompt = total == length; /* which is padded on the right */

	if (!ONNX_REQUIRE(b, c->in[GROUP_LAST_POSITIONS] && total >= length,
			  "its sequence lengths are missing or too short"))
		return XNND_NO_VALUE;
	group_parts(b, c, parts);
	if (!is_prompt)
		positions = xnnd_build_binary(b, XNND_ADD, positions,
					      xnnd_build_binary_scalar(b, XNND_SUB, last, (double)length - 1));
	for (int i = 0; onnx_int(c, "do_rotary", 0) && i < 2; i++)
		parts[i] = rotate_at(b, parts[i], c->in + GROUP_CACHES, rotary_positions(b, c, positions, is_prompt),
				     onnx_dim(b, c->in[GROUP_CACHES], -1), onnx_int(c, "rotary_interleaved", 0));
	for (int i = 1; i < 3; i++) {
		uint32_t past = c->in[GROUP_PAST + i - 1];

		if (extends_cache(b, c, past, total))
			c->out[i] = is_prompt ? parts[i] : onnx_extend_cache(b, past, parts[i]);
		else
			c->out[i] = write_cache(b, past, parts[i], positions, total);
		if (onnx_dim(b, c->in[0], 0) > 1 || cache_length(b, past) != total - length)
			c->out[i] = clear_cache_after(b, c->out[i], xnnd_build_narrow(b, positions, 2, length - 1, 1));
		parts[i] = xnnd_build_narrow(b, c->out[i], 2, 0, total);
	}

	int64_t window = onnx_int(c, "local_window_size", -1);
	struct onnx_attention a = {
		.query = parts[0],
		.key = parts[1],
		.value = parts[2],
		.bias = c->in[GROUP_BIAS],
		.scale = onnx_float(c, "scale", 0),
		.softcap = onnx_float(c, "softcap", 0),
		.zeroes_masked_rows = c->in[GROUP_BIAS] || window >= 0,
	};
	uint32_t newest = xnnd_build_binary(b, XNND_MINIMUM, positions, last);

	onnx_restrict(b, &a, keys_that_are(b, &a, XNND_LESS_EQUAL, newest), -INFINITY);
	if (window >= 0) {
		uint32_t too_old = xnnd_build_binary_scalar(b, XNND_SUB, positions, (double)window);

		onnx_restrict(b, &a, keys_that_are(b, &a, XNND_GREATER, too_old), -INFINITY);
	}
	return onnx_merge_heads(b, onnx_attend(b, &a, NULL));
}

/* (words, segments, their three tables, scale, shift, mask, positions) -> (result, each mask's length, the sum) */
static uint32_t embed_layer_norm(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_layer_norm_params params = { .axis = 2, .epsilon = onnx_float(c, "epsilon", 1e-12f) };
	uint32_t positions = c->in[8] ? c->in[8] : xnnd_build_positions(b, onnx_dim(b, c->in[0], 1), 1, 2);
	uint32_t sum = xnnd_build_gather(b, c->in[2], c->in[0], 0, 0);

	sum = xnnd_build_plus(b, sum, xnnd_build_gather(b, c->in[3], positions, 0, 0));
	if (c->in[1])
		sum = xnnd_build_plus(b, sum, xnnd_build_gather(b, c->in[4], c->in[1], 0, 0));
	if (c->in[7])
		c->out[1] = xnnd_build_reduce(
			b, XNND_REDUCE_SUM,
			xnnd_build_cast(b, xnnd_build_binary_scalar(b, XNND_EQUAL, c->in[7], 1), XNND_I32), 1u << 1,
			false);
	else
		c->out[1] = xnnd_build_full(b, XNND_I32, &XNND_SHAPE(onnx_dim(b, c->in[0], 0)), 0);
	c->out[2] = sum;
	return ONNX_REQUIRE(b, c->in[5], "it has no scale") ? xnnd_build_layer_norm(b, sum, &params, c->in[5], c->in[6])
							    : XNND_NO_VALUE;
}

#define ROTARY "interleaved:i num_heads:i rotary_embedding_dim:i "
#define MASKED "mask_filter_value:f num_heads:i! scale:f unidirectional:i "
#define PROJECTED MASKED "do_rotary:i=0 past_present_share_buffer:i=0 "
#define STANDARD \
	"is_causal:i kv_num_heads:i q_num_heads:i qk_matmul_output_mode:i=0|1|2|3 scale:f softcap:f " \
	"softmax_precision:T"
#define GROUPED \
	"causal:i=1 do_rotary:i kv_num_heads:i! local_window_size:i num_heads:i! qk_output:i=0 rotary_interleaved:i " \
	"scale:f smooth_softmax:i=0|-1 softcap:f"

const struct onnx_operator onnx_attention_operators[] = {
	{ ONNX_ROW("Attention", "ddd|dddd", attention, STANDARD), .n_outputs = 4, .since = 23 },
	{ ONNX_ROW("RotaryEmbedding", "ddd|d", rotary_embedding, ROTARY), .since = 23 },
	{ ONNX_CONTRIB("Attention", "dd|ddddx", contrib_attention, PROJECTED "qkv_hidden_sizes:I"), .n_outputs = 2 },
	{ ONNX_CONTRIB("EmbedLayerNormalization", "d|dddddddd", embed_layer_norm, "epsilon:f mask_index_type:i=0|1"),
	  .n_outputs = 3 },
	{ ONNX_CONTRIB("GroupQueryAttention", "d|dddddsddddx*", group_query_attention, GROUPED), .n_outputs = 3 },
	{ ONNX_CONTRIB("MultiHeadAttention", "d|dddddddx*", multi_head_attention, MASKED), .n_outputs = 3 },
	{ ONNX_CONTRIB("QAttention", "ddddd|dddd", quantized_attention, PROJECTED), .n_outputs = 2 },
	{ ONNX_CONTRIB("RotaryEmbedding", "dddd", contrib_rotary_embedding, ROTARY "is_packed_batching:i=0 scale:f") },
	{ 0 },
};
