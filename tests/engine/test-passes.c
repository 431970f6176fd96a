/* The passes: patterns fuse, and what only looks like one keeps its meaning. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "lib/ops/scalar.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

static uint32_t pointwise(struct xnnd_builder *b, uint32_t x, uint64_t seed)
{
	struct xnnd_conv_options options = { xnnd_window_unit(), 1, .channels_first = true };

	return xnnd_build_conv(b, x, test_build_random(b, seed, XNND_F32, &XNND_SHAPE(6, 6, 1, 1)), XNND_NO_VALUE,
			       &options);
}

static uint32_t residual_block(struct xnnd_builder *b, uint32_t x)
{
	uint32_t y = xnnd_build_binary(b, XNND_MUL, pointwise(b, x, 1),
				       test_build_random(b, 2, XNND_F32, &XNND_SHAPE(6, 1, 1)));

	y = xnnd_build_unary_with(b, XNND_CLAMP, y, 0, 6);
	return pointwise(b, xnnd_build_unary(b, XNND_HARD_SWISH, xnnd_build_binary(b, XNND_ADD, pointwise(b, y, 3), y)),
			 4);
}

static uint32_t channel_shuffle(struct xnnd_builder *b, uint32_t x)
{
	x = xnnd_build_reshape(b, pointwise(b, x, 1), &XNND_SHAPE(1, 2, 3, 4, 5));
	return pointwise(b, xnnd_build_reshape(b, xnnd_build_move_axis(b, x, 1, 2), &XNND_SHAPE(1, 6, 4, 5)), 2);
}

static uint32_t spelt_out_norm(struct xnnd_builder *b, uint32_t x)
{
	uint32_t centred = xnnd_build_binary(b, XNND_SUB, x, xnnd_build_reduce(b, XNND_REDUCE_MEAN, x, 8, true));
	uint32_t variance =
		xnnd_build_reduce(b, XNND_REDUCE_MEAN, xnnd_build_binary_scalar(b, XNND_POW, centred, 2), 8, true);

	x = xnnd_build_binary(b, XNND_DIV, centred,
			      xnnd_build_unary(b, XNND_SQRT, xnnd_build_binary_scalar(b, XNND_ADD, variance, 1e-3)));
	return xnnd_build_binary(b, XNND_MUL, x, test_build_random(b, 1, XNND_F32, &XNND_SHAPE(5)));
}

static uint32_t gated_halves(struct xnnd_builder *b, uint32_t x)
{
	uint32_t gate = xnnd_build_unary(b, XNND_SIGMOID, xnnd_build_narrow(b, x, 2, 2, 2));

	return xnnd_build_binary(b, XNND_MUL, xnnd_build_unary(b, XNND_TANH, xnnd_build_narrow(b, x, 2, 0, 2)), gate);
}

static uint32_t spelt_out_prelu(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_GREATER, x, 0), x,
				 xnnd_build_binary(b, XNND_MUL, test_build_random(b, 1, XNND_F32, &XNND_SHAPE(5)), x));
}

static uint32_t one_hot_product(struct xnnd_builder *b, uint32_t x)
{
	uint32_t index =
		xnnd_build_unsqueeze(b, xnnd_build_cast(b, xnnd_build_binary_scalar(b, XNND_MUL, x, 9), XNND_I32), 4);
	uint32_t hot = xnnd_build_binary(b, XNND_EQUAL, index, xnnd_build_iota(b, XNND_I32, 6, 0, 1));

	return xnnd_build_matmul(b, xnnd_build_cast(b, hot, XNND_F32),
				 test_build_random(b, 1, XNND_F32, &XNND_SHAPE(6, 3)));
}

static uint32_t masked_rows(struct xnnd_builder *b, uint32_t x)
{
	uint32_t scores = xnnd_build_unary(
		b, XNND_LOG, xnnd_build_unary_with(b, XNND_CLAMP, xnnd_build_binary_scalar(b, XNND_SUB, x, 0.6), 0, 1));
	uint32_t is_open = xnnd_build_unary(b, XNND_NOT, xnnd_build_binary_scalar(b, XNND_EQUAL, scores, -INFINITY));

	return xnnd_build_select(b, xnnd_build_reduce(b, XNND_REDUCE_MAX, is_open, 8, true), x,
				 xnnd_build_scalar(b, XNND_F32, 0));
}

static uint32_t spelt_out_hard_swish(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_binary(b, XNND_MUL,
				 xnnd_build_unary_with(b, XNND_HARD_SIGMOID, pointwise(b, x, 1), 1.0f / 6, 0.5f),
				 pointwise(b, x, 1));
}

/* Only the casts that the graph spells out are left, whatever moves the halves in between. */
static uint32_t moved_halves(struct xnnd_builder *b, uint32_t x)
{
	struct xnnd_pad_params pad = { .mode = XNND_PAD_REFLECT, .before = { 0, 0, 1 } };
	uint32_t rows = xnnd_build_ints(b, XNND_I32, &XNND_SHAPE(3), (int64_t[]){ 4, 0, 1 });

	x = xnnd_build_unary(b, XNND_TANH, xnnd_build_cast(b, x, XNND_F16));
	x = xnnd_build_gather(b, xnnd_build_pad(b, x, &pad, XNND_NO_VALUE), rows, 2, 0);
	x = xnnd_build_reshape(b, xnnd_build_move_axis(b, xnnd_build_narrow(b, x, 3, 1, 4), 1, 2), &XNND_SHAPE(9, 8));
	return xnnd_build_cast(b, xnnd_build_reduce(b, XNND_REDUCE_SUM, x, 2, false), XNND_F32);
}

