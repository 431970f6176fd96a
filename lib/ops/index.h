/*
 * index.h: reading and writing by index, as ONNX defines each, on any type. Indices are int32 or int64, and count
 * from the end if negative. One out of range is a fault in the data.
 */
#pragma once

#include "lib/graph/builder.h"

enum xnnd_scatter_mode {
	XNND_SCATTER_SET,
	XNND_SCATTER_ADD,
	XNND_SCATTER_MUL,
	XNND_SCATTER_MAX,
	XNND_SCATTER_MIN
};

struct xnnd_index_params {
	int axis, batch_dims;
	enum xnnd_scatter_mode mode;
	int is_forward; /* a negative index is out of range */
};

struct xnnd_update_params {
	int64_t start[XNND_MAX_RANK];
};

extern const struct xnnd_op xnnd_op_gather, xnnd_op_gather_elements, xnnd_op_gather_nd, xnnd_op_scatter_elements,
	xnnd_op_scatter_nd, xnnd_op_update_slice;

/* @batch_dims as in TensorFlow. */
uint32_t xnnd_build_gather(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis, int batch_dims);
/* The same for formats in which no index counts from the end. */
uint32_t xnnd_build_forward_gather(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis, int batch_dims);
uint32_t xnnd_build_gather_elements(struct xnnd_builder *b, uint32_t x, uint32_t indices, int axis);
uint32_t xnnd_build_gather_nd(struct xnnd_builder *b, uint32_t x, uint32_t indices, int batch_dims);
uint32_t xnnd_build_scatter_elements(struct xnnd_builder *b, uint32_t x, uint32_t indices, uint32_t updates, int axis,
				     enum xnnd_scatter_mode mode);
uint32_t xnnd_build_scatter_nd(struct xnnd_builder *b, uint32_t x, uint32_t indices, uint32_t updates,
			       enum xnnd_scatter_mode mode);
/* @x with the box that begins at @start (one per axis) replaced by @update, which has the same rank. */
uint32_t xnnd_build_update_slice(struct xnnd_builder *b, uint32_t x, uint32_t update, const int64_t *start);
/* The constant start, start + step, ... of @count elements. */
uint32_t xnnd_build_iota(struct xnnd_builder *b, enum xnnd_dtype dtype, int64_t count, double start, double step);
/* A new axis of @depth at @axis of the result: @on where it equals the index, else @off. Both have one element. */
uint32_t xnnd_build_one_hot(struct xnnd_builder *b, uint32_t indices, int64_t depth, int axis, uint32_t off,
			    uint32_t on);
