/* fold.c: computes a constant when somebody asks for its data, with the kernels that plans run. */
#include <stdlib.h>
#include <string.h>

#include "lib/base/hash.h"
#include "lib/cache/memo.h"
#include "lib/graph/builder-private.h"

/* A larger constant that was only a step on the way is let go at once. */
#define MAX_KEPT_BYTES 16384
/*
 * A constant that runs read where it lies in a mapped file keeps its neighbours resident, so up to this size it is
 * copied out. Larger ones are mostly tables, of which a run reads only some rows.
 */
#define MAX_COPIED_BYTES ((size_t)1 << 20)

static size_t bytes_of(const struct xnnd_value *value)
{
	return xnnd_tensor_bytes(value->dtype, &value->shape);
}

void *xnnd_builder_alloc_constant(struct xnnd_builder *b, size_t bytes, bool is_cached)
{
	if (b->options.max_bytes && b->folded_bytes + bytes > b->options.max_bytes)
		xnnd_build_fail(b, -ENOSPC, "its constants need more than the %zu bytes that the memory limit leaves",
				b->options.max_bytes);

	xnnd_builder_spend(b, bytes);

	struct xnnd_segment **segment = is_cached ? &b->segment : NULL;
	void *data = xnnd_build_make_room(b, bytes) ? xnnd_pool_alloc(b->options.pool, segment, bytes) : NULL;

	if (data)
		b->folded_bytes += bytes;
	else
		xnnd_build_no_memory(b);
	return data;
}

bool xnnd_builder_store(struct xnnd_builder *b, struct xnnd_value *value, void *data)
{
	value->blob = xnnd_pool_add(b->options.pool, b->segment, value->key, data, bytes_of(value));
	if (value->blob)
		value->data = value->blob->data;
	else
		xnnd_build_no_memory(b);
	return value->blob;
}

bool xnnd_builder_recall(struct xnnd_builder *b, struct xnnd_value *value)
{
	struct xnnd_blob *blob = value->data ? NULL : xnnd_pool_find(b->options.pool, value->key);

	if (blob && blob->size == bytes_of(value)) {
		value->blob = blob;
		value->data = blob->data;
	} else {
		xnnd_blob_unref(blob);
	}
	return value->data;
}

static void run_kernel(struct xnnd_builder *b, const struct xnnd_node *node, struct xnnd_call *call,
		       struct xnnd_region *region, bool is_cached)
{
	struct xnnd_prepared prepared = { .region = region };
	const void **src = xnnd_region_alloc(region, call->n_in, sizeof(*src));
	void **dst = xnnd_region_alloc(region, call->n_out, sizeof(*dst));

	if (!src || !dst || (node->op->prepare && node->op->prepare(call, &prepared))) {
		xnnd_build_no_memory(b);
		return;
	}
	for (uint32_t i = 0; i < call->n_in; i++)
		src[i] = call->in[i].data;
	for (uint32_t k = 0; k < call->n_out; k++)
		dst[k] = xnnd_builder_alloc_constant(b, xnnd_tensor_bytes(call->out[k].dtype, &call->out[k].shape),
						     is_cached);
	call->setup = prepared.setup;
	call->src = src;
	call->dst = dst;
	call->scratch = prepared.scratch_bytes ? xnnd_builder_alloc_constant(b, prepared.scratch_bytes, false) : NULL;

	const char *fault = xnnd_build_ok(b) ? node->op->kernel(call) : NULL;

	if (fault)
		xnnd_build_fail(b, -EINVAL, "%s: %s", node->label ? node->label : node->op->name, fault);
	if (call->scratch)
		b->folded_bytes -= prepared.scratch_bytes;
	free(call->scratch);
	for (uint32_t k = 0; k < call->n_out; k++) {
		struct xnnd_value *output = b->graph->values[node->outputs[k]];

		if (xnnd_build_ok(b) && !output->data)
			xnnd_builder_store(b, output, dst[k]);
		else
			xnnd_pool_discard(b->segment, dst[k]);
	}
}

