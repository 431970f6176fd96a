#include "daemon/serve/stream.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/models/inputs.h"
#include "daemon/models/stream-shapes.h"
#include "daemon/serve/decoding.h"
#include "daemon/serve/stream-build.h"
#include "lib/base/clock.h"

static void on_freed(struct xnnd_task *task)
{
	struct xnnd_stream *stream = XNND_CONTAINER(task, struct xnnd_stream, disposal);
	struct xnnd_version *version = stream->version;
	struct xnnd_loop *loop = version->resources->loop;

	stream->worker->n_streams--;
	if (stream->plan)
		xnnd_plans_release(&version->plans, stream->plan);
	stream->ops->freed(stream);
	xnnd_version_unref(version);
	xnnd_loop_release(loop);
}

/* Takes the stream from its client, whose peer may then go. */
static void detach(struct xnnd_stream *stream)
{
	if (stream->peer) {
		stream->streams->count--;
		stream->peer->user->n_streams--;
		stream->peer->user->stream_bytes -= stream->charged;
	}
	if (stream->state == XNND_STREAM_OPEN)
		stream->version->stats->n_streams--;
	stream->peer = NULL;
	stream->state = XNND_STREAM_CLOSING;
	xnnd_dlist_remove(&stream->version_retired.link);
	xnnd_dlist_remove(&stream->link);
}

/* No worker may have the stream. */
static void dispose(struct xnnd_stream *stream)
{
	detach(stream);
	if (stream->decoding && stream->decoding->has_task) {
		stream->decoding->task_ended = dispose;
		return;
	}
	stream->disposal = (struct xnnd_task){ .run = xnnd_stream_free_memory, .done = on_freed };
	xnnd_task_submit(stream->version->resources->disposer, &stream->disposal);
}

static void fail_to_open(struct xnnd_stream *stream, int code, const struct xnnd_error *err)
{
	dispose(stream);
	stream->ops->opened(stream, code, err, -1);
}

void xnnd_stream_close(struct xnnd_stream *stream, int code)
{
	struct xnnd_error err;

	if (stream->state == XNND_STREAM_PLANNING) {
		xnnd_plans_withdraw(&stream->version->plans, &stream->plan_wait);
		fail_to_open(stream, xnnd_error_set(&err, -ECANCELED, "the client has gone"), &err);
	} else if (stream->state == XNND_STREAM_BUILDING) {
		stream->build->cancelled = true;
	} else if (stream->state == XNND_STREAM_OPEN) {
		detach(stream);
		xnnd_served_ring_end(&stream->served, code);
	}
}

/* A stream may outlast its version, so the config that counts is the one in force. */
static bool is_denied(const struct xnnd_stream *stream)
{
	const struct xnnd_entry *entry =
		xnnd_registry_find(stream->peer->accounts->registry, stream->version->config->name);

	return entry && !xnnd_peer_may_use(stream->peer, entry->config);
}

void xnnd_streams_close_denied(struct xnnd_streams *streams)
{
	XNND_DLIST_FOR_EACH(struct xnnd_stream, stream, &streams->open, link)
		if (is_denied(stream))
			xnnd_stream_close(stream, -EACCES);
}

static void on_removed(struct xnnd_event *event)
{
	struct xnnd_stream *stream = XNND_CONTAINER(event, struct xnnd_stream, served.removed);

	if (atomic_load(&stream->served.end_code) == -EPROTO)
		xnnd_log_limited(LOG_WARNING, "model \"%s\": ended a stream of process %d, which misused its ring",
				 stream->version->config->name, (int)stream->pid);
	xnnd_served_ring_forget(&stream->served);
	dispose(stream);
}

static void on_version_retired(struct xnnd_waiter *waiter)
{
	struct xnnd_stream *stream = XNND_CONTAINER(waiter, struct xnnd_stream, version_retired);

	atomic_store(&stream->runner.ring.shared->stale, 1);
}

