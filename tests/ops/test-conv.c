/* Convolutions, products and recurrent layers: every tuned form against the plain definition, on each instruction set.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/kernels/cpu.h"
#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/quantize.h"
#include "lib/ops/recurrent.h"
#include "lib/tuned/packed.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define TOLERANCE 2e-5
#define MAX_BATCH 9

enum follower {
	ALONE,
	RELU,
	RESIDUAL,
	HARD_SWISH,
	PRELU,
	BATCH_NORM,
	SILU,
	GELU,
	GELU_TANH,
	N_FOLLOWERS
};

struct conv_case {
	struct xnnd_conv_options options;
	struct xnnd_shape x, weights;
	int64_t n_outputs;
	bool has_bias, has_live_weights;
	enum follower follower;
};

/* Scaled so that sums of @depth products stay near 1. */
static uint32_t build_weights(struct xnnd_builder *b, uint32_t raw, size_t depth)
{
	return xnnd_build_binary_scalar(b, XNND_MUL, raw, 1 / sqrt((double)depth));
}

static uint32_t follow(struct xnnd_builder *b, uint32_t y, enum follower follower, int channel_axis)
{
	struct xnnd_shape per_channel = *xnnd_build_shape(b, y);

	for (int i = 0; i < per_channel.rank; i++)
		per_channel.dims[i] = i == channel_axis ? per_channel.dims[i] : 1;
	switch (follower) {
	case RESIDUAL:
		y = xnnd_build_binary(b, XNND_ADD, y, test_build_random(b, 5, XNND_F32, xnnd_build_shape(b, y)));
		return xnnd_build_unary_with(b, XNND_CLAMP, y, -0.5f, 0.75f);
	case BATCH_NORM:
		y = xnnd_build_binary(b, XNND_MUL, y, test_build_random(b, 6, XNND_F32, &per_channel));
		return xnnd_build_binary(b, XNND_SUB, y, test_build_random(b, 7, XNND_F32, &per_channel));
	case PRELU:
		return xnnd_build_binary(b, XNND_PRELU, y, test_build_random(b, 8, XNND_F32, &per_channel));
	case SILU:
		return xnnd_build_binary(b, XNND_MUL, xnnd_build_unary(b, XNND_SIGMOID, y), y);
	case GELU:
	case GELU_TANH:
		return xnnd_build_unary(b, follower == GELU ? XNND_GELU : XNND_GELU_TANH, y);
	case ALONE:
		return y;
	default:
		return xnnd_build_unary_with(b, follower == RELU ? XNND_CLAMP : XNND_HARD_SWISH, y, 0, INFINITY);
	}
}

static void build_conv(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct conv_case *c = context;
	uint32_t weights = c->has_live_weights ? in[1] : test_build_random(b, 1, XNND_F32, &c->weights);
	uint32_t bias = c->has_bias ? test_build_random(b, 2, XNND_F32, &XNND_SHAPE(c->n_outputs)) : XNND_NO_VALUE;

	weights = build_weights(b, weights, xnnd_shape_count(&c->weights) / (size_t)c->n_outputs);
	out[0] = follow(b, xnnd_build_conv(b, in[0], weights, bias, &c->options), c->follower,
			c->options.channels_first ? 1 : c->x.rank - 1);
}

/* Sets the channel counts, once the spatial axes are in place from position 1 on. */
static void set_channels(struct conv_case *c, int64_t batch, int64_t n_in, int64_t n_out)
{
	int rank = c->x.rank;

	c->n_outputs = n_out * c->options.groups;
	c->x.dims[0] = batch;
	c->weights.dims[0] = c->n_outputs;
	if (c->options.channels_first) {
		memmove(&c->x.dims[2], &c->x.dims[1], 3 * sizeof(int64_t));
		memmove(&c->weights.dims[2], &c->weights.dims[1], 3 * sizeof(int64_t));
	}
	c->x.dims[c->options.channels_first ? 1 : rank - 1] = n_in * c->options.groups;
	c->weights.dims[c->options.channels_first ? 1 : rank - 1] = n_in;
	if (c->options.channels_first && c->options.transposed) {
		c->weights.dims[0] = n_in * c->options.groups;
		c->weights.dims[1] = n_out;
	}
}

