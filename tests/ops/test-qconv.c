/* Quantised convolutions and linear layers, on seeded random shapes, against their definition in floats. */
#include <math.h>
#include <stdlib.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/quantize.h"
#include "tests/support/quantized.h"
#include "tests/support/suite.h"

enum weights_kind {
	SYMMETRIC,  /* int8 about 0, with a scale for each output */
	ONE_SCALE,  /* and any zero point */
	ASYMMETRIC, /* a scale and a zero point for each output */
};

struct layer {
	uint64_t seed;
	struct xnnd_conv_options options;
	struct xnnd_shape x, weights; /* channels last; of rank 2 for a linear layer */
	struct xnnd_affine in, out, weight;
	enum weights_kind kind;
	int64_t block; /* of 4-bit weights */
	int outliers;  /* if not 0, weights are small, but for one in so many */
	bool has_bias, has_clamp, has_pad, has_float_output;
};

static uint32_t build_small_weights(struct xnnd_builder *b, const struct layer *l, enum xnnd_dtype dtype, int zero)
{
	struct xnnd_affine range = xnnd_affine_of(dtype, 1, zero);
	size_t count = xnnd_shape_count(&l->weights);
	int64_t *weights = xnnd_build_alloc(b, count, sizeof(*weights));
	uint64_t seed = l->seed;

	for (size_t i = 0; i < count; i++) {
		int reach = test_between(&seed, 0, l->outliers) ? 64 : 255;

		weights[i] = test_between(&seed, XNND_MAX(zero - reach, range.min), XNND_MIN(zero + reach, range.max));
	}
	return xnnd_build_ints(b, dtype, &l->weights, weights);
}

static uint32_t build_weights(struct xnnd_builder *b, const struct layer *l)
{
	struct xnnd_quant_params params = { .dtype = l->kind == SYMMETRIC ? XNND_I8 : l->weight.dtype };
	struct xnnd_shape outputs = XNND_SHAPE(l->weights.dims[0]);
	uint32_t weights = test_build_random(b, l->seed, params.dtype, &l->weights), scales, zeros = XNND_NO_VALUE;

	if (l->outliers)
		weights = build_small_weights(b, l, params.dtype, l->kind == ONE_SCALE ? l->weight.zero : 0);
	if (l->kind == ONE_SCALE)
		return test_dequantize(b, weights, &l->weight);
	if (l->block) {
		params = (struct xnnd_quant_params){ params.dtype, 1, (int32_t)l->block, 0, 15 };
		if (params.dtype == XNND_I8) {
			params.min = -8;
			params.max = 7;
		}
		outputs = XNND_SHAPE(l->weights.dims[0], XNND_DIV_UP(l->weights.dims[1], l->block));
		weights = xnnd_build_binary_scalar(b, XNND_FLOOR_DIV, weights, 16);
	}
	scales = xnnd_build_binary_scalar(b, XNND_ADD, test_build_random(b, l->seed, XNND_F32, &outputs), 2);
	scales = xnnd_build_binary_scalar(b, XNND_MUL, scales, l->weight.scale / 2);
	if (l->kind == ASYMMETRIC)
		zeros = test_build_random(b, l->seed + 1, params.dtype, &outputs);
	if (l->block && zeros)
		zeros = xnnd_build_binary_scalar(b, XNND_FLOOR_DIV, zeros, 16);
	return xnnd_build_dequantize(b, weights, scales, zeros, &params);
}

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	uint32_t x = l->options.dynamic ? in[0] : test_dequantize(b, in[0], &l->in), weights = build_weights(b, l);
	uint32_t bias = l->has_bias ? test_build_random(b, l->seed, XNND_F32, &XNND_SHAPE(l->weights.dims[0])) : 0;

	if (l->has_pad)
		x = xnnd_build_pad(b, x, &(struct xnnd_pad_params){ .before = { 0, 1, 2 }, .after = { 0, 2 } }, 0);
	if (l->weights.rank == 2)
		x = xnnd_build_linear(b, x, weights, bias, l->options.dynamic);
	else
		x = xnnd_build_conv(b, x, weights, bias, &l->options);
	if (l->has_clamp)
		x = xnnd_build_unary_with(b, XNND_CLAMP, x, -20 * l->out.scale, 70 * l->out.scale);
	*out = l->has_float_output || l->options.dynamic ? x : test_quantize(b, x, &l->out);
}

