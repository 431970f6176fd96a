/* random.c: operators that draw random numbers. */
#include "lib/ops/random.h"

#include "lib/import/tflite/scope.h"
#include "lib/ops/norm.h"

enum {
	OPTION_SEED,
	OPTION_SECOND_SEED
};

static struct xnnd_seed seed_of(const struct tfl_call *c)
{
	return *(const struct xnnd_seed *)c->node->extra;
}

static void expand_uniform(const struct tfl_call *c)
{
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, 0);

	c->out[0] = xnnd_build_uniform(c->b, c->node->outputs[0]->dtype, &shape, 0, 1, seed_of(c));
}

static void expand_normal(const struct tfl_call *c)
{
	struct xnnd_shape shape = xnnd_tfl_read_shape(c, 0);

	c->out[0] = xnnd_build_normal(c->b, c->node->outputs[0]->dtype, &shape, 0, 1, seed_of(c));
}

/* Its input holds logarithms of the weights. */
static void expand_multinomial(const struct tfl_call *c)
{
	uint32_t weights = xnnd_build_softmax(c->b, c->in[0], 1, false);
	uint32_t classes = xnnd_build_multinomial(c->b, weights, xnnd_tfl_read_int(c, 1), seed_of(c));

	c->out[0] = xnnd_build_cast(c->b, classes, c->node->outputs[0]->dtype);
}

/* Two seeds of 0 stand for none. Otherwise they are joined, with an odd factor that keeps small pairs apart. */
static int import_seeded(struct tfl_scope *scope, struct tfl_step *step)
{
	uint64_t first = xnnd_fb_u64(step->options, OPTION_SEED, 0);
	uint64_t second = xnnd_fb_u64(step->options, OPTION_SECOND_SEED, 0);
	struct xnnd_seed *seed = xnnd_tfl_alloc(scope->model, 1, sizeof(*seed));

	if (!seed)
		return -ENOMEM;
	*seed = (struct xnnd_seed){ first || second, first * 0x9e3779b97f4a7c15 + second };
	step->node->extra = seed;
	return xnnd_tfl_add_node(scope, step);
}

static const struct tfl_layout seeds_layout = { 114, { TFL_IMPLIED, TFL_IMPLIED } };

#define RANDOM(name, function, n_inputs) \
	TFL_OPERATOR(name, function, n_inputs, n_inputs), .steers = TFL_BIT((n_inputs) - 1), .layout = &seeds_layout, \
		.import = import_seeded

const struct tfl_operator xnnd_tfl_random[] = {
	{ RANDOM("MULTINOMIAL", expand_multinomial, 2) },
	{ RANDOM("RANDOM_STANDARD_NORMAL", expand_normal, 1) },
	{ RANDOM("RANDOM_UNIFORM", expand_uniform, 1) },
	{ 0 },
};
