/* Values at the ends of the floats: none spoils an output whose window it is not in, and tiny guards hold. */
#include <float.h>

#include "lib/kernels/cpu.h"
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "tests/support/naive.h"

struct layer {
	int64_t height, width, n_in, n_out, size[2];
	const char *step;		  /* that the plan has with AVX2 */
	int64_t stride, dilation, groups; /* 0 counts as 1 */
	bool transposed, causal;
};

static const struct layer layers[] = {
	{ 13, 17, 35, 70, { 3, 3 }, .step = "winograd" },
	{ 39, 40, 32, 64, { 5, 5 }, .step = "winograd", .stride = 2 },
	{ 20, 21, 24, 32, { 3, 3 }, .step = "winograd", .dilation = 2, .groups = 2 },
	{ 1, 250, 64, 64, { 1, 4 }, .step = "winograd" },
	{ 9, 23, 40, 64, { 5, 5 }, .step = "winograd" },
	{ 1, 256, 32, 32, { 1, 7 }, .step = "winograd", .causal = true },
	{ 1, 300, 48, 64, { 1, 13 }, .step = "winograd", .dilation = 3 },
	{ 1, 250, 64, 24, { 1, 12 }, .step = "winograd", .stride = 3, .transposed = true },
	{ 1, 200, 2, 1, { 1, 9 }, .step = "gemm", .causal = true },
	{ 9, 11, 40, 200, { 3, 3 }, .step = "gemm", .stride = 3 },
	{ 9, 11, 24, 100, { 3, 3 }, .step = "gemm", .stride = 3, .dilation = 4 },
	{ 9, 11, 4, 4, { 3, 3 }, .step = "gemm", .stride = 2, .groups = 5 },
	{ 6, 99, 3, 2, { 3, 5 }, .step = "gemm", .stride = 2 },
	{ 7, 9, 20, 24, { 3, 3 }, .step = "gemm", .stride = 2, .transposed = true },
	{ 7, 9, 20, 6, { 3, 3 }, .step = "gemm", .stride = 2, .transposed = true },
	{ 1, 250, 64, 24, { 1, 11 }, .step = "gemm", .stride = 3, .transposed = true },
	{ 1, 80, 40, 1, { 1, 5 }, .step = "gemm", .stride = 2, .transposed = true },
	{ 8, 40, 2, 1, { 5, 5 }, .step = "gemm", .stride = 2, .transposed = true },
	{ 7, 9, 1, 2, { 3, 5 }, .step = "depthwise", .stride = 2, .groups = 10, .transposed = true },
};

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *layer = context;
	struct xnnd_conv_options options = { xnnd_window_unit(), XNND_MAX(layer->groups, 1),
					     .transposed = layer->transposed };
	struct xnnd_shape shape =
		XNND_SHAPE(options.groups * layer->n_out, layer->size[0], layer->size[1], layer->n_in);
	struct xnnd_window *window = &options.window;

	for (int axis = layer->height == 1; axis < 2; axis++) {
		int64_t reach = (layer->size[axis] - 1) * XNND_MAX(layer->dilation, 1);

		window->stride[axis] = XNND_MAX(layer->stride, 1);
		window->dilation[axis] = XNND_MAX(layer->dilation, 1);
		window->before[axis] = layer->causal ? reach : reach / 2;
		window->after[axis] = reach - window->before[axis];
	}
	*out = xnnd_build_conv(b, in[0], test_build_random(b, 1, XNND_F32, &shape),
			       test_build_random(b, 2, XNND_F32, &XNND_SHAPE(shape.dims[0])), &options);
	*out = xnnd_build_unary_with(b, XNND_LEAKY_RELU, *out, 0.5f, 0);
}

/* Sets a channel of some pixels, at each place in a tile and at both ends. */
static void plant(struct xnnd_tensor *x, float value)
{
	size_t n_channels = (size_t)x->shape.dims[3], n_pixels = xnnd_shape_count(&x->shape) / n_channels;
	float *data = (float *)x->data;

	for (size_t pixel = 0; pixel < n_pixels; pixel += 53)
		data[pixel * n_channels + (pixel + n_channels - 1) % n_channels] = value;
	data[(n_pixels - 1) * n_channels] = value;
}

