/* connection.h: one HTTP client, whose requests are served one at a time. Thread: loop. */
#pragma once

#include "daemon/front/http/server.h"

/* For http->listener. */
int xnnd_http_connection_accept(struct xnnd_listener *listener, int fd, struct xnnd_error *err);
void xnnd_http_connection_refuse(struct xnnd_listener *listener, int fd, const struct xnnd_error *err);
/* Closes the idle connections. The others close after their reply. */
void xnnd_http_connections_drain(struct xnnd_http *http);
