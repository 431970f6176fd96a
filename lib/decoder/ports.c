/* ports.c: tells a decoder's inputs and outputs apart by the names that exporters give them. */
#include <stdio.h>
#include <string.h>

#include "lib/decoder/decoder-private.h"
#include "lib/runtime/model-private.h"
#include "lib/runtime/source-private.h"

#define MAX_NAME 256

static const struct {
	const char *name;
	enum xnnd_input_use use;
} known_inputs[] = {
	{ "attention_mask", XNND_INPUT_MASK },
	{ "cache_position", XNND_INPUT_POSITIONS },
	{ "decoder_attention_mask", XNND_INPUT_MASK },
	{ "decoder_input_ids", XNND_INPUT_TOKENS },
	{ "decoder_position_ids", XNND_INPUT_POSITIONS },
	{ "input_ids", XNND_INPUT_TOKENS },
	{ "input_pos", XNND_INPUT_POSITIONS },
	{ "logits_to_keep", XNND_INPUT_ONE },
	{ "num_logits_to_keep", XNND_INPUT_ONE },
	{ "position_ids", XNND_INPUT_POSITIONS },
	{ "tokens", XNND_INPUT_TOKENS },
	{ "use_cache_branch", XNND_INPUT_HAS_PAST },
};

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static int find_named(const struct xnnd_port *ports, uint32_t n, const char *name)
{
	for (uint32_t i = 0; i < n; i++)
		if (strcmp(ports[i].name, name) == 0)
			return (int)i;
	return -1;
}

/* The output that continues the input @name, or -1. */
static int find_present(const struct xnnd_model *model, const char *name)
{
	static const char *const forms[][2] = { { "past_key_values", "present" }, { "past", "present" } };
	char present[MAX_NAME];
	int output = -1;

	for (size_t i = 0; output < 0 && i < XNND_COUNT(forms); i++) {
		if (!starts_with(name, forms[i][0]))
			continue;
		snprintf(present, sizeof(present), "%s%s", forms[i][1], name + strlen(forms[i][0]));
		output = find_named(model->info.outputs, model->info.n_outputs, present);
	}
	return output;
}

static bool has_port_starting(const struct xnnd_port *ports, uint32_t n, const char *start)
{
	for (uint32_t i = 0; i < n; i++)
		if (starts_with(ports[i].name, start))
			return true;
	return false;
}

/* Imports the file whose name is that of @model's own, with @own in it replaced by @other. -ENOENT if there is none. */
static int open_other_half(struct xnnd_model *model, const char *own, const char *other, struct xnnd_model **out,
			   struct xnnd_error *err)
{
	const char *file_name = xnnd_source_name(model->source);
	const char *found = file_name ? strstr(file_name, own) : NULL;
	struct xnnd_import import = xnnd_source_import(model->source, NULL);
	struct xnnd_program program;
	char name[2 * MAX_NAME];

	if (!found)
		return -ENOENT;
	snprintf(name, sizeof(name), "%.*s%s%s", (int)(found - file_name), file_name, other, found + strlen(own));

	int rc = import.open(&import, name, &import.file, err);

	if (rc)
		return rc;
	rc = xnnd_import_program(&import, &program, err);
	if (rc)
		xnnd_program_fini(&program);
	else
		rc = xnnd_model_from_program(model->source, &program,
					     &(struct xnnd_model_options){ .threads = model->n_threads }, out, err);
	return rc ? xnnd_error_prefix(err, rc, "%s", name) : 0;
}

/* True if @model takes keys of cross-attention that it has no way to make. */
static bool needs_first_half(const struct xnnd_model *model)
{
	for (uint32_t i = 0; i < model->info.n_inputs; i++) {
		const char *name = model->inputs[i].name;

		if (starts_with(name, "past") && strstr(name, ".encoder.") && find_present(model, name) < 0)
			return true;
	}
	return false;
}

/* Optimum writes decoder_model.onnx for the first step, and decoder_with_past_model.onnx for the others. */
static int find_files(struct xnnd_decoder *decoder, struct xnnd_model *model, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = &model->info;
	bool has_past = has_port_starting(info->inputs, info->n_inputs, "past");
	int rc = 0;

	if (needs_first_half(model)) {
		rc = open_other_half(model, "decoder_with_past", "decoder", &decoder->first.model, err);
		if (rc == -ENOENT)
			rc = xnnd_error_set(
				err, -EINVAL,
				"it is the second of a pair of files, and decoder_model.onnx is not beside it");
	} else if (!has_past && has_port_starting(info->outputs, info->n_outputs, "present")) {
		rc = open_other_half(model, "decoder", "decoder_with_past", &decoder->later.model, err);
		if (rc == -ENOENT) /* alone, it can still read the whole sequence at each step */
			rc = 0;
	}
	if (!decoder->first.model)
		decoder->first.model = xnnd_model_ref(model);
	if (!decoder->later.model)
		decoder->later.model = xnnd_model_ref(model);
	return rc;
}

