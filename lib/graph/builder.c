/* builder.c: the builder's life, its failures, and the values that no node makes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/graph/builder-private.h"

struct xnnd_build_entry {
	uint64_t hash;
	uint32_t value;
};

void xnnd_builder_init(struct xnnd_builder *b, const struct xnnd_build_options *options, struct xnnd_error *err)
{
	*b = (struct xnnd_builder){ .graph = xnnd_graph_new(NULL), .options = *options, .err = err };
	b->options.n_threads = XNND_MAX(options->n_threads, 1);
	if (!b->graph)
		b->status = xnnd_error_no_memory(err);
}

int xnnd_builder_finish(struct xnnd_builder *b, struct xnnd_graph **out)
{
	if (xnnd_builder_check_graph(b) && out)
		*out = b->graph;
	else
		xnnd_graph_free(b->graph);
	xnnd_segment_seal(b->segment, !b->status);
	free(b->table);
	b->segment = NULL;
	b->graph = NULL;
	b->table = NULL;
	return b->status;
}

uint32_t xnnd_build_fail(struct xnnd_builder *b, int code, const char *format, ...)
{
	va_list args;

	if (b->status)
		return XNND_NO_VALUE;
	va_start(args, format);
	b->status = xnnd_error_setv(b->err, code, format, args);
	va_end(args);
	if (b->label)
		xnnd_error_prefix(b->err, code, "%s", b->label);
	return XNND_NO_VALUE;
}

void xnnd_build_no_memory(struct xnnd_builder *b)
{
	xnnd_build_fail(b, -ENOMEM, "out of memory");
}

bool xnnd_builder_check_graph(struct xnnd_builder *b)
{
	if (!b->status && b->graph->status)
		b->status = xnnd_graph_verify(b->graph, b->err);
	return !b->status;
}

uint64_t xnnd_max_build_work = 20000000000;

#define WORK_PER_CHECKPOINT (1 << 17) /* that of a hundred nodes or so */

bool xnnd_build_goes_on(struct xnnd_builder *b)
{
	int rc = b->status ? 0 : xnnd_checkpoint_pass(b->options.checkpoint);

	if (rc)
		xnnd_build_fail(b, rc, "planning was abandoned");
	return !b->status;
}

#define MIN_ANNOUNCED_BYTES 65536 /* the next checkpoint is soon enough for less */

bool xnnd_build_make_room(struct xnnd_builder *b, size_t bytes)
{
	struct xnnd_checkpoint *checkpoint = b->options.checkpoint;

	if (b->status || !checkpoint || !checkpoint->make_room || bytes < MIN_ANNOUNCED_BYTES)
		return !b->status;

	int rc = checkpoint->make_room(checkpoint, bytes);

	if (rc)
		xnnd_build_fail(b, rc, "there is no room for %zu bytes of weights", bytes);
	return !b->status;
}

bool xnnd_builder_spend(struct xnnd_builder *b, uint64_t work)
{
	uint64_t before = b->work;

	b->work += XNND_MIN(work, xnnd_max_build_work + 1);
	if (b->work / WORK_PER_CHECKPOINT != before / WORK_PER_CHECKPOINT)
		xnnd_build_goes_on(b);
	if (b->work > xnnd_max_build_work)
		xnnd_build_fail(b, -ENOTSUP, "expanding the graph and folding its constants is past the limit of work");
	return !b->status;
}

#define NODE_BYTES ((size_t)256 << 20) /* what the largest graph needs for its nodes and values alone */

void *xnnd_build_alloc(struct xnnd_builder *b, size_t count, size_t size)
{
	size_t limit = b->options.max_bytes;

	if (!b->status && limit && size && count > XNND_MAX(limit, 1 << 24) / size)
		xnnd_build_fail(b, -ENOSPC, "a table of %zu entries is past the memory limit", count);
	/* An unrolled loop may ask again and again for tables that are each small. */
	if (!b->status && limit && b->graph->region.total > NODE_BYTES && b->graph->region.total - NODE_BYTES > limit)
		xnnd_build_fail(b, -ENOSPC, "the tables of the unrolled graph are past the memory limit");
	if (!xnnd_builder_spend(b, (uint64_t)count * size))
		return NULL;

	void *memory = xnnd_region_alloc(&b->graph->region, count, size);

	if (!memory)
		xnnd_build_no_memory(b);
	return memory;
}

static struct xnnd_build_entry *find_entry(struct xnnd_build_entry *table, uint32_t size, uint64_t hash)
{
	size_t slot = hash & (size - 1);

	while (table[slot].value && table[slot].hash != hash)
		slot = (slot + 1) & (size - 1);
	return &table[slot];
}

uint32_t xnnd_builder_look_up(const struct xnnd_builder *b, uint64_t hash)
{
	return b->table ? find_entry(b->table, b->table_size, hash)->value : XNND_NO_VALUE;
}

void xnnd_builder_remember(struct xnnd_builder *b, uint64_t hash, uint32_t value)
{
	if (b->table_used >= b->table_size / 2) {
		uint32_t size = XNND_MAX(b->table_size * 4, 256);
		struct xnnd_build_entry *table = calloc(size, sizeof(*table));

		if (!table) {
			xnnd_build_no_memory(b);
			return;
		}
		for (uint32_t i = 0; i < b->table_size; i++)
			if (b->table[i].value)
				*find_entry(table, size, b->table[i].hash) = b->table[i];
		free(b->table);
		b->table = table;
		b->table_size = size;
	}
	*find_entry(b->table, b->table_size, hash) = (struct xnnd_build_entry){ hash, value };
	b->table_used++;
}