/* @touched is NaN wherever a window has an outlier. There, an error is measured against the outlier. */
static void assert_unspoilt(const struct test_outcome *got, const struct test_outcome *want, const float *touched,
			    float outlier)
{
	const float *y = got->outputs[0].data, *exact = want->outputs[0].data;

	for (size_t i = 0; i < xnnd_shape_count(&want->outputs[0].shape); i++) {
		double allowed = 1e-4 * (isnan(touched[i]) ? fabsf(outlier) : 1 + fabsf(exact[i]));
		bool is_right = isfinite(exact[i]) ? fabs((double)y[i] - exact[i]) <= allowed
				: isnan(exact[i])  ? isnan(y[i])
						   : y[i] == exact[i];

		if (!is_right)
			ck_abort_msg("beside %g, element %zu is %g, not %g, from\n%s", outlier, i, y[i], exact[i],
				     got->steps);
	}
}

START_TEST(no_output_is_spoilt_from_outside_its_window)
{
	static const float outliers[] = { NAN, 1e4f, 1e6f, -1e30f, INFINITY };
	const struct layer *layer = &layers[_i];
	struct xnnd_shape shape = XNND_SHAPE(2, layer->height, layer->width, layer->n_in * XNND_MAX(layer->groups, 1));
	uint64_t seed = 1;
	struct test_graph graph = { build_layer, layer, .inputs = { test_random_tensor(&seed, XNND_F32, &shape) } };
	struct test_outcome want[XNND_COUNT(outliers)], got;

	xnnd_cpu_assume_spare_adders(strcmp(layer->step, "winograd") != 0);
	for (size_t i = 0; i < XNND_COUNT(outliers); i++) {
		plant(&graph.inputs[0], outliers[i]);
		graph.unoptimised = true;
		assert_ok(test_graph_run(&graph, &want[i]), &want[i].err);
		graph.unoptimised = false;
		TEST_FOR_EACH_ISA {
			graph.n_threads = 1 + i % 2;
			assert_ok(test_graph_run(&graph, &got), &got.err);
			ck_assert_msg(xnnd_isa() != XNND_ISA_AVX2 || strstr(got.steps, layer->step), "no %s in\n%s",
				      layer->step, got.steps);
			assert_unspoilt(&got, &want[i], want[0].outputs[0].data, outliers[i]);
			test_outcome_fini(&got);
		}
	}
	for (size_t i = 0; i < XNND_COUNT(outliers); i++)
		test_outcome_fini(&want[i]);
	test_graph_free_inputs(&graph);
}
END_TEST

/* What a product's operands may be like. The paired kernel would get most of these wrong without its guards. */
enum operands {
	ORDINARY,
	POSITIVE,
	ROWS_FAR_APART,
	ROWS_NOT_FINITE,
	OUTLIER_TERMS,
	OUTLIER_TERMS_WITHOUT_WEIGHTS,
	OUTLIERS_THAT_A_CHANNEL_IGNORES,
	CHANNELS_FAR_APART,
	TERMS_FAR_APART,
	OUTLIER_WEIGHTS,
	WEIGHTS_NOT_FINITE,
	TRIANGLE,
	/* The results of these are exact. */
	ONE_HOT_ROWS,
	SELECTION,
	SOME_CHANNELS_SELECT,
	INTEGERS,
	LARGE_INTEGERS,
	QUARTERS,
	N_OPERANDS
};

#define DEPTH 801
#define CHANNELS 197
#define MAX_ROWS 47

struct product {
	float x[MAX_ROWS][DEPTH], weights[CHANNELS][DEPTH];
};

