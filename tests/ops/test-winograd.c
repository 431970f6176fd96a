/* Winograd's convolution, made to take any shape whatever it costs, against the plain definition. */
#include "lib/ops/conv.h"
#include "lib/tuned/packed.h"
#include "tests/support/naive.h"

struct layer {
	struct xnnd_window window;
	struct xnnd_shape x;
	int64_t groups, n_outputs; /* of a group */
};

/* The first output is by Winograd's method, and the second by the definition. */
static void build_both(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *l = context;
	struct xnnd_shape shape =
		XNND_SHAPE(l->groups * l->n_outputs, l->window.size[0], l->window.size[1], l->x.dims[3] / l->groups);
	struct xnnd_conv_params params = { l->window, (int32_t)l->groups, .min = -INFINITY, .max = INFINITY };
	uint32_t operands[] = { in[0], test_build_random(b, 1, XNND_F32, &shape),
				test_build_random(b, 2, XNND_F32, &XNND_SHAPE(shape.dims[0])) };

	out[1] = xnnd_build_op(b, &xnnd_op_conv, &params, operands, 3);
	out[0] = xnnd_build_winograd(b, &params, operands, xnnd_build_shape(b, out[1]), 1e30);
	ck_assert_uint_ne(out[0], XNND_NO_VALUE);
}

/* The largest error, over the usual size of a sum when all inputs are from -1 to 1. NaN counts as infinite. */
static double find_error(const struct layer *l, const struct test_outcome *outcome, const float *skipped)
{
	const float *got = outcome->outputs[0].data, *want = outcome->outputs[1].data;
	double n_terms = (double)(l->window.size[0] * l->window.size[1] * l->x.dims[3]) / (double)l->groups, worst = 0;

	for (size_t i = 0; i < xnnd_shape_count(&outcome->outputs[1].shape); i++)
		if (!skipped || !isnan(skipped[i]))
			worst = fmax(worst, isnan(got[i]) ? INFINITY : fabs((double)got[i] - want[i]));
	return worst / (sqrt(n_terms) / 3);
}

static struct layer random_layer(uint64_t *seed)
{
	struct layer l = { xnnd_window_unit(), XNND_SHAPE(test_between(seed, 1, 2), 1, 1, 1), .groups = 1 };
	struct xnnd_window *w = &l.window;
	int long_axis = test_between(seed, 0, 1), n_inputs = test_between(seed, 1, test_between(seed, 0, 1) ? 12 : 70);

	for (int axis = 0; axis < 2; axis++) {
		w->stride[axis] = test_between(seed, 0, 2) ? 1 : 2;
		w->dilation[axis] = w->stride[axis] > 1 || test_between(seed, 0, 2) ? 1 : test_between(seed, 2, 3);
		w->size[axis] = axis == long_axis ? test_between(seed, 3, 11) : test_between(seed, 1, 3);

		int extent = (int)xnnd_window_extent(w, axis);

		w->before[axis] = test_between(seed, 0, extent);
		w->after[axis] = test_between(seed, 0, extent);
		l.x.dims[1 + axis] = XNND_MAX(extent - w->before[axis] - w->after[axis], 1) + test_between(seed, 0, 11);
	}
	if (n_inputs < 20)
		l.groups = test_between(seed, 1, 3);
	l.x.dims[3] = l.groups * n_inputs;
	l.n_outputs = test_between(seed, 1, n_inputs < 20 ? 36 : 12);
	return l;
}

static struct test_graph graph_of(const struct layer *l, uint64_t *seed)
{
	return (struct test_graph){ build_both,
				    l,
				    .inputs = { test_random_tensor(seed, XNND_F32, &l->x) },
				    .n_outputs = 2,
				    .n_threads = (uint32_t)test_between(seed, 1, 3),
				    .unoptimised = true };
}

START_TEST(random_layers_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < 12; n++) {
		struct layer l = random_layer(&seed);
		struct test_graph graph = graph_of(&l, &seed);
		struct test_outcome outcome;

		TEST_FOR_EACH_ISA {
			assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
			ck_assert_double_le(find_error(&l, &outcome, NULL), 2e-5);
			test_outcome_fini(&outcome);
		}
		test_graph_free_inputs(&graph);
	}
}
END_TEST

/* From values that the guard lets pass, to those that it must catch. */
START_TEST(a_pixel_of_any_size_leaves_other_windows_alone)
{
	static const float outliers[] = { 10, 30, 100, 300, 1e3f, 1e4f, 1e30f, INFINITY };
	uint64_t seed = (uint64_t)_i + 1000;
	struct layer l = random_layer(&seed);
	struct test_graph graph = graph_of(&l, &seed);
	float *place = (float *)graph.inputs[0].data + test_between(&seed, 0, (int)xnnd_shape_count(&l.x) - 1);
	struct test_outcome touched, outcome;

	*place = NAN;
	assert_ok(test_graph_run(&graph, &touched), &touched.err);
	ck_assert_double_le(find_error(&l, &touched, touched.outputs[1].data), 2e-5);
	for (size_t i = 0; i < XNND_COUNT(outliers); i++) {
		*place = outliers[i];
		assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
		ck_assert_double_le(find_error(&l, &outcome, touched.outputs[1].data), 1e-4);
		test_outcome_fini(&outcome);
	}
	test_outcome_fini(&touched);
	test_graph_free_inputs(&graph);
}
END_TEST

/* Several blocks of tiles, some of which cross from one image to the next, and several shares of the panels. */
START_TEST(threads_share_blocks_and_panels)
{
	struct layer l = { { { 3, 3 }, { 1, 1 }, { 1, 1 }, { 1, 1 }, { 1, 1 } },
			   _i ? XNND_SHAPE(1, 7, 7, 128) : XNND_SHAPE(3, 47, 50, 16),
			   .groups = _i ? 1 : 2,
			   .n_outputs = _i ? 200 : 9 };
	uint64_t seed = 1;
	struct test_graph graph = graph_of(&l, &seed);
	struct test_outcome outcome;

	graph.n_threads = 3;
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_double_le(find_error(&l, &outcome, NULL), 2e-5);
	test_outcome_fini(&outcome);
	test_graph_free_inputs(&graph);
}
END_TEST

void test_suite(TCase *tests)
{
	int scale = getenv("XNND_LONG_TESTS") ? 30 : 1;

	tcase_add_loop_test(tests, random_layers_agree_with_their_definition, 0, 6 * scale);
	tcase_add_loop_test(tests, a_pixel_of_any_size_leaves_other_windows_alone, 0, 20 * scale);
	tcase_add_loop_test(tests, threads_share_blocks_and_panels, 0, 2);
}
