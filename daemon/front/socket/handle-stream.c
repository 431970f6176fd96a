/* The requests that open, step, reset, rewind and close a stream. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/front/socket/handlers.h"
#include "daemon/front/socket/tensors.h"
#include "daemon/serve/decoding.h"

#define DEFAULT_SLOTS 4

struct socket_stream {
	struct xnnd_stream stream;
	struct xnnd_connection *connection;
	struct xnnd_waiter connection_closed;
	struct xnnd_dlist link; /* in the connection's streams */
	struct xnnd_request *opening;
	struct xnnd_dlist requests;  /* steps, resets and a close, in order, through their waiter.link */
	struct xnnd_buffer *reply;   /* if the first of them is a step that is under way */
	struct xnnd_tensor inputs[]; /* by the model's positions: the opening's, and then each step's */
};

static struct socket_stream *owner_of(struct xnnd_stream *stream)
{
	return XNND_CONTAINER(stream, struct socket_stream, stream);
}

/* Answering it takes it out of the list. */
static struct xnnd_request *first_request(const struct socket_stream *owner)
{
	return XNND_CONTAINER(owner->requests.next, struct xnnd_request, waiter.link);
}

static void fail_as_unknown(struct xnnd_request *request)
{
	struct xnnd_error err;

	xnnd_error_set(&err, 0, "this connection has no stream %u", request->frame.header.stream);
	xnnd_request_fail(request, -ENOENT, &err);
}

/* With a NULL @slot, the data is left out. A decoder's reply has its length as a number, which the caller sets. */
static struct xnnd_message step_reply(struct xnnd_stream *stream, const struct xnnd_request *request,
				      struct xnnd_ring_slot *slot)
{
	static const int64_t no_length;
	const struct xnnd_runner_side *out = &stream->runner.out;

	for (uint32_t i = 0; i < out->n_ports; i++) {
		out->described[i].has_data = true;
		out->described[i].tensor.data = slot ? (char *)slot + out->ports[i].offset : NULL;
	}
	return (struct xnnd_message){
		.header = {
			.type = XNND_FRAME_STREAM_STEP,
			.id = request->frame.header.id,
			.time_ns = slot ? slot->compute_ns : 0,
			.stream = stream->id,
			.flags = stream->version->retired ? XNND_FLAG_STALE : 0,
			.n_numbers = stream->decoding != NULL,
			.n_outputs = (uint16_t)out->n_ports,
		},
		.numbers = &no_length,
		.outputs = out->described,
	};
}

/* Changes nothing unless the request is right and there is memory for its reply, so a refused step may be repeated. */
static void step(struct socket_stream *owner, struct xnnd_request *request)
{
	struct xnnd_stream *stream = &owner->stream;
	struct xnnd_message reply = step_reply(stream, request, NULL);
	struct xnnd_error err;
	int r = xnnd_frame_stream_inputs(&request->frame, stream->version->model, owner->inputs, &err);

	if (r == 0)
		r = xnnd_request_encode(request, &reply, &owner->reply, &err);
	if (r == 0)
		r = xnnd_stream_step(stream, owner->inputs, &err);
	if (r == 0)
		return;
	xnnd_buffer_free(owner->reply);
	owner->reply = NULL;
	xnnd_request_fail(request, r, &err);
}

static void rewind_stream(struct xnnd_stream *stream, struct xnnd_request *request)
{
	struct xnnd_list numbers = request->frame.numbers;
	struct xnnd_error err;
	int r = numbers.n_left ? xnnd_stream_rewind(stream, xnnd_list_number(&numbers), &err)
			       : xnnd_error_set(&err, -EINVAL, "stream rewind: the length is missing");

	if (r == 0)
		xnnd_request_reply(request, NULL, -1);
	else
		xnnd_request_fail(request, r, &err);
}

/* Any reply may close the connection, and so the stream. A close is answered once the stream is freed. */
static void advance(struct socket_stream *owner)
{
	struct xnnd_stream *stream = &owner->stream;

	while (stream->state == XNND_STREAM_OPEN && !owner->reply && !xnnd_dlist_is_empty(&owner->requests)) {
		struct xnnd_request *request = first_request(owner);
		struct xnnd_error err;

		if (request->frame.header.type == XNND_FRAME_STREAM_CLOSE) {
			xnnd_stream_close(stream, -EPIPE);
		} else if (stream->shared) {
			xnnd_error_set(&err, 0, "a shared stream is stepped and reset through its memory");
			xnnd_request_fail(request, -EINVAL, &err);
		} else if (request->frame.header.type == XNND_FRAME_STREAM_RESET) {
			xnnd_stream_reset(stream);
			xnnd_request_reply(request, NULL, -1);
		} else if (request->frame.header.type == XNND_FRAME_STREAM_REWIND) {
			rewind_stream(stream, request);
		} else {
			step(owner, request);
		}
	}
}

static void on_stepped(struct xnnd_stream *stream, struct xnnd_ring_slot *slot, int code, const struct xnnd_error *err)
{
	struct socket_stream *owner = owner_of(stream);
	struct xnnd_request *request = first_request(owner);
	struct xnnd_buffer *reply = owner->reply;

	owner->reply = NULL;
	if (code == 0) {
		struct xnnd_message message = step_reply(stream, request, slot);
		int64_t length = stream->decoding ? xnnd_sequence_length(stream->decoding->sequence) : 0;

		message.numbers = &length;
		xnnd_message_measure(&message);
		xnnd_message_write(&message, reply->data);
		xnnd_connection_send(request->connection, reply, message.header.size, -1);
		xnnd_request_finish(request);
	} else {
		xnnd_buffer_free(reply);
		xnnd_request_fail(request, code, err);
	}
	advance(owner);
}

