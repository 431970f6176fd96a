/* Streams: block by block, a plan with a window gives what the whole window gives, from the first block on. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/ops/conv.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/pooling.h"
#include "lib/ops/quantize.h"
#include "lib/ops/reduce.h"
#include "lib/runtime/instance.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define BLOCK 12
#define HISTORY 100
#define N_BLOCKS 24
#define WIDTH 5

/* Networks from a signal [1, 1, time] and a knob [1, 1, 1]. */
typedef uint32_t network_fn(struct xnnd_builder *b, uint32_t x, uint32_t knob);

static int64_t length_of(const struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_shape(b, x)->dims[2];
}

static uint32_t convolve(struct xnnd_builder *b, uint32_t x, int64_t n_out, int64_t size, int64_t dilation,
			 int64_t stride, int64_t before, int64_t after)
{
	struct xnnd_conv_options options = { { { 0 }, { stride }, { dilation }, { before }, { after } },
					     1,
					     .channels_first = true };
	struct xnnd_shape shape = XNND_SHAPE(n_out, xnnd_build_shape(b, x)->dims[1], size);

	return xnnd_build_conv(b, x, test_build_random(b, (uint64_t)(size + dilation), XNND_F32, &shape),
			       test_build_random(b, (uint64_t)dilation, XNND_F32, &XNND_SHAPE(n_out)), &options);
}

static uint32_t layer(struct xnnd_builder *b, uint32_t x, int64_t dilation, int64_t stride, int64_t before,
		      int64_t after)
{
	return xnnd_build_unary(b, XNND_TANH, convolve(b, x, WIDTH, 3, dilation, stride, before, after));
}

static uint32_t residual(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	for (int64_t dilation = 1; dilation <= 27; dilation *= 3) {
		uint32_t y = layer(b, x, dilation, 1, 0, 0);

		/* The first skip is centred and the others are causal, so the branches lag differently. */
		x = xnnd_build_binary(b, XNND_ADD, y,
				      xnnd_build_narrow(b, x, 2, dilation == 1 ? 1 : 2 * dilation, length_of(b, y)));
	}
	return x;
}

static uint32_t gated_and_padded(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	for (int64_t dilation = 1; dilation <= 16; dilation *= 4) {
		struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT, .before[2] = dilation };
		uint32_t both =
			convolve(b, xnnd_build_pad(b, x, &pad, XNND_NO_VALUE), 2 * WIDTH, 3, dilation, 1, dilation, 0);

		x = xnnd_build_binary(b, XNND_MUL,
				      xnnd_build_unary(b, XNND_TANH, xnnd_build_narrow(b, both, 1, 0, WIDTH)),
				      xnnd_build_unary(b, XNND_SIGMOID, xnnd_build_narrow(b, both, 1, WIDTH, WIDTH)));
	}
	return convolve(b, x, 1, 1, 1, 1, 0, 0);
}

static uint32_t strided(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	return layer(b, layer(b, layer(b, x, 1, 2, 0, 0), 2, 3, 0, 0), 3, 1, 0, 0);
}

static uint32_t classifier(struct xnnd_builder *b, uint32_t x, uint32_t knob)
{
	return xnnd_build_reduce(b, XNND_REDUCE_MEAN, layer(b, strided(b, x, knob), 1, 1, 1, 1), 4, false);
}

static uint32_t conditioned(struct xnnd_builder *b, uint32_t x, uint32_t knob)
{
	uint32_t parts[] = { x, xnnd_build_broadcast(b, knob, xnnd_build_shape(b, x)) };

	x = layer(b, xnnd_build_concat(b, parts, 2, 1), 5, 1, 0, 0);
	return layer(b, xnnd_build_binary(b, XNND_MUL, x, convolve(b, knob, WIDTH, 1, 1, 1, 0, 0)), 30, 1, 0, 0);
}

static uint32_t looking_ahead(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	return layer(b, layer(b, x, 1, 1, 1, 1), 2, 1, 2, 2);
}

