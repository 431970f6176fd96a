/* The stages to and from a spectrum: stft, magnitude, mask, ifft and istft. A spectrum is [channels, bins, frames, 2].
 */
#include <inttypes.h>
#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/signal.h"
#include "lib/pipeline/op.h"

/* Dividing by less than this, 80 dB down, would make rounding errors and the model's changes audible. */
#define MIN_WINDOW_POWER 1e-8

enum window {
	HANN,
	SQRT_HANN,
	HAMMING,
	VORBIS,
	NO_WINDOW
};

static const char *const windows[] = {
	[HANN] = "hann",     [SQRT_HANN] = "sqrt_hann", [HAMMING] = "hamming",
	[VORBIS] = "vorbis", [NO_WINDOW] = "none",	NULL,
};

/* The periodic forms, which overlap evenly. */
static double window_at(const struct xnnd_pipeline_framing *stft, int64_t i)
{
	double sine = sin(M_PI * (double)i / (double)stft->size);
	double centred = sin(M_PI * ((double)i + 0.5) / (double)stft->size);

	switch (stft->window) {
	case HANN:
		return sine * sine;
	case SQRT_HANN:
		return sine;
	case HAMMING:
		return 0.08 + 0.92 * sine * sine;
	case VORBIS:
		return sin(M_PI / 2 * centred * centred);
	default:
		return 1;
	}
}

/* The sum of the squared window over all frames that hold sample @i of a frame. */
static double overlapped_power(const struct xnnd_pipeline_framing *stft, int64_t i)
{
	double sum = 0;

	for (i %= stft->hop; i < stft->size; i += stft->hop)
		sum += window_at(stft, i) * window_at(stft, i);
	return sum;
}

/* For synthesis it is scaled so that the frames add up to the signal. */
static uint32_t apply_window(struct xnnd_builder *b, uint32_t frames, const struct xnnd_pipeline_framing *stft,
			     bool for_synthesis)
{
	float *taps = xnnd_build_alloc(b, (size_t)stft->size, sizeof(*taps));

	if (!taps || (stft->window == NO_WINDOW && !for_synthesis))
		return frames;
	for (int64_t first = 0; first < stft->hop; first++) {
		double power = for_synthesis ? overlapped_power(stft, first) : 1;

		for (int64_t i = first; i < stft->size; i += stft->hop)
			taps[i] = (float)(window_at(stft, i) / power);
	}
	return xnnd_build_binary(b, XNND_MUL, frames, xnnd_build_constant(b, XNND_F32, &XNND_SHAPE(stft->size), taps));
}

enum {
	STFT_SIZE,
	STFT_WINDOW,
	STFT_HOP,
	STFT_POINTS
};

static int describe_stft(const struct xnnd_pipeline_setting *settings, struct xnnd_pipeline_flow *flow,
			 struct xnnd_error *err)
{
	struct xnnd_pipeline_framing *stft = &flow->stft;

	stft->size = (int64_t)settings[STFT_SIZE].number;
	stft->window = (int)settings[STFT_WINDOW].number;
	stft->hop = settings[STFT_HOP].is_given ? (int64_t)settings[STFT_HOP].number : flow->block;
	stft->n_points = settings[STFT_POINTS].is_given ? (int64_t)settings[STFT_POINTS].number : stft->size;
	flow->content = XNND_PIPELINE_SPECTRUM;
	if (!stft->hop)
		return xnnd_error_set(err, -EINVAL, "it needs \"hop\", or \"audio\" settings with a \"block\"");
	if (stft->hop > stft->size)
		return xnnd_error_set(err, -EINVAL, "a \"size\" of %" PRId64 " is less than the hop of %" PRId64,
				      stft->size, stft->hop);
	if (flow->block % stft->hop)
		return xnnd_error_set(err, -EINVAL, "a \"hop\" of %" PRId64 " does not divide the block of %u",
				      stft->hop, flow->block);
	if (stft->n_points < stft->size)
		return xnnd_error_set(err, -EINVAL, "\"points\" must be at least the \"size\" of %" PRId64, stft->size);
	return 0;
}

