/*
 * An inference over HTTP: measure the body, scan it, fill the inputs, run the job, write the reply. The loop claims the
 * memory for each step, and does the step itself only if it is small.
 */
#include <string.h>

#include "daemon/front/http/codec.h"
#include "daemon/front/http/routes.h"
#include "daemon/front/http/server.h"

/* Of text: about 0.1 ms of work, and about 20 ms. */
#define MAX_INLINE_BYTES (32 << 10)
#define MAX_ORDINARY_BYTES (8 << 20)
#define NS_PER_US 1000

struct inference;

struct step {
	int (*work)(struct inference *inference);  /* Thread: the loop, or a converter */
	void (*then)(struct inference *inference); /* Thread: loop, if the work succeeded */
};

/* It lives in the exchange's region. */
struct inference {
	struct xnnd_http_exchange *exchange;
	struct xnnd_oip_request request;
	struct xnnd_job job;
	struct xnnd_http_sequence_step sequence_step;
	struct xnnd_buffer *joined; /* a body that came in pieces */
	char *body;
	size_t tree_bytes, charged_tree_bytes;
	struct xnnd_buffer *inputs;
	size_t text_size;
	bool submitted, cancelled;

	struct xnnd_task task;
	const struct step *step;
	void (*resume)(struct inference *inference); /* after a wait for memory */
	int code;
	struct xnnd_error err;
};

static void drop_tree(struct inference *inference)
{
	xnnd_oip_free_tree(&inference->request);
	xnnd_peer_refund(inference->exchange->peer, inference->charged_tree_bytes);
	inference->charged_tree_bytes = 0;
}

static void drop_inputs(struct inference *inference)
{
	drop_tree(inference);
	xnnd_http_body_fini(&inference->exchange->body);
	xnnd_buffer_free(inference->joined);
	xnnd_buffer_free(inference->inputs);
	inference->joined = inference->inputs = NULL;
}

static void fail(struct inference *inference, int code, const struct xnnd_error *err)
{
	xnnd_memory_wait_end(&inference->exchange->memory_wait);
	drop_inputs(inference);
	xnnd_http_fail(inference->exchange, xnnd_http_status(code), err);
}

static void on_memory(struct xnnd_waiter *waiter)
{
	struct inference *inference = XNND_CONTAINER(waiter, struct xnnd_http_exchange, memory_wait.waiter)->data;

	inference->resume(inference);
}

/* For a @code from a charge, whose words are in inference->err. */
static void wait_or_fail(struct inference *inference, int code, void (*resume)(struct inference *inference))
{
	inference->resume = resume;
	if (!xnnd_http_exchange_wait(inference->exchange, code, on_memory))
		fail(inference, code, &inference->err);
}

static void work(struct xnnd_task *task)
{
	struct inference *inference = XNND_CONTAINER(task, struct inference, task);

	inference->code = inference->step->work(inference);
}

static void on_worked(struct xnnd_task *task)
{
	struct inference *inference = XNND_CONTAINER(task, struct inference, task);

	if (inference->cancelled)
		inference->code = xnnd_error_set(&inference->err, -ECANCELED, "the client has gone");
	if (inference->code < 0)
		fail(inference, inference->code, &inference->err);
	else
		inference->step->then(inference);
}

static void take_step(struct inference *inference, const struct step *step, size_t bytes)
{
	struct xnnd_http *http = inference->exchange->http;

	inference->step = step;
	inference->task = (struct xnnd_task){ .run = work, .done = on_worked };
	if (bytes > MAX_INLINE_BYTES) {
		xnnd_task_submit(http->converters[bytes > MAX_ORDINARY_BYTES], &inference->task);
	} else {
		work(&inference->task);
		on_worked(&inference->task);
	}
}

static int write_text(struct inference *inference)
{
	struct xnnd_http_exchange *exchange = inference->exchange;

	inference->text_size = xnnd_oip_reply_write(&inference->request, exchange->model, (char *)exchange->text->data);
	return 0;
}

static void send_reply(struct inference *inference)
{
	struct xnnd_http_exchange *exchange = inference->exchange;
	const struct xnnd_oip_request *request = &inference->request;
	struct iovec *parts = xnnd_region_alloc(&exchange->region, 2 + request->n_outputs, sizeof(*parts));
	struct xnnd_http_reply reply = { 200, XNND_HTTP_JSON, 0, parts, 2 };

	if (!parts) {
		fail(inference, xnnd_error_no_memory(&inference->err), &inference->err);
		return;
	}
	parts[1] = (struct iovec){ exchange->text->data, inference->text_size };
	for (size_t i = 0; i < request->n_outputs; i++) {
		const struct xnnd_tensor *tensor = &request->outputs[i].tensor;

		if (!request->outputs[i].binary)
			continue;
		reply.type = "application/octet-stream";
		reply.json_size = inference->text_size;
		parts[reply.n_parts++] =
			(struct iovec){ (void *)tensor->data, xnnd_tensor_bytes(tensor->dtype, &tensor->shape) };
	}
	xnnd_http_reply(exchange, &reply);
}

