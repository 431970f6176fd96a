/*
 * general.c: a sequence whose cache is not recognised. Each piece is a plan of its own, and is given the outputs of the
 * piece before, as another runtime's user would do it. Nothing is known of those, so going back means starting again.
 */
#include <stdlib.h>
#include <string.h>

#include "lib/decoder/sequence-private.h"

/* One run of one of the decoder's files. */
struct piece {
	const struct xnnd_decoder_file *file;
	struct xnnd_span span;
	struct xnnd_plan *plan;
	struct xnnd_instance *instance;
	struct xnnd_state *state; /* of a file that keeps its cache in its own buffers */
	struct xnnd_tensor *inputs;
	const void **input_data;
	void **supplied; /* the inputs' data that the piece owns */
	void **outputs;
	struct xnnd_tensor *results; /* the logits and the presents, once it has run */
	size_t bytes;
	bool is_ready, has_run;
};

struct general {
	struct piece last;
	struct xnnd_tensor *pasts; /* which the sequence owns */
	size_t past_bytes;
};

static size_t bytes_of(const struct xnnd_tensor *tensor)
{
	return xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

static void piece_fini(struct piece *piece)
{
	const struct xnnd_model_info *info = piece->file ? xnnd_model_info(piece->file->model) : NULL;

	xnnd_instance_free(piece->instance);
	xnnd_state_free(piece->state);
	xnnd_plan_unref(piece->plan);
	for (uint32_t i = 0; piece->supplied && i < info->n_inputs; i++)
		free(piece->supplied[i]);
	for (uint32_t k = 0; piece->outputs && k < info->n_outputs; k++)
		free(piece->outputs[k]);
	free(piece->inputs);
	free(piece->input_data);
	free(piece->supplied);
	free(piece->outputs);
	free(piece->results);
	*piece = (struct piece){ 0 };
}

/* Makes up input @index, which is zeros if it is a past. @tokens may be NULL for zeros too. */
static bool supply(struct piece *piece, const struct xnnd_decoder *decoder, uint32_t index, const int64_t *tokens)
{
	struct xnnd_file_input input = piece->file->inputs[index];
	struct xnnd_tensor *tensor = &piece->inputs[index];
	struct xnnd_supplied supplied = { 0 };

	if (input.use == XNND_INPUT_PAST)
		supplied.shape = decoder->pasts[input.index].empty;
	else
		supplied = xnnd_decoder_supply(piece->file, index, piece->span);
	tensor->dtype = xnnd_model_info(piece->file->model)->inputs[index].dtype;
	tensor->shape = supplied.shape;
	tensor->data = piece->supplied[index] =
		xnnd_shape_is_valid(&supplied.shape) ? xnnd_tensor_alloc(bytes_of(tensor)) : NULL;

	size_t row = supplied.shape.rank ? (size_t)supplied.shape.dims[supplied.shape.rank - 1] : 1;

	for (size_t i = 0; tensor->data && i < xnnd_shape_count(&tensor->shape); i++) {
		int64_t element = supplied.first + (int64_t)(i % row) * supplied.step;

		if (input.use == XNND_INPUT_TOKENS)
			element = tokens ? tokens[i % row] : 0;
		xnnd_element_set_int(tensor->dtype, piece->supplied[index], i, element);
	}
	return tensor->data;
}

/* What a piece is planned from. */
struct order {
	const struct xnnd_decoder *decoder;
	const int64_t *tokens;
	const struct xnnd_tensor *extras, *pasts;
	const struct xnnd_decoder_limits *limits;
};

/* The piece needs piece_fini() even after a failure. */
static int plan_piece(struct piece *piece, const struct order *order, struct xnnd_span span, struct xnnd_error *err)
{
	const struct xnnd_decoder_file *file = span.n_past ? &order->decoder->later : &order->decoder->first;
	const struct xnnd_model_info *info = xnnd_model_info(file->model);

	*piece = (struct piece){ .file = file, .span = span };
	piece->inputs = calloc(info->n_inputs, sizeof(*piece->inputs));
	piece->input_data = calloc(info->n_inputs, sizeof(*piece->input_data));
	piece->supplied = calloc(info->n_inputs, sizeof(*piece->supplied));
	piece->outputs = calloc(info->n_outputs, sizeof(*piece->outputs));
	piece->results = calloc(info->n_outputs, sizeof(*piece->results));
	if (!piece->inputs || !piece->input_data || !piece->supplied || !piece->outputs || !piece->results)
		return xnnd_error_no_memory(err);
	for (uint32_t i = 0; i < info->n_inputs; i++) {
		struct xnnd_file_input input = file->inputs[i];

		if (input.use == XNND_INPUT_EXTRA)
			piece->inputs[i] = order->extras[input.index];
		else if (input.use == XNND_INPUT_PAST && span.n_past)
			piece->inputs[i] = order->pasts[input.index];
		else if (input.use != XNND_INPUT_SET && !supply(piece, order->decoder, i, order->tokens))
			return xnnd_error_no_memory(err);
		piece->input_data[i] = piece->inputs[i].data;
	}

	struct xnnd_plan_request request = {
		.inputs = piece->inputs,
		.stream = info->stateful,
		.max_bytes = order->limits->max_bytes,
		.checkpoint = order->limits->checkpoint,
	};

	return xnnd_plan_new(file->model, &request, &piece->plan, err);
}

int xnnd_general_first_plan(const struct xnnd_decoder *decoder, const struct xnnd_tensor *extras,
			    const struct xnnd_decoder_limits *limits, struct xnnd_plan **out, struct xnnd_error *err)
{
	struct order order = { .decoder = decoder, .extras = extras, .limits = limits };
	struct piece piece;
	int rc = plan_piece(&piece, &order, (struct xnnd_span){ 0, 1 }, err);

	if (!rc)
		*out = xnnd_plan_ref(piece.plan);
	piece_fini(&piece);
	return rc;
}

/* A plan with stages keeps its results in its instance. */
static bool add_output(struct piece *piece, int output)
{
	const struct xnnd_plan_info *info = xnnd_plan_info(piece->plan);

	if (output < 0 || piece->outputs[output] || info->is_staged)
		return true;
	piece->outputs[output] = xnnd_tensor_alloc(bytes_of(&info->outputs[output]));
	piece->results[output] = info->outputs[output];
	piece->results[output].data = piece->outputs[output];
	piece->bytes += bytes_of(&info->outputs[output]);
	return piece->outputs[output];
}

static int equip_piece(struct xnnd_sequence *sequence, struct piece *piece, struct xnnd_error *err)
{
	const struct general *m = sequence->memory;
	const struct xnnd_plan_info *info = xnnd_plan_info(piece->plan);
	bool has_memory = add_output(piece, (int)piece->file->logits);

	for (uint32_t i = 0; has_memory && i < sequence->decoder->n_pasts; i++)
		has_memory = add_output(piece, piece->file->presents[i]);
	if (!has_memory || (info->stream && xnnd_state_new(piece->plan, &piece->state)))
		return xnnd_error_no_memory(err);
	if (piece->state && piece->span.n_past && !xnnd_state_copy(piece->state, m->last.state))
		return xnnd_error_set(err, -ENOTSUP, "the model's buffers change with the position");
	piece->bytes += info->own_bytes + info->table_bytes + info->state_bytes;
	return xnnd_instance_new(piece->plan, sequence->workspace, sequence->threads, &piece->instance, err);
}

static void free_pasts(struct xnnd_tensor *pasts, uint32_t n_pasts)
{
	for (uint32_t i = 0; pasts && i < n_pasts; i++)
		free((void *)pasts[i].data);
	free(pasts);
}

/* Copies the results of the piece that has run. One of those may lie in an old past, so all are freed last. */
static bool keep_presents(struct general *m, uint32_t n_pasts)
{
	struct xnnd_tensor *pasts = calloc(n_pasts + 1, sizeof(*pasts));
	size_t bytes = 0;

	for (uint32_t i = 0; pasts && i < n_pasts; i++) {
		int output = m->last.file->presents[i];
		const struct xnnd_tensor *present = output < 0 ? &m->pasts[i] : &m->last.results[output];
		void *copy = xnnd_tensor_alloc(bytes_of(present));

		if (!copy) {
			free_pasts(pasts, n_pasts);
			return false;
		}
		if (bytes_of(present))
			memcpy(copy, present->data, bytes_of(present));
		pasts[i] = (struct xnnd_tensor){ present->dtype, present->shape, copy };
		bytes += bytes_of(present);
	}
	if (!pasts)
		return false;
	free_pasts(m->pasts, n_pasts);
	m->pasts = pasts;
	m->past_bytes = bytes;
	m->last.has_run = false;
	return true;
}

static bool remembers(const struct xnnd_decoder *decoder)
{
	return decoder->n_pasts || xnnd_model_info(decoder->later.model)->stateful;
}

/* Tokens that are read again go in the steps that they came in, since a file may treat a step as a whole. */
static int64_t count_next_tokens(const struct xnnd_sequence *sequence)
{
	uint32_t start = sequence->n_computed;
	uint32_t end = start + 1;

	if (!remembers(sequence->decoder))
		return sequence->end - start;
	if (!xnnd_decoder_takes_many(sequence->decoder, start))
		return 1;
	while (end < sequence->end && !sequence->starts_step[end])
		end++;
	return end - start;
}

static int prepare(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits, struct xnnd_error *err)
{
	const struct xnnd_decoder *decoder = sequence->decoder;
	struct general *m = sequence->memory;

	if (!m)
		m = sequence->memory = calloc(1, sizeof(*m));
	if (!m || (m->last.has_run && !keep_presents(m, decoder->n_pasts)))
		return xnnd_error_no_memory(err);

	int64_t start = sequence->n_computed;
	struct order order = { decoder, sequence->tokens + start, sequence->extras, m->pasts, limits };
	struct xnnd_span span = { start, count_next_tokens(sequence) };
	struct piece piece;
	int rc = plan_piece(&piece, &order, span, err);

	/* A file may bound the tokens of one run. */
	while ((rc == -EINVAL || rc == -ENOSPC) && span.n_tokens > 1 && remembers(decoder)) {
		if (decoder->sees_ahead) {
			xnnd_error_prefix(err, rc, "a step's tokens see its later ones, so it must be read whole");
			break;
		}
		piece_fini(&piece);
		span.n_tokens /= 2;
		rc = plan_piece(&piece, &order, span, err);
	}
	if (!rc)
		rc = equip_piece(sequence, &piece, err);
	if (rc) {
		piece_fini(&piece);
		return rc;
	}
	piece_fini(&m->last);
	sequence->n_plans_made++;
	m->last = piece;
	m->last.is_ready = true;
	return 0;
}

static bool is_ready(const struct xnnd_sequence *sequence)
{
	return ((const struct general *)sequence->memory)->last.is_ready;
}

static int advance(struct xnnd_sequence *sequence, float *logits, struct xnnd_run *run)
{
	struct piece *piece = &((struct general *)sequence->memory)->last;

	piece->is_ready = false;
	run->inputs = piece->input_data;
	run->outputs = piece->outputs;
	run->results = xnnd_plan_info(piece->plan)->is_staged ? piece->results : NULL;
	run->state = piece->state;

	int rc = xnnd_instance_run(piece->instance, run);

	if (rc)
		return rc;

	const struct xnnd_tensor *all = &piece->results[piece->file->logits];
	size_t count = xnnd_shape_count(&sequence->decoder->info.logits.shape);

	if (xnnd_shape_count(&all->shape) < count) {
		sequence->n_computed = 0; /* the model's own buffers have moved on */
		run->fault = "the model gives no logits at this position";
		return -EDOM;
	}
	piece->has_run = true;
	sequence->n_computed += (uint32_t)piece->span.n_tokens;
	for (size_t i = 0; sequence->n_computed == sequence->end && i < count; i++)
		logits[i] = (float)xnnd_element_get(all->dtype, all->data, xnnd_shape_count(&all->shape) - count + i);
	return 0;
}

static void rewind_to(struct xnnd_sequence *sequence, uint32_t length)
{
	struct general *m = sequence->memory;

	m->last.is_ready = false;
	if (sequence->n_computed > length || !remembers(sequence->decoder))
		sequence->n_computed = 0;
}

static size_t bytes_at(const struct xnnd_sequence *sequence, uint32_t length XNND_UNUSED)
{
	const struct general *m = sequence->memory;

	return m->past_bytes + m->last.bytes + (m->last.plan ? xnnd_plan_staged_bytes(m->last.plan) : 0);
}

static void free_memory(struct xnnd_sequence *sequence)
{
	struct general *m = sequence->memory;

	piece_fini(&m->last);
	free_pasts(m->pasts, sequence->decoder->n_pasts);
	free(m);
	sequence->memory = NULL;
}

const struct xnnd_sequence_way xnnd_general_way = {
	.rewind = rewind_to,
	.is_ready = is_ready,
	.prepare = prepare,
	.advance = advance,
	.bytes = bytes_at,
	.free = free_memory,
};
