#include "lib/ops/elementwise.h"

#include <math.h>

#include "lib/ops/chain.h"
#include "lib/ops/scalar.h"
#include "lib/ops/typed.h"

bool xnnd_shape_broadcast(struct xnnd_shape *shape, const struct xnnd_shape *other)
{
	struct xnnd_shape wide = { .rank = XNND_MAX(shape->rank, other->rank) };

	for (int back = 1; back <= wide.rank; back++) {
		int64_t a = back <= shape->rank ? shape->dims[shape->rank - back] : 1;
		int64_t b = back <= other->rank ? other->dims[other->rank - back] : 1;

		if (a != b && a != 1 && b != 1)
			return false;
		wide.dims[wide.rank - back] = a == 1 ? b : a;
	}
	*shape = wide;
	return true;
}

/* Broadcasts all inputs; those from @first_alike on must have one type. */
static int infer_operands(const struct xnnd_call *call, uint32_t first_alike, struct xnnd_tensor *out,
			  struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ call->in[first_alike].dtype, call->in[0].shape, NULL };
	for (uint32_t i = 1; i < call->n_in; i++) {
		if (i > first_alike && call->in[i].dtype != out->dtype)
			return xnnd_error_set(err, -EINVAL, "one operand is %s, and another %s",
					      xnnd_dtype_name(out->dtype), xnnd_dtype_name(call->in[i].dtype));
		if (!xnnd_shape_broadcast(&out->shape, &call->in[i].shape))
			return xnnd_error_set(err, -EINVAL, "the shapes %s and %s do not broadcast",
					      xnnd_shape_text(&out->shape).text,
					      xnnd_shape_text(&call->in[i].shape).text);
	}
	return 0;
}

static int refuse_type(const struct xnnd_call *call, struct xnnd_error *err)
{
	return xnnd_error_set(err, -ENOTSUP, "this function does not take %s", xnnd_dtype_name(call->in[0].dtype));
}

static bool is_vectorised(const struct xnnd_op *op, const struct xnnd_call *call)
{
	return call->out[0].dtype == XNND_F32 && xnnd_chain_link_of(op, call->params).map != XNND_MAP_NONE;
}

static int prepare_function(const struct xnnd_op *op, const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	if (!is_vectorised(op, call))
		return xnnd_typed_can_run(op, call) ? xnnd_typed_prepare(op, call, prepared)
						    : xnnd_scalar_prepare(call, prepared);

	struct xnnd_chain_params chain = { .shape = xnnd_params_of_shape(&call->out[0].shape),
					   .n_inputs = call->n_in,
					   .n_links = 1,
					   .links[0] = xnnd_chain_link_of(op, call->params) };

	for (uint32_t i = 0; i < call->n_in; i++) {
		chain.views[i] = xnnd_view_dense(&call->in[i].shape, call->out[0].shape.rank);
		chain.links[0].operands[i] = (uint8_t)i;
	}
	return xnnd_chain_prepare(call, &chain, prepared);
}

/* On the kernel that prepare_function() chose. */
static const char *run_function(const struct xnnd_op *op, const struct xnnd_call *call,
				const char *(*definition)(const struct xnnd_call *call))
{
	if (is_vectorised(op, call))
		return xnnd_chain_run(call);
	return xnnd_typed_can_run(op, call) ? xnnd_typed_run(call) : definition(call);
}

static int infer_unary(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	enum xnnd_unary_fn fn = ((const struct xnnd_unary_params *)call->params)->fn;

	if (xnnd_dtype_is_float(call->in[0].dtype) ? fn == XNND_NOT : fn > XNND_NOT)
		return refuse_type(call, err);
	*out = (struct xnnd_tensor){ fn >= XNND_IS_NAN ? XNND_BOOL : call->in[0].dtype, call->in[0].shape, NULL };
	return 0;
}

static uint32_t simplify_unary(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const struct xnnd_unary_params *p = call->params;
	const struct xnnd_node *before = xnnd_build_producer(b, in[0], &xnnd_op_unary);
	const struct xnnd_unary_params *first = before ? before->params : NULL;

	if (p->fn != XNND_CLAMP)
		return XNND_NO_VALUE;
	if (p->alpha == -INFINITY && p->beta == INFINITY)
		return in[0];
	if (first && first->fn == XNND_CLAMP && first->alpha <= first->beta && p->alpha <= p->beta)
		return xnnd_build_unary_with(b, XNND_CLAMP, before->inputs[0], (float)xnnd_unary_apply(p, first->alpha),
					     (float)xnnd_unary_apply(p, first->beta));
	return XNND_NO_VALUE;
}

static int prepare_unary(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_function(&xnnd_op_unary, call, prepared);
}

static const char *run_unary(const struct xnnd_call *call)
{
	return run_function(&xnnd_op_unary, call, xnnd_scalar_run_unary);
}

const struct xnnd_op xnnd_op_unary = {
	.name = "unary",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS | XNND_OP_IN_PLACE,
	.params_size = sizeof(struct xnnd_unary_params),
	.infer = infer_unary,
	.simplify = simplify_unary,
	.prepare = prepare_unary,
	.kernel = run_unary,
};

