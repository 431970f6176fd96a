/* The ONNX importer, on the files that tests/conformance/onnx/cases.py writes, whole and damaged. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/runtime/file.h"
#include "tests/support/any-model.h"
#include "tests/support/suite.h"

#define N_CORRUPTIONS 300

static const char *const names[] = {
	"branch_on_data", "branches", "decoder",   "einsum",	 "encoder", "functions", "fused",    "integer_products",
	"loops",	  "narrow",   "old_forms", "old_resize", "qlinear", "recurrent", "sampling", "sequences",
};

static struct xnnd_bytes read_fixture(const char *name)
{
	const char *source = getenv("XNND_SOURCE");
	struct xnnd_file_data file;
	struct xnnd_error err;
	char path[4096];

	snprintf(path, sizeof(path), "%s/tests/data/onnx/%s.onnx", source ? source : ".", name);
	assert_ok(xnnd_file_read_path(NULL, path, XNND_FILE_KEEP, &file, &err), &err);
	return (struct xnnd_bytes){ file.data, file.contents.size };
}

/* Bytes are quantised, and may be one step off. */
static void assert_matches(const char *name, uint32_t output, const struct xnnd_tensor *got,
			   const struct xnnd_tensor *want)
{
	ck_assert_msg(got->dtype == want->dtype && xnnd_shape_equal(&got->shape, &want->shape), "%s: output %u is %s%s",
		      name, output, xnnd_dtype_name(got->dtype), xnnd_shape_text(&got->shape).text);
	for (size_t i = 0; i < xnnd_shape_count(&want->shape); i++) {
		double a = xnnd_element_get(got->dtype, got->data, i), b = xnnd_element_get(want->dtype, want->data, i);

		if (!(fabs(a - b) <= (xnnd_dtype_size(want->dtype) == 1 ? 1 : 1e-4 * (1 + fabs(b)))))
			ck_abort_msg("%s: output %u has %g at %zu, not %g", name, output, a, i, b);
	}
}

/* The later half of a fixture's outputs are ONNX Runtime's results for the first half. */
START_TEST(onnx_matches_onnx_runtime)
{
	struct xnnd_bytes file = read_fixture(names[_i]);
	struct test_any_result result;

	assert_ok(test_any_run(file.data, file.size, (struct test_any_options){ 0 }, &result), &result.err);
	ck_assert_uint_ge(result.n_outputs, 2);
	for (uint32_t k = 0; k < result.n_outputs / 2; k++)
		assert_matches(names[_i], k, &result.outputs[k], &result.outputs[result.n_outputs / 2 + k]);
	test_any_result_fini(&result);
	free((void *)file.data);
}
END_TEST

/* True if all that follows byte @size is the import of com.microsoft, which a model can do without. */
static bool only_loses_contrib_import(struct xnnd_bytes file, size_t size)
{
	static const char import[] = "\x42\x11\x0a\x0d"
				     "com.microsoft\x10\x01";

	return file.size - size == strlen(import) && memcmp(file.data + size, import, strlen(import)) == 0;
}

START_TEST(onnx_rejects_a_file_cut_at_any_length)
{
	struct xnnd_bytes file = read_fixture(names[_i]);

	for (size_t size = 0; size < file.size; size++) {
		struct test_any_result result;
		int rc = test_any_run(file.data, size, (struct test_any_options){ 0 }, &result);

		if (rc != -EBADMSG && rc != -ENOTSUP && !only_loses_contrib_import(file, size))
			ck_abort_msg("%s, cut to %zu bytes, gives %d: %s", names[_i], size, rc, result.err.message);
		test_any_result_fini(&result);
	}
	free((void *)file.data);
}
END_TEST

START_TEST(onnx_runs_or_explains_a_corrupt_file)
{
	struct xnnd_bytes file = read_fixture(names[_i]);
	uint8_t *bytes = (uint8_t *)file.data;
	uint64_t seed = (uint64_t)_i;
	int n_refused = 0;

	for (int round = 0; round < N_CORRUPTIONS; round++) {
		size_t at = test_random(&seed) % file.size;
		uint8_t original = bytes[at];
		struct test_any_result result;

		bytes[at] = (uint8_t)(round % 2 ? test_random(&seed) : test_random(&seed) % 9);
		if (test_any_run(bytes, file.size, (struct test_any_options){ 0 }, &result)) {
			ck_assert_msg(result.err.message[0], "%s, with byte %zu changed, fails silently", names[_i],
				      at);
			n_refused++;
		}
		test_any_result_fini(&result);
		bytes[at] = original;
	}
	ck_assert_int_gt(n_refused, 0);
	free(bytes);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, onnx_matches_onnx_runtime, 0, XNND_COUNT(names));
	tcase_add_loop_test(tests, onnx_rejects_a_file_cut_at_any_length, 0, XNND_COUNT(names));
	tcase_add_loop_test(tests, onnx_runs_or_explains_a_corrupt_file, 0, XNND_COUNT(names));
}
