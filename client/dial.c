#include "client/dial.h"

#include <grp.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "proto/socket.h"

/* What keeps us out is the socket or, if we cannot even see that, the deepest folder that we can see. */
static int explain_denial(struct sockaddr_un address, const char *path, struct xnnd_error *err)
{
	char *barrier = address.sun_path, *slash, names[16384];
	struct group entry, *group = NULL;
	struct stat status;
	int hidden;

	while ((hidden = stat(barrier, &status)) && (slash = strrchr(barrier, '/')))
		*slash = '\0';
	if (!hidden && status.st_mode & (S_ISDIR(status.st_mode) ? S_IXGRP : S_IWGRP))
		getgrgid_r(status.st_gid, &entry, names, sizeof(names), &group);
	if (!group)
		return xnnd_error_set(err, -EACCES, "%s: permission denied; check the socket's mode and group", path);
	return xnnd_error_set(
		err, -EACCES,
		"%s: permission denied; join the group \"%s\" (sudo usermod -aG %s $USER) and log in again", path,
		group->gr_name, group->gr_name);
}

static int dial_path(const char *path, uint64_t timeout_ns, struct xnnd_error *err)
{
	uint64_t timeout_us = XNND_DIV_UP(timeout_ns, 1000);
	struct timeval limit = { (time_t)(timeout_us / 1000000), (suseconds_t)(timeout_us % 1000000) };
	struct sockaddr_un address;
	int rc = xnnd_socket_address(path, &address, err);

	if (rc < 0)
		return rc;

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return xnnd_error_set(err, -errno, "cannot make a socket: %s", strerror(errno));
	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof(limit));
	do
		rc = connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
	while (rc == -EINTR);
	if (rc == 0)
		return fd;
	close(fd);
	if (rc == -EACCES)
		return explain_denial(address, path, err);
	if (rc == -ENOENT || rc == -ECONNREFUSED)
		return xnnd_error_set(err, -ECONNREFUSED, "no daemon listens on %s", path);
	if (rc == -EAGAIN)
		return xnnd_error_set(err, -ETIMEDOUT, "%s: timed out; the daemon accepts no connection", path);
	return xnnd_error_set(err, rc, "%s: %s", path, strerror(-rc));
}

int xnnd_dial(const char *path, uint64_t timeout_ns, struct xnnd_error *err)
{
	if (path)
		return dial_path(path, timeout_ns, err);

	const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
	char user_path[PATH_MAX] = "", tried[1024] = "";
	const char *places[] = { secure_getenv("XNND_SOCKET"), user_path, XNND_SYSTEM_SOCKET };

	if (runtime && *runtime)
		snprintf(user_path, sizeof(user_path), "%s" XNND_USER_SOCKET, runtime);
	for (size_t i = 0; i < XNND_COUNT(places); i++) {
		if (!places[i] || !*places[i])
			continue;

		int fd = dial_path(places[i], timeout_ns, err);
		size_t used = strlen(tried);

		if (fd != -ECONNREFUSED)
			return fd;
		snprintf(tried + used, sizeof(tried) - used, "%s%.200s", used ? " or " : "", places[i]);
	}
	return xnnd_error_set(err, -ECONNREFUSED, "no daemon listens on %s", tried);
}
