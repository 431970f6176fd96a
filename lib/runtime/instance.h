/* instance.h: one thread's runnable copy of a plan, bound to a workspace. */
#pragma once

#include "lib/runtime/plan.h"
#include "lib/runtime/state.h"
#include "lib/runtime/threads.h"
#include "lib/runtime/workspace.h"

struct xnnd_instance;

/* Sees the stages of a run, for reports. The caller embeds it. */
struct xnnd_stage_watcher {
	/* Before each, the first included. Returns what stands for the run's step_ns in that stage, or NULL. */
	uint64_t *(*entered)(struct xnnd_stage_watcher *watcher, struct xnnd_plan *stage);
};

struct xnnd_run {
	/*
	 * By the model's positions, with the plan's types and shapes. Buffers are aligned to their element, do not
	 * overlap, and are followed by XNND_TENSOR_TAIL readable bytes. Inputs are never written.
	 * An input is NULL if it is a constant, or a stream's state; a control, or state outside a stream, may be.
	 * An output may be NULL if it is not wanted, and must be if it is a stream's state.
	 */
	const void *const *inputs;
	void *const *outputs;
	struct xnnd_state *state; /* for a stream's plan; else NULL */
	struct xnnd_draw *draw;	  /* if this run is part of a larger one, that one's random numbers; else NULL */
	bool keeps_state;	  /* as it was, so that the same block can be run again */
	uint64_t *step_ns;	  /* if not NULL, each step's time is added to its entry */
	struct xnnd_checkpoint *checkpoint; /* passed between and inside steps, unless the run is tiny; may be NULL */

	/* These count only if the plan is staged. */
	/*
	 * If not NULL, it stands for outputs, and receives each with its type and shape. Their data is the instance's,
	 * until its next run, or is that of an input. Without it, outputs that are sized late must be as declared.
	 */
	struct xnnd_tensor *results;
	size_t max_bytes;	 /* for each new stage, as in a plan's request; 0 for what the plan had */
	size_t max_result_bytes; /* a new last stage that would give more fails with -EMSGSIZE; 0 for no limit */
	struct xnnd_stage_watcher *watcher;

	/* Results */
	struct xnnd_lock_cost lock;
	uint64_t compute_ns; /* with the time spent at checkpoints */
	const char *fault;   /* after a failure, its words or NULL. They last until the instance's next run. */
};

/*
 * Takes references on @plan, @workspace and @threads (NULL for none). It runs nothing, and so costs less
 * than planning. Any thread, also while others run on the workspace, even from a checkpoint of theirs.
 */
int xnnd_instance_new(struct xnnd_plan *plan, struct xnnd_workspace *workspace, struct xnnd_threads *threads,
		      struct xnnd_instance **out, struct xnnd_error *err);
/*
 * For an instance whose first run must be as quick as its later ones, and make no system call. Faults in its part of
 * the workspace, without entering that. The first instance of a stream's plan, or of a short one, also faults in the
 * code and the weights, by a run on zeros. @checkpoint may be NULL. Slow.
 */
int xnnd_instance_warm_up(struct xnnd_instance *instance, struct xnnd_checkpoint *checkpoint, struct xnnd_error *err);
/* Adds the memory that a run on one thread touches, apart from its inputs, outputs and state. */
void xnnd_instance_list_pages(const struct xnnd_instance *instance, struct xnnd_pages *pages);
/* Slow: the workspace may shrink. Nobody may be running @instance. */
void xnnd_instance_free(struct xnnd_instance *instance);

/* The random numbers of a new request, or of the next step of @state. For the thread that runs @instance. RT-safe. */
struct xnnd_draw xnnd_instance_new_draw(struct xnnd_instance *instance, const struct xnnd_state *state);

struct xnnd_plan *xnnd_instance_plan(const struct xnnd_instance *instance);
struct xnnd_workspace *xnnd_instance_workspace(const struct xnnd_instance *instance);

/*
 * Runs the plan once, with denormals flushed where no answer depends on them. RT-safe if the workspace has no lock,
 * there is no pool, and the instance has been warmed up or run before. Returns 0, -EBUSY (another call is inside),
 * -EDOM (such as an index out of range), -EIO, or what the checkpoint did. After a failure the state is as it was.
 *
 * A staged plan makes each later stage when a run first needs it, so it may also fail as xnnd_plan_new() does. Unless
 * it is not_realtime, warming up makes them all.
 */
int xnnd_instance_run(struct xnnd_instance *instance, struct xnnd_run *run);
