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

#define XNND_PLANAR_MIN_STEPS 64

/* out[o][t] = clamp(bias[o] + the sum over r of weights[o][r] * rows[r][t]), for rows that are far apart. */
struct xnnd_planar_mix {
	size_t n_rows, n_outputs;
	size_t n_steps; /* at least XNND_PLANAR_MIN_STEPS */
	size_t row_stride, out_stride;
	const float *rows, *weights;
	const float *bias; /* or NULL */
	float *out;
	float *panels; /* room for the rows, each rounded up to a multiple of XNND_PLANAR_MIN_STEPS */
	float min, max;
};

struct xnnd_planar_kernels {
	size_t lanes;
	void (*sum)(const struct xnnd_planar_sum *sum);
	/* Copies @n_rows rows of @n_steps, which lie end to end, to rows that are @stride apart. */
	void (*spread)(float *to, size_t stride, const float *from, size_t n_rows, size_t n_steps);
	void (*mix)(const struct xnnd_planar_mix *mix);
};

XNND_DECLARE_KERNELS(planar);
