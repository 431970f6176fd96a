#include "plugin/model.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/base/macros.h"

#define NORMAL_LOUDNESS_DB (-18.0) /* what Neural Amp Modeler's own plug-in brings a model to */
#define MAX_NORMALISING_DB 40.0	   /* a file that asks for more has measured silence */

XNND_PRINTF(2, 3) static void add_to_status(struct xnnd_lv2_model *model, const char *format, ...)
{
	char *status = model->report.status;
	size_t used = strlen(status);
	va_list args;

	va_start(args, format);
	vsnprintf(status + used, sizeof(model->report.status) - used, format, args);
	va_end(args);
}

/* The engine runs a part-filled block again when the rest comes, so a block that divides the period costs least. */
static unsigned choose_block(unsigned period)
{
	static const unsigned blocks[] = { 64, 48, 32, 16 };

	for (size_t i = 0; i < XNND_COUNT(blocks); i++)
		if (period % blocks[i] == 0)
			return blocks[i];
	return period < 64 ? 16 : 32;
}

static bool has_json_name(const char *path)
{
	const char *dot = strrchr(path, '.');

	return dot && (strcasecmp(dot, ".json") == 0 || strcasecmp(dot, ".jsonc") == 0);
}

/* A model's own file takes its block and quality from us. An entry says everything itself. */
static int open_file(struct xnnd_lv2_model *model, unsigned period, struct xnnd_engine_model **out)
{
	const char *path = model->report.path;
	const struct xnnd_engine_setting settings[] = {
		{ XNND_ENGINE_AUDIO, .values = (const double[]){ choose_block(period), 0 }, .n_values = 2 },
		{ XNND_ENGINE_QUALITY, .values = (const double[]){ model->quality }, .n_values = 1 },
	};
	int status = xnnd_engine_model_open(path, settings, XNND_COUNT(settings), out);

	if (status == 0)
		model->has_quality = xnnd_engine_model_has_quality(*out);
	else if (has_json_name(path))
		status = xnnd_engine_model_load(path, out);
	return status;
}

/* The first controls that are a single float each become the knobs. */
static void find_knobs(struct xnnd_lv2_model *model, const struct xnnd_engine_model *opened, unsigned n_channels)
{
	for (unsigned i = 0; model->n_knobs < XNND_LV2_KNOBS; i++) {
		int position = xnnd_engine_model_control(opened, i);

		if (position < 0)
			return;

		const struct xnnd_engine_tensor *input =
			xnnd_engine_input(xnnd_engine_audio_instance(model->channels[0]), (unsigned)position);

		if (input->dtype != XNND_F32 || input->size != sizeof(float))
			continue;

		struct xnnd_lv2_knob *knob = &model->knobs[model->n_knobs++];

		for (unsigned channel = 0; channel < n_channels; channel++) {
			struct xnnd_engine_instance *instance = xnnd_engine_audio_instance(model->channels[channel]);

			knob->values[channel] = xnnd_engine_input(instance, (unsigned)position)->data;
		}
		knob->start = *knob->values[0];
		add_to_status(model, ", knob %u is %s", model->n_knobs, input->name);
	}
}

static void describe(struct xnnd_lv2_model *model, const struct xnnd_engine_model *opened,
		     const struct xnnd_lv2_format *format)
{
	unsigned rate = xnnd_engine_model_rate(opened);
	double loudness_db;

	model->latency = xnnd_engine_audio_latency(model->channels[0]);
	if (xnnd_engine_model_loudness(opened, &loudness_db) == 0) {
		double gain_db = fmax(fmin(NORMAL_LOUDNESS_DB - loudness_db, MAX_NORMALISING_DB), -MAX_NORMALISING_DB);

		model->normalising_gain = (float)pow(10, gain_db / 20);
	}
	add_to_status(model, "playing");
	if (rate && rate != format->rate)
		add_to_status(model, ", resampled to %u Hz", rate);
	find_knobs(model, opened, format->n_channels);
}

