/* fft.h: discrete Fourier transforms of rows of floats, of any length. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

#define XNND_FFT_MAX_BATCH 16

/* Tables for one kind of transform. The caller sets the first group, and gives init the memory for the rest. */
struct xnnd_fft {
	size_t length;
	size_t in_bins, out_bins;   /* in a row: length, or length / 2 + 1 for one side of a spectrum */
	size_t in_parts, out_parts; /* of a bin: 1 if it is real, or 2 */
	size_t batch;		    /* rows that are transformed together; measure limits it to a vector */
	bool inverse;

	size_t points; /* of the complex transform: half the length if the signal is real and that is even */
	size_t padded; /* of the transforms that really run: points, or more for Bluestein's algorithm */
	/* Complex numbers. */
	const float *roots, *half_roots, *chirp, *chirp_spectrum;
};

struct xnnd_fft_kernels {
	/* Sets the sizes in @fft, and how many floats its tables and one thread's scratch memory take. */
	void (*measure)(struct xnnd_fft *fft, size_t *n_table, size_t *n_scratch);
	void (*init)(struct xnnd_fft *fft, float *tables, float *scratch);
	/* Up to a batch of rows. RT-safe. */
	void (*run)(const struct xnnd_fft *fft, float *to, const float *from, size_t n_rows, float *scratch);
};

XNND_DECLARE_KERNELS(fft);
