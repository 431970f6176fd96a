/*
 * cJSON parses the text, once the comments and trailing commas are blanked. It takes more than JSON, such as 01, 1. or
 * a tab in a string, and stored configs may rely on that: a stricter parser cannot take its place.
 */
#include "lib/settings/json.h"

#include <float.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/text.h"

#define MAX_KEYS 4096 /* in one object */
#define MAX_DEPTH 32
#define TOO_DEEP "nested more than 32 deep"
#define NOT_JSON "not valid JSON"
#define DIGITS "0123456789"
#define SPACE " \t\r\n"

struct walk {
	const char *path;
	const char *next; /* in the cleaned text, after the last key that was found */
	int line;
	struct xnnd_error *err;
};

/* The closing quote of the string that starts at @text, or the end of its line. */
static const char *find_string_end(const char *text)
{
	for (text++; *text && *text != '"' && *text != '\n'; text++)
		text += text[0] == '\\' && text[1];
	return text;
}

static int count_lines(const char *begin, const char *end)
{
	int count = 0;

	while (begin < end)
		count += *begin++ == '\n';
	return count;
}

/* Returns the end of the comment at @text, which it blanks; NULL if it never ends. */
static char *blank_comment(char *text)
{
	char *end = text[0] == '/' && text[1] == '*' ? strstr(text + 2, "*/") : strchrnul(text, '\n');

	if (!end)
		return NULL;
	end += *end == '*' ? 2 : 0;
	for (; text < end; text++)
		if (*text != '\n')
			*text = ' ';
	return end;
}

/* cJSON reads a bad \u escape as a zero, and then ends the string there. */
static bool has_bad_escape(const char *string, const char *end)
{
	for (; (string = memchr(string, '\\', (size_t)(end - string))); string += 2)
		if (string[1] == 'u' &&
		    (strspn(string + 2, "0123456789abcdefABCDEF") < 4 || strspn(string + 2, "0") >= 4))
			return true;
	return false;
}

/* True for a whole number that cJSON, which keeps doubles, would change. */
static bool is_inexact(const char *number, size_t length)
{
	char given[64], kept[64];

	if (length <= DBL_DIG || strspn(number, DIGITS) < length)
		return false;
	if (length >= sizeof(given))
		return true;
	/* A copy, since in the locale of a plug-in's host strtod() might take a comma after it for a decimal point. */
	snprintf(given, sizeof(given), "%.*s", (int)length, number);
	snprintf(kept, sizeof(kept), "%.0f", strtod(given, NULL));
	return strcmp(given, kept) != 0;
}

/* Sets *length to that of the token at @text. Returns what is wrong with it, or NULL. */
static const char *check_token(const char *text, int *depth, size_t *length)
{
	*length = 1;
	*depth += (*text == '[' || *text == '{') - (*text == ']' || *text == '}');
	if (*depth > MAX_DEPTH)
		return TOO_DEEP;
	if (*text == '"') {
		const char *end = find_string_end(text);

		if (*end != '"')
			return NOT_JSON;
		*length += (size_t)(end - text);
		return has_bad_escape(text, end) ? "\\u needs four hexadecimal digits, not all 0; a backslash is \\\\"
						 : NULL;
	}
	if (!strchr(DIGITS, *text))
		return NULL;
	*length = strspn(text, DIGITS ".eE+-");
	return is_inexact(text, *length) ? "a whole number above 2^53 would be rounded" : NULL;
}

/* Blanks all that strict JSON forbids, keeping every line's number. Returns NULL, or a fault that is at *place. */
static const char *clean(char *text, const char **place)
{
	char *comma = NULL, last = 0;
	int depth = 0;

	if (strncmp(text, XNND_BYTE_ORDER_MARK, 3) == 0)
		memset(text, ' ', 3);
	for (text += strspn(text, SPACE); *text; text += strspn(text, SPACE)) {
		*place = text;
		if (text[0] == '#' || (text[0] == '/' && (text[1] == '/' || text[1] == '*'))) {
			text = blank_comment(text);
			if (!text)
				return NOT_JSON;
			continue;
		}
		if (comma && (*text == '}' || *text == ']'))
			*comma = ' ';
		comma = *text == ',' && last != '[' && last != '{' && last != ',' ? text : NULL;
		last = *text;

		size_t length;
		const char *fault = check_token(text, &depth, &length);

		if (fault)
			return fault;
		text += length;
	}
	return NULL;
}

/* cJSON keeps keys in the order of the text, so the tree's next key is the next string before a colon. */
static int next_key_line(struct walk *walk)
{
	const char *from = walk->next, *quote;

	while ((quote = strchr(walk->next, '"'))) {
		walk->next = find_string_end(quote) + 1;
		if (walk->next[strspn(walk->next, SPACE)] == ':')
			break;
	}
	return walk->line += count_lines(from, walk->next);
}

static int check_key(struct walk *walk, const cJSON *object, const cJSON *item)
{
	int count = 0, line = xnnd_config_line(item);

	for (const cJSON *other = object->child; other != item; other = other->next) {
		if (strcmp(other->string, item->string) == 0)
			return xnnd_error_set(walk->err, -EINVAL,
					      "%s:%d: duplicate key \"%s\"; the first is on line %d", walk->path, line,
					      item->string, xnnd_config_line(other));
		if (++count == MAX_KEYS)
			return xnnd_error_set(walk->err, -EINVAL, "%s:%d: more than %d keys in one object", walk->path,
					      line, MAX_KEYS);
	}
	return 0;
}

static int number_lines(struct walk *walk, cJSON *parent)
{
	int result = 0;

	for (cJSON *item = parent->child; item && result == 0; item = item->next) {
		item->valueint = item->string ? next_key_line(walk) : parent->valueint;
		if (item->string)
			result = check_key(walk, parent, item);
		if (result == 0)
			result = number_lines(walk, item);
	}
	return result;
}

static int report(const char *text, const char *fault, const char *place, const char *path, struct xnnd_error *err)
{
	int line = 1 + count_lines(text, place);

	place += strspn(place, SPACE);
	if (!*place)
		return xnnd_error_set(err, -EINVAL, "%s:%d: %s: it ends too early", path, line, fault);
	return xnnd_error_set(err, -EINVAL, "%s:%d: %s, at or just before: %.*s", path, line, fault,
			      (int)XNND_MIN(strcspn(place, "\r\n"), 40), place);
}

int xnnd_config_text_parse(const char *text, size_t size, const char *path, cJSON **out, struct xnnd_error *err)
{
	if (memchr(text, 0, size))
		return xnnd_error_set(err, -EINVAL, "%s:1: not UTF-8 text; is it a model, or saved as UTF-16?", path);

	char *copy = strndup(text, size);

	if (!copy)
		return xnnd_error_no_memory(err);

	struct walk walk = { .path = path, .next = copy, .line = 1, .err = err };
	const char *place = copy;
	const char *fault = clean(copy, &place);
	int result;

	errno = 0; /* cJSON does not tell a lack of memory from bad syntax */

	cJSON *root = fault ? NULL : cJSON_ParseWithOpts(copy, &place, 1);

	if (root) {
		root->valueint = 1;
		result = number_lines(&walk, root);
	} else if (errno == ENOMEM) {
		result = xnnd_error_no_memory(err);
	} else {
		result = report(copy, fault ? fault : NOT_JSON, place, path, err);
	}
	free(copy);
	if (result < 0)
		cJSON_Delete(root);
	else
		*out = root;
	return result;
}
