#include "proto/socket.h"

#include <unistd.h>

union control {
	struct cmsghdr header;
	char space[CMSG_SPACE(XNND_FRAME_MAX_FDS * sizeof(int))];
};

int xnnd_socket_address(const char *path, struct sockaddr_un *out, struct xnnd_error *err)
{
	size_t length = strlen(path);

	if (!length)
		return xnnd_error_set(err, -EINVAL, "the socket's path is empty");
	if (length >= sizeof(out->sun_path))
		return xnnd_error_set(err, -ENAMETOOLONG, "%s: a socket's path has at most %zu bytes", path,
				      sizeof(out->sun_path) - 1);
	*out = (struct sockaddr_un){ .sun_family = AF_UNIX };
	memcpy(out->sun_path, path, length + 1);
	return 0;
}

ssize_t xnnd_socket_send(int socket, const struct iovec *parts, size_t n_parts, const int *fds, size_t n_fds)
{
	struct msghdr message = { .msg_iov = (struct iovec *)parts, .msg_iovlen = n_parts };
	union control control;
	ssize_t n_sent;

	if (n_fds > XNND_FRAME_MAX_FDS)
		return -EMSGSIZE;
	if (n_fds) {
		memset(&control, 0, sizeof(control));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		control.header.cmsg_len = CMSG_LEN(n_fds * sizeof(int));
		memcpy(CMSG_DATA(&control.header), fds, n_fds * sizeof(int));
		message.msg_control = &control;
		message.msg_controllen = CMSG_SPACE(n_fds * sizeof(int));
	}
	do {
		if (n_parts == 1 && !n_fds) /* the simpler call is cheaper, which shows in a small request */
			n_sent = send(socket, parts->iov_base, parts->iov_len, MSG_DONTWAIT | MSG_NOSIGNAL);
		else
			n_sent = sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	} while (n_sent < 0 && errno == EINTR);
	return n_sent < 0 ? -errno : n_sent;
}

/* False if some did not fit, and were closed. */
static bool keep_fds(const struct cmsghdr *header, struct xnnd_fds *fds)
{
	struct xnnd_reader r = xnnd_reader_of(CMSG_DATA(header), header->cmsg_len - CMSG_LEN(0));
	bool all_fit = true;

	while (xnnd_reader_left(&r) >= sizeof(int)) {
		int fd = xnnd_reader_i32(&r);

		all_fit = fds->count < XNND_COUNT(fds->fds);
		if (all_fit)
			fds->fds[fds->count++] = fd;
		else
			close(fd);
	}
	return all_fit;
}

ssize_t xnnd_socket_receive(int socket, void *data, size_t size, int flags, struct xnnd_fds *fds)
{
	union control control;
	struct iovec part = { data, size };
	struct msghdr message = {
		.msg_iov = &part,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t n_received;

	if (!fds) {
		n_received = TEMP_FAILURE_RETRY(recv(socket, data, size, flags));
		return n_received < 0 ? -errno : n_received;
	}
	do
		n_received = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
	while (n_received < 0 && errno == EINTR);
	if (n_received < 0)
		return -errno;

	bool lost = message.msg_flags & MSG_CTRUNC;

	for (struct cmsghdr *header = CMSG_FIRSTHDR(&message); header; header = CMSG_NXTHDR(&message, header))
		if (header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS)
			lost |= !keep_fds(header, fds);
	return lost ? -EMFILE : n_received;
}

bool xnnd_fds_take(struct xnnd_fds *fds, size_t count, int *out)
{
	if (count > fds->count)
		return false;
	for (size_t i = 0; i < count; i++) {
		if (out)
			out[i] = fds->fds[i];
		else
			close(fds->fds[i]);
	}
	fds->count -= count;
	memmove(fds->fds, fds->fds + count, fds->count * sizeof(int));
	return true;
}

void xnnd_fds_close(struct xnnd_fds *fds)
{
	xnnd_fds_take(fds, fds->count, NULL);
}
