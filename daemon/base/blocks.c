#include "daemon/base/blocks.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/base/tensor.h"

#define MAX_SPARE_BYTES (16 << 20) /* a few camera frames and their replies */
#define SPARE_SHARE 8		   /* under a memory limit, spares take at most this fraction of what is left */
#define HUGE_PAGE_BYTES ((uintptr_t)2 << 20)
#define MIN_DISCARD_BYTES 65536 /* less is not worth a system call */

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

/* With the lock held. NULL if there is none. */
static void *take_spare(struct xnnd_block_pool *pool, unsigned size_class)
{
	struct xnnd_spare_block *block = pool->spares[size_class];

	if (!block)
		return NULL;
	pool->spares[size_class] = block->next;
	pool->spare_bytes -= class_capacity(size_class);
	xnnd_budget_refund(pool->budget, class_capacity(size_class));
	return block;
}

/* A block counts as its @size, so the pages that an earlier user touched beyond that must go. */
static void discard_surplus(char *block, size_t size, size_t capacity)
{
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), data = (uintptr_t)block + XNND_CACHE_LINE;
	uintptr_t start = XNND_ROUND_UP(data + size + XNND_TENSOR_TAIL, page);
	uintptr_t end = (data + capacity) / page * page;

	if (end >= start + MIN_DISCARD_BYTES)
		madvise((void *)start, end - start, MADV_DONTNEED);
}

/* Faulting in a picture's buffer page by page takes longer than reading the picture from the socket. */
static void *allocate(size_t size, size_t capacity)
{
	char *block = xnnd_tensor_alloc(XNND_CACHE_LINE + capacity);
	uintptr_t start = XNND_ROUND_UP((uintptr_t)block, HUGE_PAGE_BYTES);
	uintptr_t end = ((uintptr_t)block + size) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;

	if (block && start < end)
		madvise((void *)start, end - start, MADV_HUGEPAGE);
	return block;
}

void xnnd_block_pool_init(struct xnnd_block_pool *pool, struct xnnd_budget *budget)
{
	*pool = (struct xnnd_block_pool){ .budget = budget, .lock = PTHREAD_MUTEX_INITIALIZER };
}

void *xnnd_block_new(struct xnnd_block_pool *pool, size_t size)
{
	unsigned size_class = class_of(size);

	if (size_class == XNND_BLOCK_CLASSES)
		return allocate(size, size);
	pthread_mutex_lock(&pool->lock);

	void *block = take_spare(pool, size_class);

	pthread_mutex_unlock(&pool->lock);
	if (block && pool->budget->limit)
		discard_surplus(block, size, class_capacity(size_class));
	return block ? block : allocate(size, class_capacity(size_class));
}

/* False if there are enough. */
static bool keep_spare(struct xnnd_block_pool *pool, struct xnnd_spare_block *block, unsigned size_class)
{
	size_t allowed = XNND_MIN(MAX_SPARE_BYTES, xnnd_budget_room(pool->budget) / SPARE_SHARE);
	size_t capacity = class_capacity(size_class);

	pthread_mutex_lock(&pool->lock);

	bool keeps = pool->spare_bytes + capacity <= allowed;

	if (keeps) {
		block->next = pool->spares[size_class];
		pool->spares[size_class] = block;
		pool->spare_bytes += capacity;
		xnnd_budget_charge(pool->budget, capacity);
	}
	pthread_mutex_unlock(&pool->lock);
	return keeps;
}

void xnnd_block_free(struct xnnd_block_pool *pool, void *block, size_t size)
{
	unsigned size_class = class_of(size);

	if (size_class == XNND_BLOCK_CLASSES || !keep_spare(pool, block, size_class))
		free(block);
}

bool xnnd_block_pool_trim(struct xnnd_block_pool *pool)
{
	pthread_mutex_lock(&pool->lock);

	bool had_any = pool->spare_bytes;

	for (unsigned size_class = 0; size_class < XNND_BLOCK_CLASSES; size_class++)
		while (pool->spares[size_class])
			free(take_spare(pool, size_class));
	pthread_mutex_unlock(&pool->lock);
	return had_any;
}
