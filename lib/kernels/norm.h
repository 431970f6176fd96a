/* norm.h: float kernels that normalise each line of a tensor. They work in place too. */
#pragma once

#include "lib/kernels/isa.h"
#include "lib/kernels/lines.h"

struct xnnd_row_norm {
	const float *scale, *bias; /* a row each, or NULL */
	float epsilon;
	bool rms;
};

struct xnnd_norm_kernels {
	void (*softmax)(float *to, const float *from, const struct xnnd_lines *lines, bool log);
	/* The lines are rows: inner is 1. */
	void (*layer_norm)(float *to, const float *from, const struct xnnd_lines *lines,
			   const struct xnnd_row_norm *norm);
};

XNND_DECLARE_KERNELS(norm);
