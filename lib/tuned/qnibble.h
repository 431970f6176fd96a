/* qnibble.h: a linear layer with 4-bit weights, whose input is quantised as it comes. Only passes build it. */
#pragma once

#include "lib/ops/matmul.h"

/*
 * What a linear node with @params gives for @in, if its weights are a constant dequantize node of 4-bit integers in
 * blocks that the kernel takes; else XNND_NO_VALUE.
 */
uint32_t xnnd_build_nibble_linear(struct xnnd_builder *b, const struct xnnd_matmul_params *params, const uint32_t *in);
