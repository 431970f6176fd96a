/* buffers.h: one thread's memory for the tensors that pass between stages. What is given back is used again. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "lib/base/macros.h"
#include "lib/runtime/pages.h"

/* Class n holds 2^n bytes, with the tail. */
#define XNND_N_BUFFER_CLASSES 48

struct xnnd_buffer_block {
	struct xnnd_buffer_block *next;
	uint32_t refs, size_class;
	size_t used; /* for its holder */
	_Alignas(XNND_CACHE_LINE) char data[];
};

/* Zero it, and set total. */
struct xnnd_buffers {
	struct xnnd_buffer_block *idle[XNND_N_BUFFER_CLASSES];
	size_t bytes;
	atomic_size_t *total; /* a wider count, which follows bytes */
};

unsigned xnnd_buffers_class(size_t bytes);
/* A block with one reference, or NULL if memory is out. RT-safe if one of the class is idle. */
struct xnnd_buffer_block *xnnd_buffers_take(struct xnnd_buffers *buffers, size_t bytes);
/* Drops a reference, if @block is not NULL. RT-safe. */
void xnnd_buffers_put(struct xnnd_buffers *buffers, struct xnnd_buffer_block *block);
/* Adds an idle block whose pages are faulted in. Returns 0 or -ENOMEM. */
int xnnd_buffers_reserve(struct xnnd_buffers *buffers, unsigned size_class);
/* Frees the idle blocks. */
void xnnd_buffers_trim(struct xnnd_buffers *buffers);
/* Adds the idle blocks. */
void xnnd_buffers_list_pages(const struct xnnd_buffers *buffers, struct xnnd_pages *pages);
