/* Convolutions through the FFT: transforms that are written out as weights, and long kernels. */
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "tests/support/naive.h"

enum rows {
	STACKED,
	SINES_FIRST,
	ALTERNATING,
	COSINES,
	SINES,
	NOISE
};

enum window {
	FLAT,
	HANN,
	SHORT_HANN,
	RAGGED
};

struct layer {
	const char *step; /* that the plan has; NULL if it must have no transform */
	int64_t height, width, n_in, n_out, size[2], stride, padding, groups;
	enum rows rows;
	enum window window;
	int64_t length, first_bin;
	bool has_scales;
	float flaw; /* added to one weight */
};

#define TRANSFORM(step, n_out, taps, stride, padding, ...) \
	{ step, 1, 1500, 1, n_out, { 1, taps }, stride, padding, 1, __VA_ARGS__ }

static const struct layer layers[] = {
	TRANSFORM("fourier", 258, 256, 128, 0, STACKED, HANN, .length = 256),
	TRANSFORM("fourier", 257, 512, 160, 256, COSINES, SHORT_HANN, .length = 512),
	TRANSFORM("fourier", 257, 512, 160, 0, SINES, SHORT_HANN, .length = 512),
	TRANSFORM("fourier", 514, 400, 100, 300, STACKED, RAGGED, .length = 512),
	TRANSFORM("fourier", 402, 400, 1400, 0, ALTERNATING, HANN, .length = 400, .has_scales = true),
	TRANSFORM("fourier", 256, 256, 77, 3, SINES_FIRST, FLAT, .length = 256, .first_bin = 1),
	TRANSFORM("fourier", 450, 225, 90, 0, STACKED, RAGGED, .length = 225),
	TRANSFORM("fourier", 322, 250, 125, 0, STACKED, HANN, .length = 320),
	TRANSFORM(NULL, 258, 256, 128, 0, STACKED, HANN, .length = 256, .flaw = 1e-5f),
	TRANSFORM(NULL, 258, 256, 128, 0, STACKED, HANN, .length = 257),
	TRANSFORM(NULL, 258, 256, 128, 0, .rows = NOISE),
	{ "overlap_save", 1, 9000, 1, 1, { 1, 700 }, 1, 699, 1, .rows = NOISE },
	{ "overlap_save", 1, 12001, 1, 1, { 1, 601 }, 2, 300, 1, .rows = NOISE },
	{ "overlap_save", 1, 4000, 1, 24, { 1, 251 }, 3, 0, 1, .rows = NOISE },
	{ "overlap_save", 1, 700, 1, 1, { 1, 385 }, 1, 192, 19, .rows = NOISE },
	{ "overlap_save", 1, 900, 3, 5, { 1, 130 }, 1, 7, 2, .rows = NOISE },
	{ "overlap_save", 5, 264, 8, 8, { 3, 59 }, 1, 29, 1, .rows = NOISE },
};

static double window_at(const struct layer *l, int64_t n)
{
	int64_t size = l->window == SHORT_HANN ? 400 : l->size[1], at = n - (l->size[1] - size) / 2;

	if (l->window == FLAT || l->window == RAGGED)
		return l->window == FLAT ? 1 : sin((double)(n * n));
	return at < 0 || at >= size ? 0 : 0.5 - 0.5 * cos(2 * M_PI * (double)at / (double)size);
}

static double weight_at(const struct layer *l, int64_t output, int64_t n)
{
	int64_t n_bins = l->rows >= COSINES ? l->n_out : l->n_out / 2;
	int64_t bin = l->first_bin + (l->rows == ALTERNATING ? output / 2 : output % n_bins);
	bool is_second = l->rows == ALTERNATING ? output % 2 : output >= n_bins;
	bool is_sine = is_second != (l->rows == SINES || l->rows == SINES_FIRST);
	double angle = 2 * M_PI * (double)(bin * n) / (double)l->length;
	double scale = !l->has_scales ? 1 : (bin == 0 || bin == n_bins - 1 ? M_SQRT1_2 : 1) * (is_sine ? -0.7 : 0.7);

	return scale * window_at(l, n) * (is_sine ? -sin(angle) : cos(angle));
}

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	struct xnnd_shape shape = XNND_SHAPE(l->groups * l->n_out, l->size[0], l->size[1], l->n_in);
	struct xnnd_conv_options options = { xnnd_window_unit(), .groups = l->groups };
	uint32_t weights = test_build_random(b, 1, XNND_F32, &shape);

	if (l->rows != NOISE) {
		float *values = xnnd_build_alloc(b, xnnd_shape_count(&shape), sizeof(float));

		for (int64_t i = 0; i < l->n_out * l->size[1]; i++)
			values[i] = (float)weight_at(l, i / l->size[1], i % l->size[1]);
		values[(l->n_out - 3) * l->size[1] + 100] += l->flaw;
		weights = xnnd_build_constant(b, XNND_F32, &shape, values);
	}
	options.window.stride[1] = l->stride;
	options.window.before[0] = options.window.after[0] = l->size[0] / 2;
	options.window.before[1] = l->padding;
	options.window.after[1] = l->padding / 2;
	*out = xnnd_build_conv(b, in[0], weights, test_build_random(b, 2, XNND_F32, &XNND_SHAPE(shape.dims[0])),
			       &options);
	if (l->padding)
		*out = xnnd_build_unary_with(b, XNND_CLAMP, *out, -5, INFINITY);
}

