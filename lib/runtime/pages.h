/*
 * pages.h: a list of the memory that a real-time thread touches, and the locking of it.
 *
 * The kernel does not count how often a page is locked, and two lists may share weights or a page of the heap. So
 * all locked lists are known here, and a page is unlocked only when none of them has it.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed struct is an empty list. */
struct xnnd_pages {
	struct xnnd_page_range *ranges;
	size_t n_ranges, capacity;
	bool failed; /* sticky: memory ran out for the list itself */

	/* guarded by the lock in pages.c */
	bool is_locked;
	struct xnnd_pages *next_locked;
};

/* Before the list is locked. @address may be NULL, for nothing. */
void xnnd_pages_add(struct xnnd_pages *pages, const void *address, size_t bytes);
/* The code and data of the program and its libraries. Of those, only pages that are used become resident. */
void xnnd_pages_add_program(struct xnnd_pages *pages);
/*
 * Keeps each page resident from the time that it is touched. @pages must not move afterwards. Weights that were
 * mapped from the cache become anonymous memory, even if it fails. Returns 0, or -ENOMEM
 * or -EPERM if the limit on locked memory is too low; then none of it is locked. Slow. Any thread.
 */
int xnnd_pages_lock(struct xnnd_pages *pages);
/* Unlocks and empties the list. Call it before the memory is freed. Slow. Any thread. */
void xnnd_pages_fini(struct xnnd_pages *pages);
