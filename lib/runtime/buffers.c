#include "lib/runtime/buffers.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/tensor.h"

static size_t class_bytes(unsigned size_class)
{
	return sizeof(struct xnnd_buffer_block) + ((size_t)1 << size_class);
}

unsigned xnnd_buffers_class(size_t bytes)
{
	return 64 - (unsigned)__builtin_clzll((uint64_t)bytes + XNND_TENSOR_TAIL - 1);
}

static struct xnnd_buffer_block *new_block(struct xnnd_buffers *buffers, unsigned size_class)
{
	struct xnnd_buffer_block *block = aligned_alloc(XNND_CACHE_LINE, class_bytes(size_class));

	if (!block)
		return NULL;
	block->size_class = size_class;
	buffers->bytes += class_bytes(size_class);
	*buffers->total += class_bytes(size_class);
	return block;
}

struct xnnd_buffer_block *xnnd_buffers_take(struct xnnd_buffers *buffers, size_t bytes)
{
	unsigned size_class = xnnd_buffers_class(bytes);

	if (size_class >= XNND_MIN(XNND_N_BUFFER_CLASSES, 8 * sizeof(size_t) - 1))
		return NULL;

	struct xnnd_buffer_block *block = buffers->idle[size_class];

	if (block)
		buffers->idle[size_class] = block->next;
	else
		block = new_block(buffers, size_class);
	if (block) {
		block->refs = 1;
		block->used = 0;
	}
	return block;
}

void xnnd_buffers_put(struct xnnd_buffers *buffers, struct xnnd_buffer_block *block)
{
	if (!block || --block->refs)
		return;
	block->next = buffers->idle[block->size_class];
	buffers->idle[block->size_class] = block;
}

int xnnd_buffers_reserve(struct xnnd_buffers *buffers, unsigned size_class)
{
	struct xnnd_buffer_block *block = new_block(buffers, size_class);

	if (!block)
		return -ENOMEM;
	memset(block->data, 0, (size_t)1 << size_class);
	block->refs = 1;
	xnnd_buffers_put(buffers, block);
	return 0;
}

void xnnd_buffers_trim(struct xnnd_buffers *buffers)
{
	for (unsigned size_class = 0; size_class < XNND_N_BUFFER_CLASSES; size_class++) {
		while (buffers->idle[size_class]) {
			struct xnnd_buffer_block *block = buffers->idle[size_class];

			buffers->idle[size_class] = block->next;
			buffers->bytes -= class_bytes(size_class);
			*buffers->total -= class_bytes(size_class);
			free(block);
		}
	}
}

void xnnd_buffers_list_pages(const struct xnnd_buffers *buffers, struct xnnd_pages *pages)
{
	for (unsigned size_class = 0; size_class < XNND_N_BUFFER_CLASSES; size_class++)
		for (const struct xnnd_buffer_block *block = buffers->idle[size_class]; block; block = block->next)
			xnnd_pages_add(pages, block, class_bytes(size_class));
}
