/* causal-mask.h: reads from the numbers in a sample's mask which keys a query sees, however the export works them out.
 */
#pragma once

#include "lib/decoder/sample.h"

/* A mask that goes by the distance from a query back to a key, and by nothing else. */
struct xnnd_causal_mask {
	size_t n_heads; /* 1 if all are alike */
	size_t length;
	float *bias;   /* [heads][length]. A row ends with the query's own key, for which it is 0. */
	size_t window; /* no key is seen beyond this many */
	bool has_bias; /* within the window, something is not 0 */
	float error;   /* how far rounding may have moved a bias */
};

/*
 * Takes the mask from the last query of @sample, which stands at the end of the context. @bias is an attention node's,
 * and is constant or absent. False if memory is out or the sample has failed. The caller frees mask->bias.
 */
bool xnnd_causal_mask_read(struct xnnd_causal_mask *mask, struct xnnd_sample *sample, uint32_t bias);
/* True if @bias, over @n_keys keys, is @mask for every query of @sample, and hides all later keys. */
bool xnnd_causal_mask_explains(const struct xnnd_causal_mask *mask, struct xnnd_sample *sample, uint32_t bias,
			       size_t n_keys);

/*
 * True if, in any attention of @sample, a token sees a later one, or its mask leaves that to the tokens or the extras.
 * The caller then looks at the sample's status.
 */
bool xnnd_sample_sees_ahead(struct xnnd_sample *sample);
