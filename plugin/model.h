/* model.h: what came of loading one file: a model that is ready to play, the dry signal, or a refusal. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include "include/xnnd/engine.h"

#define XNND_LV2_MAX_CHANNELS 2
#define XNND_LV2_KNOBS 4

/* What the host plays. */
struct xnnd_lv2_format {
	unsigned rate, n_channels;
	unsigned period; /* its usual number of frames in a call; 0 if it does not say */
};

/* For the host's interface. */
struct xnnd_lv2_report {
	char path[PATH_MAX]; /* of the chosen model; empty for none */
	char status[1024];
};

struct xnnd_lv2_knob {
	float *values[XNND_LV2_MAX_CHANNELS];
	float start;
};

struct xnnd_lv2_model {
	struct xnnd_lv2_model *next; /* in whichever list holds it */
	struct xnnd_lv2_report report;
	bool is_refused;
	bool is_users_choice; /* it did not come from a saved state, so the session has changed */
	bool has_quality;
	float quality;

	struct xnnd_engine_audio *channels[XNND_LV2_MAX_CHANNELS]; /* NULL for the dry signal */
	unsigned latency;
	float normalising_gain;
	struct xnnd_lv2_knob knobs[XNND_LV2_KNOBS];
	unsigned n_knobs;
};

/* An empty @path gives the dry signal. NULL only if memory is out. Slow. */
struct xnnd_lv2_model *xnnd_lv2_model_load(const char *path, const struct xnnd_lv2_format *format, float quality);
/* Frees @model and all that follow it in its list. */
void xnnd_lv2_model_free_list(struct xnnd_lv2_model *model);

/* These are RT-safe. */

/* @positions go from 0 to 1. The middle is where the model's file or entry starts a knob. */
void xnnd_lv2_model_turn_knobs(struct xnnd_lv2_model *model, const float positions[XNND_LV2_KNOBS]);
void xnnd_lv2_model_process(struct xnnd_lv2_model *model, unsigned channel, const float *in, float *out,
			    size_t n_frames);
void xnnd_lv2_model_reset(struct xnnd_lv2_model *model);
