/* resample.h: the float kernel that makes each element of a line a weighted sum of a few others. */
#pragma once

#include <stdint.h>

#include "lib/kernels/isa.h"
#include "lib/kernels/lines.h"

struct xnnd_resampling {
	const int32_t *positions; /* [size, taps], all within the line */
	const float *weights;
	size_t size, taps;
};

struct xnnd_resample_kernels {
	void (*resample)(float *to, const float *from, const struct xnnd_lines *lines,
			 const struct xnnd_resampling *resampling);
};

XNND_DECLARE_KERNELS(resample);
