#include "tests/support/naive.h"

struct xnnd_shape test_random_shape(uint64_t *seed, int rank, size_t max_count)
{
	static const int longest[] = { 1, 3, 5, 9, 20, 70, 300 };
	struct xnnd_shape shape = { .rank = rank };

	for (int axis = 0; axis < rank; axis++)
		shape.dims[axis] = test_between(seed, 1, longest[test_between(seed, 0, XNND_COUNT(longest) - 1)]);
	while (!xnnd_shape_is_valid(&shape) || xnnd_shape_count(&shape) > max_count) {
		int64_t *dim = &shape.dims[test_between(seed, 0, rank - 1)];

		*dim = (*dim + 1) / 2;
	}
	return shape;
}

struct test_at test_position(const struct xnnd_shape *shape, size_t index)
{
	struct test_at at = { { 0 } };

	for (int axis = shape->rank - 1; axis >= 0; index /= (size_t)shape->dims[axis--])
		at.i[axis] = (int64_t)(index % (size_t)shape->dims[axis]);
	return at;
}

double test_element(const struct xnnd_tensor *tensor, struct test_at at)
{
	int64_t index = 0;

	for (int axis = 0; axis < tensor->shape.rank; axis++)
		index = index * tensor->shape.dims[axis] + at.i[axis];
	return xnnd_element_get(tensor->dtype, tensor->data, (size_t)index);
}

struct xnnd_tensor test_random_ints(uint64_t *seed, enum xnnd_dtype dtype, const struct xnnd_shape *shape, int low,
				    int high)
{
	void *data = xnnd_tensor_alloc(xnnd_tensor_bytes(dtype, shape));

	for (size_t i = 0; i < xnnd_shape_count(shape); i++)
		xnnd_element_set_int(dtype, data, i, test_between(seed, low, high));
	return (struct xnnd_tensor){ dtype, *shape, data };
}

double test_tolerance(enum xnnd_dtype dtype)
{
	return dtype == XNND_F16 ? 2e-3 : dtype == XNND_F32 ? 1e-5 : dtype == XNND_F64 ? 1e-11 : 0;
}

void test_assert_naive(struct test_graph *graph, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
		       test_element_fn *fn, double tolerance)
{
	void *data = xnnd_tensor_alloc(xnnd_tensor_bytes(dtype, shape));
	struct xnnd_tensor want = { dtype, *shape, data };

	for (size_t i = 0; i < xnnd_shape_count(shape); i++)
		xnnd_element_set(dtype, data, i, fn(graph->context, graph->inputs, test_position(shape, i)));
	TEST_FOR_EACH_ISA
		test_assert_gives(graph, &want, tolerance);
	graph->unoptimised = true;
	graph->n_threads = xnnd_shape_count(&graph->inputs[0].shape) > 20000 ? 3 : 1;
	test_assert_gives(graph, &want, tolerance);
	free(data);
	test_graph_free_inputs(graph);
}

void test_assert_refused(test_graph_fn *build, const struct test_refusal *refusal)
{
	static const float x[24];
	static const int64_t indices[] = { 0, 9 };
	struct test_graph graph = {
		.build = build,
		.context = &refusal->number,
		.inputs = { { XNND_F32, XNND_SHAPE(2, 3, 4), x }, { XNND_I64, XNND_SHAPE(2), indices } },
	};
	struct test_outcome result;

	ck_assert_msg(test_graph_run(&graph, &result) < 0, "case %d was accepted", refusal->number);
	ck_assert_msg(strstr(result.err.message, refusal->words), "case %d: %s", refusal->number, result.err.message);
	test_outcome_fini(&result);
}
