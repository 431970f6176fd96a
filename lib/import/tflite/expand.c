/* expand.c: what happens around every operator: quantisation, complex parts, and the fused activation. */
#include <math.h>

#include "lib/graph/later.h"
#include "lib/import/tflite/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

/* LiteRT computes on wider integers as they are, whatever scale they carry. */
bool xnnd_tfl_is_quantized(const struct tfl_tensor *tensor)
{
	return tensor->quantization.scales && xnnd_dtype_size(tensor->dtype) <= 2;
}

bool xnnd_tfl_same_quantization(const struct tfl_tensor *a, const struct tfl_tensor *b)
{
	const struct tfl_quantization *p = &a->quantization, *q = &b->quantization;

	if (!xnnd_tfl_is_quantized(a) || !xnnd_tfl_is_quantized(b))
		return xnnd_tfl_is_quantized(a) == xnnd_tfl_is_quantized(b);
	return a->dtype == b->dtype && p->scale != 0 && p->scale == q->scale && p->zero_point == q->zero_point;
}

static uint32_t adopt(struct xnnd_builder *b, const struct xnnd_value *constant)
{
	return constant ? xnnd_build_adopt(b, constant) : XNND_NO_VALUE;
}

static uint32_t dequantize(struct xnnd_builder *b, const struct tfl_quantization *q, uint32_t x)
{
	if (!q->scales || !x)
		return x;
	return xnnd_build_dequantize(b, x, adopt(b, q->scales), adopt(b, q->zero_points), &q->params);
}

uint32_t xnnd_tfl_dequantize(struct xnnd_builder *b, const struct tfl_tensor *tensor, uint32_t x)
{
	return dequantize(b, &tensor->quantization, x);
}

uint32_t xnnd_tfl_quantize(struct xnnd_builder *b, const struct tfl_tensor *tensor, uint32_t x)
{
	const struct tfl_quantization *q = &tensor->quantization;

	if (!q->scales || !x)
		return x;
	return xnnd_build_quantize(b, x, adopt(b, q->scales), adopt(b, q->zero_points), &q->params);
}

bool xnnd_tfl_is_hybrid(const struct tfl_call *c, uint32_t x, uint32_t weights)
{
	return xnnd_dtype_is_float(c->node->inputs[x]->dtype) && xnnd_tfl_is_quantized(c->node->inputs[weights]);
}

/* The integers move before they are dequantised, so that the operator still sees quantised weights. */
uint32_t xnnd_tfl_weights(const struct tfl_call *c, uint32_t x, uint32_t weights, const int *perm)
{
	struct tfl_quantization q = c->node->inputs[weights]->quantization;
	uint32_t value = c->in[weights];

	if (!value)
		return XNND_NO_VALUE;
	/* Early dynamic-range files call their signed bytes uint8. */
	if (xnnd_tfl_is_hybrid(c, x, weights) && q.params.dtype == XNND_U8 && !q.params.max) {
		value = xnnd_build_cast(c->b, value, q.params.dtype = XNND_I8);
		q.zero_points = NULL;
	}
	if (xnnd_dtype_is_float(q.params.dtype) && c->node->inputs[x]->dtype == XNND_F32)
		value = xnnd_build_cast(c->b, value, XNND_F32);
	if (!perm)
		return dequantize(c->b, &q, value);
	if (q.params.block)
		return xnnd_build_transpose(c->b, dequantize(c->b, &q, value), perm);
	for (int i = 0, axis = q.params.axis; i < xnnd_build_rank(c->b, value); i++)
		if (perm[i] == axis)
			q.params.axis = i;
	return dequantize(c->b, &q, xnnd_build_transpose(c->b, value, perm));
}

/* An integer bias is added to integer sums, so its scale is theirs, whatever the file declares. */
uint32_t xnnd_tfl_bias(const struct tfl_call *c, uint32_t x, uint32_t weights, uint32_t bias)
{
	const struct tfl_quantization *of_x = &c->node->inputs[x]->quantization;
	const struct tfl_quantization *of_weights = &c->node->inputs[weights]->quantization;
	struct xnnd_builder *b = c->b;
	uint32_t value = c->in[bias];

	if (!value || !xnnd_build_count(b, value))
		return XNND_NO_VALUE;
	value = xnnd_build_reshape(b, value, &XNND_SHAPE(XNND_DIM_OPEN));
	if (xnnd_dtype_is_float(xnnd_build_dtype(b, value)))
		return xnnd_build_cast(b, value, XNND_F32);
	if (of_x->scale == 0 || !of_weights->scales || of_weights->params.block)
		return xnnd_tfl_dequantize(b, c->node->inputs[bias], value);

	uint32_t scales = xnnd_build_binary_scalar(b, XNND_MUL, adopt(b, of_weights->scales), of_x->scale);

	if (xnnd_build_dtype(b, value) != XNND_I32)
		return xnnd_build_binary(b, XNND_MUL, xnnd_build_cast(b, value, XNND_F32), scales);
	return xnnd_build_dequantize(b, value, scales, XNND_NO_VALUE, &(struct xnnd_quant_params){ .dtype = XNND_I32 });
}

