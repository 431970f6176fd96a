#include "lib/import/pte/type.h"

#include "lib/graph/later.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/movement.h"

#define COMPLEX64 9

/* By the schema's ScalarType. */
static const struct {
	enum xnnd_dtype dtype;
	const char *name; /* of one that is not supported */
} scalar_types[] = {
	[0] = { XNND_U8, NULL },	  [1] = { XNND_I8, NULL },	   [2] = { XNND_I16, NULL },
	[3] = { XNND_I32, NULL },	  [4] = { XNND_I64, NULL },	   [5] = { XNND_F16, NULL },
	[6] = { XNND_F32, NULL },	  [7] = { XNND_F64, NULL },	   [8] = { .name = "complex32" },
	[COMPLEX64] = { XNND_F32, NULL }, [10] = { .name = "complex128" }, [11] = { XNND_BOOL, NULL },
	[12] = { .name = "qint8" },	  [13] = { .name = "quint8" },	   [14] = { .name = "qint32" },
	[15] = { XNND_BF16, NULL },	  [16] = { .name = "quint4x2" },   [17] = { .name = "quint2x4" },
	[22] = { .name = "bits16" },	  [23] = { .name = "float8" },	   [24] = { .name = "float8" },
	[25] = { .name = "float8" },	  [26] = { .name = "float8" },	   [27] = { XNND_U16, NULL },
	[28] = { XNND_U32, NULL },	  [29] = { XNND_U64, NULL },
};

static bool read_shape(struct xnnd_pte *pte, struct xnnd_fb_table tensor, struct xnnd_pte_type *type)
{
	struct xnnd_fb_vector sizes = xnnd_fb_vector(tensor, PTE_TENSOR_SIZES, sizeof(int32_t));
	struct xnnd_fb_vector order = xnnd_fb_vector(tensor, PTE_TENSOR_DIM_ORDER, 1);
	unsigned seen = 0;

	if (sizes.n + type->is_complex > XNND_MAX_RANK) {
		xnnd_program_refuse(pte->program, "tensors with more than %d dimensions", XNND_MAX_RANK);
		return false;
	}
	type->shape.rank = (int)sizes.n;
	for (uint32_t i = 0; i < sizes.n; i++) {
		type->shape.dims[i] = xnnd_fb_i32_at(sizes, i);
		type->order[i] = order.n ? xnnd_fb_u8_at(order, i) : (uint8_t)i;
		if (type->shape.dims[i] >= 0 && type->order[i] < sizes.n)
			seen |= 1u << type->order[i];
	}
	if (type->is_complex) {
		type->order[type->shape.rank] = (uint8_t)type->shape.rank;
		type->shape.dims[type->shape.rank++] = 2;
	}
	if (seen == (1u << sizes.n) - 1 && (type->dynamism != PTE_STATIC || xnnd_shape_is_valid(&type->shape)))
		return true;
	xnnd_pte_corrupt(pte, "a tensor's shape %s or its dim order is not valid", xnnd_shape_text(&type->shape).text);
	return false;
}

struct xnnd_pte_type xnnd_pte_type_of(struct xnnd_pte *pte, struct xnnd_fb_table tensor)
{
	uint8_t code = xnnd_fb_u8(tensor, PTE_TENSOR_DTYPE, 0), dynamism = xnnd_fb_u8(tensor, PTE_TENSOR_DYNAMISM, 0);
	bool is_listed = code < XNND_COUNT(scalar_types);
	struct xnnd_pte_type type = {
		.dtype = is_listed ? scalar_types[code].dtype : XNND_DTYPE_NONE,
		.dynamism = XNND_MIN(dynamism, PTE_UNBOUNDED),
		.is_complex = code == COMPLEX64,
	};

	if (is_listed && scalar_types[code].name)
		xnnd_program_refuse(pte->program, "%s tensors", scalar_types[code].name);
	else if (!type.dtype)
		xnnd_program_refuse(pte->program, "tensors of scalar type %u", code);
	else if (xnnd_fb_i32(tensor, PTE_TENSOR_STORAGE_OFFSET, 0) || xnnd_fb_u8(tensor, PTE_TENSOR_LAYOUT, 0))
		xnnd_program_refuse(pte->program, "tensors that are sparse or have a storage offset");
	else if (read_shape(pte, tensor, &type))
		return type;
	return (struct xnnd_pte_type){ .dtype = XNND_F32 };
}

/* The file does not say which dimensions vary, but one that is bounded by 1 cannot. */
static uint32_t label_value(struct xnnd_pte *pte, uint32_t id, const struct xnnd_pte_type *type)
{
	if (id == XNND_NO_VALUE)
		return id;

	struct xnnd_value *value = pte->program->graph->values[id];

	value->dtype = type->dtype;
	value->shape = type->shape;
	for (int i = 0; i < type->shape.rank - type->is_complex; i++)
		if (type->dynamism == PTE_UNBOUNDED || (type->dynamism == PTE_BOUNDED && type->shape.dims[i] > 1))
			value->shape.dims[i] = XNND_DIM_OPEN;
	return id;
}

uint32_t xnnd_pte_declare(struct xnnd_pte *pte, const struct xnnd_pte_type *type)
{
	return label_value(pte, xnnd_graph_add_value(pte->program->graph, type->dtype, NULL), type);
}

