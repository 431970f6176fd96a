/*
 * aten-attention.c: the custom operators of ExecuTorch's language models. Queries and caches are
 * [batch, positions, heads, size].
 */
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"

/* The arguments that both forms of attention end with. */
enum option {
	MASK,
	DROPOUT,
	IS_CAUSAL,
	SCALE
};

static bool has_heads(const struct xnnd_aten *c, uint32_t x)
{
	return xnnd_aten_need(c, xnnd_build_rank(c->b, x) == 4 && xnnd_build_count(c->b, x), "tensors with four axes");
}

static uint32_t write_rows(const struct xnnd_aten *c, uint32_t cache, uint32_t rows, int64_t position)
{
	const int64_t start[XNND_MAX_RANK] = { 0, position };

	if (!has_heads(c, cache) || !has_heads(c, rows))
		return XNND_NO_VALUE;
	return xnnd_build_update_slice(c->b, cache, rows, start);
}

/* Only the cache matters, but the call has a result. */
static uint32_t no_result(const struct xnnd_aten *c)
{
	return xnnd_build_full(c->b, c->results->dtype, &c->results->shape, 0);
}

static uint32_t update_cache(const struct xnnd_aten *c)
{
	uint32_t cache = write_rows(c, xnnd_aten_tensor(c, 1), xnnd_aten_tensor(c, 0), xnnd_aten_int(c, 2, 0));

	xnnd_aten_set(c, 1, cache);
	return no_result(c);
}

/* For a cache that is a ring: the indices are [batch, positions]. */
static uint32_t update_cache_with_indices(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t rows = xnnd_aten_tensor(c, 0);
	uint32_t indices = xnnd_build_unsqueeze(b, xnnd_build_unsqueeze(b, xnnd_aten_tensor(c, 3), 2), 3);

	indices = xnnd_build_broadcast(b, indices, xnnd_build_shape(b, rows));
	xnnd_aten_set(c, 1, xnnd_build_scatter_elements(b, xnnd_aten_tensor(c, 1), indices, rows, 1, XNND_SCATTER_SET));
	return no_result(c);
}

/* [batch, heads, rows, depth] times [batch, groups, depth, columns], where neighbouring heads share a group. */
static uint32_t multiply_groups(struct xnnd_builder *b, uint32_t x, uint32_t y)
{
	const int64_t *left = xnnd_build_shape(b, x)->dims;
	const int64_t *right = xnnd_build_shape(b, y)->dims;

	x = xnnd_build_reshape(b, x, &XNND_SHAPE(left[0], right[1], XNND_DIM_OPEN, left[3]));
	return xnnd_build_reshape(b, xnnd_build_matmul(b, x, y), &XNND_SHAPE(left[0], left[1], left[2], right[3]));
}

static uint32_t causal_bias(struct xnnd_builder *b, int64_t position, int64_t n_queries, int64_t n_keys)
{
	uint32_t ahead = xnnd_build_diagonals(b, n_queries, n_keys);
	uint32_t is_seen = xnnd_build_binary_scalar(b, XNND_LESS_EQUAL, ahead, (double)position);

	return xnnd_build_select(b, is_seen, xnnd_build_scalar(b, XNND_F32, 0),
				 xnnd_build_scalar(b, XNND_F32, -INFINITY));
}

/* The call's options start at argument @options. Without a mask, the keys end with the last query's. */
static uint32_t attend(const struct xnnd_aten *c, const uint32_t operands[3], int64_t position, uint32_t options)
{
	struct xnnd_builder *b = c->b;
	const int64_t *dims = xnnd_build_shape(b, operands[0])->dims;
	uint32_t mask = xnnd_aten_operand(c, options + MASK, XNND_F32);
	uint32_t parts[3];

	for (int i = 0; i < 3; i++) {
		uint32_t x = operands[i];

		if (!has_heads(c, x))
			return XNND_NO_VALUE;
		if (i && !mask)
			x = xnnd_build_narrow(b, x, 1, 0, position + dims[1]);
		parts[i] = xnnd_build_move_axis(b, xnnd_build_cast(b, x, XNND_F32), 1, 2);
	}
	if (!xnnd_aten_need(c, position >= 0 && dims[2] % xnnd_build_shape(b, operands[1])->dims[2] == 0,
			    "a position that is not negative, and key heads that divide the query heads"))
		return XNND_NO_VALUE;

	double scale = xnnd_aten_double(c, options + SCALE, 1 / sqrt((double)dims[3]));
	uint32_t scores =
		multiply_groups(b, xnnd_build_times(b, parts[0], scale), xnnd_build_swap_last_axes(b, parts[1]));

	if (xnnd_aten_int(c, options + IS_CAUSAL, 0))
		scores = xnnd_build_plus(b, scores,
					 causal_bias(b, position, dims[1], xnnd_build_shape(b, scores)->dims[3]));
	scores = xnnd_build_plus(b, scores, mask);
	return xnnd_build_move_axis(b, multiply_groups(b, xnnd_build_softmax(b, scores, 3, false), parts[2]), 2, 1);
}

static uint32_t custom_sdpa(const struct xnnd_aten *c)
{
	uint32_t operands[] = { xnnd_aten_tensor(c, 0), xnnd_aten_tensor(c, 1), xnnd_aten_tensor(c, 2) };

	return attend(c, operands, xnnd_aten_int(c, 3, 0), 4);
}

static uint32_t sdpa_with_kv_cache(const struct xnnd_aten *c)
{
	int64_t position = xnnd_aten_int(c, 5, 0);
	uint32_t operands[3] = { xnnd_aten_tensor(c, 0) };

	for (uint32_t i = 1; i < 3; i++) {
		operands[i] = write_rows(c, xnnd_aten_tensor(c, 2 + i), xnnd_aten_tensor(c, i), position);
		xnnd_aten_set(c, i, operands[i]);
	}
	return attend(c, operands, position, 7);
}

const struct xnnd_aten_op xnnd_aten_attention[] = {
	{ "llama::custom_sdpa.out", "TTTnt_nn", custom_sdpa, 0 },
	{ "llama::sdpa_with_kv_cache.out", "TTTCCn_t_nn", sdpa_with_kv_cache, 0 },
	{ "llama::update_cache.out", "TCn", update_cache, 0 },
	{ "llama::update_cache_with_indices.out", "TC_T", update_cache_with_indices, 0 },
	{ 0 },
};
