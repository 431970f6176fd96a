#include "lib/settings/labels.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <yyjson.h>

#include "lib/base/text.h"
#include "lib/base/unicode.h"
#include "lib/import/file-settings.h"

#define MAX_FILE_BYTES (4 << 20)
/* It bounds the table that one short line can ask for. */
#define MAX_CLASS 999999
#define DIGITS "0123456789"
#define SPACE " \t\r\n"

struct entry {
	size_t class;
	const char *name;
};

/* All memory is the labels' region's. */
struct parser {
	struct xnnd_labels *labels;
	struct entry *entries;
	size_t n_entries;
	size_t n_classes; /* as the model declares them, or 0 */
	struct xnnd_error *err;
};

static int reserve_entries(struct parser *p, size_t count)
{
	p->entries = xnnd_region_alloc(&p->labels->region, count, sizeof(*p->entries));
	return p->entries ? 0 : xnnd_error_no_memory(p->err);
}

static int make_table(struct parser *p)
{
	struct xnnd_labels *labels = p->labels;

	if (!p->n_entries)
		return xnnd_error_set(p->err, -EINVAL, "the file is empty");
	for (size_t i = 0; i < p->n_entries; i++) {
		if (p->entries[i].class > MAX_CLASS)
			return xnnd_error_set(p->err, -EINVAL, "\"%.100s\" is past the last class, %d",
					      p->entries[i].name, MAX_CLASS);
		labels->n_names = XNND_MAX(labels->n_names, p->entries[i].class + 1);
	}
	labels->names = xnnd_region_alloc(&labels->region, labels->n_names, sizeof(*labels->names));
	if (!labels->names)
		return xnnd_error_no_memory(p->err);
	for (const struct entry *entry = p->entries; entry < p->entries + p->n_entries; entry++) {
		if (labels->names[entry->class])
			return xnnd_error_set(p->err, -EINVAL, "class %zu is both \"%.100s\" and \"%.100s\"",
					      entry->class, labels->names[entry->class], entry->name);
		labels->names[entry->class] = entry->name;
	}
	return 0;
}

/* Each line is an entry, and its class is its place. Changes @text. */
static int split_lines(struct parser *p, char *text, size_t size)
{
	size_t n_lines = 1;

	while (size && strchr(SPACE, text[size - 1]))
		text[--size] = '\0';
	for (size_t i = 0; i < size; i++)
		n_lines += text[i] == '\n' || text[i] == '\r';

	int r = reserve_entries(p, n_lines);

	while (r == 0 && *text) {
		char *line = text, *end = line + strcspn(line, "\r\n");

		text = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
		/* A lone space is a class of its own in an alphabet. */
		while (end - line > 1 && (end[-1] == ' ' || end[-1] == '\t'))
			end--;
		*end = '\0';
		p->entries[p->n_entries] = (struct entry){ p->n_entries, line };
		p->n_entries++;
	}
	return r;
}

/* Reads "3 dog", "3: dog", "3,dog", "3. dog" and their like. "3", "3.5 mm" and "3-5" are names. */
static bool read_numbered(const char *line, struct entry *out)
{
	const char *number = line + strspn(line, " \t\"");
	const char *end = number + strspn(number, DIGITS);
	const char *gap = end + (*end == '"' && number > line);

	/* A spreadsheet may write 3.0. */
	if (strncmp(gap, ".0,", 3) == 0 || strncmp(gap, ".0;", 3) == 0 || strncmp(gap, ". ", 2) == 0)
		gap += gap[1] == '0' ? 2 : 1;

	const char *name = gap + strspn(gap, " \t:,;=)");

	if (name[0] == '-' && name[1] == ' ')
		name += 2;
	*out = (struct entry){ strtoul(number, NULL, 10), name };
	return end > number && name > gap && *name;
}

/* Empty rows and comments may be anywhere among numbered lines, and headings above them. */
static bool are_numbered(const struct parser *p)
{
	size_t n_numbered = 0, n_headings = 0, lowest = SIZE_MAX, highest = 0;
	struct entry entry;

	for (size_t i = 0; i < p->n_entries; i++) {
		const char *line = p->entries[i].name;

		if (read_numbered(line, &entry)) {
			n_numbered++;
			lowest = XNND_MIN(lowest, entry.class);
			highest = XNND_MAX(highest, entry.class);
		} else if (line[strspn(line, SPACE ",;-")] && *line != '#') {
			if (n_numbered)
				return false;
			n_headings++;
		}
	}
	/* With a line for each class, numbers may belong to the names: "50 km/h", or "1 car" below "none". */
	if (p->n_entries == p->n_classes && (highest >= p->n_classes || (n_headings && lowest > 0)))
		return false;
	return n_numbered > n_headings || (lowest == 0 && n_numbered > 1);
}

