#include "daemon/front/http/number.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/checked.h"
#include "lib/base/macros.h"

#define MAX_LENGTH 1100 /* every double can be written out in full */
#define MAX_EXPONENT 100000
/* Far above the error of a few steps in doubles, and far below the distance between floats. */
#define MARGIN 1e-14

static bool is_digit(const char *p, const char *end)
{
	return p < end && *p >= '0' && *p <= '9';
}

/* Returns the end of the digits, or NULL if there are none. */
static const char *read_digits(const char *p, const char *end, bool fraction, bool *full, struct xnnd_number *number)
{
	if (!is_digit(p, end))
		return NULL;
	for (uint64_t next; is_digit(p, end); p++) {
		*full = *full || !xnnd_checked_mul(number->mantissa, 10, &next) ||
			!xnnd_checked_add(next, *p - '0', &next);
		if (*full)
			number->truncated |= *p != '0';
		else
			number->mantissa = next;
		number->exponent += *full - fraction;
	}
	return p;
}

static const char *read_exponent(const char *p, const char *end, struct xnnd_number *number)
{
	bool negative = p < end && *p == '-';
	int value = 0;

	p += p < end && (*p == '-' || *p == '+');
	if (!is_digit(p, end))
		return NULL;
	for (; is_digit(p, end); p++)
		value = XNND_MIN(value * 10 + (*p - '0'), MAX_EXPONENT);
	number->exponent += negative ? -value : value;
	return p;
}

static const char *read_word(const char *p, const char *end, const char *word)
{
	size_t length = strlen(word);

	return (size_t)(end - p) >= length && memcmp(p, word, length) == 0 ? p + length : NULL;
}

bool xnnd_number_read(const char *text, const char *end, struct xnnd_number *number)
{
	bool negative = text < end && *text == '-', full = false;
	const char *p = text + negative;

	end = text + XNND_MIN(end - text, MAX_LENGTH);
	*number = (struct xnnd_number){ .text = text, .negative = negative, .special = !is_digit(p, end) };
	if (number->special) {
		p = read_word(text, end, "NaN") ? text + strlen("NaN") : read_word(p, end, "Infinity");
	} else {
		p = *p == '0' ? p + 1 : read_digits(p, end, false, &full, number);
		if (p < end && *p == '.')
			p = read_digits(p + 1, end, true, &full, number);
		if (p && p < end && (*p == 'e' || *p == 'E'))
			p = read_exponent(p + 1, end, number);
	}
	number->length = p ? (size_t)(p - text) : 0;
	return p && number->length < MAX_LENGTH;
}

static double power_of_ten(int exponent)
{
	static const double exact[] = { 1e0,  1e1,  1e2,  1e3,	1e4,  1e5,  1e6,  1e7,	1e8,  1e9,  1e10, 1e11,
					1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22 };

	return exponent < (int)XNND_COUNT(exact) ? exact[exponent] : pow(10, exponent);
}

/* Good to a few units in the last place. */
static double scale(double value, int exponent)
{
	return exponent < 0 ? value / power_of_ten(-exponent) : value * power_of_ten(exponent);
}

/* True if whatever @estimate stands for rounds to the float @value. */
static bool surely_rounds_to(double estimate, float value)
{
	return (float)(estimate * (1 - MARGIN)) == value && (float)(estimate * (1 + MARGIN)) == value;
}

/* The text goes to strtod() without its decimal point, which is the one thing that a locale would change. */
static double nearest_double(const struct xnnd_number *number)
{
	const char *end = number->text + number->length, *p = number->text;
	char digits[MAX_LENGTH + 16], *out = digits;
	struct xnnd_number shift = { 0 };
	bool fraction = false;

	for (; p < end && *p != 'e' && *p != 'E'; p++) {
		shift.exponent -= fraction;
		if (*p == '.')
			fraction = true;
		else
			*out++ = *p;
	}
	if (p < end)
		read_exponent(p + 1, end, &shift);
	snprintf(out, 16, "e%d", shift.exponent);
	return strtod(digits, NULL);
}

static double to_real(const struct xnnd_number *number, enum xnnd_dtype dtype)
{
	double sign = number->negative ? -1 : 1;

	if (number->special)
		return number->text[0] == 'N' ? NAN : sign * INFINITY;
	if (dtype != XNND_F64 && abs(number->exponent) < 100) {
		double estimate = sign * scale((double)number->mantissa, number->exponent);

		if (surely_rounds_to(estimate, (float)estimate))
			return (float)estimate;
	}
	return nearest_double(number);
}

static bool to_magnitude(const struct xnnd_number *number, uint64_t *out)
{
	*out = number->mantissa;
	for (int i = number->exponent; i > 0 && *out; i--)
		if (!xnnd_checked_mul(*out, 10, out))
			return false;
	for (int i = number->exponent; i < 0 && *out; i++, *out /= 10)
		if (*out % 10)
			return false;
	return !number->special && !number->truncated;
}