static struct layer random_layer(uint64_t *seed)
{
	struct layer l = { .seed = *seed, .options = { xnnd_window_unit(), .groups = 1 } };

	l.in = test_random_affine(seed, 0.02);
	l.weight = test_random_affine(seed, 0.01);
	l.kind = (enum weights_kind)(test_between(seed, 0, 4) % 3);
	l.has_bias = test_between(seed, 0, 3);
	l.has_clamp = test_between(seed, 0, 1);
	l.has_float_output = !test_between(seed, 0, 5);
	l.outliers = l.kind != ASYMMETRIC && test_between(seed, 0, 1) ? 100 << test_between(seed, 0, 5) : 0;
	return l;
}

static void choose_window(uint64_t *seed, struct layer *l, int height, int width, int max_length)
{
	struct xnnd_window *w = &l->options.window;

	l->x = XNND_SHAPE(test_between(seed, 2, 4) / 2, 0, 0, 0);
	l->weights = XNND_SHAPE(0, height, width, 0);
	for (int axis = 0; axis < 2; axis++) {
		w->size[axis] = axis ? width : height;
		w->stride[axis] = test_between(seed, 2, 6) / 2;
		w->dilation[axis] = test_between(seed, 0, 4) ? 1 : 3;
		w->before[axis] = test_between(seed, 0, 1) * test_between(seed, 0, (int)w->size[axis]);
		w->after[axis] = test_between(seed, 0, 1) * test_between(seed, 0, (int)w->size[axis]);
		l->x.dims[1 + axis] = test_between(seed, 0, 4) ? test_between(seed, 1, max_length) : 1;
		l->x.dims[1 + axis] =
			XNND_MAX(l->x.dims[1 + axis], xnnd_window_extent(w, axis) - w->before[axis] - w->after[axis]);
	}
}

static void choose_channels(struct layer *l, int groups, int inputs, int outputs)
{
	l->options.groups = groups;
	l->x.dims[3] = (int64_t)groups * inputs;
	l->weights.dims[0] = (int64_t)groups * outputs;
	l->weights.dims[3] = inputs;
}

static int check_layer(uint64_t *seed, struct layer *l, const char *absent)
{
	double terms = (double)xnnd_shape_span(&l->weights, 1, l->weights.rank);
	bool is_large = (double)(xnnd_shape_span(&l->x, 0, l->x.rank - 1) * xnnd_shape_count(&l->weights)) > 3e5;
	struct test_graph graph = { .build = build_layer,
				    l,
				    .n_threads = is_large ? (uint32_t)test_between(seed, 1, 3) : 1 };
	struct test_expectation expect = { 1, NULL, absent, l->seed };

	l->out = test_random_affine(seed, 0.04 * sqrt(terms));
	if (l->options.dynamic || l->has_float_output)
		expect.tolerance = l->options.dynamic ? 0.03 : 1e-4;

	graph.inputs[0] = test_random_tensor(seed, l->options.dynamic ? XNND_F32 : l->in.dtype, &l->x);
	return test_assert_quantized(&graph, &expect);
}

START_TEST(dense_convolutions_agree_with_floats)
{
	uint64_t seed = 1;
	int n_delegated = 0;

	for (int i = 0; i < 150; i++) {
		struct layer l = random_layer(&seed);
		int height = test_between(&seed, 1, 3), width = test_between(&seed, 1, 4);
		int groups = i % 5 ? 1 : 3, inputs = test_between(&seed, 1, i % 2 ? 4 : 40);

		choose_window(&seed, &l, height, width, 14);
		choose_channels(&l, groups, inputs, test_between(&seed, 4, 50));
		l.has_pad = i % 7 == 0;
		l.options.dynamic = i % 9 == 0;
		n_delegated += check_layer(&seed, &l, l.options.dynamic ? " conv " : "dequantize");
	}
	ck_assert_int_gt(n_delegated, 30);
}
END_TEST

