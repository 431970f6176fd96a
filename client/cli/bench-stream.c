/* bench-stream.c: `xnnctl bench --via stream`. Each call copies a block in, waits, and copies its result out. */
#include <stdlib.h>

#include "client/cli/bench.h"
#include "client/cli/feed.h"

struct state {
	const struct xnnd_client *client;
	struct xnnd_stream *stream;
	void **data; /* the inputs, then the outputs; NULL for a control without a file */
};

static void close_stream(void *data)
{
	struct state *state = data;

	for (size_t i = 0; state->data && i < state->stream->n_inputs + state->stream->n_outputs; i++)
		free(state->data[i]);
	xnnd_stream_close(state->stream);
	free(state->data);
	free(state);
}

/* The files' first block, and noise where there is no file. */
static int make_block(struct state *state, struct feed *feed, struct xnnd_error *err)
{
	const struct xnnd_stream *stream = state->stream;

	if (!(state->data = calloc(stream->n_inputs + stream->n_outputs + 1, sizeof(*state->data))))
		return xnnd_error_no_memory(err);
	for (size_t i = 0; i < stream->n_inputs + stream->n_outputs; i++) {
		const struct xnnd_tensor_info *info = &stream->description->tensors[i];
		struct array array;

		if (info->role == XNND_ROLE_CONTROL && !feed->inputs->paths[info->position])
			continue;

		int rc = array_init(&array, info->tensor.dtype, &info->tensor.shape, err);

		if (rc < 0)
			return rc;
		array_fill_noise(&array, i);
		state->data[i] = array.data;
	}

	int rc = feed_next(feed, stream, state->data, err);

	return rc == 0 ? xnnd_error_set(err, -EINVAL, "the files hold no block") : XNND_MIN(rc, 0);
}

static int open_stream(struct cli *cli, struct inputs *inputs, void **out)
{
	struct state *state = calloc(1, sizeof(*state));
	struct feed feed;

	if (!state)
		return xnnd_error_no_memory(&cli->err);
	state->client = cli->client;

	int rc = feed_init(&feed, cli, inputs, true);

	/* One slot stays in the cache. */
	if (rc == 0 && (rc = feed_open(&feed, cli, 1, &state->stream)) == 0)
		rc = make_block(state, &feed, &cli->err);
	feed_fini(&feed);
	if (rc < 0)
		close_stream(state);
	else
		*out = state;
	return rc;
}

static int call_stream(void *data, uint64_t *compute_ns, struct xnnd_error *err)
{
	struct state *state = data;
	struct xnnd_stream *stream = state->stream;
	int rc = xnnd_stream_push(stream, (const void *const *)state->data);

	/* A full ring holds a block that timed out. */
	if (rc == -EAGAIN && feed_wait(stream, state->client, err) == 0) {
		xnnd_stream_pull(stream, state->data + stream->n_inputs, NULL);
		rc = xnnd_stream_push(stream, (const void *const *)state->data);
	}
	if (rc == 0 && (rc = feed_wait(stream, state->client, err)) == 0)
		rc = xnnd_stream_pull(stream, state->data + stream->n_inputs, compute_ns);
	return feed_explain(rc, err);
}

const struct bench_path bench_via_stream = { "stream", open_stream, call_stream, close_stream };