static float make_input(enum operands operands, size_t row, size_t k, float noise)
{
	static const float not_finite[] = { NAN, INFINITY, -INFINITY };

	switch (operands) {
	case POSITIVE:
		return 10 + noise;
	case ROWS_FAR_APART:
		return row % 7 == 2 ? 0 : ldexpf(noise, (int)(row * 37 % 211) - 90);
	case ROWS_NOT_FINITE:
		return row % 3 == 1 && k == row * 53 % DEPTH ? not_finite[row / 3 % 3] : noise;
	case OUTLIER_TERMS:
		return k % 200 < row % 7 ? 1e6f * noise : noise;
	case OUTLIER_TERMS_WITHOUT_WEIGHTS:
		return k % 9 == 0 ? 1e30f : noise;
	case OUTLIERS_THAT_A_CHANNEL_IGNORES:
		return k % 20 == 0 ? 1e6f * noise : noise;
	case TERMS_FAR_APART:
		return ldexpf(noise, (int)(k % 41));
	case ONE_HOT_ROWS:
		return k == row * 53 % DEPTH;
	case INTEGERS:
	case QUARTERS:
		return roundf(1000 * noise);
	case LARGE_INTEGERS:
		return noise > 0.6f;
	default:
		return noise;
	}
}

static float make_weight(enum operands operands, size_t channel, size_t k, float noise)
{
	switch (operands) {
	case POSITIVE:
		return 3 + noise;
	case OUTLIER_TERMS_WITHOUT_WEIGHTS:
		return k % 9 == 0 ? 0 : noise;
	case OUTLIERS_THAT_A_CHANNEL_IGNORES:
		return k % 20 == 0 && channel % 50 == 0 ? 0 : noise;
	case CHANNELS_FAR_APART:
		return channel % 11 == 3 ? 0 : ldexpf(noise, (int)(channel * 37 % 101) - 85);
	case TERMS_FAR_APART:
		return ldexpf(noise, -(int)(k % 41));
	case OUTLIER_WEIGHTS:
		return channel % 20 == 0 && (k - channel) < 4 ? ldexpf(noise, (int)channel / 10 + 4) : noise;
	case WEIGHTS_NOT_FINITE:
		return channel == 70 && k == 5 ? INFINITY : channel == 190 && k == 9 ? NAN : noise;
	case TRIANGLE:
		return k <= 4 * channel ? noise : 0;
	case SELECTION:
		return k == channel * 3;
	case SOME_CHANNELS_SELECT:
		return channel % 100 ? noise : k == channel * 3;
	case INTEGERS:
		return roundf(20 * noise);
	case LARGE_INTEGERS:
		return roundf(60000 * noise);
	case QUARTERS:
		return roundf(20 * noise) / 4;
	default:
		return noise;
	}
}

static void build_product(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct product *p = context;

	*out = xnnd_build_linear(b, in[0], xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(CHANNELS, DEPTH), p->weights),
				 XNND_NO_VALUE, false);
}

static void run_product(struct product *p, enum operands operands, int64_t n_rows, struct test_outcome *got)
{
	struct test_graph graph = { build_product, p, .inputs = { { XNND_F32, XNND_SHAPE(n_rows, DEPTH), p->x } } };
	uint64_t seed = 1;

	for (size_t k = 0; k < DEPTH; k++) {
		for (size_t row = 0; row < MAX_ROWS; row++)
			p->x[row][k] = make_input(operands, row, k, (float)test_noise(&seed));
		for (size_t channel = 0; channel < CHANNELS; channel++)
			p->weights[channel][k] = make_weight(operands, channel, k, (float)test_noise(&seed));
	}
	assert_ok(test_graph_run(&graph, got), &got->err);
}

/* Plain sums in floats are off by up to 2 units of the last place of the terms' total magnitude, or 10 if they pile up.
 */
static void assert_sum(const struct product *p, enum operands operands, size_t row, size_t channel, float y)
{
	bool is_exact = operands >= ONE_HOT_ROWS && (operands != SOME_CHANNELS_SELECT || channel % 100 == 0);
	double exact = 0, magnitude = 0;

	for (size_t k = 0; k < DEPTH; k++) {
		exact += (double)p->x[row][k] * p->weights[channel][k];
		magnitude += fabs((double)p->x[row][k] * p->weights[channel][k]);
	}

	double allowed = is_exact ? 0 : 16 * FLT_EPSILON * magnitude;

	if (!(isfinite(exact) ? fabs(y - exact) <= allowed : isnan(exact) ? isnan(y) : y == exact))
		ck_abort_msg("operands %d, row %zu, channel %zu: %.9g, not %.9g", operands, row, channel, y, exact);
}

