/*
 * paired.h: the matrix product for cores whose adders can work beside their multiply-add units.
 *
 * Winograd's inner product of 1968 gets two terms from one multiplication:
 *
 *	x0 w0 + x1 w1 = (x0 + w1) (x1 + w0) - x0 x1 - w0 w1
 *
 * The last two products are summed once for each row and once for each channel. Only some of the terms are paired, so
 * that adders and multipliers are both busy.
 *
 * That rounds as well as a plain sum only if inputs and weights are alike in size. So the weights are balanced when
 * they are packed (balance.h), and each row is scaled as it is gathered, all by powers of two. An output's error then
 * follows the sizes of its own row and channel, and no other row reaches it. That would still be too much if the row's
 * large terms all met weights that are next to nothing, so a row is paired only if it rests on more terms than any
 * channel has such weights. Other rows, those that are not finite among them, get plain sums.
 *
 * The depth, of all taps together, is cut into slices. Each is guarded by itself, and adds to the output of the last.
 */
#pragma once

#include "lib/kernels/gemm.h"

#define XNND_PAIRED_TILE_ROWS 5
#define XNND_PAIRED_MIN_ROWS 20 /* fewer would waste too much of their last tile */

/* The weights are balanced panels. The @scratch is aligned to a cache line. */
struct xnnd_paired_kernels {
	size_t (*count_slices)(size_t depth);
	/* The bytes that gather needs for so many rows; and multiply_few. */
	size_t (*count_scratch)(size_t n_rows, size_t depth), (*count_few_scratch)(size_t n_rows, size_t depth);
	/* False if the weights were left as they were, for the plain kernel. */
	bool (*is_balanced)(const float *weights, size_t n_channels, size_t depth);
	void (*gather)(const struct xnnd_gemm *gemm, size_t slice, void *scratch);
	/* Computes some channels from the rows that were gathered for @slice. */
	void (*multiply)(const struct xnnd_gemm *gemm, size_t slice, void *scratch);
	/* In place of those two for fewer than the least rows: the whole depth at once, by the @plain kernel. */
	void (*multiply_few)(const struct xnnd_gemm *gemm, void *scratch, void (*plain)(const struct xnnd_gemm *gemm));
};

XNND_DECLARE_KERNELS(paired);
