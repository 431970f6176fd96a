/* quantized.h: what the tests of quantised operators share. */
#pragma once

#include "lib/kernels/quantize.h"
#include "tests/support/graphs.h"

/* int8 or uint8, with any zero point, and a scale of about @scale. */
struct xnnd_affine test_random_affine(uint64_t *seed, double scale);
uint32_t test_dequantize(struct xnnd_builder *b, uint32_t x, const struct xnnd_affine *affine);
uint32_t test_quantize(struct xnnd_builder *b, uint32_t x, const struct xnnd_affine *affine);

struct test_expectation {
	/* For integers, in steps, of which few elements may need any. For floats, as a share of the largest. */
	double tolerance;
	const char *present, *absent; /* texts among the optimised plan's steps, or NULL */
	uint64_t seed;		      /* for the message */
};

/*
 * Asserts that @graph, optimised on each instruction set, agrees with its definition, and frees its inputs.
 * Returns on how many of them XNNPACK ran a quantised convolution.
 */
int test_assert_quantized(struct test_graph *graph, const struct test_expectation *expect);
