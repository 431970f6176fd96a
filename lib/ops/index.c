/*
 * index.c: gathers and scatters. Each first turns its indices into offsets, counted in blocks of elements that stay
 * together. That happens once if the indices are constant, and checks all of them before anything is written.
 */
#include "lib/ops/index.h"

#include "lib/ops/along.h"
#include "lib/ops/blocks.h"
#include "lib/ops/combine.h"
#include "lib/ops/movement.h"

enum {
	X,
	INDICES,
	UPDATES
};

/* Returns false if an index is out of range. */
typedef bool locate_fn(const struct xnnd_call *call, const void *indices, uint32_t *offsets);

struct index_setup {
	locate_fn *locate;
	const uint32_t *offsets; /* NULL unless the indices are constant and in range */
	size_t n_offsets, block_bytes;
	/* A gather uses each batch's offsets once for every outer position in that batch. */
	struct xnnd_lines lines;
	size_t n_taken, outers_per_batch;
	bool doubles; /* it takes each 4-byte element twice, in order */
};

/* Index @i as a position on an axis of @length, or -1. */
static inline int64_t position_of(const struct xnnd_call *call, const void *indices, size_t i, int64_t length)
{
	int64_t index =
		call->in[INDICES].dtype == XNND_I32 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];

	return index < -length || index >= length ? -1 : index < 0 ? index + length : index;
}

static int mismatch(const struct xnnd_call *call, struct xnnd_error *err)
{
	return xnnd_error_set(err, -EINVAL, "indices %s do not fit %s", xnnd_shape_text(&call->in[INDICES].shape).text,
			      xnnd_shape_text(&call->in[X].shape).text);
}

static int check_indices(const struct xnnd_call *call, struct xnnd_error *err)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_tensor *x = &call->in[X], *indices = &call->in[INDICES];

	if (indices->dtype != XNND_I32 && indices->dtype != XNND_I64)
		return xnnd_error_set(err, -EINVAL, "indices must be int32 or int64, not %s",
				      xnnd_dtype_name(indices->dtype));
	if (params->batch_dims < 0 || params->batch_dims > XNND_MIN(x->shape.rank, indices->shape.rank))
		return xnnd_error_set(err, -EINVAL, "there cannot be %d batch axes", params->batch_dims);
	for (int axis = 0; axis < params->batch_dims; axis++)
		if (x->shape.dims[axis] != indices->shape.dims[axis])
			return mismatch(call, err);
	return 0;
}

static int append_axes(struct xnnd_shape *to, const struct xnnd_shape *from, int begin, int end, struct xnnd_error *err)
{
	if (to->rank + end - begin > XNND_MAX_RANK)
		return xnnd_error_set(err, -ENOTSUP, "the result would have more than %d axes", XNND_MAX_RANK);
	for (int axis = begin; axis < end; axis++)
		to->dims[to->rank++] = from->dims[axis];
	return 0;
}

static int prepare_offsets(const struct xnnd_call *call, struct index_setup setup, struct xnnd_prepared *prepared)
{
	const void *indices = call->in[INDICES].data;

	if (indices && setup.n_offsets) {
		uint32_t *offsets = xnnd_region_alloc(prepared->region, setup.n_offsets, sizeof(*offsets));

		if (!offsets)
			return -ENOMEM;
		setup.offsets = setup.locate(call, indices, offsets) ? offsets : NULL;
	}
	if (!setup.offsets)
		prepared->scratch_bytes = (setup.n_offsets + 1) * sizeof(uint32_t);
	if (!setup.outers_per_batch) {
		setup.lines = (struct xnnd_lines){ .inner = 1, .end = 1, .right = 1 };
		setup.n_taken = setup.n_offsets;
		setup.outers_per_batch = 1;
	}
	setup.doubles = setup.offsets && setup.block_bytes == 4 && xnnd_dtype_size(call->in[X].dtype) == 4 &&
			setup.n_taken == setup.n_offsets && setup.n_taken == 2 * setup.lines.length;
	for (size_t i = 0; setup.doubles && i < setup.n_taken; i++)
		setup.doubles = setup.offsets[i] == i / 2;
	prepared->setup = xnnd_region_copy(prepared->region, &setup, 1, sizeof(setup));
	return prepared->setup ? 0 : -ENOMEM;
}

