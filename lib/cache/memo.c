#include "lib/cache/memo.h"

#include "lib/base/hash.h"
#include "lib/base/macros.h"
#include "lib/cache/store-private.h"

#define MAX_UNSAVED 8192 /* they are searched one by one */

/* The lock is held. */
static const struct xnnd_record *find(const struct xnnd_store *store, uint64_t key)
{
	const struct xnnd_record *record = NULL;

	for (const struct xnnd_segment *segment = store->segments; segment && !record; segment = segment->next)
		record = xnnd_segment_find(segment, key);
	for (size_t i = 0; !record && i < store->numbers.n; i++)
		if (store->numbers.records[i].key == key)
			record = &store->numbers.records[i];
	return record;
}

bool xnnd_memo_recall(struct xnnd_store *store, uint64_t key, uint64_t *out)
{
	pthread_mutex_lock(&store->lock);

	const struct xnnd_record *record = find(store, key);
	bool is_known = record && record->size == XNND_RECORD_NUMBER;

	if (is_known)
		*out = record->offset;
	pthread_mutex_unlock(&store->lock);
	return is_known;
}

void xnnd_memo_note(struct xnnd_store *store, uint64_t key, uint64_t number)
{
	pthread_mutex_lock(&store->lock);
	if (store->cache && store->numbers.n < XNND_MIN(store->file_bytes / XNND_MIN_MEMO_BYTES, MAX_UNSAVED))
		xnnd_records_add(&store->numbers, (struct xnnd_record){ key, number, XNND_RECORD_NUMBER });
	pthread_mutex_unlock(&store->lock);
}

uint64_t xnnd_store_hash(struct xnnd_store *store, const void *data, size_t size)
{
	const struct file *file = size >= XNND_MIN_MEMO_BYTES ? xnnd_store_file_of(store, data) : NULL;
	uint64_t hash;

	if (!file)
		return xnnd_hash_keyed(data, size, 0);

	uint64_t range[] = { (uintptr_t)data - (uintptr_t)xnnd_area_data(file->entry.area), size };
	uint64_t key = xnnd_hash_keyed(range, sizeof(range), file->entry.contents.digest);

	if (xnnd_memo_recall(store, key, &hash))
		return hash;
	hash = xnnd_hash_keyed(data, size, 0);
	xnnd_memo_note(store, key, hash);
	return hash;
}
