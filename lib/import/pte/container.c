#include "lib/import/pte/container.h"

#include <inttypes.h>
#include <stdlib.h>

#define HEADER_OFFSET 8
#define MAX_KEY 1024
#define MAX_BUDGET (4u << 20)

enum {
	PTD_SEGMENTS = 1,
	PTD_NAMED_DATA
};

struct entry {
	const char *key;
	uint32_t segment;
};

/* A .pte or a .ptd: a FlatBuffer, and the segments behind it. */
struct xnnd_pte_store {
	struct xnnd_pte_store *next;
	struct xnnd_weight_file file;
	bool is_last; /* there is no further file to open */
	struct xnnd_fb fb;
	struct xnnd_bytes data;
	struct xnnd_fb_vector segments;
	struct entry *entries; /* sorted */
	size_t n_entries;
};

void xnnd_pte_fail(struct xnnd_pte *pte, int code, const char *format, ...)
{
	va_list args;

	if (!xnnd_pte_ok(pte))
		return;
	va_start(args, format);
	pte->status = xnnd_error_setv(pte->err, code, format, args);
	va_end(args);
	if (pte->label)
		xnnd_error_prefix(pte->err, code, "%s", pte->label);
	if (code == -EBADMSG)
		xnnd_error_prefix(pte->err, code, "the program is truncated or corrupt");
}

bool xnnd_pte_ok(struct xnnd_pte *pte)
{
	if (!pte->status && pte->program->graph->status)
		pte->status = xnnd_graph_verify(pte->program->graph, pte->err);
	if (!pte->status && pte->root.fb && pte->root.fb->failed)
		pte->status = xnnd_error_set(pte->err, -EBADMSG,
					     "the program is truncated or corrupt: an offset or index is out of range");
	return pte->status == 0;
}

bool xnnd_pte_spend(struct xnnd_pte *pte, uint64_t n)
{
	if (n > pte->budget)
		xnnd_pte_corrupt(pte, "it describes more than a file of its size can hold");
	else
		pte->budget -= n;
	return xnnd_pte_ok(pte);
}

static void *allocate(struct xnnd_pte *pte, struct xnnd_region *region, size_t count, size_t size)
{
	void *memory = xnnd_pte_spend(pte, count) ? xnnd_region_alloc(region, count ? count : 1, size) : NULL;

	if (!memory)
		xnnd_pte_fail(pte, -ENOMEM, "out of memory");
	return memory;
}

void *xnnd_pte_keep(struct xnnd_pte *pte, size_t count, size_t size)
{
	return allocate(pte, &pte->program->graph->region, count, size);
}

void *xnnd_pte_scratch(struct xnnd_pte *pte, size_t count, size_t size)
{
	return allocate(pte, &pte->scratch, count, size);
}

struct xnnd_bytes xnnd_pte_slice(struct xnnd_pte *pte, struct xnnd_bytes bytes, uint64_t offset, uint64_t size)
{
	if (offset > bytes.size || size > bytes.size - offset)
		xnnd_pte_corrupt(pte, "%" PRIu64 " bytes at %" PRIu64 " do not fit in %zu", size, offset, bytes.size);
	if (!xnnd_pte_ok(pte) || !bytes.data)
		return (struct xnnd_bytes){ 0 };
	return (struct xnnd_bytes){ bytes.data + offset, (size_t)size };
}

static struct xnnd_bytes bytes_from(struct xnnd_pte *pte, struct xnnd_bytes bytes, uint64_t offset)
{
	return xnnd_pte_slice(pte, bytes, offset, bytes.size - XNND_MIN(offset, bytes.size));
}

static struct xnnd_bytes segment_of(struct xnnd_pte *pte, const struct xnnd_pte_store *store, uint64_t index)
{
	struct xnnd_fb_table segment = xnnd_fb_table_at(store->segments, index);

	return xnnd_pte_slice(pte, store->data, xnnd_fb_u64(segment, 0, 0), xnnd_fb_u64(segment, 1, 0));
}

struct xnnd_bytes xnnd_pte_segment(struct xnnd_pte *pte, uint64_t index)
{
	return segment_of(pte, pte->stores, index);
}

struct xnnd_bytes xnnd_pte_inline_data(struct xnnd_fb_vector buffers, uint64_t index)
{
	struct xnnd_fb_vector bytes = xnnd_fb_vector(xnnd_fb_table_at(buffers, index), 0, 1);

	return (struct xnnd_bytes){ bytes.data, bytes.n };
}

struct xnnd_bytes xnnd_pte_subsegment(struct xnnd_pte *pte, struct xnnd_fb_table offsets, uint64_t index)
{
	struct xnnd_bytes segment = xnnd_pte_segment(pte, xnnd_fb_u32(offsets, 0, 0));

