/* qconv.h: convolution with 8-bit weights. A linear layer is a convolution of one tap. Only passes build these. */
#pragma once

#include "lib/kernels/quantize.h"
#include "lib/ops/conv.h"

/* Products of two bytes less their zero points cannot overflow a 32-bit sum of this many. */
#define XNND_QCONV_MAX_TERMS 32768

struct xnnd_qconv_params {
	struct xnnd_conv_params conv; /* first, so that the float operator can read it; its clamp is for float output */
	/* A type of float32 has no further meaning: such an input is quantised as it comes, and such an output is not.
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

/* For tune: the node as one of our kernels over packed weights, or XNND_NO_VALUE if that kernel cannot run it. */
uint32_t xnnd_qconv_build_gemm(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in);
uint32_t xnnd_qconv_build_winograd(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in);
uint32_t xnnd_qconv_build_depthwise(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in);

/* What those nodes, and the ones that pack for them, know of the original. */
struct xnnd_qconv_packed {
	struct xnnd_qconv_params params;
	int64_t outputs, depth;	       /* the first and the last dimension of the weights */
	int64_t lanes;		       /* the columns or channels in each piece of packed weights */
	int64_t run, form, max_extras; /* see qconv-panels.h */
};

struct xnnd_qconv_packed xnnd_qconv_packed_from(const struct xnnd_call *call, size_t lanes);
/* A constant from @pack, which reads the four constants among @in. */
uint32_t xnnd_qconv_build_pack(struct xnnd_builder *b, const struct xnnd_op *pack,
			       const struct xnnd_qconv_packed *packed, const uint32_t *in);
/* The infer hooks of that node and of the one that reads (x, packed weights), given the size of the packed weights. */
int xnnd_qconv_infer_pack(size_t bytes, struct xnnd_tensor *out);
int xnnd_qconv_infer_packed(const struct xnnd_call *call, size_t bytes, struct xnnd_tensor *out,
			    struct xnnd_error *err);
uint64_t xnnd_qconv_count_packed(const struct xnnd_call *call);

/* Output channel @index, for a packing kernel. A sum of products becomes sum * scale + bias, in the output's terms. */
struct xnnd_qconv_channel {
	const uint8_t *weights;
	uint8_t flip, offset; /* a weight is (byte ^ flip) - offset */
	double scale, bias;
};

struct xnnd_qconv_channel xnnd_qconv_channel_at(const struct xnnd_call *call, size_t index);
