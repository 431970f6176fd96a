/* The ExecuTorch importer on cut and corrupt copies of tests/data/pte. test_pte.py checks their answers. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/ops/unpack.h"
#include "lib/runtime/instance.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define MAX_FILE 65536
#define MAX_PORTS 32
#define MAX_BYTES (1 << 22)
#define OPEN_LENGTH 5
#define N_CORRUPTIONS 150

struct file {
	uint8_t bytes[MAX_FILE];
	size_t size;
};

static struct file program, weights;
static struct xnnd_error err;

static const char *data_path(const char *name)
{
	static char path[4096];
	const char *source = getenv("XNND_SOURCE");

	snprintf(path, sizeof(path), "%s/tests/data/pte/%s", source ? source : ".", name);
	return path;
}

static void read_file(const char *path, struct file *out)
{
	FILE *file = fopen(path, "rb");

	ck_assert_msg(file, "cannot open %s", path);
	out->size = fread(out->bytes, 1, MAX_FILE, file);
	ck_assert(feof(file));
	fclose(file);
}

static int in_memory(const struct file *file)
{
	int fd = memfd_create("fixture", MFD_CLOEXEC);

	if (fd < 0 || write(fd, file->bytes, file->size) != (ssize_t)file->size || lseek(fd, 0, SEEK_SET))
		ck_abort_msg("cannot make a file in memory");
	return fd;
}

static int load(const char *method, struct xnnd_model **model)
{
	struct xnnd_companion companion = { "weights.ptd", in_memory(&weights) };
	struct xnnd_source *source = NULL;
	int fd = in_memory(&program), rc = xnnd_source_read(fd, &companion, weights.size > 0, &source, &err);

	*model = NULL;
	if (!rc)
		rc = xnnd_model_new(source, &(struct xnnd_model_options){ .method = method }, model, &err);
	xnnd_source_unref(source);
	close(fd);
	close(companion.fd);
	return rc;
}

static bool is_small(const struct xnnd_tensor *tensor)
{
	return xnnd_shape_is_valid(&tensor->shape) && xnnd_tensor_bytes(tensor->dtype, &tensor->shape) <= MAX_BYTES;
}

/* Plans for inputs of zeros. */
static int plan_model(struct xnnd_model *model, const void **data, struct xnnd_plan **plan)
{
	static _Alignas(XNND_CACHE_LINE) uint8_t zeros[MAX_BYTES + XNND_TENSOR_TAIL];
	const struct xnnd_model_info *info = xnnd_model_info(model);
	struct xnnd_tensor inputs[MAX_PORTS] = { 0 };

	if (info->n_inputs > MAX_PORTS)
		return -ENOSPC;
	for (uint32_t i = 0; i < info->n_inputs; i++) {
		inputs[i] = (struct xnnd_tensor){ info->inputs[i].dtype, info->inputs[i].shape, data[i] = zeros };
		for (int axis = 0; axis < inputs[i].shape.rank; axis++)
			if (inputs[i].shape.dims[axis] == XNND_DIM_OPEN)
				inputs[i].shape.dims[axis] = axis == inputs[i].shape.rank / 2 ? OPEN_LENGTH : 3;
		if (!is_small(&inputs[i]))
			return -ENOSPC;
	}
	return xnnd_plan_new(model, &(struct xnnd_plan_request){ inputs, info->stateful, .max_bytes = MAX_BYTES }, plan,
			     &err);
}

static int load_and_run(void)
{
	const void *inputs[MAX_PORTS];
	struct xnnd_workspace *workspace = NULL;
	struct xnnd_instance *instance = NULL;
	struct xnnd_plan *plan = NULL;
	struct xnnd_model *model;
	struct xnnd_run run = { .inputs = inputs, .outputs = (void *[XNND_MAX_PORTS]){ 0 } };
	int rc = load(NULL, &model);

	if (!rc && !(rc = plan_model(model, inputs, &plan)) && !(rc = xnnd_workspace_new(false, &workspace)))
		rc = xnnd_instance_new(plan, workspace, NULL, &instance, &err);
	if (!rc && xnnd_plan_info(plan)->stream)
		rc = xnnd_state_new(plan, &run.state);
	if (!rc)
		rc = xnnd_instance_run(instance, &run);
	xnnd_state_free(run.state);
	xnnd_instance_free(instance);
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return rc;
}

