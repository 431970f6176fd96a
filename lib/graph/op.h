/* op.h: what an operator is. The operators themselves are in lib/ops. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/region.h"
#include "lib/base/tensor.h"

struct xnnd_builder;
struct xnnd_lowering;
struct xnnd_node;
struct xnnd_row_op;

/* Work that may be spread over threads. @thread is below the call's n_threads; no two tasks share one at a time. */
typedef void xnnd_task_fn(const void *context, size_t thread, size_t task);

struct xnnd_parallel {
	void (*run)(const struct xnnd_parallel *parallel, xnnd_task_fn *fn, const void *context, size_t n_tasks);
	/* See xnnd_call_goes_on(). May be NULL. */
	bool (*goes_on)(const struct xnnd_parallel *parallel);
};

/* Where the random numbers of one request, or of one step of a stream, come from. */
struct xnnd_draw {
	uint64_t seed;
	uint64_t step;	  /* how many of the stream's steps came before */
	uint64_t n_taken; /* each random node that runs counts itself, and so gets numbers of its own */
};

/* One node, as its operator sees it. */
struct xnnd_call {
	const void *setup;		      /* what prepare made */
	const void *const *src;		      /* the inputs' data; NULL for an absent one. Kernels only. */
	void *const *dst;		      /* the outputs' data, never NULL. Kernels only. */
	void *scratch;			      /* what prepare asked for, aligned to a cache line. Kernels only. */
	const struct xnnd_parallel *parallel; /* NULL for a short step on one thread */
	struct xnnd_draw *draw;		      /* Kernels of volatile operators only. */
	const void *params;
	/*
	 * Types and shapes. There are always max_inputs of them, unless that is XNND_VARIADIC; an absent one has
	 * XNND_DTYPE_NONE. In prepare and lower, constants have their data.
	 */
	const struct xnnd_tensor *in, *out;
	uint32_t n_in, n_out;
	uint32_t n_threads;
	bool has_follower;    /* in tune: the only reader is a sum or an activation, which a kernel might take in */
	bool keeps_denormals; /* floats below the normal range matter here, so XNNPACK cannot run it */
};

/*
 * Runs tasks 0 to @n_tasks - 1, on the call's threads if it has any. A long step passes a checkpoint after each. Once
 * the run is cancelled they are skipped, so a kernel must not take an index from what they should have written.
 */
static inline void xnnd_call_tasks(const struct xnnd_call *call, xnnd_task_fn *fn, const void *context, size_t n_tasks)
{
	if (call->parallel && n_tasks > 1)
		call->parallel->run(call->parallel, fn, context, n_tasks);
	else
		for (size_t task = 0; task < n_tasks; task++)
			fn(context, 0, task);
}

/* A checkpoint for a long kernel that works in sequence, outside any task. After false, it may as well return. */
static inline bool xnnd_call_goes_on(const struct xnnd_call *call)
{
	return !call->parallel || !call->parallel->goes_on || call->parallel->goes_on(call->parallel);
}

struct xnnd_prepared {
	struct xnnd_region *region; /* lives as long as the plan */
	const void *setup;
	size_t scratch_bytes;
};

#define XNND_VARIADIC UINT32_MAX

enum xnnd_op_flag {
	/* It has no 16-bit float kernel: the builder widens such inputs to float32, and narrows the results. */
	XNND_OP_WIDENS = 1 << 0,
	/* Output 0 may be given the memory of an input of its own size and element size that nobody needs later. */
	XNND_OP_IN_PLACE = 1 << 1,
	/* The same, for input 0 only. */
	XNND_OP_IN_PLACE_FIRST = 1 << 2,
	/* Its node is kept though nothing reads an output of it. */
	XNND_OP_HAS_EFFECT = 1 << 3,
	/* XNNPACK reads input 1 only to pack it, so that need not be kept beside the packed copy. */
	XNND_OP_PACKS_WEIGHTS = 1 << 4,
	/* It only moves elements. It widens too if an input was just narrowed, so that float32 passes through it. */
	XNND_OP_MOVES = 1 << 5,
	/* Its result differs from run to run, so it is never a constant, and two equal nodes stay two. */
	XNND_OP_VOLATILE = 1 << 6,
};

/*
 * An operator is either a format's own, which only expands, or a core operator, which has infer and kernel.
 * Core operators have fixed parameters and work on concrete shapes.
 */
struct xnnd_op {
	const char *name;
	uint32_t min_inputs, max_inputs; /* the first min_inputs must be present */
	uint32_t n_outputs;		 /* 0 counts as 1, or XNND_VARIADIC to take the caller's word */
	uint32_t flags;
	/* The parameters' bytes are hashed and compared, so their struct has neither pointers nor padding. */
	size_t params_size;

	/*
	 * Builds core nodes for a node of an imported graph, once shapes are known. @in and @out are the builder's
	 * values, as many as the node has. It fails through the builder.
	 */
	void (*expand)(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out);

	/*
	 * The verifier: checks all types, shapes and parameters, which a file chose, and sets each output's type and
	 * shape. What passes must be safe to run. Returns 0, -EINVAL or -ENOTSUP.
	 */
	int (*infer)(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err);
	/* Optional, after infer: returns a value that equals the only output and is cheaper, or XNND_NO_VALUE. */
	uint32_t (*simplify)(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in);
	/* Optional: true if output 0 is the bytes of input 0 from *offset on, so that nothing need run. */
	bool (*view)(const struct xnnd_call *call, size_t *offset);
	/*
	 * Optional: true if all of an input is copied to *offset in output 0, so that it may as well be made there.
	 * The kernel must then skip a copy onto itself.
	 */
	bool (*embeds)(const struct xnnd_call *call, uint32_t input, size_t *offset);
	/* Optional: defines the node in XNNPACK (lib/ops/lower.h). If it returns false or XNNPACK refuses, the kernel
	 * runs. */
	bool (*lower)(const struct xnnd_call *call, struct xnnd_lowering *lowering);
	/* Optional: works out once what the kernel needs on every run. Returns 0 or -ENOMEM. */
	int (*prepare)(const struct xnnd_call *call, struct xnnd_prepared *prepared);
	/*
	 * RT-safe. Returns NULL, or a static text that says what is wrong with the data ("an index is out of range").
	 * It is not called if every output is empty, but inputs may be. It also folds constants.
	 */
	const char *(*kernel)(const struct xnnd_call *call);
	/* Optional: computes some rows of the result alone (lib/ops/rows.h), so that the node can join a sweep. */
	const struct xnnd_row_op *rows;
	/* Optional: arithmetic operations in one run. The default is one per output element. */
	uint64_t (*flops)(const struct xnnd_call *call);
};
