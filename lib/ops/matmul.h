/* matmul.h: matrix products. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_matmul_params {
	/* The file asks for each row of x to be quantised to 8 bits on the fly. It allows that; float is as right. */
	int32_t dynamic;
	float min, max; /* the result is clamped; infinite unless a pass has fused a clamp */
};

/*
 * linear: (x [..., K], weights [N, K], optional bias [N]) -> [..., N], on floats.
 * matmul: (x [..., M, K], y [..., K, N]) -> [..., M, N], of one rank, whose leading axes broadcast; any number type.
 * Only linear has parameters.
 */
extern const struct xnnd_op xnnd_op_linear, xnnd_op_matmul;

uint32_t xnnd_build_linear(struct xnnd_builder *b, uint32_t x, uint32_t weights, uint32_t bias, bool dynamic);
/* As numpy's matmul. With a constant float matrix as @y, it makes a linear node. */
uint32_t xnnd_build_matmul(struct xnnd_builder *b, uint32_t x, uint32_t y);
