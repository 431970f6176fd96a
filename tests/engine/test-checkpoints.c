/* Long work hands control back often: to be cancelled, or to let other work go first. */
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/runtime/instance.h"
#include "lib/tuned/packed.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

/* One layer of about 400 million operations. */
struct layer {
	struct xnnd_shape x, weights; /* the weights of a linear layer have two axes */
};

static const struct layer *long_layer(int number)
{
	static struct layer layers[3];

	layers[0] = (struct layer){ XNND_SHAPE(800, 512), XNND_SHAPE(512, 512) };
	layers[1] = (struct layer){ XNND_SHAPE(50000, 64), XNND_SHAPE(64, 64) };
	layers[2] = (struct layer){ XNND_SHAPE(1, 400, 400, 8), XNND_SHAPE(64, 3, 3, 8) };
	return &layers[number];
}

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *layer = context;
	struct xnnd_conv_options options = { xnnd_window_unit(), .groups = 1 };
	uint32_t weights = test_build_random(b, 1, XNND_F32, &layer->weights);

	options.window.stride[0] = 2;
	options.window.stride[1] = 2;
	if (layer->weights.rank == 2)
		*out = xnnd_build_linear(b, in[0], weights, XNND_NO_VALUE, false);
	else
		*out = xnnd_build_conv(b, in[0], weights, XNND_NO_VALUE, &options);
}

/* A graph of one input and one output, ready to run. */
struct runner {
	struct test_graph graph;
	struct xnnd_instance *instance;
	void *output;
	size_t output_bytes;
};

static void runner_init(struct runner *runner, const struct layer *layer, unsigned n_threads)
{
	struct xnnd_workspace *workspace;
	struct xnnd_threads *threads = NULL;
	struct xnnd_plan *plan;
	struct xnnd_error err;

	runner->graph = (struct test_graph){ .build = build_layer, .context = layer };
	runner->graph.inputs[0] = test_random_tensor(&(uint64_t){ 1 }, XNND_F32, &layer->x);

	struct xnnd_model *model =
		test_graph_model(&runner->graph, &(struct xnnd_model_options){ .threads = n_threads });

	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ 0 }, &plan, &err), &err);
	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	if (n_threads > 1)
		ck_assert_int_eq(xnnd_threads_new(n_threads, &threads), 0);
	assert_ok(xnnd_instance_new(plan, workspace, threads, &runner->instance, &err), &err);
	runner->output_bytes = xnnd_tensor_bytes(XNND_F32, &xnnd_plan_info(plan)->outputs[0].shape);
	runner->output = xnnd_tensor_alloc(runner->output_bytes);
	xnnd_threads_unref(threads);
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
}

static void runner_fini(struct runner *runner)
{
	xnnd_instance_free(runner->instance);
	free((void *)runner->graph.inputs[0].data);
	free(runner->output);
}

static int run(struct runner *runner, struct xnnd_checkpoint *checkpoint)
{
	struct xnnd_run run = { .inputs = &runner->graph.inputs[0].data,
				.outputs = &runner->output,
				.checkpoint = checkpoint };

	memset(runner->output, 0, runner->output_bytes);
	return xnnd_instance_run(runner->instance, &run);
}

struct caller {
	struct xnnd_checkpoint checkpoint;
	int n_reached, cancel_at;
	struct runner *short_work;
};

static int reached(struct xnnd_checkpoint *checkpoint)
{
	struct caller *caller = XNND_CONTAINER(checkpoint, struct caller, checkpoint);
	volatile float denormal = 1e-40f;

	ck_assert(denormal * 2 > 0); /* the run's flushing does not reach its caller */
	if (caller->short_work)
		ck_assert_int_eq(run(caller->short_work, NULL), 0);
	return ++caller->n_reached == caller->cancel_at ? -ECANCELED : 0;
}

static size_t count_written(const struct runner *runner)
{
	size_t count = 0;

	for (size_t i = 0; i < runner->output_bytes / sizeof(float); i++)
		count += ((const float *)runner->output)[i] != 0;
	return count;
}

