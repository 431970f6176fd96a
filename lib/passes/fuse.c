/* fuse.c: folds padding, scales, shifts and clamps into the convolution, linear layer or norm beside them. */
#include <math.h>

#include "lib/ops/conv.h"
#include "lib/ops/matmul.h"
#include "lib/ops/norm.h"
#include "lib/ops/pad.h"
#include "lib/passes/guards.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"
#include "lib/tuned/compact.h"

#define MAX_FOLDED_SCALE 0x1p30f

enum {
	X,
	WEIGHTS,
	BIAS
};

/* A copy of a node of the form (x, weights, bias), to be changed. A norm's weights are its scale. */
struct layer {
	const struct xnnd_op *op;
	uint32_t in[3];
	union {
		struct xnnd_conv_params conv;
		struct xnnd_matmul_params linear;
		struct xnnd_layer_norm_params norm;
	} params;
	float *min, *max; /* NULL for a norm */
	int first_axis;	  /* of those that the bias runs along */
};

static bool open_layer(const struct xnnd_builder *b, uint32_t value, struct layer *layer)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;

	*layer = (struct layer){ .op = node ? node->op : NULL, .first_axis = xnnd_build_rank(b, value) - 1 };
	if (layer->op == &xnnd_op_conv || layer->op == &xnnd_op_deconv) {
		layer->params.conv = *(const struct xnnd_conv_params *)node->params;
		layer->min = &layer->params.conv.min;
		layer->max = &layer->params.conv.max;
	} else if (layer->op == &xnnd_op_linear) {
		layer->params.linear = *(const struct xnnd_matmul_params *)node->params;
		layer->min = &layer->params.linear.min;
		layer->max = &layer->params.linear.max;
	} else if (layer->op == &xnnd_op_layer_norm) {
		layer->params.norm = *(const struct xnnd_layer_norm_params *)node->params;
		layer->first_axis = layer->params.norm.axis;
	} else {
		return false;
	}
	for (int i = X; i <= BIAS; i++)
		layer->in[i] = node->inputs[i];
	return xnnd_build_dtype(b, value) == XNND_F32 &&
	       (!layer->min || (*layer->min == -INFINITY && *layer->max == INFINITY));
}

static bool scale_layer(struct xnnd_builder *b, struct layer *layer, uint32_t scale)
{
	struct xnnd_compact_weights compact;
	uint32_t per_row = scale;

	/* Scaled, narrow weights would have to be kept as floats. */
	if (layer->op == &xnnd_op_linear &&
	    xnnd_compact_match(b, layer->in[WEIGHTS], layer->params.linear.dynamic, &compact))
		return false;
	/* With a huge factor, terms of either sign would overflow, and add up to NaN. */
	if (!xnnd_match_below(b, scale, MAX_FOLDED_SCALE) ||
	    (layer->in[WEIGHTS] && !xnnd_build_is_constant(b, layer->in[WEIGHTS])))
		return false;
	while (layer->min && xnnd_build_ok(b) && xnnd_build_rank(b, per_row) < xnnd_build_rank(b, layer->in[WEIGHTS]))
		per_row = xnnd_build_unsqueeze(b, per_row, 1);
	layer->in[WEIGHTS] = layer->in[WEIGHTS] ? xnnd_build_binary(b, XNND_MUL, layer->in[WEIGHTS], per_row) : scale;
	if (layer->in[BIAS])
		layer->in[BIAS] = xnnd_build_binary(b, XNND_MUL, layer->in[BIAS], scale);
	return true;
}

static bool fold_binary(struct xnnd_builder *b, struct layer *layer, enum xnnd_binary_fn fn, const uint32_t *in)
{
	uint32_t operand = xnnd_match_trailing(b, in[1], xnnd_build_shape(b, in[0]), layer->first_axis);

	if (!operand || (layer->in[BIAS] && !xnnd_build_is_constant(b, layer->in[BIAS])))
		return false;
	if (fn == XNND_MUL || fn == XNND_DIV)
		return scale_layer(b, layer, fn == XNND_MUL ? operand : xnnd_build_unary(b, XNND_RECIPROCAL, operand));
	if ((fn != XNND_ADD && fn != XNND_SUB) || !xnnd_match_below(b, operand, XNND_MAX_FOLDED_SHIFT))
		return false;
	if (fn == XNND_SUB)
		operand = xnnd_build_unary(b, XNND_NEG, operand);
	layer->in[BIAS] = layer->in[BIAS] ? xnnd_build_binary(b, XNND_ADD, layer->in[BIAS], operand) : operand;
	return true;
}

static bool fold_unary(struct xnnd_builder *b, struct layer *layer, const struct xnnd_unary_params *p, uint32_t x)
{
	if (p->fn == XNND_NEG)
		return fold_binary(b, layer, XNND_MUL, (uint32_t[]){ x, xnnd_build_scalar(b, XNND_F32, -1) });
	if (p->fn != XNND_CLAMP || !layer->min || !(p->alpha < p->beta) || xnnd_clamp_is_guard(p->alpha, p->beta))
		return false;
	*layer->min = p->alpha;
	*layer->max = p->beta;
	return true;
}

static bool fold_padding(struct xnnd_builder *b, const struct xnnd_node *conv, const uint32_t *in, uint32_t *out)
{
	uint32_t padded = xnnd_match_unshaped(b, in[X]);
	const struct xnnd_node *pad = xnnd_build_producer(b, padded, &xnnd_op_pad);
	struct xnnd_conv_params params = *(const struct xnnd_conv_params *)conv->params;
	struct xnnd_shape shape = *xnnd_build_shape(b, in[X]);
	const struct xnnd_shape *own = xnnd_build_shape(b, padded);
	const struct xnnd_pad_params *p = pad ? pad->params : NULL;
	double value = 0;

	if (!p || p->mode != XNND_PAD_CONSTANT || !xnnd_build_count(b, pad->inputs[0]) ||
	    (pad->inputs[1] && (!xnnd_build_match_scalar(b, pad->inputs[1], &value) || value != 0)))
		return false;
	for (int i = 0; i < own->rank; i++) {
		if (!p->before[i] && !p->after[i])
			continue;

		int axis = xnnd_shape_match_axis(own, i, xnnd_build_shape(b, in[X]));

		if (axis != 1 && axis != 2)
			return false;
		params.window.before[axis - 1] += p->before[i];
		params.window.after[axis - 1] += p->after[i];
		shape.dims[axis] -= p->before[i] + p->after[i];
	}
	*out = XNND_BUILD(b, &xnnd_op_conv, &params, xnnd_build_reshape(b, pad->inputs[0], &shape), in[WEIGHTS],
			  in[BIAS]);
	return true;
}

static bool fuse(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	struct xnnd_builder *b = rewrite->b;
	struct layer layer;

	if (node->op == &xnnd_op_conv)
		return fold_padding(b, node, in, out);
	if ((node->op != &xnnd_op_unary && node->op != &xnnd_op_binary) || rewrite->reads[node->inputs[0]] != 1 ||
	    !open_layer(b, in[0], &layer))
		return false;
	if (node->op == &xnnd_op_unary
		    ? !fold_unary(b, &layer, node->params, in[0])
		    : !fold_binary(b, &layer, ((const struct xnnd_binary_params *)node->params)->fn, in))
		return false;
	*out = xnnd_build_op(b, layer.op, &layer.params, layer.in, 3);
	return true;
}

void xnnd_pass_fuse(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, fuse, NULL);
}
