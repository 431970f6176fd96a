/* compact-pack.c: finds the narrow weights behind a linear layer's floats, and lays them out in panels. */
#include <string.h>

#include "lib/base/half.h"
#include "lib/kernels/qnibble.h"
#include "lib/ops/copy.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/quantize.h"
#include "lib/tuned/compact.h"

/* Fewer weights fit a near cache as floats, which are then faster. Integers start sooner, as they save more. */
#define MIN_INTEGERS (1 << 14)
#define MIN_HALVES (1 << 16)
/* A row takes turns between panels block by block, so blocks are cut short: to eight cache lines or so, for 16 columns.
 */
#define HALVES_BLOCK 16
#define MAX_INTEGERS_BLOCK 64

enum {
	VALUES,
	SCALES,
	ZEROS
};

struct pack_params {
	struct xnnd_compact_layout layout;
	uint32_t unused;
	int64_t outputs, scale_step, scale_block;
};

/* What makes a stored integer one of the panel: nibbles are unsigned there, and bytes signed. */
static uint8_t offset_of(enum xnnd_compact_kind kind, enum xnnd_dtype dtype)
{
	if (kind == XNND_COMPACT_NIBBLES)
		return dtype == XNND_I8 ? 8 : 0;
	return dtype == XNND_U8 ? 128 : 0;
}

static size_t packed_bytes(const struct xnnd_compact_layout *layout, int64_t outputs)
{
	return XNND_DIV_UP((size_t)outputs, layout->columns) * xnnd_compact_panel_bytes(layout);
}

static int infer_pack(const struct xnnd_call *call, struct xnnd_tensor *out, struct xnnd_error *err XNND_UNUSED)
{
	const struct pack_params *p = call->params;

	*out = (struct xnnd_tensor){ XNND_U8, XNND_SHAPE((int64_t)packed_bytes(&p->layout, p->outputs)), NULL };
	return 0;
}

static void pack_halves(const struct xnnd_call *call, uint8_t *panel, size_t output)
{
	const struct xnnd_compact_layout *layout = call->params;
	const uint16_t *from = (const uint16_t *)call->src[VALUES] + output * layout->terms;
	uint16_t *to = (uint16_t *)panel + output % layout->columns;

	for (size_t term = 0; term < layout->terms; term++)
		to[term * layout->columns] = from[term];
}

/* @quads is the column's place in the block's first quad. */
static void pack_quads(const struct xnnd_compact_layout *layout, uint8_t *quads, const uint8_t *from, size_t n_terms,
		       uint8_t offset, unsigned shift)
{
	size_t quad_bytes = xnnd_compact_quad_bytes(layout->kind, layout->columns);
	uint32_t mask = layout->kind == XNND_COMPACT_NIBBLES ? 0x0f0f0f0f : UINT32_MAX;

	for (size_t term = 0; term < n_terms; term += XNND_QUAD, quads += quad_bytes) {
		uint32_t four, packed;

		memcpy(&four, from + term, sizeof(four));
		memcpy(&packed, quads, sizeof(packed));
		packed |= ((four ^ offset * 0x01010101u) & mask) << shift; /* the offset is a type's top bit */
		memcpy(quads, &packed, sizeof(packed));
	}
}

static void pack_scale(const struct xnnd_compact_layout *layout, uint8_t *block, size_t column, float scale)
{
	uint16_t half = layout->scales == XNND_SCALES_F16 ? xnnd_f16_from_float(scale) : xnnd_bf16_from_float(scale);

	if (layout->scales == XNND_SCALES_F32)
		memcpy(block + column * sizeof(scale), &scale, sizeof(scale));
	else
		memcpy(block + column * sizeof(half), &half, sizeof(half));
}

static void pack_integers(const struct xnnd_call *call, uint8_t *block, size_t output)
{
	const struct pack_params *p = call->params;
	const struct xnnd_compact_layout *layout = &p->layout;
	const uint8_t *values = (const uint8_t *)call->src[VALUES] + output * layout->terms, *zeros = call->src[ZEROS];
	uint8_t offset = offset_of(layout->kind, call->in[VALUES].dtype);
	size_t columns = layout->columns, column = output % columns, block_bytes = xnnd_compact_block_bytes(layout);
	bool is_high = layout->kind == XNND_COMPACT_NIBBLES && column >= columns / 2;
	size_t place = xnnd_compact_scale_bytes(layout) + XNND_QUAD * (is_high ? column - columns / 2 : column);

	for (size_t first = 0; first < layout->terms; first += layout->block, block += block_bytes) {
		size_t index = output * (size_t)p->scale_step + first / (size_t)p->scale_block;

		pack_scale(layout, block, column, ((const float *)call->src[SCALES])[index]);
		pack_quads(layout, block + place, values + first, XNND_MIN(layout->block, layout->terms - first),
			   offset, is_high ? 4 : 0);
		if (layout->has_zeros)
			block[block_bytes - columns + column] = (uint8_t)((zeros ? zeros[index] : 0) + offset);
	}
}

