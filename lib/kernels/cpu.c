#include "lib/kernels/cpu.h"

#include <cpuinfo.h>
#include <stdatomic.h>

#include "lib/base/macros.h"

/* The least that any core of ours has. A virtual machine may report nothing. */
#define MIN_L1_BYTES (32 << 10)
#define MIN_L2_BYTES (256 << 10)
#define ZEN_3 0x19

static atomic_int assumed_adders = -1;
static atomic_size_t assumed_l2_bytes;

static size_t share_of(const struct cpuinfo_cache *cache, size_t least)
{
	size_t n_threads = cpuinfo_get_core(0)->processor_count;
	size_t n_cores = cache ? XNND_MAX(cache->processor_count / XNND_MAX(n_threads, 1), 1) : 1;

	return XNND_MAX(cache ? cache->size / n_cores : 0, least);
}

/* Intel's adders share their ports with the multipliers. Zen 3 and Zen 5 were measured; earlier ones were not. */
static bool find_spare_adders(void)
{
#ifdef __x86_64__
	const struct cpuinfo_core *core = cpuinfo_get_core(0);
	uint32_t family = (core->cpuid >> 8 & 0xf) + (core->cpuid >> 20 & 0xff);

	return core->vendor == cpuinfo_vendor_amd && family >= ZEN_3;
#else
	return false;
#endif
}

struct xnnd_cpu xnnd_cpu(void)
{
	struct xnnd_cpu cpu = { MIN_L1_BYTES, MIN_L2_BYTES, false };
	int assumed = atomic_load_explicit(&assumed_adders, memory_order_relaxed);
	size_t l2_bytes = atomic_load_explicit(&assumed_l2_bytes, memory_order_relaxed);

	if (cpuinfo_initialize()) {
		cpu.l1_bytes = share_of(cpuinfo_get_l1d_cache(0), MIN_L1_BYTES);
		cpu.l2_bytes = share_of(cpuinfo_get_l2_cache(0), MIN_L2_BYTES);
		cpu.has_spare_adders = find_spare_adders();
	}
	if (assumed >= 0)
		cpu.has_spare_adders = assumed;
	if (l2_bytes)
		cpu.l2_bytes = l2_bytes;
	return cpu;
}

void xnnd_cpu_assume_spare_adders(bool has_them)
{
	atomic_store_explicit(&assumed_adders, has_them, memory_order_relaxed);
}

void xnnd_cpu_assume_l2_bytes(size_t bytes)
{
	atomic_store_explicit(&assumed_l2_bytes, bytes, memory_order_relaxed);
}