static uint32_t too_deep(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	return layer(b, x, 60, 1, 120, 0);
}

static uint32_t odd_stride(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	return layer(b, x, 1, 5, 0, 0);
}

static uint32_t normalised(struct xnnd_builder *b, uint32_t x, uint32_t knob)
{
	return residual(b, xnnd_build_binary(b, XNND_SUB, x, xnnd_build_reduce(b, XNND_REDUCE_MEAN, x, 4, true)), knob);
}

static uint32_t faded(struct xnnd_builder *b, uint32_t x, uint32_t knob)
{
	return residual(b, xnnd_build_binary(b, XNND_MUL, x, test_build_random(b, 1, XNND_F32, xnnd_build_shape(b, x))),
			knob);
}

/* Once the padding is gone, the second channel is seen to be a constant, of which a layer still wants the past. */
static uint32_t constant_channel(struct xnnd_builder *b, uint32_t x, uint32_t knob XNND_UNUSED)
{
	uint32_t parts[] = { x, xnnd_build_full(b, XNND_F32, xnnd_build_shape(b, x), 0.5) };
	struct xnnd_pad_params pad = { .mode = XNND_PAD_CONSTANT, .before[2] = 60 };
	uint32_t both = xnnd_build_pad(b, xnnd_build_concat(b, parts, 2, 1), &pad, XNND_NO_VALUE);

	return xnnd_build_binary(b, XNND_MUL, layer(b, xnnd_build_narrow(b, both, 1, 0, 1), 30, 1, 0, 0),
				 layer(b, xnnd_build_narrow(b, both, 1, 1, 1), 30, 1, 0, 0));
}

static const struct network {
	network_fn *build;
	const char *whole_window; /* part of the reason, or NULL if it is incremental */
} networks[] = {
	{ conditioned, NULL },	 { residual, NULL },	     { gated_and_padded, NULL },
	{ strided, NULL },	 { classifier, NULL },	     { looking_ahead, "padding" },
	{ too_deep, "padding" }, { odd_stride, "stride" },   { normalised, "every step" },
	{ faded, "every step" }, { constant_channel, NULL },
};

static void build_network(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	out[0] = ((const struct network *)context)->build(b, in[0], in[1]);
}

struct player {
	struct xnnd_instance *instance;
	struct xnnd_state *state;
	struct xnnd_tensor output;
};

static struct player open_model(const struct test_graph *graph, const struct xnnd_model_options *options,
				bool unoptimised)
{
	struct xnnd_model *model = test_graph_model(graph, options);
	struct xnnd_workspace *workspace;
	struct xnnd_plan *plan;
	struct xnnd_error err;
	struct player player;

	assert_ok(xnnd_plan_new(model, &(struct xnnd_plan_request){ .stream = true, .unoptimised = unoptimised }, &plan,
				&err),
		  &err);
	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	assert_ok(xnnd_instance_new(plan, workspace, NULL, &player.instance, &err), &err);
	ck_assert_int_eq(xnnd_state_new(plan, &player.state), 0);
	player.output = xnnd_plan_info(plan)->outputs[0];
	player.output.data = xnnd_tensor_alloc(xnnd_tensor_bytes(XNND_F32, &player.output.shape));
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return player;
}

static struct player open_player(const struct test_graph *graph, bool unoptimised)
{
	struct xnnd_model_options options = { .controls = &(struct xnnd_input_value){ "1", (double[]){ 0.5 }, 1 },
					      .n_controls = 1,
					      .audio = { .block = BLOCK, .history = HISTORY } };

	return open_model(graph, &options, unoptimised);
}

static void play(const struct player *player, const float *block, const float *knob)
{
	struct xnnd_run run = { (const void *[TEST_MAX_PORTS]){ block, knob },
				(void *[TEST_MAX_PORTS]){ (void *)player->output.data }, .state = player->state };

	ck_assert_int_eq(xnnd_instance_run(player->instance, &run), 0);
}

static void close_player(const struct player *player)
{
	free((void *)player->output.data);
	xnnd_state_free(player->state);
	xnnd_instance_free(player->instance);
}

