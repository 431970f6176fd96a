#include "daemon/front/http/sequence.h"

#include <stdlib.h>
#include <string.h>

struct sequence {
	struct xnnd_stream stream;
	struct xnnd_http_sequences *sequences;
	struct xnnd_peer peer;
	struct xnnd_dlist link;	 /* among the open ones, until its last step has come */
	struct xnnd_dlist steps; /* in the order of their arrival, through their waiter.link */
	bool is_running;	 /* the first of them */
	uint64_t idle_since_ms;

	/* All that follows is in the region. The arrays are by the model's positions. */
	struct xnnd_region region;
	const char *id;
	struct xnnd_tensor *inputs, *outputs;
	void **output_data;
};

static struct sequence *sequence_of(struct xnnd_stream *stream)
{
	return XNND_CONTAINER(stream, struct sequence, stream);
}

static struct xnnd_http_sequence_step *first_step(const struct sequence *sequence)
{
	return XNND_CONTAINER(sequence->steps.next, struct xnnd_http_sequence_step, waiter.link);
}

static void answer(struct xnnd_http_sequence_step *step, int code, const struct xnnd_error *err)
{
	xnnd_dlist_remove(&step->waiter.link);
	step->job->ops->done(step->job, code, code < 0 ? err : NULL);
}

static int place_inputs(struct sequence *sequence, const struct xnnd_model *model, const struct xnnd_job *job,
			struct xnnd_error *err)
{
	memset(sequence->inputs, 0, xnnd_model_info(model)->n_inputs * sizeof(*sequence->inputs));
	return xnnd_inputs_place(model, job->given, job->n_given, true, sequence->inputs, err);
}

/* A step that is refused leaves the state as it was. */
static int run_step(struct sequence *sequence, struct xnnd_job *job, struct xnnd_error *err)
{
	struct xnnd_stream *stream = &sequence->stream;
	const struct xnnd_runner_side *out = &stream->runner.out;
	int r = place_inputs(sequence, stream->version->model, job, err);

	if (r < 0)
		return r;
	for (uint32_t i = 0; i < out->n_ports; i++) {
		sequence->outputs[out->described[i].position] = out->described[i].tensor;
		sequence->output_data[out->described[i].position] = NULL;
	}
	job->version = stream->version;
	job->outputs = sequence->output_data;
	r = job->ops->prepare(job, sequence->outputs, err);
	return r < 0 ? r : xnnd_stream_step(stream, sequence->inputs, err);
}

static void on_idle_timer(uv_timer_t *timer);

static void advance(struct sequence *sequence)
{
	struct xnnd_http_sequences *sequences = sequence->sequences;
	struct xnnd_error err;

	if (sequence->stream.state != XNND_STREAM_OPEN)
		return;
	while (!sequence->is_running && !xnnd_dlist_is_empty(&sequence->steps)) {
		int r = run_step(sequence, first_step(sequence)->job, &err);

		sequence->is_running = r == 0;
		if (r < 0)
			answer(first_step(sequence), r, &err);
	}
	if (sequence->is_running)
		return;
	sequence->idle_since_ms = uv_now(&sequences->service->loop->uv);
	if (xnnd_dlist_is_empty(&sequence->link))
		xnnd_stream_close(&sequence->stream, -EPIPE);
	else if (!uv_is_active((uv_handle_t *)&sequences->idle_timer))
		uv_timer_start(&sequences->idle_timer, on_idle_timer,
			       sequences->service->models->config->http.sequence_idle_ms, 0);
}

static void end(struct sequence *sequence)
{
	xnnd_dlist_remove(&sequence->link);
	advance(sequence);
}

