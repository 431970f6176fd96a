#include "daemon/workers/realtime.h"

#include <stdio.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/thread.h"

#define STACK_TO_FAULT_IN (256 * 1024) /* several times what the deepest kernel uses */

/* Returns 0 or an errno. */
static int start_thread(pthread_t *thread, const char *name, const unsigned *cpus, size_t n_cpus, void *(*run)(void *),
			void *argument)
{
	pthread_attr_t attributes;
	cpu_set_t set;
	int failure = pthread_attr_init(&attributes);

	if (failure)
		return failure;
	CPU_ZERO(&set);
	for (size_t i = 0; i < n_cpus; i++)
		CPU_SET(cpus[i], &set);
	if (n_cpus)
		failure = pthread_attr_setaffinity_np(&attributes, sizeof(set), &set);
	if (!failure)
		failure = -xnnd_thread_start(thread, &attributes, name, run, argument);
	pthread_attr_destroy(&attributes);
	return failure;
}

static void *do_nothing(void *argument)
{
	return argument;
}

int xnnd_realtime_check(const struct xnnd_realtime_config *config, struct xnnd_error *err)
{
	/* Only trying tells: an isolated CPU is outside our affinity, yet allowed. */
	for (size_t i = 0; i < config->n_cpus; i++) {
		pthread_t thread;
		int failure = start_thread(&thread, "xnnd-check", &config->cpus[i], 1, do_nothing, NULL);

		if (failure)
			return xnnd_error_set(err, -EINVAL, "\"realtime\": cannot run on cpu %u: %s", config->cpus[i],
					      failure == EINVAL ? "it is absent, offline or outside the daemon's cpuset"
								: strerror(failure));
		pthread_join(thread, NULL);
	}
	return 0;
}

void xnnd_realtime_lock(struct xnnd_realtime *realtime, struct xnnd_pages *pages)
{
	int r = xnnd_pages_lock(pages);

	if (r < 0)
		atomic_store(&realtime->memory_error, -r);
}

/* The stack grows down from the thread's own variables, which the C library keeps at its top. */
static void list_stack(pthread_t thread, struct xnnd_pages *pages)
{
	pthread_attr_t attributes;
	void *bottom;
	size_t bytes;

	if (pthread_getattr_np(thread, &attributes)) {
		pages->failed = true;
		return;
	}
	pthread_attr_getstack(&attributes, &bottom, &bytes);
	pthread_attr_destroy(&attributes);

	size_t used = XNND_MIN(bytes, 2 * STACK_TO_FAULT_IN);

	xnnd_pages_add(pages, (char *)bottom + bytes - used, used);
}

/* What the thread touches whichever streams it serves. */
static void lock_thread_memory(struct xnnd_realtime *realtime, const struct xnnd_inbox *inbox)
{
	xnnd_pages_add_program(&realtime->pages);
	xnnd_pages_add(&realtime->pages, realtime, sizeof(*realtime));
	xnnd_pages_add(&realtime->pages, inbox, sizeof(*inbox));
	list_stack(realtime->worker.thread, &realtime->pages);
	xnnd_realtime_lock(realtime, &realtime->pages);
}

__attribute__((noinline)) static void fault_stack_in(void)
{
	volatile char stack[STACK_TO_FAULT_IN];

	for (size_t i = 0; i < sizeof(stack); i += 1024)
		stack[i] = 0;
}

static void *run(void *worker)
{
	fault_stack_in();
	xnnd_worker_run(worker);
	return NULL;
}

bool xnnd_realtime_advise(const struct xnnd_realtime *realtime, struct xnnd_error *advice)
{
	int memory_error = atomic_load(&realtime->memory_error);
	unsigned priority = realtime->config->priority;

	xnnd_error_set(advice, 0, "the streams run anyway, but may be late");
	if (memory_error)
		xnnd_error_prefix(advice, 0,
				  "locking memory was denied (%s); grant it with LimitMEMLOCK=infinity in the systemd "
				  "unit, or \"memlock unlimited\" in /etc/security/limits.conf",
				  strerror(memory_error));
	if (realtime->priority_error)
		xnnd_error_prefix(advice, 0,
				  "real-time priority was denied (%s); grant it with LimitRTPRIO=%u in the systemd "
				  "unit, or \"rtprio %u\" in /etc/security/limits.conf",
				  strerror(realtime->priority_error), priority, priority);
	return memory_error || realtime->priority_error;
}

int xnnd_realtime_start(struct xnnd_realtime *realtime, const struct xnnd_model_config *model, struct xnnd_inbox *inbox,
			struct xnnd_error *err)
{
	static unsigned n_started;
	const struct xnnd_realtime_config *config = &model->realtime;
	struct xnnd_worker *worker = &realtime->worker;
	struct sched_param scheduling = { .sched_priority = (int)config->priority };
	struct xnnd_error advice;

	if (realtime->config)
		return 0;
	realtime->config = config;
	xnnd_worker_init(worker, inbox);
	worker->spin_ns = config->poll_us * UINT64_C(1000);
	snprintf(worker->name, sizeof(worker->name), "xnnd-rt-%u", n_started++ % 1000000);

	int failure = start_thread(&worker->thread, worker->name, config->cpus, config->n_cpus, run, worker);

	if (failure) {
		realtime->config = NULL;
		return xnnd_error_set(err, -ENOSPC, "cannot start a real-time thread: %s", strerror(failure));
	}
	if (config->priority)
		realtime->priority_error = pthread_setschedparam(worker->thread, SCHED_FIFO, &scheduling);
	lock_thread_memory(realtime, inbox);
	if (xnnd_realtime_advise(realtime, &advice))
		xnnd_log(LOG_WARNING, "model \"%s\": %s", model->name, advice.message);
	return 0;
}

void xnnd_realtime_stop(struct xnnd_realtime *realtime)
{
	if (!realtime->config)
		return;
	xnnd_pages_fini(&realtime->pages); /* first, since the stack goes with the thread */
	xnnd_worker_stop(&realtime->worker);
	realtime->config = NULL;
}
