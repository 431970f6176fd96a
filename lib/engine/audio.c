/* One mono signal through a model, at the host's rate and in the host's blocks. */
#include <stdlib.h>

#include "lib/audio/converter.h"
#include "lib/engine/engine-private.h"

struct xnnd_engine_audio {
	struct xnnd_engine_instance *instance;
	struct xnnd_converter_format format;
	struct xnnd_converter_model model;
	struct xnnd_converter *converter; /* NULL for a causal model at its own rate */
	size_t n_filled;		  /* without a converter: frames of the present block */
};

static struct xnnd_signal signal_of(const struct xnnd_engine_tensor *tensor, int axis, unsigned block)
{
	struct xnnd_tensor type = { .dtype = tensor->dtype, .shape = tensor->shape };

	return xnnd_signal_of(&type, tensor->scale, tensor->zero_point, axis, block);
}

static int run_block(void *context)
{
	return xnnd_engine_run(context);
}

static int describe(struct xnnd_engine_audio *audio, const struct xnnd_model_info *info, unsigned rate)
{
	const struct xnnd_engine_tensor *in = xnnd_engine_input(audio->instance, (unsigned)info->audio_input);
	const struct xnnd_engine_tensor *out = xnnd_engine_output(audio->instance, (unsigned)info->audio_output);
	int out_axis = xnnd_signal_find_time(&out->shape, in->shape.rank, info->audio_axis, info->audio_block);
	struct xnnd_error *err = &xnnd_engine_failure;
	const struct xnnd_plan_info *plan = xnnd_plan_info(xnnd_instance_plan(audio->instance->instance));

	if (plan->not_realtime || plan->sized_late)
		return xnnd_error_set(err, -ENOTSUP, "the model is not real-time safe: %s",
				      plan->not_realtime ? plan->not_realtime : "its branches differ in size");
	audio->model = (struct xnnd_converter_model){ in->data, out->data, run_block, audio->instance };
	audio->format = (struct xnnd_converter_format){
		.host_rate = rate,
		.model_rate = info->audio_rate ? info->audio_rate : rate,
		.block = info->audio_block,
		.model_latency = info->audio_latency,
		.step = 1,
		.in = signal_of(in, info->audio_axis, info->audio_block),
		.out = signal_of(out, out_axis, info->audio_block),
	};
	if (!audio->format.out.n_channels)
		return xnnd_error_set(err, -ENOTSUP, "the model gives no signal as long as its block");
	if (audio->format.in.n_channels != 1 || audio->format.out.n_channels != 1)
		return xnnd_error_set(err, -ENOTSUP, "the model takes %u channels and gives %u, and must be mono",
				      audio->format.in.n_channels, audio->format.out.n_channels);
	return xnnd_converter_check(&audio->format, err);
}

static int check_model(const struct xnnd_model_info *info, unsigned rate)
{
	struct xnnd_error *err = &xnnd_engine_failure;

	if (rate == 0)
		return xnnd_error_set(err, -EINVAL, "the rate is 0");
	if (!info->audio_block)
		return xnnd_error_set(err, -ENOTSUP, "the model has no \"audio\" settings");
	for (uint32_t i = 0; i < info->n_inputs; i++)
		if (info->inputs[i].role == XNND_ROLE_FREE && (int)i != info->audio_input)
			return xnnd_error_set(
				err, -ENOTSUP,
				"a signal is not enough for the model: list input \"%s\" in \"constants\", "
				"\"controls\" or \"state\"",
				info->inputs[i].name);
	return 0;
}

int xnnd_engine_audio_new(struct xnnd_engine_model *model, unsigned rate, struct xnnd_engine_audio **out)
{
	const struct xnnd_model_info *info = xnnd_model_info(xnnd_plan_model(model->plan));
	int status = check_model(info, rate);

	if (status < 0)
		return status;

	struct xnnd_engine_audio *audio = calloc(1, sizeof(*audio));

	if (!audio)
		return xnnd_error_no_memory(&xnnd_engine_failure);
	status = xnnd_engine_instance_new(model, &audio->instance);
	if (status == 0)
		status = describe(audio, info, rate);
	if (status == 0 && (!info->audio_causal || audio->format.model_rate != rate))
		status = xnnd_converter_new(&audio->format, &audio->converter, &xnnd_engine_failure);
	if (status == 0)
		*out = audio;
	else
		xnnd_engine_audio_free(audio);
	return status;
}

void xnnd_engine_audio_free(struct xnnd_engine_audio *audio)
{
	if (!audio)
		return;
	xnnd_converter_free(audio->converter);
	xnnd_engine_instance_free(audio->instance);
	free(audio);
}

unsigned xnnd_engine_audio_latency(const struct xnnd_engine_audio *audio)
{
	return audio->converter ? xnnd_converter_latency(&audio->format) : audio->format.model_latency;
}

struct xnnd_engine_instance *xnnd_engine_audio_instance(const struct xnnd_engine_audio *audio)
{
	return audio->instance;
}

/*
 * No output of a causal model depends on a later input. So a block that is only partly filled already gives the right
 * frames. It is run without advancing the state, and again when more of it has come.
 */
static int process_at_once(struct xnnd_engine_audio *audio, const float *in, float *out, size_t n_frames)
{
	const struct xnnd_converter_format *format = &audio->format;
	int failure = 0;

	for (size_t done = 0; done < n_frames;) {
		size_t at = audio->n_filled;
		size_t count = XNND_MIN(n_frames - done, format->block - at);

		xnnd_signal_write(&format->in, audio->model.in, 0, at, in + done, 1, count);
		audio->n_filled = (at + count) % format->block;

		int status = xnnd_engine_run_once(audio->instance, audio->n_filled > 0);

		xnnd_signal_read(&format->out, audio->model.out, 0, at, out + done, 1, count);
		for (size_t i = 0; status < 0 && i < count; i++)
			out[done + i] = 0;
		failure = failure ? failure : status;
		done += count;
	}
	return failure;
}

int xnnd_engine_audio_process(struct xnnd_engine_audio *audio, const float *in, float *out, size_t n_frames)
{
	if (audio->converter)
		return xnnd_converter_process(audio->converter, &audio->model, in, out, n_frames);
	return process_at_once(audio, in, out, n_frames);
}

void xnnd_engine_audio_reset(struct xnnd_engine_audio *audio)
{
	xnnd_engine_reset(audio->instance);
	audio->n_filled = 0;
	if (audio->converter) {
		xnnd_converter_reset(audio->converter);
		return;
	}
	/* A NaN that is left in the block's unfilled part could reach its neighbours in a kernel's tile. */
	for (size_t at = 0; at < audio->format.block; at++)
		xnnd_signal_write(&audio->format.in, audio->model.in, 0, at, &(float){ 0 }, 1, 1);
}
