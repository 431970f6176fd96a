/* filter.h: which work may run in the middle of other work on the same worker. RT-safe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each level is several times as short as the one that it interrupts, so more would seldom be used. */
#define XNND_MAX_NESTING 4

struct xnnd_work_kind {
	const void *group; /* on any one worker, all work of a group uses the same workspace */
	bool locks;	   /* that workspace has a mutex */
};

struct xnnd_work_filter {
	uint64_t max_ns; /* 0 allows nothing */
	const void *running_groups[XNND_MAX_NESTING];
	unsigned n_running;
	bool forbids_locks;
};

/* A NULL @filter allows all. Work that locks also needs its try-lock. */
static inline bool xnnd_work_filter_allows(const struct xnnd_work_filter *filter, struct xnnd_work_kind kind,
					   uint64_t expected_ns)
{
	if (!filter)
		return true;
	for (unsigned i = 0; i < filter->n_running; i++)
		if (filter->running_groups[i] == kind.group)
			return false;
	return expected_ns < filter->max_ns && !(kind.locks && filter->forbids_locks);
}
