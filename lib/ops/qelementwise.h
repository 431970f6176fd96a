/* qelementwise.h: operators from 8-bit integers to 8-bit integers that have no weights. Only passes build these. */
#pragma once

#include "lib/kernels/quantize.h"
#include "lib/ops/elementwise.h"

struct xnnd_table_params {
	enum xnnd_dtype dtype; /* of the result */
	uint8_t entries[256];  /* by the input's byte */
};

/* XNND_ADD, XNND_SUB or XNND_MUL, with broadcasting. */
struct xnnd_qbinary_params {
	enum xnnd_binary_fn fn;
	struct xnnd_affine in[2], out;
};

/* The mean along the middle one of three axes, which has at most XNND_QMEAN_MAX_TERMS elements. */
#define XNND_QMEAN_MAX_TERMS (1 << 22)
struct xnnd_qmean_params {
	struct xnnd_affine in, out;
};

extern const struct xnnd_op xnnd_op_table, xnnd_op_qbinary, xnnd_op_qmean;

/* True for an 8-bit type that holds the zero point and the range, with a scale that is positive and not extreme. */
bool xnnd_affine_is_valid(const struct xnnd_affine *affine);
/* The same real numbers in the 8-bit type @dtype: the integers move by 128 if that is the other one. */
struct xnnd_affine xnnd_affine_retype(const struct xnnd_affine *affine, enum xnnd_dtype dtype);
uint32_t xnnd_build_retype(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype);
uint32_t xnnd_build_quantize_affine(struct xnnd_builder *b, uint32_t x, const struct xnnd_affine *affine);