START_TEST(images_of_many_bands_agree_with_floats)
{
	uint64_t seed = 2;

	for (int i = 0; i < 12; i++) {
		struct layer l = random_layer(&seed);

		choose_window(&seed, &l, i % 3 ? 3 : 1, 3, 10);
		choose_channels(&l, 1, 5 + i, 20);
		l.x.dims[1] = i % 3 ? 61 : 1;
		l.x.dims[2] = i % 3 ? 45 : 2500;
		l.has_float_output |= i % 2;
		check_layer(&seed, &l, "dequantize");
	}
}
END_TEST

START_TEST(winograd_tiles_agree_with_floats)
{
	uint64_t seed = 9;

	for (int i = 0; i < 24; i++) {
		struct layer l = random_layer(&seed);
		int inputs = test_between(&seed, 16, 40);

		l.x = XNND_SHAPE(1 + i % 3 / 2, 10 + i % 5, 10 + i % 4, 0);
		l.weights = XNND_SHAPE(0, 3, 3, 0);
		l.options.window.before[i % 2] = i % 3;
		l.options.window.after[i / 2 % 2] = 1;
		l.kind = i % 3 ? ASYMMETRIC : l.kind; /* XNNPACK has no such form, so ours runs everywhere */
		l.has_float_output = false;
		choose_channels(&l, 1, inputs, test_between(&seed, 16, 40));
		check_layer(&seed, &l, "qgemm");
	}
}
END_TEST

START_TEST(depthwise_convolutions_agree_with_floats)
{
	uint64_t seed = 3;

	for (int i = 0; i < 150; i++) {
		struct layer l = random_layer(&seed);
		int size = i % 3 ? 3 + i % 2 * 2 : test_between(&seed, 1, 7);

		choose_window(&seed, &l, size, i % 3 ? size : test_between(&seed, 1, 3), 18);
		choose_channels(&l, test_between(&seed, 2, 70), 1, i % 10 ? 1 : 2);
		l.options.window.stride[0] = l.options.window.stride[i % 4 != 0];
		l.has_pad = i % 7 == 0;
		check_layer(&seed, &l, l.has_float_output || l.kind == ASYMMETRIC ? NULL : "dequantize");
	}
}
END_TEST

START_TEST(windows_over_a_whole_column_agree_with_floats)
{
	uint64_t seed = 8;

	for (int i = 0; i < 40; i++) {
		struct layer l = random_layer(&seed);
		int channels = test_between(&seed, 2, 70), height = test_between(&seed, 1, 12);

		l.x = XNND_SHAPE(1, height + (i % 5 ? 0 : 3), 1, 0);
		l.weights = XNND_SHAPE(0, height, 1, 0);
		l.options.window.before[0] = i % 7 ? 0 : 1;
		l.options.dynamic = i % 4 == 1;
		if (i % 2)
			choose_channels(&l, 1, channels, test_between(&seed, 1, 90));
		else
			choose_channels(&l, channels, 1, 1);
		check_layer(&seed, &l, NULL);
	}
}
END_TEST

START_TEST(transposed_convolutions_agree_with_floats)
{
	uint64_t seed = 4;
	int n_delegated = 0;

	for (int i = 0; i < 30; i++) {
		struct layer l = random_layer(&seed);

		choose_window(&seed, &l, 2 + i % 3, 2 + i % 2, 6);
		choose_channels(&l, i % 4 ? 1 : 2, 1 + i, 20 - i / 2);
		l.options.transposed = true;
		l.x.dims[1] += 8;
		l.x.dims[2] += 8;
		l.options.output_padding[0] = l.options.window.stride[0] - 1;
		n_delegated += check_layer(&seed, &l, NULL);
	}
	ck_assert_int_gt(n_delegated, 10);
}
END_TEST

