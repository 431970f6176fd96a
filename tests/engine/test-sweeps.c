/* Sweeps: steps that go down an image together give what they give one after another, in less memory. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/kernels/cpu.h"
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/resize.h"
#include "lib/runtime/instance.h"
#include "lib/runtime/sweep.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define TOLERANCE 1e-4
#define MAX_LAYERS 9

static const int64_t *dims_of(const struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_shape(b, x)->dims;
}

static uint32_t convolve(struct xnnd_builder *b, uint32_t x, const struct xnnd_window *window, int64_t groups,
			 int64_t n_outputs)
{
	struct xnnd_shape shape = XNND_SHAPE(n_outputs, window->size[0], window->size[1], dims_of(b, x)[3] / groups);
	uint32_t weights = test_build_random(b, (uint64_t)n_outputs, XNND_F32, &shape);

	weights = xnnd_build_binary_scalar(b, XNND_MUL, weights, 1 / sqrt((double)xnnd_shape_span(&shape, 1, 4)));
	return xnnd_build_conv(b, x, weights, test_build_random(b, 2, XNND_F32, &XNND_SHAPE(n_outputs)),
			       &(struct xnnd_conv_options){ .window = *window, .groups = groups });
}

/* Half of them keep the image's size, so that a later layer can join their input and their result. */
static struct xnnd_window random_window(uint64_t *seed, const int64_t *dims, bool may_miss)
{
	struct xnnd_window w = xnnd_window_unit();
	bool keeps_size = test_between(seed, 0, 1);

	for (int axis = 0; axis < 2; axis++) {
		w.size[axis] = test_between(seed, 1, 5);
		w.dilation[axis] = test_between(seed, 0, 4) || !may_miss ? 1 : 2;

		int reach = (int)xnnd_window_extent(&w, axis) - 1, room = reach + 2 * may_miss;

		w.stride[axis] = keeps_size ? 1 : test_between(seed, 1, 3 - axis);
		w.before[axis] = test_between(seed, 0, keeps_size ? reach : room);
		w.after[axis] = keeps_size ? reach - w.before[axis] : test_between(seed, 0, room);
		w.after[axis] = XNND_MAX(w.after[axis], reach + 1 - w.before[axis] - dims[axis + 1]);
	}
	return w;
}

/* Joins @x to the earliest value that fits it, which may be itself. */
static uint32_t join(struct xnnd_builder *b, uint64_t *seed, const uint32_t *earlier, uint32_t x)
{
	while (memcmp(dims_of(b, *earlier), dims_of(b, x), 3 * sizeof(int64_t)) != 0)
		earlier++;
	if (dims_of(b, *earlier)[3] == dims_of(b, x)[3] && test_between(seed, 0, 3))
		return xnnd_build_binary(b, test_between(seed, 0, 2) ? XNND_ADD : XNND_MUL, *earlier, x);
	return xnnd_build_concat(b, (uint32_t[]){ *earlier, x }, 2, 3);
}

static uint32_t build_elementwise(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	for (int axis = 0; axis < 4; axis++)
		shape.dims[axis] = test_between(seed, 0, 1) ? shape.dims[axis] : 1;
	x = xnnd_build_unary(b, XNND_TANH, x);
	return xnnd_build_binary(b, XNND_SUB, x, test_build_random(b, 3, XNND_F32, &shape));
}

static uint32_t build_pad(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	struct xnnd_pad_params pad = { .mode = test_between(seed, 0, 1) ? XNND_PAD_CONSTANT : XNND_PAD_EDGE };

	for (int axis = 1; axis < 4; axis++) {
		pad.before[axis] = test_between(seed, 0, 1) ? test_between(seed, 1, 4) : 0;
		pad.after[axis] = test_between(seed, 0, 1) ? test_between(seed, 1, 4) : 0;
	}
	return xnnd_build_pad(b, x, &pad, xnnd_build_scalar(b, XNND_F32, 0.5));
}

static uint32_t build_slice(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	int axis = test_between(seed, 1, 3), start = test_between(seed, 0, (int)dims_of(b, x)[axis] / 2);

	if (!test_between(seed, 0, 4))
		return xnnd_build_range_of(b, x, axis, -1, INT64_MIN, -1);
	return xnnd_build_range_of(b, x, axis, start, INT64_MAX, test_between(seed, 1, 2));
}

static uint32_t build_resize(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	struct xnnd_resize_options options = { .mode = (enum xnnd_resize_mode)test_between(seed, 0, 2),
					       .cubic_a = -0.75f };
	bool doubles = test_between(seed, 0, 1); /* if nearest, that is a copy */

	memcpy(options.sizes, dims_of(b, x), 4 * sizeof(int64_t));
	for (int axis = 1; axis < 3; axis++) {
		int64_t ragged = options.sizes[axis] * test_between(seed, 1, 4) / 2 + test_between(seed, 1, 2);

		options.sizes[axis] = doubles ? 2 * options.sizes[axis] : ragged;
	}
	return xnnd_build_resize(b, x, &options);
}

