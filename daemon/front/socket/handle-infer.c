/* An inference over the socket. It computes from the request's buffer straight into the reply's or the mapping. */
#include <stdlib.h>

#include "daemon/front/socket/handlers.h"
#include "daemon/front/socket/tensors.h"

struct inference {
	struct xnnd_job job;
	struct xnnd_request *request;
	struct xnnd_buffer *reply;
	struct xnnd_header header; /* the reply's */
	size_t n_sent;
	struct xnnd_mapping *mapping; /* a reference, if the inputs or the outputs are there */
	uint32_t reply_offset;
	struct xnnd_job_input given[]; /* and then the names of the wanted outputs */
};

static struct inference *inference_of(struct xnnd_job *job)
{
	return XNND_CONTAINER(job, struct inference, job);
}

/* Flags @message as mapped if its outputs are large, and the connection's mapping has room for them. */
static void choose_place(struct inference *inference, struct xnnd_message *message)
{
	struct xnnd_mapping *mapping =
		inference->mapping ? inference->mapping : inference->request->connection->mapping;
	struct xnnd_message mapped = *message;

	if (!mapping || !inference->reply_offset)
		return;
	mapped.header.flags |= XNND_FLAG_MAPPED;
	mapped.mapped_begin = inference->reply_offset;
	if (xnnd_message_measure(&mapped) < 0 || mapped.mapped_end > mapping->size ||
	    mapped.mapped_end - mapped.mapped_begin < XNND_MAPPING_WORTHWHILE)
		return;
	if (!inference->mapping)
		inference->mapping = xnnd_mapping_ref(mapping);
	*message = mapped;
}

static int prepare(struct xnnd_job *job, const struct xnnd_tensor *outputs, struct xnnd_error *err)
{
	struct inference *inference = inference_of(job);
	const struct xnnd_model_info *info = xnnd_model_info(job->version->model);
	struct xnnd_message message = {
		.header = { .flags = info->stateful ? XNND_FLAG_STATEFUL : 0 },
		.outputs = malloc((info->n_outputs + 1) * sizeof(*message.outputs)),
	};

	if (!message.outputs)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < info->n_outputs; i++) {
		if (!job->is_wanted[i])
			continue;

		struct xnnd_wire_tensor *output = &message.outputs[message.header.n_outputs++];

		*output = xnnd_describe_port(&info->outputs[i], i);
		output->tensor = outputs[i];
		output->has_data = true;
	}
	choose_place(inference, &message);

	bool is_mapped = message.header.flags & XNND_FLAG_MAPPED;
	int r = xnnd_request_encode(inference->request, &message, &inference->reply, err);

	for (uint32_t i = 0; i < message.header.n_outputs && r == 0; i++)
		job->outputs[message.outputs[i].position] =
			(is_mapped ? inference->mapping->data : inference->reply->data) + message.outputs[i].offset;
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
	xnnd_mapping_unref(inference->mapping);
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

/* Reads the request's numbers, and finds its inputs if they are in the mapping. */
static int locate(struct inference *inference, struct xnnd_error *err)
{
	struct xnnd_frame *frame = &inference->request->frame;
	struct xnnd_mapping *mapping = inference->request->connection->mapping;
	struct xnnd_list numbers = frame->numbers;

	inference->job.serial = xnnd_list_number(&numbers);

	int64_t offset = xnnd_list_number(&numbers);

	if (offset && (offset < frame->mapped_end || offset > XNND_FRAME_MAX_SIZE || offset % XNND_FRAME_ALIGN))
		return xnnd_error_set(err, -EINVAL,
				      "infer: the outputs' offset must be a multiple of %d, after the inputs",
				      XNND_FRAME_ALIGN);
	inference->reply_offset = (uint32_t)offset;
	inference->job.may_share_outputs = offset;
	if (!(frame->header.flags & XNND_FLAG_MAPPED))
		return 0;
	if (!mapping)
		return xnnd_error_set(err, -ENOENT, "infer: this connection has no mapping, or it has expired");
	if (frame->mapped_end > mapping->size)
		return xnnd_error_set(err, -EINVAL, "infer: the inputs end after the mapping");
	inference->mapping = xnnd_mapping_ref(mapping);
	inference->job.shares_inputs = true;
	xnnd_frame_attach(frame, mapping->data + frame->mapped_begin);
	return 0;
}

void xnnd_handle_infer(struct xnnd_request *request)
{
	static const struct xnnd_job_ops ops = { prepare, deliver, done };
	const struct xnnd_header *header = &request->frame.header;
	struct inference *inference = malloc(sizeof(*inference) + header->n_inputs * sizeof(inference->given[0]) +
					     header->n_strings * sizeof(char *));

	if (!inference) {
		xnnd_request_fail_no_memory(request);
		return;
	}

	const char **names = (const char **)(inference->given + header->n_inputs);
	struct xnnd_list strings = request->frame.strings;
	const char *model = xnnd_list_string(&strings);

	for (unsigned i = 0; i + 1 < header->n_strings; i++)
		names[i] = xnnd_list_string(&strings);
	*inference = (struct inference){
		.job = {
			.ops = &ops,
			.peer = &request->connection->endpoint.peer,
			.model = model,
			.given = inference->given,
			.n_given = header->n_inputs,
			.wanted = names,
			.n_wanted = header->n_strings - 1u,
			.timeout_ns = header->time_ns,
		},
		.request = request,
	};

	struct xnnd_error err;
	int r = locate(inference, &err);

	if (r < 0) {
		done(&inference->job, r, &err);
		return;
	}
	xnnd_frame_inputs(&request->frame, inference->given);
	request->data = &inference->job;
	request->cancel = cancel;
	xnnd_job_submit(&request->service->jobs, &inference->job);
}
