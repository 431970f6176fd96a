/* Pooling, resizing and the DFT. A case's number is its seed. */
#include "lib/ops/grid-sample.h"
#include "lib/ops/movement.h"
#include "lib/ops/pooling.h"
#include "lib/ops/resize.h"
#include "lib/ops/signal.h"
#include "tests/support/naive.h"

#define N_CASES 200

struct pooling {
	struct xnnd_pool_options options;
	bool positions;
};

static void build_pool(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct pooling *c = context;

	*out = (c->positions ? xnnd_build_pool_positions : xnnd_build_pool)(b, in[0], &c->options);
}

static double pooled(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct pooling *c = context;
	const struct xnnd_window *w = &c->options.window;
	struct xnnd_shape taps = { in->shape.rank - 2, { w->size[0], w->size[1], w->size[2] } };
	double top = -INFINITY, sum = 0, n_inside = 0, n_padded = 0, best = -1;

	for (size_t t = 0; t < xnnd_shape_count(&taps); t++) {
		struct test_at tap = test_position(&taps, t), source = at;
		bool inside = true, padded = true;
		int64_t position = 0;

		for (int s = 0, axis = 1 + c->options.channels_first; s < taps.rank; s++, axis++) {
			source.i[axis] = at.i[axis] * w->stride[s] - w->before[s] + tap.i[s] * w->dilation[s];
			inside &= source.i[axis] >= 0 && source.i[axis] < in->shape.dims[axis];
			padded &= source.i[axis] < in->shape.dims[axis] + w->after[s];
			position = position * in->shape.dims[axis] + source.i[axis];
		}
		n_padded += padded;
		if (inside) {
			best = test_element(in, source) > top ? (double)position : best;
			top = fmax(top, test_element(in, source));
			sum += test_element(in, source);
			n_inside++;
		}
	}
	if (c->options.fn == XNND_POOL_MAX)
		return c->positions ? best : top;
	return n_inside ? sum / (c->options.fn == XNND_POOL_AVERAGE ? n_inside : n_padded) : 0;
}

/* Chooses one axis of the window and an input length for it, and returns PyTorch's output length. */
static int64_t choose_axis(uint64_t *seed, struct xnnd_pool_options *options, int s, int longest, int64_t *length)
{
	struct xnnd_window *w = &options->window;

	w->size[s] = test_between(seed, 1, 4);
	w->stride[s] = test_between(seed, 1, 3);
	w->dilation[s] = test_between(seed, 0, 3) ? 1 : 2;
	w->before[s] = test_between(seed, 0, 1) * test_between(seed, 0, 2);
	w->after[s] =
		test_between(seed, 0, 1) * test_between(seed, 0, XNND_MIN((int)w->size[s] - 1, (int)w->stride[s]));

	int64_t spare = w->before[s] + w->after[s] - (w->size[s] - 1) * w->dilation[s] - 1;

	*length = XNND_MAX(-spare, 1) + test_between(seed, longest > 50 ? 50 : 0, longest);

	int64_t n = (*length + spare + (options->ceil_mode ? w->stride[s] - 1 : 0)) / w->stride[s] + 1;

	return n - (options->ceil_mode && (n - 1) * w->stride[s] >= *length + w->before[s]);
}

TEST_CASES(pool_matches_its_definition, 0, N_CASES)
{
	static const enum xnnd_dtype dtypes[] = { XNND_F32, XNND_F32, XNND_F32, XNND_F64, XNND_I8, XNND_U8, XNND_I16 };
	uint64_t seed = number;
	enum xnnd_dtype dtype = number == 1 ? XNND_F32 : dtypes[test_between(&seed, 0, 6)];
	enum xnnd_pool_fn fn =
		xnnd_dtype_is_float(dtype) ? (enum xnnd_pool_fn)test_between(&seed, 0, 2) : XNND_POOL_MAX;
	struct pooling c = { { fn, xnnd_window_unit(), number % 4 == 0, number % 5 < 2 },
			     number % 8 == 0 && fn == XNND_POOL_MAX };
	int n_axes = 1 + number % 3, first = 1 + c.options.channels_first, longest[] = { 30, number == 1 ? 60 : 12, 3 };
	struct xnnd_shape shape = { n_axes + 2, { number == 1 ? 2 : test_between(&seed, 1, 2) } };

	shape.dims[c.options.channels_first ? 1 : n_axes + 1] =
		number == 1 ? 9 : test_between(&seed, 1, number % 6 == 3 ? 300 : 20);

	struct xnnd_shape out = shape;

	for (int s = 0; s < n_axes; s++)
		out.dims[first + s] = choose_axis(&seed, &c.options, s, longest[n_axes - 1], &shape.dims[first + s]);

	struct test_graph graph = { build_pool, &c, .inputs = { test_random_tensor(&seed, dtype, &shape) } };

	test_assert_naive(&graph, c.positions ? XNND_I64 : dtype, &out, pooled, test_tolerance(dtype));
}

