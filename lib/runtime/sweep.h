/*
 * sweep.h: depth first. A sweep is some consecutive steps that go down an image together, a band of rows at a time.
 *
 * Only the last step's result is ever whole. Each other has a buffer for one band, which is still in the cache when it
 * is read. Rows that the next band needs too are moved to the buffer's front, so nothing is computed twice. With
 * threads, each has a part of the image and buffers of its own, and only the rows where parts meet are computed by
 * both.
 */
#pragma once

#include "lib/ops/rows.h"

#define XNND_SWEEP_STEPS 24
#define XNND_SWEEP_INPUTS 9
#define XNND_NO_STEP UINT32_MAX

/* A step of a plan, and how it is joined to the others. Steps are named by their positions in the plan. */
struct xnnd_sweep_step {
	const struct xnnd_row_op *op; /* NULL if it cannot be in a sweep; the rest is then unset */
	const struct xnnd_call *call;
	size_t n_rows, row_bytes, scratch_bytes;
	uint64_t flops, work;
	uint32_t last_reader; /* past all steps, for a result of the plan */
	struct xnnd_sweep_source {
		uint32_t step; /* whose result the input lies in, or XNND_NO_STEP */
		size_t offset;
	} sources[XNND_SWEEP_INPUTS];
};

/* The steps from @first to @last, in bands of @height rows of the last, and in @n_parts for as many threads. */
struct xnnd_sweep_choice {
	uint32_t first, last;
	size_t height, n_parts;
};

/*
 * Finds the sweeps that pay. Fills @choices, which has room for one for each step, and returns how many there are;
 * or SIZE_MAX if memory is out.
 */
size_t xnnd_sweeps_choose(const struct xnnd_sweep_step *steps, uint32_t n_steps, uint32_t n_threads,
			  struct xnnd_sweep_choice *choices);
/* For tests: plans made from now on sweep wherever they can, in bands of @height rows. 0 ends that. */
void xnnd_sweeps_force(size_t height);

/* The bytes that @rows of @step need of the result that its @input lies in. */
static inline struct xnnd_range xnnd_sweep_reach(const struct xnnd_sweep_step *step, uint32_t input,
						 struct xnnd_range rows)
{
	struct xnnd_range reach = step->op->reach(step->call, input, rows);

	return (struct xnnd_range){ reach.begin + step->sources[input].offset,
				    reach.end + step->sources[input].offset };
}

struct xnnd_sweep {
	uint32_t first, n_steps;
	size_t n_parts, n_bands; /* the bands are those of each part */
	size_t part_bytes;	 /* of one part's buffers */

	/* private */
	struct xnnd_sweep_step *steps;
	size_t offsets[XNND_SWEEP_STEPS]; /* of each step's buffer */
	struct xnnd_sweep_turn *turns;	  /* by part, band and step */
	size_t turns_per_round;
};

/* Works out what each step does in each band. It lives in @region, and borrows the calls. NULL if memory is out. */
const struct xnnd_sweep *xnnd_sweep_new(const struct xnnd_sweep_step *steps, const struct xnnd_sweep_choice *choice,
					struct xnnd_region *region);

struct xnnd_sweep_run {
	/* An instance's, one for each step. In place of its result, the first has the buffers of all parts. */
	const struct xnnd_call *calls[XNND_SWEEP_STEPS];
	/* Is given a task for each part, again and again, each about as long as a checkpoint may wait. */
	const struct xnnd_parallel *parallel;
	uint64_t *step_ns; /* NULL, or one for each step, to which the first part's time is added */
};

/* RT-safe. Returns the sum of what it added to step_ns. */
uint64_t xnnd_sweep_run(const struct xnnd_sweep *sweep, const struct xnnd_sweep_run *run);
