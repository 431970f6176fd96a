/* map.h: elementwise kernels on flat arrays of floats. The result may be one of the operands. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

/* Each reads the operands and numbers that it needs. */
typedef void xnnd_map_fn(float *out, const float *a, const float *b, const float *c, size_t n, float alpha, float beta);

/* clang-format off */
#define XNND_MAP_KERNELS(X) \
	X(abs) X(add) X(atan) X(atan2) X(ceil) X(clamp) X(cos) X(div) X(elu) X(erf) X(exp) X(expm1) X(floor) \
	X(gelu) X(gelu_tanh) X(hard_sigmoid) X(hard_swish) X(leaky_relu) X(log) X(log10) X(log1p) X(log2) \
	X(maximum) X(minimum) X(mul) X(mul_add) X(neg) X(pow) X(prelu) X(reciprocal) X(round) X(rsqrt) \
	X(sigmoid) X(sign) X(silu) X(sin) X(softplus) X(sqrt) X(square) X(squared_difference) X(sub) X(tanh) X(trunc)
/* clang-format on */

enum xnnd_map {
	XNND_MAP_NONE,
#define X(name) XNND_MAP_##name,
	XNND_MAP_KERNELS(X)
#undef X
	XNND_N_MAPS
};

struct xnnd_map_kernels {
	xnnd_map_fn *fns[XNND_N_MAPS];
	/* Writes @rows of @columns densely, and perhaps up to a vector beyond. @column_step is 0 or 1. */
	void (*expand)(float *out, const float *from, size_t rows, size_t columns, ptrdiff_t row_step,
		       ptrdiff_t column_step);
};

XNND_DECLARE_KERNELS(map);
