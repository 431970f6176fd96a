/* The elementwise operators on each type, against values that were worked out from their definitions. */
#include "lib/ops/elementwise.h"
#include "tests/support/naive.h"

#define N 4

struct example {
	int fn;
	enum xnnd_dtype dtype, result; /* the result's, if that is another */
	double x[N], y[N], want[N];
};

static struct xnnd_tensor tensor_of(enum xnnd_dtype dtype, const double *values, uint64_t storage[N])
{
	for (size_t i = 0; i < N; i++)
		xnnd_element_set(dtype, storage, i, values[i]);
	return (struct xnnd_tensor){ dtype, XNND_SHAPE(N), storage };
}

static void check_example(test_graph_fn *build, const struct example *e)
{
	uint64_t x[N], y[N], results[N];
	struct test_graph graph = { build, e,
				    .inputs = { tensor_of(e->dtype, e->x, x), tensor_of(e->dtype, e->y, y) } };
	struct xnnd_tensor want = tensor_of(e->result ? e->result : e->dtype, e->want, results);

	test_assert_gives(&graph, &want, 0);
}

static void build_binary(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_binary(b, (enum xnnd_binary_fn)((const struct example *)context)->fn, in[0], in[1]);
}

/* Every float type holds these exactly. */
static const struct example float_examples[] = {
	{ XNND_ADD, 0, 0, { 1, -2, INFINITY, INFINITY }, { 0.5, 2, 1, -INFINITY }, { 1.5, 0, INFINITY, NAN } },
	{ XNND_SUB, 0, 0, { 1, -2, 0, NAN }, { 0.5, 2, INFINITY, 1 }, { 0.5, -4, -INFINITY, NAN } },
	{ XNND_MUL, 0, 0, { 3, -2, 0, -1 }, { 0.5, -2, INFINITY, INFINITY }, { 1.5, 4, NAN, -INFINITY } },
	{ XNND_DIV, 0, 0, { 3, -1, 0, 1 }, { 4, 0, 0, INFINITY }, { 0.75, -INFINITY, NAN, 0 } },
	{ XNND_FLOOR_DIV, 0, 0, { 7, -7, 7, 6 }, { 2, 2, -2, 3 }, { 3, -4, -4, 2 } },
	{ XNND_MOD, 0, 0, { 7.5, -7.5, 7.5, 1 }, { 2, 2, -2, 0 }, { 1.5, 0.5, -0.5, NAN } },
	{ XNND_FMOD, 0, 0, { 7.5, -7.5, 7.5, 1 }, { 2, 2, -2, 0 }, { 1.5, -1.5, 1.5, NAN } },
	{ XNND_POW, 0, 0, { 2, -2, -4, NAN }, { -2, 3, 0.5, 0 }, { 0.25, -8, NAN, 1 } },
	{ XNND_POW, 0, 0, { 3, 3, 6, 49 }, { 4, 5, 4, 0.5 }, { 81, 243, 1296, 7 } },
	{ XNND_MAXIMUM, 0, 0, { 1, -INFINITY, NAN, 1 }, { 2, -3, 1, NAN }, { 2, -3, NAN, NAN } },
	{ XNND_MINIMUM, 0, 0, { 1, INFINITY, NAN, 1 }, { 2, -3, 1, NAN }, { 1, -3, NAN, NAN } },
	{ XNND_SQUARED_DIFFERENCE, 0, 0, { 1, -1, 0, NAN }, { 4, 0.5, INFINITY, 0 }, { 9, 2.25, INFINITY, NAN } },
	{ XNND_PRELU, 0, 0, { 2, -2, 2, NAN }, { 0.25, 0.25, NAN, 1 }, { 2, -0.5, 2, NAN } },
	{ XNND_ATAN2, 0, 0, { 1, -1, 0, 0 }, { 1, 0, -1, 1 }, { M_PI_4, -M_PI_2, M_PI, 0 } },
	{ XNND_EQUAL, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 0, 1, 0, 0 } },
	{ XNND_NOT_EQUAL, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 1, 0, 1, 1 } },
	{ XNND_LESS, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 1, 0, 0, 0 } },
	{ XNND_LESS_EQUAL, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 1, 1, 0, 0 } },
	{ XNND_GREATER, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 0, 0, 0, 1 } },
	{ XNND_GREATER_EQUAL, 0, XNND_BOOL, { 1, 0, NAN, 3 }, { 2, -0.0, NAN, 2 }, { 0, 1, 0, 1 } },
};

TEST_CASES(each_float_type_has_each_function, 0, 4 * XNND_COUNT(float_examples))
{
	static const enum xnnd_dtype dtypes[] = { XNND_F32, XNND_F64, XNND_F16, XNND_BF16 };
	struct example e = float_examples[number / 4];

	e.dtype = dtypes[number % 4];
	check_example(build_binary, &e);
}

