/* tensor.c: a tensor's type, shape, data and quantisation. */
#include <inttypes.h>
#include <math.h>

#include "lib/import/tflite/scope.h"

#define TENSOR_WORK 1024
#define RESOURCE_TYPE 13
#define BLOCKWISE_DETAILS 2

enum {
	TENSOR_SHAPE,
	TENSOR_TYPE,
	TENSOR_BUFFER,
	TENSOR_NAME,
	TENSOR_QUANTIZATION,
	TENSOR_IS_VARIABLE,
	TENSOR_SPARSITY,
	TENSOR_SHAPE_SIGNATURE,
	TENSOR_HAS_RANK,
	TENSOR_EXTERNAL_BUFFER = 10,
};
enum {
	BUFFER_DATA,
	BUFFER_OFFSET,
	BUFFER_SIZE
};
enum {
	QUANT_SCALES = 2,
	QUANT_ZERO_POINTS,
	QUANT_DETAILS_TYPE,
	QUANT_DETAILS,
	QUANT_AXIS
};
enum {
	BLOCK_SCALES,
	BLOCK_ZERO_POINTS,
	BLOCK_SIZE,
	BLOCK_SHAPE
};

struct type {
	const char *name; /* if it is not always supported */
	enum xnnd_dtype dtype;
	bool is_complex;
	unsigned bits; /* if several share a byte */
};

static const struct type types[] = {
	{ .dtype = XNND_F32 },
	{ .dtype = XNND_F16 },
	{ .dtype = XNND_I32 },
	{ .dtype = XNND_U8 },
	{ .dtype = XNND_I64 },
	{ .name = "string" },
	{ .dtype = XNND_BOOL },
	{ .dtype = XNND_I16 },
	{ .dtype = XNND_F32, .is_complex = true },
	{ .dtype = XNND_I8 },
	{ .dtype = XNND_F64 },
	{ .dtype = XNND_F64, .is_complex = true },
	{ .dtype = XNND_U64 },
	[RESOURCE_TYPE] = { .name = "resource" },
	{ .name = "variant" },
	{ .dtype = XNND_U32 },
	{ .dtype = XNND_U16 },
	{ .name = "int4", .dtype = XNND_I8, .bits = 4 },
	{ .dtype = XNND_BF16 },
	{ .name = "int2", .dtype = XNND_I8, .bits = 2 },
	{ .name = "uint4", .dtype = XNND_U8, .bits = 4 },
	{ .name = "float8_e4m3fn" },
	{ .name = "float8_e5m2" },
};

static int read_shape(struct tfl_model *model, struct xnnd_fb_table table, struct tfl_tensor *tensor)
{
	struct xnnd_fb_vector dims = xnnd_fb_vector(table, TENSOR_SHAPE, sizeof(int32_t));
	struct xnnd_fb_vector open = xnnd_fb_vector(table, TENSOR_SHAPE_SIGNATURE, sizeof(int32_t));
	struct xnnd_shape *shape = &tensor->default_shape;

	if (dims.n + tensor->is_complex > XNND_MAX_RANK) {
		xnnd_program_refuse(model->program, "tensors of more than %d axes", XNND_MAX_RANK);
		tensor->dtype = XNND_DTYPE_NONE;
		return 0;
	}
	for (uint32_t i = 0; i < dims.n; i++) {
		int32_t dim = xnnd_fb_i32_at(dims, i);
		bool is_open = dim == XNND_DIM_OPEN || (open.n == dims.n && xnnd_fb_i32_at(open, i) < 0);

		shape->dims[shape->rank++] = dim == XNND_DIM_OPEN ? 1 : dim;
		tensor->shape.dims[i] = is_open ? XNND_DIM_OPEN : dim;
	}
	if (tensor->is_complex)
		tensor->shape.dims[shape->rank] = shape->dims[shape->rank] = 2;
	shape->rank += tensor->is_complex;
	tensor->shape.rank = dims.n || xnnd_fb_u8(table, TENSOR_HAS_RANK, 0) ? shape->rank : XNND_RANK_UNKNOWN;
	if (!xnnd_shape_is_valid(shape))
		return xnnd_tfl_malformed(model, "the shape %s is negative or past the limit of %d elements",
					  xnnd_shape_text(shape).text, XNND_MAX_ELEMENTS);
	return 0;
}

