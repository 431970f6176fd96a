#include "lib/runtime/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "lib/runtime/source.h"

#define MAX_FILE_BYTES (16ull << 30)

static int fail_with(int code, struct xnnd_error *err)
{
	char text[128];

	return xnnd_error_set(err, -code, "%s", strerror_r(code, text, sizeof(text)));
}

static int read_whole(struct xnnd_store *store, int fd, size_t size, enum xnnd_file_mode mode,
		      struct xnnd_file_data *file)
{
	if (store && mode == XNND_FILE_IDENTIFY)
		return xnnd_store_identify(store, fd, size, &file->contents);
	if (store && size >= XNND_MIN_STORED_BYTES)
		return xnnd_store_read(store, fd, size, &file->data, &file->contents);
	file->allocated = xnnd_tensor_alloc(size);
	file->data = file->allocated;
	return file->allocated ? xnnd_contents_read(fd, size, file->allocated, &file->contents) : -ENOMEM;
}

int xnnd_file_read(struct xnnd_store *store, int fd, enum xnnd_file_mode mode, struct xnnd_file_data *out,
		   struct xnnd_error *err)
{
	struct stat status;

	if (fstat(fd, &status))
		return fail_with(errno, err);
	if (!S_ISREG(status.st_mode))
		return xnnd_error_set(err, -EINVAL,
				      S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
	if ((uint64_t)status.st_size > MAX_FILE_BYTES)
		return xnnd_error_set(err, -EFBIG, "it is past the limit of %llu GiB", MAX_FILE_BYTES >> 30);
	/* What its owner keeps only in memory, perhaps having decrypted it, must not reach a disk through the cache. */
	if (store && mode == XNND_FILE_KEEP && !status.st_nlink)
		xnnd_store_withhold(store);

	struct xnnd_file_data file = { 0 };
	int rc = read_whole(store, fd, (size_t)status.st_size, mode, &file);

	if (!rc) {
		*out = file;
		return 0;
	}
	free(file.allocated);
	if (rc == -ENODATA)
		return xnnd_error_set(err, -EBADMSG, "it shrank while it was read");
	return rc == -ENOMEM ? xnnd_error_no_memory(err) : fail_with(-rc, err);
}

int xnnd_file_copy(const void *data, size_t size, struct xnnd_file_data *out)
{
	uint8_t *copy = xnnd_tensor_alloc(size);

	if (!copy)
		return -ENOMEM;
	if (size)
		memcpy(copy, data, size);
	*out = (struct xnnd_file_data){ copy, xnnd_contents_of(copy, size), copy };
	return 0;
}

int xnnd_file_read_path(struct xnnd_store *store, const char *path, enum xnnd_file_mode mode,
			struct xnnd_file_data *out, struct xnnd_error *err)
{
	if (strcmp(path, XNND_NO_FILE) == 0)
		return xnnd_file_copy("", 0, out) ? xnnd_error_no_memory(err) : 0;

	/* Opening a FIFO must not wait for a writer. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int rc = fd < 0 ? fail_with(errno, err) : xnnd_file_read(store, fd, mode, out, err);

	if (fd >= 0)
		close(fd);
	return rc ? xnnd_error_prefix(err, rc, "cannot read %s", path) : 0;
}

bool xnnd_file_name_is_confined(const char *name)
{
	if (!name[0] || name[0] == '/')
		return false;
	for (const char *part = name; *part; part += strspn(part, "/")) {
		size_t length = strcspn(part, "/");

		if (length == 2 && part[0] == '.' && part[1] == '.')
			return false;
		part += length;
	}
	return true;
}

static bool lies_under(const char *path, const char *folder)
{
	size_t length = strlen(folder);

	return strncmp(path, folder, length) == 0 && (path[length] == '/' || length == 1);
}

bool xnnd_file_escapes(const char *path, const char *model)
{
	char target[PATH_MAX], named[PATH_MAX], real[PATH_MAX];

	if (!realpath(path, target))
		return false; /* reading it says why */
	snprintf(named, sizeof(named), "%s", model);
	if (realpath(dirname(named), real) && lies_under(target, real))
		return false;
	return !realpath(model, real) || !lies_under(target, dirname(real));
}

bool xnnd_file_equals(int fd, struct xnnd_bytes bytes)
{
	uint8_t piece[32768];
	struct stat status;

	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || (uint64_t)status.st_size != bytes.size)
		return false;
	for (size_t done = 0; done < bytes.size;) {
		ssize_t n =
			TEMP_FAILURE_RETRY(pread(fd, piece, XNND_MIN(sizeof(piece), bytes.size - done), (off_t)done));

		if (n <= 0 || memcmp(piece, bytes.data + done, (size_t)n) != 0)
			return false;
		done += (size_t)n;
	}
	return true;
}
