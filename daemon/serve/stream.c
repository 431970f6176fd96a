#include "daemon/serve/stream.h"

#include <stdlib.h>

#include "daemon/base/log.h"

static struct xnnd_host *worker_host(struct xnnd_daemon *daemon, unsigned index)
{
	struct xnnd_host *host = &daemon->streams->hosts[index];

	if (!host->worker) {
		xnnd_host_init(host, &daemon->workers[index], &daemon->inbox);
		xnnd_worker_set_guest(host->worker, &host->guest);
	}
	return host;
}

const struct xnnd_seat *xnnd_stream_place(struct xnnd_stream *stream, struct xnnd_error *err)
{
	struct xnnd_daemon *daemon = stream->daemon;
	struct xnnd_version *version = stream->version;
	const struct xnnd_host *hosts = daemon->streams->hosts;
	unsigned best = daemon->n_workers;

	if (version->config->realtime.enabled) {
		if (xnnd_realtime_start(&version->streaming->realtime, version->config, &daemon->inbox, err) < 0)
			return NULL;
		stream->tenant.host = &version->streaming->realtime.host;
		stream->tenant.host->n_tenants++;
		return &version->streaming->realtime_seat;
	}
	/* From the last, because plain requests go to the first that is free. */
	for (unsigned i = daemon->n_workers; i-- > 0;)
		if (xnnd_version_seat(version, i) &&
		    (best == daemon->n_workers || hosts[i].n_tenants < hosts[best].n_tenants))
			best = i;
	stream->tenant.host = worker_host(daemon, best);
	stream->tenant.host->n_tenants++;
	return xnnd_version_seat(version, best);
}

static void free_slowly(struct xnnd_task *task)
{
	struct xnnd_stream *stream = XNND_CONTAINER(task, struct xnnd_stream, task);
	struct xnnd_plan *plan = stream->tenant.runner.plan;

	xnnd_relay_stop(&stream->relay);
	xnnd_instance_free(stream->tenant.runner.instance);
	/* Only when the daemon stops may a client still have results to read. */
	if (stream->tenant.evicted != -ESHUTDOWN)
		xnnd_ring_discard(&stream->tenant.runner.ring);
	xnnd_runner_fini(&stream->tenant.runner);
	xnnd_stream_model_put_plan(stream->version, plan);
	xnnd_budget_refund(&stream->daemon->budget, stream->charged);
}

static void on_freed(struct xnnd_task *task)
{
	struct xnnd_stream *stream = XNND_CONTAINER(task, struct xnnd_stream, task);
	struct xnnd_daemon *daemon = stream->daemon;

	daemon->streams->count--;
	if (stream->tenant.host)
		stream->tenant.host->n_tenants--;
	xnnd_stream_flush_turns(stream);
	xnnd_version_unref(stream->version);
	free(stream);
	xnnd_daemon_release(daemon);
}

static void let_go(struct xnnd_stream *stream)
{
	struct xnnd_user *user = stream->connection ? stream->connection->endpoint.peer.user : NULL;

	if (user) {
		user->n_streams--;
		user->stream_bytes -= stream->charged;
	}
	stream->connection = NULL;
	xnnd_chain_remove(&stream->connection_closed.link);
	xnnd_chain_remove(&stream->version_retired.link);
	xnnd_chain_remove(&stream->link);
}

void xnnd_stream_dispose(struct xnnd_stream *stream)
{
	let_go(stream);
	stream->task = (struct xnnd_task){ .run = free_slowly, .done = on_freed };
	xnnd_loader_submit(stream->daemon->planner, &stream->task);
}

static void on_left(struct xnnd_letter *letter)
{
	struct xnnd_stream *stream = XNND_CONTAINER(letter, struct xnnd_stream, tenant.left);

	if (atomic_load(&stream->tenant.evicted) == -EPROTO)
		xnnd_log_limited(LOG_WARNING, "model \"%s\": ended a stream of process %d, which misused its ring",
				 stream->version->config->name, (int)stream->pid);
	xnnd_host_forget(&stream->tenant);
	xnnd_stream_dispose(stream);
}

void xnnd_stream_end(struct xnnd_stream *stream, int reason)
{
	let_go(stream);
	xnnd_host_evict(&stream->tenant, reason);
}

static void on_connection_closed(struct xnnd_waiter *waiter)
{
	struct xnnd_stream *stream = XNND_CONTAINER(waiter, struct xnnd_stream, connection_closed);

	xnnd_stream_end(stream, stream->daemon->state == XNND_DRAINING ? -ESHUTDOWN : -EPIPE);
}

static void on_version_retired(struct xnnd_waiter *waiter)
{
	struct xnnd_stream *stream = XNND_CONTAINER(waiter, struct xnnd_stream, version_retired);

	atomic_store(&stream->tenant.runner.ring.shared->stale, 1);
}

void xnnd_stream_start(struct xnnd_stream *stream)
{
	struct xnnd_streams *streams = stream->daemon->streams;

	do
		stream->id = ++streams->last_id;
	while (stream->id == 0 || xnnd_stream_find(stream->connection, stream->id));
	xnnd_chain_append(&streams->open, &stream->link);
	stream->connection_closed.notify = on_connection_closed;
	xnnd_chain_append(&stream->connection->closing, &stream->connection_closed.link);
	stream->version_retired.notify = on_version_retired;
	if (stream->version->retired)
		on_version_retired(&stream->version_retired);
	else
		xnnd_chain_append(&stream->version->retiring, &stream->version_retired.link);
	stream->tenant.left.open = on_left;
	stream->tenant.stepped.open = xnnd_stream_stepped;
	xnnd_host_admit(&stream->tenant);
}

struct xnnd_stream *xnnd_stream_find(const struct xnnd_connection *connection, uint32_t id)
{
	XNND_CHAIN_FOR_EACH(struct xnnd_stream, stream, &connection->endpoint.peer.daemon->streams->open, link)
		if (stream->id == id && stream->connection == connection)
			return stream;
	return NULL;
}

static int start(struct xnnd_daemon *daemon, struct xnnd_error *err)
{
	daemon->streams = calloc(1, sizeof(*daemon->streams));
	if (!daemon->streams)
		return xnnd_error_no_memory(err);
	xnnd_chain_init(&daemon->streams->open);
	return 0;
}

static void stop(struct xnnd_daemon *daemon)
{
	free(daemon->streams);
	daemon->streams = NULL;
}

/* So that a denied priority is in the log from the start, and not only when the first stream opens. */
static void start_realtime_threads(struct xnnd_daemon *daemon)
{
	struct xnnd_error err;

	XNND_CHAIN_FOR_EACH(struct xnnd_entry, entry, &daemon->registry.entries, link) {
		struct xnnd_version *version = entry->version;

		if (daemon->streams && version && version->config->realtime.enabled &&
		    xnnd_realtime_start(&version->streaming->realtime, version->config, &daemon->inbox, &err) < 0)
			xnnd_log(LOG_ERR, "model \"%s\": %s", version->config->name, err.message);
	}
}

const struct xnnd_extension xnnd_stream_extension = {
	.start = start,
	.stop = stop,
	.models_changed = start_realtime_threads,
	.check_version = xnnd_stream_model_new,
	.free_version = xnnd_stream_model_free,
	.add_info = xnnd_stream_add_info,
	.add_stats = xnnd_stream_add_stats,
};
