/* idioms.c: finds the operators that exporters spell out in several nodes. */
#include <math.h>

#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"

static bool is_scalar(struct xnnd_builder *b, uint32_t value, double wanted)
{
	double found;

	return xnnd_build_match_scalar(b, value, &found) && found == wanted;
}

/* The other factor if @value is a product with @factor. */
static uint32_t match_cofactor(const struct xnnd_builder *b, uint32_t value, uint32_t factor)
{
	const uint32_t *product = xnnd_match_binary(b, value, XNND_MUL);

	return !product		      ? XNND_NO_VALUE
	       : product[0] == factor ? product[1]
	       : product[1] == factor ? product[0]
				      : XNND_NO_VALUE;
}

/* x > 0 ? x : x * slope */
static uint32_t match_prelu(struct xnnd_builder *b, const uint32_t *in)
{
	static const enum xnnd_binary_fn tests[] = { XNND_GREATER, XNND_GREATER_EQUAL, XNND_LESS, XNND_LESS_EQUAL };

	for (size_t i = 0; i < XNND_COUNT(tests) && xnnd_build_dtype(b, in[1]) == XNND_F32; i++) {
		const uint32_t *test = xnnd_match_binary(b, in[0], tests[i]);
		uint32_t x = in[i < 2 ? 1 : 2], slope = match_cofactor(b, in[i < 2 ? 2 : 1], x);

		if (test && slope && test[0] == x && is_scalar(b, test[1], 0) &&
		    xnnd_build_rank(b, test[1]) <= xnnd_build_rank(b, x))
			return xnnd_build_binary(b, XNND_PRELU, x, slope);
	}
	return XNND_NO_VALUE;
}

/* x * sigmoid(x), or x * clamp(x / 6 + 1 / 2) */
static uint32_t match_swish(struct xnnd_builder *b, const uint32_t *in)
{
	for (int i = 0; i < 2; i++) {
		if (xnnd_match_unary(b, in[i], XNND_SIGMOID) == in[1 - i])
			return xnnd_build_unary(b, XNND_SILU, in[1 - i]);
		if (xnnd_match_unary(b, in[i], XNND_HARD_SIGMOID) != in[1 - i])
			continue;

		const struct xnnd_unary_params *p = xnnd_build_value(b, in[i])->producer->params;

		if (p->alpha == 1.0f / 6 && p->beta == 0.5f)
			return xnnd_build_unary(b, XNND_HARD_SWISH, in[1 - i]);
	}
	return XNND_NO_VALUE;
}

/* The input, if @value is its mean over the axes from *axis on. */
static uint32_t match_trailing_mean(const struct xnnd_builder *b, uint32_t value, int *axis)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, &xnnd_op_reduce);
	const struct xnnd_reduce_params *p = node ? node->params : NULL;

	if (!p || p->fn != XNND_REDUCE_MEAN || !p->axes)
		return XNND_NO_VALUE;
	*axis = __builtin_ctz(p->axes);
	return xnnd_shape_span(xnnd_build_shape(b, value), *axis, xnnd_build_rank(b, value)) == 1 ? node->inputs[0]
												  : XNND_NO_VALUE;
}

/* @centred / sqrt(@variance + epsilon), where the variance is that of what was centred, or its mean square. */
static uint32_t match_normalisation(struct xnnd_builder *b, uint32_t centred, uint32_t padded_variance)
{
	const uint32_t *sum = xnnd_match_binary(b, padded_variance, XNND_ADD);
	const uint32_t *difference = xnnd_match_binary(b, centred, XNND_SUB);
	struct xnnd_layer_norm_params p = { 0 };
	int mean_axis = -1;
	double epsilon;

	if (!sum || !xnnd_build_match_scalar(b, sum[1], &epsilon) ||
	    xnnd_build_rank(b, sum[1]) > xnnd_build_rank(b, centred))
		return XNND_NO_VALUE;

	uint32_t squares = match_trailing_mean(b, sum[0], &p.axis);
	const uint32_t *squared = xnnd_match_binary(b, squares, XNND_SQUARED_DIFFERENCE);

	p.epsilon = (float)epsilon;
	p.rms = !difference || match_trailing_mean(b, difference[1], &mean_axis) != difference[0] ||
		mean_axis != p.axis;
	if (xnnd_match_unary(b, squares, XNND_SQUARE) != centred &&
	    (p.rms || !squared || squared[0] != difference[0] || squared[1] != difference[1]))
		return XNND_NO_VALUE;
	return xnnd_build_layer_norm(b, p.rms ? centred : difference[0], &p, XNND_NO_VALUE, XNND_NO_VALUE);
}

/* True if @fn of @operands multiplies the first by @factor, to within a float's precision. */
static bool scales_by(struct xnnd_builder *b, enum xnnd_binary_fn fn, const uint32_t *operands, double factor)
{
	double found;

	if (!operands || !xnnd_build_match_scalar(b, operands[1], &found) ||
	    xnnd_build_rank(b, operands[1]) > xnnd_build_rank(b, operands[0]))
		return false;
	return fabs((fn == XNND_MUL ? found : 1 / found) / factor - 1) < 1e-7;
}

