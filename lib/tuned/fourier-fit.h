/* fourier-fit.h: recognises a Fourier transform, with any window, in the weights of a convolution from one channel. */
#pragma once

#include "lib/graph/builder.h"

/* Weight n of output i is window[n] * scales[i] * that of float places[i] of a one-sided spectrum of @length. */
struct xnnd_fourier_fit {
	size_t length; /* no fewer than the taps; 0 if the weights are no such transform */
	const float *window, *scales;
	const uint32_t *places; /* followed by zeros, up to a whole vector */
};

#define XNND_FOURIER_MIN_SIZE 48

/* A constant that holds the fit of constant @weights, [outputs, taps], of which neither is below that size. */
uint32_t xnnd_build_fourier_fit(struct xnnd_builder *b, uint32_t weights);
/* Borrows @data, which is that constant's. */
struct xnnd_fourier_fit xnnd_fourier_fit_of(const void *data, size_t n_outputs, size_t n_taps);
