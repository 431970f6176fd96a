/* xnn.h: the kinds of node in an XNNPACK payload. They work on floats, channels last. */
#pragma once

#include "lib/graph/builder.h"

#define XNN_MAX_FIELDS 20
#define XNN_TRANSPOSED_WEIGHTS 1 /* a flag */

struct xnnd_xnn_node;

struct xnnd_xnn_kind {
	const char *name;
	/*
	 * A letter for each field of its table:
	 *   i an input   j an optional one   o an output   n a number   v a list of numbers   F the flags
	 *   d depthwise weights, and w those of a matrix product. Both arrive with the output channels first.
	 *   - an input that this kind leaves empty
	 */
	const char *fields;
	/* Returns the first output; @out has room for the others. */
	uint32_t (*expand)(struct xnnd_builder *b, const struct xnnd_xnn_node *node, const uint32_t *in, uint32_t *out);
	int variant;
	uint32_t flags; /* those that it understands */
	bool moves;	/* it only rearranges its input, so it takes quantised integers too */
};

struct xnnd_xnn_node {
	const struct xnnd_xnn_kind *kind;
	uint32_t numbers[XNN_MAX_FIELDS]; /* by field; a float as its bits */
	struct xnnd_shape lists[2];
	uint32_t flags, n_inputs;
	float min, max;
	bool dynamic; /* its first input is quantised on the fly */
};

/* By the schema's number, which starts at 1. NULL for one that is not known. */
const struct xnnd_xnn_kind *xnnd_xnn_kind(unsigned number);

/* Its parameters are a struct xnnd_xnn_node. */
extern const struct xnnd_op xnnd_op_xnn;