START_TEST(a_paired_product_is_as_close_as_plain_sums)
{
	static struct product product;
	struct test_outcome got;

	xnnd_cpu_assume_spare_adders(true);
	TEST_FOR_EACH_ISA {
		for (size_t n_rows = 7; n_rows <= MAX_ROWS; n_rows += MAX_ROWS - 7) {
			run_product(&product, (enum operands)_i, (int64_t)n_rows, &got);
			for (size_t i = 0; i < n_rows * CHANNELS; i++)
				assert_sum(&product, (enum operands)_i, i / CHANNELS, i % CHANNELS,
					   ((const float *)got.outputs[0].data)[i]);
			test_outcome_fini(&got);
		}
	}
}
END_TEST

static bool rows_are_equal(const struct test_outcome *a, const struct test_outcome *b, size_t row)
{
	size_t size = CHANNELS * sizeof(float);

	return !memcmp((const char *)a->outputs[0].data + row * size, (const char *)b->outputs[0].data + row * size,
		       size);
}

START_TEST(no_row_changes_the_rounding_of_another)
{
	static struct product product;
	struct test_outcome few, clean, spoilt;

	xnnd_cpu_assume_spare_adders(true);
	run_product(&product, ORDINARY, 7, &few);
	run_product(&product, ORDINARY, MAX_ROWS, &clean);
	run_product(&product, ROWS_NOT_FINITE, MAX_ROWS, &spoilt);
	/* So few rows get plain sums, and the same bits would mean that nothing was paired. */
	ck_assert(xnnd_isa() == XNND_ISA_BASE || !rows_are_equal(&few, &clean, 0));
	for (size_t row = 0; row < MAX_ROWS; row++)
		ck_assert_int_eq(rows_are_equal(&clean, &spoilt, row), row % 3 != 1);
	test_outcome_fini(&few);
	test_outcome_fini(&clean);
	test_outcome_fini(&spoilt);
}
END_TEST

#define WIDTH 64
#define GUARD 1e-38f

enum formula {
	LOG_OF_MAX,
	SHARE,
	LOG_OF_LEAST_SUM,
	LAYER_THEN_MAX,
	LAYER_THEN_SUM,
	LAYER_THEN_EPSILONS,
	SUM_THEN_LAYER,
	UNIT_LENGTH,
	LOG_OF_EXP,
	LOG_OF_SOFTPLUS,
	NORM,
	IS_POSITIVE,
	N_FORMULAS
};

/* Each element of the input is x, and each of the result y. */
static const struct {
	float x;
	double y;
} answers[N_FORMULAS] = {
	[LOG_OF_MAX] = { 0, -87.498234 },
	[SHARE] = { GUARD, 0.5 },
	[LOG_OF_LEAST_SUM] = { 0, -103.278930 },
	[LAYER_THEN_MAX] = { 0, -87.498234 },
	[LAYER_THEN_SUM] = { 0, -87.498234 },
	[LAYER_THEN_EPSILONS] = { 0, -87.498234 },
	[SUM_THEN_LAYER] = { 0, -83.339351 },
	[UNIT_LENGTH] = { 0x1p-70f, 0.125 },
	[LOG_OF_EXP] = { -92, -92 },
	[LOG_OF_SOFTPLUS] = { -92, -92 },
	[NORM] = { 0, 0 },
	[IS_POSITIVE] = { 1e-40f, 1 },
};

static uint32_t sum_rows(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_linear(b, x, xnnd_build_full(b, XNND_F32, &XNND_SHAPE(WIDTH, WIDTH), 1), XNND_NO_VALUE,
				 false);
}

