/*
 * angle.c: ONNX has no atan2, so exporters write atan(y / x), turned by pi where x is negative. That is NaN at the
 * origin, and on the wrong side where x is -0. Other runtimes' transforms leave rounding noise there, and never notice;
 * ours give exact zeros.
 */
#include <math.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/signal.h"

#define PI_TOLERANCE 1e-3 /* as float16 rounds it */
#define MAX_MOVES 16	  /* between a transform and its angle; exporters need about four */

/* A select whose condition compares @subject with zero. */
struct sign_test {
	uint32_t subject, if_negative, if_positive;
	bool zero_is_positive;
};

static const uint32_t *operands_of(struct xnnd_builder *b, uint32_t value, enum xnnd_binary_fn fn)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, &xnnd_op_binary);

	return node && ((const struct xnnd_binary_params *)node->params)->fn == fn ? node->inputs : NULL;
}

static bool match_sign_test(struct xnnd_builder *b, const uint32_t select[3], struct sign_test *test)
{
	static const struct {
		enum xnnd_binary_fn fn;
		bool holds_if_positive, zero_is_positive;
	} comparisons[] = {
		{ XNND_GREATER, true, false },
		{ XNND_GREATER_EQUAL, true, true },
		{ XNND_LESS, false, true },
		{ XNND_LESS_EQUAL, false, false },
	};

	for (size_t i = 0; i < XNND_COUNT(comparisons); i++) {
		const uint32_t *compared = operands_of(b, select[0], comparisons[i].fn);
		int positive = comparisons[i].holds_if_positive ? 1 : 2;
		double bound;

		if (!compared || !xnnd_build_match_scalar(b, compared[1], &bound) || bound != 0)
			continue;
		*test = (struct sign_test){ compared[0], select[3 - positive], select[positive],
					    comparisons[i].zero_is_positive };
		return true;
	}
	return false;
}

/* (y, x) if @value is atan(y / x). */
static const uint32_t *match_slope_angle(struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *node = xnnd_build_producer(b, value, &xnnd_op_unary);

	if (!node || ((const struct xnnd_unary_params *)node->params)->fn != XNND_ATAN)
		return NULL;
	return operands_of(b, node->inputs[0], XNND_DIV);
}

/* True if @value is @angle plus the constant @turn. */
static bool is_turned(struct xnnd_builder *b, uint32_t value, uint32_t angle, double turn)
{
	const uint32_t *sum = operands_of(b, value, XNND_ADD);
	const uint32_t *terms = sum ? sum : operands_of(b, value, XNND_SUB);
	double constant;

	if (!terms || terms[0] != angle || !xnnd_build_match_scalar(b, terms[1], &constant))
		return false;
	return fabs((sum ? constant : -constant) - turn) < PI_TOLERANCE;
}

/*
 * If @value is part of a Fourier transform's result, however that was cut and turned: a constant that is true where
 * the first bin lies. Otherwise XNND_NO_VALUE.
 */
static uint32_t find_first_bin(struct xnnd_builder *b, uint32_t value, int depth)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;
	const struct xnnd_shape *shape = xnnd_build_shape(b, value);

	if (!node || depth == MAX_MOVES)
		return XNND_NO_VALUE;
	if (node->op == &xnnd_op_dft) {
		uint32_t bins = xnnd_build_positions(b, shape->dims[shape->rank - 2], shape->rank - 2, shape->rank);

		return xnnd_build_broadcast(b, xnnd_build_binary_scalar(b, XNND_EQUAL, bins, 0), shape);
	}
	if (node->op == &xnnd_op_implicit_cast)
		return find_first_bin(b, node->inputs[0], depth + 1);
	if (!(node->op->flags & XNND_OP_MOVES) || node->n_inputs != 1)
		return XNND_NO_VALUE;

	uint32_t before = find_first_bin(b, node->inputs[0], depth + 1);

	return before ? XNND_BUILD(b, node->op, node->params, before) : XNND_NO_VALUE;
}

static uint32_t with_zero_as(struct xnnd_builder *b, uint32_t x, double zero)
{
	uint32_t is_zero = xnnd_build_binary_scalar(b, XNND_EQUAL, x, 0);

	return xnnd_build_select(b, is_zero, xnnd_build_scalar(b, xnnd_build_dtype(b, x), zero), x);
}

uint32_t onnx_match_atan2(struct xnnd_builder *b, uint32_t select)
{
	const struct xnnd_node *outer = xnnd_build_producer(b, onnx_widen(b, select), &xnnd_op_select);
	struct sign_test of_x, of_y;

	if (!outer || !match_sign_test(b, outer->inputs, &of_x) || !of_x.zero_is_positive)
		return select;

	const struct xnnd_node *inner = xnnd_build_producer(b, of_x.if_negative, &xnnd_op_select);
	const uint32_t *ratio = match_slope_angle(b, of_x.if_positive);

	if (!inner || !ratio || !match_sign_test(b, inner->inputs, &of_y))
		return select;
	if (ratio[0] != of_y.subject || ratio[1] != of_x.subject)
		return select;
	if (!is_turned(b, of_y.if_positive, of_x.if_positive, M_PI) ||
	    !is_turned(b, of_y.if_negative, of_x.if_positive, -M_PI))
		return select;

	/*
	 * Along the x axis the file's own choice between pi and -pi stands, whatever the sign of y's zero. But the
	 * first bin of a real signal lies there always, and a model has learnt its phase as pi, which is also where
	 * ONNX Runtime's rounding puts it.
	 */
	uint32_t first_bin = find_first_bin(b, ratio[0], 0);
	uint32_t y = with_zero_as(b, ratio[0], of_y.zero_is_positive ? 0.0 : -0.0);

	if (first_bin)
		y = xnnd_build_select(b, first_bin, with_zero_as(b, ratio[0], 0.0), y);

	uint32_t angle = xnnd_build_binary(b, XNND_ATAN2, y, with_zero_as(b, ratio[1], 0.0));

	return xnnd_build_result_like(b, xnnd_build_broadcast(b, angle, xnnd_build_shape(b, select)), select);
}