bool xnnd_number_store(const struct xnnd_number *number, enum xnnd_dtype dtype, void *data, size_t index)
{
	if (xnnd_dtype_is_float(dtype)) {
		xnnd_element_set(dtype, data, index, to_real(number, dtype));
		return number->special || isfinite(xnnd_element_get(dtype, data, index));
	}

	uint64_t magnitude, max = dtype == XNND_BOOL ? 1 : UINT64_MAX >> (64 - 8 * xnnd_dtype_size(dtype));

	if (xnnd_dtype_is_signed(dtype))
		max = max / 2 + number->negative;
	else if (number->negative)
		max = 0;
	if (!to_magnitude(number, &magnitude) || magnitude > max)
		return false;
	xnnd_element_set_int(dtype, data, index, (int64_t)(number->negative ? 0 - magnitude : magnitude));
	return true;
}

size_t xnnd_number_width(enum xnnd_dtype dtype)
{
	if (xnnd_dtype_is_float(dtype))
		return dtype == XNND_F64 ? strlen("-1.2345678901234567e-308") : strlen("-1.23456789e-38");
	return dtype == XNND_BOOL ? strlen("false") : (5 * xnnd_dtype_size(dtype) + 3) / 2;
}

static char *write_unsigned(char *out, uint64_t value)
{
	char digits[20], *end = digits + sizeof(digits), *p = end;

	do
		*--p = (char)('0' + value % 10);
	while (value /= 10);
	return mempcpy(out, p, (size_t)(end - p));
}

static char *write_word(char *out, const char *word)
{
	return mempcpy(out, word, strlen(word));
}

/* @mantissa * 10^@exponent, always with a point or an exponent, so that no reader takes it for an integer. */
static char *write_decimal(char *out, uint64_t mantissa, int exponent)
{
	char digits[20];

	for (; mantissa && mantissa % 10 == 0; mantissa /= 10)
		exponent++;

	int n_digits = (int)(write_unsigned(digits, mantissa) - digits), point = n_digits + exponent;

	if (point < -3 || point > 9) {
		*out++ = digits[0];
		if (n_digits > 1)
			out = mempcpy(write_word(out, "."), digits + 1, (size_t)n_digits - 1);
		return write_unsigned(write_word(out, point > 0 ? "e" : "e-"), (uint64_t)abs(point - 1));
	}
	for (int i = XNND_MIN(point - 1, 0); i < XNND_MAX(n_digits, point + 1); i++) {
		if (i == point)
			*out++ = '.';
		*out++ = (char)(i >= 0 && i < n_digits ? digits[i] : '0');
	}
	return out;
}

/* Nine digits always tell floats apart. Fewer are used where they do too. */
static char *write_float(char *out, float value)
{
	int leading = (int)floor(log10((double)value));

	for (int n_digits = 6;; n_digits++) {
		int exponent = leading + 1 - n_digits;
		uint64_t mantissa = (uint64_t)llrint(scale(value, -exponent));

		if (n_digits == 9 || surely_rounds_to(scale((double)mantissa, exponent), value))
			return write_decimal(out, mantissa, exponent);
	}
}

/* Takes the digits from printf(), and leaves it the locale's decimal point. */
static char *write_double(char *out, double value)
{
	char text[40], *p = text;
	uint64_t mantissa = 0;

	snprintf(text, sizeof(text), "%.16e", value);
	for (; *p != 'e'; p++)
		if (is_digit(p, p + 1))
			mantissa = mantissa * 10 + (uint64_t)(*p - '0');
	return write_decimal(out, mantissa, (int)strtol(p + 1, NULL, 10) - 16);
}

static char *write_real(char *out, double value, enum xnnd_dtype dtype)
{
	if (isnan(value))
		return write_word(out, "NaN");
	if (signbit(value))
		*out++ = '-';
	if (isinf(value) || value == 0)
		return write_word(out, value == 0 ? "0.0" : "Infinity");
	return dtype == XNND_F64 ? write_double(out, fabs(value)) : write_float(out, (float)fabs(value));
}

char *xnnd_number_write(char *out, enum xnnd_dtype dtype, const void *data, size_t index)
{
	if (xnnd_dtype_is_float(dtype))
		return write_real(out, xnnd_element_get(dtype, data, index), dtype);

	int64_t value = xnnd_element_get_int(dtype, data, index);

	if (dtype == XNND_BOOL)
		return write_word(out, value ? "true" : "false");
	if (value < 0 && xnnd_dtype_is_signed(dtype))
		return write_unsigned(write_word(out, "-"), 0 - (uint64_t)value);
	return write_unsigned(out, (uint64_t)value);
}
