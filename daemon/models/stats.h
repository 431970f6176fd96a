/* stats.h: a model's counters. Any thread may add to them or read them; that is RT-safe. */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#define XNND_HISTOGRAM_BUCKETS (36 * 32)

/* Of nanoseconds. Zeroed is empty. */
struct xnnd_histogram {
	_Atomic uint64_t count, sum_ns, max_ns;
	_Atomic uint64_t buckets[XNND_HISTOGRAM_BUCKETS];
};

/* Shared by the versions of one name. */
struct xnnd_stats {
	_Atomic uint64_t requests, errors, busy, timeouts, lock_acquisitions, plans_made;
	struct xnnd_histogram queue, lock_wait, compute;

	/* loop thread */
	unsigned n_streams; /* open ones */
	unsigned refs;
};

static inline void xnnd_count(_Atomic uint64_t *counter, uint64_t amount)
{
	atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

void xnnd_histogram_add(struct xnnd_histogram *histogram, uint64_t ns);
/* The time that @fraction of the entries do not exceed, within 2%. 0 if there are none. */
uint64_t xnnd_histogram_percentile(const struct xnnd_histogram *histogram, double fraction);
/* How many entries do not exceed each of the rising @bounds_ns, which count to within 2%. */
void xnnd_histogram_cumulate(const struct xnnd_histogram *histogram, const uint64_t *bounds_ns, size_t n_bounds,
			     uint64_t *counts);

/* Thread: loop. NULL if memory is out. */
struct xnnd_stats *xnnd_stats_new(void);
struct xnnd_stats *xnnd_stats_ref(struct xnnd_stats *stats);
void xnnd_stats_unref(struct xnnd_stats *stats);
