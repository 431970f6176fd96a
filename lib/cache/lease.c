#include "lib/cache/lease.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

int xnnd_lease_take(int fd, pid_t thread)
{
	struct f_owner_ex owner = { F_OWNER_TID, thread };

	if (fcntl(fd, F_SETOWN_EX, &owner) < 0)
		return -errno;
	if (fcntl(fd, F_SETSIG, XNND_LEASE_SIGNAL) < 0)
		return -errno;
	return fcntl(fd, F_SETLEASE, F_RDLCK) < 0 ? -errno : 0;
}

bool xnnd_lease_is_held(int fd)
{
	return fcntl(fd, F_GETLEASE) == F_RDLCK;
}

void xnnd_lease_close(int fd)
{
	if (fd < 0)
		return;
	fcntl(fd, F_SETLEASE, F_UNLCK); /* closing is not enough while a child process shares the descriptor */
	close(fd);
}

struct xnnd_fd_path xnnd_fd_path(int fd)
{
	struct xnnd_fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

int xnnd_fd_reopen(int fd)
{
	int copy = open(xnnd_fd_path(fd).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);

	return copy < 0 ? -errno : copy;
}
