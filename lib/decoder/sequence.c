/* sequence.c: checks steps, and keeps a sequence's tokens and the inputs of its first step. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "lib/decoder/sequence-private.h"

static size_t bytes_of(const struct xnnd_tensor *tensor)
{
	return xnnd_tensor_bytes(tensor->dtype, &tensor->shape);
}

int xnnd_sequence_new(struct xnnd_decoder *decoder, struct xnnd_workspace *workspace, struct xnnd_threads *threads,
		      struct xnnd_sequence **out)
{
	struct xnnd_sequence *sequence = calloc(1, sizeof(*sequence));

	if (!sequence)
		return -ENOMEM;
	sequence->decoder = decoder;
	sequence->workspace = xnnd_workspace_ref(workspace);
	sequence->threads = threads ? xnnd_threads_ref(threads) : NULL;
	sequence->way = decoder->info.obstacle ? &xnnd_general_way : &xnnd_in_place_way;
	sequence->tokens = calloc(decoder->info.context, sizeof(*sequence->tokens));
	sequence->starts_step = calloc(decoder->info.context, sizeof(*sequence->starts_step));
	sequence->extras = calloc(2 * (size_t)decoder->n_extras + 1, sizeof(*sequence->extras));
	if (!sequence->tokens || !sequence->starts_step || !sequence->extras) {
		xnnd_sequence_free(sequence);
		return -ENOMEM;
	}
	sequence->new_extras = sequence->extras + decoder->n_extras;
	*out = sequence;
	return 0;
}

void xnnd_sequence_free(struct xnnd_sequence *sequence)
{
	if (!sequence)
		return;
	if (sequence->memory)
		sequence->way->free(sequence);
	for (uint32_t i = 0; sequence->extras && i < sequence->decoder->n_extras; i++)
		free((void *)sequence->extras[i].data);
	xnnd_threads_unref(sequence->threads);
	xnnd_workspace_unref(sequence->workspace);
	free(sequence->extras);
	free(sequence->starts_step);
	free(sequence->tokens);
	free(sequence);
}

uint32_t xnnd_sequence_length(const struct xnnd_sequence *sequence)
{
	return sequence->length;
}

static void cut_to(struct xnnd_sequence *sequence, uint32_t length)
{
	sequence->length = length;
	sequence->end = length;
	sequence->has_new_extras = false;
	if (sequence->memory)
		sequence->way->rewind(sequence, length);
}

int xnnd_sequence_rewind(struct xnnd_sequence *sequence, int64_t length, struct xnnd_error *err)
{
	if (length < 0 || length > sequence->length)
		return xnnd_error_set(err, -EINVAL, "a stream of %u tokens cannot be wound back to %" PRId64,
				      sequence->length, length);
	cut_to(sequence, (uint32_t)length);
	return 0;
}

void xnnd_sequence_reset(struct xnnd_sequence *sequence)
{
	cut_to(sequence, 0);
	sequence->has_extras = false;
}

void xnnd_sequence_shrink(struct xnnd_sequence *sequence)
{
	if (sequence->memory && sequence->way->shrink)
		sequence->way->shrink(sequence);
}

void xnnd_sequence_release(struct xnnd_sequence *sequence)
{
	cut_to(sequence, sequence->length);
	if (sequence->memory)
		sequence->way->free(sequence);
	sequence->n_computed = 0;
	for (uint32_t i = 0; !sequence->has_extras && i < sequence->decoder->n_extras; i++) {
		free((void *)sequence->extras[i].data);
		sequence->extras[i].data = NULL;
	}
}

size_t xnnd_sequence_n_plans_made(const struct xnnd_sequence *sequence)
{
	return sequence->n_plans_made;
}

static int check_tokens(const struct xnnd_sequence *sequence, const struct xnnd_tensor *ids, struct xnnd_error *err)
{
	uint32_t context = sequence->decoder->info.context;

	if (!ids->dtype || (!ids->data && xnnd_shape_count(&ids->shape)))
		return xnnd_error_set(err, -EINVAL, "input \"input_ids\" is missing");
	if ((ids->dtype != XNND_I64 && ids->dtype != XNND_I32) || ids->shape.rank != 2 || ids->shape.dims[0] != 1 ||
	    ids->shape.dims[1] < 1)
		return xnnd_error_set(err, -EINVAL,
				      "input \"input_ids\" must be int64[1, n] with at least one token, not %s%s",
				      xnnd_dtype_name(ids->dtype), xnnd_shape_text(&ids->shape).text);
	if (ids->shape.dims[1] > context - sequence->length)
		return xnnd_error_set(err, -ENOSPC,
				      "%" PRId64
				      " more tokens would go past the context of %u; the stream keeps its %u, "
				      "and can be wound back",
				      ids->shape.dims[1], context, sequence->length);
	for (size_t i = 0; i < (size_t)ids->shape.dims[1]; i++) {
		int64_t id = xnnd_element_get_int(ids->dtype, ids->data, i);

		/* A model would count a negative one from the end of its vocabulary. */
		if (id < 0 || id > INT32_MAX)
			return xnnd_error_set(err, -EINVAL, "input \"input_ids\" has %" PRId64 ", which is no token",
					      id);
	}
	return 0;
}

static bool are_equal(const struct xnnd_tensor *a, const struct xnnd_tensor *b)
{
	return a->dtype == b->dtype && xnnd_shape_equal(&a->shape, &b->shape) &&
	       memcmp(a->data, b->data, bytes_of(a)) == 0;
}

