/* pad.h: padding, of any type. */
#pragma once

#include "lib/graph/builder.h"

enum xnnd_pad_mode {
	XNND_PAD_CONSTANT,
	XNND_PAD_EDGE,
	XNND_PAD_REFLECT,   /* without repeating the edge */
	XNND_PAD_SYMMETRIC, /* repeating it */
	XNND_PAD_WRAP,
};

struct xnnd_pad_params {
	int64_t mode; /* enum xnnd_pad_mode */
	int64_t before[XNND_MAX_RANK], after[XNND_MAX_RANK];
};

/* (x, optional value). The node's amounts are never negative. */
extern const struct xnnd_op xnnd_op_pad;

/* A negative amount crops first. @value has one element of @x's type, or is XNND_NO_VALUE for zero. */
uint32_t xnnd_build_pad(struct xnnd_builder *b, uint32_t x, const struct xnnd_pad_params *params, uint32_t value);
