/* The verifier, the builder's limits, and the arena. */
#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/runtime/arena.h"
#include "tests/support/naive.h"

enum {
	NONE,
	INPUT,
	CONSTANT,
	RESULT,
	LOOSE, /* nothing makes it */
	UNKNOWN
};

/* A graph of one sum. */
static const struct structure {
	uint32_t input, operands[3], n_operands, result, output;
	const char *words; /* NULL if it is sound */
} structures[] = {
	{ INPUT, { INPUT, CONSTANT }, 2, RESULT, RESULT, NULL },
	{ INPUT, { INPUT, CONSTANT }, 2, NONE, CONSTANT, NULL },
	{ INPUT, { INPUT, LOOSE }, 2, RESULT, RESULT, "the sum: a tensor is read before anything makes it" },
	{ INPUT, { INPUT, RESULT }, 2, RESULT, RESULT, "read before" },
	{ INPUT, { INPUT, UNKNOWN }, 2, RESULT, RESULT, "read before" },
	{ INPUT, { INPUT, NONE }, 2, RESULT, RESULT, "input 1 is missing" },
	{ INPUT, { INPUT }, 1, RESULT, RESULT, "too few" },
	{ INPUT, { INPUT, INPUT, INPUT }, 3, RESULT, RESULT, "too many" },
	{ INPUT, { INPUT, INPUT }, 2, INPUT, INPUT, "made twice" },
	{ INPUT, { INPUT, INPUT }, 2, UNKNOWN, INPUT, "made twice" },
	{ INPUT, { INPUT, INPUT }, 2, RESULT, LOOSE, "output 0: a tensor is read before" },
	{ CONSTANT, { CONSTANT, CONSTANT }, 2, RESULT, RESULT, "input 0 is missing, constant or listed twice" },
};

TEST_CASES(each_value_is_made_once_before_it_is_read, 0, XNND_COUNT(structures))
{
	static const float one[XNND_TENSOR_TAIL] = { 1 };
	const struct structure *s = &structures[number];
	struct xnnd_graph *graph = xnnd_graph_new(NULL);
	struct xnnd_error err = { "" };

	xnnd_graph_add_value(graph, XNND_F32, NULL);
	xnnd_graph_add_constant(graph, XNND_F32, &XNND_SHAPE(1), one);
	xnnd_graph_add_value(graph, XNND_F32, NULL);
	ck_assert_uint_eq(xnnd_graph_add_value(graph, XNND_F32, NULL), LOOSE);
	xnnd_graph_add_input(graph, s->input);
	xnnd_graph_add_node(graph, &(struct xnnd_node){ &xnnd_op_binary, NULL, s->operands, &s->result, s->n_operands,
							1, .label = "the sum" });
	xnnd_graph_add_output(graph, s->output);
	ck_assert_int_eq(xnnd_graph_verify(graph, &err), s->words ? -EBADMSG : 0);
	ck_assert_msg(!s->words || strstr(err.message, s->words), "case %d: %s", number, err.message);
	xnnd_graph_free(graph);
}

TEST_CASES(a_graph_past_a_limit_is_not_supported, 0, 4)
{
	const struct xnnd_shape huge = XNND_SHAPE(1 << 16, 1 << 16);
	struct xnnd_graph *graph = xnnd_graph_new(NULL);
	struct xnnd_error err;

	if (number == 0)
		ck_assert_uint_eq(xnnd_graph_add_constant(graph, XNND_U8, &huge, ""), XNND_NO_VALUE);
	else if (number == 1)
		ck_assert_ptr_null(xnnd_graph_alloc_tensor(graph, XNND_U8, &huge));
	else if (number == 2)
		xnnd_graph_add_value(graph, XNND_U8, &(struct xnnd_shape){ .rank = XNND_MAX_RANK + 1 });
	else
		while (xnnd_graph_add_node(graph, &(struct xnnd_node){ .op = &xnnd_op_unary }))
			continue;
	ck_assert_uint_eq(graph->n_nodes, number == 3 ? XNND_MAX_NODES : 0);
	ck_assert_int_eq(xnnd_graph_verify(graph, &err), -ENOTSUP);
	ck_assert_ptr_nonnull(strstr(err.message, number == 2 ? "axes" : "past a limit"));
	xnnd_graph_free(graph);
}

static const struct test_refusal refusals[] = {
	{ 0, "computed at run time" },
	{ 1, "has 3 elements, and may have 1" },
	{ 2, "is empty" },
	{ 3, "memory limit" },
	{ 4, "limit of work" },
	{ 5, "divided by zero" },
	{ 6, "input 1 is missing" },
	{ 7, "cannot have 1 inputs" },
	{ 8, "past the limit of" },
	{ 9, "more than 8 axes" },
	{ 10, "cannot be squeezed" },
	{ 11, "step of 0" },
	{ 12, "nothing makes one of the outputs" },
};

/* A constant of few elements and no products, whose 2^20 taps must be visited for each of 2^20 pixels. */
static uint32_t idle_convolution(struct xnnd_builder *b)
{
	uint32_t x = xnnd_build_full(b, XNND_F32, &XNND_SHAPE(1, 2047, 2047, 0), 0);
	uint32_t weights = xnnd_build_full(b, XNND_F32, &XNND_SHAPE(1, 1024, 1024, 0), 0);

	return xnnd_build_conv(b, x, weights, XNND_NO_VALUE,
			       &(struct xnnd_conv_options){ xnnd_window_unit(), .groups = 1 });
}