/* Drops the empty cells after a name, and the quotes around it. @name is part of the text, which we own. */
static const char *unquote(char *name)
{
	size_t length = strlen(name);

	while (length > 1 && strchr(",;", name[length - 1]))
		name[--length] = '\0';
	if (length < 2 || name[0] != '"' || strchr(name + 1, '"') != name + length - 1)
		return name;
	name[length - 1] = '\0';
	return name + 1;
}

/* Reads "dog,3" and "dog 3". Returns the name's length, or 0 if the line is not of that form. */
static size_t read_number_last(const char *line, size_t *class)
{
	size_t end = strlen(line), number = end;

	while (number && isdigit((unsigned char)line[number - 1]))
		number--;

	size_t length = number;

	if (number == end || !number || !strchr(" \t,;:", line[number - 1]))
		return 0;
	/* One separator is dropped, with the spaces around it. The name may be a comma or a space itself. */
	while (length > 1 && strchr(" \t", line[length - 1]))
		length--;
	if (length > 1 && strchr(",;:", line[length - 1]))
		length--;
	*class = strtoul(line + number, NULL, 10);
	return length;
}

/*
 * "Grade 1" and "class 0" are names, so the numbers must start at 0, and must not be all that tells the names apart.
 * There may be one heading.
 */
static bool end_with_numbers(const struct parser *p)
{
	const char *first = NULL;
	size_t first_length = 0, n_numbered = 0, highest = 0;
	bool has_zero = false, names_differ = false;

	for (size_t i = 0; i < p->n_entries; i++) {
		const char *line = p->entries[i].name;
		size_t class;
		size_t length = read_number_last(line, &class);

		if (!length && i > 0 && *line)
			return false;
		if (!length)
			continue;
		if (class == 0 && has_zero)
			return false;
		has_zero |= class == 0;
		n_numbered++;
		highest = XNND_MAX(highest, class);
		if (!first) {
			first = line;
			first_length = length;
		}
		names_differ |= length != first_length || memcmp(line, first, length) != 0;
	}
	/* With a line for each class, each line must have one of their numbers. */
	if (p->n_entries == p->n_classes && (n_numbered < p->n_classes || highest >= p->n_classes))
		return false;
	return has_zero && names_differ;
}

static void take_numbers_last(struct parser *p)
{
	size_t n_lines = p->n_entries;

	p->n_entries = 0;
	for (size_t i = 0; i < n_lines; i++) {
		char *line = (char *)p->entries[i].name;
		size_t class;
		size_t length = read_number_last(line, &class);

		if (!length)
			continue;
		line[length] = '\0';
		p->entries[p->n_entries++] = (struct entry){ class, unquote(line) };
	}
}

/* The length of a table's cell, within which a quoted separator does not count. */
static size_t measure_cell(const char *cell, char separator)
{
	bool is_quoted = false;
	size_t length = 0;

	for (; cell[length] && (is_quoted || cell[length] != separator); length++)
		is_quoted ^= cell[length] == '"';
	return length;
}

/* In a table of three columns or more, the last whose heading speaks of a name, or else of a label. Otherwise 0. */
static size_t find_name_column(const char *heading, char separator)
{
	size_t n_columns = 0, name = 0, label = 0;

	for (const char *cell = heading; cell; n_columns++) {
		size_t length = measure_cell(cell, separator);
		const char *says_name = strcasestr(cell, "name"), *says_label = strcasestr(cell, "label");

		if (says_name && says_name < cell + length)
			name = n_columns;
		if (says_label && says_label < cell + length)
			label = n_columns;
		cell = cell[length] ? cell + length + 1 : NULL;
	}
	return n_columns < 3 ? 0 : name ? name : label;
}

/* Cuts out cell number @column of @row. NULL if the row is shorter. */
static char *cut_cell(char *row, char separator, size_t column)
{
	for (; column; column--) {
		row += measure_cell(row, separator);
		if (!*row++)
			return NULL;
	}
	row[measure_cell(row, separator)] = '\0';
	return row + strspn(row, " ");
}

static void take_numbers_first(struct parser *p)
{
	const char *heading = p->entries[0].name;
	char separator = heading[strcspn(heading, ",;\t")];
	size_t n_lines = p->n_entries;
	struct entry entry;
	size_t column = read_numbered(heading, &entry) ? 0 : find_name_column(heading, separator);

	p->n_entries = 0;
	for (size_t i = 0; i < n_lines; i++) {
		char *line = (char *)p->entries[i].name;

		if (!read_numbered(line, &entry))
			continue;

		char *cell = column ? cut_cell(line, separator, column) : NULL;

		p->entries[p->n_entries++] = (struct entry){ entry.class, unquote(cell ? cell : (char *)entry.name) };
	}
}

