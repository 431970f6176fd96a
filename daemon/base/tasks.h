/* tasks.h: threads for the slow work that the loop must not do. Thread: loop. */
#pragma once

#include "daemon/base/loop.h"

struct xnnd_task_pool;

/* Put one inside a struct of your own. Between submission and @done, the loop leaves alone whatever @run uses. */
struct xnnd_task {
	void (*run)(struct xnnd_task *task);  /* Thread: the pool's. Threads that it starts inherit its priority */
	void (*done)(struct xnnd_task *task); /* Thread: loop. May free the task, or submit it again */

	/* private */
	struct xnnd_loop *loop;
	struct xnnd_dlist link;
	struct xnnd_event finished;
};

struct xnnd_task_pool_options {
	const char *thread_name; /* borrowed */
	/* It starts with one thread, and adds one when a task finds all busy. With 1, tasks run in order. */
	unsigned max_threads;
	bool low_priority;
};

int xnnd_task_pool_new(struct xnnd_loop *loop, const struct xnnd_task_pool_options *options,
		       struct xnnd_task_pool **out);
void xnnd_task_pool_free(struct xnnd_task_pool *pool);
/* Borrows @task until its done(), and holds the loop open until then. Cannot fail. */
void xnnd_task_submit(struct xnnd_task_pool *pool, struct xnnd_task *task);