static uint32_t normalised_halves(struct xnnd_builder *b, uint32_t x)
{
	x = xnnd_build_cast(b, xnnd_build_binary_scalar(b, XNND_GREATER, x, 0), XNND_F16);
	x = xnnd_build_layer_norm(b, x, &(struct xnnd_layer_norm_params){ .axis = 2, .epsilon = 1 }, XNND_NO_VALUE,
				  XNND_NO_VALUE);
	return xnnd_build_cast(b, xnnd_build_softmax(b, x, 3, false), XNND_F32);
}

static const struct pattern {
	uint32_t (*build)(struct xnnd_builder *b, uint32_t x);
	const char *steps;
} patterns[] = {
	{ residual_block, "copy gemm gemm gemm copy " },
	{ channel_shuffle, "copy gemm copy gemm copy " },
	{ spelt_out_norm, "layer_norm " },
	{ spelt_out_hard_swish, "copy gemm copy " },
	{ gated_halves, "chain " },
	{ spelt_out_prelu, "chain " },
	{ one_hot_product, "chain cast binary binary gather " },
	{ masked_rows, "chain reduce binary select " },
	{ moved_halves, "cast cast chain pad gather copy reduce " },
	{ normalised_halves, "binary cast layer_norm softmax " },
};

static void build_pattern(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	out[0] = ((const struct pattern *)context)->build(b, in[0]);
}

START_TEST(patterns_become_few_steps)
{
	uint64_t seed = 1;
	struct test_graph graph = { build_pattern, &patterns[_i],
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 6, 4, 5)) } };
	struct test_outcome outcome;
	char names[sizeof(outcome.steps)] = "";

	test_assert_optimised_agrees(&graph, 1e-5);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	for (const char *line = outcome.steps; *line; line = strchr(line, '\n') + 1) {
		line = strchr(line, ' ') + 1;
		strncat(names, line, strcspn(line, " ") + 1);
	}
	ck_assert_str_eq(names, patterns[_i].steps);
	test_outcome_fini(&outcome);
	free((void *)graph.inputs[0].data);
}
END_TEST

