/*
 * The passes and the memory plan: random graphs give the same results with and without them. Half of the graphs have
 * only small whole numbers, so that ties, casts and quantised operators must agree to the last bit.
 */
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
#include "lib/ops/resize.h"
#include "tests/support/naive.h"

#define N_NODES 22
#define N_GRAPHS 100 /* in each test */
#define MAX_ELEMENTS 3000

struct maker {
	struct xnnd_builder *b;
	uint64_t seed;
	bool is_exact;
	uint32_t values[N_NODES + 2], n_values;
};

/* Adds nodes that read @x, and perhaps an earlier value. */
typedef uint32_t make_fn(struct maker *m, uint32_t x);

static int pick(struct maker *m, int low, int high)
{
	return test_between(&m->seed, low, high);
}

static const struct xnnd_shape *shape_of(const struct maker *m, uint32_t x)
{
	return xnnd_build_shape(m->b, x);
}

static int pick_axis(struct maker *m, uint32_t x)
{
	return pick(m, 0, shape_of(m, x)->rank - 1);
}

/* A constant of numbers from -@limit to @limit. */
static uint32_t whole_numbers(struct maker *m, enum xnnd_dtype dtype, const struct xnnd_shape *shape, int limit)
{
	struct xnnd_tensor numbers = test_random_ints(&m->seed, dtype, shape, -limit, limit);
	uint32_t value = xnnd_build_constant(m->b, dtype, shape, numbers.data);

	free((void *)numbers.data);
	return value;
}

static uint32_t make_unary(struct maker *m, uint32_t x)
{
	static const enum xnnd_unary_fn fns[] = { XNND_CLAMP,	   XNND_TANH,	    XNND_SIGMOID, XNND_NEG,
						  XNND_HARD_SWISH, XNND_LEAKY_RELU, XNND_SIN };

	return xnnd_build_unary_with(m->b, fns[pick(m, 0, XNND_COUNT(fns) - 1)], x, -0.25f, 0.5f);
}

/* An earlier value that broadcasts to @x if there is one, or else a constant that does. */
static uint32_t pick_partner(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape = *shape_of(m, x);

	for (int attempt = pick(m, 0, 3) * 4; attempt > 0; attempt--) {
		uint32_t other = m->values[pick(m, 0, (int)m->n_values - 1)];
		struct xnnd_shape both = shape;

		if (xnnd_shape_broadcast(&both, shape_of(m, other)) && xnnd_shape_equal(&both, &shape))
			return other;
	}
	for (int i = 0; i < shape.rank; i++)
		shape.dims[i] = pick(m, 0, 2) ? 1 : shape.dims[i];
	return m->is_exact ? whole_numbers(m, XNND_F32, &shape, 9)
			   : test_build_random(m->b, test_random(&m->seed), XNND_F32, &shape);
}

static uint32_t make_binary(struct maker *m, uint32_t x)
{
	static const enum xnnd_binary_fn fns[] = { XNND_ADD, XNND_ADD, XNND_SUB, XNND_MUL, XNND_MAXIMUM, XNND_PRELU };
	uint32_t operands[2] = { x, pick_partner(m, x) };
	int first = !pick(m, 0, 3);

	return xnnd_build_binary(m->b, fns[pick(m, 0, XNND_COUNT(fns) - 1)], operands[first], operands[!first]);
}

static uint32_t make_transpose(struct maker *m, uint32_t x)
{
	int from = pick_axis(m, x);

	return xnnd_build_move_axis(m->b, x, from, pick_axis(m, x));
}

static uint32_t make_reshape(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape = { .rank = pick(m, 2, 5) };
	int64_t left = (int64_t)xnnd_build_count(m->b, x);
	int axis = pick_axis(m, x);

	if (pick(m, 0, 1) && shape_of(m, x)->rank < 6)
		return shape_of(m, x)->dims[axis] == 1 && shape_of(m, x)->rank > 1
			       ? xnnd_build_squeeze(m->b, x, axis)
			       : xnnd_build_unsqueeze(m->b, x, axis);
	for (int i = 0; i < shape.rank; left /= shape.dims[i++]) {
		shape.dims[i] = i + 1 == shape.rank ? left
				: pick(m, 0, 1)	    ? XNND_MAX(shape_of(m, x)->dims[i], 1)
						    : pick(m, 1, 6);
		while (left % shape.dims[i])
			shape.dims[i]--;
	}
	return xnnd_build_reshape(m->b, x, &shape);
}

