/* contents.h: reading and writing runs of bytes, and naming them by their hashes. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct xnnd_contents {
	uint64_t size;
	uint64_t digest; /* under the secret of hash.h, so that nobody can make up other bytes that have it */
	uint64_t label;	 /* the same in every process, and so fit to be shown */
};

/* These return 0, -ENODATA if the file ends too soon, or another -errno. */
int xnnd_read_at(int fd, void *data, size_t size, size_t offset);
int xnnd_write_at(int fd, const void *data, size_t size, size_t offset);
/* Reads and hashes the first @size bytes. With @data NULL they are not kept. */
int xnnd_contents_read(int fd, size_t size, void *data, struct xnnd_contents *out);

struct xnnd_contents xnnd_contents_of(const void *data, size_t size);
/* The digest alone, in under half the time. */
uint64_t xnnd_digest_of(const void *data, size_t size);
