#include "lib/base/tensor-json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/checked.h"

/* What yyjson needs beyond a value's text, for its allocator's header and its own estimate of a number. */
#define WRITER_SLACK 192
/* Far above the error of a few steps in doubles, and far below the distance between floats. */
#define ROUNDING_MARGIN 1e-14
#define MAX_NUMBER_SHOWN 40

size_t xnnd_json_tree_bytes(const char *text, size_t size)
{
	size_t n_values = 1;

	/* Each value or key but the root follows one of these. */
	for (size_t i = 0; i < size; i++)
		n_values += (text[i] == ',') | (text[i] == ':') | (text[i] == '[') | (text[i] == '{');
	return sizeof(yyjson_doc) + n_values * sizeof(yyjson_val);
}

/* The value of a number without its sign, if that is whole and fits. A double would round 9007199254740993.0. */
static bool read_magnitude(const char *text, uint64_t *out)
{
	const char *end = text + strspn(text, "0123456789.");
	long exponent = *end ? strtol(end + 1, NULL, 10) : 0;
	/* The digits that are still to come before the point. No text is long enough to make up for a larger exponent.
	 */
	int64_t n_whole = (int64_t)strspn(text, "0123456789") + XNND_MAX(XNND_MIN(exponent, INT32_MAX), INT32_MIN);

	*out = 0;
	for (const char *c = text; c < end; c++) {
		if (*c == '.')
			continue;
		if (n_whole-- <= 0) {
			if (*c != '0')
				return false;
		} else if (!xnnd_checked_mul(*out, 10, out) || !xnnd_checked_add(*out, *c - '0', out)) {
			return false;
		}
	}
	for (; n_whole > 0 && *out; n_whole--)
		if (!xnnd_checked_mul(*out, 10, out))
			return false;
	return end > text;
}

static bool store_integer(const char *text, enum xnnd_dtype dtype, void *data, size_t index)
{
	uint64_t max = dtype == XNND_BOOL ? 1 : UINT64_MAX >> (64 - 8 * xnnd_dtype_size(dtype));
	bool is_negative = *text == '-';
	uint64_t magnitude;

	if (xnnd_dtype_is_signed(dtype))
		max = max / 2 + is_negative;
	else if (is_negative)
		max = 0;
	if (!read_magnitude(text + is_negative, &magnitude) || magnitude > max)
		return false;
	xnnd_element_set_int(dtype, data, index, (int64_t)(is_negative ? 0 - magnitude : magnitude));
	return true;
}

static bool store_float(const char *text, enum xnnd_dtype dtype, void *data, size_t index)
{
	bool is_negative = *text == '-';
	bool is_word = isalpha((unsigned char)text[is_negative]); /* NaN or Infinity */
	yyjson_val number;

	/* The sign goes on afterwards, since yyjson reads -0 as the integer 0. */
	if (!yyjson_read_number(text + is_negative, &number, YYJSON_READ_ALLOW_INF_AND_NAN, NULL, NULL))
		return false;

	double magnitude = yyjson_get_num(&number);

	xnnd_element_set(dtype, data, index, is_negative ? -magnitude : magnitude);
	return is_word || isfinite(xnnd_element_get(dtype, data, index));
}

int xnnd_json_read_element(yyjson_val *value, enum xnnd_dtype dtype, void *data, size_t index, struct xnnd_error *err)
{
	const char *text = yyjson_get_raw(value);

	if (dtype == XNND_BOOL && yyjson_is_bool(value))
		text = yyjson_get_bool(value) ? "1" : "0";
	if (yyjson_is_null(value))
		return xnnd_error_set(err, -EINVAL,
				      "expected a number; null is not a number, so write NaN if that is meant");
	if (!text)
		return xnnd_error_set(err, -EINVAL, "expected a number%s",
				      yyjson_is_str(value) ? " without quotes" : "");
	if (xnnd_dtype_is_float(dtype) ? store_float(text, dtype, data, index)
				       : store_integer(text, dtype, data, index))
		return 0;
	return xnnd_error_set(err, -EINVAL, "%.*s does not fit %s", MAX_NUMBER_SHOWN, text, xnnd_dtype_name(dtype));
}

struct reading {
	enum xnnd_dtype dtype;
	const struct xnnd_shape *shape;
	void *data;
	size_t n_read;
	yyjson_val *last;
	struct xnnd_error *err;
};

static int refuse_length(const struct reading *reading, const char *how)
{
	return xnnd_error_set(reading->err, -EINVAL, "this list differs in length from the shape %s: too %s elements",
			      xnnd_shape_text(reading->shape).text, how);
}

/* Reads @rank levels of lists, of the lengths in @dims. */
static int read_lists(struct reading *reading, yyjson_val *value, const int64_t *dims, int rank)
{
	if (rank == 0) {
		int r = xnnd_json_read_element(value, reading->dtype, reading->data, reading->n_read++, reading->err);

		if (r == 0)
			reading->last = value;
		return r;
	}
	if (!yyjson_is_arr(value))
		return xnnd_error_set(reading->err, -EINVAL, "expected a list, as the shape %s has one at this depth",
				      xnnd_shape_text(reading->shape).text);

	yyjson_arr_iter items = yyjson_arr_iter_with(value);

	for (int64_t i = 0; i < dims[0]; i++) {
		yyjson_val *item = yyjson_arr_iter_next(&items);
		int r = item ? read_lists(reading, item, dims + 1, rank - 1) : refuse_length(reading, "few");

		if (r < 0)
			return r;
	}
	return yyjson_arr_iter_has_next(&items) ? refuse_length(reading, "many") : 0;
}

