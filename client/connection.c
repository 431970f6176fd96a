#include "client/connection.h"

#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/dial.h"
#include "lib/base/clock.h"

#define SMALL_FRAME_BYTES 2048 /* copying this takes some tens of nanoseconds */
/* The daemon's own timeout reply gets this long to arrive, since it leaves the connection usable. */
#define GRACE_NS 100000000
/* Longer timeouts are cut to this, some 146 years, so that deadlines do not overflow. */
#define MAX_TIMEOUT_NS (UINT64_C(1) << 62)

/* One attempt at one request. */
struct call {
	struct xnnd_client *client;
	struct xnnd_message *request;
	const int *fds;
	uint64_t deadline_ns; /* 0 for none */
	bool unread;	      /* it failed in a way that shows that the daemon did not act on it */
};

int xnnd_client_new(const char *socket_path, struct xnnd_client **out)
{
	struct xnnd_client *client = calloc(1, sizeof(*client));

	if (!client || (socket_path && !(client->path = strdup(socket_path)))) {
		free(client);
		return -ENOMEM;
	}
	client->fd = -1;
	client->last_reply_size = XNND_FRAME_ALIGN;
	*out = client;
	return 0;
}

static void disconnect(struct xnnd_client *client)
{
	if (client->fd >= 0)
		close(client->fd);
	client->fd = -1;
	xnnd_client_mapping_close(&client->mapping);
}

void xnnd_client_free(struct xnnd_client *client)
{
	if (!client)
		return;
	disconnect(client);
	free(client->path);
	free(client);
}

const char *xnnd_client_error(const struct xnnd_client *client)
{
	return client->error.message;
}

void xnnd_client_set_timeout(struct xnnd_client *client, uint64_t timeout_ns)
{
	client->timeout_ns = XNND_MIN(timeout_ns, MAX_TIMEOUT_NS);
}

static int await(const struct call *call, short events)
{
	struct pollfd item = { .fd = call->client->fd, .events = events };

	for (;;) {
		uint64_t now = xnnd_clock_ns();

		if (call->deadline_ns && now >= call->deadline_ns)
			return -ETIMEDOUT;

		uint64_t left_ms = call->deadline_ns ? XNND_DIV_UP(call->deadline_ns - now, 1000000) : INT_MAX;
		int n_ready = poll(&item, 1, (int)XNND_MIN(left_ms, INT_MAX));

		if (n_ready > 0)
			return 0;
		if (n_ready < 0 && errno != EINTR)
			return -errno;
	}
}

/* Sends all of @parts, which it uses up. */
static int send_parts(const struct call *call, struct iovec *parts, size_t n_parts, size_t n_fds)
{
	while (n_parts) {
		ssize_t n_sent = xnnd_socket_send(call->client->fd, parts, n_parts, call->fds, n_fds);

		if (n_sent == -EAGAIN)
			n_sent = await(call, POLLOUT);
		if (n_sent < 0)
			return (int)n_sent;
		if (n_sent)
			n_fds = 0;
		for (; n_parts && (size_t)n_sent >= parts->iov_len; parts++, n_parts--)
			n_sent -= (ssize_t)parts->iov_len;
		if (n_parts)
			*parts = (struct iovec){ (char *)parts->iov_base + n_sent, parts->iov_len - (size_t)n_sent };
	}
	return 0;
}

/* The kernel takes one piece faster than several, by more than it costs to copy a small frame. */
static int send_small(const struct call *call, const struct iovec *parts, size_t n_parts, size_t n_fds)
{
	char frame[SMALL_FRAME_BYTES];
	struct iovec whole = { frame, 0 };

	for (const struct iovec *part = parts; part < parts + n_parts; part++) {
		if (part->iov_len)
			memcpy(frame + whole.iov_len, part->iov_base, part->iov_len);
		whole.iov_len += part->iov_len;
	}
	return send_parts(call, &whole, 1, n_fds);
}

/* Large inputs go from where they are, without a copy. */
static int send_frame(const struct call *call, const void *head)
{
	static const char zeros[XNND_FRAME_ALIGN];
	const struct xnnd_message *request = call->request;
	struct iovec parts[65];
	size_t n_parts = 0, n_fds = request->header.n_fds;
	size_t n_payloads = request->header.flags & XNND_FLAG_MAPPED ? 0 : request->header.n_inputs;

	parts[n_parts++] = (struct iovec){ (void *)head, request->head_size };
	for (size_t i = 0; i < n_payloads; i++) {
		size_t size = (size_t)xnnd_wire_tensor_bytes(&request->inputs[i]);

		if (n_parts + 2 > XNND_COUNT(parts)) {
			int rc = send_parts(call, parts, n_parts, n_fds);

			if (rc < 0)
				return rc;
			n_parts = n_fds = 0;
		}
		parts[n_parts++] = (struct iovec){ (void *)request->inputs[i].tensor.data, size };
		parts[n_parts++] = (struct iovec){ (void *)zeros, -size % XNND_FRAME_ALIGN };
	}
	if (request->header.size <= SMALL_FRAME_BYTES)
		return send_small(call, parts, n_parts, n_fds);
	return send_parts(call, parts, n_parts, n_fds);
}

