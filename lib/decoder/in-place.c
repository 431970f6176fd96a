/*
 * in-place.c: a sequence over static plans. Its caches are one mapping with room for the whole context, of which only
 * the pages that tokens have reached take memory.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/decoder/plans.h"
#include "lib/decoder/recognise.h"
#include "lib/decoder/sequence-private.h"

struct in_place {
	struct xnnd_decoder_plans *plans;
	struct xnnd_instance *cross;
	struct xnnd_instance *chunks[XNND_N_CHUNK_SIZES];
	size_t fixed_bytes; /* the instances, and what cross-attention keeps */
	bool has_cross;	    /* that has been computed from the present extras */

	uint32_t n_slots;
	const void **slots; /* the plans' inputs */
	void **crossed;	    /* the outputs of the plan for cross-attention */
	uint32_t n_crossed;

	char *caches;
	size_t mapped_bytes, page_bytes;
	uint32_t n_touched; /* the positions that have been written since the pages were last given back */

	/* The first two slots, with their tails. */
	int64_t tokens[XNND_MAX_CHUNK + XNND_TENSOR_TAIL / sizeof(int64_t)];
	int64_t span[2 + XNND_TENSOR_TAIL / sizeof(int64_t)];
};

static const struct xnnd_tensor *slot_type(const struct in_place *m, uint32_t slot)
{
	return &xnnd_plan_info(m->plans->chunks[0])->inputs[slot];
}

static size_t slot_bytes(const struct in_place *m, uint32_t slot)
{
	return xnnd_tensor_bytes(slot_type(m, slot)->dtype, &slot_type(m, slot)->shape);
}

static void free_memory(struct xnnd_sequence *sequence)
{
	struct in_place *m = sequence->memory;

	xnnd_instance_free(m->cross);
	for (size_t i = 0; i < XNND_N_CHUNK_SIZES; i++)
		xnnd_instance_free(m->chunks[i]);
	xnnd_decoder_plans_unref(m->plans);
	for (uint32_t i = 0; i < m->n_crossed; i++)
		free(m->crossed[i]);
	if (m->caches)
		munmap(m->caches, m->mapped_bytes);
	free(m->crossed);
	free(m->slots);
	free(m);
	sequence->memory = NULL;
}