START_TEST(short_work_inside_a_long_step_changes_nothing)
{
	struct layer small = { XNND_SHAPE(30, 64), XNND_SHAPE(64, 64) };
	struct runner runner, short_work;
	struct caller caller = { { .reached = reached }, .short_work = &short_work };

	xnnd_gemm_prefer_xnnpack(_i % 3 > 0);
	runner_init(&runner, long_layer(_i % 3), _i < 3 ? 1 : 2);
	runner_init(&short_work, &small, 1);
	ck_assert_int_eq(run(&runner, NULL), 0);

	void *undisturbed = memcpy(malloc(runner.output_bytes), runner.output, runner.output_bytes);

	ck_assert_int_eq(run(&runner, &caller.checkpoint), 0);
	ck_assert_int_ge(caller.n_reached, _i < 3 ? 7 : 1); /* another thread may take any share of the tasks */
	ck_assert_int_eq(memcmp(runner.output, undisturbed, runner.output_bytes), 0);
	free(undisturbed);
	runner_fini(&short_work);
	runner_fini(&runner);
}
END_TEST

START_TEST(a_cancelled_run_ends_inside_its_step_and_the_next_is_whole)
{
	struct caller caller = { { .reached = reached }, .cancel_at = 1 };
	struct runner runner;

	xnnd_gemm_prefer_xnnpack(_i > 0);
	runner_init(&runner, long_layer(_i), 1);
	ck_assert_int_eq(run(&runner, &caller.checkpoint), -ECANCELED);
	ck_assert_int_eq(caller.n_reached, 1);

	size_t n_written = count_written(&runner);

	ck_assert_int_eq(run(&runner, &caller.checkpoint), 0);
	ck_assert_uint_lt(5 * n_written, count_written(&runner));
	runner_fini(&runner);
}
END_TEST

START_TEST(a_tiny_run_has_no_checkpoint)
{
	struct layer tiny = { XNND_SHAPE(1, 64), XNND_SHAPE(64, 64) };
	struct caller caller = { .checkpoint = { .reached = reached } };
	struct runner runner;

	runner_init(&runner, &tiny, 1);
	ck_assert_int_eq(run(&runner, &caller.checkpoint), 0);
	ck_assert_int_eq(caller.n_reached, 0);
	runner_fini(&runner);
}
END_TEST

static void build_many_layers(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in,
			      uint32_t *out)
{
	*out = in[0];
	for (uint64_t i = 0; i < 100; i++) {
		uint32_t weights = test_build_random(b, i, XNND_F32, &XNND_SHAPE(8, 8));

		*out = xnnd_build_unary(b, XNND_TANH, xnnd_build_linear(b, *out, weights, XNND_NO_VALUE, false));
	}
}

START_TEST(planning_can_be_cancelled_at_each_checkpoint_and_leaves_nothing)
{
	struct test_graph graph = { build_many_layers, .inputs = { { XNND_F32, XNND_SHAPE(4, 8), NULL } } };
	struct xnnd_model *model = test_graph_model(&graph, NULL);
	struct xnnd_plan *plan = NULL;
	struct xnnd_error err;
	int cancel_at = 0;

	while (!plan) {
		struct caller caller = { { .reached = reached }, .cancel_at = ++cancel_at };
		struct xnnd_plan_request request = { .checkpoint = &caller.checkpoint };
		int rc = xnnd_plan_new(model, &request, &plan, &err);

		ck_assert_int_eq(rc, plan ? 0 : -ECANCELED);
		ck_assert_int_eq(caller.n_reached, plan ? cancel_at - 1 : cancel_at);
	}
	ck_assert_int_gt(cancel_at, 10);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model); /* the pool asserts that it is empty */
}
END_TEST

/* The last layer has 40,000 pixels, and so 2.9 MB of pointers if XNNPACK is given it whole. */
START_TEST(tables_do_not_grow_with_the_picture)
{
	struct runner runner;

	xnnd_gemm_prefer_xnnpack(true);
	runner_init(&runner, long_layer(2), 1);

	const struct xnnd_plan *plan = xnnd_instance_plan(runner.instance);

	ck_assert(xnnd_plan_step(plan, 0)->delegated);
	ck_assert_uint_gt(xnnd_plan_info(plan)->table_bytes, 25000);
	ck_assert_uint_lt(xnnd_plan_info(plan)->table_bytes, 500000);
	runner_fini(&runner);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, short_work_inside_a_long_step_changes_nothing, 0, 6);
	tcase_add_loop_test(tests, a_cancelled_run_ends_inside_its_step_and_the_next_is_whole, 0, 3);
	tcase_add_test(tests, a_tiny_run_has_no_checkpoint);
	tcase_add_test(tests, planning_can_be_cancelled_at_each_checkpoint_and_leaves_nothing);
	tcase_add_test(tests, tables_do_not_grow_with_the_picture);
}
