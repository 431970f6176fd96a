/* handlers.h: what the native socket's requests do. */
#pragma once

#include "daemon/front/socket/request.h"

void xnnd_handle_infer(struct xnnd_request *request);
void xnnd_handle_describe(struct xnnd_request *request);
void xnnd_handle_wait(struct xnnd_request *request);
void xnnd_handle_models(struct xnnd_request *request);
void xnnd_handle_info(struct xnnd_request *request);
void xnnd_handle_stats(struct xnnd_request *request);
void xnnd_handle_reload(struct xnnd_request *request);
void xnnd_handle_load(struct xnnd_request *request);
void xnnd_handle_unload(struct xnnd_request *request);
void xnnd_handle_hold(struct xnnd_request *request);
void xnnd_handle_map(struct xnnd_request *request);
void xnnd_handle_stream_open(struct xnnd_request *request);
/* Step, reset and close. */
void xnnd_handle_stream_request(struct xnnd_request *request);

/* Answers with @message, the flags of @version, and descriptions of its inputs and outputs. */
void xnnd_reply_with_ports(struct xnnd_request *request, const struct xnnd_version *version,
			   struct xnnd_message message);
