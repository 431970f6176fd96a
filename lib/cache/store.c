#include "lib/cache/store.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "lib/base/hash.h"
#include "lib/base/macros.h"
#include "lib/base/tensor.h"
#include "lib/cache/cache.h"
#include "lib/cache/lease.h"

/* Entries of packed weights for one file. Each shape, method or stage that packs in a way of its own makes one. */
#define N_SLOTS 16
/* Less than this share of the files is packed again in no time, and is likely to be for one shape only. */
#define MIN_SAVED_SHARE 32
/* A segment sets addresses aside for weights that grow eightfold, as from 4 bits to floats, and are padded. */
#define MAX_GROWTH 10
#define MIN_REMEMBERED_BYTES 8192 /* less is hashed as fast as it is looked up */
#define GONE (UINT64_MAX - 1)	  /* in place of a record's size: its memory has been given back */

struct record_list {
	struct xnnd_record *records;
	size_t n, capacity;
};

struct file {
	_Atomic(struct file *) next;
	struct xnnd_cache_entry entry;

	/* guarded by the store's lock */
	bool is_saved;
	int original; /* until then, a descriptor of the model's file, or -1 */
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

	pthread_mutex_t lock;
	/* changed under the lock; the lists only grow, at their heads */
	_Atomic(struct file *) files;
	_Atomic(struct xnnd_segment *) segments;
	size_t file_bytes;
	bool has_packed;
	struct record_list hashes; /* that go into the next segment to be saved */
};

/* A record that is lost for want of memory is only worked out again. */
static void add_record(struct record_list *list, struct xnnd_record record)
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

/* The lock is held. */
static struct xnnd_record *find_record(const struct xnnd_segment *segment, uint64_t key)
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

void xnnd_store_free(struct xnnd_store *store)
{
	if (!store)
		return;
	while (store->segments) {
		struct xnnd_segment *segment = store->segments;

		store->segments = segment->next;
		free_segment(segment);
	}
	while (store->files) {
		struct file *file = store->files;

		store->files = file->next;
		if (file->original >= 0)
			close(file->original);
		xnnd_area_unuse(file->entry.area);
		xnnd_cache_entry_fini(&file->entry);
		free(file);
	}
	pthread_mutex_destroy(&store->lock);
	free(store->hashes.records);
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

	return store->cache && size >= XNND_MIN_STORED_BYTES && !xnnd_read_at(fd, &byte, 1, 0);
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
	if (!rc && store->cache)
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
	for (unsigned slot = 0; store->cache && slot < N_SLOTS; slot++)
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

static const struct file *cached_file_of(struct xnnd_store *store, const void *data)
{
	const struct file *file = store->cache ? store->files : NULL;

	while (file && offset_in(file->entry.area, data) >= file->entry.contents.size)
		file = file->next;
	return file;
}

bool xnnd_store_maps(struct xnnd_store *store, const void *data)
{
	return cached_file_of(store, data);
}

static bool recall_number(struct xnnd_store *store, uint64_t key, uint64_t *out)
{
	const struct xnnd_record *record = NULL;

	pthread_mutex_lock(&store->lock);
	for (struct xnnd_segment *segment = store->segments; segment && !record; segment = segment->next)
		record = find_record(segment, key);

	bool is_known = record && record->size == XNND_RECORD_NUMBER;

	if (is_known)
		*out = record->offset;
	pthread_mutex_unlock(&store->lock);
	return is_known;
}

uint64_t xnnd_store_hash(struct xnnd_store *store, const void *data, size_t size)
{
	const struct file *file = size >= MIN_REMEMBERED_BYTES ? cached_file_of(store, data) : NULL;
	uint64_t hash;

	if (!file)
		return xnnd_hash_keyed(data, size, 0);

	uint64_t range[] = { offset_in(file->entry.area, data), size };
	uint64_t key = xnnd_hash_keyed(range, sizeof(range), file->entry.contents.digest);

	if (recall_number(store, key, &hash))
		return hash;
	hash = xnnd_hash_keyed(data, size, 0);
	pthread_mutex_lock(&store->lock);
	/* More would be repeats, from imports of which nothing gets saved. */
	if (store->hashes.n < store->file_bytes / MIN_REMEMBERED_BYTES)
		add_record(&store->hashes, (struct xnnd_record){ key, hash, XNND_RECORD_NUMBER });
	pthread_mutex_unlock(&store->lock);
	return hash;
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
		const struct xnnd_record *record = find_record(segment, key);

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
	add_record(&segment->list, (struct xnnd_record){ key, offset_in(segment->area, data), size });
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
	for (size_t i = 0; i < store->hashes.n; i++)
		add_record(list, store->hashes.records[i]);
	free(store->hashes.records);
	store->hashes = (struct record_list){ 0 };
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

void xnnd_segment_seal(struct xnnd_segment *segment, bool is_whole)
{
	if (!segment)
		return;

	struct xnnd_store *store = segment->store;

	xnnd_area_shrink(segment->area, segment->used);
	pthread_mutex_lock(&store->lock);
	if (store->cache && is_whole && (segment->used >= store->file_bytes / MIN_SAVED_SHARE || store->hashes.n))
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