static const char out_of_range[] = "an index is out of range";

/* NULL if an index is out of range. */
static const uint32_t *find_offsets(const struct xnnd_call *call)
{
	const struct index_setup *setup = call->setup;

	if (setup->offsets)
		return setup->offsets;
	return setup->locate(call, call->src[INDICES], call->scratch) ? call->scratch : NULL;
}

static inline __attribute__((always_inline)) void take_blocks(char *to, const char *from, const uint32_t *offsets,
							      size_t n, size_t bytes)
{
	for (size_t i = 0; i < n; i++)
		xnnd_copy_block(to + i * bytes, from + offsets[i] * bytes, bytes);
}

/* As nearest resizing does along the innermost axis. */
static void take_twice(uint32_t *to, const uint32_t *from, size_t n)
{
	typedef uint32_t four __attribute__((vector_size(16), aligned(4), may_alias));
	size_t i = 0;

	for (; i + 4 <= n; i += 4) {
		four x = *(const four *)(from + i);

		*(four *)(to + 2 * i) = __builtin_shufflevector(x, x, 0, 0, 1, 1);
		*(four *)(to + 2 * i + 4) = __builtin_shufflevector(x, x, 2, 2, 3, 3);
	}
	take_blocks((char *)(to + 2 * i), (const char *)(from + i), (const uint32_t[]){ 0, 0, 1, 1, 2, 2 }, 2 * (n - i),
		    4);
}

static void take_lines(const void *context, const struct xnnd_lines *lines)
{
	const struct xnnd_call *call = context;
	const struct index_setup *setup = call->setup;
	const uint32_t *all = setup->offsets ? setup->offsets : call->scratch;
	size_t n = setup->n_taken, bytes = setup->block_bytes;

	for (size_t outer = lines->begin; outer < lines->end; outer++) {
		const uint32_t *offsets = n == setup->n_offsets ? all : all + outer / setup->outers_per_batch * n;
		const char *from = (const char *)call->src[X] + outer * lines->length * bytes;
		char *to = (char *)call->dst[0] + outer * n * bytes;

		if (setup->doubles)
			take_twice((uint32_t *)to, (const uint32_t *)from, lines->length);
		else if (bytes == 4)
			take_blocks(to, from, offsets, n, 4);
		else if (bytes == 1)
			take_blocks(to, from, offsets, n, 1);
		else
			take_blocks(to, from, offsets, n, bytes);
	}
}

static const char *run_take(const struct xnnd_call *call)
{
	const struct index_setup *setup = call->setup;

	if (!find_offsets(call))
		return out_of_range;
	xnnd_call_lines(call, take_lines, call, &setup->lines, setup->n_taken * XNND_DIV_UP(setup->block_bytes, 4));
	return NULL;
}

static const char *run_put(const struct xnnd_call *call)
{
	static const enum xnnd_reduce_fn fns[] = { [XNND_SCATTER_ADD] = XNND_REDUCE_SUM,
						   [XNND_SCATTER_MUL] = XNND_REDUCE_PRODUCT,
						   [XNND_SCATTER_MAX] = XNND_REDUCE_MAX,
						   [XNND_SCATTER_MIN] = XNND_REDUCE_MIN };
	const struct xnnd_index_params *params = call->params;
	const struct index_setup *setup = call->setup;
	const uint32_t *offsets = find_offsets(call);
	enum xnnd_dtype dtype = call->in[X].dtype;
	xnnd_combine_fn *combine = params->mode == XNND_SCATTER_SET ? NULL : xnnd_combiner(fns[params->mode], dtype);
	size_t bytes = setup->block_bytes, n_elements = bytes / xnnd_dtype_size(dtype);
	const char *from = call->src[UPDATES];
	char *to = call->dst[0];

	if (!offsets)
		return out_of_range;
	if (to != call->src[X])
		memcpy(to, call->src[X], xnnd_tensor_bytes(dtype, &call->in[X].shape));
	for (size_t i = 0; i < setup->n_offsets; i++, from += bytes)
		if (combine)
			combine(to + offsets[i] * bytes, 1, from, n_elements);
		else
			xnnd_copy_block(to + offsets[i] * bytes, from, bytes);
	return NULL;
}

