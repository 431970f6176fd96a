/* walk.h: visiting every position of a shape in several strided tensors at once. */
#pragma once

#include "lib/base/tensor.h"

#define XNND_WALK_OPERANDS 9

/* Where the elements of some shape lie in a tensor, counted in elements. A stride may be 0 or negative. */
struct xnnd_view {
	int64_t offset, strides[XNND_MAX_RANK];
};

/* A dense tensor of @shape, as it broadcasts to one of @rank. Axes of length 1 get stride 0. */
struct xnnd_view xnnd_view_dense(const struct xnnd_shape *shape, int rank);

/* Axes are merged where every operand allows it, and stored innermost first. There are at least two. */
struct xnnd_walk {
	int rank, n_operands;
	size_t n_planes; /* positions of all but the inner two axes */
	int64_t offsets[XNND_WALK_OPERANDS];
	struct xnnd_walk_axis {
		int64_t length, strides[XNND_WALK_OPERANDS];
	} axes[XNND_MAX_RANK];
};

void xnnd_walk_init(struct xnnd_walk *walk, const struct xnnd_shape *shape, const struct xnnd_view *views,
		    int n_operands);

/* Sets each operand's offset to the start of @plane. */
static inline void xnnd_walk_locate(const struct xnnd_walk *walk, size_t plane, int64_t *offsets)
{
	uint32_t rest = (uint32_t)plane;

	for (int i = 0; i < walk->n_operands; i++)
		offsets[i] = walk->offsets[i];
	for (const struct xnnd_walk_axis *axis = &walk->axes[2]; rest; axis++) {
		int64_t position = rest % (uint32_t)axis->length;

		rest /= (uint32_t)axis->length;
		for (int i = 0; i < walk->n_operands; i++)
			offsets[i] += position * axis->strides[i];
	}
}
