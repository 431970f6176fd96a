/* loss.c: the two losses, which scoring models hold. */
#include "lib/import/onnx/operator.h"
#include "lib/ops/elementwise.h"
#include "lib/ops/index.h"
#include "lib/ops/movement.h"
#include "lib/ops/norm.h"
#include "lib/ops/reduce.h"

/* As the rows list them. */
enum reduction {
	MEAN,
	SUM,
	NONE
};

static uint32_t total(struct xnnd_builder *b, uint32_t x)
{
	return xnnd_build_reduce(b, XNND_REDUCE_SUM, x, (1u << xnnd_build_rank(b, x)) - 1, false);
}

static uint32_t likelihood_loss(struct xnnd_builder *b, const struct onnx_call *c, uint32_t logs)
{
	enum xnnd_dtype dtype = xnnd_build_dtype(b, logs);
	uint32_t labels = xnnd_build_cast(b, c->in[1], XNND_I64), zero = xnnd_build_scalar(b, dtype, 0);
	uint32_t counts = xnnd_build_full(b, XNND_BOOL, xnnd_build_shape(b, labels), 1);

	if (onnx_attribute(c->node, "ignore_index")) {
		counts = xnnd_build_binary_scalar(b, XNND_NOT_EQUAL, labels, (double)onnx_int(c, "ignore_index", 0));
		labels = xnnd_build_select(b, counts, labels, xnnd_build_scalar(b, XNND_I64, 0));
	}

	uint32_t weights = c->in[2] ? xnnd_build_gather(b, c->in[2], labels, 0, 0) : xnnd_build_scalar(b, dtype, 1);
	uint32_t y =
		xnnd_build_squeeze(b, xnnd_build_gather_elements(b, logs, xnnd_build_unsqueeze(b, labels, 1), 1), 1);

	y = xnnd_build_select(b, counts, xnnd_build_binary(b, XNND_MUL, xnnd_build_unary(b, XNND_NEG, y), weights),
			      zero);
	switch (onnx_int(c, "reduction", MEAN)) {
	case MEAN:
		return xnnd_build_binary(b, XNND_DIV, total(b, y),
					 total(b, xnnd_build_select(b, counts, weights, zero)));
	case SUM:
		return total(b, y);
	default:
		return y;
	}
}

static uint32_t negative_log_likelihood(struct xnnd_builder *b, const struct onnx_call *c)
{
	return likelihood_loss(b, c, c->in[0]);
}

static uint32_t softmax_cross_entropy(struct xnnd_builder *b, const struct onnx_call *c)
{
	c->out[1] = xnnd_build_softmax(b, c->in[0], 1, true);
	return likelihood_loss(b, c, c->out[1]);
}

#define LOSS_ATTRIBUTES "ignore_index:i reduction:s=mean|sum|none"

const struct onnx_operator onnx_loss_operators[] = {
	{ ONNX_ROW("NegativeLogLikelihoodLoss", "dd|d", negative_log_likelihood, LOSS_ATTRIBUTES) },
	{ ONNX_ROW("SoftmaxCrossEntropyLoss", "dd|d", softmax_cross_entropy, LOSS_ATTRIBUTES), .n_outputs = 2 },
	{ 0 },
};
