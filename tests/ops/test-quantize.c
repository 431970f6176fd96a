/* The conversions against known values, and the quantised operators without weights against floats. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "tests/support/quantized.h"
#include "tests/support/suite.h"

static void assert_gives(const struct test_graph *graph, const struct xnnd_tensor *want)
{
	TEST_FOR_EACH_ISA
		test_assert_gives(graph, want, 0);
}

static void build_round_trip(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	out[0] = xnnd_build_quantize(b, in[0], in[1], in[2], context);
	out[1] = xnnd_build_dequantize(b, out[0], in[1], in[2], context);
}

START_TEST(quantize_rounds_to_even_and_saturates)
{
	struct xnnd_shape shape = XNND_SHAPE(9);
	struct test_graph graph = { .build = build_round_trip,
				    &(struct xnnd_quant_params){ .dtype = XNND_I8 },
				    { { XNND_F32, shape, (float[]){ 1, 3, 5, -1, -3, 1e30f, -INFINITY, NAN, 247 } },
				      { XNND_F32, { 0 }, (float[]){ 2 } },
				      { XNND_I8, { 0 }, (int8_t[]){ 3 } } },
				    .n_outputs = 2 };

	assert_gives(&graph,
		     (struct xnnd_tensor[]){ { XNND_I8, shape, (int8_t[]){ 3, 5, 5, 3, 1, 127, -128, -128, 127 } },
					     { XNND_F32, shape, (float[]){ 0, 4, 4, 0, -4, 248, -262, -262, 248 } } });
}
END_TEST

START_TEST(scales_follow_their_axis_or_blocks)
{
	struct xnnd_quant_params params = { .dtype = XNND_I16, .axis = 0 };
	struct xnnd_shape shape = XNND_SHAPE(2, 3);
	const float x[] = { 8, 16, 24, 32, 40, 48 };
	struct test_graph graph = { .build = build_round_trip,
				    &params,
				    { { XNND_F32, shape, x },
				      { XNND_F32, XNND_SHAPE(2), (float[]){ 1, 2, 4, 8 } },
				      { XNND_I8, XNND_SHAPE(2), (int8_t[]){ 0, -1, -2, -3 } } },
				    .n_outputs = 2 };
	struct xnnd_tensor want[] = { { XNND_I16, shape, (int16_t[]){ 8, 16, 24, 15, 19, 23 } },
				      { XNND_F32, shape, x } };

	assert_gives(&graph, want);
	params = (struct xnnd_quant_params){ XNND_I8, -1, 2, -8, 7 };
	graph.inputs[1].shape = graph.inputs[2].shape = XNND_SHAPE(2, 2);
	want[0] = (struct xnnd_tensor){ XNND_I8, shape, (int8_t[]){ 7, 7, 7, 6, 7, 3 } };
	want[1].data = (float[]){ 7, 7, 16, 32, 36, 48 };
	assert_gives(&graph, want);
}
END_TEST

START_TEST(quantize_refuses_what_does_not_fit)
{
	static const struct xnnd_quant_params bad[] = {
		{ XNND_I8, 1, 0, 0, 0 },  { XNND_I8, 2, 0, 0, 0 },  { XNND_I8, 0, 1, 0, 0 },  { XNND_I8, 0, -1, 0, 0 },
		{ XNND_F16, 0, 0, 0, 0 }, { XNND_I64, 0, 0, 0, 0 }, { XNND_U8, 0, 0, -1, 7 }, { XNND_I8, 0, 0, 7, -8 },
	};
	const float data[6] = { 1, 1 };
	struct test_graph graph = { .build = build_round_trip,
				    &bad[_i],
				    { { XNND_F32, XNND_SHAPE(2, 3), data },
				      { XNND_F32, XNND_SHAPE(2), data },
				      { XNND_U8, XNND_SHAPE(2), data } },
				    .n_outputs = 2 };
	struct test_outcome result;

	ck_assert_int_lt(test_graph_run(&graph, &result), 0);
	test_outcome_fini(&result);
}
END_TEST

static void build_dynamic(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	xnnd_build_dynamic_quantize(b, in[0], out);
}

START_TEST(dynamic_quantize_spans_the_data_and_zero)
{
	struct test_graph graph = {
		.build = build_dynamic, NULL, { { XNND_F32, XNND_SHAPE(3), (float[]){ -10, 500, 7 } } }, .n_outputs = 3
	};
	struct xnnd_tensor want[] = { { XNND_U8, XNND_SHAPE(3), (uint8_t[]){ 0, 255, 9 } },
				      { XNND_F32, { 0 }, (float[]){ 2 } },
				      { XNND_U8, { 0 }, (uint8_t[]){ 5 } } };

	assert_gives(&graph, want);
	graph.inputs[0].data = (float[]){ -510, -4, -2 };
	want[0].data = (uint8_t[]){ 0, 253, 254 };
	want[2].data = (uint8_t[]){ 255 };
	assert_gives(&graph, want);
}
END_TEST

static void build_integer_conv(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in,
			       uint32_t *out)
{
	struct xnnd_conv_options options = { xnnd_window_unit(), 1, .channels_first = true };

	*out = xnnd_build_integer_conv(b, in[0], in[1], xnnd_build_scalar(b, XNND_U8, 1),
				       xnnd_build_scalar(b, XNND_I8, -128), &options);
}

START_TEST(integer_convolution_is_exact_beyond_floats)
{
	uint64_t seed = 1;
	struct xnnd_shape shape = XNND_SHAPE(1, 2001, 3);
	struct test_graph graph = { .build = build_integer_conv,
				    NULL,
				    { test_random_tensor(&seed, XNND_U8, &shape),
				      test_random_tensor(&seed, XNND_I8, &shape) } };
	int32_t sum = 0;

	for (size_t i = 0; i < xnnd_shape_count(&shape); i++)
		sum += (((const uint8_t *)graph.inputs[0].data)[i] - 1) *
		       (((const int8_t *)graph.inputs[1].data)[i] + 128);
	ck_assert_int_gt(sum, 1 << 26);
	assert_gives(&graph, &(struct xnnd_tensor){ XNND_I32, XNND_SHAPE(1, 1, 1), &sum });
	test_graph_free_inputs(&graph);
}
END_TEST

static void build_integer_image_conv(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in,
				     uint32_t *out)
{
	uint32_t weights = test_build_random(b, 1, XNND_U8, &XNND_SHAPE(64, 3, 3, 64));
	struct xnnd_conv_options options = { xnnd_window_unit(), .groups = 1 };

	out[0] = xnnd_build_integer_conv(b, in[0], weights, XNND_NO_VALUE, XNND_NO_VALUE, &options);
	/* With three spatial axes, it runs in floats. */
	out[1] = xnnd_build_integer_conv(b, xnnd_build_unsqueeze(b, in[0], 1), xnnd_build_unsqueeze(b, weights, 1),
					 XNND_NO_VALUE, XNND_NO_VALUE, &options);
}

