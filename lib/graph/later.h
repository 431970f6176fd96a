/*
 * later.h: nodes that cannot be built until the model has run for a while.
 *
 * A node whose size or branch follows from data is deferred, and so is each node that reads its results. Those are
 * pending: they have no type or shape yet. cut.h then parts the deferred nodes from those that can run.
 *
 * An expand hook never gets a pending input. It may get a pending value from xnnd_build_inline() or from a function
 * that says so. Such a value may be returned, or given to xnnd_build_node(), xnnd_build_inline() and the functions
 * here, but not to a helper that looks at its type or shape.
 */
#pragma once

#include "lib/graph/builder.h"

#define XNND_LATE_STATE_REFUSAL "a stream's state cannot begin after a size or a branch that follows from the data"

static inline bool xnnd_build_is_pending(const struct xnnd_builder *b, uint32_t value)
{
	return xnnd_build_value(b, value)->is_pending;
}

/*
 * Expands @node on the builder's values @in, or defers it if one of them is pending, or steers and is not constant.
 * Its own inputs are not read, and its outputs may be NULL if all are wanted. Its parameters are copied if its
 * operator gives their size; otherwise they must live as long as the model.
 */
void xnnd_build_expand(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out);
/* The same, but always in a later stage. */
void xnnd_build_defer(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out);
/* xnnd_build_expand() for an operator with one output, which it returns. @uses may be NULL if none steers. */
uint32_t xnnd_build_later(struct xnnd_builder *b, const struct xnnd_op *op, const void *params, const uint8_t *uses,
			  const uint32_t *in, uint32_t n_in);

/* @x as a value that is not constant, so that nothing is folded or keyed by it. It costs no step. */
extern const struct xnnd_op xnnd_op_vary;
uint32_t xnnd_build_vary(struct xnnd_builder *b, uint32_t x);

/* Several tensors under one id, which only its maker's format reads. The node's inputs are the tensors. */
extern const struct xnnd_op xnnd_op_tuple;
uint32_t xnnd_build_tuple(struct xnnd_builder *b, const uint32_t *items, uint32_t n_items);

/*
 * A list holds rows of one type and shape, which are also those of its value, and grows in place from stage to stage.
 * So each of its values may be appended to only once. The node's inputs are the list and the row.
 */
extern const struct xnnd_op xnnd_op_append;
/* An absent @list is empty. @capacity is the number of rows that it will reach, or 0 if that is unknown. */
uint32_t xnnd_build_append(struct xnnd_builder *b, uint32_t list, uint32_t row, int64_t capacity);
/* A list that earlier stages filled with exactly @n_rows, as one tensor. */
uint32_t xnnd_build_carried_rows(struct xnnd_builder *b, uint32_t list, int64_t n_rows);