/* What @value is a multiple of, if the factor is @factor. */
static uint32_t match_scaled(struct xnnd_builder *b, uint32_t value, double factor)
{
	enum xnnd_binary_fn fn = xnnd_match_binary(b, value, XNND_MUL) ? XNND_MUL : XNND_DIV;
	const uint32_t *operands = xnnd_match_binary(b, value, fn);

	return scales_by(b, fn, operands, factor) ? operands[0] : XNND_NO_VALUE;
}

/* What @value is @addend more than. */
static uint32_t match_shifted(struct xnnd_builder *b, uint32_t value, double addend)
{
	const uint32_t *sum = xnnd_match_binary(b, value, XNND_ADD);
	bool fits = sum && is_scalar(b, sum[1], addend) && xnnd_build_rank(b, sum[1]) <= xnnd_build_rank(b, sum[0]);

	return fits ? sum[0] : XNND_NO_VALUE;
}

/* erf(@x / sqrt(2)) + 1 */
static bool is_gelu_gate(struct xnnd_builder *b, uint32_t value, uint32_t x)
{
	return match_scaled(b, xnnd_match_unary(b, match_shifted(b, value, 1), XNND_ERF), M_SQRT1_2) == x;
}

/* tanh(sqrt(2 / pi) * (@x + 0.044715 * @x^3)) + 1 */
static bool is_gelu_tanh_gate(struct xnnd_builder *b, uint32_t value, uint32_t x)
{
	uint32_t angle = xnnd_match_unary(b, match_shifted(b, value, 1), XNND_TANH);
	const uint32_t *sum = xnnd_match_binary(b, match_scaled(b, angle, sqrt(M_2_PI)), XNND_ADD);

	if (!sum || (sum[0] != x && sum[1] != x))
		return false;

	uint32_t cube = match_scaled(b, sum[sum[0] == x], 0.044715);

	return xnnd_match_unary(b, match_cofactor(b, cube, x), XNND_SQUARE) == x;
}

/* clamp(@x + 3, 0, 6) */
static bool is_hard_swish_gate(struct xnnd_builder *b, uint32_t value, uint32_t x)
{
	if (match_shifted(b, xnnd_match_unary(b, value, XNND_CLAMP), 3) != x)
		return false;

	const struct xnnd_unary_params *p = xnnd_build_value(b, value)->producer->params;

	return p->alpha == 0 && p->beta == 6;
}

/* Activations that are the product of x, a gate and a factor. */
static const struct gated {
	enum xnnd_unary_fn fn;
	double factor;
	bool (*is_gate)(struct xnnd_builder *b, uint32_t value, uint32_t x);
} gated_activations[] = {
	{ XNND_GELU, 0.5, is_gelu_gate },
	{ XNND_GELU_TANH, 0.5, is_gelu_tanh_gate },
	{ XNND_HARD_SWISH, 1.0 / 6, is_hard_swish_gate },
};

/* The x, if @fn of @in completes that product, in any order. */
static uint32_t match_gated(struct xnnd_builder *b, const struct gated *gated, enum xnnd_binary_fn fn,
			    const uint32_t *in)
{
	const uint32_t *inner = scales_by(b, fn, in, gated->factor) ? xnnd_match_binary(b, in[0], XNND_MUL) : NULL;

	for (int i = 0; inner && i < 2; i++)
		if (gated->is_gate(b, inner[!i], inner[i]))
			return inner[i];
	for (int i = 0; fn == XNND_MUL && i < 2; i++) {
		uint32_t unscaled = match_scaled(b, in[i], gated->factor);

		if (unscaled && gated->is_gate(b, unscaled, in[!i]))
			return in[!i];
		if (unscaled && gated->is_gate(b, in[!i], unscaled))
			return unscaled;
	}
	return XNND_NO_VALUE;
}

/* What @value is the reciprocal of. ONNX has no reciprocal square root, so exporters also divide 1 by the root. */
static uint32_t match_reciprocal(struct xnnd_builder *b, uint32_t value)
{
	const uint32_t *quotient = xnnd_match_binary(b, value, XNND_DIV);

	if (quotient && is_scalar(b, quotient[0], 1) &&
	    xnnd_build_rank(b, quotient[0]) <= xnnd_build_rank(b, quotient[1]))
		return quotient[1];
	return xnnd_match_unary(b, value, XNND_RECIPROCAL);
}

