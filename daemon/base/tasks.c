#include "daemon/base/tasks.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/base/thread.h"
#include "daemon/daemon.h"

#define NICENESS 10
#define SLICE_NS 100000000

struct xnnd_loader {
	struct xnnd_daemon *daemon;
	pthread_t thread;
	pthread_mutex_t lock;
	pthread_cond_t changed;

	/* guarded by lock */
	struct xnnd_chain tasks;
	bool stopping;
};

/*
 * A nice thread gets a smaller share of a core, but may still finish its slice while a worker waits. Since Linux 6.12,
 * a waking thread with a shorter slice goes first, so we ask for the longest. Older kernels ignore that.
 */
static void step_aside(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime_ns, deadline_ns, period_ns;
	} attributes = { .size = sizeof(attributes), .policy = SCHED_BATCH, .runtime_ns = SLICE_NS };

	attributes.nice = XNND_MIN(getpriority(PRIO_PROCESS, 0) + NICENESS, 19);
	syscall(SYS_sched_setattr, 0, &attributes, 0);
}

static struct xnnd_task *next_task(struct xnnd_loader *loader)
{
	struct xnnd_task *task = NULL;

	pthread_mutex_lock(&loader->lock);
	while (xnnd_chain_is_empty(&loader->tasks) && !loader->stopping)
		pthread_cond_wait(&loader->changed, &loader->lock);
	if (!xnnd_chain_is_empty(&loader->tasks)) {
		task = XNND_CONTAINER(loader->tasks.next, struct xnnd_task, link);
		xnnd_chain_remove(&task->link);
	}
	pthread_mutex_unlock(&loader->lock);
	return task;
}

static void *work(void *data)
{
	struct xnnd_loader *loader = data;

	step_aside();
	for (struct xnnd_task *task; (task = next_task(loader));) {
		task->run(task);
		xnnd_inbox_post(&loader->daemon->inbox, &task->letter);
		xnnd_inbox_ring(&loader->daemon->inbox);
	}
	return NULL;
}

int xnnd_loader_new(struct xnnd_daemon *daemon, const char *thread_name, struct xnnd_loader **out)
{
	struct xnnd_loader *loader = malloc(sizeof(*loader));

	if (!loader)
		return -ENOMEM;
	*loader = (struct xnnd_loader){
		.daemon = daemon,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	xnnd_chain_init(&loader->tasks);

	int r = xnnd_thread_start(&loader->thread, NULL, thread_name, work, loader);

	if (r < 0)
		free(loader);
	else
		*out = loader;
	return r;
}

void xnnd_loader_free(struct xnnd_loader *loader)
{
	if (!loader)
		return;
	pthread_mutex_lock(&loader->lock);
	loader->stopping = true;
	pthread_mutex_unlock(&loader->lock);
	pthread_cond_signal(&loader->changed);
	pthread_join(loader->thread, NULL);
	free(loader);
}

static void finish(struct xnnd_letter *letter)
{
	struct xnnd_task *task = XNND_CONTAINER(letter, struct xnnd_task, letter);
	struct xnnd_daemon *daemon = task->loader->daemon;

	task->done(task);
	xnnd_daemon_release(daemon);
}

void xnnd_loader_submit(struct xnnd_loader *loader, struct xnnd_task *task)
{
	xnnd_daemon_hold(loader->daemon);
	task->loader = loader;
	task->letter.open = finish;
	pthread_mutex_lock(&loader->lock);
	xnnd_chain_append(&loader->tasks, &task->link);
	pthread_mutex_unlock(&loader->lock);
	pthread_cond_signal(&loader->changed);
}