static int send_request(const struct call *call)
{
	void *head = malloc(call->request->head_size);

	if (!head)
		return -ENOMEM;
	xnnd_message_write_head(call->request, head);

	int rc = send_frame(call, head);

	free(head);
	return rc;
}

/* A frame on its way in. */
struct inbox {
	char *bytes;
	size_t size, capacity;
	struct xnnd_fds fds;
};

static int grow(struct inbox *inbox, size_t capacity)
{
	char *bytes = aligned_alloc(XNND_FRAME_ALIGN, capacity);

	if (!bytes)
		return -ENOMEM;
	if (inbox->size)
		memcpy(bytes, inbox->bytes, inbox->size);
	free(inbox->bytes);
	inbox->bytes = bytes;
	inbox->capacity = capacity;
	return 0;
}

/* Replies tend to be alike, so a buffer of the last one's size usually takes this one in a single read. */
static int receive_frame(struct call *call, struct inbox *inbox)
{
	struct xnnd_client *client = call->client;
	struct xnnd_header header = { .size = (uint32_t)client->last_reply_size };
	uint16_t type = call->request->header.type;
	/* No other reply has a descriptor. */
	struct xnnd_fds *fds = type == XNND_FRAME_STREAM_OPEN || type == XNND_FRAME_MAP ? &inbox->fds : NULL;

	while (inbox->size < header.size) {
		int rc = header.size > inbox->capacity ? grow(inbox, header.size) : 0;

		if (rc < 0 || (call->deadline_ns && (rc = await(call, POLLIN)) < 0))
			return rc;

		ssize_t n_read =
			xnnd_socket_receive(client->fd, inbox->bytes + inbox->size, header.size - inbox->size, 0, fds);

		/* A Unix socket is reset, rather than ended, if its peer closed it with data unread. */
		call->unread |= n_read == -ECONNRESET;
		if (n_read <= 0)
			return n_read ? (int)n_read : -ECONNRESET;
		inbox->size += (size_t)n_read;
		if (inbox->size >= XNND_HEADER_SIZE &&
		    xnnd_header_decode(inbox->bytes, inbox->size, &header, &client->error) < 0)
			return xnnd_error_prefix(&client->error, -EPROTO, "the daemon's reply");
	}
	client->last_reply_size = header.size;
	return 0;
}

static int receive_reply(struct call *call, struct xnnd_result **out)
{
	struct inbox inbox = { 0 };
	int rc = receive_frame(call, &inbox);

	if (rc == 0)
		rc = xnnd_result_new(inbox.bytes, inbox.size, &call->client->mapping, out, &call->client->error);
	if (rc == 0)
		xnnd_fds_take(&inbox.fds, 1, &(*out)->fd);
	else
		free(inbox.bytes);
	xnnd_fds_close(&inbox.fds);
	return rc;
}

static int hang_up(struct xnnd_client *client, int rc)
{
	disconnect(client);
	if (rc == -ETIMEDOUT)
		return xnnd_error_set(&client->error, rc, "timed out waiting for the daemon's reply");
	if (rc == -ECONNRESET)
		return xnnd_error_set(&client->error, rc, "the daemon closed the connection");
	return rc == -EPROTO ? rc : xnnd_error_set(&client->error, rc, "talking to the daemon: %s", strerror(-rc));
}

static int check_reply(struct call *call, const struct xnnd_result *reply)
{
	const struct xnnd_header *header = &reply->frame.header;
	struct xnnd_client *client = call->client;
	bool ours = header->id == call->request->header.id;

	/* A daemon that turns a connection away says why in a frame that answers no request. */
	if (header->status == XNND_STATUS_STOPPING || header->status == XNND_STATUS_MALFORMED || !ours)
		disconnect(client);
	call->unread = header->status == XNND_STATUS_STOPPING;
	if (header->status != XNND_STATUS_OK)
		return xnnd_error_set(&client->error, xnnd_status_to_errno(header->status), "%s",
				      xnnd_result_text(reply));
	return ours ? 0 : xnnd_error_set(&client->error, -EPROTO, "the daemon answered another request");
}

static int exchange(struct call *call, struct xnnd_result **out)
{
	struct xnnd_client *client = call->client;
	struct xnnd_result *reply = NULL;
	int rc = send_request(call);

	/* If the daemon hung up on this request, it may have said why. */
	call->unread = rc == -EPIPE || rc == -ECONNRESET;
	if (rc == 0 || call->unread)
		rc = receive_reply(call, &reply);
	if (rc < 0)
		return hang_up(client, rc);
	rc = check_reply(call, reply);
	if (rc == 0 && out)
		*out = reply;
	else
		xnnd_result_free(reply);
	return rc;
}

