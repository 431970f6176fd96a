/* parse.c: array_parse(), which tells files apart by their content. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/container.h"
#include "client/cli/npy.h"
#include "lib/base/tensor-json.h"
#include "lib/base/unicode.h"

#define SOUND "a sound file, which needs xnnctl stream and \"audio\" settings for this input in the config"
#define CONVERT " picture; convert it to PNG, JPEG, WebP or BMP"

/* What a file that was passed by mistake is, or NULL. */
static const char *mistaken_kind(const struct file *file)
{
	static const struct {
		size_t offset;
		const char *magic, *kind;
	} kinds[] = {
		{ 0, "version https://git-lfs", "a Git LFS pointer, not the data; run git lfs pull" },
		{ 0, "PK\3\4", "a ZIP archive, such as .npz or a PyTorch file; save one array with numpy.save" },
		{ 0, "\x80", "a Python pickle; save the array with numpy.save" },
		{ 0, "\x1f\x8b", "compressed with gzip; unpack it first" },
		{ 0, "GIF8", "a GIF" CONVERT },
		{ 0, "II*", "a TIFF" CONVERT },
		{ 4, "ftypavif", "an AVIF" CONVERT },
		{ 4, "ftyphei", "a HEIC" CONVERT },
		{ 0, "fLaC", SOUND },
		{ 0, "ID3", SOUND },
		{ 0, "OggS", SOUND },
		{ 8, "AIF", SOUND },
		{ 8, "WAVE", SOUND },
	};

	for (size_t i = 0; i < XNND_COUNT(kinds); i++)
		if (file_has(file, kinds[i].offset, kinds[i].magic))
			return kinds[i].kind;
	if (container_is_picture(file))
		return "a picture, which only xnnctl infer and bench take";
	if (file_has(file, strspn(file->data, "\xef\xbb\xbf \t\r\n"), "<"))
		return "a web page or XML, not the data; download the raw file";
	return NULL;
}

/* Spells as JSON what Python and numpy print: True, +1, 6. and .5. Truth becomes 1 or 0. @out is twice as large. */
static size_t respell(const char *text, size_t size, char *out)
{
	char *end = out;

	for (size_t i = 0; i < size; i++) {
		bool follows_word = i > 0 && isalnum((unsigned char)text[i - 1]);
		bool precedes_digit = isdigit((unsigned char)text[i + 1]);
		bool is_true = !follows_word && !strncasecmp(text + i, "true", 4);
		bool is_false = !follows_word && !strncasecmp(text + i, "false", 5);

		if (is_true || is_false) {
			end = stpcpy(end, is_true ? "1   " : "0    ");
			i += is_true ? 3 : 4;
		} else if (text[i] == '.' && follows_word != precedes_digit) {
			end = stpcpy(end, follows_word ? ".0" : "0.");
		} else {
			*end++ = (char)(text[i] == '+' && !follows_word ? ' ' : text[i]);
		}
	}
	return (size_t)(end - out);
}

static int refuse_at(const char *text, size_t offset, struct xnnd_error *err)
{
	size_t line, column;

	yyjson_locate_pos(text, offset, offset, &line, &column, NULL);
	return xnnd_error_prefix(err, -EBADMSG, "line %zu, column %zu", line, column);
}

/* yyjson's cause, in the words of somebody who typed a list of numbers. */
static const char *explain(const yyjson_read_err *failure)
{
	if (failure->code == YYJSON_READ_ERROR_UNEXPECTED_END)
		return "the text ends inside a list";
	if (failure->code == YYJSON_READ_ERROR_UNEXPECTED_CONTENT)
		return "expected the end; the numbers go in one list, as in [1, 2.5]";
	if (failure->code == YYJSON_READ_ERROR_UNEXPECTED_CHARACTER)
		return "expected a comma, a bracket or a number";
	if (failure->code == YYJSON_READ_ERROR_INVALID_NUMBER)
		return "not a number; write decimals with a point, and thousands without a separator";
	return failure->msg;
}

/* True if all numbers are written as integers, and int64 holds them. @depth levels of lists are searched. */
static bool has_only_integers(yyjson_val *value, int depth)
{
	yyjson_arr_iter items = yyjson_arr_iter_with(value);
	const char *text = yyjson_get_raw(value);
	int64_t number;

	if (text)
		return !strpbrk(text, ".eE") && xnnd_json_read_element(value, XNND_I64, &number, 0, NULL) == 0;
	while (depth > 0 && yyjson_arr_iter_has_next(&items))
		if (!has_only_integers(yyjson_arr_iter_next(&items), depth - 1))
			return false;
	return true;
}