static struct conv_case random_conv(uint64_t *seed)
{
	int rank = test_between(seed, 0, 9) ? test_between(seed, 3, 4) : 5, kind = test_between(seed, 0, 4);
	struct conv_case c = { .x.rank = rank, .weights.rank = rank, .options.window = xnnd_window_unit() };
	struct xnnd_window *w = &c.options.window;

	c.options.groups = kind == 0 ? test_between(seed, 2, 37) : kind == 1 ? test_between(seed, 2, 3) : 1;
	c.options.channels_first = test_between(seed, 0, 1);
	c.options.transposed = !test_between(seed, 0, 3);
	c.has_bias = test_between(seed, 0, 3);
	c.has_live_weights = !test_between(seed, 0, 7);
	c.follower = (enum follower)test_between(seed, 0, N_FOLLOWERS - 1);
	for (int axis = 0; axis < rank - 2; axis++) {
		c.weights.dims[axis + 1] = w->size[axis] = test_between(seed, 1, rank == 3 ? 9 : rank == 4 ? 5 : 3);
		w->stride[axis] = test_between(seed, 0, 1) ? 1 : test_between(seed, 1, 3);
		w->dilation[axis] = test_between(seed, 0, 2) ? 1 : test_between(seed, 1, 3);

		int reach = (int)xnnd_window_extent(w, axis) - 1, room = c.options.transposed ? reach / 2 : reach + 1;

		w->before[axis] = test_between(seed, 0, room);
		w->after[axis] = test_between(seed, 0, room);
		c.options.output_padding[axis] = test_between(seed, 0, (int)w->stride[axis] - 1);
		c.x.dims[axis + 1] = XNND_MAX(reach + 1 - w->before[axis] - w->after[axis], 1) +
				     test_between(seed, 0, axis == rank - 3 && rank < 5 ? 24 : 3);
	}

	int n_in = kind == 0 ? 1 : test_between(seed, 1, 20);

	set_channels(&c, rank == 5 ? 1 : test_between(seed, 1, 2), n_in,
		     kind == 0 ? 1 + !test_between(seed, 0, 5)
			       : test_between(seed, 1,
					      kind == 2	  ? 4
					      : kind == 3 ? 20
							  : 70));
	return c;
}

/* Checks that the forms agree, and if @step is given, that the plan has such a step. */
static void check(struct test_graph *graph, const struct xnnd_shape *shapes, size_t n_inputs, uint64_t seed,
		  const char *step)
{
	struct test_outcome outcome;

	for (size_t i = 0; i < n_inputs; i++)
		graph->inputs[i] = test_random_tensor(&seed, XNND_F32, &shapes[i]);
	test_assert_optimised_agrees(graph, TOLERANCE);
	if (step) {
		assert_ok(test_graph_run(graph, &outcome), &outcome.err);
		ck_assert_msg(strstr(outcome.steps, step), "no %s in\n%s", step, outcome.steps);
		test_outcome_fini(&outcome);
	}
	test_graph_free_inputs(graph);
}

static void check_conv(const struct conv_case *c, uint32_t n_threads, const char *step)
{
	struct test_graph graph = { .build = build_conv, .context = c, .n_threads = n_threads };

	check(&graph, (struct xnnd_shape[]){ c->x, c->weights }, 2, 3, step);
}

START_TEST(random_convolutions_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < 50; n++) {
		struct conv_case c = random_conv(&seed);

		check_conv(&c, 1, NULL);
	}
}
END_TEST

/* Strides, dilations and padding that dwarf the input, so that many windows meet nothing but padding. */
static void stretch(struct conv_case *c, int axis, uint64_t *seed)
{
	static const int64_t scales[] = { 1, 2, 7, 40, 1000, 1 << 27 };
	struct xnnd_window *w = &c->options.window;
	int64_t scale =
		scales[test_between(seed, 0, c->options.transposed || c->x.rank == 5 ? 2 : XNND_COUNT(scales) - 1)];
	int64_t *length = &c->x.dims[axis + 1 + c->options.channels_first];

	*length = test_between(seed, 1, 6);
	w->stride[axis] = test_between(seed, 1, 2) * scale + test_between(seed, 0, 1);
	w->dilation[axis] = test_between(seed, 0, 1) ? scale : 1;
	w->before[axis] = test_between(seed, 0, 3) * scale;
	w->after[axis] = test_between(seed, 0, 3) * scale;
	if (c->options.transposed) {
		int room = (int)((*length - 1) * w->stride[axis] + xnnd_window_extent(w, axis) - 1);

		w->before[axis] = test_between(seed, c->x.rank == 5 ? 0 : -3, room);
		w->after[axis] = test_between(seed, c->x.rank == 5 ? 0 : -3, room - (int)w->before[axis]);
		c->options.output_padding[axis] = test_between(seed, 0, (int)w->stride[axis] - 1);
	} else {
		w->after[axis] = XNND_MAX(w->after[axis], xnnd_window_extent(w, axis) - *length - w->before[axis]);
	}
}