/* What a plain request makes of the window; of an output as long as that, the last block. */
static void assert_matches_window(const struct test_graph *graph, const struct xnnd_tensor *got)
{
	struct test_outcome whole;

	assert_ok(test_graph_run(graph, &whole), &whole.err);

	struct xnnd_tensor *want = &whole.outputs[0];
	float *data = (float *)want->data;

	if (want->shape.rank == 3 && want->shape.dims[2] == HISTORY + BLOCK) {
		for (int64_t channel = 0; channel < want->shape.dims[1]; channel++)
			memmove(data + channel * BLOCK, data + channel * (HISTORY + BLOCK) + HISTORY,
				BLOCK * sizeof(float));
		want->shape.dims[2] = BLOCK;
	}
	test_assert_close(got, want, 2e-5);
	test_outcome_fini(&whole);
}

static float signal[HISTORY + N_BLOCKS * BLOCK + XNND_TENSOR_TAIL], half[XNND_TENSOR_TAIL] = { 0.5f };

static struct test_graph graph_of(const struct network *network)
{
	uint64_t seed = 7;

	for (size_t i = HISTORY; i < XNND_COUNT(signal); i++)
		signal[i] = test_noise(&seed);
	return (struct test_graph){ build_network,
				    network,
				    { { XNND_F32, XNND_SHAPE(1, 1, HISTORY + BLOCK), signal },
				      { XNND_F32, XNND_SHAPE(1, 1, 1), half } },
				    .unoptimised = true };
}

START_TEST(a_stream_equals_the_whole_window_even_after_a_reset)
{
	struct test_graph graph = graph_of(&networks[_i]);
	struct player player = open_player(&graph, false);
	const struct xnnd_plan_info *info = xnnd_plan_info(xnnd_instance_plan(player.instance));
	float poison[BLOCK + XNND_TENSOR_TAIL] = { NAN, INFINITY };

	ck_assert_msg(networks[_i].whole_window
			      ? info->whole_window && strstr(info->whole_window, networks[_i].whole_window)
			      : info->incremental,
		      "%s", info->whole_window ? info->whole_window : "incremental");
	for (int round = 0; round < 2; round++) {
		for (size_t block = 0; block < N_BLOCKS; block++) {
			play(&player, signal + HISTORY + block * BLOCK, NULL);
			graph.inputs[0].data = signal + block * BLOCK;
			assert_matches_window(&graph, &player.output);
		}
		for (int block = 0; block < N_BLOCKS + 1; block++)
			play(&player, poison, NULL);
		xnnd_state_reset(player.state);
	}
	close_player(&player);
}
END_TEST

START_TEST(a_control_changes_new_samples_only)
{
	struct test_graph graph = graph_of(&networks[0]);
	struct player turned = open_player(&graph, false), steady = open_player(&graph, true);
	const float knob[XNND_TENSOR_TAIL] = { -1 };
	int64_t length = turned.output.shape.dims[2];

	play(&turned, signal + HISTORY, knob);
	play(&steady, signal + HISTORY, NULL);
	for (int64_t i = 0; i < length; i++) {
		float change = fabsf(((const float *)turned.output.data)[i] - ((const float *)steady.output.data)[i]);

		ck_assert_msg((change > 1e-5f) == (i >= length - BLOCK), "sample %d changed by %g", (int)i, change);
	}
	for (size_t block = 1; block < N_BLOCKS; block++) {
		play(&turned, signal + HISTORY + block * BLOCK, knob);
		play(&steady, signal + HISTORY + block * BLOCK, knob);
	}
	test_assert_close(&turned.output, &steady.output, 2e-5);
	close_player(&turned);
	close_player(&steady);
}
END_TEST

/* A sum that is both the result and a state, a state that moves to another, and an empty one. */
static void build_echo(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	out[0] = out[2] = xnnd_build_binary(b, XNND_ADD, in[0], in[1]);
	out[1] = in[2];
	out[3] = in[3];
}

