/*
 * isa.h: choosing between builds of the kernels.
 *
 * A family of kernels is one file, written over vec.h and compiled once for each instruction set. It exports a
 * table of functions with XNND_DEFINE_KERNELS, and its header declares xnnd_FAMILY_kernels(), which picks one.
 */
#pragma once

#include <stdbool.h>

enum xnnd_isa {
	XNND_ISA_BASE, /* four lanes: NEON, or SSE2 */
	XNND_ISA_AVX2,
	XNND_ISA_AVX512,
	XNND_N_ISAS
};

/* The best that this machine runs, or a lower one that $XNND_ISA names. RT-safe after the first call. */
enum xnnd_isa xnnd_isa(void);
const char *xnnd_isa_name(enum xnnd_isa isa);
/* For tests: plans made from now on use @isa, if this machine can run it. Returns whether it can. */
bool xnnd_isa_select(enum xnnd_isa isa);

#ifdef __x86_64__
#define XNND_PICK_KERNELS(table) \
	(xnnd_isa() == XNND_ISA_AVX512 ? &table##_avx512 : xnnd_isa() == XNND_ISA_AVX2 ? &table##_avx2 : &table##_base)
#else
#define XNND_PICK_KERNELS(table) (&table##_base)
#endif

#define XNND_DECLARE_KERNELS(family) \
	extern const struct xnnd_##family##_kernels xnnd_##family##_base, xnnd_##family##_avx2, \
		xnnd_##family##_avx512; \
	static inline const struct xnnd_##family##_kernels *xnnd_##family##_kernels(void) \
	{ \
		return XNND_PICK_KERNELS(xnnd_##family); \
	} \
	struct xnnd_##family##_kernels