/* The gate of GELU, of its form with tanh, or of hard swish. With an @error, one of its numbers is only near. */
static uint32_t build_gate(struct xnnd_builder *b, int kind, uint32_t x, double error)
{
	if (kind == 2)
		return xnnd_build_unary_with(b, XNND_CLAMP, xnnd_build_binary_scalar(b, XNND_ADD, x, 3 + error), 0, 6);

	uint32_t cube = xnnd_build_binary_scalar(b, XNND_POW, x, 3);
	uint32_t sum = xnnd_build_binary(b, XNND_ADD, x, xnnd_build_binary_scalar(b, XNND_MUL, cube, 0.044715 + error));
	uint32_t inner = kind ? xnnd_build_binary_scalar(b, XNND_MUL, sum, sqrt(M_2_PI))
			      : xnnd_build_binary_scalar(b, XNND_DIV, x, M_SQRT2 + error);

	return xnnd_build_binary_scalar(b, XNND_ADD, xnnd_build_unary(b, kind ? XNND_TANH : XNND_ERF, inner), 1);
}

/* *context chooses the order of the three factors, whether the gate is exact, and its kind. */
static void build_gated(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	int form = *(const int *)context % 6, kind = *(const int *)context / 6;
	uint32_t factors[] = { in[0], build_gate(b, kind, in[0], form < 3 ? 0 : 0.004),
			       xnnd_build_scalar(b, XNND_F32, kind == 2 ? 1.0 / 6 : 0.5) };

	out[0] = xnnd_build_binary(b, XNND_MUL,
				   xnnd_build_binary(b, XNND_MUL, factors[form % 3], factors[(form + 1) % 3]),
				   factors[(form + 2) % 3]);
}

START_TEST(a_gated_activation_is_found_in_each_order_and_only_when_exact)
{
	uint64_t seed = 1;
	struct test_graph graph = { build_gated, &_i,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(50)) } };
	struct xnnd_model *model = test_graph_model(&graph, NULL);
	struct xnnd_plan *plan;
	struct xnnd_error err;

	test_assert_optimised_agrees(&graph, 1e-6);
	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ 0 }, &plan, &err), &err);
	ck_assert_int_eq(xnnd_plan_step(plan, 0)->flops == 50, _i % 6 < 3); /* one link, or several */
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	free((void *)graph.inputs[0].data);
}
END_TEST

/* 0.3 and 0.4 times two inputs: as floats, as bytes, or times the normalised inputs. */
static uint32_t small_layer(struct xnnd_builder *b, uint32_t x, int kind)
{
	uint32_t bytes = xnnd_build_ints(b, XNND_I8, &XNND_SHAPE(1, 2), (int64_t[]){ 3, 4 });
	uint32_t weights = xnnd_build_dequantize_fixed(b, bytes, 0.1f, 0);

	if (kind == 2)
		return xnnd_build_layer_norm(b, x, &(struct xnnd_layer_norm_params){ .axis = 1 }, weights,
					     XNND_NO_VALUE);
	if (kind == 1)
		x = xnnd_build_dequantize_fixed(b, xnnd_build_quantize_fixed(b, x, XNND_I8, 1, 0), 1, 0);
	return xnnd_build_linear(b, x, weights, XNND_NO_VALUE, false);
}

static void build_rounding(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint32_t sum =
		xnnd_build_binary_scalar(b, XNND_ADD, small_layer(b, in[0], *(const int *)context / 2), 0x1.8p23);

	out[0] = *(const int *)context % 2 ? xnnd_build_binary_scalar(b, XNND_SUB, sum, 0x1.8p23)
					   : xnnd_build_binary_scalar(b, XNND_ADD, sum, -0x1.8p23);
}

START_TEST(adding_and_subtracting_a_large_number_rounds_a_layer)
{
	struct test_graph graph = { build_rounding, &_i,
				    .inputs = { { XNND_F32, XNND_SHAPE(2, 2), (float[]){ 1, 2, -9, 1 } } } };
	float product[] = { 1, -2 }, norm[] = { 0, 0, 0, 0 };
	struct xnnd_tensor want = { XNND_F32, XNND_SHAPE(2, _i < 4 ? 1 : 2), _i < 4 ? product : norm };
	struct test_outcome outcome;

	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	test_assert_close(&outcome.outputs[0], &want, 0);
	test_outcome_fini(&outcome);
}
END_TEST

