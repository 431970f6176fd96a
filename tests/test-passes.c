/* The passes and the memory plan: random graphs give the same results with and without them, and patterns fuse. */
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
#include "lib/ops/reduce.h"
#include "lib/ops/scalar.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define N_NODES 22
#define MAX_ELEMENTS 3000

/* Each maker adds a node that reads @x, and perhaps an earlier value. */
struct maker {
	struct xnnd_builder *b;
	uint64_t seed;
	uint32_t values[N_NODES + 2], n_values;
};

static int pick(struct maker *m, int low, int high)
{
	return test_between(&m->seed, low, high);
}

static const struct xnnd_shape *shape_of(const struct maker *m, uint32_t x)
{
	return xnnd_build_shape(m->b, x);
}

static int pick_axis(struct maker *m, uint32_t x)
{
	return pick(m, 0, shape_of(m, x)->rank - 1);
}

static uint32_t make_unary(struct maker *m, uint32_t x)
{
	static const enum xnnd_unary_fn fns[] = { XNND_CLAMP,	   XNND_TANH,	    XNND_SIGMOID, XNND_NEG,
						  XNND_HARD_SWISH, XNND_LEAKY_RELU, XNND_SIN };

	return xnnd_build_unary_with(m->b, fns[pick(m, 0, XNND_COUNT(fns) - 1)], x, -0.25f, 0.5f);
}

/* An earlier value that broadcasts to @x if there is one, or else a constant that does. */
static uint32_t pick_partner(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape = *shape_of(m, x);

	for (int attempt = pick(m, 0, 3) * 4; attempt > 0; attempt--) {
		uint32_t other = m->values[pick(m, 0, (int)m->n_values - 1)];
		struct xnnd_shape both = shape;

		if (xnnd_shape_broadcast(&both, shape_of(m, other)) && xnnd_shape_equal(&both, &shape))
			return other;
	}
	for (int i = 0; i < shape.rank; i++)
		shape.dims[i] = pick(m, 0, 2) ? 1 : shape.dims[i];
	return test_build_random(m->b, test_random(&m->seed), XNND_F32, &shape);
}

static uint32_t make_binary(struct maker *m, uint32_t x)
{
	static const enum xnnd_binary_fn fns[] = { XNND_ADD, XNND_ADD, XNND_SUB, XNND_MUL, XNND_MAXIMUM, XNND_PRELU };
	uint32_t operands[2] = { x, pick_partner(m, x) };
	int first = !pick(m, 0, 3);

	return xnnd_build_binary(m->b, fns[pick(m, 0, XNND_COUNT(fns) - 1)], operands[first], operands[!first]);
}

static uint32_t make_transpose(struct maker *m, uint32_t x)
{
	int from = pick_axis(m, x);

	return xnnd_build_move_axis(m->b, x, from, pick_axis(m, x));
}

static uint32_t make_reshape(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape = { .rank = pick(m, 2, 5) };
	int64_t left = (int64_t)xnnd_build_count(m->b, x);
	int axis = pick_axis(m, x);

	if (pick(m, 0, 1) && shape_of(m, x)->rank < 6)
		return shape_of(m, x)->dims[axis] == 1 && shape_of(m, x)->rank > 1
			       ? xnnd_build_squeeze(m->b, x, axis)
			       : xnnd_build_unsqueeze(m->b, x, axis);
	for (int i = 0; i < shape.rank; left /= shape.dims[i++]) {
		shape.dims[i] = i + 1 == shape.rank ? left
				: pick(m, 0, 1)	    ? XNND_MAX(shape_of(m, x)->dims[i], 1)
						    : pick(m, 1, 6);
		while (left % shape.dims[i])
			shape.dims[i]--;
	}
	return xnnd_build_reshape(m->b, x, &shape);
}

static uint32_t make_slice(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), start = pick(m, 0, (int)shape_of(m, x)->dims[axis] / 2), step = pick(m, -1, 3);

	return step < 0 ? xnnd_build_range_of(m->b, x, axis, -1, INT64_MIN, -1)
			: xnnd_build_range_of(m->b, x, axis, start, INT64_MAX, step == 2 ? 2 : 1);
}

static uint32_t make_concat(struct maker *m, uint32_t x)
{
	uint32_t parts[] = { xnnd_build_broadcast(m->b, pick_partner(m, x), shape_of(m, x)), x, x };
	int axis = pick_axis(m, x);

	return xnnd_build_concat(m->b, parts, (uint32_t)pick(m, 2, 3), axis);
}

static uint32_t make_pad(struct maker *m, uint32_t x)
{
	struct xnnd_pad_params pad = { .mode = pick(m, 0, 2) ? XNND_PAD_CONSTANT : XNND_PAD_EDGE };
	int axis = pick_axis(m, x);

	pad.before[axis] = pick(m, 0, 2);
	pad.after[axis] = pick(m, 0, 1);
	return xnnd_build_pad(m->b, x, &pad, XNND_NO_VALUE);
}

