/* mapping.h: the client's end of the memory through which large tensors go. docs/protocol.md. */
#pragma once

#include "proto/frame.h"

/* Zero it. */
struct xnnd_client_mapping {
	uint8_t *data; /* or NULL */
	size_t size;   /* without its tail */

	/* private */
	size_t reply_bytes;   /* of the last large reply's tensors */
	unsigned n_oversized; /* calls in a row that needed only a small part */
	unsigned n_to_skip;   /* calls before a daemon that refused is asked again */
};

/* The size to ask the daemon for before a call with @input_bytes of tensors, or 0 to go on as things are. */
size_t xnnd_client_mapping_plan(struct xnnd_client_mapping *mapping, size_t input_bytes);
/* Takes the daemon's answer to that: a descriptor, which it borrows, or -1. */
void xnnd_client_mapping_open(struct xnnd_client_mapping *mapping, int fd);
void xnnd_client_mapping_close(struct xnnd_client_mapping *mapping);
/* False if there is none, or the daemon has taken its pages back. Then what was read from it may be zeros. */
bool xnnd_client_mapping_is_live(const struct xnnd_client_mapping *mapping);

/* Moves a measured request's large inputs into the mapping if they fit. Returns the offset for its outputs, or 0. */
size_t xnnd_client_mapping_fill(struct xnnd_client_mapping *mapping, struct xnnd_message *request);
/*
 * Notes a reply's size and, if it is mapped, attaches it to a copy of its data, which the caller frees. Returns 0,
 * -EPROTO or -ENOMEM.
 */
int xnnd_client_mapping_collect(struct xnnd_client_mapping *mapping, struct xnnd_frame *reply, void **copy);
