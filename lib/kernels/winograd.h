/*
 * winograd.h: Winograd's convolution of an image, channels last, on a block of tiles at a time.
 *
 * Along an axis, m outputs of r taps are the product of two polynomials, which m + r - 1 points determine. So the
 * input and the weights are evaluated at those points, multiplied point by point, and the results interpolated. Each
 * axis has a form F(m, r) of its own, and F(1, 1) leaves an axis alone. A longer kernel, or one with a stride, is cut
 * into pieces of r taps or one fewer, which add up as further input channels do.
 *
 * The weights are never stored transformed. That would make them several times as large, and memory delivers them
 * more slowly than they are transformed in the cache.
 */
#pragma once

#include <stdint.h>

#include "lib/kernels/finish.h"
#include "lib/kernels/isa.h"

/* The outputs and the taps of each form, and how many times it magnifies rounding errors at its worst output. */
#define XNND_WINOGRAD_FORMS(X) \
	X(1, 1, 1.0f) \
	X(4, 2, 2.1f) \
	X(5, 2, 3.4f) \
	X(2, 3, 1.3f) \
	X(3, 3, 1.8f) \
	X(4, 3, 2.9f) \
	X(5, 3, 4.3f) \
	X(6, 3, 6.8f) \
	X(3, 4, 2.6f) \
	X(4, 4, 3.8f) \
	X(5, 4, 6.0f) \
	X(2, 5, 2.4f) \
	X(3, 5, 3.5f) \
	X(4, 5, 5.5f)
#define XNND_WINOGRAD_MAX_POINTS 8
#define XNND_WINOGRAD_MAX_TAPS 5
#define XNND_WINOGRAD_DEPTH \
	32 /* the most of a chunk, whose transformed weights for a row of points fit the first cache */
#define XNND_WINOGRAD_VECTORS 2 /* of output channels in a panel */

/*
 * Each output has its whole tile's input in it, and what lies outside its window cancels only as well as floats round:
 * a value there adds up to 2e-7 of itself. So an output is computed as a plain sum if the tile has this many times the
 * energy of its window, which keeps that error below 1e-5 of the window's own values.
 */
#define XNND_MAX_ENERGY_RATIO 2048.0f

struct xnnd_winograd_axis {
	ptrdiff_t in_length, out_length, size, stride, dilation, before;
	ptrdiff_t form, n_outputs, n_taps, n_points; /* the first is an index into XNND_WINOGRAD_FORMS */
	/*
	 * Tile t has the outputs (t / spacing * n_outputs + i) * spacing + t % spacing. Its inputs are step pixels
	 * apart, and so are the taps of a piece.
	 */
	ptrdiff_t n_tiles, spacing, step;
};

/* Some input channels of one piece of the kernel. */
struct xnnd_winograd_segment {
	ptrdiff_t first_tap[2], n_taps[2];
	ptrdiff_t channel, n_channels;
	ptrdiff_t chunk, slot; /* where its points go. Whole vectors from that slot on stay inside the depth. */
};

/* Segments that are multiplied together. */
struct xnnd_winograd_chunk {
	ptrdiff_t n_segments, depth;
	ptrdiff_t n_points[2]; /* the last point of an axis is left out if no segment has the last tap */
};

struct xnnd_winograd {
	struct xnnd_winograd_axis axes[2];
	ptrdiff_t n_inputs, n_outputs; /* channels of a group */
	ptrdiff_t in_step, out_step;   /* from pixel to pixel: the channels of all groups */
	/* The first segment has the kernel's first tap, and all taps of the forms. */
	const struct xnnd_winograd_segment *segments;
	const struct xnnd_winograd_chunk *chunks;
	ptrdiff_t n_segments, n_chunks;
	ptrdiff_t depth;		    /* that a chunk has room for: XNND_WINOGRAD_DEPTH, or half of it */
	ptrdiff_t point_step, product_step; /* in floats, from one point of a block to the next */
	/* In floats, how far ahead the input and the output are fetched; 0 if they are likely to be in a near cache. */
	ptrdiff_t in_ahead, out_ahead;
	const float *zeros; /* a pixel of padding */
};

struct xnnd_winograd_tile {
	ptrdiff_t image, first[2], count[2]; /* of its outputs */
	uint64_t spoilt;		     /* a bit for each output that must be a plain sum, in rows of 8 */
};

struct xnnd_winograd_block {
	const float *x; /* from the group's first channel */
	struct xnnd_winograd_tile *tiles;
	ptrdiff_t n_tiles;
	float *points;	 /* [chunk][point][tile][depth] */
	float *products; /* [point][tile][a panel's channels] */
};

struct xnnd_winograd_input_kernels {
	/* Fills in the block's tiles, which are those from number @first on, and their points. */
	void (*spread)(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, ptrdiff_t first);
};

struct xnnd_winograd_kernels {
	size_t lanes, tile_rows; /* tile_rows: the tiles that are multiplied at once */
	/*
	 * After spread, computes the block's outputs for the panel that starts at @channel. The group's @weights are
	 * [panel][input channel][tap down][tap across][channel].
	 */
	void (*convolve)(const struct xnnd_winograd *w, const struct xnnd_winograd_block *block, const float *weights,
			 const struct xnnd_finish *finish, ptrdiff_t channel);
};

XNND_DECLARE_KERNELS(winograd_input);
XNND_DECLARE_KERNELS(winograd);
