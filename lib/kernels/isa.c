#include "lib/kernels/isa.h"

#include <cpuinfo.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "lib/kernels/dot.h"

static const char *const names[XNND_N_ISAS] = { "base", "avx2", "avx512" };
static atomic_int selected = -1;

static enum xnnd_isa best_isa(void)
{
#ifdef __x86_64__
	if (!cpuinfo_initialize() || !cpuinfo_has_x86_avx2() || !cpuinfo_has_x86_fma3() || !cpuinfo_has_x86_f16c())
		return XNND_ISA_BASE;
#ifndef XNND_EMULATE_AVX512
	if (!cpuinfo_has_x86_avx512f() || !cpuinfo_has_x86_avx512bw() || !cpuinfo_has_x86_avx512dq() ||
	    !cpuinfo_has_x86_avx512vl())
		return XNND_ISA_AVX2;
#endif
	return XNND_ISA_AVX512;
#else
	cpuinfo_initialize(); /* for xnnd_isa_has_dot(), which finds nothing if this fails */
	return XNND_ISA_BASE;
#endif
}

enum xnnd_isa xnnd_isa(void)
{
	int isa = atomic_load_explicit(&selected, memory_order_relaxed);

	if (isa >= 0)
		return (enum xnnd_isa)isa;

	const char *wanted = getenv("XNND_ISA");

	isa = (int)best_isa();
	for (int lower = 0; wanted && lower < isa; lower++)
		if (strcmp(wanted, names[lower]) == 0)
			isa = lower;
	atomic_store_explicit(&selected, isa, memory_order_relaxed);
	return (enum xnnd_isa)isa;
}

bool xnnd_isa_has_dot(void)
{
	enum xnnd_isa isa = xnnd_isa();

#if defined(XNND_EMULATE_AVX512)
	return isa == XNND_ISA_AVX2 && cpuinfo_has_x86_avxvnni();
#elif defined(__x86_64__)
	return isa == XNND_ISA_AVX512 ? cpuinfo_has_x86_avx512vnni()
				      : isa == XNND_ISA_AVX2 && cpuinfo_has_x86_avxvnni();
#else
	return isa == XNND_ISA_BASE && cpuinfo_has_arm_neon_dot();
#endif
}

const char *xnnd_isa_name(enum xnnd_isa isa)
{
	return names[isa];
}

bool xnnd_isa_select(enum xnnd_isa isa)
{
	if (isa > best_isa())
		return false;
	atomic_store_explicit(&selected, (int)isa, memory_order_relaxed);
	return true;
}