static int infer_binary(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	enum xnnd_binary_fn fn = ((const struct xnnd_binary_params *)call->params)->fn;
	int rc = infer_operands(call, 0, out, err);

	if (!rc && (xnnd_dtype_is_float(out->dtype) ? fn >= XNND_AND && fn < XNND_EQUAL : fn == XNND_ATAN2))
		return refuse_type(call, err);
	if (fn >= XNND_EQUAL)
		out->dtype = XNND_BOOL;
	return rc;
}

static uint32_t simplify_power(struct xnnd_builder *b, uint32_t x, double exponent)
{
	if (exponent == 2)
		return xnnd_build_unary(b, XNND_SQUARE, x);
	if (exponent == 3)
		return xnnd_build_binary(b, XNND_MUL, xnnd_build_unary(b, XNND_SQUARE, x), x);
	if (fabs(exponent) == 0.5)
		return xnnd_build_unary_with(b, exponent > 0 ? XNND_SQRT : XNND_RSQRT, x, 1, 0);
	return exponent == -1 ? xnnd_build_unary(b, XNND_RECIPROCAL, x) : XNND_NO_VALUE;
}

/* Formats without log2 and log10 divide the natural logarithm, and that quotient misses some exact powers. */
static uint32_t simplify_logarithm(struct xnnd_builder *b, uint32_t dividend, enum xnnd_unary_fn fn)
{
	const struct xnnd_node *before = xnnd_build_producer(b, dividend, &xnnd_op_unary);

	if (!before || ((const struct xnnd_unary_params *)before->params)->fn != XNND_LOG)
		return XNND_NO_VALUE;
	return xnnd_build_unary(b, fn, before->inputs[0]);
}

/* A float operation with a constant scalar may be nothing, or a cheaper function. */
static uint32_t simplify_binary(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	enum xnnd_binary_fn fn = ((const struct xnnd_binary_params *)call->params)->fn;
	bool commutes = fn == XNND_ADD || fn == XNND_MUL || fn == XNND_MAXIMUM || fn == XNND_MINIMUM;
	double y;

	if (call->out[0].dtype != XNND_F32)
		return XNND_NO_VALUE;
	/* Passes can then look for a constant in one place. */
	if (commutes && xnnd_build_is_constant(b, in[0]) && !xnnd_build_is_constant(b, in[1]))
		return xnnd_build_binary(b, fn, in[1], in[0]);
	if (fn == XNND_MUL && in[0] == in[1])
		return xnnd_build_unary(b, XNND_SQUARE, in[0]);
	if (!xnnd_shape_equal(&call->in[0].shape, &call->out[0].shape) || !xnnd_build_match_scalar(b, in[1], &y) ||
	    isnan(y))
		return XNND_NO_VALUE;
	if (((fn == XNND_ADD || fn == XNND_SUB) && y == 0) ||
	    ((fn == XNND_MUL || fn == XNND_DIV || fn == XNND_POW) && y == 1))
		return in[0];
	if (fn == XNND_MAXIMUM || fn == XNND_MINIMUM)
		return xnnd_build_unary_with(b, XNND_CLAMP, in[0], fn == XNND_MAXIMUM ? (float)y : -INFINITY,
					     fn == XNND_MINIMUM ? (float)y : INFINITY);
	if (fn == XNND_DIV && (y == (float)M_LN2 || y == (float)M_LN10))
		return simplify_logarithm(b, in[0], y == (float)M_LN2 ? XNND_LOG2 : XNND_LOG10);
	if (fn == XNND_PRELU)
		return xnnd_build_unary_with(b, XNND_LEAKY_RELU, in[0], (float)y, 0);
	return fn == XNND_POW ? simplify_power(b, in[0], y) : XNND_NO_VALUE;
}

static int prepare_binary(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_function(&xnnd_op_binary, call, prepared);
}

static const char *run_binary(const struct xnnd_call *call)
{
	return run_function(&xnnd_op_binary, call, xnnd_scalar_run_binary);
}

const struct xnnd_op xnnd_op_binary = {
	.name = "binary",
	.min_inputs = 2,
	.max_inputs = 2,
	.flags = XNND_OP_WIDENS | XNND_OP_IN_PLACE,
	.params_size = sizeof(struct xnnd_binary_params),
	.infer = infer_binary,
	.simplify = simplify_binary,
	.prepare = prepare_binary,
	.kernel = run_binary,
};

static int infer_select(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	if (call->in[0].dtype != XNND_BOOL)
		return xnnd_error_set(err, -EINVAL, "the condition is %s, not bool",
				      xnnd_dtype_name(call->in[0].dtype));
	return infer_operands(call, 1, out, err);
}

