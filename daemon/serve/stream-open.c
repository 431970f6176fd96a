#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/front/socket/tensors.h"
#include "daemon/serve/stream.h"
#include "daemon/text.h"

#define DEFAULT_SLOTS 4

/* The loop fills it, the planner makes the stream from it, and the loop answers. */
struct opening {
	struct xnnd_task task;
	struct xnnd_request *request;
	struct xnnd_stream *stream;
	const struct xnnd_seat *seat;
	bool shared;
	uint32_t n_slots;
	struct xnnd_limits limits;
	_Atomic bool cancelled;

	int fd, status;
	struct xnnd_error err;
	struct xnnd_tensor inputs[]; /* by the model's positions */
};

static int check_limits(const struct xnnd_request *request, struct xnnd_error *err)
{
	const struct xnnd_limits *limits = &request->daemon->config->limits;

	if (request->daemon->streams->count >= limits->streams)
		return xnnd_error_set(err, -ENOSPC, "the daemon has %u streams open, which is its limit \"streams\"",
				      limits->streams);
	if (request->connection->endpoint.peer.user->n_streams >= limits->streams_per_user)
		return xnnd_error_set(err, -ENOSPC,
				      "this user has %u streams open, which is the limit \"streams_per_user\"",
				      limits->streams_per_user);
	return xnnd_daemon_check_open(request->daemon, err);
}

static int read_slots(struct opening *opening)
{
	struct xnnd_list numbers = opening->request->frame.numbers;
	int64_t wanted = xnnd_list_number(&numbers);

	if (wanted < 0 || wanted > XNND_RING_MAX_SLOTS)
		return xnnd_error_set(&opening->err, -EINVAL, "a ring has at most %d slots, not %" PRId64,
				      XNND_RING_MAX_SLOTS, wanted);
	opening->shared = opening->request->frame.header.flags & XNND_FLAG_SHARED;
	for (opening->n_slots = 1; opening->shared && opening->n_slots < (wanted ? wanted : DEFAULT_SLOTS);)
		opening->n_slots *= 2;
	return 0;
}

static int read_inputs(struct opening *opening, const struct xnnd_version *version)
{
	struct xnnd_error *err = &opening->err;
	int status = xnnd_frame_stream_inputs(&opening->request->frame, version->model, opening->inputs, err);

	if (status == 0)
		status = xnnd_inputs_check(version->model, opening->inputs, true, err);
	return status < 0 ? status : xnnd_stream_model_complete(version, opening->inputs, err);
}

static int charge(struct opening *opening, size_t bytes)
{
	struct xnnd_stream *stream = opening->stream;
	struct xnnd_user *user = stream->connection->endpoint.peer.user;
	const struct xnnd_limits *limits = &opening->limits;

	if (bytes > limits->request_bytes)
		return xnnd_error_set(
			&opening->err, -ENOSPC, "a stream of %u slots needs %s, and the limit is %s (request_bytes)",
			opening->n_slots, xnnd_size_text(bytes).text, xnnd_size_text(limits->request_bytes).text);
	if (user->stream_bytes + bytes > limits->stream_bytes_per_user)
		return xnnd_error_set(&opening->err, -ENOSPC,
				      "this user's streams would need %s, and the limit is %s (stream_bytes_per_user)",
				      xnnd_size_text(user->stream_bytes + bytes).text,
				      xnnd_size_text(limits->stream_bytes_per_user).text);

	int status = xnnd_budget_check(&stream->daemon->budget, bytes, "the stream", &opening->err);

	if (status < 0)
		return status;
	xnnd_budget_charge(&stream->daemon->budget, bytes);
	user->stream_bytes += bytes;
	stream->charged = bytes;
	return 0;
}

static int make_ring(struct opening *opening)
{
	struct xnnd_stream *stream = opening->stream;
	struct xnnd_runner *runner = &stream->tenant.runner;
	int status = charge(opening, xnnd_runner_bytes(runner, opening->n_slots));

	if (status == 0)
		status = xnnd_runner_allocate(runner, &opening->err);
	if (status < 0)
		return status;
	status = xnnd_ring_create(&runner->ring, opening->n_slots, runner->in.stride, runner->out.stride,
				  stream->version->config->realtime.poll_us, &opening->fd);
	if (status < 0)
		return xnnd_error_set(&opening->err, -ENOSPC, "cannot make the stream's memory: %s", strerror(-status));
	/* A step may leave a control out. */
	for (uint32_t i = 0; i < runner->in.n_ports; i++)
		if (runner->in.described[i].has_data)
			memcpy((char *)xnnd_ring_input(&runner->ring, runner->ring.pushed) + runner->in.ports[i].offset,
			       runner->in.described[i].tensor.data, runner->in.ports[i].size);
	return 0;
}