static uint32_t build_layer(struct xnnd_builder *b, uint64_t *seed, const uint32_t *earlier, uint32_t x)
{
	const int64_t *dims = dims_of(b, x);
	int kind = test_between(seed, 0, 13);
	struct xnnd_window window = kind < 5 ? random_window(seed, dims, kind < 4) : xnnd_window_unit();
	int64_t groups = dims[3] % 2 || test_between(seed, 0, 2) ? 1 : 2;

	switch (kind) {
	case 0:
	case 1:
	case 2:
		return convolve(b, x, &window, dims[3], dims[3]);
	case 3:
	case 5:
	case 6:
		return convolve(b, x, &window, groups, groups * test_between(seed, 1, 19));
	case 4:
		return xnnd_build_pool(b, x,
				       &(struct xnnd_pool_options){ .fn = (enum xnnd_pool_fn)test_between(seed, 0, 2),
								    .window = window });
	case 7:
		return build_elementwise(b, seed, x);
	case 8:
		return build_pad(b, seed, x);
	case 9:
		return build_slice(b, seed, x);
	case 10:
		return xnnd_build_layer_norm(b, x,
					     &(struct xnnd_layer_norm_params){ test_between(seed, 2, 3), 0, 0.1f },
					     XNND_NO_VALUE, XNND_NO_VALUE);
	case 11:
		return build_resize(b, seed, x);
	default:
		return join(b, seed, earlier, x);
	}
}

/* The second output is now and then a value from the middle, which must then be whole. */
static void build_network(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint64_t seed = *(const uint64_t *)context;
	uint32_t values[MAX_LAYERS + 1] = { xnnd_build_move_axis(b, in[0], 1, 3) };
	int n_layers = test_between(&seed, 3, MAX_LAYERS);

	for (int i = 0; i < n_layers && xnnd_build_ok(b); i++)
		values[i + 1] = build_layer(b, &seed, values, values[i]);
	out[0] = values[n_layers];
	out[1] = test_between(&seed, 0, 3) ? in[0] : values[n_layers / 2];
}

/* True if a line of @steps is of @kind, and in a sweep. */
static bool is_swept(const char *steps, const char *kind)
{
	for (const char *line = steps; (line = strstr(line, kind)); line++)
		if (memmem(line, strcspn(line, "\n"), "sweep", 5))
			return true;
	return false;
}

START_TEST(random_networks_agree_with_their_definition)
{
	static const char *const kinds[] = { "gemm", "depthwise",  "pool",     "chain", "pad",
					     "copy", "layer_norm", "resample", "gather" };
	int n_swept[XNND_COUNT(kinds)] = { 0 };
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < 80; n++) {
		uint64_t layers = test_random(&seed);
		struct test_graph graph = { build_network, &layers, .n_outputs = 2, .n_threads = 1 + (uint32_t)_i % 3 };
		struct xnnd_shape shape = XNND_SHAPE(n % 4 ? 1 : 3, 1, 1, 1);
		struct test_outcome outcome;

		shape.dims[1] = test_between(&seed, 1, 18);
		shape.dims[2] = test_between(&seed, 2, 23);
		shape.dims[3] = test_between(&seed, 1, 11);
		graph.inputs[0] = test_random_tensor(&seed, XNND_F32, &shape);
		xnnd_sweeps_force((size_t)test_between(&seed, 1, 5));
		test_assert_optimised_agrees(&graph, TOLERANCE);
		assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
		for (size_t k = 0; k < XNND_COUNT(kinds); k++)
			n_swept[k] += is_swept(outcome.steps, kinds[k]);
		test_outcome_fini(&outcome);
		test_graph_free_inputs(&graph);
	}
	xnnd_sweeps_force(0);
	for (size_t k = 0; k < XNND_COUNT(kinds); k++)
		ck_assert_msg(n_swept[k], "no %s was in a sweep", kinds[k]);
}
END_TEST

/* Widens to *context channels, convolves each, and narrows again. */
static void build_bottleneck(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	struct xnnd_window point = xnnd_window_unit(), square = point;
	int64_t n_wide = *(const int64_t *)context;

	for (int axis = 0; axis < 2; axis++) {
		square.size[axis] = 3;
		square.before[axis] = square.after[axis] = 1;
	}
	*out = xnnd_build_unary(b, XNND_HARD_SWISH, convolve(b, in[0], &point, 1, n_wide));
	*out = convolve(b, *out, &square, n_wide, n_wide);
	*out = xnnd_build_binary(b, XNND_ADD, convolve(b, *out, &point, 1, dims_of(b, in[0])[3]), in[0]);
}

/* Products this large gather their rows into scratch memory, which the steps of a sweep share. */
START_TEST(wide_layers_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i;
	struct test_graph graph = { build_bottleneck, &(int64_t){ 256 }, .n_threads = 1 + (uint32_t)_i % 2,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 13, 21, 128)) } };
	struct test_outcome outcome;

	xnnd_sweeps_force(1 + (size_t)_i / 2 * 3);
	test_assert_optimised_agrees(&graph, TOLERANCE);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	xnnd_sweeps_force(0);
	ck_assert_ptr_nonnull(strstr(outcome.steps, "3 of 3 in a sweep"));
	test_outcome_fini(&outcome);
	test_graph_free_inputs(&graph);
}
END_TEST

