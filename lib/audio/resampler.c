#include "lib/audio/resampler.h"

#include <speex/speex_resampler.h>
#include <stdlib.h>
#include <string.h>

/*
 * Quality 7 has a filter of 128 samples at the lower rate. It is flat up to 90% of that rate's band, with errors and
 * aliases about 100 dB down. Each step above it adds a quarter or more to the latency.
 */
#define QUALITY 7
#define FILTER_LENGTH 128
#define FILTER_MULTIPLE 8 /* that speexdsp rounds the length up to */
#define MAX_TABLE_ROWS 17 /* of one filter each; between them speexdsp interpolates */
#define BUFFER_FRAMES 160 /* what it keeps beyond the filter's past */

struct xnnd_resampler {
	uint32_t from_rate, to_rate, n_channels;
	/* One for each channel, as speexdsp resets only the first of several fully. None between equal rates. */
	uint32_t n_filters;
	SpeexResamplerState *filters[];
};

int xnnd_resampler_check(uint32_t from_rate, uint32_t to_rate, struct xnnd_error *err)
{
	uint32_t low = XNND_MIN(from_rate, to_rate), high = XNND_MAX(from_rate, to_rate);

	if (low == high || (low >= XNND_MIN_RATE && high <= XNND_MAX_RATE && high <= low * XNND_MAX_RATE_RATIO))
		return 0;
	return xnnd_error_set(
		err, -EINVAL,
		"cannot convert between %u and %u Hz: rates must be from %d to %d Hz, and within %d times "
		"each other",
		from_rate, to_rate, XNND_MIN_RATE, XNND_MAX_RATE, XNND_MAX_RATE_RATIO);
}

uint32_t xnnd_resampler_lookahead(uint32_t from_rate, uint32_t to_rate)
{
	if (from_rate == to_rate)
		return 0;

	uint64_t length = from_rate > to_rate ? (uint64_t)FILTER_LENGTH * from_rate / to_rate : FILTER_LENGTH;

	return (uint32_t)(XNND_ROUND_UP(length, FILTER_MULTIPLE) / 2);
}

size_t xnnd_resampler_bytes(uint32_t from_rate, uint32_t to_rate, uint32_t n_channels)
{
	size_t length = 2 * (size_t)xnnd_resampler_lookahead(from_rate, to_rate);

	return (length * (MAX_TABLE_ROWS + 1) + BUFFER_FRAMES) * n_channels * sizeof(float);
}

static int add_filter(struct xnnd_resampler *resampler, struct xnnd_error *err)
{
	uint32_t lookahead = xnnd_resampler_lookahead(resampler->from_rate, resampler->to_rate);
	SpeexResamplerState *filter = speex_resampler_init(1, resampler->from_rate, resampler->to_rate, QUALITY, NULL);

	if (!filter)
		return xnnd_error_no_memory(err);
	resampler->filters[resampler->n_filters++] = filter;
	speex_resampler_set_input_stride(filter, resampler->n_channels);
	speex_resampler_set_output_stride(filter, resampler->n_channels);
	/* Latencies are promised before any filter is made. */
	if ((uint32_t)speex_resampler_get_input_latency(filter) != lookahead)
		return xnnd_error_set(err, -ENOTSUP, "this speexdsp has a filter of another length than xnnd knows");
	return 0;
}

int xnnd_resampler_new(uint32_t from_rate, uint32_t to_rate, uint32_t n_channels, struct xnnd_resampler **out,
		       struct xnnd_error *err)
{
	int rc = xnnd_resampler_check(from_rate, to_rate, err);

	if (rc)
		return rc;

	struct xnnd_resampler *resampler = malloc(sizeof(*resampler) + n_channels * sizeof(SpeexResamplerState *));

	if (!resampler)
		return xnnd_error_no_memory(err);
	*resampler = (struct xnnd_resampler){ .from_rate = from_rate, .to_rate = to_rate, .n_channels = n_channels };
	while (!rc && from_rate != to_rate && resampler->n_filters < n_channels)
		rc = add_filter(resampler, err);
	if (rc) {
		xnnd_resampler_free(resampler);
		return rc;
	}
	xnnd_resampler_reset(resampler);
	*out = resampler;
	return 0;
}

void xnnd_resampler_free(struct xnnd_resampler *resampler)
{
	for (uint32_t i = 0; resampler && i < resampler->n_filters; i++)
		speex_resampler_destroy(resampler->filters[i]);
	free(resampler);
}

size_t xnnd_resampler_most(uint32_t from_rate, uint32_t to_rate, size_t n_frames)
{
	/* With no room to spare, speexdsp would stop before it has taken all frames. */
	return (size_t)XNND_DIV_UP((uint64_t)n_frames * to_rate, from_rate) + 1;
}

size_t xnnd_resampler_run(struct xnnd_resampler *resampler, const float *in, size_t n_frames, float *out)
{
	size_t n_written = n_frames;

	if (!resampler->n_filters)
		memcpy(out, in, n_frames * resampler->n_channels * sizeof(float));
	for (uint32_t i = 0; i < resampler->n_filters; i++) {
		spx_uint32_t n_in = (spx_uint32_t)n_frames;
		spx_uint32_t n_out =
			(spx_uint32_t)xnnd_resampler_most(resampler->from_rate, resampler->to_rate, n_frames);

		speex_resampler_process_float(resampler->filters[i], 0, in + i, &n_in, out + i, &n_out);
		n_written = n_out;
	}
	return n_written;
}

void xnnd_resampler_reset(struct xnnd_resampler *resampler)
{
	for (uint32_t i = 0; i < resampler->n_filters; i++) {
		speex_resampler_reset_mem(resampler->filters[i]);
		speex_resampler_skip_zeros(resampler->filters[i]);
	}
}
