/* A model's settings, inputs that steer, and the files that it may read. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/ops/movement.h"
#include "lib/runtime/file.h"
#include "lib/runtime/instance.h"
#include "lib/runtime/model-private.h"
#include "tests/support/naive.h"

static void expand_head(struct xnnd_builder *b, const struct xnnd_node *node XNND_UNUSED, const uint32_t *in,
			uint32_t *out)
{
	out[0] = xnnd_build_narrow(b, in[0], 1, 0, xnnd_build_read_int(b, in[1]));
}

/* (x float32[1, ?], n uint8[], knobs float32[?, 2]) -> (x[:, :n], knobs) */
static int open_model(const struct xnnd_model_options *options, struct xnnd_model **model, struct xnnd_error *err)
{
	static const struct xnnd_op op = { .name = "head", .expand = expand_head };
	static const struct xnnd_program_port inputs[] = { { .name = "x" }, { .name = "n" }, { .name = "knobs" } };
	struct xnnd_program program = { .graph = xnnd_graph_new(NULL), .format = "test" };
	uint32_t ids[] = { xnnd_graph_add_value(program.graph, XNND_F32, &XNND_SHAPE(1, XNND_DIM_OPEN)),
			   xnnd_graph_add_value(program.graph, XNND_U8, &(struct xnnd_shape){ 0 }),
			   xnnd_graph_add_value(program.graph, XNND_F32, &XNND_SHAPE(XNND_DIM_OPEN, 2)),
			   xnnd_graph_add_value(program.graph, XNND_F32, NULL) };
	struct xnnd_source *source;

	program.inputs = (struct xnnd_program_port *)inputs;
	for (int i = 0; i < 3; i++)
		xnnd_graph_add_input(program.graph, ids[i]);
	xnnd_graph_add_node(program.graph,
			    &(struct xnnd_node){ &op, NULL, ids, ids + 3, 2, 1,
						 .uses = (uint8_t[]){ XNND_USE_DATA, XNND_USE_STEERS } });
	xnnd_graph_add_output(program.graph, ids[3]);
	xnnd_graph_add_output(program.graph, ids[2]);
	assert_ok(xnnd_source_copy("", 0, &source, err), err);

	int rc = xnnd_model_from_program(source, &program, options, model, err);

	xnnd_source_unref(source);
	return rc;
}

#define VALUES(name, ...) \
	(const struct xnnd_input_value[]) \
	{ \
		{ \
			name, (const double[]){ __VA_ARGS__ }, sizeof((double[]){ __VA_ARGS__ }) / sizeof(double) \
		} \
	}
#define CONSTANT(...) .constants = VALUES(__VA_ARGS__), .n_constants = 1
#define CONTROL(...) .controls = VALUES(__VA_ARGS__), .n_controls = 1
#define STATE(output, input) .state = (const struct xnnd_state_pair[]){ { output, input } }, .n_state = 1

TEST_CASES(settings_that_do_not_fit_are_named, 0, 13)
{
	const struct {
		struct xnnd_model_options options;
		const char *words;
	} cases[13] = {
		{ { CONSTANT("y", 1) }, "constants: there is no input \"y\"; the model has \"x\", \"n\", \"knobs\"" },
		{ { CONSTANT("n", 256) }, "256 does not fit input \"n\", which is uint8" },
		{ { CONSTANT("n", 1.5) }, "1.5 does not fit" },
		{ { CONTROL("knobs", 1, 2, 3) }, "controls: 3 values do not fit input \"knobs\", which is [?, 2]" },
		{ { CONSTANT("n", 1), CONTROL("1", 1) }, "input \"1\" is already a constant" },
		{ { STATE("2", "knobs") }, "state: there is no output \"2\"" },
		{ { STATE("1", "n") }, "output \"output1\" is float32, but input \"n\" is uint8" },
		{ { .audio = { 4, .input = "y" } }, "audio: there is no input \"y\"" },
		{ { .audio = { 4, .output = "y" } }, "audio: there is no output \"y\"" },
		{ { .audio = { 4, 2, .input = "n" } }, "has no axis for 2 past and 4 new samples" },
		{ { .audio = { 4, .has_axis = true, .axis = -2 } }, "has no such axis" },
		{ { STATE("1", "knobs"), .audio = { 4, .input = "knobs" } }, "cannot also be" },
		{ { .threads = 257 }, "the limit is 256" },
	};
	struct xnnd_model *model;
	struct xnnd_error err;

	ck_assert_msg(open_model(&cases[number].options, &model, &err) == -EINVAL, "case %d", number);
	ck_assert_msg(strstr(err.message, cases[number].words), "case %d: %s", number, err.message);
}

