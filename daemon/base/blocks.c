#include "daemon/base/blocks.h"

#include <stdlib.h>

#include "lib/base/tensor.h"

#define MAX_SPARE_BYTES (16 << 20) /* a few camera frames and their replies */
#define SPARE_SHARE 8		   /* under a memory limit, spares take at most this fraction of what is left */

struct xnnd_spare_block {
	struct xnnd_spare_block *next;
};

/* Two classes per doubling. */
static size_t class_capacity(unsigned size_class)
{
	return (size_t)(size_class % 2 ? 384 : 256) << size_class / 2;
}

static unsigned class_of(size_t size)
{
	unsigned size_class = 0;

	while (size_class < XNND_BLOCK_CLASSES && class_capacity(size_class) < size)
		size_class++;
	return size_class;
}

static void *take_spare(struct xnnd_block_pool *pool, unsigned size_class)
{
	struct xnnd_spare_block *block = pool->spares[size_class];

	pool->spares[size_class] = block->next;
	pool->spare_bytes -= class_capacity(size_class);
	xnnd_budget_refund(pool->budget, class_capacity(size_class));
	return block;
}

void *xnnd_block_new(struct xnnd_block_pool *pool, size_t size)
{
	unsigned size_class = class_of(size);

	if (size_class == XNND_BLOCK_CLASSES)
		return xnnd_tensor_alloc(XNND_CACHE_LINE + size);
	if (pool->spares[size_class])
		return take_spare(pool, size_class);
	return xnnd_tensor_alloc(XNND_CACHE_LINE + class_capacity(size_class));
}

void xnnd_block_free(struct xnnd_block_pool *pool, void *block, size_t size)
{
	unsigned size_class = class_of(size);
	size_t allowed = XNND_MIN(MAX_SPARE_BYTES, xnnd_budget_room(pool->budget) / SPARE_SHARE);
	struct xnnd_spare_block *spare = block;

	if (size_class == XNND_BLOCK_CLASSES || pool->spare_bytes + class_capacity(size_class) > allowed) {
		free(block);
		return;
	}
	spare->next = pool->spares[size_class];
	pool->spares[size_class] = spare;
	pool->spare_bytes += class_capacity(size_class);
	xnnd_budget_charge(pool->budget, class_capacity(size_class));
}

void xnnd_block_pool_trim(struct xnnd_block_pool *pool)
{
	for (unsigned size_class = 0; size_class < XNND_BLOCK_CLASSES; size_class++)
		while (pool->spares[size_class])
			free(take_spare(pool, size_class));
}
