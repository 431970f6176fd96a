/*
 * cache.h: the folder in which models' files and packed weights are kept and from which they are mapped, with its two
 * threads: one writes entries, and one waits for leases to break. See docs/cache.md.
 */
#pragma once

#include "lib/cache/entry.h"

struct xnnd_cache;

struct xnnd_cache_options {
	const char *folder; /* NULL if there is none. It is made when there is something to keep. */
	size_t limit_bytes;
	const char *isa; /* the name of the instruction set that our kernels use */
	/* Called once, on any thread, with why an entry could not be kept. May be NULL. */
	void (*warn)(const char *folder, int code);
};

/*
 * Call it before anything uses xnnd_hash_keyed(), so that the folder's secret becomes the process's; otherwise what
 * other processes have kept is not found. Returns 0, -ENOMEM or -EAGAIN.
 */
int xnnd_cache_new(const struct xnnd_cache_options *options, struct xnnd_cache **out);
/* After its last source. Stamps what is still waiting, for a few seconds at most. */
void xnnd_cache_free(struct xnnd_cache *cache);
/* Waits until all that was to be saved is written and mapped. */
void xnnd_cache_flush(struct xnnd_cache *cache);

/* The rest is for store.c. Any thread. */
struct xnnd_cache_name xnnd_cache_name_file(const struct xnnd_contents *file);
struct xnnd_cache_name xnnd_cache_name_packed(const struct xnnd_cache *cache, const struct xnnd_contents *file,
					      unsigned slot);
/* True if what the file of @fd holds is known without reading it. */
bool xnnd_cache_recognise(struct xnnd_cache *cache, int fd, struct xnnd_contents *out);
/* Maps an entry, if there is a sound one. Its area has one user. */
bool xnnd_cache_load(struct xnnd_cache *cache, struct xnnd_cache_name name, struct xnnd_cache_entry *out);
/*
 * Maps the model's own file under a lease, and fills in the area and the contents of @out, which is to be saved. That
 * spares a copy in memory. False if there can be no lease, as on a file of another user's.
 */
bool xnnd_cache_borrow(struct xnnd_cache *cache, int fd, size_t size, struct xnnd_cache_entry *out);
/*
 * Has @entry written later, and its area mapped from there. Borrows it for the call. Packed weights need no digest yet.
 * Takes @original, which is -1 or a descriptor of the model's file that nobody shares.
 */
void xnnd_cache_save(struct xnnd_cache *cache, const struct xnnd_cache_entry *entry, int original);
/*
 * Before @area's owner lets it go, so that its memory goes too. If it has yet to be written, this thread does that, for
 * a few seconds at most. Where the size of files is limited, it must block or ignore SIGXFSZ.
 */
void xnnd_cache_settle(struct xnnd_cache *cache, const struct xnnd_area *area);