START_TEST(sparse_windows_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i + 1000;

	for (int n = 0; n < 10; n++) {
		struct conv_case c = random_conv(&seed);

		for (int axis = 0; axis < c.x.rank - 2; axis++)
			if (axis == n % (c.x.rank - 2) || !test_between(&seed, 0, 2))
				stretch(&c, axis, &seed);
		check_conv(&c, 1 + n % 2, NULL);
	}
}
END_TEST

START_TEST(each_kernel_is_chosen_and_right)
{
	static const struct {
		int64_t height, width, n_in, n_out, groups, size[2], dilation, stride;
		const char *step;
	} cases[] = {
		{ 13, 17, 67, 70, 1, { 3, 3 }, 1, 1, "winograd" },
		{ 1, 250, 64, 64, 1, { 1, 4 }, 1, 1, "winograd" },
		{ 9, 23, 40, 64, 1, { 5, 5 }, 1, 1, "winograd" },
		{ 1, 300, 48, 64, 1, { 1, 15 }, 3, 1, "winograd" },
		{ 250, 1, 64, 64, 1, { 5, 1 }, 1, 1, "winograd" },
		{ 5, 99, 3, 2, 1, { 3, 21 }, 1, 2, "gemm" },
		{ 30, 30, 1, 1, 40, { 5, 5 }, 1, 2, "depthwise" },
		{ 11, 12, 1, 3, 10, { 3, 3 }, 1, 1, "depthwise" },
		{ 3, 5, 700, 200, 1, { 1, 1 }, 1, 1, "gemm" },
		{ 20, 20, 40, 64, 1, { 1, 1 }, 1, 1, "xnnpack conv" },
	};
	struct conv_case c = { .options = { .window = xnnd_window_unit(), .groups = cases[_i].groups },
			       .x = XNND_SHAPE(0, cases[_i].height, cases[_i].width, 0),
			       .weights = XNND_SHAPE(0, cases[_i].size[0], cases[_i].size[1], 0),
			       .has_bias = true,
			       .follower = strstr(cases[_i].step, "xnnpack") ? RELU : RESIDUAL };

	c.options.window.dilation[1] = cases[_i].dilation;
	for (int axis = 0; axis < 2; axis++) {
		c.options.window.stride[axis] = cases[_i].stride;
		c.options.window.before[axis] = c.options.window.after[axis] = cases[_i].size[axis] / 2;
	}
	xnnd_cpu_assume_spare_adders(false);
	xnnd_gemm_prefer_xnnpack(strstr(cases[_i].step, "xnnpack"));
	set_channels(&c, 1, cases[_i].n_in, cases[_i].n_out);
	check_conv(&c, 2, cases[_i].step);
}
END_TEST

/* Wide enough to be paired, or with narrow groups. Some are deep enough for several slices, and for rounds. */
START_TEST(paired_and_grouped_convolutions_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i + 2000;

	xnnd_cpu_assume_spare_adders(true);
	for (int n = 0; n < 12; n++) {
		struct conv_case c = random_conv(&seed);
		int64_t group = 2 << n % 3, n_taps = (int64_t)xnnd_shape_count(&c.weights);

		if (c.options.transposed || c.options.channels_first || c.x.rank == 5) {
			n--;
			continue;
		}
		n_taps /= c.weights.dims[0] * c.weights.dims[c.x.rank - 1];
		c.options.groups = n % 4 ? 1 : test_between(&seed, 2, 9);
		if (n % 4)
			set_channels(&c, 2, test_between(&seed, 100, 1200) / n_taps, test_between(&seed, 96, 300));
		else
			set_channels(&c, 2, group, group);
		check_conv(&c, 1 + n % 2, NULL);
	}
}
END_TEST

