#include "daemon/front/http/exchange.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/front/http/guard.h"
#include "daemon/front/http/server.h"
#include "proto/status.h"

static struct xnnd_http_exchange *exchange_of(struct xnnd_http_message *message)
{
	return XNND_CONTAINER(message, struct xnnd_http_exchange, message);
}

static int check_encodings(const struct xnnd_http_message *message, struct xnnd_error *err)
{
	const char *content = xnnd_http_message_field(message, XNND_HTTP_CONTENT_ENCODING);
	const char *transfer = xnnd_http_message_field(message, XNND_HTTP_TRANSFER_ENCODING);

	if (content && strcasecmp(content, "identity") != 0)
		return xnnd_error_set(err, 415, "Content-Encoding \"%s\" is not supported; do not compress", content);
	if (transfer && strcasecmp(transfer, "chunked") != 0)
		return xnnd_error_set(err, 501, "Transfer-Encoding \"%s\" is not supported", transfer);
	return 0;
}

static int read_json_size(struct xnnd_http_exchange *exchange, struct xnnd_error *err)
{
	const char *text = xnnd_http_message_field(&exchange->message, XNND_HTTP_JSON_LENGTH);

	exchange->json_size = text ? strtoul(text, NULL, 10) : SIZE_MAX;
	if (text && (text[strspn(text, "0123456789")] || exchange->json_size == 0 || exchange->json_size == SIZE_MAX))
		return xnnd_error_set(err, 400,
				      "Inference-Header-Content-Length must be the size of the JSON, above 0");
	return 0;
}

int xnnd_http_exchange_reserve_body(struct xnnd_http_exchange *exchange, struct xnnd_error *err)
{
	/* Then the binary tensors can mostly be used where they are. */
	return xnnd_http_body_reserve(&exchange->body, exchange->peer, exchange->message.length, exchange->json_size,
				      err);
}

bool xnnd_http_exchange_wait(struct xnnd_http_exchange *exchange, int code, void (*retry)(struct xnnd_waiter *waiter))
{
	struct xnnd_service *service = exchange->http->service;
	uint64_t patience_ms = service->accounts.limits->stall_ms;

	return code == -EAGAIN &&
	       xnnd_memory_wait_start(&exchange->memory_wait, &service->jobs.memory_waits, patience_ms, retry);
}

static int on_head(struct xnnd_http_message *message, struct xnnd_error *err)
{
	struct xnnd_http_exchange *exchange = exchange_of(message);
	const struct xnnd_http *http = exchange->http;
	int status = xnnd_http_guard(message, http->is_tcp ? &http->service->models->config->http : NULL, err);

	if (!status)
		status = check_encodings(message, err);
	if (!status)
		status = read_json_size(exchange, err);
	if (status || !message->length)
		return status;

	int r = xnnd_http_exchange_reserve_body(exchange, err);

	message->paused = r == -EAGAIN;
	return message->paused ? 0 : xnnd_http_status(r);
}

static int on_body(struct xnnd_http_message *message, const char *data, size_t size, struct xnnd_error *err)
{
	struct xnnd_http_exchange *exchange = exchange_of(message);

	return xnnd_http_status(xnnd_http_body_append(&exchange->body, exchange->peer, data, size, err));
}

void xnnd_http_exchange_init(struct xnnd_http_exchange *exchange, struct xnnd_http *http, struct xnnd_peer *peer,
			     void (*answered)(struct xnnd_http_exchange *exchange))
{
	static const struct xnnd_http_message_ops ops = { on_head, on_body };

	*exchange = (struct xnnd_http_exchange){ .http = http, .peer = peer, .answered = answered };
	xnnd_http_message_init(&exchange->message, &ops);
}

