/* stream.c: opening, reopening and closing. */
#include "client/stream.h"

#include <poll.h>
#include <stdlib.h>

/* Enough for most hosts; a stream that needs more is opened again once its block is known. */
#define FIRST_AUDIO_SLOTS 16

bool xnnd_link_hung_up(struct xnnd_link *link)
{
	/* Nothing is sent on this socket after the reply, so any event is its end. */
	if (poll(&(struct pollfd){ .fd = link->socket, .events = POLLIN }, 1, 0) > 0)
		atomic_store(&link->hung_up, true);
	return atomic_load(&link->hung_up);
}

static void free_link(struct xnnd_link *link)
{
	xnnd_ring_fini(&link->ring);
	close(link->socket);
	free(link);
}

/* Asks on a new connection. Gives a link whose ring is still to be mapped from the reply. */
static int request_link(const struct xnnd_stream *stream, struct xnnd_client *client, struct xnnd_link **link,
			struct xnnd_result **reply)
{
	struct xnnd_message request = {
		.header = { .type = XNND_FRAME_STREAM_OPEN, .flags = XNND_FLAG_SHARED, .n_numbers = 2, .n_strings = 1 },
		.numbers = (const int64_t[]){ stream->n_slots, stream->wanted_rate },
		.strings = &(const char *){ stream->model },
	};
	struct xnnd_client *own = NULL;

	if (!(*link = calloc(1, sizeof(**link))) || xnnd_client_new(client->path, &own) < 0) {
		free(*link);
		return xnnd_error_no_memory(&client->error);
	}
	xnnd_client_set_timeout(own, client->timeout_ns);

	int status = xnnd_client_call_with(own, &request, stream->given, stream->n_given, reply);

	if (status == 0) {
		(*link)->socket = own->fd;
		own->fd = -1;
	} else {
		client->error = own->error;
		free(*link);
	}
	xnnd_client_free(own);
	return status;
}

static int map_link(const struct xnnd_stream *stream, struct xnnd_link *link, struct xnnd_result *reply,
		    struct xnnd_error *err)
{
	int status = xnnd_ring_map(&link->ring, reply->fd, stream->input_stride, stream->output_stride);

	if (status == 0 && link->ring.n_slots < stream->n_slots)
		status = -EPROTO;
	if (status < 0)
		return xnnd_error_set(err, status, "cannot map the stream's memory: %s", strerror(-status));
	close(reply->fd);
	reply->fd = -1;
	return 0;
}

static int add_port(struct xnnd_stream_port *port, const struct xnnd_tensor_info *info, size_t *stride,
		    struct xnnd_error *err)
{
	const struct xnnd_tensor *tensor = &info->tensor;
	bool is_control = info->role == XNND_ROLE_CONTROL;

	if (!xnnd_dtype_size(tensor->dtype) || !xnnd_shape_is_valid(&tensor->shape) || (is_control && !tensor->data))
		return xnnd_error_set(err, -EPROTO, "the daemon did not describe \"%s\" fully", info->name);
	port->offset = xnnd_ring_slot_add(stride, tensor);
	if (!is_control)
		return 0;

	size_t count = xnnd_shape_count(&tensor->shape);

	if (!(port->values = calloc(count + 1, sizeof(*port->values))))
		return xnnd_error_no_memory(err);
	for (size_t i = 0; i < count; i++)
		atomic_init(&port->values[i], xnnd_element_get(tensor->dtype, tensor->data, i));
	return 0;
}

static int lay_out(struct xnnd_stream *stream, struct xnnd_error *err)
{
	const struct xnnd_header *header = &stream->description->frame.header;
	int64_t audio[XNND_N_AUDIO_NUMBERS];

	if (!(stream->ports = calloc(header->n_inputs + header->n_outputs + 1, sizeof(*stream->ports))))
		return xnnd_error_no_memory(err);
	stream->n_inputs = header->n_inputs;
	stream->n_outputs = header->n_outputs;
	stream->input_stride = stream->output_stride = sizeof(struct xnnd_ring_slot);
	for (size_t i = 0; i < stream->n_inputs + stream->n_outputs; i++) {
		int status = add_port(&stream->ports[i], &stream->description->tensors[i],
				      i < stream->n_inputs ? &stream->input_stride : &stream->output_stride, err);

		if (status < 0)
			return status;
	}
	xnnd_signals_find(stream->description, &stream->in, &stream->out);
	xnnd_audio_numbers(stream->description, audio);
	if (stream->in.layout.n_channels)
		stream->audio = (struct xnnd_stream_audio){
			.rate = (uint32_t)audio[XNND_AUDIO_RATE],
			.block = (uint32_t)audio[XNND_AUDIO_BLOCK],
			.n_input_channels = stream->in.layout.n_channels,
			.n_output_channels = stream->out.layout.n_channels,
			.block_latency = (uint32_t)audio[XNND_AUDIO_LATENCY],
		};
	/* A daemon from before resampling ignores the rate. */
	if (stream->audio.rate && stream->wanted_rate && stream->audio.rate != stream->wanted_rate)
		return xnnd_error_set(err, -ENOTSUP, "this daemon cannot convert from %u Hz to the model's %u Hz",
				      stream->wanted_rate, stream->audio.rate);
	return 0;
}