/* Each sliding kernel and the general one, on rows that end in every part of a tile. */
START_TEST(depthwise_windows_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < 12; n++) {
		struct conv_case c = { .options = { .window = xnnd_window_unit(),
						    .groups = test_between(&seed, 2, 40) },
				       .x = XNND_SHAPE(0, test_between(&seed, 7, 10), test_between(&seed, 7, 45), 0),
				       .weights = XNND_SHAPE(0, test_between(&seed, 1, 7), 3 + _i / 2 * 2, 0),
				       .has_bias = n % 2,
				       .follower = (enum follower)(n % N_FOLLOWERS) };
		struct xnnd_window *w = &c.options.window;

		w->stride[0] = test_between(&seed, 1, 3);
		w->stride[1] = 1 + _i % 2;
		for (int axis = 0; axis < 2; axis++) {
			w->before[axis] = test_between(&seed, 0, 4);
			w->after[axis] = test_between(&seed, 0, 4);
		}
		set_channels(&c, 1, 1, 1);
		check_conv(&c, 1 + n / 6, "depthwise");
	}
}
END_TEST

/* Square kernels at stride 1: the walk along two rows, and the phases of a dilation, with each kind of edge. */
START_TEST(square_depthwise_windows_agree_with_their_definition)
{
	uint64_t seed = (uint64_t)_i;
	int size = _i < 4 ? 3 : 5;

	for (int n = 0; n < 3 * N_FOLLOWERS; n++) {
		struct conv_case c = { .options = { .window = xnnd_window_unit(),
						    .groups = test_between(&seed, 3, 35) },
				       .x = XNND_SHAPE(0, test_between(&seed, 5, 9), test_between(&seed, 13, 70), 0),
				       .weights = XNND_SHAPE(0, size, size, 0),
				       .has_bias = test_between(&seed, 0, 1),
				       .follower = (enum follower)(n % N_FOLLOWERS) };
		struct xnnd_window *w = &c.options.window;

		w->dilation[1] = _i < 2 ? 1 : test_between(&seed, 2, 3);
		for (int axis = 0; axis < 2; axis++) {
			w->before[axis] = test_between(&seed, 0, (int)w->dilation[axis] + _i % 2);
			w->after[axis] = test_between(&seed, 0, (int)w->dilation[axis] + _i % 2);
		}
		set_channels(&c, test_between(&seed, 1, 2), 1, 1);
		check_conv(&c, 1 + (uint32_t)n % 2, "depthwise");
	}
}
END_TEST

/* Of one spatial axis or two, with planes of one band or several, and channels that end within a block. */
static struct conv_case random_planes(uint64_t *seed, int n)
{
	struct conv_case c = { .options = { .window = xnnd_window_unit(), .channels_first = true },
			       .x = XNND_SHAPE(0, test_between(seed, 24, 60), test_between(seed, 44, 60), 0),
			       .weights = XNND_SHAPE(0, 1, 1, 0),
			       .has_bias = n % 4,
			       .has_live_weights = n % 5 == 4,
			       .follower = n % 2 ? RELU : ALONE };

	if (n % 3 == 2) {
		c.x = XNND_SHAPE(0, test_between(seed, 1030, 1500), 0);
		c.weights.rank = 3;
	}
	return c;
}

START_TEST(depthwise_convolutions_keep_their_channels_first)
{
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < 6; n++) {
		struct conv_case c = random_planes(&seed, n);
		struct xnnd_window *w = &c.options.window;

		c.options.groups = test_between(&seed, 16, 35);
		for (int axis = 0; axis < c.x.rank - 2; axis++) {
			c.weights.dims[axis + 1] = _i ? test_between(&seed, 1, 7) : 3;
			w->stride[axis] = _i ? test_between(&seed, 1, 3) : 1;
			w->dilation[axis] = _i < 2 ? 1 : test_between(&seed, 1, 2);
			/* In the last round, some bands are all padding. */
			w->before[axis] = test_between(&seed, 0, _i < 3 ? 1 + _i : 90);
			w->after[axis] = test_between(&seed, 0, _i < 3 ? 1 + _i : 90);
		}
		set_channels(&c, test_between(&seed, 1, 2), 1, 1);
		check_conv(&c, 1 + (uint32_t)n / 3, "depthwise_planes");
	}
}
END_TEST

