/* Several threads in one inference: the team that shares tasks out, and each operator that is cut into them. */
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/ops/qelementwise.h"
#include "lib/ops/quantize.h"
#include "lib/ops/resize.h"
#include "lib/runtime/arena.h"
#include "lib/runtime/team.h"
#include "tests/support/graphs.h"
#include "tests/support/suite.h"

#define MAX_TASKS 700
#define MAX_THREADS 5

struct tally {
	const struct xnnd_parallel *parallel;
	uint64_t seed;
	size_t n_threads, n_faults;
	unsigned round, done_in[MAX_TASKS]; /* plain, so that TSan checks the hand-overs */
	atomic_bool is_busy[MAX_THREADS], has_clashed;
};

static void count_task(const void *context, size_t thread, size_t task)
{
	struct tally *tally = (struct tally *)context;

	if (thread >= tally->n_threads || atomic_exchange_explicit(&tally->is_busy[thread], true, memory_order_relaxed))
		tally->has_clashed = true;
	tally->done_in[task] += tally->round;
	atomic_store_explicit(&tally->is_busy[thread % MAX_THREADS], false, memory_order_relaxed);
}

static void lead_rounds(void *context)
{
	struct tally *tally = context;

	for (int i = 0; i < 200; i++) {
		size_t n_tasks = (size_t)test_between(&tally->seed, 2, i % 8 ? 9 : MAX_TASKS);

		tally->round++;
		tally->parallel->run(tally->parallel, count_task, tally, n_tasks);
		for (size_t task = 0; task < MAX_TASKS; tally->done_in[task++] = 0)
			tally->n_faults += tally->done_in[task] != (task < n_tasks ? tally->round : 0);
	}
}

START_TEST(each_task_is_done_once_before_its_round_ends)
{
	struct tally tally = { .seed = (uint64_t)_i, .n_threads = (size_t)_i };
	struct xnnd_threads *threads;

	ck_assert_int_eq(xnnd_threads_new((unsigned)_i, &threads), 0);

	struct xnnd_team *team = xnnd_team_new(threads);

	tally.parallel = xnnd_team_parallel(team);
	for (int i = 0; i < 10; i++)
		xnnd_team_work(team, lead_rounds, &tally, i % 2);
	ck_assert_uint_eq(tally.round, 2000);
	ck_assert_uint_eq(tally.n_faults, 0);
	ck_assert(!tally.has_clashed);
	free(team);
	xnnd_threads_unref(threads);
}
END_TEST

START_TEST(blocks_for_threads_share_memory_only_about_one_middle)
{
	struct xnnd_arena_block blocks[60], *order[XNND_COUNT(blocks)];
	uint64_t seed = (uint64_t)_i;
	size_t n_shared = 0;

	for (uint32_t i = 0; i < XNND_COUNT(blocks); i++) {
		blocks[i] = (struct xnnd_arena_block){ (size_t)test_between(&seed, 1, 9000), i,
						       i + (uint32_t)test_between(&seed, 0, 6), 0 };
		order[i] = &blocks[i];
	}

	size_t total = xnnd_arena_fit(order, XNND_COUNT(blocks), true);

	for (const struct xnnd_arena_block *a = blocks; a < blocks + XNND_COUNT(blocks); a++) {
		ck_assert(a->offset % XNND_CACHE_LINE == 0 && a->offset + a->bytes <= total);
		for (const struct xnnd_arena_block *b = blocks; b < a; b++) {
			if (a->offset >= b->offset + b->bytes || b->offset >= a->offset + a->bytes)
				continue;
			ck_assert_uint_lt(b->last, a->first);
			ck_assert_int_le(labs((long)(a->offset + a->bytes / 2) - (long)(b->offset + b->bytes / 2)),
					 XNND_CACHE_LINE);
			n_shared++;
		}
	}
	ck_assert_uint_gt(n_shared, 0);
}
END_TEST

