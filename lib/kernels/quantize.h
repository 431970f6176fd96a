/* quantize.h: kernels between floats and 8-bit integers. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "lib/kernels/isa.h"

/* real = (integer - zero) * scale, for integers from min to max. They are signed if min is negative. */
struct xnnd_affine {
	float scale;
	int32_t zero, min, max;
};

/* Over a whole byte. */
static inline struct xnnd_affine xnnd_affine_of(bool is_signed, float scale, int32_t zero)
{
	return (struct xnnd_affine){ scale, zero, is_signed ? INT8_MIN : 0, is_signed ? INT8_MAX : UINT8_MAX };
}

struct xnnd_quantize_kernels {
	/* NaN becomes min. */
	void (*quantize)(uint8_t *to, const float *from, size_t n, const struct xnnd_affine *affine);
	void (*dequantize)(float *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine);
	/* The least and the greatest of the elements and 0. It passes over NaN. */
	void (*range)(const float *from, size_t n, float range[2]);
};

XNND_DECLARE_KERNELS(quantize);
