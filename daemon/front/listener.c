#include "daemon/front/listener.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "proto/socket.h"

#define ACCEPTS_PER_TURN 16 /* so that a storm of connections does not hold up the connected */
#define PAUSE_MS 100	    /* after a failure that would otherwise repeat at once */

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_pause_over(uv_timer_t *timer)
{
	uv_poll_start(&XNND_CONTAINER(timer, struct xnnd_listener, pause)->poll, UV_READABLE, on_readable);
}

static void refuse(struct xnnd_listener *listener, int fd, const struct xnnd_error *err)
{
	xnnd_log_limited(LOG_WARNING, "refused a client: %s", err->message);
	listener->refused(listener, fd, err);
	close(fd);
}

/* Spends the descriptor that we keep for this on telling one client why. False if that did not work either. */
static bool turn_away(struct xnnd_listener *listener)
{
	struct xnnd_error err;

	xnnd_error_set(&err, -EMFILE, "the daemon is out of file descriptors (RLIMIT_NOFILE)");
	if (listener->spare_fd >= 0)
		close(listener->spare_fd);

	int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	bool worked = fd >= 0 || errno == EAGAIN;

	if (fd >= 0)
		refuse(listener, fd, &err);
	listener->spare_fd = fcntl(listener->fd, F_DUPFD_CLOEXEC, 0);
	return worked;
}

static void on_readable(uv_poll_t *poll, int status XNND_UNUSED, int events XNND_UNUSED)
{
	struct xnnd_listener *listener = XNND_CONTAINER(poll, struct xnnd_listener, poll);
	struct xnnd_error err;

	for (int i = 0; i < ACCEPTS_PER_TURN && listener->open; i++) {
		int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
		int code = errno;

		if (fd >= 0) {
			if (listener->accepted(listener, fd, &err) < 0)
				refuse(listener, fd, &err);
			continue;
		}
		if (code == EAGAIN || code == EINTR || code == ECONNABORTED)
			return;
		if ((code != EMFILE && code != ENFILE) || !turn_away(listener)) {
			xnnd_log_limited(LOG_WARNING, "cannot accept a client: %s", strerror(code));
			uv_poll_stop(poll);
			uv_timer_start(&listener->pause, on_pause_over, PAUSE_MS, 0);
		}
		return;
	}
}

int xnnd_listener_adopt(struct xnnd_listener *listener, uv_loop_t *loop, int fd, struct xnnd_error *err)
{
	int r = uv_poll_init_socket(loop, &listener->poll, fd);

	if (r < 0) {
		close(fd);
		return xnnd_error_set(err, r, "cannot watch the socket: %s", uv_strerror(r));
	}
	listener->open = true;
	listener->fd = fd;
	listener->spare_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	uv_timer_init(loop, &listener->pause);
	uv_poll_start(&listener->poll, UV_READABLE, on_readable);
	return 0;
}

static int system_error(struct xnnd_error *err, const char *what, const char *path)
{
	int code = errno;

	return xnnd_error_set(err, -code, "cannot %s %s: %s", what, path, strerror(code));
}

static bool is_at(const struct stat *identity, const char *path)
{
	struct stat now;

	return lstat(path, &now) == 0 && now.st_dev == identity->st_dev && now.st_ino == identity->st_ino;
}

/* Held from before we look at the socket until it listens, so that two daemons cannot both find it stale. */
static int lock(const char *lock_path, struct xnnd_error *err)
{
	for (;;) {
		int fd = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600);
		struct stat identity;

		if (fd < 0)
			return system_error(err, "create", lock_path);
		if (flock(fd, LOCK_EX | LOCK_NB) < 0 || fstat(fd, &identity) < 0) {
			close(fd);
			return xnnd_error_set(err, -EADDRINUSE, "another daemon is already starting: it holds %s",
					      lock_path);
		}
		if (is_at(&identity, lock_path))
			return fd;
		close(fd); /* its last holder removed it meanwhile */
	}
}

static int remove_if_stale(const struct sockaddr_un *address, struct xnnd_error *err)
{
	const char *path = address->sun_path;
	struct stat file;

	if (lstat(path, &file) < 0)
		return 0;
	if (!S_ISSOCK(file.st_mode))
		return xnnd_error_set(err, -EEXIST, "%s exists and is not a socket", path);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int code = fd < 0 || connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ? errno : 0;

	if (fd >= 0)
		close(fd);
	if (code == 0 || code == EAGAIN)
		return xnnd_error_set(err, -EADDRINUSE, "%s is in use: another daemon is already running", path);
	if (code != ECONNREFUSED && code != ENOENT)
		return xnnd_error_set(err, -code, "cannot tell whether %s is in use: %s", path, strerror(code));
	return unlink(path) < 0 && errno != ENOENT ? system_error(err, "remove the stale socket", path) : 0;
}

/* Nobody can connect before listen(), so the mode and the group are in time. Returns the socket. */
static int listen_at(const struct sockaddr_un *address, const struct xnnd_config *config, struct stat *identity,
		     struct xnnd_error *err)
{
	const char *path = address->sun_path;
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	int r = 0;

	if (fd < 0)
		return system_error(err, "make a socket for", path);
	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)) < 0) {
		r = system_error(err, "bind", path);
		close(fd);
		return r;
	}
	if (config->socket_group != (gid_t)-1 && lchown(path, (uid_t)-1, config->socket_group) < 0)
		r = system_error(err, "give \"socket_group\"", path);
	else if (chmod(path, config->socket_mode) < 0 || lstat(path, identity) < 0 || listen(fd, SOMAXCONN) < 0)
		r = system_error(err, "listen on", path);
	if (r < 0) {
		unlink(path);
		close(fd);
	}
	return r < 0 ? r : fd;
}

int xnnd_listener_open(struct xnnd_listener *listener, uv_loop_t *loop, const struct xnnd_config *config,
		       const char *path, struct xnnd_error *err)
{
	struct sockaddr_un address, folder;
	char lock_path[sizeof(address.sun_path) + 8];
	int r = xnnd_socket_address(path, &address, err);

	if (r < 0)
		return r;
	folder = address;
	if (mkdir(dirname(folder.sun_path), 0755) < 0 && access(folder.sun_path, F_OK) < 0 && strchr(path, '/'))
		return xnnd_error_set(err, -ENOENT, "cannot make the folder of %s; choose another with --socket", path);
	snprintf(lock_path, sizeof(lock_path), "%s.lock", address.sun_path);

	int lock_fd = lock(lock_path, err);

	if (lock_fd < 0)
		return lock_fd;
	r = remove_if_stale(&address, err);
	if (r == 0)
		r = listen_at(&address, config, &listener->identity, err);
	unlink(lock_path);
	close(lock_fd);
	if (r < 0)
		return r;
	listener->address = address;
	return xnnd_listener_adopt(listener, loop, r, err);
}

void xnnd_listener_close(struct xnnd_listener *listener)
{
	if (!listener->open)
		return;
	listener->open = false;
	/* While we listen, nobody takes the socket for stale, so it cannot change between the look and the unlink. */
	if (listener->address.sun_path[0] && is_at(&listener->identity, listener->address.sun_path))
		unlink(listener->address.sun_path);
	uv_close((uv_handle_t *)&listener->poll, NULL);
	uv_close((uv_handle_t *)&listener->pause, NULL);
	close(listener->fd);
	if (listener->spare_fd >= 0)
		close(listener->spare_fd);
}
