#include "daemon/serve/stream-build.h"

#include "daemon/models/stream-shapes.h"

#include <string.h>

#include "daemon/serve/decoding.h"
#include "lib/base/text.h"

int xnnd_stream_charge(struct xnnd_stream *stream, size_t bytes, struct xnnd_error *err)
{
	const struct xnnd_accounts *accounts = stream->peer->accounts;
	size_t limit = accounts->limits->stream_bytes_per_user;
	size_t others_bytes = stream->peer->user->stream_bytes - stream->charged;

	if (bytes <= stream->charged) {
		xnnd_budget_refund(accounts->budget, stream->charged - bytes);
	} else if (others_bytes + bytes > limit) {
		return xnnd_error_set(err, -ENOSPC,
				      "this user's streams would need %s, and the limit is %s (stream_bytes_per_user)",
				      xnnd_size_text(others_bytes + bytes).text, xnnd_size_text(limit).text);
	} else {
		int r = xnnd_budget_reserve(accounts->budget, bytes - stream->charged, "the stream", err);

		if (r < 0)
			return r;
	}
	stream->peer->user->stream_bytes = others_bytes + bytes;
	stream->charged = bytes;
	return 0;
}

int xnnd_stream_reserve(struct xnnd_stream *stream, struct xnnd_error *err)
{
	struct xnnd_runner *runner = &stream->runner;
	const struct xnnd_version *version = stream->version;
	int r = xnnd_stream_shapes_check(version->model, version->config, xnnd_plan_info(stream->plan->plan), err);

	if (r == 0)
		r = xnnd_runner_init(runner, stream->plan->plan, XNND_MAX(version->config->audio_channels, 1), err);
	if (r == 0)
		r = xnnd_runner_set_rate(runner, stream->rate, err);
	if (r < 0)
		return r;
	runner->model_stats = stream->version->stats;

	size_t bytes = xnnd_runner_bytes(runner, stream->n_slots);
	size_t limit = stream->peer->accounts->limits->request_bytes;

	if (bytes > limit)
		return xnnd_error_set(err, -ENOSPC,
				      "a stream of %u slots needs %s, and the limit is %s (request_bytes)",
				      stream->n_slots, xnnd_size_text(bytes).text, xnnd_size_text(limit).text);
	return xnnd_stream_charge(stream, bytes, err);
}

static int make_ring(struct xnnd_stream *stream, int *fd, struct xnnd_error *err)
{
	struct xnnd_runner *runner = &stream->runner;
	int r = xnnd_ring_create(&runner->ring, stream->n_slots, runner->in.stride, runner->out.stride,
				 stream->version->config->realtime.poll_us, fd);

	if (r < 0)
		return xnnd_error_set(err, -ENOSPC, "cannot make the stream's memory: %s", strerror(-r));

	/* A step may leave a control out, so the first slot has their starting values. */
	char *slot = (char *)xnnd_ring_input(&runner->ring, runner->ring.pushed);

	for (uint32_t i = 0; i < runner->in.n_ports; i++)
		if (runner->in.described[i].has_data)
			memcpy(slot + runner->in.ports[i].offset, runner->in.described[i].tensor.data,
			       runner->in.ports[i].size);
	return 0;
}

/* The ring was locked when it was mapped. */
static void lock_memory(struct xnnd_stream *stream)
{
	xnnd_pages_add(&stream->pages, stream, sizeof(*stream));
	xnnd_runner_list_pages(&stream->runner, &stream->pages);
	xnnd_realtime_lock(stream->version->realtime, &stream->pages);
}

static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	return XNND_CONTAINER(checkpoint, struct xnnd_stream_build, checkpoint)->cancelled ? -ECANCELED : 0;
}

void xnnd_stream_build(struct xnnd_task *task)
{
	struct xnnd_stream_build *build = XNND_CONTAINER(task, struct xnnd_stream_build, task);
	struct xnnd_stream *stream = build->stream;
	int r = on_checkpoint(&build->checkpoint);

	build->checkpoint.reached = on_checkpoint;
	if (r == 0)
		r = xnnd_runner_allocate(&stream->runner, &build->err);
	if (r == 0)
		r = make_ring(stream, &build->fd, &build->err);
	if (r == 0)
		r = xnnd_cached_plan_make_instance(stream->plan, stream->replica, &build->checkpoint,
						   &stream->runner.instance, &build->err);
	if (r == 0 && stream->version->realtime)
		lock_memory(stream);
	build->code = r;
}

void xnnd_stream_free_memory(struct xnnd_task *task)
{
	struct xnnd_stream *stream = XNND_CONTAINER(task, struct xnnd_stream, disposal);

	xnnd_relay_stop(&stream->relay);
	xnnd_pages_fini(&stream->pages);
	xnnd_decoding_free(stream->decoding);
	xnnd_cached_plan_free_instance(stream->plan, stream->runner.instance);
	/* Only when the daemon stops may a client still have results to read. */
	if (stream->served.end_code != -ESHUTDOWN)
		xnnd_ring_discard(&stream->runner.ring);
	xnnd_runner_fini(&stream->runner);
	xnnd_budget_refund(stream->version->resources->budget, stream->charged);
}
