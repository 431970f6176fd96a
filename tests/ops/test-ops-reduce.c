/* Reductions, scans, ordering and the normalisations. A case's number is its seed. */
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"
#include "tests/support/naive.h"

#define N_CASES 200

struct along {
	int axis, fn, first_flag, second_flag;
	uint32_t axes;
};

/* Half are float32, and now and then one is large enough for threads. Few distinct values make ties. */
static struct xnnd_tensor random_input(uint64_t *seed, int number, bool floats_only, struct along *c)
{
	static const enum xnnd_dtype dtypes[] = { XNND_F32, XNND_F32, XNND_F32, XNND_F32,
						  XNND_F64, XNND_F16, XNND_I32, XNND_I64 };
	enum xnnd_dtype dtype = dtypes[test_between(seed, 0, floats_only ? 5 : 7)];
	struct xnnd_shape shape = test_random_shape(seed, number % 10 ? test_between(seed, 1, 4) : 8, 1500);

	if (number % 100 == 1)
		shape = number == 1 ? XNND_SHAPE(1, 5, 14000) : XNND_SHAPE(14000, 5, 1);
	*c = (struct along){ number % 100 == 1 ? 1 : test_between(seed, 0, shape.rank - 1), test_between(seed, 0, 4),
			     test_between(seed, 0, 1), test_between(seed, 0, 1), 0 };
	return floats_only ? test_random_tensor(seed, dtype, &shape) : test_random_ints(seed, dtype, &shape, -9, 9);
}

static void sprinkle(uint64_t *seed, const struct xnnd_tensor *x, double value)
{
	for (int n = 0; xnnd_dtype_is_float(x->dtype) && n < 2; n++)
		xnnd_element_set(x->dtype, (void *)x->data, test_random(seed) % xnnd_shape_count(&x->shape), value);
}

static double element_along(const struct xnnd_tensor *x, struct test_at at, int axis, int64_t i)
{
	at.i[axis] = i;
	return test_element(x, at);
}

static const double identities[] = { 0, 0, 1, -INFINITY, INFINITY };

static double combined(int fn, double a, double b)
{
	double results[] = { a + b, a + b, a * b, fmax(a, b), fmin(a, b) };

	return isnan(a) || isnan(b) ? NAN : results[fn];
}

/* Products of signs neither overflow nor round. */
static void keep_signs(const struct xnnd_tensor *x)
{
	for (size_t i = 0; i < xnnd_shape_count(&x->shape); i++)
		xnnd_element_set(x->dtype, (void *)x->data, i, xnnd_element_get(x->dtype, x->data, i) < 0 ? -1 : 1);
}

static void build_reduce(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;

	*out = xnnd_build_reduce(b, (enum xnnd_reduce_fn)c->fn, in[0], c->axes, true);
}

static double reduced(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	struct xnnd_shape box = in->shape;
	double total = identities[c->fn];

	for (int axis = 0; axis < box.rank; axis++)
		box.dims[axis] = c->axes >> axis & 1 ? box.dims[axis] : 1;
	for (size_t i = 0; i < xnnd_shape_count(&box); i++) {
		struct test_at source = test_position(&box, i);

		for (int axis = 0; axis < box.rank; axis++)
			source.i[axis] += at.i[axis];
		total = combined(c->fn, total, test_element(in, source));
	}
	return c->fn == XNND_REDUCE_MEAN ? total / (double)xnnd_shape_count(&box) : total;
}

TEST_CASES(reduce_matches_its_definition, 0, 2 * N_CASES)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_reduce, &c, .inputs = { random_input(&seed, number, false, &c) } };
	struct xnnd_tensor *x = graph.inputs;
	struct xnnd_shape out = x->shape;

	c.axes = number % 2 ? 1u << c.axis : (uint32_t)test_between(&seed, 0, (1 << out.rank) - 1);
	if (c.fn == XNND_REDUCE_PRODUCT)
		keep_signs(x);
	if (number % 3 == 0)
		sprinkle(&seed, x, NAN);
	if (number % 16 == 7)
		x->shape.dims[c.axis] = 0;
	for (int axis = 0; axis < out.rank; axis++)
		out.dims[axis] = c.axes >> axis & 1 ? 1 : out.dims[axis];
	test_assert_naive(&graph, x->dtype, &out, reduced, test_tolerance(x->dtype));
}