static struct xnnd_past describe_past(const struct xnnd_port *port)
{
	struct xnnd_past past = { port->name, port->dtype, port->shape, -1, strstr(port->name, ".encoder.") };
	int batch_axis = port->shape.rank == 5; /* there, keys and values are stacked */

	for (int axis = 0; axis < port->shape.rank; axis++) {
		if (port->shape.dims[axis] != XNND_DIM_OPEN)
			continue;
		past.empty.dims[axis] = axis <= batch_axis;
		if (axis > batch_axis && past.time_axis < 0)
			past.time_axis = axis;
	}
	return past;
}

static int find_pasts(struct xnnd_decoder *decoder, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = &decoder->later.model->info;

	decoder->pasts = xnnd_region_alloc(&decoder->region, info->n_inputs, sizeof(*decoder->pasts));
	if (!decoder->pasts)
		return xnnd_error_no_memory(err);
	for (const struct xnnd_port *port = info->inputs; port < info->inputs + info->n_inputs; port++) {
		if (port->value.data || find_present(decoder->first.model, port->name) < 0)
			continue;
		if (port->shape.rank < 0)
			return xnnd_error_set(err, -EINVAL, "the file gives no shape for input \"%s\"", port->name);
		decoder->pasts[decoder->n_pasts++] = describe_past(port);
	}
	return 0;
}

static struct xnnd_file_input classify(struct xnnd_decoder *decoder, const struct xnnd_model *model, uint32_t position)
{
	const struct xnnd_port *port = &model->inputs[position];
	struct xnnd_port *extras = (struct xnnd_port *)decoder->info.inputs + 1;

	if (port->value.data)
		return (struct xnnd_file_input){ .use = XNND_INPUT_SET };
	for (size_t i = 0; i < XNND_COUNT(known_inputs); i++)
		if (strcmp(port->name, known_inputs[i].name) == 0)
			return (struct xnnd_file_input){ .use = known_inputs[i].use };
	for (uint32_t i = 0; i < decoder->n_pasts; i++)
		if (strcmp(port->name, decoder->pasts[i].name) == 0)
			return (struct xnnd_file_input){ XNND_INPUT_PAST, i };
	/* ExecuTorch keeps no names. Its runners pass the tokens, and then their position. */
	if (strcmp(model->info.format, "pte") == 0 && position < 2 && !xnnd_dtype_is_float(port->dtype))
		return (struct xnnd_file_input){ .use = position ? XNND_INPUT_POSITIONS : XNND_INPUT_TOKENS };

	int known = find_named(extras, decoder->n_extras, port->name);

	if (known >= 0)
		return (struct xnnd_file_input){ XNND_INPUT_EXTRA, (uint32_t)known };
	extras[decoder->n_extras] =
		(struct xnnd_port){ .name = port->name, .dtype = port->dtype, .shape = port->shape };
	return (struct xnnd_file_input){ XNND_INPUT_EXTRA, decoder->n_extras++ };
}

static int check_supplied(const struct xnnd_port *port, enum xnnd_input_use use, struct xnnd_error *err)
{
	int rank = port->shape.rank;
	int64_t length = rank > 0 ? port->shape.dims[rank - 1] : XNND_DIM_OPEN;

	if (use == XNND_INPUT_TOKENS && port->dtype != XNND_I64 && port->dtype != XNND_I32)
		return xnnd_error_set(err, -EINVAL, "input \"%s\" is %s, and tokens are int64 or int32", port->name,
				      xnnd_dtype_name(port->dtype));
	if (use == XNND_INPUT_TOKENS && length != XNND_DIM_OPEN && length != 1)
		return xnnd_error_set(err, -ENOTSUP, "input \"%s\" is %s, but a decoder must take a single token",
				      port->name, xnnd_shape_text(&port->shape).text);
	if (use == XNND_INPUT_MASK && (rank > 2 || length != XNND_DIM_OPEN))
		return xnnd_error_set(err, -ENOTSUP, "input \"%s\" is %s, but a decoder's mask is one row that grows",
				      port->name, xnnd_shape_text(&port->shape).text);
	return 0;
}

static int describe_inputs(struct xnnd_decoder *decoder, struct xnnd_decoder_file *file, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = &file->model->info;
	uint32_t n_token_inputs = 0;

	for (uint32_t i = 0; i < info->n_inputs; i++) {
		const struct xnnd_shape *shape = &info->inputs[i].shape;

		file->inputs[i] = classify(decoder, file->model, i);

		int rc = check_supplied(&info->inputs[i], file->inputs[i].use, err);

		if (rc)
			return rc;
		if (file->inputs[i].use == XNND_INPUT_TOKENS) {
			file->takes_chunks = shape->rank < 0 || (shape->rank && shape->dims[shape->rank - 1] != 1);
			n_token_inputs++;
		}
	}
	if (n_token_inputs != 1)
		return xnnd_error_set(err, -EINVAL, "a decoder has one input \"input_ids\", and this model has %s",
				      n_token_inputs ? "an encoder's too" : "none");
	return 0;
}

