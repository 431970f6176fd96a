/* yyjson parses the text, since it takes comments and tells where things are. Its tree is then copied into cJSON's. */
#include "lib/settings/json.h"

#include <float.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yyjson.h>

#include "lib/base/text.h"

#define MAX_KEYS 4096 /* in one object */
#define MAX_DEPTH 32
#define TOO_DEEP "nested more than 32 deep"
#define BAD_ESCAPE "\\u needs four hexadecimal digits, not all 0; a backslash is \\\\"

/* In place, strings and raw numbers point to where they are in the text. Paths need not be UTF-8. */
#define READ_FLAGS \
	(YYJSON_READ_INSITU | YYJSON_READ_NUMBER_AS_RAW | YYJSON_READ_ALLOW_COMMENTS | \
	 YYJSON_READ_ALLOW_TRAILING_COMMAS | YYJSON_READ_ALLOW_INVALID_UNICODE)

struct source {
	const char *path;
	const char *text; /* as given */
	size_t size;
	char *parsed;	/* the copy that yyjson works in, with the same offsets */
	size_t counted; /* the offset that line is the line of */
	int line;
	struct xnnd_error *err;
};

/* Offsets must be asked for in rising order. */
static int line_at(struct source *source, size_t offset)
{
	for (; source->counted < offset; source->counted++)
		source->line += source->text[source->counted] == '\n';
	return source->line;
}

static int fail_at(struct source *source, size_t offset, const char *fault)
{
	int line = line_at(source, XNND_MIN(offset, source->size));
	size_t end = offset;

	if (offset >= source->size)
		return xnnd_error_set(source->err, -EINVAL, "%s:%d: %s: it ends too early", source->path, line, fault);
	while (end < XNND_MIN(source->size, offset + 40) && !strchr("\r\n", source->text[end]))
		end++;
	return xnnd_error_set(source->err, -EINVAL, "%s:%d: %s, at or just before: %.*s", source->path, line, fault,
			      (int)(end - offset), source->text + offset);
}

/*
 * Does what yyjson does not: blanks the comments that start with '#', bounds the depth, and finds a string that its
 * line leaves open.
 */
static int prepare(struct source *source)
{
	int depth = 0;

	for (char *next = source->parsed; (next = strpbrk(next, "\"#/[]{}"));) {
		char *start = next++;

		if (*start == '"') {
			while (*next && *next != '"' && *next != '\n')
				next += next[0] == '\\' && next[1] ? 2 : 1;
			if (*next++ != '"')
				return fail_at(source, (size_t)(start - source->parsed), "not valid JSON");
		} else if (*start == '#') {
			next = strchrnul(start, '\n');
			memset(start, ' ', (size_t)(next - start));
		} else if (*start != '/') {
			depth += *start == '[' || *start == '{' ? 1 : -1;
			if (depth > MAX_DEPTH)
				return fail_at(source, (size_t)(start - source->parsed), TOO_DEEP);
		} else if (*next == '/') {
			next = strchrnul(start, '\n');
		} else if (*next == '*') {
			next = strstr(next + 1, "*/");
			if (!next)
				break;
			next += 2;
		}
	}
	return 0;
}

/* True for a whole number that a double would change. */
static bool is_inexact(const char *digits, size_t length, double value)
{
	char printed[64];

	if (length <= DBL_DIG || strspn(digits, "0123456789") < length)
		return false;
	return snprintf(printed, sizeof(printed), "%.0f", value) != (int)length ||
	       strncmp(printed, digits, length) != 0;
}

static int copy_number(struct source *source, yyjson_val *raw, cJSON **out)
{
	const char *text = yyjson_get_raw(raw);
	size_t n_signs = text[0] == '-';
	size_t offset = (size_t)(text - source->parsed) + n_signs;
	yyjson_val number;

	/* Not strtod(), which follows the locale of a plug-in's host. */
	if (!yyjson_read_number(text + n_signs, &number, YYJSON_READ_ALLOW_INF_AND_NAN, NULL, NULL))
		return fail_at(source, offset, "not valid JSON");

	double size = yyjson_get_num(&number);

	if (is_inexact(text + n_signs, yyjson_get_len(raw) - n_signs, size))
		return fail_at(source, offset, "a whole number above 2^53 would be rounded");
	*out = cJSON_CreateNumber(n_signs ? -size : size);
	return 0;
}

/* cJSON's strings end at a zero. */
static int check_string(struct source *source, yyjson_val *string)
{
	if (strlen(yyjson_get_str(string)) == yyjson_get_len(string))
		return 0;
	return fail_at(source, (size_t)(yyjson_get_str(string) - source->parsed), BAD_ESCAPE);
}

