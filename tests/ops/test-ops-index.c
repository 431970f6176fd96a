/* Padding, transposes, gathers, scatters and frames. A case's number is its seed. */
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/signal.h"
#include "tests/support/naive.h"

#define N_CASES 150

static enum xnnd_dtype any_dtype(uint64_t *seed)
{
	static const enum xnnd_dtype dtypes[] = { XNND_F32, XNND_F32, XNND_I8, XNND_F16, XNND_I64 };

	return dtypes[test_between(seed, 0, XNND_COUNT(dtypes) - 1)];
}

static void build_pad(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_pad(b, in[0], context, in[1]);
}

static double padded(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct xnnd_pad_params *p = context;

	for (int axis = 0; axis < in->shape.rank; axis++) {
		int64_t low = XNND_MAX(-p->before[axis], 0),
			high = in->shape.dims[axis] - 1 + XNND_MIN(p->after[axis], 0);
		int64_t i = at.i[axis] - p->before[axis], repeats = p->mode == XNND_PAD_SYMMETRIC;

		while (i < low || i > high) {
			if (p->mode == XNND_PAD_CONSTANT)
				return xnnd_element_get(in[1].dtype, in[1].data, 0);
			if (p->mode == XNND_PAD_EDGE || low == high)
				i = i < low ? low : high;
			else if (p->mode == XNND_PAD_WRAP)
				i += i < low ? high - low + 1 : low - high - 1;
			else
				i = i < low ? 2 * low - i - repeats : 2 * high - i + repeats;
		}
		at.i[axis] = i;
	}
	return test_element(in, at);
}

TEST_CASES(pad_matches_its_definition, 0, N_CASES)
{
	uint64_t seed = number;
	struct xnnd_pad_params params = { .mode = number % 5 };
	struct xnnd_shape shape = test_random_shape(&seed, number % 9, 300), out = shape;
	enum xnnd_dtype dtype = any_dtype(&seed);
	struct test_graph graph = { build_pad, &params, .inputs = { test_random_tensor(&seed, dtype, &shape) } };

	graph.inputs[1] = test_random_ints(&seed, dtype, &XNND_SHAPE(1), 0, 2);
	for (int n = 0; shape.rank && n < 3; n++) {
		int axis = test_between(&seed, 0, shape.rank - 1), least = shape.dims[axis] > 2 ? -1 : 0;

		params.before[axis] = test_between(&seed, least, 5);
		params.after[axis] = test_between(&seed, least, 5);
		out.dims[axis] = shape.dims[axis] + params.before[axis] + params.after[axis];
	}
	test_assert_naive(&graph, dtype, &out, padded, 0);
}

static void build_transpose(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_move_axis(b, in[0], 1, 2);
}

static double transposed(const void *context XNND_UNUSED, const struct xnnd_tensor *in, struct test_at at)
{
	int64_t row = at.i[1];

	at.i[1] = at.i[2];
	at.i[2] = row;
	return test_element(in, at);
}

TEST_CASES(transpose_matches_its_definition, 0, N_CASES / 2)
{
	uint64_t seed = number;
	int64_t rows = test_between(&seed, 2, 40), columns = test_between(&seed, 2, 40);
	enum xnnd_dtype dtype = any_dtype(&seed);
	struct test_graph graph = { build_transpose,
				    .inputs = { test_random_tensor(&seed, dtype, &XNND_SHAPE(2, rows, columns)) } };

	test_assert_naive(&graph, dtype, &XNND_SHAPE(2, columns, rows), transposed, 0);
}

struct indexing {
	const struct xnnd_op *op;
	struct xnnd_index_params params;
	const struct xnnd_tensor *constant; /* the indices, if the graph is to know them */
};

static void build_indexing(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	const struct indexing *c = context;
	const struct xnnd_tensor *known = c->constant;
	uint32_t operands[] = { in[0], known ? xnnd_build_constant(b, known->dtype, &known->shape, known->data) : in[1],
				c->op->min_inputs == 3 ? in[2] : XNND_NO_VALUE };

	*out = xnnd_build_op(b, c->op, &c->params, operands, c->op->min_inputs);
}

static int64_t index_at(const struct xnnd_tensor *in, struct test_at at, int axis)
{
	return ((int64_t)test_element(&in[1], at) + in->shape.dims[axis]) % in->shape.dims[axis];
}

