/*
 * checkpoint.h: the points at which long work hands control to its caller, who may cancel it, note that it still
 * makes progress, or do something shorter first.
 */
#pragma once

#include <stddef.h>

/* The caller embeds this in whatever describes its work. */
struct xnnd_checkpoint {
	/*
	 * Called on the thread that started the work, a few times in a millisecond or more often, so it must be cheap
	 * when it has nothing to do. It may plan and run anything that does not use the same workspace or pool.
	 * Returns 0 to go on. Otherwise the work ends and returns that code, which is usually -ECANCELED.
	 */
	int (*reached)(struct xnnd_checkpoint *checkpoint);
	/* Optional: planning calls it before it allocates @bytes of weights, so that something can be freed first. */
	int (*make_room)(struct xnnd_checkpoint *checkpoint, size_t bytes);
};

/* @checkpoint may be NULL. */
static inline int xnnd_checkpoint_pass(struct xnnd_checkpoint *checkpoint)
{
	return checkpoint ? checkpoint->reached(checkpoint) : 0;
}