int xnnd_json_read_tensor(yyjson_val *value, enum xnnd_dtype dtype, const struct xnnd_shape *shape, void *data,
			  yyjson_val **last, struct xnnd_error *err)
{
	struct reading reading = { .dtype = dtype, .shape = shape, .data = data, .err = err };
	int64_t count = (int64_t)xnnd_shape_count(shape);
	bool is_flat = yyjson_is_arr(value) && !yyjson_is_arr(yyjson_arr_get_first(value));
	int r = is_flat ? read_lists(&reading, value, &count, 1)
			: read_lists(&reading, value, shape->dims, shape->rank);

	if (last)
		*last = reading.last;
	return r;
}

size_t xnnd_json_list_room(enum xnnd_dtype dtype, size_t count)
{
	size_t width = (5 * xnnd_dtype_size(dtype) + 3) / 2; /* under 2.5 digits a byte, and a sign */

	if (dtype == XNND_BOOL)
		width = strlen("false");
	if (xnnd_dtype_is_float(dtype))
		width = dtype == XNND_F64 ? strlen("-0.0000012345678901234567") : strlen("-1.23456789e-38");
	return count * (width + 1) + WRITER_SLACK;
}

size_t xnnd_json_string_room(const char *text)
{
	return strlen("\\u0000") * strlen(text) + WRITER_SLACK;
}

/* yyjson writes only to memory from an allocator, so it gets one that hands out the @room at @out. */
static char *write_value(char *out, size_t room, const yyjson_mut_val *value, yyjson_write_flag flags)
{
	yyjson_alc pool;
	size_t length;

	yyjson_alc_pool_init(&pool, out, room);

	const char *text = yyjson_mut_val_write_opts(value, flags, &pool, &length, NULL);

	if (!text)
		return NULL;
	memmove(out, text, length + 1);
	return out + length;
}

char *xnnd_json_write_string(char *out, const char *text)
{
	size_t room = xnnd_json_string_room(text);
	yyjson_mut_val value = { 0 };

	yyjson_mut_set_str(&value, text);

	char *end = write_value(out, room, &value, 0);

	/* With these flags, each byte that is not UTF-8 becomes the replacement character. */
	return end ? end
		   : write_value(out, room, &value, YYJSON_WRITE_ALLOW_INVALID_UNICODE | YYJSON_WRITE_ESCAPE_UNICODE);
}

static char *write_integer(char *out, int64_t number, bool is_signed)
{
	yyjson_mut_val value = { 0 };

	if (is_signed)
		yyjson_mut_set_sint(&value, number);
	else
		yyjson_mut_set_uint(&value, (uint64_t)number);
	return write_value(out, WRITER_SLACK, &value, 0);
}

static char *write_double(char *out, double number, bool strict)
{
	yyjson_mut_val value = { 0 };

	yyjson_mut_set_real(&value, number);
	return write_value(out, WRITER_SLACK, &value,
			   strict ? YYJSON_WRITE_INF_AND_NAN_AS_NULL : YYJSON_WRITE_ALLOW_INF_AND_NAN);
}

/* @number * 10^@exponent. It is the nearest double while the power is exact, and otherwise close to that. */
static double shift_point(double number, int exponent)
{
	static const double exact[] = { 1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13 };
	int n_places = abs(exponent);
	double power = n_places < (int)XNND_COUNT(exact) ? exact[n_places] : pow(10, n_places);

	return exponent < 0 ? number / power : number * power;
}

static bool surely_rounds_to(double estimate, float number)
{
	return (float)(estimate * (1 - ROUNDING_MARGIN)) == number &&
	       (float)(estimate * (1 + ROUNDING_MARGIN)) == number;
}

/*
 * yyjson 0.10 writes only doubles, and as one 0.1f is 0.10000000149011612. So it gets the double that is nearest to
 * the float's fewest digits. Nine always tell floats apart.
 */
static char *write_float(char *out, float number)
{
	int exponent = (int)floor(log10(fabs((double)number)));
	int n_decimals = 5;
	double digits = rint(shift_point(number, n_decimals - exponent));

	while (n_decimals < 8 && !surely_rounds_to(shift_point(digits, exponent - n_decimals), number)) {
		n_decimals++;
		digits = rint(shift_point(number, n_decimals - exponent));
	}
	if (fabs(digits) == shift_point(10, n_decimals)) { /* 9.9999997 has been rounded up to 10 */
		digits /= 10;
		exponent++;
	}
	if (exponent >= -4 && exponent <= 8)
		return write_double(out, shift_point(digits, exponent - n_decimals), false);

	/* Beyond those bounds an exponent is shorter, and the power of ten may not be exact. */
	double significand = shift_point(digits, -n_decimals);

	if (significand == rint(significand))
		out = write_integer(out, (int64_t)significand, true);
	else
		out = write_double(out, significand, false);
	*out++ = 'e';
	return write_integer(out, exponent, true);
}

static char *write_element(char *out, enum xnnd_dtype dtype, const void *data, size_t index, bool strict)
{
	if (dtype == XNND_BOOL)
		return stpcpy(out, xnnd_element_get_int(dtype, data, index) ? "true" : "false");
	if (!xnnd_dtype_is_float(dtype))
		return write_integer(out, xnnd_element_get_int(dtype, data, index), xnnd_dtype_is_signed(dtype));

	double number = xnnd_element_get(dtype, data, index);

	if (dtype == XNND_F64 || number == 0 || !isfinite(number))
		return write_double(out, number, strict);
	return write_float(out, (float)number);
}

char *xnnd_json_write_list(char *out, enum xnnd_dtype dtype, const void *data, size_t count, bool strict)
{
	*out++ = '[';
	for (size_t i = 0; i < count; i++) {
		if (i)
			*out++ = ',';
		out = write_element(out, dtype, data, i, strict);
	}
	return stpcpy(out, "]");
}