/* Returns the slots that xnnd_stream_process() needs, or -errno. */
static int plan_latency(struct xnnd_stream *stream, const struct xnnd_stream_options *options, struct xnnd_error *err)
{
	if (!stream->audio.block)
		return xnnd_error_set(err, -ENOTSUP, "model \"%s\" has no \"audio\" settings in the config",
				      stream->model);
	for (size_t i = 0; i < stream->n_inputs; i++)
		if (i != stream->in.index && !stream->ports[i].values)
			return xnnd_error_set(err, -ENOTSUP,
					      "a signal is not enough for model \"%s\": list input \"%s\" in "
					      "\"constants\", \"controls\" or \"state\"",
					      stream->model, xnnd_result_input(stream->description, i)->name);

	uint64_t latency = xnnd_adaptor_latency(stream->audio.block, options);
	uint64_t n_slots = XNND_DIV_UP(latency, stream->audio.block) + 2;

	if (n_slots > XNND_RING_MAX_SLOTS || latency + stream->audio.block_latency > INT32_MAX)
		return xnnd_error_set(err, -EINVAL, "the latency would be more than %d blocks",
				      XNND_RING_MAX_SLOTS - 2);
	stream->adaptor.latency = latency;
	stream->audio.latency = (uint32_t)latency + stream->audio.block_latency;
	return (int)n_slots;
}

static int copy_given(struct xnnd_stream *stream, const struct xnnd_stream_options *options, struct xnnd_error *err)
{
	if (!(stream->given = calloc(options->n_inputs + 1, sizeof(*stream->given))))
		return xnnd_error_no_memory(err);
	for (size_t i = 0; i < options->n_inputs; i++) {
		const struct xnnd_input *input = &options->inputs[i];
		struct xnnd_input *copy = &stream->given[stream->n_given++];

		if (!xnnd_dtype_size(input->tensor.dtype) || !xnnd_shape_is_valid(&input->tensor.shape))
			return xnnd_error_set(err, -EINVAL, "input %zu has no valid type and shape", i);

		size_t size = xnnd_tensor_bytes(input->tensor.dtype, &input->tensor.shape);
		void *data = input->tensor.data ? malloc(size + 1) : NULL;

		*copy = (struct xnnd_input){ input->name ? strdup(input->name) : NULL,
					     { input->tensor.dtype, input->tensor.shape, data } };
		if ((input->name && !copy->name) || (input->tensor.data && !data))
			return xnnd_error_no_memory(err);
		if (data)
			memcpy(data, input->tensor.data, size);
	}
	return 0;
}

static bool is_alike(const struct xnnd_result *a, const struct xnnd_result *b)
{
	const struct xnnd_header *header = &a->frame.header;
	int64_t audio[2][XNND_N_AUDIO_NUMBERS];

	xnnd_audio_numbers(a, audio[0]);
	xnnd_audio_numbers(b, audio[1]);
	audio[1][XNND_AUDIO_HISTORY] = audio[0][XNND_AUDIO_HISTORY]; /* which only the daemon deals with */
	if (header->n_inputs != b->frame.header.n_inputs || header->n_outputs != b->frame.header.n_outputs ||
	    memcmp(audio[0], audio[1], sizeof(audio[0])) != 0)
		return false;
	for (size_t i = 0; i < (size_t)header->n_inputs + header->n_outputs; i++) {
		const struct xnnd_tensor_info *x = &a->tensors[i], *y = &b->tensors[i];

		if (x->tensor.dtype != y->tensor.dtype || !xnnd_shape_equal(&x->tensor.shape, &y->tensor.shape) ||
		    x->role != y->role || x->position != y->position || x->scale != y->scale ||
		    x->zero_point != y->zero_point || strcmp(x->name, y->name) != 0)
			return false;
	}
	return true;
}

