/* The rules of workspaces, instances and shared weights. */
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/runtime/instance.h"
#include "lib/runtime/model-private.h"
#include "lib/tuned/packed.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define WIDTH 256
#define N_LAYERS 3

static sem_t entered, may_leave;
static atomic_bool is_gated;

static int infer_gate(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	*out = call->in[0];
	return 0;
}

/* A copy, in the middle of which a test can hold a run. */
static const char *run_gate(const struct xnnd_call *call)
{
	if (atomic_exchange(&is_gated, false)) {
		sem_post(&entered);
		sem_wait(&may_leave);
	}
	memcpy(call->dst[0], call->src[0], xnnd_tensor_bytes(XNND_F32, &call->out[0].shape));
	return NULL;
}

/* Layers of one shape, so that mixing up their packed weights would go unnoticed by any size check. */
static void build_layers(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	static const struct xnnd_op gate = { "gate", 1, 1, .infer = infer_gate, .kernel = run_gate };

	out[0] = in[0];
	for (uint64_t i = 0; i < N_LAYERS; i++) {
		uint32_t weights = xnnd_build_binary_scalar(
			b, XNND_MUL, test_build_random(b, i, XNND_F32, &XNND_SHAPE(WIDTH, WIDTH)), 0.1);

		out[0] = XNND_BUILD(b, &gate, NULL, xnnd_build_linear(b, out[0], weights, XNND_NO_VALUE, false));
	}
}

static struct xnnd_model *model;

static void open_model(void)
{
	static struct test_graph graph = { .build = build_layers };

	graph.inputs[0] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(XNND_DIM_OPEN, WIDTH), NULL };
	model = test_graph_model(&graph, NULL);
	sem_init(&entered, 0, 0);
	sem_init(&may_leave, 0, 0);
}

static void close_model(void)
{
	xnnd_model_unref(model);
	ck_assert_uint_eq(xnnd_workspace_count(), 0);
	ck_assert_uint_eq(xnnd_workspace_total_bytes(), 0);
}

static struct xnnd_workspace *new_workspace(bool locked)
{
	struct xnnd_workspace *workspace;

	ck_assert_int_eq(xnnd_workspace_new(locked, &workspace), 0);
	return workspace;
}

static struct xnnd_instance *new_instance(struct xnnd_workspace *workspace, int64_t batch, bool unoptimised)
{
	struct xnnd_plan_request request = { &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(batch, WIDTH), NULL },
					     .unoptimised = unoptimised };
	struct xnnd_instance *instance;
	struct xnnd_plan *plan;
	struct xnnd_error err;

	assert_ok(xnnd_plan_new(model, &request, &plan, &err), &err);
	assert_ok(xnnd_instance_new(plan, workspace, NULL, &instance, &err), &err);
	xnnd_plan_unref(plan);
	return instance;
}

/* One run on noise. The first row of the result does not depend on the batch. */
struct job {
	struct xnnd_instance *instance;
	struct xnnd_run run;
	int rc;
	float row[WIDTH];
};

static void *run_job(void *context)
{
	struct job *job = context;
	const struct xnnd_shape *shape = &xnnd_plan_info(xnnd_instance_plan(job->instance))->inputs[0].shape;
	const void *input = test_random_tensor(&(uint64_t){ 1 }, XNND_F32, shape).data;
	void *output = xnnd_tensor_alloc(xnnd_tensor_bytes(XNND_F32, shape));

	job->run = (struct xnnd_run){ .inputs = &input, .outputs = &output };
	if (!(job->rc = xnnd_instance_run(job->instance, &job->run)))
		memcpy(job->row, output, sizeof(job->row));
	free((void *)input);
	free(output);
	return NULL;
}

static void assert_right(const struct job *job)
{
	struct xnnd_workspace *workspace = new_workspace(false);
	struct job plain = { .instance = new_instance(workspace, 1, true) };

	run_job(&plain);
	ck_assert_int_eq(job->rc, 0);
	test_assert_close(&(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(WIDTH), job->row },
			  &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(WIDTH), plain.row }, 1e-5);
	xnnd_instance_free(plain.instance);
	xnnd_workspace_unref(workspace);
}

/* Starts @job on a thread, and returns once it is inside its workspace. */
static pthread_t hold_inside(struct job *job)
{
	pthread_t thread;

	is_gated = true;
	ck_assert_int_eq(pthread_create(&thread, NULL, run_job, job), 0);
	sem_wait(&entered);
	return thread;
}

static void let_finish(pthread_t thread)
{
	sem_post(&may_leave);
	pthread_join(thread, NULL);
}

START_TEST(only_a_locked_workspace_locks)
{
	struct xnnd_workspace *workspace = new_workspace(_i);
	struct job first = { .instance = new_instance(workspace, 9, false) },
		   second = { .instance = new_instance(workspace, 9, false) };
	pthread_t holder = hold_inside(&first), waiter;

	/* A second thread waits its turn if there is a lock, and is turned away at once if there is none. */
	ck_assert_int_eq(pthread_create(&waiter, NULL, run_job, &second), 0);
	if (!_i)
		pthread_join(waiter, NULL);
	let_finish(holder);
	if (_i)
		pthread_join(waiter, NULL);
	ck_assert_int_eq(first.run.lock.locked, _i);
	ck_assert_int_eq(second.rc, _i ? 0 : -EBUSY);
	assert_right(_i ? &second : &first);
	xnnd_instance_free(first.instance);
	xnnd_instance_free(second.instance);
	xnnd_workspace_unref(workspace);
}
END_TEST

