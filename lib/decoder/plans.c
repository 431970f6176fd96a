#include "lib/decoder/plans.h"

#include <stdlib.h>

#include "lib/decoder/causal-mask.h"
#include "lib/decoder/recognise.h"
#include "lib/passes/rewrite.h"
#include "lib/runtime/model-private.h"

/* A past of 0 or 1 would let the builder simplify what it cannot in a longer one. */
#define NEAR_PAST 2
/* The tokens of a step whose mask is read. The mask's size is the square of this. */
#define STUDIED_TOKENS 256

static const int64_t chunk_sizes[XNND_N_CHUNK_SIZES] = { 1, 4, 16, XNND_MAX_CHUNK };

struct planner {
	struct xnnd_sampling sampling;
	const struct xnnd_decoder_limits *limits;
	struct xnnd_error *err;
};

/* Ends @b, and makes a plan of its graph. */
static int plan_graph(const struct planner *p, struct xnnd_builder *b, struct xnnd_plan **out)
{
	const struct xnnd_model *file = p->sampling.decoder->later.model;
	struct xnnd_program program = { .format = file->info.format };
	struct xnnd_graph *built = NULL;
	struct xnnd_model *model;
	int rc = xnnd_builder_finish(b, &built);

	if (rc)
		return rc;
	xnnd_builder_init(b, &p->sampling.options, p->err);
	xnnd_rewrite_graph(b, built, NULL, NULL); /* a copy without the masks, which are large and no longer read */
	rc = xnnd_builder_finish(b, &program.graph);
	xnnd_graph_free(built);
	if (!rc)
		rc = xnnd_model_from_program(file->source, &program,
					     &(struct xnnd_model_options){ .threads = file->n_threads }, &model,
					     p->err);
	if (rc)
		return rc;

	struct xnnd_plan_request request = { .max_bytes = p->limits->max_bytes, .checkpoint = p->limits->checkpoint };

	rc = xnnd_plan_new(model, &request, out, p->err);
	xnnd_model_unref(model);
	return rc;
}

/* Compares @far with the sample after @n_past tokens. Without @out, that is only a check. */
static int recognise(const struct planner *p, struct xnnd_sample *far, int64_t n_past, struct xnnd_plan **out)
{
	struct xnnd_sample near;
	struct xnnd_builder b;
	int rc = xnnd_sample_init(&near, &p->sampling, (struct xnnd_span){ n_past, far->span.n_tokens }, p->err);

	if (rc) {
		xnnd_sample_fini(&near);
		return rc;
	}
	xnnd_builder_init(&b, &p->sampling.options, p->err);
	xnnd_recognise_decoder(&b, &p->sampling, far, &near);
	rc = far->b.status ? far->b.status : near.b.status;
	xnnd_sample_fini(&near);
	if (!rc && out)
		return plan_graph(p, &b, out);
	xnnd_builder_finish(&b, NULL);
	return rc ? rc : b.status;
}

/*
 * Two samples agree about what repeats, such as a mask of blocks, if its period divides their distance. No period
 * divides that of neighbours. The other sample is for what changes slowly, and stands at no simple fraction.
 */
static int check_other_places(const struct planner *p, struct xnnd_sample *far)
{
	int64_t n_past = far->span.n_past;
	int64_t between = NEAR_PAST + (n_past - NEAR_PAST) * 618 / 1000;
	int rc = recognise(p, far, n_past - 1, NULL);

	return rc ? rc : recognise(p, far, between, NULL);
}

static int plan_chunk(const struct planner *p, int64_t n_tokens, struct xnnd_plan **out)
{
	int64_t n_past = (int64_t)p->sampling.decoder->capacity - n_tokens;
	struct xnnd_sample far;
	int rc = xnnd_sample_init(&far, &p->sampling, (struct xnnd_span){ n_past, n_tokens }, p->err);

	if (!rc && n_tokens == 1)
		rc = check_other_places(p, &far);
	if (!rc)
		rc = recognise(p, &far, NEAR_PAST, out);
	xnnd_sample_fini(&far);
	return rc;
}

static bool have_same_inputs(const struct xnnd_plan *a, const struct xnnd_plan *b)
{
	uint32_t n_inputs = xnnd_plan_model(a)->info.n_inputs;

	if (xnnd_plan_model(b)->info.n_inputs != n_inputs)
		return false;
	for (uint32_t i = XNND_SLOT_SPAN; i < n_inputs; i++)
		if (!xnnd_shape_equal(&xnnd_plan_info(a)->inputs[i].shape, &xnnd_plan_info(b)->inputs[i].shape))
			return false;
	return true;
}

