/* attention.h: softmax(scale q k + bias) v, on float32, without the matrix of scores. */
#pragma once

#include "lib/graph/builder.h"
#include "lib/ops/walk.h"

/* Which rows of weights count as zeros. Each takes in those before it. */
enum xnnd_attention_guard {
	XNND_GUARD_NONE,
	XNND_GUARD_MASKED, /* those whose scores are all minus infinity */
	XNND_GUARD_NAN,	   /* those with a NaN */
};

struct xnnd_attention_params {
	float scale;
	float softcap; /* if not 0, a scaled score s becomes softcap * tanh(s / softcap) before the bias is added */
	enum xnnd_attention_guard guard;
	int32_t hides;	/* if not 0, a hugely negative bias replaces its score, which may then be anything */
	int32_t window; /* with a cache: if not 0, a query sees only this many keys, its own being the last */
};

enum xnnd_attention_input {
	XNND_ATTENTION_QUERY, /* [batch, heads, queries, size] */
	XNND_ATTENTION_KEY,   /* [batch, groups, keys, size]: neighbouring heads share a group */
	XNND_ATTENTION_VALUE, /* [batch, groups, keys, value size] */
	XNND_ATTENTION_BIAS,  /* optional: [batch or 1, heads or 1, queries or 1, keys] */
	XNND_ATTENTION_KEY_CACHE,
	XNND_ATTENTION_VALUE_CACHE,
	XNND_ATTENTION_SPAN,
	XNND_N_ATTENTION_INPUTS
};

/* Takes the first four inputs, and gives [batch, heads, queries, value size]. */
extern const struct xnnd_op xnnd_op_attention;

struct xnnd_attention_view_params {
	struct xnnd_attention_params attention;
	int32_t order[3]; /* the result's first three axes, among batch, heads and queries */
	int64_t dims[XNND_ATTENTION_BIAS][4];
	struct xnnd_view views[XNND_ATTENTION_BIAS]; /* with a last stride of 1 */
};

/* The same on views of its first three inputs, with the result transposed. Made by passes only, so it is trusted. */
extern const struct xnnd_op xnnd_op_attention_view;

/*
 * Plain attention for a decoder, with a batch of 1. The span is two int64: how many positions the caches hold, and how
 * many of the queries are real. Each real query's key and value are written in place to the caches, which are inputs of
 * the graph of [1, groups, capacity, size], and it sees the positions up to its own. The other queries' results repeat
 * the last real one. The bias goes by distance: it is [1, heads or 1, 1, capacity], and ends with that of a query's own
 * key.
 */
extern const struct xnnd_op xnnd_op_cached_attention;