static void on_idle_timer(uv_timer_t *timer)
{
	struct xnnd_http_sequences *sequences = XNND_CONTAINER(timer, struct xnnd_http_sequences, idle_timer);
	uint64_t allowed_ms = sequences->service->models->config->http.sequence_idle_ms;
	uint64_t next_ms = UINT64_MAX;

	XNND_DLIST_FOR_EACH(struct sequence, sequence, &sequences->open, link) {
		uint64_t idle_ms = uv_now(timer->loop) - sequence->idle_since_ms;

		if (!xnnd_dlist_is_empty(&sequence->steps))
			continue;
		if (idle_ms >= allowed_ms)
			end(sequence);
		else
			next_ms = XNND_MIN(next_ms, allowed_ms - idle_ms);
	}
	if (next_ms != UINT64_MAX)
		uv_timer_start(timer, on_idle_timer, next_ms, 0);
}

static void fail_steps(struct sequence *sequence, int code, const struct xnnd_error *err)
{
	xnnd_dlist_remove(&sequence->link);
	while (!xnnd_dlist_is_empty(&sequence->steps))
		answer(first_step(sequence), code, err);
}

static void on_opened(struct xnnd_stream *stream, int code, const struct xnnd_error *err, int fd XNND_UNUSED)
{
	if (code < 0)
		fail_steps(sequence_of(stream), code, err);
	else
		advance(sequence_of(stream));
}

static void on_stepped(struct xnnd_stream *stream, struct xnnd_ring_slot *slot, int code, const struct xnnd_error *err)
{
	struct sequence *sequence = sequence_of(stream);
	const struct xnnd_runner_side *out = &stream->runner.out;

	for (uint32_t i = 0; code == 0 && i < out->n_ports; i++) {
		void *wanted = sequence->output_data[out->described[i].position];

		if (wanted)
			memcpy(wanted, (char *)slot + out->ports[i].offset, out->ports[i].size);
	}
	sequence->is_running = false;
	answer(first_step(sequence), code, err);
	advance(sequence);
}

static void on_freed(struct xnnd_stream *stream)
{
	struct sequence *sequence = sequence_of(stream);
	struct xnnd_error err;

	/* Steps are left only if the stream was ended from outside. */
	xnnd_error_set(&err, 0, "permission denied: this user may no longer use the model");
	fail_steps(sequence, -EACCES, &err);
	if (sequence->peer.user)
		xnnd_peer_fini(&sequence->peer);
	xnnd_region_fini(&sequence->region);
	free(sequence);
}

static int allocate(struct sequence *sequence, const char *id, const struct xnnd_model_info *info)
{
	struct xnnd_region *region = &sequence->region;

	sequence->id = xnnd_region_string(region, id, strlen(id));
	sequence->inputs = xnnd_region_alloc(region, info->n_inputs, sizeof(*sequence->inputs));
	sequence->outputs = xnnd_region_alloc(region, info->n_outputs, sizeof(*sequence->outputs));
	sequence->output_data = xnnd_region_alloc(region, info->n_outputs, sizeof(*sequence->output_data));
	return sequence->id && sequence->inputs && sequence->outputs && sequence->output_data ? 0 : -ENOMEM;
}

/* The first step's inputs give the stream its shapes. Unless this fails, it has taken @step. */
static int open_stream(struct sequence *sequence, struct xnnd_http_sequence_step *step, struct xnnd_version *version,
		       struct xnnd_error *err)
{
	static const struct xnnd_stream_ops ops = { on_opened, on_stepped, on_freed };
	const struct xnnd_model_info *info = xnnd_model_info(version->model);

	if (allocate(sequence, step->request->sequence_id, info) < 0 ||
	    xnnd_peer_copy(&sequence->peer, step->job->peer) < 0)
		return xnnd_error_no_memory(err);

	int r = place_inputs(sequence, version->model, step->job, err);