START_TEST(integer_convolution_is_exact_where_floats_would_go_by_winograd)
{
	uint64_t seed = 1;
	struct test_graph graph = { build_integer_image_conv, .n_outputs = 2,
				    .inputs = { test_random_tensor(&seed, XNND_U8, &XNND_SHAPE(1, 14, 18, 64)) } };

	test_assert_optimised_agrees(&graph, 0);
	test_graph_free_inputs(&graph);
}
END_TEST

struct integer_layer {
	struct xnnd_conv_options options;
	struct xnnd_shape weights;
	enum xnnd_dtype dtype;
	int64_t n_zeros;
};

/* The same weights twice: as a constant, which the integer kernels take, and as an input, which floats do. */
static void build_both_ways(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct integer_layer *layer = context;
	uint32_t weights = test_build_random(b, 1, layer->dtype, &layer->weights);
	uint32_t zeros =
		layer->n_zeros ? test_build_random(b, 2, layer->dtype, &XNND_SHAPE(layer->n_zeros)) : XNND_NO_VALUE;

	out[0] = xnnd_build_integer_conv(b, in[0], weights, in[2], zeros, &layer->options);
	out[1] = xnnd_build_integer_conv(b, in[0], in[1], in[2], zeros, &layer->options);
}

START_TEST(integer_convolution_gives_the_same_sums_on_integer_kernels)
{
	uint64_t seed = (uint64_t)_i, weights_seed = 1;
	int64_t groups = _i % 3 ? 1 : 2, depth = test_between(&seed, 1, _i % 4 ? 20 : 700);
	struct integer_layer layer = { { xnnd_window_unit(), groups, .channels_first = true },
				       { 3 + _i % 2, { groups * test_between(&seed, 4, 21), depth } },
				       .dtype = _i & 2 ? XNND_I8 : XNND_U8 };
	struct xnnd_shape x = { layer.weights.rank, { 2, groups * depth } };
	enum xnnd_dtype dtype = _i & 4 ? XNND_I8 : XNND_U8;
	struct test_outcome outcome;

	layer.n_zeros = _i % 5 == 0 ? layer.weights.dims[0] : _i % 5 > 1;
	for (int axis = 0; axis < x.rank - 2; axis++) {
		layer.weights.dims[2 + axis] = test_between(&seed, 1, 3);
		layer.options.window.stride[axis] = test_between(&seed, 1, 2);
		layer.options.window.dilation[axis] = test_between(&seed, 1, 2);
		layer.options.window.before[axis] = test_between(&seed, 0, 2);
		layer.options.window.after[axis] = test_between(&seed, 0, 2);
		x.dims[2 + axis] = test_between(&seed, 5, x.rank == 3 ? 60 : 8);
	}

	struct test_graph graph = { build_both_ways, &layer, .n_outputs = 2 };

	graph.inputs[0] = test_random_tensor(&seed, dtype, &x);
	graph.inputs[1] = test_random_tensor(&weights_seed, layer.dtype, &layer.weights);
	graph.inputs[2] = test_random_tensor(&seed, dtype, &(struct xnnd_shape){ 0 });
	test_assert_optimised_agrees(&graph, 0);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_msg(strstr(outcome.steps, "qgemm int32"), "%s", outcome.steps);
	test_assert_close(&outcome.outputs[0], &outcome.outputs[1], 0);
	test_outcome_fini(&outcome);
	test_graph_free_inputs(&graph);
}
END_TEST