/* Its inputs have their data. */
static void fold_node(struct xnnd_builder *b, const struct xnnd_node *node, bool is_cached)
{
	struct xnnd_region region = { 0 };
	struct xnnd_call call;
	size_t offset;

	if (!xnnd_node_describe(b->graph, node, 1, &region, &call)) {
		xnnd_build_no_memory(b);
	} else if (node->op->view && node->op->view(&call, &offset)) {
		struct xnnd_value *input = b->graph->values[node->inputs[0]],
				  *output = b->graph->values[node->outputs[0]];

		output->data = (const char *)input->data + offset;
		output->blob = xnnd_blob_ref(input->blob);
	} else if (xnnd_builder_spend(b, xnnd_call_flops(node->op, &call))) {
		run_kernel(b, node, &call, &region, is_cached);
	}
	xnnd_region_fini(&region);
}

static void push(struct xnnd_builder *b, struct xnnd_id_list *list, uint32_t id)
{
	if (list->n == list->capacity) {
		uint32_t *ids = reallocarray(list->ids, list->n * 2 + 32, sizeof(*ids));

		if (!ids) {
			xnnd_build_no_memory(b);
			return;
		}
		*list = (struct xnnd_id_list){ ids, list->n, list->n * 2 + 32 };
	}
	list->ids[list->n++] = id;
}

/* Depth first, with a stack of its own because a chain of constants may be long. @cached may be XNND_NO_VALUE. */
static void fold(struct xnnd_builder *b, uint32_t target, uint32_t cached)
{
	struct xnnd_id_list stack = { 0 }, steps = { 0 };

	push(b, &stack, target);
	while (stack.n && xnnd_build_ok(b)) {
		uint32_t depth = stack.n, id = stack.ids[depth - 1];
		struct xnnd_value *value = b->graph->values[id];
		const struct xnnd_node *node = value->producer;

		if (!xnnd_builder_recall(b, value)) {
			for (uint32_t i = 0; i < node->n_inputs; i++)
				if (node->inputs[i] && !b->graph->values[node->inputs[i]]->data)
					push(b, &stack, node->inputs[i]);
			if (stack.n > depth || !xnnd_build_ok(b))
				continue;
			fold_node(b, node, id == cached);
		}
		if (id != target && bytes_of(value) > MAX_KEPT_BYTES)
			push(b, &steps, id);
		stack.n--;
	}
	for (uint32_t i = 0; i < steps.n; i++) {
		struct xnnd_value *value = b->graph->values[steps.ids[i]];

		if (value->blob && value->blob->key == value->key) /* else it is a view, and was never counted */
			b->folded_bytes -= XNND_MIN(bytes_of(value), b->folded_bytes);
		xnnd_value_drop_data(value);
	}
	free(stack.ids);
	free(steps.ids);
}

/* A number that is worked out from a whole tensor of weights, such as one by which their packed form is chosen. */
static bool is_summary(const struct xnnd_builder *b, const struct xnnd_value *value)
{
	const struct xnnd_node *node = value->producer;

	if (value->origin != XNND_FROM_WEIGHTS || bytes_of(value) > sizeof(uint64_t) || !node || !node->n_inputs)
		return false;
	return !node->op->view && bytes_of(b->graph->values[node->inputs[0]]) >= XNND_MIN_MEMO_BYTES;
}

static void fold_summary(struct xnnd_builder *b, uint32_t id)
{
	struct xnnd_store *store = xnnd_pool_store(b->options.pool);
	struct xnnd_value *value = b->graph->values[id];
	uint64_t key = xnnd_hash_keyed(&value->key, sizeof(value->key), 0), number = 0; /* not the key of its blob */

	if (xnnd_memo_recall(store, key, &number)) {
		void *data = xnnd_builder_alloc_constant(b, bytes_of(value), false);

		if (data)
			xnnd_builder_store(b, value, memcpy(data, &number, bytes_of(value)));
		return;
	}
	fold(b, id, XNND_NO_VALUE);
	if (!xnnd_build_ok(b))
		return;
	memcpy(&number, value->data, bytes_of(value));
	xnnd_memo_note(store, key, number);
}

