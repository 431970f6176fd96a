/* entry.h: a file of the cache. It is an area's bytes, in whole pages; then records; then a footer that checks both. */
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "lib/cache/area.h"
#include "lib/cache/contents.h"
#include "lib/cache/folder.h"

/* Where the weights with a key lie in the area. */
struct xnnd_record {
	uint64_t key, offset, size;
};

#define XNND_RECORD_NUMBER UINT64_MAX /* in place of a size: the offset is itself what the key stands for */

struct xnnd_cache_entry {
	struct xnnd_cache_name name;
	struct xnnd_contents contents; /* of the area */
	struct xnnd_area *area;	       /* a reference */
	struct xnnd_record *records;   /* in order of their keys */
	size_t n_records;
};

void xnnd_cache_entry_fini(struct xnnd_cache_entry *entry);
size_t xnnd_cache_entry_bytes(const struct xnnd_cache_entry *entry);
/*
 * Opens and leases the file that @entry names, and fills in its contents and records, which are checked. Whether its
 * area has those contents is not. Returns a descriptor, or -errno. @thread is as in lease.h.
 */
int xnnd_cache_entry_open(const struct xnnd_folder *folder, struct xnnd_cache_entry *entry, pid_t thread);
/* Its area is being saved. Returns 0, -ECANCELED once the monotonic clock has passed *@deadline_ns, or another -errno.
 */
int xnnd_cache_entry_write(int fd, const struct xnnd_cache_entry *entry, const _Atomic uint64_t *deadline_ns);
struct xnnd_backing xnnd_cache_entry_backing(const struct xnnd_cache_entry *entry, int fd, bool is_leased);
