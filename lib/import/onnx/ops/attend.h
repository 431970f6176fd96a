/* attend.h: the steps that all of the attention operators share. Tensors are [batch, heads, length, size]. */
#pragma once

#include "lib/import/onnx/operator.h"

struct onnx_attention {
	uint32_t query, key, value; /* there may be fewer key heads than query heads */
	uint32_t bias;		    /* optional; added to the scores */
	float scale;		    /* 0 for the usual one */
	float softcap;		    /* 0 for none */
	uint32_t filled;	    /* optional, for each key: the others may hold anything, even NaN */
	bool zeroes_masked_rows;    /* a query that the bias lets see no key gives zeros */
};

enum onnx_score_stage {
	ONNX_SCORES_RAW,
	ONNX_SCORES_CAPPED,
	ONNX_SCORES_BIASED,
	ONNX_SCORES_SOFTMAX,
	ONNX_N_SCORE_STAGES
};

/* @scores may be NULL. */
uint32_t onnx_attend(struct xnnd_builder *b, const struct onnx_attention *a, uint32_t scores[ONNX_N_SCORE_STAGES]);
/* From and to [batch, length, heads * size]. A tensor that has its heads already is left alone. */
uint32_t onnx_split_heads(struct xnnd_builder *b, uint32_t x, int64_t heads);
uint32_t onnx_merge_heads(struct xnnd_builder *b, uint32_t x);
/* The optional @past, and then @x. */
uint32_t onnx_extend_cache(struct xnnd_builder *b, uint32_t past, uint32_t x);
/* Adds @penalty to the bias wherever @allowed is false. */
void onnx_restrict(struct xnnd_builder *b, struct onnx_attention *a, uint32_t allowed, double penalty);
/* Lets query i see the keys up to @n_past + i only. */
void onnx_restrict_causally(struct xnnd_builder *b, struct onnx_attention *a, int64_t n_past);
/* Rotates pairs of the first elements of each head by @cos and @sin, which are [batch, length, pairs]. */
uint32_t onnx_rotate(struct xnnd_builder *b, uint32_t x, uint32_t cos, uint32_t sin, bool interleaved);
