/* The stage mel: triangular filters over the bins of a spectrum. */
#include <math.h>

#include "lib/ops/matmul.h"
#include "lib/pipeline/op.h"

#define MAX_BANDS 4096
#define MAX_HZ 5e6
#define MAX_WEIGHTS (1 << 24) /* 64 MiB; the limits of bands and of points alone would allow 8 GiB */

/* Slaney's scale is linear up to a knee, and logarithmic from there on. */
#define KNEE_HZ 1000.0
#define KNEE_MEL 15.0
#define LOG_STEP (log(6.4) / 27)

enum {
	MEL_BANDS,
	MEL_LOW,
	MEL_HIGH,
	MEL_SCALE,
	MEL_NORMALIZE,
	MEL_RATE
};

enum scale {
	HTK,
	SLANEY
};

static const char *const scales[] = { [HTK] = "htk", [SLANEY] = "slaney", NULL };

struct bank {
	enum scale scale;
	int64_t n_bands;
	double rate, low_hz, high_hz;
	bool has_equal_areas;
};

static struct bank bank_of(const struct xnnd_pipeline_setting *settings, const struct xnnd_pipeline_flow *flow)
{
	double rate = settings[MEL_RATE].is_given ? settings[MEL_RATE].number : flow->rate;

	return (struct bank){
		.scale = (enum scale)settings[MEL_SCALE].number,
		.n_bands = (int64_t)settings[MEL_BANDS].number,
		.rate = rate,
		.low_hz = settings[MEL_LOW].number,
		.high_hz = settings[MEL_HIGH].is_given ? settings[MEL_HIGH].number : rate / 2,
		.has_equal_areas = settings[MEL_NORMALIZE].number != 0,
	};
}

static double to_mel(enum scale scale, double hz)
{
	if (scale == HTK)
		return 2595 * log10(1 + hz / 700);
	return hz < KNEE_HZ ? hz * KNEE_MEL / KNEE_HZ : KNEE_MEL + log(hz / KNEE_HZ) / LOG_STEP;
}

static double to_hz(enum scale scale, double mel)
{
	if (scale == HTK)
		return 700 * (pow(10, mel / 2595) - 1);
	return mel < KNEE_MEL ? mel * KNEE_HZ / KNEE_MEL : KNEE_HZ * exp((mel - KNEE_MEL) * LOG_STEP);
}

/* Band k rises from edge k to edge k + 1, and falls to edge k + 2. */
static double edge_hz(const struct bank *bank, int64_t edge)
{
	double low = to_mel(bank->scale, bank->low_hz);
	double high = to_mel(bank->scale, bank->high_hz);

	return to_hz(bank->scale, low + (high - low) * (double)edge / (double)(bank->n_bands + 1));
}

static void fill_band(const struct bank *bank, int64_t band, int64_t n_points, float *weights)
{
	double left = edge_hz(bank, band), centre = edge_hz(bank, band + 1), right = edge_hz(bank, band + 2);
	double height = bank->has_equal_areas ? 2 / (right - left) : 1;

	for (int64_t bin = 0; bin <= n_points / 2; bin++) {
		double hz = (double)bin * bank->rate / (double)n_points;
		double slope = fmin((hz - left) / (centre - left), (right - hz) / (right - centre));

		weights[bin] = (float)(height * fmax(slope, 0));
	}
}

static int describe_mel(const struct xnnd_pipeline_setting *settings, struct xnnd_pipeline_flow *flow,
			struct xnnd_error *err)
{
	struct bank bank = bank_of(settings, flow);

	flow->content = XNND_PIPELINE_FEATURES;
	if (!flow->stft.size)
		return xnnd_error_set(err, -EINVAL, "it needs an stft before it");
	if (bank.rate == 0)
		return xnnd_error_set(err, -EINVAL, "it needs \"rate\", here or in the \"audio\" settings");
	if (bank.low_hz + 1 > bank.high_hz || bank.high_hz > bank.rate / 2)
		return xnnd_error_set(err, -EINVAL, "its bands, from %g to %g Hz, must rise and end by %g Hz",
				      bank.low_hz, bank.high_hz, bank.rate / 2);
	if (bank.n_bands * (flow->stft.n_points / 2 + 1) > MAX_WEIGHTS)
		return xnnd_error_set(err, -EINVAL, "its bands times the stft's bins are past the limit of %d",
				      MAX_WEIGHTS);
	return 0;
}

static uint32_t build_mel(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	struct bank bank = bank_of(call->settings, &call->before);
	int64_t n_points = call->before.stft.n_points, n_bins = n_points / 2 + 1;
	uint32_t x = call->in[0];

	if (call->before.content == XNND_PIPELINE_SPECTRUM)
		x = xnnd_pipeline_power(b, x);
	x = xnnd_pipeline_fit(b, x, call->n_leading, &XNND_SHAPE(XNND_DIM_OPEN, XNND_DIM_OPEN, n_bins), "it");

	float *weights = xnnd_build_alloc(b, (size_t)(bank.n_bands * n_bins), sizeof(*weights));

	if (!weights)
		return XNND_NO_VALUE;
	for (int64_t band = 0; band < bank.n_bands; band++)
		fill_band(&bank, band, n_points, weights + band * n_bins);

	uint32_t filters = xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(bank.n_bands, n_bins), weights);

	return xnnd_build_linear(b, x, filters, XNND_NO_VALUE, false);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_mel = {
	.name = "mel",
	.keys = {
		[MEL_BANDS] = { "bands", XNND_PIPELINE_INTEGER, 1, MAX_BANDS, .is_required = true },
		[MEL_LOW] = { "low", XNND_PIPELINE_NUMBER, 0, MAX_HZ },
		[MEL_HIGH] = { "high", XNND_PIPELINE_NUMBER, 0, MAX_HZ },
		[MEL_SCALE] = { "scale", XNND_PIPELINE_CHOICE, .fallback = HTK, .words = scales },
		[MEL_NORMALIZE] = { "normalize", XNND_PIPELINE_FLAG },
		[MEL_RATE] = { "rate", XNND_PIPELINE_INTEGER, 1, 2 * MAX_HZ },
	},
	.describe = describe_mel,
	.build = build_mel,
};
