/* The attention operator and the pass that finds it, against the nodes that they replace. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/import/composite.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

enum spelling {
	REPEATED = 1 << 0, /* keys are copied for each head; otherwise the product broadcasts them */
	CAPPED = 1 << 1,
	BIASED = 1 << 2,
	HIDDEN = 1 << 3, /* by a choice between the score and minus infinity */
	GUARDS_NAN = 1 << 4,
	GUARDS_MASKED = 1 << 5,
	/* These are not attention. */
	MILDLY_HIDDEN = 1 << 6,
	ALONG_QUERIES = 1 << 7,
	INTERLEAVED = 1 << 8, /* heads that share their keys are not neighbours */
};

struct layout {
	unsigned spelling;
	int64_t batch, groups, repeats, queries, keys, size, value_size;
	struct xnnd_shape bias;
};

static uint32_t for_each_head(struct xnnd_builder *b, const struct layout *l, uint32_t x)
{
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	shape.dims[2] = l->repeats;
	if (l->spelling & INTERLEAVED) {
		shape.dims[1] = l->repeats;
		shape.dims[2] = l->groups;
		x = xnnd_build_move_axis(b, x, 2, 1);
	} else if (!(l->spelling & REPEATED)) {
		return x;
	}
	x = xnnd_build_broadcast(b, x, &shape);
	return xnnd_build_reshape(b, x, &XNND_SHAPE(l->batch, l->groups, l->repeats, l->keys, shape.dims[4]));
}

static uint32_t guard(struct xnnd_builder *b, const struct layout *l, uint32_t scores, uint32_t weights)
{
	uint32_t zero = xnnd_build_scalar(b, XNND_F32, 0);

	if (l->spelling & GUARDS_NAN)
		return xnnd_build_select(b, xnnd_build_unary(b, XNND_IS_NAN, weights), zero, weights);
	if (!(l->spelling & GUARDS_MASKED))
		return weights;

	uint32_t is_seen = xnnd_build_unary(b, XNND_NOT, xnnd_build_binary_scalar(b, XNND_EQUAL, scores, -INFINITY));
	uint32_t sees_any = xnnd_build_reduce(b, XNND_REDUCE_MAX, is_seen, 1u << 3, true);

	return xnnd_build_select(b, xnnd_build_unary(b, XNND_NOT, sees_any), zero, weights);
}

static void build_attention(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layout *l = context;
	uint32_t keys = xnnd_build_times(b, xnnd_build_swap_last_axes(b, for_each_head(b, l, in[1])), 0.7);
	uint32_t x = xnnd_build_matmul(b, xnnd_build_times(b, in[0], 2), keys);
	struct xnnd_shape grouped = *xnnd_build_shape(b, x);

	x = xnnd_build_reshape(b, x, &XNND_SHAPE(l->batch, l->groups * l->repeats, l->queries, l->keys));
	if (l->spelling & CAPPED)
		x = xnnd_build_times(b, xnnd_build_unary(b, XNND_TANH, xnnd_build_binary_scalar(b, XNND_DIV, x, 3)), 3);
	if (l->spelling & BIASED)
		x = xnnd_build_binary_scalar(b, XNND_DIV, xnnd_build_plus(b, in[3], x), 0.8);
	if (l->spelling & (HIDDEN | MILDLY_HIDDEN))
		x = xnnd_build_select(b, xnnd_build_binary_scalar(b, XNND_GREATER, in[3], 0), x,
				      xnnd_build_scalar(b, XNND_F32, l->spelling & HIDDEN ? -INFINITY : -2));
	x = guard(b, l, x, xnnd_build_softmax(b, x, l->spelling & ALONG_QUERIES ? 2 : 3, false));
	*out = xnnd_build_matmul(b, xnnd_build_reshape(b, x, &grouped), for_each_head(b, l, in[2]));
}

static struct layout random_layout(uint64_t *seed, unsigned spelling)
{
	static const int64_t sizes[] = { 1, 5, 16, 48, 64, 144 };
	struct layout l = {
		.spelling = spelling,
		.batch = test_between(seed, 1, 2),
		.groups = test_between(seed, 1, 3),
		.repeats = test_between(seed, 1, 3),
		.queries = test_between(seed, 0, 1) ? test_between(seed, 1, 2) : test_between(seed, 3, 40),
		.keys = test_between(seed, 2, 270),
		.size = sizes[test_between(seed, 0, XNND_COUNT(sizes) - 1)],
		.value_size = sizes[test_between(seed, 0, XNND_COUNT(sizes) - 1)],
	};

