#include "tests/support/quantized.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/quantize.h"
#include "tests/support/suite.h"

struct xnnd_affine test_random_affine(uint64_t *seed, double scale)
{
	struct xnnd_affine affine = xnnd_affine_of(test_between(seed, 0, 1) ? XNND_I8 : XNND_U8, (float)scale, 0);

	affine.scale *= 1 + test_noise(seed) / 2;
	affine.zero = test_between(seed, affine.min, affine.max);
	return affine;
}

uint32_t test_dequantize(struct xnnd_builder *b, uint32_t x, const struct xnnd_affine *affine)
{
	return xnnd_build_dequantize_fixed(b, x, affine->scale, affine->zero);
}

uint32_t test_quantize(struct xnnd_builder *b, uint32_t x, const struct xnnd_affine *affine)
{
	return xnnd_build_quantize_fixed(b, x, affine->dtype, affine->scale, affine->zero);
}

static void assert_agrees(const struct test_outcome *got, const struct xnnd_tensor *a, const struct xnnd_tensor *b,
			  const struct test_expectation *expect)
{
	size_t count = xnnd_shape_count(&b->shape), n_off = 0;
	double worst = 0, largest = 0;

	ck_assert(a->dtype == b->dtype && xnnd_shape_equal(&a->shape, &b->shape));
	for (size_t i = 0; i < count; i++) {
		double want = xnnd_element_get(b->dtype, b->data, i);
		double error = fabs(xnnd_element_get(a->dtype, a->data, i) - want);

		worst = isnan(error) ? INFINITY : fmax(worst, error);
		largest = fmax(largest, fabs(want));
		n_off += error > 0;
	}
	ck_assert_msg(b->dtype == XNND_F32 ? worst <= expect->tolerance * largest
					   : worst <= expect->tolerance && n_off <= 4 + count / 8,
		      "seed %" PRIu64 " on %s: %zu of %zu differ, by up to %g of %g:\n%.1500s", expect->seed,
		      xnnd_isa_name(xnnd_isa()), n_off, count, worst, largest, got->steps);
}

int test_assert_quantized(struct test_graph *graph, const struct test_expectation *expect)
{
	struct test_outcome want, got;
	int n_delegated = 0;

	graph->unoptimised = true;
	assert_ok(test_graph_run(graph, &want), &want.err);
	graph->unoptimised = false;
	TEST_FOR_EACH_ISA {
		assert_ok(test_graph_run(graph, &got), &got.err);
		for (uint32_t k = 0; k < XNND_MAX(graph->n_outputs, 1); k++)
			assert_agrees(&got, &got.outputs[k], &want.outputs[k], expect);
		/* The plain convolution is only there for what XNNPACK refuses unexpectedly. */
		ck_assert_msg((!expect->present || strstr(got.steps, expect->present)) &&
				      (!expect->absent || !strstr(got.steps, expect->absent)) &&
				      !strstr(got.steps, "kernel qconv"),
			      "seed %" PRIu64 " has the wrong steps:\n%.1500s", expect->seed, got.steps);
		n_delegated += strstr(got.steps, "xnnpack qconv") != NULL;
		test_outcome_fini(&got);
	}
	test_outcome_fini(&want);
	test_graph_free_inputs(graph);
	return n_delegated;
}
