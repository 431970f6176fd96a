/* buffer.h: memory for requests and replies, which counts against its peer. Thread: loop. */
#pragma once

#include "daemon/serve/peer.h"

#define XNND_SMALL_BUFFER 8192

struct xnnd_buffer {
	uint8_t *data; /* aligned to a cache line, not cleared, and followed by XNND_TENSOR_TAIL readable bytes */
	size_t size;
	struct xnnd_peer *peer;
};

/*
 * Charges @peer until the buffer is freed, and fails as xnnd_peer_charge() does, or with -ENOMEM.
 * Up to XNND_SMALL_BUFFER it is never refused for a limit, so that a refusal can be read and answered.
 */
int xnnd_buffer_new(struct xnnd_peer *peer, size_t size, struct xnnd_buffer **out, struct xnnd_error *err);
void xnnd_buffer_free(struct xnnd_buffer *buffer);
