/* finish.h: what happens to a convolution's sums on their way to memory. */
#pragma once

#include <stddef.h>

enum xnnd_activation {
	XNND_ACTIVATE_NONE,
	XNND_ACTIVATE_CLAMP,
	XNND_ACTIVATE_HARD_SWISH,
	XNND_ACTIVATE_PRELU,
	/* From here on, they need too many registers to be applied beside a tile's sums. */
	XNND_ACTIVATE_SILU,
	XNND_ACTIVATE_GELU,
	XNND_ACTIVATE_GELU_TANH
};

/* out = activation(sum + bias + residual). The pointers may be NULL; bias and slope go by channel. */
struct xnnd_finish {
	enum xnnd_activation activation;
	float min, max;
	const float *bias, *slope;
	const float *residual; /* laid out as out */
	float *out;
};
