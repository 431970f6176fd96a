/* reduce.h: reductions, scans and sorting, on any type. */
#pragma once

#include "lib/graph/builder.h"

/* On bool, the maximum is "any" and the minimum is "all". Over nothing, each gives its identity. */
enum xnnd_reduce_fn {
	XNND_REDUCE_SUM,
	XNND_REDUCE_MEAN,
	XNND_REDUCE_PRODUCT,
	XNND_REDUCE_MAX,
	XNND_REDUCE_MIN
};

struct xnnd_reduce_params {
	enum xnnd_reduce_fn fn;
	uint32_t axes; /* bit i for axis i */
};

struct xnnd_arg_params {
	int axis, smallest, last;
};

/* Their nodes keep reduced axes, with length 1. */
extern const struct xnnd_op xnnd_op_reduce, xnnd_op_arg_best;

uint32_t xnnd_build_reduce(struct xnnd_builder *b, enum xnnd_reduce_fn fn, uint32_t x, uint32_t axes, bool keep_dims);
/* The int64 position of the largest, or smallest, element: the first of equals, or the last. */
uint32_t xnnd_build_arg_best(struct xnnd_builder *b, uint32_t x, const struct xnnd_arg_params *params, bool keep_dims);
/* @out receives sorted values and their int64 positions. Equals keep their order. */
void xnnd_build_top_k(struct xnnd_builder *b, uint32_t x, int axis, int64_t k, bool largest, uint32_t out[2]);
/* A running sum or product. */
uint32_t xnnd_build_scan(struct xnnd_builder *b, enum xnnd_reduce_fn fn, uint32_t x, int axis, bool exclusive,
			 bool reverse);