static uint32_t make_reduction(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), kind = pick(m, 0, 3);

	if (kind == 3)
		return xnnd_build_gather(
			m->b, x, xnnd_build_ints(m->b, XNND_I32, &XNND_SHAPE(3), (int64_t[]){ -1, 0, 0 }), axis, 0);
	return kind ? xnnd_build_reduce(m->b, kind == 1 ? XNND_REDUCE_MEAN : XNND_REDUCE_MAX, x, 1u << axis, true)
		    : xnnd_build_softmax(m->b, x, axis, false);
}

static uint32_t make_layer(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape = *shape_of(m, x);
	struct xnnd_conv_options options = { xnnd_window_unit(), 1, .channels_first = pick(m, 0, 3) };
	bool is_conv = shape.rank == 3 || shape.rank == 4;
	int channel_axis = is_conv && options.channels_first ? 1 : shape.rank - 1;
	int64_t depth = shape.dims[channel_axis], width = pick(m, 0, 1) && depth < 20 ? depth : pick(m, 1, 9);

	shape.rank = is_conv ? shape.rank : 2;
	for (int i = 1, spatial = 0; is_conv && i < shape.rank; i++) {
		if (i != channel_axis) {
			shape.dims[i] =
				2 * (options.window.before[spatial] = options.window.after[spatial] = pick(m, 0, 1)) +
				1;
			spatial++;
		}
	}
	shape.dims[0] = width;
	shape.dims[is_conv ? channel_axis : 1] = depth;

	uint32_t weights = xnnd_build_binary_scalar(m->b, XNND_MUL, test_build_random(m->b, m->seed, XNND_F32, &shape),
						    0.5 / sqrt((double)depth));

	return is_conv ? xnnd_build_conv(m->b, x, weights, XNND_NO_VALUE, &options)
		       : xnnd_build_linear(m->b, x, weights, XNND_NO_VALUE, false);
}

static uint32_t make_broadcast(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape;
	int axis = pick(m, 0, shape_of(m, x)->rank);

	if (shape_of(m, x)->rank == XNND_MAX_RANK)
		return x;
	shape = *shape_of(m, x = xnnd_build_unsqueeze(m->b, x, axis));
	shape.dims[axis] = pick(m, 1, 3);
	return xnnd_build_broadcast(m->b, x, &shape);
}

static uint32_t make_product(struct maker *m, uint32_t x)
{
	const struct xnnd_shape *shape = shape_of(m, x);
	uint32_t y = xnnd_build_broadcast(m->b, pick_partner(m, x), shape);

	if (shape->rank < 2 || shape->dims[shape->rank - 2] > 64)
		return x;
	y = xnnd_build_matmul(m->b, x, xnnd_build_move_axis(m->b, y, shape->rank - 2, shape->rank - 1));
	return xnnd_build_binary_scalar(m->b, XNND_DIV, y, (double)shape->dims[shape->rank - 1]);
}

static uint32_t make_choice(struct maker *m, uint32_t x)
{
	uint32_t y = pick_partner(m, x);

	return xnnd_build_select(m->b, xnnd_build_binary(m->b, XNND_LESS, x, y), y, x);
}

static uint32_t make_doubles(struct maker *m, uint32_t x)
{
	x = make_slice(m, make_transpose(m, xnnd_build_cast(m->b, x, XNND_F64)));
	return xnnd_build_cast(m->b, make_unary(m, x), XNND_F32);
}

/* Adds the sum of nothing, or the mean of everything as a scalar. */
static uint32_t make_degenerate(struct maker *m, uint32_t x)
{
	uint32_t nothing = xnnd_build_narrow(m->b, x, pick_axis(m, x), 0, 0), all = (1u << shape_of(m, x)->rank) - 1;
	uint32_t scalar = pick(m, 0, 1) ? xnnd_build_reduce(m->b, XNND_REDUCE_SUM, nothing, all, false)
					: xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, x, all, false);

	return xnnd_build_binary(m->b, XNND_ADD, make_unary(m, scalar), x);
}

/* A layer norm only if the axes happen to be the last ones, both times. */
static uint32_t make_norm(struct maker *m, uint32_t x)
{
	uint32_t all = (1u << shape_of(m, x)->rank) - 1, axes = all >> pick_axis(m, x);

	axes = pick(m, 0, 2) ? all - axes / 2 : axes;
	if (pick(m, 0, 1))
		x = xnnd_build_binary(m->b, XNND_SUB, x,
				      xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, x, pick(m, 0, 3) ? axes : 1, true));

	uint32_t variance =
		xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, xnnd_build_unary(m->b, XNND_SQUARE, x), axes, true);

	return xnnd_build_binary(
		m->b, XNND_MUL, x,
		xnnd_build_unary(m->b, XNND_RSQRT, xnnd_build_binary_scalar(m->b, XNND_ADD, variance, 0.5)));
}

