/* The elementwise vector kernels, on each instruction set, against the same operators on doubles. */
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "lib/ops/elementwise.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

static const double special[] = { 0,	  -0.0,	   1,	   -1,	    0.5,   -0.5,  1.5,	  2.5,	    -2.5,
				  1e-20,  127.9,   128,	   -129,    255.5, 32768, -32769, 65520,    8388607.5,
				  0x1p31, -0x1p31, 0x1p63, -0x1p63, 1e30,  -1e30, NAN,	  INFINITY, -INFINITY };

struct function {
	const struct xnnd_op *op;
	int fn;
	double range, ulps; /* of the operands, and of the error */
};

static uint32_t apply(struct xnnd_builder *b, const struct function *f, uint32_t x, uint32_t y, uint32_t condition)
{
	if (f->op == &xnnd_op_unary)
		return xnnd_build_unary(b, (enum xnnd_unary_fn)f->fn, x);
	if (f->op == &xnnd_op_binary)
		return xnnd_build_binary(b, (enum xnnd_binary_fn)f->fn, x, y);
	return xnnd_build_select(b, condition, x, y);
}

/* Output 1 is the same in a type that has no vector kernels. */
static void build_both(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	enum xnnd_dtype plain = xnnd_build_dtype(b, in[0]) == XNND_BOOL ? XNND_U16 : XNND_F64;

	out[0] = apply(b, context, in[0], in[1], in[2]);
	out[1] = apply(b, context, xnnd_build_cast(b, in[0], plain), xnnd_build_cast(b, in[1], plain), in[2]);
}

static void assert_within_ulps(const struct test_outcome *outcome, double ulps)
{
	const struct xnnd_tensor *got = &outcome->outputs[0], *want = &outcome->outputs[1];

	for (size_t i = 0; i < xnnd_shape_count(&got->shape); i++) {
		double a = xnnd_element_get(got->dtype, got->data, i), b = xnnd_element_get(want->dtype, want->data, i);

		if (got->dtype == XNND_F32 && isinf((float)b))
			b = (float)b;
		if (a != b && !(isnan(a) && isnan(b)) && !(fabs(a - b) <= ulps * FLT_EPSILON * fabs(b) + 2 * FLT_MIN))
			ck_abort_msg("element %zu on %s is %.9g, not %.9g", i, xnnd_isa_name(xnnd_isa()), a, b);
	}
}

static void check_and_free(struct test_graph *graph, double ulps)
{
	struct test_outcome outcome;

	TEST_FOR_EACH_ISA {
		assert_ok(test_graph_run(graph, &outcome), &outcome.err);
		assert_within_ulps(&outcome, ulps);
		test_outcome_fini(&outcome);
	}
	test_graph_free_inputs(graph);
}

static const struct function float_functions[] = {
	{ &xnnd_op_unary, XNND_FLOOR, 1e7, 0 },	   { &xnnd_op_unary, XNND_CEIL, 1e7, 0 },
	{ &xnnd_op_unary, XNND_ROUND, 1e7, 0 },	   { &xnnd_op_unary, XNND_TRUNC, 1e7, 0 },
	{ &xnnd_op_unary, XNND_SIGN, 1, 0 },	   { &xnnd_op_unary, XNND_IS_NAN, 1, 0 },
	{ &xnnd_op_unary, XNND_SIN, 3e6, 2 },	   { &xnnd_op_unary, XNND_COS, 3e6, 2 },
	{ &xnnd_op_unary, XNND_ATAN, 100, 2 },	   { &xnnd_op_unary, XNND_LOG, 100, 2 },
	{ &xnnd_op_unary, XNND_LOG1P, 100, 2 },	   { &xnnd_op_unary, XNND_EXPM1, 100, 3 },
	{ &xnnd_op_unary, XNND_SOFTPLUS, 100, 3 }, { &xnnd_op_binary, XNND_ATAN2, 100, 3 },
	{ &xnnd_op_binary, XNND_POW, 30, 4 },
};

