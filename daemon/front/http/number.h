/* number.h: a tensor's elements as JSON text, without loss, and alike in every locale. Any thread. */
#pragma once

#include "lib/base/tensor.h"

/* A number as it was written: mantissa * 10^exponent, unless it has more digits than the mantissa holds. */
struct xnnd_number {
	const char *text;
	size_t length;
	uint64_t mantissa;
	int exponent;
	bool negative, truncated;
	bool special; /* NaN or an infinity */
};

/* Reads the number that starts at @text: JSON's, NaN, Infinity or -Infinity. False if there is none. */
bool xnnd_number_read(const char *text, const char *end, struct xnnd_number *number);
/* False if @dtype cannot hold it. Floats are rounded, but integers never are. */
bool xnnd_number_store(const struct xnnd_number *number, enum xnnd_dtype dtype, void *data, size_t index);

/* The most bytes that xnnd_number_write() makes of one element. */
size_t xnnd_number_width(enum xnnd_dtype dtype);
/* Writes text that reads back as the same element, without a terminator, and returns its end. */
char *xnnd_number_write(char *out, enum xnnd_dtype dtype, const void *data, size_t index);
