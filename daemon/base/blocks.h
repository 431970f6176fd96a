/* blocks.h: aligned memory in size classes. Freed blocks are kept for reuse, and count in the budget. Any thread. */
#pragma once

#include <pthread.h>

#include "daemon/base/budget.h"

#define XNND_BLOCK_CLASSES 32 /* up to 12 MiB; larger blocks are never kept */

struct xnnd_block_pool {
	struct xnnd_budget *budget;
	pthread_mutex_t lock;

	/* guarded by lock */
	struct xnnd_spare_block *spares[XNND_BLOCK_CLASSES];
	size_t spare_bytes;
};

void xnnd_block_pool_init(struct xnnd_block_pool *pool, struct xnnd_budget *budget);
/* As xnnd_tensor_alloc() does, with room for a cache line and then @size bytes. NULL if memory is out. */
void *xnnd_block_new(struct xnnd_block_pool *pool, size_t size);
/* @size is the one that the block was made with. */
void xnnd_block_free(struct xnnd_block_pool *pool, void *block, size_t size);
/* Frees the spare blocks. False if there were none. */
bool xnnd_block_pool_trim(struct xnnd_block_pool *pool);
