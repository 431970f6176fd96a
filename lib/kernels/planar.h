/* planar.h: weighted sums of rows of samples, with time across the vector. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

/* out[o][t] = clamp(leak(bias[o] + addend[o][t] + the sum over r of weights[r][o] * rows[r][t])) */
struct xnnd_planar_sum {
	size_t n_rows, n_outputs;
	size_t n_steps; /* a multiple of the lanes */
	const float *const *rows;
	const float *weights, *bias;
	const float *addend; /* or NULL */
	float *out;
	float slope;	/* of what is negative: from 0 to 1, and 1 for none */
	float min, max; /* infinite for none */
};

struct xnnd_planar_kernels {
	size_t lanes;
	void (*sum)(const struct xnnd_planar_sum *sum);
	/* Copies @n_rows rows of @n_steps, which lie end to end, to rows that are @stride apart. */
	void (*spread)(float *to, size_t stride, const float *from, size_t n_rows, size_t n_steps);
};

XNND_DECLARE_KERNELS(planar);