	l.bias = XNND_SHAPE(l.batch, l.groups * l.repeats, l.queries, l.keys);
	for (int axis = 0; axis < 4; axis++)
		if (test_between(seed, 0, 2) == 0)
			l.bias.dims[axis] = 1; /* along the keys, that hides whole rows */
	return l;
}

static void check(uint64_t *seed, const struct layout *l, bool is_attention)
{
	struct xnnd_shape shapes[] = {
		XNND_SHAPE(l->batch, l->groups, l->repeats, l->queries, l->size),
		XNND_SHAPE(l->batch, l->groups, 1, l->keys, l->size),
		XNND_SHAPE(l->batch, l->groups, 1, l->keys, l->value_size),
		l->bias,
	};
	struct test_graph graph = { .build = build_attention,
				    .context = l,
				    .n_threads = (uint32_t)test_between(seed, 1, 2) };
	struct test_outcome outcome;

	for (size_t i = 0; i < XNND_COUNT(shapes); i++)
		graph.inputs[i] = test_random_tensor(seed, XNND_F32, &shapes[i]);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_msg(!strstr(outcome.steps, "attention") == !is_attention, "%s", outcome.steps);
	test_outcome_fini(&outcome);
	test_assert_optimised_agrees(&graph, 2e-5);
	test_graph_free_inputs(&graph);
}

START_TEST(each_spelling_becomes_one_step_with_the_same_result)
{
	uint64_t seed = (uint64_t)_i;
	struct layout layout = random_layout(&seed, (unsigned)_i % (GUARDS_NAN | GUARDS_MASKED));

	check(&seed, &layout, true);
}
END_TEST

START_TEST(what_only_looks_like_attention_keeps_its_meaning)
{
	static const unsigned spellings[] = { MILDLY_HIDDEN, ALONG_QUERIES, INTERLEAVED };
	uint64_t seed = (uint64_t)_i;
	struct layout layout = random_layout(&seed, spellings[_i % 3]);

	layout.groups = 2;
	layout.repeats = 3;
	layout.bias = XNND_SHAPE(layout.keys);
	check(&seed, &layout, layout.spelling == INTERLEAVED); /* with a group for each head */
}
END_TEST

/* A cache's unused places hold anything. One query and many take different kernels, as do one mask and several. */
START_TEST(a_hidden_key_may_be_anything)
{
	uint64_t seed = (uint64_t)_i;
	int64_t n_queries = _i % 3 ? 20 : 1;
	struct layout layout = { HIDDEN, 1, 1, 1, n_queries, 9, 4, 4, XNND_SHAPE(_i % 3 == 2 ? n_queries : 1, 9) };
	struct test_graph graph = { .build = build_attention, .context = &layout };

	graph.inputs[0] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 1, 1, n_queries, 4));
	graph.inputs[1] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 1, 1, 9, 4));
	graph.inputs[2] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 1, 1, 9, 4));
	graph.inputs[3] = test_random_tensor(&seed, XNND_F32, &layout.bias);

	float *keys = (float *)graph.inputs[1].data;
	float *mask = (float *)graph.inputs[3].data;

	keys[0] = _i < 3 ? NAN : INFINITY;
	for (size_t i = 0; i < xnnd_shape_count(&layout.bias); i++)
		mask[i] = i % 9 != 0;
	test_assert_optimised_agrees(&graph, 2e-5);
	for (size_t i = 0; i < 4; i++)
		free((void *)graph.inputs[i].data);
}
END_TEST

/* Vectors of keys whose bias is all zeros are passed over. */
START_TEST(one_hidden_key_is_found_at_any_place)
{
	uint64_t seed = 1;
	struct layout layout = { HIDDEN, 1, 1, 1, 20, 141, 4, 4, XNND_SHAPE(141) };
	struct test_graph graph = { .build = build_attention, .context = &layout };

	for (size_t i = 0; i < 3; i++)
		graph.inputs[i] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, 1, 1, i ? 141 : 20, 4));
	graph.inputs[3] = test_random_tensor(&seed, XNND_F32, &layout.bias);
	for (size_t hidden = 0; hidden < 141; hidden += 7) {
		for (size_t key = 0; key < 141; key++)
			((float *)graph.inputs[3].data)[key] = key != hidden;
		test_assert_optimised_agrees(&graph, 2e-5);
	}
	test_graph_free_inputs(&graph);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, each_spelling_becomes_one_step_with_the_same_result, 0, 96);
	tcase_add_loop_test(tests, what_only_looks_like_attention_keeps_its_meaning, 0, 6);
	tcase_add_loop_test(tests, a_hidden_key_may_be_anything, 0, 6);
	tcase_add_test(tests, one_hidden_key_is_found_at_any_place);
}
