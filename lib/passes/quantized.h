/*
 * quantized.h: the parts of the pass that turns dequantize, float operator, quantize into integer operators.
 *
 * Going forward, dequantize sinks below operators that only move data, and a convolution that then reads one becomes
 * a quantised one with float output. Each quantize is then pulled back over whatever can make integers at once.
 * All values here are the new graph's, and a function that returns one returns XNND_NO_VALUE if nothing matches.
 */
#pragma once

#include "lib/kernels/quantize.h"
#include "lib/passes/passes.h"

/* The integers behind @value, if it is their dequantisation with one fixed scale. */
uint32_t xnnd_match_dequantized(struct xnnd_builder *b, uint32_t value, struct xnnd_affine *affine);
/* True if a quantize or dequantize node has one fixed scale, of 8-bit integers. */
bool xnnd_match_affine(struct xnnd_builder *b, const void *params, const uint32_t *in, struct xnnd_affine *affine);
/* True if @op gives elements of its first input, whatever they are. */
bool xnnd_op_only_moves(const struct xnnd_op *op);
/* A copy of @node that reads @in, with @first in place of the first. */
uint32_t xnnd_build_with_first(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in,
			       uint32_t first);

/* The result of @node, which reads @in, as a dequantisation of moved integers. */
uint32_t xnnd_sink_dequantize(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in);
/* The result of @node from a quantised convolution, in floats. */
uint32_t xnnd_fuse_quantized_product(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in);
/* @value, an average over a window, quantised to @out. */
uint32_t xnnd_fuse_quantized_average(struct xnnd_builder *b, uint32_t value, const struct xnnd_affine *out);
/* @value, if it is a function of single elements of one 8-bit tensor, quantised to @out through a table. */
uint32_t xnnd_fuse_table(struct xnnd_builder *b, uint32_t value, const struct xnnd_affine *out);