static void build_refused(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint32_t three = xnnd_build_iota(b, XNND_I32, 3, 0, 1);

	*out = in[0];
	switch (*(const int *)context) {
	case 0:
		xnnd_build_data(b, in[1]);
		break;
	case 1:
		xnnd_build_read_int(b, three);
		break;
	case 2:
		xnnd_build_read_double(b, xnnd_build_narrow(b, three, 0, 0, 0));
		break;
	case 3:
		*out = xnnd_build_full(b, XNND_F64, &XNND_SHAPE(XNND_MAX_ELEMENTS), 1);
		break;
	case 4:
		*out = idle_convolution(b);
		break;
	case 5:
		*out = xnnd_build_binary(b, XNND_DIV, three, three);
		break;
	case 6:
		xnnd_build_binary(b, XNND_ADD, in[0], XNND_NO_VALUE);
		break;
	case 7:
		XNND_BUILD(b, &xnnd_op_select, NULL, in[0]);
		break;
	case 8:
		xnnd_build_constant(b, XNND_U8, &XNND_SHAPE(1 << 16, 1 << 16), "");
		break;
	case 9:
		while (xnnd_build_ok(b))
			*out = xnnd_build_unsqueeze(b, *out, 0);
		break;
	case 10:
		xnnd_build_squeeze(b, in[0], 1);
		break;
	case 11:
		xnnd_build_range_of(b, in[0], 0, 0, 1, 0);
		break;
	default:
		xnnd_build_output(b, XNND_NO_VALUE);
	}
}

TEST_REFUSALS(the_builder_says_what_it_refuses, build_refused, refusals)

static void build_long_constant(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in,
				uint32_t *out)
{
	uint32_t sum = xnnd_build_scalar(b, XNND_I64, 0);

	for (int i = 0; i < 20000; i++)
		sum = xnnd_build_binary_scalar(b, XNND_ADD, sum, 3);
	*out = xnnd_build_binary(b, XNND_ADD, in[0], sum);
}

START_TEST(a_long_chain_of_constants_folds_into_one_step)
{
	struct test_graph graph = { build_long_constant, .inputs = { { XNND_I64, { 0 }, &(int64_t){ 7 } } } };
	struct test_outcome outcome;

	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_str_eq(outcome.steps, "kernel binary int64[]\n");
	ck_assert_int_eq(*(const int64_t *)outcome.outputs[0].data, 60007);
	test_outcome_fini(&outcome);
}
END_TEST

static bool collide(const struct xnnd_arena_block *a, const struct xnnd_arena_block *b)
{
	return a->first <= b->last && b->first <= a->last && a->offset < b->offset + b->bytes &&
	       b->offset < a->offset + a->bytes;
}

/* For one thread and for several; with few blocks, and with so many that they are placed in another way. */
TEST_CASES(blocks_that_live_together_lie_apart, 0, 4)
{
	static struct xnnd_arena_block blocks[2000], *list[XNND_COUNT(blocks)];
	size_t n = number < 2 ? 300 : XNND_COUNT(blocks), sum = 0;
	uint64_t seed = (uint64_t)number;

	for (uint32_t i = 0; i < n; i++) {
		size_t bytes = (size_t)test_between(&seed, 1, 1 << test_between(&seed, 1, 14));

		blocks[i] = (struct xnnd_arena_block){ bytes, i / 2, i / 2 + (uint32_t)test_between(&seed, 0, 9), 0 };
		list[i] = &blocks[i];
		sum += bytes;
	}

	size_t total = xnnd_arena_fit(list, n, number % 2);

	ck_assert_uint_lt(total, sum / 2);
	for (size_t i = 0; i < n; i++) {
		bool is_sound = blocks[i].offset % XNND_CACHE_LINE == 0 && blocks[i].offset + blocks[i].bytes <= total;

		for (size_t k = 0; k < i; k++)
			is_sound &= !collide(&blocks[i], &blocks[k]);
		if (!is_sound)
			ck_abort_msg("case %d: block %zu is misplaced", number, i);
	}
}

/* So many that each cannot be compared with all the others. */
START_TEST(very_many_blocks_that_all_live_together_lie_apart)
{
	static struct xnnd_arena_block blocks[XNND_MAX_NODES / 2], *list[XNND_COUNT(blocks)];
	size_t n = XNND_COUNT(blocks);

	for (uint32_t i = 0; i < n; i++) {
		blocks[i] = (struct xnnd_arena_block){ XNND_CACHE_LINE, i, (uint32_t)n, 0 };
		list[i] = &blocks[i];
	}
	ck_assert_uint_eq(xnnd_arena_fit(list, n, false), n * XNND_CACHE_LINE);
	for (size_t i = 0; i < n; i++)
		if (blocks[i].offset != i * XNND_CACHE_LINE)
			ck_abort_msg("block %zu is misplaced", i);
}
END_TEST

START_TEST(many_small_tables_count_against_the_memory_limit)
{
	struct xnnd_builder b;
	struct xnnd_error err;
	int n_tables = 0;

	xnnd_builder_init(&b, &(struct xnnd_build_options){ .max_bytes = 32 << 20 }, &err);
	while (n_tables < 1000 && xnnd_build_alloc(&b, 1 << 20, 1))
		n_tables++;
	ck_assert_int_eq(xnnd_builder_finish(&b, NULL), -ENOSPC);
	ck_assert_int_eq(n_tables, 256 + 32);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_test(tests, each_value_is_made_once_before_it_is_read);
	tcase_add_test(tests, a_graph_past_a_limit_is_not_supported);
	tcase_add_test(tests, very_many_blocks_that_all_live_together_lie_apart);
	tcase_add_test(tests, many_small_tables_count_against_the_memory_limit);
	tcase_add_test(tests, the_builder_says_what_it_refuses);
	tcase_add_test(tests, a_long_chain_of_constants_folds_into_one_step);
	tcase_add_test(tests, blocks_that_live_together_lie_apart);
}
