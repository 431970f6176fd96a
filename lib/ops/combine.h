/* combine.h: adding, multiplying and ordering elements of every type but the 16-bit floats. All are RT-safe. */
#pragma once

#include "lib/ops/reduce.h"

/* Combines from[i] into to[i * step] for each i below @n. Integers wrap, and NaN wins. */
typedef void xnnd_combine_fn(void *to, size_t step, const void *from, size_t n);

/* The mean's is the sum's. */
xnnd_combine_fn *xnnd_combiner(enum xnnd_reduce_fn fn, enum xnnd_dtype dtype);
/* Sets @n elements to what @fn gives over nothing. The mean's is the sum's. */
void xnnd_fill_identity(enum xnnd_reduce_fn fn, enum xnnd_dtype dtype, void *to, size_t n);

#define XNND_NAN_KEY UINT64_MAX

/* Keys compare as their elements do, and a float's is XNND_NAN_KEY only for NaN. */
uint64_t xnnd_order_key(enum xnnd_dtype dtype, const void *data, size_t index);
