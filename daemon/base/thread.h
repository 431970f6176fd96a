/* thread.h: starting one of the daemon's threads, and how it is scheduled. */
#pragma once

#include <pthread.h>
#include <stdint.h>

/* The signals that the loop handles. */
#define XNND_LOOP_SIGNALS { SIGTERM, SIGINT, SIGHUP }

/* The thread blocks those signals, so that they never interrupt it. @attributes may be NULL. Returns 0 or -errno. */
int xnnd_thread_start(pthread_t *thread, const pthread_attr_t *attributes, const char *name, void *(*run)(void *),
		      void *argument);

/*
 * These act on the calling thread, as far as the kernel lets them. Since Linux 6.12, a waking thread takes the core
 * at once from one with a longer slice. A slice of 0 is the default.
 */
void xnnd_thread_make_batch(int nice, uint64_t slice_ns);
void xnnd_thread_set_slice(uint64_t slice_ns);
