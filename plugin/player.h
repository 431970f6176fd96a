/* player.h: the signal's way through the gains and the model, and the fade from one model to the next. */
#pragma once

#include "plugin/model.h"

struct xnnd_lv2_levels {
	float input_gain, output_gain; /* as factors */
	float normalising;	       /* 1 for on, 0 for off */
	float knobs[XNND_LV2_KNOBS];
};

/* Everything here belongs to the audio thread, and is RT-safe unless it says otherwise. */
struct xnnd_lv2_player {
	struct xnnd_lv2_format format;
	struct xnnd_lv2_model *playing;	 /* never NULL */
	struct xnnd_lv2_model *entering; /* it runs beside that one until the fade ends; or NULL */
	struct xnnd_lv2_model *waiting;	 /* for that fade to end; or NULL */
	struct xnnd_lv2_model *retired;	 /* a list, for another thread to free */
	long fade_position;		 /* in frames; negative while the entering model only listens */
	struct xnnd_lv2_levels levels;	 /* they glide to what the ports say */
	bool has_played;		 /* since the start: before that there is nothing to glide or fade from */
};

/* Takes @first. */
void xnnd_lv2_player_init(struct xnnd_lv2_player *player, const struct xnnd_lv2_format *format,
			  struct xnnd_lv2_model *first);
/* Not RT-safe. */
void xnnd_lv2_player_fini(struct xnnd_lv2_player *player);
void xnnd_lv2_player_restart(struct xnnd_lv2_player *player);

/* Each takes @model: to play it as soon as it can, or to have it freed. */
void xnnd_lv2_player_offer(struct xnnd_lv2_player *player, struct xnnd_lv2_model *model);
void xnnd_lv2_player_retire(struct xnnd_lv2_player *player, struct xnnd_lv2_model *model);

/* Any of the buffers may be the same memory. */
void xnnd_lv2_player_process(struct xnnd_lv2_player *player, const struct xnnd_lv2_levels *wanted,
			     const float *const *in, float *const *out, size_t n_frames);
