/* The passes that leave work out, against the graph as it was written. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/import/composite.h"
#include "lib/ops/conv.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pooling.h"
#include "lib/ops/resize.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define CHANNELS 32

static uint32_t random_floats(struct xnnd_builder *b, uint64_t seed, const struct xnnd_shape *shape)
{
	return xnnd_build_times(b, test_build_random(b, seed, XNND_F32, shape), 0.3);
}

static uint32_t pointwise(struct xnnd_builder *b, uint32_t x, int64_t n_outputs)
{
	struct xnnd_conv_options options = { xnnd_window_unit(), 1, .channels_first = true };
	uint32_t weights = random_floats(b, 1, &XNND_SHAPE(n_outputs, xnnd_build_shape(b, x)->dims[1], 1, 1));

	return xnnd_build_conv(b, x, weights, random_floats(b, 2, &XNND_SHAPE(n_outputs)), &options);
}

static uint32_t relu(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_unary_with(b, XNND_CLAMP, x, 0, INFINITY);
}

static uint32_t enlarged(struct xnnd_builder *b, uint32_t x, enum xnnd_resize_mode mode)
{
	struct xnnd_resize_options options = { mode, .sizes = { 1, xnnd_build_shape(b, x)->dims[1], 8, 12 } };

	return xnnd_build_resize(b, x, &options);
}

static uint32_t averaged(struct xnnd_builder *b, uint32_t x, int64_t padding)
{
	struct xnnd_pool_options options = { XNND_POOL_AVERAGE_PADDED, xnnd_window_unit(), .channels_first = true };

	for (int axis = 0; axis < 2; axis++) {
		options.window.size[axis] = options.window.stride[axis] = 2;
		options.window.before[axis] = padding;
	}
	return xnnd_build_pool(b, x, &options);
}

static uint32_t nearest_then_pointwise(struct xnnd_builder *b, uint32_t x)
{
	return relu(b, pointwise(b, enlarged(b, pointwise(b, x, CHANNELS), XNND_RESIZE_NEAREST), 7));
}

static uint32_t cubic_then_pointwise(struct xnnd_builder *b, uint32_t x)
{
	return relu(b, pointwise(b, enlarged(b, pointwise(b, x, CHANNELS), XNND_RESIZE_CUBIC), 7));
}

static uint32_t pyramid(struct xnnd_builder *b, uint32_t x)
{
	uint32_t parts[] = {
		xnnd_build_unary(b, XNND_TANH, enlarged(b, pointwise(b, x, 3), XNND_RESIZE_NEAREST)),
		enlarged(b, pointwise(b, x, CHANNELS), XNND_RESIZE_LINEAR),
		enlarged(b, pointwise(b, x, 5), XNND_RESIZE_NEAREST),
		enlarged(b, pointwise(b, averaged(b, x, 0), 40), XNND_RESIZE_NEAREST),
	};

	return relu(b, pointwise(b, xnnd_build_concat(b, parts, XNND_COUNT(parts), 1), 7));
}

static uint32_t pointwise_then_average(struct xnnd_builder *b, uint32_t x)
{
	return averaged(b, pointwise(b, x, 40), 0);
}

static uint32_t average_with_padding(struct xnnd_builder *b, uint32_t x)
{
	return averaged(b, pointwise(b, x, 40), 1);
}

static uint32_t average_of_relu(struct xnnd_builder *b, uint32_t x)
{
	return averaged(b, relu(b, pointwise(b, x, 40)), 0);
}

static uint32_t segmentation(struct xnnd_builder *b, uint32_t x)
{
	return enlarged(b, pointwise(b, x, 5), XNND_RESIZE_LINEAR);
}

static uint32_t linear(struct xnnd_builder *b, uint32_t x, int64_t n_outputs)
{
	return xnnd_build_matmul(b, x, random_floats(b, 3, &XNND_SHAPE(CHANNELS, n_outputs)));
}

/* One layer of a transformer on [2, 12, CHANNELS], with two heads. */
static uint32_t encoder(struct xnnd_builder *b, uint32_t x)
{
	x = linear(b, xnnd_build_reshape(b, x, &XNND_SHAPE(2, 12, CHANNELS)), CHANNELS);

	uint32_t all = xnnd_build_reshape(b, linear(b, x, 3 * CHANNELS), &XNND_SHAPE(2, 12, 3, 2, CHANNELS / 2));
	uint32_t heads[3];

	all = xnnd_build_transpose(b, all, (int[]){ 2, 0, 3, 1, 4 });
	for (int i = 0; i < 3; i++)
		heads[i] = xnnd_build_squeeze(b, xnnd_build_narrow(b, all, 0, i, 1), 0);

	uint32_t y = xnnd_build_matmul(b, heads[0], xnnd_build_swap_last_axes(b, heads[1]));

	y = xnnd_build_softmax(b, xnnd_build_plus(b, y, random_floats(b, 4, &XNND_SHAPE(2, 12, 12))), 3, false);
	y = xnnd_build_move_axis(b, xnnd_build_matmul(b, y, heads[2]), 1, 2);
	y = xnnd_build_plus(b, x, linear(b, xnnd_build_reshape(b, y, &XNND_SHAPE(2, 12, CHANNELS)), CHANNELS));
	return xnnd_build_layer_norm(b, y, &(struct xnnd_layer_norm_params){ .axis = 2, .epsilon = 1e-5f },
				     XNND_NO_VALUE, XNND_NO_VALUE);
}