START_TEST(a_second_call_on_one_instance_is_busy)
{
	struct xnnd_workspace *workspace = new_workspace(_i);
	struct job first = { .instance = new_instance(workspace, 1, false) }, second = first;
	pthread_t holder = hold_inside(&first);

	run_job(&second);
	ck_assert_int_eq(second.rc, -EBUSY);
	let_finish(holder);
	assert_right(&first);
	xnnd_instance_free(first.instance);
	xnnd_workspace_unref(workspace);
}
END_TEST

START_TEST(a_workspace_fits_its_largest_user_and_ends_with_its_last)
{
	struct xnnd_workspace *workspace = new_workspace(true);
	struct xnnd_instance *small = new_instance(workspace, 10, false);
	size_t small_bytes = xnnd_workspace_bytes(workspace);
	struct xnnd_instance *large = new_instance(workspace, 100, false);

	xnnd_workspace_unref(workspace);
	ck_assert_ptr_eq(xnnd_instance_workspace(small), xnnd_instance_workspace(large));
	ck_assert_uint_gt(xnnd_workspace_total_bytes(), 5 * small_bytes);
	xnnd_instance_free(large);
	ck_assert_uint_eq(xnnd_workspace_total_bytes(), small_bytes);
	ck_assert_uint_eq(xnnd_workspace_count(), 1);
	xnnd_instance_free(small);
}
END_TEST

static atomic_bool is_done;

static void *run_until_done(void *context)
{
	struct job *job = context, again = *job;

	for (run_job(job); !is_done && !job->rc;) {
		run_job(&again);
		job->rc = again.rc ? again.rc : memcmp((char *)again.row, (char *)job->row, sizeof(job->row));
	}
	return NULL;
}

START_TEST(growth_and_shrinking_do_not_disturb_a_runner)
{
	struct xnnd_workspace *workspace = new_workspace(_i);
	struct job job = { .instance = new_instance(workspace, 16, false) };
	pthread_t runner;

	ck_assert_int_eq(pthread_create(&runner, NULL, run_until_done, &job), 0);
	for (int64_t batch = 20; batch < 60; batch += 2)
		xnnd_instance_free(new_instance(workspace, batch, false));
	is_done = true;
	pthread_join(runner, NULL);
	assert_right(&job);
	xnnd_instance_free(job.instance);
	xnnd_workspace_unref(workspace);
}
END_TEST

START_TEST(weights_are_packed_once_and_die_with_their_plans)
{
	struct xnnd_workspace *workspace = new_workspace(false);
	int64_t batch = _i ? 100 : 1;

	xnnd_gemm_prefer_xnnpack(_i);
	for (int round = 0; round < 3; round++) {
		struct xnnd_instance *first = new_instance(workspace, batch, false);
		size_t bytes = xnnd_source_bytes(model->source);
		struct job job = { .instance = new_instance(workspace, batch + 1, false) };

		ck_assert_uint_ge(bytes, N_LAYERS * WIDTH * WIDTH * sizeof(float));
		ck_assert_uint_lt(bytes, (N_LAYERS + 1) * WIDTH * WIDTH * sizeof(float));
		ck_assert_uint_eq(xnnd_source_bytes(model->source), bytes);
		xnnd_instance_free(first);
		run_job(&job);
		assert_right(&job);
		xnnd_instance_free(job.instance);
		ck_assert_uint_eq(xnnd_source_bytes(model->source), 0);
	}
	xnnd_workspace_unref(workspace);
}
END_TEST

START_TEST(a_shape_past_the_memory_limit_is_refused)
{
	struct xnnd_plan_request request = { &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1 << 20, WIDTH), NULL },
					     .max_bytes = 64 << 20 };
	struct xnnd_plan *plan;
	struct xnnd_error err;

	ck_assert_int_eq(xnnd_plan_new(model, &request, &plan, &err), -ENOSPC);
	ck_assert_ptr_nonnull(strstr(err.message, "memory limit"));
}
END_TEST

static void build_square(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	out[0] = xnnd_build_matmul(b, in[0], in[0]);
}

START_TEST(a_shape_that_would_run_for_minutes_is_refused)
{
	static struct test_graph graph = { .build = build_square };
	struct test_outcome outcome;

	graph.inputs[0] = (struct xnnd_tensor){ XNND_F32, XNND_SHAPE(20000, 20000), NULL };
	ck_assert_int_eq(test_graph_run(&graph, &outcome), -ENOSPC);
	ck_assert_ptr_nonnull(strstr(outcome.err.message, "operations"));
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_checked_fixture(tests, open_model, close_model);
	tcase_add_loop_test(tests, only_a_locked_workspace_locks, 0, 2);
	tcase_add_loop_test(tests, a_second_call_on_one_instance_is_busy, 0, 2);
	tcase_add_test(tests, a_workspace_fits_its_largest_user_and_ends_with_its_last);
	tcase_add_loop_test(tests, growth_and_shrinking_do_not_disturb_a_runner, 0, 2);
	tcase_add_loop_test(tests, weights_are_packed_once_and_die_with_their_plans, 0, 2);
	tcase_add_test(tests, a_shape_past_the_memory_limit_is_refused);
	tcase_add_test(tests, a_shape_that_would_run_for_minutes_is_refused);
}
