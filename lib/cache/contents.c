#include "lib/cache/contents.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/base/hash.h"
#include "lib/base/macros.h"

#define PIECE_BYTES ((size_t)256 << 10) /* hashed while the second cache still has it */

int xnnd_read_at(int fd, void *data, size_t size, size_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = pread(fd, (char *)data + done, size - done, (off_t)(offset + done));

		if (n > 0)
			done += (size_t)n;
		else if (n == 0)
			return -ENODATA;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

int xnnd_write_at(int fd, const void *data, size_t size, size_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t n = pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done));

		if (n > 0)
			done += (size_t)n;
		else if (n == 0)
			return -ENOSPC;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

static void add_piece(struct xnnd_contents *contents, const void *piece, size_t size)
{
	contents->size += size;
	contents->digest = xnnd_hash_keyed(piece, size, contents->digest);
	contents->label = xnnd_hash(piece, size, contents->label);
}

int xnnd_contents_read(int fd, size_t size, void *data, struct xnnd_contents *out)
{
	struct xnnd_contents contents = { 0 };
	char *buffer = data ? NULL : malloc(XNND_MIN(size + 1, PIECE_BYTES));
	int rc = data || buffer ? 0 : -ENOMEM;

	for (size_t at = 0; !rc && at < size; at += PIECE_BYTES) {
		char *piece = data ? (char *)data + at : buffer;
		size_t piece_size = XNND_MIN(size - at, PIECE_BYTES);

		rc = xnnd_read_at(fd, piece, piece_size, at);
		if (!rc)
			add_piece(&contents, piece, piece_size);
	}
	free(buffer);
	if (!rc)
		*out = contents;
	return rc;
}

struct xnnd_contents xnnd_contents_of(const void *data, size_t size)
{
	struct xnnd_contents contents = { 0 };

	for (size_t at = 0; at < size; at += PIECE_BYTES)
		add_piece(&contents, (const char *)data + at, XNND_MIN(size - at, PIECE_BYTES));
	return contents;
}

uint64_t xnnd_digest_of(const void *data, size_t size)
{
	uint64_t digest = 0;

	for (size_t at = 0; at < size; at += PIECE_BYTES)
		digest = xnnd_hash_keyed((const char *)data + at, XNND_MIN(size - at, PIECE_BYTES), digest);
	return digest;
}
