/* threads-private.h: a pool, as instances use it. */
#pragma once

#include <pthreadpool.h>
#include <stdatomic.h>

#include "lib/graph/op.h"
#include "lib/runtime/threads.h"

struct xnnd_threads {
	struct xnnd_parallel parallel;
	atomic_uint refs;
	unsigned n_threads;
	pthreadpool_t pool;
};

/* The threads spin between the steps of an inference. This sends them to sleep at its end. */
void xnnd_threads_rest(struct xnnd_threads *threads);
