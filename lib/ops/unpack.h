/* unpack.h: spreads out weights that are stored several to a byte. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_unpack_params {
	int64_t length; /* of the result's last axis. Each row starts on a new byte. */
	int32_t bits;	/* 2 or 4 */
	int16_t high_first, is_unsigned;
};

/* uint8 -> uint8 if it is unsigned. Else -> int8: a stored number less half its range, so 4 bits give -8 to 7. */
extern const struct xnnd_op xnnd_op_unpack;

uint32_t xnnd_build_unpack(struct xnnd_builder *b, uint32_t x, const struct xnnd_unpack_params *params);