/* A file of more than 2 GB keeps its buffers after the FlatBuffer. */
int xnnd_tfl_find_bytes(struct tfl_model *model, uint32_t index, struct xnnd_bytes *out)
{
	if (index == 0 && model->buffers.n == 0)
		return 0;
	if (index >= model->buffers.n)
		return xnnd_tfl_malformed(model, "there is no buffer %u", index);

	struct xnnd_fb_table buffer = xnnd_fb_table_at(model->buffers, index);
	struct xnnd_fb_vector inside = xnnd_fb_vector(buffer, BUFFER_DATA, 1);
	uint64_t offset = xnnd_fb_u64(buffer, BUFFER_OFFSET, 0), size = xnnd_fb_u64(buffer, BUFFER_SIZE, 0);
	struct xnnd_reader r = xnnd_reader_of(model->file.data, model->file.size);

	*out = (struct xnnd_bytes){ inside.data, inside.n };
	if (offset <= 1)
		return 0;
	xnnd_reader_seek(&r, offset);
	*out = (struct xnnd_bytes){ xnnd_reader_take(&r, size), (size_t)size };
	return r.failed ? xnnd_tfl_malformed(model, "buffer %u lies past the end of the file", index) : 0;
}

static int read_data(struct tfl_model *model, struct xnnd_fb_table table, const struct type *type,
		     struct tfl_tensor *tensor)
{
	struct xnnd_fb_table sparsity = xnnd_fb_table(table, TENSOR_SPARSITY);
	size_t size = xnnd_tensor_bytes(tensor->dtype, &tensor->default_shape);
	size_t stored = type->bits ? XNND_DIV_UP(size * type->bits, 8) : size;
	struct xnnd_bytes bytes = { 0 };
	int rc = xnnd_tfl_find_bytes(model, xnnd_fb_u32(table, TENSOR_BUFFER, 0), &bytes);

	if (rc)
		return rc;
	if (type->bits && (!bytes.size || sparsity.pos)) {
		xnnd_program_refuse(model->program, "%s tensors other than dense constants", type->name);
		return 0;
	}
	if (!size)
		tensor->data = model->file.data;
	if (!size || (!bytes.size && !sparsity.pos))
		return 0;
	if (!sparsity.pos && bytes.size < stored)
		return xnnd_tfl_malformed(model, "%s%s needs %zu bytes, but its buffer has %zu",
					  xnnd_dtype_name(tensor->dtype), xnnd_shape_text(&tensor->default_shape).text,
					  stored, bytes.size);
	if ((rc = xnnd_tfl_spend(model, size)))
		return rc;
	tensor->data = bytes.data;
	if (!sparsity.pos && !type->bits)
		return 0;

	uint8_t *dense = xnnd_graph_alloc_tensor(model->program->graph, tensor->dtype, &tensor->default_shape);

	if (!(tensor->data = dense))
		return -ENOMEM;
	if (sparsity.pos)
		return xnnd_tfl_densify(model, sparsity, tensor, bytes, dense);
	xnnd_import_widen(bytes.data, size, type->bits, type->dtype == XNND_I8, dense);
	return 0;
}

