/* sleeper.h: the word on which a thread sleeps, so that others can wake it without a lock. */
#pragma once

#include <stdbool.h>

#include "lib/base/futex.h"

enum {
	XNND_AWAKE,
	XNND_ASLEEP,
	XNND_FINISHING, /* it is about to look for work, so it can be counted on as if it had been woken */
};

/*
 * The thread stores XNND_ASLEEP, looks for work a last time, and then sleeps on the word. So it sees whatever was
 * published before the store, and is woken for whatever comes after.
 */
struct xnnd_sleeper {
	_Atomic uint32_t state;
};

/* Returns when woken, or for no reason. The futex is private, which spares the kernel a page walk. */
static inline void xnnd_sleeper_wait(struct xnnd_sleeper *sleeper)
{
	syscall(SYS_futex, &sleeper->state, FUTEX_WAIT_PRIVATE, XNND_ASLEEP, NULL);
}

/* False if the thread is busy. Any thread; RT-safe. */
static inline bool xnnd_sleeper_wake(struct xnnd_sleeper *sleeper)
{
	uint32_t before = atomic_exchange(&sleeper->state, XNND_AWAKE);

	if (before == XNND_ASLEEP)
		syscall(SYS_futex, &sleeper->state, FUTEX_WAKE_PRIVATE, 1);
	return before != XNND_AWAKE;
}
