/* The TFLite importer, on the files that tests/conformance/tflite/tflite_fixtures.py writes. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/import/flatbuffer.h"
#include "lib/runtime/instance.h"
#include "tests/support/suite.h"

#define MAX_FILE 32768
#define MAX_PORTS 16
#define MAX_PLAN_BYTES (1 << 22)
#define N_CORRUPTIONS 400

struct fixture {
	uint8_t bytes[MAX_FILE];
	uint32_t size, n_calls, model_size;
};

/* Those with LiteRT's results. */
static const char *const compared[] = {
	"branch-f4",	     "composite-f4",	 "conv-u1",
	"depthwise-i1",	     "dilated",		 "embedding-lookup-f4",
	"fast-nms-u1",	     "fourier-f4",	 "integer-lstm-i1",
	"loop-f4",	     "matrices-f4",	 "mediapipe-transposed-f4",
	"narrow-transposed", "regular-nms-u1",	 "resources-i1",
	"sparse-weights-f4", "strided-slice-i1", "unidirectional-sequence-lstm-f4",
};

static struct fixture fixture;
static struct xnnd_error err;

static void read_fixture(const char *name)
{
	const char *source = getenv("XNND_SOURCE");
	char path[4096];

	snprintf(path, sizeof(path), "%s/tests/data/tflite/%s.tflite", source ? source : ".", name);

	FILE *file = fopen(path, "rb");

	ck_assert_msg(file, "cannot open %s", path);
	fixture.size = (uint32_t)fread(fixture.bytes, 1, MAX_FILE, file);
	fclose(file);

	struct xnnd_reader r = xnnd_reader_of(fixture.bytes + fixture.size - 8, 8);

	fixture.n_calls = xnnd_reader_u32(&r);
	fixture.model_size = xnnd_reader_u32(&r);
}

static int load(size_t size, const char *method, struct xnnd_model **model)
{
	struct xnnd_source *source = NULL;
	int rc = xnnd_source_copy(fixture.bytes, size, &source, &err);

	*model = NULL;
	if (!rc)
		rc = xnnd_model_new(source, &(struct xnnd_model_options){ .method = method }, model, &err);
	xnnd_source_unref(source);
	return rc;
}

static size_t bytes_of(const struct xnnd_tensor *tensor)
{
	return xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

/* The fixture's next tensor, or zeros once it has run out. The caller frees it. */
static void *next_tensor(struct xnnd_reader *r, const struct xnnd_tensor *type)
{
	const uint8_t *stored = xnnd_reader_take(r, bytes_of(type));
	void *data = xnnd_tensor_alloc(bytes_of(type));

	return stored ? memcpy(data, stored, bytes_of(type)) : memset(data, 0, bytes_of(type));
}

static struct xnnd_reader recorded_calls(void)
{
	return xnnd_reader_of(fixture.bytes + fixture.model_size, fixture.size - fixture.model_size - 8);
}

static int plan_first_call(struct xnnd_model *model, bool unoptimised, struct xnnd_plan **plan)
{
	const struct xnnd_model_info *info = xnnd_model_info(model);
	struct xnnd_tensor inputs[MAX_PORTS] = { 0 };
	struct xnnd_reader r = recorded_calls();
	int rc = info->n_inputs > MAX_PORTS || info->n_outputs > MAX_PORTS ? -ENOSPC : 0;

	for (uint32_t i = 0; !rc && i < info->n_inputs; i++) {
		inputs[i] = (struct xnnd_tensor){ info->inputs[i].dtype, info->inputs[i].shape, NULL };
		if (!xnnd_shape_is_valid(&inputs[i].shape) || bytes_of(&inputs[i]) > MAX_PLAN_BYTES)
			rc = -ENOSPC;
		else
			inputs[i].data = next_tensor(&r, &inputs[i]);
	}
	if (!rc)
		rc = xnnd_plan_new(model,
				   &(struct xnnd_plan_request){ inputs, info->stateful, .max_bytes = MAX_PLAN_BYTES,
								.unoptimised = unoptimised },
				   plan, &err);
	for (uint32_t i = 0; i < MAX_PORTS; i++)
		free((void *)inputs[i].data);
	return rc;
}

/* Bytes are quantised, and may be one step off. */
static size_t count_wrong(const struct xnnd_tensor *type, const void *got, const void *want)
{
	size_t n_wrong = 0;

	for (size_t i = 0; i < xnnd_shape_count(&type->shape); i++) {
		double a = xnnd_element_get(type->dtype, got, i), b = xnnd_element_get(type->dtype, want, i);

		n_wrong += !(fabs(a - b) <= (xnnd_dtype_size(type->dtype) == 1 ? 1 : 2e-5 * (1 + fabs(b))));
	}
	return n_wrong;
}

static int run_call(struct xnnd_instance *instance, struct xnnd_state *state, struct xnnd_reader *r, size_t *n_wrong)
{
	const struct xnnd_plan_info *plan = xnnd_plan_info(xnnd_instance_plan(instance));
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(xnnd_instance_plan(instance)));
	void *inputs[MAX_PORTS] = { 0 }, *outputs[MAX_PORTS] = { 0 };
	struct xnnd_tensor results[MAX_PORTS];
	struct xnnd_run run = { .inputs = (const void *const *)inputs, .outputs = outputs, .state = state };

	for (uint32_t k = 0; !plan->is_staged && k < info->n_outputs; k++)
		if (bytes_of(&plan->outputs[k]) > MAX_PLAN_BYTES)
			return -ENOSPC;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		inputs[i] = next_tensor(r, &plan->inputs[i]);
	for (uint32_t k = 0; !plan->is_staged && k < info->n_outputs; k++) {
		results[k] = plan->outputs[k];
		results[k].data = outputs[k] = xnnd_tensor_alloc(bytes_of(&plan->outputs[k]));
	}
	run.results = plan->is_staged ? results : NULL;

	int rc = xnnd_instance_run(instance, &run);

	if (rc)
		xnnd_error_set(&err, rc, "%s", run.fault ? run.fault : "the run failed");
	for (uint32_t k = 0; !rc && k < info->n_outputs; k++) {
		void *want = next_tensor(r, &results[k]);

		*n_wrong += count_wrong(&results[k], results[k].data, want);
		free(want);
	}
	for (uint32_t i = 0; i < MAX_PORTS; i++) {
		free(inputs[i]);
		free(outputs[i]);
	}
	return rc;
}

