#include "lib/cache/store.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/macros.h"
#include "lib/base/tensor.h"
#include "lib/cache/cache.h"
#include "lib/cache/lease.h"
#include "lib/cache/store-private.h"

/* Less than this share of the files is packed again in no time, and is likely to be for one shape only. */
#define MIN_SAVED_SHARE 32
/* A segment sets addresses aside for weights that grow eightfold, as from 4 bits to floats, and are padded. */
#define MAX_GROWTH 10
#define GONE (UINT64_MAX - 1) /* in place of a record's size: its memory has been given back */

void xnnd_records_add(struct record_list *list, struct xnnd_record record)
{
	if (list->n == list->capacity) {
		size_t capacity = 2 * list->capacity + 64;
		struct xnnd_record *records = reallocarray(list->records, capacity, sizeof(*records));

		if (!records)
			return;
		list->records = records;
		list->capacity = capacity;
	}
	list->records[list->n++] = record;
}

static int by_key(const void *left, const void *right)
{
	const struct xnnd_record *a = left, *b = right;

	return (a->key > b->key) - (a->key < b->key);
}

struct xnnd_record *xnnd_segment_find(const struct xnnd_segment *segment, uint64_t key)
{
	const struct record_list *list = &segment->list;

	return bsearch(&(struct xnnd_record){ .key = key }, list->records, list->n, sizeof(*list->records), by_key);
}

static void free_segment(struct xnnd_segment *segment)
{
	xnnd_area_unref(segment->area);
	free(segment->list.records);
	free(segment);
}

struct xnnd_store *xnnd_store_new(struct xnnd_cache *cache)
{
	struct xnnd_store *store = calloc(1, sizeof(*store));

	if (store) {
		store->cache = cache;
		pthread_mutex_init(&store->lock, NULL);
	}
	return store;
}

void xnnd_store_withhold(struct xnnd_store *store)
{
	store->is_withheld = true;
}

static bool is_cached(const struct xnnd_store *store)
{
	return store->cache && !store->is_withheld;
}

static void settle(struct xnnd_store *store, struct xnnd_area *area)
{
	if (!store->cache)
		return;
	xnnd_cache_settle(store->cache, area);
	xnnd_area_trim(area); /* it stays mapped until it has reached the disk */
}

void xnnd_store_free(struct xnnd_store *store)
{
	if (!store)
		return;
	while (store->segments) {
		struct xnnd_segment *segment = store->segments;

		store->segments = segment->next;
		settle(store, segment->area);
		free_segment(segment);
	}
	while (store->files) {
		struct file *file = store->files;

		store->files = file->next;
		if (file->original >= 0)
			close(file->original);
		xnnd_area_unuse(file->entry.area);
		settle(store, file->entry.area);
		xnnd_cache_entry_fini(&file->entry);
		free(file);
	}
	pthread_mutex_destroy(&store->lock);
	free(store->numbers.records);
	free(store);
}

/* The lock is held. */
static void list_segment(struct xnnd_store *store, struct xnnd_segment *segment)
{
	segment->is_listed = true;
	segment->next = store->segments;
	store->segments = segment;
}

static struct xnnd_segment *load_segment(struct xnnd_store *store, const struct file *file, unsigned slot)
{
	struct xnnd_cache_entry entry;

	if (!xnnd_cache_load(store->cache, xnnd_cache_name_packed(store->cache, &file->entry.contents, slot), &entry))
		return NULL;

	struct xnnd_segment *segment = malloc(sizeof(*segment));

	if (!segment) {
		xnnd_cache_entry_fini(&entry);
		return NULL;
	}
	*segment = (struct xnnd_segment){ store, entry.area, .list = { entry.records, entry.n_records } };
	xnnd_area_unuse(entry.area);
	return segment;
}

/* A descriptor that cannot read the file gives no right to its copy, nor to open it anew. */
static bool may_use_cache(const struct xnnd_store *store, int fd, size_t size)
{
	char byte;

	return is_cached(store) && size >= XNND_MIN_STORED_BYTES && !xnnd_read_at(fd, &byte, 1, 0);
}

static bool recognise(struct xnnd_store *store, int fd, size_t size, struct xnnd_contents *contents)
{
	return may_use_cache(store, fd, size) && xnnd_cache_recognise(store->cache, fd, contents) &&
	       contents->size == size;
}

int xnnd_store_identify(struct xnnd_store *store, int fd, size_t size, struct xnnd_contents *contents)
{
	return recognise(store, fd, size, contents) ? 0 : xnnd_contents_read(fd, size, NULL, contents);
}

static int copy_file(int fd, size_t size, struct xnnd_cache_entry *entry)
{
	entry->area = xnnd_area_new(size, 0);
	return entry->area ? xnnd_contents_read(fd, size, xnnd_area_data(entry->area), &entry->contents) : -ENOMEM;
}

