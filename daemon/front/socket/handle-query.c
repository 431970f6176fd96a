/* The requests that only ask. */
#include <stdlib.h>

#include "daemon/front/report.h"
#include "daemon/front/socket/handlers.h"
#include "daemon/front/socket/tensors.h"

void xnnd_reply_with_ports(struct xnnd_request *request, const struct xnnd_version *version,
			   struct xnnd_message message)
{
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	struct xnnd_wire_tensor *tensors = calloc(info->n_inputs + info->n_outputs + 1, sizeof(*tensors));

	if (!tensors) {
		xnnd_request_fail_no_memory(request);
		return;
	}
	message.header.flags = (info->stateful ? XNND_FLAG_STATEFUL : 0) | (version->decoder ? XNND_FLAG_DECODER : 0);
	message.header.n_inputs = (uint16_t)info->n_inputs;
	message.header.n_outputs = (uint16_t)info->n_outputs;
	message.inputs = tensors;
	message.outputs = tensors + info->n_inputs;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		message.inputs[i] = xnnd_describe_port(&info->inputs[i], i);
	for (uint32_t i = 0; i < info->n_outputs; i++) {
		struct xnnd_port port = xnnd_version_output(version, i);

		message.outputs[i] = xnnd_describe_port(&port, i);
	}
	xnnd_request_reply(request, &message, -1);
	free(tensors);
}

void xnnd_handle_describe(struct xnnd_request *request)
{
	struct xnnd_version *version = xnnd_request_find_version(request);
	int64_t numbers[XNND_N_AUDIO_NUMBERS];
	struct xnnd_message message = { .header.n_numbers = XNND_N_AUDIO_NUMBERS, .numbers = numbers };

	if (!version)
		return;
	xnnd_describe_audio(version, numbers);
	xnnd_reply_with_ports(request, version, message);
}

void xnnd_handle_wait(struct xnnd_request *request)
{
	struct xnnd_list names = request->frame.strings;
	struct xnnd_version *version;
	struct xnnd_error err;
	int r = !names.n_left && request->service->loop->phase == XNND_STARTING ? -EINPROGRESS : 0;

	for (const char *name; r == 0 && (name = xnnd_list_string(&names));)
		r = xnnd_peer_find_version(&request->connection->endpoint.peer, name, &version, &err);
	if (r == -EINPROGRESS)
		xnnd_request_retry_later(request);
	else if (r < 0)
		xnnd_request_fail(request, r, &err);
	else
		xnnd_request_reply(request, NULL, -1);
}

void xnnd_handle_models(struct xnnd_request *request)
{
	xnnd_request_reply_json(request, xnnd_report_models(request->service, &request->connection->endpoint.peer));
}

void xnnd_handle_info(struct xnnd_request *request)
{
	struct xnnd_version *version = xnnd_request_find_version(request);

	if (version)
		xnnd_request_reply_json(request, xnnd_report_info(xnnd_registry_find(
							 &request->service->models->registry, version->config->name)));
}

void xnnd_handle_stats(struct xnnd_request *request)
{
	xnnd_request_reply_json(request, xnnd_report_stats(request->service, &request->connection->endpoint.peer));
}
