/*
 * angle.c: ONNX has no atan2, so exporters write atan(y / x), turned by pi where x is negative. That is NaN at the
 * origin, and on the wrong side where x is -0. Other runtimes' transforms leave rounding noise there, and never notice;
 * ours give exact zeros.
 */
#include <math.h>

#include "lib/import/onnx/ops/shared.h"
#include "lib/ops/signal.h"

#define PI_TOLERANCE 1e-3 /* as float16 rounds it */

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

/* True if @value is part of a Fourier transform's result, however it was rearranged. */
static bool is_from_transform(struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;

	while (node && (node->op->flags & XNND_OP_MOVES || node->op == &xnnd_op_implicit_cast))
		node = xnnd_build_value(b, node->inputs[0])->producer;
	return node && node->op == &xnnd_op_dft;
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
	bool turns_up = of_y.zero_is_positive || is_from_transform(b, ratio[0]);
	uint32_t y = with_zero_as(b, ratio[0], turns_up ? 0.0 : -0.0);
	uint32_t angle = xnnd_build_binary(b, XNND_ATAN2, y, with_zero_as(b, ratio[1], 0.0));

	return xnnd_build_result_like(b, xnnd_build_broadcast(b, angle, xnnd_build_shape(b, select)), select);
}