static int read_file(struct xnnd_store *store, int fd, size_t size, struct file *file)
{
	struct xnnd_cache_entry *entry = &file->entry;
	struct xnnd_contents known;

	file->is_saved = recognise(store, fd, size, &known);
	if (file->is_saved)
		file->is_saved = xnnd_cache_load(store->cache, xnnd_cache_name_file(&known), entry);
	if (file->is_saved)
		return 0;

	bool is_borrowed = may_use_cache(store, fd, size) && xnnd_cache_borrow(store->cache, fd, size, entry);
	int rc = is_borrowed ? 0 : copy_file(fd, size, entry);

	entry->name = xnnd_cache_name_file(&entry->contents);
	file->is_saved = !is_cached(store);
	if (!rc && !file->is_saved)
		file->original = xnnd_fd_reopen(fd);
	return rc;
}

int xnnd_store_read(struct xnnd_store *store, int fd, size_t size, const uint8_t **data, struct xnnd_contents *contents)
{
	struct file *file = calloc(1, sizeof(*file));

	if (!file)
		return -ENOMEM;
	file->original = -1;

	int rc = read_file(store, fd, size, file);

	if (rc) {
		xnnd_cache_entry_fini(&file->entry);
		free(file);
		return rc;
	}
	for (unsigned slot = 0; is_cached(store) && slot < N_SLOTS; slot++)
		file->slots[slot] = load_segment(store, file, slot);
	pthread_mutex_lock(&store->lock);
	for (unsigned slot = 0; slot < N_SLOTS; slot++)
		if (file->slots[slot])
			list_segment(store, file->slots[slot]);
	file->next = store->files;
	store->files = file;
	store->file_bytes += size;
	pthread_mutex_unlock(&store->lock);
	*data = xnnd_area_data(file->entry.area);
	*contents = file->entry.contents;
	return 0;
}

static size_t offset_in(const struct xnnd_area *area, const void *data)
{
	return (uintptr_t)data - (uintptr_t)xnnd_area_data(area);
}

const struct file *xnnd_store_file_of(struct xnnd_store *store, const void *data)
{
	const struct file *file = is_cached(store) ? store->files : NULL;

	while (file && offset_in(file->entry.area, data) >= file->entry.contents.size)
		file = file->next;
	return file;
}

bool xnnd_store_maps(struct xnnd_store *store, const void *data)
{
	return xnnd_store_file_of(store, data);
}

/* The lock is held. */
static void save_files(struct xnnd_store *store)
{
	for (struct file *file = store->files; file; file = file->next) {
		if (file->is_saved)
			continue;
		xnnd_cache_save(store->cache, &file->entry, file->original);
		file->is_saved = true;
		file->original = -1;
	}
}

void xnnd_store_save(struct xnnd_store *store)
{
	if (!store->cache || !store->files)
		return;
	pthread_mutex_lock(&store->lock);
	save_files(store);
	pthread_mutex_unlock(&store->lock);
}

void xnnd_store_trim(struct xnnd_store *store)
{
	for (struct file *file = store->cache ? store->files : NULL; file; file = file->next)
		xnnd_area_trim(file->entry.area);
}

size_t xnnd_store_mapped_bytes(const struct xnnd_store *store)
{
	size_t bytes = 0;

	for (const struct file *file = store->files; file; file = file->next)
		bytes += xnnd_area_mapped_bytes(file->entry.area);
	for (const struct xnnd_segment *segment = store->segments; segment; segment = segment->next)
		bytes += xnnd_area_mapped_bytes(segment->area);
	return bytes;
}

struct xnnd_segment *xnnd_store_find(struct xnnd_store *store, uint64_t key, void **data, size_t *size)
{
	struct xnnd_segment *segment = store->segments;

	if (!segment)
		return NULL;
	pthread_mutex_lock(&store->lock);
	for (; segment; segment = segment->next) {
		const struct xnnd_record *record = xnnd_segment_find(segment, key);

		if (!record || record->size >= GONE || (!segment->n_holders && !xnnd_area_use(segment->area)))
			continue;
		segment->n_holders++;
		segment->was_used = true;
		*data = xnnd_area_data(segment->area) + record->offset;
		*size = record->size;
		break;
	}
	pthread_mutex_unlock(&store->lock);
	return segment;
}

struct xnnd_segment *xnnd_segment_new(struct xnnd_store *store)
{
	struct xnnd_segment *segment = store->files ? malloc(sizeof(*segment)) : NULL;

	if (!segment)
		return NULL;
	pthread_mutex_lock(&store->lock);

	size_t capacity = MAX_GROWTH * store->file_bytes;
	/* Later plans mostly add a few small constants, for which a huge page would be cleared in vain. */
	size_t huge_from = store->has_packed || store->segments ? XNND_HUGE_PAGE : 0;

	store->has_packed = true;
	pthread_mutex_unlock(&store->lock);
	*segment = (struct xnnd_segment){ store, xnnd_area_new(capacity, huge_from), capacity, .n_holders = 1 };
	if (segment->area)
		return segment;
	free(segment);
	return NULL;
}