/* A refusal is no failure, since the socket takes tensors of any size. */
static int ask_for_mapping(struct call *call, int64_t size)
{
	struct xnnd_client *client = call->client;
	struct xnnd_message request = {
		.header = { .type = XNND_FRAME_MAP, .id = ++client->last_id, .n_numbers = 1 },
		.numbers = &size,
	};
	struct call asking = { .client = client, .request = &request, .deadline_ns = call->deadline_ns };
	struct xnnd_result *reply = NULL;

	xnnd_message_measure(&request);

	int rc = exchange(&asking, &reply);

	if (client->fd < 0) {
		call->unread = rc != -ETIMEDOUT;
		return rc;
	}
	xnnd_client_mapping_open(&client->mapping, reply ? reply->fd : -1);
	xnnd_result_free(reply);
	return 0;
}

/* Returns 1 if the mapping is of no use to this call, which has then not been answered. */
static int infer_through_mapping(struct call *call, struct xnnd_result **out)
{
	struct xnnd_client_mapping *mapping = &call->client->mapping;
	struct xnnd_message *plain = call->request;
	size_t size = xnnd_client_mapping_plan(mapping, plain->header.size - plain->head_size);
	int rc = size ? ask_for_mapping(call, (int64_t)size) : 0;

	if (rc < 0 || !mapping->data)
		return rc < 0 ? rc : 1;

	int64_t numbers[XNND_N_INFER_NUMBERS] = { 0 };
	struct xnnd_message request = *plain;
	struct xnnd_result *reply = NULL;

	request.numbers = numbers;
	request.header.n_numbers = XNND_N_INFER_NUMBERS;
	if (xnnd_message_measure(&request) == 0) {
		numbers[XNND_INFER_REPLY_OFFSET] = (int64_t)xnnd_client_mapping_fill(mapping, &request);
		call->request = &request;
		rc = exchange(call, &reply);
		call->request = plain;
	} else {
		rc = 1;
	}

	/* The daemon took the mapping back before it had read the inputs, or we the outputs. */
	bool needed_it = reply ? reply->payloads != NULL : request.header.flags & XNND_FLAG_MAPPED;

	if (needed_it && mapping->data && !xnnd_client_mapping_is_live(mapping))
		rc = 1;
	if (rc == 0 && out)
		*out = reply;
	else
		xnnd_result_free(reply);
	if (rc != 0)
		xnnd_message_measure(plain); /* the two share their tensors, and so the offsets */
	return rc;
}

static int attempt(struct call *call, struct xnnd_result **out)
{
	struct xnnd_client *client = call->client;

	if (client->fd < 0) {
		int fd = xnnd_dial(client->path, client->timeout_ns, &client->error);

		if (fd < 0)
			return fd;
		client->fd = fd;
	}

	int rc = call->request->header.type == XNND_FRAME_INFER ? infer_through_mapping(call, out) : 1;

	return rc == 1 ? exchange(call, out) : rc;
}

int xnnd_client_call(struct xnnd_client *client, struct xnnd_message *request, const int *fds, struct xnnd_result **out)
{
	request->header.id = ++client->last_id;
	request->header.time_ns = client->timeout_ns;

	int rc = xnnd_message_measure(request);

	if (rc == -EMSGSIZE)
		return xnnd_error_set(&client->error, rc, "a request holds at most 2 GiB and %d tensors",
				      XNND_FRAME_MAX_ITEMS);
	if (rc < 0)
		return xnnd_error_set(&client->error, rc, "an input has no valid type and shape");

	struct call call = { .client = client, .request = request, .fds = fds };
	bool was_connected = client->fd >= 0;

	if (client->timeout_ns)
		call.deadline_ns = xnnd_clock_ns() + client->timeout_ns + GRACE_NS;
	rc = attempt(&call, out);
	if (rc < 0 && call.unread && was_connected)
		rc = attempt(&call, out);
	return rc;
}

int xnnd_client_call_with(struct xnnd_client *client, struct xnnd_message *request, const struct xnnd_input *inputs,
			  size_t n_inputs, struct xnnd_result **out)
{
	if (n_inputs > XNND_FRAME_MAX_ITEMS)
		return xnnd_error_set(&client->error, -EMSGSIZE, "a request holds at most %d tensors",
				      XNND_FRAME_MAX_ITEMS);

	struct xnnd_wire_tensor *tensors = calloc(n_inputs + 1, sizeof(*tensors));

	if (!tensors)
		return xnnd_error_no_memory(&client->error);
	for (size_t i = 0; i < n_inputs; i++) {
		const struct xnnd_tensor *t = &inputs[i].tensor;

		tensors[i] = (struct xnnd_wire_tensor){
			.name = inputs[i].name,
			.position = XNND_POSITION_NEXT,
			.has_data = t->data || (xnnd_shape_is_valid(&t->shape) && !xnnd_shape_count(&t->shape)),
			.tensor = *t,
		};
	}
	request->inputs = tensors;
	request->header.n_inputs = (uint16_t)n_inputs;

	int rc = xnnd_client_call(client, request, NULL, out);

	free(tensors);
	request->inputs = NULL;
	return rc;
}
