#include "lib/graph/pool.h"

#include <assert.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "lib/base/tensor.h"

#define N_BUCKETS 512

struct xnnd_pool {
	struct xnnd_store *store;
	atomic_size_t bytes;
	pthread_mutex_t lock;
	struct xnnd_blob *buckets[N_BUCKETS]; /* guarded by lock */
};

struct xnnd_pool *xnnd_pool_new(struct xnnd_cache *cache)
{
	struct xnnd_pool *pool = calloc(1, sizeof(*pool));

	if (!pool)
		return NULL;
	pool->store = xnnd_store_new(cache);
	if (!pool->store) {
		free(pool);
		return NULL;
	}
	pthread_mutex_init(&pool->lock, NULL);
	return pool;
}

void xnnd_pool_free(struct xnnd_pool *pool)
{
	if (!pool)
		return;
	assert(xnnd_pool_bytes(pool) == 0);
	xnnd_store_free(pool->store);
	pthread_mutex_destroy(&pool->lock);
	free(pool);
}

size_t xnnd_pool_bytes(const struct xnnd_pool *pool)
{
	return atomic_load_explicit(&pool->bytes, memory_order_relaxed);
}

struct xnnd_store *xnnd_pool_store(const struct xnnd_pool *pool)
{
	return pool->store;
}

/* Where the blob with @key is, or would be. */
static struct xnnd_blob **find_link(struct xnnd_pool *pool, uint64_t key)
{
	struct xnnd_blob **link = &pool->buckets[key % N_BUCKETS];

	while (*link && (*link)->key != key)
		link = &(*link)->next;
	return link;
}

/* The lock is held. NULL if memory is out. */
static struct xnnd_blob *insert(struct xnnd_pool *pool, struct xnnd_segment *segment, uint64_t key, void *data,
				size_t size)
{
	struct xnnd_blob *blob = malloc(sizeof(*blob));

	if (!blob)
		return NULL;
	*blob = (struct xnnd_blob){ data, size, segment, pool, .key = key, .refs = 1 };
	*find_link(pool, key) = blob;
	pool->bytes += size;
	return blob;
}

/* The lock is held. */
static struct xnnd_blob *find(struct xnnd_pool *pool, uint64_t key)
{
	struct xnnd_blob *blob = *find_link(pool, key);
	void *data;
	size_t size;

	if (blob) {
		blob->refs++;
		return blob;
	}

	struct xnnd_segment *segment = xnnd_store_find(pool->store, key, &data, &size);

	if (!segment)
		return NULL;
	blob = insert(pool, segment, key, data, size);
	if (!blob)
		xnnd_segment_release(segment, key, data, size);
	return blob;
}

struct xnnd_blob *xnnd_pool_find(struct xnnd_pool *pool, uint64_t key)
{
	pthread_mutex_lock(&pool->lock);

	struct xnnd_blob *blob = find(pool, key);

	pthread_mutex_unlock(&pool->lock);
	return blob;
}

void *xnnd_pool_alloc(struct xnnd_pool *pool, struct xnnd_segment **segment, size_t size)
{
	if (segment && !*segment)
		*segment = xnnd_segment_new(pool->store);

	void *data = segment && *segment ? xnnd_segment_alloc(*segment, size) : NULL;

	return data ? data : xnnd_tensor_alloc(size);
}

void xnnd_pool_discard(struct xnnd_segment *segment, void *data)
{
	if (xnnd_segment_holds(segment, data))
		xnnd_segment_undo(segment, data);
	else
		free(data);
}

struct xnnd_blob *xnnd_pool_add(struct xnnd_pool *pool, struct xnnd_segment *segment, uint64_t key, void *data,
				size_t size)
{
	pthread_mutex_lock(&pool->lock);

	struct xnnd_blob *known = find(pool, key), *added = NULL;

	if (!known)
		added = insert(pool, xnnd_segment_holds(segment, data) ? segment : NULL, key, data, size);
	if (added && added->segment)
		xnnd_segment_enter(segment, key, data, size);
	pthread_mutex_unlock(&pool->lock);
	if (added)
		return added;
	xnnd_pool_discard(segment, data);
	if (known && known->size == size)
		return known;
	xnnd_blob_unref(known); /* two keys have collided */
	return NULL;
}

struct xnnd_blob *xnnd_blob_ref(struct xnnd_blob *blob)
{
	if (blob) {
		pthread_mutex_lock(&blob->pool->lock);
		blob->refs++;
		pthread_mutex_unlock(&blob->pool->lock);
	}
	return blob;
}

void xnnd_blob_unref(struct xnnd_blob *blob)
{
	if (!blob)
		return;

	struct xnnd_pool *pool = blob->pool;

	pthread_mutex_lock(&pool->lock);

	size_t refs = --blob->refs;

	if (refs == 0) {
		*find_link(pool, blob->key) = blob->next;
		pool->bytes -= blob->size;
		/* Under the lock, or another thread could find the weights in the store just before their pages go. */
		if (blob->segment)
			xnnd_segment_release(blob->segment, blob->key, blob->data, blob->size);
	}
	pthread_mutex_unlock(&pool->lock);
	if (refs)
		return;
	if (!blob->segment)
		free(blob->data);
	free(blob);
}
