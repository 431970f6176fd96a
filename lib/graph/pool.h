/* pool.h: derived constants and packed weights, found by key so that all plans of a file share them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct xnnd_pool;

/* It leaves the pool with its last reference. */
struct xnnd_blob {
	void *data; /* from xnnd_tensor_alloc() */
	size_t size;

	/* guarded by the pool's lock */
	struct xnnd_pool *pool;
	struct xnnd_blob *next;
	uint64_t key;
	size_t refs;
};

/* Any thread may call these; all but _bytes take a lock. The pool outlives its blobs. */
struct xnnd_pool *xnnd_pool_new(void);
void xnnd_pool_free(struct xnnd_pool *pool);
size_t xnnd_pool_bytes(const struct xnnd_pool *pool);

/* A new reference, or NULL if there is no such blob. */
struct xnnd_blob *xnnd_pool_find(struct xnnd_pool *pool, uint64_t key);
/* Takes @data. Returns a reference to it, or to an equal blob that another thread added first; NULL if memory is out.
 */
struct xnnd_blob *xnnd_pool_add(struct xnnd_pool *pool, uint64_t key, void *data, size_t size);
struct xnnd_blob *xnnd_blob_ref(struct xnnd_blob *blob);
void xnnd_blob_unref(struct xnnd_blob *blob);
