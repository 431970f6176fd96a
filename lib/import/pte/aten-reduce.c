/* aten-reduce.c: reductions, scans and sorting. A dtype argument is the result's type, which the file declares. */
#include <math.h>

#include "lib/import/pte/aten.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/reduce.h"

/* No axes mean all. */
static uint32_t reduced_axes(const struct xnnd_aten *c, uint32_t x)
{
	uint32_t axes = xnnd_aten_axes(c, 1, x);

	return axes ? axes : (1u << xnnd_build_rank(c->b, x)) - 1;
}

static uint32_t reduce(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_widened(c, 0);

	return xnnd_build_reduce(c->b, c->variant, x, reduced_axes(c, x), xnnd_aten_int(c, 2, 0));
}

/* Here an empty list means no axis. */
static uint32_t any(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_operand(c, 0, XNND_BOOL);
	uint32_t axes = xnnd_aten_has(c, 1) ? xnnd_aten_axes(c, 1, x) : reduced_axes(c, x);

	return xnnd_build_reduce(c->b, XNND_REDUCE_MAX, x, axes, xnnd_aten_int(c, 2, 0));
}

static uint32_t position_of_best(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	struct xnnd_arg_params params = { xnnd_aten_axis(c, 1, x), .smallest = c->variant == XNND_REDUCE_MIN };

	if (!xnnd_aten_has(c, 1) || !xnnd_build_rank(c->b, x))
		x = xnnd_build_reshape(c->b, x, &XNND_SHAPE(XNND_DIM_OPEN));
	return xnnd_build_arg_best(c->b, x, &params, xnnd_aten_int(c, 2, 0));
}

static uint32_t best_and_position(const struct xnnd_aten *c)
{
	xnnd_aten_set(c, 1, position_of_best(c));
	return reduce(c);
}

/* Argument 2 is the correction, or `unbiased`, which comes to the same. */
static uint32_t variance(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_widened(c, 0), axes = reduced_axes(c, x);
	uint32_t mean = xnnd_build_reduce(c->b, XNND_REDUCE_MEAN, x, axes, true);
	uint32_t squares = xnnd_build_binary(c->b, XNND_SQUARED_DIFFERENCE, x, mean);
	uint32_t sum = xnnd_build_reduce(c->b, XNND_REDUCE_SUM, squares, axes, xnnd_aten_int(c, 3, 0));
	double n = (double)xnnd_build_count(c->b, x) / (double)XNND_MAX(xnnd_build_count(c->b, mean), 1);

	n -= xnnd_aten_double(c, 2, 1);
	xnnd_aten_set(c, 1, xnnd_build_reshape(c->b, mean, xnnd_build_shape(c->b, sum)));
	return xnnd_build_binary_scalar(c->b, XNND_DIV, sum, XNND_MAX(n, 0));
}

/* The p-norm of the difference between each row of one matrix and each of another. */
static uint32_t distances(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t x = xnnd_aten_widened(c, 0), y = xnnd_aten_widened(c, 1);
	double p = xnnd_aten_double(c, 2, 2);

	x = xnnd_build_unsqueeze(b, x, xnnd_build_axis(b, -1, xnnd_build_rank(b, x)));
	y = xnnd_build_unsqueeze(b, y, xnnd_build_axis(b, -2, xnnd_build_rank(b, y)));

	uint32_t gaps = xnnd_build_unary(b, XNND_ABS, xnnd_build_binary(b, XNND_SUB, x, y));
	uint32_t last = 1u << xnnd_build_axis(b, -1, xnnd_build_rank(b, gaps));

	if (p == INFINITY)
		return xnnd_build_reduce(b, XNND_REDUCE_MAX, gaps, last, false);
	if (p == 0)
		return xnnd_build_reduce(b, XNND_REDUCE_SUM, xnnd_build_unary(b, XNND_SIGN, gaps), last, false);
	gaps = xnnd_build_reduce(b, XNND_REDUCE_SUM, xnnd_build_binary_scalar(b, XNND_POW, gaps, p), last, false);
	return xnnd_build_binary_scalar(b, XNND_POW, gaps, 1 / p);
}

static uint32_t scan(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_widened(c, 0);

	return xnnd_build_rank(c->b, x) ? xnnd_build_scan(c->b, c->variant, x, xnnd_aten_axis(c, 1, x), false, false)
					: x;
}

static uint32_t order(const struct xnnd_aten *c, int axis, int64_t k, bool largest)
{
	uint32_t out[2] = { 0 };

	xnnd_build_top_k(c->b, xnnd_aten_tensor(c, 0), axis, k, largest, out);
	xnnd_aten_set(c, 1, out[1]);
	return out[0];
}

static uint32_t top_k(const struct xnnd_aten *c)
{
	return order(c, xnnd_aten_axis(c, 2, xnnd_aten_tensor(c, 0)), xnnd_aten_int(c, 1, 0), xnnd_aten_int(c, 3, 1));
}

static uint32_t sort(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	int axis = xnnd_aten_axis(c, 1, x);

	return order(c, axis, xnnd_build_shape(c->b, x)->dims[axis], xnnd_aten_int(c, 2, 0));
}

const struct xnnd_aten_op xnnd_aten_reduce[] = {
	{ "aten::_cdist_forward.out", "TTn_", distances, 0 },
	{ "aten::amax.out", "TNn", reduce, XNND_REDUCE_MAX },
	{ "aten::amin.out", "TNn", reduce, XNND_REDUCE_MIN },
	{ "aten::any.all_out", "T", any, 0 },
	{ "aten::any.dims_out", "TNn", any, 0 },
	{ "aten::any.out", "Tnn", any, 0 },
	{ "aten::argmax.out", "Tnn", position_of_best, XNND_REDUCE_MAX },
	{ "aten::argmin.out", "Tnn", position_of_best, XNND_REDUCE_MIN },
	{ "aten::cumprod.out", "Tn_", scan, XNND_REDUCE_PRODUCT },
	{ "aten::cumsum.out", "Tn_", scan, XNND_REDUCE_SUM },
	{ "aten::max.dim_max", "Tnn", best_and_position, XNND_REDUCE_MAX },
	{ "aten::max.unary_out", "T", reduce, XNND_REDUCE_MAX },
	{ "aten::mean.dtype_out", "T_", reduce, XNND_REDUCE_MEAN },
	{ "aten::mean.out", "TNn_", reduce, XNND_REDUCE_MEAN },
	{ "aten::min.dim_min", "Tnn", best_and_position, XNND_REDUCE_MIN },
	{ "aten::min.unary_out", "T", reduce, XNND_REDUCE_MIN },
	{ "aten::prod.int_out", "Tnn_", reduce, XNND_REDUCE_PRODUCT },
	{ "aten::prod.out", "T_", reduce, XNND_REDUCE_PRODUCT },
	{ "aten::sort.values", "Tnn", sort, 0 },
	{ "aten::sum.IntList_out", "TNn_", reduce, XNND_REDUCE_SUM },
	{ "aten::topk.values", "Tnnn_", top_k, 0 },
	{ "aten::var.correction_out", "TNnn", variance, 0 },
	{ "aten::var.out", "TNnn", variance, 0 },
	{ "aten::var_mean.correction_out", "TNnn", variance, 0 },
	{ 0 },
};
