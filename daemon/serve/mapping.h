/* mapping.h: memory shared with one connection, through which its large tensors go. Thread: loop. */
#pragma once

#include "daemon/base/ticker.h"
#include "daemon/serve/peer.h"

struct xnnd_mappings {
	struct xnnd_resources *resources;
	struct xnnd_dlist live;
	struct xnnd_ticker sweeper;
};

struct xnnd_mapping {
	uint8_t *data; /* followed by XNND_TENSOR_TAIL readable bytes. The client may change it at any time */
	size_t size;

	/* private */
	struct xnnd_mappings *mappings;
	struct xnnd_peer *peer;
	struct xnnd_mapping **place;
	struct xnnd_dlist link;
	unsigned refs, n_idle_ticks;
	struct xnnd_task task;
	int fd, code;
	void (*made)(void *context, int fd, const struct xnnd_error *err);
	void *context;
};

int xnnd_mappings_init(struct xnnd_mappings *mappings, struct xnnd_resources *resources);
/* Zeroed ones may be finished too. */
void xnnd_mappings_fini(struct xnnd_mappings *mappings);

/*
 * Makes @size bytes for @peer, off the loop. Then *place, which must outlive it, holds the mapping in place of any
 * other, until that is revoked or has been idle for some seconds, and @made takes its descriptor; or @made gets -errno.
 * Returns 0, or without calling @made -ENOSPC or -ENOMEM.
 */
int xnnd_mapping_make(struct xnnd_mappings *mappings, struct xnnd_peer *peer, size_t size, struct xnnd_mapping **place,
		      void (*made)(void *context, int fd, const struct xnnd_error *err), void *context,
		      struct xnnd_error *err);
/* Empties its place. The memory goes once no request uses it. @mapping may be NULL, here and below. */
void xnnd_mapping_revoke(struct xnnd_mapping *mapping);
struct xnnd_mapping *xnnd_mapping_ref(struct xnnd_mapping *mapping);
void xnnd_mapping_unref(struct xnnd_mapping *mapping);
