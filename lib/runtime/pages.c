#include "lib/runtime/pages.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/macros.h"
#include "lib/cache/area.h"

struct xnnd_page_range {
	uintptr_t start, end;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct xnnd_pages *locked_lists; /* guarded by lock */

void xnnd_pages_add(struct xnnd_pages *pages, const void *address, size_t bytes)
{
	uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), start = (uintptr_t)address;

	if (!address || !bytes || pages->failed)
		return;
	if (pages->n_ranges == pages->capacity) {
		size_t capacity = 2 * pages->capacity + 64;
		struct xnnd_page_range *ranges = reallocarray(pages->ranges, capacity, sizeof(*ranges));

		pages->failed = !ranges;
		if (!ranges)
			return;
		pages->ranges = ranges;
		pages->capacity = capacity;
	}
	pages->ranges[pages->n_ranges++] =
		(struct xnnd_page_range){ start / page * page, XNND_ROUND_UP(start + bytes, page) };
}

static int add_segments(struct dl_phdr_info *object, size_t size XNND_UNUSED, void *pages)
{
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *segment = &object->dlpi_phdr[i];

		if (segment->p_type == PT_LOAD)
			xnnd_pages_add(pages, (const void *)(object->dlpi_addr + segment->p_vaddr), segment->p_memsz);
	}
	return 0;
}

void xnnd_pages_add_program(struct xnnd_pages *pages)
{
	dl_iterate_phdr(add_segments, pages);
}

static int by_start(const void *left, const void *right)
{
	const struct xnnd_page_range *a = left, *b = right;

	return (a->start > b->start) - (a->start < b->start);
}

/* Afterwards the ranges are in order, and no two touch. */
static void merge_ranges(struct xnnd_pages *pages)
{
	size_t n_merged = 1;

	if (!pages->n_ranges)
		return;
	qsort(pages->ranges, pages->n_ranges, sizeof(*pages->ranges), by_start);
	for (size_t i = 1; i < pages->n_ranges; i++) {
		struct xnnd_page_range *last = &pages->ranges[n_merged - 1];

		if (pages->ranges[i].start <= last->end)
			last->end = XNND_MAX(last->end, pages->ranges[i].end);
		else
			pages->ranges[n_merged++] = pages->ranges[i];
	}
	pages->n_ranges = n_merged;
}

/* Unlocks those parts of @range that are in no list from @others on. */
static void unlock_unshared(struct xnnd_page_range range, const struct xnnd_pages *others)
{
	while (range.start < range.end) {
		uintptr_t shared_until = range.start, free_until = range.end;

		for (const struct xnnd_pages *other = others; other; other = other->next_locked) {
			for (size_t i = 0; i < other->n_ranges && other->ranges[i].start < range.end; i++) {
				if (other->ranges[i].start <= range.start)
					shared_until = XNND_MAX(shared_until, other->ranges[i].end);
				else
					free_until = XNND_MIN(free_until, other->ranges[i].start);
			}
		}
		if (shared_until > range.start) {
			range.start = shared_until;
		} else {
			/* The sanitizers make munlock() do nothing, though they let mlock2() through. */
			syscall(SYS_munlock, range.start, free_until - range.start);
			range.start = free_until;
		}
	}
}

static void unlock_list(const struct xnnd_pages *pages)
{
	for (size_t i = 0; i < pages->n_ranges; i++)
		unlock_unshared(pages->ranges[i], locked_lists);
}

int xnnd_pages_lock(struct xnnd_pages *pages)
{
	int rc = 0;

	if (pages->failed)
		return -ENOMEM;
	merge_ranges(pages);
	for (size_t i = 0; !rc && i < pages->n_ranges; i++)
		rc = xnnd_areas_pin((const void *)pages->ranges[i].start,
				    pages->ranges[i].end - pages->ranges[i].start);
	pthread_mutex_lock(&lock);
	for (size_t i = 0; !rc && i < pages->n_ranges; i++) {
		const struct xnnd_page_range *range = &pages->ranges[i];

		if (mlock2((const void *)range->start, range->end - range->start, MLOCK_ONFAULT) < 0)
			rc = -errno;
	}
	if (rc) {
		unlock_list(pages);
	} else {
		pages->is_locked = true;
		pages->next_locked = locked_lists;
		locked_lists = pages;
	}
	pthread_mutex_unlock(&lock);
	return rc;
}

void xnnd_pages_fini(struct xnnd_pages *pages)
{
	if (pages->is_locked) {
		struct xnnd_pages **link = &locked_lists;

		pthread_mutex_lock(&lock);
		while (*link != pages)
			link = &(*link)->next_locked;
		*link = pages->next_locked;
		unlock_list(pages);
		pthread_mutex_unlock(&lock);
	}
	free(pages->ranges);
	*pages = (struct xnnd_pages){ 0 };
}