static void on_stepped(struct xnnd_event *event)
{
	struct xnnd_stream *stream = XNND_CONTAINER(event, struct xnnd_stream, served.stepped);
	struct xnnd_runner *runner = &stream->runner;
	struct xnnd_ring_slot *slot = xnnd_ring_output(&runner->ring, runner->ring.pulled++);
	const char *fault = runner->fault;
	struct xnnd_error err;

	if (slot->status < 0)
		xnnd_error_set(&err, 0, "%s", fault ? fault : strerror(-slot->status));
	if (fault == runner->fault_text)
		runner->fault = NULL;
	if (stream->decoding)
		xnnd_decoding_piece_done(stream->decoding, slot->status, &err);
	else
		stream->ops->stepped(stream, slot, slot->status, &err);
}

static int settle(struct xnnd_checkpoint *checkpoint)
{
	struct xnnd_stream *stream = XNND_CONTAINER(checkpoint, struct xnnd_stream, settling);

	xnnd_cached_plan_settle(stream->plan);
	return xnnd_checkpoint_pass(&stream->execution.checkpoint);
}

/* A plan whose sizes follow from the data allocates as it runs, and that counts against the limits too. */
static int run_growing(struct xnnd_stream *stream)
{
	stream->settling.reached = settle;
	stream->runner.checkpoint = &stream->settling;
	stream->runner.max_bytes = xnnd_cached_plan_stage_bound(stream->plan);

	int r = xnnd_runner_run(&stream->runner);

	xnnd_cached_plan_settle(stream->plan);
	return r;
}

static int run_plan(struct xnnd_stream *stream)
{
	return xnnd_plan_info(stream->plan->plan)->not_realtime ? run_growing(stream)
								: xnnd_runner_run(&stream->runner);
}

static int run_block(struct xnnd_served_ring *served)
{
	struct xnnd_stream *stream = XNND_CONTAINER(served, struct xnnd_stream, served);
	struct xnnd_execution *execution = &stream->execution;
	uint64_t began_ns = xnnd_clock_ns();

	*execution = (struct xnnd_execution){
		.kind = served->kind,
		.expected_ns = served->expected_ns,
		.stop_code = &served->end_code,
		.lacks_trylock = served->lock && !served->holds_trylock,
	};
	xnnd_execution_begin(execution, stream->worker, began_ns);

	int r = stream->decoding ? xnnd_decoding_run(stream->decoding) : run_plan(stream);

	xnnd_execution_end(execution);
	served->expected_ns =
		xnnd_execution_expect(served->expected_ns, xnnd_clock_ns() - began_ns - execution->paused_ns);
	return r;
}

static bool is_taken(const struct xnnd_streams *streams, uint32_t id)
{
	XNND_DLIST_FOR_EACH(struct xnnd_stream, stream, &streams->open, link)
		if (stream->id == id)
			return true;
	return id == 0;
}

/* Gives a stream that has been built a number, and hands it to its worker. */
static int start(struct xnnd_stream *stream, struct xnnd_error *err)
{
	struct xnnd_streams *streams = stream->streams;
	struct xnnd_ring_set *set = &stream->worker->rings;

	stream->served = (struct xnnd_served_ring){
		.ring = &stream->runner.ring,
		.set = set,
		.watch = stream->shared ? xnnd_ring_set_choose_watch(set) : XNND_WATCH_LOOP,
		.kind = xnnd_version_work_kind(stream->version),
		.lock = stream->version->queue.run_queue->lock,
		.expected_ns = stream->decoding
				       ? xnnd_decoder_info(stream->version->decoder)->token_work / XNND_WORK_PER_NS
				       : stream->plan->expected_ns * stream->runner.n_channels,
		.run = run_block,
		.stepped.handle = on_stepped,
		.removed.handle = on_removed,
	};
	stream->runner.checkpoint = &stream->execution.checkpoint;
	if (stream->served.watch == XNND_WATCH_RELAY) {
		int r = xnnd_relay_start(&stream->relay, &stream->served, stream->worker, err);

		if (r < 0)
			return r;
	}
	do
		stream->id = ++streams->last_id;
	while (is_taken(streams, stream->id));
	stream->state = XNND_STREAM_OPEN;
	stream->version->stats->n_streams++;
	xnnd_dlist_append(&streams->open, &stream->link);
	if (stream->version->retired)
		on_version_retired(&stream->version_retired);
	else
		xnnd_waiters_add(&stream->version->retiring, &stream->version_retired, on_version_retired);
	xnnd_served_ring_add(&stream->served);
	return 0;
}

