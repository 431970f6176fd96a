#include "daemon/serve/buffer.h"

#include <stdlib.h>

#include "daemon/daemon.h"

#define MAX_SPARE_BYTES (16 << 20)

/* Two classes per doubling. */
static size_t class_capacity(unsigned size_class)
{
	return (size_t)(size_class % 2 ? 384 : 256) << size_class / 2;
}

static unsigned class_of(size_t size)
{
	unsigned size_class = 0;

	while (size_class < XNND_BUFFER_CLASSES && class_capacity(size_class) < size)
		size_class++;
	return size_class;
}

static struct xnnd_buffer *take_spare(struct xnnd_daemon *daemon, unsigned size_class)
{
	struct xnnd_buffer *buffer = size_class < XNND_BUFFER_CLASSES ? daemon->buffers.spare[size_class] : NULL;

	if (buffer) {
		daemon->buffers.spare[size_class] = buffer->next;
		daemon->buffers.spare_bytes -= buffer->capacity;
		xnnd_budget_refund(&daemon->budget, buffer->capacity);
	}
	return buffer;
}

/* The struct lives in the cache line before its data. */
static struct xnnd_buffer *allocate(size_t capacity)
{
	_Static_assert(sizeof(struct xnnd_buffer) <= XNND_CACHE_LINE, "the struct fits before the data");
	struct xnnd_buffer *buffer = xnnd_tensor_alloc(XNND_CACHE_LINE + capacity);

	if (buffer)
		*buffer = (struct xnnd_buffer){ .data = (uint8_t *)buffer + XNND_CACHE_LINE, .capacity = capacity };
	return buffer;
}

int xnnd_buffer_new(struct xnnd_peer *peer, size_t size, struct xnnd_buffer **out, struct xnnd_error *err)
{
	unsigned size_class = class_of(size);
	int r = 0;

	if (size <= XNND_SMALL_BUFFER)
		xnnd_peer_count(peer, size);
	else
		r = xnnd_peer_charge(peer, size, err);
	if (r < 0)
		return r;

	struct xnnd_buffer *buffer = take_spare(peer->daemon, size_class);

	if (!buffer)
		buffer = allocate(size_class < XNND_BUFFER_CLASSES ? class_capacity(size_class) : size);
	if (!buffer) {
		xnnd_peer_refund(peer, size);
		return xnnd_error_no_memory(err);
	}
	buffer->peer = peer;
	buffer->size = size;
	*out = buffer;
	return 0;
}

void xnnd_buffer_free(struct xnnd_buffer *buffer)
{
	if (!buffer)
		return;

	struct xnnd_daemon *daemon = buffer->peer->daemon;
	struct xnnd_buffer_pool *pool = &daemon->buffers;
	unsigned size_class = class_of(buffer->capacity);

	xnnd_peer_refund(buffer->peer, buffer->size);
	/* Under a memory limit, spares take at most a small part of what is left. */
	if (size_class == XNND_BUFFER_CLASSES ||
	    pool->spare_bytes + buffer->capacity > XNND_MIN(MAX_SPARE_BYTES, xnnd_budget_room(&daemon->budget) / 8)) {
		free(buffer);
		return;
	}
	buffer->next = pool->spare[size_class];
	pool->spare[size_class] = buffer;
	pool->spare_bytes += buffer->capacity;
	xnnd_budget_charge(&daemon->budget, buffer->capacity);
}

void xnnd_buffer_pool_trim(struct xnnd_daemon *daemon)
{
	for (unsigned size_class = 0; size_class < XNND_BUFFER_CLASSES; size_class++)
		while (daemon->buffers.spare[size_class])
			free(take_spare(daemon, size_class));
}
