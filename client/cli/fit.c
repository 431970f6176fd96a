/* fit.c: array_fit(). */
#include <math.h>
#include <stdio.h>

#include "client/cli/array.h"

static bool shape_matches(const struct xnnd_shape *shape, const struct xnnd_shape *declared)
{
	if (shape->rank != declared->rank)
		return declared->rank == XNND_RANK_UNKNOWN;
	for (int i = 0; i < shape->rank; i++)
		if (declared->dims[i] != XNND_DIM_OPEN && declared->dims[i] != shape->dims[i])
			return false;
	return true;
}

/* Adds leading axes of 1, up to @rank. */
static struct xnnd_shape with_rank(const struct xnnd_shape *shape, int rank)
{
	struct xnnd_shape wider = { .rank = XNND_MAX(rank, shape->rank) };
	int n_added = wider.rank - shape->rank;

	for (int i = 0; i < wider.rank; i++)
		wider.dims[i] = i < n_added ? 1 : shape->dims[i - n_added];
	return wider;
}

/* The shape of @count elements under @declared, if only one is possible. Of several open axes, a leading one is 1. */
static bool unflatten(int64_t count, const struct xnnd_shape *declared, struct xnnd_shape *out)
{
	int open = -1;

	*out = *declared;
	for (int i = 0; i < declared->rank; i++) {
		if (declared->dims[i] != XNND_DIM_OPEN)
			continue;
		if (open > 0)
			return false;
		open = i;
		out->dims[i] = 1;
	}
	if (!xnnd_shape_is_valid(out))
		return false;
	if (open >= 0 && xnnd_shape_count(out))
		out->dims[open] = count / (int64_t)xnnd_shape_count(out);
	return (int64_t)xnnd_shape_count(out) == count;
}

static const char *layout_hint(const struct xnnd_shape *shape, const struct xnnd_shape *declared)
{
	const int64_t *d = shape->dims;

	if (shape->rank != 4)
		return "";
	if (d[1] <= 4 && shape_matches(&XNND_SHAPE(d[0], d[2], d[3], d[1]), declared))
		return "; this is channels-first and the model takes channels-last: use numpy.moveaxis(x, -3, -1)";
	if (d[3] <= 4 && shape_matches(&XNND_SHAPE(d[0], d[3], d[1], d[2]), declared))
		return "; this is channels-last and the model takes channels-first: use numpy.moveaxis(x, -1, -3)";
	return "";
}

static int fit_shape(struct array *array, const struct xnnd_shape *declared, struct xnnd_error *err)
{
	struct xnnd_shape shape = with_rank(&array->shape, declared->rank), flat;
	bool is_flat = array->shape.rank == 1 && (array->untyped || declared->rank == 0);

	if (shape_matches(&shape, declared))
		array->shape = shape;
	else if (is_flat && unflatten(array->shape.dims[0], declared, &flat))
		array->shape = flat;
	else
		return xnnd_error_set(err, -EINVAL, "expected the shape %s, got %s%s", xnnd_shape_text(declared).text,
				      xnnd_shape_text(&array->shape).text, layout_hint(&shape, declared));
	return 0;
}

/* Copies one element. False if the new type cannot hold it; floats may round. */
static bool convert_element(const struct array *from, struct array *to, size_t i)
{
	double value = xnnd_element_get(from->dtype, from->data, i);

	if (xnnd_dtype_is_float(to->dtype)) {
		xnnd_element_set(to->dtype, to->data, i, value);
		return !isfinite(value) || isfinite(xnnd_element_get(to->dtype, to->data, i));
	}

	int64_t whole = xnnd_element_get_int(from->dtype, from->data, i);

	xnnd_element_set_int(to->dtype, to->data, i, whole);
	if (xnnd_dtype_is_float(from->dtype) && !(fabs(value) < 0x1p53))
		return false; /* it may have been rounded already */
	return xnnd_element_get_int(to->dtype, to->data, i) == whole &&
	       xnnd_element_get(to->dtype, to->data, i) == value;
}

/* Whether floats mean stored or real values, and whether integers are raw samples or scaled, is not ours to guess. */
static int check_kind(const struct array *array, const struct xnnd_tensor_info *input, struct xnnd_error *err)
{
	const char *expected = xnnd_dtype_name(input->tensor.dtype), *got = xnnd_dtype_name(array->dtype);
	bool has_floats = xnnd_dtype_is_float(array->dtype), wants_floats = xnnd_dtype_is_float(input->tensor.dtype);

	if (has_floats && !wants_floats && input->scale != 0)
		return xnnd_error_set(
			err, -EINVAL,
			"expected %s, got floats (%s); the input is quantised, so store round(x / %.9g) + %d", expected,
			got, input->scale, input->zero_point);
	if (has_floats == wants_floats || array->untyped)
		return 0;
	return xnnd_error_set(err, -EINVAL, "expected %s, got %s (%s); if the values are right, use x.astype(\"%s\")",
			      expected, has_floats ? "floats for an integer input" : "integers for a float input", got,
			      expected);
}

static int fit_type(struct array *array, const struct xnnd_tensor_info *input, struct xnnd_error *err)
{
	enum xnnd_dtype dtype = input->tensor.dtype;
	struct array converted;
	int rc;

	if (dtype == array->dtype || dtype == XNND_DTYPE_NONE)
		return 0;
	if ((rc = check_kind(array, input, err)) < 0 || (rc = array_init(&converted, dtype, &array->shape, err)) < 0)
		return rc;
	for (size_t i = 0, count = xnnd_shape_count(&array->shape); i < count; i++) {
		if (convert_element(array, &converted, i))
			continue;
		array_fini(&converted);
		return xnnd_error_set(err, -EINVAL, "expected %s, which cannot hold element %zu, %.15g",
				      xnnd_dtype_name(dtype), i, xnnd_element_get(array->dtype, array->data, i));
	}
	array_fini(array);
	*array = converted;
	return 0;
}

int array_fit(struct array *array, const struct xnnd_tensor_info *input, struct xnnd_error *err)
{
	int rc = fit_shape(array, &input->tensor.shape, err);

	if (rc == 0)
		rc = fit_type(array, input, err);
	return rc < 0 ? xnnd_error_prefix(err, rc, "input \"%s\"", input->name) : 0;
}