START_TEST(states_may_be_results_passed_along_or_empty)
{
	static const struct xnnd_state_pair pairs[] = { { "1", "1" }, { "2", "2" }, { "3", "3" } };
	const struct xnnd_tensor one = { XNND_F32, XNND_SHAPE(1), NULL };
	struct test_graph graph = {
		build_echo, NULL, { one, one, one, { XNND_F32, XNND_SHAPE(0), NULL } }, .n_outputs = 4
	};
	struct player player = open_model(&graph, &(struct xnnd_model_options){ .state = pairs, .n_state = 3 }, false);
	const float wanted[] = { 1, 2, 4, 6, 9 };

	for (size_t run = 0; run < XNND_COUNT(wanted); run++) {
		play(&player, (float[XNND_TENSOR_TAIL]){ (float)run + 1 }, NULL);
		ck_assert_float_eq(*(const float *)player.output.data, wanted[run]);
	}
	close_player(&player);
}
END_TEST

#define N_STAGES 9

static uint32_t random_window(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	int size = test_between(seed, 1, 4), dilation = test_between(seed, 1, 4), reach = (size - 1) * dilation;
	int stride = test_between(seed, 0, 3) ? 1 : test_between(seed, 2, 3);
	int before = test_between(seed, 0, 1) * reach, after = test_between(seed, 0, 7) ? 0 : reach / 2;
	struct xnnd_pool_options pool = { (enum xnnd_pool_fn)test_between(seed, 0, 2),
					  { { size }, { stride }, { 1 }, { before ? size / 2 : 0 }, { 0 } },
					  .channels_first = true,
					  .ceil_mode = test_between(seed, 0, 1) };

	if (length_of(b, x) <= XNND_MAX(reach, size))
		return x;
	if (!test_between(seed, 0, 3))
		return xnnd_build_pool(b, x, &pool);
	return xnnd_build_unary(b, XNND_TANH,
				convolve(b, x, test_between(seed, 1, 9), size, dilation, stride, before, after));
}

/* Joins a stretch of @other, whose rate may differ, to one of @x. */
static uint32_t random_skip(struct xnnd_builder *b, uint32_t x, uint32_t other, uint64_t *seed)
{
	int64_t length = XNND_MIN(length_of(b, x), length_of(b, other));
	uint32_t parts[] = { x, other };

	for (int i = 0; i < 2; i++) {
		int slack = (int)(length_of(b, parts[i]) - length);

		parts[i] = xnnd_build_narrow(b, parts[i], 2, test_between(seed, slack / 2, slack), length);
	}
	if (test_between(seed, 0, 1))
		return xnnd_build_concat(b, parts, 2, 1);
	return xnnd_build_binary(b, XNND_SUB, parts[0], xnnd_build_reduce(b, XNND_REDUCE_MAX, parts[1], 2, true));
}

/* So finely that a tie does not show, but for where a scale along @axis makes it saturate. */
static uint32_t random_rounding(struct xnnd_builder *b, uint32_t x, int axis)
{
	struct xnnd_quant_params params = { XNND_I32, axis, .min = -(1 << 20), .max = 1 << 20 };
	uint32_t scales = xnnd_build_iota(b, XNND_F32, xnnd_build_shape(b, x)->dims[axis], 1e-7, 1e-8);

	x = xnnd_build_quantize(b, x, scales, XNND_NO_VALUE, &params);
	return xnnd_build_dequantize(b, x, scales, XNND_NO_VALUE, &params);
}

