/* sequence.h: many steps of one LSTM or GRU with the usual activations, where each step waits for the last. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

#define XNND_SEQUENCE_ROWS 3 /* of scratch, each of n_units rounded up to the lanes */

struct xnnd_sequence {
	size_t n_units, n_steps;
	const float *weights; /* as in struct xnnd_cell_step */
	const float *bias;    /* [gate][n_units], or NULL */
	const float *gates;   /* [step][gate][n_units]: the input's share */
	const float *first_h;
	float *all_h; /* [step][n_units] */
	float *c;     /* an LSTM's, updated in place */
	float *scratch;
};

typedef void xnnd_sequence_fn(const struct xnnd_sequence *sequence);

struct xnnd_sequence_kernels {
	xnnd_sequence_fn *lstm;
	xnnd_sequence_fn *gru; /* that applies the reset gate after the recurrence */
};

XNND_DECLARE_KERNELS(sequence);
