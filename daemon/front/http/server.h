/* server.h: the HTTP front end, which speaks the Open Inference Protocol and serves metrics. docs/http.md. */
#pragma once

#include "daemon/base/json.h"
#include "daemon/front/http/sequence.h"
#include "daemon/front/listener.h"

#define XNND_HTTP_READ_BYTES 65536
#define XNND_HTTP_N_STATUSES 600

/* Zero it. It must outlive the loop, and closes by itself when that drains. Thread: loop. */
struct xnnd_http {
	struct xnnd_service *service;
	struct xnnd_waiter phase_changed;
	struct xnnd_listener listener;
	bool is_tcp;
	struct xnnd_dlist connections;
	struct xnnd_http_sequences sequences;
	/* They convert large bodies. The very largest have the second to themselves, so that they delay no others. */
	struct xnnd_task_pool *converters[2];
	uint64_t n_replies[XNND_HTTP_N_STATUSES];
	char input[XNND_HTTP_READ_BYTES]; /* for whichever connection is reading */
};

/* Does nothing unless the config has `http`. */
int xnnd_http_start(struct xnnd_http *http, struct xnnd_service *service, struct xnnd_error *err);
/* Once the loop has drained. */
void xnnd_http_stop(struct xnnd_http *http);
/* True while a balancer should send requests here. */
bool xnnd_http_is_ready(const struct xnnd_http *http);
