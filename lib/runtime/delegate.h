/*
 * delegate.h: one node as an XNNPACK runtime. All its tensors are external, so they live in our arena, and its
 * packed weights live in the source's pool under a key made from the whole node. A runtime is never reshaped again.
 * A large node is run in bands (bands.h).
 */
#pragma once

#include <xnnpack.h>

#include "lib/graph/graph.h"
#include "lib/runtime/pages.h"

#define XNND_MAX_PACKED 4 /* blobs of one node */

struct xnnd_delegate;

struct xnnd_delegate_request {
	const struct xnnd_op *op;
	const struct xnnd_call *call;
	struct xnnd_pool *pool;
	uint64_t key;		   /* equal for nodes whose packed weights are equal */
	xnn_workspace_t workspace; /* for XNNPACK's own temporaries; NULL for a private one */
	pthreadpool_t threads;
	/* Input 1 is a constant without its data. It fails with -ENOTSUP unless the pool has it packed already. */
	bool lacks_weights;
	size_t max_bytes;	      /* of its tables, and of its packed weights; 0 for no limit */
	struct xnnd_builder *builder; /* is asked to make room before weights are packed; may be NULL */
	bool is_cached; /* what it packs is worth keeping in the cache, and so goes into the builder's segment */
};

/* Returns 0, -ENOTSUP if the operator or XNNPACK declines, -ENOSPC past max_bytes, or -ENOMEM. */
int xnnd_delegate_new(const struct xnnd_delegate_request *request, struct xnnd_delegate **out);
void xnnd_delegate_free(struct xnnd_delegate *delegate);
/* Gives the caller its own references to the packed weights; the rest of @packed is NULL. */
void xnnd_delegate_share_weights(const struct xnnd_delegate *delegate, struct xnnd_blob *packed[XNND_MAX_PACKED]);
/* What it has allocated for itself, which is all but the packed weights. */
size_t xnnd_delegate_table_bytes(const struct xnnd_delegate *delegate);
/* Adds the memory that a run touches, apart from its operands. */
void xnnd_delegate_list_pages(const struct xnnd_delegate *delegate, struct xnnd_pages *pages);

size_t xnnd_delegate_count_bands(const struct xnnd_delegate *delegate);
/* Runs band @index. @operands has the whole inputs, then the outputs. RT-safe without threads. Returns 0 or -EIO. */
int xnnd_delegate_run(struct xnnd_delegate *delegate, void *const *operands, size_t index);
