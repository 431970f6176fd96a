/*
 * gemm.h: the float matrix product, which is also the dense convolution.
 *
 * A row of the left matrix is gathered in place: it is a run of `depth` floats at each of the taps' offsets from the
 * row's own. The right matrix is packed into panels, each a few vectors wide and stored row by row.
 */
#pragma once

#include <stdint.h>

#include "lib/kernels/finish.h"
#include "lib/kernels/isa.h"

/*
 * A single row uses each weight once, so its speed is the memory's. A core fetches from this many places at once
 * 1.7 times as fast as from one, so such a row takes panels from as many parts of the weights together.
 */
#define XNND_STREAMS 4

#define XNND_MAX_BORDER_TAPS 64 /* the bits of `outside` */

/* How the weights lie, which decides the kernel. */
enum xnnd_gemm_form {
	XNND_GEMM_PANELS,
	XNND_GEMM_BY_CHANNEL, /* [channel][tap][depth] */
	XNND_GEMM_BY_DEPTH,   /* [tap][depth][channel] */
	XNND_GEMM_PAIRED,     /* as in paired.h */
	XNND_GEMM_GROUPED,    /* as in grouped.h */
};

struct xnnd_gemm {
	const float *x;
	const ptrdiff_t *rows, *taps;
	size_t n_rows, n_taps, depth;
	const float *weights;	       /* of all channels */
	size_t n_channels, first, end; /* in all; and those to compute, from the start of a panel */
	size_t out_step;
	bool prefetch; /* the weights are unlikely to be in a near cache */
	struct xnnd_finish finish;
	/* If not NULL, for each row a bit for each tap that is padding, and so reads @zeros. Not for blend or mend. */
	const uint64_t *outside;
	const float *zeros;
};

struct xnnd_gemm_kernels {
	size_t lanes, tile_rows; /* tile_rows: a multiple of it wastes nothing */
	/* The channels of the next panel, when @left are left. Each but the last is as wide as the first. */
	size_t (*panel_width)(size_t left);
	void (*multiply)(const struct xnnd_gemm *gemm);
	/* For very few channels: vectors run along the depth, and the weights are plain, [channel][tap][depth]. */
	void (*dot)(const struct xnnd_gemm *gemm);
	/* For very few rows: the weights are plain too, but [tap][depth][channel]. */
	void (*blend)(const struct xnnd_gemm *gemm);
	/*
	 * After one of those, for channels that stand for neighbouring pixels, and so have windows of their own. A
	 * weight of -0 marks a gap: an input outside that channel's window. An infinity or a NaN there has turned the
	 * sum into NaN, and this computes it again without. Each gap of any channel must be one of the first or the
	 * last.
	 */
	void (*mend)(const struct xnnd_gemm *gemm, enum xnnd_gemm_form form);
};

XNND_DECLARE_KERNELS(gemm);