static struct xnnd_plan *plan_of(const struct test_graph *graph)
{
	struct xnnd_model *model = test_graph_model(graph, &(struct xnnd_model_options){ .threads = graph->n_threads });
	struct xnnd_plan *plan;
	struct xnnd_error err;

	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ .inputs = graph->inputs }, &plan, &err), &err);
	xnnd_model_unref(model);
	return plan;
}

START_TEST(only_large_images_with_small_weights_are_swept)
{
	static const struct {
		int64_t height, width, n_narrow, n_wide;
		bool is_swept;
	} cases[] = { { 2000, 64, 8, 48, true }, { 12, 12, 8, 48, false }, { 16, 16, 1024, 2048, false } };
	int64_t height = cases[_i / 2].height, width = cases[_i / 2].width, n_wide = cases[_i / 2].n_wide;
	struct test_graph graph = { build_bottleneck, &n_wide, .n_threads = 1 + _i % 2,
				    .inputs = { { XNND_F32, XNND_SHAPE(1, height, width, cases[_i / 2].n_narrow) } } };
	size_t narrow_bytes = xnnd_tensor_bytes(XNND_F32, &graph.inputs[0].shape);

	for (size_t l2_bytes = 256 << 10; l2_bytes <= 2 << 20; l2_bytes *= 2) {
		xnnd_cpu_assume_l2_bytes(l2_bytes);

		struct xnnd_plan *plan = plan_of(&graph);
		const struct xnnd_plan_info *info = xnnd_plan_info(plan);

		for (uint32_t i = 0; i < info->n_steps; i++)
			ck_assert_int_eq(!!strstr(xnnd_plan_step(plan, i)->text, "sweep"), cases[_i / 2].is_swept);
		/* Only the narrow result is whole, and each thread's bands fit its cache. */
		if (cases[_i / 2].is_swept)
			ck_assert_uint_lt(info->scratch_bytes, narrow_bytes + graph.n_threads * l2_bytes);
		xnnd_plan_unref(plan);
	}
	xnnd_cpu_assume_l2_bytes(0);
}
END_TEST

struct counter {
	struct xnnd_checkpoint checkpoint;
	int n_passed, limit;
};

static int count_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	struct counter *counter = XNND_CONTAINER(checkpoint, struct counter, checkpoint);

	return ++counter->n_passed >= counter->limit ? -ECANCELED : 0;
}

START_TEST(a_sweep_passes_checkpoints_and_times_each_step)
{
	xnnd_cpu_assume_l2_bytes(512 << 10); /* a far larger one would hold the whole image */

	struct xnnd_shape shape = XNND_SHAPE(1, 500, 64, 8);
	struct test_graph graph = { build_bottleneck, &(int64_t){ 48 }, .inputs = { { XNND_F32, shape } } };
	struct xnnd_plan *plan = plan_of(&graph);
	void *x = xnnd_tensor_alloc(xnnd_tensor_bytes(XNND_F32, &shape));
	struct counter counter = { { .reached = count_checkpoint }, 0, INT32_MAX };
	uint64_t step_ns[XNND_SWEEP_STEPS] = { 0 };
	struct xnnd_run run = { .inputs = (const void *[]){ memset(x, 0, xnnd_tensor_bytes(XNND_F32, &shape)) },
				.outputs = (void *[]){ NULL },
				.step_ns = step_ns };
	struct xnnd_workspace *workspace;
	struct xnnd_instance *instance;
	struct xnnd_error err;

	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	assert_ok(xnnd_instance_new(plan, workspace, NULL, &instance, &err), &err);
	ck_assert_int_eq(xnnd_instance_run(instance, &run), 0);
	for (uint32_t i = 0; i < xnnd_plan_info(plan)->n_steps; i++) {
		ck_assert_ptr_nonnull(strstr(xnnd_plan_step(plan, i)->text, "sweep"));
		ck_assert_uint_gt(step_ns[i], 0);
	}
	run.checkpoint = &counter.checkpoint;
	ck_assert_int_eq(xnnd_instance_run(instance, &run), 0);
	ck_assert_int_ge(counter.n_passed, (int)(xnnd_plan_info(plan)->work / XNND_CHECKPOINT_WORK / 2));
	counter = (struct counter){ { .reached = count_checkpoint }, 0, 3 };
	ck_assert_int_eq(xnnd_instance_run(instance, &run), -ECANCELED);
	ck_assert_int_eq(counter.n_passed, 3);
	xnnd_instance_free(instance);
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	free(x);
	xnnd_cpu_assume_l2_bytes(0);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, random_networks_agree_with_their_definition, 0, getenv("XNND_LONG_TESTS") ? 30 : 3);
	tcase_add_loop_test(tests, wide_layers_agree_with_their_definition, 0, 4);
	tcase_add_loop_test(tests, only_large_images_with_small_weights_are_swept, 0, 6);
	tcase_add_test(tests, a_sweep_passes_checkpoints_and_times_each_step);
}