static uint32_t one_token(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_narrow(b, encoder(b, x), 1, 5, 1);
}

static uint32_t two_tokens_apart(struct xnnd_builder *b, uint32_t x)
{
	uint32_t y = encoder(b, x);

	return xnnd_build_plus(b, xnnd_build_narrow(b, y, 1, 0, 1), xnnd_build_narrow(b, y, 1, 11, 1));
}

static uint32_t one_channel(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_narrow(b, encoder(b, x), 2, 5, 1);
}

/* No strides say where the elements are after the first reshape, but they do again in the end. */
static uint32_t patches(struct xnnd_builder *b, uint32_t x)
{
	x = xnnd_build_move_axis(b, xnnd_build_reshape(b, x, &XNND_SHAPE(2 * CHANNELS, 2, 3, 2)), 1, 2);
	x = xnnd_build_reshape(b, x, &XNND_SHAPE(CHANNELS, 6, 4));
	return xnnd_build_transpose(b, x, (int[]){ 2, 1, 0 });
}

static const struct saving {
	uint32_t (*build)(struct xnnd_builder *b, uint32_t x); /* from [1, CHANNELS, 4, 6] */
	const char *present, *absent;			       /* among the steps */
} savings[] = {
	{ nearest_then_pointwise, "[1, 4, 6, 7]", "[1, 8, 12, 32]" },
	{ cubic_then_pointwise, "[1, 4, 6, 7]", "[1, 8, 12, 32]" },
	{ pyramid, "[1, 2, 3, 7]", "[1, 8, 12, 80]" },
	{ pointwise_then_average, "pool float32[1, 2, 3, 32]", "[1, 4, 6, 40]" },
	{ average_with_padding, "[1, 4, 6, 40]", "[1, 2, 3, 32]" },
	{ average_of_relu, "[1, 4, 6, 40]", "[1, 2, 3, 32]" },
	{ segmentation, "resample float32[1, 5, 8, 12]", "[1, 8, 12, 5]" },
	{ encoder, "attention float32[2, 12, 2, 16]", "copy" },
	{ one_token, "attention float32[2, 2, 1, 16]", "layer_norm float32[2, 12, 32]" },
	{ two_tokens_apart, "layer_norm float32[2, 12, 32]", "layer_norm float32[2, 1, 32]" },
	{ one_channel, "layer_norm float32[2, 12, 32]", "layer_norm float32[2, 12, 1]" },
	{ patches, "copy float32[4, 6, 32]", "[64, 3, 2, 2]" },
};

static void build_saving(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = ((const struct saving *)context)->build(b, in[0]);
}

START_TEST(work_is_left_out_only_where_the_result_stays)
{
	const struct saving *saving = &savings[_i];
	struct test_graph graph = { .build = build_saving, .context = saving };
	struct test_outcome outcome;
	uint64_t seed = 1;

	graph.inputs[0] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1, CHANNELS, 4, 6));
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_msg(strstr(outcome.steps, saving->present) && !strstr(outcome.steps, saving->absent), "%s",
		      outcome.steps);
	test_outcome_fini(&outcome);
	test_assert_optimised_agrees(&graph, 1e-5);
	test_graph_free_inputs(&graph);
}
END_TEST

