/* connection.h: one HTTP client, whose requests are served one at a time. Thread: loop. */
#pragma once

#include "daemon/http/server.h"

/* For http->listener. */
void xnnd_http_connection_accept(struct xnnd_listener *listener, int fd);
void xnnd_http_connection_refuse(int fd, const struct xnnd_error *err);
/* Closes the idle connections. The others close after their reply. */
void xnnd_http_connections_drain(struct xnnd_http *http);
