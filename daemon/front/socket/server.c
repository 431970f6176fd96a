#include "daemon/front/socket/server.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/front/socket/connection.h"

static void on_before_sleep(uv_prepare_t *handle)
{
	struct xnnd_socket_server *server = XNND_CONTAINER(handle, struct xnnd_socket_server, before_sleep);

	xnnd_inbox_drain(&server->service->loop->inbox);
	while (!xnnd_dlist_is_empty(&server->changed))
		xnnd_connection_serve(
			XNND_CONTAINER(xnnd_dlist_pop(&server->changed), struct xnnd_connection, changed_link));
}

static void on_phase_changed(struct xnnd_waiter *observer)
{
	struct xnnd_socket_server *server = XNND_CONTAINER(observer, struct xnnd_socket_server, phase_changed);

	if (server->service->loop->phase != XNND_DRAINING)
		return;
	xnnd_listener_close(&server->listener);
	XNND_DLIST_FOR_EACH(struct xnnd_connection, connection, &server->connections, link)
		xnnd_connection_update(connection);
}

static const char *usual_path(char buffer[PATH_MAX])
{
	const char *from_environment = getenv("XNND_SOCKET");
	const char *runtime_dir = getenv("XDG_RUNTIME_DIR");

	if (from_environment && from_environment[0])
		return from_environment;
	if (!runtime_dir || !runtime_dir[0])
		return XNND_SYSTEM_SOCKET;
	snprintf(buffer, PATH_MAX, "%s" XNND_USER_SOCKET, runtime_dir);
	return buffer;
}

int xnnd_socket_server_start(struct xnnd_socket_server *server, struct xnnd_service *service, int fd, const char *path,
			     struct xnnd_error *err)
{
	uv_loop_t *loop = &service->loop->uv;
	char buffer[PATH_MAX];

	server->service = service;
	server->listener.accepted = xnnd_connection_accept;
	server->listener.refused = xnnd_connection_refuse;
	xnnd_dlist_init(&server->connections);
	xnnd_dlist_init(&server->changed);
	xnnd_waiters_add(&service->loop->phase_changed, &server->phase_changed, on_phase_changed);
	uv_prepare_init(loop, &server->before_sleep);
	uv_prepare_start(&server->before_sleep, on_before_sleep);
	if (fd >= 0)
		return xnnd_listener_adopt(&server->listener, loop, fd, err);
	if (!path)
		path = usual_path(buffer);

	int r = xnnd_listener_open(&server->listener, loop, service->models->config, path, err);

	if (r == 0)
		xnnd_log(LOG_INFO, "listening on %s, with %u workers", path, service->models->resources.workers->count);
	return r;
}
