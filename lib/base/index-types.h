/* index-types.h: the types that must stay out of memory which a client can change during a run. */
#pragma once

#include "lib/base/tensor.h"

/* Kernels check an element of such a tensor, and then form an address from it. */
static inline bool xnnd_dtype_could_be_index(enum xnnd_dtype dtype)
{
	return !xnnd_dtype_is_float(dtype) && xnnd_dtype_size(dtype) >= 4;
}