void xnnd_http_exchange_fini(struct xnnd_http_exchange *exchange)
{
	xnnd_memory_wait_end(&exchange->memory_wait);
	xnnd_http_body_fini(&exchange->body);
	xnnd_buffer_free(exchange->text);
	xnnd_buffer_free(exchange->tensors);
	xnnd_region_fini(&exchange->region);
	exchange->text = exchange->tensors = NULL;
	exchange->region = (struct xnnd_region){ 0 };
}

int xnnd_http_status(int code)
{
	static const int statuses[] = {
		[XNND_STATUS_INVALID] = 400,  [XNND_STATUS_NOT_FOUND] = 404,   [XNND_STATUS_BUSY] = 503,
		[XNND_STATUS_TIMEOUT] = 504,  [XNND_STATUS_DENIED] = 403,      [XNND_STATUS_FAILED] = 503,
		[XNND_STATUS_LOADING] = 503,  [XNND_STATUS_UNSUPPORTED] = 400, [XNND_STATUS_LIMIT] = 413,
		[XNND_STATUS_STOPPING] = 503, [XNND_STATUS_MALFORMED] = 400,   [XNND_STATUS_INTERNAL] = 500,
	};

	/* A lack of memory is not the request's fault, so another replica may succeed. */
	return code == -ENOMEM ? 503 : statuses[xnnd_status_from_errno(code)];
}

size_t xnnd_http_write_head(char *out, const struct xnnd_http_reply *reply, bool keep_alive, const char *allow)
{
	char extra[64] = "";
	size_t size = 0;

	for (size_t i = 1; i < reply->n_parts; i++)
		size += reply->parts[i].iov_len;
	if (reply->json_size)
		snprintf(extra, sizeof(extra), "Inference-Header-Content-Length: %zu\r\n", reply->json_size);
	else if (allow)
		snprintf(extra, sizeof(extra), "Allow: %s\r\n", allow);
	return (size_t)snprintf(out, XNND_HTTP_REPLY_HEAD,
				"HTTP/1.1 %d %s\r\nContent-Type: %s\r\nContent-Length: %zu\r\nConnection: %s\r\n%s\r\n",
				reply->status, llhttp_status_name(reply->status), reply->type, size,
				keep_alive ? "keep-alive" : "close", extra);
}

char *xnnd_http_error_text(const struct xnnd_error *err)
{
	struct xnnd_json json = xnnd_json_begin();

	xnnd_json_string(&json, json.root, "error", err->message);
	return xnnd_json_print(xnnd_json_finish(&json));
}

void xnnd_http_reply(struct xnnd_http_exchange *exchange, const struct xnnd_http_reply *reply)
{
	exchange->reply = *reply;
	exchange->cancel = NULL;
	exchange->answered(exchange);
}

void xnnd_http_reply_text(struct xnnd_http_exchange *exchange, int status, const char *type, char *text)
{
	static char no_memory[] = "{\"error\":\"out of memory, or past queued_bytes_per_user\"}";
	struct xnnd_http_reply reply = { 503, XNND_HTTP_JSON, 0, exchange->parts, XNND_COUNT(exchange->parts) };
	size_t size = text ? strlen(text) : 0;

	xnnd_http_exchange_fini(exchange);
	reply.parts[1] = (struct iovec){ no_memory, strlen(no_memory) };
	if (text && xnnd_buffer_new(exchange->peer, size, &exchange->text, NULL) == 0) {
		reply.status = status;
		reply.type = type;
		reply.parts[1] = (struct iovec){ memcpy(exchange->text->data, text, size), size };
	}
	free(text);
	xnnd_http_reply(exchange, &reply);
}

void xnnd_http_reply_json(struct xnnd_http_exchange *exchange, int status, cJSON *json)
{
	xnnd_http_reply_text(exchange, status, XNND_HTTP_JSON, xnnd_json_print(json));
}

void xnnd_http_fail(struct xnnd_http_exchange *exchange, int status, const struct xnnd_error *err)
{
	xnnd_http_reply_text(exchange, status, XNND_HTTP_JSON, xnnd_http_error_text(err));
}
