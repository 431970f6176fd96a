#include "daemon/front/socket/request.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/json.h"
#include "daemon/base/log.h"
#include "daemon/front/socket/handlers.h"
#include "lib/base/text.h"

static const struct xnnd_request_type types[XNND_N_FRAME_TYPES] = {
	[XNND_FRAME_INFER] = { "infer", xnnd_handle_infer, .min_strings = 1 },
	[XNND_FRAME_DESCRIBE] = { "describe", xnnd_handle_describe, .min_strings = 1 },
	[XNND_FRAME_WAIT] = { "wait", xnnd_handle_wait, .min_strings = 0 },
	[XNND_FRAME_MODELS] = { "models", xnnd_handle_models, .min_strings = 0 },
	[XNND_FRAME_INFO] = { "info", xnnd_handle_info, .min_strings = 1 },
	[XNND_FRAME_STATS] = { "stats", xnnd_handle_stats, .min_strings = 0 },
	[XNND_FRAME_RELOAD] = { "reload", xnnd_handle_reload, .admin_only = true },
	[XNND_FRAME_LOAD] = { "load", xnnd_handle_load, XNND_LOAD_COMPANIONS, .admin_only = true, .takes_fds = true },
	[XNND_FRAME_UNLOAD] = { "unload", xnnd_handle_unload, .min_strings = 1, .admin_only = true },
	[XNND_FRAME_STREAM_OPEN] = { "stream open", xnnd_handle_stream_open, .min_strings = 1 },
	[XNND_FRAME_STREAM_STEP] = { "stream step", xnnd_handle_stream_request, .min_strings = 0 },
	[XNND_FRAME_STREAM_RESET] = { "stream reset", xnnd_handle_stream_request, .min_strings = 0 },
	[XNND_FRAME_STREAM_CLOSE] = { "stream close", xnnd_handle_stream_request, .min_strings = 0 },
	[XNND_FRAME_STREAM_REWIND] = { "stream rewind", xnnd_handle_stream_request, .min_strings = 0 },
	[XNND_FRAME_MAP] = { "map", xnnd_handle_map, .min_strings = 0 },
	[XNND_FRAME_HOLD] = { "hold", xnnd_handle_hold, .min_strings = 1, .takes_fds = true },
};

static int check(const struct xnnd_connection *connection, const struct xnnd_header *header, struct xnnd_error *err)
{
	const struct xnnd_request_type *type = header->type < XNND_N_FRAME_TYPES ? &types[header->type] : NULL;

	if (!type || !type->handle)
		return xnnd_error_set(err, -ENOTSUP, "this daemon does not know requests of type %u", header->type);
	if (type->admin_only && !xnnd_peer_is_admin(&connection->endpoint.peer)) {
		xnnd_log_limited(LOG_NOTICE, "denied %s to user %u", type->name,
				 (unsigned)connection->endpoint.peer.user->uid);
		return xnnd_error_set(err, -EACCES, "permission denied: only root and the daemon's own user may %s",
				      type->name);
	}
	if (header->n_strings < type->min_strings)
		return xnnd_error_set(err, -EINVAL, "%s: expected %u strings, got %u", type->name, type->min_strings,
				      header->n_strings);
	if (header->n_fds > (type->takes_fds ? connection->fds.count : 0))
		return xnnd_error_set(err, -EINVAL, "%s: its %u descriptors are missing or not wanted", type->name,
				      header->n_fds);
	if (header->flags & XNND_FLAG_MAPPED && header->type != XNND_FRAME_INFER)
		return xnnd_error_set(err, -EINVAL, "%s: only infer may have its tensors in the mapping", type->name);
	return xnnd_loop_check_open(connection->endpoint.service->loop, err);
}

void xnnd_request_dispatch(struct xnnd_connection *connection, const struct xnnd_frame *frame,
			   struct xnnd_buffer *buffer)
{
	const struct xnnd_header *header = &frame->header;
	struct xnnd_error err;
	int r = check(connection, header, &err);
	struct xnnd_request *request = r == 0 ? malloc(sizeof(*request) + header->n_fds * sizeof(int)) : NULL;

	if (!request) {
		xnnd_fds_take(&connection->fds, header->n_fds, NULL);
		xnnd_buffer_free(buffer);
		xnnd_reply_failure(connection, header, r < 0 ? r : xnnd_error_no_memory(&err), &err);
		return;
	}
	*request = (struct xnnd_request){
		.service = connection->endpoint.service,
		.connection = connection,
		.frame = *frame,
		.fds = (int *)(request + 1),
		.buffer = buffer,
	};
	xnnd_fds_take(&connection->fds, header->n_fds, request->fds);
	xnnd_dlist_append(&connection->requests, &request->link);
	connection->n_requests++;
	types[header->type].handle(request);
}

