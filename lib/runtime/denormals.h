/*
 * denormals.h: whether a thread flushes tiny floats to zero. A run does, so that a decaying signal costs no more than
 * a loud one, except in the steps that lib/passes/guards.h finds.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>

#define XNND_FLUSH_BITS 0x8040u /* flush results to zero, and take operands as zero */
#else
#define XNND_FLUSH_BITS (1u << 24)
#endif

static inline uint64_t xnnd_denormals_mode(void)
{
	uint64_t mode = 0;

#if defined(__x86_64__)
	mode = _mm_getcsr();
#elif defined(__aarch64__)
	__asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
	return mode;
}

static inline void xnnd_denormals_restore(uint64_t mode)
{
#if defined(__x86_64__)
	_mm_setcsr((unsigned)mode);
#elif defined(__aarch64__)
	__asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
	(void)mode;
#endif
}

/* Returns the calling thread's earlier mode, for xnnd_denormals_restore(). */
static inline uint64_t xnnd_denormals_set(bool keeps)
{
	uint64_t mode = xnnd_denormals_mode();

	xnnd_denormals_restore(keeps ? mode & ~(uint64_t)XNND_FLUSH_BITS : mode | XNND_FLUSH_BITS);
	return mode;
}
