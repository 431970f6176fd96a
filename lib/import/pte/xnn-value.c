#include "lib/import/pte/xnn-value.h"

#include <math.h>

#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"
#include "lib/ops/unpack.h"

enum {
	TENSOR_DATATYPE,
	TENSOR_RANK,
	TENSOR_DIMS,
	TENSOR_CONSTANT,
	TENSOR_ARGUMENT,
	TENSOR_FLAGS,
	TENSOR_ID,
	TENSOR_DYNAMIC_DATATYPE,
};

enum {
	PLAIN_VALUE = 1,
	QUANTIZED_VALUE
};

enum scheme {
	UNQUANTIZED,
	PER_CHANNEL,
	PER_TENSOR,
	ON_THE_FLY,
	PER_GROUP
};

struct datatype {
	enum xnnd_dtype dtype;
	enum scheme scheme;
	bool has_nibbles;
};

/* By the schema's XNNDatatype. */
static const struct datatype datatypes[] = {
	[1] = { XNND_F32, UNQUANTIZED, false },	 [2] = { XNND_F16, UNQUANTIZED, false },
	[3] = { XNND_I8, PER_TENSOR, false },	 [4] = { XNND_U8, PER_TENSOR, false },
	[5] = { XNND_I32, PER_TENSOR, false },	 [6] = { XNND_I8, PER_CHANNEL, false },
	[7] = { XNND_I32, PER_CHANNEL, false },	 [8] = { XNND_I8, PER_CHANNEL, true },
	[9] = { XNND_F32, ON_THE_FLY, false },	 [10] = { XNND_I8, PER_GROUP, true },
	[11] = { XNND_F32, ON_THE_FLY, false },	 [12] = { XNND_I32, UNQUANTIZED, false },
	[13] = { XNND_F32, UNQUANTIZED, false }, [14] = { XNND_BF16, UNQUANTIZED, false },
};

static uint32_t as_float(struct xnnd_pte *pte, uint32_t x)
{
	const struct xnnd_cast_params params = { XNND_F32 };

	if (pte->program->graph->values[x]->dtype == XNND_F32)
		return x;
	return xnnd_pte_node(pte, &xnnd_op_cast, &params, sizeof(params), &x, 1);
}

static struct xnnd_bytes constant_bytes(const struct xnnd_xnn_payload *payload, uint32_t index)
{
	struct xnnd_fb_vector table = xnnd_fb_vector(payload->graph, XNN_GRAPH_CONSTANTS, XNND_FB_OFFSET);

	if (!table.n)
		return xnnd_pte_inline_data(xnnd_fb_vector(payload->graph, XNN_GRAPH_INLINE_CONSTANTS, XNND_FB_OFFSET),
					    index);

	struct xnnd_fb_table entry = xnnd_fb_table_at(table, index);
	const char *key = xnnd_fb_string(entry, 2);

	if (key && *key)
		return xnnd_pte_named_data(payload->pte, key, xnnd_fb_u64(entry, 1, 0));
	return xnnd_pte_slice(payload->pte, payload->constants, xnnd_fb_u64(entry, 0, 0), xnnd_fb_u64(entry, 1, 0));
}

static uint32_t read_constant(const struct xnnd_xnn_payload *payload, uint32_t index, const struct datatype *type,
			      struct xnnd_shape shape)
{
	struct xnnd_bytes bytes = constant_bytes(payload, index);

	if (!type->has_nibbles || !shape.rank)
		return xnnd_pte_constant(payload->pte, type->dtype, &shape, bytes);

	/* As a node, so that the spread-out copy lasts only until the weights are packed. */
	const struct xnnd_unpack_params params = { .length = shape.dims[shape.rank - 1], .bits = 4 };

	shape.dims[shape.rank - 1] = XNND_DIV_UP(params.length, 2);

	uint32_t packed = xnnd_pte_constant(payload->pte, XNND_U8, &shape, bytes);

	return xnnd_pte_node(payload->pte, &xnnd_op_unpack, &params, sizeof(params), &packed, 1);
}