struct adaptive {
	enum xnnd_pool_fn fn;
	int64_t sizes[2];
};

static void build_adaptive(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct adaptive *c = context;

	*out = xnnd_build_adaptive_pool(b, c->fn, in[0], c->sizes);
}

static double adapted(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct adaptive *c = context;
	const int64_t *dims = in->shape.dims;
	double top = -INFINITY, sum = 0, n = 0;

	for (int64_t y = at.i[2] * dims[2] / c->sizes[0]; y * c->sizes[0] < (at.i[2] + 1) * dims[2]; y++) {
		for (int64_t x = at.i[3] * dims[3] / c->sizes[1]; x * c->sizes[1] < (at.i[3] + 1) * dims[3]; x++, n++) {
			double value = test_element(in, (struct test_at){ { at.i[0], at.i[1], y, x } });

			top = fmax(top, value);
			sum += value;
		}
	}
	return c->fn == XNND_POOL_MAX ? top : sum / n;
}

TEST_CASES(adaptive_pool_matches_its_definition, 0, N_CASES / 4)
{
	uint64_t seed = number;
	struct adaptive c = { (enum xnnd_pool_fn)(number % 2),
			      { test_between(&seed, 1, 4), test_between(&seed, 1, 7) } };
	struct xnnd_shape shape = XNND_SHAPE(2, 3, test_between(&seed, 1, 12), test_between(&seed, 1, 30));
	struct test_graph graph = { build_adaptive, &c, .inputs = { test_random_tensor(&seed, XNND_F32, &shape) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(2, 3, c.sizes[0], c.sizes[1]), adapted, 1e-5);
}

static void build_resize(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_resize(b, in[0], context);
}

static double source_of(const struct xnnd_resize_options *o, double i, double length, double size)
{
	double centred = (2 * i + 1) * length / (2 * size);
	double sources[] = { centred - 0.5,
			     centred - 0.5,
			     size > 1 ? centred - 0.5 : 0,
			     size > 1 ? i * (length - 1) / (size - 1) : 0,
			     i * length / size,
			     centred };

	return sources[o->grid];
}

static double weight_of(const struct xnnd_resize_options *o, double offset, double scale)
{
	double d = fabs(offset) * (o->antialias && scale < 1 ? scale : 1), a = o->cubic_a;
	bool nearest[] = { offset >= -0.5 && offset<0.5, offset> - 0.5 && offset <= 0.5, offset > -1 && offset <= 0,
			   offset >= 0 && offset < 1 };

	if (o->mode == XNND_RESIZE_NEAREST)
		return nearest[o->rounding];
	if (o->mode == XNND_RESIZE_LINEAR)
		return d < 1 ? 1 - d : 0;
	return d < 1 ? (a + 2) * pow(d, 3) - (a + 3) * d * d + 1 : d < 2 ? a * (pow(d, 3) - 5 * d * d + 8 * d - 4) : 0;
}

static double resized_from(const struct xnnd_resize_options *o, const struct xnnd_tensor *in, struct test_at at,
			   int axis)
{
	if (axis == in->shape.rank)
		return test_element(in, at);

	int64_t length = in->shape.dims[axis], size = o->sizes[axis], reach = 2 * length / size + 3;
	double source = source_of(o, (double)at.i[axis], (double)length, (double)size), sum = 0, total = 0;

	if (size == length)
		return resized_from(o, in, at, axis + 1);
	for (int64_t i = (int64_t)source - reach; i <= (int64_t)source + reach; i++) {
		double weight = weight_of(o, (double)i - source, (double)size / (double)length);

		at.i[axis] = XNND_MIN(XNND_MAX(i, 0), length - 1);
		if (weight != 0 && (!o->exclude_outside || at.i[axis] == i)) {
			sum += weight * resized_from(o, in, at, axis + 1);
			total += weight;
		}
	}
	return sum / total;
}

static double resized(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	return resized_from(context, in, at, 0);
}

TEST_CASES(resize_matches_its_definition, 0, N_CASES)
{
	uint64_t seed = number;
	struct xnnd_resize_options o = { (enum xnnd_resize_mode)(number % 3),
					 (enum xnnd_resize_grid)test_between(&seed, 0, number % 3 ? 4 : 5),
					 (enum xnnd_resize_rounding)test_between(&seed, 0, 3),
					 .cubic_a = -0.75f,
					 .exclude_outside = number % 3 && number % 4 == 0,
					 .antialias = number % 5 == 0 };
	struct xnnd_shape shape = number == 1 ? XNND_SHAPE(2, 100, 110)
					      : test_random_shape(&seed, test_between(&seed, 1, 4), 500),
			  out = shape;
	enum xnnd_dtype dtype = number % 7 ? XNND_F32 : XNND_F64;
	struct test_graph graph = { build_resize, &o, .inputs = { test_random_tensor(&seed, dtype, &shape) } };

	for (int n = 0; n < 2; n++) {
		int axis = test_between(&seed, number == 1, shape.rank - 1);

		out.dims[axis] = test_between(&seed, 1, 2 * (int)shape.dims[axis] + 1);
	}
	memcpy(o.sizes, out.dims, sizeof(o.sizes));
	test_assert_naive(&graph, dtype, &out, resized, test_tolerance(dtype));
}

TEST_CASES(nearest_doubling_repeats_each_element, 1, 10)
{
	uint64_t seed = number;
	struct xnnd_resize_options o = { XNND_RESIZE_NEAREST, .sizes = { 3, 10, 2 * (int64_t)number },
					 .scales = { 1, 2, 2 } };
	struct test_graph graph = { build_resize, &o,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(3, 5, number)) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(3, 10, o.sizes[2]), resized, 0);
}

