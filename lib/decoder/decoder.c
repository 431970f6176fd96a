/* decoder.c: a decoder's life. Loading finds its context, and whether its cache can be kept in place. */
#include <stdlib.h>
#include <string.h>

#include "lib/decoder/plans.h"
#include "lib/decoder/recognise.h"
#include "lib/decoder/sequence-private.h"
#include "lib/decoder/trial.h"
#include "lib/runtime/model-private.h"

/* Samples need room for a past that differs. */
#define MIN_CAPACITY 8
/* Stands in for an open dimension of an extra while loading. It is more than 1, so that nothing broadcasts by chance.
 */
#define TRIAL_LENGTH 7

static bool has_open_extras(const struct xnnd_decoder *decoder)
{
	for (uint32_t i = 0; i < decoder->n_extras; i++) {
		struct xnnd_shape shape = xnnd_shape_from(&decoder->info.inputs[1 + i].shape, 1);

		if (!xnnd_shape_is_valid(&shape))
			return true;
	}
	return false;
}

static int make_trial_extras(struct xnnd_decoder *decoder, struct xnnd_tensor **out, struct xnnd_error *err)
{
	struct xnnd_tensor *extras = xnnd_region_alloc(&decoder->region, decoder->n_extras, sizeof(*extras));

	if (!extras)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < decoder->n_extras; i++) {
		const struct xnnd_port *port = &decoder->info.inputs[1 + i];

		if (port->shape.rank < 0)
			return xnnd_error_set(err, -EINVAL, "the file gives no shape for input \"%s\"", port->name);
		extras[i] = (struct xnnd_tensor){ port->dtype, port->shape, NULL };
		for (int axis = 0; axis < port->shape.rank; axis++)
			if (port->shape.dims[axis] == XNND_DIM_OPEN)
				extras[i].shape.dims[axis] = axis ? TRIAL_LENGTH : 1;
	}
	*out = extras;
	return 0;
}

static int describe_logits(struct xnnd_decoder *decoder, const struct xnnd_tensor *logits, struct xnnd_error *err)
{
	const struct xnnd_shape *shape = &logits->shape;
	int64_t vocabulary = shape->rank > 0 ? shape->dims[shape->rank - 1] : 0;

	/* Where sizes follow from the data, only what the file declares is known. */
	if (!xnnd_dtype_is_float(logits->dtype) || vocabulary <= 0 ||
	    (xnnd_shape_is_valid(shape) && xnnd_shape_count(shape) != (size_t)vocabulary))
		return xnnd_error_set(err, -EINVAL, "for one token the model gives %s%s, which is not a row of logits",
				      xnnd_dtype_name(logits->dtype), xnnd_shape_text(shape).text);
	decoder->info.logits =
		(struct xnnd_port){ .name = "logits", .dtype = XNND_F32, .shape = XNND_SHAPE(1, 1, vocabulary) };
	return 0;
}

static int describe_in_place(struct xnnd_decoder *decoder, struct xnnd_error *err)
{
	struct xnnd_plan *plan = decoder->plans->chunks[0];
	const struct xnnd_plan_info *info = xnnd_plan_info(plan);
	uint32_t n_slots = xnnd_model_info(xnnd_plan_model(plan))->n_inputs;

	for (uint32_t slot = xnnd_slot_of_cache(decoder, 0); slot < n_slots; slot++)
		decoder->info.token_bytes += xnnd_tensor_bytes(XNND_F32, &info->inputs[slot].shape) / decoder->capacity;
	decoder->info.token_work = info->work;
	decoder->info.own_bytes = xnnd_decoder_plans_bytes(decoder->plans);
	if (has_open_extras(decoder))
		decoder->info.own_bytes *= 1 + XNND_RECENT_PLANS;
	return describe_logits(decoder, &info->outputs[0], err);
}

/* @err has what is in the way of the other. */
static int settle_for_general(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			      const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	decoder->info.obstacle = xnnd_region_string(&decoder->region, err->message, strlen(err->message));
	if (!decoder->info.obstacle)
		return xnnd_error_no_memory(err);

	int rc = xnnd_general_first_plan(decoder, extras, limits, &decoder->general_plan, err);

	if (rc)
		return rc;

	const struct xnnd_plan_info *info = xnnd_plan_info(decoder->general_plan);

	decoder->info.token_work = info->work;
	decoder->info.own_bytes = info->own_bytes;
	return describe_logits(decoder, &info->outputs[decoder->first.logits], err);
}

static int plan_in_place(struct xnnd_decoder *decoder, uint32_t context, const struct xnnd_tensor *extras,
			 const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	if (decoder->capacity < MIN_CAPACITY)
		return xnnd_error_set(err, -ENOTSUP, "it has fewer than %d positions", MIN_CAPACITY);

	int rc = xnnd_decoder_plans_new(decoder, extras, limits, &decoder->plans, err);

	if (!xnnd_decoder_is_refusal(rc) || decoder->capacity >= context || decoder->capacity == MIN_CAPACITY)
		return rc;
	/*
	 * A table that is sliced from its end, as MPT's bias is, seems one position longer than it is. There the slice
	 * starts at -1, and its single element broadcasts.
	 */
	decoder->capacity--;
	rc = xnnd_decoder_plans_new(decoder, extras, limits, &decoder->plans, err);
	if (rc)
		decoder->capacity++;
	return rc;
}

