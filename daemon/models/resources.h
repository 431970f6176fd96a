/* resources.h: what all models are made from, and share. */
#pragma once

#include "daemon/base/blocks.h"
#include "daemon/base/tasks.h"
#include "daemon/workers/worker.h"
#include "lib/runtime/workspace.h"

struct xnnd_resources {
	/* Borrowed. */
	struct xnnd_loop *loop;
	struct xnnd_budget *budget;
	struct xnnd_block_pool *blocks;
	struct xnnd_workers *workers;

	struct xnnd_task_pool *planner;	 /* makes plans and streams, side by side */
	struct xnnd_task_pool *disposer; /* frees things, in order */
	struct xnnd_plan_cache *plan_cache;
	bool tries_models; /* for --check: a load also looks for what only a request would find unsupported */

	/* any thread */
	_Atomic size_t plan_bytes;	 /* the config's */
	_Atomic size_t cached_bytes;	 /* of the plans that are not prepared, and their instances */
	_Atomic size_t unreturned_bytes; /* freed since malloc last gave its pages back */
	pthread_mutex_t leasing_lock;

	/* loop thread */
	size_t cache_bytes; /* the config's */
	struct xnnd_workspace *global_workspace, *worker_workspaces[XNND_MAX_WORKERS];
	struct xnnd_trylock *global_lock;
	unsigned next_worker; /* where the next model with few instances goes */
};
