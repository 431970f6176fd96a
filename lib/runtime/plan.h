/* plan.h: a model, specialised for one set of input shapes and laid out as steps. Immutable. */
#pragma once

#include "lib/base/checkpoint.h"
#include "lib/runtime/model.h"

#define XNND_WORK_PER_NS 50
/* A run passes a checkpoint after about this much work: a fifth of a millisecond. */
#define XNND_CHECKPOINT_WORK (200000ull * XNND_WORK_PER_NS)

struct xnnd_plan;

struct xnnd_plan_request {
	/*
	 * One per model input, or NULL if none is given. An input whose dtype is XNND_DTYPE_NONE is not given:
	 * its open dimensions are 1. Data is read only for a stream, from inputs that steer: if their
	 * values are what gives it fixed sizes, they are built in.
	 */
	const struct xnnd_tensor *inputs;
	/* For a stream: state lives in a struct xnnd_state, and the audio input is one block without its history. */
	bool stream;
	/* A bit for each of the first 64 outputs that nobody will read. The plan may leave those empty. */
	uint64_t unwanted_outputs;
	/* A bound on new weights, scratch and tables together; past it the answer is -ENOSPC. 0 for the built-in limit.
	 */
	size_t max_bytes;
	/* Leaves out every optional pass, to check them. */
	bool unoptimised;
	/* Passed again and again while planning; may be NULL. */
	struct xnnd_checkpoint *checkpoint;
};

struct xnnd_plan_info {
	/* By the model's positions. Data is NULL, and shapes are concrete unless sized_late. */
	const struct xnnd_tensor *inputs, *outputs;
	size_t scratch_bytes; /* what an instance needs of its workspace */
	size_t table_bytes;   /* what each instance has to itself: its steps, and XNNPACK's runtimes and tables */
	size_t state_bytes;   /* of one struct xnnd_state */
	size_t own_bytes;     /* the plan itself; its weights count in xnnd_source_bytes() */
	uint64_t work;	      /* a rough measure of a run: one core does XNND_WORK_PER_NS of it in a nanosecond */
	uint32_t n_steps;
	bool stream;
	bool incremental;	  /* each block computes only its new samples */
	const char *whole_window; /* otherwise why not, if the model has audio history; else NULL */

	/* A size or a branch follows from the data. The steps and bytes above are then those of the first stage. */
	bool is_staged;
	bool sized_late;		/* the outputs are as the file declares them, and only a run tells more */
	const char *not_realtime;	/* why a run may allocate or last without bound, or NULL */
	const char *unsupported_branch; /* why a run that takes a certain branch will fail, or NULL */
};

struct xnnd_step_info {
	const char *text;      /* operator and result: "conv float32[1, 56, 56, 64]" */
	bool delegated;	       /* it runs in XNNPACK */
	uint64_t flops, bytes; /* arithmetic, and memory read and written, in one run */
};

/*
 * Takes a reference on @model. Returns 0, -EINVAL (the shapes do not fit the graph), -ENOTSUP, -EBADMSG, -ENOSPC,
 * -ENOMEM or what the checkpoint did. Slow. Any thread, also while other plans of the model are made or run.
 */
int xnnd_plan_new(struct xnnd_model *model, const struct xnnd_plan_request *request, struct xnnd_plan **out,
		  struct xnnd_error *err);
struct xnnd_plan *xnnd_plan_ref(struct xnnd_plan *plan);
/* The last reference frees weights and takes locks: not for workers. */
void xnnd_plan_unref(struct xnnd_plan *plan);

/* These are RT-safe, and their results live as long as @plan. */
const struct xnnd_plan_info *xnnd_plan_info(const struct xnnd_plan *plan);
const struct xnnd_step_info *xnnd_plan_step(const struct xnnd_plan *plan, uint32_t index);
/* What the later stages hold now, in all instances together. Their scratch and weights count as those of any plan. */
size_t xnnd_plan_staged_bytes(const struct xnnd_plan *plan);
struct xnnd_model *xnnd_plan_model(const struct xnnd_plan *plan);
/* The starting value of the control at @position, in the plan's shape. If the plan depends on it, that value. */
const void *xnnd_plan_control(const struct xnnd_plan *plan, uint32_t position);
/* True if @request would give this plan again, or one that differs only in giving fewer outputs. */
bool xnnd_plan_matches(const struct xnnd_plan *plan, const struct xnnd_plan_request *request);
