#include "lib/ops/unpack.h"

#include <inttypes.h>

static int infer_unpack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_unpack_params *params = call->params;
	const struct xnnd_shape *shape = &call->in->shape;

	if (call->in->dtype != XNND_U8 || !shape->rank || (params->bits != 2 && params->bits != 4) ||
	    params->length < 0 || params->length > XNND_MAX_ELEMENTS ||
	    XNND_DIV_UP(params->length * params->bits, 8) != shape->dims[shape->rank - 1])
		return xnnd_error_set(err, -EINVAL, "%s%s does not hold rows of %" PRId64 " numbers of %d bits",
				      xnnd_dtype_name(call->in->dtype), xnnd_shape_text(shape).text, params->length,
				      params->bits);
	out->dtype = XNND_I8;
	out->shape = *shape;
	out->shape.dims[shape->rank - 1] = params->length;
	return 0;
}

/* Inlined with a constant @bits, so that nothing divides. */
static inline void unpack_row(const uint8_t *x, int8_t *y, size_t length, unsigned bits, bool high_first)
{
	unsigned per_byte = 8 / bits, flip = high_first ? 8 - bits : 0;

	for (size_t i = 0; i < length; i++) {
		unsigned shift = (unsigned)(i % per_byte * bits) ^ flip;

		y[i] = (int8_t)((x[i / per_byte] >> shift & ((1 << bits) - 1)) - (1 << (bits - 1)));
	}
}

static const char *run_unpack(const struct xnnd_call *call)
{
	const struct xnnd_unpack_params *params = call->params;
	size_t length = (size_t)params->length, n_rows = xnnd_shape_count(&call->out->shape) / length;

	for (size_t row = 0; row < n_rows; row++) {
		const uint8_t *x = (const uint8_t *)call->src[0] + row * XNND_DIV_UP(length * (size_t)params->bits, 8);
		int8_t *y = (int8_t *)call->dst[0] + row * length;

		if (params->bits == 4)
			unpack_row(x, y, length, 4, params->high_first);
		else
			unpack_row(x, y, length, 2, params->high_first);
	}
	return NULL;
}

const struct xnnd_op xnnd_op_unpack = {
	.name = "unpack",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct xnnd_unpack_params),
	.infer = infer_unpack,
	.kernel = run_unpack,
};

uint32_t xnnd_build_unpack(struct xnnd_builder *b, uint32_t x, const struct xnnd_unpack_params *params)
{
	return XNND_BUILD(b, &xnnd_op_unpack, params, x);
}
