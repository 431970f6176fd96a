/*
 * sparse.c: expands a sparse constant. It is stored as a tree with a level for each axis, in any order, and then one
 * for each axis of a block. A level is dense, or compressed as the rows of a CSR matrix are.
 */
#include "lib/import/tflite/scope.h"

#define MAX_LEVELS (2 * XNND_MAX_RANK)

enum {
	SPARSITY_ORDER,
	SPARSITY_BLOCK_MAP,
	SPARSITY_LEVELS
};
enum {
	LEVEL_FORMAT,
	LEVEL_SIZE,
	LEVEL_SEGMENTS_TYPE,
	LEVEL_INDICES_TYPE = 4
};
enum {
	INDEX_I32 = 1,
	INDEX_U16,
	INDEX_U8
};

struct level {
	bool is_compressed;
	uint64_t size, stride; /* in elements of the dense tensor */
	struct xnnd_fb_vector segments, indices;
};

struct tree {
	struct level levels[MAX_LEVELS];
	uint32_t n_levels;
	struct xnnd_reader values;
	size_t element_size;
	uint8_t *dense;
	uint64_t visits_left;
};

static struct xnnd_fb_vector read_indices(struct xnnd_fb_table level, unsigned type_field)
{
	unsigned type = xnnd_fb_u8(level, type_field, 0);

	return xnnd_fb_vector(xnnd_fb_table(level, type_field + 1), 0,
			      type == INDEX_U8	  ? 1
			      : type == INDEX_U16 ? 2
						  : 4);
}

/* Past the end, a number that no check accepts. */
static uint64_t index_at(struct xnnd_fb_vector vector, uint64_t i)
{
	if (i >= vector.n)
		return UINT64_MAX;
	if (vector.element_size == 1)
		return xnnd_fb_u8_at(vector, i);
	return vector.element_size == 2 ? xnnd_fb_u16_at(vector, i) : xnnd_fb_u32_at(vector, i);
}

/* @position counts the nodes of the level above. */
static bool fill(struct tree *tree, uint32_t depth, uint64_t position, uint64_t offset)
{
	if (!tree->visits_left--)
		return false;
	if (depth == tree->n_levels) {
		const uint8_t *value = xnnd_reader_take(&tree->values, tree->element_size);

		if (value)
			memcpy(tree->dense + offset * tree->element_size, value, tree->element_size);
		return value != NULL;
	}

	const struct level *level = &tree->levels[depth];
	uint64_t begin = level->is_compressed ? index_at(level->segments, position) : position * level->size;
	uint64_t end = level->is_compressed ? index_at(level->segments, position + 1) : begin + level->size;

	for (uint64_t i = begin; i < end; i++) {
		uint64_t index = level->is_compressed ? index_at(level->indices, i) : i - begin;

		if (index >= level->size || !fill(tree, depth + 1, i, offset + index * level->stride))
			return false;
	}
	return begin <= end && end != UINT64_MAX;
}

/* Finds each level's size and stride. Every axis must have one level, and blocks must tile the tensor. */
static bool lay_out(struct tree *tree, struct xnnd_fb_table sparsity, const struct xnnd_shape *shape)
{
	struct xnnd_fb_vector order = xnnd_fb_vector(sparsity, SPARSITY_ORDER, sizeof(int32_t));
	struct xnnd_fb_vector block_map = xnnd_fb_vector(sparsity, SPARSITY_BLOCK_MAP, sizeof(int32_t));
	struct xnnd_fb_vector levels = xnnd_fb_vector(sparsity, SPARSITY_LEVELS, XNND_FB_OFFSET);
	uint32_t rank = (uint32_t)shape->rank, seen = 0;
	uint64_t block[XNND_MAX_RANK] = { 0 };

	if (block_map.n > rank || order.n != rank + block_map.n || levels.n != order.n)
		return false;
	tree->n_levels = order.n;
	for (uint32_t i = order.n; i-- > 0;) {
		struct xnnd_fb_table table = xnnd_fb_table_at(levels, i);
		struct level *level = &tree->levels[i];
		uint32_t dim = xnnd_fb_u32_at(order, i), format = xnnd_fb_u8(table, LEVEL_FORMAT, 0);

		if (dim >= order.n || seen & 1u << dim || (dim < rank) != (i < rank) || format > 1)
			return false;
		seen |= 1u << dim;

		uint32_t axis = dim < rank ? dim : xnnd_fb_u32_at(block_map, dim - rank);

		if (axis >= rank)
			return false;
		*level = (struct level){ format == 1, xnnd_fb_u32(table, LEVEL_SIZE, 0),
					 xnnd_shape_span(shape, (int)axis + 1, shape->rank),
					 read_indices(table, LEVEL_SEGMENTS_TYPE),
					 read_indices(table, LEVEL_INDICES_TYPE) };
		if (dim >= rank) {
			if (block[axis] || !level->size || (uint64_t)shape->dims[axis] % level->size)
				return false;
			block[axis] = level->size;
			continue;
		}
		level->stride *= XNND_MAX(block[axis], 1);
		level->size = (uint64_t)shape->dims[axis] / XNND_MAX(block[axis], 1);
	}
	return true;
}

int xnnd_tfl_densify(struct tfl_model *model, struct xnnd_fb_table sparsity, const struct tfl_tensor *tensor,
		     struct xnnd_bytes values, uint8_t *dense)
{
	struct tree tree = {
		.values = xnnd_reader_of(values.data, values.size),
		.element_size = xnnd_dtype_size(tensor->dtype),
		.visits_left = (uint64_t)xnnd_shape_count(&tensor->default_shape) * (MAX_LEVELS + 1),
	};

	tree.dense = dense;
	if (!lay_out(&tree, sparsity, &tensor->default_shape))
		return xnnd_tfl_malformed(model, "its sparse layout does not fit %s",
					  xnnd_shape_text(&tensor->default_shape).text);
	if (!fill(&tree, 0, 0, 0))
		return xnnd_tfl_malformed(model, "its sparse indices do not fit its shape and its data");
	return 0;
}
