/*
 * stream-process.c: from the host's blocks to the model's and back.
 *
 * Output frame t is frame t - latency of the results, by counting alone. A block's fate is decided when its first frame
 * is due: it is played if its result is there, and otherwise replaced whole, and its result is dropped when it comes.
 */
#include <stdlib.h>

#include "client/stream.h"

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	return b ? common_divisor(b, a % b) : a;
}

uint64_t xnnd_adaptor_latency(uint32_t block, const struct xnnd_stream_options *options)
{
	uint64_t host = options->max_frames;
	uint64_t filling = block - (options->flags & XNND_STREAM_FIXED_FRAMES ? common_divisor(host, block) : 1);

	return filling + XNND_ROUND_UP(block, host) + options->extra_frames;
}

static void *allocate_resident(size_t size)
{
	void *memory = malloc(size);

	if (memory)
		explicit_bzero(memory, size); /* memset() would become calloc(), which leaves the pages untouched */
	return memory;
}

int xnnd_adaptor_init(struct xnnd_stream *stream)
{
	struct xnnd_adaptor *adaptor = &stream->adaptor;
	size_t block = stream->audio.block;

	/* In whole blocks, so that each is contiguous. */
	adaptor->line_frames = XNND_ROUND_UP(stream->audio.latency, block) + block;
	adaptor->line = allocate_resident(adaptor->line_frames * stream->in.layout.n_channels * sizeof(float));
	adaptor->block_numbers = allocate_resident(stream->n_slots * sizeof(uint64_t));
	return adaptor->line && adaptor->block_numbers ? 0 : -ENOMEM;
}

void xnnd_adaptor_fini(struct xnnd_adaptor *adaptor)
{
	free(adaptor->line);
	free(adaptor->block_numbers);
}

uint64_t xnnd_stream_misses(const struct xnnd_stream *stream)
{
	return atomic_load_explicit(&stream->misses, memory_order_relaxed);
}

static void count_miss(struct xnnd_stream *stream)
{
	struct xnnd_link *link = stream->push_link;

	atomic_fetch_add_explicit(&stream->misses, 1, memory_order_relaxed);
	atomic_store_explicit(&link->ring.shared->misses, ++link->misses, memory_order_relaxed);
}

static float *line_at(const struct xnnd_stream *stream, uint32_t channel, uint64_t frame)
{
	return stream->adaptor.line + channel * stream->adaptor.line_frames + frame % stream->adaptor.line_frames;
}

static bool push_block(struct xnnd_stream *stream, uint64_t number)
{
	size_t block = stream->audio.block;
	char *slot;

	if (xnnd_stream_claim(stream, &slot) < 0)
		return false;
	for (uint32_t channel = 0; channel < stream->in.layout.n_channels; channel++)
		xnnd_signal_write(&stream->in.layout, slot + stream->ports[stream->in.index].offset, channel, 0,
				  line_at(stream, channel, number * block), 1, block);
	stream->adaptor.block_numbers[stream->n_pushed % stream->n_slots] = number;
	xnnd_stream_submit(stream);
	return true;
}

/* Drops the results that are too late. Returns block @number's signal, which stays until it is released, or NULL. */
static const void *find_result(struct xnnd_stream *stream, uint64_t number, uint32_t flags)
{
	while (stream->n_pulled != stream->n_pushed) {
		uint64_t oldest = stream->adaptor.block_numbers[stream->n_pulled % stream->n_slots];
		const char *slot = NULL;

		if (oldest > number)
			break;
		if (flags & XNND_PROCESS_WAIT) {
			xnnd_ring_flush(&stream->push_link->ring);
			xnnd_stream_wait(stream, UINT64_MAX);
		}

		int status = xnnd_stream_result(stream, &slot);

		if (status == -EAGAIN)
			break;
		if (status == 0 && oldest == number)
			return slot + stream->ports[stream->n_inputs + stream->out.index].offset;
		xnnd_stream_release(stream);
	}
	return NULL;
}

/* The input, as late as the model's signal would be. What lies before the start is still zeros in the line. */
static void play_dry(const struct xnnd_stream *stream, uint32_t channel, float *samples, size_t n_frames)
{
	uint64_t first = stream->adaptor.n_frames + stream->adaptor.line_frames - stream->audio.latency;

	for (size_t i = 0; i < n_frames; i++)
		samples[i] = *line_at(stream, channel, first + i);
}

/* Writes frames that lie within one block, or within the silence before the first. */
static void play(struct xnnd_stream *stream, float *const *out, size_t offset, size_t n_frames, uint32_t flags)
{
	struct xnnd_adaptor *adaptor = &stream->adaptor;
	bool has_begun = adaptor->n_frames >= adaptor->latency;
	uint64_t frame = adaptor->n_frames - adaptor->latency;
	size_t block = stream->audio.block, at = frame % block;

	if (has_begun && at == 0 && !(adaptor->playing = find_result(stream, frame / block, flags)))
		count_miss(stream);
	for (uint32_t channel = 0; channel < stream->out.layout.n_channels; channel++) {
		float *samples = out[channel] + offset;

		if (adaptor->playing)
			xnnd_signal_read(&stream->out.layout, adaptor->playing, channel, at, samples, 1, n_frames);
		else if (has_begun && (flags & XNND_PROCESS_DRY))
			play_dry(stream, channel % stream->in.layout.n_channels, samples, n_frames);
		else
			memset(samples, 0, n_frames * sizeof(float));
	}
	if (adaptor->playing && at + n_frames == block) {
		adaptor->playing = NULL;
		xnnd_stream_release(stream);
	}
}

int xnnd_stream_process(struct xnnd_stream *stream, const float *const *in, float *const *out, uint32_t n_frames,
			uint32_t flags)
{
	struct xnnd_adaptor *adaptor = &stream->adaptor;
	size_t block = stream->audio.block;
	uint64_t misses = xnnd_stream_misses(stream);
	bool pushed = false;

	if (!adaptor->line || (out && !stream->out.layout.n_channels) ||
	    (flags & ~(uint32_t)(XNND_PROCESS_DRY | XNND_PROCESS_WAIT)))
		return -ENOTSUP;
	for (size_t offset = 0, step; offset < n_frames; offset += step) {
		size_t in_at = adaptor->n_frames % block;
		size_t out_at = (in_at + block - adaptor->latency % block) % block;

		step = XNND_MIN(n_frames - offset, block - XNND_MAX(in_at, out_at));
		for (uint32_t channel = 0; channel < stream->in.layout.n_channels; channel++)
			memcpy(line_at(stream, channel, adaptor->n_frames), in[channel] + offset, step * sizeof(float));
		if (out)
			play(stream, out, offset, step, flags);
		adaptor->n_frames += step;
		if (in_at + step < block)
			continue;
		if (push_block(stream, adaptor->n_frames / block - 1))
			pushed = true;
		else if (!out)
			count_miss(stream); /* with an output, it is counted when it is due */
	}
	/* Last, because on one core the daemon's thread may take over at once. */
	if (pushed)
		xnnd_ring_flush(&stream->push_link->ring);
	return xnnd_stream_misses(stream) == misses ? 0 : -EAGAIN;
}