const char *xnnd_request_string(const struct xnnd_request *request, unsigned index)
{
	struct xnnd_list strings = request->frame.strings;

	while (index--)
		xnnd_list_string(&strings);
	return xnnd_list_string(&strings);
}

static void retry(struct xnnd_waiter *waiter)
{
	struct xnnd_request *request = XNND_CONTAINER(waiter, struct xnnd_request, waiter);

	request->cancel = NULL;
	types[request->frame.header.type].handle(request);
}

void xnnd_request_retry_later(struct xnnd_request *request)
{
	request->cancel = xnnd_request_finish;
	xnnd_waiters_add(&request->service->models->registry.loaded, &request->waiter, retry);
}

struct xnnd_version *xnnd_request_find_version(struct xnnd_request *request)
{
	struct xnnd_version *version = NULL;
	struct xnnd_error err;
	int r = xnnd_peer_find_version(&request->connection->endpoint.peer, xnnd_request_string(request, 0), &version,
				       &err);

	if (r == -EINPROGRESS)
		xnnd_request_retry_later(request);
	else if (r < 0)
		xnnd_request_fail(request, r, &err);
	return version;
}

void xnnd_request_finish(struct xnnd_request *request)
{
	for (unsigned i = 0; i < request->frame.header.n_fds; i++)
		close(request->fds[i]);
	xnnd_dlist_remove(&request->waiter.link);
	xnnd_dlist_remove(&request->link);
	request->connection->n_requests--;
	xnnd_connection_update(request->connection);
	xnnd_buffer_free(request->buffer);
	free(request);
}

void xnnd_reply_failure(struct xnnd_connection *connection, const struct xnnd_header *header, int code,
			const struct xnnd_error *err)
{
	struct xnnd_error text = *err;
	struct xnnd_buffer *buffer;

	xnnd_utf8_repair(text.message);
	if (xnnd_buffer_new(&connection->endpoint.peer, XNND_REPLY_SIZE(strlen(text.message)), &buffer, NULL) < 0) {
		xnnd_connection_close(connection, "out of memory");
		return;
	}

	size_t size = xnnd_reply_write(header, xnnd_status_from_errno(code), text.message, buffer->data, buffer->size);

	xnnd_connection_send(connection, buffer, size, -1);
}

void xnnd_request_fail(struct xnnd_request *request, int code, const struct xnnd_error *err)
{
	request->cancel = NULL;
	xnnd_reply_failure(request->connection, &request->frame.header, code, err);
	xnnd_request_finish(request);
}

void xnnd_request_fail_no_memory(struct xnnd_request *request)
{
	struct xnnd_error err;

	xnnd_request_fail(request, xnnd_error_no_memory(&err), &err);
}

int xnnd_request_encode(const struct xnnd_request *request, struct xnnd_message *message, struct xnnd_buffer **out,
			struct xnnd_error *err)
{
	message->header.type = request->frame.header.type;
	message->header.id = request->frame.header.id;
	if (xnnd_message_measure(message) < 0)
		return xnnd_error_set(err, -EMSGSIZE, "the reply would be larger than a frame can be, %s",
				      xnnd_size_text(XNND_FRAME_MAX_SIZE).text);

	int r = xnnd_buffer_new(&request->connection->endpoint.peer, message->header.size, out, err);

	if (r == 0)
		xnnd_message_write(message, (*out)->data);
	return r;
}

int xnnd_request_reply(struct xnnd_request *request, struct xnnd_message *message, int fd)
{
	struct xnnd_message empty = { 0 };
	struct xnnd_buffer *buffer = NULL;
	struct xnnd_error err;

	request->cancel = NULL;
	message = message ? message : &empty;
	message->header.n_fds = fd >= 0;

	int r = xnnd_request_encode(request, message, &buffer, &err);

	if (r == 0) {
		xnnd_connection_send(request->connection, buffer, message->header.size, fd);
		xnnd_request_finish(request);
		return 0;
	}
	if (fd >= 0)
		close(fd);
	xnnd_request_fail(request, r, &err);
	return r;
}

void xnnd_request_reply_json(struct xnnd_request *request, cJSON *json)
{
	char *text = xnnd_json_print(json);

	if (text)
		xnnd_request_reply(
			request, &(struct xnnd_message){ .header.n_strings = 1, .strings = (const char **)&text }, -1);
	else
		xnnd_request_fail_no_memory(request);
	free(text);
}
