#include "daemon/base/thread.h"

#include <signal.h>

#include "lib/base/macros.h"

int xnnd_thread_start(pthread_t *thread, const pthread_attr_t *attributes, const char *name, void *(*run)(void *),
		      void *argument)
{
	static const int numbers[] = XNND_LOOP_SIGNALS;
	sigset_t blocked, before;

	sigemptyset(&blocked);
	for (size_t i = 0; i < XNND_COUNT(numbers); i++)
		sigaddset(&blocked, numbers[i]);
	pthread_sigmask(SIG_BLOCK, &blocked, &before);

	int r = -pthread_create(thread, attributes, run, argument);

	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (r == 0)
		pthread_setname_np(*thread, name);
	return r;
}