static void on_freed(struct xnnd_stream *stream)
{
	struct socket_stream *owner = owner_of(stream);

	xnnd_dlist_remove(&owner->connection_closed.link);
	xnnd_dlist_remove(&owner->link);
	xnnd_buffer_free(owner->reply);
	while (!xnnd_dlist_is_empty(&owner->requests)) {
		struct xnnd_request *request = first_request(owner);

		if (request->frame.header.type == XNND_FRAME_STREAM_CLOSE)
			xnnd_request_reply(request, NULL, -1);
		else
			fail_as_unknown(request);
	}
	free(owner);
}

/* The model's audio numbers, as they are for this stream's slots. */
static void describe_blocks(const struct xnnd_stream *stream, int64_t audio[XNND_N_AUDIO_NUMBERS])
{
	const struct xnnd_converter_format *conversion = &stream->runner.conversion;

	xnnd_describe_audio(stream->version, audio);
	audio[XNND_AUDIO_AXIS] += stream->runner.n_channels > 1;
	if (!conversion->host_rate)
		return;
	audio[XNND_AUDIO_RATE] = conversion->host_rate;
	audio[XNND_AUDIO_BLOCK] = conversion->step;
	audio[XNND_AUDIO_AXIS] = 1;
	audio[XNND_AUDIO_LATENCY] = xnnd_converter_latency(conversion);
}

static void on_opened(struct xnnd_stream *stream, int code, const struct xnnd_error *err, int fd)
{
	struct xnnd_request *request = owner_of(stream)->opening;
	const struct xnnd_runner *runner = &stream->runner;
	int64_t audio[XNND_N_AUDIO_NUMBERS];

	if (code < 0) {
		xnnd_request_fail(request, code, err);
		return;
	}

	struct xnnd_message message = {
		.header = {
			.stream = stream->id,
			.flags = (stream->shared ? XNND_FLAG_SHARED : 0) | (stream->decoding ? XNND_FLAG_DECODER : 0),
			.n_numbers = XNND_N_AUDIO_NUMBERS,
			.n_inputs = (uint16_t)runner->in.n_ports,
			.n_outputs = (uint16_t)runner->out.n_ports,
		},
		.numbers = audio,
		.inputs = runner->in.described,
		.outputs = runner->out.described,
	};

	describe_blocks(stream, audio);
	if (xnnd_request_reply(request, &message, fd) < 0)
		xnnd_stream_close(stream, -EPIPE); /* its client will never learn its number */
}

static void on_connection_closed(struct xnnd_waiter *waiter)
{
	struct socket_stream *owner = XNND_CONTAINER(waiter, struct socket_stream, connection_closed);
	bool is_stopping = owner->connection->endpoint.service->loop->phase == XNND_DRAINING;

	xnnd_dlist_remove(&owner->link);
	xnnd_stream_close(&owner->stream, is_stopping ? -ESHUTDOWN : -EPIPE);
}

static int read_numbers(const struct xnnd_frame *frame, struct xnnd_stream *stream, struct xnnd_error *err)
{
	struct xnnd_list numbers = frame->numbers;
	int64_t wanted = xnnd_list_number(&numbers);
	int64_t rate = xnnd_list_number(&numbers);

	if (rate < 0 || rate > INT32_MAX)
		return xnnd_error_set(err, -EINVAL, "%" PRId64 " Hz is no rate", rate);
	if (wanted < 0 || wanted > XNND_RING_MAX_SLOTS)
		return xnnd_error_set(err, -EINVAL, "a ring has at most %d slots, not %" PRId64, XNND_RING_MAX_SLOTS,
				      wanted);
	stream->shared = frame->header.flags & XNND_FLAG_SHARED;
	stream->rate = (uint32_t)rate;
	stream->n_slots = 1;
	while (stream->shared && stream->n_slots < (wanted ? wanted : DEFAULT_SLOTS))
		stream->n_slots *= 2;
	return 0;
}

void xnnd_handle_stream_open(struct xnnd_request *request)
{
	static const struct xnnd_stream_ops ops = { on_opened, on_stepped, on_freed };
	struct xnnd_connection *connection = request->connection;
	struct xnnd_version *version = xnnd_request_find_version(request);
	struct xnnd_error err;

	if (!version)
		return;

	size_t n_inputs = xnnd_model_info(version->model)->n_inputs;
	struct socket_stream *owner = calloc(1, sizeof(*owner) + n_inputs * sizeof(owner->inputs[0]));

	if (!owner) {
		xnnd_request_fail_no_memory(request);
		return;
	}
	owner->stream =
		(struct xnnd_stream){ .ops = &ops, .peer = &connection->endpoint.peer, .inputs = owner->inputs };
	owner->connection = connection;
	owner->opening = request;
	xnnd_dlist_init(&owner->requests);
	xnnd_dlist_append(&connection->streams, &owner->link);
	xnnd_waiters_add(&connection->closing, &owner->connection_closed, on_connection_closed);

	int r = read_numbers(&request->frame, &owner->stream, &err);

	if (r == 0)
		r = xnnd_frame_stream_inputs(&request->frame, version->model, owner->inputs, &err);
	if (r == 0)
		r = xnnd_stream_open(&request->service->streams, &owner->stream, version, &err);
	if (r < 0) {
		on_freed(&owner->stream);
		xnnd_request_fail(request, r, &err);
	}
}

void xnnd_handle_stream_request(struct xnnd_request *request)
{
	XNND_DLIST_FOR_EACH(struct socket_stream, owner, &request->connection->streams, link) {
		if (owner->stream.state == XNND_STREAM_OPEN && owner->stream.id == request->frame.header.stream) {
			xnnd_dlist_append(&owner->requests, &request->waiter.link);
			advance(owner);
			return;
		}
	}
	fail_as_unknown(request);
}
