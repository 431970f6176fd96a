/* qconv.h: convolution with 8-bit weights. A linear layer is a convolution of one tap. Files never name these. */
#pragma once

#include "lib/kernels/quantize.h"
#include "lib/ops/conv.h"

/* Products of two bytes less their zero points cannot overflow a 32-bit sum of this many. */
#define XNND_QCONV_MAX_TERMS 32768

struct xnnd_qconv_params {
	struct xnnd_conv_params conv; /* first, so that the float operator can read it; its clamp is for float output */
	/*
	 * A type of float32 has no further meaning: such an input is quantised as it comes, and such an output is not.
	 * An output of int32 is the exact sums of a plain convolution of bytes, with neither scales nor bias.
	 */
	struct xnnd_affine in, out;
	int64_t transposed;
};

/* All but the first and the optional ones are constants. */
enum xnnd_qconv_input {
	XNND_QCONV_X,
	XNND_QCONV_WEIGHTS,
	XNND_QCONV_BIAS,    /* [O]: real numbers, or int32 in steps of the input's scale times the weights' */
	XNND_QCONV_SCALES,  /* [O], of the weights */
	XNND_QCONV_ZEROS,   /* [O], of the weights' type */
	XNND_QCONV_X_ZERO,  /* optional: the input's zero point, if it is only known at run time */
	XNND_QCONV_X_SCALE, /* optional with that, for float output: its scale. The parameters then have 1. */
	XNND_QCONV_N_INPUTS
};

extern const struct xnnd_op xnnd_op_qconv;

static inline bool xnnd_qconv_is_pointwise(const struct xnnd_qconv_params *params)
{
	const struct xnnd_window *w = &params->conv.window;

	return w->size[0] * w->size[1] == 1 && w->stride[0] * w->stride[1] == 1 &&
	       !(w->before[0] | w->before[1] | w->after[0] | w->after[1]);
}

/* The float operator that the node stands for. */
const struct xnnd_op *xnnd_qconv_float_op(const struct xnnd_qconv_params *p);
/* The type that XNNPACK needs these weights in: int8 about 0, or uint8 with one scale. Else XNND_DTYPE_NONE. */
enum xnnd_dtype xnnd_qconv_xnnpack_type(enum xnnd_dtype dtype, const float *scales, const uint8_t *zeros, size_t n);
