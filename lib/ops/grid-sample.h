/* grid-sample.h: sampling an image at computed positions, as a weighted sum of gathers. */
#pragma once

#include "lib/ops/resize.h"

enum xnnd_grid_padding {
	XNND_OUTSIDE_ZEROS,
	XNND_OUTSIDE_BORDER,
	XNND_OUTSIDE_REFLECTION
};

struct xnnd_grid_options {
	enum xnnd_resize_mode mode;
	enum xnnd_grid_padding padding;
	bool align_corners;
};

/* @x is channels first, with one to three spatial axes. @grid ends in coordinates from -1 to 1, the last axis first. */
uint32_t xnnd_build_grid_sample(struct xnnd_builder *b, uint32_t x, uint32_t grid,
				const struct xnnd_grid_options *options);
