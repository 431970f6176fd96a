/* cache-site.h: where an export adds the new tokens' keys, or values, to those of the past. */
#pragma once

#include "lib/decoder/sample.h"

struct xnnd_cache_site {
	uint32_t old;	  /* the input or state that holds the past; XNND_NO_VALUE if this is no cache */
	uint32_t added;	  /* the new tokens' rows */
	bool is_by_token; /* those are [tokens, groups, size], and not [groups, tokens, size] */
};

/*
 * For the keys or values of an attention node. They are a cache if they are the past and then the new rows, and that is
 * also what the next step gets as its past. The past may be concatenated, or be a buffer that is written in part.
 */
struct xnnd_cache_site xnnd_find_cache_site(const struct xnnd_sample *sample, uint32_t operand);