static void read_fixture(const char *path)
{
	read_file(data_path("external-weights.ptd"), &weights);
	read_file(path ? path : data_path("external-weights.pte"), &program);
}

/* Returns how many of the changed files were refused. */
static size_t corrupt(struct file *file, uint64_t *seed, int n_times)
{
	static const uint8_t bytes[] = { 0, 1, 2, 3, 4, 9, 0x7f, 0x80, 0xff };
	size_t n_refused = 0;

	for (int i = 0; i < n_times; i++) {
		uint8_t *word = file->bytes + 4 * (test_random(seed) % (file->size / 4)), saved[4];
		uint8_t byte = i % 3 ? bytes[test_random(seed) % sizeof(bytes)] : (uint8_t)test_between(seed, 0, 50);

		memcpy(saved, word, sizeof(saved));
		memset(word + (i % 2 ? 0 : test_random(seed) % 4), byte, i % 4 == 1 ? sizeof(saved) : 1);
		n_refused += load_and_run() != 0;
		memcpy(word, saved, sizeof(saved));
	}
	return n_refused;
}

static void assert_every_cut_is_refused(struct file *file)
{
	ck_assert_msg(load_and_run() == 0, "%s", err.message);
	while (file->size-- > 1) {
		int rc = load_and_run();

		if (rc != -EBADMSG)
			ck_abort_msg("cut at %zu: %d: %s", file->size, rc, rc ? err.message : "it ran");
	}
}

static const char *const cut_programs[] = { "buffers.pte", "int4-grouped.pte", "two-methods.pte" };

START_TEST(pte_cut_at_any_length_is_refused)
{
	read_file(data_path(cut_programs[_i]), &program);
	assert_every_cut_is_refused(&program);
}
END_TEST

START_TEST(ptd_cut_at_any_length_is_refused)
{
	read_fixture(NULL);
	assert_every_cut_is_refused(&weights);
}
END_TEST

/* $XNND_CORRUPTIONS asks for a longer search. */
START_TEST(pte_survives_corruption)
{
	const char *asked = getenv("XNND_CORRUPTIONS");
	int n_times = asked ? (int)strtol(asked, NULL, 10) : N_CORRUPTIONS;
	uint64_t seed = (uint64_t)n_times;
	glob_t found;

	ck_assert_int_eq(glob(data_path("*.pte"), 0, NULL, &found), 0);
	for (size_t i = 0; i < found.gl_pathc; i++) {
		read_fixture(found.gl_pathv[i]);
		ck_assert_msg(corrupt(&program, &seed, n_times) > 0, "%s was never refused", found.gl_pathv[i]);
	}
	globfree(&found);
	read_fixture(NULL);
	ck_assert_uint_gt(corrupt(&weights, &seed, n_times), 0);
}
END_TEST

static void build_unpack(struct xnnd_builder *b, const void *params, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_unpack(b, *in, params);
}

START_TEST(unpack_starts_each_row_on_a_byte)
{
	static const struct {
		struct xnnd_unpack_params params;
		int8_t want[10];
	} cases[] = {
		{ { 3, 4, false, false }, { -8, 7, -6, -4, 6, 0 } },
		{ { 3, 4, true, false }, { 7, -8, -7, 6, -4, 1 } },
		{ { 5, 2, false, false }, { -2, -2, 1, 1, 0, -2, -1, 0, 1, -2 } },
	};
	const uint8_t packed[] = { 0xf0, 0x12, 0xe4, 0x98 };
	struct test_graph graph = { build_unpack, &cases[_i].params,
				    .inputs = { { XNND_U8, XNND_SHAPE(2, 2), packed } } };
	struct xnnd_tensor want = { XNND_I8, XNND_SHAPE(2, cases[_i].params.length), cases[_i].want };
	struct test_outcome outcome;

	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	test_assert_close(outcome.outputs, &want, 0);
	test_outcome_fini(&outcome);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, pte_cut_at_any_length_is_refused, 0, XNND_COUNT(cut_programs));
	tcase_add_test(tests, ptd_cut_at_any_length_is_refused);
	tcase_add_test(tests, pte_survives_corruption);
	tcase_add_loop_test(tests, unpack_starts_each_row_on_a_byte, 0, 3);
}