static uint32_t make_slice(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), start = pick(m, 0, (int)shape_of(m, x)->dims[axis] / 2), step = pick(m, -1, 3);

	return step < 0 ? xnnd_build_range_of(m->b, x, axis, -1, INT64_MIN, -1)
			: xnnd_build_range_of(m->b, x, axis, start, INT64_MAX, step == 2 ? 2 : 1);
}

static uint32_t make_concat(struct maker *m, uint32_t x)
{
	uint32_t parts[] = { xnnd_build_broadcast(m->b, pick_partner(m, x), shape_of(m, x)), x, x };
	int axis = pick_axis(m, x);

	return xnnd_build_concat(m->b, parts, (uint32_t)pick(m, 2, 3), axis);
}

static uint32_t make_pad(struct maker *m, uint32_t x)
{
	struct xnnd_pad_params pad = { .mode = pick(m, 0, 2) ? XNND_PAD_CONSTANT : XNND_PAD_EDGE };
	int axis = pick_axis(m, x);

	pad.before[axis] = pick(m, 0, 2);
	pad.after[axis] = pick(m, 0, 1);
	return xnnd_build_pad(m->b, x, &pad, XNND_NO_VALUE);
}

static uint32_t make_broadcast(struct maker *m, uint32_t x)
{
	struct xnnd_shape shape;
	int axis = pick(m, 0, shape_of(m, x)->rank);

	if (shape_of(m, x)->rank == XNND_MAX_RANK)
		return x;
	shape = *shape_of(m, x = xnnd_build_unsqueeze(m->b, x, axis));
	shape.dims[axis] = pick(m, 1, 3);
	return xnnd_build_broadcast(m->b, x, &shape);
}

static uint32_t make_gather(struct maker *m, uint32_t x)
{
	uint32_t indices = xnnd_build_ints(m->b, XNND_I32, &XNND_SHAPE(3), (int64_t[]){ -1, 0, 0 });

	return xnnd_build_gather(m->b, x, indices, pick_axis(m, x), 0);
}

static uint32_t make_reduction(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), kind = pick(m, 0, 2);

	return kind ? xnnd_build_reduce(m->b, kind == 1 ? XNND_REDUCE_MEAN : XNND_REDUCE_MAX, x, 1u << axis, true)
		    : xnnd_build_softmax(m->b, x, axis, false);
}

/* Plans a convolution if @x has the axes for one, or else a linear layer. Returns the shape of the weights. */
static struct xnnd_shape pick_layer(struct maker *m, uint32_t x, struct xnnd_conv_options *options)
{
	struct xnnd_shape shape = *shape_of(m, x);
	bool is_conv = shape.rank == 3 || shape.rank == 4;

	*options = (struct xnnd_conv_options){ xnnd_window_unit(), 1, .channels_first = pick(m, 0, 3) };

	int channel_axis = is_conv && options->channels_first ? 1 : shape.rank - 1;
	int64_t depth = shape.dims[channel_axis], width = pick(m, 0, 1) && depth < 20 ? depth : pick(m, 1, 9);

	if (!is_conv)
		return XNND_SHAPE(width, depth);
	options->groups = width == depth && !pick(m, 0, 2) ? depth : 1;
	options->transposed = width == depth && !pick(m, 0, 3);
	for (int i = 1, axis = 0; i < shape.rank; i++) {
		if (i == channel_axis)
			continue;
		options->window.before[axis] = options->window.after[axis] = pick(m, 0, 1);
		options->window.stride[axis] = pick(m, 0, 4) ? 1 : 2;
		shape.dims[i] = 2 * options->window.before[axis++] + 1;
	}
	shape.dims[0] = width;
	shape.dims[channel_axis] = depth / options->groups;
	return shape;
}

static uint32_t apply_layer(struct maker *m, uint32_t x, uint32_t weights, const struct xnnd_conv_options *options)
{
	return shape_of(m, weights)->rank > 2 ? xnnd_build_conv(m->b, x, weights, XNND_NO_VALUE, options)
					      : xnnd_build_linear(m->b, x, weights, XNND_NO_VALUE, false);
}