static int refuse_depth(struct xnnd_error *err)
{
	return xnnd_error_set(err, -EBADMSG, "the lists are nested more than %d deep", XNND_MAX_RANK);
}

/* The first list at each depth gives the shape. The type is int64 or float64. */
static int read_tree(yyjson_doc *tree, const char *text, struct array *out, struct xnnd_error *err)
{
	yyjson_val *root = yyjson_doc_get_root(tree), *last;
	struct xnnd_shape shape = { 0 };

	if (yyjson_is_obj(root))
		return xnnd_error_set(err, -EBADMSG,
				      "expected a JSON array, got an object; give each input its own file");
	for (yyjson_val *list = root; yyjson_is_arr(list); list = yyjson_arr_get_first(list)) {
		if (shape.rank == XNND_MAX_RANK)
			return refuse_depth(err);
		shape.dims[shape.rank++] = (int64_t)yyjson_arr_size(list);
	}

	/* Ragged lists may promise a shape far larger than the file, which has room for no more than its values. */
	struct xnnd_shape most = XNND_SHAPE((int64_t)yyjson_doc_get_val_count(tree));
	enum xnnd_dtype dtype = has_only_integers(root, shape.rank) ? XNND_I64 : XNND_F64;
	int rc = array_init(out, dtype, xnnd_shape_is_valid(&shape) ? &most : &shape, err);

	if (rc < 0)
		return rc;
	out->shape = shape;
	out->untyped = true;
	if (xnnd_json_read_tensor(root, out->dtype, &shape, out->data, &last, err) == 0)
		return 0;
	array_fini(out);
	if (!last)
		return xnnd_error_prefix(err, -EBADMSG, "at the first element");
	/* The fault follows the last good number and its comma or bracket. Numbers point into yyjson's own copy. */
	return refuse_at(text, (size_t)(yyjson_get_raw(last) - tree->str_pool) + yyjson_get_len(last) + 1, err);
}

/* -ENOMSG if it is no JSON at all. */
static int parse_text(char *text, size_t size, struct array *out, struct xnnd_error *err)
{
	yyjson_read_flag flags = XNND_JSON_READ_FLAGS | YYJSON_READ_ALLOW_COMMENTS | YYJSON_READ_ALLOW_TRAILING_COMMAS;
	char first = text[strspn(text, " \t\r\n")];
	yyjson_read_err failure;

	if (strspn(text, "[") > XNND_MAX_RANK)
		return refuse_depth(err);

	yyjson_doc *tree = yyjson_read_opts(text, size, flags, NULL, &failure);

	if (!tree && !(first && strchr("[{/-0123456789", first)))
		return -ENOMSG;
	if (!tree) {
		xnnd_error_set(err, -EBADMSG, "%s", explain(&failure));
		return refuse_at(text, failure.pos, err);
	}

	int rc = read_tree(tree, text, out, err);

	yyjson_doc_free(tree);
	return rc;
}

static int parse_json(const struct file *file, struct array *out, struct xnnd_error *err)
{
	size_t size;
	char *text = xnnd_unicode_to_utf8(file->data, file->size, &size);

	if (!text)
		return errno == ENOMEM ? xnnd_error_no_memory(err) : -ENOMSG;

	char *json = calloc(2 * size + 1, 1);

	if (json)
		size = respell(text, size, json);
	free(text);

	int rc = json ? parse_text(json, size, out, err) : xnnd_error_no_memory(err);

	free(json);
	return rc;
}

int array_parse(const struct file *file, const char *expected, struct array *out, struct xnnd_error *err)
{
	if (file_has(file, 0, NPY_MAGIC))
		return npy_parse(file->data, file->size, out, err);
	if (!file->size)
		return xnnd_error_set(err, -EBADMSG, "it is empty");

	int rc = parse_json(file, out, err);

	if (rc != -ENOMSG)
		return rc;

	const char *kind = mistaken_kind(file);

	return xnnd_error_set(err, -EBADMSG, kind ? "this is %s" : "expected %s", kind ? kind : expected);
}
