/* order.c: the operators of reduce.h that find the best elements of each line. */
#include <inttypes.h>

#include "lib/kernels/reduce.h"
#include "lib/ops/along.h"
#include "lib/ops/blocks.h"
#include "lib/ops/combine.h"
#include "lib/ops/movement.h"

static int infer_arg_best(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_arg_params *params = call->params;

	*out = (struct xnnd_tensor){ XNND_I64, call->in[0].shape, NULL };
	if (xnnd_check_axis(&out->shape, params->axis, err))
		return -EINVAL;
	if (!out->shape.dims[params->axis])
		return xnnd_error_set(err, -EINVAL, "axis %d is empty, so it has no best element", params->axis);
	out->shape.dims[params->axis] = 1;
	return 0;
}

static int prepare_arg_best(const struct xnnd_call *call XNND_UNUSED, struct xnnd_prepared *prepared)
{
	prepared->setup = xnnd_reduce_kernels();
	return 0;
}

static int64_t find_best(const struct xnnd_call *call, size_t first, const struct xnnd_lines *lines)
{
	const struct xnnd_arg_params *params = call->params;
	enum xnnd_dtype dtype = call->in[0].dtype;
	uint64_t best = 0;
	size_t position = 0;

	for (size_t i = 0; i < lines->length; i++) {
		uint64_t key = xnnd_order_key(dtype, call->src[0], first + i * lines->inner);

		if (params->smallest && !(dtype == XNND_F64 && key == XNND_NAN_KEY))
			key = ~key;
		if (key > best || (params->last && key == best)) {
			best = key;
			position = i;
		}
	}
	return (int64_t)position;
}

static void arg_best_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct xnnd_arg_params *params = call->params;
	const struct xnnd_reduce_kernels *kernels = call->setup;
	int64_t *to = call->dst[0];

	if (call->in[0].dtype == XNND_F32) {
		kernels->arg_best(to, call->src[0], lines, params->smallest, params->last);
		return;
	}
	for (size_t outer = lines->begin; outer < lines->end; outer++)
		for (size_t i = lines->left; i < lines->right; i++)
			to[outer * lines->inner + i] = find_best(call, outer * lines->length * lines->inner + i, lines);
}

static const char *run_arg_best(const struct xnnd_call *call)
{
	const struct xnnd_arg_params *params = call->params;
	struct xnnd_lines lines = xnnd_lines_of(&call->in[0].shape, params->axis, params->axis);

	xnnd_call_lines(call, arg_best_lines, call, &lines, lines.length);
	return NULL;
}

const struct xnnd_op xnnd_op_arg_best = {
	.name = "arg_best",
	.min_inputs = 1,
	.max_inputs = 1,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct xnnd_arg_params),
	.infer = infer_arg_best,
	.prepare = prepare_arg_best,
	.kernel = run_arg_best,
	.flops = xnnd_flops_of_input,
};

uint32_t xnnd_build_arg_best(struct xnnd_builder *b, uint32_t x, const struct xnnd_arg_params *params, bool keep_dims)
{
	uint32_t y = XNND_BUILD(b, &xnnd_op_arg_best, params, x);

	return keep_dims || !y ? y : xnnd_build_squeeze(b, y, params->axis);
}

struct top_k_params {
	int64_t k;
	int axis, largest;
};

struct candidate {
	uint64_t key;
	size_t position;
};

static int infer_top_k(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct top_k_params *params = call->params;
	struct xnnd_shape shape = call->in[0].shape;

	if (xnnd_check_axis(&shape, params->axis, err))
		return -EINVAL;
	if (params->k < 0 || params->k > shape.dims[params->axis])
		return xnnd_error_set(err, -EINVAL, "cannot take %" PRId64 " of %" PRId64 " elements", params->k,
				      shape.dims[params->axis]);
	shape.dims[params->axis] = params->k;
	out[0] = (struct xnnd_tensor){ call->in[0].dtype, shape, NULL };
	out[1] = (struct xnnd_tensor){ XNND_I64, shape, NULL };
	return 0;
}

static int prepare_top_k(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	prepared->scratch_bytes = 2 * (size_t)((const struct top_k_params *)call->params)->k * sizeof(struct candidate);
	return 0;
}

static bool is_worse(struct candidate a, struct candidate b)
{
	return __builtin_expect(a.key == b.key, 0) ? a.position > b.position : a.key < b.key;
}

/* Puts @candidate in the hole at @at of a heap that has its worst first. */
static void sift_down(struct candidate *heap, size_t n, size_t at, struct candidate candidate)
{
	for (size_t child; (child = 2 * at + 1) < n; at = child) {
		if (child + 1 < n)
			child += is_worse(heap[child + 1], heap[child]);
		if (!is_worse(heap[child], candidate))
			break;
		heap[at] = heap[child];
	}
	heap[at] = candidate;
}