/* The same elements in up to five axes. */
static uint32_t random_reshape(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	struct xnnd_shape shape = { .rank = (int)test_between(seed, 2, 5) };
	int64_t left = (int64_t)xnnd_build_count(b, x);

	for (int axis = 0; axis < shape.rank; axis++) {
		shape.dims[axis] = axis + 1 < shape.rank ? test_between(seed, 1, 6) : left;
		while (left % shape.dims[axis])
			shape.dims[axis]--;
		left /= shape.dims[axis];
	}
	return xnnd_build_reshape(b, x, &shape);
}

static uint32_t random_move(struct xnnd_builder *b, uint64_t *seed, uint32_t x)
{
	struct xnnd_resize_options doubled = { XNND_RESIZE_NEAREST };
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);
	int axis = (int)test_between(seed, 0, shape->rank - 1);
	int64_t length = shape->dims[axis];

	switch (test_between(seed, 0, 6)) {
	case 0:
		return xnnd_build_narrow(b, x, axis, length / 2, length - length / 2);
	case 1:
		return xnnd_build_range_of(b, x, axis, -1, -length - 1, -test_between(seed, 1, 2));
	case 2:
		memcpy(doubled.sizes, shape->dims, sizeof(doubled.sizes));
		doubled.sizes[axis] *= 2;
		return xnnd_build_resize(b, x, &doubled);
	case 3:
	case 4:
		return xnnd_build_move_axis(b, x, axis, (int)test_between(seed, 0, shape->rank - 1));
	default:
		return random_reshape(b, seed, x);
	}
}

static void build_moves(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint64_t seed = *(const uint64_t *)context;
	uint32_t x = in[0];

	for (int i = 0; i < 7; i++)
		x = random_move(b, &seed, x);
	out[0] = xnnd_build_concat(b, (uint32_t[]){ x, xnnd_build_unary(b, XNND_NEG, x) }, 2,
				   (int)test_between(&seed, 0, xnnd_build_rank(b, x) - 1));
}

START_TEST(merged_moves_put_each_element_in_its_place)
{
	for (uint64_t seed = 0; seed < (getenv("XNND_LONG_TESTS") ? 10000u : 300u); seed++) {
		struct test_graph graph = { .build = build_moves, .context = &seed };

		graph.inputs[0] = test_random_tensor(&(uint64_t){ 1 }, XNND_F32, &XNND_SHAPE(4, 6, 24));
		test_assert_optimised_agrees(&graph, 0);
		test_graph_free_inputs(&graph);
	}
}
END_TEST

static void build_doubling(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	uint32_t indices = xnnd_build_ints(b, XNND_I64, &XNND_SHAPE(4), (int64_t[]){ 0, 0, 1, 1 });

	*out = XNND_BUILD(b, &xnnd_op_gather, &(struct xnnd_index_params){ .axis = 1 }, in[0], indices);
}

START_TEST(a_tensor_of_the_highest_rank_is_enlarged_too)
{
	struct test_graph graph = { .build = build_doubling };

	graph.inputs[0] = test_random_tensor(&(uint64_t){ 1 }, XNND_F32, &XNND_SHAPE(2, 2, 2, 2, 2, 2, 2, 2));
	test_assert_optimised_agrees(&graph, 0);
	test_graph_free_inputs(&graph);
}
END_TEST

static void build_transpose(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_swap_last_axes(b, in[0]);
}

START_TEST(a_transpose_is_right_on_either_side_of_each_vector_width)
{
	static const int64_t sizes[] = { 2, 3, 4, 7, 8, 9, 16, 21, 70 };
	static float turned[70 * 70];

	for (size_t k = 0; k < XNND_COUNT(sizes) * XNND_COUNT(sizes); k++) {
		int64_t rows = sizes[k / XNND_COUNT(sizes)];
		int64_t columns = sizes[k % XNND_COUNT(sizes)];
		struct test_graph graph = { .build = build_transpose };

		graph.inputs[0] = test_random_tensor(&(uint64_t){ k }, XNND_F32, &XNND_SHAPE(rows, columns));
		for (int64_t i = 0; i < rows * columns; i++)
			turned[i % columns * rows + i / columns] = ((const float *)graph.inputs[0].data)[i];
		TEST_FOR_EACH_ISA
			test_assert_gives(&graph, &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(columns, rows), turned },
					  0);
		test_graph_free_inputs(&graph);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, work_is_left_out_only_where_the_result_stays, 0, XNND_COUNT(savings));
	tcase_add_test(tests, merged_moves_put_each_element_in_its_place);
	tcase_add_test(tests, a_tensor_of_the_highest_rank_is_enlarged_too);
	tcase_add_test(tests, a_transpose_is_right_on_either_side_of_each_vector_width);
}