START_TEST(linear_layers_agree_with_floats)
{
	uint64_t seed = 5;

	for (int i = 0; i < 100; i++) {
		struct layer l = random_layer(&seed);
		int rows = i % 3 ? test_between(&seed, 1, 40) : 1, terms = test_between(&seed, 1, i % 10 ? 100 : 900);

		l.x = XNND_SHAPE(1, rows, terms);
		l.weights = XNND_SHAPE(test_between(&seed, 1, 200), terms);
		l.options.dynamic = i % 4 == 0;
		check_layer(&seed, &l, "linear");
	}
}
END_TEST

START_TEST(grouped_four_bit_layers_agree_with_floats)
{
	uint64_t seed = 6;

	for (int i = 0; i < 40; i++) {
		struct layer l = random_layer(&seed);

		l.block = 16 << i % 4;
		l.outliers = 0;
		l.kind = i % 3 ? SYMMETRIC : ASYMMETRIC;
		l.x = XNND_SHAPE(i % 5 ? test_between(&seed, 1, 20) : 1, l.block * test_between(&seed, 2, 5));
		l.weights = XNND_SHAPE(test_between(&seed, 1, 100), l.x.dims[1]);
		l.options.dynamic = true;
		check_layer(&seed, &l, l.block % 32 ? NULL : "linear");
	}
}
END_TEST

/* With every way to lay scales over 4-bit weights, of which only some suit a kernel. */
static void build_scaled(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_quant_params *params = context;
	struct xnnd_shape shape = XNND_SHAPE(64, 64), scales = params->block ? shape : XNND_SHAPE(64);
	uint32_t weights = xnnd_build_binary_scalar(b, XNND_FLOOR_DIV, test_build_random(b, 1, XNND_I8, &shape), 16);

	if (params->block)
		scales.dims[params->axis] /= params->block;
	weights = xnnd_build_dequantize(b, weights, test_build_random(b, 2, XNND_F32, &scales), XNND_NO_VALUE, params);
	*out = xnnd_build_linear(b, in[0], weights, XNND_NO_VALUE, true);
}

START_TEST(scales_may_lie_along_either_axis)
{
	static const int32_t blocks[] = { 0, 1, 32, 64 };
	uint64_t seed = 1;

	for (int i = 0; i < 16; i++) {
		struct xnnd_quant_params params = { XNND_I8, i % 2, blocks[i / 2 % 4], i / 8 * -8, i / 8 * 7 };
		struct test_graph graph = { .build = build_scaled,
					    &params,
					    { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(5, 64)) } };

		test_assert_quantized(&graph, &(struct test_expectation){ 0.02, NULL, NULL, (uint64_t)i });
	}
}
END_TEST

static void build_dead_channel(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in,
			       uint32_t *out)
{
	uint32_t scales = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(4), (float[]){ 0.01f, 1e-20f, 0.02f, 1e-12f });
	uint32_t weights = xnnd_build_dequantize(b, test_build_random(b, 1, XNND_I8, &XNND_SHAPE(4, 100)), scales,
						 XNND_NO_VALUE, &(struct xnnd_quant_params){ .dtype = XNND_I8 });
	uint32_t bias = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(4), (float[]){ 1, 2, 3, 0 });

	*out = xnnd_build_linear(b, xnnd_build_dequantize_fixed(b, in[0], 0.02f, 100), weights, bias, false);
	*out = xnnd_build_quantize_fixed(b, *out, XNND_U8, 0.2f, 128);
}

START_TEST(a_dead_channel_does_not_keep_a_layer_from_xnnpack)
{
	uint64_t seed = 1;
	struct test_graph graph = { .build = build_dead_channel,
				    .inputs = { test_random_tensor(&seed, XNND_U8, &XNND_SHAPE(50, 100)) } };

	ck_assert_int_gt(test_assert_quantized(&graph, &(struct test_expectation){ 1, NULL, NULL, seed }), 0);
}
END_TEST

static void build_extremes(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_shape *shape = context;
	uint32_t weights = xnnd_build_dequantize_fixed(b, xnnd_build_full(b, XNND_I8, shape, -128), 1, 127);

	*out = xnnd_build_linear(b, xnnd_build_dequantize_fixed(b, in[0], 1, 0), weights, XNND_NO_VALUE, false);
}

