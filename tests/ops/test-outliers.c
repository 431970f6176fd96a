/* Values at the ends of the floats: none spoils an output whose window it is not in, and tiny guards hold. */
#include <float.h>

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
	{ 6, 99, 3, 2, { 3, 5 }, .step = "gemm", .stride = 2 },
	{ 7, 9, 20, 24, { 3, 3 }, .step = "gemm", .stride = 2, .transposed = true },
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
	tcase_add_loop_test(tests, denormals_count_where_a_function_magnifies_them, 0, N_FORMULAS);
}
