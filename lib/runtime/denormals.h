/* denormals.h: flushing tiny floats to zero, so that a decaying signal costs no more than a loud one. */
#pragma once

#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

/* Returns the calling thread's mode, for xnnd_denormals_restore(). */
static inline uint64_t xnnd_denormals_flush(void)
{
	uint64_t mode = 0;

#if defined(__x86_64__)
	mode = _mm_getcsr();
	_mm_setcsr((unsigned)mode | 0x8040); /* flush to zero, and denormals are zero */
#elif defined(__aarch64__)
	__asm__ volatile("mrs %0, fpcr" : "=r"(mode));
	__asm__ volatile("msr fpcr, %0" : : "r"(mode | 1 << 24));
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
