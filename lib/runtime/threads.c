#include <stdlib.h>

#include "lib/runtime/threads-private.h"

/* ThreadSanitizer cannot see how the pool, which is not built for it, hands work over and back. */
#ifdef XNND_TSAN
#include <sanitizer/tsan_interface.h>
#define HAND_OVER(token) __tsan_release((void *)(token))
#define TAKE_OVER(token) __tsan_acquire((void *)(token))
#else
#define HAND_OVER(token) (void)0
#define TAKE_OVER(token) (void)0
#endif

struct job {
	xnnd_task_fn *fn;
	const void *context;
};

static void run_task(void *context, size_t thread, size_t task)
{
	const struct job *job = context;

	TAKE_OVER(&job->fn);
	job->fn(job->context, thread, task);
	HAND_OVER(&job->context);
}

static void run_tasks(const struct xnnd_parallel *parallel, xnnd_task_fn *fn, const void *context, size_t n_tasks)
{
	struct job job = { fn, context };

	HAND_OVER(&job.fn);
	pthreadpool_parallelize_1d_with_thread(XNND_CONTAINER(parallel, const struct xnnd_threads, parallel)->pool,
					       run_task, &job, n_tasks, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
	TAKE_OVER(&job.context);
}

static void do_nothing(void *context XNND_UNUSED, size_t task XNND_UNUSED)
{
}

void xnnd_threads_rest(struct xnnd_threads *threads)
{
	pthreadpool_parallelize_1d(threads->pool, do_nothing, NULL, 2, PTHREADPOOL_FLAG_YIELD_WORKERS);
}

int xnnd_threads_new(unsigned n_threads, struct xnnd_threads **out)
{
	struct xnnd_threads *threads = malloc(sizeof(*threads));

	if (!threads)
		return -ENOMEM;
	n_threads = XNND_MAX(n_threads, 1);
	*threads = (struct xnnd_threads){ { run_tasks }, 1, n_threads, pthreadpool_create(n_threads) };
	if (!threads->pool) {
		free(threads);
		return -ENOMEM;
	}
	xnnd_threads_rest(threads);
	*out = threads;
	return 0;
}

struct xnnd_threads *xnnd_threads_ref(struct xnnd_threads *threads)
{
	if (threads)
		threads->refs++;
	return threads;
}

void xnnd_threads_unref(struct xnnd_threads *threads)
{
	if (!threads || --threads->refs)
		return;
	pthreadpool_destroy(threads->pool);
	free(threads);
}