	return bytes_from(pte, segment, xnnd_fb_u64_at(xnnd_fb_vector(offsets, 1, sizeof(uint64_t)), index));
}

static int compare_entries(const void *a, const void *b)
{
	return strncmp(((const struct entry *)a)->key, ((const struct entry *)b)->key, MAX_KEY);
}

/* Checks every segment, so that a cut file is noticed whichever method is asked for. */
static void index_store(struct xnnd_pte *pte, struct xnnd_pte_store *store, unsigned segments, unsigned named_data)
{
	struct xnnd_fb_table root = xnnd_fb_root(&store->fb);
	struct xnnd_fb_vector names = xnnd_fb_vector(root, named_data, XNND_FB_OFFSET);

	store->segments = xnnd_fb_vector(root, segments, XNND_FB_OFFSET);
	for (uint32_t i = 0; i < store->segments.n && xnnd_pte_ok(pte); i++)
		segment_of(pte, store, i);
	store->entries = xnnd_pte_scratch(pte, names.n, sizeof(*store->entries));
	if (!store->entries)
		return;
	for (uint32_t i = 0; i < names.n; i++) {
		struct xnnd_fb_table name = xnnd_fb_table_at(names, i);
		struct entry entry = { xnnd_fb_string(name, 0), xnnd_fb_u32(name, 1, 0) };

		store->fb.failed |= entry.segment >= store->segments.n;
		if (entry.key)
			store->entries[store->n_entries++] = entry;
	}
	qsort(store->entries, store->n_entries, sizeof(*store->entries), compare_entries);
}

static struct xnnd_pte_store *new_store(struct xnnd_pte *pte, struct xnnd_bytes file)
{
	pte->budget = XNND_MIN(pte->budget + file.size, MAX_BUDGET);

	struct xnnd_pte_store *store = xnnd_pte_scratch(pte, 1, sizeof(*store));

	if (store)
		store->fb = xnnd_fb_of(file.data, file.size);
	return store;
}

/* Reads the first @n numbers of the header that follows a FlatBuffer's identifier. False if it has no such header. */
static bool read_header(struct xnnd_bytes file, const char *magic, uint64_t *numbers, size_t n)
{
	struct xnnd_reader r = xnnd_reader_of(file.data, file.size);

	xnnd_reader_seek(&r, HEADER_OFFSET);

	const uint8_t *found = xnnd_reader_take(&r, 4);

	if (!found || memcmp(found, magic, 4) != 0)
		return false;
	r.failed |= xnnd_reader_u32(&r) < 8 + n * sizeof(*numbers);
	for (size_t i = 0; i < n; i++)
		numbers[i] = xnnd_reader_u64(&r);
	return !r.failed;
}

void xnnd_pte_init(struct xnnd_pte *pte, const struct xnnd_import *import, struct xnnd_program *program,
		   struct xnnd_error *err)
{
	struct xnnd_bytes file = import->file;
	uint64_t header[2]; /* the program's size, and where the segments start */

	*pte = (struct xnnd_pte){ .import = import, .program = program, .err = err, .budget = 1 << 16 };
	if (!xnnd_fb_is(file.data, file.size, "ET12"))
		xnnd_pte_fail(pte, -ENOTSUP, "the program's format is %.4s, and only ET12 is supported", file.data + 4);
	pte->stores = new_store(pte, file);
	if (!pte->stores)
		return;
	if (read_header(file, "eh00", header, XNND_COUNT(header))) {
		pte->stores->fb.size = xnnd_pte_slice(pte, file, 0, header[0]).size;
		pte->stores->data = bytes_from(pte, file, header[1]);
	}
	pte->root = xnnd_fb_root(&pte->stores->fb);
	index_store(pte, pte->stores, PTE_PROGRAM_SEGMENTS, PTE_PROGRAM_NAMED_DATA);
}

int xnnd_pte_finish(struct xnnd_pte *pte)
{
	xnnd_pte_ok(pte);
	xnnd_region_fini(&pte->scratch);
	return pte->status;
}

/* NULL after the last one, or a failure. */
static struct xnnd_pte_store *open_weight_file(struct xnnd_pte *pte, size_t index)
{
	struct xnnd_weight_file file;
	uint64_t header[3]; /* the FlatBuffer's offset and size, and where the segments start */
	struct xnnd_error err;
	int rc = pte->import->open_weights(pte->import, index, &file, &err);

	if (rc && rc != -ENOENT)
		pte->status = xnnd_error_set(pte->err, rc, "%s", err.message);

	struct xnnd_pte_store *store = rc ? NULL : new_store(pte, file.bytes);

