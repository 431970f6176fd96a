#include "daemon/serve/decoding.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/models/inputs.h"
#include "daemon/serve/stream-build.h"

static bool describe_side(struct xnnd_runner_side *side, const struct xnnd_port *ports, uint32_t n_ports)
{
	side->stride = sizeof(struct xnnd_ring_slot);
	side->described = calloc(n_ports, sizeof(*side->described));
	side->ports = calloc(n_ports, sizeof(*side->ports));
	if (!side->described || !side->ports)
		return false;
	for (; side->n_ports < n_ports; side->n_ports++)
		side->described[side->n_ports] = xnnd_describe_port(&ports[side->n_ports], side->n_ports);
	return true;
}

static size_t ring_bytes(const struct xnnd_runner *runner)
{
	return xnnd_ring_size(1, runner->in.stride, runner->out.stride);
}

/* Makes the stream's charge that of its ring and @sequence_bytes. */
static int charge(const struct xnnd_decoding *decoding, size_t sequence_bytes, struct xnnd_error *err)
{
	return xnnd_stream_charge(decoding->stream, ring_bytes(&decoding->stream->runner) + sequence_bytes, err);
}

int xnnd_decoding_open(struct xnnd_stream *stream, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = xnnd_model_info(stream->version->model);
	struct xnnd_runner *runner = &stream->runner;
	struct xnnd_decoding *decoding = calloc(1, sizeof(*decoding));
	int fd;

	if (!decoding)
		return xnnd_error_no_memory(err);
	decoding->stream = stream;
	stream->decoding = decoding;
	if (!describe_side(&runner->in, info->inputs, info->n_inputs) ||
	    !describe_side(&runner->out, info->outputs, info->n_outputs))
		return xnnd_error_no_memory(err);
	runner->out.ports[0].offset = xnnd_ring_slot_add(&runner->out.stride, &runner->out.described[0].tensor);
	runner->model_stats = stream->version->stats;

	int r = xnnd_sequence_new(stream->version->decoder, stream->replica->workspace, stream->replica->threads,
				  &decoding->sequence);

	if (r < 0)
		return xnnd_error_no_memory(err);
	r = charge(decoding, xnnd_sequence_bytes(decoding->sequence), err);
	if (r < 0)
		return r;
	r = xnnd_ring_create(&runner->ring, 1, runner->in.stride, runner->out.stride, 0, &fd);
	if (r < 0)
		return xnnd_error_set(err, -ENOSPC, "cannot make the stream's memory: %s", strerror(-r));
	close(fd);
	return 0;
}

void xnnd_decoding_free(struct xnnd_decoding *decoding)
{
	if (!decoding)
		return;
	xnnd_sequence_free(decoding->sequence);
	xnnd_file_account(decoding->stream->version->file);
	free(decoding);
}

static void report(struct xnnd_decoding *decoding, int code, const struct xnnd_error *err)
{
	struct xnnd_stream *stream = decoding->stream;
	struct xnnd_ring_slot *slot = xnnd_ring_output(&stream->runner.ring, 0);

	xnnd_runner_count_block(&stream->runner, code, decoding->compute_ns);
	slot->compute_ns = decoding->compute_ns;
	decoding->has_step = false;
	stream->ops->stepped(stream, slot, code, err);
}

/* A stream that has ended abandons its planning. */
static int on_checkpoint(struct xnnd_checkpoint *checkpoint)
{
	return atomic_load(&XNND_CONTAINER(checkpoint, struct xnnd_decoding, checkpoint)->stream->served.end_code);
}

static int prepare_within(void *context, size_t max_bytes, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err)
{
	struct xnnd_decoding *decoding = context;

	return xnnd_sequence_prepare(decoding->sequence, &(struct xnnd_decoder_limits){ max_bytes, checkpoint }, err);
}

static void prepare(struct xnnd_task *task)
{
	struct xnnd_decoding *decoding = XNND_CONTAINER(task, struct xnnd_decoding, task);
	const struct xnnd_version *version = decoding->stream->version;
	struct xnnd_planning_order order = { prepare_within, decoding, &decoding->checkpoint };
	size_t n_plans = xnnd_sequence_n_plans_made(decoding->sequence);

	decoding->checkpoint.reached = on_checkpoint;
	decoding->code = xnnd_plan_maker_run(&version->plans.maker, &order, &decoding->err);
	xnnd_file_account(version->file);
	xnnd_count(&version->stats->plans_made, xnnd_sequence_n_plans_made(decoding->sequence) - n_plans);
}