TEST_CASES(an_empty_axis_after_a_long_one_gives_the_identity, XNND_REDUCE_SUM, XNND_REDUCE_MIN + 1)
{
	uint64_t seed = 1;
	struct along c = { .fn = number, .axes = 5 };
	struct test_graph graph = { build_reduce, &c,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(20, 2, 0)) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(1, 2, 1), reduced, 0);
}

TEST_CASES(a_long_mean_keeps_its_precision, 0, 2)
{
	uint64_t seed = 1;
	struct along c = { .fn = XNND_REDUCE_MEAN, .axes = 1 };
	struct xnnd_shape shape = XNND_SHAPE(400000 / (number * 8 + 1), number * 8 + 1);
	struct test_graph graph = { build_reduce, &c,
				    .inputs = { test_random_ints(&seed, XNND_F32, &shape, 9001, 9001) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(1, shape.dims[1]), reduced, 2e-6);
}

TEST_CASES(the_extremes_of_bool_are_any_and_all, XNND_REDUCE_MAX, XNND_REDUCE_MIN + 1)
{
	uint64_t seed = 1;
	struct along c = { .fn = number, .axes = 2 };
	struct test_graph graph = { build_reduce, &c,
				    .inputs = { test_random_tensor(&seed, XNND_BOOL, &XNND_SHAPE(40, 2)) } };

	test_assert_naive(&graph, XNND_BOOL, &XNND_SHAPE(40, 1), reduced, 0);
}

static void build_scan(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;

	*out = xnnd_build_scan(b, (enum xnnd_reduce_fn)c->fn, in[0], c->axis, c->first_flag, c->second_flag);
}

static double scanned(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	double total = identities[c->fn];

	for (int64_t i = 0; i < in->shape.dims[c->axis]; i++)
		if (i == at.i[c->axis] ? !c->first_flag : (i > at.i[c->axis]) == c->second_flag)
			total = combined(c->fn, total, element_along(in, at, c->axis, i));
	return total;
}

TEST_CASES(scan_matches_its_definition, 0, N_CASES / 4)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_scan, &c, .inputs = { random_input(&seed, number, false, &c) } };

	c.fn = number % 2 ? XNND_REDUCE_SUM : XNND_REDUCE_PRODUCT;
	keep_signs(graph.inputs);
	test_assert_naive(&graph, graph.inputs[0].dtype, &graph.inputs[0].shape, scanned, 0);
}

static void build_arg_best(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;

	*out = xnnd_build_arg_best(b, in[0], &(struct xnnd_arg_params){ c->axis, c->first_flag, c->second_flag }, true);
}

static double best_position(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	double best = -INFINITY, position = 0;

	for (int64_t i = 0; i < in->shape.dims[c->axis]; i++) {
		double x = element_along(in, at, c->axis, i), score = isnan(x) ? INFINITY : c->first_flag ? -x : x;

		if (score > best || (score == best && c->second_flag)) {
			best = score;
			position = (double)i;
		}
	}
	return position;
}

TEST_CASES(arg_best_breaks_ties_as_asked_and_prefers_nan, 0, N_CASES)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_arg_best, &c, .inputs = { random_input(&seed, number, false, &c) } };
	struct xnnd_shape out = graph.inputs[0].shape;

	sprinkle(&seed, graph.inputs, number % 3 ? -0.0 : NAN);
	out.dims[c.axis] = 1;
	test_assert_naive(&graph, XNND_I64, &out, best_position, 0);
}

static void build_top_k(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;
	uint32_t both[2];

	xnnd_build_top_k(b, in[0], c->axis, c->fn, c->first_flag, both);
	*out = both[c->second_flag];
}

static double ranked(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	int64_t place = 0;

	for (int step = -9; step <= 9; step++) {
		int value = c->first_flag ? -step : step;

		for (int64_t i = 0; i < in->shape.dims[c->axis]; i++)
			if (element_along(in, at, c->axis, i) == value && place++ == at.i[c->axis])
				return c->second_flag ? (double)i : value;
	}
	return NAN;
}

