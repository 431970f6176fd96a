/* suppress.h: non-maximum suppression of given boxes, for each picture and class. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_suppress_options {
	/* Each is optional, has one element, and may be computed. */
	uint32_t limit;	      /* of boxes for each class; 0 without it */
	uint32_t max_overlap; /* 0 without it */
	uint32_t min_score;   /* a box needs a score above it */
	uint32_t softness;    /* see suppressor.h */
	bool is_centred;      /* a box is its centre and its size, not two opposite corners */
	bool is_inclusive;    /* an overlap of exactly max_overlap suppresses too */
	bool pads;	      /* the rows after the last are zeros, and not just anything */
};

enum xnnd_suppress_result {
	XNND_SUPPRESS_ROWS,   /* int64 [most, 3]: picture, class and box */
	XNND_SUPPRESS_SCORES, /* float32 [most] */
	XNND_SUPPRESS_COUNT,  /* int64: how many of those rows count. See xnnd_build_first(). */
	XNND_N_SUPPRESS_RESULTS
};

/*
 * @boxes is [pictures, n, 4] and @scores [pictures, classes, n]. Each class has room for n rows, or for its limit if
 * that is constant and smaller. No result is pending.
 */
void xnnd_build_suppress(struct xnnd_builder *b, uint32_t boxes, uint32_t scores,
			 const struct xnnd_suppress_options *options, uint32_t out[XNND_N_SUPPRESS_RESULTS]);