static const char *run_pack(const struct xnnd_call *call)
{
	const struct pack_params *p = call->params;
	uint8_t *panels = memset(call->dst[0], 0, packed_bytes(&p->layout, p->outputs));

	for (size_t output = 0; output < (size_t)p->outputs; output++) {
		uint8_t *panel = panels + output / p->layout.columns * xnnd_compact_panel_bytes(&p->layout);

		if (p->layout.kind <= XNND_COMPACT_BYTES)
			pack_integers(call, panel, output);
		else
			pack_halves(call, panel, output);
	}
	return NULL;
}

static const struct xnnd_op op_pack = {
	.name = "compact_pack",
	.min_inputs = 1,
	.max_inputs = 3,
	.params_size = sizeof(struct pack_params),
	.infer = infer_pack,
	.kernel = run_pack,
};

uint32_t xnnd_compact_build_pack(struct xnnd_builder *b, const struct xnnd_compact_weights *w)
{
	struct pack_params params = { w->layout, 0, xnnd_build_shape(b, w->values)->dims[0], w->scale_step,
				      w->scale_block };

	return XNND_BUILD(b, &op_pack, &params, w->values, w->scales, w->layout.has_zeros ? w->zeros : XNND_NO_VALUE);
}

static uint32_t match_widened(struct xnnd_builder *b, uint32_t value)
{
	const struct xnnd_node *node = xnnd_build_value(b, value)->producer;

	if (!node || (node->op != &xnnd_op_cast && node->op != &xnnd_op_implicit_cast))
		return XNND_NO_VALUE;
	return xnnd_dtype_is_half(xnnd_build_dtype(b, node->inputs[0])) ? node->inputs[0] : XNND_NO_VALUE;
}

static bool match_halves(struct xnnd_builder *b, uint32_t weights, struct xnnd_compact_weights *w)
{
	const struct xnnd_node *transpose = xnnd_build_producer(b, weights, &xnnd_op_transpose);

	w->values = match_widened(b, transpose ? transpose->inputs[0] : weights);
	if (!w->values || xnnd_build_count(b, weights) < MIN_HALVES)
		return false;
	if (transpose)
		w->values = xnnd_build_op(b, transpose->op, transpose->params, &w->values, 1);
	w->layout.kind = xnnd_build_dtype(b, w->values) == XNND_F16 ? XNND_COMPACT_F16 : XNND_COMPACT_BF16;
	w->layout.block = HALVES_BLOCK;
	return true;
}

/* False if the scales do not lie along the rows. */
static bool match_scales(const struct xnnd_builder *b, const struct xnnd_quant_params *quant,
			 struct xnnd_compact_weights *w)
{
	int64_t terms = w->layout.terms;

	w->scale_block = terms;
	if (xnnd_build_count(b, w->scales) == 1)
		return true;
	if (quant->axis == 1)
		w->scale_block = XNND_MIN(quant->block, terms);
	else if (quant->block)
		return false;
	w->scale_step = w->scale_block ? XNND_DIV_UP(terms, w->scale_block) : 0;
	return w->scale_block && w->scale_block % XNND_QUAD == 0;
}

static int infer_scale_type(const struct xnnd_call *call XNND_UNUSED, struct xnnd_tensor *out,
			    struct xnnd_error *err XNND_UNUSED)
{
	*out = (struct xnnd_tensor){ XNND_U8, XNND_SHAPE(1), NULL };
	return 0;
}

static enum xnnd_compact_scales narrowest_type(const float *scales, size_t n)
{
	size_t i = 0;

	while (i < n && (xnnd_float_bits(scales[i]) & UINT16_MAX) == 0)
		i++;
	if (i == n)
		return XNND_SCALES_BF16;
	for (i = 0; i < n; i++)
		if (xnnd_f16_to_float(xnnd_f16_from_float(scales[i])) != scales[i])
			return XNND_SCALES_F32;
	return XNND_SCALES_F16;
}

