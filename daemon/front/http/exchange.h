/* exchange.h: one HTTP request and its reply. Thread: loop. */
#pragma once

#include <cJSON.h>
#include <sys/uio.h>

#include "daemon/front/http/body.h"
#include "daemon/front/http/message.h"
#include "daemon/serve/memory-wait.h"

#define XNND_HTTP_JSON "application/json"
/* Enough for the head of any reply. */
#define XNND_HTTP_REPLY_HEAD 320

struct xnnd_http_reply {
	int status;
	const char *type;
	size_t json_size; /* if binary tensors follow the JSON; else 0 */
	/* The first part is left for the head. They must last until the exchange ends. */
	struct iovec *parts;
	size_t n_parts;
};

struct xnnd_http_exchange {
	struct xnnd_http *http;
	struct xnnd_peer *peer;
	struct xnnd_http_message message;
	struct xnnd_http_body body;
	struct xnnd_memory_wait memory_wait;

	/* From the routing on. */
	char model[XNND_HTTP_MAX_TARGET];
	const char *allow; /* the route's methods, if the request had another */
	size_t json_size;  /* SIZE_MAX if all of the body is JSON */

	/* The handler's. The memory is freed when the reply has been sent. */
	struct xnnd_region region;
	struct xnnd_buffer *text, *tensors;
	/* Optional: called if the connection breaks first. The request must still be answered. */
	void (*cancel)(struct xnnd_http_exchange *exchange);
	void *data;

	/* private */
	void (*answered)(struct xnnd_http_exchange *exchange);
	struct xnnd_http_reply reply; /* its parts shrink as they are sent */
	struct iovec parts[2];
	char head[XNND_HTTP_REPLY_HEAD];
};

/* @answered is called when exchange->reply is ready to be sent. */
void xnnd_http_exchange_init(struct xnnd_http_exchange *exchange, struct xnnd_http *http, struct xnnd_peer *peer,
			     void (*answered)(struct xnnd_http_exchange *exchange));
/* Frees what it holds. It may be called again. */
void xnnd_http_exchange_fini(struct xnnd_http_exchange *exchange);
/* For a message that has paused because runs held the memory for its body. Returns as xnnd_http_body_reserve(). */
int xnnd_http_exchange_reserve_body(struct xnnd_http_exchange *exchange, struct xnnd_error *err);
/* True if @code says that runs hold the memory, and @retry will be called. Otherwise @code stands. */
bool xnnd_http_exchange_wait(struct xnnd_http_exchange *exchange, int code, void (*retry)(struct xnnd_waiter *waiter));

/* The HTTP status for a negative errno, or 0 for 0. */
int xnnd_http_status(int code);
/* Writes at most XNND_HTTP_REPLY_HEAD bytes, and returns how many. @allow may be NULL. */
size_t xnnd_http_write_head(char *out, const struct xnnd_http_reply *reply, bool keep_alive, const char *allow);
/* The body of a refusal, for free(). NULL if memory is out. */
char *xnnd_http_error_text(const struct xnnd_error *err);

/* Each of these answers the request, and may end the exchange before it returns. */

void xnnd_http_reply(struct xnnd_http_exchange *exchange, const struct xnnd_http_reply *reply);
/* Takes @text, from malloc(); NULL means that memory is out. */
void xnnd_http_reply_text(struct xnnd_http_exchange *exchange, int status, const char *type, char *text);
/* Takes @json; NULL means that memory is out. */
void xnnd_http_reply_json(struct xnnd_http_exchange *exchange, int status, cJSON *json);
void xnnd_http_fail(struct xnnd_http_exchange *exchange, int status, const struct xnnd_error *err);
