#include "lib/runtime/heap.h"

#include <stdatomic.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/macros.h"

#define RESERVE_BYTES (4 << 20) /* never touched, so never resident */

/* It lies just before the memory that XNNPACK is given. */
struct header {
	struct xnnd_heap_account ring;
	void *start;
	size_t bytes; /* as asked for */
};

static _Atomic(void *) reserve;
static _Thread_local struct xnnd_heap_account *current_account;

bool xnnd_heap_reserve(void)
{
	if (reserve)
		return true;

	void *block = malloc(RESERVE_BYTES);

	free(atomic_exchange(&reserve, block));
	return block;
}

void xnnd_heap_account_init(struct xnnd_heap_account *account)
{
	account->previous = account;
	account->next = account;
}

void xnnd_heap_account_fini(struct xnnd_heap_account *account)
{
	account->previous->next = account->next;
	account->next->previous = account->previous;
}

void xnnd_heap_charge_to(struct xnnd_heap_account *account)
{
	current_account = account;
}

static size_t whole_bytes(const struct header *header)
{
	return (size_t)((const char *)(header + 1) - (const char *)header->start) + header->bytes;
}

size_t xnnd_heap_account_bytes(const struct xnnd_heap_account *account)
{
	size_t bytes = 0;

	for (const struct xnnd_heap_account *ring = account->next; ring != account; ring = ring->next)
		bytes += whole_bytes(XNND_CONTAINER(ring, struct header, ring));
	return bytes;
}

void xnnd_heap_account_list(const struct xnnd_heap_account *account, struct xnnd_pages *pages)
{
	for (const struct xnnd_heap_account *ring = account->next; ring != account; ring = ring->next) {
		const struct header *header = XNND_CONTAINER(ring, struct header, ring);

		xnnd_pages_add(pages, header->start, whole_bytes(header));
	}
}

static void enter(struct xnnd_heap_account *ring)
{
	xnnd_heap_account_init(ring);
	if (!current_account)
		return;
	ring->previous = current_account;
	ring->next = current_account->next;
	ring->next->previous = ring;
	current_account->next = ring;
}

static void *allocate_aligned(void *context XNND_UNUSED, size_t alignment, size_t size)
{
	size_t front = XNND_ROUND_UP(sizeof(struct header), alignment);
	void *start;

	if (size > SIZE_MAX / 2)
		return NULL;
	if (posix_memalign(&start, alignment, front + size) != 0) {
		free(atomic_exchange(&reserve, NULL));
		if (posix_memalign(&start, alignment, front + size) != 0)
			return NULL;
	}

	struct header *header = (struct header *)((char *)start + front) - 1;

	header->start = start;
	header->bytes = size;
	enter(&header->ring);
	return header + 1;
}

static void *allocate(void *context, size_t size)
{
	return allocate_aligned(context, _Alignof(max_align_t), size);
}

static void deallocate(void *context XNND_UNUSED, void *memory)
{
	if (!memory)
		return;

	struct header *header = (struct header *)memory - 1;

	xnnd_heap_account_fini(&header->ring);
	free(header->start);
}

static void *reallocate(void *context, void *old, size_t size)
{
	void *memory = allocate(context, size);

	if (memory && old) {
		memcpy(memory, old, XNND_MIN(size, ((const struct header *)old - 1)->bytes));
		deallocate(context, old);
	}
	return memory;
}

const struct xnn_allocator xnnd_heap = {
	.allocate = allocate,
	.reallocate = reallocate,
	.deallocate = deallocate,
	.aligned_allocate = allocate_aligned,
	.aligned_deallocate = deallocate,
};
