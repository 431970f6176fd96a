#include "lib/ops/matmul.h"

#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/lower.h"
#include "lib/ops/movement.h"
#include "lib/ops/walk.h"

enum {
	X,
	WEIGHTS,
	BIAS
};

static int refuse_shapes(const struct xnnd_call *call, struct xnnd_error *err)
{
	return xnnd_error_set(err, -EINVAL, "%s%s and %s%s do not multiply", xnnd_dtype_name(call->in[0].dtype),
			      xnnd_shape_text(&call->in[0].shape).text, xnnd_dtype_name(call->in[1].dtype),
			      xnnd_shape_text(&call->in[1].shape).text);
}

static int infer_linear(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_shape *x = &call->in[X].shape, *w = &call->in[WEIGHTS].shape;

	for (int i = X; i <= BIAS; i++)
		if (call->in[i].dtype && call->in[i].dtype != XNND_F32)
			return xnnd_error_set(err, -ENOTSUP, "%s is not supported", xnnd_dtype_name(call->in[i].dtype));
	if (x->rank < 1 || w->rank != 2 || x->dims[x->rank - 1] != w->dims[1])
		return refuse_shapes(call, err);
	if (call->in[BIAS].dtype && !xnnd_shape_equal(&call->in[BIAS].shape, &XNND_SHAPE(w->dims[0])))
		return xnnd_error_set(err, -EINVAL, "the bias %s does not fit the weights %s",
				      xnnd_shape_text(&call->in[BIAS].shape).text, xnnd_shape_text(w).text);
	*out = call->in[X];
	out->shape.dims[x->rank - 1] = w->dims[0];
	return 0;
}

static bool lower_linear(const struct xnnd_call *call, struct xnnd_lowering *l)
{
	const struct xnnd_matmul_params *p = call->params;
	uint32_t x = xnnd_lower_input(l, X, NULL), weights = xnnd_lower_input(l, WEIGHTS, NULL);
	uint32_t bias = xnnd_lower_input(l, BIAS, NULL), out = xnnd_lower_output(l, 0, NULL);

	return xnnd_lower_keeps_nan(call->in[WEIGHTS].shape.dims[0]) && call->in[WEIGHTS].data &&
	       (!call->in[BIAS].dtype || call->in[BIAS].data) &&
	       XNND_LOWER(l, xnn_define_fully_connected(l->subgraph, p->min, p->max, x, weights, bias, out, 0));
}

static const char *run_linear(const struct xnnd_call *call)
{
	const struct xnnd_matmul_params *p = call->params;
	size_t width = (size_t)call->in[WEIGHTS].shape.dims[0], depth = (size_t)call->in[WEIGHTS].shape.dims[1];
	const float *x = call->src[X], *weights = call->src[WEIGHTS], *bias = call->src[BIAS];
	float *out = call->dst[0];

	for (size_t rows = xnnd_shape_count(&call->out[0].shape) / width; rows > 0 && xnnd_call_goes_on(call);
	     rows--, x += depth) {
		for (size_t n = 0; n < width; n++) {
			float sum = bias ? bias[n] : 0;

			for (size_t k = 0; k < depth; k++)
				sum += x[k] * weights[n * depth + k];
			*out++ = sum < p->min ? p->min : sum > p->max ? p->max : sum;
		}
	}
	return NULL;
}

static uint64_t count_product(const struct xnnd_call *call)
{
	const struct xnnd_shape *x = &call->in[X].shape;

	return 2 * xnnd_shape_count(&call->out[0].shape) * (uint64_t)x->dims[x->rank - 1];
}

const struct xnnd_op xnnd_op_linear = {
	.name = "linear",
	.min_inputs = 2,
	.max_inputs = 3,
	.flags = XNND_OP_WIDENS | XNND_OP_PACKS_WEIGHTS,
	.params_size = sizeof(struct xnnd_matmul_params),
	.infer = infer_linear,
	.lower = lower_linear,
	.kernel = run_linear,
	.flops = count_product,
};

static struct xnnd_shape batch_of(const struct xnnd_tensor *tensor)
{
	struct xnnd_shape batch = tensor->shape;

	batch.dims[batch.rank - 2] = batch.dims[batch.rank - 1] = 1;
	return batch;
}

static int infer_matmul(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_tensor *x = &call->in[0], *y = &call->in[1];
	int rank = x->shape.rank;

	if (rank < 2 || y->shape.rank != rank || x->dtype != y->dtype || x->dtype == XNND_BOOL ||
	    x->shape.dims[rank - 1] != y->shape.dims[rank - 2])
		return refuse_shapes(call, err);

	struct xnnd_shape other = batch_of(y);

	*out = (struct xnnd_tensor){ x->dtype, batch_of(x), NULL };
	if (!xnnd_shape_broadcast(&out->shape, &other))
		return refuse_shapes(call, err);
	out->shape.dims[rank - 2] = x->shape.dims[rank - 2];
	out->shape.dims[rank - 1] = y->shape.dims[rank - 1];
	return 0;
}

