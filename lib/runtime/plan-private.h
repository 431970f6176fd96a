/* plan-private.h: a plan, as the rest of the runtime sees it. */
#pragma once

#include "lib/ops/delay.h"
#include "lib/passes/passes.h"
#include "lib/runtime/delegate.h"
#include "lib/runtime/model-private.h"

#define XNND_MAX_OPERATIONS 5e12 /* in one run: about a minute of one core */

/*
 * Every tensor lies at an offset from a base, whose address may change from run to run. After these come a base
 * for each input, for each output, and for each delay line.
 */
enum {
	XNND_BASE_CONSTANT,
	XNND_BASE_ARENA,
	XNND_BASE_STATE,
	XNND_BASE_NEXT_STATE,
	XNND_BASE_INPUTS
};

struct xnnd_place {
	uint32_t base;
	size_t offset; /* for a constant, its address */
};

struct xnnd_step {
	const struct xnnd_node *node;
	struct xnnd_call call; /* without what an instance fills in */
	size_t scratch_bytes, table_bytes;
	uint32_t first_slot; /* its inputs, outputs and scratch, in the plan's slots */
	uint64_t key;	     /* of its packed weights */
	struct xnnd_blob *packed[XNND_MAX_PACKED];
	/* If only the packed weights are kept: an empty blob under the key, which tells later plans to look for them.
	 */
	struct xnnd_blob *packed_mark;
	/* The delegate that planning made, until the first instance takes it. */
	_Atomic(struct xnnd_delegate *) spare;
	const struct xnnd_sweep *sweep; /* that it runs in, or NULL */
	struct xnnd_step_info info;
	uint64_t work; /* as in struct xnnd_plan_info */
};

/* After the steps: a result that could not be made where it is wanted. */
struct xnnd_final_copy {
	struct xnnd_place from, to;
	size_t bytes;
};

/* Where a stream's state has a tensor or a delay line, and what it starts as. */
struct xnnd_state_part {
	size_t offset, bytes;
	const void *initial;
	struct xnnd_delay_ring ring;
};

struct xnnd_plan {
	atomic_uint refs;
	struct xnnd_model *model;
	struct xnnd_graph *graph; /* its region holds the arrays below */
	struct xnnd_plan_info info;
	struct xnnd_pass_report report;
	bool unoptimised;
	uint64_t unwanted_outputs;
	struct xnnd_stages *stages; /* NULL unless it is the first of several */
	uint32_t n_ports;	    /* the graph's first inputs, which are the model's. A later stage has none. */
	bool has_pins;
	atomic_bool is_warm;   /* an instance has been warmed up, which touched the code and the weights */
	const void **pinned;   /* for each input: the value that is built in, or NULL */
	const void **defaults; /* for each input: what stands in if a run leaves it out, or NULL */

	struct xnnd_step *steps;
	struct xnnd_place *slots;
	uint32_t n_slots, n_bases;
	/* The slots of base b are slots_by_base[base_starts[b]] up to that of base_starts[b + 1]. */
	uint32_t *slots_by_base, *base_starts;
	struct xnnd_final_copy *copies;
	uint32_t n_copies;
	size_t arena_bytes; /* the scratch without the spares, which follow it */
	size_t *spares; /* for each output: where in the arena it is made if it is not wanted; SIZE_MAX if nowhere */

	/* A state is two halves, which swap after each run, and then the delay lines. */
	struct xnnd_state_part *tensors, *delays;
	uint32_t n_tensors, n_delays;
	size_t half_bytes;
	const void *settled; /* a whole state to start from, in place of the parts' initial values; or NULL */
	uint64_t n_settled_runs;
};

static inline uint32_t xnnd_plan_output_base(const struct xnnd_plan *plan)
{
	return XNND_BASE_INPUTS + plan->graph->inputs.n;
}

static inline uint32_t xnnd_plan_delay_base(const struct xnnd_plan *plan)
{
	return xnnd_plan_output_base(plan) + plan->graph->outputs.n;
}

/* A later stage of @first. Takes @graph. */
int xnnd_plan_new_stage(const struct xnnd_plan *first, struct xnnd_graph *graph,
			const struct xnnd_build_options *options, struct xnnd_plan **out, struct xnnd_error *err);
/* Makes the steps of the graph that @b holds, computes the constants that they read, and packs their weights. */
void xnnd_plan_make_steps(struct xnnd_plan *plan, struct xnnd_builder *b);
/* Gives every tensor of the steps a place, and sets the sizes of scratch and state. Returns 0 or -ENOMEM. */
int xnnd_plan_place_tensors(struct xnnd_plan *plan);

/* The last part of planning: if the model's file asks for a warm-up on silence, runs that and sets `settled`. */
int xnnd_plan_settle(struct xnnd_plan *plan, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err);

/* Adds the memory that a run reads: the plan, its model and its constants. */
void xnnd_plan_list_pages(const struct xnnd_plan *plan, struct xnnd_pages *pages);
/* What an instance of @plan allocates, apart from its delegates. */
size_t xnnd_instance_own_bytes(const struct xnnd_plan *plan);

struct xnnd_state {
	struct xnnd_plan *plan;
	uint64_t n_runs;
	char *memory;
};
