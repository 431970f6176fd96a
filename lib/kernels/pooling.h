/* pooling.h: kernels that combine the pixels under a window, channels last. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

/* Neighbouring output pixels whose windows each cover rows by columns input pixels, at least one. */
struct xnnd_pool_run {
	size_t n_pixels, channels, rows, columns;
	size_t pixel_step, row_step, column_step; /* in elements of the input */
	double divisor;				  /* of an average */
};

typedef void xnnd_pool_run_fn(void *to, const void *from, const struct xnnd_pool_run *run);

struct xnnd_pooling_kernels {
	xnnd_pool_run_fn *max, *average;	     /* on floats; NaN wins */
	xnnd_pool_run_fn *max_signed, *max_unsigned; /* on bytes */
};

XNND_DECLARE_KERNELS(pooling);