/* Only the first column's is a denormal, and that column is then copied to all. */
static uint32_t add_epsilons(struct xnnd_builder *b, uint32_t x)
{
	float epsilons[WIDTH] = { GUARD };

	for (size_t i = 1; i < WIDTH; i++)
		epsilons[i] = 1e-10f;

	uint32_t sum =
		xnnd_build_binary(b, XNND_ADD, x, xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(WIDTH), epsilons));

	return xnnd_build_broadcast(b, xnnd_build_narrow(b, sum, 1, 0, 1), xnnd_build_shape(b, x));
}

static uint32_t build_logged(struct xnnd_builder *b, enum formula formula, uint32_t x)
{
	switch (formula) {
	case LOG_OF_MAX:
		return xnnd_build_binary_scalar(b, XNND_MAXIMUM, x, GUARD);
	case LOG_OF_LEAST_SUM:
		return xnnd_build_binary_scalar(b, XNND_ADD, x, FLT_TRUE_MIN);
	case LAYER_THEN_MAX:
		return xnnd_build_binary_scalar(b, XNND_MAXIMUM, sum_rows(b, x), GUARD);
	case LAYER_THEN_SUM:
		return xnnd_build_binary_scalar(b, XNND_ADD, sum_rows(b, x), GUARD);
	case LAYER_THEN_EPSILONS:
		return add_epsilons(b, sum_rows(b, x));
	case SUM_THEN_LAYER:
		return sum_rows(b, xnnd_build_binary_scalar(b, XNND_ADD, x, GUARD));
	case LOG_OF_SOFTPLUS:
		return xnnd_build_unary(b, XNND_SOFTPLUS, x);
	default:
		return xnnd_build_unary(b, XNND_EXP, x);
	}
}

static void build_formula(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	enum formula formula = *(const enum formula *)context;
	uint32_t x = in[0];

	if (formula == SHARE) {
		*out = xnnd_build_binary(b, XNND_DIV, x, xnnd_build_binary_scalar(b, XNND_ADD, x, GUARD));
	} else if (formula == UNIT_LENGTH) {
		uint32_t energy =
			xnnd_build_reduce(b, XNND_REDUCE_SUM, xnnd_build_unary(b, XNND_SQUARE, x), 1 << 1, true);

		*out = xnnd_build_binary(b, XNND_DIV, x, xnnd_build_unary(b, XNND_SQRT, energy));
	} else if (formula == NORM) {
		*out = xnnd_build_layer_norm(b, x, &(struct xnnd_layer_norm_params){ 1, false, GUARD }, XNND_NO_VALUE,
					     XNND_NO_VALUE);
	} else if (formula == IS_POSITIVE) {
		*out = xnnd_build_cast(b, xnnd_build_binary_scalar(b, XNND_GREATER, x, 0), XNND_F32);
	} else {
		*out = xnnd_build_unary(b, XNND_LOG, build_logged(b, formula, x));
	}
}

static double answer(const void *context, const struct xnnd_tensor *in XNND_UNUSED, struct test_at at XNND_UNUSED)
{
	return answers[*(const enum formula *)context].y;
}

START_TEST(denormals_count_where_a_function_magnifies_them)
{
	enum formula formula = (enum formula)_i;
	struct xnnd_shape shape = XNND_SHAPE(1000, WIDTH); /* enough for XNNPACK, and for several threads */
	float *x = malloc(xnnd_tensor_bytes(XNND_F32, &shape));
	struct test_graph graph = { build_formula, &formula, .inputs = { { XNND_F32, shape, x } } };

	for (size_t i = 0; i < xnnd_shape_count(&shape); i++)
		x[i] = answers[formula].x;
	test_assert_naive(&graph, XNND_F32, &shape, answer, 1e-6);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, no_output_is_spoilt_from_outside_its_window, 0, XNND_COUNT(layers));
	tcase_add_loop_test(tests, a_paired_product_is_as_close_as_plain_sums, 0, N_OPERANDS);
	tcase_add_test(tests, no_row_changes_the_rounding_of_another);
	tcase_add_loop_test(tests, denormals_count_where_a_function_magnifies_them, 0, N_FORMULAS);
}
