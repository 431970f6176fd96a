/* unique.c: the distinct slices of a tensor, for counted.h. */
#include <string.h>

#include "lib/ops/combine.h"
#include "lib/ops/counted.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"

/* The first three are as long as there are rows, and their first elements count. */
enum {
	FIRSTS,
	INVERSE,
	COUNTS,
	N_DISTINCT,
	N_OUTPUTS
};

struct rows {
	enum xnnd_dtype dtype;
	const void *data;
	size_t n, width;
};

static int infer_unique(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	if (call->in[0].shape.rank < 1)
		return xnnd_error_set(err, -EINVAL, "needs an axis");
	for (int k = 0; k < N_DISTINCT; k++)
		out[k] = (struct xnnd_tensor){ XNND_I64, XNND_SHAPE(call->in[0].shape.dims[0]), NULL };
	out[N_DISTINCT] = (struct xnnd_tensor){ .dtype = XNND_I64 };
	return 0;
}

static int prepare_unique(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = 2 * (size_t)call->in[0].shape.dims[0] * sizeof(uint32_t);
	return 0;
}

static int compare_rows(const struct rows *rows, size_t a, size_t b)
{
	for (size_t i = 0; i < rows->width; i++) {
		uint64_t key_a = xnnd_order_key(rows->dtype, rows->data, a * rows->width + i);
		uint64_t key_b = xnnd_order_key(rows->dtype, rows->data, b * rows->width + i);

		if (key_a != key_b)
			return key_a < key_b ? -1 : 1;
	}
	return 0;
}

static void merge(const struct rows *rows, const uint32_t *from, size_t middle, size_t end, uint32_t *to)
{
	size_t left = 0, right = middle;

	for (size_t i = 0; i < end; i++) {
		bool takes_left = right == end || (left < middle && compare_rows(rows, from[left], from[right]) <= 0);

		to[i] = from[takes_left ? left++ : right++];
	}
}

/* A merge sort, since qsort() may allocate and equal rows must keep their order. Returns @order or @spare. */
static uint32_t *sort_rows(const struct rows *rows, uint32_t *order, uint32_t *spare)
{
	for (size_t i = 0; i < rows->n; i++)
		order[i] = (uint32_t)i;
	for (size_t run = 1; run < rows->n; run *= 2) {
		uint32_t *merged = spare;

		for (size_t first = 0; first < rows->n; first += 2 * run)
			merge(rows, order + first, XNND_MIN(run, rows->n - first), XNND_MIN(2 * run, rows->n - first),
			      merged + first);
		spare = order;
		order = merged;
	}
	return order;
}

/* Numbers the groups anew, as they first appear. @numbers has room for one for each. */
static void number_by_appearance(size_t n_rows, const int64_t *firsts, int64_t *inverse, uint32_t *numbers)
{
	uint32_t n_seen = 0;

	for (size_t i = 0; i < n_rows; i++) {
		int64_t group = inverse[i];

		if (firsts[group] == (int64_t)i)
			numbers[group] = n_seen++;
		inverse[i] = numbers[group];
	}
}

static const char *run_unique(const struct xnnd_call *call)
{
	const struct xnnd_shape *shape = &call->in[0].shape;
	struct rows rows = { call->in[0].dtype, call->src[0], (size_t)shape->dims[0],
			     xnnd_shape_span(shape, 1, shape->rank) };
	int64_t *firsts = call->dst[FIRSTS], *inverse = call->dst[INVERSE], *counts = call->dst[COUNTS];
	uint32_t *scratch = call->scratch;
	int64_t n_distinct = 0;

	*(int64_t *)call->dst[N_DISTINCT] = 0;
	if (!rows.n)
		return NULL;

	const uint32_t *order = sort_rows(&rows, scratch, scratch + rows.n);

	for (size_t i = 0; i < rows.n; i++) {
		if (!i || compare_rows(&rows, order[i - 1], order[i]))
			firsts[n_distinct++] = order[i];
		inverse[order[i]] = n_distinct - 1;
	}
	if (!*(const bool *)call->params)
		number_by_appearance(rows.n, firsts, inverse, scratch);
	memset(counts, 0, rows.n * sizeof(*counts));
	for (size_t i = 0; i < rows.n; i++)
		if (!counts[inverse[i]]++)
			firsts[inverse[i]] = (int64_t)i;
	*(int64_t *)call->dst[N_DISTINCT] = n_distinct;
	return NULL;
}

static uint64_t unique_flops(const struct xnnd_call *call)
{
	return 32 * (uint64_t)xnnd_shape_count(&call->in[0].shape); /* at most so many rounds of merging */
}

static const struct xnnd_op op_unique = {
	.name = "unique",
	.min_inputs = 1,
	.max_inputs = 1,
	.n_outputs = N_OUTPUTS,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(bool),
	.infer = infer_unique,
	.prepare = prepare_unique,
	.kernel = run_unique,
	.flops = unique_flops,
};

void xnnd_build_unique(struct xnnd_builder *b, uint32_t x, int axis, bool sorted, uint32_t out[XNND_N_UNIQUE_RESULTS])
{
	uint32_t rows = xnnd_build_move_axis(b, x, axis, 0);
	uint32_t found[N_OUTPUTS];

	xnnd_build_node(b, &op_unique, &sorted, &rows, 1, found, N_OUTPUTS);
	out[XNND_UNIQUE_FIRSTS] = xnnd_build_first(b, found[FIRSTS], 0, found[N_DISTINCT]);
	out[XNND_UNIQUE_VALUES] = xnnd_build_gather(b, x, out[XNND_UNIQUE_FIRSTS], axis, 0);
	out[XNND_UNIQUE_INVERSE] = found[INVERSE];
	out[XNND_UNIQUE_COUNTS] = xnnd_build_first(b, found[COUNTS], 0, found[N_DISTINCT]);
}
