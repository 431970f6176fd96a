/* loader.h: a low-priority thread for slow work, one task at a time, in order. */
#pragma once

#include "daemon/base/inbox.h"

struct xnnd_daemon;
struct xnnd_loader;

/* Put one inside a struct of your own. Between submission and @done, the loop leaves alone whatever @run uses. */
struct xnnd_task {
	void (*run)(struct xnnd_task *task);  /* Thread: the loader's. Threads that it starts inherit its priority */
	void (*done)(struct xnnd_task *task); /* Thread: loop. May free the task, or submit it again */

	/* private */
	struct xnnd_loader *loader;
	struct xnnd_chain link;
	struct xnnd_letter letter;
};

/* Everything here is for the loop. Unfinished tasks keep the daemon from stopping. */
int xnnd_loader_new(struct xnnd_daemon *daemon, const char *thread_name, struct xnnd_loader **out);
void xnnd_loader_free(struct xnnd_loader *loader);
/* Borrows @task until its done(). Cannot fail. */
void xnnd_loader_submit(struct xnnd_loader *loader, struct xnnd_task *task);
