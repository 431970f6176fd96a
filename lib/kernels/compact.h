/*
 * compact.h: products with weights that stay in 4, 8 or 16 bits, and are widened only in registers or a panel at a
 * time.
 *
 * A panel has the weights of two vectors of outputs, its columns, as blocks of terms. An integer block is a scale
 * for each column, then its quads, and then a zero point byte for each column if those differ. A block of 16-bit floats
 * is only quads. A quad has four terms of every column:
 *
 * - nibbles: four bytes for each column of the first vector. A byte has that column's weight in its low half, unsigned,
 *   and the weight of its counterpart in the second vector above it.
 * - bytes: four signed bytes for each column.
 * - 16-bit floats: term by term, one for each column.
 */
#pragma once

#include <stdint.h>

#include "lib/base/macros.h"
#include "lib/kernels/gemm.h"

#define XNND_QUAD ((size_t)4)

enum xnnd_compact_kind {
	XNND_COMPACT_NIBBLES,
	XNND_COMPACT_BYTES,
	XNND_COMPACT_F16,
	XNND_COMPACT_BF16,
};

enum xnnd_compact_scales {
	XNND_SCALES_F32,
	XNND_SCALES_BF16,
	XNND_SCALES_F16,
};

/* It is part of nodes' parameters, so it has no padding. */
struct xnnd_compact_layout {
	uint32_t kind; /* enum xnnd_compact_kind */
	uint32_t columns;
	uint32_t terms, block; /* both are whole quads. The last block may be partly used. */
	uint32_t has_zeros;
	int32_t zero;	 /* of all blocks, without has_zeros */
	uint32_t scales; /* enum xnnd_compact_scales */
};

static inline size_t xnnd_compact_quad_bytes(enum xnnd_compact_kind kind, size_t columns)
{
	return columns * (kind == XNND_COMPACT_NIBBLES ? 2 : kind == XNND_COMPACT_BYTES ? 4 : 8);
}

static inline size_t xnnd_compact_scale_bytes(const struct xnnd_compact_layout *layout)
{
	if (layout->kind > XNND_COMPACT_BYTES)
		return 0;
	return layout->columns * (layout->scales == XNND_SCALES_F32 ? sizeof(float) : sizeof(uint16_t));
}

static inline size_t xnnd_compact_block_bytes(const struct xnnd_compact_layout *layout)
{
	size_t quads = layout->block / XNND_QUAD * xnnd_compact_quad_bytes(layout->kind, layout->columns);

	return xnnd_compact_scale_bytes(layout) + quads + (layout->has_zeros ? layout->columns : 0);
}

static inline size_t xnnd_compact_panel_bytes(const struct xnnd_compact_layout *layout)
{
	return XNND_DIV_UP(layout->terms, layout->block) * xnnd_compact_block_bytes(layout);
}

struct xnnd_compact_kernels {
	size_t columns;
	/* One row of floats times a panel. Stores @n columns, or the whole panel's if there are more. */
	void (*multiply_row)(const struct xnnd_compact_layout *layout, const uint8_t *panel, const float *x,
			     const struct xnnd_finish *finish, size_t n);
	/* The same for XNND_STREAMS whole panels, each @n_apart panels after the last. */
	void (*multiply_streams)(const struct xnnd_compact_layout *layout, const uint8_t *panel, const float *x,
				 const struct xnnd_finish *finish, size_t n_apart);
	/* Makes a panel of gemm.h, of @width columns: all, or the first vector of them. */
	void (*widen)(const struct xnnd_compact_layout *layout, const uint8_t *panel, float *to, size_t width);
};

XNND_DECLARE_KERNELS(compact);
