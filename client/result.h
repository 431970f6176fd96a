/* result.h: a reply, as libxnnd keeps it. */
#pragma once

#include "client/mapping.h"
#include "include/xnnd/client.h"
#include "proto/frame.h"

struct xnnd_result {
	void *bytes;
	void *payloads; /* what was copied out of the mapping, or NULL */
	struct xnnd_frame frame;
	int fd;				   /* the descriptor that came with it, or -1. Set it to -1 to keep that. */
	struct xnnd_tensor_info tensors[]; /* the inputs, then the outputs */
};

/* On success it takes @bytes, from malloc(). Returns 0, -EPROTO or -ENOMEM. */
int xnnd_result_new(void *bytes, size_t size, struct xnnd_client_mapping *mapping, struct xnnd_result **out,
		    struct xnnd_error *err);
/* The reply's first string, or "". */
const char *xnnd_result_text(const struct xnnd_result *result);
