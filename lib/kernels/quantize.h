/* quantize.h: kernels between floats and 8-bit integers, and on single 8-bit elements. */
#pragma once

#include "lib/base/tensor.h"
#include "lib/kernels/isa.h"

/* real = (integer - zero) * scale, for integers from min to max */
struct xnnd_affine {
	enum xnnd_dtype dtype;
	float scale;
	int32_t zero, min, max;
};

static inline bool xnnd_is_byte(enum xnnd_dtype dtype)
{
	return dtype == XNND_I8 || dtype == XNND_U8;
}

/* Over the whole of an 8-bit type. */
static inline struct xnnd_affine xnnd_affine_of(enum xnnd_dtype dtype, float scale, int32_t zero)
{
	int32_t min = dtype == XNND_I8 ? INT8_MIN : 0;

	return (struct xnnd_affine){ dtype, scale, zero, min, min + UINT8_MAX };
}

/* Added to an integer, or xored with its byte, this counts it from the least of its type. */
static inline int32_t xnnd_affine_flip(const struct xnnd_affine *affine)
{
	return affine->dtype == XNND_I8 ? 128 : 0;
}

/* The zero point, counted in that way. */
static inline int32_t xnnd_affine_offset(const struct xnnd_affine *affine)
{
	return affine->zero + xnnd_affine_flip(affine);
}

/* A function of bytes, in the forms that the kernels want. */
struct xnnd_byte_table {
	uint8_t entries[256];
	uint8_t changes[256]; /* within each half, an entry xored with the one 16 before */
	bool is_xor;	      /* with entry 0 */
};

/* Two 8-bit operands and their result. A step is 1, or 0 to repeat an element. */
struct xnnd_byte_pair {
	struct xnnd_affine in[2], out;
	size_t steps[2];
};

typedef void xnnd_byte_pair_fn(uint8_t *to, const uint8_t *x, const uint8_t *y, size_t n,
			       const struct xnnd_byte_pair *pair);

struct xnnd_quantize_kernels {
	/* NaN becomes min. */
	void (*quantize)(uint8_t *to, const float *from, size_t n, const struct xnnd_affine *affine);
	void (*dequantize)(float *to, const uint8_t *from, size_t n, const struct xnnd_affine *affine);
	/* The least and the greatest of the elements and 0. It passes over NaN. */
	void (*range)(const float *from, size_t n, float range[2]);
	void (*look_up)(uint8_t *to, const uint8_t *from, size_t n, const struct xnnd_byte_table *table);
	xnnd_byte_pair_fn *add, *multiply;
	/* The mean of each of @n columns, over fewer than 2^23 rows. */
	void (*mean)(uint8_t *to, const uint8_t *from, size_t rows, size_t n, const struct xnnd_affine *in,
		     const struct xnnd_affine *out);
};

XNND_DECLARE_KERNELS(quantize);