TEST_CASES(top_k_is_sorted_and_stable, 0, N_CASES / 4)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_top_k, &c, .inputs = { random_input(&seed, number, false, &c) } };
	struct xnnd_shape out = graph.inputs[0].shape;

	out.dims[c.axis] = c.fn = test_between(&seed, number % 8 > 0, (int)XNND_MIN(out.dims[c.axis], 30));
	test_assert_naive(&graph, c.second_flag ? XNND_I64 : graph.inputs[0].dtype, &out, ranked, 0);
}

/* The product before it lets the softmax work in place. */
static void build_softmax(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;

	*out = xnnd_build_softmax(b, xnnd_build_binary_scalar(b, XNND_MUL, in[0], 1 << 2 * c->fn), c->axis,
				  c->first_flag);
}

static double softened(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	double sum = 0, gain = 1 << 2 * c->fn, own = test_element(in, at) * gain;

	for (int64_t i = 0; i < in->shape.dims[c->axis]; i++)
		sum += exp(element_along(in, at, c->axis, i) * gain);
	return c->first_flag ? own - log(sum) : exp(own) / sum;
}

TEST_CASES(softmax_matches_its_definition, 0, N_CASES)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_softmax, &c, .inputs = { random_input(&seed, number, true, &c) } };
	struct xnnd_tensor *x = graph.inputs;

	if (number % 4 == 0)
		sprinkle(&seed, x, number % 8 ? NAN : -INFINITY);
	test_assert_naive(&graph, x->dtype, &x->shape, softened, test_tolerance(x->dtype));
}

static double standardised(const struct xnnd_tensor *x, struct test_at at, size_t row, bool rms)
{
	size_t index = 0;
	double mean = 0, variance = 0;

	for (int axis = 0; axis < x->shape.rank; axis++)
		index = index * (size_t)x->shape.dims[axis] + (size_t)at.i[axis];
	for (size_t i = 0; !rms && i < row; i++)
		mean += xnnd_element_get(x->dtype, x->data, index / row * row + i) / (double)row;
	for (size_t i = 0; i < row; i++)
		variance += pow(xnnd_element_get(x->dtype, x->data, index / row * row + i) - mean, 2) / (double)row;
	return (test_element(x, at) - mean) / sqrt(variance + 0.125);
}

static double broadcast_element(const struct xnnd_tensor *term, struct test_at at)
{
	for (int axis = 0; axis < term->shape.rank; axis++)
		at.i[axis] %= term->shape.dims[axis];
	return test_element(term, at);
}

static void build_layer_norm(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct along *c = context;

	*out = xnnd_build_layer_norm(b, in[0], &(struct xnnd_layer_norm_params){ c->axis, c->first_flag, 0.125f },
				     c->fn ? in[1] : XNND_NO_VALUE, c->second_flag ? in[2] : XNND_NO_VALUE);
}

static double layer_normed(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct along *c = context;
	double y = standardised(in, at, xnnd_shape_span(&in->shape, c->axis, in->shape.rank), c->first_flag);

	return y * (c->fn ? broadcast_element(&in[1], at) : 1) + (c->second_flag ? broadcast_element(&in[2], at) : 0);
}

TEST_CASES(layer_norm_matches_its_definition, 0, N_CASES / 2)
{
	uint64_t seed = number;
	struct along c;
	struct test_graph graph = { build_layer_norm, &c, .inputs = { random_input(&seed, number, true, &c) } };
	struct xnnd_tensor *x = graph.inputs;

	while (xnnd_shape_span(&x->shape, c.axis, x->shape.rank) > 300 && c.axis + 1 < x->shape.rank)
		c.axis++;
	c.axis = number == 1 ? 2 : c.axis;
	x->shape = number == 1 ? XNND_SHAPE(1, 1000, 70) : x->shape;
	for (int i = 1; i < 3; i++) {
		struct xnnd_shape shape = x->shape;

		for (int axis = 0; axis < shape.rank; axis++)
			if ((axis < c.axis) == (test_between(&seed, 0, 7) > 0))
				shape.dims[axis] = 1;
		graph.inputs[i] = test_random_tensor(&seed, x->dtype, &shape);
	}
	test_assert_naive(&graph, x->dtype, &x->shape, layer_normed, test_tolerance(x->dtype));
}

