/* The request for a model by its contents. The hold that it makes ends with its connection. */
#include <fcntl.h>
#include <stdlib.h>

#include "daemon/front/socket/handlers.h"
#include "daemon/models/change.h"

#define MAX_FDS_PER_USER 1024 /* in requests that wait for their turn */

struct connection_hold {
	struct xnnd_hold hold;
	struct xnnd_connection *connection;
	struct xnnd_waiter closing;
};

static void release(struct xnnd_waiter *waiter)
{
	struct connection_hold *held = XNND_CONTAINER(waiter, struct connection_hold, closing);

	xnnd_hold_release(&held->hold, held->connection->endpoint.service->models);
	free(held);
}

/* A hold and its request, until that is answered. */
struct asking {
	struct xnnd_request *request;
	struct connection_hold *held;
	struct xnnd_companion companions[];
};

static bool may_use(void *data, const struct xnnd_model_config *config)
{
	const struct asking *asking = data;

	return xnnd_peer_may_use(&asking->request->connection->endpoint.peer, config);
}

static void reply(struct xnnd_request *request, const struct xnnd_version *version)
{
	struct xnnd_message message = {
		.header = { .n_numbers = 1, .n_strings = 1 },
		.numbers = &version->serial,
		.strings = &version->config->name,
	};

	xnnd_reply_with_ports(request, version, message);
}

static void answer(void *data, int code, const struct xnnd_error *err, cJSON *report)
{
	struct asking *asking = data;
	struct xnnd_request *request = asking->request;
	struct connection_hold *held = asking->held;
	struct xnnd_connection *connection = request->connection;

	cJSON_Delete(report);
	free(asking);
	connection->endpoint.peer.user->n_fds -= request->frame.header.n_fds;
	if (code == 0 && held->hold.entry && !connection->closed) {
		connection->n_holds++;
		xnnd_waiters_add(&connection->closing, &held->closing, release);
		reply(request, held->hold.entry->version);
		return;
	}
	release(&held->closing);
	if (code < 0)
		xnnd_request_fail(request, code, err);
	else if (connection->closed)
		xnnd_request_finish(request);
	else /* the next change has unloaded it already */
		xnnd_handle_hold(request);
}

static int check(const struct xnnd_request *request, struct xnnd_error *err)
{
	const struct xnnd_header *header = &request->frame.header;
	const struct xnnd_connection *connection = request->connection;

	if (header->n_fds != header->n_strings)
		return xnnd_error_set(err, -EINVAL, "hold: expected %u descriptors, got %u", header->n_strings,
				      header->n_fds);
	if (connection->n_holds >= XNND_MAX_MODELS)
		return xnnd_error_set(err, -ENOSPC, "this connection has %d holds, which is the limit",
				      XNND_MAX_MODELS);
	if (connection->endpoint.peer.user->n_fds + header->n_fds > MAX_FDS_PER_USER)
		return xnnd_error_set(err, -EBUSY, "busy: this user's waiting requests have %d descriptors at most",
				      MAX_FDS_PER_USER);
	/* Only memory has seals. A user's own file system could keep the loader waiting for ever. */
	for (unsigned i = 0; i < header->n_fds && !xnnd_peer_is_admin(&connection->endpoint.peer); i++)
		if (fcntl(request->fds[i], F_GET_SEALS) < 0)
			return xnnd_error_set(err, -EINVAL, "hold: this user's descriptors must be memfds");
	return 0;
}

static int submit(struct xnnd_request *request, struct asking *asking)
{
	struct xnnd_list numbers = request->frame.numbers;
	int64_t n_threads = xnnd_list_number(&numbers);
	struct xnnd_change_request change = {
		.kind = XNND_CHANGE_HOLD,
		.path = xnnd_request_string(request, 0),
		.fd = request->fds[0],
		.companions = asking->companions,
		.n_companions = request->frame.header.n_fds - 1u,
		.hold = &asking->held->hold,
		.n_threads = (unsigned)XNND_MIN(XNND_MAX(n_threads, 1), XNND_MAX_WORKERS),
		.may_load = xnnd_peer_is_admin(&request->connection->endpoint.peer),
		.may_use = may_use,
		.done = answer,
		.data = asking,
	};

	for (unsigned i = 0; i < change.n_companions; i++)
		asking->companions[i] =
			(struct xnnd_companion){ xnnd_request_string(request, 1 + i), request->fds[1 + i] };
	return xnnd_change_submit(request->service->models, &change);
}

void xnnd_handle_hold(struct xnnd_request *request)
{
	unsigned n_fds = request->frame.header.n_fds;
	struct xnnd_error err;
	int r = check(request, &err);

	if (r < 0) {
		xnnd_request_fail(request, r, &err);
		return;
	}

	struct asking *asking = malloc(sizeof(*asking) + n_fds * sizeof(asking->companions[0]));
	struct connection_hold *held = malloc(sizeof(*held));

	if (asking && held) {
		*held = (struct connection_hold){ .connection = request->connection };
		*asking = (struct asking){ request, held };
		if (submit(request, asking) == 0) {
			request->connection->endpoint.peer.user->n_fds += n_fds;
			return;
		}
	}
	free(held);
	free(asking);
	xnnd_request_fail_no_memory(request);
}