/* Loads the first @size bytes and replays the calls. Returns 0, -ERANGE for other results, or what failed. */
static int replay(size_t size, bool unoptimised)
{
	struct xnnd_reader r = recorded_calls();
	struct xnnd_workspace *workspace = NULL;
	struct xnnd_instance *instance = NULL;
	struct xnnd_state *state = NULL;
	struct xnnd_plan *plan = NULL;
	struct xnnd_model *model;
	size_t n_wrong = 0;
	int rc = load(size, NULL, &model);

	if (!rc && !(rc = plan_first_call(model, unoptimised, &plan)) && !(rc = xnnd_workspace_new(false, &workspace)))
		rc = xnnd_instance_new(plan, workspace, NULL, &instance, &err);
	if (!rc && xnnd_plan_info(plan)->stream)
		rc = xnnd_state_new(plan, &state);
	for (uint32_t call = 0; !rc && call < fixture.n_calls; call++)
		rc = run_call(instance, state, &r, &n_wrong);
	if (!rc && (n_wrong || r.failed || xnnd_reader_left(&r)))
		rc = xnnd_error_set(&err, -ERANGE, "%zu elements are wrong, or the outputs have other sizes", n_wrong);
	xnnd_state_free(state);
	xnnd_instance_free(instance);
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return rc;
}

static void assert_says(const char *text)
{
	ck_assert_msg(strstr(err.message, text), "\"%s\" lacks \"%s\"", err.message, text);
}

START_TEST(tflite_agrees_with_litert)
{
	read_fixture(compared[_i]);
	ck_assert_uint_gt(fixture.n_calls, 0);
	assert_ok(replay(fixture.size, false), &err);
	assert_ok(replay(fixture.size, true), &err);
	fixture.bytes[fixture.size - 9] ^= 0x40;
	ck_assert_int_eq(replay(fixture.size, false), -ERANGE);
}
END_TEST

/* A file may end in padding, or in bytes that nothing reads. */
START_TEST(tflite_cut_at_any_length_is_rejected_or_right)
{
	read_fixture(compared[_i]);
	for (size_t size = 0; size < fixture.model_size; size++) {
		int rc = replay(size, false);

		if (rc != -EBADMSG && rc != 0)
			ck_abort_msg("%s cut at %zu: %d: %s", compared[_i], size, rc, err.message);
	}
}
END_TEST

START_TEST(tflite_survives_corruption)
{
	static const uint8_t bytes[] = { 0, 1, 2, 3, 4, 9, 0x7f, 0x80, 0xff };
	uint64_t seed = (uint64_t)_i;
	size_t n_rejected = 0;

	read_fixture(compared[_i]);
	for (int i = 0; i < N_CORRUPTIONS; i++) {
		uint8_t *word = fixture.bytes + 4 * (test_random(&seed) % (fixture.model_size / 4)), saved[4];
		size_t first = i % 2 ? 0 : test_random(&seed) % 4;

		memcpy(saved, word, sizeof(saved));
		memset(word + first, bytes[test_random(&seed) % sizeof(bytes)], i % 4 == 1 ? sizeof(saved) : 1);
		n_rejected += replay(fixture.model_size, i % 3 == 0) == -EBADMSG;
		memcpy(word, saved, sizeof(saved));
	}
	ck_assert_uint_gt(n_rejected, 0);
}
END_TEST

