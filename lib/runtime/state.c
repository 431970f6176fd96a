#include "lib/runtime/state.h"

#include <stdlib.h>
#include <string.h>

#include "lib/runtime/plan-private.h"

int xnnd_state_new(struct xnnd_plan *plan, struct xnnd_state **out)
{
	struct xnnd_state *state = malloc(sizeof(*state));
	char *memory = state ? xnnd_tensor_alloc(plan->info.state_bytes) : NULL;

	if (!memory) {
		free(state);
		return -ENOMEM;
	}
	memset(memory, 0, plan->info.state_bytes); /* faults its pages in */
	*state = (struct xnnd_state){ .plan = xnnd_plan_ref(plan), .memory = memory };
	xnnd_state_reset(state);
	*out = state;
	return 0;
}

void xnnd_state_free(struct xnnd_state *state)
{
	if (!state)
		return;
	xnnd_plan_unref(state->plan);
	free(state->memory);
	free(state);
}

void xnnd_state_list_pages(const struct xnnd_state *state, struct xnnd_pages *pages)
{
	xnnd_pages_add(pages, state, sizeof(*state));
	xnnd_pages_add(pages, state->memory, state->plan->info.state_bytes);
}

void xnnd_state_reset(struct xnnd_state *state)
{
	const struct xnnd_plan *plan = state->plan;

	state->n_runs = plan->n_settled_runs;
	if (plan->settled) {
		memcpy(state->memory, plan->settled, plan->info.state_bytes);
		return;
	}
	for (const struct xnnd_state_part *part = plan->tensors; part < plan->tensors + plan->n_tensors; part++)
		memcpy(state->memory + part->offset, part->initial, part->bytes);
	for (const struct xnnd_state_part *part = plan->delays; part < plan->delays + plan->n_delays; part++)
		xnnd_delay_ring_fill(&part->ring, state->memory + part->offset, part->initial);
}

bool xnnd_state_copy(struct xnnd_state *to, const struct xnnd_state *from)
{
	const struct xnnd_plan *plan = to->plan;

	if (plan->n_delays || plan->n_tensors != from->plan->n_tensors ||
	    plan->info.state_bytes != from->plan->info.state_bytes)
		return false;
	for (uint32_t i = 0; i < plan->n_tensors; i++)
		if (plan->tensors[i].bytes != from->plan->tensors[i].bytes)
			return false;
	memcpy(to->memory, from->memory, plan->info.state_bytes);
	to->n_runs = from->n_runs;
	return true;
}