static void read_tensor_grid(struct xnnd_pte *pte, struct xnnd_fb_table table, struct xnnd_xnn_value *value)
{
	float scale = xnnd_fb_f32(table, 0, 0);
	int64_t zero_point = xnnd_fb_i32(table, 1, 0), element, range[2];

	xnnd_quant_range(&value->quant, range);
	if (!(scale > 0 && scale < INFINITY) || zero_point < range[0] || zero_point > range[1])
		xnnd_pte_corrupt(pte, "value %u has a scale or a zero point out of range", value->id);
	xnnd_element_set_int(value->quant.dtype, &element, 0, zero_point);
	value->scale = xnnd_pte_scalar(pte, XNND_F32, &scale);
	value->zero_point = xnnd_pte_scalar(pte, value->quant.dtype, &element);
	value->is_per_tensor = true;
}

/* The scales are a list of floats, or a constant, which for groups is of bfloat16. */
static void read_channel_grids(const struct xnnd_xnn_payload *payload, struct xnnd_fb_table table, bool grouped,
			       const struct xnnd_shape *shape, struct xnnd_xnn_value *value)
{
	struct xnnd_fb_vector listed = xnnd_fb_vector(table, 0, sizeof(float));
	uint32_t axis = xnnd_fb_u32(table, 1, 0), index = xnnd_fb_u32(table, grouped ? 4 : 2, 0);
	int32_t block = grouped ? xnnd_fb_i32(table, 2, 0) : 1;
	struct xnnd_bytes bytes = { listed.data, listed.n * sizeof(float) };

	if (axis >= (uint32_t)shape->rank || block < 1 || (grouped && (axis != 0 || shape->rank != 2))) {
		xnnd_pte_corrupt(payload->pte, "value %u is quantised along an axis that it lacks", value->id);
		return;
	}

	struct xnnd_shape scales = XNND_SHAPE(shape->dims[axis]);

	value->quant.axis = grouped ? 1 : (int32_t)axis;
	if (grouped) {
		value->quant.block = block;
		scales = XNND_SHAPE(shape->dims[0], XNND_DIV_UP(shape->dims[1], block));
	}
	if (index)
		bytes = constant_bytes(payload, index);
	value->scale = xnnd_pte_constant(payload->pte, grouped && index ? XNND_BF16 : XNND_F32, &scales, bytes);
	value->scale = as_float(payload->pte, value->scale);
}

static const struct datatype *read_datatype(struct xnnd_pte *pte, struct xnnd_fb_table tensor, unsigned scheme)
{
	uint16_t code = xnnd_fb_u16(tensor, TENSOR_DATATYPE, 0);

	if (code >= XNND_COUNT(datatypes) || !datatypes[code].dtype || scheme != datatypes[code].scheme) {
		xnnd_program_refuse(pte->program, "XNNPACK datatype %u with quantisation %u", code, scheme);
		return NULL;
	}
	return &datatypes[code];
}

struct xnnd_shape xnnd_xnn_read_list(struct xnnd_pte *pte, struct xnnd_fb_table table, unsigned field)
{
	struct xnnd_fb_vector list = xnnd_fb_vector(table, field, sizeof(uint32_t));
	struct xnnd_shape shape = { .rank = (int)XNND_MIN(list.n, XNND_MAX_RANK) };

	if (list.n > XNND_MAX_RANK)
		xnnd_pte_corrupt(pte, "a list has entries for %u axes", list.n);
	for (int i = 0; i < shape.rank; i++)
		shape.dims[i] = xnnd_fb_u32_at(list, (uint32_t)i);
	return shape;
}

