#include "daemon/base/thread.h"

#include <sched.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/base/macros.h"

/* The kernel's struct sched_attr, which only recent C libraries declare. */
struct scheduling {
	uint32_t size, policy;
	uint64_t flags;
	int32_t nice;
	uint32_t priority;
	uint64_t runtime_ns, deadline_ns, period_ns;
};

void xnnd_thread_make_batch(int nice, uint64_t slice_ns)
{
	struct scheduling scheduling = { sizeof(scheduling), SCHED_BATCH, .nice = nice, .runtime_ns = slice_ns };

	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

void xnnd_thread_set_slice(uint64_t slice_ns)
{
	struct scheduling scheduling = { 0 };

	if (syscall(SYS_sched_getattr, 0, &scheduling, sizeof(scheduling), 0) < 0 || scheduling.policy != SCHED_OTHER)
		return;
	scheduling.runtime_ns = slice_ns;
	syscall(SYS_sched_setattr, 0, &scheduling, 0);
}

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