static int check_first_extras(const struct xnnd_sequence *sequence, const struct xnnd_tensor *extras,
			      struct xnnd_error *err)
{
	for (uint32_t i = 0; i < sequence->decoder->n_extras; i++) {
		const struct xnnd_port *port = &sequence->decoder->info.inputs[1 + i];

		if (!extras[i].data)
			return xnnd_error_set(err, -EINVAL, "input \"%s\" is missing: it comes with the first step",
					      port->name);
		if (xnnd_model_check_input(sequence->decoder->interface, 1 + i, &extras[i], false, err))
			return -EINVAL;
	}
	return 0;
}

/* A client may send them again, as it would to a runtime that keeps nothing. */
static int check_later_extras(const struct xnnd_sequence *sequence, const struct xnnd_tensor *extras,
			      struct xnnd_error *err)
{
	for (uint32_t i = 0; i < sequence->decoder->n_extras; i++)
		if (extras[i].data && !are_equal(&extras[i], &sequence->extras[i]))
			return xnnd_error_set(
				err, -EINVAL,
				"input \"%s\" came with the first step, and stays until the stream is reset",
				sequence->decoder->info.inputs[1 + i].name);
	return 0;
}

int xnnd_sequence_begin(struct xnnd_sequence *sequence, const struct xnnd_tensor *inputs, struct xnnd_error *err)
{
	const struct xnnd_tensor *extras = inputs + 1;
	int rc = check_tokens(sequence, &inputs[0], err);

	if (!rc)
		rc = sequence->has_extras ? check_later_extras(sequence, extras, err)
					  : check_first_extras(sequence, extras, err);
	if (rc)
		return rc;
	cut_to(sequence, sequence->length);
	for (size_t i = 0; i < (size_t)inputs[0].shape.dims[1]; i++) {
		sequence->starts_step[sequence->end] = i == 0;
		sequence->tokens[sequence->end++] = xnnd_element_get_int(inputs[0].dtype, inputs[0].data, i);
	}
	if (!sequence->has_extras) {
		memcpy(sequence->new_extras, extras, sequence->decoder->n_extras * sizeof(*extras));
		sequence->has_new_extras = true;
	}
	return 0;
}

static bool has_room_for(const struct xnnd_tensor *held, const struct xnnd_tensor *tensor)
{
	return held->data && xnnd_shape_equal(&held->shape, &tensor->shape);
}

bool xnnd_sequence_is_ready(const struct xnnd_sequence *sequence)
{
	for (uint32_t i = 0; sequence->has_new_extras && i < sequence->decoder->n_extras; i++)
		if (!has_room_for(&sequence->extras[i], &sequence->new_extras[i]))
			return false;
	return sequence->memory && sequence->way->is_ready(sequence);
}

static void copy_new_extras(struct xnnd_sequence *sequence)
{
	for (uint32_t i = 0; sequence->has_new_extras && i < sequence->decoder->n_extras; i++)
		memcpy((void *)sequence->extras[i].data, sequence->new_extras[i].data, bytes_of(&sequence->extras[i]));
	sequence->has_new_extras = false;
}

int xnnd_sequence_prepare(struct xnnd_sequence *sequence, const struct xnnd_decoder_limits *limits,
			  struct xnnd_error *err)
{
	for (uint32_t i = 0; sequence->has_new_extras && i < sequence->decoder->n_extras; i++) {
		struct xnnd_tensor *held = &sequence->extras[i];

		if (has_room_for(held, &sequence->new_extras[i]))
			continue;
		free((void *)held->data);
		*held = sequence->new_extras[i];
		held->data = xnnd_tensor_alloc(bytes_of(held));
		if (!held->data)
			return xnnd_error_no_memory(err);
	}
	copy_new_extras(sequence);
	return sequence->way->prepare(sequence, limits, err);
}

/* A model may read more tokens than it can give, so such a token is blamed only once a run has failed. */
static bool has_unknown_token(const struct xnnd_sequence *sequence)
{
	int64_t vocabulary = (int64_t)xnnd_shape_count(&sequence->decoder->info.logits.shape);

	for (uint32_t i = sequence->length; i < sequence->end; i++)
		if (sequence->tokens[i] >= vocabulary)
			return true;
	return false;
}

int xnnd_sequence_advance(struct xnnd_sequence *sequence, float *logits, struct xnnd_run *run)
{
	copy_new_extras(sequence);

	int rc = sequence->way->advance(sequence, logits, run);

	if (rc == -EDOM && has_unknown_token(sequence))
		run->fault = "input \"input_ids\" has a token that is past the end of the vocabulary";
	if (!rc && sequence->n_computed == sequence->end) {
		sequence->length = sequence->end;
		sequence->has_extras = true;
	}
	return rc;
}

bool xnnd_sequence_is_done(const struct xnnd_sequence *sequence)
{
	return sequence->length == sequence->end;
}

static size_t bytes_at(const struct xnnd_sequence *sequence, uint32_t length)
{
	size_t bytes = sequence->decoder->info.context * (sizeof(*sequence->tokens) + sizeof(*sequence->starts_step));

	for (uint32_t i = 0; i < sequence->decoder->n_extras; i++)
		if (sequence->extras[i].data)
			bytes += bytes_of(&sequence->extras[i]);
	return bytes + (sequence->memory ? sequence->way->bytes(sequence, length) : 0);
}

size_t xnnd_sequence_bytes(const struct xnnd_sequence *sequence)
{
	return bytes_at(sequence, 0);
}

size_t xnnd_sequence_bytes_after_step(const struct xnnd_sequence *sequence)
{
	return bytes_at(sequence, sequence->end);
}