static uint32_t simplify_select(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const uint8_t *condition = xnnd_build_is_constant(b, in[0]) ? xnnd_build_data(b, in[0]) : NULL;

	for (size_t i = 1; condition && i < xnnd_build_count(b, in[0]); i++)
		if (!condition[i] != !condition[0])
			return XNND_NO_VALUE;
	return condition ? xnnd_build_broadcast(b, in[condition[0] ? 1 : 2], &call->out[0].shape) : XNND_NO_VALUE;
}

static int prepare_select(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_function(&xnnd_op_select, call, prepared);
}

static const char *run_select(const struct xnnd_call *call)
{
	return run_function(&xnnd_op_select, call, xnnd_scalar_run_select);
}

const struct xnnd_op xnnd_op_select = {
	.name = "select",
	.min_inputs = 3,
	.max_inputs = 3,
	.flags = XNND_OP_MOVES | XNND_OP_IN_PLACE,
	.infer = infer_select,
	.simplify = simplify_select,
	.prepare = prepare_select,
	.kernel = run_select,
};

static int infer_cast(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	*out = (struct xnnd_tensor){ ((const struct xnnd_cast_params *)call->params)->dtype, call->in[0].shape, NULL };
	return xnnd_dtype_size(out->dtype) ? 0 : xnnd_error_set(err, -ENOTSUP, "the type is unknown");
}

static uint32_t simplify_cast(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	enum xnnd_dtype from = call->in[0].dtype, to = call->out[0].dtype;

	if (from == to)
		return in[0];
	if (to == XNND_F32 && xnnd_build_producer(b, in[0], &xnnd_op_implicit_cast))
		return xnnd_build_implicit_cast(b, in[0], to);
	if (xnnd_dtype_is_half(to) && xnnd_dtype_size(from) == 1) /* which it holds exactly */
		return xnnd_build_implicit_cast(b, xnnd_build_cast(b, in[0], XNND_F32), to);
	if (to == XNND_F16 && !xnnd_dtype_is_float(from)) /* an integer that float32 rounds is infinite either way */
		return xnnd_build_cast(b, xnnd_build_cast(b, in[0], XNND_F32), to);
	return XNND_NO_VALUE;
}

static int prepare_cast(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	return prepare_function(&xnnd_op_cast, call, prepared);
}

static const char *run_cast(const struct xnnd_call *call)
{
	return run_function(&xnnd_op_cast, call, xnnd_scalar_run_cast);
}

const struct xnnd_op xnnd_op_cast = {
	.name = "cast",
	.min_inputs = 1,
	.max_inputs = 1,
	.params_size = sizeof(struct xnnd_cast_params),
	.infer = infer_cast,
	.simplify = simplify_cast,
	.prepare = prepare_cast,
	.kernel = run_cast,
};

bool xnnd_op_is_elementwise(const struct xnnd_op *op)
{
	return op == &xnnd_op_unary || op == &xnnd_op_binary || op == &xnnd_op_select || op == &xnnd_op_cast ||
	       op == &xnnd_op_implicit_cast;
}

uint32_t xnnd_build_unary(struct xnnd_builder *b, enum xnnd_unary_fn fn, uint32_t x)
{
	return xnnd_build_unary_with(b, fn, x, 0, 0);
}

uint32_t xnnd_build_unary_with(struct xnnd_builder *b, enum xnnd_unary_fn fn, uint32_t x, float alpha, float beta)
{
	struct xnnd_unary_params params = { fn, alpha, beta };

	return XNND_BUILD(b, &xnnd_op_unary, &params, x);
}

uint32_t xnnd_build_binary(struct xnnd_builder *b, enum xnnd_binary_fn fn, uint32_t x, uint32_t y)
{
	struct xnnd_binary_params params = { fn };

	return XNND_BUILD(b, &xnnd_op_binary, &params, x, y);
}

uint32_t xnnd_build_binary_scalar(struct xnnd_builder *b, enum xnnd_binary_fn fn, uint32_t x, double y)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, x);

	/* A 16-bit float is widened anyway, so the scalar need not be rounded to one. */
	return xnnd_build_binary(b, fn, x, xnnd_build_scalar(b, xnnd_dtype_is_half(dtype) ? XNND_F32 : dtype, y));
}

uint32_t xnnd_build_select(struct xnnd_builder *b, uint32_t condition, uint32_t x, uint32_t y)
{
	return XNND_BUILD(b, &xnnd_op_select, NULL, condition, x, y);
}

uint32_t xnnd_build_cast(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype)
{
	struct xnnd_cast_params params = { dtype };

	return XNND_BUILD(b, &xnnd_op_cast, &params, x);
}

uint32_t xnnd_build_result_as(struct xnnd_builder *b, uint32_t x, enum xnnd_dtype dtype)
{
	if (xnnd_build_dtype(b, x) == XNND_F32 && xnnd_dtype_is_half(dtype))
		return xnnd_build_implicit_cast(b, x, dtype);
	return xnnd_build_cast(b, x, dtype);
}

uint32_t xnnd_build_result_like(struct xnnd_builder *b, uint32_t x, uint32_t other)
{
	return x ? xnnd_build_result_as(b, x, xnnd_build_dtype(b, other)) : XNND_NO_VALUE;
}
