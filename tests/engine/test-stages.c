/* Stages as the engine's own callers see them. test_daemon_stages.py has the operators. */
#include <string.h>

#include "lib/import/control.h"
#include "lib/ops/counted.h"
#include "lib/ops/elementwise.h"
#include "lib/runtime/instance.h"
#include "lib/runtime/model-private.h"
#include "tests/support/suite.h"

#define LENGTH 8

struct fixture {
	struct xnnd_plan *plan;
	struct xnnd_workspace *workspace;
	struct xnnd_instance *instance;
	struct xnnd_stage_watcher watcher;
	const struct xnnd_plan *last_stage;
	unsigned n_stages;
	struct xnnd_checkpoint checkpoint;
	unsigned n_checkpoints_left;
	float x[LENGTH + XNND_TENSOR_TAIL];
	struct xnnd_tensor result;
};

/* One node from float32 [LENGTH] to the graph's output. */
static void fill_graph(struct xnnd_graph *graph, const struct xnnd_op *op, const void *params)
{
	uint32_t x = xnnd_graph_add_value(graph, XNND_F32, &XNND_SHAPE(LENGTH));
	uint32_t y = xnnd_graph_add_value(graph, XNND_DTYPE_NONE, NULL);

	xnnd_graph_add_input(graph, x);
	xnnd_graph_add_node(graph, &(struct xnnd_node){ op, params, &x, &y, .n_inputs = 1, .n_outputs = 1 });
	xnnd_graph_add_output(graph, y);
}

static uint64_t *on_entered(struct xnnd_stage_watcher *watcher, struct xnnd_plan *stage)
{
	struct fixture *f = XNND_CONTAINER(watcher, struct fixture, watcher);

	f->last_stage = stage;
	f->n_stages++;
	return NULL;
}

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	struct fixture *f = XNND_CONTAINER(checkpoint, struct fixture, checkpoint);

	return f->n_checkpoints_left-- ? 0 : -ECANCELED;
}

/* Takes @graph. */
static void set_up(struct fixture *f, struct xnnd_graph *graph)
{
	struct xnnd_source *source;
	struct xnnd_model *model;
	struct xnnd_error err;

	*f = (struct fixture){ .watcher = { on_entered }, .checkpoint = { on_checkpoint }, .n_checkpoints_left = ~0u };
	assert_ok(xnnd_source_copy("", 0, &source, &err), &err);
	assert_ok(xnnd_model_from_program(source, &(struct xnnd_program){ .graph = graph }, NULL, &model, &err), &err);
	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ 0 }, &f->plan, &err), &err);
	ck_assert_int_eq(xnnd_workspace_new(false, &f->workspace), 0);
	assert_ok(xnnd_instance_new(f->plan, f->workspace, NULL, &f->instance, &err), &err);
	xnnd_model_unref(model);
	xnnd_source_unref(source);
}

static void tear_down(struct fixture *f)
{
	xnnd_instance_free(f->instance);
	xnnd_workspace_unref(f->workspace);
	xnnd_plan_unref(f->plan);
}

static int run(struct fixture *f)
{
	struct xnnd_run call = { .inputs = (const void *[]){ f->x },
				 .results = &f->result,
				 .watcher = &f->watcher,
				 .checkpoint = &f->checkpoint };

	f->n_stages = 0;
	return xnnd_instance_run(f->instance, &call);
}

static void expand_positions(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			     uint32_t *out)
{
	out[0] = xnnd_build_true_positions(b, in[0]);
}

static const struct xnnd_plan *stage_for(struct fixture *f, unsigned bits)
{
	for (int i = 0; i < LENGTH; i++)
		f->x[i] = (float)(bits >> i & 1);
	ck_assert_int_eq(run(f), 0);
	ck_assert_int_eq(f->result.shape.dims[0], __builtin_popcount(bits));
	ck_assert_int_eq(*(const int64_t *)f->result.data, __builtin_ctz(bits));
	return f->last_stage;
}