/* @touched is NaN wherever a window has the outlier. There, an error is measured against the outlier. */
static void assert_right(const struct layer *l, const struct test_outcome *got, const struct test_outcome *want,
			 const float *touched, float outlier)
{
	const float *y = got->outputs[0].data, *exact = want->outputs[0].data;
	double usual = sqrt((double)(l->size[0] * l->size[1] * l->n_in)) / 3;

	for (size_t i = 0; i < xnnd_shape_count(&want->outputs[0].shape); i++) {
		double allowed = 2e-5 * (usual + (isnan(touched[i]) ? fabsf(outlier) : 0));
		bool is_right = isfinite(exact[i]) ? fabs((double)y[i] - exact[i]) <= allowed
				: isnan(exact[i])  ? isnan(y[i])
						   : y[i] == exact[i];

		if (!is_right)
			ck_abort_msg("beside %g, element %zu is %g, not %g, from\n%s", outlier, i, y[i], exact[i],
				     got->steps);
	}
}

START_TEST(each_output_follows_from_its_own_window)
{
	static const float outliers[] = { NAN, 0, 300, 1e4f, -1e30f, INFINITY };
	const struct layer *l = &layers[_i];
	struct xnnd_shape shape = XNND_SHAPE(2, l->height, l->width, l->n_in * l->groups);
	uint64_t seed = 1;
	struct test_graph graph = { build_layer, l, .inputs = { test_random_tensor(&seed, XNND_F32, &shape) } };
	struct test_outcome want[XNND_COUNT(outliers)], got;

	for (size_t i = 0; i < XNND_COUNT(outliers); i++) {
		((float *)graph.inputs[0].data)[xnnd_shape_count(&shape) * 5 / 9] = outliers[i];
		graph.unoptimised = true;
		assert_ok(test_graph_run(&graph, &want[i]), &want[i].err);
		graph.unoptimised = false;
		TEST_FOR_EACH_ISA {
			graph.n_threads = 1 + i % 2;
			assert_ok(test_graph_run(&graph, &got), &got.err);
			ck_assert_msg(l->step ? strstr(got.steps, l->step) || xnnd_isa() != XNND_ISA_AVX2
					      : !strstr(got.steps, "fourier"),
				      "%s", got.steps);
			assert_right(l, &got, &want[i], want[0].outputs[0].data, outliers[i]);
			test_outcome_fini(&got);
		}
	}
	for (size_t i = 0; i < XNND_COUNT(outliers); i++)
		test_outcome_fini(&want[i]);
	test_graph_free_inputs(&graph);
}
END_TEST

static void build_unbiased(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	struct xnnd_conv_options options = { xnnd_window_unit(), .groups = 1 };

	*out = xnnd_build_conv(b, in[0], test_build_random(b, 1, XNND_F32, &XNND_SHAPE(1, 1, l->size[1], 1)),
			       XNND_NO_VALUE, &options);
}

/* Loud noise, then silence, then noise that is a million times weaker: each has the accuracy of its own size. */
START_TEST(silence_and_faint_sound_stay_clean_beside_a_loud_one)
{
	static const struct layer l = { "overlap_save", 1, 20000, 1, 1, { 1, 500 }, 1, 0, 1, .rows = NOISE };
	uint64_t seed = 1;
	struct test_graph graph = { build_unbiased, &l,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 1, l.width, 1)) } };
	float *x = (float *)graph.inputs[0].data;
	struct test_outcome want, got;

	for (int64_t i = 0; i < l.width; i++)
		x[i] *= i % 1900 < 300 ? 1e3f : i % 1900 < 1000 ? 0 : 1e-3f;
	assert_ok(test_graph_run(&graph, &got), &got.err);
	ck_assert_msg(strstr(got.steps, l.step), "%s", got.steps);
	graph.unoptimised = true;
	assert_ok(test_graph_run(&graph, &want), &want.err);
	for (int64_t i = 0; i <= l.width - l.size[1]; i++) {
		double energy = 0,
		       error = ((const float *)got.outputs[0].data)[i] - ((const float *)want.outputs[0].data)[i];

		for (int64_t k = 0; k < l.size[1]; k++)
			energy += (double)x[i + k] * x[i + k];
		if (!(fabs(error) <= 2e-5 * sqrt(energy)))
			ck_abort_msg("output %d is off by %g, in a window of energy %g", (int)i, error, energy);
	}
	test_outcome_fini(&want);
	test_outcome_fini(&got);
	test_graph_free_inputs(&graph);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, silence_and_faint_sound_stay_clean_beside_a_loud_one);
	tcase_add_loop_test(tests, each_output_follows_from_its_own_window, 0, XNND_COUNT(layers));
}