/* Every pair of special numbers, and then noise of many magnitudes. */
START_TEST(float_functions_keep_their_relative_error_small)
{
	const struct function *f = &float_functions[_i];
	struct test_graph graph = { build_both, f, .n_outputs = 2 };
	size_t n = XNND_COUNT(special), count = 20001;
	uint64_t seed = (uint64_t)_i;

	for (size_t k = 0; k < 2; k++) {
		graph.inputs[k] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(count));

		float *data = (float *)graph.inputs[k].data;

		for (size_t i = 0; i < count; i++)
			data[i] =
				(float)(i < n * n ? special[k ? i / n : i % n]
						  : ldexp(data[i] * f->range, -test_between(&seed, 0, i % 2 ? 3 : 28)));
	}
	check_and_free(&graph, f->ulps);
}
END_TEST

static struct xnnd_tensor small_numbers(uint64_t *seed, enum xnnd_dtype dtype, struct xnnd_shape shape)
{
	for (int axis = 0; axis < shape.rank; axis++)
		shape.dims[axis] = test_between(seed, 0, 3) ? shape.dims[axis] : 1;

	struct xnnd_tensor tensor = test_random_tensor(seed, dtype, &shape);

	for (size_t i = 0; i < xnnd_shape_count(&shape); i++)
		if (dtype == XNND_BOOL)
			((uint8_t *)tensor.data)[i] *= (uint8_t)test_between(seed, 1, UINT8_MAX);
		else
			xnnd_element_set(dtype, (void *)tensor.data, i, i % 37 == 5 ? NAN : test_between(seed, -4, 4));
	return tensor;
}

START_TEST(integers_comparisons_and_choices_broadcast)
{
	static const int fns[] = { XNND_AND,  XNND_OR,	       XNND_XOR,     XNND_ADD,		XNND_SUB,
				   XNND_MUL,  XNND_MAXIMUM,    XNND_MINIMUM, XNND_EQUAL,	XNND_NOT_EQUAL,
				   XNND_LESS, XNND_LESS_EQUAL, XNND_GREATER, XNND_GREATER_EQUAL };
	static const enum xnnd_dtype dtypes[] = { XNND_F32, XNND_I32, XNND_I64 };
	uint64_t seed = 0;

	for (size_t n = 0; n < 6 * (XNND_COUNT(fns) + 1); n++) {
		size_t which = n / 6;
		struct function f = { which < XNND_COUNT(fns) ? &xnnd_op_binary : &xnnd_op_select,
				      fns[which % XNND_COUNT(fns)], 0, 0 };
		struct xnnd_shape shape =
			XNND_SHAPE(2, test_between(&seed, 1, 9), test_between(&seed, 1, n % 2 ? 9 : 1200));
		struct test_graph graph = { build_both, &f, .n_outputs = 2, .n_threads = n % 4 ? 1 : 3 };

		for (int k = 0; k < 3; k++)
			graph.inputs[k] = small_numbers(&seed, which < 3 || k == 2 ? XNND_BOOL : dtypes[n % 3], shape);
		check_and_free(&graph, 0);
	}
}
END_TEST

static void build_cast(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_cast(b, *in, *(const enum xnnd_dtype *)context);
}

START_TEST(casts_agree_with_single_elements)
{
	enum xnnd_dtype from = (enum xnnd_dtype)_i;
	uint64_t x[3 * XNND_COUNT(special)], y[XNND_COUNT(x)];
	struct xnnd_shape shape = XNND_SHAPE(XNND_COUNT(x));

	for (size_t i = 0; i < XNND_COUNT(x); i++)
		xnnd_element_set(from, x, i, special[i % XNND_COUNT(special)]);
	for (enum xnnd_dtype to = XNND_F32; to < XNND_N_DTYPES; to++) {
		struct test_graph graph = { build_cast, &to, .inputs = { { from, shape, x } } };

		for (size_t i = 0; i < XNND_COUNT(x); i++)
			if (xnnd_dtype_is_float(from) || xnnd_dtype_is_float(to))
				xnnd_element_set(to, y, i, xnnd_element_get(from, x, i));
			else
				xnnd_element_set_int(to, y, i, xnnd_element_get_int(from, x, i));
		TEST_FOR_EACH_ISA
			test_assert_gives(&graph, &(struct xnnd_tensor){ to, shape, y }, 0);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, float_functions_keep_their_relative_error_small, 0, XNND_COUNT(float_functions));
	tcase_add_test(tests, integers_comparisons_and_choices_broadcast);
	tcase_add_loop_test(tests, casts_agree_with_single_elements, XNND_F32, XNND_N_DTYPES);
}
