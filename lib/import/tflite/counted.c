/* counted.c: operators that find out from their data how much they give. */
#include "lib/ops/counted.h"

#include "lib/import/tflite/operator.h"
#include "lib/ops/movement.h"
#include "lib/ops/pad.h"
#include "lib/ops/suppress.h"

static void expand_where(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_nonzero(c->b, c->in[0]);
}

static void expand_unique(const struct tfl_call *c)
{
	uint32_t results[XNND_N_UNIQUE_RESULTS];

	if (!xnnd_tfl_input_shape(c, 0, 1, 1))
		return;
	xnnd_build_unique(c->b, c->in[0], 0, false, results);
	c->out[0] = results[XNND_UNIQUE_VALUES];
	c->out[1] = xnnd_build_cast(c->b, results[XNND_UNIQUE_INVERSE], c->node->outputs[1]->dtype);
}

static void expand_range(const struct tfl_call *c)
{
	c->out[0] = xnnd_build_sequence_to(c->b, c->in[0], c->in[1], c->in[2]);
}

enum {
	BOXES,
	SCORES,
	LIMIT,
	MAX_OVERLAP,
	MIN_SCORE,
	SOFTNESS
};

static uint32_t fill_up(struct xnnd_builder *b, uint32_t list, int64_t length)
{
	struct xnnd_pad_params padding = { .mode = XNND_PAD_CONSTANT,
					   .after = { length - (int64_t)xnnd_build_count(b, list) } };

	return xnnd_build_pad(b, list, &padding, XNND_NO_VALUE);
}

/* The lists are always as long as the limit, with zeros after the count, so no stage need wait for that. */
static void expand_suppression(const struct tfl_call *c)
{
	struct xnnd_builder *b = c->b;
	bool is_soft = c->node->op->variant;
	int64_t limit = xnnd_tfl_read_int(c, LIMIT);
	struct xnnd_suppress_options options = { .limit = c->in[LIMIT],
						 .max_overlap = c->in[MAX_OVERLAP],
						 .min_score = c->in[MIN_SCORE],
						 .softness = is_soft ? c->in[SOFTNESS] : XNND_NO_VALUE,
						 .is_inclusive = true,
						 .pads = true };
	uint32_t results[XNND_N_SUPPRESS_RESULTS];

	if (limit < 0)
		xnnd_build_fail(b, -EINVAL, "its limit of boxes is negative");
	if (!xnnd_tfl_input_shape(c, BOXES, 2, 2) || !xnnd_tfl_input_shape(c, SCORES, 1, 1))
		return;
	xnnd_build_suppress(b, xnnd_build_unsqueeze(b, c->in[BOXES], 0), xnnd_build_along(b, c->in[SCORES], 2, 3),
			    &options, results);

	uint32_t boxes = xnnd_build_pick(b, results[XNND_SUPPRESS_ROWS], 1, 2);

	c->out[0] = fill_up(b, xnnd_build_cast(b, boxes, XNND_I32), limit);
	if (is_soft)
		c->out[1] = fill_up(b, results[XNND_SUPPRESS_SCORES], limit);
	c->out[1 + is_soft] = xnnd_build_cast(b, results[XNND_SUPPRESS_COUNT], XNND_I32);
}

#define STORED(name, function, n_inputs) TFL_OPERATOR(name, function, n_inputs, n_inputs), .treatment = TFL_STORED

const struct tfl_operator xnnd_tfl_counted[] = {
	{ STORED("NON_MAX_SUPPRESSION_V4", expand_suppression, 5), .n_outputs = 2, .steers = TFL_BIT(LIMIT) },
	{ STORED("NON_MAX_SUPPRESSION_V5", expand_suppression, 6), .n_outputs = 3, .steers = TFL_BIT(LIMIT),
	  .variant = true },
	{ STORED("RANGE", expand_range, 3), .decides = TFL_BIT(0) | TFL_BIT(1) | TFL_BIT(2) },
	{ STORED("UNIQUE", expand_unique, 1), .n_outputs = 2, .decides = TFL_BIT(0),
	  .layout = TFL_LAYOUT(80, TFL_IMPLIED) },
	{ STORED("WHERE", expand_where, 1), .decides = TFL_BIT(0) },
	{ 0 },
};
