#include "lib/import/import.h"

#include <stdio.h>
#include <string.h>

#define SEPARATOR "; "
#define MORE SEPARATOR "and more"
#define MAX_OPERATOR_NAMES 1000

static bool starts_with(struct xnnd_bytes file, size_t offset, const char *text)
{
	return file.size >= offset + strlen(text) && memcmp(file.data + offset, text, strlen(text)) == 0;
}

/* What a file is that people often take for a model, or NULL. */
static const char *mistaken_kind(struct xnnd_bytes file)
{
	static const struct {
		size_t offset;
		const char *magic, *kind;
	} kinds[] = {
		{ 0, "version https://git-lfs", "a Git LFS pointer; run `git lfs pull` to get the model" },
		{ 0, "PK\3\4",
		  "a ZIP archive, such as a PyTorch checkpoint or a .task bundle; export or unpack the model" },
		{ 0, "\x80\2", "a Python pickle, such as a PyTorch checkpoint; export the model first" },
		{ 0, "\x80\4", "a Python pickle, such as a PyTorch checkpoint; export the model first" },
		{ 0, "\x89HDF", "a Keras HDF5 file; convert it to .tflite or .onnx" },
		{ 0, "\x1f\x8b", "compressed with gzip; unpack it" },
		{ 0, "GGUF", "a GGUF file" },
		{ 0, "\x93NUMPY", "a numpy array" },
		{ 4, "FT01", "a .ptd weight file; name the .pte program beside it" },
		{ 4, "ORTM", "in ONNX Runtime's own .ort format; use the .onnx file that it was made from" },
	};
	size_t start = starts_with(file, 0, "\xef\xbb\xbf") ? 3 : 0;

	if (!file.size)
		return "empty";
	for (size_t i = 0; i < XNND_COUNT(kinds); i++)
		if (starts_with(file, kinds[i].offset, kinds[i].magic))
			return kinds[i].kind;
	if (starts_with(file, 8, "{\"") && !file.data[6] && !file.data[7])
		return "a safetensors file, which holds weights but no graph; export the model first";
	while (start < file.size && file.data[start] && strchr(" \t\r\n", file.data[start]))
		start++;
	if (starts_with(file, start, "<!") || starts_with(file, start, "<html") || starts_with(file, start, "<?xml"))
		return "a web page; download the raw file";
	return NULL;
}

static const struct xnnd_importer *detect(struct xnnd_bytes file, struct xnnd_error *err)
{
	/* A FlatBuffer's first bytes are an offset, which could look like any magic. */
	const char *kind = starts_with(file, 4, "TFL3") || starts_with(file, 4, "ET12") ? NULL : mistaken_kind(file);

	for (size_t i = 0; !kind && xnnd_importers[i]; i++)
		if (xnnd_importers[i]->detect(file))
			return xnnd_importers[i];
	xnnd_error_set(err, -EBADMSG, "the file is not a .pte, .onnx, .tflite or .nam model%s%s",
		       kind ? ": it is " : "", kind ? kind : "");
	return NULL;
}

static int verify_all(const struct xnnd_graph *graph, struct xnnd_error *err)
{
	int rc = xnnd_graph_verify(graph, err);

	for (const struct xnnd_graph *child = graph->children; !rc && child; child = child->sibling)
		rc = verify_all(child, err);
	return rc;
}

int xnnd_import_program(const struct xnnd_import *import, struct xnnd_program *program, struct xnnd_error *err)
{
	*program = (struct xnnd_program){ .graph = xnnd_graph_new(NULL) };
	if (!program->graph)
		return xnnd_error_no_memory(err);
	program->graph->store = import->store;

	const struct xnnd_importer *importer = detect(import->file, err);

	if (!importer)
		return -EBADMSG;
	program->format = importer->format;

	int rc = importer->import(import, program, err);

	/* A failed allocation may have made the importer see a fault that is not there. */
	if (program->graph->status)
		return xnnd_graph_verify(program->graph, err);
	return rc || program->unsupported.message[0] ? rc : verify_all(program->graph, err);
}

void xnnd_program_fini(struct xnnd_program *program)
{
	xnnd_graph_free(program->graph);
	program->graph = NULL;
}

void xnnd_program_count(struct xnnd_program *program, const char *name)
{
	struct xnnd_program_operator **link = &program->operators, *added;
	struct xnnd_region *region = &program->graph->region;
	size_t n_names = 0;

	for (struct xnnd_program_operator *known = *link; known; known = known->next, n_names++) {
		int order = strcmp(known->name, name);

		if (order == 0) {
			known->count++;
			return;
		}
		if (order < 0)
			link = &known->next;
	}
	if (n_names >= MAX_OPERATOR_NAMES)
		return;
	added = xnnd_region_alloc(region, 1, sizeof(*added));
	if (!added || !(added->name = xnnd_region_string(region, name, strlen(name)))) {
		program->graph->status = -ENOMEM;
		return;
	}
	added->count = 1;
	added->next = *link;
	*link = added;
}

static bool is_listed(const char *list, const char *item)
{
	size_t length = strlen(item), gap = strlen(SEPARATOR);

	for (const char *at = list; length && (at = strstr(at, item)); at++)
		if ((at == list || (at >= list + gap && !strncmp(at - gap, SEPARATOR, gap))) &&
		    (!at[length] || !strncmp(at + length, SEPARATOR, gap)))
			return true;
	return false;
}

void xnnd_program_refuse(struct xnnd_program *program, const char *format, ...)
{
	char *list = program->unsupported.message, item[400];
	/* Leave room for what callers put before the list. */
	size_t used = strlen(list), room = sizeof(program->unsupported.message) - 300;
	va_list args;

	va_start(args, format);
	vsnprintf(item, sizeof(item), format, args);
	va_end(args);
	if (is_listed(list, item) || strstr(list, MORE))
		return;
	if (used + strlen(SEPARATOR) + strlen(item) + strlen(MORE) < room)
		snprintf(list + used, room - used, "%s%s", used ? SEPARATOR : "", item[0] ? item : "?");
	else
		snprintf(list + used, room - used, MORE);
}

void xnnd_import_widen(const uint8_t *packed, size_t count, unsigned bits, bool is_signed, uint8_t *out)
{
	unsigned mask = (1u << bits) - 1, sign = is_signed ? 1u << (bits - 1) : 0;

	for (size_t i = 0, bit = 0; i < count; i++, bit += bits)
		out[i] = (uint8_t)(((packed[bit / 8] >> bit % 8 & mask) ^ sign) - sign);
}