int xnnd_stream_check(struct xnnd_stream *stream)
{
	struct xnnd_ring_shared *shared = stream->newest->ring.shared;

	while (atomic_load(&stream->oldest->abandoned)) {
		struct xnnd_link *next = atomic_load(&stream->oldest->next);

		free_link(stream->oldest);
		stream->oldest = next;
	}
	/* Results that an old link still owes are given up once its daemon is known to be gone. */
	for (struct xnnd_link *link = stream->oldest; link != stream->newest; link = atomic_load(&link->next))
		xnnd_link_hung_up(link);
	if (xnnd_link_hung_up(stream->newest) || atomic_load(&shared->ended))
		return -EPIPE;
	return atomic_load(&shared->stale) ? -ESTALE : 0;
}

int xnnd_stream_reopen(struct xnnd_stream *stream, struct xnnd_client *client)
{
	struct xnnd_link *link;
	struct xnnd_result *reply;
	int status = request_link(stream, client, &link, &reply);

	if (status < 0)
		return status;
	if (is_alike(stream->description, reply))
		status = map_link(stream, link, reply, &client->error);
	else
		status = xnnd_error_set(&client->error, -EXDEV,
					"model \"%s\" now has other inputs, outputs or audio settings", stream->model);
	xnnd_result_free(reply);
	if (status < 0) {
		free_link(link);
		return status;
	}
	xnnd_stream_check(stream);
	atomic_store(&stream->newest->next, link);
	stream->newest = link;
	return 0;
}

/* Replaces the first link, before any use, with one that has more slots. */
static int deepen(struct xnnd_stream *stream, struct xnnd_client *client, uint32_t n_slots)
{
	stream->n_slots = n_slots;

	int status = xnnd_stream_reopen(stream, client);

	if (status == 0) {
		free_link(stream->oldest);
		stream->oldest = stream->newest;
	}
	return status;
}

static int init(struct xnnd_stream *stream, struct xnnd_client *client, const struct xnnd_stream_options *options)
{
	struct xnnd_error *err = &client->error;
	struct xnnd_link *link;
	int status;

	stream->wanted_rate = options->flags & XNND_STREAM_RATE ? options->rate : 0;
	stream->n_slots = XNND_MAX(options->n_slots, options->max_frames ? FIRST_AUDIO_SLOTS : 0);
	if ((status = copy_given(stream, options, err)) < 0 ||
	    (status = request_link(stream, client, &link, &stream->description)) < 0)
		return status;
	stream->oldest = stream->newest = link;
	if ((status = lay_out(stream, err)) < 0 || (status = map_link(stream, link, stream->description, err)) < 0)
		return status;

	int n_needed = options->max_frames ? plan_latency(stream, options, err) : 0;

	if (n_needed < 0)
		return n_needed;
	if ((uint32_t)n_needed > link->ring.n_slots && (status = deepen(stream, client, (uint32_t)n_needed)) < 0)
		return status;
	stream->push_link = stream->pull_link = stream->newest;
	stream->n_slots = stream->newest->ring.n_slots;
	return options->max_frames && xnnd_adaptor_init(stream) < 0 ? xnnd_error_no_memory(err) : 0;
}

int xnnd_stream_open(struct xnnd_client *client, const char *model, const struct xnnd_stream_options *options,
		     struct xnnd_stream **out)
{
	static const struct xnnd_stream_options defaults;

	if (options && (options->flags & ~(uint32_t)(XNND_STREAM_FIXED_FRAMES | XNND_STREAM_RATE)))
		return xnnd_error_set(&client->error, -ENOTSUP, "this libxnnd does not know the flags %#x",
				      options->flags);

	struct xnnd_stream *stream = calloc(1, sizeof(*stream));
	int status = stream && (stream->model = strdup(model)) ? init(stream, client, options ? options : &defaults)
							       : xnnd_error_no_memory(&client->error);

	if (status == 0)
		*out = stream;
	else
		xnnd_stream_close(stream);
	return status;
}

void xnnd_stream_close(struct xnnd_stream *stream)
{
	if (!stream)
		return;
	for (struct xnnd_link *link = stream->oldest, *next; link; link = next) {
		next = atomic_load(&link->next);
		free_link(link);
	}
	for (size_t i = 0; i < stream->n_inputs + stream->n_outputs; i++)
		free(stream->ports[i].values);
	for (size_t i = 0; i < stream->n_given; i++) {
		free((void *)stream->given[i].name);
		free((void *)stream->given[i].tensor.data);
	}
	xnnd_adaptor_fini(&stream->adaptor);
	xnnd_result_free(stream->description);
	free(stream->given);
	free(stream->ports);
	free(stream->model);
	free(stream);
}

const struct xnnd_result *xnnd_stream_description(const struct xnnd_stream *stream)
{
	return stream->description;
}

const struct xnnd_stream_audio *xnnd_stream_audio(const struct xnnd_stream *stream)
{
	return &stream->audio;
}
