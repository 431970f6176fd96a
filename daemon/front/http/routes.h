/* routes.h: which handler a request is for. Thread: loop. */
#pragma once

#include "daemon/front/http/exchange.h"

/* Each of these answers a complete request exactly once, now or later. */
void xnnd_http_dispatch(struct xnnd_http_exchange *exchange);

void xnnd_http_handle_live(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_ready(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_server(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_metrics(struct xnnd_http_exchange *exchange);
/* These are about exchange->model. */
void xnnd_http_handle_model(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_model_ready(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_model_config(struct xnnd_http_exchange *exchange);
void xnnd_http_handle_infer(struct xnnd_http_exchange *exchange);