START_TEST(pointwise_convolutions_keep_their_channels_first)
{
	uint64_t seed = 7;

	for (int n = 0; n < 14; n++) {
		struct conv_case c = random_planes(&seed, n);

		c.options.groups = test_between(&seed, 1, 3);
		set_channels(&c, test_between(&seed, 1, 2), test_between(&seed, 16, n == 13 ? 200 : 24), 1 + n);
		check_conv(&c, 1 + (uint32_t)n / 7, "dense_planes");
	}
}
END_TEST

START_TEST(shallow_convolutions_keep_their_channels_first)
{
	uint64_t seed = 8;

	for (int n = 0; n < 24; n++) {
		struct conv_case c = random_planes(&seed, n);
		struct xnnd_window *w = &c.options.window;

		c.options.groups = test_between(&seed, 1, 2);
		for (int axis = 0; axis < c.x.rank - 2; axis++) {
			c.weights.dims[axis + 1] = test_between(&seed, 1, 3);
			w->stride[axis] = test_between(&seed, 1, 2 + (axis == c.x.rank - 3));
			w->dilation[axis] = test_between(&seed, 1, 2);
			w->before[axis] = test_between(&seed, 0, 5);
			w->after[axis] = test_between(&seed, 0, 5);
		}
		set_channels(&c, 2, test_between(&seed, 1, 3), test_between(&seed, 64, 70));
		check_conv(&c, 1 + (uint32_t)n / 12, "dense_planes");
	}
}
END_TEST

struct product_case {
	bool transposes[2], is_constant;
	struct xnnd_shape shapes[2];
	enum follower follower;
};

static void build_product(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct product_case *c = context;
	uint32_t operands[2] = { in[0], c->is_constant ? test_build_random(b, 1, XNND_F32, &c->shapes[1]) : in[1] };

	for (int i = 0; i < 2; i++)
		if (c->transposes[i])
			operands[i] = xnnd_build_move_axis(b, operands[i], 0,
							   c->shapes[i].rank - 1 - (c->shapes[i].rank > 2 && !i));
	out[0] = xnnd_build_matmul(b, operands[0], operands[1]);
	out[0] = follow(b, out[0], c->follower, xnnd_build_rank(b, out[0]) - 1);
}

START_TEST(random_products_agree_with_their_definition)
{
	for (uint64_t seed = 0, n = 0; n < 150; n++) {
		int64_t sizes[3] = { test_between(&seed, 1, 20), test_between(&seed, 1, 40),
				     test_between(&seed, 1, 70) };
		struct product_case c = { .is_constant = test_between(&seed, 0, 1),
					  .follower = (enum follower)(n % N_FOLLOWERS) };
		struct test_graph graph = { .build = build_product, .context = &c };

		for (int i = 0; i < 2; i++) {
			struct xnnd_shape *shape = &c.shapes[i];
			int rank = shape->rank = test_between(&seed, 2, 4);

			for (int axis = 0; axis < rank; axis++)
				shape->dims[axis] = axis >= rank - 2		? sizes[i + axis - rank + 2]
						    : test_between(&seed, 0, 2) ? rank - axis - 1
										: 1;
			if ((c.transposes[i] = test_between(&seed, 0, 1))) { /* stored so that the move undoes this */
				int from = rank - 1 - (rank > 2 && !i);
				int64_t moved = shape->dims[from];

				memmove(&shape->dims[1], &shape->dims[0], (size_t)from * sizeof(int64_t));
				shape->dims[0] = moved;
			}
		}
		check(&graph, c.shapes, 2, n, NULL);
	}
}
END_TEST

START_TEST(matrices_that_a_batch_shares_are_packed_once)
{
	struct product_case c = { .shapes = { XNND_SHAPE(5, 3, 7, 2, 8), XNND_SHAPE(3, 1, 8, 32) } };
	struct test_graph graph = { .build = build_product, .context = &c };

	check(&graph, c.shapes, 2, 1, "pack float32[3, 32, 8]");
}
END_TEST

START_TEST(a_product_with_more_axes_than_xnnpack_takes_is_tuned)
{
	struct product_case c = { .is_constant = true,
				  .shapes = { XNND_SHAPE(2, 2, 2, 2, 2, 2, 2, 48), XNND_SHAPE(48, 64) } };
	struct test_graph graph = { .build = build_product, .context = &c };

	check(&graph, c.shapes, 1, 1, "gemm");
}
END_TEST