const void *xnnd_build_data(struct xnnd_builder *b, uint32_t value)
{
	if (!value)
		xnnd_build_fail(b, -EINVAL, "an input is missing");
	else if (!xnnd_build_is_constant(b, value))
		xnnd_build_fail(b, -ENOTSUP, "an operand that must be constant is computed at run time");
	if (xnnd_build_ok(b) && !xnnd_build_value(b, value)->data) {
		if (is_summary(b, xnnd_build_value(b, value)))
			fold_summary(b, value);
		else
			fold(b, value, XNND_NO_VALUE);
	}
	return xnnd_build_ok(b) ? xnnd_build_value(b, value)->data : NULL;
}

/* The value whose memory @id will be, or be a part of. */
static uint32_t look_through_views(struct xnnd_builder *b, uint32_t id)
{
	struct xnnd_region region = { 0 };
	struct xnnd_call call;
	size_t offset;

	for (;;) {
		const struct xnnd_node *node = b->graph->values[id]->producer;

		if (!node || !node->op->view || !xnnd_node_describe(b->graph, node, 1, &region, &call))
			break;
		if (!node->op->view(&call, &offset))
			break;
		id = node->inputs[0];
	}
	xnnd_region_fini(&region);
	return id;
}

static void copy_out_of_file(struct xnnd_builder *b, struct xnnd_value *value)
{
	const void *in_file = value->data;

	value->data = NULL;
	if (xnnd_builder_recall(b, value))
		return;
	value->data = in_file;

	void *copy = xnnd_builder_alloc_constant(b, bytes_of(value), value->origin == XNND_FROM_WEIGHTS);

	if (copy)
		xnnd_builder_store(b, value, memcpy(copy, in_file, bytes_of(value)));
}

const void *xnnd_build_keep(struct xnnd_builder *b, uint32_t id)
{
	const struct xnnd_value *value = xnnd_build_value(b, id);

	if (value->origin == XNND_FROM_WEIGHTS && !value->data && xnnd_build_ok(b))
		fold(b, id, look_through_views(b, id));
	if (!xnnd_build_data(b, id))
		return NULL;
	if (bytes_of(value) <= MAX_COPIED_BYTES && xnnd_store_maps(xnnd_pool_store(b->options.pool), value->data))
		copy_out_of_file(b, b->graph->values[id]);
	return xnnd_build_data(b, id);
}

static const void *data_of_at_most(struct xnnd_builder *b, uint32_t value, size_t max)
{
	if (xnnd_build_count(b, value) > max)
		xnnd_build_fail(b, -EINVAL, "an operand has %zu elements, and may have %zu", xnnd_build_count(b, value),
				max);
	return xnnd_build_data(b, value);
}

size_t xnnd_build_read_ints(struct xnnd_builder *b, uint32_t value, int64_t *out, size_t max)
{
	const void *data = data_of_at_most(b, value, max);
	size_t count = data ? xnnd_build_count(b, value) : 0;

	for (size_t i = 0; i < count; i++)
		out[i] = xnnd_element_get_int(xnnd_build_dtype(b, value), data, i);
	return count;
}

size_t xnnd_build_read_doubles(struct xnnd_builder *b, uint32_t value, double *out, size_t max)
{
	const void *data = data_of_at_most(b, value, max);
	size_t count = data ? xnnd_build_count(b, value) : 0;

	for (size_t i = 0; i < count; i++)
		out[i] = xnnd_element_get(xnnd_build_dtype(b, value), data, i);
	return count;
}

int64_t xnnd_build_read_int(struct xnnd_builder *b, uint32_t value)
{
	int64_t element = 0;

	if (!xnnd_build_read_ints(b, value, &element, 1))
		xnnd_build_fail(b, -EINVAL, "an operand is empty, and must have one element");
	return element;
}

double xnnd_build_read_double(struct xnnd_builder *b, uint32_t value)
{
	double element = 0;

	if (!xnnd_build_read_doubles(b, value, &element, 1))
		xnnd_build_fail(b, -EINVAL, "an operand is empty, and must have one element");
	return element;
}

bool xnnd_build_match_scalar(struct xnnd_builder *b, uint32_t value, double *out)
{
	return xnnd_build_is_constant(b, value) && xnnd_build_count(b, value) == 1 &&
	       xnnd_build_read_doubles(b, value, out, 1);
}
