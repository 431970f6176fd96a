/* pooling.h: maximum and average pooling. */
#pragma once

#include "lib/ops/window.h"

enum xnnd_pool_fn {
	XNND_POOL_MAX,		  /* any number type */
	XNND_POOL_AVERAGE,	  /* floats; padding does not count */
	XNND_POOL_AVERAGE_PADDED, /* padding counts, but not what ceil_mode adds to it */
};

struct xnnd_pool_options {
	enum xnnd_pool_fn fn;
	struct xnnd_window window;
	bool channels_first;
	bool ceil_mode; /* a last, partial window counts if it starts in the input or in the padding before it */
};

/* One to three spatial axes. */
uint32_t xnnd_build_pool(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options);
/* For channels-first maximum pooling: the int64 row-major position of each maximum within its own plane. */
uint32_t xnnd_build_pool_positions(struct xnnd_builder *b, uint32_t x, const struct xnnd_pool_options *options);
/* PyTorch's adaptive pooling of a channels-first @x to @sizes, one for each spatial axis. */
uint32_t xnnd_build_adaptive_pool(struct xnnd_builder *b, enum xnnd_pool_fn fn, uint32_t x, const int64_t *sizes);

/* The node has two spatial axes, channels last, and ceil_mode is part of its padding. */
struct xnnd_pool_params {
	struct xnnd_window window;
	int64_t fn;	      /* enum xnnd_pool_fn */
	int64_t uncounted[2]; /* of the padding after each axis, what ceil_mode added */
};

extern const struct xnnd_op xnnd_op_pool;