static int parse_lines(struct parser *p, char *text, size_t size)
{
	int r = split_lines(p, text, size);

	if (r < 0)
		return r;
	if (are_numbered(p))
		take_numbers_first(p);
	else if (end_with_numbers(p))
		take_numbers_last(p);
	return 0;
}

/* Copies the Python or JSON string at *@text as a JSON one, and moves past it. Returns the end of the copy. */
static char *respell_string(const char **text, char *out)
{
	const char *in = *text;
	char quote = *in++;

	*out++ = '"';
	while (*in && *in != quote) {
		if (in[0] == '\\' && in[1] == 'x') {
			out = stpcpy(out, "\\u00");
			in += 2;
			continue;
		}
		if (in[0] == '\\' && in[1] == '\'') {
			in++;
		} else if (in[0] == '\\' && in[1]) {
			*out++ = *in++;
		} else if (in[0] == '"') {
			*out++ = '\\';
		}
		*out++ = *in++;
	}
	*text = *in ? in + 1 : in;
	return *in ? stpcpy(out, "\"") : out;
}

/* Exporters store what Python prints: {0: 'cat'}. This makes JSON of it, at most twice as long, and leaves JSON alone.
 */
static void respell(const char *text, char *out)
{
	while (*text) {
		size_t n_digits = strspn(text, DIGITS);

		if (*text == '"' || *text == '\'') {
			out = respell_string(&text, out);
		} else if (n_digits && text[n_digits] == ':') {
			out += sprintf(out, "\"%.*s\"", (int)n_digits, text);
			text += n_digits;
		} else if (n_digits) {
			out = mempcpy(out, text, n_digits);
			text += n_digits;
		} else if (strncmp(text, "None", 4) == 0) {
			out = stpcpy(out, "null");
			text += 4;
		} else if (strncmp(text, "True", 4) == 0 || strncmp(text, "False", 5) == 0) {
			*out++ = (char)tolower(*text++);
		} else {
			*out++ = *text++;
		}
	}
	*out = '\0';
}

/* An item of a list, or with a @key a member of an object, by number or by name. */
static int add_json_entry(struct parser *p, const char *key, yyjson_val *value)
{
	/* Keras has an identifier before each name: ["n01440764", "tench"]. */
	struct entry entry = { p->n_entries,
			       yyjson_get_str(yyjson_is_arr(value) ? yyjson_arr_get_last(value) : value) };

	if (key && yyjson_is_uint(value))
		entry = (struct entry){ yyjson_get_uint(value), key };
	else if (key && *key && !key[strspn(key, DIGITS)])
		entry.class = strtoul(key, NULL, 10);
	else if (key)
		entry.name = NULL;
	if (!entry.name)
		return xnnd_error_set(
			p->err, -EINVAL,
			"JSON must be a list of names, an object like {\"0\": \"cat\"}, or have one as \"id2label\"");
	entry.name = xnnd_region_string(&p->labels->region, entry.name, strlen(entry.name));
	p->entries[p->n_entries++] = entry;
	return entry.name ? 0 : xnnd_error_no_memory(p->err);
}

static int read_json(struct parser *p, yyjson_val *root)
{
	static const char *const keys[] = { "id2label", "label2id", "names", "labels", "classes", "label_names" };
	yyjson_val *table = root;

	for (size_t i = 0; i < XNND_COUNT(keys) && table == root; i++)
		if (yyjson_is_ctn(yyjson_obj_get(root, keys[i])))
			table = yyjson_obj_get(root, keys[i]);

	yyjson_arr_iter items = yyjson_arr_iter_with(table);
	yyjson_obj_iter members = yyjson_obj_iter_with(table);
	int r = reserve_entries(p, yyjson_get_len(table));

	while (r == 0 && yyjson_arr_iter_has_next(&items))
		r = add_json_entry(p, NULL, yyjson_arr_iter_next(&items));
	while (r == 0 && yyjson_obj_iter_has_next(&members)) {
		yyjson_val *key = yyjson_obj_iter_next(&members);

		r = add_json_entry(p, yyjson_get_str(key), yyjson_obj_iter_get_val(key));
	}
	return r;
}