/* Which element of x goes with @at of a gather's result, or of a scatter's updates. */
static struct test_at locate(const struct indexing *c, const struct xnnd_tensor *in, struct test_at at)
{
	int axis = c->params.axis, batch = c->params.batch_dims, rank = in[1].shape.rank;
	struct test_at source = at, index = at;

	if (c->op == &xnnd_op_gather) {
		for (int i = batch; i < rank; i++)
			index.i[i] = at.i[axis + i - batch];
		source.i[axis] = index_at(in, index, axis);
		for (int i = axis + 1; i < in->shape.rank; i++)
			source.i[i] = at.i[i - 1 + rank - batch];
	} else if (c->op == &xnnd_op_gather_nd || c->op == &xnnd_op_scatter_nd) {
		int whole = batch + (int)in[1].shape.dims[rank - 1];

		for (int i = batch; i < in->shape.rank; i++) {
			index.i[rank - 1] = i - batch;
			source.i[i] = i < whole ? index_at(in, index, i) : at.i[rank - 1 + i - whole];
		}
	} else {
		source.i[axis] = index_at(in, at, axis);
	}
	return source;
}

static double gathered(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	return test_element(in, locate(context, in, at));
}

static double scattered(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	const struct indexing *c = context;
	double value = test_element(in, at);

	for (size_t i = 0; i < xnnd_shape_count(&in[2].shape); i++) {
		struct test_at target = locate(c, in, test_position(&in[2].shape, i));
		double update = xnnd_element_get(in[2].dtype, in[2].data, i);
		double results[] = { update, value + update, value * update, fmax(value, update), fmin(value, update) };

		if (memcmp(target.i, at.i, (size_t)in->shape.rank * sizeof(int64_t)) == 0)
			value = results[c->params.mode];
	}
	return value;
}

static void append(struct xnnd_shape *to, const struct xnnd_shape *from, int begin, int end)
{
	while (begin < end)
		to->dims[to->rank++] = from->dims[begin++];
}

/* Checks a gather whose result has @shape, or a scatter whose updates do. Indices are from -@limit to below it. */
static void check_indexing(uint64_t *seed, struct indexing *c, const struct xnnd_shape *x,
			   const struct xnnd_shape *indices, int64_t limit, const struct xnnd_shape *shape)
{
	bool scatters = c->op->min_inputs == 3;
	enum xnnd_dtype dtype = scatters ? (test_random(seed) & 1 ? XNND_F32 : XNND_F64) : any_dtype(seed);
	struct test_graph graph = { build_indexing, c, .inputs = { test_random_tensor(seed, dtype, x) } };

	graph.inputs[1] = test_random_ints(seed, test_random(seed) & 1 ? XNND_I32 : XNND_I64, indices, (int)-limit,
					   (int)limit - 1);
	if (scatters)
		graph.inputs[2] = test_random_tensor(seed, dtype, shape);
	c->params.mode = scatters ? (enum xnnd_scatter_mode)test_between(seed, 0, XNND_SCATTER_MIN) : 0;
	c->constant = test_random(seed) & 1 ? &graph.inputs[1] : NULL;
	test_assert_naive(&graph, dtype, scatters ? x : shape, scatters ? scattered : gathered, scatters ? 1e-5 : 0);
}

TEST_CASES(gather_matches_its_definition, 0, N_CASES)
{
	uint64_t seed = number;
	struct xnnd_shape x = test_random_shape(&seed, 1 + number % 5, number % 25 ? 600 : 60000), indices = { 0 },
			  out = { 0 };
	struct xnnd_shape own = test_random_shape(&seed, test_between(&seed, 0, 2), 6);
	struct indexing c = { &xnnd_op_gather, .params.axis = test_between(&seed, 0, x.rank - 1) };

	c.params.batch_dims = number % 3 ? 0 : test_between(&seed, 0, c.params.axis);
	append(&indices, &x, 0, c.params.batch_dims);
	append(&indices, &own, 0, own.rank);
	append(&out, &x, 0, c.params.axis);
	append(&out, &own, 0, own.rank);
	append(&out, &x, c.params.axis + 1, x.rank);
	check_indexing(&seed, &c, &x, &indices, x.dims[c.params.axis], &out);
}

