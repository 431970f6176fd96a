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

	struct xnnd_task_pool *planner; /* makes plans and streams, and frees things */
	_Atomic size_t plan_bytes;	/* the config's */

	/* loop thread */
	struct xnnd_workspace *global_workspace, *worker_workspaces[XNND_MAX_WORKERS];
	struct xnnd_trylock *global_lock;
	unsigned next_worker; /* where the next model with few instances goes */
};