/* A float function of two dequantised images of one shape, which is then quantised. */
struct pattern {
	uint32_t (*build)(struct xnnd_builder *b, uint32_t x, uint32_t y, int variant);
	int tolerance;
	const char *step;
};

struct sample {
	const struct pattern *pattern;
	struct xnnd_affine in[2], out;
	int variant;
};

static uint32_t chain(struct xnnd_builder *b, uint32_t x, uint32_t y XNND_UNUSED, int variant)
{
	uint32_t gate = xnnd_build_unary(b, variant % 2 ? XNND_SIGMOID : XNND_TANH,
					 xnnd_build_binary_scalar(b, XNND_SUB, x, 0.3));

	return variant % 3 ? xnnd_build_binary(b, XNND_MUL, x, gate) : x;
}

static uint32_t arithmetic(struct xnnd_builder *b, uint32_t x, uint32_t y, int variant)
{
	for (int axis = 0; axis < 4; axis++) {
		if (variant >> axis & 1) {
			uint32_t *operand = (variant + axis) % 3 ? &y : &x;

			*operand = xnnd_build_narrow(b, *operand, axis, 0, 1);
		}
	}
	if (variant % 5 == 4)
		y = xnnd_build_dequantize_fixed(
			b, test_build_random(b, 1, XNND_U8, &XNND_SHAPE(3, 1, 1, 1, xnnd_build_shape(b, x)->dims[3])),
			0.01f, 100);
	x = xnnd_build_binary(b, (enum xnnd_binary_fn)(variant % 3), x, y);
	return xnnd_build_unary_with(b, XNND_CLAMP, x, -1, variant % 2 ? 2 : INFINITY);
}

static uint32_t movement(struct xnnd_builder *b, uint32_t x, uint32_t y, int variant)
{
	struct xnnd_pad_params pad = { variant % 2 ? XNND_PAD_EDGE : XNND_PAD_CONSTANT, { 0, 1 }, { 1, 0, 2 } };
	uint32_t parts[] = { xnnd_build_pad(b, x, &pad, XNND_NO_VALUE), xnnd_build_pad(b, y, &pad, XNND_NO_VALUE) };

	x = xnnd_build_move_axis(b, xnnd_build_concat(b, parts, 2, variant % 4), 1, 3);
	x = xnnd_build_range_of(b, xnnd_build_reshape(b, x, &XNND_SHAPE(2, XNND_DIM_OPEN)), 1, 1, INT32_MAX, 2);
	return xnnd_build_gather(b, x, xnnd_build_ints(b, XNND_I32, &XNND_SHAPE(3), (int64_t[]){ 1, 0, 1 }), 0, 0);
}

static uint32_t pool(struct xnnd_builder *b, uint32_t x, enum xnnd_pool_fn fn, int variant)
{
	struct xnnd_pool_options options = { fn,
					     { { 3, 3 - variant % 2 * 2 },
					       { 2, 1 + variant % 3 },
					       { 1, 1 },
					       { variant / 2 % 2 },
					       { variant / 4 % 3 } },
					     .ceil_mode = fn == XNND_POOL_MAX && variant % 5 == 0 };

	return xnnd_build_pool(b, x, &options);
}

static uint32_t max_pool(struct xnnd_builder *b, uint32_t x, uint32_t y XNND_UNUSED, int variant)
{
	return pool(b, x, XNND_POOL_MAX, variant);
}

static uint32_t average_pool(struct xnnd_builder *b, uint32_t x, uint32_t y XNND_UNUSED, int variant)
{
	return pool(b, x, XNND_POOL_AVERAGE_PADDED, variant);
}

static uint32_t mean(struct xnnd_builder *b, uint32_t x, uint32_t y XNND_UNUSED, int variant)
{
	static const uint32_t axes[] = { 6, 2, 4, 7 };

	return xnnd_build_reduce(b, XNND_REDUCE_MEAN, x, axes[variant % 4], variant % 3);
}