static int infer_gather(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;

	if (check_indices(call, err) || xnnd_check_axis(x, params->axis, err))
		return -EINVAL;
	if (params->axis < params->batch_dims)
		return xnnd_error_set(err, -EINVAL, "axis %d is a batch axis", params->axis);
	*out = (struct xnnd_tensor){ .dtype = call->in[X].dtype };
	if (append_axes(&out->shape, x, 0, params->axis, err) ||
	    append_axes(&out->shape, indices, params->batch_dims, indices->rank, err))
		return -ENOTSUP;
	return append_axes(&out->shape, x, params->axis + 1, x->rank, err);
}

/* Evenly spaced constant indices are a slice. */
static uint32_t simplify_gather(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_shape *shape = &call->in[X].shape;
	bool is_known = !params->batch_dims && xnnd_build_is_constant(b, in[INDICES]);
	const void *indices = is_known ? xnnd_build_data(b, in[INDICES]) : NULL;
	size_t n = xnnd_build_count(b, in[INDICES]);
	struct xnnd_slice_params slice = { 0 };

	if (!indices)
		return XNND_NO_VALUE;

	int64_t length = shape->dims[params->axis], start = position_of(call, indices, 0, length);
	int64_t step = n > 1 ? position_of(call, indices, 1, length) - start : 1;

	for (size_t i = 0; i < n; i++) {
		int64_t position = position_of(call, indices, i, length);

		if (!step || position < 0 || position != start + (int64_t)i * step)
			return XNND_NO_VALUE;
	}
	for (int axis = 0; axis < shape->rank; axis++) {
		slice.step[axis] = axis == params->axis ? step : 1;
		slice.count[axis] = axis == params->axis ? (int64_t)n : shape->dims[axis];
	}
	slice.start[params->axis] = start;
	return xnnd_build_reshape(b, xnnd_build_slice(b, in[X], &slice), &call->out[0].shape);
}

static bool locate_along_axis(const struct xnnd_call *call, const void *indices, uint32_t *offsets)
{
	int64_t length = call->in[X].shape.dims[((const struct xnnd_index_params *)call->params)->axis];
	size_t n = xnnd_shape_count(&call->in[INDICES].shape);

	for (size_t i = 0; i < n; i++) {
		int64_t position = position_of(call, indices, i, length);

		if (position < 0)
			return false;
		offsets[i] = (uint32_t)position;
	}
	return true;
}

static int prepare_gather(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;
	struct index_setup setup = {
		.locate = locate_along_axis,
		.n_offsets = xnnd_shape_count(indices),
		.lines = xnnd_lines_of(x, params->axis, params->axis),
		.n_taken = xnnd_shape_span(indices, params->batch_dims, indices->rank),
		.outers_per_batch = xnnd_shape_span(x, params->batch_dims, params->axis),
	};

	setup.block_bytes = setup.lines.inner * xnnd_dtype_size(call->in[X].dtype);
	setup.lines.inner = setup.lines.right = 1;
	return prepare_offsets(call, setup, prepared);
}

static int infer_gather_elements(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;

	if (check_indices(call, err) || xnnd_check_axis(x, params->axis, err))
		return -EINVAL;
	if (indices->rank != x->rank)
		return mismatch(call, err);
	for (int axis = 0; axis < x->rank; axis++)
		if (axis != params->axis && indices->dims[axis] > x->dims[axis])
			return mismatch(call, err);
	*out = (struct xnnd_tensor){ call->in[X].dtype, *indices, NULL };
	return 0;
}

