/* finish.c: lets our own convolution and matrix kernels add a residual and activate, while the sums are in registers.
 */
#include <string.h>

#include "lib/passes/guards.h"
#include "lib/passes/match.h"
#include "lib/passes/passes.h"
#include "lib/tuned/compact.h"

/* A copy of a packed node, to be changed. */
struct packed {
	const struct xnnd_op *op;
	uint32_t in[XNND_PACKED_N_INPUTS];
	union {
		struct xnnd_finish_params finish;
		struct xnnd_gemm_params gemm;
		struct xnnd_compact_params compact;
		struct xnnd_depthwise_params depthwise;
		struct xnnd_winograd_params winograd;
	} params;
};

static bool can_finish(const struct xnnd_op *op)
{
	return op == &xnnd_op_gemm || op == &xnnd_op_depthwise || op == &xnnd_op_winograd || op == &xnnd_op_compact ||
	       op == &xnnd_op_qnibble;
}

/* The node behind input @i, if nothing else reads it and it activates nothing yet. */
static bool open_packed(const struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, int i,
			struct packed *packed)
{
	const struct xnnd_node *made_by = xnnd_build_value(rewrite->b, in[i])->producer;

	if (!made_by || !can_finish(made_by->op) || rewrite->reads[node->inputs[i]] != 1)
		return false;
	packed->op = made_by->op;
	memcpy(packed->in, made_by->inputs, made_by->n_inputs * sizeof(packed->in[0]));
	memcpy(&packed->params, made_by->params, made_by->op->params_size);
	return packed->params.finish.activation == XNND_ACTIVATE_NONE;
}

/* Those that have no parameters. */
static enum xnnd_activation plain_activation(enum xnnd_unary_fn fn)
{
	static const enum xnnd_activation activations[XNND_N_UNARY_FNS] = {
		[XNND_HARD_SWISH] = XNND_ACTIVATE_HARD_SWISH,
		[XNND_SILU] = XNND_ACTIVATE_SILU,
		[XNND_GELU] = XNND_ACTIVATE_GELU,
		[XNND_GELU_TANH] = XNND_ACTIVATE_GELU_TANH,
	};

	return activations[fn];
}

static bool add_activation(struct xnnd_builder *b, struct packed *packed, const struct xnnd_unary_params *p,
			   const struct xnnd_shape *shape)
{
	struct xnnd_finish_params *finish = &packed->params.finish;

	if (p->fn == XNND_CLAMP && p->alpha <= p->beta && !xnnd_clamp_is_guard(p->alpha, p->beta)) {
		*finish = (struct xnnd_finish_params){ XNND_ACTIVATE_CLAMP, 0, p->alpha, p->beta };
	} else if (plain_activation(p->fn)) {
		*finish = (struct xnnd_finish_params){ .activation = plain_activation(p->fn) };
	} else if (p->fn == XNND_LEAKY_RELU) {
		*finish = (struct xnnd_finish_params){ .activation = XNND_ACTIVATE_PRELU };
		packed->in[XNND_PACKED_SLOPE] =
			xnnd_build_full(b, XNND_F32, &XNND_SHAPE(shape->dims[shape->rank - 1]), p->alpha);
	} else {
		return false;
	}
	return true;
}

static bool fuse_binary(const struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in,
			const struct xnnd_shape *shape, struct packed *packed)
{
	enum xnnd_binary_fn fn = ((const struct xnnd_binary_params *)node->params)->fn;
	struct xnnd_builder *b = rewrite->b;

	if (fn == XNND_PRELU && open_packed(rewrite, node, in, 0, packed)) {
		packed->params.finish.activation = XNND_ACTIVATE_PRELU;
		return (packed->in[XNND_PACKED_SLOPE] = xnnd_match_trailing(b, in[1], xnnd_build_shape(b, in[0]),
									    xnnd_build_rank(b, in[0]) - 1));
	}
	if (fn != XNND_ADD || !xnnd_shape_equal(xnnd_build_shape(b, in[0]), shape) ||
	    !xnnd_shape_equal(xnnd_build_shape(b, in[1]), shape))
		return false;
	/* The operand that is made last takes the other in, so nothing lives longer than it did. */
	for (int attempt = 0, i = in[1] > in[0]; attempt < 2; attempt++, i = !i) {
		if (open_packed(rewrite, node, in, i, packed) && !packed->in[XNND_PACKED_RESIDUAL]) {
			packed->in[XNND_PACKED_RESIDUAL] = in[!i];
			return true;
		}
	}
	return false;
}

bool xnnd_finish_could_take(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	if (node->op == &xnnd_op_unary) {
		enum xnnd_unary_fn fn = ((const struct xnnd_unary_params *)node->params)->fn;

		return plain_activation(fn) || fn == XNND_LEAKY_RELU;
	}
	if (node->op != &xnnd_op_binary)
		return false;

	enum xnnd_binary_fn fn = ((const struct xnnd_binary_params *)node->params)->fn;

	return fn == XNND_PRELU || (fn == XNND_ADD && xnnd_shape_equal(&graph->values[node->inputs[0]]->shape,
								       &graph->values[node->inputs[1]]->shape));
}

static bool finish(struct xnnd_rewrite *rewrite, const struct xnnd_node *node, const uint32_t *in, uint32_t *out)
{
	const struct xnnd_shape *shape = &rewrite->old->values[node->outputs[0]]->shape;
	struct packed packed;

	if (node->op == &xnnd_op_unary ? !open_packed(rewrite, node, in, 0, &packed) ||
						 !add_activation(rewrite->b, &packed, node->params, shape)
				       : node->op != &xnnd_op_binary || !fuse_binary(rewrite, node, in, shape, &packed))
		return false;
	*out = xnnd_build_op(rewrite->b, packed.op, &packed.params, packed.in, packed.op->max_inputs);
	return true;
}

void xnnd_pass_finish(struct xnnd_builder *b, const struct xnnd_graph *old)
{
	xnnd_rewrite_graph(b, old, finish, NULL);
}
