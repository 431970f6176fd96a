/* qconv.h: the quantised convolution on our kernels, over packed weights. */
#pragma once

#include "lib/ops/qconv.h"

/* The node as one of our kernels over packed weights, or XNND_NO_VALUE if that kernel cannot run it. */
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