static bool locate_elements(const struct xnnd_call *call, const void *indices, uint32_t *offsets)
{
	const struct xnnd_shape *x = &call->in[X].shape, *shape = &call->in[INDICES].shape;
	int along = ((const struct xnnd_index_params *)call->params)->axis, last = x->rank - 1;
	size_t n = xnnd_shape_count(shape), width = (size_t)shape->dims[last], base = 0;
	size_t stride = xnnd_shape_span(x, along + 1, x->rank), steps[XNND_MAX_RANK], at[XNND_MAX_RANK] = { 0 };

	if (!locate_along_axis(call, indices, offsets))
		return false;
	for (int axis = 0; axis < XNND_MAX_RANK; axis++)
		steps[axis] = axis == along ? 0 : xnnd_shape_span(x, axis + 1, x->rank);
	for (size_t row = 0; row < n; row += width) {
		for (size_t i = 0; i < width; i++)
			offsets[row + i] = (uint32_t)(base + i * steps[last] + offsets[row + i] * stride);
		for (int axis = last - 1; axis >= 0; axis--) {
			base += steps[axis];
			if (++at[axis] < (size_t)shape->dims[axis])
				break;
			base -= at[axis] * steps[axis];
			at[axis] = 0;
		}
	}
	return true;
}

static int prepare_elements(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	struct index_setup setup = { .locate = locate_elements,
				     .n_offsets = xnnd_shape_count(&call->in[INDICES].shape),
				     .block_bytes = xnnd_dtype_size(call->in[X].dtype) };

	return prepare_offsets(call, setup, prepared);
}

/* The first axis of x that the index tuples leave alone. */
static int first_whole_axis(const struct xnnd_call *call)
{
	const struct xnnd_shape *indices = &call->in[INDICES].shape;

	return ((const struct xnnd_index_params *)call->params)->batch_dims + (int)indices->dims[indices->rank - 1];
}

static int infer_gather_nd(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	int batch_dims = ((const struct xnnd_index_params *)call->params)->batch_dims;
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;

	if (check_indices(call, err))
		return -EINVAL;
	if (indices->rank <= batch_dims || indices->dims[indices->rank - 1] > x->rank - batch_dims)
		return mismatch(call, err);
	*out = (struct xnnd_tensor){ .dtype = call->in[X].dtype };
	append_axes(&out->shape, indices, 0, indices->rank - 1, err);
	return append_axes(&out->shape, x, first_whole_axis(call), x->rank, err);
}

static bool locate_tuples(const struct xnnd_call *call, const void *indices, uint32_t *offsets)
{
	int batch_dims = ((const struct xnnd_index_params *)call->params)->batch_dims, end = first_whole_axis(call);
	const struct xnnd_shape *x = &call->in[X].shape, *shape = &call->in[INDICES].shape;
	size_t n_batches = xnnd_shape_span(shape, 0, batch_dims), next = 0;
	size_t n_tuples = xnnd_shape_span(shape, batch_dims, shape->rank - 1);

	for (size_t batch = 0; batch < n_batches; batch++) {
		for (size_t i = 0; i < n_tuples; i++) {
			int64_t offset = (int64_t)batch;

			for (int axis = batch_dims; axis < end; axis++) {
				int64_t position = position_of(call, indices, next++, x->dims[axis]);

				if (position < 0)
					return false;
				offset = offset * x->dims[axis] + position;
			}
			*offsets++ = (uint32_t)offset;
		}
	}
	return true;
}

static int prepare_tuples(const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;
	struct index_setup setup = {
		.locate = locate_tuples,
		.n_offsets = xnnd_shape_span(indices, 0, indices->rank - 1),
		.block_bytes = xnnd_shape_span(x, first_whole_axis(call), x->rank) * xnnd_dtype_size(call->in[X].dtype),
	};

	return prepare_offsets(call, setup, prepared);
}

/* The updates are like *out, which the matching gather would give. */
static int check_updates(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	const struct xnnd_index_params *params = call->params;
	const struct xnnd_tensor *updates = &call->in[UPDATES];

	if ((unsigned)params->mode > XNND_SCATTER_MIN || params->batch_dims)
		return xnnd_error_set(err, -EINVAL, "there is no mode %d with %d batch axes", params->mode,
				      params->batch_dims);
	if (updates->dtype != out->dtype || !xnnd_shape_equal(&updates->shape, &out->shape))
		return xnnd_error_set(err, -EINVAL, "the updates must be %s%s, not %s%s", xnnd_dtype_name(out->dtype),
				      xnnd_shape_text(&out->shape).text, xnnd_dtype_name(updates->dtype),
				      xnnd_shape_text(&updates->shape).text);
	out->shape = call->in[X].shape;
	return 0;
}

