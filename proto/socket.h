/* socket.h: bytes and descriptors over a Unix socket. */
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include "proto/frame.h"

#define XNND_SYSTEM_SOCKET "/run/xnnd/xnnd.sock"
#define XNND_USER_SOCKET "/xnnd/xnnd.sock" /* under $XDG_RUNTIME_DIR */

/* Descriptors that have arrived and that nobody has claimed. It owns them. */
struct xnnd_fds {
	int fds[XNND_FRAME_MAX_FDS];
	size_t count;
};

/* Returns 0, -EINVAL (an empty path) or -ENAMETOOLONG. */
int xnnd_socket_address(const char *path, struct sockaddr_un *out, struct xnnd_error *err);
/*
 * One sendmsg(), which never blocks and never raises SIGPIPE. If any byte went, all of @fds went with it. Returns the
 * number of bytes, or -errno. RT-safe.
 */
ssize_t xnnd_socket_send(int socket, const struct iovec *parts, size_t n_parts, const int *fds, size_t n_fds);
/*
 * One recvmsg() with @flags, which appends any descriptors to @fds. Returns the number of bytes, 0 at the end, or
 * -errno: -EMFILE if descriptors were lost because @fds or the process had no room. The connection is useless then.
 * With a NULL @fds, which is cheaper, the kernel closes any that come.
 */
ssize_t xnnd_socket_receive(int socket, void *data, size_t size, int flags, struct xnnd_fds *fds);

/* Moves the oldest @count descriptors to @out, or closes them if it is NULL. False if there are too few. */
bool xnnd_fds_take(struct xnnd_fds *fds, size_t count, int *out);
void xnnd_fds_close(struct xnnd_fds *fds);
