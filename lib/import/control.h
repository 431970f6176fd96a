/* control.h: branches and loops, for every format. Their results may be pending (lib/graph/later.h). */
#pragma once

#include "lib/graph/later.h"

/*
 * Builds @if_true or @if_false, by the single element of @condition; the other never runs. Each has its own inputs,
 * and both have as many outputs as @out. The graphs live as long as the model.
 */
void xnnd_build_branch(struct xnnd_builder *b, uint32_t condition, const struct xnnd_graph *if_true,
		       const uint32_t *true_in, const struct xnnd_graph *if_false, const uint32_t *false_in,
		       uint32_t *out);

struct xnnd_loop {
	/* (carried, a row of each scanned tensor, fixed) -> (carried, a row of each stacked tensor) */
	const struct xnnd_graph *body;
	/* Optional: (carried, fixed) -> whether to take a turn. It is asked before each. */
	const struct xnnd_graph *test;
	uint32_t n_carried, n_scanned, n_fixed, n_stacked;
	/* As in ONNX, the body first takes the turn's number and a condition, and first gives the next condition. */
	bool has_header;
};

/*
 * @in holds the carried, scanned and fixed tensors, and @out receives the carried and stacked ones. Rows lie along
 * axis 0. The loop ends at the scanned tensors' length, at the optional @limit, or once the condition is false.
 * @condition is optional, and holds before the first turn.
 */
void xnnd_build_loop(struct xnnd_builder *b, const struct xnnd_loop *loop, uint32_t limit, uint32_t condition,
		     const uint32_t *in, uint32_t *out);
