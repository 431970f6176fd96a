/* The float kernels that have instructions of their own for AVX-512, against AVX2's or plain sums. Like dot.c, it needs
 * no operating system. */
#include <float.h>
#include <math.h>

#include "lib/base/macros.h"
#include "lib/kernels/attention.h"
#include "lib/kernels/balance.h"
#include "lib/kernels/map.h"
#include "lib/kernels/paired.h"

#define LANES 16
#define N_MAPPED 2003
#define QUERIES 41
#define KEYS 75
#define HEAD 32
#define ROWS 23
#define DEPTH 100
#define MAX_CHANNELS 128

/* The stack is the only memory that takes no room in the image. */
/* NOLINTNEXTLINE(bugprone-macro-parentheses): @name is a name to declare */
#define BUFFER(name, n) _Alignas(XNND_CACHE_LINE) float name[(n) + LANES]

static void fill(float *to, size_t n, float range)
{
	static uint32_t state = 1;

	for (size_t i = 0; i < n; i++) {
		state = state * 1664525 + 1013904223;
		to[i] = (float)(int32_t)state * 0x1p-31f * range;
	}
}

static bool is_close(float got, double want, double allowed)
{
	return got == want || (isnan(got) && isnan(want)) || (isfinite(want) && fabs(got - want) <= allowed);
}

static bool maps_agree(enum xnnd_map map)
{
	static const float special[] = { 0, 1e-20f, 87, 89, 104, 200, 1e7f, 1e10f, 1e30f, FLT_MAX, INFINITY, NAN };
	BUFFER(x, N_MAPPED);
	BUFFER(got, N_MAPPED);
	BUFFER(want, N_MAPPED);

	fill(x, N_MAPPED, 12);
	for (size_t i = 0; i < 2 * XNND_COUNT(special); i++)
		x[i] = i % 2 ? -special[i / 2] : special[i / 2];
	xnnd_map_avx512.fns[map](got, x, x, x, N_MAPPED, 0, 0);
	xnnd_map_avx2.fns[map](want, x, x, x, N_MAPPED, 0, 0);
	for (size_t i = 0; i < N_MAPPED; i++)
		if (!is_close(got[i], want[i], 2e-6 * fabsf(want[i]) + 1e-30))
			return false;
	return true;
}

/* Each row masks some keys in its own way, and one masks them all. */
static bool attention_agrees(size_t n_rows)
{
	static const float masks[] = { -INFINITY, -FLT_MAX, -1e9f, -100 };
	BUFFER(queries, QUERIES * HEAD);
	BUFFER(keys, 2 * KEYS * HEAD);
	BUFFER(bias, QUERIES * KEYS);
	BUFFER(got, QUERIES * HEAD);
	BUFFER(want, HEAD);
	BUFFER(scratch, (2 * HEAD + XNND_ATTEND_TILE_KEYS) * XNND_ATTEND_MAX_ROWS);
	struct xnnd_attend_row rows[QUERIES];
	struct xnnd_attend a = { rows,
				 n_rows,
				 keys,
				 keys + KEYS * HEAD,
				 HEAD,
				 HEAD,
				 HEAD,
				 HEAD,
				 .scale = 2,
				 .zeroes_masked = true,
				 .scratch = scratch };

	fill(queries, XNND_COUNT(queries), 1);
	fill(keys, XNND_COUNT(keys), 1);
	for (size_t r = 0; r < n_rows; r++) {
		rows[r] = (struct xnnd_attend_row){ queries + r * HEAD, bias + r * KEYS, got + r * HEAD, 0, KEYS };
		for (size_t key = 0; key < KEYS; key++)
			bias[r * KEYS + key] = key + 2 * r < KEYS - 1 - r % 3 ? 0 : masks[r % XNND_COUNT(masks)];
	}
	xnnd_attention_avx512.attend(&a);
	for (a.n_rows = 1; a.rows < rows + n_rows; a.rows++) {
		size_t r = (size_t)(a.rows - rows);

		rows[r].out = want;
		xnnd_attention_avx2.attend(&a);
		for (size_t i = 0; i < HEAD; i++)
			if (!is_close(got[r * HEAD + i], want[i], 2e-5))
				return false;
	}
	return true;
}

static void pack(float *panels, const float *weights, size_t n_channels)
{
	for (size_t first = 0, width; first < n_channels; first += width) {
		width = xnnd_gemm_avx512.panel_width(n_channels - first);
		for (size_t k = 0; k < DEPTH; k++)
			for (size_t channel = first; channel < first + width; channel++)
				*panels++ = channel < n_channels ? weights[channel * DEPTH + k] : 0;
	}
}

static bool product_is_right(enum xnnd_gemm_form form, size_t n_channels)
{
	BUFFER(x, ROWS * DEPTH);
	BUFFER(weights, MAX_CHANNELS * DEPTH);
	BUFFER(panels, MAX_CHANNELS * (DEPTH + LANES));
	BUFFER(out, ROWS * MAX_CHANNELS);
	BUFFER(scratch, 4 * ROWS * DEPTH);
	ptrdiff_t rows[ROWS];
	struct xnnd_gemm g = { x,	   rows,       (const ptrdiff_t[]){ 0 },
			       ROWS,	   1,	       DEPTH,
			       panels,	   n_channels, 0,
			       n_channels, n_channels, .finish = { XNND_ACTIVATE_CLAMP, -3, 4, .out = out } };

	fill(x, XNND_COUNT(x), 1);
	fill(weights, XNND_COUNT(weights), 1);
	for (ptrdiff_t row = 0; row < ROWS; row++)
		rows[row] = row * DEPTH;
	pack(panels, weights, n_channels);
	if (form == XNND_GEMM_PANELS) {
		xnnd_gemm_avx512.multiply(&g);
	} else if (form == XNND_GEMM_BY_CHANNEL) {
		g.weights = weights;
		xnnd_gemm_avx512.dot(&g);
	} else {
		xnnd_balance_avx512.balance(panels, n_channels, DEPTH);
		if (!xnnd_paired_avx512.is_balanced(panels, n_channels, DEPTH) ||
		    xnnd_paired_avx512.count_scratch(ROWS, DEPTH) > sizeof(scratch))
			return false;
		xnnd_paired_avx512.gather(&g, 0, scratch);
		xnnd_paired_avx512.multiply(&g, 0, scratch);
	}
	for (size_t i = 0; i < ROWS * n_channels; i++) {
		double sum = 0;

		for (size_t k = 0; k < DEPTH; k++)
			sum += (double)x[i / n_channels * DEPTH + k] * weights[i % n_channels * DEPTH + k];
		if (!is_close(out[i], XNND_MIN(XNND_MAX(sum, -3), 4), 3e-5))
			return false;
	}
	return true;
}

/* Returns 0, or the number of the first check that failed. */
int main(void)
{
	if (!maps_agree(XNND_MAP_silu) || !maps_agree(XNND_MAP_gelu) || !maps_agree(XNND_MAP_gelu_tanh))
		return 1;
	for (size_t n_rows = 2; n_rows <= QUERIES; n_rows += 13)
		if (!attention_agrees(n_rows))
			return 2;
	for (size_t n_channels = 7; n_channels <= MAX_CHANNELS; n_channels += 19) {
		if (!product_is_right(XNND_GEMM_PANELS, n_channels))
			return 3;
		if (!product_is_right(XNND_GEMM_BY_CHANNEL, n_channels))
			return 4;
		if (!product_is_right(XNND_GEMM_PAIRED, n_channels))
			return 5;
	}
	return 0;
}