static const struct example integer_examples[] = {
	{ XNND_ADD, XNND_I8, 0, { 127, -128, 1, 0 }, { 1, -1, 2, 0 }, { -128, 127, 3, 0 } },
	{ XNND_SUB, XNND_U16, 0, { 0, 5, 9, 1 }, { 1, 5, 2, 3 }, { 65535, 0, 7, 65534 } },
	{ XNND_MUL, XNND_I32, 0, { 65536, -3, 7, 0 }, { 32768, 4, -1, 9 }, { -0x1p31, -12, -7, 0 } },
	{ XNND_DIV, XNND_U64, 0, { 0x1p63, 7, 1, 0 }, { 2, 2, 0x1p63, 5 }, { 0x1p62, 3, 0, 0 } },
	{ XNND_MOD, XNND_U32, 0, { 4e9, 7, 1, 0 }, { 7, 2, 9, 5 }, { 3, 1, 1, 0 } },
	{ XNND_POW, XNND_I16, 0, { 3, -1, 2, 0 }, { 4, -3, -1, 0 }, { 81, -1, 0, 1 } },
	{ XNND_MAXIMUM, XNND_U64, 0, { 0x1p63, 1, 0, 5 }, { 1, 2, 0, 4 }, { 0x1p63, 2, 0, 5 } },
	{ XNND_MINIMUM, XNND_I64, 0, { -0x1p63, 1, 0, 5 }, { 1, -2, 0, 4 }, { -0x1p63, -2, 0, 4 } },
	{ XNND_SQUARED_DIFFERENCE, XNND_I32, 0, { 1, -1, 0, 9 }, { 4, 4, 0, 2 }, { 9, 25, 0, 49 } },
	{ XNND_PRELU, XNND_I32, 0, { 2, -2, 0, -1 }, { 3, 3, 3, -5 }, { 2, -6, 0, 5 } },
	{ XNND_AND, XNND_I8, 0, { -1, 12, 0, 5 }, { 7, 10, 9, 2 }, { 7, 8, 0, 0 } },
	{ XNND_OR, XNND_U8, 0, { 128, 12, 0, 5 }, { 7, 10, 0, 2 }, { 135, 14, 0, 7 } },
	{ XNND_XOR, XNND_BOOL, 0, { 0, 0, 1, 1 }, { 0, 1, 0, 1 }, { 0, 1, 1, 0 } },
	{ XNND_SHIFT_LEFT, XNND_U8, 0, { 1, 3, 1, 1 }, { 7, 7, 8, 200 }, { 128, 128, 0, 0 } },
	{ XNND_SHIFT_RIGHT, XNND_I32, 0, { -7, 7, -7, 7 }, { 1, 1, 99, 99 }, { -4, 3, -1, 0 } },
	{ XNND_LESS, XNND_U64, XNND_BOOL, { 0x1p63, 1, 2, 0 }, { 1, 0x1p63, 2, 1 }, { 0, 1, 0, 1 } },
	{ XNND_GREATER_EQUAL, XNND_I64, XNND_BOOL, { -1, 1, 2, 0 }, { 1, -0x1p63, 2, 1 }, { 0, 1, 1, 0 } },
};

TEST_CASES(integers_wrap_and_keep_their_sign, 0, XNND_COUNT(integer_examples))
{
	check_example(build_binary, &integer_examples[number]);
}

static void build_unary(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_unary(b, (enum xnnd_unary_fn)((const struct example *)context)->fn, in[0]);
}

static const struct example unary_examples[] = {
	{ XNND_ABS, XNND_I8, .x = { -128, -3, 0, 4 }, .want = { -128, 3, 0, 4 } },
	{ XNND_NEG, XNND_U8, .x = { 1, 255, 0, 128 }, .want = { 255, 1, 0, 128 } },
	{ XNND_SIGN, XNND_I64, .x = { -0x1p63, -3, 0, 4 }, .want = { -1, -1, 0, 1 } },
	{ XNND_SIGN, XNND_U64, .x = { 0x1p63, 3, 0, 1 }, .want = { 1, 1, 0, 1 } },
	{ XNND_SQUARE, XNND_I16, .x = { 256, -3, 0, 181 }, .want = { 0, 9, 0, 32761 } },
	{ XNND_ROUND, XNND_I32, .x = { 16777217, -3, 0, 1 }, .want = { 16777217, -3, 0, 1 } },
	{ XNND_ROUND, XNND_F64, .x = { 0.5, 1.5, -2.5, 2.6 }, .want = { 0, 2, -2, 3 } },
	{ XNND_NOT, XNND_I16, .x = { 0, -1, 5, 32767 }, .want = { -1, 0, -6, -32768 } },
	{ XNND_NOT, XNND_BOOL, .x = { 0, 1, 1, 0 }, .want = { 1, 0, 0, 1 } },
	{ XNND_IS_NAN, XNND_F16, XNND_BOOL, .x = { NAN, INFINITY, 0, 1 }, .want = { 1, 0, 0, 0 } },
	{ XNND_IS_INF, XNND_F32, XNND_BOOL, .x = { NAN, INFINITY, -INFINITY, 3e38 }, .want = { 0, 1, 1, 0 } },
};

TEST_CASES(unary_functions_take_the_types_that_they_name, 0, XNND_COUNT(unary_examples))
{
	check_example(build_unary, &unary_examples[number]);
}

