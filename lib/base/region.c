#include "lib/base/region.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/checked.h"

#define BLOCK_SIZE 16384
/* Many regions hold only the operands of one node, and zeroing a whole block for those is most of their cost. */
#define FIRST_BLOCK_SIZE 992

struct xnnd_region_block {
	struct xnnd_region_block *next;
	size_t capacity;
	alignas(16) char data[];
};

void *xnnd_region_alloc(struct xnnd_region *region, size_t count, size_t size)
{
	if (!xnnd_checked_mul(count, size, &size) || size > SIZE_MAX / 2)
		return NULL;
	size = XNND_ROUND_UP(XNND_MAX(size, 1), 16);
	if (size <= region->capacity - region->used) {
		region->used += size;
		return region->blocks->data + region->used - size;
	}

	size_t block_size = region->blocks || size > FIRST_BLOCK_SIZE ? BLOCK_SIZE : FIRST_BLOCK_SIZE;
	size_t capacity = size > BLOCK_SIZE / 4 ? size : block_size;
	struct xnnd_region_block *block = calloc(1, sizeof(*block) + capacity);

	if (!block)
		return NULL;
	block->capacity = capacity;
	region->total += capacity;
	if (capacity == size && region->blocks) { /* keep filling the current block */
		block->next = region->blocks->next;
		region->blocks->next = block;
	} else {
		block->next = region->blocks;
		region->blocks = block;
		region->used = size;
		region->capacity = capacity;
	}
	return block->data;
}

void *xnnd_region_copy(struct xnnd_region *region, const void *data, size_t count, size_t size)
{
	void *copy = xnnd_region_alloc(region, count, size);

	if (copy && count && size)
		memcpy(copy, data, count * size);
	return copy;
}

char *xnnd_region_string(struct xnnd_region *region, const char *text, size_t length)
{
	char *copy = length < SIZE_MAX ? xnnd_region_alloc(region, length + 1, 1) : NULL;

	if (copy && length)
		memcpy(copy, text, length);
	return copy;
}

char *xnnd_region_printf(struct xnnd_region *region, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	int length = vsnprintf(NULL, 0, format, args);
	va_end(args);

	char *text = length < 0 ? NULL : xnnd_region_alloc(region, (size_t)length + 1, 1);

	if (text) {
		va_start(args, format);
		vsnprintf(text, (size_t)length + 1, format, args);
		va_end(args);
	}
	return text;
}

void xnnd_region_visit(const struct xnnd_region *region, void (*fn)(void *context, const void *block, size_t bytes),
		       void *context)
{
	for (const struct xnnd_region_block *block = region->blocks; block; block = block->next)
		fn(context, block->data, block->capacity);
}

void xnnd_region_fini(struct xnnd_region *region)
{
	while (region->blocks) {
		struct xnnd_region_block *block = region->blocks;

		region->blocks = block->next;
		free(block);
	}
	*region = (struct xnnd_region){ 0 };
}