static void on_job_done(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	static const struct step step = { write_text, send_reply };
	struct inference *inference = XNND_CONTAINER(job, struct inference, job);

	inference->submitted = false;
	if (code < 0) {
		fail(inference, code, err);
		return;
	}
	drop_inputs(inference);
	take_step(inference, &step, inference->exchange->text->size);
}

/* The names are copied, since the model may be unloaded while the reply is written. */
static int ask_for_all(struct inference *inference, const struct xnnd_model_info *info,
		       const struct xnnd_tensor *outputs, int *positions, struct xnnd_error *err)
{
	struct xnnd_oip_request *request = &inference->request;
	struct xnnd_region *region = &inference->exchange->region;

	request->outputs = xnnd_region_alloc(region, info->n_outputs, sizeof(*request->outputs));
	if (!request->outputs)
		return xnnd_error_no_memory(err);
	for (uint32_t k = 0; k < info->n_outputs; k++) {
		if (outputs[k].dtype == XNND_DTYPE_NONE) /* a sequence's state */
			continue;

		const char *name = xnnd_region_printf(region, "%s", info->outputs[k].name);

		if (!name)
			return xnnd_error_no_memory(err);
		positions[request->n_outputs] = (int)k;
		request->outputs[request->n_outputs++] =
			(struct xnnd_oip_output){ name, request->binary_outputs, outputs[k] };
	}
	return 0;
}

/* Gives each requested output its type and shape, and its position among the model's in @positions. */
static int choose_outputs(struct inference *inference, const struct xnnd_tensor *outputs, int *positions,
			  struct xnnd_error *err)
{
	const struct xnnd_model *model = inference->job.version->model;
	struct xnnd_oip_request *request = &inference->request;
	bool taken[XNND_MAX_PORTS] = { false };

	if (request->n_outputs == 0)
		return ask_for_all(inference, xnnd_model_info(model), outputs, positions, err);
	for (size_t i = 0; i < request->n_outputs; i++) {
		struct xnnd_oip_output *output = &request->outputs[i];

		positions[i] = xnnd_model_find_output(model, output->name, err);
		if (positions[i] < 0)
			return -EINVAL;
		if (taken[positions[i]])
			return xnnd_error_set(err, -EINVAL, "output \"%s\" is asked for twice", output->name);
		taken[positions[i]] = true;
		output->tensor = outputs[positions[i]];
		if (output->tensor.dtype == XNND_DTYPE_NONE)
			return xnnd_error_set(err, -EINVAL, "output \"%s\" is state, which a sequence keeps",
					      output->name);
	}
	return 0;
}

static int prepare(struct xnnd_job *job, const struct xnnd_tensor *outputs, struct xnnd_error *err)
{
	struct inference *inference = XNND_CONTAINER(job, struct inference, job);
	struct xnnd_http_exchange *exchange = inference->exchange;
	struct xnnd_oip_request *request = &inference->request;
	int positions[XNND_MAX_PORTS];
	int r = choose_outputs(inference, outputs, positions, err);
	size_t size = 0;

	for (size_t i = 0; i < request->n_outputs && r == 0; i++)
		size += xnnd_oip_room(&request->outputs[i].tensor);
	if (r == 0)
		r = xnnd_buffer_new(job->peer, size, &exchange->tensors, err);
	if (r < 0)
		return r;

	uint8_t *memory = exchange->tensors->data;

	for (size_t i = 0; i < request->n_outputs; i++) {
		request->outputs[i].tensor.data = job->outputs[positions[i]] = memory;
		memory += xnnd_oip_room(&request->outputs[i].tensor);
	}
	r = xnnd_buffer_new(job->peer, xnnd_oip_reply_bound(request, exchange->model), &exchange->text, err);
	if (r < 0) {
		xnnd_buffer_free(exchange->tensors);
		exchange->tensors = NULL;
	}
	return r;
}

static void submit(struct inference *inference)
{
	static const struct xnnd_job_ops ops = { .prepare = prepare, .done = on_job_done };
	const struct xnnd_oip_request *request = &inference->request;
	const char **wanted = xnnd_region_alloc(&inference->exchange->region, request->n_outputs, sizeof(*wanted));

	for (size_t i = 0; wanted && i < request->n_outputs; i++)
		wanted[i] = request->outputs[i].name;
	drop_tree(inference);
	inference->job = (struct xnnd_job){
		.ops = &ops,
		.peer = inference->exchange->peer,
		.model = inference->exchange->model,
		.given = request->inputs,
		.n_given = request->n_inputs,
		.wanted = wanted,
		.n_wanted = wanted ? request->n_outputs : 0, /* without memory for the names, all are computed */
		.timeout_ns = XNND_MIN(request->timeout_us, UINT64_MAX / NS_PER_US) * NS_PER_US,
		.accepted = true,
	};
	if (request->sequence_id) {
		/* A step is never cancelled, since the steps behind it count on it. */
		inference->sequence_step = (struct xnnd_http_sequence_step){
			.sequences = &inference->exchange->http->sequences,
			.job = &inference->job,
			.request = request,
		};
		xnnd_http_sequence_submit(&inference->sequence_step);
		return;
	}
	inference->submitted = true;
	xnnd_job_submit(&inference->exchange->http->service->jobs, &inference->job);
}