START_TEST(the_largest_sums_do_not_overflow)
{
	for (int64_t terms = 32768; terms <= 65536; terms *= 2) {
		struct xnnd_shape shape = XNND_SHAPE(20, terms);
		struct test_graph graph = { .build = build_extremes,
					    &shape,
					    { { XNND_U8, XNND_SHAPE(3, terms), malloc(3 * terms) } } };
		struct test_outcome result;

		for (int64_t i = 0; i < 3 * terms; i++)
			((uint8_t *)graph.inputs[0].data)[i] = 255;
		assert_ok(test_graph_run(&graph, &result), &result.err);
		for (int i = 0; i < 3 * 20; i++)
			ck_assert_double_eq_tol(((const float *)result.outputs[0].data)[i] / (-255.0 * 255 * terms), 1,
						1e-3);
		test_outcome_fini(&result);
		test_graph_free_inputs(&graph);
	}
}
END_TEST

/* DynamicQuantizeLinear, MatMulInteger, Cast, and perhaps Mul and Add. */
static void build_onnx_dynamic(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	uint32_t weights = test_build_random(b, l->seed, l->weight.dtype, &l->weights), zeros = XNND_NO_VALUE, x[3];

	if (l->kind != SYMMETRIC)
		zeros = test_build_random(b, 1, l->weight.dtype,
					  &XNND_SHAPE(l->kind == ONE_SCALE ? 1 : l->weights.dims[1]));
	xnnd_build_dynamic_quantize(b, in[0], x);
	*out = xnnd_build_cast(b, xnnd_build_integer_matmul(b, x[0], weights, x[2], zeros), XNND_F32);
	if (!l->has_bias)
		return;

	uint32_t numbers = test_build_random(b, 2, XNND_F32, &XNND_SHAPE(l->weights.dims[1]));
	uint32_t scales = xnnd_build_unary(b, XNND_EXP, numbers);

	*out = xnnd_build_binary(b, XNND_MUL, *out, xnnd_build_binary(b, XNND_MUL, x[1], scales));
	*out = xnnd_build_binary(b, XNND_ADD, numbers, *out);
}

START_TEST(dynamic_integer_products_are_exact)
{
	uint64_t seed = 7;
	int n_delegated = 0;

	for (int i = 0; i < 40; i++) {
		struct layer l = random_layer(&seed);
		int terms = test_between(&seed, 2, 300), rows = test_between(&seed, 1, 30);
		struct test_graph graph = { .build = build_onnx_dynamic,
					    &l,
					    { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(2, rows, terms)) } };

		l.weights = XNND_SHAPE(terms, test_between(&seed, 2, 70));
		l.has_bias = i % 2;
		l.weight.dtype = l.kind == SYMMETRIC ? XNND_I8 : l.weight.dtype;
		n_delegated += test_assert_quantized(
			&graph,
			&(struct test_expectation){ l.has_bias * 1e-6, NULL, l.has_bias ? "chain" : "matmul", l.seed });
	}
	ck_assert_int_gt(n_delegated, 5);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, dense_convolutions_agree_with_floats);
	tcase_add_test(tests, images_of_many_bands_agree_with_floats);
	tcase_add_test(tests, winograd_tiles_agree_with_floats);
	tcase_add_test(tests, depthwise_convolutions_agree_with_floats);
	tcase_add_test(tests, windows_over_a_whole_column_agree_with_floats);
	tcase_add_test(tests, transposed_convolutions_agree_with_floats);
	tcase_add_test(tests, linear_layers_agree_with_floats);
	tcase_add_test(tests, grouped_four_bit_layers_agree_with_floats);
	tcase_add_test(tests, scales_may_lie_along_either_axis);
	tcase_add_test(tests, a_dead_channel_does_not_keep_a_layer_from_xnnpack);
	tcase_add_test(tests, the_largest_sums_do_not_overflow);
	tcase_add_test(tests, dynamic_integer_products_are_exact);
}
