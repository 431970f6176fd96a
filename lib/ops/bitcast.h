/* bitcast.h: the same bytes as a tensor of another type and shape. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_bitcast_params {
	int32_t dtype, rank;
	int64_t dims[XNND_MAX_RANK];
};

/* It copies, so its input need not be aligned for the new type. */
extern const struct xnnd_op xnnd_op_bitcast;

struct xnnd_bitcast_params xnnd_bitcast_to(enum xnnd_dtype dtype, const struct xnnd_shape *shape);
