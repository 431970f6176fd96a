/*
 * workspace.h: the scratch memory of an inference. A sharing policy is a choice of which instances are made on
 * which workspace, and of whether it locks.
 *
 * It is as large as its largest instance needs. It grows and shrinks at its end, within addresses that were set
 * aside, and what it no longer needs goes back to the system at once. Past those addresses, the thread that makes an
 * instance prepares new memory and swaps a pointer. A run and a change of size never wait for each other, and a
 * failed growth changes nothing.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "lib/base/checkpoint.h"
#include "lib/runtime/pages.h"

struct xnnd_workspace;

/* What one acquisition cost. */
struct xnnd_lock_cost {
	bool locked;
	uint64_t wait_ns;
};

/* With @locked, users take turns through a priority-inheriting mutex. Returns 0 or -ENOMEM. */
int xnnd_workspace_new(bool locked, struct xnnd_workspace **out);
struct xnnd_workspace *xnnd_workspace_ref(struct xnnd_workspace *workspace);
void xnnd_workspace_unref(struct xnnd_workspace *workspace);

/*
 * Gives the caller the memory until it releases it; xnnd_instance_run() does both. RT-safe unless the workspace
 * is locked. While it waits for the lock, it passes @checkpoint, which may be NULL. Returns 0, the checkpoint's code,
 * or -EBUSY if another thread is inside one that has no lock.
 */
int xnnd_workspace_acquire(struct xnnd_workspace *workspace, struct xnnd_checkpoint *checkpoint, void **memory,
			   struct xnnd_lock_cost *cost);
void xnnd_workspace_release(struct xnnd_workspace *workspace);

/* Any thread; these take no lock. */
size_t xnnd_workspace_bytes(const struct xnnd_workspace *workspace);
/* The bytes, and the number, of all workspaces in the process. */
size_t xnnd_workspace_total_bytes(void);
size_t xnnd_workspace_count(void);

/* For instances: a claim keeps the workspace at least @bytes large. Slow. Any thread, even one that is inside. */
struct xnnd_workspace_claim {
	struct xnnd_workspace_claim *next;
	size_t bytes;
};
int xnnd_workspace_claim(struct xnnd_workspace *workspace, struct xnnd_workspace_claim *claim, size_t bytes);
void xnnd_workspace_unclaim(struct xnnd_workspace *workspace, struct xnnd_workspace_claim *claim);
/* Faults in the memory of @claim, whoever is inside. */
void xnnd_workspace_make_resident(struct xnnd_workspace *workspace, const struct xnnd_workspace_claim *claim);
/* Adds the memory of @claim. It moves if the workspace outgrows its addresses. */
void xnnd_workspace_list_pages(struct xnnd_workspace *workspace, const struct xnnd_workspace_claim *claim,
			       struct xnnd_pages *pages);
/* Gives back the memory that the workspace moved from during a run. Takes a lock only if there is some. */
void xnnd_workspace_collect(struct xnnd_workspace *workspace);
/* From inside: faults in a part that starts at a page, which is quicker than touching it. */
void xnnd_workspace_fault_in(void *memory, size_t bytes);