START_TEST(tflite_space_to_batch_becomes_one_convolution)
{
	struct xnnd_model *model;
	struct xnnd_plan *plan;

	read_fixture("dilated");
	assert_ok(load(fixture.size, NULL, &model), &err);
	assert_ok(plan_first_call(model, true, &plan), &err);
	ck_assert_uint_eq(xnnd_plan_info(plan)->n_steps, 2); /* the second adds the bias */
	ck_assert_ptr_nonnull(strstr(xnnd_plan_step(plan, 0)->text, "conv float32[1, 1, 13, "));
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
}
END_TEST

START_TEST(tflite_signatures_are_methods)
{
	struct xnnd_model *model;

	read_fixture("signatures");
	ck_assert_int_eq(load(fixture.size, NULL, &model), -EINVAL);
	assert_says("\"negate\", \"square\"");
	ck_assert_int_eq(load(fixture.size, "cube", &model), -EINVAL);
	assert_says("no signature \"cube\"");
	assert_ok(load(fixture.size, "square", &model), &err);

	const struct xnnd_model_info *info = xnnd_model_info(model);

	ck_assert_str_eq(info->method, "square");
	ck_assert_str_eq(info->operators[0].name, "SQUARE");
	ck_assert_str_eq(info->inputs[0].name, "t0");
	ck_assert_str_eq(info->inputs[0].alias, "square_in");
	ck_assert_str_eq(info->outputs[0].alias, "square_out");
	ck_assert_str_eq(xnnd_shape_text(&info->inputs[0].shape).text, "[?, 2]");
	xnnd_model_unref(model);
}
END_TEST

START_TEST(tflite_lists_all_that_is_unsupported)
{
	struct xnnd_model *model;

	read_fixture("unsupported");
	ck_assert_int_eq(load(fixture.size, NULL, &model), -ENOTSUP);
	assert_says("operator LSH_PROJECTION");
	assert_says("operator CUSTOM:FlexErf");
	assert_says("string tensors");
	assert_says("ADD with activation 5");
	assert_says("FULLY_CONNECTED with weights_format 1");
	assert_says("ABS with option number 0");
	assert_says("READ_VARIABLE of a variable that nothing initialises");
	assert_says("TANH on complex numbers");
}
END_TEST

START_TEST(tflite_stops_endless_loops_and_recursion)
{
	read_fixture("endless");
	fixture.n_calls = 1; /* on zeros */
	ck_assert_int_eq(replay(fixture.size, false), -EDOM);
	assert_says("limit of a million turns");
	read_fixture("recursive");
	ck_assert_int_eq(replay(fixture.size, false), -ENOTSUP);
	assert_says("nest deeper");
}
END_TEST

START_TEST(flatbuffer_failure_is_sticky_and_reads_as_absent)
{
	/* A root offset; a vtable of two fields; a table with the number 7, and an offset that leads outside. */
	static const uint8_t bytes[] = { 12, 0, 0, 0, 8, 0, 12, 0, 4, 0, 8, 0, 8, 0, 0, 0, 7, 0, 0, 0, 4, 0, 0, 0 };
	struct xnnd_fb fb = xnnd_fb_of(bytes, sizeof(bytes));
	struct xnnd_fb_table root = xnnd_fb_root(&fb);

	ck_assert_int_eq(xnnd_fb_i32(root, 0, -1), 7);
	ck_assert_int_eq(xnnd_fb_i32(xnnd_fb_table(root, 2), 0, -1), -1);
	ck_assert(!fb.failed);
	ck_assert_uint_eq(xnnd_fb_vector(root, 1, 1).n, 0);
	ck_assert_ptr_null(xnnd_fb_string(root, 1));
	ck_assert_int_eq(xnnd_fb_i32(root, 0, -1), 7);
	ck_assert(fb.failed);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, tflite_agrees_with_litert, 0, XNND_COUNT(compared));
	tcase_add_loop_test(tests, tflite_cut_at_any_length_is_rejected_or_right, 0, XNND_COUNT(compared));
	tcase_add_loop_test(tests, tflite_survives_corruption, 0, XNND_COUNT(compared));
	tcase_add_test(tests, tflite_space_to_batch_becomes_one_convolution);
	tcase_add_test(tests, tflite_signatures_are_methods);
	tcase_add_test(tests, tflite_lists_all_that_is_unsupported);
	tcase_add_test(tests, tflite_stops_endless_loops_and_recursion);
	tcase_add_test(tests, flatbuffer_failure_is_sticky_and_reads_as_absent);
}