/* Runs @plan with the input x and perhaps @n, and returns the fault. */
static const char *run(struct xnnd_plan *plan, const uint8_t *n, float *head, float *knobs)
{
	static const float x[XNND_TENSOR_TAIL] = { 5, 6, 7 };
	struct xnnd_run call = { .inputs = (const void *[]){ x, n, NULL }, .outputs = (void *[]){ head, knobs } };
	struct xnnd_workspace *workspace;
	struct xnnd_instance *instance;
	struct xnnd_error err;

	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	assert_ok(xnnd_instance_new(plan, workspace, NULL, &instance, &err), &err);

	int rc = xnnd_instance_run(instance, &call);

	ck_assert_int_eq(rc, call.fault ? -EDOM : 0);
	xnnd_instance_free(instance);
	xnnd_workspace_unref(workspace);
	return call.fault;
}

START_TEST(a_stream_is_for_one_value_of_an_input_that_decides_a_size)
{
	uint8_t n[XNND_TENSOR_TAIL] = { 2 };
	struct xnnd_tensor inputs[3] = { { XNND_F32, XNND_SHAPE(1, 3), NULL }, { XNND_U8, { 0 }, NULL } };
	struct xnnd_plan_request request = { .inputs = inputs, .stream = true };
	float head[XNND_TENSOR_TAIL] = { 0 }, knobs[XNND_TENSOR_TAIL] = { 0 };
	struct xnnd_model *model;
	struct xnnd_plan *plan;
	struct xnnd_error err;

	assert_ok(open_model(&(struct xnnd_model_options){ CONTROL("knobs", 1, 2, 3, 4) }, &model, &err), &err);
	ck_assert(!xnnd_model_info(model)->has_default_shape);
	assert_ok(xnnd_plan_new(model, &request, &plan, &err), &err);
	ck_assert(xnnd_plan_info(plan)->sized_late && xnnd_plan_matches(plan, &request));
	inputs[1].data = n;
	ck_assert(!xnnd_plan_matches(plan, &request));
	xnnd_plan_unref(plan);
	assert_ok(xnnd_plan_new(model, &request, &plan, &err), &err);
	ck_assert(xnnd_plan_matches(plan, &request));
	ck_assert_ptr_null(run(plan, n, head, knobs));
	ck_assert_mem_eq(head, ((float[]){ 5, 6, 0 }), 3 * sizeof(float));
	ck_assert_mem_eq(knobs, ((float[]){ 1, 2, 3, 4, 0 }), 5 * sizeof(float));
	n[0] = 1;
	ck_assert(!xnnd_plan_matches(plan, &request));
	ck_assert_ptr_nonnull(strstr(run(plan, n, head, knobs), "differs from when the stream was opened"));
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
}
END_TEST

START_TEST(a_constant_steers_without_being_given)
{
	struct xnnd_tensor inputs[3] = { { XNND_F32, XNND_SHAPE(1, 3), NULL } };
	float head[XNND_TENSOR_TAIL] = { 0 };
	struct xnnd_model *model;
	struct xnnd_plan *plan;
	struct xnnd_error err;

	assert_ok(open_model(&(struct xnnd_model_options){ CONSTANT("n", 1), CONTROL("knobs", 0) }, &model, &err),
		  &err);
	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ .inputs = inputs }, &plan, &err), &err);
	ck_assert_ptr_null(run(plan, NULL, head, NULL));
	ck_assert_mem_eq(head, ((float[]){ 5, 0 }), 2 * sizeof(float));
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
}
END_TEST

static void assert_unreadable(const char *path, int code, const char *words)
{
	struct xnnd_file_data file;
	struct xnnd_error err;

	ck_assert_int_eq(xnnd_file_read_path(NULL, path, XNND_FILE_KEEP, &file, &err), code);
	ck_assert_msg(strstr(err.message, words) && strstr(err.message, path), "%s", err.message);
}

START_TEST(only_a_regular_file_of_a_sane_size_is_read)
{
	char folder[] = "/tmp/xnnd-test-XXXXXX", path[64];

	ck_assert_ptr_nonnull(mkdtemp(folder));
	snprintf(path, sizeof(path), "%s/model", folder);
	assert_unreadable(folder, -EINVAL, "it is a folder");
	assert_unreadable(path, -ENOENT, "cannot read");
	ck_assert_int_eq(mkfifo(path, 0600), 0);
	assert_unreadable(path, -EINVAL, "not a regular file");
	ck_assert_int_eq(unlink(path), 0);
	ck_assert_int_eq(close(creat(path, 0600)), 0);
	ck_assert_int_eq(truncate(path, (16ll << 30) + 1), 0);
	assert_unreadable(path, -EFBIG, "16 GiB");
	ck_assert_int_eq(unlink(path), 0);
	ck_assert_int_eq(rmdir(folder), 0);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, settings_that_do_not_fit_are_named);
	tcase_add_test(tests, a_stream_is_for_one_value_of_an_input_that_decides_a_size);
	tcase_add_test(tests, a_constant_steers_without_being_given);
	tcase_add_test(tests, only_a_regular_file_of_a_sane_size_is_read);
}