	if (r < 0)
		return r;
	/* A step has an axis of channels before the model's own axes, and an opening does not. */
	if (info->audio_input >= 0 && version->config->audio_channels > 1) {
		struct xnnd_shape *shape = &sequence->inputs[info->audio_input].shape;

		*shape = xnnd_shape_from(shape, XNND_MIN(shape->rank, 1));
	}
	sequence->stream =
		(struct xnnd_stream){ .ops = &ops, .peer = &sequence->peer, .inputs = sequence->inputs, .n_slots = 1 };
	xnnd_dlist_append(&sequence->steps, &step->waiter.link);
	if (!step->request->sequence_end)
		xnnd_dlist_append(&step->sequences->open, &sequence->link);
	r = xnnd_stream_open(&step->sequences->service->streams, &sequence->stream, version, err);
	if (r < 0)
		xnnd_dlist_remove(&step->waiter.link);
	/* Too many streams are no fault of the request, and another replica may have room. */
	return r == -ENOSPC ? -EBUSY : r;
}

static int start(struct xnnd_http_sequence_step *step, struct xnnd_version *version, struct xnnd_error *err)
{
	struct sequence *sequence = calloc(1, sizeof(*sequence));

	if (!sequence)
		return xnnd_error_no_memory(err);
	sequence->sequences = step->sequences;
	xnnd_dlist_init(&sequence->steps);

	int r = open_stream(sequence, step, version, err);

	if (r < 0)
		on_freed(&sequence->stream);
	return r;
}

static struct sequence *find(const struct xnnd_http_sequence_step *step)
{
	XNND_DLIST_FOR_EACH(struct sequence, sequence, &step->sequences->open, link)
		if (sequence->peer.user == step->job->peer->user &&
		    strcmp(sequence->id, step->request->sequence_id) == 0 &&
		    strcmp(sequence->stream.version->config->name, step->job->model) == 0)
			return sequence;
	return NULL;
}

/* Unless this fails, it has taken @step. */
static int join(struct xnnd_http_sequence_step *step, struct xnnd_version *version, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct sequence *sequence = find(step);

	if (!info->stateful && !info->audio_block)
		return xnnd_error_set(
			err, -EINVAL,
			"model \"%s\" keeps no state, so it takes no sequence_id. If an output is to come back "
			"as an input, pair them in the config's \"state\"",
			step->job->model);
	if (step->request->sequence_start) {
		if (sequence)
			end(sequence);
		return start(step, version, err);
	}
	if (!sequence)
		return xnnd_error_set(
			err, -EINVAL,
			"sequence %.100s is not open: it has ended, was idle for too long (sequence_idle_ms), or "
			"began on another replica. Its first request must have sequence_start",
			step->request->sequence_id);
	xnnd_dlist_append(&sequence->steps, &step->waiter.link);
	if (step->request->sequence_end)
		xnnd_dlist_remove(&sequence->link);
	advance(sequence);
	return 0;
}

static void admit(struct xnnd_waiter *waiter)
{
	struct xnnd_http_sequence_step *step = XNND_CONTAINER(waiter, struct xnnd_http_sequence_step, waiter);
	struct xnnd_version *version;
	struct xnnd_error err;
	int r = xnnd_peer_find_version(step->job->peer, step->job->model, &version, &err);

	if (r == 0)
		r = join(step, version, &err);
	if (r == -EINPROGRESS)
		xnnd_waiters_add(&step->sequences->service->models->registry.loaded, waiter, admit);
	else if (r < 0)
		answer(step, r, &err);
}

void xnnd_http_sequence_submit(struct xnnd_http_sequence_step *step)
{
	admit(&step->waiter);
}

void xnnd_http_sequences_end_all(struct xnnd_http_sequences *sequences)
{
	uv_timer_stop(&sequences->idle_timer);
	XNND_DLIST_FOR_EACH(struct sequence, sequence, &sequences->open, link)
		end(sequence);
}

void xnnd_http_sequences_init(struct xnnd_http_sequences *sequences, struct xnnd_service *service)
{
	sequences->service = service;
	xnnd_dlist_init(&sequences->open);
	uv_timer_init(&service->loop->uv, &sequences->idle_timer);
}
