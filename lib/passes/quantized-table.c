/* quantized-table.c: turns any function of one byte into a table, by folding it over all 256. */
#include <string.h>

#include "lib/ops/movement.h"
#include "lib/ops/qelementwise.h"
#include "lib/ops/quantize.h"
#include "lib/passes/quantized.h"

#define MAX_VISITS 64
#define MAX_OPERANDS 3

struct function {
	struct xnnd_builder *b;
	uint32_t argument, all_bytes;
	int visits;
};

/* Arithmetic on integers is left out, because it may fault on a byte that never occurs. */
static bool is_elementwise(const struct xnnd_builder *b, const struct xnnd_node *node)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, node->inputs[0]);

	if (node->op == &xnnd_op_unary || node->op == &xnnd_op_binary || node->op == &xnnd_op_select)
		return dtype == XNND_F32 || node->op == &xnnd_op_select;
	if (node->op == &xnnd_op_dequantize)
		return xnnd_build_is_constant(b, node->inputs[1]) &&
		       (!node->inputs[2] || xnnd_build_is_constant(b, node->inputs[2]));
	return node->op == &xnnd_op_cast || node->op == &xnnd_op_table;
}

static bool find_argument(struct function *f, uint32_t id)
{
	const struct xnnd_value *value = xnnd_build_value(f->b, id);
	const struct xnnd_node *node = value->producer;

	if (!id || value->is_constant)
		return xnnd_shape_count(&value->shape) == 1;
	if (xnnd_is_byte(value->dtype) && (!node || node->op != &xnnd_op_table)) {
		f->argument = f->argument ? f->argument : id;
		return f->argument == id;
	}
	if (!node || ++f->visits > MAX_VISITS || !is_elementwise(f->b, node))
		return false;
	for (uint32_t i = 0; i < node->n_inputs; i++)
		if (!find_argument(f, node->inputs[i]))
			return false;
	return true;
}

static uint32_t apply(const struct function *f, uint32_t id)
{
	const struct xnnd_value *value = xnnd_build_value(f->b, id);
	const struct xnnd_node *node = value->producer;
	uint32_t in[MAX_OPERANDS];

	if (id == f->argument)
		return f->all_bytes;
	if (!id || value->is_constant)
		return id ? xnnd_build_reshape(f->b, id, &(struct xnnd_shape){ 0 }) : id;
	for (uint32_t i = 0; i < node->n_inputs; i++)
		in[i] = apply(f, node->inputs[i]);
	return xnnd_build_op(f->b, node->op, node->params, in, node->n_inputs);
}

uint32_t xnnd_fuse_table(struct xnnd_builder *b, uint32_t value, const struct xnnd_affine *out)
{
	struct xnnd_table_params table = { .dtype = out->dtype };
	struct function f = { .b = b };

	if (!find_argument(&f, value) || !f.argument)
		return XNND_NO_VALUE;
	for (int i = 0; i < 256; i++)
		table.entries[i] = (uint8_t)i;
	f.all_bytes = xnnd_build_constant(b, xnnd_build_dtype(b, f.argument), &XNND_SHAPE(256), table.entries);

	uint32_t results =
		xnnd_build_broadcast(b, xnnd_build_quantize_affine(b, apply(&f, value), out), &XNND_SHAPE(256));
	const void *entries = xnnd_build_data(b, results);

	if (!entries)
		return XNND_NO_VALUE;
	memcpy(table.entries, entries, sizeof(table.entries));
	return xnnd_build_reshape(b, XNND_BUILD(b, &xnnd_op_table, &table, f.argument), xnnd_build_shape(b, value));
}