static void build_cast(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_cast(b, in[0], ((const struct example *)context)->result);
}

static const struct example casts[] = {
	{ 0, XNND_F32, XNND_I8, .x = { -1.9, 300, -INFINITY, NAN }, .want = { -1, 127, -128, 0 } },
	{ 0, XNND_F16, XNND_U32, .x = { -1, 2.5, 65504, INFINITY }, .want = { 0, 2, 65504, 0x1p32 - 1 } },
	{ 0, XNND_F64, XNND_BOOL, .x = { 0.1, -0.0, NAN, -5 }, .want = { 1, 0, 1, 1 } },
	{ 0, XNND_I32, XNND_BOOL, .x = { 256, 0, -1, 1 }, .want = { 1, 0, 1, 1 } },
	{ 0, XNND_I32, XNND_U8, .x = { 256, 300, -1, 7 }, .want = { 0, 44, 255, 7 } },
	{ 0, XNND_U64, XNND_F32, .x = { 0x1p63, 16777217, 0, 7 }, .want = { 0x1p63, 16777216, 0, 7 } },
	{ 0, XNND_F32, XNND_F16, .x = { 2049, 2051, 65520, 1e-8 }, .want = { 2048, 2052, INFINITY, 0 } },
	{ 0, XNND_F32, XNND_BF16, .x = { 257, 259, NAN, -0.5 }, .want = { 256, 260, NAN, -0.5 } },
	{ 0, XNND_BF16, XNND_F64, .x = { 0x1p100, -3, NAN, 0 }, .want = { 0x1p100, -3, NAN, 0 } },
};

TEST_CASES(casts_truncate_saturate_wrap_or_round, 0, XNND_COUNT(casts))
{
	check_example(build_cast, &casts[number]);
}

/* The second operand is a constant scalar, which the builder may simplify away. */
static void build_with_scalar(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct example *e = context;

	*out = xnnd_build_binary_scalar(b, (enum xnnd_binary_fn)e->fn, in[0], e->y[0]);
}

static const struct example scalar_examples[] = {
	{ XNND_POW, XNND_F32, 0, { 4, -4, 0, NAN }, { 0.5 }, { 2, NAN, 0, NAN } },
	{ XNND_POW, XNND_F32, 0, { 4, -4, 0, INFINITY }, { -0.5 }, { 0.5, NAN, INFINITY, 0 } },
	{ XNND_POW, XNND_F32, 0, { 4, -4, -0.0, NAN }, { -1 }, { 0.25, -0.25, -INFINITY, NAN } },
	{ XNND_POW, XNND_F32, 0, { 4, -4, 0, -INFINITY }, { 3 }, { 64, -64, 0, -INFINITY } },
	{ XNND_MAXIMUM, XNND_F32, 0, { 4, -4, NAN, -INFINITY }, { 1 }, { 4, 1, NAN, 1 } },
	{ XNND_MINIMUM, XNND_F32, 0, { 4, -4, 0, INFINITY }, { NAN }, { NAN, NAN, NAN, NAN } },
	{ XNND_MUL, XNND_F32, 0, { 4, -4, NAN, INFINITY }, { 0 }, { 0, 0, NAN, NAN } },
	{ XNND_PRELU, XNND_F32, 0, { 4, -4, NAN, INFINITY }, { 2 }, { 4, -8, NAN, INFINITY } },
};

TEST_CASES(a_constant_operand_changes_no_result, 0, XNND_COUNT(scalar_examples))
{
	check_example(build_with_scalar, &scalar_examples[number]);
}

static const struct test_refusal refusals[] = {
	{ 0, "another int64" },	      { 1, "do not broadcast" }, { 2, "does not take float32" },
	{ 3, "does not take int64" }, { 4, "not bool" },	 { 5, "type is unknown" },
};

static void build_refused(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	switch (*(const int *)context) {
	case 0:
		*out = xnnd_build_binary(b, XNND_ADD, in[0], in[1]);
		break;
	case 1:
		*out = xnnd_build_binary(b, XNND_ADD, in[0], xnnd_build_cast(b, in[1], XNND_F32));
		break;
	case 2:
		*out = xnnd_build_binary(b, XNND_XOR, in[0], in[0]);
		break;
	case 3:
		*out = xnnd_build_unary(b, XNND_EXP, in[1]);
		break;
	case 4:
		*out = xnnd_build_select(b, in[0], in[0], in[0]);
		break;
	default:
		*out = xnnd_build_cast(b, in[0], XNND_DTYPE_NONE);
	}
}

TEST_REFUSALS(bad_operands_are_refused, build_refused, refusals)

void test_suite(TCase *tests)
{
	tcase_add_test(tests, each_float_type_has_each_function);
	tcase_add_test(tests, integers_wrap_and_keep_their_sign);
	tcase_add_test(tests, unary_functions_take_the_types_that_they_name);
	tcase_add_test(tests, casts_truncate_saturate_wrap_or_round);
	tcase_add_test(tests, a_constant_operand_changes_no_result);
	tcase_add_test(tests, bad_operands_are_refused);
}