static int read_unquantized(struct tfl_model *model, struct xnnd_fb_table table, struct tfl_tensor *tensor)
{
	unsigned number = xnnd_fb_u8(table, TENSOR_TYPE, 0);
	const struct type *type = number < XNND_COUNT(types) ? &types[number] : NULL;

	tensor->name = xnnd_fb_string(table, TENSOR_NAME);
	tensor->is_variable = xnnd_fb_u8(table, TENSOR_IS_VARIABLE, 0) && number != RESOURCE_TYPE;
	tensor->is_resource = number == RESOURCE_TYPE;
	if (!type) {
		xnnd_program_refuse(model->program, "tensors of type %u", number);
		return 0;
	}
	if (!type->dtype && !tensor->is_resource)
		xnnd_program_refuse(model->program, "%s tensors", type->name);
	if (xnnd_fb_u32(table, TENSOR_EXTERNAL_BUFFER, 0))
		xnnd_program_refuse(model->program, "weights in another file");
	tensor->dtype = type->dtype;
	tensor->is_complex = type->is_complex;
	if (type->bits) {
		struct xnnd_quant_params *params = &tensor->quantization.params;

		params->min = type->dtype == XNND_I8 ? -(1 << (type->bits - 1)) : 0;
		params->max = params->min + (1 << type->bits) - 1;
	}

	int rc = read_shape(model, table, tensor);

	return rc || !tensor->dtype ? rc : read_data(model, table, type, tensor);
}

/* A constant that expand functions adopt. NULL if memory is out. */
static const struct xnnd_value *add_constant(struct tfl_model *model, enum xnnd_dtype dtype,
					     const struct xnnd_shape *shape, const void *data)
{
	struct xnnd_graph *graph = model->program->graph;
	uint32_t id = xnnd_graph_add_constant(graph, dtype, shape, data);

	return id ? graph->values[id] : NULL;
}

static int read_zero_points(struct tfl_model *model, struct xnnd_fb_vector stored, struct tfl_tensor *tensor)
{
	struct tfl_quantization *q = &tensor->quantization;
	size_t count = xnnd_shape_count(&q->scales->shape);
	void *points = xnnd_graph_alloc_tensor(model->program->graph, tensor->dtype, &q->scales->shape);
	bool any = false;

	if (!points)
		return -ENOMEM;
	if (stored.n > 1 && stored.n != count)
		return xnnd_tfl_malformed(model, "it has %zu scales but %u zero points", count, stored.n);
	for (size_t i = 0; stored.n && i < count; i++) {
		int64_t point = xnnd_fb_i64_at(stored, stored.n > 1 ? i : 0);

		xnnd_element_set_int(tensor->dtype, points, i, point);
		if (xnnd_element_get_int(tensor->dtype, points, i) != point || point != (int32_t)point)
			return xnnd_tfl_malformed(model, "%" PRId64 " is no zero point for %s", point,
						  xnnd_dtype_name(tensor->dtype));
		any |= point != 0;
		q->zero_point = count == 1 ? (int32_t)point : 0;
	}
	return !any || (q->zero_points = add_constant(model, tensor->dtype, &q->scales->shape, points)) ? 0 : -ENOMEM;
}

static int read_affine(struct tfl_model *model, struct xnnd_fb_table table, struct tfl_tensor *tensor)
{
	struct xnnd_fb_vector scales = xnnd_fb_vector(table, QUANT_SCALES, sizeof(float));
	struct tfl_quantization *q = &tensor->quantization;
	struct xnnd_shape shape = { scales.n > 1, { scales.n } };
	int rc = xnnd_tfl_spend(model, scales.n * UINT64_C(32));

	/* Some converters write a scale of 0 for a tensor that has none. */
	if (rc || !scales.n || (scales.n == 1 && xnnd_fb_f32_at(scales, 0) == 0 && !tensor->data))
		return rc;
	for (uint32_t i = 0; i < scales.n; i++)
		if (!isfinite(xnnd_fb_f32_at(scales, i)))
			return xnnd_tfl_malformed(model, "a scale is not a finite number");
	if (!(q->scales = add_constant(model, XNND_F32, &shape, scales.data)))
		return -ENOMEM;
	q->scale = scales.n == 1 ? xnnd_fb_f32_at(scales, 0) : 0;
	/* A depthwise convolution's bias may name the axis of the weights. */
	q->params.axis = scales.n > 1 && tensor->default_shape.rank > 1 ? xnnd_fb_i32(table, QUANT_AXIS, 0) : 0;
	return read_zero_points(model, xnnd_fb_vector(table, QUANT_ZERO_POINTS, sizeof(int64_t)), tensor);
}

