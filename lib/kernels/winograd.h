/* winograd.h: the transforms of Winograd's convolution along one row of pixels, channels last. */
#pragma once

#include "lib/kernels/finish.h"
#include "lib/kernels/isa.h"

#define XNND_WINOGRAD_PIXELS 4 /* that a tile makes */
#define XNND_WINOGRAD_MIN_POINTS 6
#define XNND_WINOGRAD_MAX_POINTS 8

/*
 * Tile t of phase p has the pixels (t * XNND_WINOGRAD_PIXELS + i) * dilation + p - before. Its transform has a
 * vector of channels for each point, at point * point_step + (t * dilation + p) * n_channels.
 */
struct xnnd_winograd {
	ptrdiff_t n_points, n_tiles, dilation, before, width, n_channels, point_step;
	float matrix[XNND_WINOGRAD_MAX_POINTS][XNND_WINOGRAD_MAX_POINTS]; /* [to][from] */
};

struct xnnd_winograd_kernels {
	/* Pixels outside the row are 0. */
	void (*spread)(const struct xnnd_winograd *w, float *points, const float *row);
	void (*collect)(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points);
};

XNND_DECLARE_KERNELS(winograd);
