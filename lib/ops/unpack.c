#include "lib/ops/unpack.h"

#include <inttypes.h>

#define RUN_BYTES 16 /* a loop of a fixed length is vectorised even at -O2 */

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
	out->dtype = params->is_unsigned ? XNND_U8 : XNND_I8;
	out->shape = *shape;
	out->shape.dims[shape->rank - 1] = params->length;
	return 0;
}

static inline void unpack_nibbles(const uint8_t *restrict x, int8_t *restrict y, bool high_first, int8_t zero)
{
	for (size_t i = 0; i < RUN_BYTES; i++) {
		int8_t low = (int8_t)((x[i] & 15) - zero), high = (int8_t)((x[i] >> 4) - zero);

		y[2 * i] = high_first ? high : low;
		y[2 * i + 1] = high_first ? low : high;
	}
}

/* Inlined with a constant @bits, so that nothing divides. */
static inline void unpack_row(const uint8_t *x, int8_t *y, const struct xnnd_unpack_params *params, unsigned bits)
{
	unsigned per_byte = 8 / bits, flip = params->high_first ? 8 - bits : 0;
	int8_t zero = (int8_t)(params->is_unsigned ? 0 : 1 << (bits - 1));
	size_t length = (size_t)params->length, i = 0;

	for (; bits == 4 && i + 2 * RUN_BYTES <= length; i += 2 * RUN_BYTES) {
		if (flip)
			unpack_nibbles(x + i / 2, y + i, true, zero);
		else
			unpack_nibbles(x + i / 2, y + i, false, zero);
	}
	for (; i < length; i++) {
		unsigned shift = (unsigned)(i % per_byte * bits) ^ flip;

		y[i] = (int8_t)((x[i / per_byte] >> shift & ((1 << bits) - 1)) - zero);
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
			unpack_row(x, y, params, 4);
		else
			unpack_row(x, y, params, 2);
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
