#include "lib/cache/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "lib/base/hash.h"
#include "lib/base/macros.h"
#include "lib/cache/contents.h"
#include "lib/cache/lease.h"

#define LARGE_TEMPORARIES "/var/tmp"
#define N_DIGITS 16
#define MAX_FILES 8192 /* bounds the time of a listing. A model has about six. */
#define BLOCK_BYTES 4096
/* A cache should not be what fills a disk: it leaves a twentieth, or on a large one this much. */
#define SPARE_SHARE 20
#define MAX_SPARE_BYTES (UINT64_C(1) << 30)

static const char *const endings[] = {
	[XNND_CACHE_FILE] = ".xnnd-file",
	[XNND_CACHE_PACKED] = ".xnnd-packed",
	[XNND_CACHE_STAMP] = ".xnnd-stamp",
	[XNND_CACHE_SECRET] = ".xnnd-secret",
};

struct listed {
	struct xnnd_cache_name name;
	uint64_t bytes;
	double last_use; /* in seconds */
};

struct listing {
	struct listed *files;
	size_t n_files, capacity;
	uint64_t bytes;
};

/* @path has PATH_MAX bytes. */
static bool make_path(const struct xnnd_folder *folder, struct xnnd_cache_name name, char *path)
{
	return folder->path && snprintf(path, PATH_MAX, "%s/%0*" PRIx64 "%s", folder->path, N_DIGITS, name.number,
					endings[name.kind]) < PATH_MAX;
}

static bool is_ours(const struct stat *status)
{
	return S_ISREG(status->st_mode) && status->st_uid == geteuid();
}

int xnnd_folder_open(const struct xnnd_folder *folder, struct xnnd_cache_name name)
{
	char path[PATH_MAX];
	struct stat status;

	if (!make_path(folder, name, path))
		return -ENOENT;

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY);

	if (fd < 0)
		return -errno;
	if (fstat(fd, &status) == 0 && is_ours(&status) && !(status.st_mode & (S_IRWXG | S_IRWXO)))
		return fd;
	close(fd);
	return -EPERM;
}

void xnnd_folder_unlink(const struct xnnd_folder *folder, struct xnnd_cache_name name)
{
	char path[PATH_MAX];

	if (make_path(folder, name, path))
		unlink(path);
}

int xnnd_folder_link(const struct xnnd_folder *folder, int fd, struct xnnd_cache_name name)
{
	char path[PATH_MAX];

	if (!make_path(folder, name, path))
		return -ENOENT;
	unlink(path);
	return linkat(AT_FDCWD, xnnd_fd_path(fd).text, AT_FDCWD, path, AT_SYMLINK_FOLLOW) < 0 ? -errno : 0;
}

void xnnd_folder_hold(int fd)
{
	flock(fd, LOCK_SH | LOCK_NB);
}

static bool parse_name(const char *text, struct xnnd_cache_name *out)
{
	if (strspn(text, "0123456789abcdef") != N_DIGITS)
		return false;
	for (enum xnnd_cache_kind kind = 0; kind < XNND_CACHE_SECRET; kind++) {
		if (strcmp(text + N_DIGITS, endings[kind]) == 0) {
			*out = (struct xnnd_cache_name){ kind, strtoull(text, NULL, 16) };
			return true;
		}
	}
	return false;
}

