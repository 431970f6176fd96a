#include "client/signal.h"

void xnnd_audio_numbers(const struct xnnd_result *description, int64_t numbers[XNND_N_AUDIO_NUMBERS])
{
	struct xnnd_list list = description->frame.numbers;

	for (size_t i = 0; i < XNND_N_AUDIO_NUMBERS; i++)
		numbers[i] = xnnd_list_number(&list);
}

static struct xnnd_stream_signal signal_of(size_t index, const struct xnnd_tensor_info *info, int axis, int64_t block)
{
	return (struct xnnd_stream_signal){ index,
					    xnnd_signal_of(&info->tensor, info->scale, info->zero_point, axis, block) };
}

void xnnd_signals_find(const struct xnnd_result *description, struct xnnd_stream_signal *in,
		       struct xnnd_stream_signal *out)
{
	const struct xnnd_tensor_info *info;
	int64_t audio[XNND_N_AUDIO_NUMBERS];

	xnnd_audio_numbers(description, audio);

	int64_t block = audio[XNND_AUDIO_BLOCK], axis = audio[XNND_AUDIO_AXIS];

	*in = *out = (struct xnnd_stream_signal){ 0 };
	for (size_t i = 0; block > 0 && (info = xnnd_result_input(description, i)); i++)
		if (info->position == audio[XNND_AUDIO_INPUT] && axis >= 0 && axis < info->tensor.shape.rank)
			*in = signal_of(i, info, (int)axis, block);
	if (!in->layout.n_channels)
		return;

	int rank = xnnd_result_input(description, in->index)->tensor.shape.rank;

	for (size_t i = 0; (info = xnnd_result_output(description, i)); i++)
		if (info->position == audio[XNND_AUDIO_OUTPUT])
			*out = signal_of(i, info, xnnd_signal_find_time(&info->tensor.shape, rank, (int)axis, block),
					 block);
}
