/* history.c: works out how many past samples a model needs, by specialising it for windows of several lengths. */
#include "lib/ops/recurrent.h"
#include "lib/passes/timing.h"
#include "lib/runtime/source-private.h"
#include "lib/runtime/stages.h"

#define MAX_HISTORY (1 << 22)	    /* over a minute at 48 kHz */
#define MAX_PROBE_BYTES (64u << 20) /* a probe computes only shapes, so it should need next to nothing */

/* How the audio output grows with the window. */
struct growth {
	int axis;      /* -1 if it does not grow */
	int64_t n_new; /* for each block */
};

/* True if the model takes a window with @history past samples. */
static bool specialise_with(struct xnnd_model *model, uint32_t history, struct xnnd_specialised *made)
{
	struct xnnd_build_options options = { .pool = xnnd_source_pool(model->source), .max_bytes = MAX_PROBE_BYTES };
	uint32_t given = model->history;
	struct xnnd_error ignored;

	model->history = history;

	int rc = xnnd_model_specialise(model, &(struct xnnd_plan_request){ 0 }, &options, made, &ignored);

	model->history = given;
	return rc == 0;
}

/* As specialise_with(), but gives only the audio output's shape. */
static bool probe(struct xnnd_model *model, uint32_t history, struct xnnd_shape *output)
{
	struct xnnd_specialised made;

	if (!specialise_with(model, history, &made))
		return false;
	if (!made.stages)
		*output = made.graph->values[made.graph->outputs.ids[model->info.audio_output]]->shape;
	else if (made.stages->sized_late) /* nothing is known, so nothing speaks for more history */
		*output = XNND_SHAPE(model->block);
	else
		*output = made.stages->outputs[model->info.audio_output].shape;
	xnnd_stages_free(made.stages);
	xnnd_graph_free(made.graph);
	return true;
}

static bool holds_a_block(const struct xnnd_model *model, const struct xnnd_shape *shape)
{
	for (int axis = 0; axis < shape->rank; axis++)
		if (shape->dims[axis] >= model->block)
			return true;
	return false;
}

/* From the output's @shape with @history, and its shape with one block more. */
static struct growth find_growth(struct xnnd_model *model, uint32_t history, const struct xnnd_shape *shape)
{
	struct xnnd_shape longer;

	if (probe(model, history + model->block, &longer) && longer.rank == shape->rank)
		for (int axis = 0; axis < shape->rank; axis++)
			if (longer.dims[axis] > shape->dims[axis])
				return (struct growth){ axis, longer.dims[axis] - shape->dims[axis] };
	return (struct growth){ -1, 0 };
}

/* The least history that gives a whole block's results. @too_short does not, and @enough does. */
static uint32_t bisect(struct xnnd_model *model, uint32_t too_short, uint32_t enough, struct growth growth)
{
	while (enough - too_short > 1) {
		uint32_t middle = too_short + (enough - too_short) / 2;
		struct xnnd_shape shape;
		bool runs = probe(model, middle, &shape);

		if (runs && (growth.axis < 0 || (growth.axis < shape.rank && shape.dims[growth.axis] >= growth.n_new)))
			enough = middle;
		else
			too_short = middle;
	}
	return enough;
}

uint32_t xnnd_model_find_history(struct xnnd_model *model)
{
	uint32_t given = model->history;
	struct xnnd_shape shape;

	if (probe(model, given, &shape)) {
		if (holds_a_block(model, &shape))
			return given;

		/* It runs, but if it makes a sample of each sample, then the stream would have gaps. */
		struct growth growth = find_growth(model, given, &shape);

		return growth.n_new == model->block ? given + model->block - (uint32_t)shape.dims[growth.axis] : given;
	}
	for (uint32_t more = 1; more <= MAX_HISTORY; more *= 4) {
		if (!probe(model, given + more, &shape))
			continue;

		struct growth growth = find_growth(model, given + more, &shape);

		return bisect(model, given, given + more + (growth.axis < 0 ? 0 : model->block), growth);
	}
	return given; /* it fails for another reason, which planning will name */
}

/* The samples of padding that the newest block of a signal is made from, at each end of the window. */
struct padding {
	int64_t before, after;
	int64_t n_lost; /* the window's length less the signal's */
};

static int measure_padding(const struct xnnd_model *model, const struct xnnd_graph *graph, int64_t window,
			   struct padding *out)
{
	const struct xnnd_model_info *info = &model->info;
	uint32_t result = graph->outputs.ids[info->audio_output];
	struct xnnd_reach reach;
	int rc = xnnd_timing_reach(graph, graph->inputs.ids[info->audio_input], info->audio_axis, result, &reach);

	if (rc < 0 || reach.period != 1)
		return rc;

	int64_t length = graph->values[result]->shape.dims[reach.axis];

	out->before = XNND_MAX(model->block - length - reach.first, 0);
	out->n_lost = XNND_MAX(window - length, 0);
	out->after = XNND_MAX(length + reach.last - window, 0);
	return 0;
}

/* True if a signal comes out of a recurrent layer, whose state would start afresh in each block. */
static bool forgets(const struct xnnd_model *model, const struct xnnd_graph *graph)
{
	if (!holds_a_block(model, &graph->values[graph->outputs.ids[model->info.audio_output]]->shape))
		return false;
	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op == &xnnd_op_recurrent)
			return true;
	return false;
}

int xnnd_model_cover_padding(struct xnnd_model *model, uint32_t *history, struct xnnd_error *err)
{
	struct padding padding = { 0 };
	struct xnnd_specialised made;

	if (!specialise_with(model, *history, &made))
		return 0; /* planning will say why */

	bool is_forgetful = !made.stages && forgets(model, made.graph);
	int rc = made.stages ? 0 : measure_padding(model, made.graph, (int64_t)*history + model->block, &padding);

	xnnd_stages_free(made.stages);
	xnnd_graph_free(made.graph);
	if (rc < 0)
		return xnnd_error_no_memory(err);
	if (is_forgetful)
		return xnnd_error_set(
			err, -EINVAL,
			"the model is recurrent, but would forget its state after each block. Export that as inputs "
			"and outputs and pair them in \"state\", or give a \"history\" within which it settles");
	if (padding.after || padding.before > MAX_HISTORY)
		return xnnd_error_set(
			err, -EINVAL,
			"the model reads %lld samples before a block and %lld after it, which a stream cannot give it. "
			"Export it with causal padding or none, or accept errors at each block's ends by giving a "
			"\"history\" above 0",
			(long long)padding.before, (long long)padding.after);
	*history += (uint32_t)padding.before;
	model->n_lost = (uint32_t)XNND_MIN(padding.n_lost, *history);
	return 0;
}
