/* Random causal networks, streamed with time across the vector, against the same ones without any pass. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/kernels/isa.h"
#include "lib/ops/conv.h"
#include "lib/ops/delay.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/runtime/instance.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define N_STAGES 14
#define N_BLOCKS 9 /* enough for the longest ring to go round twice */
#define MAX_STEPS 144

/* Signals are [steps, channels]. */
struct maker {
	struct xnnd_builder *b;
	uint64_t seed;
	int64_t n_steps;
	uint32_t knob;
};

static int pick(struct maker *m, int low, int high)
{
	return test_between(&m->seed, low, high);
}

static int64_t channels_of(const struct maker *m, uint32_t x)
{
	return xnnd_build_shape(m->b, x)->dims[1];
}

static uint32_t random_constant(struct maker *m, struct xnnd_shape shape, double scale)
{
	uint32_t constant = test_build_random(m->b, (uint64_t)pick(m, 1, 1 << 20), XNND_F32, &shape);

	return xnnd_build_binary_scalar(m->b, XNND_MUL, constant, scale);
}

static uint32_t some_channels(struct maker *m, uint32_t x)
{
	int n_channels = (int)channels_of(m, x);

	return xnnd_build_range_of(m->b, x, 1, pick(m, 0, n_channels - 1), n_channels, pick(m, 0, 3) ? 1 : 2);
}

/* A block of @x with @n_before earlier steps, from anywhere in a delay line. */
static uint32_t window_of(struct maker *m, uint32_t x, int n_before)
{
	int slack = pick(m, 0, 1) ? 0 : pick(m, 1, 20);
	uint32_t silent = random_constant(m, XNND_SHAPE(1, channels_of(m, x)), 1);
	uint32_t line = xnnd_build_delay(m->b, x, 0, n_before + slack, silent);

	return xnnd_build_narrow(m->b, line, 0, pick(m, 0, slack), n_before + m->n_steps);
}

static uint32_t convolve(struct maker *m, uint32_t x, int64_t n_outputs)
{
	struct xnnd_conv_options options = { .window = xnnd_window_unit(), .groups = 1 };
	int n_taps = pick(m, 1, 4);
	int dilation = pick(m, 1, 11);
	uint32_t window = window_of(m, x, (n_taps - 1) * dilation);

	if (!pick(m, 0, 3))
		window = some_channels(m, window);
	if (!pick(m, 0, 3) && channels_of(m, window) % 2 == 0 && n_outputs % 2 == 0)
		options.groups = 2;
	options.window.dilation[0] = dilation;

	int64_t n_inputs = channels_of(m, window) / options.groups;
	uint32_t weights = random_constant(m, XNND_SHAPE(n_outputs, n_taps, n_inputs), 1 / sqrt((double)n_inputs));
	uint32_t bias = pick(m, 0, 1) ? random_constant(m, XNND_SHAPE(n_outputs), 1) : XNND_NO_VALUE;
	uint32_t batch = xnnd_build_conv(m->b, xnnd_build_unsqueeze(m->b, window, 0), weights, bias, &options);

	return xnnd_build_squeeze(m->b, batch, 0);
}

static uint32_t mix(struct maker *m, uint32_t x, int64_t n_outputs)
{
	int64_t n_inputs = channels_of(m, x);
	uint32_t weights = random_constant(m, XNND_SHAPE(n_outputs, n_inputs), 1 / sqrt((double)n_inputs));

	return xnnd_build_linear(m->b, x, weights, XNND_NO_VALUE, false);
}

static uint32_t activate(struct maker *m, uint32_t x)
{
	static const struct xnnd_unary_params functions[] = {
		{ .fn = XNND_TANH },	      { XNND_LEAKY_RELU, 0.1f, 0 }, { XNND_LEAKY_RELU, -0.5f, 0 },
		{ XNND_LEAKY_RELU, 1.5f, 0 }, { XNND_CLAMP, -0.3f, 0.6f },  { XNND_CLAMP, 0, INFINITY },
	};

	return XNND_BUILD(m->b, &xnnd_op_unary, &functions[pick(m, 0, XNND_COUNT(functions) - 1)], x);
}

static uint32_t random_stage(struct maker *m, uint32_t x, uint32_t earlier)
{
	struct xnnd_builder *b = m->b;
	int64_t n_channels = channels_of(m, x);
	bool fits = channels_of(m, earlier) == n_channels || channels_of(m, earlier) == 1;

	switch (pick(m, 0, 12)) {
	case 0:
		return mix(m, x, pick(m, 0, 5) ? pick(m, 1, 9) : pick(m, 30, 34));
	case 1:
		return xnnd_build_binary(b, XNND_ADD, x, mix(m, earlier, n_channels));
	case 2:
		return xnnd_build_binary(b, XNND_ADD, convolve(m, earlier, n_channels), x);
	case 3:
		return fits ? xnnd_build_binary(b, XNND_ADD, earlier, x) : some_channels(m, x);
	case 4:
		return xnnd_build_binary(b, XNND_SUB, x, window_of(m, fits ? earlier : x, 0));
	case 5:
		return xnnd_build_binary(b, XNND_PRELU, x, random_constant(m, XNND_SHAPE(n_channels), 1));
	case 6:
		return xnnd_build_binary(b, XNND_MUL, m->knob, x);
	case 7:
		return xnnd_build_binary(b, XNND_ADD, x,
					 random_constant(m, XNND_SHAPE(m->n_steps, pick(m, 0, 1) ? 1 : n_channels), 1));
	case 8:
		return pick(m, 0, 1) ? some_channels(m, x) : xnnd_build_softmax(b, x, pick(m, 0, 1), false);
	case 9:
	case 10:
		return activate(m, x);
	default:
		return convolve(m, x, pick(m, 1, 16));
	}
}

