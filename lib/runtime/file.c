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

static int fail_with_errno(struct xnnd_error *err)
{
	char text[128];
	int code = errno;

	return xnnd_error_set(err, -code, "%s", strerror_r(code, text, sizeof(text)));
}

int xnnd_file_read(int fd, struct xnnd_bytes *out, struct xnnd_error *err)
{
	struct stat status;

	if (fstat(fd, &status))
		return fail_with_errno(err);
	if (!S_ISREG(status.st_mode))
		return xnnd_error_set(err, -EINVAL,
				      S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
	if ((uint64_t)status.st_size > MAX_FILE_BYTES)
		return xnnd_error_set(err, -EFBIG, "it is past the limit of %llu GiB", MAX_FILE_BYTES >> 30);

	size_t size = (size_t)status.st_size, done = 0;
	uint8_t *data = xnnd_tensor_alloc(size);
	int rc = data ? 0 : xnnd_error_no_memory(err);

	while (!rc && done < size) {
		ssize_t n = pread(fd, data + done, size - done, (off_t)done);

		if (n > 0)
			done += (size_t)n;
		else if (n == 0)
			rc = xnnd_error_set(err, -EBADMSG, "it shrank while it was read");
		else if (errno != EINTR)
			rc = fail_with_errno(err);
	}
	if (rc)
		free(data);
	else
		*out = (struct xnnd_bytes){ data, size };
	return rc;
}

int xnnd_file_read_path(const char *path, struct xnnd_bytes *out, struct xnnd_error *err)
{
	if (strcmp(path, XNND_NO_FILE) == 0) {
		*out = (struct xnnd_bytes){ xnnd_tensor_alloc(0), 0 };
		return out->data ? 0 : xnnd_error_no_memory(err);
	}

	/* Opening a FIFO must not wait for a writer. */
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	int rc = fd < 0 ? fail_with_errno(err) : xnnd_file_read(fd, out, err);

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