/* A file that cannot take a chunk of some size does with the smaller ones. */
static int plan_chunks(const struct planner *p, struct xnnd_decoder_plans *plans)
{
	const struct xnnd_decoder *decoder = p->sampling.decoder;

	for (size_t i = 0; i < XNND_N_CHUNK_SIZES; i++) {
		struct xnnd_plan *plan;

		if (i && (!decoder->later.takes_chunks || chunk_sizes[i] + NEAR_PAST >= decoder->capacity))
			break;

		int rc = plan_chunk(p, chunk_sizes[i], &plan);

		if (rc)
			return i && xnnd_decoder_is_refusal(rc) ? 0 : rc;
		if (i && !have_same_inputs(plans->chunks[0], plan)) {
			xnnd_plan_unref(plan);
			break;
		}
		plans->chunks[plans->n_chunks++] = plan;
	}
	return 0;
}

static bool has_cross_attention(const struct xnnd_decoder *decoder)
{
	for (uint32_t i = 0; i < decoder->n_pasts; i++)
		if (decoder->pasts[i].is_cross)
			return true;
	return false;
}

/* Finds the pasts' shapes, which the caller frees. With @cross, also plans what cross-attention needs of the step. */
static int study_first_step(struct planner *p, struct xnnd_plan **cross)
{
	const struct xnnd_decoder *decoder = p->sampling.decoder;
	struct xnnd_sample first;
	int rc = xnnd_sample_init(&first, &p->sampling, (struct xnnd_span){ 0, 1 }, p->err);

	if (!rc) {
		p->sampling.pasts = xnnd_sample_past_shapes(&first, decoder->n_pasts);
		rc = p->sampling.pasts ? 0 : xnnd_error_no_memory(p->err);
	}
	if (!rc && cross && has_cross_attention(decoder)) {
		struct xnnd_builder b;

		xnnd_builder_init(&b, &p->sampling.options, p->err);
		xnnd_recognise_cross(&b, &p->sampling, &first);
		rc = plan_graph(p, &b, cross);
	}
	xnnd_sample_fini(&first);
	return rc;
}

static struct planner planner_of(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
				 const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	return (struct planner){ { decoder, xnnd_decoder_build_options(decoder, limits), extras, NULL }, limits, err };
}

int xnnd_decoder_plans_new(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			   const struct xnnd_decoder_limits *limits, struct xnnd_decoder_plans **out,
			   struct xnnd_error *err)
{
	struct planner p = planner_of(decoder, extras, limits, err);
	struct xnnd_decoder_plans *plans = calloc(1, sizeof(*plans));

	if (!plans)
		return xnnd_error_no_memory(err);
	plans->refs = 1;

	int rc = study_first_step(&p, &plans->cross);

	if (!rc)
		rc = plan_chunks(&p, plans);
	free((void *)p.sampling.pasts);
	if (rc)
		xnnd_decoder_plans_unref(plans);
	else
		*out = plans;
	return rc;
}

void xnnd_decoder_plans_unref(struct xnnd_decoder_plans *plans)
{
	if (!plans || --plans->refs)
		return;
	xnnd_plan_unref(plans->cross);
	for (uint32_t i = 0; i < plans->n_chunks; i++)
		xnnd_plan_unref(plans->chunks[i]);
	free(plans);
}

bool xnnd_decoder_plans_match(const struct xnnd_decoder *decoder, const struct xnnd_decoder_plans *plans,
			      const struct xnnd_tensor *extras)
{
	const struct xnnd_tensor *planned = xnnd_plan_info(plans->chunks[0])->inputs + XNND_SLOT_EXTRAS;

	for (uint32_t i = 0; i < decoder->n_extras; i++)
		if (!xnnd_shape_equal(&planned[i].shape, &extras[i].shape))
			return false;
	return true;
}

size_t xnnd_decoder_plans_bytes(const struct xnnd_decoder_plans *plans)
{
	size_t bytes = plans->cross ? xnnd_plan_info(plans->cross)->own_bytes : 0;

	for (uint32_t i = 0; i < plans->n_chunks; i++)
		bytes += xnnd_plan_info(plans->chunks[i])->own_bytes +
			 xnnd_plan_model(plans->chunks[i])->program.graph->region.total;
	return bytes;
}

/* Takes the set for @extras out of the list of recent ones. The caller holds the lock. */
static struct xnnd_decoder_plans *take_recent(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras)
{
	for (struct xnnd_decoder_plans **link = &decoder->recent; *link; link = &(*link)->next) {
		struct xnnd_decoder_plans *plans = *link;

		if (xnnd_decoder_plans_match(decoder, plans, extras)) {
			*link = plans->next;
			return plans;
		}
	}
	return NULL;
}

/* Puts @plans first, with the list's reference. Returns the set that this pushes out. The caller holds the lock. */
static struct xnnd_decoder_plans *keep_recent(struct xnnd_decoder *decoder, struct xnnd_decoder_plans *plans)
{
	struct xnnd_decoder_plans *last = plans;

