/*
 * heap.h: XNNPACK's allocator. XNNPACK crashes if some of its small allocations fail, such as its memory planner's.
 * So we keep a reserve that those can fall back on, and start no work for XNNPACK without one.
 *
 * No call of XNNPACK's says what a runtime has allocated, so this keeps accounts too.
 */
#pragma once

#include <stdbool.h>
#include <xnnpack.h>

#include "lib/runtime/pages.h"

extern const struct xnn_allocator xnnd_heap;

/* False if memory is too short to set the reserve aside. Any thread. */
bool xnnd_heap_reserve(void);

/* A ring of allocations. Those who free them, and the account's owner, must be one thread at a time. */
struct xnnd_heap_account {
	struct xnnd_heap_account *previous, *next;
};

void xnnd_heap_account_init(struct xnnd_heap_account *account);
/* What has not been freed yet stays valid. */
void xnnd_heap_account_fini(struct xnnd_heap_account *account);
/* From now on, what XNNPACK allocates on this thread is entered in @account, or with NULL in none. */
void xnnd_heap_charge_to(struct xnnd_heap_account *account);
size_t xnnd_heap_account_bytes(const struct xnnd_heap_account *account);
void xnnd_heap_account_list(const struct xnnd_heap_account *account, struct xnnd_pages *pages);