/* Each of these makes something of an image of floats, with choices drawn from @seed. */
typedef uint32_t layer_fn(struct xnnd_builder *b, uint32_t x, uint64_t *seed);

static uint32_t shuffle(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	int axis = test_between(seed, 0, 3);

	if (test_between(seed, 0, 1))
		x = xnnd_build_quantize_fixed(b, x, XNND_I8, 0.01f, 0);
	x = xnnd_build_move_axis(b, x, test_between(seed, 0, 3), axis);
	return xnnd_build_range_of(b, x, test_between(seed, 0, 3), -1, INT64_MIN, -test_between(seed, 1, 2));
}

static uint32_t join(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	int axis = test_between(seed, 0, 3);
	uint32_t parts[] = { xnnd_build_unary(b, XNND_ABS, x), xnnd_build_narrow(b, x, axis, 0, 1), x };

	return xnnd_build_concat(b, parts, XNND_COUNT(parts), axis);
}

static uint32_t pad(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_pad_params params = { .mode = test_between(seed, 0, 1) * test_between(seed, 1, XNND_PAD_WRAP) };

	for (int axis = test_between(seed, 0, 2); axis < 4; axis++) {
		params.before[axis] = test_between(seed, 0, 2);
		params.after[axis] = test_between(seed, 0, 2);
	}
	return xnnd_build_pad(b, x, &params, xnnd_build_scalar(b, XNND_F32, 7));
}

static uint32_t resize(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_resize_options options = { .mode = test_between(seed, 0, XNND_RESIZE_CUBIC), .cubic_a = -0.75f };

	for (int axis = 0; axis < 4; axis++)
		options.sizes[axis] = xnnd_build_shape(b, x)->dims[axis] + (axis ? test_between(seed, 0, 9) : 0);
	return xnnd_build_resize(b, x, &options);
}

/* Takes one position of some axes, so that the result broadcasts to @x. */
static uint32_t thin_out(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	for (int axis = 0; axis < 4; axis++)
		if (!test_between(seed, 0, 2))
			x = xnnd_build_narrow(b, x, axis, 0, 1);
	return x;
}

static uint32_t calculate(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	return xnnd_build_unary(b, XNND_ABS, xnnd_build_binary(b, XNND_MUL, x, thin_out(b, x, seed)));
}

/* The product and the norms are made in place, where a thread must not read into another's part. */
static uint32_t normalise(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_layer_norm_params params = { .axis = 3, .epsilon = 1e-3f };
	uint32_t y = xnnd_build_layer_norm(b, x, &params, XNND_NO_VALUE, XNND_NO_VALUE);

	y = xnnd_build_binary(b, XNND_MUL, y, thin_out(b, x, seed));
	y = xnnd_build_softmax(b, y, test_between(seed, 1, 3), false);
	return xnnd_build_concat(b, (uint32_t[]){ x, y }, 2, 3);
}

static uint32_t calculate_in_bytes(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_affine affine = xnnd_affine_of(XNND_I8, 0.01f, 3);
	struct xnnd_qbinary_params params = { test_between(seed, 0, 1) ? XNND_SUB : XNND_MUL,
					      { affine, affine },
					      affine };
	uint32_t both[] = { xnnd_build_quantize_affine(b, x, &affine), 0 };
	int first = test_between(seed, 0, 1);

	both[1] = thin_out(b, both[0], seed);
	return xnnd_build_retype(b, XNND_BUILD(b, &xnnd_op_qbinary, &params, both[first], both[!first]), XNND_U8);
}

static uint32_t requantise(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_quant_params params = { .dtype = XNND_I8, .axis = test_between(seed, 0, 3) };
	struct xnnd_shape shape = *xnnd_build_shape(b, x);

	if ((params.block = test_between(seed, 0, 1) * test_between(seed, 2, 7)))
		shape.dims[params.axis] = XNND_DIV_UP(shape.dims[params.axis], params.block);
	else
		shape = XNND_SHAPE(shape.dims[params.axis]);

	uint32_t scale = xnnd_build_binary_scalar(b, XNND_DIV, test_build_random(b, *seed, XNND_F32, &shape), 50);

	return xnnd_build_dequantize(b, xnnd_build_quantize(b, x, scale, XNND_NO_VALUE, &params), scale, XNND_NO_VALUE,
				     &params);
}