static int infer_scatter_elements(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	int rc = infer_gather_elements(call, out, err);

	return rc ? rc : check_updates(call, out, err);
}

static int infer_scatter_nd(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
{
	int rc = infer_gather_nd(call, out, err);

	return rc ? rc : check_updates(call, out, err);
}

/* True if the index tuples are constant, and walk through a box of x in row-major order. */
static bool find_box(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, int64_t *start,
		     struct xnnd_shape *box)
{
	const struct xnnd_shape *x = &call->in[X].shape;
	size_t count = xnnd_build_count(b, in[INDICES]), depth = (size_t)first_whole_axis(call);
	bool is_known = count && !((const struct xnnd_index_params *)call->params)->batch_dims &&
			xnnd_build_is_constant(b, in[INDICES]);
	const void *indices = is_known ? xnnd_build_data(b, in[INDICES]) : NULL;
	int64_t at[XNND_MAX_RANK] = { 0 };

	*box = *x;
	for (size_t axis = 0; indices && axis < depth; axis++) {
		start[axis] = position_of(call, indices, axis, x->dims[axis]);
		box->dims[axis] = position_of(call, indices, count - depth + axis, x->dims[axis]) - start[axis] + 1;
		if (start[axis] < 0 || box->dims[axis] < 1)
			return false;
	}
	if (!indices || xnnd_shape_span(box, 0, (int)depth) * depth != count)
		return false;
	for (size_t i = 0; i < count; i += depth) {
		for (size_t axis = 0; axis < depth; axis++)
			if (position_of(call, indices, i + axis, x->dims[axis]) != start[axis] + at[axis])
				return false;
		for (size_t axis = depth; axis--; at[axis] = 0)
			if (++at[axis] < box->dims[axis])
				break;
	}
	return true;
}

static uint32_t simplify_gather_nd(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	struct xnnd_slice_params slice = { 0 };
	struct xnnd_shape box;

	if (!find_box(b, call, in, slice.start, &box))
		return XNND_NO_VALUE;
	for (int axis = 0; axis < box.rank; axis++) {
		slice.step[axis] = 1;
		slice.count[axis] = box.dims[axis];
	}
	return xnnd_build_reshape(b, xnnd_build_slice(b, in[X], &slice), &call->out[0].shape);
}

static uint32_t simplify_scatter_nd(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in)
{
	int64_t start[XNND_MAX_RANK] = { 0 };
	struct xnnd_shape box;

	if (((const struct xnnd_index_params *)call->params)->mode != XNND_SCATTER_SET ||
	    !find_box(b, call, in, start, &box))
		return XNND_NO_VALUE;
	return xnnd_build_update_slice(b, in[X], xnnd_build_reshape(b, in[UPDATES], &box), start);
}

#define GATHER .min_inputs = 2, .max_inputs = 2, .params_size = sizeof(struct xnnd_index_params), .kernel = run_take
#define SCATTER \
	.min_inputs = 3, .max_inputs = 3, .flags = XNND_OP_WIDENS | XNND_OP_IN_PLACE_FIRST, \
	.params_size = sizeof(struct xnnd_index_params), .kernel = run_put

const struct xnnd_op xnnd_op_gather = {
	.name = "gather",
	GATHER,
	.infer = infer_gather,
	.simplify = simplify_gather,
	.prepare = prepare_gather,
};

const struct xnnd_op xnnd_op_gather_elements = {
	.name = "gather_elements",
	GATHER,
	.infer = infer_gather_elements,
	.prepare = prepare_elements,
};

const struct xnnd_op xnnd_op_gather_nd = {
	.name = "gather_nd",
	GATHER,
	.infer = infer_gather_nd,
	.simplify = simplify_gather_nd,
	.prepare = prepare_tuples,
};

const struct xnnd_op xnnd_op_scatter_elements = {
	.name = "scatter_elements",
	SCATTER,
	.infer = infer_scatter_elements,
	.prepare = prepare_elements,
};

const struct xnnd_op xnnd_op_scatter_nd = {
	.name = "scatter_nd",
	SCATTER,
	.infer = infer_scatter_nd,
	.simplify = simplify_scatter_nd,
	.prepare = prepare_tuples,
};