static void free_channels(struct xnnd_lv2_model *model)
{
	for (unsigned channel = 0; channel < XNND_LV2_MAX_CHANNELS; channel++) {
		xnnd_engine_audio_free(model->channels[channel]);
		model->channels[channel] = NULL;
	}
}

static void load_file(struct xnnd_lv2_model *model, const struct xnnd_lv2_format *format)
{
	const char *slash = strrchr(model->report.path, '/');
	struct xnnd_engine_model *opened = NULL;
	int status = open_file(model, format->period, &opened);

	for (unsigned channel = 0; status == 0 && channel < format->n_channels; channel++)
		status = xnnd_engine_audio_new(opened, format->rate, &model->channels[channel]);
	add_to_status(model, "%.255s: ", slash ? slash + 1 : model->report.path);
	if (status == 0) {
		describe(model, opened, format);
	} else {
		add_to_status(model, "%s", xnnd_engine_error());
		free_channels(model);
		model->is_refused = true;
	}
	xnnd_engine_model_close(opened);
}

struct xnnd_lv2_model *xnnd_lv2_model_load(const char *path, const struct xnnd_lv2_format *format, float quality)
{
	struct xnnd_lv2_model *model = calloc(1, sizeof(*model));

	if (!model)
		return NULL;
	model->quality = quality;
	model->normalising_gain = 1;
	snprintf(model->report.path, sizeof(model->report.path), "%s", path);
	if (strlen(path) >= sizeof(model->report.path)) {
		add_to_status(model, "the path is longer than the limit of %d bytes", PATH_MAX - 1);
		model->is_refused = true;
	} else if (path[0]) {
		load_file(model, format);
	} else {
		add_to_status(model, "no model");
	}
	return model;
}

void xnnd_lv2_model_free_list(struct xnnd_lv2_model *model)
{
	while (model) {
		struct xnnd_lv2_model *next = model->next;

		free_channels(model);
		free(model);
		model = next;
	}
}

/* The travel is from 0 to 1, or to twice a starting value that lies outside those. */
static float knob_value(const struct xnnd_lv2_knob *knob, float position)
{
	float end = knob->start >= 0 && knob->start <= 1 ? 1 : 2 * knob->start;

	if (position <= 0.5f)
		return 2 * position * knob->start;
	return knob->start + (2 * position - 1) * (end - knob->start);
}

void xnnd_lv2_model_turn_knobs(struct xnnd_lv2_model *model, const float positions[XNND_LV2_KNOBS])
{
	for (unsigned i = 0; i < model->n_knobs; i++)
		for (unsigned channel = 0; channel < XNND_LV2_MAX_CHANNELS && model->channels[channel]; channel++)
			*model->knobs[i].values[channel] = knob_value(&model->knobs[i], positions[i]);
}

void xnnd_lv2_model_process(struct xnnd_lv2_model *model, unsigned channel, const float *in, float *out,
			    size_t n_frames)
{
	struct xnnd_engine_audio *audio = model->channels[channel];
	bool is_finite = true;

	if (!audio) {
		memcpy(out, in, n_frames * sizeof(*out));
		return;
	}
	xnnd_engine_audio_process(audio, in, out, n_frames); /* a block that fails is silent */
	for (size_t i = 0; i < n_frames; i++)
		is_finite &= isfinite(out[i]) != 0;
	if (is_finite)
		return;
	/* A NaN would stay in a recurrent model for good, and in the filters of every later plug-in. */
	memset(out, 0, n_frames * sizeof(*out));
	xnnd_engine_audio_reset(audio);
}

void xnnd_lv2_model_reset(struct xnnd_lv2_model *model)
{
	for (unsigned channel = 0; channel < XNND_LV2_MAX_CHANNELS && model->channels[channel]; channel++)
		xnnd_engine_audio_reset(model->channels[channel]);
}
