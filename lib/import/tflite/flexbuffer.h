/* flexbuffer.h: reads a FlexBuffers map of numbers, which is how custom operators keep their options. */
#pragma once

#include "lib/base/reader.h"

struct tfl_flex_map {
	struct xnnd_reader reader; /* its failure is the map's */
	uint64_t n, keys, values, key_width, value_width;
};

struct tfl_flex_map xnnd_tfl_flex_map(const void *data, size_t size);
/* The key of entry @index, or "" after a failure. */
const char *xnnd_tfl_flex_key(struct tfl_flex_map *map, uint64_t index);
/* An integer, float or bool. Anything else fails. */
double xnnd_tfl_flex_number(struct tfl_flex_map *map, uint64_t index);
