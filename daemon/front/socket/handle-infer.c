/* An inference over the socket. It computes from the request's buffer straight into the reply's. */
#include <stdlib.h>

#include "daemon/front/socket/handlers.h"
#include "daemon/front/socket/tensors.h"

struct inference {
	struct xnnd_job job;
	struct xnnd_request *request;
	struct xnnd_buffer *reply;
	struct xnnd_header header; /* the reply's */
	size_t n_sent;
	struct xnnd_job_input given[];
};

static struct inference *inference_of(struct xnnd_job *job)
{
	return XNND_CONTAINER(job, struct inference, job);
}

static int prepare(struct xnnd_job *job, const struct xnnd_tensor *outputs, struct xnnd_error *err)
{
	struct inference *inference = inference_of(job);
	const struct xnnd_model_info *info = xnnd_model_info(job->version->model);
	struct xnnd_message message = {
		.header = { .n_outputs = (uint16_t)info->n_outputs, .flags = info->stateful ? XNND_FLAG_STATEFUL : 0 },
		.outputs = malloc((info->n_outputs + 1) * sizeof(*message.outputs)),
	};

	if (!message.outputs)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < info->n_outputs; i++) {
		message.outputs[i] = xnnd_describe_port(&info->outputs[i], i);
		message.outputs[i].tensor = outputs[i];
		message.outputs[i].has_data = true;
	}

	int r = xnnd_request_encode(inference->request, &message, &inference->reply, err);

	for (uint32_t i = 0; i < info->n_outputs && r == 0; i++)
		job->outputs[i] = inference->reply->data + message.outputs[i].offset;
	inference->header = message.header;
	free(message.outputs);
	return r;
}

static bool deliver(struct xnnd_job *job)
{
	struct inference *inference = inference_of(job);

	inference->header.time_ns = job->compute_ns;
	xnnd_header_write(&inference->header, inference->reply->data);
	return xnnd_connection_send_now(inference->request->connection, inference->reply->data, inference->header.size,
					&inference->n_sent);
}

static void done(struct xnnd_job *job, int code, const struct xnnd_error *err)
{
	struct inference *inference = inference_of(job);
	struct xnnd_request *request = inference->request;

	request->cancel = NULL;
	if (code == 0) {
		xnnd_connection_resume(request->connection, inference->reply, inference->header.size,
				       inference->n_sent);
		xnnd_request_finish(request);
	} else {
		xnnd_buffer_free(inference->reply);
		xnnd_request_fail(request, code, err);
	}
	free(inference);
}

static void cancel(struct xnnd_request *request)
{
	xnnd_job_cancel(request->data);
}

void xnnd_handle_infer(struct xnnd_request *request)
{
	static const struct xnnd_job_ops ops = { prepare, deliver, done };
	const struct xnnd_header *header = &request->frame.header;
	struct inference *inference = malloc(sizeof(*inference) + header->n_inputs * sizeof(inference->given[0]));

	if (!inference) {
		xnnd_request_fail_no_memory(request);
		return;
	}
	*inference = (struct inference){
		.job = {
			.ops = &ops,
			.peer = &request->connection->endpoint.peer,
			.model = xnnd_request_string(request, 0),
			.given = inference->given,
			.n_given = header->n_inputs,
			.timeout_ns = header->time_ns,
		},
		.request = request,
	};
	xnnd_frame_inputs(&request->frame, inference->given);
	request->data = &inference->job;
	request->cancel = cancel;
	xnnd_job_submit(&request->service->jobs, &inference->job);
}