struct xnnd_xnn_value xnnd_xnn_value_read(const struct xnnd_xnn_payload *payload, struct xnnd_fb_table entry)
{
	struct xnnd_pte *pte = payload->pte;
	bool is_quantized = xnnd_fb_u8(entry, 0, 0) == QUANTIZED_VALUE;
	struct xnnd_fb_table outer = xnnd_fb_table(entry, 1), tensor = is_quantized ? xnnd_fb_table(outer, 0) : outer;
	const struct datatype *type = read_datatype(pte, tensor, is_quantized ? xnnd_fb_u8(outer, 1, 0) : UNQUANTIZED);
	struct xnnd_shape shape = xnnd_xnn_read_list(pte, tensor, TENSOR_DIMS);
	uint32_t flags = xnnd_fb_u32(tensor, TENSOR_FLAGS, 0), constant = xnnd_fb_u32(tensor, TENSOR_CONSTANT, 0);
	struct xnnd_xnn_value value = {
		.id = xnnd_fb_u32(tensor, TENSOR_ID, 0),
		.argument = xnnd_fb_u32(tensor, TENSOR_ARGUMENT, 0),
		.is_input = flags & 1,
		.is_output = flags & 2,
		.rank = shape.rank,
	};

	if (!type || xnnd_pte_is_refused(pte))
		return value;
	value.is_dynamic = type->scheme == ON_THE_FLY || xnnd_fb_u16(tensor, TENSOR_DYNAMIC_DATATYPE, 0);
	value.quant =
		(struct xnnd_quant_params){ type->dtype, .min = -8 * type->has_nibbles, .max = 7 * type->has_nibbles };
	if (type->scheme == PER_TENSOR)
		read_tensor_grid(pte, xnnd_fb_table(outer, 2), &value);
	else if (type->scheme == PER_CHANNEL || type->scheme == PER_GROUP)
		read_channel_grids(payload, xnnd_fb_table(outer, 2), type->scheme == PER_GROUP, &shape, &value);
	if (constant)
		value.stored = read_constant(payload, constant, type, shape);
	return value;
}

static uint32_t convert(struct xnnd_pte *pte, const struct xnnd_op *op, uint32_t x, const struct xnnd_xnn_value *value)
{
	const uint32_t in[] = { x, value->scale, value->zero_point };

	return xnnd_pte_node(pte, op, &value->quant, sizeof(value->quant), in, XNND_COUNT(in));
}

/* Moves the integers rather than the floats, so that the weights' dequantisation stays next to their reader. */
static struct xnnd_xnn_value with_ends_swapped(struct xnnd_pte *pte, struct xnnd_xnn_value value)
{
	struct xnnd_transpose_params params = { 0 };
	int last = value.rank - 1;

	for (int i = 0; i <= last; i++)
		params.perm[i] = i == 0 ? last : i == last ? 0 : i;
	value.stored = xnnd_pte_node(pte, &xnnd_op_transpose, &params, sizeof(params), &value.stored, 1);
	value.quant.axis = value.is_per_tensor ? 0 : params.perm[value.quant.axis];
	if (value.quant.block)
		value.scale = xnnd_pte_node(pte, &xnnd_op_transpose, &params, sizeof(params), &value.scale, 1);
	return value;
}

uint32_t xnnd_xnn_value_load(struct xnnd_pte *pte, const struct xnnd_xnn_value *value, bool swap_ends)
{
	struct xnnd_xnn_value x = swap_ends ? with_ends_swapped(pte, *value) : *value;

	return x.scale ? convert(pte, &xnnd_op_dequantize, x.stored, &x) : as_float(pte, x.stored);
}

void xnnd_xnn_value_store(struct xnnd_pte *pte, struct xnnd_xnn_value *value, uint32_t real)
{
	value->stored = value->scale ? convert(pte, &xnnd_op_quantize, real, value) : real;
}

static double scalar_of(const struct xnnd_graph *graph, uint32_t id)
{
	return id ? xnnd_element_get(graph->values[id]->dtype, graph->values[id]->data, 0) : NAN;
}

bool xnnd_xnn_value_same_grid(struct xnnd_pte *pte, const struct xnnd_xnn_value *a, const struct xnnd_xnn_value *b)
{
	const struct xnnd_graph *graph = pte->program->graph;

	return a->is_per_tensor && b->is_per_tensor && a->quant.dtype == b->quant.dtype &&
	       scalar_of(graph, a->scale) == scalar_of(graph, b->scale) &&
	       scalar_of(graph, a->zero_point) == scalar_of(graph, b->zero_point);
}
