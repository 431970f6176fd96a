#include "daemon/front/http/message.h"

#include <string.h>
#include <strings.h>

static const char *const field_names[XNND_HTTP_N_FIELDS] = {
	[XNND_HTTP_HOST] = "Host",
	[XNND_HTTP_ORIGIN] = "Origin",
	[XNND_HTTP_FETCH_SITE] = "Sec-Fetch-Site",
	[XNND_HTTP_CONTENT_TYPE] = "Content-Type",
	[XNND_HTTP_CONTENT_ENCODING] = "Content-Encoding",
	[XNND_HTTP_TRANSFER_ENCODING] = "Transfer-Encoding",
	[XNND_HTTP_EXPECT] = "Expect",
	[XNND_HTTP_JSON_LENGTH] = "Inference-Header-Content-Length",
};

static struct xnnd_http_message *message_of(llhttp_t *parser)
{
	return XNND_CONTAINER(parser, struct xnnd_http_message, parser);
}

/* What a callback returns to llhttp for @status, which may be 0. */
static int verdict(struct xnnd_http_message *message, int status)
{
	message->refusal = status;
	return status ? -1 : 0;
}

/* Adds what fits. False if that was not all. */
static bool append(char *text, size_t capacity, const char *data, size_t size)
{
	size_t length = strlen(text), n_copied = XNND_MIN(size, capacity - 1 - length);

	memcpy(text + length, data, n_copied);
	text[length + n_copied] = '\0';
	return n_copied == size;
}

static int on_target(llhttp_t *parser, const char *data, size_t size)
{
	struct xnnd_http_message *message = message_of(parser);

	if (append(message->target, sizeof(message->target), data, size))
		return 0;
	return verdict(message,
		       xnnd_error_set(message->err, 414, "the URL has %d bytes or more", XNND_HTTP_MAX_TARGET));
}

/* A name that is cut is longer than any that we know. */
static int on_name(llhttp_t *parser, const char *data, size_t size)
{
	struct xnnd_http_message *message = message_of(parser);

	append(message->name, sizeof(message->name), data, size);
	return 0;
}

static int on_name_complete(llhttp_t *parser)
{
	struct xnnd_http_message *message = message_of(parser);
	enum xnnd_http_field field = message->has_head ? XNND_HTTP_N_FIELDS : 0; /* trailers change nothing */

	while (field < XNND_HTTP_N_FIELDS && strcasecmp(message->name, field_names[field]) != 0)
		field++;
	message->name[0] = '\0';
	message->field = field;
	if (field == XNND_HTTP_N_FIELDS)
		return 0;
	if (message->present[field])
		return verdict(message, xnnd_error_set(message->err, 400, "%s is given twice", field_names[field]));
	message->present[field] = true;
	return 0;
}

static int on_value(llhttp_t *parser, const char *data, size_t size)
{
	struct xnnd_http_message *message = message_of(parser);

	if (message->field == XNND_HTTP_N_FIELDS ||
	    append(message->values[message->field], XNND_HTTP_MAX_VALUE, data, size))
		return 0;
	return verdict(message, xnnd_error_set(message->err, 431, "%s is too long", field_names[message->field]));
}

static int on_head(llhttp_t *parser)
{
	struct xnnd_http_message *message = message_of(parser);

	for (size_t i = 0; i < XNND_HTTP_N_FIELDS; i++)
		for (char *value = message->values[i], *end = strchr(value, '\0');
		     end > value && strchr(" \t", end[-1]);)
			*--end = '\0';
	parser->upgrade = 0; /* an offer of another protocol is declined by answering in this one */
	message->has_head = true;
	message->method = parser->method;
	message->keep_alive = llhttp_should_keep_alive(parser);
	message->chunked = parser->flags & F_CHUNKED;
	message->length = message->chunked ? 0 : parser->content_length;
	if (parser->http_major != 1)
		return verdict(message,
			       xnnd_error_set(message->err, 505, "only HTTP/1.0 and HTTP/1.1 are spoken here"));

	int status = message->ops->head(message, message->err);

	return message->paused ? HPE_PAUSED : verdict(message, status);
}

static int on_body(llhttp_t *parser, const char *data, size_t size)
{
	struct xnnd_http_message *message = message_of(parser);

	if (!size)
		return 0;
	message->body_end = data + size;
	return verdict(message, message->ops->body(message, data, size, message->err));
}

static int on_complete(llhttp_t *parser)
{
	message_of(parser)->complete = true;
	return HPE_PAUSED;
}

void xnnd_http_message_init(struct xnnd_http_message *message, const struct xnnd_http_message_ops *ops)
{
	static const llhttp_settings_t settings = {
		.on_url = on_target,
		.on_header_field = on_name,
		.on_header_field_complete = on_name_complete,
		.on_header_value = on_value,
		.on_headers_complete = on_head,
		.on_body = on_body,
		.on_message_complete = on_complete,
	};

	*message = (struct xnnd_http_message){ .ops = ops, .method = HTTP_GET };
	llhttp_init(&message->parser, HTTP_REQUEST, &settings);
}

/* llhttp skips some bytes without a callback, so we bound them by how much we let it see. */
int xnnd_http_message_feed(struct xnnd_http_message *message, const char *data, size_t size, size_t *n_used,
			   struct xnnd_error *err)
{
	message->err = err;
	for (*n_used = 0; *n_used < size && !message->complete && !message->paused;) {
		const char *slice = data + *n_used;
		size_t length = XNND_MIN(size - *n_used, XNND_HTTP_MAX_HEAD - message->n_framing);

		if (!length)
			return xnnd_error_set(err, 431, "the headers have %d bytes or more", XNND_HTTP_MAX_HEAD);
		message->body_end = NULL;

		llhttp_errno_t code = llhttp_execute(&message->parser, slice, length);

		if (message->refusal)
			return message->refusal;
		if (message->complete || message->paused)
			length = (size_t)(llhttp_get_error_pos(&message->parser) - slice);
		else if (code != HPE_OK)
			return xnnd_error_set(err, 400, "malformed HTTP: %s",
					      llhttp_get_error_reason(&message->parser));
		message->n_framing =
			message->body_end ? (size_t)(slice + length - message->body_end) : message->n_framing + length;
		*n_used += length;
	}
	return 0;
}

void xnnd_http_message_resume(struct xnnd_http_message *message)
{
	message->paused = false;
	llhttp_resume(&message->parser);
}

const char *xnnd_http_message_field(const struct xnnd_http_message *message, enum xnnd_http_field field)
{
	return message->present[field] ? message->values[field] : NULL;
}
