/* thread.h: starting one of the daemon's threads. */
#pragma once

#include <pthread.h>

/* The signals that the loop handles. */
#define XNND_LOOP_SIGNALS { SIGTERM, SIGINT, SIGHUP }

/* The thread blocks those signals, so that they never interrupt it. @attributes may be NULL. Returns 0 or -errno. */
int xnnd_thread_start(pthread_t *thread, const pthread_attr_t *attributes, const char *name, void *(*run)(void *),
		      void *argument);
