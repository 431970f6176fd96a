/* norm.h: softmax and the normalisations, on floats. */
#pragma once

#include "lib/graph/builder.h"

struct xnnd_softmax_params {
	int axis, log;
};

struct xnnd_layer_norm_params {
	int axis; /* it normalises over this axis and all later ones */
	int rms;  /* without subtracting the mean */
	float epsilon;
};

/* layer_norm: (x, optional scale, optional bias). In its node, both have the shape of the normalised axes. */
extern const struct xnnd_op xnnd_op_softmax, xnnd_op_layer_norm;

uint32_t xnnd_build_softmax(struct xnnd_builder *b, uint32_t x, int axis, bool log);
/* @scale and @bias are optional, and broadcast to @x. */
uint32_t xnnd_build_layer_norm(struct xnnd_builder *b, uint32_t x, const struct xnnd_layer_norm_params *params,
			       uint32_t scale, uint32_t bias);
/* Channels are axis 1 in these two, and the optional @scale and @bias have an element for each. */
uint32_t xnnd_build_group_norm(struct xnnd_builder *b, uint32_t x, int64_t groups, float epsilon, uint32_t scale,
			       uint32_t bias);
uint32_t xnnd_build_batch_norm(struct xnnd_builder *b, uint32_t x, uint32_t mean, uint32_t variance, float epsilon,
			       uint32_t scale, uint32_t bias);
/* x / (bias + alpha * sum of squares over the @before + 1 + @after neighbours along @axis) ^ beta */
uint32_t xnnd_build_local_response_norm(struct xnnd_builder *b, uint32_t x, int axis, int64_t before, int64_t after,
					float bias, float alpha, float beta);
