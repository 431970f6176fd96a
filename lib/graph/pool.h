/* pool.h: derived constants and packed weights, found by key so that all plans of a file share them. */
#pragma once

#include "lib/cache/store.h"

struct xnnd_pool;

/* It leaves the pool with its last reference. */
struct xnnd_blob {
	void *data; /* from xnnd_pool_alloc(), or the store's */
	size_t size;
	struct xnnd_segment *segment; /* NULL if it is on the heap */

	/* guarded by the pool's lock */
	struct xnnd_pool *pool;
	struct xnnd_blob *next;
	uint64_t key;
	size_t refs;
};

/* Any thread may call these; all but _bytes and _store take a lock. The pool outlives its blobs, and @cache, which may
 * be NULL, outlives the pool. */
struct xnnd_pool *xnnd_pool_new(struct xnnd_cache *cache);
void xnnd_pool_free(struct xnnd_pool *pool);
size_t xnnd_pool_bytes(const struct xnnd_pool *pool);
struct xnnd_store *xnnd_pool_store(const struct xnnd_pool *pool);

/* A new reference, or NULL if there is no such blob, even in the cache. */
struct xnnd_blob *xnnd_pool_find(struct xnnd_pool *pool, uint64_t key);
/*
 * As xnnd_tensor_alloc(). What is worth keeping in the cache goes into *@segment, which is made on first use and which
 * the caller seals; for the rest, @segment is NULL.
 */
void *xnnd_pool_alloc(struct xnnd_pool *pool, struct xnnd_segment **segment, size_t size);
/* Frees what has not been added. Here and below, @segment is the caller's, or NULL if it has none. */
void xnnd_pool_discard(struct xnnd_segment *segment, void *data);
/* Takes @data. Returns a reference to it, or to an equal blob that was there first; NULL if memory is out. */
struct xnnd_blob *xnnd_pool_add(struct xnnd_pool *pool, struct xnnd_segment *segment, uint64_t key, void *data,
				size_t size);
struct xnnd_blob *xnnd_blob_ref(struct xnnd_blob *blob);
void xnnd_blob_unref(struct xnnd_blob *blob);
