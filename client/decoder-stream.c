/* decoder-stream.c: the requests of xnnd/decoder.h. */
#include <stdlib.h>

#include "client/connection.h"
#include "include/xnnd/decoder.h"

struct xnnd_decoder_stream {
	struct xnnd_client *client;
	uint32_t number;
	size_t length;
};

static int open_on_connection(struct xnnd_decoder_stream *stream, const char *model)
{
	struct xnnd_message request = { .header = { .type = XNND_FRAME_STREAM_OPEN, .n_strings = 1 },
					.strings = &model };
	struct xnnd_result *reply;
	int rc = xnnd_client_call(stream->client, &request, NULL, &reply);

	if (rc < 0)
		return rc;
	stream->number = reply->frame.header.stream;
	if (!(reply->frame.header.flags & XNND_FLAG_DECODER))
		rc = xnnd_error_set(&stream->client->error, -EINVAL, "model \"%s\" has no \"decoder\" settings", model);
	xnnd_result_free(reply);
	return rc;
}

int xnnd_decoder_stream_open(struct xnnd_client *client, const char *model, struct xnnd_decoder_stream **out)
{
	struct xnnd_decoder_stream *stream = calloc(1, sizeof(*stream));

	if (!stream || xnnd_client_new(client->path, &stream->client) < 0) {
		free(stream);
		return xnnd_error_no_memory(&client->error);
	}
	xnnd_client_set_timeout(stream->client, client->timeout_ns);

	int rc = open_on_connection(stream, model);

	if (rc < 0) {
		client->error = stream->client->error;
		xnnd_decoder_stream_close(stream);
		return rc;
	}
	*out = stream;
	return 0;
}

void xnnd_decoder_stream_close(struct xnnd_decoder_stream *stream)
{
	if (!stream)
		return;
	xnnd_client_free(stream->client); /* a stream ends with its connection */
	free(stream);
}

const char *xnnd_decoder_stream_error(const struct xnnd_decoder_stream *stream)
{
	return xnnd_client_error(stream->client);
}

size_t xnnd_decoder_stream_length(const struct xnnd_decoder_stream *stream)
{
	return stream->length;
}

/* If that succeeds, the stream is @length long. */
static int call(struct xnnd_decoder_stream *stream, struct xnnd_message request, const struct xnnd_input *inputs,
		size_t n_inputs, size_t length, struct xnnd_result **out)
{
	if (stream->client->fd < 0)
		return xnnd_error_set(&stream->client->error, -ECONNRESET, "the stream has ended");
	request.header.stream = stream->number;

	int rc = xnnd_client_call_with(stream->client, &request, inputs, n_inputs, out);

	if (rc == 0)
		stream->length = length;
	return rc;
}

int xnnd_decoder_stream_step(struct xnnd_decoder_stream *stream, const int64_t *ids, size_t n_ids,
			     const struct xnnd_input *others, size_t n_others, struct xnnd_result **out)
{
	struct xnnd_message request = { .header.type = XNND_FRAME_STREAM_STEP };

	if (n_others >= XNND_FRAME_MAX_ITEMS || n_ids > XNND_MAX_ELEMENTS)
		return xnnd_error_set(&stream->client->error, -EINVAL, "a step cannot have so many tokens or inputs");

	struct xnnd_input *inputs = calloc(1 + n_others, sizeof(*inputs));

	if (!inputs)
		return xnnd_error_no_memory(&stream->client->error);
	inputs[0] = (struct xnnd_input){ "input_ids", { XNND_I64, XNND_SHAPE(1, (int64_t)n_ids), ids } };
	for (size_t i = 0; i < n_others; i++)
		inputs[1 + i] = others[i];

	int rc = call(stream, request, inputs, 1 + n_others, stream->length + n_ids, out);

	free(inputs);
	return rc;
}

int xnnd_decoder_stream_rewind(struct xnnd_decoder_stream *stream, size_t length)
{
	int64_t number = (int64_t)XNND_MIN(length, (size_t)INT32_MAX);
	struct xnnd_message request = { .header = { .type = XNND_FRAME_STREAM_REWIND, .n_numbers = 1 },
					.numbers = &number };

	return call(stream, request, NULL, 0, length, NULL);
}

int xnnd_decoder_stream_reset(struct xnnd_decoder_stream *stream)
{
	return call(stream, (struct xnnd_message){ .header.type = XNND_FRAME_STREAM_RESET }, NULL, 0, 0, NULL);
}