START_TEST(a_stage_is_keyed_by_its_count_and_shared_by_instances)
{
	static const struct xnnd_op op = { .name = "positions", .expand = expand_positions };
	struct xnnd_graph *graph = xnnd_graph_new(NULL);
	struct xnnd_error err;
	struct fixture f;

	fill_graph(graph, &op, NULL);
	set_up(&f, graph);

	const struct xnnd_plan *of_two = stage_for(&f, 0x03);
	size_t bytes = xnnd_plan_staged_bytes(f.plan);

	ck_assert_ptr_eq(stage_for(&f, 0x90), of_two);
	ck_assert_uint_eq(xnnd_plan_staged_bytes(f.plan), bytes);
	ck_assert_ptr_ne(stage_for(&f, 0x0e), of_two);
	ck_assert_uint_gt(xnnd_plan_staged_bytes(f.plan), bytes);
	xnnd_instance_free(f.instance);
	assert_ok(xnnd_instance_new(f.plan, f.workspace, NULL, &f.instance, &err), &err);
	ck_assert_ptr_eq(stage_for(&f, 0x42), of_two);
	tear_down(&f);
}
END_TEST

static void expand_increment(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			     uint32_t *out)
{
	out[0] = xnnd_build_binary_scalar(b, XNND_ADD, in[0], 1);
}

struct repetition {
	struct xnnd_loop loop;
	double count;
};

static void expand_repetition(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct repetition *repetition = node->params;
	uint32_t limit = xnnd_build_scalar(b, XNND_I64, repetition->count);

	xnnd_build_loop(b, &repetition->loop, limit, XNND_NO_VALUE, in, out);
}

static void set_up_loop(struct fixture *f, struct repetition *repetition)
{
	static const struct xnnd_op increment = { .name = "increment", .expand = expand_increment };
	static const struct xnnd_op repeat = { .name = "repeat", .expand = expand_repetition };
	struct xnnd_graph *graph = xnnd_graph_new(NULL), *body = xnnd_graph_new(graph);

	fill_graph(body, &increment, NULL);
	fill_graph(graph, &repeat, repetition);
	repetition->loop = (struct xnnd_loop){ .body = body, .n_carried = 1 };
	set_up(f, graph);
}

START_TEST(a_short_loop_is_unrolled)
{
	struct repetition repetition = { .count = 20 };
	struct fixture f;

	set_up_loop(&f, &repetition);
	ck_assert(!xnnd_plan_info(f.plan)->is_staged);
	tear_down(&f);
}
END_TEST

START_TEST(a_long_loop_is_one_stage_that_can_be_cancelled_at_any_turn)
{
	struct repetition repetition = { .count = 50000 };
	struct xnnd_error err;
	struct fixture f;

	set_up_loop(&f, &repetition);
	ck_assert(!xnnd_plan_info(f.plan)->sized_late && !xnnd_plan_info(f.plan)->not_realtime);
	assert_ok(xnnd_instance_warm_up(f.instance, NULL, &err), &err);

	size_t bytes = xnnd_plan_staged_bytes(f.plan);

	f.n_checkpoints_left = 100;
	ck_assert_int_eq(run(&f), -ECANCELED);
	ck_assert_uint_le(f.n_stages, 101);
	f.x[0] = 7;
	ck_assert_int_eq(run(&f), 0);
	ck_assert_float_eq(*(const float *)f.result.data, 50007);
	ck_assert_uint_eq(xnnd_plan_staged_bytes(f.plan), bytes);
	ck_assert_uint_lt(bytes, 1 << 20);
	tear_down(&f);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, a_stage_is_keyed_by_its_count_and_shared_by_instances);
	tcase_add_test(tests, a_short_loop_is_unrolled);
	tcase_add_test(tests, a_long_loop_is_one_stage_that_can_be_cancelled_at_any_turn);
}
