/* planes.h: convolutions that leave the channels first. */
#pragma once

#include "lib/ops/conv.h"

/*
 * The result of the conv node of @p and its three inputs @in, as [N, C, height, width]. XNND_NO_VALUE unless its x is a
 * transpose of such a tensor, and this is the faster way.
 */
uint32_t xnnd_build_planes_conv(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in);
