/* transpose.h: copies of two-dimensional blocks. Steps are in elements, or in bytes for rows of bytes. */
#pragma once

#include <stddef.h>

#include "lib/kernels/isa.h"

struct xnnd_transpose_kernels {
	/* out[row * out_step + column] = from[column * from_step + row], for elements of four bytes. */
	void (*words)(void *out, const void *from, size_t rows, size_t columns, ptrdiff_t out_step,
		      ptrdiff_t from_step);
	/* The same for elements of two bytes, and of one. */
	void (*halves)(void *out, const void *from, size_t rows, size_t columns, ptrdiff_t out_step,
		       ptrdiff_t from_step);
	void (*bytes)(void *out, const void *from, size_t rows, size_t columns, ptrdiff_t out_step,
		      ptrdiff_t from_step);
	/* Copies @rows runs of @bytes. */
	void (*rows)(void *out, const void *from, size_t rows, size_t bytes, ptrdiff_t out_step, ptrdiff_t from_step);
};

XNND_DECLARE_KERNELS(transpose);