uint32_t xnnd_pte_declare_result(struct xnnd_pte *pte, const struct xnnd_pte_type *type)
{
	return xnnd_pte_declare(pte, type->is_number ? &(struct xnnd_pte_type){ 0 } : type);
}

struct xnnd_shape xnnd_pte_memory_shape(const struct xnnd_pte_type *type)
{
	struct xnnd_shape shape = type->shape;

	for (int i = 0; i < shape.rank; i++)
		shape.dims[i] = type->shape.dims[type->order[i]];
	return shape;
}

static uint32_t fail_shape(struct xnnd_builder *b, uint32_t value, const struct xnnd_pte_type *type)
{
	return xnnd_build_fail(b, -EINVAL, "a tensor is %s, where the program declares %s%s",
			       xnnd_shape_text(xnnd_build_shape(b, value)).text, type->dynamism ? "at most " : "",
			       xnnd_shape_text(&type->shape).text);
}

static uint32_t conform(struct xnnd_builder *b, uint32_t value, const struct xnnd_pte_type *type)
{
	const struct xnnd_shape *shape = xnnd_build_shape(b, value);

	/* XNNPACK has no scalars, and ExecuTorch is loose about them. */
	if (type->dynamism == PTE_STATIC && xnnd_shape_count(shape) == 1 && xnnd_shape_count(&type->shape) == 1)
		value = xnnd_build_reshape(b, value, &type->shape);
	else if (type->dynamism ? shape->rank != type->shape.rank : !xnnd_shape_equal(shape, &type->shape))
		return fail_shape(b, value, type);
	return type->is_number ? value : xnnd_build_cast(b, value, type->dtype);
}

static void expand_conform(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	*out = conform(b, *in, node->params);
}

uint32_t xnnd_pte_conform(struct xnnd_builder *b, uint32_t value, const struct xnnd_pte_type *type)
{
	static const struct xnnd_op op = { .name = "conform", .expand = expand_conform };

	return xnnd_build_later(b, &op, type, NULL, &value, 1);
}

static uint32_t reorder(struct xnnd_builder *b, uint32_t value, const struct xnnd_pte_type *type, bool to_memory)
{
	int perm[XNND_MAX_RANK] = { 0 };

	if (xnnd_build_rank(b, value) != type->shape.rank)
		return fail_shape(b, value, type);
	for (int i = 0; i < type->shape.rank; i++)
		perm[to_memory ? i : type->order[i]] = to_memory ? type->order[i] : i;
	return xnnd_build_transpose(b, value, perm);
}

static void expand_to_memory(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	*out = xnnd_build_rank(b, *in) ? reorder(b, *in, node->params, true) : xnnd_build_unsqueeze(b, *in, 0);
}

static void expand_from_memory(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pte_type *type = node->params;

	*out = xnnd_pte_conform(b, type->shape.rank ? reorder(b, *in, type, false) : *in, type);
}

static void expand_view(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pte_type *type = node->params;

	if (xnnd_build_dtype(b, *in) != type->dtype)
		xnnd_build_fail(b, -EBADMSG, "a view has another type than its base");
	*out = xnnd_build_reshape(b, *in, &type->shape);
}

static void expand_zeros(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in XNND_UNUSED,
			 uint32_t *out)
{
	const struct xnnd_pte_type *type = node->params;

	*out = xnnd_build_full(b, type->dtype, &type->shape, 0);
}

static void expand_bounds(struct xnnd_builder *b, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_pte_type *type = node->params;
	const struct xnnd_shape *shape = xnnd_build_shape(b, *in);

	*out = *in;
	for (int i = 0; i < shape->rank; i++)
		if (shape->dims[i] > type->shape.dims[i])
			*out = fail_shape(b, *in, type);
}

#define TYPED_OP(hook) { .name = #hook, .min_inputs = 1, .max_inputs = 1, .expand = expand_##hook }

static const struct xnnd_op op_to_memory = TYPED_OP(to_memory), op_from_memory = TYPED_OP(from_memory),
			    op_view = TYPED_OP(view), op_bounds = TYPED_OP(bounds),
			    op_zeros = { .name = "zeros", .expand = expand_zeros };

static uint32_t add_typed(struct xnnd_pte *pte, const struct xnnd_op *op, uint32_t value,
			  const struct xnnd_pte_type *type)
{
	return label_value(pte, xnnd_pte_node(pte, op, type, sizeof(*type), &value, op->max_inputs), type);
}

uint32_t xnnd_pte_to_memory_order(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type)
{
	return xnnd_pte_node(pte, &op_to_memory, type, sizeof(*type), &value, 1);
}

uint32_t xnnd_pte_from_memory_order(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type)
{
	return add_typed(pte, &op_from_memory, value, type);
}

uint32_t xnnd_pte_view_as(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type)
{
	return add_typed(pte, &op_view, value, type);
}

uint32_t xnnd_pte_zeros(struct xnnd_pte *pte, const struct xnnd_pte_type *type)
{
	return add_typed(pte, &op_zeros, XNND_NO_VALUE, type);
}

uint32_t xnnd_pte_check_bounds(struct xnnd_pte *pte, uint32_t value, const struct xnnd_pte_type *type)
{
	return type->dynamism == PTE_BOUNDED ? add_typed(pte, &op_bounds, value, type) : value;
}