static const struct pattern patterns[] = {
	{ chain, 0, "table" }, { arithmetic, 1, "qbinary" }, { movement, 0, "table" },
	{ max_pool, 0, NULL }, { average_pool, 1, NULL },    { mean, 1, "qmean" },
};

static void build_sample(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct sample *s = context;
	uint32_t x = test_dequantize(b, in[0], &s->in[0]), y = test_dequantize(b, in[1], &s->in[1]);

	*out = test_quantize(b, s->pattern->build(b, x, y, s->variant), &s->out);
}

START_TEST(patterns_run_on_integers_and_agree_with_floats)
{
	uint64_t seed = (uint64_t)_i;

	for (int variant = 0; variant < 32; variant++) {
		struct test_expectation expect = { patterns[_i].tolerance, patterns[_i].step, "quantize", seed };
		struct sample s = { .pattern = &patterns[_i], .variant = variant };
		struct test_graph graph = { .build = build_sample, .context = &s };
		struct xnnd_shape shape =
			XNND_SHAPE(1 + variant % 2, 3 + variant % 7, 3 + variant % 5, test_between(&seed, 4, 70));

		for (int i = 0; i < 2; i++) {
			s.in[i] = test_random_affine(&seed, 0.02);
			graph.inputs[i] = test_random_tensor(&seed, s.in[i].dtype, &shape);
		}
		s.out = test_random_affine(&seed, 0.03);
		test_assert_quantized(&graph, &expect);
	}
}
END_TEST

static void build_embedding(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_quant_params *params = context;
	struct xnnd_shape scales = params->block ? XNND_SHAPE(50, 3) : XNND_SHAPE(params->axis ? 20 : 50);
	uint32_t table = xnnd_build_dequantize(b, test_build_random(b, 1, XNND_I8, &XNND_SHAPE(50, 20)),
					       test_build_random(b, 2, XNND_F32, &scales),
					       test_build_random(b, 3, XNND_I8, &scales), params);

	*out = xnnd_build_gather(b, table, xnnd_build_binary_scalar(b, XNND_MOD, in[0], 50), 0, 0);
}

START_TEST(an_embedding_is_dequantised_after_the_gather)
{
	uint64_t seed = 1;
	struct xnnd_quant_params params = { XNND_I8, _i > 0, _i == 2 ? 8 : 0, 0, 0 };
	struct test_graph graph = { .build = build_embedding,
				    &params,
				    { test_random_tensor(&seed, XNND_I32, &XNND_SHAPE(2, 7)) } };

	test_assert_quantized(&graph, &(struct test_expectation){ 0, "dequantize", NULL, seed });
}
END_TEST

static void build_transpose(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_move_axis(b, in[0], 1, 2);
}

START_TEST(bytes_are_transposed_at_every_size)
{
	static const int64_t lengths[] = { 2, 3, 4, 5, 8, 16, 21, 58 };
	uint64_t seed = 1;

	for (size_t i = 0; i < XNND_COUNT(lengths) * XNND_COUNT(lengths); i++) {
		int64_t rows = lengths[i / XNND_COUNT(lengths)], columns = lengths[i % XNND_COUNT(lengths)];
		struct test_graph graph = { .build = build_transpose,
					    .inputs = { test_random_tensor(&seed, XNND_U8,
									   &XNND_SHAPE(2, rows, columns)) } };
		const uint8_t *x = graph.inputs[0].data;
		uint8_t want[2 * 58 * 58];

		for (int64_t k = 0; k < 2 * rows * columns; k++)
			want[(k / columns / rows * columns + k % columns) * rows + k / columns % rows] = x[k];
		assert_gives(&graph, &(struct xnnd_tensor){ XNND_U8, XNND_SHAPE(2, columns, rows), want });
		free((void *)x);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, quantize_rounds_to_even_and_saturates);
	tcase_add_test(tests, scales_follow_their_axis_or_blocks);
	tcase_add_loop_test(tests, quantize_refuses_what_does_not_fit, 0, 8);
	tcase_add_test(tests, dynamic_quantize_spans_the_data_and_zero);
	tcase_add_test(tests, integer_convolution_is_exact_beyond_floats);
	tcase_add_loop_test(tests, integer_convolution_gives_the_same_sums_on_integer_kernels, 0, 24);
	tcase_add_test(tests, integer_convolution_is_exact_where_floats_would_go_by_winograd);
	tcase_add_loop_test(tests, patterns_run_on_integers_and_agree_with_floats, 0, XNND_COUNT(patterns));
	tcase_add_test(tests, bytes_are_transposed_at_every_size);
	tcase_add_loop_test(tests, an_embedding_is_dequantised_after_the_gather, 0, 3);
}
