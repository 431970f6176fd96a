#include "client/mapping.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "proto/memory.h"

#define SLACK_SHARE 4	    /* a quarter more than is needed, so that growing tensors do not need a new one each time */
#define MAX_SLACK (2 << 20) /* all of a mapping is resident */
#define OVERSIZED_SHARE 4   /* with less than a quarter in use for PATIENCE calls, a smaller one takes its place */
#define PATIENCE 64	    /* calls, over which the cost of asking is spread */

bool xnnd_client_mapping_is_live(const struct xnnd_client_mapping *mapping)
{
	return mapping->data && atomic_load((_Atomic uint32_t *)mapping->data) == XNND_MAPPING_LIVE;
}

void xnnd_client_mapping_close(struct xnnd_client_mapping *mapping)
{
	if (mapping->data)
		munmap(mapping->data, mapping->size + XNND_TENSOR_TAIL);
	mapping->data = NULL;
	mapping->size = 0;
	mapping->n_oversized = 0;
}

size_t xnnd_client_mapping_plan(struct xnnd_client_mapping *mapping, size_t input_bytes)
{
	if (mapping->data && !xnnd_client_mapping_is_live(mapping)) {
		xnnd_client_mapping_close(mapping);
		mapping->reply_bytes = 0;
	}

	uint64_t needed = (uint64_t)(input_bytes < XNND_MAPPING_WORTHWHILE ? 0 : input_bytes) + mapping->reply_bytes;

	if (!needed)
		return 0;
	needed += XNND_FRAME_ALIGN;
	mapping->n_oversized = needed < mapping->size / OVERSIZED_SHARE ? mapping->n_oversized + 1 : 0;
	if (needed <= mapping->size && mapping->n_oversized < PATIENCE)
		return 0;
	if (mapping->n_to_skip) {
		mapping->n_to_skip--;
		return 0;
	}
	return (size_t)XNND_MIN(needed + XNND_MIN(needed / SLACK_SHARE, MAX_SLACK), XNND_FRAME_MAX_SIZE);
}

void xnnd_client_mapping_open(struct xnnd_client_mapping *mapping, int fd)
{
	void *data;
	size_t size;

	xnnd_client_mapping_close(mapping);
	if (fd < 0 || xnnd_memory_map(fd, XNND_FRAME_ALIGN + XNND_TENSOR_TAIL, &data, &size) < 0) {
		mapping->n_to_skip = PATIENCE;
		return;
	}
	mapping->data = data;
	mapping->size = size - XNND_TENSOR_TAIL;
}

size_t xnnd_client_mapping_fill(struct xnnd_client_mapping *mapping, struct xnnd_message *request)
{
	size_t input_bytes = request->header.size - request->head_size;

	if (!mapping->data)
		return 0;
	if (input_bytes < XNND_MAPPING_WORTHWHILE || XNND_FRAME_ALIGN + input_bytes > mapping->size)
		return XNND_FRAME_ALIGN;
	request->header.flags |= XNND_FLAG_MAPPED;
	xnnd_message_measure(request);
	for (const struct xnnd_wire_tensor *t = request->inputs; t < request->inputs + request->header.n_inputs; t++)
		if (t->tensor.data)
			memcpy(mapping->data + t->offset, t->tensor.data, (size_t)xnnd_wire_tensor_bytes(t));
	return request->mapped_end;
}

int xnnd_client_mapping_collect(struct xnnd_client_mapping *mapping, struct xnnd_frame *reply, void **copy)
{
	bool is_mapped = reply->header.flags & XNND_FLAG_MAPPED;
	size_t size = is_mapped ? reply->mapped_end - reply->mapped_begin : reply->header.size;
	size_t padded_size = XNND_ROUND_UP(size, XNND_FRAME_ALIGN);

	if (reply->header.type == XNND_FRAME_INFER && padded_size >= XNND_MAPPING_WORTHWHILE)
		mapping->reply_bytes = padded_size;
	if (!is_mapped)
		return 0;
	if (!size || reply->mapped_end > mapping->size)
		return -EPROTO;
	*copy = aligned_alloc(XNND_FRAME_ALIGN, padded_size);
	if (!*copy)
		return -ENOMEM;
	xnnd_frame_attach(reply, memcpy(*copy, mapping->data + reply->mapped_begin, size));
	return 0;
}
