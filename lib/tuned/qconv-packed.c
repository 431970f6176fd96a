/* qconv-packed.c: what the quantised convolutions over packed weights have in common. */
#include "lib/tuned/qconv.h"

enum {
	WEIGHTS,
	BIAS,
	SCALES,
	ZEROS
};

struct xnnd_qconv_packed xnnd_qconv_packed_from(const struct xnnd_call *call, size_t lanes)
{
	const int64_t *dims = call->in[XNND_QCONV_WEIGHTS].shape.dims;

	return (struct xnnd_qconv_packed){ .params = *(const struct xnnd_qconv_params *)call->params,
					   .outputs = dims[0],
					   .depth = dims[3],
					   .lanes = (int64_t)lanes };
}

uint32_t xnnd_qconv_build_pack(struct xnnd_builder *b, const struct xnnd_op *pack,
			       const struct xnnd_qconv_packed *packed, const uint32_t *in)
{
	struct xnnd_qconv_packed shared = *packed;
	struct xnnd_window *window = &shared.params.conv.window;

	/* Padding varies with the input's shape, and must not keep plans from sharing their weights. */
	for (int axis = 0; axis < XNND_MAX_SPATIAL; axis++)
		window->before[axis] = window->after[axis] = 0;

	return xnnd_build_op(b, pack, &shared, in + XNND_QCONV_WEIGHTS, ZEROS + 1);
}

int xnnd_qconv_infer_pack(size_t bytes, struct xnnd_tensor *out)
{
	*out = (struct xnnd_tensor){ XNND_U8, XNND_SHAPE((int64_t)bytes), NULL };
	return 0;
}

int xnnd_qconv_infer_packed(const struct xnnd_call *call, size_t bytes, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_qconv_packed *packed = call->params;
	const struct xnnd_qconv_params *p = &packed->params;
	const struct xnnd_shape *x = &call->in[0].shape;

	if (call->in[0].dtype != p->in.dtype || x->rank != 4 || x->dims[3] != packed->depth * p->conv.groups ||
	    xnnd_tensor_bytes(call->in[1].dtype, &call->in[1].shape) != bytes)
		return xnnd_error_set(err, -EINVAL, "the packed weights do not fit the input");
	out->dtype = p->out.dtype;
	out->shape = XNND_SHAPE(x->dims[0], xnnd_window_positions(&p->conv.window, 0, x->dims[1]),
				xnnd_window_positions(&p->conv.window, 1, x->dims[2]), packed->outputs);
	return 0;
}

uint64_t xnnd_qconv_count_packed(const struct xnnd_call *call)
{
	const struct xnnd_qconv_packed *packed = call->params;
	const int64_t *size = packed->params.conv.window.size;

	return 2 * xnnd_shape_count(&call->out->shape) * (uint64_t)(size[0] * size[1] * packed->depth);
}

struct xnnd_qconv_channel xnnd_qconv_channel_at(const struct xnnd_call *call, size_t index)
{
	const struct xnnd_qconv_params *p = &((const struct xnnd_qconv_packed *)call->params)->params;
	uint8_t flip = call->in[WEIGHTS].dtype == XNND_I8 ? 128 : 0;
	struct xnnd_qconv_channel channel = {
		.weights =
			(const uint8_t *)call->src[WEIGHTS] + index * xnnd_shape_span(&call->in[WEIGHTS].shape, 1, 4),
		.flip = flip,
		.offset = ((const uint8_t *)call->src[ZEROS])[index] ^ flip,
		.scale = ((const float *)call->src[SCALES])[index],
		.bias = ((const float *)call->src[BIAS])[index],
	};

	if (p->in.dtype != XNND_F32)
		channel.scale *= p->in.scale;
	if (xnnd_is_byte(p->out.dtype)) {
		channel.scale /= p->out.scale;
		channel.bias = channel.bias / p->out.scale + xnnd_affine_offset(&p->out);
	}
	return channel;
}