static void build_random(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	static uint32_t (*const makers[])(struct maker *, uint32_t) = {
		make_unary,   make_unary,     make_binary,  make_binary, make_binary,  make_transpose,	make_transpose,
		make_reshape, make_reshape,   make_slice,   make_concat, make_pad,     make_reduction,	make_layer,
		make_layer,   make_broadcast, make_product, make_choice, make_doubles, make_degenerate, make_norm,
	};
	struct maker m = { b, *(const uint64_t *)context, { in[0], in[1] }, 2 };

	for (int n = 0; n < N_NODES && xnnd_build_ok(b); n++) {
		uint32_t x = m.values[pick(&m, 0, 3) ? (int)m.n_values - 1 : pick(&m, 0, (int)m.n_values - 1)];
		uint32_t y = makers[pick(&m, 0, XNND_COUNT(makers) - 1)](&m, x);

		if (xnnd_build_count(b, y) <= XNND_MAX(MAX_ELEMENTS, 3 * xnnd_build_count(b, in[0])))
			m.values[m.n_values++] = y;
	}
	out[0] = m.values[m.n_values - 1];
	for (int k = 1; k < 3; k++)
		out[k] = m.values[pick(&m, 0, (int)m.n_values - 1)];
}

START_TEST(random_graphs_give_the_same_results_optimised)
{
	for (uint64_t n = 0; n < 100; n++) {
		uint64_t graph_seed = (uint64_t)_i * 100 + n, seed = graph_seed;
		struct test_graph graph = { .build = build_random, .context = &graph_seed, .n_outputs = 3 };
		struct xnnd_shape shape = { .rank = test_between(&seed, 3, 4) };

		for (int i = 0; i < shape.rank; i++)
			shape.dims[i] = test_between(&seed, 1, i ? 8 : 2);
		if (n == 0) { /* large enough for tiles, blocks and threads */
			shape = XNND_SHAPE(2, test_between(&seed, 9, 19), 37, test_between(&seed, 50, 70));
			graph.n_threads = 2;
		}
		for (int i = 0; i < 2; i++)
			graph.inputs[i] = test_random_tensor(&seed, XNND_F32, &shape);
		test_assert_optimised_agrees(&graph, 1e-4);
		for (int i = 0; i < 2; i++)
			free((void *)graph.inputs[i].data);
	}
}
END_TEST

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

static const struct pattern {
	uint32_t (*build)(struct xnnd_builder *b, uint32_t x);
	const char *steps;
} patterns[] = {
	{ residual_block, "copy gemm gemm gemm copy " },
	{ channel_shuffle, "copy gemm copy gemm copy " },
	{ spelt_out_norm, "layer_norm " },
	{ gated_halves, "chain " },
	{ spelt_out_prelu, "chain " },
	{ one_hot_product, "chain cast binary binary gather " },
	{ masked_rows, "chain reduce binary select " },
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

/* The bits of *context choose where the half goes, and whether the scale inside is GELU's or only near it. */
static void build_gelu(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	int form = *(const int *)context;
	uint32_t error =
		xnnd_build_unary(b, XNND_ERF, xnnd_build_binary_scalar(b, XNND_DIV, in[0], form < 3 ? M_SQRT2 : 1.41));
	uint32_t factors[] = { in[0], xnnd_build_binary_scalar(b, XNND_ADD, error, 1),
			       xnnd_build_scalar(b, XNND_F32, 0.5) };

	out[0] = xnnd_build_binary(b, XNND_MUL,
				   xnnd_build_binary(b, XNND_MUL, factors[form % 3], factors[(form + 1) % 3]),
				   factors[(form + 2) % 3]);
}

START_TEST(gelu_is_found_in_each_order_and_only_when_exact)
{
	uint64_t seed = 1;
	struct test_graph graph = { build_gelu, &_i,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(50)) } };
	struct xnnd_model *model = test_graph_model(&graph, NULL);
	struct xnnd_plan *plan;
	struct xnnd_error err;

	test_assert_optimised_agrees(&graph, 1e-6);
	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ 0 }, &plan, &err), &err);
	ck_assert_uint_eq(xnnd_plan_step(plan, 0)->flops, _i < 3 ? 50 : 5 * 50); /* one link, or five */
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	free((void *)graph.inputs[0].data);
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
	tcase_add_loop_test(tests, random_graphs_give_the_same_results_optimised, 0,
			    getenv("XNND_LONG_TESTS") ? 400 : 10);
	tcase_add_loop_test(tests, patterns_become_few_steps, 0, XNND_COUNT(patterns));
	tcase_add_loop_test(tests, gelu_is_found_in_each_order_and_only_when_exact, 0, 6);
	tcase_add_loop_test(tests, vector_functions_match_the_c_library, 0, XNND_IS_NAN);
	tcase_add_test(tests, integer_division_rounds_as_named_and_never_traps);
}
