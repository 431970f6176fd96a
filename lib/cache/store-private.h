/* store-private.h: what store.c and memo.c share. */
#pragma once

#include <pthread.h>

#include "lib/cache/entry.h"
#include "lib/cache/store.h"

/* Entries of packed weights for one file. Each shape, method or stage that packs in a way of its own makes one. */
#define N_SLOTS 16

struct record_list {
	struct xnnd_record *records;
	size_t n, capacity;
};

struct file {
	_Atomic(struct file *) next;
	struct xnnd_cache_entry entry;

	/* guarded by the store's lock */
	bool is_saved; /* or is not to be */
	int original;  /* until then, a descriptor of the model's file, or -1 */
	struct xnnd_segment *slots[N_SLOTS];
};

struct xnnd_segment {
	struct xnnd_store *store;
	struct xnnd_area *area;
	size_t capacity, used, last_offset;

	/* guarded by the store's lock */
	struct record_list list;
	size_t n_holders;
	bool is_listed; /* it is sorted and can be searched, and lives as long as the store */
	bool was_used;	/* by this process */
	_Atomic(struct xnnd_segment *) next;
};

struct xnnd_store {
	struct xnnd_cache *cache;
	atomic_bool is_withheld;

	pthread_mutex_t lock;
	/* changed under the lock; the lists only grow, at their heads */
	_Atomic(struct file *) files;
	_Atomic(struct xnnd_segment *) segments;
	size_t file_bytes;
	bool has_packed;
	struct record_list numbers; /* that go into the next segment to be saved */
};

/* A record that is lost for want of memory is only worked out again. */
void xnnd_records_add(struct record_list *list, struct xnnd_record record);
/* In a segment that is listed. The store's lock is held. */
struct xnnd_record *xnnd_segment_find(const struct xnnd_segment *segment, uint64_t key);
/* The file in which @data lies, if that is or will be mapped. */
const struct file *xnnd_store_file_of(struct xnnd_store *store, const void *data);
