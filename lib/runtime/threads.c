#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "lib/base/macros.h"
#include "lib/runtime/threads-private.h"

/* Operations and bytes that take about as long as waking a thread, a tenth of a millisecond, twice over. */
#define MIN_WORK 8000000
/* Threads that must be left over after a pool is made: one to make it, and those that the process starts meanwhile. */
#define SPARE_THREADS 3
/* Making a pool takes milliseconds. This is ample on a crowded machine, and within a watchdog's patience. */
#define CREATION_TIMEOUT_S 15

/* ThreadSanitizer cannot see how the pool, which is not built for it, hands work over and back. */
#ifdef XNND_TSAN
#include <sanitizer/tsan_interface.h>
#define HAND_OVER(token) __tsan_release((void *)(token))
#define TAKE_OVER(token) __tsan_acquire((void *)(token))
#else
#define HAND_OVER(token) (void)0
#define TAKE_OVER(token) (void)0
#endif

struct play {
	xnnd_role_fn *fn;
	void *context;
};

static void run_role(void *context, size_t role)
{
	const struct play *play = context;

	TAKE_OVER(&play->fn);
	play->fn(play->context, role);
	HAND_OVER(&play->context);
}

void xnnd_threads_run_roles(struct xnnd_threads *threads, xnnd_role_fn *fn, void *context, bool then_rest)
{
	struct play play = { fn, context };

	HAND_OVER(&play.fn);
	pthreadpool_parallelize_1d(threads->pool, run_role, &play, threads->n_threads,
				   PTHREADPOOL_FLAG_DISABLE_DENORMALS |
					   (then_rest ? PTHREADPOOL_FLAG_YIELD_WORKERS : 0));
	TAKE_OVER(&play.context);
}

static void do_nothing(void *context XNND_UNUSED, size_t task XNND_UNUSED)
{
}

void xnnd_threads_rest(struct xnnd_threads *threads)
{
	pthreadpool_parallelize_1d(threads->pool, do_nothing, NULL, 2, PTHREADPOOL_FLAG_YIELD_WORKERS);
}

struct trial {
	unsigned n_more;
	pid_t id;
	int code;
};

static void *try_threads(void *argument);

/* Runs @n_threads threads at once, each of which starts the next. Returns 0 or -errno. */
static int try_thread_count(unsigned n_threads)
{
	struct trial trial = { .n_more = n_threads - 1 };
	pthread_t thread;
	int code = -pthread_create(&thread, NULL, try_threads, &trial);

	if (code < 0)
		return code;
	pthread_join(thread, NULL);
	/* The kernel counts a thread for a moment after it has been joined. */
	while (tgkill(getpid(), trial.id, 0) == 0)
		sched_yield();
	return trial.code;
}

static void *try_threads(void *argument)
{
	struct trial *trial = argument;

	trial->id = gettid();
	trial->code = trial->n_more ? try_thread_count(trial->n_more) : 0;
	return NULL;
}

static void *call_create(void *n_threads)
{
	return pthreadpool_create((uintptr_t)n_threads);
}

/*
 * pthreadpool_create() does not notice when a thread cannot be made, and waits for it for ever. So we first try whether
 * there is room. Another process may still take that room, so the call is made on a thread that we can give up on.
 */
static int create_pool(unsigned n_threads, pthreadpool_t *out)
{
	struct timespec deadline;
	pthread_t creator;
	void *pool;
	int code = try_thread_count(n_threads - 1 + SPARE_THREADS);

	if (code ==
	    0) /* NOLINTNEXTLINE(performance-no-int-to-ptr): the thread may outlive anything that we could point to */
		code = -pthread_create(&creator, NULL, call_create, (void *)(uintptr_t)n_threads);
	if (code < 0)
		return code;
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline.tv_sec += CREATION_TIMEOUT_S;
	if (pthread_timedjoin_np(creator, &pool, &deadline) != 0) {
		pthread_detach(creator);
		return -EAGAIN;
	}
	*out = pool;
	return pool ? 0 : -ENOMEM;
}

int xnnd_threads_new(unsigned n_threads, struct xnnd_threads **out)
{
	struct xnnd_threads *threads = malloc(sizeof(*threads));

	if (!threads)
		return -ENOMEM;
	*threads = (struct xnnd_threads){ 1, XNND_MAX(n_threads, 1), MIN_WORK, NULL };

	int code = create_pool(threads->n_threads, &threads->pool);

	if (code < 0) {
		free(threads);
		return code;
	}
	xnnd_threads_rest(threads);
	*out = threads;
	return 0;
}

void xnnd_threads_use_always(struct xnnd_threads *threads)
{
	threads->min_work = 0;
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