START_TEST(one_or_two_rows_read_live_weights_where_they_are)
{
	struct product_case c = {
		{ false, _i % 2 }, false, { XNND_SHAPE(1 + _i / 2, 75), XNND_SHAPE(75, 75) }, RESIDUAL
	};
	struct test_graph graph = { .build = build_product, .context = &c };
	struct test_outcome outcome;
	uint64_t seed = 0;

	for (int i = 0; i < 2; i++)
		graph.inputs[i] = test_random_tensor(&seed, XNND_F32, &c.shapes[i]);
	test_assert_optimised_agrees(&graph, TOLERANCE);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_msg(!strstr(outcome.steps, "pack") && !strstr(outcome.steps, "copy"), "%s", outcome.steps);
	test_outcome_fini(&outcome);
	test_graph_free_inputs(&graph);
}
END_TEST

static void build_integer_product(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint32_t zero = xnnd_build_scalar(b, XNND_I8, *(const int *)context);

	*out = xnnd_build_integer_matmul(b, in[0], in[1], XNND_NO_VALUE, zero);
}

/* The sums pass 2^24 by far, and are odd. */
START_TEST(a_product_of_two_inputs_of_bytes_is_exact)
{
	static uint8_t x[2 * 3 * 1001], y[1001 * 5];
	int zero = _i ? INT8_MIN : 0;
	struct test_graph graph = { build_integer_product, &zero,
				    .inputs = { { XNND_U8, XNND_SHAPE(2, 3, 1001), memset(x, UINT8_MAX, sizeof(x)) },
						{ XNND_I8, XNND_SHAPE(1001, 5), memset(y, INT8_MAX, sizeof(y)) } } };
	struct test_outcome outcome;

	for (size_t i = 1001; i < sizeof(x); i++)
		x[i] = (uint8_t)(i * i);
	test_assert_optimised_agrees(&graph, 0);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_int_eq(*(const int32_t *)outcome.outputs[0].data, 1001 * UINT8_MAX * (INT8_MAX - zero));
	ck_assert_msg(strstr(outcome.steps, "gemm"), "%s", outcome.steps);
	test_outcome_fini(&outcome);
}
END_TEST

static void build_recurrent(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_recurrent_params *p = context;
	const int64_t *x = xnnd_build_shape(b, in[0])->dims;
	int64_t units = xnnd_build_shape(b, in[1])->dims[1], width = units * xnnd_cell_gates(p->cell);
	struct xnnd_recurrent_inputs inputs = {
		.x = in[0],
		.weights = test_build_random(b, 1, XNND_F32, &XNND_SHAPE(width, 5)),
		.recurrence =
			build_weights(b, test_build_random(b, 2, XNND_F32, &XNND_SHAPE(width, units)), (size_t)units),
		.bias = test_build_random(b, 3, XNND_F32, &XNND_SHAPE(width)),
		.recurrence_bias = units % 2 ? test_build_random(b, 4, XNND_F32, &XNND_SHAPE(width)) : XNND_NO_VALUE,
		.initial_h = units % 3 ? in[1] : XNND_NO_VALUE,
		.initial_c = in[2],
		.lengths = units % 4 ? XNND_NO_VALUE : xnnd_build_full(b, XNND_I32, &XNND_SHAPE(x[1]), (double)x[0]),
	};
	int32_t lengths[MAX_BATCH];

	for (int64_t row = 0; row < x[1]; row++)
		lengths[row] = (int32_t)((units + row / 2) % (x[0] + 1));
	if (units % 4 == 1)
		inputs.lengths = xnnd_build_constant(b, XNND_I32, &XNND_SHAPE(x[1]), lengths);
	if (p->cell == XNND_CELL_LSTM && units % 5 < 2)
		inputs.peepholes = test_build_random(b, 5, XNND_F32, &XNND_SHAPE(3 * units));
	xnnd_build_recurrent(b, p, &inputs, out);
}

START_TEST(recurrent_cells_agree_with_their_definition)
{
	for (uint64_t seed = 0, n = 0; n < 144; n++) {
		struct xnnd_recurrent_params p = xnnd_recurrent_defaults((enum xnnd_cell)(n % 3));
		struct test_graph graph = { .build = build_recurrent, .context = &p, .n_outputs = 3 };
		int64_t batch = test_between(&seed, 1, MAX_BATCH), units = test_between(&seed, 1, 37);

		p.reverse = n / 3 % 2;
		p.linear_before_reset = n / 6 % 2;
		p.cell_clip = n / 12 % 2 ? 0.6f : 0;
		p.clip = n / 24 % 2 ? 0.8f : 0;
		check(&graph,
		      (struct xnnd_shape[]){ XNND_SHAPE(1 + n % 5, batch, 5), XNND_SHAPE(batch, units),
					     XNND_SHAPE(batch, units) },
		      3, n, "cells");
	}
}
END_TEST

