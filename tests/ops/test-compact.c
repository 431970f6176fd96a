/* Linear layers whose weights stay in 4, 8 or 16 bits. A case's number is its seed. */
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/quantize.h"
#include "tests/support/naive.h"
#include "tests/support/quantized.h"

enum zeros {
	NO_ZEROS,
	ONE_ZERO,
	MANY_ZEROS
};

struct layer {
	enum xnnd_dtype dtype;
	int64_t terms, outputs;
	enum xnnd_dtype scales; /* a type that holds them exactly */
	int32_t bits, block;	/* a block of 0 is a scale for each output, and -1 one for all */
	enum zeros zeros;
	bool is_transposed, is_dynamic;
};

static uint32_t build_integers(struct xnnd_builder *b, const struct layer *l, uint64_t seed,
			       const struct xnnd_shape *shape)
{
	uint32_t bytes = test_build_random(b, seed, l->dtype, shape);

	return l->bits == 4 ? xnnd_build_binary_scalar(b, XNND_FLOOR_DIV, bytes, 16) : bytes;
}

static uint32_t build_weights(struct xnnd_builder *b, const struct layer *l)
{
	int along = !l->is_transposed; /* the axis of the terms */
	struct xnnd_quant_params quant = { l->dtype, l->block > 0 ? along : !along, .block = XNND_MAX(l->block, 0) };
	struct xnnd_shape shape = XNND_SHAPE(l->outputs, l->outputs), scales = shape;
	uint32_t zeros = XNND_NO_VALUE;

	shape.dims[along] = l->terms;
	if (xnnd_dtype_is_half(l->dtype))
		return xnnd_build_cast(b, test_build_random(b, 1, l->dtype, &shape), XNND_F32);
	if (l->block > 0)
		scales.dims[along] = XNND_DIV_UP(l->terms, l->block);
	else
		scales = XNND_SHAPE(l->block ? 1 : l->outputs);
	if (l->bits == 4) {
		quant.min = l->dtype == XNND_I8 ? -8 : 0;
		quant.max = quant.min + 15;
	}
	if (l->zeros)
		zeros = l->zeros == ONE_ZERO ? xnnd_build_full(b, l->dtype, &scales, l->dtype == XNND_I8 ? -3 : 8)
					     : build_integers(b, l, 3, &scales);

	uint32_t factors = xnnd_build_cast(b, test_build_random(b, 2, l->scales, &scales), XNND_F32);

	return xnnd_build_dequantize(b, build_integers(b, l, 1, &shape), factors, zeros, &quant);
}

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	uint32_t weights = build_weights(b, l), bias = test_build_random(b, 4, XNND_F32, &XNND_SHAPE(l->outputs));

	if (l->is_transposed)
		weights = xnnd_build_move_axis(b, weights, 0, 1);
	*out = xnnd_build_linear(b, in[0], weights, bias, l->is_dynamic);
	*out = l->outputs % 2 ? xnnd_build_binary(b, XNND_ADD, *out, in[1])
			      : xnnd_build_binary_scalar(b, XNND_MUL, *out, 3);
	*out = xnnd_build_unary_with(b, XNND_LEAKY_RELU, *out, 0.25f, 0);
}

static void check_layer(const struct layer *layer, uint64_t seed, const char *step, double tolerance)
{
	static const int64_t counts[] = { 1, 1, 2, 3, 7, 30, 146 };
	int64_t rows = counts[test_between(&seed, 0, XNND_COUNT(counts) - 1)];
	struct test_graph graph = { build_layer, layer, .n_threads = (uint32_t)test_between(&seed, 1, 2) };

	graph.inputs[0] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(rows, layer->terms));
	graph.inputs[1] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(rows, layer->outputs));
	test_assert_quantized(&graph, &(struct test_expectation){ tolerance, step, NULL, seed });
}

static struct layer random_integers(uint64_t *seed, int32_t unit)
{
	struct layer layer = { .dtype = test_between(seed, 0, 1) ? XNND_I8 : XNND_U8, .bits = 4 };

	layer.terms = (int64_t)unit * test_between(seed, 128 / unit, 200 / unit);
	layer.outputs = test_between(seed, 128, 170);
	layer.block = unit * test_between(seed, 0, 4);
	layer.zeros = (enum zeros)test_between(seed, NO_ZEROS, MANY_ZEROS);
	layer.is_transposed = test_between(seed, 0, 1);
	layer.scales = (enum xnnd_dtype[]){ XNND_F32, XNND_F16, XNND_BF16 }[test_between(seed, 0, 2)];
	return layer;
}

TEST_CASES(integer_weights_multiply_floats_that_are_not_rounded, 0, 40)
{
	uint64_t seed = number;
	struct layer layer = random_integers(&seed, number % 3 ? 16 : 4);

	layer.bits = number % 2 ? 4 : 8;
	layer.block = number % 7 ? layer.block : -1;
	check_layer(&layer, seed, "compact", 1e-5);
}

TEST_CASES(four_bit_weights_multiply_rounded_floats, 0, 30)
{
	uint64_t seed = number;
	struct layer layer = random_integers(&seed, 32);

	layer.is_dynamic = true;
	check_layer(&layer, seed, "qnibble", 0.01);
}

TEST_CASES(sixteen_bit_weights_stay_so, 0, 12)
{
	struct layer layer = { number % 2 ? XNND_F16 : XNND_BF16, 260, 256 + 3 * number,
			       .is_transposed = number % 4 < 2 };

	check_layer(&layer, number, "compact", 1e-5);
}

static void build_float_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_shape *shape = context;

	*out = xnnd_build_linear(b, in[0], test_build_random(b, 1, XNND_F32, shape),
				 test_build_random(b, 2, XNND_F32, &XNND_SHAPE(shape->dims[0])), false);
}

TEST_CASES(one_row_reads_float_panels_from_several_places, 0, 20)
{
	uint64_t seed = number;
	struct xnnd_shape weights = XNND_SHAPE(250 + 7 * number, 90);
	struct test_graph graph = { build_float_layer, &weights,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 90)) } };

	test_assert_quantized(&graph, &(struct test_expectation){ 1e-5, "gemm", NULL, seed });
}

void test_suite(TCase *tests)
{
	tcase_add_test(tests, one_row_reads_float_panels_from_several_places);
	tcase_add_test(tests, integer_weights_multiply_floats_that_are_not_rounded);
	tcase_add_test(tests, four_bit_weights_multiply_rounded_floats);
	tcase_add_test(tests, sixteen_bit_weights_stay_so);
}