static uint32_t build_stft(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_framing *stft = &call->after.stft;
	struct xnnd_shape shape = xnnd_pipeline_shape(b, call->in[0], call->n_leading);
	struct xnnd_shape wanted =
		XNND_SHAPE(XNND_DIM_OPEN, call->before.block ? (int64_t)call->before.block : XNND_DIM_OPEN);
	struct xnnd_pad_params whole_hops = { .mode = XNND_PAD_CONSTANT };
	int time = call->n_leading + 1;

	if (!call->before.block && xnnd_pipeline_match(&shape, &XNND_SHAPE(1, XNND_DIM_OPEN)))
		wanted = shape; /* a column of samples is one channel */

	uint32_t x = xnnd_pipeline_fit(b, call->in[0], call->n_leading, &wanted, "it");
	int64_t length = xnnd_build_shape(b, x)->dims[time];

	whole_hops.after[time] = XNND_ROUND_UP(length, stft->hop) - length;
	if (b->options.stream && whole_hops.after[time])
		return xnnd_build_fail(b, -EINVAL, "a \"hop\" of %" PRId64 " does not divide a block of %" PRId64,
				       stft->hop, length);
	x = xnnd_build_pad(b, x, &whole_hops, XNND_NO_VALUE);
	x = xnnd_pipeline_remember(b, x, call->n_leading, 1, stft->size - stft->hop, XNND_NO_VALUE);
	x = xnnd_build_frames(b, x, time, stft->size, stft->hop);
	x = apply_window(b, x, stft, false);
	x = xnnd_build_unsqueeze(b, x, time + 2);
	x = xnnd_build_dft(b, x, time + 1, stft->n_points, false, true);
	return xnnd_build_move_axis(b, x, time + 1, time);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_stft = {
	.name = "stft",
	.flags = XNND_PIPELINE_REMEMBERS | XNND_PIPELINE_MAKES_SPECTRUM,
	.keys = {
		[STFT_SIZE] = { "size", XNND_PIPELINE_INTEGER, 2, XNND_PIPELINE_MAX_LENGTH, .is_required = true },
		[STFT_WINDOW] = { "window", XNND_PIPELINE_CHOICE, .fallback = HANN, .words = windows },
		[STFT_HOP] = { "hop", XNND_PIPELINE_INTEGER, 1, XNND_PIPELINE_MAX_LENGTH },
		[STFT_POINTS] = { "points", XNND_PIPELINE_INTEGER, 2, XNND_PIPELINE_MAX_LENGTH },
	},
	.describe = describe_stft,
	.build = build_stft,
};

/* The real parts if @part is 0, and the imaginary ones if it is 1. The last axis stays, with length 1. */
static uint32_t take_part(struct xnnd_builder *b, uint32_t spectrum, int part)
{
	return xnnd_build_narrow(b, spectrum, xnnd_build_rank(b, spectrum) - 1, part, 1);
}

uint32_t xnnd_pipeline_power(struct xnnd_builder *b, uint32_t spectrum)
{
	if (!xnnd_build_ok(b))
		return XNND_NO_VALUE;

	int last = xnnd_build_rank(b, spectrum) - 1;
	uint32_t squares = xnnd_build_unary(b, XNND_SQUARE, spectrum);
	uint32_t real = take_part(b, squares, 0);
	uint32_t power = xnnd_build_binary(b, XNND_ADD, real, take_part(b, squares, 1));

	return xnnd_build_move_axis(b, xnnd_build_squeeze(b, power, last), last - 1, last - 2);
}

static int need_stft(const struct xnnd_pipeline_flow *flow, struct xnnd_error *err)
{
	return flow->stft.size ? 0 : xnnd_error_set(err, -EINVAL, "it needs an stft before it");
}

/* The stage's input, in the shape of what the stft gave. */
static uint32_t take_spectrum(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	struct xnnd_shape wanted = xnnd_pipeline_shape(b, call->spectrum, call->n_leading);

	return xnnd_pipeline_fit(b, call->in[0], call->n_leading, &wanted, "it");
}

static uint32_t build_magnitude(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	struct xnnd_shape wanted = XNND_SHAPE(XNND_DIM_OPEN, XNND_DIM_OPEN, XNND_DIM_OPEN, 2);
	uint32_t power = xnnd_pipeline_power(b, xnnd_pipeline_fit(b, call->in[0], call->n_leading, &wanted, "it"));
	double exponent = call->settings[0].number;

	if (exponent == 1)
		return xnnd_build_unary(b, XNND_SQRT, power);
	return exponent == 2 ? power : xnnd_build_binary_scalar(b, XNND_POW, power, exponent / 2);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_magnitude = {
	.name = "magnitude",
	.keys = { { "power", XNND_PIPELINE_NUMBER, 0.01, 4, .fallback = 1 } },
	.build = build_magnitude,
};

static uint32_t multiply_complex(struct xnnd_builder *b, uint32_t x, uint32_t y)
{
	uint32_t by_real = xnnd_build_binary(b, XNND_MUL, x, take_part(b, y, 0));
	uint32_t by_imaginary = xnnd_build_binary(b, XNND_MUL, x, take_part(b, y, 1));
	uint32_t parts[2];

	parts[0] = take_part(b, by_real, 0);
	parts[0] = xnnd_build_binary(b, XNND_SUB, parts[0], take_part(b, by_imaginary, 1));
	parts[1] = take_part(b, by_real, 1);
	parts[1] = xnnd_build_binary(b, XNND_ADD, parts[1], take_part(b, by_imaginary, 0));
	return xnnd_build_concat(b, parts, 2, xnnd_build_rank(b, x) - 1);
}

static int describe_mask(const struct xnnd_pipeline_setting *settings XNND_UNUSED, struct xnnd_pipeline_flow *flow,
			 struct xnnd_error *err)
{
	flow->content = XNND_PIPELINE_SPECTRUM;
	return need_stft(flow, err);
}

/* A complex mask has the spectrum's shape. A real one has that of its magnitudes, or else of one of its parts. */
static uint32_t build_mask(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	int n_leading = call->n_leading;
	struct xnnd_shape given = xnnd_pipeline_shape(b, call->in[0], n_leading);
	struct xnnd_shape spectrum = xnnd_pipeline_shape(b, call->spectrum, n_leading);
	struct xnnd_shape by_frame = XNND_SHAPE(spectrum.dims[0], spectrum.dims[2], spectrum.dims[1]);
	struct xnnd_shape by_bin = XNND_SHAPE(spectrum.dims[0], spectrum.dims[1], spectrum.dims[2]);
	uint32_t mask;

	if (xnnd_pipeline_match(&given, &spectrum))
		return multiply_complex(b, call->spectrum, take_spectrum(b, call));
	if (!xnnd_pipeline_match(&given, &by_frame) && xnnd_pipeline_match(&given, &by_bin)) {
		mask = xnnd_pipeline_reshape(b, call->in[0], n_leading, &by_bin);
	} else {
		mask = xnnd_pipeline_fit(b, call->in[0], n_leading, &by_frame, "it");
		mask = xnnd_build_move_axis(b, mask, n_leading + 2, n_leading + 1);
	}
	return xnnd_build_binary(b, XNND_MUL, call->spectrum, xnnd_build_unsqueeze(b, mask, n_leading + 3));
}

const struct xnnd_pipeline_op xnnd_pipeline_op_mask = {
	.name = "mask",
	.flags = XNND_PIPELINE_READS_SPECTRUM,
	.describe = describe_mask,
	.build = build_mask,
};

static int describe_ifft(const struct xnnd_pipeline_setting *settings XNND_UNUSED, struct xnnd_pipeline_flow *flow,
			 struct xnnd_error *err)
{
	flow->content = XNND_PIPELINE_FEATURES;
	return need_stft(flow, err);
}

/* Gives [channels, frames, size]. */
static uint32_t build_ifft(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_framing *stft = &call->before.stft;
	int last = call->n_leading + 2;
	uint32_t x = xnnd_build_move_axis(b, take_spectrum(b, call), last - 1, last);

	x = xnnd_build_dft(b, x, last, stft->n_points, true, true);
	x = xnnd_build_squeeze(b, x, last + 1);
	return xnnd_build_narrow(b, x, last, 0, stft->size);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_ifft = {
	.name = "ifft",
	.flags = XNND_PIPELINE_READS_SPECTRUM,
	.describe = describe_ifft,
	.build = build_ifft,
};

static int describe_istft(const struct xnnd_pipeline_setting *settings XNND_UNUSED, struct xnnd_pipeline_flow *flow,
			  struct xnnd_error *err)
{
	const struct xnnd_pipeline_framing *stft = &flow->stft;
	int rc = need_stft(flow, err);

	if (!rc)
		rc = xnnd_pipeline_describe_overlap(stft->size, stft->hop, flow, err);
	for (int64_t i = 0; !rc && i < stft->hop; i++)
		if (overlapped_power(stft, i) < MIN_WINDOW_POWER)
			rc = xnnd_error_set(err, -EINVAL,
					    "\"%s\" windows of %" PRId64 " samples, %" PRId64
					    " apart, lose samples that it cannot bring back; let them overlap more",
					    windows[stft->window], stft->size, stft->hop);
	return rc;
}

static uint32_t build_istft(struct xnnd_builder *b, const struct xnnd_pipeline_call *call)
{
	const struct xnnd_pipeline_framing *stft = &call->before.stft;
	uint32_t frames = apply_window(b, build_ifft(b, call), stft, true);

	return xnnd_pipeline_overlap_add(b, frames, call->n_leading, stft->hop);
}

const struct xnnd_pipeline_op xnnd_pipeline_op_istft = {
	.name = "istft",
	.flags = XNND_PIPELINE_REMEMBERS | XNND_PIPELINE_READS_SPECTRUM,
	.describe = describe_istft,
	.build = build_istft,
};
