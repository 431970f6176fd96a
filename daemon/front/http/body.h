/* body.h: a request's body, in buffers that count against its peer. Thread: loop, unless it says otherwise. */
#pragma once

#include "daemon/serve/buffer.h"

/*
 * Zero it. A body of unknown length arrives in pieces, each as large as all before it, so that the loop never
 * copies what it already has.
 */
struct xnnd_http_body {
	size_t size;

	/* private */
	struct xnnd_buffer *pieces[32];
	unsigned n_pieces;
	size_t offset;	 /* of the first byte, in the first piece */
	size_t capacity; /* of all pieces, without the offset */
};

/* These return 0, -ENOSPC (past a limit for good), -EBUSY, -EAGAIN (runs hold the memory) or -ENOMEM. */

/* Makes one piece for all of an empty body, in which byte number @aligned starts a cache line. */
int xnnd_http_body_reserve(struct xnnd_http_body *body, struct xnnd_peer *peer, uint64_t size, size_t aligned,
			   struct xnnd_error *err);
int xnnd_http_body_append(struct xnnd_http_body *body, struct xnnd_peer *peer, const char *data, size_t size,
			  struct xnnd_error *err);

/* The bytes, with a tensor's readable tail, or NULL if they are not in one piece. */
char *xnnd_http_body_data(const struct xnnd_http_body *body);
/* Any thread. */
void xnnd_http_body_copy(const struct xnnd_http_body *body, uint8_t *out);
/* Leaves it empty. */
void xnnd_http_body_fini(struct xnnd_http_body *body);