static void build_by_hand(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	struct xnnd_conv_options options = { .window = xnnd_window_unit(), .groups = 1, .channels_first = true };
	uint32_t taps = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(1, 1, 2), (float[]){ 1, 10 });

	options.transposed = context;
	options.window.stride[0] = 2;
	options.window.before[0] = 1;
	out[0] = xnnd_build_conv(b, in[0], taps, XNND_NO_VALUE, &options);
}

START_TEST(the_definition_matches_sums_done_by_hand)
{
	const struct xnnd_tensor wanted[] = { { XNND_F32, XNND_SHAPE(1, 1, 2), (float[]){ 10, 32 } },
					      { XNND_F32, XNND_SHAPE(1, 1, 5), (float[]){ 10, 2, 20, 3, 30 } } };
	struct test_graph graph = { build_by_hand,
				    _i ? "transposed" : NULL,
				    { { XNND_F32, XNND_SHAPE(1, 1, 3), (float[]){ 1, 2, 3 } } },
				    .unoptimised = true };

	test_assert_gives(&graph, &wanted[_i], 0);
}
END_TEST

START_TEST(shapes_that_would_crash_xnnpack_are_refused)
{
	static const struct {
		int64_t width, n_in, n_biases, stride;
		const char *why;
	} cases[] = { { 2, 4, 8, 1, "shorter than the kernel" },
		      { 9, 5, 8, 1, "5 channels" },
		      { 9, 4, 7, 1, "bias" },
		      { 9, 4, 8, 0, "out of range" } };
	struct conv_case c = { { xnnd_window_unit(), .groups = 1 },
			       XNND_SHAPE(1, 9, cases[_i].width, cases[_i].n_in),
			       XNND_SHAPE(8, 3, 3, 4),
			       cases[_i].n_biases,
			       .has_bias = true };
	struct test_graph graph = { build_conv, &c, .inputs = { { XNND_F32, c.x, NULL } } };
	struct test_outcome outcome;

	c.options.window.stride[0] = cases[_i].stride;
	ck_assert_int_eq(test_graph_run(&graph, &outcome), -EINVAL);
	ck_assert_msg(strstr(outcome.err.message, cases[_i].why), "%s", outcome.err.message);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, random_convolutions_agree_with_their_definition, 0,
			    getenv("XNND_LONG_TESTS") ? 200 : 8);
	tcase_add_loop_test(tests, sparse_windows_agree_with_their_definition, 0, getenv("XNND_LONG_TESTS") ? 300 : 6);
	tcase_add_loop_test(tests, paired_and_grouped_convolutions_agree_with_their_definition, 0, 4);
	tcase_add_loop_test(tests, each_kernel_is_chosen_and_right, 0, 10);
	tcase_add_loop_test(tests, depthwise_windows_agree_with_their_definition, 0, 8);
	tcase_add_loop_test(tests, square_depthwise_windows_agree_with_their_definition, 0, 6);
	tcase_add_loop_test(tests, depthwise_convolutions_keep_their_channels_first, 0, 4);
	tcase_add_test(tests, pointwise_convolutions_keep_their_channels_first);
	tcase_add_test(tests, shallow_convolutions_keep_their_channels_first);
	tcase_add_test(tests, random_products_agree_with_their_definition);
	tcase_add_test(tests, matrices_that_a_batch_shares_are_packed_once);
	tcase_add_test(tests, a_product_with_more_axes_than_xnnpack_takes_is_tuned);
	tcase_add_loop_test(tests, one_or_two_rows_read_live_weights_where_they_are, 0, 4);
	tcase_add_loop_test(tests, a_product_of_two_inputs_of_bytes_is_exact, 0, 2);
	tcase_add_test(tests, recurrent_cells_agree_with_their_definition);
	tcase_add_loop_test(tests, the_definition_matches_sums_done_by_hand, 0, 2);
	tcase_add_loop_test(tests, shapes_that_would_crash_xnnpack_are_refused, 0, 4);
}
