/* What a host shows of a model, beside its tensors. */
#include "lib/engine/engine-private.h"
#include "lib/import/file-settings.h"

static const struct xnnd_model_info *info_of(const struct xnnd_engine_model *model)
{
	return xnnd_model_info(xnnd_plan_model(model->plan));
}

unsigned xnnd_engine_model_rate(const struct xnnd_engine_model *model)
{
	return info_of(model)->audio_rate;
}

int xnnd_engine_model_loudness(const struct xnnd_engine_model *model, double *loudness_db)
{
	const struct xnnd_file_audio *audio = &info_of(model)->file->audio;

	if (!audio->has_loudness)
		return -ENOENT;
	*loudness_db = audio->loudness_db;
	return 0;
}

int xnnd_engine_model_has_quality(const struct xnnd_engine_model *model)
{
	return info_of(model)->file->has_quality;
}

int xnnd_engine_model_control(const struct xnnd_engine_model *model, unsigned index)
{
	const struct xnnd_model_info *info = info_of(model);
	unsigned n_seen = 0;

	for (uint32_t position = 0; position < info->n_inputs; position++) {
		if (info->inputs[position].role != XNND_ROLE_CONTROL)
			continue;
		if (n_seen++ == index)
			return (int)position;
	}
	return -ENOENT;
}