struct transform {
	int64_t length;
	int axis;
	bool inverse, onesided;
};

static void build_dft(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct transform *c = context;

	*out = xnnd_build_dft(b, in[0], c->axis, c->length, c->inverse, c->onesided);
}

static double transformed(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct transform *c = context;
	int64_t k = at.i[c->axis], part = at.i[2];
	double sum = 0;

	for (int64_t i = 0; i < c->length; i++) {
		bool mirrored = c->inverse && c->onesided && i > c->length / 2;
		double angle = (c->inverse ? 2 : -2) * M_PI * (double)(i * k % c->length) / (double)c->length;

		at.i[c->axis] = mirrored ? c->length - i : i;
		for (at.i[2] = 0; at.i[c->axis] < in->shape.dims[c->axis] && at.i[2] < in->shape.dims[2]; at.i[2]++)
			sum += test_element(in, at) * (mirrored && at.i[2] ? -1 : 1) *
			       cos(angle + (double)(at.i[2] - part) * M_PI / 2);
	}
	return c->inverse ? sum / (double)c->length : sum;
}

static const int lengths[] = { 1, 2, 3, 4, 6, 7, 8, 17, 22, 30, 34, 39, 49, 64, 97, 105, 400, 512 };

TEST_CASES(dft_matches_its_definition, 0, 8 * XNND_COUNT(lengths))
{
	uint64_t seed = number;
	int length = lengths[number / 8];
	struct transform c = { length, test_between(&seed, 0, 1), number & 1, number & 2 };
	struct xnnd_shape shape = XNND_SHAPE(1, 1, number & 4 ? 2 : 1), out;
	enum xnnd_dtype dtype = number % 11 == 0 && length < 100 ? XNND_F64 : XNND_F32;

	shape.dims[!c.axis] = length > 100 ? test_between(&seed, 1, 2) : test_between(&seed, 1, length > 50 ? 5 : 20);
	shape.dims[c.axis] = length + test_between(&seed, -1, 1);
	out = shape;
	out.dims[c.axis] = c.onesided && !c.inverse ? length / 2 + 1 : length;
	out.dims[2] = c.onesided && c.inverse ? 1 : 2;

	struct test_graph graph = { build_dft, &c, .inputs = { test_random_tensor(&seed, dtype, &shape) } };

	test_assert_naive(&graph, dtype, &out, transformed, test_tolerance(dtype));
}