	plans->next = decoder->recent;
	decoder->recent = plans;
	for (int n = 1; n < XNND_RECENT_PLANS && last->next; n++)
		last = last->next;

	struct xnnd_decoder_plans *oldest = last->next;

	last->next = NULL;
	return oldest;
}

int xnnd_decoder_plans_find(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			    const struct xnnd_decoder_limits *limits, struct xnnd_decoder_plans **out,
			    struct xnnd_error *err)
{
	struct xnnd_decoder_plans *plans = decoder->plans;

	if (xnnd_decoder_plans_match(decoder, plans, extras)) {
		plans->refs++;
		*out = plans;
		return 0;
	}
	pthread_mutex_lock(&decoder->lock);
	plans = take_recent(decoder, extras);
	if (plans) {
		plans->refs++;
		keep_recent(decoder, plans);
	}
	pthread_mutex_unlock(&decoder->lock);
	if (plans) {
		*out = plans;
		return 0;
	}

	int rc = xnnd_decoder_plans_new(decoder, extras, limits, &plans, err);

	if (rc)
		return rc;
	plans->refs++;
	pthread_mutex_lock(&decoder->lock);

	struct xnnd_decoder_plans *oldest = keep_recent(decoder, plans);

	pthread_mutex_unlock(&decoder->lock);
	xnnd_decoder_plans_unref(oldest);
	*out = plans;
	return (int)plans->n_chunks + (plans->cross != NULL);
}

/* 0 if the model has a position for the last of @length tokens. */
static int try_length(const struct planner *p, uint32_t length)
{
	struct xnnd_sample sample;
	int rc = xnnd_sample_init(&sample, &p->sampling, (struct xnnd_span){ length - 1, 1 }, p->err);

	xnnd_sample_fini(&sample);
	return rc;
}

static int search_context(const struct planner *p, uint32_t wanted, uint32_t *out)
{
	uint32_t longest = 1;
	uint32_t too_long = wanted + 1;

	for (uint32_t length = wanted; too_long - longest > 1; length = longest + (too_long - longest) / 2) {
		int rc = try_length(p, length);

		if (rc && !xnnd_decoder_is_refusal(rc))
			return rc;
		if (rc)
			too_long = length;
		else
			longest = length;
	}
	/* If no sample with a past can be built, it is not for want of positions. */
	*out = longest > 1 ? longest : wanted;
	return 0;
}

int xnnd_decoder_find_context(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			      const struct xnnd_decoder_limits *limits, uint32_t wanted, uint32_t *out,
			      struct xnnd_error *err)
{
	struct planner p = planner_of(decoder, extras, limits, err);
	int rc = study_first_step(&p, NULL);

	*out = wanted;
	if (!rc)
		rc = search_context(&p, wanted, out);
	free((void *)p.sampling.pasts);
	return xnnd_decoder_is_refusal(rc) ? 0 : rc;
}

/* Studies the longest step that the file takes, up to @span. */
static int study_step(struct xnnd_decoder *decoder, const struct planner *p, struct xnnd_span span)
{
	int rc = -EINVAL;

	for (; span.n_tokens > 1 && (rc == -EINVAL || rc == -ENOSPC); span.n_tokens /= 2) {
		struct xnnd_sample sample;

		rc = xnnd_sample_init(&sample, &p->sampling, span, p->err);
		if (!rc) {
			bool sees_ahead = xnnd_sample_sees_ahead(&sample);

			rc = sample.b.status;
			decoder->sees_ahead |= !rc && sees_ahead;
		}
		xnnd_sample_fini(&sample);
	}
	return rc;
}

int xnnd_decoder_study_prompts(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			       const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	struct planner p = planner_of(decoder, extras, limits, err);
	int64_t n_tokens = XNND_MIN(decoder->capacity, STUDIED_TOKENS);
	int rc = xnnd_decoder_takes_many(decoder, 0) ? study_step(decoder, &p, (struct xnnd_span){ 0, n_tokens }) : 0;

	/* After a past, only a recognised cache is known to hold its keys by position. */
	if (!rc && decoder->plans && xnnd_decoder_takes_many(decoder, 1)) {
		rc = study_first_step(&p, NULL);
		if (!rc)
			rc = study_step(decoder, &p, (struct xnnd_span){ 1, n_tokens - 1 });
		if (!rc && n_tokens < decoder->capacity)
			rc = study_step(decoder, &p, (struct xnnd_span){ decoder->capacity - n_tokens, n_tokens });
	}
	free((void *)p.sampling.pasts);
	return xnnd_decoder_is_refusal(rc) ? 0 : rc;
}
