#include "lib/decoder/trial.h"

#include <math.h>
#include <stdlib.h>

#include "lib/decoder/plans.h"
#include "lib/decoder/sample.h"
#include "lib/decoder/sequence-private.h"
#include "lib/ops/attention.h"
#include "lib/ops/matmul.h"
#include "lib/runtime/model-private.h"

#define N_STEPS 3
#define MAX_TOKENS 8
/* A file may ban a token with a logit of -10000 or less, which says nothing of the others' scale. */
#define BANNING_LOGIT 5000

/* The tokens in each step. The third single token reads what position 1 left. The prompts use whole and padded chunks.
 */
static const uint32_t single_tokens[N_STEPS] = { 1, 1, 1 };
static const uint32_t prompts[N_STEPS] = { 7, 4 };

/* How a file rounds what it computes, from the finest to the coarsest. */
enum rounding {
	TO_FLOAT,
	TO_HALF,
	TO_BYTES_BY_ROW,
	TO_BYTES, /* perhaps with one scale for all of a run's tokens */
};

/*
 * How far logits may differ, as a share of the largest. Each is a few times what that rounding does to real exports,
 * apart from the last, which is about what it does.
 */
static const double tolerances[] = { [TO_FLOAT] = 1e-4, [TO_HALF] = 1e-2, [TO_BYTES_BY_ROW] = 0.1, [TO_BYTES] = 0.2 };

enum {
	IN_PLACE,
	GENERAL,
	N_WAYS
};

struct trial {
	struct xnnd_decoder *decoder;
	const struct xnnd_decoder_limits *limits;
	struct xnnd_error *err;
	struct xnnd_tensor *inputs;
	size_t vocabulary;
	struct xnnd_sequence *sequences[N_WAYS];
	float *logits[N_WAYS];
	enum rounding rounding;
	bool has_halves;
};

/* An integer input is most likely a mask, in which 1 hides nothing. */
static void *make_up(const struct xnnd_tensor *extra)
{
	void *data = xnnd_tensor_alloc(xnnd_tensor_bytes(extra->dtype, &extra->shape));

	for (size_t i = 0; data && i < xnnd_shape_count(&extra->shape); i++)
		xnnd_element_set(extra->dtype, data, i, xnnd_dtype_is_float(extra->dtype) ? sin((double)i + 1) : 1);
	return data;
}

static bool add_sequences(struct trial *t)
{
	struct xnnd_workspace *workspace;
	bool has_memory = true;

	if (xnnd_workspace_new(false, &workspace))
		return false;
	for (int way = 0; has_memory && way < N_WAYS; way++) {
		t->logits[way] = xnnd_tensor_alloc(t->vocabulary * sizeof(float));
		has_memory = t->logits[way] && !xnnd_sequence_new(t->decoder, workspace, NULL, &t->sequences[way]);
	}
	xnnd_workspace_unref(workspace);
	if (has_memory)
		t->sequences[GENERAL]->way = &xnnd_general_way;
	return has_memory;
}

static bool trial_init(struct trial *t, const struct xnnd_tensor *extras)
{
	t->vocabulary = xnnd_shape_count(&t->decoder->info.logits.shape);
	t->inputs = calloc(t->decoder->info.n_inputs, sizeof(*t->inputs));
	if (!t->inputs)
		return false;
	for (uint32_t i = 0; i < t->decoder->n_extras; i++) {
		t->inputs[1 + i] = extras[i];
		t->inputs[1 + i].data = make_up(&extras[i]);
		if (!t->inputs[1 + i].data)
			return false;
	}
	return add_sequences(t);
}

static void trial_fini(struct trial *t)
{
	for (int way = 0; way < N_WAYS; way++) {
		xnnd_sequence_free(t->sequences[way]);
		free(t->logits[way]);
	}
	for (uint32_t i = 0; t->inputs && i < t->decoder->n_extras; i++)
		free((void *)t->inputs[1 + i].data);
	free(t->inputs);
}

static int advance(struct trial *t, int way)
{
	struct xnnd_run run = { .checkpoint = t->limits->checkpoint };
	int rc = xnnd_sequence_advance(t->sequences[way], t->logits[way], &run);

	if (!rc)
		return 0;
	return xnnd_error_set(t->err, rc == -EDOM ? -ENOTSUP : rc, "a trial of its first steps failed: %s",
			      run.fault ? run.fault : "it was stopped");
}

