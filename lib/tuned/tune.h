/* tune.h: the choice of a faster form for a core operator's node, once its shapes are known. */
#pragma once

#include "lib/graph/op.h"

/*
 * Sets @out to the node's result from operators that are faster for these shapes, such as a kernel over packed
 * weights. Returns false to keep the node.
 */
typedef bool xnnd_tune_fn(struct xnnd_builder *b, const struct xnnd_call *call, const uint32_t *in, uint32_t *out);

/* NULL if @op has no other form. */
xnnd_tune_fn *xnnd_tuner_of(const struct xnnd_op *op);

xnnd_tune_fn xnnd_tune_conv, xnnd_tune_deconv, xnnd_tune_linear, xnnd_tune_matmul, xnnd_tune_qconv, xnnd_tune_recurrent;
