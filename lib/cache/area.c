#include "lib/cache/area.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/macros.h"
#include "lib/base/tensor.h"
#include "lib/cache/contents.h"
#include "lib/cache/lease.h"

#define RETRY_US 10000

enum state {
	ANONYMOUS,
	MAPPED,
	LOST
};

struct xnnd_area {
	atomic_uint refs;
	uint8_t *data;

	/* changed under the lock */
	_Atomic(enum state) state;
	atomic_bool is_saving;
	size_t length, n_users;
	bool is_pinned;
	struct xnnd_backing backing; /* while it is mapped */
	struct xnnd_area *next, **link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct xnnd_area *areas; /* guarded by lock */

static size_t page_bytes(void)
{
	return (size_t)sysconf(_SC_PAGESIZE);
}

size_t xnnd_area_length(size_t size)
{
	return XNND_ROUND_UP(size + XNND_TENSOR_TAIL, page_bytes());
}

/* Anonymous memory that starts on a huge page, or NULL. */
static uint8_t *reserve(size_t length, size_t huge_from)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	uint8_t *start = mmap(NULL, length + XNND_HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);

	if (start == MAP_FAILED)
		return NULL;

	size_t before = -(uintptr_t)start % XNND_HUGE_PAGE;

	if (before)
		munmap(start, before);
	munmap(start + before + length, XNND_HUGE_PAGE - before);
	if (huge_from < length)
		madvise(start + before + huge_from, length - huge_from, MADV_HUGEPAGE);
	return start + before;
}

/* Puts the mapping at @from in place of that at @to, or else unmaps it. */
static bool move_mapping(void *from, void *to, size_t length)
{
	/* Not through libc, where ThreadSanitizer would take this for a write to bytes that do not change. */
	if (syscall(SYS_mremap, from, length, length, MREMAP_MAYMOVE | MREMAP_FIXED, to) != -1)
		return true;
	munmap(from, length);
	return false;
}

static struct xnnd_area *allocate(size_t length, size_t huge_from)
{
	struct xnnd_area *area = malloc(sizeof(*area));
	uint8_t *data = area ? reserve(length, huge_from) : NULL;

	if (!data) {
		free(area);
		return NULL;
	}
	*area = (struct xnnd_area){ .refs = 1, .data = data, .length = length, .n_users = 1, .backing.fd = -1 };
	pthread_mutex_lock(&lock);
	area->next = areas;
	area->link = &areas;
	if (areas)
		areas->link = &area->next;
	areas = area;
	pthread_mutex_unlock(&lock);
	return area;
}

struct xnnd_area *xnnd_area_new(size_t capacity, size_t huge_from)
{
	return allocate(xnnd_area_length(capacity), huge_from);
}

/* A last page that is all tail stays as it is, since a model's own file ends before it. */
static bool map_file(struct xnnd_area *area, const struct xnnd_backing *backing)
{
	size_t length = XNND_ROUND_UP(XNND_MAX(backing->size, 1), page_bytes());
	void *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED, backing->fd, 0);

	if (mapping == MAP_FAILED)
		return false;
	madvise(mapping, length, backing->wants_huge_pages ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	return move_mapping(mapping, area->data, length);
}

/* The lock is held. A lease that broke before this has signalled in vain, and one that breaks later finds the area. */
static bool is_safe(const struct xnnd_backing *backing)
{
	return !backing->is_leased || xnnd_lease_is_held(backing->fd);
}

static bool has_digest(struct xnnd_area *area, const struct xnnd_backing *backing)
{
	/* A bad block of the disk is an error here, where reading it would be a signal. Linux 5.14 brought this. */
	if (madvise(area->data, area->length, MADV_POPULATE_READ) < 0 && errno != EINVAL)
		return false;

	bool is_right = xnnd_digest_of(area->data, backing->size) == backing->digest;

	madvise(area->data, area->length, MADV_DONTNEED);
	return is_right;
}

struct xnnd_area *xnnd_area_open(const struct xnnd_backing *backing, bool verify)
{
	struct xnnd_area *area = allocate(xnnd_area_length(backing->size), SIZE_MAX);
	bool is_good = area && map_file(area, backing) && (!verify || has_digest(area, backing));

	pthread_mutex_lock(&lock);
	is_good = is_good && is_safe(backing);
	if (is_good) {
		area->backing = *backing;
		area->state = MAPPED;
	}
	pthread_mutex_unlock(&lock);
	if (is_good)
		return area;
	xnnd_area_unref(area);
	xnnd_lease_close(backing->fd);
	return NULL;
}

struct xnnd_area *xnnd_area_ref(struct xnnd_area *area)
{
	area->refs++;
	return area;
}

void xnnd_area_unref(struct xnnd_area *area)
{
	if (!area || --area->refs)
		return;
	pthread_mutex_lock(&lock);
	*area->link = area->next;
	if (area->next)
		area->next->link = area->link;
	pthread_mutex_unlock(&lock);
	munmap(area->data, area->length);
	xnnd_lease_close(area->backing.fd);
	free(area);
}