static bool map_caches(struct in_place *m, uint32_t first_slot)
{
	m->page_bytes = (size_t)sysconf(_SC_PAGESIZE);
	m->mapped_bytes = XNND_TENSOR_TAIL;
	for (uint32_t slot = first_slot; slot < m->n_slots; slot++)
		m->mapped_bytes += XNND_ROUND_UP(slot_bytes(m, slot), m->page_bytes);

	char *next =
		mmap(NULL, m->mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (next == MAP_FAILED)
		return false;
	m->caches = next;
	/* With huge pages, the first token would take the memory of the whole context. */
	madvise(m->caches, m->mapped_bytes, MADV_NOHUGEPAGE);
	for (uint32_t slot = first_slot; slot < m->n_slots; slot++) {
		m->slots[slot] = next;
		next += XNND_ROUND_UP(slot_bytes(m, slot), m->page_bytes);
	}
	return true;
}

static bool fill_slots(struct in_place *m, const struct xnnd_decoder *decoder)
{
	m->n_slots = xnnd_model_info(xnnd_plan_model(m->plans->chunks[0]))->n_inputs;
	m->slots = calloc(m->n_slots, sizeof(*m->slots));
	m->crossed = calloc(decoder->n_pasts + 1, sizeof(*m->crossed));
	if (!m->slots || !m->crossed)
		return false;
	m->slots[XNND_SLOT_TOKENS] = m->tokens;
	m->slots[XNND_SLOT_SPAN] = m->span;
	for (uint32_t i = 0; i < decoder->n_pasts; i++) {
		uint32_t slot = xnnd_slot_of_past(decoder, i);

		if (!decoder->pasts[i].is_cross)
			continue;
		m->crossed[m->n_crossed] = xnnd_tensor_alloc(slot_bytes(m, slot));
		m->slots[slot] = m->crossed[m->n_crossed++];
		m->fixed_bytes += slot_bytes(m, slot);
		if (!m->slots[slot])
			return false;
	}
	return map_caches(m, xnnd_slot_of_cache(decoder, 0));
}

static int add_instance(struct xnnd_sequence *sequence, struct xnnd_plan *plan, struct xnnd_instance **out,
			struct xnnd_error *err)
{
	struct in_place *m = sequence->memory;

	m->fixed_bytes += xnnd_plan_info(plan)->table_bytes;
	return xnnd_instance_new(plan, sequence->workspace, sequence->threads, out, err);
}

static int make_memory(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	struct in_place *m = sequence->memory;
	int n_made = xnnd_decoder_plans_find(sequence->decoder, sequence->extras, limits, &m->plans, err);
	int rc = 0;

	if (n_made < 0)
		return n_made;
	sequence->n_plans_made += (size_t)n_made;
	if (!fill_slots(m, sequence->decoder))
		return xnnd_error_no_memory(err);
	/* The decoder may let go of such plans while this sequence still has them. */
	if (m->plans != sequence->decoder->plans)
		m->fixed_bytes += xnnd_decoder_plans_bytes(m->plans);
	if (m->plans->cross)
		rc = add_instance(sequence, m->plans->cross, &m->cross, err);
	for (uint32_t i = 0; !rc && i < m->plans->n_chunks; i++)
		rc = add_instance(sequence, m->plans->chunks[i], &m->chunks[i], err);
	return rc;
}

static bool is_ready(const struct xnnd_sequence *sequence)
{
	const struct in_place *m = sequence->memory;

	return xnnd_decoder_plans_match(sequence->decoder, m->plans, sequence->extras);
}

static int prepare(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	if (sequence->memory && is_ready(sequence))
		return 0;
	if (sequence->memory)
		free_memory(sequence);
	sequence->memory = calloc(1, sizeof(struct in_place));
	if (!sequence->memory)
		return xnnd_error_no_memory(err);

	int rc = make_memory(sequence, limits, err);

	if (rc)
		free_memory(sequence);
	return rc;
}

static uint32_t chunk_size(const struct in_place *m, uint32_t chunk)
{
	return (uint32_t)xnnd_plan_info(m->plans->chunks[chunk])->inputs[XNND_SLOT_TOKENS].shape.dims[0];
}

/*
 * The chunk for the next of @n_wanted tokens. A run reads all of the weights however few tokens it has, so a larger
 * chunk is padded if smaller ones would take more than one run and the padding is at most a quarter, or two tokens.
 * Padding has positions too, so there must be @room for it.
 */
static uint32_t choose_chunk(const struct in_place *m, uint32_t n_wanted, uint32_t room)
{
	for (uint32_t chunk = m->plans->n_chunks - 1; chunk > 0; chunk--) {
		uint32_t size = chunk_size(m, chunk);

		if (size <= room && n_wanted + XNND_MAX(size / 4, 2) >= size)
			return chunk;
	}
	return 0;
}

static int advance(struct xnnd_sequence *sequence, float *logits, struct xnnd_run *run)
{
	struct in_place *m = sequence->memory;
	uint32_t start = sequence->n_computed;

	for (uint32_t i = 0; i < sequence->decoder->n_extras; i++)
		m->slots[XNND_SLOT_EXTRAS + i] = sequence->extras[i].data;
	run->inputs = m->slots;
	if (m->cross && !m->has_cross) {
		run->outputs = m->crossed;

		int rc = xnnd_instance_run(m->cross, run);

		m->has_cross = !rc;
		return rc;
	}

	/* The last token goes alone, so that no chunk has to compute logits. */
	uint32_t n_before_last = sequence->end - 1 - start;
	uint32_t chunk = choose_chunk(m, n_before_last, sequence->decoder->capacity - start);
	uint32_t count = chunk ? XNND_MIN(chunk_size(m, chunk), n_before_last) : 1;
	void *outputs[] = { n_before_last ? NULL : logits };

	for (uint32_t i = 0; i < chunk_size(m, chunk); i++)
		m->tokens[i] = sequence->tokens[start + XNND_MIN(i, count - 1)];
	m->span[0] = start;
	m->span[1] = count;
	m->n_touched = XNND_MAX(m->n_touched, start + count);
	run->outputs = outputs;

	int rc = xnnd_instance_run(m->chunks[chunk], run);

	run->outputs = NULL;
	if (!rc)
		sequence->n_computed += count;
	return rc;
}

static void rewind_to(struct xnnd_sequence *sequence, uint32_t length)
{
	struct in_place *m = sequence->memory;

	sequence->n_computed = XNND_MIN(sequence->n_computed, length);
	m->has_cross &= sequence->has_extras;
}

static void shrink(struct xnnd_sequence *sequence)
{
	struct in_place *m = sequence->memory;

	if (m->n_touched && madvise(m->caches, m->mapped_bytes, MADV_DONTNEED) == 0)
		m->n_touched = 0;
}

static size_t bytes_at(const struct xnnd_sequence *sequence, uint32_t length)
{
	const struct in_place *m = sequence->memory;
	size_t n_rows = XNND_MAX(length, m->n_touched);
	size_t bytes = m->fixed_bytes;

	for (uint32_t slot = xnnd_slot_of_cache(sequence->decoder, 0); n_rows && slot < m->n_slots; slot++) {
		const int64_t *dims = slot_type(m, slot)->shape.dims;
		size_t row_bytes = (size_t)dims[3] * sizeof(float);
		bool is_aligned = (size_t)dims[2] * row_bytes % m->page_bytes == 0;
		size_t n_pages = XNND_DIV_UP(n_rows * row_bytes, m->page_bytes) + !is_aligned;

		bytes += (size_t)dims[1] * n_pages * m->page_bytes;
	}
	return bytes;
}

const struct xnnd_sequence_way xnnd_in_place_way = {
	.rewind = rewind_to,
	.shrink = shrink,
	.is_ready = is_ready,
	.prepare = prepare,
	.advance = advance,
	.bytes = bytes_at,
	.free = free_memory,
};
