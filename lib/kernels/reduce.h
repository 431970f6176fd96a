/* reduce.h: float kernels that turn each line of a tensor into one element. Lines are not empty, and NaN wins. */
#pragma once

#include <stdint.h>

#include "lib/kernels/isa.h"
#include "lib/kernels/lines.h"

typedef void xnnd_reduce_lines_fn(float *to, const float *from, const struct xnnd_lines *lines);

struct xnnd_reduce_kernels {
	xnnd_reduce_lines_fn *sum, *mean, *max, *min;
	/* The position of the first largest element, or the @smallest, or the @last of them. */
	void (*arg_best)(int64_t *to, const float *from, const struct xnnd_lines *lines, bool smallest, bool last);
};

XNND_DECLARE_KERNELS(reduce);