uint8_t *xnnd_area_data(const struct xnnd_area *area)
{
	return area->data;
}

size_t xnnd_area_mapped_bytes(const struct xnnd_area *area)
{
	return area->state == MAPPED && !area->is_saving ? area->length : 0;
}

void xnnd_area_shrink(struct xnnd_area *area, size_t size)
{
	size_t length = xnnd_area_length(size);

	pthread_mutex_lock(&lock);
	if (length < area->length) {
		munmap(area->data + length, area->length - length);
		area->length = length;
	}
	pthread_mutex_unlock(&lock);
}

/* The lock is held. */
static void lose_if_idle(struct xnnd_area *area)
{
	if (area->state != ANONYMOUS || area->n_users || area->is_saving)
		return;
	madvise(area->data, area->length, MADV_DONTNEED);
	area->state = LOST;
}

bool xnnd_area_use(struct xnnd_area *area)
{
	pthread_mutex_lock(&lock);

	bool is_there = area->state != LOST;

	area->n_users += is_there;
	pthread_mutex_unlock(&lock);
	return is_there;
}

void xnnd_area_unuse(struct xnnd_area *area)
{
	pthread_mutex_lock(&lock);
	area->n_users--;
	lose_if_idle(area);
	pthread_mutex_unlock(&lock);
}

bool xnnd_area_discard(struct xnnd_area *area, size_t offset, size_t size)
{
	size_t page = page_bytes(), start = XNND_ROUND_UP(offset, page), end = (offset + size) / page * page;

	if (start >= end)
		return true;
	pthread_mutex_lock(&lock);

	bool survives = area->state == MAPPED || area->is_saving;

	if (area->state == MAPPED || !area->is_saving)
		madvise(area->data + start, end - start, MADV_DONTNEED);
	pthread_mutex_unlock(&lock);
	return survives;
}

void xnnd_area_trim(struct xnnd_area *area)
{
	pthread_mutex_lock(&lock);
	if (area->state == MAPPED)
		madvise(area->data, area->length, MADV_DONTNEED);
	pthread_mutex_unlock(&lock);
}

void xnnd_area_begin_saving(struct xnnd_area *area)
{
	pthread_mutex_lock(&lock);
	area->is_saving = true;
	pthread_mutex_unlock(&lock);
}

/* The lock is held. False if memory is out. */
static bool try_detach(struct xnnd_area *area)
{
	if (area->state != MAPPED)
		return true;

	uint8_t *copy = reserve(area->length, 0);

	if (!copy)
		return false;
	if (area->n_users || area->is_saving) {
		int rc = xnnd_read_at(area->backing.fd, copy, area->backing.size, 0);

		/*
		 * Only a failing disk gets here, or a writer that the kernel let in because this process was stopped
		 * for the whole of lease-break-time. Weights that are in use are gone, and any answer could be wrong.
		 */
		if (rc || xnnd_digest_of(copy, area->backing.size) != area->backing.digest)
			abort();
	}
	if (!move_mapping(copy, area->data, area->length))
		return false;
	xnnd_lease_close(area->backing.fd);
	area->backing.fd = -1;
	area->state = ANONYMOUS;
	lose_if_idle(area);
	return true;
}

void xnnd_area_end_saving(struct xnnd_area *area, const struct xnnd_backing *backing)
{
	int spare_fd = backing->fd;

	pthread_mutex_lock(&lock);
	if (backing->fd >= 0 && !area->is_pinned && is_safe(backing) && map_file(area, backing)) {
		spare_fd = area->backing.fd;
		area->backing = *backing;
		area->state = MAPPED;
		area->is_saving = false;
	} else {
		area->is_saving = false;
		try_detach(area); /* a lease on the model's own file is not for keeping */
		lose_if_idle(area);
	}
	pthread_mutex_unlock(&lock);
	xnnd_lease_close(spare_fd);
}

void xnnd_area_detach(struct xnnd_area *area)
{
	pthread_mutex_lock(&lock);
	try_detach(area);
	pthread_mutex_unlock(&lock);
}

int xnnd_areas_pin(const void *start, size_t size)
{
	uintptr_t first = (uintptr_t)start;
	int rc = 0;

	pthread_mutex_lock(&lock);
	for (struct xnnd_area *area = areas; area; area = area->next) {
		if (first >= (uintptr_t)area->data + area->length || first + size <= (uintptr_t)area->data)
			continue;
		area->is_pinned = true;
		if (!try_detach(area))
			rc = -ENOMEM;
	}
	pthread_mutex_unlock(&lock);
	return rc;
}

void xnnd_areas_rescue(void)
{
	for (;; usleep(RETRY_US)) {
		bool is_done = true;

		pthread_mutex_lock(&lock);
		for (struct xnnd_area *area = areas; area; area = area->next)
			if (area->state == MAPPED && !is_safe(&area->backing))
				is_done &= try_detach(area);
		pthread_mutex_unlock(&lock);
		if (is_done)
			return;
	}
}