static void make_stream(struct xnnd_task *task)
{
	struct opening *opening = XNND_CONTAINER(task, struct opening, task);
	struct xnnd_version *version = opening->stream->version;
	struct xnnd_runner *runner = &opening->stream->tenant.runner;
	struct xnnd_error *err = &opening->err;
	struct xnnd_plan *plan = NULL;
	int status = opening->cancelled ? -ECANCELED : xnnd_stream_model_get_plan(version, opening->inputs, &plan, err);

	if (status == 0)
		status = xnnd_runner_init(runner, plan, XNND_MAX(version->config->audio_channels, 1), err);
	if (status == 0)
		status = make_ring(opening);
	if (status == 0)
		status = xnnd_version_make_instance(version, plan, opening->seat, &runner->instance, err);
	if (status == 0 && version->config->realtime.enabled)
		xnnd_realtime_lock_memory(&version->streaming->realtime);
	runner->model_stats = version->stats;
	opening->status = status;
}

static void describe(struct opening *opening, int fd)
{
	const struct xnnd_runner *runner = &opening->stream->tenant.runner;
	int64_t audio[XNND_N_AUDIO_NUMBERS];
	struct xnnd_message message = {
		.header = {
			.stream = opening->stream->id,
			.flags = opening->shared ? XNND_FLAG_SHARED : 0,
			.n_numbers = XNND_N_AUDIO_NUMBERS,
			.n_inputs = (uint16_t)runner->in.n_ports,
			.n_outputs = (uint16_t)runner->out.n_ports,
		},
		.numbers = audio,
		.inputs = runner->in.described,
		.outputs = runner->out.described,
	};

	xnnd_describe_audio(opening->stream->version, audio);
	audio[XNND_AUDIO_AXIS] += runner->n_channels > 1;
	if (xnnd_request_reply(opening->request, &message, fd) < 0)
		xnnd_stream_end(opening->stream, -EPIPE); /* its client will never learn its number */
}

static void answer(struct xnnd_task *task)
{
	struct opening *opening = XNND_CONTAINER(task, struct opening, task);
	struct xnnd_stream *stream = opening->stream;
	struct xnnd_tenant *tenant = &stream->tenant;
	int status = opening->status;

	if (opening->cancelled)
		status = xnnd_error_set(&opening->err, -ECANCELED, "the client has gone");
	if (status == 0)
		tenant->watch = opening->shared ? xnnd_host_choose_watch(tenant->host) : XNND_WATCH_LOOP;
	if (status == 0 && tenant->watch == XNND_WATCH_RELAY)
		status = xnnd_relay_start(&stream->relay, tenant, &opening->err);
	if (opening->fd >= 0 && (status < 0 || !opening->shared)) {
		close(opening->fd);
		opening->fd = -1;
	}
	if (status == 0) {
		xnnd_stream_start(stream);
		describe(opening, opening->fd);
	} else {
		xnnd_stream_dispose(stream);
		xnnd_request_fail(opening->request, status, &opening->err);
	}
	free(opening);
}

static struct xnnd_stream *new_stream(struct xnnd_request *request, struct xnnd_version *version)
{
	struct xnnd_stream *stream = calloc(1, sizeof(*stream));

	if (!stream)
		return NULL;
	stream->daemon = request->daemon;
	stream->version = xnnd_version_ref(version);
	stream->connection = request->connection;
	stream->pid = request->connection->endpoint.peer.pid;
	xnnd_chain_init(&stream->turns);
	stream->daemon->streams->count++;
	stream->connection->endpoint.peer.user->n_streams++;
	xnnd_daemon_hold(stream->daemon);
	return stream;
}

static void cancel(struct xnnd_request *request)
{
	((struct opening *)request->data)->cancelled = true;
}

static int begin(struct opening *opening, struct xnnd_version *version)
{
	struct xnnd_request *request = opening->request;
	int status = check_limits(request, &opening->err);

	if (status == 0)
		status = read_slots(opening);
	if (status == 0)
		status = read_inputs(opening, version);
	if (status < 0)
		return status;
	opening->stream = new_stream(request, version);
	if (!opening->stream)
		return xnnd_error_no_memory(&opening->err);
	opening->seat = xnnd_stream_place(opening->stream, &opening->err);
	if (!opening->seat) {
		xnnd_stream_dispose(opening->stream);
		return -ENOSPC;
	}
	request->data = opening;
	request->cancel = cancel;
	opening->limits = request->daemon->config->limits;
	opening->task = (struct xnnd_task){ .run = make_stream, .done = answer };
	xnnd_loader_submit(request->daemon->planner, &opening->task);
	return 0;
}

void xnnd_handle_stream_open(struct xnnd_request *request)
{
	struct xnnd_version *version = xnnd_request_find_version(request);

	if (!version)
		return;

	size_t n_inputs = xnnd_model_info(version->model)->n_inputs;
	struct opening *opening = calloc(1, sizeof(*opening) + n_inputs * sizeof(*opening->inputs));

	if (!opening) {
		xnnd_request_fail_no_memory(request);
		return;
	}
	opening->request = request;
	opening->fd = -1;

	int status = begin(opening, version);

	if (status < 0) {
		xnnd_request_fail(request, status, &opening->err);
		free(opening);
	}
}
