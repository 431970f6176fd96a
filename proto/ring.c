#include "proto/ring.h"

#include <sys/mman.h>

#include "lib/base/checked.h"
#include "lib/base/clock.h"
#include "proto/memory.h"

/* The counters wrap early in every stream's life, so that a peer which cannot cope fails at once. */
#define FIRST_NUMBER (UINT32_MAX - 16)

size_t xnnd_ring_size(uint32_t n_slots, size_t input_stride, size_t output_stride)
{
	size_t size;

	if (n_slots == 0 || n_slots > XNND_RING_MAX_SLOTS || (n_slots & (n_slots - 1)) ||
	    !xnnd_checked_add(input_stride, output_stride, &size) || !xnnd_checked_mul(size, n_slots, &size) ||
	    !xnnd_checked_add(size, sizeof(struct xnnd_ring_shared) + XNND_TENSOR_TAIL, &size) || size > PTRDIFF_MAX)
		return 0;
	return size;
}

static void attach(struct xnnd_ring *ring, void *memory, size_t size)
{
	/* Locking keeps the pages out of swap, where the limit allows it. */
	mlock(memory, size);
	ring->shared = memory;
	ring->size = size;
}

int xnnd_ring_create(struct xnnd_ring *ring, uint32_t n_slots, size_t input_stride, size_t output_stride,
		     uint32_t poll_us, int *fd)
{
	size_t size = xnnd_ring_size(n_slots, input_stride, output_stride);

	if (size == 0)
		return -EINVAL;

	void *memory;
	int status = xnnd_memory_create("xnnd-stream", size, &memory, fd);

	if (status < 0)
		return status;
	attach(ring, memory, size);
	ring->shared->magic = XNND_RING_MAGIC;
	ring->shared->version = XNND_RING_VERSION;
	ring->shared->poll_us = ring->poll_us = poll_us;
	ring->shared->n_slots = ring->n_slots = n_slots;
	ring->shared->input_stride = ring->input_stride = input_stride;
	ring->shared->output_stride = ring->output_stride = output_stride;
	ring->shared->pushed = ring->shared->done = ring->pushed = ring->pulled = ring->done = FIRST_NUMBER;
	return 0;
}

int xnnd_ring_map(struct xnnd_ring *ring, int fd, size_t input_stride, size_t output_stride)
{
	void *memory;
	size_t size;
	int status = xnnd_memory_map(fd, sizeof(struct xnnd_ring_shared), &memory, &size);

	if (status < 0)
		return status;
	attach(ring, memory, size);

	const struct xnnd_ring_shared *shared = ring->shared;

	ring->n_slots = shared->n_slots;
	ring->poll_us = shared->poll_us;
	ring->input_stride = input_stride;
	ring->output_stride = output_stride;
	ring->pushed = ring->pulled = ring->done = atomic_load(&ring->shared->done);
	if (shared->magic != XNND_RING_MAGIC || shared->version != XNND_RING_VERSION ||
	    shared->input_stride != input_stride || shared->output_stride != output_stride ||
	    xnnd_ring_size(ring->n_slots, input_stride, output_stride) != ring->size) {
		xnnd_ring_fini(ring);
		return -EPROTO;
	}
	return 0;
}

void xnnd_ring_discard(const struct xnnd_ring *ring)
{
	size_t page = (size_t)sysconf(_SC_PAGESIZE); /* the first one has the counters, and stays */

	if (ring->shared && ring->size > page && munlock(ring->shared, ring->size) == 0)
		madvise((char *)ring->shared + page, ring->size - page, MADV_REMOVE);
}

void xnnd_ring_fini(struct xnnd_ring *ring)
{
	if (ring->shared)
		munmap(ring->shared, ring->size);
	ring->shared = NULL;
}

/* 1 if there is a result, 0 if one may come, or -errno. */
static int look(const struct xnnd_ring *ring)
{
	/* Results come before the end, so the end is read first. */
	int ended = atomic_load(&ring->shared->ended);
	int n_ready = xnnd_ring_ready(ring);

	return n_ready ? XNND_MIN(n_ready, 1) : XNND_MIN(ended, 0);
}

int xnnd_ring_wait(const struct xnnd_ring *ring, uint64_t timeout_ns)
{
	uint64_t start_ns = xnnd_clock_ns(), spent_ns = 0;
	int status;

	for (; (status = look(ring)) == 0; spent_ns = xnnd_clock_ns() - start_ns) {
		if (spent_ns >= timeout_ns)
			return -ETIMEDOUT;
		if (spent_ns < ring->poll_us * UINT64_C(1000)) {
			xnnd_spin_pause();
			continue;
		}
		atomic_store(&ring->shared->client_sleeps, 1);
		if (look(ring) == 0)
			xnnd_futex_wait(&ring->shared->done, ring->pulled, timeout_ns - spent_ns);
		atomic_store_explicit(&ring->shared->client_sleeps, 0, memory_order_relaxed);
		if ((status = look(ring)) != 0)
			break;
	}
	return XNND_MIN(status, 0);
}