static void build_channel_norm(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	int kind = *(const int *)context;

	if (kind == 0)
		*out = xnnd_build_group_norm(b, in[0], 2, 0.125f, in[1], in[2]);
	else if (kind == 1)
		*out = xnnd_build_batch_norm(b, in[0], in[1], in[2], 2, in[2], in[1]);
	else
		*out = xnnd_build_local_response_norm(b, in[0], 1, 1, 2, 2, 0.5f, (float)kind / 4);
}

static double channel_normed(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	int kind = *(const int *)context;
	struct test_at channel = { { at.i[1] } };
	double x = test_element(in, at), p = test_element(&in[1], channel), q = test_element(&in[2], channel), sum = 0;

	if (kind < 2)
		return kind ? (x - p) / sqrt(q + 2) * q + p : standardised(in, at, 3 * 5 * 7, false) * p + q;
	for (int64_t i = XNND_MAX(at.i[1] - 1, 0); i <= XNND_MIN(at.i[1] + 2, 5); i++)
		sum += pow(element_along(in, at, 1, i), 2);
	return x / pow(2 + 0.5 * sum, kind / 4.0);
}

TEST_CASES(group_batch_and_local_norms_match_their_definitions, 0, 5)
{
	uint64_t seed = number;
	struct xnnd_shape shape = XNND_SHAPE(2, 6, 5, 7);
	struct test_graph graph = { build_channel_norm, &number,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &shape) } };

	for (int i = 1; i < 3; i++)
		graph.inputs[i] = test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(6));
	test_assert_naive(&graph, XNND_F32, &shape, channel_normed, 1e-5);
}

static const struct test_refusal refusals[] = {
	{ 0, "no axis 31" },   { 1, "no best element" }, { 2, "cannot take 5" },
	{ 3, "needs floats" }, { 4, "no axis -1" },	 { 5, "does not broadcast" },
	{ 6, "0 groups" },     { 7, "3 channels" },	 { 8, "no axis" },
};

static void build_refused(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	struct xnnd_layer_norm_params norm = { .axis = INT32_MIN };
	uint32_t x = in[0], both[2];

	switch (*(const int *)context) {
	case 0:
		*out = xnnd_build_reduce(b, XNND_REDUCE_SUM, x, 1u << 31, false);
		break;
	case 1:
		*out = xnnd_build_arg_best(b, xnnd_build_narrow(b, x, 0, 0, 0), &(struct xnnd_arg_params){ 0 }, false);
		break;
	case 2:
		xnnd_build_top_k(b, x, 2, 5, true, both);
		*out = both[0];
		break;
	case 3:
		*out = xnnd_build_softmax(b, in[1], 0, false);
		break;
	case 4:
		*out = xnnd_build_scan(b, XNND_REDUCE_SUM, x, -1, false, false);
		break;
	case 5:
		*out = xnnd_build_layer_norm(b, x, &norm, in[1], XNND_NO_VALUE);
		break;
	case 6:
		*out = xnnd_build_group_norm(b, x, 0, 0, XNND_NO_VALUE, XNND_NO_VALUE);
		break;
	case 7:
		*out = xnnd_build_batch_norm(b, x, x, x, 0, XNND_NO_VALUE, XNND_NO_VALUE);
		break;
	default:
		*out = xnnd_build_layer_norm(b, x, &norm, XNND_NO_VALUE, XNND_NO_VALUE);
	}
}

TEST_REFUSALS(bad_operands_are_refused, build_refused, refusals)

void test_suite(TCase *tests)
{
	tcase_add_test(tests, reduce_matches_its_definition);
	tcase_add_test(tests, an_empty_axis_after_a_long_one_gives_the_identity);
	tcase_add_test(tests, a_long_mean_keeps_its_precision);
	tcase_add_test(tests, the_extremes_of_bool_are_any_and_all);
	tcase_add_test(tests, scan_matches_its_definition);
	tcase_add_test(tests, arg_best_breaks_ties_as_asked_and_prefers_nan);
	tcase_add_test(tests, top_k_is_sorted_and_stable);
	tcase_add_test(tests, softmax_matches_its_definition);
	tcase_add_test(tests, layer_norm_matches_its_definition);
	tcase_add_test(tests, group_batch_and_local_norms_match_their_definitions);
	tcase_add_test(tests, bad_operands_are_refused);
}
