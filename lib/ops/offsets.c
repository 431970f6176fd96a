#include "lib/ops/offsets.h"

#include "lib/ops/along.h"

#define X XNND_INDEX_X
#define INDICES XNND_INDEX_INDICES

/* Index @i as a position on an axis of @length, or -1. */
static inline int64_t position_of(const struct xnnd_call *call, const void *indices, size_t i, int64_t length)
{
	int64_t index =
		call->in[INDICES].dtype == XNND_I32 ? ((const int32_t *)indices)[i] : ((const int64_t *)indices)[i];

	if ((uint64_t)index < (uint64_t)length)
		return index;
	if (index >= 0 || index < -length || ((const struct xnnd_index_params *)call->params)->is_forward)
		return -1;
	return index + length;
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

int xnnd_offsets_prepare(struct xnnd_offsets *offsets, const struct xnnd_call *call, struct xnnd_prepared *prepared)
{
	const void *indices = call->in[INDICES].data;

	if (indices && offsets->count) {
		uint32_t *known = xnnd_region_alloc(prepared->region, offsets->count, sizeof(*known));

		if (!known)
			return -ENOMEM;
		offsets->known = offsets->locate(call, indices, known) ? known : NULL;
	}
	if (!offsets->known)
		prepared->scratch_bytes = (offsets->count + 1) * sizeof(uint32_t);
	return 0;
}

const uint32_t *xnnd_offsets_find(const struct xnnd_offsets *offsets, const struct xnnd_call *call)
{
	if (offsets->known)
		return offsets->known;
	return offsets->locate(call, call->src[INDICES], call->scratch) ? call->scratch : NULL;
}

int xnnd_offsets_infer_slices(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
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

static bool locate_along_axis(const struct xnnd_call *call, const void *indices, uint32_t *offsets)
{
	int64_t length = call->in[X].shape.dims[((const struct xnnd_index_params *)call->params)->axis];
	size_t n = xnnd_shape_count(&call->in[INDICES].shape), i = 0;

	if (call->in[INDICES].dtype == XNND_I64) /* usually none counts from the end */
		for (const uint64_t *plain = indices; i < n && plain[i] < (uint64_t)length; i++)
			offsets[i] = (uint32_t)plain[i];
	for (; i < n; i++) {
		int64_t position = position_of(call, indices, i, length);

		if (position < 0)
			return false;
		offsets[i] = (uint32_t)position;
	}
	return true;
}

struct xnnd_offsets xnnd_offsets_of_slices(const struct xnnd_call *call)
{
	const struct xnnd_tensor *x = &call->in[X];
	int axis = ((const struct xnnd_index_params *)call->params)->axis;

	return (struct xnnd_offsets){ locate_along_axis, NULL, xnnd_shape_count(&call->in[INDICES].shape),
				      xnnd_shape_span(&x->shape, axis + 1, x->shape.rank) * xnnd_dtype_size(x->dtype) };
}

bool xnnd_offsets_match_slice(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in,
			      struct xnnd_slice_params *slice)
{
	const struct xnnd_index_params *params = call->params;
	bool is_known = !params->batch_dims && xnnd_build_is_constant(b, in[INDICES]);
	const void *indices = is_known ? xnnd_build_data(b, in[INDICES]) : NULL;
	size_t n = xnnd_build_count(b, in[INDICES]);

	if (!indices)
		return false;

	int64_t length = call->in[X].shape.dims[params->axis], start = position_of(call, indices, 0, length);
	int64_t step = n > 1 ? position_of(call, indices, 1, length) - start : 1;

	for (size_t i = 0; i < n; i++) {
		int64_t position = position_of(call, indices, i, length);

		if (!step || position < 0 || position != start + (int64_t)i * step)
			return false;
	}
	*slice = xnnd_slice_whole(&call->in[X].shape);
	slice->start[params->axis] = start;
	slice->step[params->axis] = step;
	slice->count[params->axis] = (int64_t)n;
	return true;
}

int xnnd_offsets_infer_elements(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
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
	typedef uint32_t four __attribute__((vector_size(16), aligned(4), may_alias));
	const struct xnnd_shape *x = &call->in[X].shape, *shape = &call->in[INDICES].shape;
	int along = ((const struct xnnd_index_params *)call->params)->axis, last = x->rank - 1;
	size_t n = xnnd_shape_count(shape), width = (size_t)shape->dims[last], base = 0;
	size_t stride = xnnd_shape_span(x, along + 1, x->rank), steps[XNND_MAX_RANK], at[XNND_MAX_RANK] = { 0 };

	if (!locate_along_axis(call, indices, offsets))
		return false;
	for (int axis = 0; axis < XNND_MAX_RANK; axis++)
		steps[axis] = axis == along ? 0 : xnnd_shape_span(x, axis + 1, x->rank);
	for (size_t row = 0; row < n; row += width) {
		size_t i = 0;

		for (; along == last && i + 4 <= width; i += 4)
			*(four *)(offsets + row + i) += (uint32_t)base;
		for (; i < width; i++)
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

struct xnnd_offsets xnnd_offsets_of_elements(const struct xnnd_call *call)
{
	return (struct xnnd_offsets){ locate_elements, NULL, xnnd_shape_count(&call->in[INDICES].shape),
				      xnnd_dtype_size(call->in[X].dtype) };
}

/* The first axis of x that the index tuples leave alone. */
static int first_whole_axis(const struct xnnd_call *call)
{
	const struct xnnd_shape *indices = &call->in[INDICES].shape;

	return ((const struct xnnd_index_params *)call->params)->batch_dims + (int)indices->dims[indices->rank - 1];
}

int xnnd_offsets_infer_tuples(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err)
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

struct xnnd_offsets xnnd_offsets_of_tuples(const struct xnnd_call *call)
{
	const struct xnnd_shape *x = &call->in[X].shape, *indices = &call->in[INDICES].shape;
	size_t block = xnnd_shape_span(x, first_whole_axis(call), x->rank);

	return (struct xnnd_offsets){ locate_tuples, NULL, xnnd_shape_span(indices, 0, indices->rank - 1),
				      block * xnnd_dtype_size(call->in[X].dtype) };
}

bool xnnd_offsets_match_box(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, int64_t *start,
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
