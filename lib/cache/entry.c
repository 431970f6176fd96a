#include "lib/cache/entry.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "lib/base/clock.h"
#include "lib/base/hash.h"
#include "lib/base/macros.h"
#include "lib/cache/lease.h"

#define FORMAT 1
#define MAX_RECORDS (1 << 22)
/*
 * The page cache keeps what one write() gave it as one piece, and maps a piece whole when a byte of it is read. Packed
 * weights are read whole, and gain from huge pages. Of a model's file, runs read only some rows of its tables.
 */
#define FILE_PIECE_BYTES ((size_t)64 << 10)

struct footer {
	struct xnnd_contents contents;
	uint64_t n_records;
	uint64_t checksum; /* of the name, the records and the above */
};

void xnnd_cache_entry_fini(struct xnnd_cache_entry *entry)
{
	xnnd_area_unref(entry->area);
	free(entry->records);
	entry->area = NULL;
	entry->records = NULL;
}

static size_t record_bytes(const struct xnnd_cache_entry *entry)
{
	return entry->n_records * sizeof(*entry->records);
}

size_t xnnd_cache_entry_bytes(const struct xnnd_cache_entry *entry)
{
	return xnnd_area_length(entry->contents.size) + record_bytes(entry) + sizeof(struct footer);
}

static uint64_t checksum_of(const struct xnnd_cache_entry *entry)
{
	uint64_t head[] = { FORMAT, entry->name.kind, entry->name.number };
	uint64_t hash = xnnd_hash_keyed(head, sizeof(head), 0);

	hash = xnnd_hash_keyed(&entry->contents, sizeof(entry->contents), hash);
	return entry->n_records ? xnnd_hash_keyed(entry->records, record_bytes(entry), hash) : hash;
}

static int read_end(int fd, struct xnnd_cache_entry *entry)
{
	struct footer footer;
	struct stat status;

	if (fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(footer))
		return -EBADMSG;

	size_t size = (size_t)status.st_size;
	int rc = xnnd_read_at(fd, &footer, sizeof(footer), size - sizeof(footer));

	if (rc || footer.contents.size > size || footer.n_records > MAX_RECORDS)
		return -EBADMSG;
	entry->contents = footer.contents;
	entry->n_records = footer.n_records;
	if (xnnd_cache_entry_bytes(entry) != size)
		return -EBADMSG;
	entry->records = malloc(record_bytes(entry) + 1);
	if (!entry->records)
		return -ENOMEM;
	rc = xnnd_read_at(fd, entry->records, record_bytes(entry), xnnd_area_length(entry->contents.size));
	return rc || checksum_of(entry) != footer.checksum ? -EBADMSG : 0;
}

int xnnd_cache_entry_open(const struct xnnd_folder *folder, struct xnnd_cache_entry *entry, pid_t thread)
{
	int fd = xnnd_folder_open(folder, entry->name);

	if (fd < 0)
		return fd;

	int rc = xnnd_lease_take(fd, thread);

	if (!rc)
		rc = read_end(fd, entry);
	if (rc) {
		xnnd_lease_close(fd);
		return rc;
	}
	xnnd_folder_hold(fd);
	return fd;
}

static int write_range(int fd, const struct xnnd_cache_entry *entry, size_t start, size_t end)
{
	size_t piece = entry->name.kind == XNND_CACHE_FILE ? FILE_PIECE_BYTES : XNND_HUGE_PAGE;
	int rc = 0;

	for (size_t at = start; !rc && at < end; at += piece)
		rc = xnnd_write_at(fd, xnnd_area_data(entry->area) + at, XNND_MIN(end - at, piece), at);
	xnnd_area_discard(entry->area, start, end - start); /* reading has made a mapped file's pages resident */
	return rc;
}

int xnnd_cache_entry_write(int fd, const struct xnnd_cache_entry *entry, const _Atomic uint64_t *deadline_ns)
{
	struct footer footer = { entry->contents, entry->n_records, checksum_of(entry) };
	size_t length = xnnd_area_length(entry->contents.size);
	int rc = 0;

	for (size_t at = 0; !rc && at < length; at += XNND_HUGE_PAGE) {
		if (xnnd_clock_ns() > *deadline_ns)
			return -ECANCELED;
		rc = write_range(fd, entry, at, XNND_MIN(length, at + XNND_HUGE_PAGE));
	}
	if (!rc)
		rc = xnnd_write_at(fd, entry->records, record_bytes(entry), length);
	return rc ? rc : xnnd_write_at(fd, &footer, sizeof(footer), length + record_bytes(entry));
}

struct xnnd_backing xnnd_cache_entry_backing(const struct xnnd_cache_entry *entry, int fd, bool is_leased)
{
	return (struct xnnd_backing){ .fd = fd,
				      .size = entry->contents.size,
				      .digest = entry->contents.digest,
				      .is_leased = is_leased,
				      .wants_huge_pages = entry->name.kind == XNND_CACHE_PACKED };
}
