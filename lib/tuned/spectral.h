/* spectral.h: convolutions that are long across, through the FFT. */
#pragma once

#include "lib/ops/conv.h"

/*
 * Each gives the convolution node of @p and @in, whose weights and bias are constant, in its own form; or
 * XNND_NO_VALUE if that does not suit the node or would be no faster.
 */
/* Weights that are the rows of a Fourier transform, times any window. */
uint32_t xnnd_build_fourier(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
			    const struct xnnd_shape *result);
/* Any long kernel, as products of spectra. */
uint32_t xnnd_build_overlap_save(struct xnnd_builder *b, const struct xnnd_conv_params *p, const uint32_t *in,
				 const struct xnnd_shape *result);
