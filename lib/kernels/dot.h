/*
 * dot.h: further builds of the integer kernels, with instructions for dot products of bytes: VNNI on x86, and dotprod
 * on Arm. They read the same packed weights as the others, and give the same sums.
 */
#pragma once

#include "lib/kernels/isa.h"

/* Whether the instruction set that xnnd_isa() names has them on this machine. RT-safe after that was called. */
bool xnnd_isa_has_dot(void);

#ifdef __x86_64__
#define XNND_PICK_DOT_KERNELS(table) (xnnd_isa() == XNND_ISA_AVX512 ? &table##_avx512 : &table##_avx2)
#else
#define XNND_PICK_DOT_KERNELS(table) (&table##_base)
#endif

/* In place of XNND_DECLARE_KERNELS. */
#define XNND_DECLARE_DOT_KERNELS(family) \
	extern const struct xnnd_##family##_kernels xnnd_##family##_base, xnnd_##family##_avx2, \
		xnnd_##family##_avx512, xnnd_##family##_dot_base, xnnd_##family##_dot_avx2, \
		xnnd_##family##_dot_avx512; \
	static inline const struct xnnd_##family##_kernels *xnnd_##family##_kernels(void) \
	{ \
		return xnnd_isa_has_dot() ? XNND_PICK_DOT_KERNELS(xnnd_##family##_dot) \
					  : XNND_PICK_KERNELS(xnnd_##family); \
	} \
	struct xnnd_##family##_kernels
