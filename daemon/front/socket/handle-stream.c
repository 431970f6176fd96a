/* A stream without shared memory has a ring all the same: the loop is its client, one block at a time. */
#include <stdlib.h>
#include <string.h>

#include "daemon/front/socket/tensors.h"
#include "daemon/serve/stream.h"

struct turn {
	struct xnnd_chain link;
	struct xnnd_request *request;
};

static struct xnnd_request *first_request(const struct xnnd_stream *stream)
{
	return XNND_CONTAINER(stream->turns.next, struct turn, link)->request;
}

static struct xnnd_request *take_first_request(struct xnnd_stream *stream)
{
	struct turn *turn = XNND_CONTAINER(stream->turns.next, struct turn, link);
	struct xnnd_request *request = turn->request;

	xnnd_chain_remove(&turn->link);
	free(turn);
	return request;
}

static void fail_as_unknown(struct xnnd_request *request)
{
	struct xnnd_error err;

	xnnd_error_set(&err, 0, "this connection has no stream %u", request->frame.header.stream);
	xnnd_request_fail(request, -ENOENT, &err);
}

/* @inputs are by the model's positions. Only a control may be left out. */
static int check_inputs(const struct xnnd_runner_side *in, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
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

/* With a NULL @slot, the data is left out. */
static struct xnnd_message step_reply(struct xnnd_stream *stream, const struct xnnd_request *request,
				      struct xnnd_ring_slot *slot)
{
	const struct xnnd_runner_side *out = &stream->tenant.runner.out;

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
			.n_outputs = (uint16_t)out->n_ports,
		},
		.outputs = out->described,
	};
}

static void push(struct xnnd_stream *stream, const struct xnnd_tensor *inputs)
{
	struct xnnd_runner *runner = &stream->tenant.runner;
	struct xnnd_ring_slot *slot = xnnd_ring_input(&runner->ring, runner->ring.pushed);

	for (uint32_t i = 0; i < runner->in.n_ports; i++) {
		const void *data = inputs[runner->in.described[i].position].data;

		if (data)
			memcpy((char *)slot + runner->in.ports[i].offset, data, runner->in.ports[i].size);
	}
	slot->flags = stream->wants_reset ? XNND_RING_RESET : 0;
	stream->wants_reset = false;
	xnnd_ring_push(&runner->ring);
	xnnd_worker_wake(stream->tenant.host->worker);
}

/* Changes nothing unless the request is right and there is memory for its reply, so a refused step may be repeated. */
static int step(struct xnnd_stream *stream, const struct xnnd_request *request, struct xnnd_error *err)
{
	const struct xnnd_model *model = stream->version->model;
	struct xnnd_tensor *inputs = calloc(xnnd_model_info(model)->n_inputs + 1, sizeof(*inputs));
	struct xnnd_message reply = step_reply(stream, request, NULL);
	int status = inputs ? xnnd_frame_stream_inputs(&request->frame, model, inputs, err) : xnnd_error_no_memory(err);

	if (status == 0)
		status = check_inputs(&stream->tenant.runner.in, inputs, err);
	if (status == 0)
		status = xnnd_request_encode(request, &reply, &stream->reply, err);
	if (status == 0)
		push(stream, inputs);
	free(inputs);
	return status;
}

/* A reply may close the connection. */
static void advance(struct xnnd_stream *stream)
{
	while (stream->connection && !stream->reply && !xnnd_chain_is_empty(&stream->turns)) {
		unsigned type = first_request(stream)->frame.header.type;
		struct xnnd_error err;
		int status;

		if (type == XNND_FRAME_STREAM_CLOSE) {
			xnnd_stream_end(stream, -EPIPE);
		} else if (stream->tenant.watch != XNND_WATCH_LOOP) {
			xnnd_error_set(&err, 0, "a shared stream is stepped and reset through its memory");
			xnnd_request_fail(take_first_request(stream), -EINVAL, &err);
		} else if (type == XNND_FRAME_STREAM_RESET) {
			stream->wants_reset = true;
			xnnd_request_reply(take_first_request(stream), NULL, -1);
		} else if ((status = step(stream, first_request(stream), &err)) < 0) {
			xnnd_request_fail(take_first_request(stream), status, &err);
		}
	}
}

void xnnd_stream_stepped(struct xnnd_letter *letter)
{
	struct xnnd_stream *stream = XNND_CONTAINER(letter, struct xnnd_stream, tenant.stepped);
	struct xnnd_runner *runner = &stream->tenant.runner;
	struct xnnd_ring_slot *slot = xnnd_ring_output(&runner->ring, runner->ring.pulled++);
	struct xnnd_request *request = take_first_request(stream);
	struct xnnd_message message = step_reply(stream, request, slot);
	struct xnnd_buffer *reply = stream->reply;
	const char *fault = runner->fault;
	struct xnnd_error err;

	stream->reply = NULL;
	if (slot->status == 0) {
		xnnd_message_measure(&message);
		xnnd_message_write(&message, reply->data);
		xnnd_connection_send(request->connection, reply, message.header.size, -1);
		xnnd_request_finish(request);
	} else {
		xnnd_buffer_free(reply);
		xnnd_error_set(&err, 0, "%s", fault ? fault : strerror(-slot->status));
		xnnd_request_fail(request, slot->status, &err);
	}
	advance(stream);
}

void xnnd_stream_flush_turns(struct xnnd_stream *stream)
{
	xnnd_buffer_free(stream->reply);
	while (!xnnd_chain_is_empty(&stream->turns)) {
		struct xnnd_request *request = take_first_request(stream);

		if (request->frame.header.type == XNND_FRAME_STREAM_CLOSE)
			xnnd_request_reply(request, NULL, -1);
		else
			fail_as_unknown(request);
	}
}

void xnnd_handle_stream_turn(struct xnnd_request *request)
{
	struct xnnd_stream *stream = xnnd_stream_find(request->connection, request->frame.header.stream);
	struct turn *turn = stream ? malloc(sizeof(*turn)) : NULL;

	if (!stream) {
		fail_as_unknown(request);
	} else if (!turn) {
		xnnd_request_fail_no_memory(request);
	} else {
		turn->request = request;
		xnnd_chain_append(&stream->turns, &turn->link);
		advance(stream);
	}
}
