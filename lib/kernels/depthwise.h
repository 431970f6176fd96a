/* depthwise.h: float convolution of each channel by itself, channels last. */
#pragma once

#include "lib/kernels/finish.h"
#include "lib/kernels/isa.h"

/* Pairs are down, then across. */
struct xnnd_depthwise {
	const float *x;	      /* one image */
	const float *weights; /* [size[0]][size[1]][n_channels] */
	ptrdiff_t n_channels, in[2], out_width, size[2], stride[2], dilation[2], before[2];
	struct xnnd_finish finish;
};

struct xnnd_depthwise_kernels {
	/* Computes the output rows from @first up to @end. */
	void (*convolve)(const struct xnnd_depthwise *job, ptrdiff_t first, ptrdiff_t end);
};

XNND_DECLARE_KERNELS(depthwise);
