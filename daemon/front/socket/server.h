/* server.h: the native socket's front end. docs/protocol.md. Thread: loop. */
#pragma once

#include "daemon/front/listener.h"
#include "daemon/serve/service.h"

/* Zero it. It must outlive the loop, and closes by itself when that drains. */
struct xnnd_socket_server {
	struct xnnd_service *service;
	struct xnnd_listener listener;
	struct xnnd_dlist connections;
	struct xnnd_dlist changed; /* connections to serve before the loop sleeps */
	struct xnnd_waiter phase_changed;
	uv_prepare_t before_sleep;
};

/* Listens on @fd, which it takes, unless that is -1; else at @path; else, if that is NULL, at the usual place. */
int xnnd_socket_server_start(struct xnnd_socket_server *server, struct xnnd_service *service, int fd, const char *path,
			     struct xnnd_error *err);
