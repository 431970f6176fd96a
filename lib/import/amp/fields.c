#include "lib/import/amp/fields.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

yyjson_val *amp_field(yyjson_val *object, const char *key)
{
	yyjson_val *value = yyjson_obj_get(object, key);

	return yyjson_is_null(value) ? NULL : value;
}

static void expect(struct amp_network *net, yyjson_val *value, const char *name, const char *kind)
{
	if (value)
		amp_fail(net, -EBADMSG, "\"%s\" must be %s", name, kind);
	else
		amp_fail(net, -EBADMSG, "\"%s\" is missing", name);
}

yyjson_val *amp_field_object(struct amp_network *net, yyjson_val *object, const char *key)
{
	yyjson_val *value = amp_field(object, key);

	if (yyjson_is_obj(value))
		return value;
	expect(net, value, key, "an object");
	return NULL;
}

yyjson_val *amp_field_list(struct amp_network *net, yyjson_val *object, const char *key)
{
	yyjson_val *value = amp_field(object, key);

	if (yyjson_arr_size(value))
		return value;
	expect(net, value, key, "a list that is not empty");
	return NULL;
}

const char *amp_field_text(struct amp_network *net, yyjson_val *object, const char *key)
{
	yyjson_val *value = amp_field(object, key);

	if (yyjson_is_str(value))
		return yyjson_get_str(value);
	expect(net, value, key, "a string");
	return "";
}

/* Not a NaN, and not so large that it would become an infinity. */
static bool is_float(yyjson_val *value)
{
	return yyjson_is_num(value) && fabs(yyjson_get_num(value)) <= FLT_MAX;
}

double amp_field_number(struct amp_network *net, yyjson_val *object, const char *key, double fallback)
{
	yyjson_val *value = amp_field(object, key);

	if (is_float(value))
		return yyjson_get_num(value);
	if (value)
		expect(net, value, key, "a finite number");
	return fallback;
}

bool amp_field_flag(struct amp_network *net, yyjson_val *object, const char *key, bool fallback)
{
	yyjson_val *value = amp_field(object, key);
	double number = yyjson_get_num(value);

	if (yyjson_is_bool(value))
		return yyjson_get_bool(value);
	if (yyjson_is_num(value) && (number == 0 || number == 1))
		return number == 1;
	if (value)
		expect(net, value, key, "true, false, 1 or 0");
	return fallback;
}

int64_t amp_read_count(struct amp_network *net, yyjson_val *value, const char *name, int64_t max)
{
	double number = yyjson_get_num(value);

	if (!(number >= 1) || number != floor(number))
		expect(net, value, name, "a whole number from 1 up");
	else if (number > (double)max)
		amp_fail(net, -ENOTSUP, "\"%s\" is past the limit of %" PRId64, name, max);
	else
		return (int64_t)number;
	return 1;
}

int64_t amp_field_count(struct amp_network *net, yyjson_val *object, const char *key, int64_t fallback)
{
	yyjson_val *value = amp_field(object, key);

	return value || fallback == AMP_REQUIRED ? amp_read_count(net, value, key, AMP_MAX_CHANNELS) : fallback;
}

/* 0 unless all of @text is a number: "48k" is not 48 Hz. */
static double parse_whole_number(const char *text)
{
	char *end;
	long number = strtol(text, &end, 10);

	if (*end == '.')
		end += 1 + strspn(end + 1, "0");
	return *end ? 0 : (double)number;
}

void amp_field_rate(struct amp_network *net, yyjson_val *object, const char *key)
{
	yyjson_val *value = amp_field(object, key);
	double rate = yyjson_is_str(value) ? parse_whole_number(yyjson_get_str(value)) : yyjson_get_num(value);

	/* NeuralAmpModelerCore says -1 for a rate that it does not know. */
	if (!value || rate == -1 || yyjson_equals_str(value, ""))
		return;
	if (rate >= 1 && rate <= AMP_MAX_RATE)
		net->settings.audio.rate = (uint32_t)lround(rate);
	else
		amp_fail(net, -EBADMSG, "\"%s\" must be a rate from 1 to %d Hz", key, AMP_MAX_RATE);
}

float amp_read_weight(struct amp_network *net, yyjson_val *value, const char *name)
{
	if (is_float(value))
		return (float)yyjson_get_num(value);
	amp_fail(net, -EBADMSG, "\"%s\" holds something that is not a finite number", name);
	return 0;
}

static bool has_shape(yyjson_val *value, const int64_t *dims, int rank)
{
	if (!rank)
		return true;
	if (yyjson_arr_size(value) != (size_t)dims[0])
		return false;

	yyjson_arr_iter parts = yyjson_arr_iter_with(value);

	while (yyjson_arr_iter_has_next(&parts))
		if (!has_shape(yyjson_arr_iter_next(&parts), dims + 1, rank - 1))
			return false;
	return true;
}

/* Returns the end of what it wrote. */
static float *flatten(struct amp_network *net, yyjson_val *value, const char *name, int rank, float *out)
{
	if (!rank) {
		*out = amp_read_weight(net, value, name);
		return out + 1;
	}

	yyjson_arr_iter parts = yyjson_arr_iter_with(value);

	while (yyjson_arr_iter_has_next(&parts))
		out = flatten(net, yyjson_arr_iter_next(&parts), name, rank - 1, out);
	return out;
}

float *amp_read_tensor(struct amp_network *net, yyjson_val *value, const char *name, struct xnnd_shape shape)
{
	/* The shape is checked first, so that a file gets memory only for numbers that it really has. */
	if (!xnnd_shape_is_valid(&shape) || !has_shape(value, shape.dims, shape.rank)) {
		amp_fail(net, -EBADMSG, "\"%s\" must hold numbers in the shape %s", name, xnnd_shape_text(&shape).text);
		return NULL;
	}

	float *numbers = amp_alloc(net, (int64_t)xnnd_shape_count(&shape));

	if (numbers)
		flatten(net, value, name, shape.rank, numbers);
	return numbers;
}
