/* signal.h: Fourier transforms on floats. A complex tensor has a last axis of 2. */
#pragma once

#include "lib/graph/builder.h"
#include "lib/kernels/fft.h"

struct xnnd_fft_plan {
	const struct xnnd_fft_kernels *kernels;
	struct xnnd_fft fft;
	size_t n_scratch; /* floats, for each thread */
};

/* Completes a plan whose transform is described, with tables from @region. The batch may shrink. 0 or -ENOMEM. */
int xnnd_fft_plan_init(struct xnnd_fft_plan *plan, struct xnnd_region *region);

extern const struct xnnd_op xnnd_op_dft;

/*
 * ONNX's DFT along @axis of @x, whose last axis is 1 (real) or 2. The signal is cut or padded to @length first.
 * With @onesided, a forward transform gives length / 2 + 1 bins, and an inverse one takes them and is real.
 */
uint32_t xnnd_build_dft(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, bool inverse, bool onesided);
/* Replaces @axis of @x with two: the frames, @step apart, and their @length samples. Any type. */
uint32_t xnnd_build_frames(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, int64_t step);
