/* state.h: what one stream remembers between blocks. It never lives in a workspace. */
#pragma once

#include "lib/runtime/pages.h"
#include "lib/runtime/plan.h"

struct xnnd_state;

/* Takes a reference on @plan, which must be a stream's. It suits any instance of that plan. 0 or -ENOMEM. */
int xnnd_state_new(struct xnnd_plan *plan, struct xnnd_state **out);
void xnnd_state_free(struct xnnd_state *state);
/* Back to the start of a stream. RT-safe. */
void xnnd_state_reset(struct xnnd_state *state);
/* Adds the memory that a run touches. */
void xnnd_state_list_pages(const struct xnnd_state *state, struct xnnd_pages *pages);
/* Lets a stream go on under another plan of its model. False, and nothing changes, unless both hold the same tensors.
 */
bool xnnd_state_copy(struct xnnd_state *to, const struct xnnd_state *from);
