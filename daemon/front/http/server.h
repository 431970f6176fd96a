/* server.h: the HTTP front end, which speaks the Open Inference Protocol and serves metrics. docs/http.md. */
#pragma once

#include "daemon/extension.h"

#define XNND_HTTP_READ_BYTES 65536
#define XNND_HTTP_N_STATUSES 600

/* Thread: loop. */
struct xnnd_http {
	struct xnnd_daemon *daemon;
	struct xnnd_listener listener;
	bool is_tcp;
	struct xnnd_chain connections;
	/* They convert large bodies. The very largest have the second to themselves, so that they delay no others. */
	struct xnnd_loader *converters[2];
	uint64_t n_replies[XNND_HTTP_N_STATUSES];
	char input[XNND_HTTP_READ_BYTES]; /* for whichever connection is reading */
};

extern const struct xnnd_extension xnnd_http_extension;

/* True while a balancer should send requests here. */
bool xnnd_http_is_ready(const struct xnnd_daemon *daemon);
