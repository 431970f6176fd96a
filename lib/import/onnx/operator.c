#include "lib/import/onnx/operator.h"

#include <inttypes.h>
#include <string.h>

#include "lib/ops/elementwise.h"

static const struct onnx_operator *const families[] = {
	onnx_shape_operators,	  onnx_elementwise_operators, onnx_generator_operators, onnx_movement_operators,
	onnx_conv_operators,	  onnx_matmul_operators,      onnx_index_operators,	onnx_reduce_operators,
	onnx_norm_operators,	  onnx_pool_operators,	      onnx_quantized_operators, onnx_recurrent_operators,
	onnx_resize_operators,	  onnx_signal_operators,      onnx_control_operators,	onnx_attention_operators,
	onnx_einsum_operators,	  onnx_sequence_operators,    onnx_grid_operators,	onnx_loss_operators,
	onnx_blockwise_operators, onnx_counted_operators,     onnx_random_operators,
};

const struct onnx_operator *onnx_find_operator(const char *name)
{
	for (size_t i = 0; i < XNND_COUNT(families); i++)
		for (const struct onnx_operator *op = families[i]; op->name; op++)
			if (op->name[0] == name[0] && !strcmp(op->name, name))
				return op;
	return NULL;
}

void onnx_list_operators(void (*visit)(const char *name, void *context), void *context)
{
	for (size_t i = 0; i < XNND_COUNT(families); i++)
		for (const struct onnx_operator *op = families[i]; op->name; op++)
			visit(op->name, context);
}

static void expand(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	uint32_t padded_in[ONNX_MIN_OPERANDS] = { 0 }, padded_out[ONNX_MIN_OPERANDS] = { 0 };
	const struct onnx_node *params = node->params;
	struct onnx_call call = { params, in, out, node->outputs, params->op->code };

	if (node->n_inputs < ONNX_MIN_OPERANDS)
		call.in = memcpy(padded_in, in, node->n_inputs * sizeof(*in));
	if (node->n_outputs < ONNX_MIN_OPERANDS)
		call.out = padded_out;
	call.out[0] = params->op->build(b, &call);
	memmove(out, call.out, node->n_outputs * sizeof(*out));
}

const struct xnnd_op onnx_op = { .name = "onnx", .expand = expand };

const struct onnx_attribute *onnx_attribute(const struct onnx_node *node, const char *name)
{
	for (uint32_t i = 0; i < node->n_attributes; i++)
		if (!strcmp(node->attributes[i].name, name))
			return &node->attributes[i];
	return NULL;
}

int64_t onnx_int(const struct onnx_call *c, const char *name, int64_t fallback)
{
	const struct onnx_attribute *attribute = onnx_attribute(c->node, name);

	return attribute ? attribute->integer : fallback;
}

float onnx_float(const struct onnx_call *c, const char *name, float fallback)
{
	const struct onnx_attribute *attribute = onnx_attribute(c->node, name);

	return attribute ? attribute->real : fallback;
}

enum xnnd_dtype onnx_dtype(const struct onnx_call *c, const char *name, enum xnnd_dtype fallback)
{
	int64_t code = onnx_int(c, name, 0);

	return code ? onnx_type_of(code)->dtype : fallback;
}

int64_t onnx_positive(struct xnnd_builder *b, const struct onnx_call *c, const char *name, int64_t fallback)
{
	int64_t value = onnx_int(c, name, fallback);

	return ONNX_REQUIRE(b, value > 0 && value <= XNND_MAX_ELEMENTS, "%s cannot be %" PRId64, name, value) ? value
													      : 1;
}

int onnx_axis(struct xnnd_builder *b, const struct onnx_call *c, int64_t fallback)
{
	return xnnd_build_axis(b, onnx_int(c, "axis", fallback), xnnd_build_rank(b, c->in[0]));
}

struct onnx_list onnx_list(struct xnnd_builder *b, const struct onnx_call *c, const char *name, uint32_t value)
{
	const struct onnx_attribute *attribute = name ? onnx_attribute(c->node, name) : NULL;
	struct onnx_list list = { .given = attribute || value };

	if (attribute && ONNX_REQUIRE(b, !value, "%s is both an attribute and an input", name) &&
	    ONNX_REQUIRE(b, attribute->count <= XNND_COUNT(list.at), "%s has too many entries", name))
		for (; list.n < (int)attribute->count; list.n++)
			list.at[list.n] = attribute->integers[list.n];
	else if (value)
		list.n = (int)xnnd_build_read_ints(b, value, list.at, XNND_COUNT(list.at));
	return list;
}

uint32_t onnx_resolve_axes(struct xnnd_builder *b, struct onnx_list *axes, int rank)
{
	uint32_t mask = 0;

	for (; !axes->given && axes->n < rank; axes->n++)
		axes->at[axes->n] = axes->n;
	for (int i = 0; i < axes->n; i++) {
		int axis = xnnd_build_axis(b, axes->at[i], rank);

		if (mask >> axis & 1)
			xnnd_build_fail(b, -EINVAL, "axis %d is listed twice", axis);
		axes->at[i] = axis;
		mask |= 1u << axis;
	}
	return mask;
}

bool onnx_require_rank(struct xnnd_builder *b, uint32_t x, int least, int most)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	return ONNX_REQUIRE(b, shape->rank >= least && shape->rank <= most, "a tensor of %s has too %s axes",
			    xnnd_shape_text(shape).text, shape->rank < least ? "few" : "many");
}

bool onnx_wants(const struct onnx_call *c, uint32_t output)
{
	return output < c->node->n_results && c->wanted[output];
}

int64_t onnx_dim(struct xnnd_builder *b, uint32_t x, int axis)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	return shape->dims[xnnd_build_axis(b, axis, shape->rank)];
}

struct xnnd_shape onnx_read_shape(struct xnnd_builder *b, uint32_t value)
{
	struct xnnd_shape shape = { 0 };

	shape.rank = (int)xnnd_build_read_ints(b, value, shape.dims, XNND_MAX_RANK);
	if (!ONNX_REQUIRE(b, xnnd_shape_is_valid(&shape), "the shape %s is negative or too large",
			  xnnd_shape_text(&shape).text))
		return (struct xnnd_shape){ 0 };
	return shape;
}

uint32_t onnx_flatten(struct xnnd_builder *b, uint32_t x, int axis)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, x);

	return ONNX_RESHAPE(b, x, (int64_t)xnnd_shape_span(shape, 0, axis),
			    (int64_t)xnnd_shape_span(shape, axis, shape->rank));
}

uint32_t onnx_widen(struct xnnd_builder *b, uint32_t x)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, x);

	return xnnd_dtype_is_half(dtype) ? xnnd_build_cast(b, x, XNND_F32) : x;
}