static void on_built(struct xnnd_task *task)
{
	struct xnnd_stream_build *build = XNND_CONTAINER(task, struct xnnd_stream_build, task);
	struct xnnd_stream *stream = build->stream;
	int r = build->code;

	if (build->cancelled)
		r = xnnd_error_set(&build->err, -ECANCELED, "the client has gone");
	if (r == 0 && is_denied(stream))
		r = xnnd_error_set(&build->err, -EACCES, "permission denied: this user may no longer use the model");
	if (r == 0)
		r = start(stream, &build->err);
	if (build->fd >= 0 && (r < 0 || !stream->shared)) {
		close(build->fd);
		build->fd = -1;
	}
	if (r == 0)
		stream->ops->opened(stream, 0, NULL, build->fd);
	else
		fail_to_open(stream, r, &build->err);
	free(build);
}

static int start_building(struct xnnd_stream *stream, struct xnnd_error *err)
{
	int r = xnnd_stream_reserve(stream, err);

	if (r < 0)
		return r;

	struct xnnd_stream_build *build = malloc(sizeof(*build));

	if (!build)
		return xnnd_error_no_memory(err);
	*build = (struct xnnd_stream_build){ .task = { xnnd_stream_build, on_built }, .stream = stream, .fd = -1 };
	stream->build = build;
	stream->state = XNND_STREAM_BUILDING;
	xnnd_task_submit(stream->version->resources->planner, &build->task);
	return 0;
}

static void on_planned(struct xnnd_plan_wait *wait, struct xnnd_cached_plan *plan, int code, struct xnnd_error *err)
{
	struct xnnd_stream *stream = XNND_CONTAINER(wait, struct xnnd_stream, plan_wait);
	struct xnnd_error own_err;

	if (code < 0) {
		fail_to_open(stream, code, err);
		return;
	}
	stream->plan = plan;
	code = start_building(stream, &own_err);
	if (code < 0)
		fail_to_open(stream, code, &own_err);
}

/* A decoder's first step brings the shapes, so there is nothing to plan yet. */
static void open_decoder(struct xnnd_stream *stream)
{
	struct xnnd_error err;
	int r = xnnd_decoding_open(stream, &err);

	if (r == 0)
		r = start(stream, &err);
	if (r == 0)
		stream->ops->opened(stream, 0, NULL, -1);
	else
		fail_to_open(stream, r, &err);
}

static int check_inputs(struct xnnd_stream *stream, const struct xnnd_version *version, struct xnnd_error *err)
{
	if (version->decoder && (stream->shared || stream->rate))
		return xnnd_error_set(err, -EINVAL,
				      "model \"%s\" is a decoder: its stream takes tokens over the socket, not blocks",
				      version->config->name);
	if (version->decoder)
		return 0;

	int r = xnnd_inputs_check(version->model, stream->inputs, true, err);

	return r < 0 ? r : xnnd_stream_shapes_complete(version->model, version->config, stream->inputs, err);
}

/* Chooses the worker with the fewest streams, from the last, because plain requests go to the first that is free. */
static int place(struct xnnd_stream *stream, struct xnnd_version *version, struct xnnd_error *err)
{
	struct xnnd_workers *workers = version->resources->workers;

	if (version->realtime) {
		stream->worker = &version->realtime->worker;
		stream->replica = &version->realtime_replica;
		return xnnd_version_start_realtime(version, err);
	}
	for (unsigned i = workers->count; i-- > 0;) {
		const struct xnnd_replica *replica = xnnd_version_replica(version, i);

		if (replica && (!stream->worker || workers->all[i].n_streams < stream->worker->n_streams)) {
			stream->worker = &workers->all[i];
			stream->replica = replica;
		}
	}
	return 0;
}

