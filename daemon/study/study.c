#include "daemon/study/study.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/models/inputs.h"
#include "lib/import/file-settings.h"

int xnnd_study_import(struct xnnd_study *study, bool allow_unsupported, struct xnnd_error *err)
{
	struct xnnd_model_options options = study->config->options;
	int r = xnnd_source_open(study->config->path, &study->source, err);

	options.allow_unsupported = allow_unsupported;
	if (r == 0)
		r = xnnd_model_new(study->source, &options, &study->model, err);
	if (r < 0)
		return r;

	const struct xnnd_model_info *info = xnnd_model_info(study->model);

	study->stream |= info->file->audio.block && !study->shapes; /* such a file is its own config */
	study->stream &= info->stateful || info->audio_block;
	return 0;
}

static int plan_token(struct xnnd_study *study, struct xnnd_error *err)
{
	int r = xnnd_decoder_new(study->model, study->config->decoder.context, &(struct xnnd_decoder_limits){ 0 },
				 &study->decoder, err);

	if (r < 0)
		return xnnd_error_prefix(err, r == -EINVAL ? -ENOTSUP : r, "as a decoder");
	if (!xnnd_decoder_token_plan(study->decoder))
		return xnnd_error_set(err, -EAGAIN, "its cache is not kept in place: %s",
				      xnnd_decoder_info(study->decoder)->obstacle);
	study->plan = xnnd_plan_ref(xnnd_decoder_token_plan(study->decoder));
	study->stream = false;
	return 0;
}

int xnnd_study_plan(struct xnnd_study *study, struct xnnd_error *err)
{
	if (study->config->decoder.enabled)
		return plan_token(study, err);

	struct xnnd_tensor *inputs = calloc(xnnd_model_info(study->model)->n_inputs + 1, sizeof(*inputs));
	struct xnnd_plan_request request = { .inputs = inputs, .stream = study->stream };
	int r = inputs ? 0 : xnnd_error_no_memory(err);

	if (r == 0 && study->shapes)
		r = xnnd_inputs_from_shapes(study->model, study->shapes, study->stream, inputs, err);
	if (r == 0)
		r = xnnd_plan_new(study->model, &request, &study->plan, err);
	free(inputs);
	return r;
}

void xnnd_study_fini(struct xnnd_study *study)
{
	xnnd_trial_fini(&study->trial);
	for (uint32_t i = 0; i < study->stages.count; i++)
		xnnd_plan_unref(study->stages.all[i].plan);
	xnnd_plan_unref(study->plan);
	xnnd_decoder_free(study->decoder);
	xnnd_model_unref(study->model);
	xnnd_source_unref(study->source);
}

void xnnd_study_print(const char *text)
{
	for (; *text; text++)
		putchar((unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
}