static int load(struct xnnd_decoder *decoder, uint32_t context, const struct xnnd_tensor *extras,
		const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	decoder->info.context = context;
	if (!decoder->n_pasts && !xnnd_model_info(decoder->later.model)->stateful) {
		xnnd_error_set(err, 0, "the file has no cache, so each step reads the whole sequence");
		if (decoder->first.takes_chunks)
			return settle_for_general(decoder, extras, limits, err);
		return xnnd_error_set(err, -EINVAL, "the model takes one token, and has no cache");
	}

	int rc = xnnd_decoder_find_context(decoder, extras, limits, XNND_MAX(context, MIN_CAPACITY), &decoder->capacity,
					   err);

	if (rc)
		return rc;
	rc = plan_in_place(decoder, context, extras, limits, err);
	decoder->info.context = XNND_MIN(context, decoder->capacity);
	if (xnnd_decoder_is_refusal(rc))
		return settle_for_general(decoder, extras, limits, err);
	return rc ? rc : describe_in_place(decoder, err);
}

static int make_interface(struct xnnd_decoder *decoder, const struct xnnd_model *model, struct xnnd_error *err)
{
	const struct xnnd_decoder_info *info = &decoder->info;
	struct xnnd_program program = { .format = model->info.format, .method = model->info.method };
	struct xnnd_graph *graph = program.graph = xnnd_graph_new(NULL);

	if (!graph)
		return xnnd_error_no_memory(err);
	program.inputs = xnnd_region_alloc(&graph->region, info->n_inputs + 1, sizeof(*program.inputs));
	for (uint32_t i = 0; i < info->n_inputs; i++)
		xnnd_graph_add_input(graph, xnnd_graph_add_value(graph, info->inputs[i].dtype, &info->inputs[i].shape));
	xnnd_graph_add_output(graph, xnnd_graph_add_value(graph, info->logits.dtype, &info->logits.shape));
	if (!program.inputs || graph->status) {
		xnnd_graph_free(graph);
		return xnnd_error_no_memory(err);
	}
	program.outputs = program.inputs + info->n_inputs;
	program.outputs[0].name = info->logits.name;
	for (uint32_t i = 0; i < info->n_inputs; i++)
		program.inputs[i].name = info->inputs[i].name;
	program.operators = model->program.operators;

	int rc = xnnd_model_from_program(model->source, &program, NULL, &decoder->interface, err);

	if (!rc)
		decoder->interface->info.stateful = true;
	return rc;
}

/* Gives up the static plans unless they also do what the file does for a prompt, and at the start of a sequence. */
static int confirm(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
		   const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	int rc = decoder->capacity ? xnnd_decoder_study_prompts(decoder, extras, limits, err) : 0;

	if (rc || !decoder->plans)
		return rc;
	if (decoder->sees_ahead)
		rc = xnnd_error_set(err, -ENOTSUP, "its mask lets a prompt's tokens see later ones");
	else
		rc = xnnd_decoder_try_plans(decoder, extras, limits, err);
	if (!xnnd_decoder_is_refusal(rc))
		return rc;
	rc = settle_for_general(decoder, extras, limits, err);
	xnnd_decoder_plans_unref(decoder->plans);
	decoder->plans = NULL;
	decoder->info.token_bytes = 0;
	return rc;
}

int xnnd_decoder_new(struct xnnd_model *model, uint32_t context, const struct xnnd_decoder_limits *limits,
		     struct xnnd_decoder **out, struct xnnd_error *err)
{
	if (context > XNND_MAX_CONTEXT)
		return xnnd_error_set(err, -EINVAL, "a context may have at most %d tokens", XNND_MAX_CONTEXT);

	struct xnnd_decoder *decoder = calloc(1, sizeof(*decoder));

	if (!decoder)
		return xnnd_error_no_memory(err);
	pthread_mutex_init(&decoder->lock, NULL);

	struct xnnd_tensor *extras = NULL;
	int rc = xnnd_decoder_describe(decoder, model, err);

	if (!rc)
		rc = make_trial_extras(decoder, &extras, err);
	if (!rc)
		rc = load(decoder, context ? context : XNND_DEFAULT_CONTEXT, extras, limits, err);
	if (!rc)
		rc = make_interface(decoder, model, err);
	if (!rc)
		rc = confirm(decoder, extras, limits, err);
	if (rc)
		xnnd_decoder_free(decoder);
	else
		*out = decoder;
	return rc;
}

void xnnd_decoder_free(struct xnnd_decoder *decoder)
{
	if (!decoder)
		return;
	while (decoder->recent) {
		struct xnnd_decoder_plans *plans = decoder->recent;

		decoder->recent = plans->next;
		xnnd_decoder_plans_unref(plans);
	}
	xnnd_decoder_plans_unref(decoder->plans);
	xnnd_plan_unref(decoder->general_plan);
	xnnd_model_unref(decoder->interface);
	xnnd_model_unref(decoder->first.model);
	xnnd_model_unref(decoder->later.model);
	pthread_mutex_destroy(&decoder->lock);
	xnnd_region_fini(&decoder->region);
	free(decoder);
}

const struct xnnd_decoder_info *xnnd_decoder_info(const struct xnnd_decoder *decoder)
{
	return &decoder->info;
}

struct xnnd_model *xnnd_decoder_interface(const struct xnnd_decoder *decoder)
{
	return decoder->interface;
}

struct xnnd_plan *xnnd_decoder_token_plan(const struct xnnd_decoder *decoder)
{
	return decoder->plans ? decoder->plans->chunks[0] : NULL;
}
