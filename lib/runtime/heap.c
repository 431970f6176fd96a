#include "lib/runtime/heap.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/macros.h"

#define RESERVE_BYTES (4 << 20) /* never touched, so never resident */

static _Atomic(void *) reserve;

bool xnnd_heap_reserve(void)
{
	if (reserve)
		return true;

	void *block = malloc(RESERVE_BYTES);

	free(atomic_exchange(&reserve, block));
	return block;
}

static void *reallocate(void *context XNND_UNUSED, void *old, size_t size)
{
	void *memory = realloc(old, XNND_MAX(size, 1));

	if (memory)
		return memory;
	free(atomic_exchange(&reserve, NULL));
	return realloc(old, XNND_MAX(size, 1));
}

static void *allocate(void *context, size_t size)
{
	return reallocate(context, NULL, size);
}

static void *allocate_aligned(void *context XNND_UNUSED, size_t alignment, size_t size)
{
	void *memory;

	if (posix_memalign(&memory, alignment, size) == 0)
		return memory;
	free(atomic_exchange(&reserve, NULL));
	return posix_memalign(&memory, alignment, size) == 0 ? memory : NULL;
}

static void deallocate(void *context XNND_UNUSED, void *memory)
{
	free(memory);
}

const struct xnn_allocator xnnd_heap = {
	.allocate = allocate,
	.reallocate = reallocate,
	.deallocate = deallocate,
	.aligned_allocate = allocate_aligned,
	.aligned_deallocate = deallocate,
};