static int check_limits(const struct xnnd_streams *streams, const struct xnnd_peer *peer, struct xnnd_error *err)
{
	const struct xnnd_limits *limits = peer->accounts->limits;

	if (streams->count >= limits->streams)
		return xnnd_error_set(err, -ENOSPC, "the daemon has %u streams open, which is its limit \"streams\"",
				      limits->streams);
	if (peer->user->n_streams >= limits->streams_per_user)
		return xnnd_error_set(err, -ENOSPC,
				      "this user has %u streams open, which is the limit \"streams_per_user\"",
				      limits->streams_per_user);
	return 0;
}

int xnnd_stream_open(struct xnnd_streams *streams, struct xnnd_stream *stream, struct xnnd_version *version,
		     struct xnnd_error *err)
{
	struct xnnd_peer *peer = stream->peer;
	int r = check_limits(streams, peer, err);

	if (r == 0)
		r = xnnd_loop_check_open(version->resources->loop, err);
	if (r == 0)
		r = check_inputs(stream, version, err);
	if (r == 0)
		r = place(stream, version, err);
	if (r < 0)
		return r;

	stream->streams = streams;
	stream->version = xnnd_version_ref(version);
	stream->pid = peer->pid;
	stream->plan_wait = (struct xnnd_plan_wait){
		.item = { .n_pending = &peer->user->n_streams, .rank = peer->user->n_streams },
		.request = { .inputs = stream->inputs, .stream = true },
		.done = on_planned,
	};
	streams->count++;
	stream->worker->n_streams++;
	peer->user->n_streams++;
	xnnd_loop_hold(version->resources->loop);
	if (version->decoder)
		open_decoder(stream);
	else
		xnnd_plans_find(&version->plans, &stream->plan_wait);
	return 0;
}

static int check_block(const struct xnnd_stream *stream, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_runner_side *in = &stream->runner.in;

	for (const struct xnnd_wire_tensor *port = in->described; port < in->described + in->n_ports; port++) {
		const struct xnnd_tensor *given = &inputs[port->position];

		if (given->dtype == XNND_DTYPE_NONE && port->role == XNND_ROLE_CONTROL)
			continue;
		if (!given->data)
			return xnnd_error_set(err, -EINVAL, "input \"%s\" is missing", port->name);
		if (given->dtype != port->tensor.dtype || !xnnd_shape_equal(&given->shape, &port->tensor.shape))
			return xnnd_error_set(err, -EINVAL, "input \"%s\": this stream takes %s%s, not %s%s",
					      port->name, xnnd_dtype_name(port->tensor.dtype),
					      xnnd_shape_text(&port->tensor.shape).text, xnnd_dtype_name(given->dtype),
					      xnnd_shape_text(&given->shape).text);
	}
	return 0;
}

static void push_block(struct xnnd_stream *stream, const struct xnnd_tensor *inputs)
{
	struct xnnd_runner *runner = &stream->runner;
	struct xnnd_ring_slot *slot = xnnd_ring_input(&runner->ring, runner->ring.pushed);

	for (uint32_t i = 0; i < runner->in.n_ports; i++) {
		const void *data = inputs[runner->in.described[i].position].data;

		if (data)
			memcpy((char *)slot + runner->in.ports[i].offset, data, runner->in.ports[i].size);
	}
	slot->flags = stream->wants_reset ? XNND_RING_RESET : 0;
	stream->wants_reset = false;
	xnnd_ring_push(&runner->ring);
	xnnd_sleeper_wake(&stream->worker->sleeper);
}

int xnnd_stream_step(struct xnnd_stream *stream, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	if (stream->decoding)
		return xnnd_decoding_step(stream->decoding, inputs, err);

	int r = check_block(stream, inputs, err);

	if (r == 0)
		push_block(stream, inputs);
	return r;
}

int xnnd_stream_rewind(struct xnnd_stream *stream, int64_t length, struct xnnd_error *err)
{
	if (!stream->decoding)
		return xnnd_error_set(err, -EINVAL, "only a decoder's stream can be wound back");
	return xnnd_sequence_rewind(stream->decoding->sequence, length, err);
}

void xnnd_stream_reset(struct xnnd_stream *stream)
{
	if (stream->decoding)
		xnnd_decoding_reset(stream->decoding);
	else
		stream->wants_reset = true;
}
