/* Layers that XNNPACK runs in bands, against their definition. Large windows make a small picture need bands. */
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/runtime/bands.h"
#include "lib/tuned/packed.h"
#include "tests/support/quantized.h"
#include "tests/support/suite.h"

#define N_FLOAT_CASES 12
#define N_QUANTIZED_CASES 6

struct layer {
	struct xnnd_shape x, weights;
	struct xnnd_conv_options options;
	struct xnnd_affine in, out; /* without a type, it is a float layer */
};

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *layer = context;
	uint32_t x = in[0], weights;

	if (layer->in.dtype) {
		struct xnnd_affine symmetric = xnnd_affine_of(XNND_I8, 0.002f, 0);

		x = test_dequantize(b, x, &layer->in);
		weights = test_dequantize(b, test_build_random(b, 1, XNND_I8, &layer->weights), &symmetric);
	} else {
		weights = test_build_random(b, 1, XNND_F32, &layer->weights);
	}
	*out = xnnd_build_conv(b, x, weights, XNND_NO_VALUE, &layer->options);
	if (layer->in.dtype)
		*out = test_quantize(b, *out, &layer->out);
}

/* Some are a single row, some several images, and all have over 32,768 taps in an image. */
static struct layer random_layer(uint64_t *seed)
{
	struct layer layer = { .options = { xnnd_window_unit(), .groups = 1 } };
	struct xnnd_window *w = &layer.options.window;
	bool is_row = test_between(seed, 0, 2) == 0;

	layer.x = XNND_SHAPE(test_between(seed, 1, 2), 1, 1, 2);
	layer.weights = XNND_SHAPE(64, 1, 1, 2);
	for (int axis = is_row; axis < 2; axis++) {
		int n_positions = is_row ? test_between(seed, 2800, 4000) : test_between(seed, 50, 70);

		w->size[axis] = is_row ? test_between(seed, 12, 20) : test_between(seed, 4, 5);
		w->stride[axis] = test_between(seed, 2, 3);
		w->dilation[axis] = test_between(seed, 1, 2);
		w->before[axis] = test_between(seed, 0, (int)xnnd_window_extent(w, axis) - 1);
		w->after[axis] = test_between(seed, 0, (int)xnnd_window_extent(w, axis) - 1);
		layer.weights.dims[axis + 1] = w->size[axis];
		layer.x.dims[axis + 1] =
			n_positions * w->stride[axis] + xnnd_window_extent(w, axis) + test_between(seed, 0, 2);
	}
	return layer;
}

START_TEST(float_bands_give_the_whole_convolution)
{
	uint64_t seed = (uint64_t)_i;
	struct layer layer = random_layer(&seed);
	struct test_graph graph = { build_layer, &layer, .inputs = { test_random_tensor(&seed, XNND_F32, &layer.x) } };
	struct test_outcome got, want;

	xnnd_gemm_prefer_xnnpack(true);
	graph.n_threads = _i % 4 == 3 ? 2 : 1;
	assert_ok(test_graph_run(&graph, &got), &got.err);
	ck_assert_msg(strstr(got.steps, "xnnpack"), "case %d: %s", _i, got.steps);
	graph.unoptimised = true;
	assert_ok(test_graph_run(&graph, &want), &want.err);
	test_assert_close(&got.outputs[0], &want.outputs[0], 1e-5);
	test_outcome_fini(&got);
	test_outcome_fini(&want);
	free((void *)graph.inputs[0].data);
}
END_TEST

START_TEST(quantized_bands_give_the_whole_convolution)
{
	uint64_t seed = 1000 + (uint64_t)_i;
	struct layer layer = random_layer(&seed);

	layer.in = test_random_affine(&seed, 0.02);
	layer.out = test_random_affine(&seed, 0.05);

	struct test_graph graph = { build_layer, &layer,
				    .inputs = { test_random_tensor(&seed, layer.in.dtype, &layer.x) } };

	ck_assert_int_gt(test_assert_quantized(&graph, &(struct test_expectation){ 1, .seed = (uint64_t)_i }), 0);
}
END_TEST

static void build_linear(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	uint32_t weights = test_build_random(b, 1, XNND_F32, &XNND_SHAPE(64, 100));

	*out = xnnd_build_linear(b, in[0], weights, test_build_random(b, 2, XNND_F32, &XNND_SHAPE(64)), false);
}

START_TEST(bands_of_rows_give_the_whole_product)
{
	struct xnnd_tensor x = test_random_tensor(&(uint64_t){ 1 }, XNND_F32, &XNND_SHAPE(7, 1801, 100));
	struct test_graph graph = { build_linear, .inputs = { x } };

	xnnd_gemm_prefer_xnnpack(true);
	test_assert_optimised_agrees(&graph, 1e-5);
	free((void *)x.data);
}
END_TEST

/* Many small images go in groups, and a band of those is never cut further. */
START_TEST(the_bands_of_a_batch_cover_it_once)
{
	struct xnnd_conv_params params = { xnnd_window_unit(), .groups = 1 };
	struct xnnd_tensor in[] = { { XNND_F32, XNND_SHAPE(101, 10, 10, 64), NULL },
				    { XNND_F32, XNND_SHAPE(64, 3, 3, 64), NULL },
				    { 0 } };
	struct xnnd_tensor out = { XNND_F32, XNND_SHAPE(101, 8, 8, 64), NULL };
	struct xnnd_call call = { .params = &params, .in = in, .out = &out, .n_in = 3, .n_out = 1, .n_threads = 1 };
	size_t in_bytes = 0, out_bytes = 0;

	params.window.size[0] = 3;
	params.window.size[1] = 3;

	struct xnnd_bands bands = xnnd_bands_choose(&xnnd_op_conv, &call);

	ck_assert_uint_eq(bands.n_images, 1);
	ck_assert_uint_gt(bands.n_bands, 5);
	for (size_t i = 0; i < bands.n_bands; i++) {
		struct xnnd_band band = xnnd_bands_get(&bands, &call, i);

		ck_assert_uint_eq(band.in_offset, in_bytes);
		ck_assert_uint_eq(band.out_offset, out_bytes);
		in_bytes += xnnd_tensor_bytes(XNND_F32, &band.in);
		out_bytes += xnnd_tensor_bytes(XNND_F32, &band.out);
	}
	ck_assert_uint_eq(in_bytes, xnnd_tensor_bytes(XNND_F32, &in[0].shape));
	ck_assert_uint_eq(out_bytes, xnnd_tensor_bytes(XNND_F32, &out.shape));
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, float_bands_give_the_whole_convolution, 0, N_FLOAT_CASES);
	tcase_add_loop_test(tests, quantized_bands_give_the_whole_convolution, 0, N_QUANTIZED_CASES);
	tcase_add_test(tests, bands_of_rows_give_the_whole_product);
	tcase_add_test(tests, the_bands_of_a_batch_cover_it_once);
}
