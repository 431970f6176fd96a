#include "daemon/front/http/body.h"

#include <string.h>

#include "lib/base/text.h"

static int check_size(const struct xnnd_peer *peer, uint64_t size, struct xnnd_error *err)
{
	size_t limit = peer->accounts->limits->request_bytes;

	if (size <= limit)
		return 0;
	return xnnd_error_set(err, -ENOSPC, "the body is larger than %s, which is the limit (request_bytes)",
			      xnnd_size_text(limit).text);
}

static int add_piece(struct xnnd_http_body *body, struct xnnd_peer *peer, size_t size, struct xnnd_error *err)
{
	_Static_assert((uint64_t)XNND_SMALL_BUFFER << (XNND_COUNT(body->pieces) - 1) > UINT32_MAX, "there are enough");
	int r = xnnd_buffer_new(peer, size, &body->pieces[body->n_pieces], err);

	if (r < 0)
		return r;
	body->n_pieces++;
	body->capacity += size;
	return 0;
}

int xnnd_http_body_reserve(struct xnnd_http_body *body, struct xnnd_peer *peer, uint64_t size, size_t aligned,
			   struct xnnd_error *err)
{
	size_t offset = (0 - aligned) % XNND_CACHE_LINE;
	int r = check_size(peer, size, err);

	if (r == 0)
		r = add_piece(body, peer, offset + size, err);
	if (r < 0)
		return r;
	body->offset = offset;
	body->capacity = size;
	return 0;
}

int xnnd_http_body_append(struct xnnd_http_body *body, struct xnnd_peer *peer, const char *data, size_t size,
			  struct xnnd_error *err)
{
	int r = check_size(peer, body->size + size, err);

	while (r == 0 && size) {
		size_t room = body->capacity - body->size, n_copied = XNND_MIN(size, room);

		if (!room) {
			r = add_piece(body, peer, XNND_MAX(body->size, XNND_SMALL_BUFFER), err);
			continue;
		}

		struct xnnd_buffer *last = body->pieces[body->n_pieces - 1];

		memcpy(last->data + last->size - room, data, n_copied);
		body->size += n_copied;
		data += n_copied;
		size -= n_copied;
	}
	return r;
}

char *xnnd_http_body_data(const struct xnnd_http_body *body)
{
	if (body->n_pieces > 1)
		return NULL;
	return body->n_pieces ? (char *)body->pieces[0]->data + body->offset : "";
}

void xnnd_http_body_copy(const struct xnnd_http_body *body, uint8_t *out)
{
	for (size_t i = 0, n_left = body->size, offset = body->offset; n_left; i++, offset = 0) {
		size_t size = XNND_MIN(n_left, body->pieces[i]->size - offset);

		out = mempcpy(out, body->pieces[i]->data + offset, size);
		n_left -= size;
	}
}

void xnnd_http_body_fini(struct xnnd_http_body *body)
{
	while (body->n_pieces)
		xnnd_buffer_free(body->pieces[--body->n_pieces]);
	body->size = body->offset = body->capacity = 0;
}
