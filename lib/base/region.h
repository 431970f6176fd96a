/* region.h: many small allocations that are freed together. A zeroed struct is an empty region. */
#pragma once

#include <stddef.h>

#include "lib/base/macros.h"

struct xnnd_region {
	struct xnnd_region_block *blocks;
	size_t used, capacity; /* of the newest small block */
	size_t total;
};

/* Zeroed memory for @count items, aligned to 16 bytes. NULL if it overflows or memory is out. */
void *xnnd_region_alloc(struct xnnd_region *region, size_t count, size_t size);
void *xnnd_region_copy(struct xnnd_region *region, const void *data, size_t count, size_t size);
/* A terminated copy of @length bytes. */
char *xnnd_region_string(struct xnnd_region *region, const char *text, size_t length);
char *xnnd_region_printf(struct xnnd_region *region, const char *format, ...) XNND_PRINTF(2, 3);
/* Calls @fn for each block of memory that the region holds. */
void xnnd_region_visit(const struct xnnd_region *region, void (*fn)(void *context, const void *block, size_t bytes),
		       void *context);
void xnnd_region_fini(struct xnnd_region *region);
