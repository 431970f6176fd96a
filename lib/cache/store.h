/*
 * store.h: the memory of one model's large files, and of the weights that are packed from them. With a cache, both are
 * written out and mapped, and found again by later processes. Any thread may call these.
 */
#pragma once

#include "lib/cache/contents.h"

/* A smaller file is packed in about the time that finding its entries would take, and stays on the heap. */
#define XNND_MIN_STORED_BYTES ((size_t)1 << 20)

struct xnnd_cache;
struct xnnd_store;
/* The weights that one plan has packed, side by side. Until it is sealed, only the thread that made it adds to it. */
struct xnnd_segment;

/* Borrows @cache, which may be NULL. NULL if memory is out. */
struct xnnd_store *xnnd_store_new(struct xnnd_cache *cache);
/* After the last release of its weights. */
void xnnd_store_free(struct xnnd_store *store);
/* No file that is read from now on reaches the cache, nor do any further packed weights. */
void xnnd_store_withhold(struct xnnd_store *store);

/*
 * Reads the @size bytes of a regular file, unless the cache is known to have them. *data lives as long as the store,
 * and is aligned and has a tail like a tensor. Returns 0, -ENODATA if the file is shorter, or another -errno.
 */
int xnnd_store_read(struct xnnd_store *store, int fd, size_t size, const uint8_t **data,
		    struct xnnd_contents *contents);
/* The same, but it only names the bytes. */
int xnnd_store_identify(struct xnnd_store *store, int fd, size_t size, struct xnnd_contents *contents);
/* True if @data lies in a file that is or will be mapped. */
bool xnnd_store_maps(struct xnnd_store *store, const void *data);
/* xnnd_hash_keyed() from 0. For a part of a file it may be remembered from an earlier process. */
uint64_t xnnd_store_hash(struct xnnd_store *store, const void *data, size_t size);
/* Has the files written to the cache soon, if they are new. */
void xnnd_store_save(struct xnnd_store *store);
/* The files that are mapped stop being resident, until they are next read. */
void xnnd_store_trim(struct xnnd_store *store);
/* Takes no lock. */
size_t xnnd_store_mapped_bytes(const struct xnnd_store *store);

/* Looks among the saved weights. The caller releases what it is given. */
struct xnnd_segment *xnnd_store_find(struct xnnd_store *store, uint64_t key, void **data, size_t *size);

/* NULL unless the store has a large file, or if memory is out. */
struct xnnd_segment *xnnd_segment_new(struct xnnd_store *store);
/* As xnnd_tensor_alloc(). NULL if it is full. */
void *xnnd_segment_alloc(struct xnnd_segment *segment, size_t size);
/* @segment may be NULL. */
bool xnnd_segment_holds(const struct xnnd_segment *segment, const void *data);
/* Takes back what was allocated and has not been entered. */
void xnnd_segment_undo(struct xnnd_segment *segment, void *data);
/* Says that what was allocated is now the weights of @key, which the caller is to release. */
void xnnd_segment_enter(struct xnnd_segment *segment, uint64_t key, void *data, size_t size);
/* Ends its making. With @is_whole it is saved, if that is worth a file. */
void xnnd_segment_seal(struct xnnd_segment *segment, bool is_whole);
void xnnd_segment_release(struct xnnd_segment *segment, uint64_t key, void *data, size_t size);
