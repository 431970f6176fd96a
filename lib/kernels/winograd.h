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

/* Sums of squares over a tile's input, by which a value that dwarfs its neighbours is noticed. */
struct xnnd_winograd_energy {
	float shared; /* no more than any one of the tile's outputs has in its window */
	float total;
};

/* A tile's outputs as plain sums of products, which need its input and not the transform of that. */
struct xnnd_winograd_direct {
	const float *image;
	ptrdiff_t height, width, n_inputs;	   /* of the image; n_inputs are its channels */
	ptrdiff_t top, left;			   /* where the first output's window starts, perhaps in the padding */
	ptrdiff_t n_rows, n_columns, row_dilation; /* of the kernel */
	ptrdiff_t n_pieces;
	const float *weights; /* transformed, and in the panels of gemm.h for each point */
	size_t (*panel_width)(size_t left);
	float recover[XNND_WINOGRAD_MAX_POINTS][XNND_WINOGRAD_MAX_POINTS]; /* a piece's own weights: [tap][point] */
};

struct xnnd_winograd_kernels {
	/* Pixels outside the row are 0. @energies has an entry for each tile of each phase. */
	void (*spread)(const struct xnnd_winograd *w, float *points, struct xnnd_winograd_energy *energies,
		       const float *row);
	void (*collect)(const struct xnnd_winograd *w, const struct xnnd_finish *row, const float *points);
	/* These two take the @w of collect. The least energy in a window of the outputs from column @first on. */
	float (*weakest)(const struct xnnd_winograd *w, const struct xnnd_winograd_direct *tile, ptrdiff_t first);
	/* Computes those outputs again, each from its own window alone. */
	void (*redo)(const struct xnnd_winograd *w, const struct xnnd_winograd_direct *tile,
		     const struct xnnd_finish *row, ptrdiff_t first);
};

XNND_DECLARE_KERNELS(winograd);