static uint32_t random_stage(struct xnnd_builder *b, uint32_t x, uint32_t other, uint32_t knob, uint64_t *seed)
{
	int n_channels = (int)xnnd_build_shape(b, x)->dims[1], amount = test_between(seed, 1, 4);
	struct xnnd_pad_params pad = { test_between(seed, 0, XNND_PAD_WRAP), .before[2] = amount };
	uint32_t spread = xnnd_build_broadcast(b, amount % 2 ? knob : xnnd_build_scalar(b, XNND_F32, 0.25),
					       &XNND_SHAPE(1, 1, length_of(b, x)));

	switch (test_between(seed, 0, 17)) {
	case 0:
		return xnnd_build_pad(b, x, &pad, XNND_NO_VALUE);
	case 1:
		return xnnd_build_concat(
			b, (uint32_t[]){ test_build_random(b, 1, XNND_F32, &XNND_SHAPE(1, n_channels, amount)), x }, 2,
			2);
	case 2:
		return xnnd_build_concat(b, (uint32_t[]){ x, spread }, 2, 1);
	case 3:
		return xnnd_build_range_of(b, x, 1, -amount, INT64_MAX, 1);
	case 4:
		return xnnd_build_range_of(b, x, 2, amount > 2 ? -7 * amount : amount - 1 - length_of(b, x), INT64_MAX,
					   amount % 2 + 1);
	case 5:
		x = xnnd_build_linear(b, xnnd_build_move_axis(b, x, 1, 2),
				      test_build_random(b, 2, XNND_F32, &XNND_SHAPE(amount, n_channels)), XNND_NO_VALUE,
				      false);
		return xnnd_build_softmax(b, xnnd_build_move_axis(b, x, 2, 1), 1, false);
	case 6:
		return xnnd_build_binary(b, XNND_MUL, x, spread);
	case 7:
	case 8:
		return random_skip(b, x, other, seed);
	case 9:
		return xnnd_build_gather(b, x, xnnd_build_ints(b, XNND_I32, &XNND_SHAPE(3), (int64_t[]){ -1, 0, 0 }),
					 amount == 1 ? 2 : 1, 0);
	case 10:
		x = xnnd_build_layer_norm(b, xnnd_build_move_axis(b, x, 1, 2),
					  &(struct xnnd_layer_norm_params){ .axis = amount == 1 ? 1 : 2, .epsilon = 1 },
					  XNND_NO_VALUE, XNND_NO_VALUE);
		return xnnd_build_move_axis(b, xnnd_build_binary(b, XNND_ADD, x, xnnd_build_move_axis(b, spread, 1, 2)),
					    2, 1);
	case 11:
		return random_rounding(b, x, amount == 1 ? 2 : 1);
	default:
		return random_window(b, x, seed);
	}
}

static void build_random(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint64_t seed = *(const uint64_t *)context;
	uint32_t values[N_STAGES + 1] = { in[0] };

	for (int n = 0; n < N_STAGES; n++)
		values[n + 1] = random_stage(b, values[n], values[test_between(&seed, 0, n)], in[1], &seed);
	out[0] = xnnd_build_range_of(b, values[N_STAGES], 2, -test_between(&seed, 1, 2 * BLOCK), INT64_MAX, 1);
}

START_TEST(random_networks_stream_as_their_windows_do)
{
	struct test_graph graph = graph_of(NULL);
	int n_incremental = 0;

	for (uint64_t seed = (uint64_t)_i * 100; seed < (uint64_t)_i * 100 + 100; seed++) {
		graph.build = build_random;
		graph.context = &seed;

		struct player fast = open_player(&graph, false), plain = open_player(&graph, true);

		n_incremental += xnnd_plan_info(xnnd_instance_plan(fast.instance))->incremental;
		for (size_t block = 0; block < N_BLOCKS / 2; block++) {
			play(&fast, signal + HISTORY + block * BLOCK, NULL);
			play(&plain, signal + HISTORY + block * BLOCK, NULL);
			test_assert_close(&fast.output, &plain.output, 1e-4);
		}
		close_player(&fast);
		close_player(&plain);
	}
	ck_assert_int_gt(n_incremental, 30);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, a_stream_equals_the_whole_window_even_after_a_reset, 0, XNND_COUNT(networks));
	tcase_add_test(tests, a_control_changes_new_samples_only);
	tcase_add_test(tests, states_may_be_results_passed_along_or_empty);
	tcase_add_loop_test(tests, random_networks_stream_as_their_windows_do, 0, getenv("XNND_LONG_TESTS") ? 100 : 2);
}
