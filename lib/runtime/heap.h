/*
 * heap.h: XNNPACK's allocator. XNNPACK crashes if some of its small allocations fail, such as its memory planner's.
 * So we keep a reserve that those can fall back on, and start no work for XNNPACK without one.
 */
#pragma once

#include <stdbool.h>
#include <xnnpack.h>

extern const struct xnn_allocator xnnd_heap;

/* False if memory is too short to set the reserve aside. Any thread. */
bool xnnd_heap_reserve(void);