static int describe_file(struct xnnd_decoder *decoder, struct xnnd_decoder_file *file, struct xnnd_error *err)
{
	const struct xnnd_model_info *info = &file->model->info;
	int logits = find_named(info->outputs, info->n_outputs, "logits");

	file->inputs = xnnd_region_alloc(&decoder->region, info->n_inputs, sizeof(*file->inputs));
	file->presents = xnnd_region_alloc(&decoder->region, decoder->n_pasts, sizeof(*file->presents));
	if (!file->inputs || !file->presents)
		return xnnd_error_no_memory(err);
	if (!info->n_outputs)
		return xnnd_error_set(err, -EINVAL, "the model has no output");
	file->logits = (uint32_t)XNND_MAX(logits, 0);
	for (uint32_t i = 0; i < decoder->n_pasts; i++) {
		const struct xnnd_past *past = &decoder->pasts[i];

		/* After the first step, a merged file gives empty tensors for those of cross-attention. */
		if (past->is_cross && file == &decoder->later) {
			file->presents[i] = -1;
			continue;
		}
		file->presents[i] = find_present(file->model, past->name);
		if (file->presents[i] < 0)
			return xnnd_error_set(err, -EINVAL, "no output continues input \"%s\"", past->name);
	}
	return describe_inputs(decoder, file, err);
}

int xnnd_decoder_describe(struct xnnd_decoder *decoder, struct xnnd_model *model, struct xnnd_error *err)
{
	int rc = find_files(decoder, model, err);

	if (!rc)
		rc = find_pasts(decoder, err);
	if (rc)
		return rc;

	size_t most_ports = 1 + decoder->first.model->info.n_inputs + decoder->later.model->info.n_inputs;
	struct xnnd_port *ports = xnnd_region_alloc(&decoder->region, most_ports, sizeof(*ports));

	if (!ports)
		return xnnd_error_no_memory(err);
	ports[0] = (struct xnnd_port){ .name = "input_ids", .dtype = XNND_I64, .shape = XNND_SHAPE(1, XNND_DIM_OPEN) };
	decoder->info.inputs = ports;
	rc = describe_file(decoder, &decoder->first, err);
	if (!rc)
		rc = describe_file(decoder, &decoder->later, err);
	decoder->info.n_inputs = 1 + decoder->n_extras;
	return rc;
}

/* A graph that is only for the later steps is traced with one token, and may lack a causal mask. */
bool xnnd_decoder_takes_many(const struct xnnd_decoder *decoder, int64_t n_past)
{
	if (!n_past)
		return decoder->first.takes_chunks;
	for (uint32_t i = 0; i < decoder->n_pasts; i++)
		if (decoder->pasts[i].is_cross || decoder->pasts[i].time_axis < 0)
			return false;
	for (uint32_t i = 0; i < decoder->later.model->info.n_inputs; i++)
		if (decoder->later.inputs[i].use == XNND_INPUT_HAS_PAST)
			return false;
	return decoder->later.takes_chunks && decoder->later.model == decoder->first.model;
}

/* The port's shape, with @length as its last dimension unless that is fixed. */
static struct xnnd_shape row_for(const struct xnnd_port *port, int64_t length)
{
	struct xnnd_shape shape = port->shape;

	if (shape.rank < 0)
		return XNND_SHAPE(1, length);
	for (int axis = 0; axis < shape.rank; axis++)
		if (shape.dims[axis] == XNND_DIM_OPEN)
			shape.dims[axis] = axis == shape.rank - 1 ? length : 1;
	return shape;
}

struct xnnd_supplied xnnd_decoder_supply(const struct xnnd_decoder_file *file, uint32_t input, struct xnnd_span span)
{
	const struct xnnd_port *port = &file->model->inputs[input];

	switch (file->inputs[input].use) {
	case XNND_INPUT_MASK:
		return (struct xnnd_supplied){ row_for(port, span.n_past + span.n_tokens), 1, 0 };
	case XNND_INPUT_HAS_PAST:
		return (struct xnnd_supplied){ row_for(port, 1), span.n_past > 0, 0 };
	case XNND_INPUT_ONE:
		return (struct xnnd_supplied){ row_for(port, 1), 1, 0 };
	default:
		return (struct xnnd_supplied){ row_for(port, span.n_tokens), span.n_past, 1 };
	}
}