static uint32_t make_layer(struct maker *m, uint32_t x)
{
	struct xnnd_conv_options options;
	struct xnnd_shape shape = pick_layer(m, x, &options);
	uint32_t weights = xnnd_build_binary_scalar(m->b, XNND_MUL, test_build_random(m->b, m->seed, XNND_F32, &shape),
						    1 / sqrt((double)xnnd_shape_span(&shape, 1, shape.rank)));

	return apply_layer(m, x, weights, &options);
}

static uint32_t make_pool(struct maker *m, uint32_t x)
{
	struct xnnd_pool_options options = { .fn = m->is_exact ? XNND_POOL_MAX : (enum xnnd_pool_fn)pick(m, 0, 2),
					     .window = xnnd_window_unit() };

	options.channels_first = pick(m, 0, 1);
	options.ceil_mode = pick(m, 0, 1);
	for (int axis = 0; axis < XNND_MAX_SPATIAL; axis++) {
		options.window.before[axis] = options.window.after[axis] = pick(m, 0, 1);
		options.window.size[axis] = 2 * options.window.before[axis] + 1;
		options.window.stride[axis] = pick(m, 1, 2);
	}
	return shape_of(m, x)->rank < 3 || shape_of(m, x)->rank > 5 ? x : xnnd_build_pool(m->b, x, &options);
}

static uint32_t make_resize(struct maker *m, uint32_t x)
{
	struct xnnd_resize_options options = { .mode = m->is_exact ? XNND_RESIZE_NEAREST : XNND_RESIZE_LINEAR };
	int axis = pick_axis(m, x);

	memcpy(options.sizes, shape_of(m, x)->dims, sizeof(options.sizes));
	options.sizes[axis] = pick(m, 0, 1) ? 2 * options.sizes[axis] : pick(m, 1, 5);
	return xnnd_build_resize(m->b, x, &options);
}

/* These may work in place, and read what they write. */
static uint32_t make_update(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), last = (int)shape_of(m, x)->dims[axis] - 1;
	uint32_t source = xnnd_build_broadcast(m->b, pick_partner(m, x), shape_of(m, x));
	uint32_t update = xnnd_build_narrow(m->b, source, axis, pick(m, 0, last), 1);
	int64_t start[XNND_MAX_RANK] = { 0 };

	start[axis] = pick(m, 0, last);
	if (pick(m, 0, 1))
		return xnnd_build_update_slice(m->b, x, update, start);

	uint32_t indices = whole_numbers(m, XNND_I64, shape_of(m, update), last);

	return xnnd_build_scatter_elements(m->b, x, indices, update, axis, XNND_SCATTER_ADD);
}

static uint32_t make_product(struct maker *m, uint32_t x)
{
	const struct xnnd_shape *shape = shape_of(m, x);
	uint32_t y = xnnd_build_broadcast(m->b, pick_partner(m, x), shape);

	if (shape->rank < 2 || shape->dims[shape->rank - 2] > 64)
		return x;
	y = xnnd_build_matmul(m->b, x, xnnd_build_move_axis(m->b, y, shape->rank - 2, shape->rank - 1));
	return xnnd_build_binary_scalar(m->b, XNND_DIV, y, (double)shape->dims[shape->rank - 1]);
}

static uint32_t make_choice(struct maker *m, uint32_t x)
{
	uint32_t y = pick_partner(m, x);

	return xnnd_build_select(m->b, xnnd_build_binary(m->b, XNND_LESS, x, y), y, x);
}

static uint32_t make_doubles(struct maker *m, uint32_t x)
{
	x = make_slice(m, make_transpose(m, xnnd_build_cast(m->b, x, XNND_F64)));
	return xnnd_build_cast(m->b, make_unary(m, x), XNND_F32);
}

/* Adds the sum of nothing, or the mean of everything as a scalar. */
static uint32_t make_degenerate(struct maker *m, uint32_t x)
{
	uint32_t nothing = xnnd_build_narrow(m->b, x, pick_axis(m, x), 0, 0), all = (1u << shape_of(m, x)->rank) - 1;
	uint32_t scalar = pick(m, 0, 1) ? xnnd_build_reduce(m->b, XNND_REDUCE_SUM, nothing, all, false)
					: xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, x, all, false);

	return xnnd_build_binary(m->b, XNND_ADD, make_unary(m, scalar), x);
}