static void build_random(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	struct maker m = { b, *(const uint64_t *)context, xnnd_build_shape(b, in[0])->dims[0], in[1] };
	uint32_t values[N_STAGES + 1] = { in[0] };

	for (int n = 0; n < N_STAGES && xnnd_build_ok(b); n++)
		values[n + 1] = random_stage(&m, values[n], values[pick(&m, 0, n)]);
	out[0] = values[N_STAGES];
	out[1] = values[pick(&m, 1, N_STAGES - 1)];
}

struct player {
	struct xnnd_instance *instance;
	struct xnnd_state *state;
	struct xnnd_tensor outputs[2];
	bool is_planar;
};

static struct player open_player(const struct test_graph *graph, bool unoptimised)
{
	struct xnnd_plan_request request = { .inputs = graph->inputs, .stream = true, .unoptimised = unoptimised };
	struct xnnd_model *model = test_graph_model(graph, NULL);
	struct xnnd_workspace *workspace;
	struct xnnd_plan *plan;
	struct xnnd_error err;
	struct player player = { 0 };

	assert_ok(xnnd_plan_new(model, &request, &plan, &err), &err);
	ck_assert_int_eq(xnnd_workspace_new(false, &workspace), 0);
	assert_ok(xnnd_instance_new(plan, workspace, NULL, &player.instance, &err), &err);
	ck_assert_int_eq(xnnd_state_new(plan, &player.state), 0);
	for (size_t k = 0; k < XNND_COUNT(player.outputs); k++) {
		player.outputs[k] = xnnd_plan_info(plan)->outputs[k];
		player.outputs[k].data = xnnd_tensor_alloc(xnnd_tensor_bytes(XNND_F32, &player.outputs[k].shape));
	}
	for (uint32_t i = 0; i < xnnd_plan_info(plan)->n_steps; i++)
		player.is_planar |= strstr(xnnd_plan_step(plan, i)->text, "planar_delay") != NULL;
	xnnd_workspace_unref(workspace);
	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return player;
}

static void play(const struct player *player, const float *block, const float *knob, bool keeps_state)
{
	struct xnnd_run run = {
		.inputs = (const void *[]){ block, knob },
		.outputs = (void *[]){ (void *)player->outputs[0].data, (void *)player->outputs[1].data },
		.state = player->state,
		.keeps_state = keeps_state,
	};

	ck_assert_int_eq(xnnd_instance_run(player->instance, &run), 0);
}

static void close_player(const struct player *player)
{
	for (size_t k = 0; k < XNND_COUNT(player->outputs); k++)
		free((void *)player->outputs[k].data);
	xnnd_state_free(player->state);
	xnnd_instance_free(player->instance);
}

/* Returns whether the network became planar. */
static bool check_network(uint64_t seed, const float *noise)
{
	static const int64_t lengths[] = { 16, 24, 32, 48, 112, MAX_STEPS };
	int64_t n_steps = lengths[seed % XNND_COUNT(lengths)];
	struct test_graph graph = {
		.build = build_random,
		.context = &seed,
		.inputs = { { XNND_F32, XNND_SHAPE(n_steps, 1), noise }, { XNND_F32, XNND_SHAPE(1), noise } },
		.n_outputs = 2,
	};
	struct player fast = open_player(&graph, false);
	struct player plain = open_player(&graph, true);

	for (int64_t block = 0; block < N_BLOCKS; block++) {
		play(&fast, noise + 1, noise, true); /* a run that keeps the state must leave no trace in a ring */
		play(&fast, noise + block * n_steps, noise + block, false);
		play(&plain, noise + block * n_steps, noise + block, false);
		for (size_t k = 0; k < XNND_COUNT(fast.outputs); k++)
			test_assert_close(&fast.outputs[k], &plain.outputs[k], 1e-4);
	}
	close_player(&fast);
	close_player(&plain);
	return fast.is_planar;
}

START_TEST(random_networks_stream_as_their_plain_forms_do)
{
	uint64_t n_networks = getenv("XNND_LONG_TESTS") ? 4000 : 120;
	uint64_t seed = 1;
	unsigned n_planar = 0;

	if (!xnnd_isa_select((enum xnnd_isa)_i))
		return;

	struct xnnd_tensor noise = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(N_BLOCKS + 1, MAX_STEPS));

	for (seed = 0; seed < n_networks; seed++)
		n_planar += check_network(seed, noise.data);
	free((void *)noise.data);
	ck_assert_uint_gt(n_planar, n_networks / 2);
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, random_networks_stream_as_their_plain_forms_do, 0, XNND_N_ISAS);
}
