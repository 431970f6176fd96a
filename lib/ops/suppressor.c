#include "lib/ops/suppressor.h"

#include <math.h>
#include <string.h>

#define LANES 4
/* Between two checkpoints: a few tenths of a millisecond, even with thousands of boxes kept. */
#define CANDIDATES_PER_CHECKPOINT 128

typedef float floats __attribute__((vector_size(LANES * sizeof(float)), may_alias));
typedef int32_t flags __attribute__((vector_size(LANES * sizeof(int32_t))));

size_t xnnd_suppressor_bytes(size_t n_candidates, size_t n_kept)
{
	size_t bytes = (n_candidates + n_kept) * sizeof(struct xnnd_candidate);

	return XNND_ROUND_UP(bytes, sizeof(floats)) + XNND_ROUND_UP(n_kept, LANES) * sizeof(struct xnnd_box);
}

void xnnd_suppressor_init(struct xnnd_suppressor *s, const struct xnnd_call *call, void *memory, size_t n_candidates,
			  size_t n_kept)
{
	size_t stride = XNND_ROUND_UP(n_kept, LANES);

	s->call = call;
	s->tops = memory;
	s->lefts = s->tops + stride;
	s->bottoms = s->lefts + stride;
	s->rights = s->bottoms + stride;
	s->heap = (struct xnnd_candidate *)(s->rights + stride);
	s->kept = s->heap + n_candidates;
	s->n_heap = 0;
}

static bool precedes(const struct xnnd_candidate *a, const struct xnnd_candidate *b)
{
	return a->score > b->score || (a->score == b->score && a->index < b->index);
}

static void sift_down(struct xnnd_suppressor *s, size_t at)
{
	struct xnnd_candidate moving = s->heap[at];

	for (size_t child = 2 * at + 1; child < s->n_heap; at = child, child = 2 * at + 1) {
		child += child + 1 < s->n_heap && precedes(&s->heap[child + 1], &s->heap[child]);
		if (!precedes(&s->heap[child], &moving))
			break;
		s->heap[at] = s->heap[child];
	}
	s->heap[at] = moving;
}

static void order_heap(struct xnnd_suppressor *s)
{
	for (size_t i = s->n_heap / 2; i-- > 0;)
		sift_down(s, i);
}

static struct xnnd_candidate pop(struct xnnd_suppressor *s)
{
	struct xnnd_candidate first = s->heap[0];

	s->heap[0] = s->heap[--s->n_heap];
	sift_down(s, 0);
	return first;
}

size_t xnnd_suppressor_rank(struct xnnd_suppressor *s, size_t limit, struct xnnd_candidate *best)
{
	size_t n_best = 0;

	order_heap(s);
	while (s->n_heap && n_best < limit)
		best[n_best++] = pop(s);
	s->n_heap = 0;
	return n_best;
}

static floats choose(flags which, floats a, floats b)
{
	return (floats)(((flags)a & which) | ((flags)b & ~which));
}

static bool any(flags which)
{
	uint64_t halves[2];

	memcpy(halves, &which, sizeof(halves));
	return halves[0] | halves[1];
}

static floats common_length(floats low, floats high, float other_low, float other_high)
{
	floats lows = (floats){ 0 } + other_low, highs = (floats){ 0 } + other_high;

	return choose(high < highs, high, highs) - choose(low > lows, low, lows);
}

/* Intersection over union of @box with the kept boxes from @first on, which is a multiple of LANES. */
static inline floats overlaps(const struct xnnd_suppressor *s, size_t first, const struct xnnd_box *box)
{
	floats top = *(const floats *)(s->tops + first), bottom = *(const floats *)(s->bottoms + first);
	floats left = *(const floats *)(s->lefts + first), right = *(const floats *)(s->rights + first);
	floats height = common_length(top, bottom, box->top, box->bottom);
	floats width = common_length(left, right, box->left, box->right);
	flags meets = (height > 0) & (width > 0);

	if (!any(meets))
		return (floats){ 0 };

	floats both = (bottom - top) * (right - left) + (box->bottom - box->top) * (box->right - box->left);

	return choose(meets, height * width / (both - height * width), (floats){ 0 });
}

static bool is_suppressed(const struct xnnd_suppressor *s, size_t n_kept, const struct xnnd_box *box)
{
	for (size_t first = 0; first < n_kept; first += LANES)
		if (any(overlaps(s, first, box) > s->max_overlap))
			return true;
	return false;
}

/* Lowers the score by the boxes that were kept since it was last looked at, the latest first. */
static void soften(const struct xnnd_suppressor *s, size_t n_kept, const struct xnnd_box *box,
		   struct xnnd_candidate *candidate)
{
	for (size_t i = n_kept; i-- > candidate->n_compared && candidate->score > s->min_score;) {
		float overlap = overlaps(s, i - i % LANES, box)[i % LANES];

		candidate->score *= expf(-0.5f / s->softness * overlap * overlap);
	}
	candidate->n_compared = (uint32_t)n_kept;
}

static void keep(struct xnnd_suppressor *s, size_t index, const struct xnnd_box *box, struct xnnd_candidate candidate)
{
	/* The lanes after the last box repeat it, so that a whole vector can be compared. */
	for (size_t i = index; i < XNND_ROUND_UP(index + 1, LANES); i++) {
		s->tops[i] = box->top;
		s->lefts[i] = box->left;
		s->bottoms[i] = box->bottom;
		s->rights[i] = box->right;
	}
	s->kept[index] = candidate;
}

size_t xnnd_suppress(struct xnnd_suppressor *s, size_t limit)
{
	size_t n_kept = 0;

	order_heap(s);
	for (size_t turn = 1; s->n_heap && n_kept < limit; turn++) {
		struct xnnd_candidate *best = s->heap;
		struct xnnd_box box = s->box_of(s->context, best->index);
		bool stays = !is_suppressed(s, n_kept, &box);
		float score = best->score;

		if (stays && s->softness > 0)
			soften(s, n_kept, &box, best);
		if (stays && !(best->score < score))
			keep(s, n_kept++, &box, pop(s));
		else if (stays && best->score > s->min_score)
			sift_down(s, 0);
		else
			pop(s);
		if (turn % CANDIDATES_PER_CHECKPOINT == 0 && !xnnd_call_goes_on(s->call))
			break;
	}
	s->n_heap = 0;
	return n_kept;
}