const struct xnnd_value *xnnd_build_value(const struct xnnd_builder *b, uint32_t value)
{
	static const struct xnnd_value none;

	return b->graph && value < b->graph->n_values ? b->graph->values[value] : &none;
}

const struct xnnd_node *xnnd_build_producer(const struct xnnd_builder *b, uint32_t value, const struct xnnd_op *op)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;

	return node && node->op == op ? node : NULL;
}

int xnnd_build_axis(struct xnnd_builder *b, int64_t axis, int rank)
{
	if (axis < -rank || axis >= rank)
		return (int)xnnd_build_fail(b, -EINVAL, "there is no axis %" PRId64 " among %d", axis, rank);
	return (int)(axis < 0 ? axis + rank : axis);
}

static bool check_type(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	if (!xnnd_dtype_size(dtype))
		xnnd_build_fail(b, -EINVAL, "a tensor has no type");
	else if (!xnnd_shape_is_valid(shape))
		xnnd_build_fail(b, -EINVAL, "the shape %s is negative or past the limit of %d elements",
				xnnd_shape_text(shape).text, XNND_MAX_ELEMENTS);
	return !b->status;
}

uint32_t xnnd_builder_add_value(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	uint32_t id = check_type(b, dtype, shape) ? xnnd_graph_add_value(b->graph, dtype, shape) : XNND_NO_VALUE;

	return xnnd_builder_check_graph(b) ? id : XNND_NO_VALUE;
}

uint32_t xnnd_build_input(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape)
{
	uint32_t id = xnnd_builder_add_value(b, dtype, shape);

	if (id)
		xnnd_graph_add_input(b->graph, id);
	return id;
}

void xnnd_build_output(struct xnnd_builder *b, uint32_t value)
{
	if (!value)
		xnnd_build_fail(b, -EBADMSG, "nothing makes one of the outputs");
	else if (!b->status)
		xnnd_graph_add_output(b->graph, value);
}

/* The stored constant with @key, which has no data yet if it is new. */
static uint32_t intern(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape, uint64_t key)
{
	uint32_t id = xnnd_builder_look_up(b, key);
	const struct xnnd_value *known = xnnd_build_value(b, id);

	if (known->data && !known->producer && known->dtype == dtype && xnnd_shape_equal(&known->shape, shape))
		return id;
	if (!(id = xnnd_builder_add_value(b, dtype, shape)))
		return XNND_NO_VALUE;
	b->graph->values[id]->is_constant = true;
	b->graph->values[id]->key = key;
	xnnd_builder_remember(b, key, id);
	return id;
}

uint32_t xnnd_build_constant(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			     const void *data)
{
	if (!check_type(b, dtype, shape))
		return XNND_NO_VALUE;

	uint32_t id = intern(b, dtype, shape, xnnd_constant_key(dtype, shape, data));

	if (!id || xnnd_builder_recall(b, b->graph->values[id]))
		return id;

	size_t bytes = xnnd_tensor_bytes(dtype, shape);
	void *copy = xnnd_builder_alloc_constant(b, bytes, false);

	if (copy && bytes)
		memcpy(copy, data, bytes);
	return copy && xnnd_builder_store(b, b->graph->values[id], copy) ? id : XNND_NO_VALUE;
}

uint32_t xnnd_build_given(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			  const void *data)
{
	uint32_t id = xnnd_build_constant(b, dtype, shape, data);

	/* A single number is a flag or a size, and is likely to be the same value as one of the file's own. */
	if (id && xnnd_shape_count(shape) > 1)
		b->graph->values[id]->origin = XNND_FROM_REQUEST;
	return id;
}

uint32_t xnnd_build_scalar(struct xnnd_builder *b, enum xnnd_dtype dtype, double value)
{
	uint64_t cell = 0;

	xnnd_element_set(dtype, &cell, 0, value);
	return xnnd_build_constant(b, dtype, &(struct xnnd_shape){ 0 }, &cell);
}

uint32_t xnnd_build_ints(struct xnnd_builder *b, enum xnnd_dtype dtype, const struct xnnd_shape *shape,
			 const int64_t *values)
{
	size_t count = check_type(b, dtype, shape) ? xnnd_shape_count(shape) : 0;
	void *data = xnnd_build_alloc(b, count, xnnd_dtype_size(dtype));

	for (size_t i = 0; data && i < count; i++)
		xnnd_element_set_int(dtype, data, i, values[i]);
	return data ? xnnd_build_constant(b, dtype, shape, data) : XNND_NO_VALUE;
}

uint32_t xnnd_build_adopt(struct xnnd_builder *b, const struct xnnd_value *constant)
{
	uint32_t id = b->status ? XNND_NO_VALUE : intern(b, constant->dtype, &constant->shape, constant->key);

	if (id && !b->graph->values[id]->data) {
		b->graph->values[id]->origin = constant->origin;
		b->graph->values[id]->data = constant->data;
		b->graph->values[id]->blob = xnnd_blob_ref(constant->blob);
	}
	return id;
}

uint32_t xnnd_build_mapped(struct xnnd_builder *b, const struct xnnd_graph *graph, uint32_t *map, uint32_t value)
{
	if (!map[value] && graph->values[value]->is_constant && !graph->values[value]->producer)
		map[value] = xnnd_build_adopt(b, graph->values[value]);
	return map[value];
}
