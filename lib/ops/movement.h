/* movement.h: operators that only rearrange elements, of any type. Axes are never negative: see xnnd_build_axis(). */
#pragma once

#include "lib/graph/builder.h"

/* Of reshape and broadcast. */
struct xnnd_shape_params {
	int64_t rank, dims[XNND_MAX_RANK];
};

struct xnnd_transpose_params {
	int perm[XNND_MAX_RANK]; /* output axis i is input axis perm[i] */
};

/* Along each axis: count elements, from start, step apart. A step may be negative. */
struct xnnd_slice_params {
	int64_t start[XNND_MAX_RANK], step[XNND_MAX_RANK], count[XNND_MAX_RANK];
};

struct xnnd_concat_params {
	int axis;
};

extern const struct xnnd_op xnnd_op_reshape, xnnd_op_transpose, xnnd_op_slice, xnnd_op_broadcast, xnnd_op_concat;

/* One dimension may be XNND_DIM_OPEN, and is then worked out. */
uint32_t xnnd_build_reshape(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *shape);
/* Inserts, or removes, one axis of length 1. */
uint32_t xnnd_build_unsqueeze(struct xnnd_builder *b, uint32_t x, int axis);
uint32_t xnnd_build_squeeze(struct xnnd_builder *b, uint32_t x, int axis);
/* @perm has an entry for each axis of @x. */
uint32_t xnnd_build_transpose(struct xnnd_builder *b, uint32_t x, const int *perm);
/* Moves axis @from to position @to. Channels-first to channels-last is (1, rank - 1). */
uint32_t xnnd_build_move_axis(struct xnnd_builder *b, uint32_t x, int from, int to);
uint32_t xnnd_build_slice(struct xnnd_builder *b, uint32_t x, const struct xnnd_slice_params *params);
/* @count elements from @start along one axis. */
uint32_t xnnd_build_narrow(struct xnnd_builder *b, uint32_t x, int axis, int64_t start, int64_t count);
/* x[start:stop:step] along one axis as in Python: negative positions count from the end, and both are clamped. */
uint32_t xnnd_build_range_of(struct xnnd_builder *b, uint32_t x, int axis, int64_t start, int64_t stop, int64_t step);
/* @x must broadcast to exactly @shape. */
uint32_t xnnd_build_broadcast(struct xnnd_builder *b, uint32_t x, const struct xnnd_shape *shape);
/* A constant with @value everywhere. */
uint32_t xnnd_build_full(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, double value);
uint32_t xnnd_build_concat(struct xnnd_builder *b, const uint32_t *parts, uint32_t n_parts, int axis);

struct xnnd_shape_params xnnd_params_of_shape(const struct xnnd_shape *shape);
struct xnnd_shape xnnd_shape_of_params(const struct xnnd_shape_params *params);
/* The slice that takes all of @shape. */
struct xnnd_slice_params xnnd_slice_whole(const struct xnnd_shape *shape);
/* False if it only moves axes of length 1. */
bool xnnd_transpose_moves(const struct xnnd_transpose_params *params, const struct xnnd_shape *input);
/* The axis of @new that is exactly @axis of @old, which is longer than 1, after a reshape; or -1. */
int xnnd_shape_match_axis(const struct xnnd_shape *old, int axis, const struct xnnd_shape *new);