/* The constant tensor @number, as a value of @shape. */
static int read_block_table(struct tfl_scope *scope, int32_t number, const struct xnnd_shape *shape,
			    const struct xnnd_value **out)
{
	struct tfl_tensor table = { 0 };
	int rc;

	if ((uint32_t)number >= scope->tensors.n)
		return xnnd_tfl_malformed(scope->model, "there is no tensor %d for its blocks", number);
	if ((rc = read_unquantized(scope->model, xnnd_fb_table_at(scope->tensors, (uint32_t)number), &table)))
		return rc;
	if (!table.data || xnnd_shape_count(&table.default_shape) != xnnd_shape_count(shape))
		return xnnd_tfl_malformed(scope->model, "tensor %d is not a constant with an element for each block",
					  number);
	return (*out = add_constant(scope->model, table.dtype, shape, table.data)) ? 0 : -ENOMEM;
}

static int read_blockwise(struct tfl_scope *scope, struct xnnd_fb_table table, struct tfl_tensor *tensor)
{
	struct xnnd_fb_table details = xnnd_fb_table(table, QUANT_DETAILS);
	struct tfl_quantization *q = &tensor->quantization;
	struct xnnd_shape shape = tensor->default_shape;
	int32_t zero_points = xnnd_fb_i32(details, BLOCK_ZERO_POINTS, 0);
	int rc;

	q->params.axis = 1;
	q->params.block = xnnd_fb_i32(details, BLOCK_SIZE, 0);
	if (shape.rank != 2 || q->params.block < 1 || shape.dims[1] % q->params.block ||
	    xnnd_fb_vector(details, BLOCK_SHAPE, sizeof(int32_t)).n) {
		xnnd_program_refuse(scope->model->program,
				    "quantisation in blocks that are not equal parts of a matrix's rows");
		return 0;
	}
	shape.dims[1] /= q->params.block;
	if ((rc = read_block_table(scope, xnnd_fb_i32(details, BLOCK_SCALES, 0), &shape, &q->scales)) ||
	    zero_points < 0)
		return rc;
	return read_block_table(scope, zero_points, &shape, &q->zero_points);
}

int xnnd_tfl_read_tensor(struct tfl_scope *scope, uint32_t number, const struct tfl_tensor **out)
{
	struct tfl_model *model = scope->model;
	struct xnnd_fb_table table = xnnd_fb_table_at(scope->tensors, number);
	struct xnnd_fb_table quantization = xnnd_fb_table(table, TENSOR_QUANTIZATION);
	unsigned details = xnnd_fb_u8(quantization, QUANT_DETAILS_TYPE, 0);
	struct tfl_tensor *tensor = xnnd_tfl_alloc(model, 1, sizeof(*tensor));
	int rc = tensor ? xnnd_tfl_spend(model, TENSOR_WORK) : -ENOMEM;

	if (rc || (rc = read_unquantized(model, table, tensor)))
		return rc;
	*out = tensor;
	tensor->quantization.params.dtype = tensor->dtype;
	if (!tensor->dtype || xnnd_dtype_is_float(tensor->dtype) || tensor->dtype == XNND_BOOL)
		return 0;
	if (details == BLOCKWISE_DETAILS)
		return read_blockwise(scope, quantization, tensor);
	if (details)
		xnnd_program_refuse(model->program, "%s quantisation", details == 1 ? "custom" : "multi-axis");
	return read_affine(model, quantization, tensor);
}
