#include "daemon/front/socket/tensors.h"

#include <stdlib.h>
#include <string.h>

void xnnd_describe_audio(const struct xnnd_version *version, int64_t numbers[XNND_N_AUDIO_NUMBERS])
{
	const struct xnnd_model_config *config = version->config;
	const struct xnnd_model_info *info = xnnd_model_info(version->model);
	bool has_audio = info->audio_block;

	numbers[XNND_AUDIO_RATE] = info->audio_rate;
	numbers[XNND_AUDIO_BLOCK] = info->audio_block;
	numbers[XNND_AUDIO_HISTORY] = info->audio_history;
	numbers[XNND_AUDIO_CHANNELS] = has_audio ? config->audio_channels : 0;
	numbers[XNND_AUDIO_INPUT] = has_audio ? info->audio_input : 0;
	numbers[XNND_AUDIO_OUTPUT] = has_audio ? info->audio_output : 0;
	numbers[XNND_AUDIO_AXIS] = has_audio ? info->audio_axis : 0;
	numbers[XNND_AUDIO_LATENCY] = info->audio_latency;
}

void xnnd_frame_inputs(const struct xnnd_frame *frame, struct xnnd_job_input *given)
{
	struct xnnd_list inputs = frame->inputs;

	for (struct xnnd_wire_tensor t; xnnd_list_tensor(&inputs, &t);)
		*given++ =
			(struct xnnd_job_input){ t.name, t.position == XNND_POSITION_NEXT ? -1 : t.position, t.tensor };
}

int xnnd_frame_stream_inputs(const struct xnnd_frame *frame, const struct xnnd_model *model, struct xnnd_tensor *inputs,
			     struct xnnd_error *err)
{
	struct xnnd_job_input *given = calloc(frame->header.n_inputs + 1u, sizeof(*given));

	if (!given)
		return xnnd_error_no_memory(err);
	memset(inputs, 0, xnnd_model_info(model)->n_inputs * sizeof(*inputs));
	xnnd_frame_inputs(frame, given);

	int r = xnnd_inputs_place(model, given, frame->header.n_inputs, true, inputs, err);

	free(given);
	return r;
}
