/*
 * balance.h: readies the panels of gemm.h for the product of paired.h.
 *
 * Each weight is divided by a power of two for its term and another for its channel, which brings them all near 1.
 * Weights that pairing would harm are marked for plain sums: those with outliers, those that are sparse, as a selection
 * is, and whole numbers, with which plain sums can be exact.
 */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

struct xnnd_balance_kernels {
	/* The floats that the panels take with the tables that follow them. */
	size_t (*count)(size_t n_channels, size_t depth);
	void (*balance)(float *panels, size_t n_channels, size_t depth);
};

XNND_DECLARE_KERNELS(balance);
