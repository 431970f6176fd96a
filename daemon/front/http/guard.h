/* guard.h: keeps out the requests that a web page can make a browser send. */
#pragma once

#include "daemon/config/config.h"
#include "daemon/front/http/message.h"

/* 0, or the HTTP status with which to refuse. @config is NULL on a Unix socket, where the host's name means nothing. */
int xnnd_http_guard(const struct xnnd_http_message *message, const struct xnnd_http_config *config,
		    struct xnnd_error *err);

/* The host of "HOST", "HOST:PORT" or "[HOST]:PORT". Empty if @authority is none of those. */
struct xnnd_http_host {
	char text[XNND_HTTP_MAX_VALUE];
};
struct xnnd_http_host xnnd_http_host(const char *authority);