/* Sets result @index to the product of the row at @row and the column at @column. */
static void multiply_out(const struct xnnd_call *call, size_t index, size_t row, size_t column)
{
	const struct xnnd_shape *y = &call->in[1].shape;
	size_t depth = (size_t)y->dims[y->rank - 2], width = (size_t)y->dims[y->rank - 1];
	enum xnnd_dtype dtype = call->out[0].dtype;
	const void *a = call->src[0], *b = call->src[1];
	uint64_t whole = 0;
	double real = 0;

	for (size_t k = 0; k < depth; k++, row++, column += width)
		if (dtype == XNND_F32)
			real += ((const float *)a)[row] * ((const float *)b)[column];
		else if (dtype == XNND_F64)
			real += ((const double *)a)[row] * ((const double *)b)[column];
		else
			whole += (uint64_t)xnnd_element_get_int(dtype, a, row) *
				 (uint64_t)xnnd_element_get_int(dtype, b, column);
	if (xnnd_dtype_is_float(dtype))
		xnnd_element_set(dtype, call->dst[0], index, real);
	else
		xnnd_element_set_int(dtype, call->dst[0], index, (int64_t)whole);
}

static const char *run_matmul(const struct xnnd_call *call)
{
	const struct xnnd_shape *shape = &call->out[0].shape;
	struct xnnd_view views[2] = { xnnd_view_dense(&call->in[0].shape, shape->rank),
				      xnnd_view_dense(&call->in[1].shape, shape->rank) };
	int64_t offsets[XNND_WALK_OPERANDS];
	struct xnnd_walk walk;
	size_t index = 0;

	/* Along a row of the result x stands still, and along a column y does. */
	views[0].strides[shape->rank - 1] = views[1].strides[shape->rank - 2] = 0;
	xnnd_walk_init(&walk, shape, views, 2);

	const struct xnnd_walk_axis *across = &walk.axes[0], *down = &walk.axes[1];

	for (size_t plane = 0; plane < walk.n_planes; plane++) {
		xnnd_walk_locate(&walk, plane, offsets);
		for (int64_t i = 0; i < down->length && xnnd_call_goes_on(call); i++)
			for (int64_t j = 0; j < across->length; j++)
				multiply_out(call, index++,
					     (size_t)(offsets[0] + i * down->strides[0] + j * across->strides[0]),
					     (size_t)(offsets[1] + i * down->strides[1] + j * across->strides[1]));
	}
	return NULL;
}

const struct xnnd_op xnnd_op_matmul = {
	.name = "matmul",
	.min_inputs = 2,
	.max_inputs = 2,
	.flags = XNND_OP_WIDENS,
	.infer = infer_matmul,
	.kernel = run_matmul,
	.flops = count_product,
};

uint32_t xnnd_build_linear(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias, bool dynamic)
{
	struct xnnd_matmul_params params = { dynamic, -INFINITY, INFINITY };

	return XNND_BUILD(b, &xnnd_op_linear, &params, x, weights, bias);
}

static uint32_t with_rank(struct xnnd_builder *b, uint32_t x, int rank)
{
	while (xnnd_build_ok(b) && xnnd_build_rank(b, x) < rank)
		x = xnnd_build_unsqueeze(b, x, 0);
	return x;
}

uint32_t xnnd_build_matmul(struct xnnd_builder *b, uint32_t x, uint32_t y)
{
	int x_rank = xnnd_build_rank(b, x), y_rank = xnnd_build_rank(b, y),
	    rank = XNND_MAX(XNND_MAX(x_rank, y_rank), 2);
	enum xnnd_dtype dtype = xnnd_build_dtype(b, y);
	uint32_t product;

	if (!x_rank || !y_rank)
		return xnnd_build_fail(b, -EINVAL, "a scalar has no matrix product");
	x = with_rank(b, x, rank);
	y = with_rank(b, y_rank == 1 ? xnnd_build_unsqueeze(b, y, 1) : y, rank);

	const struct xnnd_shape *shape = xnnd_build_shape(b, y);

	if (xnnd_build_is_constant(b, y) && xnnd_dtype_is_float(dtype) && dtype != XNND_F64 &&
	    xnnd_shape_span(shape, 0, rank - 2) == 1) {
		y = xnnd_build_reshape(b, y, &XNND_SHAPE(shape->dims[rank - 2], shape->dims[rank - 1]));
		product = xnnd_build_linear(b, x, xnnd_build_move_axis(b, y, 0, 1), XNND_NO_VALUE, false);
	} else {
		product = XNND_BUILD(b, &xnnd_op_matmul, NULL, x, y);
	}
	if (x_rank == 1)
		product = xnnd_build_squeeze(b, product, rank - 2);
	return y_rank == 1 ? xnnd_build_squeeze(b, product, xnnd_build_rank(b, product) - 1) : product;
}
