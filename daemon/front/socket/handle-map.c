/* The request for a connection's mapping. */
#include "daemon/front/socket/handlers.h"

static void answer(void *context, int fd, const struct xnnd_error *err)
{
	struct xnnd_request *request = context;

	request->connection->awaits_mapping = false;
	if (request->connection->closed)
		xnnd_mapping_revoke(request->connection->mapping);
	if (fd < 0)
		xnnd_request_fail(request, fd, err);
	else
		xnnd_request_reply(request, NULL, fd);
}

static int make(struct xnnd_request *request, struct xnnd_error *err)
{
	struct xnnd_connection *connection = request->connection;
	struct xnnd_list numbers = request->frame.numbers;
	int64_t size = xnnd_list_number(&numbers);

	if (size < XNND_FRAME_ALIGN || size > XNND_FRAME_MAX_SIZE)
		return xnnd_error_set(err, -EINVAL, "map: expected a size from %d bytes to 2 GiB", XNND_FRAME_ALIGN);
	/* Each unsent reply would keep a descriptor of ours open. */
	if (connection->awaits_mapping || connection->n_replies)
		return xnnd_error_set(err, -EBUSY, "busy: map must wait until earlier replies have been read");
	xnnd_mapping_revoke(connection->mapping);
	return xnnd_mapping_make(&request->service->mappings, &connection->endpoint.peer, (size_t)size,
				 &connection->mapping, answer, request, err);
}

void xnnd_handle_map(struct xnnd_request *request)
{
	struct xnnd_error err;
	int r = make(request, &err);

	if (r < 0)
		xnnd_request_fail(request, r, &err);
	else
		request->connection->awaits_mapping = true;
}