static int take_step(struct trial *t, int way, uint32_t n_tokens)
{
	struct xnnd_sequence *sequence = t->sequences[way];
	int64_t tokens[MAX_TOKENS];

	/* Any tokens will do that differ from their neighbours. The lowest ids are often padding, with no embedding. */
	for (uint32_t i = 0; i < n_tokens; i++)
		tokens[i] = (int64_t)((11 + 7 * (sequence->length + i)) % t->vocabulary);
	t->inputs[0] = (struct xnnd_tensor){ XNND_I64, XNND_SHAPE(1, n_tokens), tokens };

	int rc = xnnd_sequence_begin(sequence, t->inputs, t->err);

	t->inputs[0].data = NULL;
	while (!rc && !xnnd_sequence_is_done(sequence)) {
		if (!xnnd_sequence_is_ready(sequence))
			rc = xnnd_sequence_prepare(sequence, t->limits, t->err);
		if (!rc)
			rc = advance(t, way);
	}
	return rc;
}

static bool logits_agree(const struct trial *t, double tolerance)
{
	const float *got = t->logits[IN_PLACE];
	const float *wanted = t->logits[GENERAL];
	double peak = 0;
	double error = 0;

	for (size_t i = 0; i < t->vocabulary; i++) {
		if (fabsf(wanted[i]) < BANNING_LOGIT)
			peak = fmax(peak, fabsf(wanted[i]));
		if (!isnan(got[i]) != !isnan(wanted[i]))
			return false;
		error = fmax(error, fabs((double)got[i] - wanted[i])); /* which skips the NaN of equal infinities */
	}
	return error <= tolerance * peak;
}

static int try_steps(struct trial *t, const uint32_t *steps, double tolerance)
{
	uint32_t length = 0;

	for (int way = 0; way < N_WAYS; way++)
		xnnd_sequence_reset(t->sequences[way]);
	for (int i = 0; i < N_STEPS; i++) {
		uint32_t n_tokens = XNND_MIN(steps[i], t->decoder->info.context - length);

		if (!n_tokens)
			break;

		int rc = take_step(t, IN_PLACE, n_tokens);

		if (!rc)
			rc = take_step(t, GENERAL, n_tokens);
		if (rc)
			return rc;
		if (!logits_agree(t, tolerance))
			return xnnd_error_set(t->err, -ENOTSUP, "%s",
					      n_tokens > 1 ? "a prompt gives other logits than its tokens do one by one"
							   : "it computes something else at the start of a sequence");
		length += n_tokens;
	}
	return 0;
}

static enum rounding rounding_of(const struct xnnd_graph *graph, const struct xnnd_node *node)
{
	const struct xnnd_value *result = graph->values[node->outputs[0]];
	bool is_byte = result->dtype == XNND_I8 || result->dtype == XNND_U8;

	if (result->is_constant)
		return TO_FLOAT;
	if (is_byte && node->n_inputs && xnnd_dtype_is_float(graph->values[node->inputs[0]]->dtype))
		return TO_BYTES;
	if (node->op == &xnnd_op_linear && ((const struct xnnd_matmul_params *)node->params)->dynamic)
		return TO_BYTES_BY_ROW;
	return xnnd_dtype_is_half(result->dtype) ? TO_HALF : TO_FLOAT;
}

static int find_rounding(struct trial *t, const struct xnnd_tensor *extras)
{
	struct xnnd_sampling sampling = { t->decoder, xnnd_decoder_build_options(t->decoder, t->limits), extras, NULL };
	struct xnnd_sample sample;
	int rc = xnnd_sample_init(&sample, &sampling, (struct xnnd_span){ 0, 1 }, t->err);

	for (uint32_t n = 0; !rc && n < sample.b.graph->n_nodes; n++) {
		enum rounding rounding = rounding_of(sample.b.graph, sample.b.graph->nodes[n]);

		t->rounding = XNND_MAX(t->rounding, rounding);
		t->has_halves |= rounding == TO_HALF;
	}
	xnnd_sample_fini(&sample);
	return rc;
}

/*
 * For a single token both ways do the same arithmetic, and so round alike, unless the cache leaves out a rounding to 16
 * bits or attention's bias has been shifted.
 */
static bool tokens_round_alike(const struct trial *t)
{
	const struct xnnd_graph *graph = xnnd_plan_model(t->decoder->plans->chunks[0])->program.graph;

	for (uint32_t n = 0; n < graph->n_nodes; n++)
		if (graph->nodes[n]->op == &xnnd_op_cached_attention && graph->nodes[n]->inputs[XNND_ATTENTION_BIAS])
			return false;
	return !t->has_halves;
}

int xnnd_decoder_try_plans(struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			   const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	struct trial t = { .decoder = decoder, .limits = limits, .err = err };
	int rc = trial_init(&t, extras) ? find_rounding(&t, extras) : xnnd_error_no_memory(err);

	if (!rc)
		rc = try_steps(&t, single_tokens, tolerances[tokens_round_alike(&t) ? TO_FLOAT : t.rounding]);
	/* With a scale for each run, a prompt's logits depend on how it is cut, by more than any bound. */
	if (!rc && t.rounding != TO_BYTES) {
		rc = try_steps(&t, prompts, tolerances[t.rounding]);
		decoder->sees_ahead = rc == -ENOTSUP;
	}
	trial_fini(&t);
	return rc;
}
