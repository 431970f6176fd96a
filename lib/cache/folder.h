/*
 * folder.h: the cache's folder. It may vanish at any time, so nothing of it is held open. A file is written without a
 * name and linked once it is whole. Only regular files that are this user's alone are read or deleted.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct xnnd_folder {
	char *path; /* NULL if there is none, and then all fails with -ENOENT */
	size_t limit_bytes;
};

enum xnnd_cache_kind {
	XNND_CACHE_FILE,
	XNND_CACHE_PACKED,
	XNND_CACHE_STAMP,
	XNND_CACHE_SECRET, /* is never evicted */
};

struct xnnd_cache_name {
	enum xnnd_cache_kind kind;
	uint64_t number;
};

/* These return a descriptor, or -errno. */
int xnnd_folder_open(const struct xnnd_folder *folder, struct xnnd_cache_name name);
/* A file without a name, to which @size bytes may be written. Makes the folder, and room in it. */
int xnnd_folder_create(const struct xnnd_folder *folder, size_t size);
/* The same among the system's large temporary files, unless those are in memory. It keeps no name. */
int xnnd_folder_create_elsewhere(size_t size);

/* Gives @fd's file a name, in place of any that has it. Returns 0 or -errno. */
int xnnd_folder_link(const struct xnnd_folder *folder, int fd, struct xnnd_cache_name name);
void xnnd_folder_unlink(const struct xnnd_folder *folder, struct xnnd_cache_name name);
/* No process evicts the file while @fd is open or mapped. */
void xnnd_folder_hold(int fd);

/* Files of a few bytes, with a checksum. */
bool xnnd_folder_read_note(const struct xnnd_folder *folder, struct xnnd_cache_name name, void *data, size_t size);
int xnnd_folder_write_note(const struct xnnd_folder *folder, struct xnnd_cache_name name, const void *data,
			   size_t size);
