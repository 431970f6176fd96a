/* signal.h: Fourier transforms on floats. A complex tensor has a last axis of 2. */
#pragma once

#include "lib/graph/builder.h"

extern const struct xnnd_op xnnd_op_dft;

/*
 * ONNX's DFT along @axis of @x, whose last axis is 1 (real) or 2. The signal is cut or padded to @length first.
 * With @onesided, a forward transform gives length / 2 + 1 bins, and an inverse one takes them and is real.
 */
uint32_t xnnd_build_dft(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, bool inverse, bool onesided);
/* Replaces @axis of @x with two: the frames, @step apart, and their @length samples. Any type. */
uint32_t xnnd_build_frames(struct xnnd_builder *b, uint32_t x, int axis, int64_t length, int64_t step);
