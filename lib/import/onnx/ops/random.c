/* random.c: operators that draw random numbers. */
#include "lib/ops/random.h"

#include <string.h>

#include "lib/import/onnx/operator.h"
#include "lib/ops/norm.h"

/* It is a float, except in Dropout. */
static struct xnnd_seed seed_of(const struct onnx_call *c)
{
	const struct onnx_attribute *seed = onnx_attribute(c->node, "seed");
	uint32_t bits;

	if (!seed)
		return (struct xnnd_seed){ 0 };
	memcpy(&bits, &seed->real, sizeof(bits));
	return (struct xnnd_seed){ true, bits ^ (uint64_t)seed->integer };
}

/* That of input 0 in the "Like" forms, and otherwise the attribute. */
static struct xnnd_shape result_shape(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct onnx_list dims = onnx_list(b, c, "shape", XNND_NO_VALUE);

	if (c->in[0])
		return *xnnd_build_shape(b, c->in[0]);
	return onnx_read_shape(b, xnnd_build_ints(b, XNND_I64, &XNND_SHAPE(dims.n), dims.at));
}

static enum xnnd_dtype result_type(struct xnnd_builder *b, const struct onnx_call *c)
{
	return onnx_dtype(c, "dtype", c->in[0] ? xnnd_build_dtype(b, c->in[0]) : XNND_F32);
}

static uint32_t normal(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape shape = result_shape(b, c);

	return xnnd_build_normal(b, result_type(b, c), &shape, onnx_float(c, "mean", 0), onnx_float(c, "scale", 1),
				 seed_of(c));
}

static uint32_t uniform(struct xnnd_builder *b, const struct onnx_call *c)
{
	struct xnnd_shape shape = result_shape(b, c);

	return xnnd_build_uniform(b, result_type(b, c), &shape, onnx_float(c, "low", 0), onnx_float(c, "high", 1),
				  seed_of(c));
}

static uint32_t bernoulli(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t truths = xnnd_build_bernoulli(b, c->in[0], xnnd_build_shape(b, c->in[0]), seed_of(c));

	return xnnd_build_cast(b, truths, result_type(b, c));
}

/* Its input holds logarithms of the weights. */
static uint32_t multinomial(struct xnnd_builder *b, const struct onnx_call *c)
{
	uint32_t weights = xnnd_build_softmax(b, onnx_widen(b, c->in[0]), 1, false);
	uint32_t classes = xnnd_build_multinomial(b, weights, onnx_positive(b, c, "sample_size", 1), seed_of(c));

	return xnnd_build_cast(b, classes, onnx_dtype(c, "dtype", XNND_I32));
}

/* Outside training, ratio and seed have no effect. */
static uint32_t dropout(struct xnnd_builder *b, const struct onnx_call *c)
{
	enum xnnd_dtype mask = c->node->opset < 10 ? xnnd_build_dtype(b, c->in[0]) : XNND_BOOL;
	bool is_training = c->in[2] && xnnd_build_read_int(b, c->in[2]);
	double ratio = is_training && c->in[1] ? xnnd_build_read_double(b, c->in[1]) : 0.5;

	if (is_training && ratio != 0) {
		xnnd_build_dropout(b, c->in[0], ratio, seed_of(c), c->out);
		return c->out[0];
	}
	if (onnx_wants(c, 1))
		c->out[1] = xnnd_build_full(b, mask, xnnd_build_shape(b, c->in[0]), 1);
	return c->in[0];
}

#define SEEDED "dtype:T seed:f "

const struct onnx_operator onnx_random_operators[] = {
	{ ONNX_ROW("Bernoulli", "d", bernoulli, SEEDED) },
	{ ONNX_ROW("Dropout", "d|ss", dropout, "ratio:f seed:i"), .n_outputs = 2, .since = 7 },
	{ ONNX_ROW("Multinomial", "d", multinomial, SEEDED "sample_size:i") },
	{ ONNX_ROW("RandomNormal", "", normal, SEEDED "mean:f scale:f shape:I!") },
	{ ONNX_ROW("RandomNormalLike", "h", normal, SEEDED "mean:f scale:f") },
	{ ONNX_ROW("RandomUniform", "", uniform, SEEDED "high:f low:f shape:I!") },
	{ ONNX_ROW("RandomUniformLike", "h", uniform, SEEDED "high:f low:f") },
	{ 0 },
};
