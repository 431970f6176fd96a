#include "daemon/serve/buffer.h"

int xnnd_buffer_new(struct xnnd_peer *peer, size_t size, struct xnnd_buffer **out, struct xnnd_error *err)
{
	int r = 0;

	if (size <= XNND_SMALL_BUFFER)
		xnnd_peer_count(peer, size);
	else
		r = xnnd_peer_charge(peer, size, err);
	if (r < 0)
		return r;

	_Static_assert(sizeof(struct xnnd_buffer) <= XNND_CACHE_LINE, "the struct fits before the data");
	struct xnnd_buffer *buffer = xnnd_block_new(peer->accounts->blocks, size);

	if (!buffer) {
		xnnd_peer_refund(peer, size);
		return xnnd_error_no_memory(err);
	}
	*buffer = (struct xnnd_buffer){ .data = (uint8_t *)buffer + XNND_CACHE_LINE, .size = size, .peer = peer };
	*out = buffer;
	return 0;
}

void xnnd_buffer_free(struct xnnd_buffer *buffer)
{
	if (!buffer)
		return;
	xnnd_peer_refund(buffer->peer, buffer->size);
	xnnd_block_free(buffer->peer->accounts->blocks, buffer, buffer->size);
}
