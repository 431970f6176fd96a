/*
 * memo.h: numbers that take a pass over weights to work out, such as their hash. They are saved with the packed
 * weights, so that a later process need not read the file at all. Any thread may call these.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define XNND_MIN_MEMO_BYTES 8192 /* less is read as fast as a number is looked up */

struct xnnd_store;

bool xnnd_memo_recall(struct xnnd_store *store, uint64_t key, uint64_t *out);
/* Does nothing unless the store has a file in the cache. */
void xnnd_memo_note(struct xnnd_store *store, uint64_t key, uint64_t number);
