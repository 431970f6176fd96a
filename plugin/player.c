#include "plugin/player.h"

#include <math.h>

#include "lib/base/macros.h"

#define CHUNK 192 /* frames between two moves of a knob; every block that model.c chooses divides it */
#define GLIDE_S 0.02f
#define CLOSE_ENOUGH 1e-5f /* a glide ends here, before its steps become denormal */
/* A new model first listens unheard, for about a WaveNet's reach, so that the signal's sudden start is behind it. */
#define LISTEN_S 0.15
#define FADE_S 0.03

/* A level that moves in a straight line through one chunk. */
struct ramp {
	float start, step;
};

static struct ramp ramp_between(float start, float end, size_t n_frames)
{
	return (struct ramp){ start, (end - start) / (float)n_frames };
}

static float ramp_at(struct ramp ramp, size_t frame)
{
	return ramp.start + ramp.step * (float)(frame + 1);
}

void xnnd_lv2_player_init(struct xnnd_lv2_player *player, const struct xnnd_lv2_format *format,
			  struct xnnd_lv2_model *first)
{
	*player = (struct xnnd_lv2_player){ .format = *format, .playing = first };
}

void xnnd_lv2_player_fini(struct xnnd_lv2_player *player)
{
	xnnd_lv2_player_retire(player, player->playing);
	xnnd_lv2_player_retire(player, player->entering);
	xnnd_lv2_player_retire(player, player->waiting);
	xnnd_lv2_model_free_list(player->retired);
}

void xnnd_lv2_player_retire(struct xnnd_lv2_player *player, struct xnnd_lv2_model *model)
{
	if (!model)
		return;
	model->next = player->retired;
	player->retired = model;
}

/* Makes *next the playing model, if there is one. */
static void switch_to(struct xnnd_lv2_player *player, struct xnnd_lv2_model **next)
{
	if (!*next)
		return;
	xnnd_lv2_player_retire(player, player->playing);
	player->playing = *next;
	*next = NULL;
}

void xnnd_lv2_player_restart(struct xnnd_lv2_player *player)
{
	switch_to(player, &player->entering);
	switch_to(player, &player->waiting);
	xnnd_lv2_model_reset(player->playing);
	player->has_played = false;
}

void xnnd_lv2_player_offer(struct xnnd_lv2_player *player, struct xnnd_lv2_model *model)
{
	xnnd_lv2_player_retire(player, player->waiting);
	player->waiting = model;
	if (!player->has_played)
		switch_to(player, &player->waiting);
}

static float glide(float now, float wanted, float share)
{
	return fabsf(wanted - now) < CLOSE_ENOUGH ? wanted : now + share * (wanted - now);
}

static void glide_levels(struct xnnd_lv2_player *player, const struct xnnd_lv2_levels *wanted, size_t n_frames)
{
	struct xnnd_lv2_levels *levels = &player->levels;
	float share = (float)n_frames / ((float)n_frames + GLIDE_S * (float)player->format.rate);

	levels->input_gain = glide(levels->input_gain, wanted->input_gain, share);
	levels->output_gain = glide(levels->output_gain, wanted->output_gain, share);
	levels->normalising = glide(levels->normalising, wanted->normalising, share);
	for (unsigned i = 0; i < XNND_LV2_KNOBS; i++)
		levels->knobs[i] = glide(levels->knobs[i], wanted->knobs[i], share);
}

static float gain_after(const struct xnnd_lv2_model *model, const struct xnnd_lv2_levels *levels)
{
	return levels->output_gain * (1 + levels->normalising * (model->normalising_gain - 1));
}

/* One chunk, with the levels that held before it. */
struct chunk {
	float in[XNND_LV2_MAX_CHANNELS][CHUNK];
	size_t n_frames;
	struct xnnd_lv2_levels before;
};

static void play_model(const struct xnnd_lv2_player *player, struct xnnd_lv2_model *model, const struct chunk *chunk,
		       unsigned channel, float *out)
{
	struct ramp gain =
		ramp_between(gain_after(model, &chunk->before), gain_after(model, &player->levels), chunk->n_frames);

	xnnd_lv2_model_turn_knobs(model, player->levels.knobs);
	xnnd_lv2_model_process(model, channel, chunk->in[channel], out, chunk->n_frames);
	for (size_t i = 0; i < chunk->n_frames; i++)
		out[i] *= ramp_at(gain, i);
}

/* The two models' shares add up to 1, since both make their sound of the same signal. */
static void fade_in(const struct xnnd_lv2_player *player, const struct chunk *chunk, unsigned channel, float *out)
{
	float length = (float)(FADE_S * player->format.rate);
	float entering[CHUNK];

	play_model(player, player->entering, chunk, channel, entering);
	for (size_t i = 0; i < chunk->n_frames; i++) {
		float progress = (float)(player->fade_position + (long)i) / length;

		progress = XNND_MIN(XNND_MAX(progress, 0), 1);
		out[i] += progress * progress * (3 - 2 * progress) * (entering[i] - out[i]);
	}
}

static void advance_fade(struct xnnd_lv2_player *player, size_t n_frames)
{
	if (player->entering) {
		player->fade_position += (long)n_frames;
		if ((double)player->fade_position >= FADE_S * player->format.rate)
			switch_to(player, &player->entering);
	}
	if (!player->entering && player->waiting) {
		player->entering = player->waiting;
		player->waiting = NULL;
		player->fade_position = -(long)(LISTEN_S * player->format.rate) - (long)player->entering->latency;
	}
}

static void silence_what_is_not_finite(float *samples, size_t n_frames)
{
	for (size_t i = 0; i < n_frames; i++)
		samples[i] = isfinite(samples[i]) ? samples[i] : 0;
}

static void read_chunk(const struct xnnd_lv2_player *player, const float *const *in, size_t first, struct chunk *chunk)
{
	struct ramp gain = ramp_between(chunk->before.input_gain, player->levels.input_gain, chunk->n_frames);

	for (unsigned channel = 0; channel < player->format.n_channels; channel++) {
		for (size_t i = 0; i < chunk->n_frames; i++)
			chunk->in[channel][i] = in[channel][first + i] * ramp_at(gain, i);
		silence_what_is_not_finite(chunk->in[channel], chunk->n_frames);
	}
}

void xnnd_lv2_player_process(struct xnnd_lv2_player *player, const struct xnnd_lv2_levels *wanted,
			     const float *const *in, float *const *out, size_t n_frames)
{
	struct chunk chunk;

	if (!player->has_played)
		player->levels = *wanted;
	for (size_t first = 0; first < n_frames; first += chunk.n_frames) {
		chunk.n_frames = XNND_MIN(n_frames - first, CHUNK);
		chunk.before = player->levels;
		glide_levels(player, wanted, chunk.n_frames);
		read_chunk(player, in, first, &chunk);
		for (unsigned channel = 0; channel < player->format.n_channels; channel++) {
			play_model(player, player->playing, &chunk, channel, out[channel] + first);
			if (player->entering)
				fade_in(player, &chunk, channel, out[channel] + first);
			/* The gain and the fade can overflow what was still finite in the model. */
			silence_what_is_not_finite(out[channel] + first, chunk.n_frames);
		}
		advance_fade(player, chunk.n_frames);
		player->has_played = true;
	}
}
