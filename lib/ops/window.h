/* window.h: how a kernel slides over the spatial axes, for convolution and pooling. */
#pragma once

#include "lib/graph/builder.h"

#define XNND_MAX_SPATIAL 3

/* An entry for each spatial axis; the rest are ignored. */
struct xnnd_window {
	int64_t size[XNND_MAX_SPATIAL]; /* convolutions take it from their weights */
	int64_t stride[XNND_MAX_SPATIAL], dilation[XNND_MAX_SPATIAL];
	int64_t before[XNND_MAX_SPATIAL], after[XNND_MAX_SPATIAL]; /* padding */
};

/* Size, stride and dilation 1, and no padding. */
struct xnnd_window xnnd_window_unit(void);
/* True if the first @n_axes have sizes, strides and dilations from 1, and padding from 0, up to XNND_MAX_ELEMENTS. */
bool xnnd_window_is_valid(const struct xnnd_window *window, int n_axes);
/* For a valid window: the input that one position covers, and the positions that fit @length (0 if none do). */
int64_t xnnd_window_extent(const struct xnnd_window *window, int axis);
int64_t xnnd_window_positions(const struct xnnd_window *window, int axis, int64_t length);
/*
 * Pads @axis so that there are ceil(@length / stride) positions; an odd element goes after, or with @lower before.
 * Does nothing if the axis's numbers are not valid.
 */
void xnnd_window_pad_same(struct xnnd_window *window, int axis, int64_t length, bool lower);
