/* arena.h: fits blocks with known lifetimes into one piece of memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct xnnd_arena_block {
	size_t bytes;
	uint32_t first, last; /* the steps that it lives through */
	size_t offset;	      /* the result: a multiple of a cache line */
};

/* Reorders @blocks. Returns the bytes that they need together, or SIZE_MAX if memory is out. */
size_t xnnd_arena_fit(struct xnnd_arena_block **blocks, size_t n_blocks);