	if (!store)
		return NULL;
	store->file = file;
	if (xnnd_fb_is(file.bytes.data, file.bytes.size, "FT01") &&
	    read_header(file.bytes, "FH01", header, XNND_COUNT(header))) {
		store->data = bytes_from(pte, file.bytes, header[2]);
		index_store(pte, store, PTD_SEGMENTS, PTD_NAMED_DATA);
	}
	if ((!store->entries || store->fb.failed || pte->status) && pte->status != -ENOMEM)
		pte->status = xnnd_error_set(pte->err, -EBADMSG, "%s is truncated or corrupt", file.name);
	return store;
}

/* Names such as "fc.weight" recur in unrelated models. So all the .ptd files are searched, and must agree. */
static const struct xnnd_pte_store *find_named_data(struct xnnd_pte *pte, const char *key, struct xnnd_bytes *out)
{
	const struct xnnd_pte_store *found = NULL;
	struct xnnd_pte_store *store = pte->stores;
	const struct entry wanted = { .key = key };

	for (size_t index = 0; store && xnnd_pte_spend(pte, 1); index++, store = store->next) {
		const struct entry *entry =
			bsearch(&wanted, store->entries, store->n_entries, sizeof(wanted), compare_entries);

		if (entry) {
			struct xnnd_bytes bytes = segment_of(pte, store, entry->segment);

			if (found &&
			    (bytes.size != out->size || (bytes.size && memcmp(bytes.data, out->data, bytes.size) != 0)))
				xnnd_pte_fail(pte, -EINVAL,
					      "%s and %s both have weights named \"%.100s\"; list only the right one "
					      "in \"weights\"",
					      found->file.name, store->file.name, key);
			found = store;
			*out = bytes;
			if (store == pte->stores)
				break;
		}
		if (!store->next && !store->is_last && xnnd_pte_ok(pte))
			store->is_last = !(store->next = open_weight_file(pte, index));
	}
	return found;
}

struct xnnd_bytes xnnd_pte_named_data(struct xnnd_pte *pte, const char *key, uint64_t size)
{
	struct xnnd_bytes bytes = { 0 };

	if (!key || strnlen(key, MAX_KEY) == MAX_KEY)
		xnnd_pte_corrupt(pte, "external weights have no name, or too long a one");
	else if (!find_named_data(pte, key, &bytes))
		xnnd_pte_fail(
			pte, -EINVAL,
			"the weights \"%.100s\" are in no .ptd file beside the program that is surely its own. Give "
			"that file the program's name, with .ptd, or name it in the model's \"weights\" setting",
			key);
	else if (bytes.size != size)
		xnnd_pte_fail(pte, -EINVAL, "the weights \"%.100s\" have %zu bytes, and the program needs %" PRIu64,
			      key, bytes.size, size);
	return xnnd_pte_ok(pte) ? bytes : (struct xnnd_bytes){ 0 };
}

uint32_t xnnd_pte_constant(struct xnnd_pte *pte, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			   struct xnnd_bytes bytes)
{
	if (!xnnd_shape_is_valid(shape) || xnnd_tensor_bytes(dtype, shape) > bytes.size)
		xnnd_pte_corrupt(pte, "a constant %s%s has only %zu bytes", xnnd_dtype_name(dtype),
				 xnnd_shape_text(shape).text, bytes.size);
	/* The graph copies what is not aligned, which no exporter writes, so that counts as work. */
	else if ((uintptr_t)bytes.data % xnnd_dtype_size(dtype))
		xnnd_pte_spend(pte, xnnd_shape_count(shape) / 64);
	return xnnd_pte_ok(pte) ? xnnd_graph_add_constant(pte->program->graph, dtype, shape, bytes.data)
				: XNND_NO_VALUE;
}

uint32_t xnnd_pte_scalar(struct xnnd_pte *pte, enum xnnd_dtype dtype, const void *element)
{
	const struct xnnd_shape scalar = { 0 };
	void *data = xnnd_graph_alloc_tensor(pte->program->graph, dtype, &scalar);

	if (!data)
		return XNND_NO_VALUE;
	memcpy(data, element, xnnd_dtype_size(dtype));
	return xnnd_graph_add_constant(pte->program->graph, dtype, &scalar, data);
}

uint32_t xnnd_pte_node(struct xnnd_pte *pte, const struct xnnd_op *op, const void *params, size_t size,
		       const uint32_t *in, uint32_t n_in)
{
	struct xnnd_graph *graph = pte->program->graph;
	void *kept = size ? xnnd_pte_keep(pte, 1, size) : NULL;
	uint32_t out = xnnd_graph_add_value(graph, XNND_DTYPE_NONE, NULL);
	struct xnnd_node node = {
		.op = op,
		.params = kept ? memcpy(kept, params, size) : NULL,
		.inputs = in,
		.n_inputs = n_in,
		.outputs = &out,
		.n_outputs = 1,
		.label = pte->label,
	};

	return xnnd_pte_ok(pte) && xnnd_graph_add_node(graph, &node) ? out : XNND_NO_VALUE;
}