static int fill(struct inference *inference)
{
	int r = xnnd_oip_fill(&inference->request, inference->inputs->data, &inference->err);

	xnnd_oip_free_tree(&inference->request); /* here, since freeing a large one would hold up the loop */
	return r;
}

static size_t json_size(const struct xnnd_http_exchange *exchange)
{
	return XNND_MIN(exchange->json_size, exchange->body.size);
}

static void on_scanned(struct inference *inference)
{
	static const struct step step = { fill, submit };
	size_t bytes = inference->request.fill_bytes;
	int r = xnnd_buffer_new(inference->exchange->peer, bytes, &inference->inputs, &inference->err);

	if (r < 0)
		wait_or_fail(inference, r, on_scanned);
	else
		take_step(inference, &step, XNND_MAX(bytes, json_size(inference->exchange)));
}

static int scan(struct inference *inference)
{
	struct xnnd_http_exchange *exchange = inference->exchange;

	return xnnd_oip_scan(inference->body, exchange->body.size, json_size(exchange), &exchange->region,
			     &inference->request, &inference->err);
}

static void on_measured(struct inference *inference)
{
	static const struct step step = { scan, on_scanned };
	struct xnnd_http_exchange *exchange = inference->exchange;
	int r = 0;

	/* As with buffers, a small request is never refused for a limit. */
	if (json_size(exchange) <= XNND_SMALL_BUFFER)
		xnnd_peer_count(exchange->peer, inference->tree_bytes);
	else
		r = xnnd_peer_charge(exchange->peer, inference->tree_bytes, &inference->err);
	if (r < 0) {
		wait_or_fail(inference, r, on_measured);
		return;
	}
	inference->charged_tree_bytes = inference->tree_bytes;
	take_step(inference, &step, json_size(exchange));
}

static int measure(struct inference *inference)
{
	struct xnnd_http_exchange *exchange = inference->exchange;

	if (exchange->json_size != SIZE_MAX && exchange->json_size > exchange->body.size)
		return xnnd_error_set(&inference->err, -EINVAL,
				      "Inference-Header-Content-Length is more than the body");
	inference->body = xnnd_http_body_data(&exchange->body);
	if (!inference->body) {
		xnnd_http_body_copy(&exchange->body, inference->joined->data);
		inference->body = (char *)inference->joined->data;
	}
	inference->tree_bytes = xnnd_json_tree_bytes(inference->body, json_size(exchange));
	return 0;
}

static void begin(struct inference *inference)
{
	static const struct step step = { measure, on_measured };
	struct xnnd_http_exchange *exchange = inference->exchange;

	if (xnnd_http_body_data(&exchange->body)) {
		take_step(inference, &step, json_size(exchange));
		return;
	}

	int r = xnnd_buffer_new(exchange->peer, exchange->body.size, &inference->joined, &inference->err);

	if (r == 0)
		take_step(inference, &step, exchange->body.size);
	else
		wait_or_fail(inference, r, begin);
}

static void cancel(struct xnnd_http_exchange *exchange)
{
	struct inference *inference = exchange->data;

	inference->cancelled = true;
	if (inference->submitted)
		xnnd_job_cancel(&inference->job);
	else if (xnnd_memory_wait_is_active(&exchange->memory_wait))
		fail(inference, xnnd_error_set(&inference->err, -ECANCELED, "the client has gone"), &inference->err);
}

void xnnd_http_handle_infer(struct xnnd_http_exchange *exchange)
{
	struct inference *inference = xnnd_region_alloc(&exchange->region, 1, sizeof(*inference));
	struct xnnd_version *version;
	struct xnnd_error err;

	if (!inference) {
		xnnd_http_fail(exchange, xnnd_http_status(xnnd_error_no_memory(&err)), &err);
		return;
	}
	inference->exchange = exchange;
	exchange->data = inference;
	exchange->cancel = cancel;

	int r = xnnd_peer_find_version(exchange->peer, exchange->model, &version, NULL);

	if (r < 0 && r != -EINPROGRESS)
		submit(inference); /* the job words and counts the refusal, and the body is never parsed */
	else
		begin(inference);
}