static int check_key(struct source *source, const cJSON *object, yyjson_val *key)
{
	const char *name = yyjson_get_str(key);
	const cJSON *first = cJSON_GetObjectItemCaseSensitive(object, name);
	int line = line_at(source, (size_t)(name - source->parsed));
	int result = check_string(source, key);

	if (result == 0 && first)
		return xnnd_error_set(source->err, -EINVAL, "%s:%d: duplicate key \"%s\"; the first is on line %d",
				      source->path, line, name, xnnd_config_line(first));
	return result;
}

static int copy_value(struct source *source, yyjson_val *value, int line, cJSON **out);

static int copy_elements(struct source *source, yyjson_val *array, cJSON *parent)
{
	yyjson_arr_iter elements = yyjson_arr_iter_with(array);
	int result = 0;

	for (yyjson_val *element; result == 0 && (element = yyjson_arr_iter_next(&elements));) {
		cJSON *item = NULL;

		result = copy_value(source, element, xnnd_config_line(parent), &item);
		cJSON_AddItemToArray(parent, item);
	}
	return result;
}

static int copy_members(struct source *source, yyjson_val *object, cJSON *parent)
{
	yyjson_obj_iter members = yyjson_obj_iter_with(object);
	int result = 0;

	if (yyjson_obj_size(object) > MAX_KEYS)
		return xnnd_error_set(source->err, -EINVAL, "%s:%d: more than %d keys in one object", source->path,
				      source->line, MAX_KEYS);
	for (yyjson_val *key; result == 0 && (key = yyjson_obj_iter_next(&members));) {
		cJSON *item = NULL;

		result = check_key(source, parent, key);
		if (result == 0)
			result = copy_value(source, yyjson_obj_iter_get_val(key), source->line, &item);
		if (item && !cJSON_AddItemToObject(parent, yyjson_get_str(key), item)) {
			cJSON_Delete(item);
			result = xnnd_error_no_memory(source->err);
		}
	}
	return result;
}

/* The caller deletes *out, also after a failure. */
static int copy_value(struct source *source, yyjson_val *value, int line, cJSON **out)
{
	int result = 0;

	if (yyjson_is_raw(value)) {
		result = copy_number(source, value, out);
	} else if (yyjson_is_str(value)) {
		result = check_string(source, value);
		*out = cJSON_CreateString(yyjson_get_str(value));
	} else if (yyjson_is_ctn(value)) {
		*out = yyjson_is_arr(value) ? cJSON_CreateArray() : cJSON_CreateObject();
	} else {
		*out = yyjson_is_null(value) ? cJSON_CreateNull() : cJSON_CreateBool(yyjson_get_bool(value));
	}
	if (result < 0)
		return result;
	if (!*out)
		return xnnd_error_no_memory(source->err);
	(*out)->valueint = line;
	if (yyjson_is_arr(value))
		return copy_elements(source, value, *out);
	return yyjson_is_obj(value) ? copy_members(source, value, *out) : 0;
}

static int parse(struct source *source, cJSON **out)
{
	yyjson_read_err fault;
	yyjson_doc *document = yyjson_read_opts(source->parsed, source->size, READ_FLAGS, NULL, &fault);

	if (!document && fault.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION)
		return xnnd_error_no_memory(source->err);
	if (!document) {
		bool is_escape = fault.code == YYJSON_READ_ERROR_INVALID_STRING && fault.pos + 1 < source->size &&
				 strncmp(source->text + fault.pos, "\\u", 2) == 0;

		return fail_at(source, fault.pos, is_escape ? BAD_ESCAPE : "not valid JSON");
	}

	int result = copy_value(source, yyjson_doc_get_root(document), 1, out);

	yyjson_doc_free(document);
	return result;
}

int xnnd_config_text_parse(const char *text, size_t size, const char *path, cJSON **out, struct xnnd_error *err)
{
	struct source source = { .path = path, .text = text, .size = size, .line = 1, .err = err };
	cJSON *root = NULL;

	if (memchr(text, 0, size))
		return xnnd_error_set(err, -EINVAL, "%s:1: not UTF-8 text; is it a model, or saved as UTF-16?", path);
	source.parsed = calloc(1, size + YYJSON_PADDING_SIZE);
	if (!source.parsed)
		return xnnd_error_no_memory(err);
	memcpy(source.parsed, text, size);
	if (strncmp(source.parsed, XNND_BYTE_ORDER_MARK, 3) == 0)
		memset(source.parsed, ' ', 3);

	int result = prepare(&source);

	if (result == 0)
		result = parse(&source, &root);
	free(source.parsed);
	if (result < 0)
		cJSON_Delete(root);
	else
		*out = root;
	return result;
}