TEST_CASES(indexing_by_elements_matches_its_definition, 0, N_CASES / 2)
{
	uint64_t seed = number;
	struct xnnd_shape x = test_random_shape(&seed, 1 + number / 2 % 8, 200), indices = x;
	struct indexing c = { number % 2 ? &xnnd_op_gather_elements : &xnnd_op_scatter_elements,
			      .params.axis = test_between(&seed, 0, x.rank - 1) };

	for (int axis = 0; axis < x.rank; axis++)
		indices.dims[axis] =
			test_between(&seed, number % 10 > 1, axis == c.params.axis ? 5 : (int)x.dims[axis]);
	check_indexing(&seed, &c, &x, &indices, x.dims[c.params.axis], &indices);
}

TEST_CASES(indexing_by_tuples_matches_its_definition, 0, N_CASES)
{
	uint64_t seed = number;
	struct xnnd_shape x = test_random_shape(&seed, 1 + number / 2 % 5, 150), indices = { 0 };
	struct xnnd_shape own = test_random_shape(&seed, test_between(&seed, 0, 2), 6);
	int batch = number % 2 ? test_between(&seed, 0, x.rank - 1) : 0, whole = test_between(&seed, batch, x.rank);
	struct indexing c = { number % 2 ? &xnnd_op_gather_nd : &xnnd_op_scatter_nd, .params.batch_dims = batch };
	int64_t limit = 100;

	append(&indices, &x, 0, batch);
	append(&indices, &own, 0, own.rank);

	struct xnnd_shape out = indices;

	append(&out, &x, whole, x.rank);
	indices.dims[indices.rank++] = whole - batch;
	for (int axis = batch; axis < whole; axis++)
		limit = XNND_MIN(limit, x.dims[axis]);
	check_indexing(&seed, &c, &x, &indices, limit, &out);
}

TEST_CASES(scatter_of_a_constant_box_is_a_block_copy, 0, N_CASES / 3)
{
	uint64_t seed = number;
	struct xnnd_shape x = test_random_shape(&seed, 1 + number % 5, 200), box = x, indices = { 0 };
	int depth = test_between(&seed, 1, x.rank);
	struct test_graph graph = { build_indexing, .inputs = { test_random_tensor(&seed, XNND_F32, &x) } };
	struct indexing c = { &xnnd_op_scatter_nd, .constant = &graph.inputs[1] };
	struct test_at start;
	struct test_outcome result;

	for (int axis = 0; axis < depth; axis++) {
		start.i[axis] = test_between(&seed, 0, (int)x.dims[axis] / 2);
		box.dims[axis] -= start.i[axis] + test_between(&seed, 0, x.dims[axis] > 2);
	}
	append(&indices, &box, 0, depth);
	indices.dims[indices.rank++] = depth;
	graph.context = &c;
	graph.inputs[1] = test_random_tensor(&seed, XNND_I64, &indices);
	graph.inputs[2] = test_random_tensor(&seed, XNND_F32, &box);
	for (size_t i = 0; i < xnnd_shape_count(&indices); i++)
		((int64_t *)graph.inputs[1].data)[i] = start.i[i % depth] + test_position(&indices, i).i[i % depth];
	assert_ok(test_graph_run(&graph, &result), &result.err);
	ck_assert_ptr_null(strstr(result.steps, "scatter"));
	test_outcome_fini(&result);
	test_assert_naive(&graph, XNND_F32, &x, scattered, 0);
}

static void build_one_hot(struct xnnd_builder *b, const void *context XNND_UNUSED, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_one_hot(b, in[0], 4, 1, xnnd_build_scalar(b, XNND_F32, 2), xnnd_build_scalar(b, XNND_F32, 7));
}

static double encoded(const void *context XNND_UNUSED, const struct xnnd_tensor *in, struct test_at at)
{
	int64_t index = (int64_t)test_element(in, (struct test_at){ { at.i[0], at.i[2] } });

	return index == at.i[1] || index == at.i[1] - 4 ? 7 : 2;
}

START_TEST(one_hot_counts_from_the_end_and_ignores_what_is_out_of_range)
{
	uint64_t seed = 1;
	struct test_graph graph = { build_one_hot,
				    .inputs = { test_random_ints(&seed, XNND_I32, &XNND_SHAPE(9, 7), -6, 6) } };

	test_assert_naive(&graph, XNND_F32, &XNND_SHAPE(9, 4, 7), encoded, 0);
}
END_TEST