static double seconds(struct timespec time)
{
	return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static int add_listed(struct listing *listing, struct xnnd_cache_name name, const struct stat *status)
{
	if (listing->n_files == listing->capacity) {
		size_t capacity = 2 * listing->capacity + 64;
		struct listed *files = reallocarray(listing->files, capacity, sizeof(*files));

		if (!files)
			return -ENOMEM;
		listing->files = files;
		listing->capacity = capacity;
	}

	uint64_t bytes = XNND_ROUND_UP((uint64_t)status->st_size, BLOCK_BYTES);

	/* The kernel keeps the time of access, to a day. Setting it ourselves would undo the file's stamp. */
	listing->files[listing->n_files++] =
		(struct listed){ name, bytes, XNND_MAX(seconds(status->st_atim), seconds(status->st_mtim)) };
	listing->bytes += bytes;
	return 0;
}

static int list(const struct xnnd_folder *folder, struct listing *listing)
{
	DIR *stream = opendir(folder->path);
	int rc = 0;

	if (!stream)
		return -errno;
	for (struct dirent *found = readdir(stream); found && !rc; found = readdir(stream)) {
		struct xnnd_cache_name name;
		struct stat status;

		if (!parse_name(found->d_name, &name))
			continue;
		if (fstatat(dirfd(stream), found->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && is_ours(&status))
			rc = add_listed(listing, name, &status);
	}
	closedir(stream);
	return rc;
}

static int by_last_use(const void *left, const void *right)
{
	const struct listed *a = left, *b = right;

	return (a->last_use > b->last_use) - (a->last_use < b->last_use);
}

static bool is_held(const struct xnnd_folder *folder, struct xnnd_cache_name name)
{
	int fd = xnnd_folder_open(folder, name);

	if (fd < 0)
		return false;

	bool is_locked = flock(fd, LOCK_EX | LOCK_NB) < 0;

	close(fd);
	return is_locked;
}

/* What may still be written to the file system of @path. */
static uint64_t free_bytes(const char *path)
{
	struct statfs system;

	if (statfs(path, &system) < 0)
		return 0;

	uint64_t block = (uint64_t)system.f_bsize, available = system.f_bavail * block;
	uint64_t spare = XNND_MIN(system.f_blocks * block / SPARE_SHARE, MAX_SPARE_BYTES);

	return available - XNND_MIN(available, spare);
}

/* Deletes the idle files that were used longest ago, and none unless that makes the room. */
static int evict(const struct xnnd_folder *folder, struct listing *listing, uint64_t size)
{
	uint64_t room = XNND_MIN(folder->limit_bytes, listing->bytes + free_bytes(folder->path));
	size_t n_left = listing->n_files, n_chosen = 0;

	if (listing->n_files)
		qsort(listing->files, listing->n_files, sizeof(*listing->files), by_last_use);
	for (size_t i = 0; i < listing->n_files && (listing->bytes + size > room || n_left >= MAX_FILES); i++) {
		if (is_held(folder, listing->files[i].name))
			continue;
		listing->bytes -= listing->files[i].bytes;
		listing->files[n_chosen++] = listing->files[i];
		n_left--;
	}
	if (listing->bytes + size > room)
		return room == folder->limit_bytes ? -EDQUOT : -ENOSPC;
	for (size_t i = 0; i < n_chosen; i++)
		xnnd_folder_unlink(folder, listing->files[i].name);
	return 0;
}

static int make_folders(const char *path)
{
	char part[PATH_MAX];

	for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		snprintf(part, sizeof(part), "%.*s", (int)(slash - path), path);
		mkdir(part, S_IRWXU);
	}
	return mkdir(path, S_IRWXU) < 0 && errno != EEXIST ? -errno : 0;
}

int xnnd_folder_create(const struct xnnd_folder *folder, size_t size)
{
	struct listing listing = { 0 };
	int rc = folder->path ? make_folders(folder->path) : -ENOENT;

	if (!rc)
		rc = list(folder, &listing);
	if (!rc) /* with a block for the secret */
		rc = evict(folder, &listing, XNND_ROUND_UP(size, BLOCK_BYTES) + BLOCK_BYTES);
	free(listing.files);
	if (rc)
		return rc;

	int fd = open(folder->path, O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);

	return fd < 0 ? -errno : fd;
}

int xnnd_folder_create_elsewhere(size_t size)
{
	char path[] = LARGE_TEMPORARIES "/xnnd-XXXXXX";
	struct statfs system;

	if (statfs(LARGE_TEMPORARIES, &system) < 0)
		return -errno;
	if (system.f_type == TMPFS_MAGIC || size > free_bytes(LARGE_TEMPORARIES))
		return -ENOSPC;

	/* Not O_TMPFILE, which a container's overlay has only since Linux 6.10. */
	int fd = mkostemp(path, O_CLOEXEC);

	if (fd < 0)
		return -errno;
	unlink(path);
	return fd;
}

bool xnnd_folder_read_note(const struct xnnd_folder *folder, struct xnnd_cache_name name, void *data, size_t size)
{
	int fd = xnnd_folder_open(folder, name);
	uint64_t checksum;

	if (fd < 0)
		return false;

	int rc = xnnd_read_at(fd, data, size, 0);

	if (!rc)
		rc = xnnd_read_at(fd, &checksum, sizeof(checksum), size);
	close(fd);
	return !rc && checksum == xnnd_hash(data, size, name.number);
}

int xnnd_folder_write_note(const struct xnnd_folder *folder, struct xnnd_cache_name name, const void *data, size_t size)
{
	uint64_t checksum = xnnd_hash(data, size, name.number);
	int fd = xnnd_folder_create(folder, size + sizeof(checksum));

	if (fd < 0)
		return fd;

	int rc = xnnd_write_at(fd, data, size, 0);

	if (!rc)
		rc = xnnd_write_at(fd, &checksum, sizeof(checksum), size);
	if (!rc)
		rc = xnnd_folder_link(folder, fd, name);
	close(fd);
	return rc;
}
