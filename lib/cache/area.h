/*
 * area.h: a range of addresses whose bytes stay the same while what backs them changes. It is either anonymous memory,
 * or a mapping of a file that nobody can change unnoticed: one that is leased, or has no name. One system call swaps
 * the two, so threads that read it meanwhile need not know.
 *
 * Any thread may call these. Most take one lock, which is the process's.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define XNND_HUGE_PAGE ((size_t)2 << 20)

struct xnnd_area;

/* A file that holds an area's bytes from its start. */
struct xnnd_backing {
	int fd;
	size_t size;
	uint64_t digest; /* as in contents.h, of @size bytes */
	bool is_leased;
	bool wants_huge_pages;
};

/* Zeroed memory, on huge pages from @huge_from on. It has one reference and one user. NULL if memory is out. */
struct xnnd_area *xnnd_area_new(size_t capacity, size_t huge_from);
/* The same, but it maps @backing, whose descriptor it takes. With @verify, NULL too unless the digest is right. */
struct xnnd_area *xnnd_area_open(const struct xnnd_backing *backing, bool verify);
struct xnnd_area *xnnd_area_ref(struct xnnd_area *area);
void xnnd_area_unref(struct xnnd_area *area);

/* These three take no lock. */
uint8_t *xnnd_area_data(const struct xnnd_area *area);
size_t xnnd_area_mapped_bytes(const struct xnnd_area *area);
/* What an area of @size bytes takes: whole pages, with a tensor's tail. */
size_t xnnd_area_length(size_t size);

/* Before it is saved: gives back all but what @size bytes take. */
void xnnd_area_shrink(struct xnnd_area *area, size_t size);

/* Anonymous memory is given back when it has no users. After that it is lost, and this returns false. */
bool xnnd_area_use(struct xnnd_area *area);
void xnnd_area_unuse(struct xnnd_area *area);
/* Lets the pages within a range go. Returns whether its bytes can still be read. */
bool xnnd_area_discard(struct xnnd_area *area, size_t offset, size_t size);
/* If it is mapped, its pages stop being resident until they are next read. */
void xnnd_area_trim(struct xnnd_area *area);

/* Until the end, all its bytes stay as they are. */
void xnnd_area_begin_saving(struct xnnd_area *area);
/* Maps @backing if it can, or else becomes anonymous. Takes the descriptor, which is -1 if saving has failed. */
void xnnd_area_end_saving(struct xnnd_area *area, const struct xnnd_backing *backing);
/* Makes it anonymous, if it is mapped. */
void xnnd_area_detach(struct xnnd_area *area);

/* Makes every area that reaches into a range anonymous for good. Returns 0 or -ENOMEM. */
int xnnd_areas_pin(const void *start, size_t size);
/* After the signal of lease.h: detaches every area whose file somebody waits to write. */
void xnnd_areas_rescue(void);
