#include "daemon/front/http/scanner.h"

#include <string.h>

#define MAX_DEPTH 32
#define MAX_STRING 4096

void xnnd_scanner_fail(struct xnnd_scanner *s, const char *format, ...)
{
	va_list args;

	if (s->code)
		return;
	va_start(args, format);
	xnnd_error_setv(s->err, -EINVAL, format, args);
	va_end(args);
	s->code = xnnd_error_prefix(s->err, -EINVAL, "JSON at byte %td", s->pos - s->start);
	s->pos = s->end;
}

char xnnd_scanner_peek(struct xnnd_scanner *s)
{
	while (s->pos < s->end && (*s->pos == ' ' || *s->pos == '\n' || *s->pos == '\r' || *s->pos == '\t'))
		s->pos++;
	return (char)(s->pos < s->end ? *s->pos : '\0');
}

static bool take(struct xnnd_scanner *s, char wanted)
{
	bool found = xnnd_scanner_peek(s) == wanted;

	s->pos += found;
	return found;
}

static bool take_word(struct xnnd_scanner *s, const char *word)
{
	size_t length = strlen(word);
	bool found = xnnd_scanner_peek(s) == word[0] && (size_t)(s->end - s->pos) >= length &&
		     memcmp(s->pos, word, length) == 0;

	s->pos += found ? length : 0;
	return found;
}

static bool next_item(struct xnnd_scanner *s, size_t index, char open, char close)
{
	if (index == 0 && !take(s, open))
		xnnd_scanner_fail(s, "expected %s", open == '[' ? "an array" : "an object");
	if (take(s, close))
		return false;
	if (index > 0 && !take(s, ','))
		xnnd_scanner_fail(s, "expected ',' or '%c'", close);
	return !s->code;
}

bool xnnd_scanner_element(struct xnnd_scanner *s, size_t index)
{
	return next_item(s, index, '[', ']');
}

/* The four digits after "\u". */
static uint32_t read_unit(struct xnnd_scanner *s)
{
	static const char digits[] = "0123456789abcdef0123456789ABCDEF";
	uint32_t unit = 0;

	for (int i = 0; i < 4; i++) {
		const char *digit = s->pos < s->end ? memchr(digits, *s->pos, sizeof(digits) - 1) : NULL;

		if (!digit) {
			xnnd_scanner_fail(s, "expected four hexadecimal digits");
			return 0;
		}
		unit = unit << 4 | (uint32_t)(digit - digits) % 16;
		s->pos++;
	}
	return unit;
}

/* The code point of what follows a backslash. */
static uint32_t read_escape(struct xnnd_scanner *s)
{
	static const char letters[] = "\"\\/bfnrtu", meanings[] = "\"\\/\b\f\n\r\t";
	const char *letter = s->pos < s->end ? memchr(letters, *s->pos, sizeof(letters) - 1) : NULL;

	if (!letter) {
		xnnd_scanner_fail(s, "unknown escape");
		return 0;
	}
	if (*s->pos++ != 'u')
		return (uint32_t)meanings[letter - letters];

	uint32_t high = read_unit(s), low = 0;

	if (high < 0xd800 || high > 0xdfff)
		return high;
	if (high < 0xdc00 && s->end - s->pos >= 2 && memcmp(s->pos, "\\u", 2) == 0) {
		s->pos += 2;
		low = read_unit(s);
	}
	if (low < 0xdc00 || low > 0xdfff)
		xnnd_scanner_fail(s, "half of a surrogate pair");
	return 0x10000 + ((high & 0x3ff) << 10 | (low & 0x3ff));
}

static size_t encode_utf8(uint32_t point, char *out)
{
	size_t length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;

	for (size_t i = length - 1; i > 0; i--, point >>= 6)
		out[i] = (char)(0x80 | (point & 0x3f));
	out[0] = (char)(length == 1 ? point : 0xff00u >> length | point);
	return length;
}