/* Of the runs from @a up to @b and from there up to @b_end. It works from both ends, which do not wait for each other.
 */
static void merge(struct candidate *to, const struct candidate *a, const struct candidate *b,
		  const struct candidate *b_end)
{
	const struct candidate *a_end = b;
	struct candidate *end = to + (b_end - a);

	for (ptrdiff_t n = XNND_MIN(a_end - a, b_end - b); n > 0; n--) {
		bool b_is_first = is_worse(*a, *b), a_is_last = is_worse(a_end[-1], b_end[-1]);

		*to++ = a[(b - a) * b_is_first];
		a += !b_is_first;
		b += b_is_first;
		*--end = b_end[(a_end - b_end) * a_is_last - 1];
		a_end -= a_is_last;
		b_end -= !a_is_last;
	}
	while (to < end)
		*to++ = a == a_end || (b < b_end && is_worse(*a, *b)) ? *b++ : *a++;
}

/* Merges ever longer runs between @from and @to. Returns the one that ends up with all @n, the best first. */
static const struct candidate *sort(struct candidate *from, struct candidate *to, size_t n)
{
	for (size_t run = 1; run < n; run *= 2) {
		struct candidate *merged = to;

		for (size_t i = 0; i < n; i += 2 * run)
			merge(to + i, from + i, from + XNND_MIN(i + run, n), from + XNND_MIN(i + 2 * run, n));
		to = from;
		from = merged;
	}
	return from;
}

/* The first position from @i on whose element may beat the one at @worst. Most of a long line of floats cannot. */
static size_t next_contender(const struct xnnd_call *call, const void *line, const struct xnnd_lines *lines, size_t i,
			     size_t worst)
{
	const float *x = line;

	if (call->in[0].dtype != XNND_F32)
		return i;

	float sign = ((const struct top_k_params *)call->params)->largest ? 1 : -1,
	      bar = sign * x[worst * lines->inner];

	while (i < lines->length && sign * x[i * lines->inner] <= bar)
		i++;
	return i;
}

static void top_k_line(const struct xnnd_call *call, const struct xnnd_lines *lines, size_t outer, size_t column)
{
	const struct top_k_params *params = call->params;
	enum xnnd_dtype dtype = call->in[0].dtype;
	size_t k = (size_t)params->k, size = xnnd_dtype_size(dtype), inner = lines->inner;
	const char *from = (const char *)call->src[0] + (outer * lines->length * inner + column) * size;
	uint64_t flip = params->largest ? 0 : UINT64_MAX;
	struct candidate *heap = call->scratch;

	for (size_t i = 0; i < k; i++)
		heap[i] = (struct candidate){ xnnd_order_key(dtype, from, i * inner) ^ flip, i };
	for (size_t i = k < lines->length ? k / 2 : 0; i--;)
		sift_down(heap, k, i, heap[i]);
	for (size_t i = k; (i = next_contender(call, from, lines, i, heap[0].position)) < lines->length; i++) {
		uint64_t key = xnnd_order_key(dtype, from, i * inner) ^ flip;

		if (key > heap[0].key)
			sift_down(heap, k, 0, (struct candidate){ key, i });
	}

	const struct candidate *best = sort(heap, heap + k, k);

	for (size_t i = 0; i < k; i++) {
		size_t at = (outer * k + i) * inner + column;

		xnnd_copy_block((char *)call->dst[0] + at * size, from + best[i].position * inner * size, size);
		((int64_t *)call->dst[1])[at] = (int64_t)best[i].position;
	}
}

static const char *run_top_k(const struct xnnd_call *call)
{
	const struct top_k_params *params = call->params;
	struct xnnd_lines lines = xnnd_lines_of(&call->in[0].shape, params->axis, params->axis);

	for (size_t outer = 0; outer < lines.end; outer++)
		for (size_t column = 0; column < lines.inner; column++)
			top_k_line(call, &lines, outer, column);
	return NULL;
}

static const struct xnnd_op op_top_k = {
	.name = "top_k",
	.min_inputs = 1,
	.max_inputs = 1,
	.n_outputs = 2,
	.flags = XNND_OP_WIDENS,
	.params_size = sizeof(struct top_k_params),
	.infer = infer_top_k,
	.prepare = prepare_top_k,
	.kernel = run_top_k,
	.flops = xnnd_flops_of_input,
};

void xnnd_build_top_k(struct xnnd_builder *b, uint32_t x, int axis, int64_t k, bool largest, uint32_t out[2])
{
	struct top_k_params params = { k, axis, largest };

	xnnd_build_node(b, &op_top_k, &params, &x, 1, out, 2);
}
