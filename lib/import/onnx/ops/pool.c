/* pool.c: pooling. */
#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/pooling.h"
#include "lib/ops/reduce.h"

static struct xnnd_pool_options pool_options(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x,
					     enum xnnd_pool_fn fn)
{
	return (struct xnnd_pool_options){ .fn = fn,
					   .window = onnx_window(b, c, x, XNND_NO_VALUE),
					   .channels_first = true,
					   .ceil_mode = onnx_int(c, "ceil_mode", 0) };
}

uint32_t onnx_average_pool(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x)
{
	bool padded = onnx_int(c, "count_include_pad", 0);
	struct xnnd_pool_options options = pool_options(b, c, x, padded ? XNND_POOL_AVERAGE_PADDED : XNND_POOL_AVERAGE);

	return xnnd_build_pool(b, x, &options);
}

uint32_t onnx_qlinear_average_pool(struct xnnd_builder *b, const struct onnx_call *c, uint32_t x)
{
	struct xnnd_pool_options options = pool_options(b, c, x, XNND_POOL_AVERAGE_PADDED);

	if (!onnx_int(c, "count_include_pad", 0))
		return onnx_average_pool(b, c, x);
	return xnnd_build_whole_window_mean(b, x, &options);
}

static uint32_t average_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	return onnx_average_pool(b, c, c->in[0]);
}

static uint32_t column_major(struct xnnd_builder *b, uint32_t position, const struct xnnd_shape *shape)
{
	uint32_t result = xnnd_build_scalar(b, XNND_I64, 0);

	for (int i = shape->rank - 1; i >= 2; i--) {
		double length = (double)shape->dims[i];

		result = xnnd_build_binary(b, XNND_ADD, xnnd_build_times(b, result, length),
					   xnnd_build_binary_scalar(b, XNND_MOD, position, length));
		position = xnnd_build_binary_scalar(b, XNND_DIV, position, length);
	}
	return result;
}

static uint32_t max_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_pool_options options = pool_options(b, c, c->in[0], XNND_POOL_MAX);
	const struct xnnd_shape *shape = xnnd_build_shape(b, c->in[0]);

	if (onnx_wants(c, 1) && xnnd_build_ok(b)) {
		struct xnnd_shape planes = { shape->rank, { shape->dims[0], shape->dims[1], 1, 1, 1 } };
		uint32_t position = xnnd_build_pool_positions(b, c->in[0], &options);
		uint32_t starts = xnnd_build_iota(b, XNND_I64, shape->dims[0] * shape->dims[1], 0,
						  (double)xnnd_shape_span(shape, 2, shape->rank));

		if (onnx_int(c, "storage_order", 0))
			position = column_major(b, position, shape);
		c->out[1] = xnnd_build_binary(b, XNND_ADD, position, xnnd_build_reshape(b, starts, &planes));
	}
	return xnnd_build_pool(b, c->in[0], &options);
}

static uint32_t max_unpool(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_window window = onnx_window(b, c, c->in[0], XNND_NO_VALUE);
	struct xnnd_shape shape = *xnnd_build_shape(b, c->in[0]);

	for (int i = 0; xnnd_build_ok(b) && i < shape.rank - 2; i++)
		shape.dims[2 + i] = (shape.dims[2 + i] - 1) * window.stride[i] + window.size[i] - window.before[i] -
				    window.after[i];

	struct xnnd_shape wanted = c->in[2] ? onnx_read_shape(b, c->in[2]) : shape;

	/* The specification's tests and its runtimes disagree on what the indices then refer to. */
	if (!xnnd_shape_equal(&wanted, &shape))
		return xnnd_build_fail(b, -ENOTSUP, "an output_shape that the window does not imply is not supported");
	if (!ONNX_REQUIRE(b, xnnd_shape_is_valid(&shape), "the result is negative or too large"))
		return XNND_NO_VALUE;

	uint32_t y =
		xnnd_build_full(b, xnnd_build_dtype(b, c->in[0]), &XNND_SHAPE((int64_t)xnnd_shape_count(&shape)), 0);
	uint32_t indices = ONNX_RESHAPE(b, c->in[1], XNND_DIM_OPEN), values = ONNX_RESHAPE(b, c->in[0], XNND_DIM_OPEN);

	return xnnd_build_reshape(b, xnnd_build_scatter_elements(b, y, indices, values, 0, XNND_SCATTER_SET), &shape);
}

static uint32_t to_power(struct xnnd_builder *b, uint32_t x, double exponent)
{
	return xnnd_build_binary_scalar(b, XNND_POW, xnnd_build_unary(b, XNND_ABS, x), exponent);
}

static uint32_t lp_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_pool_options options = pool_options(b, c, c->in[0], XNND_POOL_AVERAGE);
	double p = (double)onnx_positive(b, c, "p", 2);

	return to_power(b, xnnd_build_sum_pool(b, to_power(b, c->in[0], p), &options, 1), 1 / p);
}

uint32_t onnx_spatial_axes(struct xnnd_builder *b, uint32_t x)
{
	return onnx_require_rank(b, x, 2, XNND_MAX_RANK) ? (1u << xnnd_build_rank(b, x)) - 4 : 0;
}

static uint32_t global_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	return xnnd_build_reduce(b, c->code, c->in[0], onnx_spatial_axes(b, c->in[0]), true);
}

static uint32_t global_lp_pool(struct xnnd_builder *b, const struct onnx_call *c)
{
	double p = (double)onnx_positive(b, c, "p", 2);
	uint32_t x = to_power(b, c->in[0], p);

	return to_power(b, xnnd_build_reduce(b, XNND_REDUCE_SUM, x, onnx_spatial_axes(b, x), true), 1 / p);
}

const struct onnx_operator onnx_pool_operators[] = {
	{ ONNX_ROW("AveragePool", "d", average_pool, ONNX_POOL_ATTRIBUTES "count_include_pad:i") },
	{ ONNX_ROW("GlobalAveragePool", "d", global_pool, ""), .code = XNND_REDUCE_MEAN },
	{ ONNX_ROW("GlobalLpPool", "d", global_lp_pool, "p:i"), .since = 2 },
	{ ONNX_ROW("GlobalMaxPool", "d", global_pool, ""), .code = XNND_REDUCE_MAX },
	{ ONNX_ROW("LpPool", "d", lp_pool, ONNX_POOL_ATTRIBUTES "p:i"), .since = 2 },
	{ ONNX_ROW("MaxPool", "d", max_pool, ONNX_POOL_ATTRIBUTES "storage_order:i=0|1"), .n_outputs = 2 },
	{ ONNX_ROW("MaxUnpool", "dd|s", max_unpool, "kernel_shape:I! pads:I strides:I") },
	{ 0 },
};