static void build_frames(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_frames(b, in[0], 1, 5, *(const int *)context);
}

static double framed(const void *context, const struct xnnd_tensor *in, struct test_at at)
{
	return test_element(in, (struct test_at){ { at.i[0], at.i[1] * *(const int *)context + at.i[2], at.i[3] } });
}

TEST_CASES(frames_overlap_touch_or_leave_gaps, 1, 15)
{
	uint64_t seed = number;
	struct test_graph graph = { build_frames, &number,
				    .inputs = { test_random_tensor(&seed, XNND_I16, &XNND_SHAPE(2, 17, 3)) } };

	test_assert_naive(&graph, XNND_I16, &XNND_SHAPE(2, 12 / number + 1, 5, 3), framed, 0);
}

static const struct test_refusal refusals[] = {
	{ 0, "out of range" }, { 1, "out of range" },	    { 2, "no axis 3" },	   { 3, "int32 or int64" },
	{ 4, "do not fit" },   { 5, "updates must be" },    { 6, "does not fit" }, { 7, "cannot pad" },
	{ 8, "cannot crop" },  { 9, "past the limit" },	    { 10, "no frames" },   { 11, "out of range" },
	{ 12, "batch axes" },  { 13, "nothing to repeat" },
};

static uint32_t build_bad_pad(struct xnnd_builder *b, uint32_t x, enum xnnd_pad_mode mode, int64_t amount)
{
	return xnnd_build_pad(b, x, &(struct xnnd_pad_params){ mode, { amount }, { amount } }, XNND_NO_VALUE);
}

static void build_refused(struct xnnd_builder *b, const void *context, const uint32_t *in, uint32_t *out)
{
	uint32_t x = in[0], indices = in[1], row = xnnd_build_full(b, XNND_F32, &XNND_SHAPE(4), 1);

	switch (*(const int *)context) {
	case 0:
		*out = xnnd_build_gather(b, x, indices, 1, 0);
		break;
	case 1:
		*out = xnnd_build_scatter_nd(b, x, indices, row, XNND_SCATTER_SET);
		break;
	case 2:
		*out = xnnd_build_gather(b, x, indices, 3, 0);
		break;
	case 3:
		*out = xnnd_build_gather(b, x, row, 0, 0);
		break;
	case 4:
		*out = xnnd_build_gather_elements(b, x, indices, 0);
		break;
	case 5:
		*out = xnnd_build_scatter_nd(b, x, indices, x, XNND_SCATTER_ADD);
		break;
	case 6:
		*out = xnnd_build_update_slice(b, x, x, (const int64_t[]){ 0, INT64_MAX, 0 });
		break;
	case 7:
		*out = build_bad_pad(b, x, XNND_PAD_CONSTANT, INT64_MAX);
		break;
	case 8:
		*out = build_bad_pad(b, x, XNND_PAD_CONSTANT, INT64_MIN);
		break;
	case 9:
		*out = build_bad_pad(b, x, XNND_PAD_WRAP, XNND_MAX_ELEMENTS);
		break;
	case 10:
		*out = xnnd_build_frames(b, x, 2, 2, 0);
		break;
	case 11:
		*out = xnnd_build_gather(b, xnnd_build_narrow(b, x, 1, 0, 0), indices, 1, 0);
		break;
	case 12:
		*out = xnnd_build_gather_nd(b, x, indices, 2);
		break;
	default:
		*out = build_bad_pad(b, xnnd_build_narrow(b, x, 0, 0, 0), XNND_PAD_EDGE, 1);
	}
}

TEST_REFUSALS(bad_operands_are_refused, build_refused, refusals)

void test_suite(TCase *tests)
{
	tcase_add_test(tests, pad_matches_its_definition);
	tcase_add_test(tests, transpose_matches_its_definition);
	tcase_add_test(tests, gather_matches_its_definition);
	tcase_add_test(tests, indexing_by_elements_matches_its_definition);
	tcase_add_test(tests, indexing_by_tuples_matches_its_definition);
	tcase_add_test(tests, scatter_of_a_constant_box_is_a_block_copy);
	tcase_add_test(tests, one_hot_counts_from_the_end_and_ignores_what_is_out_of_range);
	tcase_add_test(tests, frames_overlap_touch_or_leave_gaps);
	tcase_add_test(tests, bad_operands_are_refused);
}