uint32_t xnnd_tfl_activate(struct xnnd_builder *b, enum tfl_activation activation, uint32_t x)
{
	float min = activation == TFL_RELU_N1_TO_1 ? -1 : 0;
	float max = activation == TFL_RELU ? INFINITY : activation == TFL_RELU6 ? 6 : 1;

	if (activation == TFL_NO_ACTIVATION)
		return x;
	if (activation == TFL_TANH)
		return xnnd_build_unary(b, XNND_TANH, x);
	return xnnd_build_clamp(b, x, min, max);
}

static bool has_complex_input(const struct tfl_node *node)
{
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (node->inputs[i]->is_complex)
			return true;
	return false;
}

static void expand_by_parts(const struct tfl_call *c)
{
	const struct tfl_node *node = c->node;
	uint32_t *in = xnnd_build_alloc(c->b, (size_t)node->n_inputs + node->n_outputs, sizeof(*in));
	struct tfl_call call = *c;

	if (!in)
		return;
	call.in = in;
	for (int part = 0; part < 2; part++) {
		for (uint32_t i = 0; i < node->n_inputs; i++)
			in[i] = node->inputs[i]->is_complex ? xnnd_build_complex_part(c->b, c->in[i], part) : c->in[i];
		call.out = part ? in + node->n_inputs : c->out;
		node->op->expand(&call);
	}
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (node->outputs[k]->is_complex)
			c->out[k] = xnnd_build_complex(c->b, c->out[k], call.out[k]);
}

/* The tensor whose quantisation says what the integers of @input stand for. */
static const struct tfl_tensor *read_as(const struct tfl_node *node, uint32_t input)
{
	const struct tfl_tensor *x = node->inputs[input], *y = node->outputs[0];

	return node->op->ignores_scales & TFL_BIT(x->dtype) && x->dtype == y->dtype ? y : x;
}

static bool keeps_quantization(const struct tfl_node *node)
{
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (xnnd_tfl_is_quantized(read_as(node, i)) &&
		    !xnnd_tfl_same_quantization(read_as(node, i), node->outputs[0]))
			return false;
	return true;
}

static void expand_real(const struct tfl_call *c)
{
	const struct tfl_node *node = c->node;
	uint32_t *in = xnnd_build_alloc(c->b, node->n_inputs, sizeof(*in));
	struct tfl_call call = *c;

	if (!in)
		return;
	for (uint32_t i = 0; i < node->n_inputs; i++) {
		const struct tfl_tensor *tensor = read_as(node, i);
		bool is_wanted = node->op->treatment != TFL_WEIGHTED && xnnd_tfl_is_quantized(tensor);

		in[i] = is_wanted ? xnnd_tfl_dequantize(c->b, tensor, c->in[i]) : c->in[i];
	}
	call.in = in;
	node->op->expand(&call);
	c->out[0] = xnnd_tfl_activate(c->b, c->options->activation, c->out[0]);
	for (uint32_t k = 0; k < node->n_outputs; k++)
		if (xnnd_tfl_is_quantized(node->outputs[k]) && xnnd_dtype_is_float(xnnd_build_dtype(c->b, c->out[k])))
			c->out[k] = xnnd_tfl_quantize(c->b, node->outputs[k], c->out[k]);
}

/* On stored integers, an activation's bounds are quantised instead. */
static void expand_ordered(const struct tfl_call *c)
{
	const struct tfl_tensor *y = c->node->outputs[0];

	c->node->op->expand(c);
	if (c->options->activation == TFL_NO_ACTIVATION)
		return;
	c->out[0] = xnnd_tfl_dequantize(c->b, y, c->out[0]);
	c->out[0] = xnnd_tfl_quantize(c->b, y, xnnd_tfl_activate(c->b, c->options->activation, c->out[0]));
}

void xnnd_tfl_expand(const struct tfl_call *c)
{
	const struct tfl_node *node = c->node;
	enum tfl_treatment treatment = node->op->treatment;

	if (treatment == TFL_MOVES && !node->op->takes_complex && has_complex_input(node))
		expand_by_parts(c);
	else if (treatment == TFL_MOVES || treatment == TFL_STORED)
		node->op->expand(c);
	else if (treatment == TFL_ORDERED && keeps_quantization(node))
		expand_ordered(c);
	else
		expand_real(c);
	for (uint32_t k = 0; xnnd_build_ok(c->b) && k < node->n_outputs; k++)
		if (!xnnd_build_is_pending(c->b, c->out[k]) &&
		    xnnd_build_dtype(c->b, c->out[k]) != node->outputs[k]->dtype)
			xnnd_build_fail(c->b, -ENOTSUP, "on these inputs it makes %s, not %s",
					xnnd_dtype_name(xnnd_build_dtype(c->b, c->out[k])),
					xnnd_dtype_name(node->outputs[k]->dtype));
}

static void expand_node(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct tfl_node *own = node->params;
	struct tfl_call call = { .b = b, .node = own, .options = &own->options, .in = in };

	call.out = out;
	xnnd_tfl_expand(&call);
}

const struct xnnd_op xnnd_tfl_op = { .name = "tflite", .expand = expand_node };