static size_t taken_bytes(size_t size)
{
	return XNND_ROUND_UP(size + XNND_TENSOR_TAIL, XNND_CACHE_LINE);
}

void *xnnd_segment_alloc(struct xnnd_segment *segment, size_t size)
{
	if (size > segment->capacity || taken_bytes(size) > segment->capacity - segment->used)
		return NULL;

	uint8_t *data = xnnd_area_data(segment->area) + segment->used;

	memset(data + size, 0, taken_bytes(size) - size);
	segment->last_offset = segment->used;
	segment->used += taken_bytes(size);
	return data;
}

bool xnnd_segment_holds(const struct xnnd_segment *segment, const void *data)
{
	return segment && offset_in(segment->area, data) < segment->capacity;
}

void xnnd_segment_undo(struct xnnd_segment *segment, void *data)
{
	if (offset_in(segment->area, data) == segment->last_offset)
		segment->used = segment->last_offset;
}

void xnnd_segment_enter(struct xnnd_segment *segment, uint64_t key, void *data, size_t size)
{
	pthread_mutex_lock(&segment->store->lock);
	xnnd_records_add(&segment->list, (struct xnnd_record){ key, offset_in(segment->area, data), size });
	segment->n_holders++;
	pthread_mutex_unlock(&segment->store->lock);
}

/* The lock is held. Returns whether the segment is to be freed. */
static bool drop_holder(struct xnnd_segment *segment)
{
	if (--segment->n_holders)
		return false;
	xnnd_area_unuse(segment->area);
	return !segment->is_listed;
}

/* The lock is held. An empty slot, or else one that this process has had no use for. N_SLOTS if there is neither. */
static unsigned choose_slot(const struct file *file)
{
	unsigned idle = N_SLOTS;

	for (unsigned slot = 0; slot < N_SLOTS; slot++) {
		if (!file->slots[slot])
			return slot;
		if (!file->slots[slot]->was_used)
			idle = slot;
	}
	return idle;
}

/* The lock is held. It goes under the file that was read last, by which time a later process has read the others. */
static void save_segment(struct xnnd_store *store, struct xnnd_segment *segment)
{
	struct record_list *list = &segment->list;
	struct file *file = store->files;
	unsigned slot = choose_slot(file);

	if (slot == N_SLOTS)
		return;
	for (size_t i = 0; i < store->numbers.n; i++)
		xnnd_records_add(list, store->numbers.records[i]);
	free(store->numbers.records);
	store->numbers = (struct record_list){ 0 };
	if (!list->n)
		return;
	qsort(list->records, list->n, sizeof(*list->records), by_key);
	segment->was_used = true;
	file->slots[slot] = segment;
	list_segment(store, segment);

	struct xnnd_cache_entry entry = { .name = xnnd_cache_name_packed(store->cache, &file->entry.contents, slot),
					  .contents.size = segment->used,
					  .area = segment->area,
					  .records = list->records,
					  .n_records = list->n };

	save_files(store); /* first, since that is what gives memory back */
	xnnd_cache_save(store->cache, &entry, -1);
}

/* The lock is held. Numbers alone are worth one entry, and no more, or each shape's would take a slot. */
static bool is_worth_saving(const struct xnnd_store *store, const struct xnnd_segment *segment)
{
	return segment->used >= store->file_bytes / MIN_SAVED_SHARE || (store->numbers.n && !store->segments);
}

void xnnd_segment_seal(struct xnnd_segment *segment, bool is_whole)
{
	if (!segment)
		return;

	struct xnnd_store *store = segment->store;

	xnnd_area_shrink(segment->area, segment->used);
	pthread_mutex_lock(&store->lock);
	if (is_cached(store) && is_whole && is_worth_saving(store, segment))
		save_segment(store, segment);

	bool is_unused = drop_holder(segment);

	pthread_mutex_unlock(&store->lock);
	if (is_unused)
		free_segment(segment);
}

/* The lock is held. */
static void forget(struct xnnd_segment *segment, uint64_t key, size_t offset)
{
	struct xnnd_record *record = segment->list.records, *end = record + segment->list.n;

	/* Not by bisection: it may be unsorted yet, or have the key twice. */
	for (; record < end; record++)
		if (record->key == key && record->offset == offset)
			record->size = GONE;
}

void xnnd_segment_release(struct xnnd_segment *segment, uint64_t key, void *data, size_t size)
{
	struct xnnd_store *store = segment->store;
	size_t offset = offset_in(segment->area, data);

	pthread_mutex_lock(&store->lock);
	if (!xnnd_area_discard(segment->area, offset, size))
		forget(segment, key, offset);

	bool is_unused = drop_holder(segment);

	pthread_mutex_unlock(&store->lock);
	if (is_unused)
		free_segment(segment);
}