static int parse_json(struct parser *p, const char *text, size_t size)
{
	char *json = malloc(2 * size + 1);
	yyjson_read_err failure;

	if (!json)
		return xnnd_error_no_memory(p->err);
	respell(text, json);

	yyjson_read_flag flags = YYJSON_READ_ALLOW_TRAILING_COMMAS | YYJSON_READ_ALLOW_INF_AND_NAN;
	yyjson_doc *tree = yyjson_read_opts(json, strlen(json), flags, NULL, &failure);
	size_t line;
	int r;

	if (tree) {
		r = read_json(p, yyjson_doc_get_root(tree));
	} else if (failure.code == YYJSON_READ_ERROR_MEMORY_ALLOCATION) {
		r = xnnd_error_no_memory(p->err);
	} else {
		yyjson_locate_pos(json, failure.pos, failure.pos, &line, NULL, NULL);
		r = xnnd_error_set(p->err, -EINVAL, "line %zu: %s", line, failure.msg);
	}
	yyjson_doc_free(tree);
	free(json);
	return r;
}

/* A vocabulary's first line may be "[PAD]". */
static bool looks_like_json(const char *text)
{
	text += strspn(text, SPACE);
	if (*text != '[' && *text != '{')
		return false;
	text += 1 + strspn(text + 1, SPACE);
	return *text && strchr("\"'[{}]" DIGITS, *text);
}

static int parse(struct parser *p, const char *bytes, size_t size)
{
	char *decoded = xnnd_unicode_to_utf8(bytes, size, &size);

	if (decoded ? strlen(decoded) != size : errno != ENOMEM) {
		free(decoded);
		return xnnd_error_set(p->err, -EINVAL, "not UTF-8 text");
	}

	char *text = decoded ? xnnd_region_string(&p->labels->region, decoded, size) : NULL;

	free(decoded);
	if (!text)
		return xnnd_error_no_memory(p->err);

	int r = looks_like_json(text) ? parse_json(p, text, size) : parse_lines(p, text, size);

	if (r == 0)
		r = make_table(p);
	if (r < 0)
		xnnd_labels_fini(p->labels);
	return r;
}

static bool has_operator(const struct xnnd_model_info *model, const char *name)
{
	for (uint32_t i = 0; i < model->n_operators; i++)
		if (strcmp(model->operators[i].name, name) == 0)
			return true;
	return false;
}

/* TFLite's detectors do not count the background, though the lists that are published with them often start with it. */
static void drop_background(struct xnnd_labels *labels, const struct xnnd_model_info *model)
{
	const char *first = labels->n_names > 1 && labels->names[0] ? labels->names[0] : "";

	if (strcmp(first, "???") != 0 && strcasecmp(first, "background") != 0 && strcmp(first, "__background__") != 0)
		return;
	if (has_operator(model, "boxes") && has_operator(model, "CUSTOM:TFLite_Detection_PostProcess")) {
		labels->names++;
		labels->n_names--;
	}
}

/* The first output's last axis that is longer than 1, unless that holds the numbers of a box. */
static size_t count_classes(const struct xnnd_model_info *model)
{
	if (has_operator(model, "boxes"))
		return 0;
	for (int axis = model->n_outputs ? model->outputs[0].shape.rank - 1 : -1; axis >= 0; axis--)
		if (model->outputs[0].shape.dims[axis] > 1)
			return (size_t)model->outputs[0].shape.dims[axis];
	return 0;
}

int xnnd_labels_read(struct xnnd_labels *labels, const char *path, const struct xnnd_model_info *model,
		     struct xnnd_error *err)
{
	struct parser p = { .labels = labels, .n_classes = count_classes(model), .err = err };
	const struct xnnd_file_labels *own = &model->file->labels;
	char *bytes;
	size_t size;

	*labels = (struct xnnd_labels){ 0 };
	if (!path) {
		/* A model runs as well without them, so metadata that makes no sense to us is passed over. */
		bool has_own = own->size && own->size <= MAX_FILE_BYTES;

		return has_own && parse(&p, own->text, own->size) == -ENOMEM ? -ENOMEM : 0;
	}

	int r = xnnd_read_text(path, MAX_FILE_BYTES, &bytes, &size, err);

	if (r < 0)
		return xnnd_error_prefix(err, r, "labels");
	r = parse(&p, bytes, size);
	free(bytes);
	drop_background(labels, model);
	return r < 0 ? xnnd_error_prefix(err, r, "labels: %s", path) : 0;
}

bool xnnd_labels_changed(const struct xnnd_labels *labels, const char *path, const struct xnnd_model_info *model)
{
	struct xnnd_labels now;
	bool changed = xnnd_labels_read(&now, path, model, NULL) < 0 || now.n_names != labels->n_names;

	for (size_t i = 0; i < now.n_names && !changed; i++) {
		const char *before = labels->names[i], *after = now.names[i];

		changed = before && after ? strcmp(before, after) != 0 : before != after;
	}
	xnnd_labels_fini(&now);
	return changed;
}

void xnnd_labels_fini(struct xnnd_labels *labels)
{
	xnnd_region_fini(&labels->region);
	*labels = (struct xnnd_labels){ 0 };
}