/* A layer norm only if the axes happen to be the last ones, both times. */
static uint32_t make_norm(struct maker *m, uint32_t x)
{
	uint32_t all = (1u << shape_of(m, x)->rank) - 1, axes = all >> pick_axis(m, x);

	axes = pick(m, 0, 2) ? all - axes / 2 : axes;
	if (pick(m, 0, 1))
		x = xnnd_build_binary(m->b, XNND_SUB, x,
				      xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, x, pick(m, 0, 3) ? axes : 1, true));

	uint32_t variance =
		xnnd_build_reduce(m->b, XNND_REDUCE_MEAN, xnnd_build_unary(m->b, XNND_SQUARE, x), axes, true);

	return xnnd_build_binary(
		m->b, XNND_MUL, x,
		xnnd_build_unary(m->b, XNND_RSQRT, xnnd_build_binary_scalar(m->b, XNND_ADD, variance, 0.5)));
}

static uint32_t make_whole_unary(struct maker *m, uint32_t x)
{
	static const struct xnnd_unary_params fns[] = {
		{ XNND_CLAMP, -20, 33 },   { XNND_CLAMP, 0, INFINITY }, { XNND_NEG, 0, 0 },
		{ XNND_LEAKY_RELU, 2, 0 }, { XNND_SIGN, 0, 0 },
	};

	return XNND_BUILD(m->b, &xnnd_op_unary, &fns[pick(m, 0, XNND_COUNT(fns) - 1)], x);
}

/* These take any type. */
static uint32_t make_moves(struct maker *m, uint32_t x)
{
	static make_fn *const moves[] = { make_transpose, make_reshape, make_slice, make_pad, make_gather, make_pool };

	for (int n = pick(m, 0, 2); n > 0; n--)
		x = moves[pick(m, 0, XNND_COUNT(moves) - 1)](m, x);
	return x;
}

/* No whole number lies half way between two steps of an odd scale. */
static uint32_t make_quantized(struct maker *m, uint32_t x)
{
	static const int32_t zeros[] = { 0, 0, 7, 127 };
	int32_t zero = zeros[pick(m, 0, XNND_COUNT(zeros) - 1)];
	float scale = pick(m, 0, 2) ? 1 : 3;

	x = xnnd_build_quantize_fixed(m->b, x, pick(m, 0, 2) ? XNND_I8 : XNND_U8, scale, zero);
	return xnnd_build_dequantize_fixed(m->b, pick(m, 0, 3) ? x : make_moves(m, x), scale, zero);
}

static uint32_t make_whole_binary(struct maker *m, uint32_t x)
{
	return make_quantized(m, make_binary(m, x));
}

static uint32_t make_whole_layer(struct maker *m, uint32_t x)
{
	struct xnnd_conv_options options;
	struct xnnd_shape shape = pick_layer(m, x = make_moves(m, make_quantized(m, x)), &options);
	uint32_t weights = whole_numbers(m, XNND_I8, &shape, 2);
	uint32_t scales = whole_numbers(m, XNND_F32, &XNND_SHAPE(pick(m, 0, 1) ? shape.dims[0] : 1), 1);

	weights = xnnd_build_dequantize(m->b, weights, xnnd_build_binary_scalar(m->b, XNND_ADD, scales, 2),
					XNND_NO_VALUE, &(struct xnnd_quant_params){ .dtype = XNND_I8 });
	x = apply_layer(m, x, weights, &options);
	if (pick(m, 0, 1))
		x = xnnd_build_unary_with(m->b, XNND_CLAMP, x, -100, 200);
	return pick(m, 0, 2) ? make_quantized(m, x) : xnnd_build_unary(m->b, XNND_ROUND, x);
}

static uint32_t make_typed(struct maker *m, uint32_t x)
{
	static const enum xnnd_dtype dtypes[] = { XNND_I8, XNND_U8, XNND_I16, XNND_I32, XNND_I64, XNND_F64, XNND_BOOL };
	enum xnnd_dtype dtype = dtypes[pick(m, 0, XNND_COUNT(dtypes) - 1)];
	uint32_t y = xnnd_build_cast(m->b, pick_partner(m, x), dtype);

	x = xnnd_build_binary(m->b, pick(m, 0, 1) ? XNND_SUB : XNND_MINIMUM, xnnd_build_cast(m->b, x, dtype), y);
	return xnnd_build_cast(m->b, make_moves(m, x), XNND_F32);
}

