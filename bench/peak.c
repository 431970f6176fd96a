/* peak.c: what one core can do at best. It is compiled for the machine that it runs on. */
#include <stdlib.h>
#include <string.h>

#include "bench/probe.h"
#include "lib/base/clock.h"

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define CHAINS 12
#define ROUNDS 20

typedef float lanes __attribute__((vector_size(LANES * sizeof(float))));

static volatile float sink = 0.5f;

/* Returns the nanoseconds of the fastest round. Without @data, it only multiplies and adds. */
static inline __attribute__((always_inline)) uint64_t fastest(const lanes *data, size_t n_steps)
{
	uint64_t best = UINT64_MAX;

	for (int round = 0; round < ROUNDS; round++) {
		lanes sums[CHAINS], factor = sink + (lanes){ 0 };
		uint64_t start = xnnd_clock_ns();

#pragma GCC unroll 16
		for (int i = 0; i < CHAINS; i++)
			sums[i] = factor + (float)i;
		for (size_t step = 0; step < n_steps; step++)
#pragma GCC unroll 16
			for (int i = 0; i < CHAINS; i++)
				sums[i] = data ? sums[i] + data[step * CHAINS + (size_t)i] : sums[i] * factor + factor;
#pragma GCC unroll 16
		for (int i = 1; i < CHAINS; i++)
			sums[0] += sums[i];
		sink = sums[0][0] > 0 ? 0.5f : 0.25f;

		uint64_t elapsed = xnnd_clock_ns() - start;

		best = XNND_MIN(best, XNND_MAX(elapsed, 1));
	}
	return best;
}

double probe_peak_flops_per_ns(void)
{
	const size_t n_steps = 200000;

	return 2.0 * LANES * CHAINS * (double)n_steps / (double)fastest(NULL, n_steps);
}

double probe_peak_bytes_per_ns(size_t bytes)
{
	size_t n_steps = bytes / sizeof(lanes[CHAINS]) + 1;
	lanes *data = xnnd_tensor_alloc(bytes = n_steps * sizeof(lanes[CHAINS]));
	double rate = data ? (double)bytes / (double)fastest(memset(data, 1, bytes), n_steps) : 0;

	free(data);
	return rate;
}