static void shrink(struct xnnd_task *task)
{
	xnnd_sequence_shrink(XNND_CONTAINER(task, struct xnnd_decoding, task)->sequence);
}

static void release(struct xnnd_task *task)
{
	xnnd_sequence_release(XNND_CONTAINER(task, struct xnnd_decoding, task)->sequence);
}

static void on_task_done(struct xnnd_task *task);

/* @code is what the step, if there is one, has come to unless @run changes that. */
static void submit(struct xnnd_decoding *decoding, void (*run)(struct xnnd_task *task), int code)
{
	decoding->task = (struct xnnd_task){ .run = run, .done = on_task_done };
	decoding->has_task = true;
	decoding->code = code;
	xnnd_task_submit(decoding->stream->version->resources->planner, &decoding->task);
}

/* Starts the next piece of the step. False, with the failure in the decoding, if there is no memory for it. */
static bool proceed(struct xnnd_decoding *decoding)
{
	struct xnnd_stream *stream = decoding->stream;

	if (!xnnd_sequence_is_ready(decoding->sequence)) {
		submit(decoding, prepare, 0);
		return true;
	}
	decoding->code = charge(decoding, xnnd_sequence_bytes_after_step(decoding->sequence), &decoding->err);
	if (decoding->code < 0)
		return false;
	xnnd_ring_push(&stream->runner.ring);
	xnnd_sleeper_wake(&stream->worker->sleeper);
	return true;
}

static void on_task_done(struct xnnd_task *task)
{
	struct xnnd_decoding *decoding = XNND_CONTAINER(task, struct xnnd_decoding, task);
	struct xnnd_error *err = decoding->code < 0 ? NULL : &decoding->err;

	decoding->has_task = false;
	if (decoding->stream->state != XNND_STREAM_OPEN) {
		if (decoding->task_ended)
			decoding->task_ended(decoding->stream);
		return;
	}

	int r = charge(decoding, xnnd_sequence_bytes(decoding->sequence), err);

	/* What was prepared cannot be paid for. The sequence keeps its tokens, and can make it all again. */
	if (r < 0 && task->run == prepare)
		submit(decoding, release, decoding->code < 0 ? decoding->code : r);
	else if (decoding->has_step && (decoding->code < 0 || !proceed(decoding)))
		report(decoding, decoding->code, &decoding->err);
}

int xnnd_decoding_step(struct xnnd_decoding *decoding, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	int r = xnnd_sequence_begin(decoding->sequence, inputs, err);

	if (r < 0)
		return r;
	decoding->compute_ns = 0;
	if (!decoding->has_task && !proceed(decoding)) {
		*err = decoding->err;
		return decoding->code;
	}
	decoding->has_step = true;
	return 0;
}

void xnnd_decoding_piece_done(struct xnnd_decoding *decoding, int code, const struct xnnd_error *err)
{
	if (decoding->stream->state != XNND_STREAM_OPEN)
		return;
	if (code < 0 || xnnd_sequence_is_done(decoding->sequence))
		report(decoding, code, err);
	else if (!proceed(decoding))
		report(decoding, decoding->code, &decoding->err);
}

void xnnd_decoding_reset(struct xnnd_decoding *decoding)
{
	xnnd_sequence_reset(decoding->sequence);
	if (!decoding->has_task)
		submit(decoding, shrink, 0);
}

int xnnd_decoding_run(struct xnnd_decoding *decoding)
{
	struct xnnd_runner *runner = &decoding->stream->runner;
	struct xnnd_ring_slot *slot = xnnd_ring_output(&runner->ring, runner->ring.done);
	struct xnnd_run run = { .checkpoint = runner->checkpoint };
	int status =
		xnnd_sequence_advance(decoding->sequence, (float *)((char *)slot + runner->out.ports[0].offset), &run);

	decoding->compute_ns += run.compute_ns;
	runner->fault = run.fault;
	if (run.lock.locked) {
		xnnd_count(&runner->model_stats->lock_acquisitions, 1);
		xnnd_histogram_add(&runner->model_stats->lock_wait, run.lock.wait_ns);
	}
	slot->status = status;
	xnnd_ring_finish(&runner->ring);
	return 1;
}