static uint32_t match_binary_idiom(struct xnnd_builder *b, enum xnnd_binary_fn fn, const uint32_t *in)
{
	uint32_t found = XNND_NO_VALUE;

	if (xnnd_build_dtype(b, in[0]) != XNND_F32 || (fn != XNND_MUL && fn != XNND_DIV))
		return found;
	for (size_t i = 0; i < XNND_COUNT(gated_activations); i++) {
		uint32_t x = match_gated(b, &gated_activations[i], fn, in);

		if (x)
			return xnnd_build_unary(b, gated_activations[i].fn, x);
	}
	if (fn == XNND_DIV)
		return match_normalisation(b, in[0], xnnd_match_unary(b, in[1], XNND_SQRT));
	for (int i = 0; !found && i < 2; i++) {
		uint32_t root = match_reciprocal(b, in[i]);

		found = match_normalisation(b, in[1 - i],
					    root ? xnnd_match_unary(b, root, XNND_SQRT)
						 : xnnd_match_unary(b, in[i], XNND_RSQRT));
	}
	return found ? found : match_swish(b, in);
}

/* True if @value is the constant 0, 1, 2... along its last axis. */
static bool is_counting(struct xnnd_builder *b, uint32_t value, int64_t length)
{
	const struct xnnd_value *v = xnnd_build_value(b, value);
	bool fits = v->is_constant && v->shape.rank && v->shape.dims[v->shape.rank - 1] == length &&
		    xnnd_shape_count(&v->shape) == (size_t)length && (v->dtype == XNND_I32 || v->dtype == XNND_I64);
	const void *data = fits ? xnnd_build_data(b, value) : NULL;

	for (int64_t i = 0; data && i < length; i++)
		if (xnnd_element_get_int(v->dtype, data, (size_t)i) != i)
			return false;
	return data;
}

/* A one-hot matrix times the weights picks rows of them. An index out of range picks an added row of zeros. */
static uint32_t match_embedding(struct xnnd_builder *b, const uint32_t *in, const struct xnnd_shape *result)
{
	const struct xnnd_node *cast = xnnd_build_producer(b, xnnd_match_unshaped(b, in[0]), &xnnd_op_cast);
	uint32_t hot = cast ? xnnd_match_unshaped(b, cast->inputs[0]) : XNND_NO_VALUE;
	const uint32_t *equal = xnnd_match_binary(b, hot, XNND_EQUAL);
	const int64_t *dims = xnnd_build_shape(b, in[1])->dims;

	for (int i = 0; equal && xnnd_build_is_constant(b, in[1]) && i < 2; i++) {
		uint32_t index = equal[i];

		if (xnnd_build_count(b, index) * (size_t)dims[1] != xnnd_build_count(b, hot) ||
		    !is_counting(b, equal[1 - i], dims[1]))
			continue;

		uint32_t rows[] = { xnnd_build_move_axis(b, in[1], 0, 1),
				    xnnd_build_full(b, XNND_F32, &XNND_SHAPE(1, dims[0]), 0) };
		uint32_t table = xnnd_build_concat(b, rows, 2, 0);

		if (in[2])
			table = xnnd_build_binary(b, XNND_ADD, table, in[2]);
		/* Both -1 and the depth name the last row. */
		index = xnnd_build_binary_scalar(b, XNND_MINIMUM, xnnd_build_binary_scalar(b, XNND_MAXIMUM, index, -1),
						 (double)dims[1]);
		return xnnd_build_reshape(
			b, xnnd_build_gather(b, table, xnnd_build_reshape(b, index, &XNND_SHAPE(XNND_DIM_OPEN)), 0, 0),
			result);
	}
	return XNND_NO_VALUE;
}

/* "Is any element above minus infinity?", as attention asks of each row, needs only the row's maximum. */
static uint32_t match_any_unmasked(struct xnnd_builder *b, const struct xnnd_reduce_params *p, uint32_t x)
{
	const uint32_t *masked = xnnd_match_binary(
		b, xnnd_match_unshaped(b, xnnd_match_unary(b, xnnd_match_unshaped(b, x), XNND_NOT)), XNND_EQUAL);

	if (p->fn != XNND_REDUCE_MAX || !masked || !is_scalar(b, masked[1], -INFINITY))
		return XNND_NO_VALUE;
	x = xnnd_build_reshape(b, masked[0], xnnd_build_shape(b, x));
	return xnnd_build_binary_scalar(b, XNND_NOT_EQUAL, xnnd_build_reduce(b, XNND_REDUCE_MAX, x, p->axes, true),
					-INFINITY);
}

static bool find_idiom(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_value *result = rewrite->old->values[node->outputs[0]];

	if (result->is_constant)
		return false;
	if (node->op == &xnnd_op_select)
		*out = match_prelu(rewrite->b, in);
	else if (node->op == &xnnd_op_binary)
		*out = match_binary_idiom(rewrite->b, ((const struct xnnd_binary_params *)node->params)->fn, in);
	else if (node->op == &xnnd_op_reduce)
		*out = match_any_unmasked(rewrite->b, node->params, in[0]);
	else if (node->op == &xnnd_op_linear)
		*out = match_embedding(rewrite->b, in, &result->shape);
	return *out;
}

void xnnd_pass_idioms(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, find_idiom, NULL);
}
