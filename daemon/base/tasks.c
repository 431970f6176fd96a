#include "daemon/base/tasks.h"

#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/base/thread.h"

#define NICENESS 10	   /* about a tenth of a core that a worker wants too */
#define SLICE_NS 100000000 /* the longest that Linux grants */

struct pool_thread {
	struct xnnd_task_pool *pool;
	pthread_t id;
	pthread_cond_t wake;
	bool idle; /* guarded by the pool's lock */
};

struct xnnd_task_pool {
	struct xnnd_loop *loop;
	struct xnnd_task_pool_options options;
	unsigned n_threads; /* loop thread */

	pthread_mutex_t lock;
	struct xnnd_dlist tasks; /* guarded by lock */
	bool stopping;		 /* likewise */

	struct pool_thread threads[];
};

/*
 * A nice thread gets a smaller share of a core, but may still finish its slice while a worker waits. Since Linux 6.12,
 * a waking thread with a shorter slice goes first, so we ask for the longest. Older kernels ignore that.
 */
static void lower_priority(void)
{
	xnnd_thread_make_batch(XNND_MIN(getpriority(PRIO_PROCESS, 0) + NICENESS, 19), SLICE_NS);
}

/* Sleeps until there is a task. NULL once the pool stops. */
static struct xnnd_task *take_task(struct pool_thread *thread)
{
	struct xnnd_task_pool *pool = thread->pool;
	struct xnnd_task *task = NULL;

	pthread_mutex_lock(&pool->lock);
	while (xnnd_dlist_is_empty(&pool->tasks) && !pool->stopping) {
		thread->idle = true;
		pthread_cond_wait(&thread->wake, &pool->lock);
	}
	thread->idle = false;
	if (!xnnd_dlist_is_empty(&pool->tasks))
		task = XNND_CONTAINER(xnnd_dlist_pop(&pool->tasks), struct xnnd_task, link);
	pthread_mutex_unlock(&pool->lock);
	return task;
}

static void *run_tasks(void *data)
{
	struct pool_thread *thread = data;
	struct xnnd_task_pool *pool = thread->pool;

	if (pool->options.low_priority)
		lower_priority();
	for (struct xnnd_task *task = take_task(thread); task; task = take_task(thread)) {
		task->run(task);
		/* Said before the loop hears of the end, so that a task which follows from this one needs no new
		 * thread. */
		pthread_mutex_lock(&pool->lock);
		thread->idle = xnnd_dlist_is_empty(&pool->tasks);
		pthread_mutex_unlock(&pool->lock);
		xnnd_inbox_post(&pool->loop->inbox, &task->finished);
		xnnd_inbox_wake(&pool->loop->inbox);
	}
	return NULL;
}

static int add_thread(struct xnnd_task_pool *pool, bool idle)
{
	struct pool_thread *thread = &pool->threads[pool->n_threads];

	*thread = (struct pool_thread){ .pool = pool, .wake = PTHREAD_COND_INITIALIZER, .idle = idle };

	int r = xnnd_thread_start(&thread->id, NULL, pool->options.thread_name, run_tasks, thread);

	if (r == 0)
		pool->n_threads++;
	return r;
}

int xnnd_task_pool_new(struct xnnd_loop *loop, const struct xnnd_task_pool_options *options,
		       struct xnnd_task_pool **out)
{
	struct xnnd_task_pool *pool = malloc(sizeof(*pool) + options->max_threads * sizeof(pool->threads[0]));

	if (!pool)
		return -ENOMEM;
	*pool = (struct xnnd_task_pool){ .loop = loop, .options = *options, .lock = PTHREAD_MUTEX_INITIALIZER };
	xnnd_dlist_init(&pool->tasks);

	int r = add_thread(pool, true);

	if (r < 0)
		free(pool);
	else
		*out = pool;
	return r;
}

void xnnd_task_pool_free(struct xnnd_task_pool *pool)
{
	if (!pool)
		return;
	pthread_mutex_lock(&pool->lock);
	pool->stopping = true;
	pthread_mutex_unlock(&pool->lock);
	for (unsigned i = 0; i < pool->n_threads; i++) {
		pthread_cond_signal(&pool->threads[i].wake);
		pthread_join(pool->threads[i].id, NULL);
	}
	free(pool);
}

static void on_finished(struct xnnd_event *event)
{
	struct xnnd_task *task = XNND_CONTAINER(event, struct xnnd_task, finished);
	struct xnnd_loop *loop = task->loop;

	task->done(task);
	xnnd_loop_release(loop);
}

void xnnd_task_submit(struct xnnd_task_pool *pool, struct xnnd_task *task)
{
	struct pool_thread *chosen = NULL;

	xnnd_loop_hold(pool->loop);
	task->loop = pool->loop;
	task->finished.handle = on_finished;

	/* Always the first idle thread: each has a malloc arena of its own, and fewer in use waste less. */
	pthread_mutex_lock(&pool->lock);
	xnnd_dlist_append(&pool->tasks, &task->link);
	for (unsigned i = 0; i < pool->n_threads && !chosen; i++)
		if (pool->threads[i].idle)
			chosen = &pool->threads[i];
	if (chosen)
		chosen->idle = false;
	pthread_mutex_unlock(&pool->lock);

	if (chosen)
		pthread_cond_signal(&chosen->wake);
	else if (pool->n_threads < pool->options.max_threads)
		add_thread(pool, false); /* if that fails, the task waits for one of the others */
}
