/* The converter between a host's rate and a model's, around a model that only delays. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lib/audio/converter.h"
#include "tests/support/suite.h"

#define LENGTH 24000
#define SETTLING 3000 /* frames in which the tone's abrupt start still rings */
#define MAX_STEP 4096

static const struct {
	uint32_t host_rate, model_rate, block, model_latency, step;
} cases[] = {
	{ 48000, 16000, 256, 0, 1 },	 { 44100, 16000, 256, 0, 1 },	{ 48000, 16000, 256, 256, 768 },
	{ 44100, 16000, 256, 256, 705 }, { 44100, 16000, 128, 384, 1 }, { 44100, 48000, 64, 0, 58 },
	{ 16000, 48000, 1, 5, 1 },	 { 96000, 44100, 100, 0, 1 },	{ 8000, 192000, 7, 0, 1 },
	{ 48000, 48000, 64, 3, 1 },	 { 48000, 48000, 64, 0, 16 },	{ 44101, 16000, 1280, 1, 3528 },
};

struct delay {
	float in[2 * 1280], out[2 * 1280], line[2][2048];
	uint32_t block, latency;
	int n_runs, fails_at;
};

static int run_delay(void *context)
{
	struct delay *delay = context;

	for (size_t channel = 0; channel < 2; channel++) {
		float *line = delay->line[channel];

		memcpy(line + delay->latency, delay->in + channel * delay->block, delay->block * sizeof(float));
		memcpy(delay->out + channel * delay->block, line, delay->block * sizeof(float));
		memmove(line, line + delay->block, delay->latency * sizeof(float));
	}
	return ++delay->n_runs == delay->fails_at ? -EDOM : 0;
}

static struct xnnd_converter_format format_of(int index)
{
	struct xnnd_tensor tensor = { XNND_F32, XNND_SHAPE(2, cases[index].block), NULL };
	struct xnnd_signal signal = xnnd_signal_of(&tensor, 0, 0, 1, cases[index].block);

	return (struct xnnd_converter_format){ cases[index].host_rate,
					       cases[index].model_rate,
					       cases[index].block,
					       cases[index].model_latency,
					       cases[index].step,
					       signal,
					       signal };
}

/* The channels are at 12% and at 87% of the lower rate's band. */
static double tone(const struct xnnd_converter_format *format, size_t channel, double frame)
{
	double hz = (channel ? 0.435 : 0.06) * XNND_MIN(format->host_rate, format->model_rate);

	return sin(2 * M_PI * hz * frame / format->host_rate);
}

/* Returns the largest error, once the start has passed. */
static double play_tones(struct xnnd_converter *converter, const struct xnnd_converter_format *format, uint64_t *seed)
{
	static float frames[2 * MAX_STEP];
	struct delay delay = { .block = format->block, .latency = format->model_latency };
	struct xnnd_converter_model model = { delay.in, delay.out, run_delay, &delay };
	size_t latency = xnnd_converter_latency(format);
	double worst = 0;
	size_t done = 0;

	while (done < LENGTH) {
		size_t count = format->step * (size_t)test_between(seed, 0, format->step == 1 ? 700 : 1);

		for (size_t i = 0; i < 2 * count; i++)
			frames[i] = (float)tone(format, i / count, (double)(done + i % count));
		ck_assert_int_eq(xnnd_converter_process(converter, &model, frames, frames, count), 0);
		for (size_t i = 0; i < 2 * count; i++)
			if (done + i % count >= latency + SETTLING)
				worst = fmax(worst, fabs(frames[i] - tone(format, i / count,
									  (double)(done + i % count - latency))));
		done += count;
	}
	ck_assert_uint_eq(delay.n_runs, done * format->model_rate / format->host_rate / format->block);
	return worst;
}

START_TEST(tones_come_back_80_db_clean_and_late_by_exactly_the_latency)
{
	struct xnnd_converter_format format = format_of(_i);
	struct xnnd_converter *converter;
	struct xnnd_error err;
	uint64_t seed = 1;

	assert_ok(xnnd_converter_check(&format, &err), &err);
	assert_ok(xnnd_converter_new(&format, &converter, &err), &err);
	ck_assert_double_lt(play_tones(converter, &format, &seed), 1e-4);
	xnnd_converter_reset(converter);
	ck_assert_double_lt(play_tones(converter, &format, &seed), 1e-4);
	xnnd_converter_free(converter);
}
END_TEST

START_TEST(a_tone_above_the_models_band_leaves_no_alias)
{
	static float frames[2][LENGTH];
	struct xnnd_converter_format format = format_of(_i);
	struct delay delay = { .block = format.block };
	struct xnnd_converter *converter;
	struct xnnd_error err;

	for (size_t t = 0; t < LENGTH; t++)
		frames[0][t] = (float)sin(2 * M_PI * 8200 * (double)t / format.host_rate);
	assert_ok(xnnd_converter_new(&format, &converter, &err), &err);
	xnnd_converter_process(converter, &(struct xnnd_converter_model){ delay.in, delay.out, run_delay, &delay },
			       frames[0], frames[0], LENGTH);
	for (size_t t = SETTLING; t < LENGTH; t++)
		if (!(fabsf(frames[0][t]) < 1e-4f))
			ck_abort_msg("frame %zu is %g", t, frames[0][t]);
	xnnd_converter_free(converter);
}
END_TEST

START_TEST(a_failed_block_is_silence_and_the_next_is_on_time)
{
	struct xnnd_converter_format format = format_of(10);
	struct delay delay = { .block = 64, .fails_at = 2 };
	struct xnnd_converter_model model = { delay.in, delay.out, run_delay, &delay };
	struct xnnd_converter *converter;
	struct xnnd_error err;
	float frames[2][256];

	for (size_t t = 0; t < 256; t++)
		frames[0][t] = frames[1][t] = (float)t + 1;
	ck_assert_uint_eq(xnnd_converter_latency(&format), 48);
	assert_ok(xnnd_converter_new(&format, &converter, &err), &err);
	ck_assert_int_eq(xnnd_converter_process(converter, &model, frames[0], frames[0], 256), -EDOM);
	for (size_t t = 0; t < 256 - 48; t++)
		ck_assert_float_eq(frames[1][t + 48], t / 64 == 1 ? 0 : (float)t + 1);
	xnnd_converter_free(converter);
}
END_TEST

START_TEST(rates_and_sizes_past_the_limits_are_refused)
{
	static const uint32_t wrong[][3] = {
		{ 999, 16000, 64 }, { 768001, 16000, 64 }, { 1000, 96000, 64 }, { 48000, 16000, 1 << 26 }
	};
	struct xnnd_error err;

	for (size_t i = 0; i < XNND_COUNT(wrong); i++) {
		struct xnnd_converter_format format = { wrong[i][0], wrong[i][1], wrong[i][2], .step = 1 };

		ck_assert_int_eq(xnnd_converter_check(&format, &err), -EINVAL);
	}
}
END_TEST

void test_suite(TCase *tests)
{
	tcase_add_loop_test(tests, tones_come_back_80_db_clean_and_late_by_exactly_the_latency, 0, XNND_COUNT(cases));
	tcase_add_loop_test(tests, a_tone_above_the_models_band_leaves_no_alias, 0, 2);
	tcase_add_test(tests, a_failed_block_is_silence_and_the_next_is_on_time);
	tcase_add_test(tests, rates_and_sizes_past_the_limits_are_refused);
}
