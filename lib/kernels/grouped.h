/*
 * grouped.h: convolutions whose groups are narrower than a vector, with as many outputs as inputs.
 *
 * A vector holds several whole groups. The depth is the size of a group, a power of two, and n_channels counts those of
 * all groups. The weights are [vector of channels][tap][depth][lane]: weight j of lane i takes input i to output i ^ j.
 */
#pragma once

#include "lib/kernels/gemm.h"

struct xnnd_grouped_kernels {
	void (*multiply)(const struct xnnd_gemm *gemm);
};

XNND_DECLARE_KERNELS(grouped);