static uint32_t convolve(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	struct xnnd_conv_options options = { .window = xnnd_window_unit() };
	int64_t n_channels = xnnd_build_shape(b, x)->dims[3], size = 2 * test_between(seed, 0, 1) + 1;

	options.groups = test_between(seed, 0, 2) ? 1 : n_channels;
	for (int axis = 0; axis < 2; axis++) {
		options.window.size[axis] = size;
		options.window.stride[axis] = test_between(seed, 0, 3) ? 1 : 2;
		options.window.before[axis] = options.window.after[axis] = size / 2;
	}

	struct xnnd_shape weights = XNND_SHAPE(options.groups > 1 ? n_channels : test_between(seed, 1, 50), size, size,
					       n_channels / options.groups);

	return xnnd_build_conv(b, x, test_build_random(b, *seed, XNND_F32, &weights), XNND_NO_VALUE, &options);
}

/* From few rows with large weights to many rows, in one group or several. */
static uint32_t multiply(struct xnnd_builder *b, uint32_t x, uint64_t *seed)
{
	const int64_t *dims = xnnd_build_shape(b, x)->dims;
	int64_t n_groups = test_between(seed, 0, 1) ? dims[0] : 1, depth = dims[3];

	if (test_between(seed, 0, 1))
		depth *= dims[2];
	x = xnnd_build_reshape(b, x, &XNND_SHAPE(n_groups, XNND_DIM_OPEN, depth));
	return xnnd_build_matmul(
		b, x, test_build_random(b, *seed, XNND_F32, &XNND_SHAPE(n_groups, depth, test_between(seed, 1, 130))));
}

static layer_fn *const layers[] = { shuffle,	join,	  pad,	   resize, calculate, normalise, calculate_in_bytes,
				    requantise, convolve, multiply };

struct choice {
	layer_fn *layer;
	uint64_t seed;
};

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	struct choice choice = *(const struct choice *)context;

	*out = choice.layer(b, *in, &choice.seed);
}

START_TEST(threads_do_not_change_an_answer)
{
	uint64_t seed = (uint64_t)_i;

	for (int n = 0; n < (getenv("XNND_LONG_TESTS") ? 1000 : 20); n++) {
		struct choice choice = { layers[_i], test_random(&seed) };
		struct test_graph graph = { .build = build_layer, .context = &choice, .unoptimised = n % 8 == 7 };
		struct xnnd_shape shape = { .rank = 4 };
		struct test_outcome want, got;

		for (int axis = 0; axis < 4; axis++)
			shape.dims[axis] = axis ? test_between(&seed, 2, 45) : test_between(&seed, 0, 2) ? 1 : 3;
		graph.inputs[0] = test_random_tensor(&seed, XNND_F32, &shape);
		assert_ok(test_graph_run(&graph, &want), &want.err);
		graph.n_threads = (uint32_t)test_between(&seed, 2, MAX_THREADS);
		assert_ok(test_graph_run(&graph, &got), &got.err);
		/* A product's sums are added in another order at the end of a block of rows. */
		test_assert_close(got.outputs, want.outputs,
				  choice.layer == convolve || choice.layer == multiply ? 2e-4 : 1e-6);
		test_outcome_fini(&got);
		test_outcome_fini(&want);
		free((void *)graph.inputs[0].data);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, each_task_is_done_once_before_its_round_ends, 1, MAX_THREADS + 1);
	tcase_add_loop_test(tests, blocks_for_threads_share_memory_only_about_one_middle, 0, 4);
	tcase_add_loop_test(tests, threads_do_not_change_an_answer, 0, XNND_COUNT(layers));
}
