/* suppressor.h: non-maximum suppression, for every operator that needs it. All is RT-safe. */
#pragma once

#include "lib/graph/op.h"

struct xnnd_box {
	float top, left, bottom, right;
};

struct xnnd_candidate {
	float score;
	uint32_t index;
	uint32_t n_compared; /* the kept boxes that have already lowered its score */
};

/* Offer candidates, then suppress, as often as needed. */
struct xnnd_suppressor {
	/* Set these. A box is asked for only when its candidate is the best that is left. */
	struct xnnd_box (*box_of)(const void *context, uint32_t index);
	const void *context;
	float max_overlap; /* a box goes if its intersection over union with a better one is above this */
	/* If above 0, a smaller overlap lowers the score by exp(-overlap^2 / (2 softness)), until min_score. */
	float softness, min_score;

	struct xnnd_candidate *kept; /* best first, after xnnd_suppress() */

	/* private */
	const struct xnnd_call *call;
	struct xnnd_candidate *heap;
	size_t n_heap;
	float *tops, *lefts, *bottoms, *rights;
};

size_t xnnd_suppressor_bytes(size_t n_candidates, size_t n_kept);
/* Borrows @memory, which is that large and aligned to 16 bytes. */
void xnnd_suppressor_init(struct xnnd_suppressor *s, const struct xnnd_call *call, void *memory, size_t n_candidates,
			  size_t n_kept);

static inline void xnnd_suppressor_offer(struct xnnd_suppressor *s, size_t index, float score)
{
	s->heap[s->n_heap++] = (struct xnnd_candidate){ score, (uint32_t)index, 0 };
}

/* Each returns how many it has put in s->kept, at most @limit, and forgets the offers. Of equals, the first wins. */
size_t xnnd_suppress(struct xnnd_suppressor *s, size_t limit);
/* The best, whatever their boxes. They go to @best, which may not be s->kept while that is needed. */
size_t xnnd_suppressor_rank(struct xnnd_suppressor *s, size_t limit, struct xnnd_candidate *best);
