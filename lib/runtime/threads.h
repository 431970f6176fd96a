/* threads.h: a pool of threads for use inside one inference. One caller at a time; idle threads sleep. */
#pragma once

struct xnnd_threads;

/* @n_threads counts the caller. Returns 0, -ENOMEM or -EAGAIN (the process may not have that many more). */
int xnnd_threads_new(unsigned n_threads, struct xnnd_threads **out);
/* Instances leave a pool alone if their plan is too small to gain from it. For tests: this pool, they use anyway. */
void xnnd_threads_use_always(struct xnnd_threads *threads);
struct xnnd_threads *xnnd_threads_ref(struct xnnd_threads *threads);
void xnnd_threads_unref(struct xnnd_threads *threads);
