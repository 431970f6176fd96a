/* What XNNPACK does not check, or keeps to itself: its memory, and what becomes of NaN. */
#include "lib/ops/conv.h"
#include "lib/ops/lower.h"
#include "lib/ops/matmul.h"
#include "lib/tuned/packed.h"
#include "tests/support/naive.h"

/* A float layer. Tuning may leave plain ones to XNNPACK, and leaves those whose padding or stride dwarfs the rest. */
struct layer {
	struct xnnd_shape x, weights; /* the weights of a linear layer have two axes */
	int64_t groups, stride, padding;
	bool transposed;
};

static void build_layer(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct layer *layer = context;
	struct xnnd_conv_options options = { xnnd_window_unit(), layer->groups, .transposed = layer->transposed };
	uint32_t weights = test_build_random(b, 1, XNND_F32, &layer->weights);

	for (int axis = 0; axis < 2; axis++) {
		options.window.stride[axis] = layer->stride;
		options.window.before[axis] = options.window.after[axis] = layer->padding;
	}
	*out = layer->weights.rank == 2 ? xnnd_build_linear(b, in[0], weights, XNND_NO_VALUE, false)
					: xnnd_build_conv(b, in[0], weights, XNND_NO_VALUE, &options);
}

TEST_CASES(what_is_not_finite_neither_spreads_nor_vanishes, 0, 11)
{
	const struct layer layers[] = {
		{ XNND_SHAPE(100, 40), XNND_SHAPE(64, 40), .groups = 1 },
		{ XNND_SHAPE(1, 20, 20, 8), XNND_SHAPE(64, 3, 3, 8), 1, 2, .padding = 1 },
		{ XNND_SHAPE(2, 6, 7, 4), XNND_SHAPE(6, 3, 3, 2), 2, 9, .padding = 70 },
		{ XNND_SHAPE(2, 6, 7, 5), XNND_SHAPE(5, 2, 2, 1), 5, 5, .transposed = true },
		{ XNND_SHAPE(1, 3, 3, 1), XNND_SHAPE(1, 6, 6, 1), 1, 3, .padding = 60 },
		{ XNND_SHAPE(300, 40), XNND_SHAPE(15, 40), .groups = 1 },
		{ XNND_SHAPE(300, 40), XNND_SHAPE(32, 40), .groups = 1 },
		{ XNND_SHAPE(1, 30, 30, 40), XNND_SHAPE(12, 1, 1, 40), 1, 1, .padding = 0 },
		{ XNND_SHAPE(2, 6, 7, 4), XNND_SHAPE(64, 3, 3, 2), 2, 9, .padding = 72 },
		{ XNND_SHAPE(2, 6, 7, 5), XNND_SHAPE(160, 2, 2, 1), 5, 5, .transposed = true },
		{ XNND_SHAPE(1, 3, 3, 1), XNND_SHAPE(32, 6, 6, 1), 1, 3, .padding = 60 },
	};
	struct layer layer = layers[number];
	uint64_t seed = 1;
	struct test_graph graph = { build_layer, &layer, .inputs = { test_random_tensor(&seed, XNND_F32, &layer.x) } };
	float *x = (float *)graph.inputs[0].data;
	struct test_outcome outcome;

	xnnd_gemm_prefer_xnnpack(true);
	x[1] = NAN;
	x[xnnd_shape_count(&layer.x) - 1] = INFINITY;
	test_assert_optimised_agrees(&graph, 1e-5);
	assert_ok(test_graph_run(&graph, &outcome), &outcome.err);
	ck_assert_msg(strstr(outcome.steps, "xnnpack") || !xnnd_lower_keeps_nan(layer.weights.dims[0] / layer.groups),
		      "case %d: %s", number, outcome.steps);
	test_outcome_fini(&outcome);
	free(x);
}

static int plan_layer(const struct layer *layer, size_t max_bytes, struct xnnd_error *err)
{
	struct test_graph graph = { build_layer, layer, .inputs = { { XNND_F32, layer->x, NULL } } };
	struct xnnd_model *model = test_graph_model(&graph, NULL);
	struct xnnd_plan *plan = NULL;
	int rc = xnnd_plan_new(model, &(struct xnnd_plan_request){ .max_bytes = max_bytes }, &plan, err);

	xnnd_plan_unref(plan);
	xnnd_model_unref(model);
	return rc;
}

TEST_CASES(what_xnnpack_would_allocate_counts_against_the_memory_limit, 0, 3)
{
	const struct layer layers[] = {
		/* A pointer for each tap of each pixel: 200 GB, and 60 MB */
		{ XNND_SHAPE(1, 20, 20, 1), XNND_SHAPE(32, 300, 300, 1), 1, 1, .padding = 400 },
		{ XNND_SHAPE(1, 10, 10, 1), XNND_SHAPE(32, 5, 5, 1), 1, 60, .transposed = true },
		/* Each group's last output is packed as a whole tile: 26 MB become 38 or more. */
		{ XNND_SHAPE(1, 1, 1, 4000), XNND_SHAPE(66000, 7, 7, 2), 2000, 80, .padding = 80 },
	};
	struct xnnd_error err;

	ck_assert_msg(plan_layer(&layers[number], 32 << 20, &err) == -ENOSPC, "case %d", number);
	ck_assert_ptr_nonnull(strstr(err.message, "memory limit"));
}

void test_suite(TCase *tests)
{
	tcase_add_test(tests, what_is_not_finite_neither_spreads_nor_vanishes);
	tcase_add_test(tests, what_xnnpack_would_allocate_counts_against_the_memory_limit);
}
