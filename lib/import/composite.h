/* composite.h: operators that several formats have, built from core ones. Axes are never negative. */
#pragma once

#include "lib/ops/elementwise.h"
#include "lib/ops/pooling.h"

/* For an imported node whose output is its input, under another id. */
extern const struct xnnd_op xnnd_op_alias;

/* Arrangement, of any type. */

/* Element @index along @axis, without that axis. An absent @x stays absent. */
uint32_t xnnd_build_pick(struct xnnd_builder *b, uint32_t x, int axis, int64_t index);
/* Joins @parts along a new axis. */
uint32_t xnnd_build_stack(struct xnnd_builder *b, const uint32_t *parts, uint32_t n_parts, int axis);
/* Cuts @axis into @n parts, whose @lengths must add up to it. */
void xnnd_build_split(struct xnnd_builder *b, uint32_t x, int axis, const int64_t *lengths, uint32_t n, uint32_t *out);
/* Removes the axes in the mask. With @strict, they must be 1 long; otherwise the longer ones stay. */
uint32_t xnnd_build_squeeze_axes(struct xnnd_builder *b, uint32_t x, uint32_t axes, bool strict);
uint32_t xnnd_build_swap_last_axes(struct xnnd_builder *b, uint32_t x);
/* Reverses the axes in the mask. */
uint32_t xnnd_build_flip(struct xnnd_builder *b, uint32_t x, uint32_t axes);
/* @repeats has an entry for each axis. */
uint32_t xnnd_build_tile(struct xnnd_builder *b, uint32_t x, const int64_t *repeats);
/* Reverses the first lengths[i] elements along @axis, for each position i of @batch_axis. */
uint32_t xnnd_build_reverse_sequence(struct xnnd_builder *b, uint32_t x, uint32_t lengths, int axis, int batch_axis);
/* Gives @axis the length @size: element i comes from (i + @offset) * @step, in float32, rounded or else floored. */
uint32_t xnnd_build_nearest(struct xnnd_builder *b, uint32_t x, int axis, int64_t size, float offset, float step,
			    bool rounds);

/* Positions, as int64. */

/* The elements of @x along @axis of a tensor of @rank, whose other lengths are 1. */
uint32_t xnnd_build_along(struct xnnd_builder *b, uint32_t x, int axis, int rank);
/* 0, 1, ... laid out in that way. */
uint32_t xnnd_build_positions(struct xnnd_builder *b, int64_t count, int axis, int rank);
/* A matrix of column less row. */
uint32_t xnnd_build_diagonals(struct xnnd_builder *b, int64_t rows, int64_t columns);
/* Zeroes what lies below, or else above, diagonal @k of the last two axes. */
uint32_t xnnd_build_triangle(struct xnnd_builder *b, uint32_t x, uint32_t k, bool upper);

/* For formats in which no index counts from the end: a negative one becomes one that is out of range. */
uint32_t xnnd_build_forward_indices(struct xnnd_builder *b, uint32_t indices);

/* Arithmetic. */

/* These two give @x itself if there is nothing to do. */
uint32_t xnnd_build_times(struct xnnd_builder *b, uint32_t x, double factor);
uint32_t xnnd_build_plus(struct xnnd_builder *b, uint32_t x, uint32_t optional);
/* Of floats or integers. A bound may be infinite. */
uint32_t xnnd_build_clamp(struct xnnd_builder *b, uint32_t x, float min, float max);
/* As int32: how many of the vector @bounds are below each element, or with @or_equal, not above it. */
uint32_t xnnd_build_bucketize(struct xnnd_builder *b, uint32_t x, uint32_t bounds, bool or_equal);
/* alpha * x y + beta * @bias, for matrices. @y_transposed says that @y is stored by columns. @bias is optional. */
uint32_t xnnd_build_affine(struct xnnd_builder *b, uint32_t x, uint32_t y, bool y_transposed, uint32_t bias,
			   double alpha, double beta);
/*
 * Zeroes each row of attention's result @y whose query may see no key: nothing in its row of the additive @mask is
 * above @hidden. Softmax alone makes NaN of such a row, and left padding has them.
 */
uint32_t xnnd_build_zero_masked_rows(struct xnnd_builder *b, uint32_t y, uint32_t mask, double hidden);
/* Each window's sum over its whole size, also where it hangs over the padding. @x is channels-first. Ignores fn. */
uint32_t xnnd_build_whole_window_mean(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options);
/* Likewise, @factor times each window's sum. */
uint32_t xnnd_build_sum_pool(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options,
			     double factor);

/* A complex tensor is floats with a last axis of 2: part 0 is real, and part 1 imaginary. */
uint32_t xnnd_build_complex(struct xnnd_builder *b, uint32_t real, uint32_t imaginary);
uint32_t xnnd_build_complex_part(struct xnnd_builder *b, uint32_t x, int part);
uint32_t xnnd_build_magnitude(struct xnnd_builder *b, uint32_t x);
