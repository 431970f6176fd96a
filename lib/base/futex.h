/* futex.h: sleeping on a 32-bit word, which may be in memory shared between processes. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define XNND_FOREVER UINT64_MAX

/* Sleeps while *word is @expected. Returns 0 (perhaps for no reason) or -ETIMEDOUT. */
static inline int xnnd_futex_wait(_Atomic uint32_t *word, uint32_t expected, uint64_t timeout_ns)
{
	struct timespec timeout = { (time_t)(timeout_ns / 1000000000), (long)(timeout_ns % 1000000000) };

	if (syscall(SYS_futex, word, FUTEX_WAIT, expected, timeout_ns == XNND_FOREVER ? NULL : &timeout) < 0 &&
	    errno == ETIMEDOUT)
		return -ETIMEDOUT;
	return 0;
}

/* Wakes every sleeper. RT-safe: one system call, which never blocks. */
static inline void xnnd_futex_wake(_Atomic uint32_t *word)
{
	syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX);
}

/* For the body of a loop that spins on a word instead of sleeping on it. */
static inline void xnnd_spin_pause(void)
{
#if defined(__x86_64__) || defined(__i386__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("yield");
#endif
}