static uint32_t make_order(struct maker *m, uint32_t x)
{
	int axis = pick_axis(m, x), kind = pick(m, 0, 5);
	uint32_t best[2];

	if (kind < 2)
		return xnnd_build_reduce(m->b, kind ? XNND_REDUCE_MIN : XNND_REDUCE_MAX, x, 1u << axis, true);
	if (kind == 2)
		return xnnd_build_scan(m->b, XNND_REDUCE_MAX, x, axis, false, true);
	if (kind == 3)
		best[1] = xnnd_build_arg_best(m->b, x, &(struct xnnd_arg_params){ axis, false, true }, true);
	else
		xnnd_build_top_k(m->b, x, axis, (shape_of(m, x)->dims[axis] + 1) / 2, kind == 4, best);
	return pick(m, 0, 1) ? xnnd_build_gather_elements(m->b, x, best[1], axis)
			     : xnnd_build_cast(m->b, best[1], XNND_F32);
}

static make_fn *pick_maker(struct maker *m)
{
	static make_fn *const shared[] = {
		make_transpose, make_transpose, make_reshape, make_reshape, make_slice,	 make_concat, make_pad,
		make_broadcast, make_gather,	make_pool,    make_resize,  make_update, make_choice,
	};
	static make_fn *const real[] = {
		make_unary, make_unary, make_binary,  make_binary,  make_binary,     make_reduction,
		make_layer, make_layer, make_product, make_doubles, make_degenerate, make_norm,
	};
	static make_fn *const whole[] = {
		make_whole_unary,  make_whole_unary, make_quantized,   make_quantized, make_whole_binary,
		make_whole_binary, make_whole_layer, make_whole_layer, make_typed,     make_order,
	};

	if (pick(m, 0, 1))
		return shared[pick(m, 0, XNND_COUNT(shared) - 1)];
	return m->is_exact ? whole[pick(m, 0, XNND_COUNT(whole) - 1)] : real[pick(m, 0, XNND_COUNT(real) - 1)];
}

/* The context is a maker with only its seed and its kind. */
static void build_random(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct maker *start = context;
	struct maker m = { b, start->seed, start->is_exact, { in[0], in[1] }, 2 };

	for (int n = 0; n < N_NODES && xnnd_build_ok(b); n++) {
		uint32_t x = m.values[pick(&m, 0, 3) ? (int)m.n_values - 1 : pick(&m, 0, (int)m.n_values - 1)];
		uint32_t y = pick_maker(&m)(&m, x);

		if (xnnd_build_count(b, y) <= XNND_MAX(MAX_ELEMENTS, 3 * xnnd_build_count(b, in[0])))
			m.values[m.n_values++] = y;
	}
	out[0] = m.values[m.n_values - 1];
	for (int k = 1; k < 3; k++)
		out[k] = m.values[pick(&m, 0, (int)m.n_values - 1)];
}

START_TEST(random_graphs_give_the_same_results_optimised)
{
	for (uint64_t n = 0; n < N_GRAPHS; n++) {
		uint64_t seed = (uint64_t)_i * N_GRAPHS + n;
		struct maker start = { .seed = seed, .is_exact = _i % 2 };
		struct test_graph graph = { .build = build_random, .context = &start, .n_outputs = 3 };
		struct xnnd_shape shape = { .rank = test_between(&seed, 3, 4) };

		for (int i = 0; i < shape.rank; i++)
			shape.dims[i] = test_between(&seed, 1, i ? 8 : 2);
		if (n == 0) { /* large enough for tiles, blocks and threads */
			shape = XNND_SHAPE(2, test_between(&seed, 9, 19), 37, test_between(&seed, 50, 70));
			graph.n_threads = 2;
		}
		for (int i = 0; i < 2; i++)
			graph.inputs[i] = start.is_exact ? test_random_ints(&seed, XNND_F32, &shape, -40, 40)
							 : test_random_tensor(&seed, XNND_F32, &shape);
		test_assert_optimised_agrees(&graph, start.is_exact ? 0 : 1e-4);
		for (int i = 0; i < 2; i++)
			free((void *)graph.inputs[i].data);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, random_graphs_give_the_same_results_optimised, 0,
			    getenv("XNND_LONG_TESTS") ? 400 : 12);
}
