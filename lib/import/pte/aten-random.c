/* aten-random.c: operators that draw random numbers. A program has no seeds of its own. */
#include "lib/import/pte/aten.h"
#include "lib/ops/movement.h"
#include "lib/ops/random.h"
#include "lib/ops/reduce.h"

#define UNIFORM_STEPS 0x1p24 /* the different values of one uniform number */

static const struct xnnd_seed no_seed;

/* That of the tensor in argument @index, or the list there. */
static struct xnnd_shape shape_in(const struct xnnd_aten *c, uint32_t index)
{
	uint32_t like = xnnd_aten_tensor(c, index);

	return like ? *xnnd_build_shape(c->b, like) : xnnd_aten_shape(c, index);
}

static uint32_t uniform(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = shape_in(c, 0);

	return xnnd_build_uniform(c->b, c->results->dtype, &shape, xnnd_aten_double(c, 1, 0), xnnd_aten_double(c, 2, 1),
				  no_seed);
}

static uint32_t normal(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = shape_in(c, 0);

	return xnnd_build_normal(c->b, c->results->dtype, &shape, 0, 1, no_seed);
}

static uint32_t exponential(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = shape_in(c, 0);

	return xnnd_build_times(c->b, xnnd_build_exponential(c->b, &shape, no_seed), 1 / xnnd_aten_double(c, 1, 1));
}

/* Doubles from 0 up to 1 with 48 random bits, for where one number's 24 would show as a bias or as ties. */
static uint32_t fine_fractions(struct xnnd_builder *b, const struct xnnd_shape *shape)
{
	uint32_t coarse = xnnd_build_uniform(b, XNND_F64, shape, 0, 1, no_seed);

	return xnnd_build_plus(b, coarse, xnnd_build_uniform(b, XNND_F64, shape, 0, 1 / UNIFORM_STEPS, no_seed));
}

static uint32_t integers_between(const struct xnnd_aten *c, const struct xnnd_shape *shape, double low, double high)
{
	if (!xnnd_aten_need(c, low < high, "a lower bound below the upper one"))
		return XNND_NO_VALUE;

	uint32_t offsets = xnnd_build_times(c->b, fine_fractions(c->b, shape), high - low);

	return xnnd_build_binary_scalar(c->b, XNND_ADD, xnnd_build_cast(c->b, offsets, XNND_I64), low);
}

/* (perhaps low, high, size). The variant is the position of high. */
static uint32_t integers(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = shape_in(c, (uint32_t)c->variant + 1);
	double low = c->variant ? xnnd_aten_double(c, 0, 0) : 0;

	return integers_between(c, &shape, low, xnnd_aten_double(c, (uint32_t)c->variant, 0));
}

/* (tensor, perhaps low, high). The variant is the position of high. */
static uint32_t integers_like(const struct xnnd_aten *c)
{
	struct xnnd_shape shape = shape_in(c, 0);
	double low = c->variant == 2 ? xnnd_aten_double(c, 1, 0) : 0;

	return integers_between(c, &shape, low, xnnd_aten_double(c, (uint32_t)c->variant, 0));
}

static uint32_t permutation(const struct xnnd_aten *c)
{
	int64_t count = xnnd_aten_int(c, 0, 0);
	uint32_t sorted[2];

	xnnd_build_top_k(c->b, fine_fractions(c->b, &XNND_SHAPE(count)), 0, count, true, sorted);
	return sorted[1];
}

/* Without replacement, each class waits for an exponential time at the rate of its weight, and the first ones win. */
static uint32_t multinomial(const struct xnnd_aten *c)
{
	struct xnnd_builder *b = c->b;
	uint32_t weights = xnnd_aten_operand(c, 0, XNND_F32), best[2];
	bool is_single = xnnd_build_rank(b, weights) == 1;
	int64_t n_samples = xnnd_aten_int(c, 1, 1);

	if (is_single)
		weights = xnnd_build_unsqueeze(b, weights, 0);
	if (xnnd_aten_int(c, 2, 0) || n_samples == 1) {
		best[1] = xnnd_build_multinomial(b, weights, n_samples, no_seed);
	} else {
		uint32_t times = xnnd_build_exponential(b, xnnd_build_shape(b, weights), no_seed);

		xnnd_build_top_k(b, xnnd_build_binary(b, XNND_DIV, weights, times), 1, n_samples, true, best);
	}
	return is_single ? xnnd_build_squeeze(b, best[1], 0) : best[1];
}

static uint32_t dropout(const struct xnnd_aten *c)
{
	uint32_t x = xnnd_aten_tensor(c, 0);
	uint32_t out[2] = { x, xnnd_build_full(c->b, XNND_BOOL, xnnd_build_shape(c->b, x), 1) };

	if (xnnd_aten_int(c, 2, 1) && xnnd_aten_double(c, 1, 0) != 0)
		xnnd_build_dropout(c->b, x, xnnd_aten_double(c, 1, 0), no_seed, out);
	xnnd_aten_set(c, 1, out[1]);
	return out[0];
}

const struct xnnd_aten_op xnnd_aten_random[] = {
	{ "aten::exponential.out", "Sn_", exponential, 0 },
	{ "aten::multinomial.out", "Tnn_", multinomial, 0 },
	{ "aten::native_dropout.out", "Tnn", dropout, 0 },
	{ "aten::rand.out", "N", uniform, 0 },
	{ "aten::rand_like.out", "S_", uniform, 0 },
	{ "aten::randint.low_out", "nnN", integers, 1 },
	{ "aten::randint.out", "nN", integers, 0 },
	{ "aten::randint_like.low_dtype_out", "Snn_", integers_like, 2 },
	{ "aten::randint_like.out", "Sn_", integers_like, 1 },
	{ "aten::randn.out", "N", normal, 0 },
	{ "aten::randn_like.out", "S_", normal, 0 },
	{ "aten::randperm.out", "n", permutation, 0 },
	{ "aten::uniform.out", "Snn_", uniform, 0 },
	{ 0 },
};
