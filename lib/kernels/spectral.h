/* spectral.h: the arithmetic on either side of the FFT, for convolutions. Spectra are pairs of real and imaginary
 * parts. */
#pragma once

#include <stdint.h>

#include "lib/kernels/finish.h"
#include "lib/kernels/isa.h"

/* Signals of floats, each of which may be read up to a vector past its end. */
struct xnnd_rows {
	const float *data;
	size_t count, step;
};

/* An output that is the sum of a few signals, each correlated with its own taps. */
struct xnnd_correlation {
	struct xnnd_rows signals;
	const float *taps; /* [signal][tap] */
	size_t n_taps, period,
		n_longer; /* in each period of signals, those after the first n_longer lack the last tap */
};

struct xnnd_spectral_kernels {
	size_t lanes;
	/* to = @x * @window, for @n elements. Returns the energy of that. */
	float (*window)(float *to, const float *x, const float *window, size_t n);
	float (*dot)(const float *x, const float *y, size_t n);
	/* Finishes spectrum[places[i]] * scales[i] as channel i, of @n. Both tables go on to a whole vector. */
	void (*pick)(const struct xnnd_finish *finish, const float *spectrum, const uint32_t *places,
		     const float *scales, size_t n);
	/* The sum of each of the spectra @x times the conjugate of its own of @weights. May write a vector too far. */
	void (*multiply)(float *to, struct xnnd_rows x, struct xnnd_rows weights, size_t n_floats);
	/* Returns the energy of the @n samples of all of @x, and sets each sums[i] to that before sample i * @width. */
	float (*sum_energies)(float *sums, struct xnnd_rows x, size_t n, size_t width);
	/* Outputs @first to @end by their definition. */
	void (*correlate)(float *to, const struct xnnd_correlation *c, size_t first, size_t end);
	/* to = @x + @bias, between @min and @max. */
	void (*bound)(float *to, const float *x, size_t n, float bias, float min, float max);
};

XNND_DECLARE_KERNELS(spectral);
