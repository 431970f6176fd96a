/* message.h: one HTTP request as it arrives, through llhttp. It knows no socket, and allocates nothing. */
#pragma once

#include <llhttp.h>
#include <stdbool.h>

#include "lib/base/error.h"

/* The most bytes in a row that are not body: the request line with the headers, a chunk's header, or the trailers. */
#define XNND_HTTP_MAX_HEAD 16384
#define XNND_HTTP_MAX_TARGET 1024
#define XNND_HTTP_MAX_VALUE 272

/* The headers that we look at. */
enum xnnd_http_field {
	XNND_HTTP_HOST,
	XNND_HTTP_ORIGIN,
	XNND_HTTP_FETCH_SITE,
	XNND_HTTP_CONTENT_TYPE,
	XNND_HTTP_CONTENT_ENCODING,
	XNND_HTTP_TRANSFER_ENCODING,
	XNND_HTTP_EXPECT,
	XNND_HTTP_JSON_LENGTH,
	XNND_HTTP_N_FIELDS
};

struct xnnd_http_message;

/* Each returns 0 to go on, or the HTTP status with which the request is refused. */
struct xnnd_http_message_ops {
	int (*head)(struct xnnd_http_message *message, struct xnnd_error *err);
	int (*body)(struct xnnd_http_message *message, const char *data, size_t size, struct xnnd_error *err);
};

struct xnnd_http_message {
	/* From head() on. */
	llhttp_method_t method;
	char target[XNND_HTTP_MAX_TARGET];
	bool keep_alive, chunked;
	uint64_t length; /* of the body, unless it is chunked */
	bool complete;
	bool paused; /* head() may set it. Feeding then stops before the body, until xnnd_http_message_resume() */

	/* private */
	const struct xnnd_http_message_ops *ops;
	llhttp_t parser;
	struct xnnd_error *err;
	int refusal;
	char name[40], values[XNND_HTTP_N_FIELDS][XNND_HTTP_MAX_VALUE];
	bool present[XNND_HTTP_N_FIELDS], has_head;
	enum xnnd_http_field field; /* whose value is arriving; XNND_HTTP_N_FIELDS for any other */
	size_t n_framing;
	const char *body_end;
};

void xnnd_http_message_init(struct xnnd_http_message *message, const struct xnnd_http_message_ops *ops);
/*
 * Parses on, up to the end of the request, and sets *n_used. Returns 0 or an HTTP status. Once it has refused, or the
 * message is complete, it must not be called again.
 */
int xnnd_http_message_feed(struct xnnd_http_message *message, const char *data, size_t size, size_t *n_used,
			   struct xnnd_error *err);
void xnnd_http_message_resume(struct xnnd_http_message *message);
/* A header's value, or NULL. */
const char *xnnd_http_message_field(const struct xnnd_http_message *message, enum xnnd_http_field field);
