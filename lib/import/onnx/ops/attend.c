#include "lib/import/onnx/ops/attend.h"

#include <float.h>
#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"

/* The query heads that share a key head are more rows for it, so nothing is repeated. */
static uint32_t grouped_matmul(struct xnnd_builder *b, uint32_t x, uint32_t y)
{
	const int64_t *dims = xnnd_build_shape(b, x)->dims, groups = onnx_dim(b, y, 1);

	if (!onnx_require_rank(b, x, 4, 4) || !onnx_require_rank(b, y, 4, 4) ||
	    !ONNX_REQUIRE(b, groups && dims[1] % groups == 0, "the key heads do not divide the query heads"))
		return XNND_NO_VALUE;
	x = xnnd_build_matmul(b, ONNX_RESHAPE(b, x, dims[0], groups, dims[1] / groups * dims[2], dims[3]), y);
	return ONNX_RESHAPE(b, x, dims[0], dims[1], dims[2], onnx_dim(b, y, 3));
}

/* ONNX Runtime takes the lowest finite number of the type for "hidden" too, as exporters write masks with it. */
static uint32_t zero_masked_rows(struct xnnd_builder *b, const struct onnx_attention *a, uint32_t x)
{
	double lowest = xnnd_build_dtype(b, a->query) == XNND_F16 ? -65504 : -FLT_MAX;

	return a->zeroes_masked_rows ? xnnd_build_zero_masked_rows(b, x, onnx_widen(b, a->bias), lowest) : x;
}

uint32_t onnx_attend(struct xnnd_builder *b, const struct onnx_attention *a, uint32_t scores[ONNX_N_SCORE_STAGES])
{
	double scale = a->scale != 0 ? a->scale : 1 / sqrt((double)onnx_dim(b, a->query, -1));
	uint32_t stages[ONNX_N_SCORE_STAGES], query = xnnd_build_times(b, onnx_widen(b, a->query), scale);
	uint32_t x = grouped_matmul(b, query, xnnd_build_swap_last_axes(b, onnx_widen(b, a->key)));

	stages[ONNX_SCORES_RAW] = x;
	if (a->softcap > 0)
		x = xnnd_build_times(b, xnnd_build_unary(b, XNND_TANH, xnnd_build_times(b, x, 1.0 / a->softcap)),
				     a->softcap);
	stages[ONNX_SCORES_CAPPED] = x;
	if (a->filled)
		x = xnnd_build_select(b, a->filled, x, xnnd_build_scalar(b, xnnd_build_dtype(b, x), 0));
	x = xnnd_build_plus(b, x, onnx_widen(b, a->bias));
	stages[ONNX_SCORES_BIASED] = x;
	x = xnnd_build_softmax(b, x, 3, false);
	stages[ONNX_SCORES_SOFTMAX] = zero_masked_rows(b, a, x);
	for (int i = 0; scores && i < ONNX_N_SCORE_STAGES; i++)
		scores[i] = xnnd_build_cast(b, stages[i], xnnd_build_dtype(b, a->query));
	x = grouped_matmul(b, x, onnx_widen(b, a->value));
	return xnnd_build_result_as(b, zero_masked_rows(b, a, x), xnnd_build_dtype(b, a->query));
}

uint32_t onnx_split_heads(struct xnnd_builder *b, uint32_t x, int64_t heads)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	if (!onnx_require_rank(b, x, 3, 4) || shape->rank == 4)
		return x;
	if (!ONNX_REQUIRE(b, heads > 0 && shape->dims[2] % heads == 0,
			  "its number of heads is missing or does not fit"))
		return XNND_NO_VALUE;
	return xnnd_build_move_axis(
		b, ONNX_RESHAPE(b, x, shape->dims[0], shape->dims[1], heads, shape->dims[2] / heads), 2, 1);
}

uint32_t onnx_merge_heads(struct xnnd_builder *b, uint32_t x)
{
	const int64_t *dims = xnnd_build_shape(b, x)->dims;

	return ONNX_RESHAPE(b, xnnd_build_move_axis(b, x, 1, 2), dims[0], dims[2], dims[1] * dims[3]);
}

uint32_t onnx_extend_cache(struct xnnd_builder *b, uint32_t past, uint32_t x)
{
	return past ? xnnd_build_concat(b, (uint32_t[]){ past, x }, 2, 2) : x;
}

void onnx_restrict(struct xnnd_builder *b, struct onnx_attention *a, uint32_t allowed, double penalty)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, onnx_widen(b, a->query));
	uint32_t bias =
		xnnd_build_select(b, allowed, xnnd_build_scalar(b, dtype, 0), xnnd_build_scalar(b, dtype, penalty));

	a->bias = xnnd_build_plus(b, bias, onnx_widen(b, a->bias));
}

void onnx_restrict_causally(struct xnnd_builder *b, struct onnx_attention *a, int64_t n_past)
{
	uint32_t ahead = xnnd_build_diagonals(b, onnx_dim(b, a->query, 2), onnx_dim(b, a->key, 2));

	onnx_restrict(b, a, xnnd_build_binary_scalar(b, XNND_LESS_EQUAL, ahead, (double)n_past), -INFINITY);
}

uint32_t onnx_rotate(struct xnnd_builder *b, uint32_t x, uint32_t cos, uint32_t sin, bool interleaved)
{
	const int64_t *dims = xnnd_build_shape(b, x)->dims, pairs = onnx_dim(b, cos, 2);
	int axis = interleaved ? 4 : 3;
	uint32_t both = ONNX_RESHAPE(b, xnnd_build_narrow(b, x, 3, 0, 2 * pairs), dims[0], dims[1], dims[2],
				     interleaved ? pairs : 2, interleaved ? 2 : pairs);
	uint32_t re = xnnd_build_pick(b, both, axis, 0), im = xnnd_build_pick(b, both, axis, 1), parts[2];

	cos = xnnd_build_unsqueeze(b, cos, 1);
	sin = xnnd_build_unsqueeze(b, sin, 1);
	for (int i = 0; i < 2; i++) {
		uint32_t of_re = xnnd_build_binary(b, XNND_MUL, re, i ? sin : cos);
		uint32_t of_im = xnnd_build_binary(b, XNND_MUL, im, i ? cos : sin);

		parts[i] = xnnd_build_binary(b, i ? XNND_ADD : XNND_SUB, of_re, of_im);
	}
	parts[0] = ONNX_RESHAPE(b, xnnd_build_stack(b, parts, 2, axis), dims[0], dims[1], dims[2], 2 * pairs);
	parts[1] = xnnd_build_narrow(b, x, 3, 2 * pairs, dims[3] - 2 * pairs);
	return dims[3] == 2 * pairs ? parts[0] : xnnd_build_concat(b, parts, 2, 3);
}
