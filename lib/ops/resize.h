/* resize.h: interpolation along any axes, with the modes of ONNX's Resize. */
#pragma once

#include "lib/graph/builder.h"

enum xnnd_resize_mode {
	XNND_RESIZE_NEAREST,
	XNND_RESIZE_LINEAR,
	XNND_RESIZE_CUBIC
};

enum xnnd_resize_grid {
	XNND_GRID_HALF_PIXEL,
	XNND_GRID_HALF_PIXEL_SYMMETRIC,
	XNND_GRID_PYTORCH_HALF_PIXEL,
	XNND_GRID_ALIGN_CORNERS,
	XNND_GRID_ASYMMETRIC,
	XNND_GRID_TF_HALF_PIXEL_FOR_NN, /* (i + 0.5) / scale */
};

enum xnnd_resize_rounding {
	XNND_PREFER_FLOOR,
	XNND_PREFER_CEIL,
	XNND_ALWAYS_FLOOR,
	XNND_ALWAYS_CEIL
};

struct xnnd_resize_options {
	enum xnnd_resize_mode mode; /* nearest takes any type; the others floats */
	enum xnnd_resize_grid grid;
	enum xnnd_resize_rounding rounding;
	int64_t sizes[XNND_MAX_RANK]; /* of the result, for every axis */
	double scales[XNND_MAX_RANK]; /* 0 for the ratio of the sizes */
	float cubic_a;
	bool exclude_outside, antialias;
};

uint32_t xnnd_build_resize(struct xnnd_builder *b, uint32_t x, const struct xnnd_resize_options *options);

/* The node resamples one axis, and knows nothing of the others, so a pass may move that axis. */
struct xnnd_resample_params {
	int axis;
};

/* (x, int32 positions [size, taps], float weights [size, taps]). Nearest resizing is a gather. */
extern const struct xnnd_op xnnd_op_resample;

/* A table of positions and weights, to be filled. It lives as long as the graph. */
struct xnnd_taps {
	struct xnnd_shape shape;
	int32_t *positions;
	double *weights;
};

/* After false, the builder has failed. */
bool xnnd_taps_init(struct xnnd_builder *b, struct xnnd_taps *table, int64_t size, int64_t taps);
uint32_t xnnd_build_resample(struct xnnd_builder *b, uint32_t x, int axis, const struct xnnd_taps *table);