/* Reads a whole string. False, with @out empty, unless it fits there as a C string. */
static bool read_string(struct xnnd_scanner *s, char *out, size_t capacity)
{
	size_t length = 0;
	bool fits = true;

	if (!take(s, '"'))
		xnnd_scanner_fail(s, "expected a string");
	while (s->pos < s->end && *s->pos != '"' && (unsigned char)*s->pos >= ' ') {
		char bytes[4] = { *s->pos++ };
		size_t size = bytes[0] == '\\' ? encode_utf8(read_escape(s), bytes) : 1;

		fits = fits && bytes[0] && size < capacity - length;
		if (fits) {
			memcpy(out + length, bytes, size);
			length += size;
		}
	}
	if (s->pos < s->end && *s->pos == '"')
		s->pos++;
	else
		xnnd_scanner_fail(s, "a string does not end");
	fits = fits && !s->code;
	out[fits ? length : 0] = '\0';
	return fits;
}

bool xnnd_scanner_member(struct xnnd_scanner *s, size_t index, struct xnnd_scanner_key *key)
{
	if (!next_item(s, index, '{', '}'))
		return false;
	read_string(s, key->text, sizeof(key->text));
	if (!take(s, ':'))
		xnnd_scanner_fail(s, "expected ':'");
	return !s->code;
}

const char *xnnd_scanner_string(struct xnnd_scanner *s)
{
	char text[MAX_STRING];

	if (!read_string(s, text, sizeof(text))) {
		xnnd_scanner_fail(s, "a string has %d bytes or more, or a zero among them", MAX_STRING);
		return "";
	}

	const char *copy = xnnd_region_copy(s->region, text, strlen(text) + 1, 1);

	if (copy)
		return copy;
	s->code = xnnd_error_no_memory(s->err);
	s->pos = s->end;
	return "";
}

bool xnnd_scanner_bool(struct xnnd_scanner *s)
{
	if (take_word(s, "true"))
		return true;
	if (!take_word(s, "false"))
		xnnd_scanner_fail(s, "expected true or false");
	return false;
}

void xnnd_scanner_store(struct xnnd_scanner *s, enum xnnd_dtype dtype, void *data, size_t index)
{
	char first = xnnd_scanner_peek(s);
	struct xnnd_number number;

	if (dtype == XNND_BOOL && (first == 't' || first == 'f'))
		xnnd_element_set_int(dtype, data, index, xnnd_scanner_bool(s));
	else if (!xnnd_number_read(s->pos, s->end, &number))
		xnnd_scanner_fail(s, "expected a number");
	else if (!xnnd_number_store(&number, dtype, data, index))
		xnnd_scanner_fail(s, "%.*s does not fit %s", (int)XNND_MIN(number.length, 40), number.text,
				  xnnd_dtype_name(dtype));
	else
		s->pos += number.length;
}

static void skip(struct xnnd_scanner *s, int depth)
{
	char first = xnnd_scanner_peek(s);
	struct xnnd_scanner_key key;
	struct xnnd_number number;

	if (depth > MAX_DEPTH)
		xnnd_scanner_fail(s, "nested more than %d deep", MAX_DEPTH);
	else if (first == '[' || first == '{')
		for (size_t i = 0; first == '[' ? xnnd_scanner_element(s, i) : xnnd_scanner_member(s, i, &key); i++)
			skip(s, depth + 1);
	else if (first == '"')
		read_string(s, key.text, sizeof(key.text));
	else if (xnnd_number_read(s->pos, s->end, &number))
		s->pos += number.length;
	else if (!take_word(s, "true") && !take_word(s, "false") && !take_word(s, "null"))
		xnnd_scanner_fail(s, "expected a value");
}

void xnnd_scanner_skip(struct xnnd_scanner *s)
{
	skip(s, 0);
}

void xnnd_scanner_finish(struct xnnd_scanner *s)
{
	xnnd_scanner_peek(s);
	if (s->pos < s->end)
		xnnd_scanner_fail(s, "expected the end");
}