static const char *run_scale_type(const struct xnnd_call *call)
{
	*(uint8_t *)call->dst[0] = (uint8_t)narrowest_type(call->src[0], xnnd_shape_count(&call->in[0].shape));
	return NULL;
}

/* A node, so that its answer is kept like any constant, and the scales are read only once. */
static const struct xnnd_op op_scale_type = {
	.name = "scale_type",
	.min_inputs = 1,
	.max_inputs = 1,
	.infer = infer_scale_type,
	.kernel = run_scale_type,
};

/*
 * Scales are a fifth of a 4-bit layer's bytes. Where the checkpoint had 16-bit weights, they are such a weight over a
 * power of two, and so lose nothing in 16 bits.
 */
static enum xnnd_compact_scales choose_scales(struct xnnd_builder *b, uint32_t scales)
{
	const uint8_t *type = xnnd_build_data(b, XNND_BUILD(b, &op_scale_type, NULL, scales));

	return type ? (enum xnnd_compact_scales) * type : XNND_SCALES_F32;
}

static bool are_nibbles(struct xnnd_builder *b, uint32_t value, uint8_t offset)
{
	const uint8_t *bytes = xnnd_build_data(b, value);
	uint8_t all = 0;

	for (size_t i = 0, n = bytes ? xnnd_build_count(b, value) : 0; i < n; i++)
		all |= (uint8_t)(bytes[i] + offset);
	return all < 16;
}

static bool match_integers(struct xnnd_builder *b, const struct xnnd_node *node, bool may_round,
			   struct xnnd_compact_weights *w)
{
	const struct xnnd_quant_params *quant = node->params;
	struct xnnd_compact_layout *layout = &w->layout;
	uint8_t nibble_offset = offset_of(XNND_COMPACT_NIBBLES, quant->dtype);
	struct xnnd_view view;
	double zero = 0;

	w->values = node->inputs[0];
	w->scales = node->inputs[1];
	w->zeros = node->inputs[2];
	if (xnnd_dtype_size(quant->dtype) != 1 || !match_scales(b, quant, w))
		return false;

	/* A zero point that all share is a broadcast of one. */
	uint32_t zeros = w->zeros ? xnnd_trace_view(b->graph, w->zeros, XNND_TRACE_CONSTANTS, &view) : XNND_NO_VALUE;
	bool is_narrow = quant->min < quant->max && quant->min + nibble_offset >= 0 && quant->max + nibble_offset < 16;

	layout->kind = is_narrow && (!zeros || are_nibbles(b, zeros, nibble_offset)) ? XNND_COMPACT_NIBBLES
										     : XNND_COMPACT_BYTES;
	layout->has_zeros = zeros && !xnnd_build_match_scalar(b, zeros, &zero);
	layout->zero = (int8_t)(uint8_t)((int)zero + offset_of(layout->kind, quant->dtype));
	w->rounds = may_round && layout->kind == XNND_COMPACT_NIBBLES && w->scale_block % XNND_NIBBLE_CHUNK == 0 &&
		    layout->terms % XNND_NIBBLE_CHUNK == 0;
	layout->has_zeros |= w->rounds && layout->zero != XNND_NIBBLE_ZERO;
	layout->block = w->rounds ? XNND_NIBBLE_CHUNK : (uint32_t)w->scale_block;
	if (layout->block == layout->terms || layout->block % MAX_INTEGERS_BLOCK == 0)
		layout->block = XNND_MIN(layout->block, MAX_INTEGERS_BLOCK);
	if (!w->rounds && xnnd_build_count(b, w->values) < MIN_INTEGERS)
		return false;
	layout->scales = choose_scales(b, w->scales);
	return true;
}

bool xnnd_compact_match(struct xnnd_builder *b, uint32_t weights, bool may_round, struct xnnd_compact_weights *out)
{
	const struct xnnd_node *dequantize = xnnd_build_producer(b, weights, &xnnd_op_dequantize);
	const int64_t *dims = xnnd_build_shape(b, weights)->dims;
	struct xnnd_compact_weights w = { .layout = { .columns = (uint32_t)xnnd_compact_kernels()->columns,
						      .terms = (uint32_t)dims[1] } };

	if (!xnnd_build_is_constant(b, weights) || !xnnd_build_count(b, weights) || dims[1] % XNND_QUAD)
		return false;
	if (dequantize ? !match_integers(b, dequantize, may_round, &w) : !match_halves(b, weights, &w))
		return false;
	*out = w;
	return packed_bytes(&w.layout, dims[0]) <= XNND_MAX_ELEMENTS;
}
