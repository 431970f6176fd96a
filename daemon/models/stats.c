#include "daemon/models/stats.h"

#include <math.h>
#include <stdlib.h>

#include "lib/base/macros.h"

/* Each doubling has 32 buckets, so a bucket's middle is within 1/64 of all that it holds. */
#define STEP_BITS 5
#define STEPS (1u << STEP_BITS)

static unsigned bucket_of(uint64_t ns)
{
	if (ns < STEPS)
		return (unsigned)ns;

	unsigned shift = 63 - STEP_BITS - (unsigned)__builtin_clzll(ns);

	return XNND_MIN(shift * STEPS + (unsigned)(ns >> shift), XNND_HISTOGRAM_BUCKETS - 1);
}

static uint64_t middle_of(unsigned bucket)
{
	unsigned shift = bucket < STEPS ? 0 : bucket / STEPS - 1;

	return ((uint64_t)(bucket - shift * STEPS) << shift) + (UINT64_C(1) << shift) / 2;
}

void xnnd_histogram_add(struct xnnd_histogram *histogram, uint64_t ns)
{
	uint64_t max_ns = atomic_load_explicit(&histogram->max_ns, memory_order_relaxed);

	while (ns > max_ns && !atomic_compare_exchange_weak(&histogram->max_ns, &max_ns, ns))
		;
	xnnd_count(&histogram->buckets[bucket_of(ns)], 1);
	xnnd_count(&histogram->sum_ns, ns);
	xnnd_count(&histogram->count, 1);
}

uint64_t xnnd_histogram_percentile(const struct xnnd_histogram *histogram, double fraction)
{
	uint64_t wanted = (uint64_t)ceil(fraction * (double)histogram->count), seen = 0, max_ns = histogram->max_ns;

	for (unsigned bucket = 0; bucket < bucket_of(max_ns); bucket++) {
		seen += atomic_load_explicit(&histogram->buckets[bucket], memory_order_relaxed);
		if (seen >= XNND_MAX(wanted, 1))
			return XNND_MIN(middle_of(bucket), max_ns);
	}
	return XNND_MIN(middle_of(bucket_of(max_ns)), max_ns);
}

void xnnd_histogram_cumulate(const struct xnnd_histogram *histogram, const uint64_t *bounds_ns, size_t n_bounds,
			     uint64_t *counts)
{
	uint64_t seen = 0;
	unsigned bucket = 0, last = bucket_of(histogram->max_ns);

	for (size_t i = 0; i < n_bounds; i++) {
		for (; bucket <= last && middle_of(bucket) <= bounds_ns[i]; bucket++)
			seen += atomic_load_explicit(&histogram->buckets[bucket], memory_order_relaxed);
		counts[i] = seen;
	}
}

struct xnnd_stats *xnnd_stats_new(void)
{
	struct xnnd_stats *stats = calloc(1, sizeof(*stats));

	return stats ? xnnd_stats_ref(stats) : NULL;
}

struct xnnd_stats *xnnd_stats_ref(struct xnnd_stats *stats)
{
	stats->refs++;
	return stats;
}

void xnnd_stats_unref(struct xnnd_stats *stats)
{
	if (stats && --stats->refs == 0)
		free(stats);
}
