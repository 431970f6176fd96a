/*
 * Frames pass a resampler, wait until a block is due, pass the model and a second resampler, and wait to be played.
 *
 * The resamplers do not shift time, and what the model gives before its own latency has passed is dropped. So the only
 * delay is the silence that the played frames start with: a whole number of frames, and enough never to run dry.
 *
 * A block is due once the host has brought its duration. The first resampler is behind by its lookahead then, so the
 * model hears that much silence first, which counts like its own latency.
 */
#include "lib/audio/converter.h"

#include <stdlib.h>
#include <string.h>

#include "lib/audio/resampler.h"

#define CHUNK 256	     /* the host's frames that are handled at once, which bounds the buffers */
#define MAX_FRAMES (1 << 27) /* of a block with its latencies, at either rate */

/* Interleaved frames that wait their turn. */
struct queue {
	float *samples;
	size_t first, end; /* in frames */
	uint32_t n_channels;
};

/* In frames of the buffer's own side. */
struct sizes {
	size_t lead_in; /* the silence that the model hears first */
	size_t n_skipped, n_silent;
	size_t waiting, playing; /* capacities */
};

struct xnnd_converter {
	struct xnnd_converter_format format;
	struct sizes sizes;
	struct xnnd_resampler *to_model, *to_host;
	float *chunk, *result;
	struct queue waiting, playing;
	size_t n_to_skip;
	uint64_t brought; /* time that no block has used yet, in units of 1 / (host_rate * model_rate) */
	size_t size;
	float memory[];
};

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	return b ? common_divisor(b, a % b) : a;
}

static struct sizes sizes_of(const struct xnnd_converter_format *format)
{
	uint64_t host = format->host_rate, model = format->model_rate;
	uint64_t block_time = format->block * host;
	uint64_t longest_wait = block_time - common_divisor(format->step * model, block_time);
	struct sizes sizes = { 0 };

	sizes.lead_in = XNND_DIV_UP(xnnd_resampler_lookahead(format->host_rate, format->model_rate) * model, host);
	/* At its own rate the model's latency is a whole number of frames already, so all that it gives is played. */
	sizes.n_skipped = host == model ? 0 : sizes.lead_in + format->model_latency;

	uint64_t n_behind = sizes.n_skipped + xnnd_resampler_lookahead(format->model_rate, format->host_rate);

	sizes.n_silent = XNND_DIV_UP(longest_wait + n_behind * host, model);
	sizes.waiting =
		sizes.lead_in + format->block + xnnd_resampler_most(format->host_rate, format->model_rate, CHUNK) + 1;
	sizes.playing =
		sizes.n_silent + CHUNK + xnnd_resampler_most(format->model_rate, format->host_rate, format->block);
	return sizes;
}

int xnnd_converter_check(const struct xnnd_converter_format *format, struct xnnd_error *err)
{
	uint64_t n_frames = (uint64_t)format->block + format->model_latency;
	int rc = xnnd_resampler_check(format->host_rate, format->model_rate, err);

	if (rc)
		return rc;
	if (XNND_MAX(n_frames, n_frames * format->host_rate / format->model_rate) > MAX_FRAMES)
		return xnnd_error_set(err, -EINVAL, "at %u Hz, the model's block and latency are more than %d frames",
				      format->host_rate, MAX_FRAMES);
	return 0;
}

uint32_t xnnd_converter_latency(const struct xnnd_converter_format *format)
{
	return (uint32_t)sizes_of(format).n_silent +
	       (format->host_rate == format->model_rate ? format->model_latency : 0);
}

static size_t own_bytes(const struct xnnd_converter_format *format)
{
	struct sizes sizes = sizes_of(format);
	size_t n_in = (CHUNK + sizes.waiting) * format->in.n_channels;
	size_t n_out = (format->block + sizes.playing) * format->out.n_channels;

	return sizeof(struct xnnd_converter) + (n_in + n_out) * sizeof(float);
}

size_t xnnd_converter_bytes(const struct xnnd_converter_format *format)
{
	return own_bytes(format) + xnnd_resampler_bytes(format->host_rate, format->model_rate, format->in.n_channels) +
	       xnnd_resampler_bytes(format->model_rate, format->host_rate, format->out.n_channels);
}

int xnnd_converter_new(const struct xnnd_converter_format *format, struct xnnd_converter **out, struct xnnd_error *err)
{
	uint32_t n_in = format->in.n_channels, n_out = format->out.n_channels;
	size_t size = own_bytes(format);
	struct xnnd_converter *converter = malloc(size);

	if (!converter)
		return xnnd_error_no_memory(err);
	explicit_bzero(converter, size); /* memset() would become calloc(), which leaves the pages untouched */
	converter->format = *format;
	converter->sizes = sizes_of(format);
	converter->size = size;
	converter->chunk = converter->memory;
	converter->waiting = (struct queue){ .samples = converter->chunk + (size_t)CHUNK * n_in, .n_channels = n_in };
	converter->result = converter->waiting.samples + converter->sizes.waiting * n_in;
	converter->playing =
		(struct queue){ .samples = converter->result + (size_t)format->block * n_out, .n_channels = n_out };

	int rc = xnnd_resampler_new(format->host_rate, format->model_rate, n_in, &converter->to_model, err);

	if (!rc)
		rc = xnnd_resampler_new(format->model_rate, format->host_rate, n_out, &converter->to_host, err);
	if (rc) {
		xnnd_converter_free(converter);
		return rc;
	}
	xnnd_converter_reset(converter);
	*out = converter;
	return 0;
}

