/* blockwise.c: ONNX Runtime's operators on weights of a few bits, which have a scale for each block of a row. */
#include "lib/import/onnx/operator.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/quantize.h"
#include "lib/ops/unpack.h"

#define ACCURACY_INT8 4 /* of MatMulNBits: its input may be rounded to 8 bits */

/* Each row of the bytes @packed as @count unsigned integers of @bits, lowest first. */
static uint32_t unpack_rows(struct xnnd_builder *b, uint32_t packed, int64_t rows, int64_t count, int64_t bits)
{
	uint32_t x = ONNX_RESHAPE(b, packed, rows, XNND_DIM_OPEN);
	struct xnnd_unpack_params params = { onnx_dim(b, x, 1) * 8 / bits, (int32_t)bits, .is_unsigned = true };

	return xnnd_build_narrow(b, bits < 8 ? xnnd_build_unpack(b, x, &params) : x, 1, 0, count);
}

static uint32_t matmul_n_bits(struct xnnd_builder *b, const struct onnx_call *c)
{
	int64_t k = onnx_positive(b, c, "K", 0), n = onnx_positive(b, c, "N", 0), bits = onnx_int(c, "bits", 4);
	struct xnnd_quant_params params = { .dtype = XNND_U8,
					    .axis = 1,
					    .max = bits < 8 ? (1 << bits) - 1 : 0,
					    .block = (int32_t)onnx_positive(b, c, "block_size", 0) };
	struct xnnd_shape blocks = XNND_SHAPE(n, XNND_DIV_UP(k, params.block));

	if (c->in[3] && xnnd_build_dtype(b, c->in[3]) != XNND_U8)
		return xnnd_build_fail(b, -ENOTSUP, "zero points that are not packed are not supported");

	uint32_t zero = c->in[3] ? unpack_rows(b, c->in[3], n, blocks.dims[1], bits)
				 : xnnd_build_full(b, XNND_U8, &blocks, 1 << (bits - 1));
	uint32_t weights = xnnd_build_dequantize(b, unpack_rows(b, c->in[1], n, k, bits),
						 xnnd_build_reshape(b, c->in[2], &blocks), zero, &params);

	return xnnd_build_linear(b, c->in[0], xnnd_build_result_like(b, weights, c->in[0]), c->in[5],
				 onnx_int(c, "accuracy_level", 0) == ACCURACY_INT8);
}

/* The rows of input @index that are looked up, as a matrix with @count integers to a row. */
static uint32_t look_up(struct xnnd_builder *b, const struct onnx_call *c, int index, int64_t count, int64_t bits)
{
	int64_t rows = (int64_t)xnnd_build_count(b, c->in[1]);
	uint32_t x = xnnd_build_gather(b, c->in[index], c->in[1], 0, 0);

	return bits < 8 ? unpack_rows(b, x, rows, count, bits) : ONNX_RESHAPE(b, x, rows, count);
}

/* An embedding. Only the rows that are looked up are dequantised, so that a large table stays small. */
static uint32_t gather_blocks(struct xnnd_builder *b, const struct onnx_call *c)
{
	/* ONNX's own narrow integers have been unpacked already, and are centred on 0. */
	bool is_bytes = c->node->operands[0].kind == ONNX_PLAIN;
	int64_t bits = is_bytes ? onnx_int(c, "bits", 4) : 8, width = onnx_dim(b, c->in[0], -1) * 8 / bits;
	struct xnnd_quant_params params = { .dtype = xnnd_build_dtype(b, c->in[0]),
					    .axis = 1,
					    .block = (int32_t)onnx_positive(b, c, "block_size", 128) };
	struct xnnd_shape shape = *xnnd_build_shape(b, c->in[1]);
	int64_t n_blocks = XNND_DIV_UP(width, params.block);

	if (xnnd_build_rank(b, c->in[0]) != 2 || (is_bytes && params.dtype != XNND_U8) || shape.rank == XNND_MAX_RANK)
		return xnnd_build_fail(b, -ENOTSUP, "only a matrix of uint8, int4 or uint4 is supported");

	uint32_t scales = look_up(b, c, 2, n_blocks, 8);
	uint32_t zero = c->in[3]
				? look_up(b, c, 3, n_blocks, bits)
				: xnnd_build_full(b, params.dtype, xnnd_build_shape(b, scales), is_bytes << (bits - 1));
	uint32_t y = xnnd_build_dequantize(b, look_up(b, c, 0, width, bits), scales, zero, &params);

	shape.dims[shape.rank++] = width;
	return xnnd_build_reshape(b, xnnd_build_result_as(b, y, xnnd_build_dtype(b, scales)), &shape);
}

const struct onnx_operator onnx_blockwise_operators[] = {
	{ ONNX_CONTRIB("GatherBlockQuantized", "ndd|n", gather_blocks,
		       "bits:i=2|4|8 block_size:i gather_axis:i=0 quantize_axis:i=1|-1") },
	{ ONNX_CONTRIB("MatMulNBits", "ddd|dxd", matmul_n_bits,
		       "K:i! N:i! accuracy_level:i bits:i=2|4|8 block_size:i!") },
	{ 0 },
};