static void build_step(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	uint32_t steep = xnnd_build_binary_scalar(b, XNND_MUL, small_layer(b, in[0], 0), 3e38);

	out[0] = xnnd_build_unary_with(b, XNND_CLAMP, steep, 0, 1);
}

START_TEST(a_huge_factor_does_not_overflow_the_terms_of_a_layer)
{
	struct test_graph graph = { build_step,
				    .inputs = { { XNND_F32, XNND_SHAPE(2, 2), (float[]){ -9, 8, 9, -8 } } } };
	struct test_outcome outcome;

	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	test_assert_close(&outcome.outputs[0], &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(2, 1), (float[]){ 1, 0 } },
			  0);
	test_outcome_fini(&outcome);
}
END_TEST

static void build_function(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	out[0] = XNND_BUILD(b, &xnnd_op_unary, context, in[0]);
}

START_TEST(vector_functions_match_the_c_library)
{
	static const float special[] = { 0,  -0.0f, 1e-20f, -1e-20f, 1e-4f,  87,       88.5f,
					 89, -87,   -100,   1e30f,   -1e30f, INFINITY, NAN };
	struct xnnd_unary_params params = { (enum xnnd_unary_fn)_i, 0.3f, 0.6f };
	float x[403], y[XNND_COUNT(x)];
	struct test_graph graph = { build_function, &params, .inputs = { { XNND_F32, XNND_SHAPE(XNND_COUNT(x)), x } } };
	struct test_outcome outcome;

	for (size_t i = 0; _i != XNND_NOT && i < XNND_COUNT(x); i++) {
		x[i] = i < XNND_COUNT(special) ? special[i] : ((float)i - 210) * fabsf((float)i - 210) / 2000;
		y[i] = (float)xnnd_unary_apply(&params, x[i]);
	}
	ck_assert_int_eq(test_graph_run(&graph, &outcome), _i == XNND_NOT ? -ENOTSUP : 0);
	if (_i != XNND_NOT) {
		test_assert_close(&outcome.outputs[0], &(struct xnnd_tensor){ XNND_F32, graph.inputs[0].shape, y },
				  5e-7);
		test_assert_optimised_agrees(&graph, 5e-7);
	}
	test_outcome_fini(&outcome);
}
END_TEST

static void build_division(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	for (int k = 0; k < 4; k++)
		out[k] = xnnd_build_binary(b, (enum xnnd_binary_fn)(XNND_DIV + k), in[0], in[1]);
}

START_TEST(integer_division_rounds_as_named_and_never_traps)
{
	int64_t x[] = { -7, 7, INT64_MIN }, y[] = { 2, -2, -1 };
	int64_t wanted[4][3] = { { -3, -3, INT64_MIN }, { -4, -4, INT64_MIN }, { 1, -1, 0 }, { -1, 1, 0 } };
	struct test_graph graph = {
		build_division, NULL, { { XNND_I64, XNND_SHAPE(3), x }, { XNND_I64, XNND_SHAPE(3), y } }, .n_outputs = 4
	};
	struct test_outcome outcome;

	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	for (int k = 0; k < 4; k++)
		ck_assert_mem_eq(outcome.outputs[k].data, wanted[k], sizeof(x));
	test_outcome_fini(&outcome);
	y[1] = 0;
	ck_assert_int_eq(test_graph_run(&graph, &outcome), -EDOM);
	test_outcome_fini(&outcome);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, patterns_become_few_steps, 0, XNND_COUNT(patterns));
	tcase_add_loop_test(tests, a_gated_activation_is_found_in_each_order_and_only_when_exact, 0, 18);
	tcase_add_loop_test(tests, adding_and_subtracting_a_large_number_rounds_a_layer, 0, 6);
	tcase_add_test(tests, a_huge_factor_does_not_overflow_the_terms_of_a_layer);
	tcase_add_loop_test(tests, vector_functions_match_the_c_library, 0, XNND_IS_NAN);
	tcase_add_test(tests, integer_division_rounds_as_named_and_never_traps);
}