START_TEST(dft_spreads_its_rows_over_threads)
{
	uint64_t seed = 1;
	struct transform c = { 20, 1, false, true };
	struct test_graph graph = { build_dft, &c,
				    .inputs = { test_random_tensor(&seed, XNND_F32, &XNND_SHAPE(1001, 20, 1)) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(1001, 11, 2), transformed, 1e-5);
}
END_TEST

static void build_two_means(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_adaptive_pool(b, XNND_POOL_AVERAGE, in[0], (int64_t[]){ 2 });
}

START_TEST(an_uneven_mean_of_infinity_is_infinite)
{
	struct test_graph graph = { build_two_means, .inputs = { { XNND_F32, XNND_SHAPE(1, 1, 5),
								   (float[]){ 1, 2, 6, 0, -INFINITY } } } };

	test_assert_gives(&graph, &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1, 1, 2), (float[]){ 3, -INFINITY } },
			  1e-6);
}
END_TEST

static void build_grid_sample(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_grid_sample(b, in[0], in[1], context);
}

TEST_CASES(zeros_outside_an_image_owe_nothing_to_its_edge, XNND_RESIZE_NEAREST, XNND_RESIZE_LINEAR + 1)
{
	struct xnnd_grid_options options = { (enum xnnd_resize_mode)number, XNND_OUTSIDE_ZEROS, true };
	float image[] = { NAN, 2, 6, INFINITY, 4, 8 }, grid[] = { -5, -1, -1, 7, 0.75f, -1 };
	float want[] = { 0, 0, number == XNND_RESIZE_NEAREST ? 6 : 5 };
	struct test_graph graph = { build_grid_sample, &options,
				    .inputs = { { XNND_F32, XNND_SHAPE(1, 1, 2, 3), image },
						{ XNND_F32, XNND_SHAPE(1, 1, 3, 2), grid } } };

	test_assert_gives(&graph, &(struct xnnd_tensor){ XNND_F32, XNND_SHAPE(1, 1, 1, 3), want }, 0);
}

static const struct test_refusal refusals[] = {
	{ 0, "out of range" }, { 1, "larger than" },	{ 2, "spatial axes" },
	{ 3, "cannot pool" },  { 4, "cannot make" },	{ 5, "weights, not" },
	{ 6, "length must" },  { 7, "neither a real" }, { 8, "out of range" },
};

static void build_refused(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	int number = *(const int *)context;
	struct xnnd_pool_options pool = { XNND_POOL_MAX, xnnd_window_unit(), true, true };
	struct xnnd_resize_options resize = { XNND_RESIZE_LINEAR, .sizes = { 2, 3, number == 4 ? -1 : INT64_MAX } };
	struct xnnd_taps table = { XNND_SHAPE(1, 1), &(int32_t){ 2 }, &(double){ 1 } };

	pool.window.size[0] = number ? 9 : INT64_MAX;
	switch (number) {
	case 0:
	case 1:
		*out = xnnd_build_pool(b, in[0], &pool);
		break;
	case 2:
		*out = xnnd_build_pool_positions(b, in[1], &pool);
		break;
	case 3:
		*out = xnnd_build_adaptive_pool(b, XNND_POOL_AVERAGE, in[0], &(int64_t){ -1 });
		break;
	case 4:
	case 5:
		*out = xnnd_build_resize(b, in[0], &resize);
		break;
	case 6:
	case 7:
		*out = xnnd_build_dft(b, in[0], 1, number == 6 ? 0 : 3, false, false);
		break;
	default:
		*out = xnnd_build_resample(b, in[0], 0, &table);
	}
}

TEST_REFUSALS(bad_operands_are_refused, build_refused, refusals)

void test_suite(TCase *tests)
{
	tcase_add_test(tests, pool_matches_its_definition);
	tcase_add_test(tests, adaptive_pool_matches_its_definition);
	tcase_add_test(tests, an_uneven_mean_of_infinity_is_infinite);
	tcase_add_test(tests, zeros_outside_an_image_owe_nothing_to_its_edge);
	tcase_add_test(tests, resize_matches_its_definition);
	tcase_add_test(tests, nearest_doubling_repeats_each_element);
	tcase_add_test(tests, dft_matches_its_definition);
	tcase_add_test(tests, dft_spreads_its_rows_over_threads);
	tcase_add_test(tests, bad_operands_are_refused);
}
