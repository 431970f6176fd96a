/* compact.h: linear layers whose weights stay as small in memory as the file has them. */
#pragma once

#include "lib/kernels/compact.h"
#include "lib/ops/matmul.h"
#include "lib/tuned/packed.h"

struct xnnd_compact_params {
	struct xnnd_finish_params finish;
	struct xnnd_compact_layout layout;
	uint32_t outputs;
	uint32_t rounds; /* the input, to 8 bits */
};

/* It has the inputs of packed.h. */
extern const struct xnnd_op xnnd_op_compact, xnnd_op_qnibble;

/* The @weights of a linear node, as they are stored. */
struct xnnd_compact_weights {
	uint32_t values, scales,
		zeros; /* [outputs, terms], and the operands of their dequantize node if they have one */
	struct xnnd_compact_layout layout;
	int64_t scale_step, scale_block; /* the scales from one output to the next, and the terms that share one */
	bool rounds;
};

/* True if a linear node with these constant @weights becomes one of those. With @may_round, it is a dynamic one. */
bool xnnd_compact_match(struct xnnd_builder *b, uint32_t weights, bool may_round, struct xnnd_compact_weights *out);
/* Packs them into panels. */
uint32_t xnnd_compact_build_pack(struct xnnd_builder *b, const struct xnnd_compact_weights *weights);
/* What a linear node with @params gives for @in, or XNND_NO_VALUE if its weights do not match. */
uint32_t xnnd_build_compact_linear(struct xnnd_builder *b, const struct xnnd_matmul_params *params, const uint32_t *in);