void xnnd_converter_free(struct xnnd_converter *converter)
{
	if (!converter)
		return;
	xnnd_resampler_free(converter->to_model);
	xnnd_resampler_free(converter->to_host);
	free(converter);
}

const void *xnnd_converter_memory(const struct xnnd_converter *converter, size_t *size)
{
	*size = converter->size;
	return converter;
}

static float *frame_at(const struct queue *queue, size_t frame)
{
	return queue->samples + frame * queue->n_channels;
}

static void fill_with_silence(struct queue *queue, size_t n_frames)
{
	memset(queue->samples, 0, n_frames * queue->n_channels * sizeof(float));
	queue->first = 0;
	queue->end = n_frames;
}

/* Resamples @n_frames onto the end of @queue. */
static void append(struct queue *queue, struct xnnd_resampler *resampler, const float *samples, size_t n_frames)
{
	if (queue->first) {
		queue->end -= queue->first;
		memmove(queue->samples, frame_at(queue, queue->first), queue->end * queue->n_channels * sizeof(float));
		queue->first = 0;
	}
	queue->end += xnnd_resampler_run(resampler, samples, n_frames, frame_at(queue, queue->end));
}

void xnnd_converter_reset(struct xnnd_converter *converter)
{
	xnnd_resampler_reset(converter->to_model);
	xnnd_resampler_reset(converter->to_host);
	fill_with_silence(&converter->waiting, converter->sizes.lead_in);
	fill_with_silence(&converter->playing, converter->sizes.n_silent);
	converter->n_to_skip = converter->sizes.n_skipped;
	converter->brought = 0;
}

static int run_block(struct xnnd_converter *converter, const struct xnnd_converter_model *model)
{
	const struct xnnd_signal *in = &converter->format.in, *out = &converter->format.out;
	const float *frames = frame_at(&converter->waiting, converter->waiting.first);
	size_t block = converter->format.block;
	size_t n_skipped = XNND_MIN(converter->n_to_skip, block);

	for (uint32_t channel = 0; channel < in->n_channels; channel++)
		xnnd_signal_write(in, model->in, channel, 0, frames + channel, in->n_channels, block);
	converter->waiting.first += block;

	int rc = model->run(model->context);

	if (!out->n_channels)
		return rc;
	if (rc)
		memset(converter->result, 0, block * out->n_channels * sizeof(float));
	for (uint32_t channel = 0; !rc && channel < out->n_channels; channel++)
		xnnd_signal_read(out, model->out, channel, 0, converter->result + channel, out->n_channels, block);
	converter->n_to_skip -= n_skipped;
	append(&converter->playing, converter->to_host, converter->result + n_skipped * out->n_channels,
	       block - n_skipped);
	return rc;
}

/* The channels of @in and @out are @stride apart. */
static void take_chunk(struct xnnd_converter *converter, const float *in, size_t stride, size_t n_frames)
{
	uint32_t n_channels = converter->format.in.n_channels;

	for (uint32_t channel = 0; channel < n_channels; channel++)
		for (size_t i = 0; i < n_frames; i++)
			converter->chunk[i * n_channels + channel] = in[channel * stride + i];
	append(&converter->waiting, converter->to_model, converter->chunk, n_frames);
	converter->brought += n_frames * converter->format.model_rate;
}

static void play_chunk(struct xnnd_converter *converter, float *out, size_t stride, size_t n_frames)
{
	const float *frames = frame_at(&converter->playing, converter->playing.first);
	uint32_t n_channels = converter->format.out.n_channels;

	for (uint32_t channel = 0; channel < n_channels; channel++)
		for (size_t i = 0; i < n_frames; i++)
			out[channel * stride + i] = frames[i * n_channels + channel];
	converter->playing.first += n_frames;
}

int xnnd_converter_process(struct xnnd_converter *converter, const struct xnnd_converter_model *model, const float *in,
			   float *out, size_t n_frames)
{
	uint64_t block_time = (uint64_t)converter->format.block * converter->format.host_rate;
	size_t n_played = 0;
	int failure = 0;

	for (size_t n_taken = 0; n_taken < n_frames;) {
		size_t count = XNND_MIN(n_frames - n_taken, CHUNK);

		take_chunk(converter, in + n_taken, n_frames, count);
		n_taken += count;
		for (; converter->brought >= block_time; converter->brought -= block_time) {
			int rc = run_block(converter, model);

			failure = failure ? failure : rc;
		}
		if (!converter->format.out.n_channels)
			continue;
		/* The latency counts on whole steps, so within one there may be too little to play. */
		count = XNND_MIN(n_taken - n_played, converter->playing.end - converter->playing.first);
		play_chunk(converter, out + n_played, n_frames, count);
		n_played += count;
	}
	return failure;
}
